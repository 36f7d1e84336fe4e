"""A cohort's health records, as each person's age at the first onset of each disease."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import SourceFile
from multimorb.data import icd10
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.data.washout import Washout, WashoutFit, format_washout_warnings

#: The maximum valid age, in years.
MAX_AGE = 130
#: The values of the covariate Sex.
FEMALE = "1"
MALE = "2"
UNUSABLE_RECORD_SCHEMA = {"id": pl.String, "disease": pl.String, "reason": pl.String}
UNMAPPED_CODE_SCHEMA = {
    "code": pl.String,
    "system": pl.String,
    "name": pl.String,
    "reason": pl.String,
    "n_records": pl.Int64,
    "n_people": pl.Int64,
}


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Ages at first onset, stored as a sparse matrix of people by diseases.

    Memory use is proportional to the number of diagnoses. Create one with `multimorb.read_cohort`.

    Attributes
    ----------
    ids : polars.Series
        Identifier of each person.
    age : ndarray of shape (n_people,)
        Age in years at the end of follow-up, or NaN if unknown.
    covariates : polars.DataFrame
        Text columns, such as Sex ("1" is female, "2" male) and Income, with null where missing.
    diseases : tuple of str
        Disease codes.
    starts : ndarray of shape (n_diseases + 1,)
        Offsets: disease d occupies `starts[d]:starts[d + 1]` of `people` and `onsets`.
    people : ndarray of shape (n_onsets,)
        Row index of each case, in ascending order within a disease.
    onsets : ndarray of shape (n_onsets,)
        Age in years at each first onset.
    unusable : polars.DataFrame
        The excluded records, with columns `id`, `disease` and `reason`. A row without a disease is
        an excluded person.
    notes : tuple of str
        Warnings from reading the input files.
    names : mapping of str to str
        Disease names from the user or from the input, by code.
    sources : tuple of SourceFile
        Names and checksums of the input files.
    birth_year : ndarray of shape (n_people,) or None
        Year of birth, with NaN where missing, or None if the input has none.
    entry_age : ndarray of shape (n_people,) or None
        Age in years from which a person's diagnoses were recorded, or None if all records begin at
        birth. It is never NaN.
    died : ndarray of shape (n_people,) or None
        Whether follow-up ended in death, or None if the input does not record deaths.
    entry_basis : str or None
        How `entry_age` was derived, such as "Records were inferred to begin in 1997", or None if
        the input states each person's entry.
    fixed_washout : Washout or None
        The value of `washout`, or None to estimate it from these records.
    unmapped_codes : polars.DataFrame
        The input's codes that gave no disease, by descending frequency: `code`, its `system` and
        `name` if known, `reason`, `n_records` and `n_people`.
    """

    ids: pl.Series
    age: FloatArray
    covariates: pl.DataFrame
    diseases: tuple[str, ...]
    starts: IntArray
    people: NDArray[np.int32]
    onsets: FloatArray
    unusable: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=UNUSABLE_RECORD_SCHEMA)
    )
    notes: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    sources: tuple[SourceFile, ...] = ()
    birth_year: FloatArray | None = None
    entry_age: FloatArray | None = None
    died: BoolArray | None = None
    entry_basis: str | None = None
    fixed_washout: Washout | None = None
    unmapped_codes: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=UNMAPPED_CODE_SCHEMA)
    )

    def __post_init__(self) -> None:
        lengths = {len(self.ids), len(self.age), *map(len, self.covariates)}
        if len(lengths) > 1:
            raise InputError(
                "`ids`, `age` and `covariates` must have the same length, not "
                f"{format_list(sorted(lengths))}."
            )
        if len(self.starts) != len(self.diseases) + 1:
            raise InputError(
                f"`starts` must have length {len(self.diseases) + 1:,}, one more than the number "
                f"of diseases, not {len(self.starts):,}."
            )

    @classmethod
    def from_cases(
        cls,
        ids: pl.Series,
        age: FloatArray,
        covariates: pl.DataFrame,
        cases: Mapping[str, tuple[NDArray[np.integer], FloatArray]],
    ) -> Self:
        """Build a cohort. `cases` maps each disease to its ascending rows and their onset ages."""
        diseases = tuple(sorted(cases))
        case_rows = [cases[disease][0] for disease in diseases]
        case_onsets = [cases[disease][1] for disease in diseases]
        return cls(
            ids=ids.alias("id"),
            age=age,
            covariates=covariates,
            diseases=diseases,
            starts=np.cumsum([0, *map(len, case_rows)]),
            people=np.concatenate([np.zeros(0, int), *case_rows], dtype=np.int32),
            onsets=np.concatenate([np.zeros(0), *case_onsets]),
        )

    def __len__(self) -> int:
        return len(self.age)

    def __repr__(self) -> str:
        return f"Cohort({len(self):,} people, {len(self.diseases):,} diseases)"

    @property
    def has_late_entry(self) -> bool:
        """Whether any person's records begin after birth."""
        return self.entry_age is not None and bool(self.entry_age.any())

    @cached_property
    def washout(self) -> Washout:
        """The period after a late entry in which a first record may be of an older diagnosis."""
        if self.entry_age is None or not self.has_late_entry:
            return Washout(0.0)
        if self.fixed_washout is not None:
            return self.fixed_washout
        return WashoutFit.from_records(self.entry_age, self.age, self.people, self.onsets).washout

    @cached_property
    def risk_start(self) -> FloatArray:
        """The age at which each person's time at risk starts: 0, or a late entry plus the washout.

        The time at risk is (`risk_start`, `age`], and may be empty. After a late entry, an onset
        at or before `risk_start` is prevalent: the person has the disease, but its date is unknown.
        """
        if self.entry_age is None:
            return np.zeros(len(self))
        return np.where(self.entry_age > 0, self.entry_age + self.washout.years, 0.0)

    def get_cases(self, disease: str) -> tuple[NDArray[np.int32], FloatArray]:
        """Return the row indices of the cases of `disease`, and their ages at onset."""
        index = self.diseases.index(disease)
        entries = slice(self.starts[index], self.starts[index + 1])
        return self.people[entries], self.onsets[entries]

    def find_disease(self, disease: str) -> str:
        """Return the cohort's code that matches `disease`, ignoring case and separators."""
        return self.diseases[find_by_name(disease.strip(), self.diseases, "disease in the cohort")]

    def get_disease_names(self, diseases: Sequence[str]) -> list[str | None]:
        """Return the user-supplied or ICD-10 name of each of `diseases`, or None if it has none."""
        return icd10.get_disease_names(diseases, self.names)

    def compute_checksum(self) -> str:
        """Return a digest of the case counts, which identifies the cohort but no individual."""
        case_counts = sorted(zip(self.diseases, np.diff(self.starts).tolist(), strict=True))
        return hashlib.sha256(repr([len(self), *case_counts]).encode()).hexdigest()[:16]

    def format_warnings(self) -> list[str]:
        """Return a summary of the excluded records, followed by the reader's warnings."""
        notes = list(self.notes)
        if self.entry_age is not None and self.has_late_entry:
            notes += format_washout_warnings(self.washout, self.entry_age, self.age)
        records = self.unusable.drop_nulls("disease")
        if records.is_empty():
            return notes
        counts = records["reason"].value_counts().sort("count", "reason", descending=True)
        reasons = format_list(
            (f"{reason} ({count:,})" for reason, count in counts.iter_rows()), max_items=12
        )
        n_records = format_count(len(records), "unusable record")
        return [f"Excluded {n_records}: {reasons}.", *notes]

    def filter(self, mask: BoolArray) -> Self:
        """Return the cohort of the people for whom `mask` is true."""
        mask = np.asarray(mask, bool)
        onset_mask = mask[self.people]
        new_rows = np.cumsum(mask, dtype=np.int32) - 1
        return replace(
            self,
            ids=self.ids.filter(mask),
            age=self.age[mask],
            covariates=self.covariates.filter(mask) if self.covariates.width else self.covariates,
            starts=np.searchsorted(np.flatnonzero(onset_mask), self.starts),
            people=new_rows[self.people[onset_mask]],
            onsets=self.onsets[onset_mask],
            sources=(),
            birth_year=None if self.birth_year is None else self.birth_year[mask],
            entry_age=None if self.entry_age is None else self.entry_age[mask],
            died=None if self.died is None else self.died[mask],
            fixed_washout=self.washout,
        )

    def truncate(self, age: float | FloatArray) -> Self:
        """Return the cohort as it was known at `age`, which is one age or one for each person.

        Later diagnoses and deaths are removed. A person who entered later has `age` < `entry_age`.
        """
        limit = np.broadcast_to(age, len(self))
        onset_mask = self.onsets <= limit[self.people]
        return replace(
            self,
            age=np.minimum(self.age, limit),
            starts=np.searchsorted(np.flatnonzero(onset_mask), self.starts),
            people=self.people[onset_mask],
            onsets=self.onsets[onset_mask],
            sources=(),
            died=None if self.died is None else self.died & (self.age <= limit),
            fixed_washout=self.washout,
        )

    def table(
        self, diseases: Sequence[str] | None = None, rows: slice = slice(None)
    ) -> pl.DataFrame:
        """Return `rows` of the wide table: id, Age, the covariates and the onsets of `diseases`.

        The columns birth_year, entry_age and died precede the onsets if the cohort has them, as
        does washout_years if the washout was specified.
        """
        start, stop, _ = rows.indices(len(self))
        columns = [self.ids[rows], pl.Series("Age", self.age[rows], nan_to_null=True)]
        follow_up = self._build_follow_up_columns(rows)
        columns += [
            column[rows]
            for column in self.covariates
            if normalise_name(column.name) not in follow_up
        ]
        columns += [column.alias(name) for name, column in follow_up.items()]
        for disease in self.diseases if diseases is None else diseases:
            case_rows, onsets = self.get_cases(disease)
            entries = slice(*np.searchsorted(case_rows, np.array([start, stop], case_rows.dtype)))
            ages = np.full(stop - start, np.nan)
            ages[case_rows[entries] - start] = onsets[entries]
            columns.append(pl.Series(disease, ages, nan_to_null=True))
        return pl.DataFrame(columns)

    def _build_follow_up_columns(self, rows: slice) -> dict[str, pl.Series]:
        columns = {}
        if self.birth_year is not None:
            columns["birth_year"] = pl.Series(self.birth_year[rows], nan_to_null=True).cast(
                pl.Int32
            )
        if self.entry_age is not None:
            columns["entry_age"] = pl.Series(self.entry_age[rows])
            if self.fixed_washout and not self.fixed_washout.is_estimated and self.has_late_entry:
                years = float(self.fixed_washout.years)
                columns["washout_years"] = pl.Series(np.full(len(columns["entry_age"]), years))
        if self.died is not None and "died" not in self.diseases:
            columns["died"] = pl.Series(self.died[rows]).cast(pl.Int8)
        return columns
