"""Multimorbidity scores, and the cluster membership probabilities that follow from them."""

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat
from multimorb.data.age_intervals import MAX_INTERVALS, AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_code
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.trajectories.memberships import Memberships

#: The formats of the score columns of `build_centres_table`.
SCORE_COLUMN_FORMATS = {
    f"score_{interval}": ColumnFormat(number_format=".2f")
    for interval in range(1, MAX_INTERVALS + 1)
}
#: People per chunk, chosen so that the intermediate arrays fit in the CPU cache.
_CHUNK_SIZE = 2**13


def match_weights(
    cohort: Cohort, weights: TrajectoryWeights, *, allow_missing: bool
) -> tuple[dict[str, FloatArray], list[str]]:
    """Return the non-zero `weights` by the cohort's disease codes, and any warnings.

    A weighted disease that is absent from `cohort` raises `InputError`, unless `allow_missing`.
    """
    cohort_codes = {normalise_code(disease): disease for disease in cohort.diseases}
    disease_weights = {}
    absent_fractions = {}
    for disease, values in zip(weights.diseases, weights.values, strict=True):
        if not values.any():
            continue
        if normalise_code(disease) in cohort_codes:
            disease_weights[cohort_codes[normalise_code(disease)]] = values
        else:
            absent_fractions[disease] = values.sum() / weights.values.sum()
    warnings = weights.intervals.format_birth_warnings(cohort, disease_weights)
    if absent_fractions:
        ranked = sorted(absent_fractions.items(), key=lambda item: -item[1])
        absent = format_list(
            (f"{code} ({fraction:.1%})" for code, fraction in ranked), max_items=100
        )
        message = (
            f"The cohort has no column for {format_count(len(ranked), 'disease')} with "
            f"{sum(absent_fractions.values()):.1%} of the weight: {absent}."
        )
        if not allow_missing or not disease_weights:
            raise InputError(
                f"{message} Check the column names, or pass `allow_missing=True` to treat those "
                "diseases as never diagnosed.",
                parameter="allow_missing",
            )
        warnings.insert(0, f"{message} They are treated as never diagnosed.")
    return disease_weights, warnings


def compute_score_increments(values: FloatArray) -> FloatArray:
    """Return one disease's contribution to each change in score, by the interval of its onset.

    `values` has shape (n_lags + 1, n_intervals). The result has shape (n_intervals,
    n_intervals + 1), and its last column, for an onset in no interval, is 0.
    """
    n_intervals = values.shape[1]
    intervals_since_onset = np.arange(n_intervals)[:, None] - np.arange(n_intervals + 1)
    lag_scores = [
        np.where(intervals_since_onset >= lag, lag_weights[:, None], 0)
        for lag, lag_weights in enumerate(values)
    ]
    return np.diff(np.sum(lag_scores, axis=0), axis=0, prepend=0)


def compute_contribution(
    cohort: Cohort, intervals: AgeIntervals, disease: str, values: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the case rows of `disease`, and its (n_intervals, n_cases) changes in score.

    A prevalent diagnosis counts in full at every observed bound. Its date is unknown, so a lagged
    weight at an earlier bound is multiplied by the probability of an onset before that bound, for
    an onset that is uniform between birth and the start of the time at risk.
    """
    case_rows, onset_intervals = intervals.find_onset_intervals(cohort, disease)
    rows = case_rows.astype(np.intp)  # Convert once, not at each indexing.
    increments = compute_score_increments(values)
    contribution = increments.take(onset_intervals, axis=1)
    if not cohort.has_late_entry:
        return rows, contribution
    risk_start = cohort.risk_start[rows]
    _, onsets = cohort.get_cases(disease)
    prevalent = np.flatnonzero((risk_start > intervals.bounds[0]) & (onsets <= risk_start))
    onset_cdf = np.minimum(np.array(intervals.bounds)[:, None] / risk_start[prevalent], 1)
    onset_probabilities = np.diff(onset_cdf, axis=0, prepend=0)
    scores = np.einsum("to,oi->ti", increments[:, :-1].cumsum(axis=0), onset_probabilities)
    contribution[:, prevalent] = np.diff(np.where(onset_cdf < 1, 0, scores), axis=0, prepend=0)
    return rows, contribution


def compute_score_changes(
    cohort: Cohort, weights: TrajectoryWeights, disease_weights: dict[str, FloatArray]
) -> FloatArray:
    """Return the (n_intervals, n_people) changes in score since the previous observed bound.

    The change is NaN at a bound that is not observed. At a person's first observed bound, it is
    the whole score.
    """
    intervals = weights.intervals
    changes = np.zeros((len(intervals), len(cohort)))
    for disease, values in disease_weights.items():
        rows, contribution = compute_contribution(cohort, intervals, disease, values)
        for change, increments in zip(changes, contribution, strict=True):
            np.add.at(change, rows, increments)
    changes[~intervals.find_observed_bounds(cohort)] = np.nan
    return changes


def merge_duplicate_rows(values: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the distinct rows of `values` in sorted order, and the total of `counts` for each."""
    columns = [str(index) for index in range(values.shape[1])]
    table = pl.DataFrame(values, columns, orient="row").with_columns(count=counts)
    table = table.group_by(columns).sum().sort(columns)
    return table.select(columns).to_numpy(order="c"), table["count"].to_numpy()


def compute_standard_deviations(sum_of_squares: FloatArray, n_people: float) -> FloatArray:
    """Return each interval's sample standard deviation, or 1 if its change in score is constant."""
    sd = np.sqrt(sum_of_squares / max(1, n_people - 1))
    return np.where(sd > 1e-9, sd, 1)


def _compute_distances(changes: FloatArray, model: TrajectoryModel) -> FloatArray:
    """Return the (n_clusters, n_people) Euclidean distances over the observed bounds.

    After a late entry, the first observed change spans several intervals. It is compared with the
    centre's score at that bound, and its variance is the sum of those intervals' variances.
    """
    standardised = (changes - model.mean[:, None]) / model.sd[:, None]
    is_missing = np.isnan(changes)
    is_late_start = is_missing[:-1] & ~is_missing[1:]
    standardised[1:][is_late_start] = np.nan
    squared = np.zeros((model.k, standardised.shape[1]))
    for values, centres in zip(standardised, model.centres.T, strict=True):
        squared += np.fmax((values - centres[:, None]) ** 2, 0)  # fmax maps NaN to 0.
    if is_late_start.any():
        is_variable = np.ptp(model.centres, axis=0) > 0  # A constant change has a nominal sd of 1.
        variances = np.cumsum(is_variable * model.sd**2)
        previous_intervals, rows = np.nonzero(is_late_start & (variances[1:, None] > 0))
        intervals = previous_intervals + 1
        differences = changes[intervals, rows] - model.scores[:, intervals]
        squared[:, rows] += differences**2 / variances[intervals]
    return np.sqrt(squared, out=squared)


def find_nearest_clusters(changes: FloatArray, model: TrajectoryModel) -> IntArray:
    """Return the nearest cluster, numbered from 1, of people who have an observed bound."""
    chunks = np.split(changes, range(_CHUNK_SIZE, changes.shape[1], _CHUNK_SIZE), axis=1)
    return np.concatenate([_compute_distances(chunk, model).argmin(axis=0) + 1 for chunk in chunks])


def compute_memberships(changes: FloatArray, model: TrajectoryModel) -> Memberships:
    """Return memberships with p_k = exp(-d_k) / sum_j exp(-d_j), for distances d to the centres."""
    n_people = changes.shape[1]
    memberships = Memberships(
        cluster=np.empty(n_people, np.int32),
        p=np.empty((model.k, n_people)),
        log_odds=np.empty((model.k, n_people)),
    )
    for start in range(0, n_people, _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        distances = _compute_distances(changes[:, chunk], model)
        is_observed = ~np.isnan(changes[:, chunk]).all(axis=0)
        nearest = distances.argmin(axis=0)
        nearest_cells = (nearest, np.arange(len(nearest)))
        # The other clusters are scaled by the second nearest, so that the log odds of the nearest
        # stay exact when its probability rounds to 1.
        min_distance = distances[nearest_cells]
        distances[nearest_cells] = np.inf
        second_distance = distances.min(axis=0)
        other_weights = np.exp(second_distance - distances)
        margin = second_distance - min_distance
        weights = other_weights * np.exp(-margin)
        total = 1 + weights.sum(axis=0)
        log_odds = min_distance - distances - np.log(total - weights)
        weights[nearest_cells] = 1
        log_odds[nearest_cells] = margin - np.log(other_weights.sum(axis=0))
        memberships.cluster[chunk] = np.where(is_observed, nearest + 1, 0)
        memberships.p[:, chunk] = np.where(is_observed, weights / total, np.nan)
        memberships.log_odds[:, chunk] = np.where(is_observed, log_odds, np.nan)
    return memberships


def find_unassigned(cohort: Cohort, model: TrajectoryModel) -> dict[str, BoolArray]:
    """Return masks of the people with no observed bound, by reason."""
    intervals = model.weights.intervals
    first_bound = intervals.bounds[0]
    has_bound = intervals.find_observed_bounds(cohort).any(axis=0)
    return {
        "age missing": np.isnan(cohort.age),
        f"under {first_bound:g}": cohort.age < first_bound,
        "no bound between entry and exit": (cohort.age >= first_bound) & ~has_bound,
    }


def format_unassigned_warnings(cohort: Cohort, model: TrajectoryModel) -> list[str]:
    """Return a warning that counts the people with no observed bound, if there are any."""
    masks = find_unassigned(cohort, model)
    counts = {reason: np.count_nonzero(mask) for reason, mask in masks.items() if mask.any()}
    if not counts:
        return []
    reasons = format_list(f"{reason} ({count:,})" for reason, count in counts.items())
    return [f"Could not assign {sum(counts.values()):,} of the people to a cluster: {reasons}."]


def build_centres_table(model: TrajectoryModel) -> pl.DataFrame:
    """Return each cluster's burden, and its score at the end of each interval."""
    scores = {f"score_{interval}": column for interval, column in enumerate(model.scores.T, 1)}
    return pl.DataFrame({"cluster": np.arange(1, model.k + 1), "burden": model.burden, **scores})
