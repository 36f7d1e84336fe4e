"""One adaptive MCMC chain over DAGs, with the mode search that supplies its proposals."""

from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.trajectories.mcmc.adaptation import adapt_proposals
from multimorb.trajectories.mcmc.bdeu import EMPTY, ScoreCache
from multimorb.trajectories.mcmc.dag import find_markov_boundary
from multimorb.trajectories.mcmc.edge_proposals import ChainState, run_mcmc_steps
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix
from multimorb.trajectories.mcmc.mode_search import ModeSearch
from multimorb.trajectories.mcmc.order_proposals import (
    OrderState,
    propose_mode_jumps,
    propose_relocations,
)
from multimorb.trajectories.mcmc.parent_sets import hash_parent_sets

#: The mode search stops when `_MAX_STALLED_ROUNDS` rounds gain fewer than this many log units.
MIN_LOG_SCORE_GAIN = 3.0
_MAX_STALLED_ROUNDS = 20
#: Below this fraction of sampled parent sets in the cache, a chain makes only edge proposals.
_MIN_CACHED_FRACTION = 0.25
#: From this fraction on, a chain restarts from any better mode that the search finds.
_PEAKED_CACHED_FRACTION = 0.7
#: A chain skips the search if a smaller fraction of its parent sets recur in a short pilot run.
_MIN_RECURRING_FRACTION = 0.06
_N_PILOT_SWEEPS = 8

_BATCHES_PER_STAGE = 12
_MAX_CHILD_PROPOSALS = 24

_SWEEP_COST = 370e-9
_STEP_COST = 25e-9
_CALL_COST = 1.5e-4
#: The cost of the edge proposals of one iteration: its minimum, and its value without the cache.
_MIN_EDGE_COST = 6e-4
_UNCACHED_EDGE_COST = 4e-3


class SamplingStage(NamedTuple):
    """The draws of a chain between two adaptations.

    Attributes
    ----------
    boundary_counts : (n_batches, n_variables + 1)
        Each batch's `ChainState.boundary_counts`.
    edge_counts : (n_nodes, n_variables + 1)
        The stage's `ChainState.edge_counts`.
    log_score
        Mean log score at the ends of the batches.
    cached_fraction
        Fraction of the sampled parent sets that were in the cache.
    """

    boundary_counts: FloatArray
    edge_counts: FloatArray
    log_score: float
    cached_fraction: float


class ChainStatus(NamedTuple):
    """A chain's draws and progress, without its caches, which are too large to send to a worker."""

    stages: list[SamplingStage]
    max_parents: int
    cached_fraction: float
    is_peaked: bool
    best_log_score: float
    cost: float


class Chain:
    """An MCMC chain on one interval's data, with a separate random stream, search and caches.

    The length of a run is set by its cost, not by elapsed time, so that it depends on `seed` alone.
    """

    def __init__(
        self,
        data: IndicatorMatrix,
        targets: IntArray,
        seed: np.random.SeedSequence,
        cache_bytes: int,
    ) -> None:
        self.data = data
        self.rng = np.random.default_rng(seed)
        self.cache = ScoreCache.from_data(data, cache_bytes)
        self.state = ChainState.from_data(data, targets)
        self.order = OrderState.from_size(data.n_nodes, data.max_parents)
        self.search = ModeSearch(data, self.cache, targets, self.rng)
        self.jumps = self.search.build_jumps()
        self.stages: list[SamplingStage] = []
        self.cached_fraction = 1.0
        self.steps_per_iteration = 16
        self.identical_variables, self.identical_groups = data.find_identical_variables(targets)

    @property
    def cost(self) -> float:
        """The cumulative cost."""
        return float(self.cache.cost[0])

    @property
    def is_peaked(self) -> bool:
        """Whether cached sets hold most of the posterior, so that the search decides the result."""
        return self.cached_fraction >= _PEAKED_CACHED_FRACTION

    @property
    def _uses_cache(self) -> bool:
        return self.cached_fraction >= _MIN_CACHED_FRACTION

    @property
    def _order_sweep_cost(self) -> float:
        return _SWEEP_COST * self.data.n_nodes**1.6 if self._uses_cache else 0

    def get_status(self) -> ChainStatus:
        """Return the draws and the progress so far."""
        best_log_score = self.search.compute_best_log_score()
        return ChainStatus(
            stages=self.stages,
            max_parents=self.data.max_parents,
            cached_fraction=self.cached_fraction,
            is_peaked=self.is_peaked,
            best_log_score=best_log_score,
            cost=self.cost,
        )

    def search_modes(self, max_cost: float) -> None:
        """Search for posterior modes until the log score stalls or `max_cost` is spent.

        The chain restarts from a better mode. It discards its draws if the targets have a different
        Markov boundary there.
        """
        end_cost = self.cost + max_cost
        log_scores = [self.search.compute_best_log_score()]
        initial_boundary = self._find_best_boundary()
        if not self.stages and self._is_diffuse():
            self.cached_fraction = 0.0
        while self.cost < end_cost and self._uses_cache:
            self.search.run_round(self.state.parents)
            log_scores.append(self.search.compute_best_log_score())
            if not self.stages:
                self._reset_to_best_mode()
                if len(log_scores) > 4:
                    self.cached_fraction = float(np.mean(self._find_cached_rows() >= 0))
            n_rounds = _MAX_STALLED_ROUNDS if self.is_peaked else _MAX_STALLED_ROUNDS // 4
            if (
                len(log_scores) > n_rounds
                and log_scores[-1] < log_scores[-1 - n_rounds] + MIN_LOG_SCORE_GAIN
            ):
                break
        if self.stages and self.is_peaked and log_scores[-1] > log_scores[0] + MIN_LOG_SCORE_GAIN:
            if self._find_best_boundary() != initial_boundary:
                self.stages.clear()
            self._reset_to_best_mode()
        if len(log_scores) > 1:
            self.jumps = self.search.build_jumps()

    def sample_stage(self, stage_cost: float) -> None:
        """Sample for about `stage_cost`, then adapt the proposals and update the cache."""
        state = self.state
        start_cost = self.cost
        state.edge_counts[:] = 0
        boundary_counts = []
        log_scores = []
        cached_fractions = []
        for batch in range(1, _BATCHES_PER_STAGE + 1):
            state.boundary_counts[:] = 0
            end_cost = start_cost + stage_cost * batch / _BATCHES_PER_STAGE
            while not state.boundary_counts[-1] or self.cost < end_cost:
                cached_fractions.append(self._run_iteration())
            boundary_counts.append(state.boundary_counts.copy())
            if self._uses_cache:
                self.search.record_sample(state.parents)
            log_scores.append(self.search.score_dag(state.parents).scores.sum())
        self.stages.append(
            SamplingStage(
                boundary_counts=np.array(boundary_counts),
                edge_counts=state.edge_counts.copy(),
                log_score=float(np.mean(log_scores)),
                cached_fraction=float(np.mean(cached_fractions)),
            )
        )
        self._adapt_schedule((self.cost - start_cost) / len(cached_fractions))
        if self._uses_cache:
            self.search.rebuild_index()
            self.jumps = self.search.build_jumps()

    def _find_best_boundary(self) -> set[int]:
        return find_markov_boundary(self.search.build_best_dag(), self.state.targets)

    def _find_cached_rows(self) -> IntArray:
        """Return the row in the cache of each node's current parent set, or -1."""
        nodes = np.arange(self.data.n_nodes)
        return self.search.sets.find_rows(hash_parent_sets(self.data, nodes, self.state.parents))

    def _is_diffuse(self) -> bool:
        """Run a pilot, and return whether too few parent sets recur for a cache to cover them."""
        nodes = np.arange(self.data.n_nodes)
        keys = []
        for _ in range(_N_PILOT_SWEEPS):
            run_mcmc_steps(self.data, self.cache, self.state, 2 * len(nodes), 0, self.rng)
            keys.append(hash_parent_sets(self.data, nodes, self.state.parents))
        self.state.score_moments[:] = 0
        is_recurring = np.equal(keys[-1], keys[:-3]).any(axis=0)
        return bool(np.mean(is_recurring) < _MIN_RECURRING_FRACTION)

    def _permute_identical_variables(self) -> None:
        """Permute the labels of variables with identical data, which preserves the score."""
        labels = np.arange(self.data.n_variables + 1, dtype=np.int16)
        labels[-1] = EMPTY
        sort_keys = self.identical_groups + self.rng.random(len(self.identical_groups))
        labels[self.identical_variables] = self.identical_variables[np.argsort(sort_keys)]
        self.state.parents[labels[: self.data.n_nodes]] = labels[self.state.parents]

    def _reset_to_best_mode(self) -> None:
        """Move to the best DAG, and make a short burn-in."""
        self.state.parents[:] = self.search.build_best_dag()
        run_mcmc_steps(self.data, self.cache, self.state, 3 * self.data.n_nodes, 0, self.rng)
        self.state.score_moments[:] = 0

    def _run_iteration(self) -> float:
        """Make the order proposals, then the edge proposals. Return the fraction of cached sets."""
        index = self.search.index
        parents = self.state.parents
        rows = self._find_cached_rows()
        if self._uses_cache:
            propose_mode_jumps(index, self.jumps, parents, rows, self.order, self.rng)
            propose_relocations(index, parents, rows, self.order, self.rng)
        n_steps = self.steps_per_iteration
        n_child_proposals = round(_MAX_CHILD_PROPOSALS * (1 - self.cached_fraction))
        run_mcmc_steps(self.data, self.cache, self.state, n_steps, n_child_proposals, self.rng)
        if len(self.identical_variables):
            self._permute_identical_variables()
        steps_cost = _STEP_COST * n_steps * (self.data.n_nodes + 120)
        self.cache.cost[0] += _CALL_COST + self._order_sweep_cost + steps_cost
        return np.count_nonzero(rows >= 0) / len(rows)

    def _adapt_schedule(self, iteration_cost: float) -> None:
        """Balance the costs of order and edge proposals, and adapt the edge proposals."""
        recent_stages = self.stages[len(self.stages) // 5 :]
        steps_cost = iteration_cost - _CALL_COST - self._order_sweep_cost
        step_cost = max(1e-6, steps_cost / self.steps_per_iteration)
        self.cached_fraction = float(np.mean([stage.cached_fraction for stage in recent_stages]))
        edge_cost = _UNCACHED_EDGE_COST
        if self._uses_cache:
            edge_cost = self._order_sweep_cost / self.cached_fraction**2
        self.steps_per_iteration = int(np.clip(max(edge_cost, _MIN_EDGE_COST) / step_cost, 8, 4000))
        adapt_proposals(self.state, np.array([stage.edge_counts for stage in recent_stages]))
