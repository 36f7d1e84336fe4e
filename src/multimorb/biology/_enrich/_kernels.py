"""Null distribution of the GSEA enrichment score, by Monte Carlo and by multilevel splitting.

`weights` has one element for each of the N ranked genes, and a set of K genes is the ascending
array of its members' `ranks`. The running sum at rank i is

    S(i) = (weight of the members up to i) / (weight of all members)
           - (number of non-members up to i) / (N - K).
"""

import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import cache_depends_on, kernel, nrt_free_helper, nrt_free_kernel
from multimorb.numerics._primitives import count_trailing_zeros

#: Multilevel splitting stops at this tail probability.
MIN_TAIL_PROBABILITY = 1e-50
#: The number of gene sets in the population of multilevel splitting.
_N_PARTICLES = 201
_PROPOSALS_PER_LEVEL = 2
_MIN_SWAPS = 16
_ONE = np.uint64(1)


@nrt_free_helper
def _compute_extrema(
    ranks: IntArray, set_size: int, weights: FloatArray, total_weight: float
) -> tuple[float, float]:
    """Return the maximum and the minimum of S for the set `ranks[:set_size]`."""
    miss_penalty = total_weight / (len(weights) - set_size)
    hit_sum = 0.0
    maximum = 0.0
    minimum = 0.0
    for j in range(set_size):
        miss_sum = (ranks[j] - j) * miss_penalty
        minimum = min(minimum, hit_sum - miss_sum)
        hit_sum += weights[ranks[j]]
        maximum = max(maximum, hit_sum - miss_sum)
    return maximum / total_weight, minimum / total_weight


@nrt_free_helper
def _insert_random_rank(
    ranks: IntArray, set_size: int, n_genes: int, rng: np.random.Generator
) -> int:
    """Insert a random non-member into the ascending `ranks[:set_size]`, and return its rank."""
    while True:
        new_rank = int(rng.random() * n_genes)
        low = 0
        high = set_size
        while low < high:
            middle = (low + high) // 2
            if ranks[middle] < new_rank:
                low = middle + 1
            else:
                high = middle
        if low == set_size or ranks[low] != new_rank:
            break
    for j in range(set_size, low, -1):
        ranks[j] = ranks[j - 1]
    ranks[low] = new_rank
    return new_rank


@nrt_free_kernel
def sample_null_extrema(
    weights: FloatArray,
    set_sizes: IntArray,
    rng: np.random.Generator,
    ranks: IntArray,
    out: FloatArray,
) -> None:
    """Sample the extrema of S for random sets. Each draw grows one set through all the sizes.

    Parameters
    ----------
    weights : (N,)
    set_sizes : (S,)
        In ascending order.
    rng
    ranks : (set_sizes[-1],)
        Workspace.
    out : (draws, S, 2)
        Receives the maximum and the minimum.
    """
    for extrema in out:
        set_size = 0
        total_weight = 0.0
        for i in range(len(set_sizes)):
            while set_size < set_sizes[i]:
                total_weight += weights[_insert_random_rank(ranks, set_size, len(weights), rng)]
                set_size += 1
            extrema[i, 0], extrema[i, 1] = _compute_extrema(ranks, set_size, weights, total_weight)


@nrt_free_helper
def _find_exceedances(
    ranks: IntArray, weights: FloatArray, total_weight: float, level: float, index: int
) -> tuple[int, int]:
    """Return the number of ranks i with S(i) > `level`, and the one at `index` among them."""
    n_genes = len(weights)
    set_size = len(ranks)
    count = 0
    selected_rank = 0
    hit_fraction = 0.0
    for j in range(set_size):
        hit_fraction += weights[ranks[j]] / total_weight
        crossing = j + (hit_fraction - level) * (n_genes - set_size)
        if crossing > ranks[j]:
            next_member = ranks[j + 1] if j + 1 < set_size else n_genes
            if count <= index:
                selected_rank = ranks[j] + index - count
            count += min(math.ceil(crossing), next_member) - ranks[j]
    return count, selected_rank


@nrt_free_helper
def _swap_members(
    ranks: IntArray,
    weights: FloatArray,
    level: float,
    pivot: int,
    bitset: NDArray[np.uint64],
    rng: np.random.Generator,
) -> float:
    """Swap members for random genes subject to S(`pivot`) > `level`; return the new total weight.

    The constraint depends only on three sums, so a swap costs O(1) for any set size. `bitset` is a
    workspace of N bits that is zero on entry and on exit.
    """
    n_genes = len(weights)
    set_size = len(ranks)
    total_weight = 0.0
    hit_sum = 0.0
    n_misses = pivot + 1
    for rank in ranks:
        bitset[rank >> 6] |= _ONE << np.uint64(rank & 63)
        total_weight += weights[rank]
        if rank <= pivot:
            hit_sum += weights[rank]
            n_misses -= 1

    for _ in range(max(set_size // 3, _MIN_SWAPS)):
        j, new_rank = divmod(int(rng.random() * set_size * n_genes), n_genes)
        old_rank = ranks[j]
        new_bit = _ONE << np.uint64(new_rank & 63)
        # Integer indicators avoid two unpredictable branches in the innermost loop.
        new_hit = int(new_rank <= pivot)
        old_hit = int(old_rank <= pivot)
        proposed_total = total_weight + weights[new_rank] - weights[old_rank]
        proposed_hit_sum = hit_sum + weights[new_rank] * new_hit - weights[old_rank] * old_hit
        proposed_misses = n_misses - new_hit + old_hit
        min_hit_sum = (level + proposed_misses / (n_genes - set_size)) * proposed_total
        if proposed_hit_sum > min_hit_sum and not bitset[new_rank >> 6] & new_bit:
            total_weight = proposed_total
            hit_sum = proposed_hit_sum
            n_misses = proposed_misses
            ranks[j] = new_rank
            bitset[new_rank >> 6] |= new_bit
            bitset[old_rank >> 6] ^= _ONE << np.uint64(old_rank & 63)

    # Reading the bitset back restores the ascending order of `ranks`.
    j = 0
    total_weight = 0.0
    for word_index in range(len(bitset)):
        word = bitset[word_index]
        bitset[word_index] = 0
        while word:
            ranks[j] = 64 * word_index + count_trailing_zeros(word)
            total_weight += weights[ranks[j]]
            word &= word - _ONE
            j += 1
    return total_weight


@nrt_free_helper
def _compute_median(values: FloatArray) -> float:
    """Return the median of an odd number of `values`, without allocating memory."""
    median = math.inf
    for value in values:
        n_greater = 0
        for other in values:
            n_greater += other > value
        if 2 * n_greater < len(values):
            median = min(median, value)
    return median


@nrt_free_helper
def _copy_particle(particles: IntArray, statistics: FloatArray, source: int, target: int) -> None:
    """Copy row `source` to row `target` in both `particles` and `statistics`."""
    for j in range(statistics.shape[1]):
        statistics[target, j] = statistics[source, j]
    for j in range(particles.shape[1]):
        particles[target, j] = particles[source, j]


@kernel
@cache_depends_on(count_trailing_zeros)
def estimate_tail_probability(
    weights: FloatArray, set_size: int, score: float, two_sided: bool, rng: np.random.Generator
) -> float:
    """Estimate P(max S ≥ `score`) for a random set, by adaptive multilevel splitting.

    With `two_sided`, the event also requires max S ≥ -min S. `weights` has shape (N,).

    Each level is the median of max S over the particles. Particles at or below it are replaced by
    copies of the survivors, and the estimate is multiplied by the surviving fraction. Each particle
    then takes Metropolis-Hastings steps: a proposal draws a pivot among the c ranks where S exceeds
    the level and swaps members conditional on it, and is accepted with probability min(1, c / c′).
    """
    n_genes = len(weights)
    proposal = _N_PARTICLES  # The extra row holds the proposed set.
    particles = np.empty((_N_PARTICLES + 1, set_size), np.int64)
    statistics = np.zeros((_N_PARTICLES + 1, 3))
    totals = statistics[:, 0]
    maxima = statistics[:, 1]
    minima = statistics[:, 2]
    bitset = np.zeros(n_genes // 64 + 1, np.uint64)
    for i in range(_N_PARTICLES):
        for j in range(set_size):
            totals[i] += weights[_insert_random_rank(particles[i], j, n_genes, rng)]
        maxima[i], minima[i] = _compute_extrema(particles[i], set_size, weights, totals[i])

    probability = 1.0
    while probability > MIN_TAIL_PROBABILITY:
        level = _compute_median(maxima[:_N_PARTICLES])
        if level >= score:
            break
        n_survivors = 0
        for i in range(_N_PARTICLES):
            if maxima[i] > level:
                _copy_particle(particles, statistics, i, n_survivors)
                n_survivors += 1
        if n_survivors == 0:
            break
        probability *= n_survivors / _N_PARTICLES
        for i in range(n_survivors, _N_PARTICLES):
            _copy_particle(particles, statistics, i % n_survivors, i)

        for i in range(_N_PARTICLES):
            n_pivots, _ = _find_exceedances(particles[i], weights, totals[i], level, 0)
            n_proposals = _PROPOSALS_PER_LEVEL if n_pivots > 0 else 0
            for _ in range(n_proposals):
                pivot_index = int(rng.random() * n_pivots)
                _, pivot = _find_exceedances(particles[i], weights, totals[i], level, pivot_index)
                _copy_particle(particles, statistics, i, proposal)
                totals[proposal] = _swap_members(
                    particles[proposal], weights, level, pivot, bitset, rng
                )
                n_proposed_pivots, _ = _find_exceedances(
                    particles[proposal], weights, totals[proposal], level, 0
                )
                if 0 < n_proposed_pivots * rng.random() < n_pivots:
                    _copy_particle(particles, statistics, proposal, i)
                    n_pivots = n_proposed_pivots
            maxima[i], minima[i] = _compute_extrema(particles[i], set_size, weights, totals[i])

    n_extreme = 0.5  # A pseudocount keeps the estimate positive.
    for i in range(_N_PARTICLES):
        has_negative_score = two_sided and maxima[i] < -minima[i]
        if maxima[i] >= score and not has_negative_score:
            n_extreme += 1
    return max(probability * n_extreme / (_N_PARTICLES + 1), MIN_TAIL_PROBABILITY)
