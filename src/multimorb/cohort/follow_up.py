"""Entry, follow-up and death by sex, and the evidence for the washout."""

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.cohort.diseases import get_sex_masks
from multimorb.data.cohort import Cohort
from multimorb.data.washout import WashoutFit

_FOLLOW_UP_SCHEMA = {
    "sex": pl.String,
    "n_people": pl.Int64,
    "n_late_entry": pl.Int64,
    "n_at_risk": pl.Int64,
    "n_deaths": pl.Int64,
    "person_years": pl.Float64,
    "median_entry_age": pl.Float64,
    "median_exit_age": pl.Float64,
    "median_years_at_risk": pl.Float64,
}


def build_follow_up_table(cohort: Cohort) -> pl.DataFrame:
    """Count the people, deaths and person-years at risk, overall and by sex.

    The median age at entry is that of late entrants, and the other medians are those of the people
    with time at risk.
    """
    entry_age = np.zeros(len(cohort)) if cohort.entry_age is None else cohort.entry_age
    years_at_risk = cohort.age - cohort.risk_start
    rows = []
    for sex, mask in get_sex_masks(cohort).items():
        is_late = mask & (entry_age > 0)
        is_at_risk = mask & (years_at_risk > 0)
        rows.append(
            {
                "sex": sex,
                "n_people": np.count_nonzero(mask),
                "n_late_entry": np.count_nonzero(is_late),
                "n_at_risk": np.count_nonzero(is_at_risk),
                "n_deaths": None if cohort.died is None else np.count_nonzero(cohort.died & mask),
                "person_years": years_at_risk[is_at_risk].sum(),
                "median_entry_age": _compute_median(entry_age[is_late]),
                "median_exit_age": _compute_median(cohort.age[is_at_risk]),
                "median_years_at_risk": _compute_median(years_at_risk[is_at_risk]),
            }
        )
    return pl.DataFrame(rows, _FOLLOW_UP_SCHEMA)


def build_washout_table(cohort: Cohort) -> pl.DataFrame | None:
    """Compare first diagnoses with their trend by time since entry; None without late entry."""
    from multimorb.numerics.inference import Z_95  # Deferred, because it imports SciPy.

    if cohort.entry_age is None or not cohort.has_late_entry:
        return None
    fit = WashoutFit.from_records(cohort.entry_age, cohort.age, cohort.people, cohort.onsets)
    ratio = fit.n_onsets / fit.expected
    factor = np.where(fit.n_onsets > 0, np.exp(Z_95 * fit.log_se), np.nan)
    columns = {
        "from_year": fit.edges[:-1],
        "to_year": fit.edges[1:],
        "n_people": fit.n_people.astype(np.int64),
        "n_onsets": fit.n_onsets.astype(np.int64),
        "expected": fit.expected,
        "ratio": ratio,
        "ci_low": ratio / factor,
        "ci_high": ratio * factor,
        "is_in_washout": fit.edges[1:] <= cohort.washout.years,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _compute_median(values: FloatArray) -> float | None:
    return float(np.median(values)) if len(values) else None
