"""The cumulative incidence curves of `trajectories profile`."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.numerics.cumulative_incidence import (
    FollowUp,
    IncidenceCurve,
    compute_confidence_limits,
    select_start_age,
)

#: A cluster under this size, or fraction of the people, does not delay the start of the curves.
_MIN_CLUSTER_SIZE = 40
_MIN_CLUSTER_FRACTION = 0.01


def select_common_start_age(cohort: Cohort, clusters: NDArray[np.int32]) -> float:
    """Return the default start of the curves: an age at which all `clusters` are observed."""
    sizes = np.bincount(clusters)[1:]
    min_size = max(_MIN_CLUSTER_SIZE, _MIN_CLUSTER_FRACTION * sizes.sum())
    labels = np.flatnonzero(sizes >= min(min_size, sizes.max())) + 1
    masks = (clusters == label for label in labels)
    return max(select_start_age(cohort.risk_start[mask], cohort.age[mask]) for mask in masks)


def build_survival_table(
    name: str, follow_up: FollowUp, onsets: FloatArray, weights: FloatArray, *, is_posterior: bool
) -> pl.DataFrame:
    """Return one outcome's curves at integer ages, for the (n_clusters, n_people) `weights`.

    `is_posterior` states that `weights` are posterior probabilities from a model of this outcome.
    The estimates are null for a cluster with no one at risk at the start.
    """
    ages = follow_up.find_observed_ages()
    case_rows = np.flatnonzero(onsets < np.inf)
    curves = []
    for cluster_weights in weights:
        curve = follow_up.compute_incidence(case_rows, onsets[case_rows], ages, cluster_weights)
        if is_posterior:
            curve = _add_missing_information(curve, cluster_weights, case_rows)
        curves.append(curve)
    stacked = IncidenceCurve(*np.swapaxes(curves, 0, 1))  # Fields are (n_clusters, n_ages).
    scale = np.where(stacked.at_risk[:, :1] > 0, 1, np.nan)
    columns = {
        "cluster": np.repeat(np.arange(1, len(weights) + 1), len(ages)),
        "age": np.tile(ages.astype(int), len(weights)),
        "survival": scale * (1 - stacked.cumulative_incidence),
        "se": scale * stacked.se,
        "se_greenwood": scale * stacked.se_greenwood,
        "ci_low": scale * (1 - stacked.ci_high),
        "ci_high": scale * (1 - stacked.ci_low),
        "at_risk": stacked.at_risk,
        "cumulative_events": stacked.cumulative_events,
        "cumulative_incidence": scale * stacked.cumulative_incidence,
    }
    table = pl.DataFrame({key: values.ravel() for key, values in columns.items()}, nan_to_null=True)
    return table.insert_column(0, pl.Series("disease", [name] * len(table), pl.String))


def _add_missing_information(
    curve: IncidenceCurve, p: FloatArray, case_rows: IntArray
) -> IncidenceCurve:
    """Widen the errors of `curve`, whose weights `p` depend on the risk that it estimates.

    The risk F is a fixed point of EM, whose rate of convergence r is the fraction of missing
    information. The standard error with fixed weights is too small by the factor
    1 - r = (1 - F) c_cases + F c_others, where c = sum(p**2) / sum(p) within the group.
    """
    case_p = p[case_rows]
    case_sums = np.array([case_p @ case_p, case_p.sum()])
    other_sums = np.array([p @ p, p.sum()]) - case_sums
    if min(*case_sums, *other_sums) <= 0:
        return curve
    risk = curve.cumulative_incidence
    se = curve.se / ((1 - risk) * np.divide(*case_sums) + risk * np.divide(*other_sums))
    ci_low, ci_high = compute_confidence_limits(risk, se, curve.at_risk)
    return curve._replace(se=se, ci_low=ci_low, ci_high=np.where(risk > 0, ci_high, curve.ci_high))
