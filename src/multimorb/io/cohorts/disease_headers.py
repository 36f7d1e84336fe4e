"""The header `CODE [disease: NAME]`, which marks a wide table's column as a disease of any code."""

import re
from collections.abc import Iterable

from multimorb.data import icd10
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.code_systems import find_categories

#: A letter and digits, such as D1, which names a disease even beside ICD-10 codes.
NUMBERED_DISEASE = re.compile(r"[A-Za-z]\d+")
_MARKED_HEADER = re.compile(r"(?P<code>.+?)\s*\[disease(?::\s*(?P<name>.*))?\]\s*", re.I)
#: The IDs of UK Biobank's first occurrences, which a SNOMED CT identifier can equal.
_FIRST_OCCURRENCE_ID = re.compile(r"13[0-2]\d{3}")


def parse_marked_code(header: str) -> str | None:
    """Return the code in a marked header, or None for any other header."""
    match = _MARKED_HEADER.fullmatch(header)
    return match["code"].strip() if match else None


def parse_marked_names(headers: Iterable[str]) -> dict[str, str]:
    """Return the names in marked headers. A marked code such as G20 is not the ICD-10 category."""
    matches = filter(None, map(_MARKED_HEADER.fullmatch, headers))
    names = {match["code"].strip(): match["name"] for match in matches}
    return {code: name or code for code, name in names.items() if name or icd10.is_category(code)}


def format_marked_headers(cohort: Cohort) -> dict[str, str]:
    """Return the header of each disease that is not ICD-10, or none if plain codes suffice.

    Plain codes suffice if they have no names, and the table is read back with the same diseases.
    """
    categories = find_categories(cohort.diseases, None)
    other_codes = [
        code
        for code in cohort.diseases
        if categories.get(code) != code or cohort.names.get(code) == code
    ]
    has_categories = len(cohort.diseases) - len(other_codes) >= 2
    has_other_columns = not {"Sex", "Income"}.issuperset(cohort.covariates.columns)

    def is_mark_required(code: str) -> bool:
        if code in cohort.names or code in categories or _FIRST_OCCURRENCE_ID.fullmatch(code):
            return True
        if normalise_name(code) in (*column_aliases.DEMOGRAPHIC, *column_aliases.CODE):
            return True
        return (has_categories or has_other_columns) and not NUMBERED_DISEASE.fullmatch(code)

    if not any(map(is_mark_required, other_codes)):
        return {}
    return {code: _format_header(code, cohort.names.get(code, code)) for code in other_codes}


def _format_header(code: str, name: str) -> str:
    return f"{code} [disease]" if name == code else f"{code} [disease: {' '.join(name.split())}]"
