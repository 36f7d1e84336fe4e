"""Inference of late entry from first onsets that begin abruptly, in calendar time or in age."""

from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import MAX_AGE, Cohort
from multimorb.io.cohorts.dates import DAYS_PER_YEAR, Dates

_ADULT_AGE = 18
#: Before a start of records, the maximum age-adjusted rate ratio and fraction of all onsets.
_MAX_RATE_RATIO = 0.1
_MAX_EARLY_FRACTION = 0.1
_DEFICIT_EVIDENCE = (
    "earlier rates of first diagnosis are under a tenth of the later rates at the same ages."
)
#: The minimum test statistic of the deficit of onsets before a start of records.
_MIN_Z = 5.0
#: A year's records are incomplete if its rate is significantly below this multiple of later rates.
_COMPLETE_RATIO = 0.8
_INCOMPLETE_Z = 2.0
#: Length of the periods whose rates are compared on either side of a start, in years.
_WINDOW_YEARS = 5
#: A rate ratio of at least this in the first years shows the recording of prevalent diseases.
_PREVALENT_RATIO = 1.5
#: Onsets before a start may be up to this fraction of all onsets, if no calendar time is known.
_MAX_STRAY_FRACTION = 0.02
#: Fewer onsets are no evidence of a late entry.
_MIN_ONSETS = 10
#: A common age of entry needs this many onsets in its first years, of this many diseases.
_MIN_EDGE_ONSETS = 30
_MIN_EDGE_DISEASES = 3
#: A start is rounded to 1 January within this many months, or twice as many for years of birth.
_ROUNDING_MONTHS = 2
#: Calendar time is inferred only if this fraction of people has a known date of birth.
_MIN_BIRTH_FRACTION = 0.9
_N_AGES = MAX_AGE + 1
_N_YEARS = 2 * _N_AGES
_CHUNK_ONSETS = 2**20
_EPSILON = 1e-9


class InferredEntry(NamedTuple):
    """An inferred late entry.

    Attributes
    ----------
    entry_age
        Each person's age at entry, or NaN if the date of birth is missing.
    basis
        The conclusion, as a sentence without its full stop.
    evidence
        A sentence that supports the conclusion.
    """

    entry_age: FloatArray
    basis: str
    evidence: str


class _LexisTable(NamedTuple):
    """Onsets and person-years by year (from `first_year`) and age, and onsets by month."""

    first_year: int
    onsets: FloatArray
    person_years: FloatArray
    monthly_onsets: FloatArray

    def compare_periods(self, period: slice, reference: slice) -> tuple[float, float]:
        """Return the Mantel-Haenszel rate ratio of two ranges of rows, and its test statistic.

        The statistic is the signed root of the likelihood ratio, conditional on each age's onsets.
        """
        exposure = self.person_years[period].sum(axis=0)
        reference_exposure = self.person_years[reference].sum(axis=0)
        ages = np.flatnonzero((exposure > 0) & (reference_exposure > 0))
        fraction = exposure[ages] / (exposure + reference_exposure)[ages]
        counts = self.onsets[period].sum(axis=0)[ages]
        reference_counts = self.onsets[reference].sum(axis=0)[ages]
        ratio = (counts @ (1 - fraction) + _EPSILON) / (reference_counts @ fraction + _EPSILON)
        log_likelihood_ratio = counts.sum() * np.log(ratio)
        log_likelihood_ratio -= (counts + reference_counts) @ np.log1p(fraction * (ratio - 1))
        return ratio, np.sign(ratio - 1) * np.sqrt(2 * max(log_likelihood_ratio, 0))


class _Start(NamedTuple):
    """The time at which records begin, with the evidence for it."""

    time: float
    early_fraction: float
    has_prevalent_excess: bool


def infer_late_entry(cohort: Cohort, birth: Dates) -> InferredEntry | None:
    """Return the ages at entry that the onsets imply, or None if records may begin at birth."""
    if len(cohort.onsets) < _MIN_ONSETS or np.isnan(cohort.age).all():
        return None
    if np.mean(~np.isnan(birth.days)) >= _MIN_BIRTH_FRACTION:
        inferred = _infer_calendar_start(cohort, birth)
    else:
        inferred = _infer_record_length(cohort)
    return inferred or _infer_common_entry_age(cohort)


def _infer_calendar_start(cohort: Cohort, birth: Dates) -> InferredEntry | None:
    """Infer a date at which everyone's records begin."""
    birth_time = 1970 + birth.days / DAYS_PER_YEAR
    uncertainty = birth.uncertainty / DAYS_PER_YEAR
    # With the latest possible birth, no onset appears to precede the true start.
    start = _find_start(cohort, birth_time + uncertainty, 2 * float(uncertainty.mean()))
    if start is None:
        return None
    entry_age = (start.time - birth_time).round(2)
    entry_age[entry_age <= uncertainty] = 0
    year, month = divmod(round(12 * start.time), 12)
    date = f"{year}-{month + 1:02}" if month else year
    basis = f"Records were inferred to begin in {date}"
    return InferredEntry(entry_age, basis, _DEFICIT_EVIDENCE)


def _infer_record_length(cohort: Cohort) -> InferredEntry | None:
    """Infer that records cover only the last years before each exit, as if exits were on one date.

    Entry is too early for a person who exits before that date.
    """
    start = _find_start(cohort, -cohort.age, 0.0)
    if start is None or start.early_fraction > _MAX_STRAY_FRACTION or -start.time < _WINDOW_YEARS:
        return None
    if _has_childhood_onsets(cohort) and not start.has_prevalent_excess:
        return None
    entry_age = (cohort.age + start.time).clip(0).round(2)
    basis = f"Records were inferred to cover the last {-start.time:.0f} years of follow-up"
    advice = (
        " Without a column birth_year or entry_age, entry is too early for people who died or left "
        "early, which biases risks."
    )
    return InferredEntry(entry_age, basis, _DEFICIT_EVIDENCE + advice)


def _infer_common_entry_age(cohort: Cohort) -> InferredEntry | None:
    """Infer an adult age at which the onsets of several diseases begin, at their full rate."""
    if _has_childhood_onsets(cohort):
        return None
    integer_ages = cohort.onsets.astype(np.uint8)
    counts = np.bincount(integer_ages, minlength=_N_AGES + 2 * _WINDOW_YEARS)
    age = int(np.searchsorted(np.cumsum(counts), _MAX_STRAY_FRACTION * len(integer_ages), "right"))
    # At a low rate, the stray fraction takes more than one year to accumulate.
    while age > _ADULT_AGE and counts[age - 1] >= counts[age] / 2:
        age -= 1
    is_at_edge = (integer_ages >= age) & (integer_ages < age + _WINDOW_YEARS)
    edge_count = np.count_nonzero(is_at_edge)
    edge_disease_count = np.count_nonzero(
        np.diff(np.searchsorted(np.flatnonzero(is_at_edge), cohort.starts))
    )
    if edge_count < _MIN_EDGE_ONSETS or edge_disease_count < _MIN_EDGE_DISEASES:
        return None
    if not counts[age : age + _WINDOW_YEARS].all():
        return None
    if counts[age - _WINDOW_YEARS : age].sum() > _MAX_RATE_RATIO * edge_count:
        return None
    later_ages = np.arange(age + 2, age + 2 * _WINDOW_YEARS)
    if counts[age : age + 2].mean() < _COMPLETE_RATIO * counts[later_ages].mean():
        return None
    return InferredEntry(
        np.full(len(cohort), float(age)),
        f"Records were inferred to begin at age {age}",
        "onsets begin abruptly at that age, and almost none is earlier.",
    )


def _has_childhood_onsets(cohort: Cohort) -> bool:
    childhood_count = np.count_nonzero(cohort.onsets < _ADULT_AGE)
    return bool(childhood_count > _MAX_STRAY_FRACTION * len(cohort.onsets))


def _find_start(cohort: Cohort, birth_time: FloatArray, blur: float) -> _Start | None:
    """Find the time before which onsets are nearly absent, given the rates at the same ages after.

    An onset is at `birth_time` plus its age, in years, which is too late by at most `blur`.
    """
    table = _build_lexis_table(cohort, birth_time)
    cumulative_counts = np.cumsum(table.onsets.sum(axis=1))
    early_fractions = cumulative_counts / max(cumulative_counts[-1], 1)
    candidates = []
    is_observed = table.person_years.any(axis=1)
    rows = np.flatnonzero(is_observed & (early_fractions <= _MAX_EARLY_FRACTION)) + 1
    for row in rows.tolist():
        ratio, z = table.compare_periods(slice(row), slice(row, None))
        if ratio <= _MAX_RATE_RATIO and z <= -_MIN_Z:
            candidates.append((z, row))
    if not candidates:
        return None
    _, row = min(candidates)

    # The edge is the month from which the counts stay above the level of stray records.
    months = table.monthly_onsets[12 * (row - 1) : 12 * (row + 2)]
    stray_level = _MAX_RATE_RATIO * months[-12:].mean()
    excess = np.cumsum(np.append(0, months[:24] - stray_level - _EPSILON))
    edge_month = 12 * (row - 1) + int(excess.argmin())
    if abs(edge_month - 12 * round(edge_month / 12)) <= _ROUNDING_MONTHS * (1 + round(blur)):
        edge_month = 12 * round(edge_month / 12)

    first_row = int(np.ceil(edge_month / 12 + round(blur)))
    complete_row = _find_complete_row(table, first_row)
    if complete_row is None:
        return None
    start_month = edge_month if complete_row == first_row else 12 * complete_row
    excess_ratio, excess_z = table.compare_periods(slice(row, row + 2), slice(row + 2, None))
    return _Start(
        time=table.first_year + start_month / 12,
        early_fraction=early_fractions[row - 1],
        has_prevalent_excess=excess_ratio >= _PREVALENT_RATIO and excess_z >= _MIN_Z,
    )


def _find_complete_row(table: _LexisTable, first_row: int) -> int | None:
    """Return the first year from `first_row` whose rate has levelled off, or None if none has."""
    for row in range(first_row, len(table.onsets)):
        reference = slice(row + 1, row + 1 + _WINDOW_YEARS)
        if row > first_row and not table.onsets[reference].any():
            return None
        ratio, z = table.compare_periods(slice(row, row + 1), reference)
        if ratio >= _COMPLETE_RATIO or z > -_INCOMPLETE_Z:
            return row
    return None


def _build_lexis_table(cohort: Cohort, birth_time: FloatArray) -> _LexisTable:
    """Tabulate the people with a known birth and exit, in the years around the mean birth."""
    first_year = int(np.nanmean(birth_time)) - MAX_AGE
    birth = birth_time - first_year
    is_included = (birth >= 0) & (birth < _N_YEARS) & ~np.isnan(cohort.age)
    n_rows = _N_YEARS + _N_AGES + _WINDOW_YEARS

    # Ages are rounded to 0.01, which must not move an onset on 1 January to the year before.
    birth_months = np.where(is_included, 12 * (birth + 0.01), 12 * n_rows)
    n_cells = 12 * n_rows * _N_AGES
    monthly_onsets = np.zeros(n_cells)
    for start in range(0, len(cohort.onsets), _CHUNK_ONSETS):
        ages = cohort.onsets[start : start + _CHUNK_ONSETS]
        months = birth_months.take(cohort.people[start : start + _CHUNK_ONSETS]) + 12 * ages
        cells = months.astype(np.int32) * _N_AGES + ages.astype(np.int32)
        monthly_onsets += np.bincount(cells, minlength=n_cells)[:n_cells]
    onsets_by_month = monthly_onsets.reshape(n_rows, 12, _N_AGES)

    # A year of age is split between two calendar years, at the mean birthday of a year's births.
    birth = birth[is_included]
    exit_age = cohort.age[is_included]
    birth_rows = birth.astype(np.intp)
    exit_columns = exit_age.astype(np.intp)
    cells = birth_rows * _N_AGES + exit_columns
    exits, partial_years, birthday_sums = (
        np.bincount(cells, weights, _N_YEARS * _N_AGES).reshape(_N_YEARS, _N_AGES)
        for weights in (None, exit_age - exit_columns, birth - birth_rows)
    )
    birth_counts = exits.sum(axis=1, keepdims=True)
    years_by_birth = birth_counts - np.cumsum(exits, axis=1) + partial_years
    mean_birthday = birthday_sums.sum(axis=1, keepdims=True) / np.maximum(birth_counts, 1)
    birth_row, age = np.indices(years_by_birth.shape)
    person_years = np.zeros((n_rows, _N_AGES))
    person_years[birth_row + age, age] += years_by_birth * (1 - mean_birthday)
    person_years[birth_row + age + 1, age] += years_by_birth * mean_birthday
    return _LexisTable(
        first_year, onsets_by_month.sum(axis=1), person_years, onsets_by_month.sum(axis=2).ravel()
    )
