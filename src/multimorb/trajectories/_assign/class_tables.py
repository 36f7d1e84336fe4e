"""Tables that describe latent classes: hazard ratios, rates by age, risk and certainty."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import entr

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import MAX_AGE, Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.numerics.cumulative_incidence import FollowUp, select_start_age
from multimorb.trajectories.memberships import Memberships

#: The width of the age bands of `build_age_profile_table`, in years.
_BAND_YEARS = 5
#: The open-ended last age band of a model is weighted as if it had this width, in years.
_LAST_BAND_YEARS = 5
#: A class's risk is quoted at the last multiple of `_BAND_YEARS`, up to this age, at which the
#: number at risk is at least `_MIN_AT_RISK_FRACTION` of its maximum.
_MAX_RISK_AGE = 80
_MIN_AT_RISK_FRACTION = 0.5


def compute_cumulative_hazards(model: LatentClassModel) -> tuple[FloatArray, FloatArray]:
    """Return each class's (n_classes, n_diseases) cumulative hazards, and the baseline's.

    They sum over the fitted cells, at a frailty of 0 and averaged over the sexes. Their ratio is a
    hazard ratio that is averaged over age in proportion to the baseline hazard.
    """
    lower, upper = model.cell_edges
    years = np.where(upper < MAX_AGE, upper - lower, _LAST_BAND_YEARS)
    exposure = np.where(model.is_washout_cell, 1, years)
    if model.is_fitted_cell.any():
        exposure = exposure * model.is_fitted_cell
    weights = np.maximum(model.baseline[1:].mean(axis=0), np.finfo(float).eps) * exposure
    return np.einsum("kdc,dc->kd", model.ratios, weights), weights.sum(axis=1)


def build_age_profile_table(cohort: Cohort, p: FloatArray, diseases: Sequence[str]) -> pl.DataFrame:
    """Return each class's rate of incident diagnoses of `diseases`, in bands of age.

    People are weighted by their (n_classes, n_people) probabilities `p`, which have no NaN.
    `weighted_people` sums the weights of the people who have a diagnosis in the band.
    """
    exit_age = np.nan_to_num(cohort.age)
    n_bands = int(exit_age.max(initial=0) // _BAND_YEARS) + 1
    counts = np.zeros((n_bands, len(cohort)), np.uint16)
    for disease in diseases:
        rows, onsets = cohort.get_cases(disease)
        risk_start = cohort.risk_start[rows]
        is_incident = (onsets > risk_start) | (risk_start == 0)
        # A band includes its upper age, like the time at risk.
        bands = (np.ceil(onsets[is_incident] / _BAND_YEARS) - 1).clip(0, n_bands - 1)
        counts[bands.astype(np.intp), rows[is_incident]] += 1
    tables = []
    for band, band_counts in enumerate(counts):
        start = band * _BAND_YEARS
        stop = start + _BAND_YEARS
        years = np.minimum(exit_age, stop) - np.maximum(cohort.risk_start, start)
        cases = np.flatnonzero(band_counts)
        case_p = p[:, cases]
        columns = {
            "cluster": np.arange(1, len(p) + 1),
            "age_from": start,
            "age_to": stop,
            "person_years": np.einsum("ki,i->k", p, years.clip(0)),
            "weighted_people": case_p.sum(axis=1),
            "weighted_diagnoses": np.einsum("ki,i->k", case_p, band_counts[cases].astype(float)),
        }
        tables.append(pl.DataFrame(columns).cast({"age_from": pl.Int64, "age_to": pl.Int64}))
    return (
        pl.concat(tables)
        .filter(pl.col("person_years") > 0)
        .with_columns(rate=pl.col("weighted_diagnoses") / pl.col("person_years"))
        .sort("cluster", "age_from")
    )


def build_target_risk_table(cohort: Cohort, p: FloatArray, targets: Sequence[str]) -> pl.DataFrame:
    """Return each class's cumulative incidence of the first of `targets`, at whole ages.

    This is the Aalen-Johansen estimate with weights `p`, from the first well-observed age.
    """
    first_onsets = np.full(len(cohort), np.inf)
    for rows, onsets in map(cohort.get_cases, targets):
        first_onsets[rows] = np.minimum(first_onsets[rows], onsets)
    case_rows = np.flatnonzero(np.isfinite(first_onsets))
    start_age = select_start_age(cohort.risk_start, cohort.age)
    follow_up = FollowUp.from_ages(cohort.risk_start, cohort.age, cohort.died, start_age=start_age)
    ages = follow_up.find_observed_ages()
    tables = []
    for cluster, weights in enumerate(p, 1):
        curve = follow_up.compute_incidence(case_rows, first_onsets[case_rows], ages, weights)
        columns = {
            "cluster": np.full(len(ages), cluster),
            "age": ages,
            "cumulative_incidence": curve.cumulative_incidence,
            "at_risk": curve.at_risk,
            "cumulative_events": curve.cumulative_events,
        }
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables)


def select_risk_age(target_risk: pl.DataFrame) -> float | None:
    """Return the age at which to quote each class's risk, or None if no age is well observed."""
    age = pl.col("age")
    at_risk = pl.col("at_risk")
    return (
        target_risk.group_by("age")
        .agg(at_risk.sum())
        .filter(
            age > age.min(),
            age <= _MAX_RISK_AGE,
            age % _BAND_YEARS == 0,
            at_risk >= _MIN_AT_RISK_FRACTION * at_risk.max(),
        )
        .select(age.max())
        .item()
    )


def compute_mean_probabilities(members: Memberships) -> FloatArray:
    """Return the mean probability of each class (columns) among each class's members (rows)."""
    n_bins = len(members.p) + 1
    sizes = np.bincount(members.cluster, minlength=n_bins)[1:]
    sums = np.array([np.bincount(members.cluster, p, n_bins)[1:] for p in members.p])
    with np.errstate(invalid="ignore"):
        return (sums / sizes).T


def compute_relative_entropy(members: Memberships) -> float:
    """Return 1 - mean entropy / log(n_classes), which is 1 if every assignment is certain."""
    entropy = sum(np.nansum(entr(p)) for p in members.p) / np.count_nonzero(members.cluster)
    return float(1 - entropy / np.log(len(members.p)))
