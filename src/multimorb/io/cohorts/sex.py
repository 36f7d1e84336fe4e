"""Decoding a cohort's sex column, and checking the coding against sex-specific diseases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data import icd10
from multimorb.data.cohort import FEMALE, MALE, Cohort

#: The sex, `FEMALE` or `MALE`, of each value of a column.
SexCoding = Mapping[str, str]

ZERO_ONE_CODING: SexCoding = {"0": FEMALE, "1": MALE}
_ONE_TWO_CODING: SexCoding = {"1": FEMALE, "2": MALE}
#: Text labels, and OMOP's gender concepts.
_LABELS: SexCoding = {
    **dict.fromkeys(["f", "female", "woman", "women", "w", "8532"], FEMALE),
    **dict.fromkeys(["m", "male", "man", "men", "8507"], MALE),
}
_SEX_SPECIFIC = {FEMALE: icd10.FEMALE_SPECIFIC, MALE: icd10.MALE_SPECIFIC}
#: A coding is reversed if at least this fraction of the sex-specific diagnoses contradict it.
_REVERSED_FRACTION = 0.8
#: Contradictions are attributed to miscoded or transgender people below this count, unless that is
#: over `_MAX_EXCEPTION_FRACTION` of a cohort.
_MIN_CONTRADICTION_COUNT = 3
_MAX_EXCEPTION_FRACTION = 0.1
#: In a cohort of one sex, diseases of the other arise only from exceptions, up to this fraction.
_SINGLE_SEX_FRACTION = 0.01


@dataclass(frozen=True)
class SexColumn:
    """How a sex column was decoded.

    Attributes
    ----------
    coding
        The sex of each value that occurs in the column.
    is_user_defined
        Whether the coding is from `sex_coding`.
    """

    coding: SexCoding
    is_user_defined: bool

    @property
    def is_assumed(self) -> bool:
        """Whether the values are numbers that neither the user nor a standard defines."""
        return not self.is_user_defined and not self.coding.keys() <= _LABELS.keys()


def parse_sex_coding(
    value: str | Mapping[str, Any], normalise: Callable[[pl.Series], pl.Series]
) -> SexCoding:
    """Parse "male=1,female=2" or {"male": 1, "female": 2} into the sex of each code.

    `normalise` is the function that is applied to the values of the sex column.
    """
    if isinstance(value, Mapping):
        pairs = [(str(sex), str(code)) for sex, code in value.items()]
    else:
        pairs = [item.partition("=")[::2] for item in str(value).split(",")]
    codes = normalise(pl.Series([code for _, code in pairs], dtype=pl.String))
    sexes = [_LABELS.get(sex.strip().lower(), "") for sex, _ in pairs]
    coding = dict(zip(codes, sexes, strict=True))
    if len(codes) != 2 or codes.has_nulls() or set(coding.values()) != {FEMALE, MALE}:
        raise InputError(
            "`sex_coding` must give one code for each sex, such as male=1,female=2; "
            f"not {value!r}.",
            parameter="sex_coding",
        )
    return coding


def decode_sex(
    values: pl.Series, user_coding: SexCoding | None, format_coding: SexCoding | None
) -> tuple[pl.Series, SexColumn, list[str]]:
    """Return `FEMALE`, `MALE` or null for each of `values`, the coding applied, and warnings.

    `format_coding` is what the file's format defines. It is ignored if the column contains a 2.
    """
    observed = set(values.unique().drop_nulls())
    warnings = []
    if user_coding is not None:
        numeric_coding = user_coding
        if observed and observed.isdisjoint(user_coding):
            raise InputError(
                f"`sex_coding` has the codes {format_list(user_coding)}, but Sex contains "
                f"{format_list(value[:20] for value in sorted(observed))}.",
                parameter="sex_coding",
            )
    elif format_coding is not None and "2" not in observed:
        numeric_coding = format_coding
    elif "0" in observed and observed.isdisjoint({"2", *_LABELS}):
        numeric_coding = ZERO_ONE_CODING
        warnings.append("Read Sex as 0 for female and 1 for male. `sex_coding` overrides this.")
    else:
        numeric_coding = _ONE_TWO_CODING
    coding = {code: sex for code, sex in {**_LABELS, **numeric_coding}.items() if code in observed}
    sex = values.replace_strict(coding, default=None, return_dtype=pl.String)
    if unknown_count := sex.null_count() - values.null_count():
        warnings.append(
            f"Read {format_count(unknown_count, 'value')} of Sex as missing. `sex_coding` defines "
            "other codes for female and male."
        )
    return sex, SexColumn(coding, user_coding is not None), warnings


def check_sex_coding(cohort: Cohort, column: SexColumn, *, is_wide_table: bool) -> list[str]:
    """Raise `InputError` if sex-specific diseases contradict an assumed coding. Return warnings.

    Only the wide table defines 1 as female, so any other input warns if no disease confirms that.
    """
    sex = cohort.covariates["Sex"]
    is_sex = {code: (sex == code).fill_null(False).to_numpy() for code in (FEMALE, MALE)}
    is_consistent = np.zeros(len(cohort), bool)
    is_contradictory = np.zeros(len(cohort), bool)
    contradictions = {}
    for disease in cohort.diseases:
        for expected, opposite in (FEMALE, MALE), (MALE, FEMALE):
            if _SEX_SPECIFIC[expected].fullmatch(disease):
                rows, _ = cohort.get_cases(disease)
                is_consistent[rows] |= is_sex[expected][rows]
                is_contradictory[rows] |= is_sex[opposite][rows]
                if count := int(is_sex[opposite][rows].sum()):
                    contradictions[disease] = count
    contradiction_count = int(is_contradictory.sum())
    case_count = contradiction_count + int(is_consistent.sum())
    sex_counts = [int(mask.sum()) for mask in is_sex.values()]
    if _has_excess_contradictions(contradiction_count, sex_counts):
        if column.is_assumed and contradiction_count >= _REVERSED_FRACTION * case_count:
            diseases = sorted(contradictions, key=lambda disease: -contradictions[disease])
            message = _format_reversal(cohort, column.coding, diseases)
            raise InputError(message, parameter="sex_coding")
        if contradiction_count >= (1 - _REVERSED_FRACTION) * case_count:
            return [
                "Sex contradicts a sex-specific disease in "
                f"{format_count(contradiction_count, 'row')} of the table of people. Check "
                "`sex_coding`, and that all rows use one coding."
            ]
    is_one_two = column.is_assumed and column.coding.items() & _ONE_TWO_CODING.items()
    if is_one_two and not is_wide_table and 2 * contradiction_count >= case_count:
        return [
            "Read Sex as 1 for female and 2 for male, which no sex-specific disease confirms. "
            'Pass `sex_coding="male=1,female=2"` if 1 is male, as in PLINK.'
        ]
    return []


def _has_excess_contradictions(contradiction_count: int, sex_counts: Sequence[int]) -> bool:
    """Return whether miscoded or transgender people are too few to explain the contradictions."""
    total = sum(sex_counts)
    if max(min(sex_counts), contradiction_count) <= _SINGLE_SEX_FRACTION * total:
        return False
    return (
        contradiction_count >= _MIN_CONTRADICTION_COUNT
        or contradiction_count > _MAX_EXCEPTION_FRACTION * total
    )


def _format_reversal(cohort: Cohort, coding: SexCoding, diseases: Sequence[str]) -> str:
    is_zero_one = coding.items() & ZERO_ONE_CODING.items()
    female_code, male_code = ZERO_ONE_CODING if is_zero_one else _ONE_TWO_CODING
    labels = (
        f"{disease} ({name})" if name else disease
        for disease, name in zip(diseases, cohort.get_disease_names(diseases), strict=True)
    )
    return (
        f"Sex was read as {female_code} for female and {male_code} for male, but the cases of "
        "these sex-specific diseases then have the opposite sex: "
        f"{format_list(labels, max_items=5)}. Pass "
        f'`sex_coding="male={female_code},female={male_code}"` if the coding is the reverse.'
    )
