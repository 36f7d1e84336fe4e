"""MCMC proposals over node orders and cached parent sets. An uncached parent set stays fixed.

`propose_relocations` moves a node to any position in a topological order, with the parent sets
summed out. The order is an auxiliary variable, drawn given the DAG. The acceptance ratio has its
probability, so that DAGs are not weighted by their number of topological orders.

`propose_mode_jumps` redraws a block of nodes, to pass between two modes that the search has found.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import nrt_free_helper, nrt_free_kernel
from multimorb.trajectories.mcmc.bdeu import LOG_WEIGHT_CUTOFF, ParentArray
from multimorb.trajectories.mcmc.indicator_matrix import UInt64Array
from multimorb.trajectories.mcmc.parent_sets import ParentSetIndex

_MAX_JUMP_PROPOSALS = 120


class ModeJumps(NamedTuple):
    """Blocks of nodes that have one configuration in each of two posterior modes.

    Attributes
    ----------
    block_starts : (n_blocks + 1,)
        The offset of each block in the other arrays.
    nodes : (n_members,)
        The nodes of the blocks.
    forbidden : (n_members, 2)
        In each mode, the mask of the parents that the node may not have.
    log_totals : (n_members, 2)
        In each mode, the log weight of the node's cached sets that have no forbidden parent.
    """

    block_starts: IntArray
    nodes: IntArray
    forbidden: UInt64Array
    log_totals: FloatArray


class OrderState(NamedTuple):
    """A topological order, and the work buffers of the proposals that use it.

    Attributes
    ----------
    nodes, positions : (n_nodes,)
        The node at each position, and the position of each node.
    forbidden : (n_nodes,)
        Mask of the parents that follow each node in the order.
    log_totals : (n_nodes,)
        Log weight of each node's cached sets that have no forbidden parent.
    passed_log_totals : (n_nodes,)
        Each node's log total once the moving node has passed it.
    moving_log_totals, others_gains : (n_nodes,)
        By position of the moving node: its log total, and the change in those of the other nodes.
    counts, first_edge, next_edge
        Work buffers. The last two hold a linked list of each node's outgoing edges.
    undo_nodes, undo_rows : (n_nodes,)
        The parent sets to restore if a proposal is rejected.
    log_table : (n_nodes + 1,)
        Logarithms of the integers.
    """

    nodes: IntArray
    positions: IntArray
    forbidden: UInt64Array
    log_totals: FloatArray
    passed_log_totals: FloatArray
    moving_log_totals: FloatArray
    others_gains: FloatArray
    counts: IntArray
    first_edge: IntArray
    next_edge: IntArray
    undo_nodes: IntArray
    undo_rows: IntArray
    log_table: FloatArray

    @classmethod
    def from_size(cls, n_nodes: int, max_parents: int) -> Self:
        """Allocate the state for `n_nodes` nodes."""
        return cls(
            nodes=np.zeros(n_nodes, np.int64),
            positions=np.zeros(n_nodes, np.int64),
            forbidden=np.zeros(n_nodes, np.uint64),
            log_totals=np.zeros(n_nodes),
            passed_log_totals=np.zeros(n_nodes),
            moving_log_totals=np.zeros(n_nodes),
            others_gains=np.zeros(n_nodes),
            counts=np.zeros(n_nodes + 1, np.int64),
            first_edge=np.zeros(n_nodes, np.int64),
            next_edge=np.zeros(n_nodes * max_parents, np.int64),
            undo_nodes=np.zeros(n_nodes, np.int64),
            undo_rows=np.zeros(n_nodes, np.int64),
            log_table=np.log(np.arange(n_nodes + 1).clip(1)),
        )


@nrt_free_helper
def _add_log_weights(
    index: ParentSetIndex, list_id: int, forbidden: np.uint64, log_total: float
) -> float:
    """Return the log-sum-exp of `log_total` and a list's entries with no `forbidden` parent."""
    max_log_weight = log_total
    scaled_total = 1.0
    for entry in range(index.list_starts[list_id], index.list_starts[list_id + 1]):
        log_weight = index.log_weights[np.uint64(entry)]
        if log_weight < max_log_weight - LOG_WEIGHT_CUTOFF:
            break
        if not index.masks[np.uint64(entry)] & forbidden:
            if log_weight > max_log_weight:
                scaled_total = scaled_total * math.exp(max_log_weight - log_weight) + 1
                max_log_weight = log_weight
            else:
                scaled_total += math.exp(log_weight - max_log_weight)
    return max_log_weight + math.log(scaled_total) if scaled_total != 1 else max_log_weight


@nrt_free_helper
def _draw_parent_set(
    index: ParentSetIndex, list_id: int, forbidden: np.uint64, log_total: float, rng: Generator
) -> int:
    """Draw the row of a set with no `forbidden` parent, with probability exp(score - `log_total`).

    Returns -1 with the remaining probability.
    """
    remaining = rng.random()
    for entry in range(index.list_starts[list_id], index.list_starts[list_id + 1]):
        log_prob = index.log_weights[np.uint64(entry)] - log_total
        if log_prob < -LOG_WEIGHT_CUTOFF - 9:
            break
        if not index.masks[np.uint64(entry)] & forbidden:
            remaining -= math.exp(log_prob)
            if remaining < 0:
                threshold = rng.random()
                member = index.group_starts[index.groups[entry]]
                last_member = index.group_starts[index.groups[entry] + 1] - 1
                while member < last_member and index.cumulative_probs[member] < threshold:
                    member += 1
                return index.set_rows[member]
    return -1


@nrt_free_helper
def _draw_order(parents: ParentArray, order: OrderState, rng: Generator) -> bool:
    """Draw a topological order by Kahn's algorithm, choosing uniformly among the ready nodes.

    Returns False if the graph has a cycle.
    """
    n_nodes, max_parents = parents.shape
    in_degrees = order.counts
    in_degrees[:] = 0
    order.first_edge[:] = -1
    n_queued = 0
    for node in range(n_nodes):
        for slot in range(max_parents):
            parent = parents[node, slot]
            if 0 <= parent < n_nodes:
                in_degrees[node] += 1
                order.next_edge[node * max_parents + slot] = order.first_edge[parent]
                order.first_edge[parent] = node * max_parents + slot
        if not in_degrees[node]:
            order.nodes[n_queued] = node
            n_queued += 1
    for position in range(n_nodes):
        if n_queued == position:
            return False
        selected = position + int(rng.random() * (n_queued - position))
        node = order.nodes[selected]
        order.nodes[selected] = order.nodes[position]
        order.nodes[position] = node
        order.positions[node] = position
        edge = order.first_edge[node]
        while edge >= 0:
            child = edge // max_parents
            in_degrees[child] -= 1
            if not in_degrees[child]:
                order.nodes[n_queued] = child
                n_queued += 1
            edge = order.next_edge[edge]
    return True


@nrt_free_helper
def _compute_order_log_prob(parents: ParentArray, order: OrderState) -> float:
    """Return log q(order | DAG) for `_draw_order`: minus the sum of log(number of ready nodes)."""
    n_nodes = len(parents)
    n_newly_ready = order.counts
    n_newly_ready[:] = 0
    for node in range(n_nodes):
        last_position = -1
        for slot in range(parents.shape[1]):
            parent = parents[node, slot]
            position = order.positions[min(parent, n_nodes - 1)] if 0 <= parent < n_nodes else -1
            last_position = max(last_position, position)
        n_newly_ready[last_position + 1] += 1
    n_queued = 0
    log_prob = 0.0
    for position in range(n_nodes):
        n_queued += n_newly_ready[position]
        log_prob -= order.log_table[n_queued - position]
    return log_prob


@nrt_free_helper
def _mask_successors(
    index: ParentSetIndex, order: OrderState, node: int, position: int
) -> np.uint64:
    """Return the mask, for `node`, of the parents at or after `position`."""
    mask = np.uint64(0)
    for later in range(position, len(order.nodes)):
        mask |= index.parent_bits[node, order.nodes[later]]
    return mask


@nrt_free_helper
def _has_parent(parents: ParentArray, node: int, parent: int) -> bool:
    has_parent = False
    for slot in range(parents.shape[1]):
        has_parent |= parents[node, slot] == parent
    return has_parent


@nrt_free_helper
def _shift_node(order: OrderState, start: int, end: int) -> None:
    """Move the node at position `start` to position `end`."""
    node = order.nodes[start]
    step = 1 if end > start else -1
    for position in range(start, end, step):
        order.nodes[position] = order.nodes[position + step]
        order.positions[order.nodes[position]] = position
    order.nodes[end] = node
    order.positions[node] = end


@nrt_free_helper
def _draw_position(
    index: ParentSetIndex,
    parents: ParentArray,
    rows: IntArray,
    order: OrderState,
    node: int,
    rng: Generator,
) -> int:
    """Draw a position for `node`, in proportion to the product of all nodes' total weights.

    Also fills `order.moving_log_totals` and `order.passed_log_totals`.
    """
    n_nodes = len(rows)
    stride = n_nodes + 1
    bits = index.parent_bits
    log_totals = order.log_totals
    passed = order.passed_log_totals
    moving = order.moving_log_totals
    gains = order.others_gains
    start = order.positions[node]
    is_fixed = rows[node] < 0
    top_entry = index.list_starts[node * stride + n_nodes]
    upper_bound = index.log_weights[top_entry] + order.log_table[n_nodes]
    gains[start] = 0

    # Earlier positions: each node that is passed gains `node` as a possible parent.
    position = start
    forbidden = order.forbidden[node]
    first = start
    first_forbidden = forbidden
    while position:
        other = order.nodes[position - 1]
        if is_fixed and _has_parent(parents, node, other):
            break
        passed[other] = log_totals[other]
        if rows[other] >= 0 and bits[other, node]:
            mask = order.forbidden[other] ^ bits[other, node]
            passed[other] = _add_log_weights(index, other * stride + node, mask, log_totals[other])
        position -= 1
        gains[position] = gains[position + 1] + passed[other] - log_totals[other]
        forbidden |= bits[node, other]
        while index.masks[top_entry] & forbidden:
            top_entry += 1
        best_log_weight = gains[position] + index.log_weights[top_entry]
        if is_fixed or best_log_weight > log_totals[node] - LOG_WEIGHT_CUTOFF - 3:
            first = position
            first_forbidden = forbidden

    # Later positions: each node that is passed loses it.
    last = start
    while last < n_nodes - 1:
        other = order.nodes[last + 1]
        passed[other] = log_totals[other]
        if rows[other] < 0 and _has_parent(parents, other, node):
            break
        if rows[other] >= 0 and bits[other, node]:
            mask = order.forbidden[other]
            # The total plus the sets that contain `node`, which gives the weight to subtract.
            log_sum = _add_log_weights(index, other * stride + node, mask, log_totals[other])
            if log_sum > log_totals[other] + 0.5:  # Subtraction would lose precision.
                mask |= bits[other, node]
                passed[other] = _add_log_weights(index, other * stride + n_nodes, mask, -np.inf)
            elif log_sum > log_totals[other]:
                passed[other] += math.log(2 - math.exp(log_sum - log_totals[other]))
        gains[last + 1] = gains[last] + passed[other] - log_totals[other]
        max_moving_gain = 0 if is_fixed else upper_bound - log_totals[node]
        if gains[last + 1] + max_moving_gain < -LOG_WEIGHT_CUTOFF:
            break
        last += 1

    forbidden = first_forbidden
    moving[first] = 0
    if not is_fixed:
        moving[first] = _add_log_weights(index, node * stride + n_nodes, forbidden, -np.inf)
    max_log_weight = moving[first] + gains[first]
    for position in range(first + 1, last + 1):
        other = order.nodes[position - 1 if position <= start else position]
        moving[position] = moving[position - 1]
        if not is_fixed and bits[node, other]:
            forbidden ^= bits[node, other]
            moving[position] = _add_log_weights(
                index, node * stride + other, forbidden, moving[position]
            )
        max_log_weight = max(max_log_weight, moving[position] + gains[position])

    total = 0.0
    for position in range(first, last + 1):  # Replace the gains by cumulative weights.
        total += math.exp(moving[position] + gains[position] - max_log_weight)
        gains[position] = total
    threshold = rng.random() * total
    position = first
    while gains[position] <= threshold:
        position += 1
    return position


@nrt_free_helper
def _assign_parent_set(
    index: ParentSetIndex, parents: ParentArray, rows: IntArray, node: int, row: int
) -> None:
    rows[node] = row
    for slot in range(parents.shape[1]):
        parents[node, slot] = index.parents[row, slot]


@nrt_free_kernel
def propose_relocations(
    index: ParentSetIndex, parents: ParentArray, rows: IntArray, order: OrderState, rng: Generator
) -> None:
    """Propose a new position for each node in turn, with new parent sets to match.

    The Metropolis-Hastings ratio is q(order' | DAG') / q(order | DAG), where q is the probability
    of drawing an order. The (n_nodes, max_parents) `parents` are updated in place. So is `rows`, of
    shape (n_nodes,): each node's row in `index`, or -1 if its set is not cached.
    """
    n_nodes = len(rows)
    stride = n_nodes + 1
    passed = order.passed_log_totals
    _draw_order(parents, order, rng)
    for node in range(n_nodes):
        forbidden = _mask_successors(index, order, node, order.positions[node])
        order.forbidden[node] = forbidden
        order.log_totals[node] = _add_log_weights(
            index, node * stride + n_nodes, forbidden, -np.inf
        )
    log_prob = _compute_order_log_prob(parents, order)

    for node in range(n_nodes):
        start = order.positions[node]
        end = _draw_position(index, parents, rows, order, node, rng)
        _shift_node(order, start, end)
        passed[node] = order.moving_log_totals[end]
        affected = order.nodes[min(start, end) : max(start, end) + 1]
        node_forbidden = _mask_successors(index, order, node, end)
        n_changed = 0
        is_valid = True
        for other in affected:
            if rows[other] < 0:
                continue
            if other == node:
                forbidden = node_forbidden
            else:
                forbidden = order.forbidden[other] ^ index.parent_bits[other, node]
            row = -1
            if other == node or (end > start and _has_parent(parents, other, node)):
                list_id = other * stride + n_nodes
                row = _draw_parent_set(index, list_id, forbidden, passed[other], rng)
                is_valid &= row >= 0
            elif end < start and passed[other] > order.log_totals[other]:
                # Either a set that contains `node`, or -1 to retain the current set.
                row = _draw_parent_set(index, other * stride + node, forbidden, passed[other], rng)
            if row >= 0:
                order.undo_nodes[n_changed] = other
                order.undo_rows[n_changed] = rows[other]
                n_changed += 1
                _assign_parent_set(index, parents, rows, other, row)

        proposed_log_prob = _compute_order_log_prob(parents, order) if is_valid else -np.inf
        if rng.random() < math.exp(proposed_log_prob - log_prob):
            log_prob = proposed_log_prob
            for other in affected:
                order.forbidden[other] ^= index.parent_bits[other, node]
                order.log_totals[other] = passed[other]
            order.forbidden[node] = node_forbidden
        else:
            _shift_node(order, end, start)
            for i in range(n_changed):
                _assign_parent_set(index, parents, rows, order.undo_nodes[i], order.undo_rows[i])


@nrt_free_kernel
def propose_mode_jumps(
    index: ParentSetIndex,
    jumps: ModeJumps,
    parents: ParentArray,
    rows: IntArray,
    order: OrderState,
    rng: Generator,
) -> None:
    """Propose to move random blocks of `jumps` from one mode to the other.

    The Metropolis-Hastings ratio is that of the block's total weights in the two modes. A proposal
    that creates a cycle is rejected. `parents` and `rows` are updated as in `propose_relocations`.
    """
    n_nodes = len(rows)
    n_blocks = len(jumps.block_starts) - 1
    for _ in range(min(3 * n_blocks, _MAX_JUMP_PROPOSALS)):
        block = int(rng.random() * n_blocks)
        destination = int(rng.random() * 2)
        source = 1 - destination
        members = range(jumps.block_starts[block], jumps.block_starts[block + 1])
        is_in_source = True
        for i in members:
            row = rows[jumps.nodes[i]]
            if row >= 0 and index.set_masks[row] & jumps.forbidden[i, source]:
                is_in_source = False
        if not is_in_source:
            continue
        log_ratio = 0.0
        for i in members:
            if rows[jumps.nodes[i]] >= 0:
                log_ratio += jumps.log_totals[i, destination] - jumps.log_totals[i, source]
        if rng.random() >= math.exp(log_ratio):
            continue

        is_valid = True
        for i in members:
            node = jumps.nodes[i]
            order.undo_rows[node] = rows[node]
            if rows[node] >= 0:
                list_id = node * (n_nodes + 1) + n_nodes
                forbidden = jumps.forbidden[i, destination]
                log_total = jumps.log_totals[i, destination]
                row = _draw_parent_set(index, list_id, forbidden, log_total, rng)
                is_valid &= row >= 0
                _assign_parent_set(index, parents, rows, node, max(row, 0))
        if not (is_valid and _draw_order(parents, order, rng)):
            for i in members:
                node = jumps.nodes[i]
                if rows[node] >= 0:
                    _assign_parent_set(index, parents, rows, node, order.undo_rows[node])


@nrt_free_kernel
def compute_log_totals(
    index: ParentSetIndex, nodes: IntArray, forbidden: UInt64Array, out: FloatArray
) -> None:
    """Set `out[i]` to the log weight of the cached sets of `nodes[i]` that avoid `forbidden[i]`."""
    n_nodes = len(index.parent_bits)
    for i in range(len(nodes)):
        out[i] = _add_log_weights(index, nodes[i] * (n_nodes + 1) + n_nodes, forbidden[i], -np.inf)
