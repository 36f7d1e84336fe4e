"""The EM algorithm, accelerated by squared extrapolation (SQUAREM)."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.parallel import create_states
from multimorb.data.latent_model import MIN_HAZARD, LatentClassModel
from multimorb.trajectories.latent.birth_trend import CentredTrend
from multimorb.trajectories.latent.likelihood import LatentStatistics, compute_statistics
from multimorb.trajectories.latent.maximisation import replace_parameters, update_model
from multimorb.trajectories.latent.records import OnsetRecords

EStep = Callable[[LatentClassModel], LatentStatistics]
MStep = Callable[[LatentClassModel, LatentStatistics], LatentClassModel]

MAX_ITERATIONS = 500
#: EM has converged when a step changes the hazards by less than this, in nats per person.
TOLERANCE = 1e-7
#: A smaller sample has the total tolerance of this many people, as its estimates are less precise.
_MIN_TOLERANCE_PEOPLE = 20_000
#: EM has also converged if three cycles stay within `_PLATEAU_RANGE` nats per person. This applies
#: only after enough cycles for an identified model to meet the tolerance.
_MIN_PLATEAU_CYCLES = 9
_PLATEAU_RANGE = 1e-4
#: A large sample starts from the fit to a subsample, and so needs fewer cycles. Its range is half
#: of the gain that the selection of the number of classes regards as a tie.
_LARGE_SAMPLE_PEOPLE = 200_000
_MIN_LARGE_SAMPLE_CYCLES = 5
_LARGE_SAMPLE_RANGE = 5e-4
#: An extrapolation is rejected if it lowers the log likelihood by more than this many nats.
_MAX_LIKELIHOOD_LOSS = 2.0
_STEP_LIMIT_FACTOR = 4.0
_MAX_LOG_CHANGE = 3.0
_MIN_SHARD_SIZE = 2**14
_MAX_SHARDS = 64


class EmResult(NamedTuple):
    """A model, the statistics of its E step, the number of E steps, and whether EM converged."""

    model: LatentClassModel
    statistics: LatentStatistics
    n_iterations: int
    converged: bool


def build_e_step(records: OnsetRecords, executor: Executor | None = None) -> EStep:
    """Return the E step on `records`, which runs in the calling thread or on `executor`.

    On an executor, each shard of people stays on its worker. The shards depend only on the number
    of people and are summed in order, so the result does not depend on the workers.
    """
    if executor is None:
        return partial(compute_statistics, _sort_people(records))
    n_shards = min(_MAX_SHARDS, 2 ** int(np.log2(max(1, records.n_people / _MIN_SHARD_SIZE))))
    bounds = np.arange(n_shards + 1) * records.n_people // n_shards
    slices = [records.get_slice(bounds[i], bounds[i + 1]) for i in range(n_shards)]
    shards = create_states(executor, _sort_people, slices)
    return lambda model: reduce(add, shards.apply_step(partial(compute_statistics, model=model)))


def _sort_people(records: OnsetRecords) -> OnsetRecords:
    """Sort by sex and age, so that consecutive people use the same cached parts of the tables."""
    return records.take_rows(
        np.lexsort([records.stop_cell, records.washout_cell, records.birth_group, records.sex])
    )


def run_em(
    e_step: EStep,
    model: LatentClassModel,
    *,
    m_step: MStep = update_model,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> EmResult:
    """Iterate from `model` until convergence, or for at most `max_iterations` E steps.

    Each cycle takes two EM steps, extrapolates along them (Varadhan and Roland 2008, scheme S3),
    and takes a third from there unless the likelihood fell.
    """
    statistics = e_step(model)
    n_iterations = 1
    step_limit = _STEP_LIMIT_FACTOR
    history = []
    while n_iterations < max_iterations:
        first = m_step(model, statistics)
        first_statistics = e_step(first)
        n_iterations += 1
        second = m_step(first, first_statistics)
        start = _pack_parameters(model)
        middle = _pack_parameters(first)
        step = middle - start
        curvature = _pack_parameters(second) - middle - step
        information = _compute_information(first_statistics)
        step_norm = float(information @ step**2)
        n_people = max(float(first_statistics.class_sizes.sum()), _MIN_TOLERANCE_PEOPLE)
        history.append(first_statistics.log_likelihood / n_people)
        converged = step_norm / 2 <= tolerance * n_people or _has_plateaued(history, n_people)
        if converged or n_iterations + 2 > max_iterations:
            return EmResult(first, first_statistics, n_iterations, converged)

        curvature_norm = float(information @ curvature**2)
        length = math.sqrt(step_norm / max(curvature_norm, step_norm / step_limit**2))
        model = second
        if length > 1:
            change = np.clip(
                2 * length * step + length**2 * curvature, -_MAX_LOG_CHANGE, _MAX_LOG_CHANGE
            )
            proposal = _unpack_parameters(model, start + change)
            statistics = e_step(proposal)
            n_iterations += 1
            if statistics.log_likelihood >= first_statistics.log_likelihood - _MAX_LIKELIHOOD_LOSS:
                model = m_step(proposal, statistics)
                step_limit = max(step_limit, length * _STEP_LIMIT_FACTOR)
            else:
                step_limit = max(2.0, length / _STEP_LIMIT_FACTOR)
        statistics = e_step(model)
        n_iterations += 1
    return EmResult(model, statistics, n_iterations, converged=False)


def _has_plateaued(history: Sequence[float], n_people: float) -> bool:
    """Return whether the log likelihoods per person, one for each cycle, have stopped changing.

    With more classes than the data identify, the parameters drift without changing the fit.
    """
    is_large = n_people >= _LARGE_SAMPLE_PEOPLE
    min_cycles = _MIN_LARGE_SAMPLE_CYCLES if is_large else _MIN_PLATEAU_CYCLES
    max_range = _LARGE_SAMPLE_RANGE if is_large else _PLATEAU_RANGE
    return len(history) >= min_cycles and bool(np.ptp(history[-4:]) < max_range)


def _pack_parameters(model: LatentClassModel) -> FloatArray:
    """Return the parameters as one vector, on unconstrained scales."""
    positive = np.concatenate([model.proportions, model.baseline.ravel(), model.ratios.ravel()])
    slopes = CentredTrend.from_model(model).slopes
    return np.concatenate([np.log(np.maximum(positive, MIN_HAZARD)), model.loadings, slopes])


def _unpack_parameters(model: LatentClassModel, parameters: FloatArray) -> LatentClassModel:
    sizes = [model.k, model.baseline.size, model.ratios.size, len(model.diseases)]
    log_proportions, log_baseline, log_ratios, loadings, slopes = np.split(
        parameters, np.cumsum(sizes)
    )
    return replace_parameters(
        model,
        proportions=np.exp(log_proportions),
        baseline=np.exp(log_baseline).reshape(model.baseline.shape),
        ratios=np.exp(log_ratios).reshape(model.ratios.shape),
        loadings=loadings,
        slopes=slopes,
    )


def _compute_information(statistics: LatentStatistics) -> FloatArray:
    """Return the diagonal complete-data Fisher information of the packed parameters."""
    class_events = statistics.events.sum(axis=0)
    return np.concatenate(
        [
            statistics.class_sizes,
            statistics.events.sum(axis=1).ravel(),
            class_events.ravel(),
            class_events.sum(axis=(0, 2)),
            np.broadcast_to(statistics.trend_scores[1], class_events.shape[1]),
        ]
    )
