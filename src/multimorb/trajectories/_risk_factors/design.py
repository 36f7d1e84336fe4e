"""The risk factors and the covariates of the people analysed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.validation import check_type
from multimorb.data.cohort import Cohort
from multimorb.data.covariates import EncodedVariable, get_cohort_covariates
from multimorb.data.factors import Factors
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories.analysis_sample import AnalysisSample

#: The minimum number of non-missing values of a factor.
MIN_OBSERVED = 20
#: The cohort's covariates that are not risk factors by default.
_NON_FACTOR_COVARIATES = ("Sex", "birth_year")


def join_factors(
    sample: AnalysisSample, factors: Factors | None
) -> tuple[IntArray, list[pl.Series]]:
    """Return the cohort's rows to analyse, sorted by id, and the factors' columns to match."""
    cohort = sample.cohort
    is_included = sample.get_inclusion_mask(sample.members.p)
    people = cohort.ids.to_frame().with_row_index("cohort_row").filter(is_included)
    if factors is None:
        rows = people.sort("id")["cohort_row"]
        columns = [
            column[rows]
            for column in get_cohort_covariates(cohort)
            if column.name not in _NON_FACTOR_COVARIATES
        ]
        return rows.to_numpy().astype(np.int64), columns

    check_type("factors", factors, Factors, "a Factors table from multimorb.read_factors")
    factor_ids = factors.ids.to_frame("id").with_row_index("factor_row")
    matches = people.join(factor_ids, "id").sort("id")
    if matches.is_empty():
        raise InputError(
            f"No id in `factors` is in the cohort. The first ids are "
            f"{format_list(factors.ids[:3])} in the factors, and {format_list(cohort.ids[:3])} in "
            "the cohort.",
            parameter="factors",
        )
    sample.warnings.extend(factors.notes)
    if n_unmatched_people := len(people) - len(matches):
        sample.warnings.append(
            f"Excluded {n_unmatched_people:,} of the people, who have no row of factors."
        )
    if n_unmatched_rows := len(factor_ids.join(sample.input_cohort.ids.to_frame(), "id", "anti")):
        sample.warnings.append(
            f"Excluded {format_count(n_unmatched_rows, 'row')} of factors with no id in the cohort."
        )
    columns = factors.values[matches["factor_row"]].get_columns()
    return matches["cohort_row"].to_numpy().astype(np.int64), columns


def encode_factors(columns: Sequence[pl.Series], warnings: list[str]) -> list[EncodedVariable]:
    """Encode `columns`. Those that are constant or too sparse are excluded, with a warning."""
    factors = []
    excluded = []
    for factor in map(EncodedVariable.from_series, columns):
        if factor.n_columns and np.isfinite(factor.values).sum() >= MIN_OBSERVED:
            factors.append(factor)
        else:
            excluded.append(factor.name)
    if excluded:
        warnings.append(
            f"Excluded {format_list(excluded, max_items=50)}, for being constant or observed in "
            f"under {MIN_OBSERVED} people."
        )
    if not factors:
        message = (
            "There is no usable risk factor. Pass a table of them as `factors`, or name the "
            "cohort's columns with `covariates` when reading it."
        )
        raise InputError(f"{message} {warnings[-1]}" if excluded else message, parameter="factors")
    return factors


def build_covariates(sample: AnalysisSample, rows: IntArray, paper: bool) -> dict[str, FloatArray]:
    """Return the (n_columns, n_rows) columns of each covariate, by name. They span the intercept.

    The age at the end of follow-up depends on illness through death, so adjusting for it would
    associate every cause of death with the clusters. A latent class model, whose likelihood allows
    for each person's follow-up, therefore uses it only where no one died or nothing else gives the
    birth cohort. Scores accumulate with follow-up, and always need it.
    """
    cohort = sample.cohort
    covariates = {}
    if isinstance(sample.model, TrajectoryModel):
        covariates["age"] = _build_age_segments(cohort, sample.model, rows, paper)
    else:
        covariates["intercept"] = np.ones((1, len(rows)))
        if cohort.died is None:
            uses_age = cohort.birth_year is None and not cohort.has_late_entry
        else:
            uses_age = not cohort.died.any()
        if uses_age:
            covariates["age"] = _build_cubic(cohort.age[rows])
    if "Sex" in cohort.covariates.columns:
        sex = EncodedVariable.from_series(cohort.covariates["Sex"][rows])
        covariates["sex"] = sex.build_covariate_columns()
    if cohort.birth_year is not None and not paper:
        covariates["birth_year"] = _build_cubic(cohort.birth_year[rows])
    if cohort.entry_age is not None and not paper:
        entry_age = cohort.entry_age[rows]
        covariates["entry_age"] = _build_cubic(np.where(entry_age > 0, entry_age, np.nan))
    return {name: columns for name, columns in covariates.items() if len(columns)}


def _build_age_segments(
    cohort: Cohort, model: TrajectoryModel, rows: IntArray, paper: bool
) -> FloatArray:
    """Return a quadratic in age for each set of observed bounds or, with `paper`, a single line.

    The log odds of a score model are discontinuous where one more bound is observed.
    """
    age = cohort.age[rows]
    if paper:
        segments = np.zeros(len(rows), np.int64)
        degree = 1
    else:
        is_observed = model.weights.intervals.find_observed_bounds(cohort)[:, rows]
        segments = is_observed.argmax(axis=0) * len(is_observed) + is_observed.sum(axis=0)
        degree = 2
    columns = []
    for segment in np.unique(segments):
        in_segment = segments == segment
        decades = (age - age[in_segment].mean()) / 10
        columns += [np.where(in_segment, decades**power, 0) for power in range(degree + 1)]
    return np.array(columns)


def _build_cubic(values: FloatArray) -> FloatArray:
    """Return the powers 1 to 3 of the standardised `values`, and an indicator of missing ones."""
    variable = EncodedVariable.from_series(pl.Series(values, nan_to_null=True))
    linear = variable.build_design_columns()
    return np.vstack([variable.build_covariate_columns(), linear**2, linear**3])
