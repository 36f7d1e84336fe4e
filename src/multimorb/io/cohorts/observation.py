"""Each person's entry and death, from the table of people, the options and the records."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.errors import InputError
from multimorb.data.cohort import UNUSABLE_RECORD_SCHEMA, Cohort
from multimorb.data.washout import Washout
from multimorb.io.cohorts.dates import DAYS_PER_YEAR, Dates
from multimorb.io.cohorts.demographics import Demographics, compute_age_tolerance
from multimorb.io.cohorts.late_entry import infer_late_entry
from multimorb.io.cohorts.onsets import AFTER_END, EXCLUSION_REASONS
from multimorb.io.cohorts.options import CohortOptions

#: The values of `reason` in `Cohort.unusable` that concern entry and death.
AFTER_DEATH = "after death"
ENTRY_AFTER_END = "entry after end of follow-up"
DEATH_BEFORE_ENTRY = "death before entry"
#: A date of entry within this many days of birth is the registration of a newborn.
_MAX_NEWBORN_DAYS = 92


class _Entry(NamedTuple):
    """Each person's age at entry (NaN if missing), and whether it is certainly after the exit."""

    age: FloatArray
    is_after_exit: BoolArray


def apply_observation(cohort: Cohort, people: Demographics, options: CohortOptions) -> Cohort:
    """Return `cohort`, which has the rows of `people`, with entry, death and the year of birth.

    People whose follow-up ends before their entry are excluded.
    """
    cohort = replace(cohort, birth_year=people.birth_year)
    cohort = _apply_deaths(cohort, people)
    cohort = _apply_entry(cohort, people, options)
    washout = options.washout
    if washout is None and "washout_years" in people.rows.columns:
        washout = max(people.rows["washout_years"].drop_nans().unique(), default=None)
    notes = cohort.notes
    if options.washout and not cohort.has_late_entry:
        notes += ("`washout` has no effect, because all records begin at birth.",)
    fixed_washout = None if washout is None else Washout(washout)
    return replace(cohort, fixed_washout=fixed_washout, notes=notes)


def exclude_people(cohort: Cohort, mask: BoolArray, reasons: str | NDArray[np.str_]) -> Cohort:
    """Remove the people in `mask`, and list them in `unusable` with their `reasons`."""
    excluded = {"id": cohort.ids.filter(mask), "disease": None, "reason": reasons}
    return replace(
        # A placeholder stops `filter` from estimating the washout.
        replace(cohort, fixed_washout=Washout(0.0)).filter(~mask),
        unusable=pl.concat([cohort.unusable, pl.DataFrame(excluded, UNUSABLE_RECORD_SCHEMA)]),
        fixed_washout=cohort.fixed_washout,
    )


def _apply_deaths(cohort: Cohort, people: Demographics) -> Cohort:
    """Set `died`, which is false for a death after the end of follow-up."""
    if not {"death", "death_age", "died"}.intersection(people.rows.columns):
        return cohort
    indicators = people.get_values("died")
    death_day = people.get_values("death")
    death_age = people.get_values("death_age")
    is_dead = (indicators == 1) | ~np.isnan(death_day) | ~np.isnan(death_age)
    is_after_end = np.where(
        np.isnan(death_day),
        death_age > people.age + compute_age_tolerance(people.age),
        death_day - np.nan_to_num(people.get_values("death_uncertainty"))
        > people.get_values("end"),
    )
    died = is_dead & ~is_after_end
    notes = list(cohort.notes)
    if late_count := np.count_nonzero(is_after_end):
        notes.append(
            f"Censored {late_count:,} of the people alive: death is after the end of follow-up."
        )
    if invalid_count := np.count_nonzero(people.get_values("invalid_death") == 1):
        notes.append(
            f"Ignored the date of death for {invalid_count:,} of the people: it is before birth, "
            "or a placeholder."
        )
    missing_count = np.count_nonzero(np.isnan(indicators) & ~is_dead)
    if missing_count and (indicators == 0).any():
        notes.append(f"Censored {missing_count:,} of the people alive: vital status is missing.")
    unusable = cohort.unusable
    if len(unusable):
        is_after_death = pl.col("id").is_in(people.ids.filter(died).implode())
        is_after_death &= pl.col("reason") == EXCLUSION_REASONS[AFTER_END]
        reason = pl.when(is_after_death).then(pl.lit(AFTER_DEATH)).otherwise("reason")
        unusable = unusable.with_columns(reason=reason)
    return replace(cohort, died=died, unusable=unusable, notes=tuple(notes))


def _apply_entry(cohort: Cohort, people: Demographics, options: CohortOptions) -> Cohort:
    """Set `entry_age`: the later of the stated entry and `records_start`, or else an inference."""
    if options.records_start_day == -np.inf:
        return replace(cohort, entry_age=np.zeros(len(cohort)))
    birth = _compute_birth_dates(people, options.end_day)
    entry = _find_stated_entry(people, birth)
    if entry is None and not np.isnan(people.get_values("entry")).all():
        note = "Ignored the dates of entry, which need a date or a year of birth."
        cohort = replace(cohort, notes=(*cohort.notes, note))
    if not np.isnan(options.records_start_day):
        if np.isnan(birth.days).all():
            raise InputError(
                "`records_start` needs a column birth_year, birth_date or end_date to give ages at "
                "entry. Add one of those, or a column entry_age.",
                parameter="records_start",
            )
        start = _convert_entry_dates(people, birth, np.full(len(cohort), options.records_start_day))
        if entry is not None:
            start = _Entry(np.fmax(entry.age, start.age), entry.is_after_exit | start.is_after_exit)
        start_date = np.datetime64(int(options.records_start_day), "D")
        cohort = replace(cohort, entry_basis=f"Records were declared to begin on {start_date}")
        entry = start
    if entry is not None:
        return _validate_entry(cohort, entry)

    inferred = infer_late_entry(cohort, _compute_birth_dates(people, np.nan))
    if inferred is None:
        return cohort
    note = (
        f"{inferred.basis}: {inferred.evidence} People are at risk only after entry. To override "
        'this, pass a date as `records_start`, or `records_start="birth"` for complete records.'
    )
    cohort = replace(cohort, entry_basis=inferred.basis, notes=(*cohort.notes, note))
    return _validate_entry(cohort, _Entry(inferred.entry_age, np.zeros(len(cohort), bool)))


def _compute_birth_dates(people: Demographics, end_day: float) -> Dates:
    """Return the dates of birth or, if there are none, the end dates minus the ages.

    `end_day` replaces a missing end date.
    """
    if people.has_birth_dates:
        return Dates(people.get_values("birth"), people.get_values("birth_uncertainty"))
    end = np.nan_to_num(people.get_values("end"), nan=end_day)
    half_width = compute_age_tolerance(people.age) / 2 * DAYS_PER_YEAR
    return Dates(end - people.age * DAYS_PER_YEAR - half_width, half_width)


def _find_stated_entry(people: Demographics, birth: Dates) -> _Entry | None:
    """Return the entry in the table of people, or None if it has none. An age precedes a date."""
    age = people.get_values("entry_age")
    entry = _Entry(age, age > people.age + compute_age_tolerance(people.age))
    if "entry" in people.rows.columns:
        from_dates = _convert_entry_dates(people, birth, people.get_values("entry"))
        entry = _Entry(*map(np.where, [np.isnan(age)] * 2, from_dates, entry))
    return None if np.isnan(entry.age).all() else entry


def _convert_entry_dates(people: Demographics, birth: Dates, entry_days: FloatArray) -> _Entry:
    age_in_days = entry_days - birth.days
    age = (age_in_days / DAYS_PER_YEAR).round(2)
    age[age_in_days <= _MAX_NEWBORN_DAYS + birth.uncertainty] = 0
    max_exit_age = people.age + compute_age_tolerance(people.age)
    max_exit_days = birth.days + birth.uncertainty + max_exit_age * DAYS_PER_YEAR
    end_days = people.get_values("end")
    return _Entry(age, entry_days > np.where(np.isnan(end_days), max_exit_days, end_days))


def _validate_entry(cohort: Cohort, entry: _Entry) -> Cohort:
    """Set `entry_age`, and exclude the people who exit before entry.

    A person whose entry is missing enters at the exit, so that no time is at risk.
    """
    notes = list(cohort.notes)
    entry_age = np.where(entry.age > cohort.age, cohort.age, entry.age)
    is_missing = np.isnan(entry_age)
    if missing_count := np.count_nonzero(is_missing):
        exit_age = np.nan_to_num(cohort.age, nan=np.nanmedian(entry_age))
        entry_age[is_missing] = exit_age[is_missing]
        notes.append(
            f"The age at entry is unknown for {missing_count:,} of the people, who have no time at "
            "risk. Their diagnoses count as prevalent."
        )
    if not entry.is_after_exit.any():
        return replace(cohort, entry_age=entry_age, notes=tuple(notes))
    if entry.is_after_exit.all():
        raise InputError(
            "Entry is after the end of follow-up for all people. Check the columns of entry, and "
            "`records_start`."
        )

    died = np.zeros(len(cohort), bool) if cohort.died is None else cohort.died
    is_dead = died[entry.is_after_exit]
    if count := np.count_nonzero(~is_dead):
        notes.append(f"Excluded {count:,} of the people: entry is after the end of follow-up.")
    if count := np.count_nonzero(is_dead):
        notes.append(f"Excluded {count:,} of the people: death is before entry.")
    cohort = replace(cohort, entry_age=entry_age, notes=tuple(notes))
    reasons = np.where(is_dead, DEATH_BEFORE_ENTRY, ENTRY_AFTER_END)
    return exclude_people(cohort, entry.is_after_exit, reasons)
