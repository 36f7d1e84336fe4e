"""Inference of the system of each code from its syntax, its validity and the rest of its column."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from multimorb.io.cohorts import icd9
from multimorb.io.cohorts.code_systems import (
    ICD_SYSTEMS,
    MAX_COLUMN_TYPO_FRACTION,
    MAX_TYPO_FRACTION,
    SNOMED_ID,
    CodeSyntax,
    CodeSystem,
    classify_codes,
    is_ambiguous,
    normalise_phecode,
)

_NUMERIC_ICD9 = re.compile(r"\d{1,3}\.\d{1,2}|\d{1,5}|\d{3}(\.?\d{1,2})?[A-X]", re.ASCII)
#: Spellings that ICD-9 has and phecodes do not: 4019, 25000 and 250.00.
_ICD9_NOTATION = re.compile(r"[02-9]\d{3}|\d{5}|\d+\.\d0|\d.*[A-X]")
#: A column shows a property of its codes, such as their validity, from this many distinct codes.
_MIN_EVIDENCE_COUNT = 20
#: The fraction of distinct numeric codes that must be valid in ICD-9-CM, in a column with and
#: without other ICD codes. About two thirds of phecodes are.
_MIN_VALID_FRACTION_BESIDE_ICD = 0.5
_MIN_VALID_FRACTION = 0.85
#: The syntaxes that ICD-9 does not have.
_ICD10_SYNTAXES = (CodeSyntax.ICD10, CodeSyntax.SHORT, CodeSyntax.LONG)


class ClassifiedCode(NamedTuple):
    """A distinct code of a column.

    Attributes
    ----------
    code, category, syntax
        As from `classify_codes`.
    declared_system
        The system that a version column, a header or a vocabulary declares, or None.
    row_count
        Number of rows with the code.
    """

    code: str
    category: str | None
    syntax: str | None
    declared_system: str | None
    row_count: int

    @property
    def is_numeric(self) -> bool:
        """Whether the code has the syntax of an ICD-9 number, which may have lost zeros."""
        return bool(_NUMERIC_ICD9.fullmatch(self.code))


def classify_column(codes: pl.DataFrame) -> list[ClassifiedCode]:
    """Classify a table of distinct `code` and declared `system`, with their `row_count`."""
    classified = classify_codes(codes["code"]).with_columns(codes["system"], codes["row_count"])
    return list(map(ClassifiedCode._make, classified.iter_rows()))


def find_possible_systems(code: ClassifiedCode) -> list[CodeSystem]:
    """Return every system that `infer_systems` can infer for `code`, whatever its column."""
    if code.declared_system:
        return [CodeSystem(code.declared_system)]
    systems = [CodeSystem.CUSTOM, CodeSystem.READ]
    if code.category:
        systems.append(CodeSystem.ICD10)
    if code.is_numeric or code.syntax in (CodeSyntax.ICD9, CodeSyntax.SHARED):
        systems.append(CodeSystem.ICD9)
    if normalise_phecode(code.code):
        systems.append(CodeSystem.PHECODE)
    if SNOMED_ID.fullmatch(code.code):
        systems.append(CodeSystem.SNOMED)
    return systems


def infer_systems(
    codes: Sequence[ClassifiedCode], code_system: str | None
) -> list[CodeSystem | None]:
    """Return the system of each of a column's distinct `codes`, or None if it is ambiguous.

    The user's `code_system` applies to the codes that have its syntax and no declared system.
    """
    column = _ColumnEvidence(codes)
    systems: list[CodeSystem | None] = []
    for code in codes:
        if code.declared_system:
            systems.append(CodeSystem(code.declared_system))
        elif code_system and code_system in find_possible_systems(code):
            systems.append(CodeSystem(code_system))
        else:
            systems.append(column.infer_system(code))
    return systems


@dataclass
class _ColumnEvidence:
    """What the distinct `codes` of a column show about their systems.

    Each property is computed on first use, so a column of ICD-10 codes loads no table of ICD-9.
    """

    codes: Sequence[ClassifiedCode]

    def infer_system(self, code: ClassifiedCode) -> CodeSystem | None:
        """Return the system of a code that has no declared one, or None if it is ambiguous."""
        if code.syntax == CodeSyntax.READ:
            return CodeSystem.READ
        if code.category is None:
            return self._infer_non_icd10_system(code)
        if code.syntax == CodeSyntax.ICD9:
            return None if self._are_icd9_codes_typos else CodeSystem.ICD9
        if not is_ambiguous(
            CodeSyntax(code.syntax or ""), self._row_counts[code.code], self._totals
        ):
            return CodeSystem.ICD10
        if self._is_read_column:
            return CodeSystem.READ if "." not in code.code[:4] else None
        if code.syntax == CodeSyntax.SHARED:
            return self._infer_version(code.code)
        if code.syntax == CodeSyntax.PREFIX and self._has_complete_icd9:
            return CodeSystem.ICD10 if self._icd10_row_count else None
        return None

    def _infer_non_icd10_system(self, code: ClassifiedCode) -> CodeSystem:
        if self._is_read_column and len(code.code) in (5, 7):
            return CodeSystem.READ
        if code.is_numeric or normalise_phecode(code.code):
            system = self._numeric_system
            is_placeholder = system == CodeSystem.ICD9 and not code.code.strip("09.")
            if not is_placeholder and system in find_possible_systems(code):
                return system
        elif code.syntax == CodeSyntax.ICD9:
            return CodeSystem.ICD9
        return CodeSystem.SNOMED if SNOMED_ID.fullmatch(code.code) else CodeSystem.CUSTOM

    def _infer_version(self, code: str) -> CodeSystem | None:
        """Return the only ICD version in which an E or V code can occur in this column, or None."""
        is_icd9_column = self._numeric_system == CodeSystem.ICD9 or self._icd9_letter_row_count
        icd10_limit = min(
            MAX_TYPO_FRACTION * self._row_counts[code],
            MAX_COLUMN_TYPO_FRACTION * self._totals[CodeSyntax.ICD9],
        )
        if is_icd9_column and self._icd10_row_count <= icd10_limit:
            return CodeSystem.ICD9
        code = icd9.remove_dot(code)
        is_icd9 = icd9.is_complete(code) if self._has_complete_icd9 else icd9.is_valid(code)
        is_icd10 = _is_valid_icd10(code)
        if is_icd10 and self._has_complete_icd10:
            is_icd10 = code in icd9.load_icd10cm_codes()
        if is_icd9 == is_icd10 or (is_icd10 and not self._icd10_row_count):
            return None
        return CodeSystem.ICD9 if is_icd9 else CodeSystem.ICD10

    @cached_property
    def _undeclared_codes(self) -> list[ClassifiedCode]:
        return [code for code in self.codes if not code.declared_system]

    @cached_property
    def _row_counts(self) -> Counter[str]:
        """The number of undeclared rows of each code, over all its spellings."""
        counts: Counter[str] = Counter()
        for code in self._undeclared_codes:
            counts[code.code] += code.row_count
        return counts

    @cached_property
    def _icd10_row_count(self) -> int:
        """The number of undeclared rows that may be ICD-10, and cannot be ICD-9."""
        codes = self._undeclared_codes
        return sum(code.row_count for code in codes if code.syntax in _ICD10_SYNTAXES)

    @cached_property
    def _icd9_letter_row_count(self) -> int:
        """The number of rows that are declared ICD-9, or have an E or V code of ICD-9 alone."""
        row_count = sum(
            code.row_count
            for code in self.codes
            if code.declared_system == CodeSystem.ICD9
            or (not code.declared_system and code.syntax == CodeSyntax.ICD9 and not code.is_numeric)
        )
        return row_count + self._external_cause_row_count

    @cached_property
    def _external_cause_row_count(self) -> int:
        """The number of rows such as E8782, unless they are few enough to be a national ICD-10."""
        codes = [
            code
            for code in self._undeclared_codes
            if code.syntax == CodeSyntax.SHARED and re.fullmatch(r"E\d{4}", code.code)
        ]
        limit = MAX_COLUMN_TYPO_FRACTION * self._icd10_row_count
        if sum(code.row_count for code in codes) <= limit:
            return 0
        row_count = sum(
            code.row_count
            for code in codes
            if icd9.is_complete(code.code) and not _is_valid_icd10(code.code)
        )
        return row_count if row_count > limit else 0

    @cached_property
    def _are_icd9_codes_typos(self) -> bool:
        """Whether the only signs of ICD-9 are a few E and V codes among many of ICD-10."""
        return (
            self._totals[CodeSyntax.ICD9] <= MAX_COLUMN_TYPO_FRACTION * self._icd10_row_count
            and self._numeric_system != CodeSystem.ICD9
        )

    @cached_property
    def _totals(self) -> Counter[str]:
        """The number of rows of each syntax. Declared rows count only as signs of ICD-9 or Read."""
        totals: Counter[str] = Counter({CodeSyntax.ICD9: self._external_cause_row_count})
        for code in self.codes:
            if not code.declared_system:
                totals[code.syntax or ""] += code.row_count
            elif code.declared_system != CodeSystem.ICD10:
                if code.syntax in (CodeSyntax.ICD9, CodeSyntax.SHARED):
                    totals[CodeSyntax.ICD9] += code.row_count
                elif code.syntax == CodeSyntax.READ:
                    totals[CodeSyntax.READ] += code.row_count
        return totals

    @cached_property
    def _is_read_column(self) -> bool:
        """Whether most codes can only be Read, and next to none can only be ICD."""
        counts: Counter[str | None] = Counter()
        for code in self._undeclared_codes:
            counts[code.syntax] += code.row_count
        read_count = counts[CodeSyntax.READ]
        icd10_count = counts[CodeSyntax.ICD10] + counts[CodeSyntax.SHORT]
        return 2 * read_count > counts.total() and icd10_count <= MAX_TYPO_FRACTION * read_count

    @cached_property
    def _numeric_codes(self) -> set[str]:
        codes = self._undeclared_codes
        return {code.code for code in codes if code.is_numeric and code.code.strip("09.")}

    @cached_property
    def _numeric_system(self) -> CodeSystem:
        """The system of the codes that are numbers: ICD-9, phecodes, or a custom numbering."""
        if self._numeric_codes and self._are_numbers_icd9():
            return CodeSystem.ICD9
        has_dots = any("." in code for code in self._numeric_codes)
        is_phecode = has_dots and all(map(normalise_phecode, self._numeric_codes))
        return CodeSystem.PHECODE if is_phecode else CodeSystem.CUSTOM

    def _are_numbers_icd9(self) -> bool:
        numbers = self._numeric_codes
        # A short integer is valid with leading zeros, but so is any numbering of diseases from 1.
        valid_codes = [icd9.remove_dot(code) for code in numbers if len(code) >= 3]
        valid_codes = list(filter(icd9.is_valid, valid_codes))
        valid_fraction = len(valid_codes) / len(numbers)
        has_other_icd = self._icd10_row_count or self._icd9_letter_row_count
        if has_other_icd or any(code.declared_system in ICD_SYSTEMS for code in self.codes):
            row_count = sum(self._row_counts[code] for code in numbers)
            is_frequent = row_count > MAX_COLUMN_TYPO_FRACTION * self._icd10_row_count
            has_subdivision = any(len(code) > 3 for code in valid_codes)
            has_complete_code = any(map(icd9.is_complete, valid_codes))
            return valid_fraction >= _MIN_VALID_FRACTION_BESIDE_ICD and (
                is_frequent or has_subdivision or has_complete_code
            )
        if any(_ICD9_NOTATION.fullmatch(code) for code in numbers):
            valid_count = sum(map(icd9.is_valid, icd9.restore_zeros(list(numbers))[0]))
            return valid_count >= _MIN_VALID_FRACTION * len(numbers)
        if valid_fraction < _MIN_VALID_FRACTION:
            return False
        if len(numbers) >= _MIN_EVIDENCE_COUNT:
            return any(len(code) > 3 for code in valid_codes)
        return icd9.is_column_complete(valid_codes)

    @cached_property
    def _has_complete_icd9(self) -> bool:
        """Whether the column's ICD-9 codes are never truncated."""
        if len(self._numeric_codes) < _MIN_EVIDENCE_COUNT:
            return False
        return icd9.is_column_complete(icd9.restore_zeros(list(self._numeric_codes))[0])

    @cached_property
    def _has_complete_icd10(self) -> bool:
        """Whether the column's ICD-10 codes are ICD-10-CM, and never truncated."""
        codes = {
            code.code.replace(".", "")
            for code in self._undeclared_codes
            if code.syntax in _ICD10_SYNTAXES
        }
        return len(codes) >= _MIN_EVIDENCE_COUNT and icd9.is_icd10_column_complete(codes)


def _is_valid_icd10(code: str) -> bool:
    """Return whether a dotless E or V code is short enough for WHO, or starts one of ICD-10-CM."""
    return len(code) <= 4 or code in icd9.load_icd10cm_stems()
