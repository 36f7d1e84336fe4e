"""The cumulative incidence of every disease, and of death, overall and by sex."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.cohort.diseases import ALL_SEXES, get_sex_masks
from multimorb.data.cohort import Cohort
from multimorb.numerics.cumulative_incidence import FollowUp, IncidenceCurve, select_start_age

#: A start age that precedes the default one gives a warning if fewer people are at risk.
_MIN_START_PEOPLE = 100
#: In a larger cohort, Greenwood's standard errors replace the jackknife's, which cost far more.
_MAX_JACKKNIFE_PEOPLE = 25_000


class IncidenceTables(NamedTuple):
    """The cumulative incidences of a cohort.

    Attributes
    ----------
    start_age
        The age at which people are alive and free of the disease.
    standard_errors
        "infinitesimal jackknife" or "Greenwood-type".
    tables
        `incidence`, `incidence_by_sex` if sex is known, and `mortality` if there are deaths.
    warnings
        Messages on the ages and the cases that the curves omit.
    """

    start_age: float
    standard_errors: str
    tables: dict[str, pl.DataFrame]
    warnings: list[str]


class _LabelledCurve(NamedTuple):
    disease: str
    sex: str
    ages: FloatArray
    estimates: IncidenceCurve


def estimate_incidence(
    cohort: Cohort, diseases: pl.DataFrame, start_age: float | None, threads: int | None
) -> IncidenceTables:
    """Estimate the curves of the rows of `diseases`, each among the people of its `sex`."""
    default_start_age = select_start_age(cohort.risk_start, cohort.age)
    start = default_start_age if start_age is None else float(start_age)
    masks = get_sex_masks(cohort)
    strata = {
        sex: FollowUp.from_ages(
            cohort.risk_start, cohort.age, cohort.died, start_age=start, mask=mask
        )
        for sex, mask in masks.items()
    }
    ages = {sex: follow_up.find_observed_ages() for sex, follow_up in strata.items()}
    if start_age is not None and not len(ages[ALL_SEXES]):
        raise _build_start_age_error(cohort, start_age, default_start_age)
    specific_sexes = dict(diseases["disease", "sex"].rows())
    is_jackknife = len(cohort) <= _MAX_JACKKNIFE_PEOPLE
    estimator = FollowUp.compute_incidence if is_jackknife else FollowUp.compute_greenwood_incidence

    def estimate_curve(
        disease: str, sex: str, rows: NDArray[np.integer], onsets: FloatArray
    ) -> _LabelledCurve:
        estimates = estimator(strata[sex], rows, onsets, ages[sex])
        return _LabelledCurve(disease, sex, ages[sex], estimates)

    def estimate_disease(disease: str) -> list[_LabelledCurve]:
        sexes = list(strata) if specific_sexes[disease] == ALL_SEXES else [specific_sexes[disease]]
        cases = cohort.get_cases(disease)
        return [estimate_curve(disease, sex, *cases) for sex in sexes]

    with open_executor(threads) as pool:
        curves = map_with_progress(pool, estimate_disease, cohort.diseases, "Cumulative incidence")
    tables = {"incidence": _build_curves_table([by_sex[0] for by_sex in curves], start)}
    if len(strata) > 1:
        sex_curves = [curve for by_sex in curves for curve in by_sex if curve.sex != ALL_SEXES]
        tables["incidence_by_sex"] = _build_curves_table(sex_curves, start)
    if cohort.died is not None and cohort.died.any():
        # A case is removed from the risk set before a competing death at the same age.
        dead = np.flatnonzero(cohort.died)
        deaths = [estimate_curve("", sex, dead, cohort.age[dead]) for sex in strata]
        tables["mortality"] = _build_curves_table(deaths, start).drop("disease")
    warnings = [
        *_iter_age_warnings(strata[ALL_SEXES], ages[ALL_SEXES], default_start_age),
        *_iter_sex_warnings(diseases),
    ]
    standard_errors = "infinitesimal jackknife" if is_jackknife else "Greenwood-type"
    return IncidenceTables(start, standard_errors, tables, warnings)


def _build_curves_table(curves: Sequence[_LabelledCurve], start_age: float) -> pl.DataFrame:
    """Stack `curves`. Each ends before the first age at which no person is at risk."""
    curve_indices = np.repeat(np.arange(len(curves)), [len(curve.ages) for curve in curves])
    empty = np.zeros((len(IncidenceCurve._fields), 0))
    estimates = np.hstack([empty, *(curve.estimates for curve in curves)])
    table = pl.DataFrame(dict(zip(IncidenceCurve._fields, estimates, strict=True))).select(
        pl.Series("disease", [curve.disease for curve in curves], pl.String)[curve_indices],
        pl.Series("age", np.hstack([[], *(curve.ages for curve in curves)])).cast(pl.Int64),
        pl.col("cumulative_incidence", "ci_low", "ci_high", "se"),
        pl.col("at_risk", "cumulative_events").cast(pl.Int64),
        pl.Series("sex", [curve.sex for curve in curves], pl.String)[curve_indices],
    )
    is_observed = pl.col("at_risk").cum_min().over("disease", "sex") > 0
    return table.filter(is_observed).with_columns(start_age=start_age)


def _build_start_age_error(cohort: Cohort, start_age: float, default: float) -> InputError:
    is_at_risk = cohort.age > cohort.risk_start
    advice = "The cohort has no time at risk; check its ages, and `washout`."
    if is_at_risk.any():
        advice = (
            f"The time at risk lies between the ages {cohort.risk_start[is_at_risk].min():.1f} and "
            f"{cohort.age[is_at_risk].max():.1f}"
        )
        if cohort.has_late_entry:
            advice += f", after entry and the washout ({cohort.washout.years:g} years)"
        advice += f". The default is {default:g}."
    return InputError(
        f"`start_age` must be an age at which people are under observation, not {start_age:g}. "
        f"{advice}",
        parameter="start_age",
    )


def _iter_age_warnings(
    follow_up: FollowUp, ages: FloatArray, default_start_age: float
) -> Iterator[str]:
    if not len(ages):
        yield "There is no cumulative incidence, because no person is at risk at an integer age."
        return
    n_at_start = np.count_nonzero(follow_up.entry_ages <= follow_up.start_age)
    if follow_up.start_age < default_start_age and n_at_start < _MIN_START_PEOPLE:
        yield (
            "Most people enter after `start_age`, so the cumulative incidence at every age depends "
            "on a small early risk set. Consider a later `start_age`."
        )
    if follow_up.exit_ages.max() >= ages[-1] + 1:
        yield (
            "The cumulative incidence ends at an age at which no person is under observation. Pass "
            "a later `start_age` for the older people."
        )


def _iter_sex_warnings(diseases: pl.DataFrame) -> Iterator[str]:
    n_included = pl.when(sex="female").then("n_female").otherwise("n_male")
    affected = diseases.filter(pl.col("sex") != ALL_SEXES, pl.col("n_cases") > n_included)
    if len(affected):
        n_cases = affected.select((pl.col("n_cases") - n_included).sum()).item()
        yield (
            f"Excluded {format_count(n_cases, 'case')} of the other or an unknown sex from the "
            f"cumulative incidence of sex-specific diseases: {format_list(affected['disease'])}."
        )
