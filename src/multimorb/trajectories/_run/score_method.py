"""The score method of `run`: k-means on the changes in a score of relevant diseases."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import SerialExecutor, open_executor
from multimorb.base.result import Provenance
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.numerics._kmeans.fit import KMeansData
from multimorb.trajectories import scores
from multimorb.trajectories._assign.score_result import ScoreMembershipResult
from multimorb.trajectories._fit import fit_clusters
from multimorb.trajectories._run import stability as bootstrap
from multimorb.trajectories.score_assigner import ScoreAssigner

#: A bound is scored if it is observed in this proportion of the people observed at the last one.
_MIN_OBSERVED_PROPORTION = 0.25
_MAX_RESAMPLE_STARTS = 10


def find_first_usable_bound(cohort: Cohort, intervals: AgeIntervals, min_people: int) -> int:
    """Return the index of the first bound from which enough people have complete follow-up.

    `InputError` is raised if there are under `min_people`, or if a trajectory has only one bound.
    """
    last_bound = intervals.bounds[-1]
    is_observed = intervals.find_observed_bounds(cohort)
    n_complete = np.count_nonzero(is_observed & is_observed[-1], axis=1)
    is_usable = n_complete >= max(min_people, _MIN_OBSERVED_PROPORTION * n_complete[-1])
    if np.count_nonzero(is_usable) >= min(2, len(intervals)):
        return int(is_usable.argmax())
    n_followed = np.count_nonzero(cohort.age >= last_bound)
    if n_followed < min_people:
        raise InputError(
            f"Clustering requires at least {min_people} people followed to the last bound, age "
            f"{last_bound:g}, but there are {n_followed}. Pass lower `bounds`, or "
            '`method="latent"`.',
            parameter="bounds",
        )
    bounds = intervals.bounds[-2:]
    raise InputError(
        f"Records start too late for scores: of {n_followed:,} people followed to age "
        f"{last_bound:g}, {n_complete[-len(bounds)]:,} are at risk from age {bounds[0]:g}. Pass "
        '`method="latent"`, or `bounds` that lie between the ages at entry and exit.',
        parameter="method",
    )


def run_score_method(
    cohort: Cohort,
    weights: TrajectoryWeights,
    *,
    k: int | None,
    max_k: int,
    starts: int,
    stability: int,
    paper: bool,
    allow_missing: bool,
    seed: int,
    threads: int | None,
) -> ScoreMembershipResult:
    """Fit centres to the people who are observed at every usable bound, and assign all people."""
    weights_digest = weights.compute_digest()
    warnings = []
    if first_index := find_first_usable_bound(cohort, weights.intervals, k or 2):
        omitted = format_list(f"{age:g}" for age in weights.intervals.bounds[:first_index])
        warnings.append(
            f"The scores omit the earliest bounds ({omitted}), which precede the time at risk of "
            "most people who were followed to the last bound. The latent method uses every "
            "person's observed window."
        )
        weights = _drop_first_bounds(weights, first_index)
    disease_weights, weight_warnings = scores.match_weights(
        cohort, weights, allow_missing=allow_missing
    )
    changes = scores.compute_score_changes(cohort, weights, disease_weights)
    complete_changes = changes[:, ~np.isnan(changes).any(axis=0)].T
    trajectories, counts = scores.merge_duplicate_rows(
        complete_changes, np.ones(len(complete_changes))
    )
    fit = fit_clusters(
        trajectories,
        counts,
        weights,
        k=k,
        max_k=max_k,
        starts=starts,
        paper=paper,
        seed=seed,
        threads=threads,
    )
    assigner = ScoreAssigner(cohort, fit.model, disease_weights, changes, tuple(weight_warnings))
    stability_table = None
    if stability:
        stability_table = _compute_centre_stability(
            trajectories, counts, fit.model, starts, stability, seed, threads
        )
    provenance = Provenance(
        command="trajectories run",
        options={
            **fit.provenance.options,
            "weights": weights_digest,
            "allow_missing": allow_missing,
            "paper": paper,
        },
        seed=seed,
        inputs=cohort.sources,
        warnings=(*fit.provenance.warnings, *warnings, *assigner.warnings),
    )
    return ScoreMembershipResult(
        provenance,
        cohort=cohort,
        model=fit.model,
        assigner=assigner,
        stability=stability_table,
        fit=fit,
    )


def _drop_first_bounds(weights: TrajectoryWeights, n_bounds: int) -> TrajectoryWeights:
    """Return `weights` without the first `n_bounds` bounds, and without the lags that use them."""
    intervals = replace(weights.intervals, bounds=weights.intervals.bounds[n_bounds:])
    return replace(weights, intervals=intervals, values=np.triu(weights.values[:, :, n_bounds:]))


def _compute_centre_stability(
    trajectories: FloatArray,
    counts: FloatArray,
    model: TrajectoryModel,
    starts: int,
    n_resamples: int,
    seed: int,
    threads: int | None,
) -> pl.DataFrame:
    """Refit k-means to resamples of the people, of whom `counts` have each of `trajectories`."""
    people = bootstrap.draw_subsample(int(counts.sum()), seed)
    rows, trajectory_indices = np.unique(
        np.searchsorted(counts.cumsum(), people, side="right"), return_inverse=True
    )
    trajectories = trajectories[rows]
    labels = scores.find_nearest_clusters(trajectories.T, model)[trajectory_indices] - 1
    refit = partial(
        _refit_centres, trajectories, trajectory_indices, model, min(starts, _MAX_RESAMPLE_STARTS)
    )
    with open_executor(threads) as executor:
        return bootstrap.compute_stability(
            labels, model.k, refit, n_resamples=n_resamples, seed=seed, executor=executor
        )


def _refit_centres(
    trajectories: FloatArray,
    trajectory_indices: IntArray,
    model: TrajectoryModel,
    starts: int,
    person_counts: IntArray,
    rng: np.random.Generator,
) -> IntArray:
    """Return each person's nearest centre, from k-means with new starts on one resample."""
    counts = np.bincount(trajectory_indices, person_counts)
    standardised = (trajectories - model.mean) / model.sd
    is_drawn = counts > 0
    k = min(model.k, int(is_drawn.sum()))
    data = KMeansData.from_array(standardised[is_drawn], counts[is_drawn], [k])
    centres = data.fit([k], starts, int(rng.integers(2**32)), SerialExecutor())[k].centres
    offsets = (centres**2).sum(axis=1) - 2 * standardised @ centres.T
    return offsets.argmin(axis=1)[trajectory_indices]
