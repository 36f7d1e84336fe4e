"""Stochastic search for the posterior modes, and for the parent sets that they need.

Each round anneals several node orders and recombines each with the best DAG so far. Within a
strongly connected component of their union, the parent sets with the higher score are retained, and
a close runner-up is recorded as an alternative mode. The parent sets of all these orders are then
expanded, which grows the cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.trajectories.mcmc.annealing import AnnealingState, anneal_order
from multimorb.trajectories.mcmc.bdeu import EMPTY, ParentArray, ScoreCache, score_slots
from multimorb.trajectories.mcmc.dag import (
    build_adjacency,
    find_conflict_blocks,
    find_descendants,
    gather_window,
    sort_topologically,
)
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix, UInt64Array
from multimorb.trajectories.mcmc.order_proposals import ModeJumps, compute_log_totals
from multimorb.trajectories.mcmc.parent_sets import (
    LOOKAHEAD_MARGIN,
    ParentSets,
    expand_parent_sets,
    index_parent_sets,
)

#: The annealing schedule, as inverse temperatures. A sweep at the last is almost greedy.
_BETAS = np.append(np.geomspace(0.001, 1, 30), [4, 20])
_GREEDY_BETAS = _BETAS[-1:]

# The work of one round.
_N_RESTARTS = 6
_N_BASE_ORDERS = 8
_N_TRIALS_PER_BASE = 10
_MAX_WINDOW_NEIGHBOURS = 20
_N_PERTURBED_NODES = 6
_N_EXPANDED_ALTERNATIVES = 8
_N_LOOKAHEAD_ALTERNATIVES = 4
_N_CLIMBS_PER_NODE = 2

#: An alternative mode is recorded within this many log units of the best.
_ALTERNATIVE_MARGIN = 40.0
#: A mode jump is proposed within this many log units of the best.
_JUMP_MARGIN = 9.0
_MAX_ALTERNATIVES = 200
_MAX_CACHED_SETS = 600_000
_MAX_BATCH_SCORES = 2**20

_SWEEP_COST = 130e-9
_SET_COST = 550e-9
_SCORE_COST = 30e-9
_RECOMBINATION_COST = 4e-4
_TRIAL_COST = 2e-4


class _AlternativeMode(NamedTuple):
    """A node `order`, and its log score minus the best within one block of nodes."""

    gain: float
    order: IntArray


class ModeSearch:
    """One chain's cached parent sets, its best node order, and its alternative modes.

    Attributes
    ----------
    sets, index
        The cached parent sets, sorted by key, and their index.
    pending_sets
        Sets that have been scored since the index was last built.
    expanded_keys
        The keys of the sets whose neighbours have been scored.
    best_order
        The node order of the best DAG.
    alternatives
        Alternative modes, by the key of the block in which they conflict with the best DAG.
    """

    def __init__(
        self, data: IndicatorMatrix, cache: ScoreCache, targets: IntArray, rng: Generator
    ) -> None:
        self.data = data
        self.cache = cache
        self.targets = targets
        self.rng = rng
        self.n_nodes = data.n_nodes
        self.expanded_keys: set[int] = set()
        self.pending_sets: list[ParentSets] = []
        self.alternatives: dict[bytes, _AlternativeMode] = {}
        empty_sets = self.score_dag(np.full((self.n_nodes, data.max_parents), EMPTY, np.int16))
        self.sets, self.index = index_parent_sets(empty_sets, self.n_nodes)
        self.annealing = AnnealingState.from_size(self.n_nodes)
        self.best_order = rng.permutation(self.n_nodes)

    def compute_best_log_score(self) -> float:
        """Return the log weight of the best DAG. Each call adds to the chain's cost."""
        return self.index.set_log_weights[self._find_best_rows(self.best_order)].sum()

    def build_best_dag(self) -> ParentArray:
        """Return the best DAG. Each call adds to the chain's cost."""
        return self.sets.parents[self._find_best_rows(self.best_order)]

    def score_dag(self, parents: ParentArray) -> ParentSets:
        """Return the parent sets of a DAG, with their local scores."""
        nodes = np.arange(self.n_nodes)
        scores = np.empty((self.n_nodes, self.data.n_variables + 1))
        score_slots(self.data, self.cache, nodes, parents, np.zeros(self.n_nodes, np.int64), scores)
        return ParentSets.from_arrays(self.data, nodes, parents, scores[nodes, parents[:, 0]])

    def run_round(self, sampled_dag: ParentArray) -> None:
        """Anneal and recombine orders, then expand their parent sets and those of `sampled_dag`."""
        orders = []
        for _ in range(_N_RESTARTS):
            order = self.rng.permutation(self.n_nodes)
            for betas in np.split(_BETAS, [self.rng.integers(len(_BETAS) // 2)]):
                self._anneal_order(order, betas)
                orders.append(order.copy())
            self._merge_order(order)
        for _ in range(_N_BASE_ORDERS):
            for order in self._iter_local_variants():
                orders.append(order)
                self._merge_order(order)
        self._anneal_order(self.best_order, _GREEDY_BETAS)

        alternative_orders = [mode.order for mode in self.alternatives.values()]
        if len(self.sets.keys) < _MAX_CACHED_SETS:
            selected = self.rng.permutation(len(alternative_orders))[:_N_EXPANDED_ALTERNATIVES]
            selected_orders = [alternative_orders[i] for i in selected]
            other_orders = self.rng.permutation([*orders, self._shuffle_nodes(self.best_order)])
            self._expand_cache([self.best_order, *selected_orders, *other_orders], sampled_dag)
        for order in alternative_orders:
            self._merge_order(order)

    def rebuild_index(self) -> None:
        """Add the pending parent sets to the cache and its index."""
        merged = self.sets.merge_tables(self.pending_sets)
        self.sets, self.index = index_parent_sets(merged, self.n_nodes)
        self.pending_sets.clear()
        self.cache.cost[0] += _SET_COST * len(self.sets.keys)

    def record_sample(self, sampled_dag: ParentArray) -> None:
        """Record the parent sets and the mode of `sampled_dag`, so that the chain can jump back."""
        self.pending_sets.append(self.score_dag(sampled_dag))
        order = sort_topologically(sampled_dag)
        self._merge_order(order.copy())
        self._anneal_order(order, _GREEDY_BETAS)
        self._merge_order(order)

    def build_jumps(self) -> ModeJumps:
        """Build the mode jumps between the best DAG and its close alternatives."""
        best_dag = self.build_best_dag()
        best_forbidden, best_totals = self._compute_constraints(best_dag)
        blocks: dict[bytes, tuple[IntArray, UInt64Array, FloatArray]] = {}
        # In ascending order, so that the best alternative for a block replaces the others.
        for mode in sorted(self.alternatives.values(), key=lambda mode: mode.gain):
            self.cache.cost[0] += _RECOMBINATION_COST * (1 + self.n_nodes / 50)
            dag = self.sets.parents[self._find_best_rows(mode.order)]
            forbidden, totals = self._compute_constraints(dag)
            for block, key in find_conflict_blocks(best_dag, dag):
                if (totals - best_totals)[block].sum() > -_JUMP_MARGIN:
                    blocks[key] = (
                        block,
                        np.c_[best_forbidden, forbidden][block],
                        np.c_[best_totals, totals][block],
                    )
        empty_block = (np.zeros(0, np.int64), np.zeros((0, 2), np.uint64), np.zeros((0, 2)))
        block_nodes, block_masks, block_totals = zip(empty_block, *blocks.values(), strict=True)
        return ModeJumps(
            block_starts=np.cumsum([len(nodes) for nodes in block_nodes]),
            nodes=np.concatenate(block_nodes),
            forbidden=np.concatenate(block_masks),
            log_totals=np.concatenate(block_totals),
        )

    def _compute_constraints(self, dag: ParentArray) -> tuple[UInt64Array, FloatArray]:
        """Return each node's mask of descendants, and the log weight of its sets without them."""
        forbidden = self._mask_descendants(find_descendants(dag))
        log_totals = np.empty(self.n_nodes)
        compute_log_totals(self.index, np.arange(self.n_nodes), forbidden, log_totals)
        return forbidden, log_totals

    def _mask_descendants(self, descendants: BoolArray) -> UInt64Array:
        return np.bitwise_or.reduce(self.index.parent_bits[:, :-1], axis=1, where=descendants)

    def _expand_cache(self, orders: list[IntArray], sampled_dag: ParentArray) -> None:
        """Hill-climb from the first unexpanded best sets of `orders`, and from `sampled_dag`."""
        rows = np.concatenate([self._find_best_rows(order) for order in orders])
        _, starts = np.unique(rows, return_index=True)
        starts = np.sort(starts)
        starts = starts[self._is_unexpanded(self.sets.keys[rows[starts]])]
        starts = starts[: _N_CLIMBS_PER_NODE * self.n_nodes]
        order_indices, nodes = np.divmod(starts, self.n_nodes)
        positions = np.argsort(orders, axis=1)[order_indices]
        is_predecessor = positions < positions[np.arange(len(starts)), nodes, None]
        self._run_hill_climb(self.sets.take_rows(rows[starts]), is_predecessor)

        sampled_sets = self.score_dag(sampled_dag)
        self._run_hill_climb(sampled_sets, ~find_descendants(sampled_dag)[sampled_sets.nodes])
        self._expand_runners_up()
        self.rebuild_index()

    def _expand_runners_up(self) -> None:
        """Hill-climb from each node's best unexpanded set, in the best DAG and a few alternatives.

        This finds the better sets that are two changes away from the current one.
        """
        sets = self.sets
        best_rows = self._find_best_rows(self.best_order)
        orders = [self.best_order]
        if self.alternatives:
            orders += [self._draw_alternative() for _ in range(_N_LOOKAHEAD_ALTERNATIVES)]
        for order in orders:
            order_rows = self._find_best_rows(order)
            descendants = find_descendants(sets.parents[order_rows])
            is_eligible = (order_rows != best_rows) | (order is self.best_order)
            min_scores = np.where(is_eligible, sets.scores[order_rows] - LOOKAHEAD_MARGIN, np.inf)
            is_acyclic = self.index.set_masks & self._mask_descendants(descendants)[sets.nodes] == 0
            rows = np.flatnonzero(is_acyclic & (sets.scores > min_scores[sets.nodes]))
            rows = rows[self._is_unexpanded(sets.keys[rows])]
            rows = rows[np.argsort(-sets.scores[rows], kind="stable")]
            _, first_for_node = np.unique(sets.nodes[rows], return_index=True)
            rows = rows[first_for_node]
            self.cache.cost[0] += _SET_COST * len(sets.keys) / 20
            self._run_hill_climb(sets.take_rows(rows), ~descendants[sets.nodes[rows]])

    def _draw_alternative(self) -> IntArray:
        """Draw the order of an alternative mode, by the Gumbel-max trick on tempered gains."""
        gains, orders = zip(*self.alternatives.values(), strict=True)
        noise = _ALTERNATIVE_MARGIN / 8 * self.rng.gumbel(size=len(gains))
        return orders[np.argmax(gains + noise)]

    def _is_unexpanded(self, keys: UInt64Array) -> BoolArray:
        return np.array([key not in self.expanded_keys for key in keys.tolist()], bool)

    def _anneal_order(
        self, order: IntArray, betas: FloatArray, window: tuple[int, int] | None = None
    ) -> IntArray:
        """Anneal `order` in place, and return the row of each node's best parent set."""
        start, stop = window or (0, self.n_nodes)
        n_operations = (stop - start) ** 1.6 * len(betas) + self.n_nodes**1.6 / 8
        self.cache.cost[0] += _SWEEP_COST * n_operations
        anneal_order(self.index, order, (start, stop), self.annealing, betas, self.rng)
        return self.annealing.best_rows.copy()

    def _find_best_rows(self, order: IntArray) -> IntArray:
        """Return the row of each node's best parent set that is compatible with `order`."""
        return self._anneal_order(order, np.zeros(0))

    def _iter_local_variants(self) -> Iterator[IntArray]:
        """Yield distinct variants of the best order or of an alternative.

        Each trial forbids one edge, often a target's, and anneals the nodes around it.
        """
        base_order = self.best_order
        if self.alternatives and self.rng.random() < 0.5:
            base_order = self._draw_alternative()
        rows = self._find_best_rows(base_order)
        adjacency = build_adjacency(self.sets.parents[rows])
        descendants = find_descendants(self.sets.parents[rows])
        edges = np.argwhere(adjacency)
        target_edges = edges[np.isin(edges, self.targets).any(axis=1)]
        parent_bits = self.index.parent_bits
        visited = {rows.tobytes()}
        for _ in range(min(_N_TRIALS_PER_BASE, len(edges))):
            candidates = target_edges if len(target_edges) and self.rng.random() < 0.3 else edges
            edge = candidates[self.rng.integers(len(candidates))]
            child, parent = edge
            n_neighbours = int(self.rng.integers(2, _MAX_WINDOW_NEIGHBOURS))
            order, window = gather_window(
                base_order, adjacency, descendants, edge, n_neighbours, self.rng
            )
            tabu_bit = parent_bits[child, parent]
            self.annealing.tabu[child] = tabu_bit
            parent_bits[child, parent] = 0
            self._anneal_order(order, _BETAS[self.rng.integers(12) :], window)
            parent_bits[child, parent] = tabu_bit
            self.annealing.tabu[child] = 0
            self.cache.cost[0] += _TRIAL_COST
            key = self._anneal_order(order, _GREEDY_BETAS, window).tobytes()
            if key not in visited:
                visited.add(key)
                self._anneal_order(order, _GREEDY_BETAS)
                yield order

    def _shuffle_nodes(self, order: IntArray) -> IntArray:
        """Move a few nodes to random positions, to find the sets that such moves would need."""
        positions = np.argsort(order).astype(float)
        new_positions = self.rng.uniform(-1, self.n_nodes, _N_PERTURBED_NODES)
        positions[self.rng.integers(self.n_nodes, size=_N_PERTURBED_NODES)] = new_positions
        return np.argsort(positions)

    def _run_hill_climb(self, sets: ParentSets, is_allowed: BoolArray) -> None:
        """Expand each of `sets`, and then its best neighbour for as long as that is better.

        `is_allowed`, of shape (n_sets, n_nodes), marks the nodes that each set may contain.
        """
        n_scores = self.data.n_variables + 1
        max_parents = self.data.max_parents
        padding = ((0, 0), (0, n_scores - self.n_nodes))
        is_allowed = np.pad(is_allowed, padding, constant_values=True)
        batch_size = max(1, _MAX_BATCH_SCORES // (n_scores * max_parents))
        while True:
            keys, unique_rows = np.unique(sets.keys, return_index=True)
            queue = unique_rows[self._is_unexpanded(keys)]
            if not len(queue):
                return
            rows = queue[:batch_size]
            deferred_rows = queue[batch_size:]
            batch = sets.take_rows(rows)
            self.expanded_keys.update(batch.keys.tolist())
            self.cache.cost[0] += _SCORE_COST * len(rows) * n_scores * max_parents
            candidates, improvements, is_improved = expand_parent_sets(
                self.data, self.cache, batch, is_allowed[rows]
            )
            self.pending_sets += [batch, candidates]
            sets = ParentSets.from_tables([sets.take_rows(deferred_rows), improvements])
            is_allowed = is_allowed[np.append(deferred_rows, rows[is_improved])]

    def _merge_order(self, order: IntArray) -> None:
        """Recombine `order` with the best, and record the runner-up of each conflicting block."""
        self.cache.cost[0] += _RECOMBINATION_COST
        best_rows = self._find_best_rows(self.best_order)
        rows = self._find_best_rows(order)
        best_dag = self.sets.parents[best_rows]
        dag = self.sets.parents[rows]
        gains = self.index.set_log_weights[rows] - self.index.set_log_weights[best_rows]
        is_adopted = gains > 0
        for block, key in find_conflict_blocks(best_dag, dag):
            gain = gains[block].sum()
            is_adopted[block] = gain > 0
            recorded = self.alternatives.get(key)
            if gain > 0:
                self.alternatives[key] = _AlternativeMode(-gain, self.best_order)
            elif gain > (recorded.gain if recorded else -_ALTERNATIVE_MARGIN):
                self.alternatives[key] = _AlternativeMode(gain, order)
        if is_adopted.any():
            self.best_order = sort_topologically(np.where(is_adopted[:, None], dag, best_dag))
        if len(self.alternatives) > _MAX_ALTERNATIVES:
            ranked = sorted(self.alternatives.items(), key=lambda item: -item[1].gain)
            self.alternatives = dict(ranked[: _MAX_ALTERNATIVES * 3 // 4])
