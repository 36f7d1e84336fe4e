"""Posterior probabilities of network features, from independent chains run until they converge."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from multimorb.base import progress
from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.parallel import create_states
from multimorb.trajectories.mcmc.chain import (
    MIN_LOG_SCORE_GAIN,
    Chain,
    ChainStatus,
    SamplingStage,
)
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix

#: The size of the score caches, in total over the chains.
_CACHE_BYTES = 2**29
#: Fractions of the budget by which the initial mode search, and any later one, must end.
_INITIAL_SEARCH_FRACTION = 0.6
_FINAL_SEARCH_FRACTION = 0.75
#: A stage costs at least this fraction of the budget, and this fraction of the earlier stages.
_MIN_STAGE_FRACTION = 0.015
_STAGE_GROWTH = 0.25
_MIN_STAGES = 4
_BURN_IN_FRACTION = 0.2
#: Sampling continues until every Monte Carlo standard error is this fraction of the tolerance.
_MAX_SE_FRACTION = 0.2
_BATCH_MEANS_PER_CHAIN = 8


@dataclass(frozen=True)
class NetworkPosterior:
    """Each chain's posterior estimates, with convergence diagnostics.

    Attributes
    ----------
    boundary_probs : (n_chains, n_variables)
        Posterior probability of being in the Markov boundary of any target.
    se : (n_variables,)
        Monte Carlo standard error of the mean of `boundary_probs` over chains, by batch means.
    geweke_z : (n_chains, n_variables)
        Geweke's z score, which compares the first tenth of a chain with its last half.
    edge_probs : (n_chains, n_nodes, n_variables)
        Posterior probability of each [child, parent] edge.
    log_scores : (n_chains,)
        Mean log score.
    cached_fractions : (n_chains,)
        Fraction of the sampled parent sets that were in the cache.
    n_draws : (n_chains,)
        Number of draws after burn-in.
    cost
        The largest cost of any chain.
    """

    boundary_probs: FloatArray
    se: FloatArray
    geweke_z: FloatArray
    edge_probs: FloatArray
    log_scores: FloatArray
    cached_fractions: FloatArray
    n_draws: FloatArray
    cost: float

    @property
    def chain_range(self) -> FloatArray:
        """The range of each variable's `boundary_probs` over the chains."""
        return np.ptp(self.boundary_probs, axis=0)

    @classmethod
    def from_chains(cls, chains: list[ChainStatus]) -> Self:
        """Summarise the draws of `chains` after burn-in."""
        boundary_counts = []
        edge_counts = []
        log_scores = []
        for chain in chains:
            stages = _discard_burn_in(chain.stages)
            boundary_counts.append(np.concatenate([stage.boundary_counts for stage in stages]))
            edge_counts.append(np.sum([stage.edge_counts for stage in stages], axis=0))
            log_scores.append(np.mean([stage.log_score for stage in stages]))
        chain_means = [_compute_batch_means(counts, 1) for counts in boundary_counts]
        batch_means = np.concatenate(
            [_compute_batch_means(counts, _BATCH_MEANS_PER_CHAIN) for counts in boundary_counts]
        )
        slot_counts = np.array(edge_counts)
        n_slots = slot_counts.sum(axis=2, keepdims=True)
        return cls(
            boundary_probs=np.concatenate(chain_means),
            se=batch_means.std(axis=0, ddof=1) / np.sqrt(len(batch_means)),
            geweke_z=np.array([_compute_geweke_z(counts) for counts in boundary_counts]),
            edge_probs=slot_counts[..., :-1] * chains[0].max_parents / n_slots,
            log_scores=np.array(log_scores),
            cached_fractions=np.array([chain.cached_fraction for chain in chains]),
            n_draws=np.array([counts[:, -1].sum() for counts in boundary_counts]),
            cost=max(chain.cost for chain in chains),
        )


def sample_posterior(
    data: IndicatorMatrix,
    targets: IntArray,
    seeds: list[np.random.SeedSequence],
    tolerance: float,
    budget: float,
    executor: Executor,
    description: str,
) -> NetworkPosterior:
    """Run one chain for each of `seeds`, until they converge or each has cost about `budget`.

    The chains have converged when their boundary probabilities differ by at most `tolerance`, the
    standard errors are small, and no further mode search is due. They share only the data and this
    schedule. `description` labels the progress bar.
    """
    create_chain = partial(Chain, data, targets, cache_bytes=_CACHE_BYTES // len(seeds))
    chains = create_states(executor, create_chain, seeds)
    min_stage_cost = _MIN_STAGE_FRACTION * budget
    stage_cost = min_stage_cost
    search_cost = _INITIAL_SEARCH_FRACTION * budget
    total_sampling_cost = 0.0
    percent_reported = 0
    with progress.track_task(description, 100) as advance:
        while True:
            statuses = chains.apply_step(partial(_advance_chain, search_cost, stage_cost))
            posterior = NetworkPosterior.from_chains(statuses)
            total_sampling_cost += stage_cost
            search_cost = 0.0
            while percent_reported < min(100, 100 * posterior.cost / budget):
                percent_reported += 1
                advance()
            if min(len(status.stages) for status in statuses) < _MIN_STAGES:
                continue

            remaining_budget = budget - posterior.cost
            chains_differ = posterior.chain_range.max() > tolerance
            stage_cost = min(_STAGE_GROWTH * total_sampling_cost, remaining_budget)
            stage_cost = max(min_stage_cost, stage_cost)
            if all(status.is_peaked for status in statuses):
                if np.ptp([status.best_log_score for status in statuses]) > MIN_LOG_SCORE_GAIN:
                    search_cost = 3 * stage_cost
                elif chains_differ:
                    search_cost = stage_cost
                search_budget = _FINAL_SEARCH_FRACTION * budget - posterior.cost
                search_cost = max(0, min(search_cost, search_budget))
            is_precise = posterior.se.max() <= _MAX_SE_FRACTION * tolerance
            has_converged = is_precise and not chains_differ and not search_cost
            if has_converged or remaining_budget < min_stage_cost:
                return posterior


def _advance_chain(search_cost: float, stage_cost: float, chain: Chain) -> ChainStatus:
    chain.search_modes(search_cost)
    chain.sample_stage(stage_cost)
    return chain.get_status()


def _discard_burn_in(stages: list[SamplingStage]) -> list[SamplingStage]:
    """Drop the first stage and any others within the first fifth of the draws, but never all."""
    n_draws = np.cumsum([stage.boundary_counts[:, -1].sum() for stage in stages])
    n_discarded = max(1, np.searchsorted(n_draws, _BURN_IN_FRACTION * n_draws[-1]))
    return stages[n_discarded:] or stages


def _compute_batch_means(counts: FloatArray, n_batches: int) -> FloatArray:
    """Return the (n_batches, n_variables) means of equally long segments of a chain.

    Each row of `counts` covers consecutive draws, whose number is in its last column. A row that
    spans two segments is divided between them in proportion.
    """
    cumulative = np.cumsum(np.vstack([np.zeros(counts.shape[1]), counts]), axis=0)
    cuts = np.linspace(0, cumulative[-1, -1], n_batches + 1)
    ends = np.searchsorted(cumulative[:, -1], cuts).clip(1, len(counts))
    excess_fraction = (cumulative[ends, -1] - cuts) / counts[ends - 1, -1]
    sums = np.diff(cumulative[ends] - excess_fraction[:, None] * counts[ends - 1], axis=0)
    return (sums[:, :-1] / sums[:, -1:]).clip(0, 1)


def _compute_geweke_z(counts: FloatArray) -> FloatArray:
    """Compare a chain's first tenth with its last half. The last nine tenths give the variance."""
    means = _compute_batch_means(counts, 10)
    difference = means[0] - means[5:].mean(axis=0)
    variance = means[1:].var(axis=0, ddof=1) * (1 + 1 / 5) + 1e-6
    return difference / np.sqrt(variance)
