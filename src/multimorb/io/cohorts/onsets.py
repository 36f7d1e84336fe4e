"""Reduction of diagnosis records to first onsets, with the reason for each excluded record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.data.cohort import MAX_AGE, UNUSABLE_RECORD_SCHEMA, Cohort
from multimorb.io.cohorts.dates import DAYS_PER_YEAR, Dates
from multimorb.io.cohorts.demographics import Demographics, compute_age_tolerance
from multimorb.io.cohorts.sex import check_sex_coding

#: Indices into `EXCLUSION_REASONS`, one for each record.
ReasonCodes = NDArray[np.uint8]
_PersonIndices = NDArray[np.int32]

#: The values of `reason` in `Cohort.unusable`, by reason code.
EXCLUSION_REASONS = (
    "",
    "no date",
    "before birth",
    "after end of follow-up",
    "future placeholder",
    "no date of birth",
)
USABLE, NO_DATE, BEFORE_BIRTH, AFTER_END, PLACEHOLDER, NO_BIRTH = range(len(EXCLUSION_REASONS))
#: UK Biobank's placeholder for a date in the future, and the day from which any date is one.
_UKB_PLACEHOLDER_DAY = np.datetime64("2037-07-07").astype(float)
_MIN_PLACEHOLDER_DAY = np.datetime64("2099-01-01").astype(float)
_MIN_SHIFTED_BIRTH_DAY = np.datetime64("2000-01-01").astype(float)


def classify_onsets(onsets: FloatArray, end_ages: FloatArray) -> ReasonCodes:
    """Return the reason code of each age at onset, given the age at the end of follow-up."""
    reasons = np.zeros(len(onsets), np.uint8)
    suspect = np.flatnonzero(~(onsets <= end_ages))  # This includes NaN on either side.
    if len(suspect):
        tolerance = compute_age_tolerance(end_ages[suspect])
        max_onsets = np.fmin(end_ages[suspect] + tolerance, MAX_AGE)
        reasons[suspect[onsets[suspect] > max_onsets]] = AFTER_END
        reasons[suspect[np.isnan(onsets[suspect])]] = NO_DATE
    reasons[onsets < 0] = BEFORE_BIRTH
    return reasons


def compute_onset_ages(
    dates: Dates, birth: Dates, end_ages: FloatArray, end_days: FloatArray
) -> tuple[FloatArray, ReasonCodes]:
    """Return the age at each of `dates` in years, to two decimals, and its reason code.

    All arguments have one element for each record. `end_ages` and `end_days` are the end of
    follow-up. A partial date is usable if any day in its range is.
    """
    age_in_days = dates.days - birth.days
    onsets = (age_in_days / DAYS_PER_YEAR).round(2).clip(0) + 0.0  # Adding 0 turns -0.0 into 0.0.
    reasons = classify_onsets(onsets, end_ages)
    reasons[~np.isnan(end_days)] = USABLE  # An end date takes precedence over an age.
    reasons[dates.days - dates.uncertainty > end_days] = AFTER_END
    reasons[age_in_days + dates.uncertainty + birth.uncertainty < 0] = BEFORE_BIRTH
    reasons[np.isnan(birth.days)] = NO_BIRTH
    # De-identified records, such as MIMIC's, have all dates of a person shifted into the future.
    is_shifted = (birth.days >= _MIN_SHIFTED_BIRTH_DAY) & (dates.days <= end_days)
    is_future = (dates.days >= _MIN_PLACEHOLDER_DAY) & ~(is_shifted & (onsets <= MAX_AGE))
    is_placeholder = (dates.days == _UKB_PLACEHOLDER_DAY) | is_future
    reasons[is_placeholder] = PLACEHOLDER
    reasons[np.isnan(dates.days)] = NO_DATE
    return np.fmin(onsets, end_ages), reasons


@dataclass
class OnsetCollector:
    """An accumulator of diagnosis records over the chunks of a table.

    Attributes
    ----------
    cases
        For each disease, batches of usable records: person indices and ages at onset.
    unusable
        For each disease, batches of excluded records: person indices and reason codes.
    excluded_row_counts
        Number of rows that have no disease or no person, by reason.
    """

    cases: dict[str, list[tuple[_PersonIndices, FloatArray]]] = field(default_factory=dict)
    unusable: dict[str, list[tuple[_PersonIndices, ReasonCodes]]] = field(default_factory=dict)
    excluded_row_counts: Counter[str] = field(default_factory=Counter)

    def add_records(
        self, disease: str, rows: NDArray[np.integer], onsets: FloatArray, reasons: ReasonCodes
    ) -> None:
        """Add records of `disease` for the people with the indices `rows`."""
        rows = rows.astype(np.int32)
        if reasons.any():
            is_usable = reasons == USABLE
            self.unusable.setdefault(disease, []).append((rows[~is_usable], reasons[~is_usable]))
            rows = rows[is_usable]
            onsets = onsets[is_usable]
        self.cases.setdefault(disease, []).append((rows, onsets))

    def build_cohort(
        self,
        people: Demographics,
        warnings: Iterable[str] = (),
        recorded_diseases: Iterable[str] = (),
        *,
        is_wide_table: bool = False,
    ) -> Cohort:
        """Build a cohort from each person's earliest usable record of each disease.

        The `recorded_diseases` are included even if they have no case. This empties `cases`.
        """
        cases = dict.fromkeys(recorded_diseases, (np.zeros(0, np.int32), np.zeros(0)))
        for disease in list(self.cases):
            rows, onsets = _find_first_onsets(self.cases.pop(disease))
            if len(rows):
                cases[disease] = (rows, onsets)
        exclusion_warnings = [
            f"Excluded {format_count(row_count, 'row')}: {reason}"
            for reason, row_count in sorted(self.excluded_row_counts.items())
            if row_count
        ]
        cohort = replace(
            Cohort.from_cases(people.ids, people.age, people.covariates, cases),
            unusable=self._tabulate_unusable(people.ids),
            notes=(*exclusion_warnings, *people.warnings, *warnings),
        )
        if not cases:
            raise InputError(
                " ".join(["No record of a disease is usable.", *cohort.format_warnings()])
            )
        if people.sex_column is None:
            return cohort
        sex_warnings = check_sex_coding(cohort, people.sex_column, is_wide_table=is_wide_table)
        return replace(cohort, notes=(*cohort.notes, *sex_warnings))

    def _tabulate_unusable(self, ids: pl.Series) -> pl.DataFrame:
        frames = [pl.DataFrame(schema=UNUSABLE_RECORD_SCHEMA)]
        for disease, batches in sorted(self.unusable.items()):
            rows, reasons = map(np.concatenate, zip(*batches, strict=True))
            order = np.lexsort((reasons, rows))
            columns = {
                "id": ids[rows[order]],
                "disease": disease,
                "reason": pl.Series(EXCLUSION_REASONS)[reasons[order]],
            }
            frames.append(pl.DataFrame(columns))
        return pl.concat(frames)


def group_rows(labels: pl.Series) -> Iterator[tuple[str, NDArray[np.uint32]]]:
    """Yield each non-null value of `labels`, with its row indices."""
    groups = labels.to_frame("label").with_row_index().drop_nulls().group_by("label").all()
    indices = groups["index"].explode().to_numpy()
    ends = np.cumsum(groups["index"].list.len().to_numpy())
    return zip(groups["label"], np.split(indices, ends)[:-1], strict=True)


def _find_first_onsets(
    batches: Iterable[tuple[_PersonIndices, FloatArray]],
) -> tuple[_PersonIndices, FloatArray]:
    """Return the distinct person indices in ascending order, and the minimum onset of each."""
    rows, onsets = map(np.concatenate, zip(*batches, strict=True))
    if (rows[1:] > rows[:-1]).all():
        return rows, onsets
    order = np.argsort(rows)
    starts = np.flatnonzero(np.diff(rows[order], prepend=-1))
    return rows[order[starts]], np.minimum.reduceat(onsets[order], starts)
