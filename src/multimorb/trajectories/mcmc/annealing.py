"""Simulated annealing over node orders, in which each node takes its best compatible cached set.

Annealing only locates posterior modes. It yields no samples, so it needs no Hastings correction.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.jit import nrt_free_helper, nrt_free_kernel
from multimorb.trajectories.mcmc.indicator_matrix import UInt64Array
from multimorb.trajectories.mcmc.parent_sets import ParentSetIndex

#: A position is never drawn if its tempered log weight is this far below the best.
_TEMPERED_CUTOFF = 9.0
#: From this inverse temperature on, `_move_with_descendants` follows each sweep of a whole order.
_MIN_GREEDY_BETA = 0.3


class AnnealingState(NamedTuple):
    """The state and work buffers of `anneal_order`. Every array has shape (n_nodes,).

    Attributes
    ----------
    best_entries
        Each node's best entry in the `ParentSetIndex` that is compatible with the order.
    best_rows
        The row of the best parent set of that entry, which is set on return.
    positions
        Each node's position in the order.
    forbidden
        Mask of the parents that each node may not have in the current order.
    tabu
        Mask of the parents that each node may not have in any order. The caller must set their
        `ParentSetIndex.parent_bits` to 0.
    passed_entries
        Each node's best entry once the moving node has passed it.
    moving_entries, log_weights
        By position of the moving node: its best entry, and the order's log weight up to a constant.
    is_descendant
        Work buffer.
    """

    best_entries: IntArray
    best_rows: IntArray
    positions: IntArray
    forbidden: UInt64Array
    tabu: UInt64Array
    passed_entries: IntArray
    moving_entries: IntArray
    log_weights: FloatArray
    is_descendant: BoolArray

    @classmethod
    def from_size(cls, n_nodes: int) -> Self:
        """Allocate the state for `n_nodes` nodes."""
        return cls(
            best_entries=np.zeros(n_nodes, np.int64),
            best_rows=np.zeros(n_nodes, np.int64),
            positions=np.zeros(n_nodes, np.int64),
            forbidden=np.zeros(n_nodes, np.uint64),
            tabu=np.zeros(n_nodes, np.uint64),
            passed_entries=np.zeros(n_nodes, np.int64),
            moving_entries=np.zeros(n_nodes, np.int64),
            log_weights=np.zeros(n_nodes),
            is_descendant=np.zeros(n_nodes, bool),
        )


@nrt_free_helper
def _find_better_entry(
    index: ParentSetIndex, list_id: int, forbidden: np.uint64, current: int
) -> int:
    """Return a list's best entry with no `forbidden` parent, or `current` if that is better."""
    for entry in range(index.list_starts[list_id], index.list_starts[list_id + 1]):
        if index.log_weights[np.uint64(entry)] <= index.log_weights[current]:
            break
        if not index.masks[np.uint64(entry)] & forbidden:
            return entry
    return current


@nrt_free_helper
def _find_allowed_entry(index: ParentSetIndex, entry: int, forbidden: np.uint64) -> int:
    """Return the first entry from `entry` on with no `forbidden` parent. The empty set has none."""
    while index.masks[np.uint64(entry)] & forbidden:
        entry += 1
    return entry


@nrt_free_helper
def _initialise_state(index: ParentSetIndex, order: IntArray, state: AnnealingState) -> None:
    """Compute each node's position, forbidden parents and best entry under `order`."""
    n_nodes = len(order)
    for position in range(n_nodes):
        node = order[position]
        forbidden = state.tabu[node]
        for successor in order[position:]:
            forbidden |= index.parent_bits[node, successor]
        top_entry = index.list_starts[node * (n_nodes + 1) + n_nodes]
        state.best_entries[node] = _find_allowed_entry(index, top_entry, forbidden)
        state.forbidden[node] = forbidden
        state.positions[node] = position


@nrt_free_helper
def _move_node(
    index: ParentSetIndex,
    order: IntArray,
    state: AnnealingState,
    node: int,
    window: tuple[int, int],
    beta: float,
    rng: Generator,
) -> None:
    """Move `node` to a position in `window`, drawn with probability proportional to exp(beta * L).

    L is the sum over all nodes of the log weight of their best compatible entry.
    """
    best = state.best_entries
    passed = state.passed_entries
    moving = state.moving_entries
    forbidden = state.forbidden
    log_weights = state.log_weights
    entry_weights = index.log_weights
    bits = index.parent_bits
    n_nodes = len(order)
    stride = n_nodes + 1
    start = state.positions[node]
    top_entry = index.list_starts[node * stride + n_nodes]

    # Earlier positions: each node that is passed gains `node` as a possible parent.
    mask = forbidden[node]
    others_gain = 0.0
    moving[start] = _find_allowed_entry(index, top_entry, mask)
    max_log_weight = entry_weights[moving[start]]
    log_weights[start] = max_log_weight
    for position in range(start - 1, window[0] - 1, -1):
        other = order[position]
        passed[other] = best[other]
        mask |= bits[node, other]
        if bits[other, node]:
            other_mask = forbidden[other] ^ bits[other, node]
            passed[other] = _find_better_entry(
                index, other * stride + node, other_mask, best[other]
            )
            others_gain += entry_weights[passed[other]] - entry_weights[best[other]]
        moving[position] = _find_allowed_entry(index, moving[position + 1], mask)
        log_weights[position] = others_gain + entry_weights[moving[position]]
        max_log_weight = max(max_log_weight, log_weights[position])

    # Later positions: each node that is passed loses it. Stop when no entry could make up the loss.
    stop = start + 1
    mask = forbidden[node]
    others_gain = 0.0
    while (
        stop < window[1]
        and beta * (others_gain + entry_weights[top_entry] - max_log_weight) > -_TEMPERED_CUTOFF
    ):
        other = order[stop]
        passed[other] = best[other]
        moving[stop] = moving[stop - 1]
        if index.masks[best[other]] & bits[other, node]:
            other_mask = forbidden[other] | bits[other, node]
            other_top = index.list_starts[other * stride + n_nodes]
            passed[other] = _find_allowed_entry(index, other_top, other_mask)
            others_gain += entry_weights[passed[other]] - entry_weights[best[other]]
        if bits[node, other]:
            mask ^= bits[node, other]
            moving[stop] = _find_better_entry(index, node * stride + other, mask, moving[stop])
        log_weights[stop] = others_gain + entry_weights[moving[stop]]
        max_log_weight = max(max_log_weight, log_weights[stop])
        stop += 1

    # Replace the log weights by cumulative weights. Runs of equal values share one call of exp.
    total = 0.0
    weight = 0.0
    previous = np.nan
    for position in range(window[0], stop):
        if log_weights[position] != previous:
            previous = log_weights[position]
            exponent = beta * (previous - max_log_weight)
            weight = math.exp(exponent) if exponent > -_TEMPERED_CUTOFF else 0.0
        total += weight
        log_weights[position] = total
    threshold = rng.random() * total
    end = window[0]
    while log_weights[end] <= threshold:
        end += 1

    step = 1 if end > start else -1
    for position in range(start, end, step):
        other = order[position + step]
        order[position] = other
        best[other] = passed[other]
        state.positions[other] = position
        forbidden[other] ^= bits[other, node]
        forbidden[node] ^= bits[node, other]
    order[end] = node
    best[node] = moving[end]
    state.positions[node] = end


@nrt_free_helper
def _move_with_descendants(
    index: ParentSetIndex, order: IntArray, state: AnnealingState, node: int
) -> None:
    """Move `node` and its descendants to the end of `order`, if that improves its parent set."""
    n_nodes = len(order)
    descendants = state.moving_entries  # Reused as a buffer.
    n_descendants = 0
    forbidden = state.tabu[node]
    for other in order[state.positions[node] :]:
        state.is_descendant[other] = other == node
        row = index.set_rows[index.group_starts[index.groups[state.best_entries[other]]]]
        for parent in index.parents[row]:
            if 0 <= parent < n_nodes and state.positions[parent] >= state.positions[node]:
                state.is_descendant[other] |= state.is_descendant[parent]
        if state.is_descendant[other]:
            forbidden |= index.parent_bits[node, other]
            descendants[n_descendants] = other
            n_descendants += 1
    current = state.best_entries[node]
    if _find_better_entry(index, node * (n_nodes + 1) + n_nodes, forbidden, current) == current:
        return
    end = state.positions[node]
    for other in order[end:]:
        if not state.is_descendant[other]:
            order[end] = other
            end += 1
    for i in range(n_descendants):
        order[end + i] = descendants[i]
    _initialise_state(index, order, state)


@nrt_free_kernel
def anneal_order(
    index: ParentSetIndex,
    order: IntArray,
    window: tuple[int, int],
    state: AnnealingState,
    betas: FloatArray,
    rng: Generator,
) -> None:
    """Anneal the (n_nodes,) `order` in place, and set `state.best_rows`.

    Each inverse temperature in `betas` has one sweep over the nodes in the (start, stop) `window`.
    """
    n_nodes = len(order)
    _initialise_state(index, order, state)
    for beta in betas:
        for node in range(n_nodes):
            if window[0] <= state.positions[node] < window[1]:
                _move_node(index, order, state, node, window, beta, rng)
        if beta >= _MIN_GREEDY_BETA and window[1] - window[0] == n_nodes:
            for node in range(n_nodes):
                _move_with_descendants(index, order, state, node)
    for node in range(n_nodes):
        group = index.groups[state.best_entries[node]]
        state.best_rows[node] = index.set_rows[index.group_starts[group]]
