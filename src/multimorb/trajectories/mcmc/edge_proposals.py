"""MCMC moves on the edges of a DAG. They can reach any parent set, cached or not.

Each move redraws a parent slot from all the variables that would create no cycle:

- The slot update is a Gibbs update of one slot.
- The pair proposal also changes a second slot, since some parents raise the score only together.
- The edge reversal redraws a slot at each end of an edge, and so may reverse it.
- The child proposal adds or removes a child of a node, whose descendants restrict its parents.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.jit import cache_depends_on, fastmath_helper, nrt_free_helper, nrt_free_kernel
from multimorb.numerics._primitives import count_trailing_zeros, to_int64
from multimorb.trajectories.mcmc.bdeu import (
    EMPTY,
    LOG_WEIGHT_CUTOFF,
    ParentArray,
    ScoreCache,
    score_slot,
)
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix, UInt64Array

#: The rows of `ChainState.node_probs`.
SLOT_UPDATE, EDGE_REVERSAL, CHILD_PROPOSAL = range(3)
#: The columns of `ChainState.score_moments`.
_COUNT, _SUM, _SUM_OF_SQUARES = range(3)

_ONE = np.uint64(1)
_REVERSALS_PER_STEP = 4
#: Edges are counted once in this many steps.
_EDGE_THINNING = 8


class ChainState(NamedTuple):
    """A chain's current DAG, its proposal distributions, and its accumulated counts.

    Attributes
    ----------
    parents : (n_nodes, max_parents)
        The current DAG.
    children : (n_nodes, n_words)
        Each node's children, as a bit set.
    bitset_buffers : (3, n_words)
        Work buffers.
    node_probs : (3, n_nodes)
        For each type of move, the probability of selecting each node.
    parent_probs : (n_nodes, n_variables + 1)
        For each node, the probability that a pair proposal tries each parent or, last, none.
    pair_probs : (n_nodes,)
        The probability that a pair proposal precedes a slot update.
    targets : (n_targets,)
        The nodes whose Markov boundary is counted.
    boundary_counts : (n_variables + 1,)
        The number of draws with each variable in that boundary and, last, the number of draws.
    edge_counts : (n_nodes, n_variables + 1)
        The number of thinned draws with each [child, parent] and, last, the count of empty slots.
    score_moments : (n_nodes, 3)
        The count, sum and sum of squares of each node's local scores.
    """

    parents: ParentArray
    children: UInt64Array
    bitset_buffers: UInt64Array
    node_probs: FloatArray
    parent_probs: FloatArray
    pair_probs: FloatArray
    targets: IntArray
    boundary_counts: FloatArray
    edge_counts: FloatArray
    score_moments: FloatArray

    @classmethod
    def from_data(cls, data: IndicatorMatrix, targets: IntArray) -> Self:
        """Start from the empty DAG, with uniform proposal distributions."""
        n_nodes = data.n_nodes
        n_scores = data.n_variables + 1
        n_words = n_nodes // 64 + 1
        return cls(
            parents=np.full((n_nodes, data.max_parents), EMPTY, np.int16),
            children=np.zeros((n_nodes, n_words), np.uint64),
            bitset_buffers=np.zeros((3, n_words), np.uint64),
            node_probs=np.full((3, n_nodes), 1 / n_nodes),
            parent_probs=np.full((n_nodes, n_scores), 1 / n_scores),
            pair_probs=np.zeros(n_nodes),
            targets=targets,
            boundary_counts=np.zeros(n_scores),
            edge_counts=np.zeros((n_nodes, n_scores)),
            score_moments=np.zeros((n_nodes, 3)),
        )


@nrt_free_helper
def _has_bit(bitset: UInt64Array, position: int) -> bool:
    return bitset[position >> 6] >> np.uint64(position & 63) & _ONE > 0


@nrt_free_helper
def _set_parent(
    parents: ParentArray, children: UInt64Array, node: int, slot: int, parent: int
) -> None:
    """Put `parent` in a `slot` of `node`, and update the bit sets of `children`."""
    for variable in (to_int64(parents[node, slot]), parent):
        if 0 <= variable < len(children):
            children[variable, node >> 6] ^= _ONE << np.uint64(node & 63)
    parents[node, slot] = parent


@nrt_free_helper
def _mark_descendants(
    children: UInt64Array, node: int, out: UInt64Array, visited: UInt64Array
) -> None:
    """Set the bit set `out` to `node` and its descendants. `visited` is a work buffer."""
    out[:] = 0
    visited[:] = 0
    out[node >> 6] = _ONE << np.uint64(node & 63)
    word_index = 0
    while word_index < len(out):
        frontier = out[word_index] & ~visited[word_index]
        visited[word_index] |= frontier
        next_index = 0 if frontier else word_index + 1
        while frontier:
            node_children = children[64 * word_index + count_trailing_zeros(frontier)]
            frontier &= frontier - _ONE
            for i in range(len(out)):
                out[i] |= node_children[i]
        word_index = next_index


@fastmath_helper
def _normalise_scores(scores: FloatArray, forbidden: UInt64Array, n_empty: int) -> float:
    """Replace a slot's (n_variables + 1,) `scores` by their softmax, and return their log-sum-exp.

    The variables in the bit set `forbidden` get probability 0. `n_empty` is the number of slots
    that the other parents leave empty.
    """
    for i in range(len(forbidden)):
        word = forbidden[i]
        while word:
            scores[64 * i + count_trailing_zeros(word)] = -np.inf
            word &= word - _ONE
    # One more parent has `n_empty` times as many arrangements in the slots, which share its weight.
    scores[-1] += math.log(n_empty)
    max_score = scores[-1]
    total = 0.0
    for i in range(len(scores)):
        max_score = scores[i] if scores[i] > max_score else max_score
    for i in range(len(scores)):  # A Taylor series gives exp to six digits, and vectorises.
        x = (scores[i] - max_score) / 32
        exp_x = 1 + x * (
            1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
        )
        scores[i] = exp_x**32 if x > -LOG_WEIGHT_CUTOFF / 32 else 0.0
        total += scores[i]
    for i in range(len(scores)):
        scores[i] /= total
    return max_score + math.log(total)


@nrt_free_helper
def _draw_index(probs: FloatArray, rng: Generator) -> int:
    """Draw from a categorical distribution. Rounding error never selects a zero probability."""
    remaining = rng.random()
    selected = 0
    for i in range(len(probs)):
        selected = i if probs[i] else selected
        remaining -= probs[i]
        if remaining < 0:
            break
    return selected


@nrt_free_helper
def _draw_parent(probs: FloatArray, rng: Generator) -> int:
    """Draw a variable from the (n_variables + 1,) `probs`, whose last element is for `EMPTY`."""
    variable = _draw_index(probs, rng)
    return variable if variable < len(probs) - 1 else EMPTY


@nrt_free_helper
def _count_boundary(
    parents: ParentArray,
    children: UInt64Array,
    targets: IntArray,
    in_boundary: BoolArray,
    counts: FloatArray,
) -> None:
    """Increment `counts` for each variable in the Markov boundary of any of `targets`."""
    in_boundary[:] = False
    for target in targets:
        for parent in parents[target]:
            in_boundary[parent] = True
        for i in range(children.shape[1]):
            word = children[target, i]
            while word:
                child = 64 * i + count_trailing_zeros(word)
                word &= word - _ONE
                in_boundary[child] = True
                for parent in parents[child]:
                    in_boundary[parent] |= parent != target
    in_boundary[-1] = True  # The last element counts the draws.
    for variable in range(len(in_boundary)):
        counts[variable] += in_boundary[variable]


@nrt_free_helper
def _update_slots(
    data: IndicatorMatrix, cache: ScoreCache, state: ChainState, node: int, rng: Generator
) -> None:
    """Draw each slot of `node` in turn from its full conditional distribution."""
    slots = state.parents[node]
    descendants = state.bitset_buffers[0]
    probs = cache.slot_scores[0]
    proposed_probs = cache.slot_scores[1]
    _mark_descendants(state.children, node, descendants, state.bitset_buffers[1])
    n_empty = 0
    log_total = 0.0
    is_reusable = False
    for slot in range(len(slots)):
        # Consecutive empty slots have the same conditional distribution.
        if not (is_reusable and slots[slot] == EMPTY):
            n_empty = len(slots) - score_slot(data, cache, node, slots, slot, probs)
            score = probs[slots[slot]]
            log_total = _normalise_scores(probs, descendants, n_empty)
            state.score_moments[node, _COUNT] += 1
            state.score_moments[node, _SUM] += score
            state.score_moments[node, _SUM_OF_SQUARES] += score**2
        is_pair_accepted = rng.random() < state.pair_probs[node] and _propose_pair(
            data, cache, state, node, slot, log_total + math.lgamma(n_empty), rng
        )
        parent = _draw_parent(proposed_probs if is_pair_accepted else probs, rng)
        _set_parent(state.parents, state.children, node, slot, parent)
        is_reusable = slots[slot] == EMPTY and not is_pair_accepted


@nrt_free_helper
def _propose_pair(
    data: IndicatorMatrix,
    cache: ScoreCache,
    state: ChainState,
    node: int,
    slot: int,
    log_total: float,
    rng: Generator,
) -> bool:
    """Propose a parent for a second slot of `node`, with `slot` summed out. Return if accepted.

    The Metropolis-Hastings ratio is Z' q(current) / (Z q(proposed)). Here q is `parent_probs`, and
    Z = exp(`log_total`) and Z' are the total weights over `slot` before and after the change. On
    acceptance, `cache.slot_scores[1]` holds the new conditional distribution of `slot`.
    """
    slots = state.parents[node]
    descendants = state.bitset_buffers[0]
    proposal_probs = state.parent_probs[node]
    scores = cache.slot_scores[1]
    second_slot = (slot + 1 + int(rng.random() * (len(slots) - 1))) % len(slots)
    current = to_int64(slots[second_slot])
    proposed = _draw_parent(proposal_probs, rng)
    if proposed == current:
        return False
    if proposed != EMPTY and _is_forbidden(slots, slot, descendants, proposed):
        return False
    _set_parent(state.parents, state.children, node, second_slot, proposed)
    n_empty = len(slots) - score_slot(data, cache, node, slots, slot, scores)
    log_ratio = _normalise_scores(scores, descendants, n_empty) + math.lgamma(n_empty) - log_total
    is_accepted = (
        rng.random() * proposal_probs[proposed] < math.exp(log_ratio) * proposal_probs[current]
    )
    parent = proposed if is_accepted else current
    _set_parent(state.parents, state.children, node, second_slot, parent)
    return bool(is_accepted)


@nrt_free_helper
def _is_forbidden(slots: ParentArray, slot: int, descendants: UInt64Array, variable: int) -> bool:
    """Return whether `variable` is a descendant, or is already in a slot other than `slot`."""
    is_forbidden = variable < 64 * len(descendants) and _has_bit(descendants, variable)
    for i in range(len(slots)):
        is_forbidden |= i != slot and slots[i] == variable
    return is_forbidden


@nrt_free_helper
def _propose_reversal(
    data: IndicatorMatrix,
    cache: ScoreCache,
    state: ChainState,
    child: int,
    child_slot: int,
    parent_slot: int,
    rng: Generator,
) -> None:
    """Redraw the direction of the edge in `child_slot`, together with the parent's `parent_slot`.

    The edge occupies the slot at its head, and the slot at its tail is summed out and then redrawn.
    Each direction's weight includes the probability of selecting its head.
    """
    parents = state.parents
    children = state.children
    forbidden = state.bitset_buffers[0]
    parent_descendants = state.bitset_buffers[1]
    visited = state.bitset_buffers[2]
    n_nodes, max_parents = parents.shape
    parent = to_int64(parents[child, child_slot])
    if not 0 <= parent < n_nodes:
        return
    _set_parent(parents, children, child, child_slot, EMPTY)
    _mark_descendants(children, parent, parent_descendants, visited)
    if _has_bit(parent_descendants, child):  # With a second path, reversal would create a cycle.
        _set_parent(parents, children, child, child_slot, parent)
        return
    _set_parent(parents, children, parent, parent_slot, EMPTY)
    _mark_descendants(children, child, forbidden, visited)
    for i in range(len(forbidden)):
        forbidden[i] |= parent_descendants[i]

    child_scores = cache.slot_scores[0]
    parent_scores = cache.slot_scores[1]
    child_size = score_slot(data, cache, child, parents[child], child_slot, child_scores)
    parent_size = score_slot(data, cache, parent, parents[parent], parent_slot, parent_scores)
    log_forward = child_scores[parent] + math.log(state.node_probs[EDGE_REVERSAL, child])
    log_reversed = parent_scores[child] + math.log(state.node_probs[EDGE_REVERSAL, parent])
    log_forward += _normalise_scores(parent_scores, forbidden, max_parents - parent_size)
    log_reversed += _normalise_scores(child_scores, forbidden, max_parents - child_size)
    if rng.random() * (1 + math.exp(log_reversed - log_forward)) < 1:
        _set_parent(parents, children, child, child_slot, parent)
        _set_parent(parents, children, parent, parent_slot, _draw_parent(parent_scores, rng))
    else:
        _set_parent(parents, children, parent, parent_slot, child)
        _set_parent(parents, children, child, child_slot, _draw_parent(child_scores, rng))


@nrt_free_helper
def _propose_child(
    data: IndicatorMatrix, cache: ScoreCache, state: ChainState, node: int, rng: Generator
) -> None:
    """Propose to put `node` in a random slot of another node, or to remove it from a random child.

    The Metropolis-Hastings ratio for adding is w n_nodes max_parents / (Z c). Here w is the weight
    of `node` in the slot, Z the total weight of the alternatives, and c the new number of children.
    """
    parents = state.parents
    children = state.children
    scores = cache.slot_scores[0]
    descendants = state.bitset_buffers[0]
    n_nodes, max_parents = parents.shape
    is_addition = rng.random() < 0.5
    child = int(rng.random() * n_nodes)
    slot = int(rng.random() * max_parents)
    n_children = 0
    for i in range(children.shape[1]):
        word = children[node, i]
        while word:
            n_children += 1
            if not is_addition and rng.random() * n_children < 1:  # Reservoir sampling.
                child = 64 * i + count_trailing_zeros(word)
            word &= word - _ONE
    has_edge = False
    for i in range(max_parents):
        if parents[child, i] == node:
            has_edge = True
            slot = i
    if has_edge == is_addition:
        return
    _mark_descendants(children, child, descendants, state.bitset_buffers[1])
    if _has_bit(descendants, node):
        return

    n_empty = max_parents - score_slot(data, cache, child, parents[child], slot, scores)
    edge_score = scores[node]
    scores[node] = -np.inf
    log_ratio = edge_score - _normalise_scores(scores, descendants, n_empty)
    log_ratio += math.log(n_nodes * max_parents / (n_children + is_addition))
    is_accepted = rng.random() < math.exp(log_ratio if is_addition else -log_ratio)
    parent = node if is_accepted == is_addition else _draw_parent(scores, rng)
    _set_parent(parents, children, child, slot, parent)


@nrt_free_kernel
@cache_depends_on(score_slot)
def run_mcmc_steps(
    data: IndicatorMatrix,
    cache: ScoreCache,
    state: ChainState,
    n_steps: int,
    n_child_proposals: int,
    rng: Generator,
) -> None:
    """Advance `state` by `n_steps` steps, and add each draw to its counts.

    A step updates the slots of one node, then makes four edge reversals and `n_child_proposals`
    child proposals.
    """
    parents = state.parents
    children = state.children
    n_nodes, max_parents = parents.shape
    # Rebuild `children`, and shuffle the slots: all arrangements of a set are equally probable.
    children[:] = 0
    for node in range(n_nodes):
        for slot in range(max_parents):
            parent = to_int64(parents[node, slot])
            parents[node, slot] = EMPTY
            _set_parent(parents, children, node, slot, parent)
            other = int(rng.random() * (slot + 1))
            parents[node, slot], parents[node, other] = parents[node, other], parents[node, slot]

    for step in range(n_steps):
        _update_slots(data, cache, state, _draw_index(state.node_probs[SLOT_UPDATE], rng), rng)
        for _ in range(_REVERSALS_PER_STEP):
            child_slot = int(rng.random() * max_parents)
            parent_slot = int(rng.random() * max_parents)
            child = _draw_index(state.node_probs[EDGE_REVERSAL], rng)
            _propose_reversal(data, cache, state, child, child_slot, parent_slot, rng)
        for _ in range(n_child_proposals):
            node = _draw_index(state.node_probs[CHILD_PROPOSAL], rng)
            _propose_child(data, cache, state, node, rng)
        _count_boundary(parents, children, state.targets, cache.in_boundary, state.boundary_counts)
        if step % _EDGE_THINNING == 0:
            for node in range(n_nodes):
                for slot in range(max_parents):
                    state.edge_counts[node, parents[node, slot]] += 1
