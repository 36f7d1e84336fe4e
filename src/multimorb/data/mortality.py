"""A Poisson model of the hazard of death, by age, sex and number of diagnosed diseases."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import check_range
from multimorb.data.cohort import FEMALE, MALE, MAX_AGE, Cohort
from multimorb.data.serialisation import JsonObject, check_array, get_typed_field

#: Numbers of diseases above this are treated as equal to it.
MAX_DISEASE_COUNT = 40
#: Unknown, female and male.
N_SEXES = 3
_TABLE_SHAPE = (N_SEXES, MAX_DISEASE_COUNT + 1, MAX_AGE + 1)
#: The hazard is constant above the highest count that this many of the deceased had reached.
_MIN_TAIL_DEATHS = 10
_REFERENCE_AGE = 65
#: The prior mean of the log hazard ratio per decade of age, which is typical of adults.
_GOMPERTZ_SLOPE = 0.85
#: The knots of the linear splines, each with the prior SD of the change in slope there.
_YOUNGER_KNOTS = {2: 10.0, 10: 2.0, 20: 0.5, 30: 0.3, 40: 0.2, 50: 0.1, 60: 0.1}
_OLDER_KNOTS = {70: 0.1, 80: 0.1, 90: 0.1}
_COUNT_KNOTS = dict.fromkeys((1, 2, 4, 6, 8, 12, 16, 24), 0.1)
#: The prior SD of each column of `_build_design`.
_PRIOR_SD = np.array(
    [
        *(100.0, 0.3, 0.5, 0.1, 0.3, 0.5, 0.1),
        *_YOUNGER_KNOTS.values(),
        *_OLDER_KNOTS.values(),
        *_COUNT_KNOTS.values(),
    ]
)
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class MortalityStatistics:
    """The sufficient statistics of `MortalityModel`. They are sums over people.

    Attributes
    ----------
    deaths, person_years : ndarray of shape (3, MAX_DISEASE_COUNT + 1, MAX_AGE + 1)
        Deaths and time at risk, by sex index, number of diseases so far and age in completed years.
    """

    deaths: FloatArray
    person_years: FloatArray

    @classmethod
    def from_cohort(cls, cohort: Cohort, diseases: Collection[str] | None = None) -> Self:
        """Tabulate the time at risk in `cohort`, counting `diseases` (by default, all)."""
        is_at_risk = cohort.age > cohort.risk_start
        sex = get_sex_indices(cohort)
        included = set(cohort.diseases if diseases is None else diseases)
        is_included = np.array([disease in included for disease in cohort.diseases], bool)
        is_included = is_included.repeat(np.diff(cohort.starts))
        # A diagnosis at the time of death, such as its cause, did not precede the death.
        is_included &= is_at_risk[cohort.people] & (cohort.onsets < cohort.age[cohort.people])
        rows = cohort.people[is_included]
        onsets = cohort.onsets[is_included]
        order = np.argsort(rows * (2.0 * MAX_AGE) + onsets)
        rows = rows[order]
        onsets = np.maximum(onsets[order], cohort.risk_start[rows])
        final_counts = np.bincount(rows, minlength=len(cohort))
        counts = np.arange(1, len(rows) + 1) - (np.cumsum(final_counts) - final_counts)[rows]

        # Each boundary opens or closes a period in one stratum of sex and number of diseases.
        exit_age = cohort.age[is_at_risk]
        exit_strata = _get_strata(sex, final_counts)[is_at_risk]
        person_years = _sum_years_before(exit_age, exit_strata)
        person_years -= _sum_years_before(
            cohort.risk_start[is_at_risk], _get_strata(sex[is_at_risk], 0)
        )
        person_years += _sum_years_before(onsets, _get_strata(sex[rows], counts - 1))
        person_years -= _sum_years_before(onsets, _get_strata(sex[rows], counts))
        person_years[person_years < _TOLERANCE] = 0

        died = np.zeros(len(cohort)) if cohort.died is None else cohort.died
        cells = exit_strata * (MAX_AGE + 1) + np.ceil(exit_age).astype(np.intp) - 1
        deaths = np.bincount(cells, died[is_at_risk], person_years.size).astype(np.float64)
        return cls(deaths.reshape(_TABLE_SHAPE), person_years)


@dataclass(frozen=True, eq=False, repr=False)
class MortalityModel:
    """The hazard of death, as a function of age, sex and the number of diseases diagnosed so far.

    The log hazard is the sum of linear splines in age and in the number of diseases, a term for
    sex, and interactions with age. Beyond the fitted ages it is linear in age (Gompertz).

    Attributes
    ----------
    coefficients : ndarray of shape (n_terms,)
        Coefficients of the log hazard per year.
    max_count : int
        The number of diseases above which the hazard is constant.
    n_deaths : int
        Number of deaths in the fitted time at risk.
    """

    coefficients: FloatArray
    max_count: int
    n_deaths: int

    def __post_init__(self) -> None:
        check_array("coefficients", self.coefficients, len(_PRIOR_SD), low=-1e3, high=1e3)
        check_range("max_count", self.max_count, 0, MAX_DISEASE_COUNT, integer=True)
        check_range("n_deaths", self.n_deaths, 1, 10**10, integer=True)

    def __repr__(self) -> str:
        return f"MortalityModel({self.n_deaths:,} deaths)"

    @classmethod
    def from_statistics(cls, statistics: MortalityStatistics) -> Self | None:
        """Return the posterior mode under weak normal priors, or None if there are no deaths."""
        has_time = statistics.person_years > 0
        deaths = statistics.deaths[has_time]
        if not deaths.any():
            return None
        person_years = statistics.person_years[has_time]
        sex, counts, ages = np.nonzero(has_time)
        tail_deaths = np.cumsum(np.bincount(counts, deaths)[:0:-1])
        max_count = int(np.count_nonzero(tail_deaths >= _MIN_TAIL_DEATHS))
        design = _build_design(ages.astype(np.float64) + 0.5, sex, np.minimum(counts, max_count))
        exposure = person_years * np.exp(_GOMPERTZ_SLOPE * design[:, 1])
        coefficients = np.zeros(len(_PRIOR_SD))
        coefficients[0] = np.log(deaths.sum() / exposure.sum())
        for _ in range(_MAX_ITERATIONS):
            expected = exposure * np.exp(design @ coefficients)
            score = (deaths - expected) @ design - coefficients / _PRIOR_SD**2
            information = np.einsum("c,ci,cj->ij", expected, design, design)
            step = np.linalg.solve(information + np.diag(_PRIOR_SD**-2), score)
            max_change = np.abs(design @ step).max()
            coefficients += step / max(1, max_change)  # Newton's method can overshoot.
            if max_change < _TOLERANCE:
                break
        coefficients[1] += _GOMPERTZ_SLOPE
        return cls(coefficients, max_count, max(1, round(deaths.sum())))

    def compute_hazard(self, age: FloatArray, sex: IntArray | int, count: IntArray) -> FloatArray:
        """Return the hazard per year. `age`, the index `sex` and the disease `count` broadcast."""
        design = _build_design(*np.broadcast_arrays(age, sex, np.minimum(count, self.max_count)))
        return np.exp(np.minimum(design @ self.coefficients, 10.0))

    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""
        return {
            "coefficients": self.coefficients.tolist(),
            "max_count": self.max_count,
            "n_deaths": self.n_deaths,
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise `fields`. Invalid ones raise `KeyError`, `TypeError` or `ValueError`."""
        return cls(
            np.array(fields["coefficients"], np.float64),
            get_typed_field(fields, "max_count", int),
            get_typed_field(fields, "n_deaths", int),
        )


def fit_mortality(cohort: Cohort, diseases: Collection[str] | None = None) -> MortalityModel | None:
    """Fit the hazard of death, counting `diseases`. Return None if no one dies while at risk."""
    if cohort.died is None or not cohort.died.any():
        return None
    return MortalityModel.from_statistics(MortalityStatistics.from_cohort(cohort, diseases))


def get_sex_indices(cohort: Cohort) -> IntArray:
    """Return each person's sex as 0 (unknown), 1 (female) or 2 (male)."""
    if "Sex" not in cohort.covariates.columns:
        return np.zeros(len(cohort), np.int64)
    sex = cohort.covariates["Sex"].replace_strict({FEMALE: 1, MALE: 2}, default=0)
    return sex.to_numpy().astype(np.int64)


def _get_strata(sex: IntArray, counts: IntArray | int) -> IntArray:
    return sex * (MAX_DISEASE_COUNT + 1) + np.minimum(counts, MAX_DISEASE_COUNT)


def _sum_years_before(ages: FloatArray, strata: IntArray) -> FloatArray:
    """Return the years between birth and `ages`, summed by stratum and age in completed years."""
    completed_years = ages.astype(np.intp)
    cells = strata * (MAX_AGE + 1) + completed_years
    n_cells = int(np.prod(_TABLE_SHAPE))
    cumulative = np.bincount(cells, minlength=n_cells).reshape(_TABLE_SHAPE).cumsum(axis=-1)
    fractions = np.bincount(cells, ages - completed_years, n_cells).reshape(_TABLE_SHAPE)
    return cumulative[..., -1:] - cumulative + fractions.astype(np.float64)


def _build_design(age: FloatArray, sex: IntArray, count: IntArray) -> FloatArray:
    """Return the terms of the log hazard along a new last axis, in the order of `_PRIOR_SD`."""
    decades = (age - _REFERENCE_AGE) / 10
    sex_contrast = np.array([0.0, -0.5, 0.5])[sex]
    log_count = np.log1p(count)
    terms = [np.ones_like(decades), decades, sex_contrast, sex_contrast * decades]
    terms += [count, log_count, log_count * decades]
    terms += [np.maximum(knot - age, 0) / 10 for knot in _YOUNGER_KNOTS]
    terms += [np.maximum(age - knot, 0) / 10 for knot in _OLDER_KNOTS]
    terms += [np.maximum(count - knot, 0) for knot in _COUNT_KNOTS]
    return np.stack(terms, axis=-1)
