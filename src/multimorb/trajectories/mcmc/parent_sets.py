"""Cached high-scoring parent sets: their discovery, and their index for sums over node orders."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.trajectories.mcmc.bdeu import EMPTY, ParentArray, ScoreCache, score_slots
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix, UInt64Array

_MASK_BITS = 64
#: Expanding a set caches its best `_MAX_NEAR_SETS` neighbours within `_NEAR_MARGIN` log units.
_NEAR_MARGIN = 7.0
_MAX_NEAR_SETS = 24
#: It also caches the best few within a wider margin, since a better set may lie beyond them.
LOOKAHEAD_MARGIN = 25.0
_MAX_LOOKAHEAD_SETS = 6


class ParentSets(NamedTuple):
    """A table of scored parent sets.

    Attributes
    ----------
    nodes : (n_sets,)
        The child of each set.
    parents : (n_sets, max_parents)
        Parent slots.
    scores : (n_sets,)
        Local scores, including the log prior.
    keys : (n_sets,)
        Hashes from `hash_parent_sets`. `find_rows` needs them in ascending order.
    """

    nodes: IntArray
    parents: ParentArray
    scores: FloatArray
    keys: UInt64Array

    @classmethod
    def from_arrays(
        cls, data: IndicatorMatrix, nodes: IntArray, parents: ParentArray, scores: FloatArray
    ) -> Self:
        """Build a table without duplicates, sorted by key."""
        keys, rows = np.unique(hash_parent_sets(data, nodes, parents), return_index=True)
        return cls(nodes[rows], parents[rows], scores[rows], keys)

    @classmethod
    def from_tables(cls, tables: "list[ParentSets]") -> Self:
        """Concatenate `tables`, without sorting or removing duplicates."""
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def take_rows(self, rows: NDArray[np.integer | np.bool_]) -> Self:
        """Return the sets that an index array or a mask selects."""
        return type(self)(self.nodes[rows], self.parents[rows], self.scores[rows], self.keys[rows])

    def merge_tables(self, others: "list[ParentSets]") -> Self:
        """Return the union with `others`, sorted by key."""
        combined = self.from_tables([self, *others])
        _, rows = np.unique(combined.keys, return_index=True)
        return combined.take_rows(rows)

    def find_rows(self, keys: UInt64Array) -> IntArray:
        """Return the row of each of `keys`, or -1 if it is absent."""
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[rows] == keys, rows, -1)


def hash_parent_sets(data: IndicatorMatrix, nodes: IntArray, parents: ParentArray) -> UInt64Array:
    """Return a 64-bit hash of each node and its parents, which ignores the order of the slots."""
    keys = np.append(data.column_keys[data.variable_starts[:-1]], np.uint64(0))
    return np.bitwise_xor.reduce(keys[parents], axis=-1) + keys[nodes] * np.uint64(3)


class ParentSetIndex(NamedTuple):
    """Cached parent sets, indexed for sums over those that are compatible with a node order.

    An order constrains only the parents that are nodes. A node's sets that have the same such
    parents form a *group*. The *list* `node * (n_nodes + 1) + parent` has an *entry* for each group
    of `node` that contains `parent`, by descending weight. With `n_nodes` in place of `parent`, the
    list has all the groups of `node`.

    Attributes
    ----------
    parent_bits : (n_nodes, n_nodes + 1)
        The bit that stands for [node, parent] in the node's masks, or 0 if no group has it.
    list_starts : (n_nodes * (n_nodes + 1) + 1,)
        The first entry of each list.
    masks, log_weights, groups : (n_entries,)
        Each entry's parent mask, the log of its sets' total weight, and its group index.
    group_starts : (n_groups + 1,)
        The offset of each group in `set_rows`.
    set_rows, cumulative_probs : (n_sets,)
        Each group's rows in `parents`, by descending score, and their cumulative distribution.
    parents : (n_sets, max_parents)
        Parent slots.
    set_log_weights, set_masks : (n_sets,)
        The log weight and the parent mask of each set's group.
    """

    parent_bits: UInt64Array
    list_starts: IntArray
    masks: UInt64Array
    log_weights: FloatArray
    groups: NDArray[np.int32]
    group_starts: IntArray
    set_rows: IntArray
    cumulative_probs: FloatArray
    parents: ParentArray
    set_log_weights: FloatArray
    set_masks: UInt64Array


def index_parent_sets(sets: ParentSets, n_nodes: int) -> tuple[ParentSets, ParentSetIndex]:
    """Index `sets`, and return those that were retained with their index.

    A mask holds a node's 64 most frequent parents, so sets with any other parent are dropped.
    """
    stride = n_nodes + 1
    is_unconstrained = (sets.parents == EMPTY) | (sets.parents >= n_nodes)
    list_ids = sets.nodes[:, None] * stride + np.where(is_unconstrained, n_nodes, sets.parents)
    frequencies = np.bincount(list_ids.ravel(), minlength=n_nodes * stride).reshape(n_nodes, stride)
    frequencies[:, n_nodes] = 0
    ranks = np.argsort(np.argsort(-frequencies, kind="stable"))
    has_bit = (ranks < _MASK_BITS) & (frequencies > 0)
    parent_bits = np.where(has_bit, np.uint64(1) << ranks.astype(np.uint64), 0)
    slot_bits = parent_bits.ravel()[list_ids]
    is_retained = ((slot_bits > 0) | is_unconstrained).all(axis=1)
    sets = sets.take_rows(is_retained)
    list_ids = list_ids[is_retained]
    set_masks = np.bitwise_or.reduce(slot_bits[is_retained], axis=1)

    set_rows = np.lexsort((-sets.scores, set_masks, sets.nodes))
    is_new_group = (np.diff(set_masks[set_rows]) != 0) | (np.diff(sets.nodes[set_rows]) != 0)
    is_group_start = np.append(True, is_new_group)
    group_ids = np.cumsum(is_group_start) - 1
    group_starts = np.flatnonzero(is_group_start)
    best_rows = set_rows[group_starts]
    relative_weights = np.exp(sets.scores[set_rows] - sets.scores[best_rows][group_ids])
    group_totals = np.add.reduceat(relative_weights, group_starts)
    group_log_weights = sets.scores[best_rows] + np.log(group_totals)
    set_log_weights = np.empty(len(set_rows))
    set_log_weights[set_rows] = group_log_weights[group_ids]

    # A group has an entry in the list of each of its parents, and in its node's complete list.
    group_order = np.argsort(-group_log_weights, kind="stable")
    group_list_ids = list_ids[best_rows[group_order]]
    rows, slots = np.nonzero(group_list_ids % stride != n_nodes)
    complete_list_ids = sets.nodes[best_rows[group_order]] * stride + n_nodes
    entry_list_ids = np.append(group_list_ids[rows, slots], complete_list_ids)
    groups = np.append(group_order[rows], group_order)[np.argsort(entry_list_ids, kind="stable")]
    list_sizes = np.bincount(entry_list_ids, minlength=n_nodes * stride)
    return sets, ParentSetIndex(
        parent_bits=parent_bits,
        list_starts=np.append(0, np.cumsum(list_sizes)),
        masks=set_masks[best_rows][groups],
        log_weights=group_log_weights[groups],
        groups=groups.astype(np.int32),
        group_starts=np.append(group_starts, len(set_rows)),
        set_rows=set_rows,
        cumulative_probs=np.cumsum(relative_weights / group_totals[group_ids]) - group_ids,
        parents=sets.parents,
        set_log_weights=set_log_weights,
        set_masks=set_masks,
    )


def expand_parent_sets(
    data: IndicatorMatrix, cache: ScoreCache, sets: ParentSets, is_allowed: BoolArray
) -> tuple[ParentSets, ParentSets, BoolArray]:
    """Score every neighbour of `sets`: each set that adds, removes or replaces one parent.

    Parameters
    ----------
    data, cache
        The data, and the chain's score cache.
    sets
        The sets to expand.
    is_allowed : (n_sets, n_variables + 1)
        The parents that a node order allows for each set.

    Returns
    -------
    candidates
        The neighbours that are worth caching.
    improvements
        The best allowed neighbour of each set that has a better one.
    is_improved : (n_sets,)
        Which of `sets` have a row in `improvements`.
    """
    n_sets, max_parents = sets.parents.shape
    n_scores = data.n_variables + 1
    parents = np.sort(sets.parents, axis=1)[:, ::-1]
    # Empty slots are interchangeable, so only the first is scored.
    n_parents = (parents != EMPTY).sum(axis=1, keepdims=True)
    rows, slots = np.nonzero(np.arange(max_parents) <= n_parents)
    scores = np.empty((len(rows), n_scores))
    score_slots(data, cache, sets.nodes[rows], parents[rows], slots, scores)
    scores[np.arange(len(rows)), parents[rows, slots]] = -np.inf  # A set is not its own neighbour.
    gains = np.full((n_sets, max_parents, n_scores), -np.inf)
    gains[rows, slots] = scores - sets.scores[rows, None]
    allowed_gains = np.where(is_allowed[:, None, :], gains, -np.inf)
    flat_gains = allowed_gains.reshape(n_sets, -1)

    ranks = [-min(count, gains[0].size) for count in (_MAX_NEAR_SETS, _MAX_LOOKAHEAD_SETS)]
    near_gain, lookahead_gain = np.partition(flat_gains, ranks)[:, ranks].T[..., None, None]
    min_gain = np.minimum(near_gain.clip(-_NEAR_MARGIN), lookahead_gain.clip(-LOOKAHEAD_MARGIN))
    is_candidate = allowed_gains >= min_gain
    # The best replacement for each parent that an order could forbid, however low its score.
    replacements = allowed_gains[rows, slots].argmax(axis=1)
    is_candidate[rows, slots, replacements] |= parents[rows, slots] < data.n_nodes
    # The best slot for each variable, which another order may need.
    variable_gains = gains.max(axis=1, keepdims=True)
    min_variable_gain = np.where(is_allowed[:, None, :], 0, -_NEAR_MARGIN / 2)
    is_candidate |= (gains == variable_gains) & (variable_gains > min_variable_gain)

    def build_neighbours(
        set_rows: IntArray, set_slots: IntArray, variables: IntArray
    ) -> ParentSets:
        nodes = sets.nodes[set_rows]
        new_parents = parents[set_rows]
        new_parents[np.arange(len(set_rows)), set_slots] = np.where(
            variables < data.n_variables, variables, EMPTY
        )
        new_scores = sets.scores[set_rows] + gains[set_rows, set_slots, variables]
        return ParentSets(
            nodes, new_parents, new_scores, hash_parent_sets(data, nodes, new_parents)
        )

    candidates = build_neighbours(*np.nonzero(is_candidate & np.isfinite(gains)))
    best_slots, best_variables = np.divmod(flat_gains.argmax(axis=1), n_scores)
    is_improved = allowed_gains[np.arange(n_sets), best_slots, best_variables] > 1e-6
    improvements = build_neighbours(
        np.flatnonzero(is_improved), best_slots[is_improved], best_variables[is_improved]
    )
    return candidates, improvements, is_improved
