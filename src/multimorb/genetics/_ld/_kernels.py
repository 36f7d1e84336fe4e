"""Pairwise linkage disequilibrium (LD), clumping and pruning on bit planes of unphased calls.

`bit_planes` is (V, 3, W) uint64: for each of V variants, W words of bits that mark the samples that
are heterozygous, that have two effect alleles, and that have a call. The first `n_diploid_words`
words hold diploid samples. The remaining words hold haploid samples, such as males on X, which
count as one haplotype each. With `n_diploid_words == UNPHASED`, r is the Pearson correlation of the
genotypes, and no haplotype frequencies are estimated.
"""

import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.jit import cache_depends_on, kernel, nrt_free_helper, nrt_free_kernel
from multimorb.numerics._primitives import count_set_bits

BitPlanes = NDArray[np.uint64]
UNPHASED = -1
#: Indices of the planes.
_HETEROZYGOUS, _HOMOZYGOUS, _CALLED = range(3)
#: Columns of the (V, 5) `moments`: the numbers of called and of missing samples, the sum of the
#: calls, and their sums of squares about the mean and about zero.
_N_CALLED, _N_MISSING, _SUM, _CENTRED_SQUARES, _RAW_SQUARES = range(5)


@nrt_free_helper
def _get_words(bit_planes: BitPlanes, variant: int, w: int) -> tuple[np.uint64, ...]:
    """Return word `w` of the heterozygous, homozygous and called planes of `variant`."""
    return (
        bit_planes[variant, _HETEROZYGOUS, w],
        bit_planes[variant, _HOMOZYGOUS, w],
        bit_planes[variant, _CALLED, w],
    )


@nrt_free_helper
def _count_haplotypes(
    bit_planes: BitPlanes, i: int, j: int, start: int, stop: int
) -> tuple[int, int, int, int, int]:
    """Count haplotypes in the words `start:stop`, among the samples called at variants i and j.

    Return the total, the numbers with the effect allele of i and of j, the number known to have
    both, and the number of double heterozygotes, whose phase is unknown.
    """
    n_total = n_allele_i = n_allele_j = n_both = n_double_het = 0
    for w in range(start, stop):
        het_i, hom_i, called_i = _get_words(bit_planes, i, w)
        het_j, hom_j, called_j = _get_words(bit_planes, j, w)
        n_total += 2 * count_set_bits(called_i & called_j)
        n_allele_i += count_set_bits(het_i & called_j) + 2 * count_set_bits(hom_i & called_j)
        n_allele_j += count_set_bits(het_j & called_i) + 2 * count_set_bits(hom_j & called_i)
        n_both += 2 * count_set_bits(hom_i & hom_j)
        n_both += count_set_bits((hom_i & het_j) | (het_i & hom_j))
        n_double_het += count_set_bits(het_i & het_j)
    return n_total, n_allele_i, n_allele_j, n_both, n_double_het


@nrt_free_helper
def _estimate_cis_count(k11: float, k10: float, k01: float, k00: float, d: float) -> float:
    """Return the maximum-likelihood number x of the `d` double heterozygotes with phase 11/00.

    `k11`, `k10`, `k01` and `k00` count the haplotypes of known phase. The likelihood is stationary
    where x (k10 + d - x)(k01 + d - x) = (d - x)(k11 + x)(k00 + x). That cubic,
    x³ + a x² + b x + c = 0, is solved in closed form, and the likeliest root in [0, d] is returned.
    """
    a = (k11 + k00 - k10 - k01 - 3 * d) / 2
    b = ((k10 + d) * (k01 + d) - d * (k11 + k00) + k11 * k00) / 2
    c = -d * k11 * k00 / 2
    # Cardano's q and r: the cubic has three distinct real roots if r² < q³.
    q = (a * a - 3 * b) / 9
    r = (2 * a**3 - 9 * a * b + 27 * c) / 54
    if r * r >= q**3:
        cube_root = -math.copysign((abs(r) + math.sqrt(r * r - q**3)) ** (1 / 3), r)
        real_root = cube_root + (q / cube_root if cube_root else 0.0) - a / 3
        roots = (real_root, 0.0, d)  # A double root may lie on a bound.
    else:
        angle = math.acos(max(-1.0, min(1.0, r / q**1.5))) / 3
        scale = -2 * math.sqrt(q)
        angle_step = 2 * math.pi / 3
        roots = (
            scale * math.cos(angle) - a / 3,
            scale * math.cos(angle + angle_step) - a / 3,
            scale * math.cos(angle - angle_step) - a / 3,
        )
    max_log_likelihood = -np.inf
    best_x = 0.0
    for root in roots:
        x = max(0.0, min(d, root))
        n11 = k11 + x
        n10 = k10 + d - x
        n01 = k01 + d - x
        n00 = k00 + x
        log_likelihood = d * math.log(n11 * n00 + n10 * n01)
        for known_count, fitted_count in ((k11, n11), (k10, n10), (k01, n01), (k00, n00)):
            if known_count > 0:
                log_likelihood += known_count * math.log(fitted_count)
        if log_likelihood > max_log_likelihood:
            max_log_likelihood = log_likelihood
            best_x = x
    return best_x


@nrt_free_helper
def _compute_genotype_r(bit_planes: BitPlanes, i: int, j: int) -> float:
    """Return the Pearson correlation of variants i and j among the samples called at both."""
    n = n_het_i = n_hom_i = n_het_j = n_hom_j = cross_product = 0
    for w in range(bit_planes.shape[2]):
        het_i, hom_i, called_i = _get_words(bit_planes, i, w)
        het_j, hom_j, called_j = _get_words(bit_planes, j, w)
        n += count_set_bits(called_i & called_j)
        n_het_i += count_set_bits(het_i & called_j)
        n_hom_i += count_set_bits(hom_i & called_j)
        n_het_j += count_set_bits(het_j & called_i)
        n_hom_j += count_set_bits(hom_j & called_i)
        cross_product += count_set_bits(het_i & het_j) + 4 * count_set_bits(hom_i & hom_j)
        cross_product += 2 * count_set_bits((hom_i & het_j) | (het_i & hom_j))
    sum_i = n_het_i + 2 * n_hom_i
    sum_j = n_het_j + 2 * n_hom_j
    # The covariance and the variances are scaled by n², so that they are exact integers.
    variance_i = n * (n_het_i + 4 * n_hom_i) - sum_i**2
    variance_j = n * (n_het_j + 4 * n_hom_j) - sum_j**2
    variance_product = float(variance_i) * variance_j
    if not variance_product:
        return np.nan
    return (n * cross_product - sum_i * sum_j) / math.sqrt(variance_product)


@nrt_free_helper
def _compute_r(bit_planes: BitPlanes, n_diploid_words: int, i: int, j: int, min_r2: float) -> float:
    """Return r = (p₁₁ - pᵢ pⱼ) / √(pᵢ (1 - pᵢ) pⱼ (1 - pⱼ)), from the haplotype frequencies p.

    Return NaN if a variant is monomorphic, and 0 if no phasing lets r² reach `min_r2`.
    """
    if n_diploid_words == UNPHASED:
        return _compute_genotype_r(bit_planes, i, j)
    n_total, n_allele_i, n_allele_j, n_both, n_double_het = _add_haploid_counts(
        _count_haplotypes(bit_planes, i, j, 0, n_diploid_words),
        _count_haplotypes(bit_planes, i, j, n_diploid_words, bit_planes.shape[2]),
    )
    variance_product = n_allele_i * (n_total - n_allele_i) * n_allele_j * (n_total - n_allele_j)
    if variance_product == 0:
        return np.nan
    # The covariance is smallest with every double heterozygote in trans, and largest in cis.
    covariance = n_both * n_total - n_allele_i * n_allele_j
    if max(covariance**2, (covariance + n_double_het * n_total) ** 2) < min_r2 * variance_product:
        return 0.0
    if n_double_het > 0:
        n_only_i = n_allele_i - n_both - n_double_het
        n_only_j = n_allele_j - n_both - n_double_het
        n_neither = n_total - n_both - n_only_i - n_only_j - 2 * n_double_het
        n_cis = _estimate_cis_count(n_both, n_only_i, n_only_j, n_neither, n_double_het)
        covariance += n_total * n_cis
    return max(-1.0, min(1.0, covariance / math.sqrt(variance_product)))


@nrt_free_helper
def _add_haploid_counts(diploid: tuple[int, ...], haploid: tuple[int, ...]) -> tuple[float, ...]:
    """Add two results of `_count_haplotypes`, which counts each haploid sample twice."""
    return (
        diploid[0] + haploid[0] / 2,
        diploid[1] + haploid[1] / 2,
        diploid[2] + haploid[2] / 2,
        diploid[3] + haploid[3] / 2,
        diploid[4] + haploid[4] / 2,
    )


@kernel
@cache_depends_on(count_set_bits)
def compute_pairwise_r(
    bit_planes: BitPlanes, n_diploid_words: int, first: IntArray, second: IntArray, min_r2: float
) -> FloatArray:
    """Return r for each pair of variants `first[k]`, `second[k]`; it may be 0 if r² < `min_r2`."""
    r = np.empty(len(first))
    for pair in range(len(first)):
        r[pair] = _compute_r(bit_planes, n_diploid_words, first[pair], second[pair], min_r2)
    return r


@kernel
@cache_depends_on(count_set_bits)
def find_clumps(
    bit_planes: BitPlanes,
    n_diploid_words: int,
    order: IntArray,
    window_starts: IntArray,
    window_stops: IntArray,
    min_r2: float,
) -> tuple[IntArray, FloatArray]:
    """Clump greedily, and return the (V,) index of each variant's lead and the (V,) r² with it.

    In `order`, each unassigned variant i becomes a lead. It is assigned the unassigned variants in
    `window_starts[i]:window_stops[i]` whose r² with it is at least `min_r2`.
    """
    leads = np.full(len(order), -1)
    r2_with_lead = np.ones(len(order))
    for i in order:
        if leads[i] >= 0:
            continue
        leads[i] = i
        for j in range(window_starts[i], window_stops[i]):
            if leads[j] < 0:
                r2 = _compute_r(bit_planes, n_diploid_words, i, j, min_r2) ** 2
                if r2 >= min_r2:
                    leads[j] = i
                    r2_with_lead[j] = r2
    return leads, r2_with_lead


@nrt_free_helper
def _can_exceed_r2(
    bit_planes: BitPlanes, moments: FloatArray, i: int, j: int, max_r2: float
) -> bool:
    """Return whether an upper bound on the genotype r² of variants i and j reaches `max_r2`.

    The bound needs only the squared distance between the calls, at a fifth of the cost of r². Each
    sample missing at the other variant lowers a sum by at most 2, and a centred sum of squares by
    at most 4.
    """
    n_differ_by_one = n_differ_by_two = 0
    for w in range(bit_planes.shape[2]):
        het_differs = bit_planes[i, _HETEROZYGOUS, w] ^ bit_planes[j, _HETEROZYGOUS, w]
        hom_differs = bit_planes[i, _HOMOZYGOUS, w] ^ bit_planes[j, _HOMOZYGOUS, w]
        n_differ_by_one += count_set_bits(het_differs)
        n_differ_by_two += count_set_bits(hom_differs & ~het_differs)
    raw_squares = moments[i, _RAW_SQUARES] + moments[j, _RAW_SQUARES]
    cross_product = (raw_squares - n_differ_by_one - 4 * n_differ_by_two) / 2
    n_missing_i = moments[i, _N_MISSING]
    n_missing_j = moments[j, _N_MISSING]
    n_samples = moments[i, _N_CALLED] + n_missing_i

    min_n_called = max(n_samples - n_missing_i - n_missing_j, 1.0)
    min_sum_i = max(moments[i, _SUM] - 2 * n_missing_j, 0.0)
    min_sum_j = max(moments[j, _SUM] - 2 * n_missing_i, 0.0)
    min_covariance = cross_product - moments[i, _SUM] * moments[j, _SUM] / min_n_called
    max_covariance = cross_product - min_sum_i * min_sum_j / n_samples
    min_variance_i = max(moments[i, _CENTRED_SQUARES] - 4 * n_missing_j, 0.0)
    min_variance_j = max(moments[j, _CENTRED_SQUARES] - 4 * n_missing_i, 0.0)
    max_squared_covariance = max(min_covariance * min_covariance, max_covariance * max_covariance)
    return max_squared_covariance >= 0.999 * max_r2 * (min_variance_i * min_variance_j)


@nrt_free_kernel
@cache_depends_on(count_set_bits)
def prune_windows(
    bit_planes: BitPlanes,
    moments: FloatArray,
    maf: FloatArray,
    window_starts: IntArray,
    window_size: int,
    max_r2: float,
    is_retained: BoolArray,
    n_compared: IntArray,
) -> None:
    """Prune each window of `window_size` variants until no retained pair has r² above `max_r2`.

    Of such a pair, the variant with the lower `maf` is removed from the (V,) `is_retained`, or the
    later one in a tie. `n_compared[i]` counts the variants after i that have already been compared
    with it, so that overlapping windows repeat no comparison.
    """
    for start in window_starts:
        stop = min(start + window_size, len(bit_planes))
        has_changed = True
        while has_changed:
            has_changed = False
            for i in range(start, stop):
                while is_retained[i] and i + n_compared[i] + 1 < stop:
                    n_compared[i] += 1
                    j = i + n_compared[i]
                    if (
                        is_retained[j]
                        and _can_exceed_r2(bit_planes, moments, i, j, max_r2)
                        and _compute_genotype_r(bit_planes, i, j) ** 2 > max_r2
                    ):
                        is_retained[i if maf[i] < maf[j] else j] = False
                        has_changed = True
                        break


def compute_moments(bit_planes: BitPlanes, n_samples: int) -> FloatArray:
    """Return the (V, 5) `moments` that `prune_windows` takes, for `n_samples` selected samples."""
    n_het, n_hom, n_called = np.bitwise_count(bit_planes).sum(axis=2, dtype=np.int32).T
    total = n_het + 2.0 * n_hom
    raw_squares = n_het + 4.0 * n_hom
    moments = np.empty((len(bit_planes), 5))
    moments[:, _N_CALLED] = n_called
    moments[:, _N_MISSING] = n_samples - n_called
    moments[:, _SUM] = total
    moments[:, _CENTRED_SQUARES] = raw_squares - total**2 / np.maximum(n_called, 1)
    moments[:, _RAW_SQUARES] = raw_squares
    return moments
