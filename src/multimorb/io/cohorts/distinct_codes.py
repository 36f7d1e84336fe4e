"""Identification of a column's distinct codes: their systems, spellings and OMOP concepts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from multimorb.base.formatting import format_list
from multimorb.io.cohorts import icd9
from multimorb.io.cohorts.code_inference import (
    ClassifiedCode,
    classify_column,
    infer_systems,
)
from multimorb.io.cohorts.code_systems import (
    CodeSystem,
    normalise_phecode,
    normalise_read_code,
    restore_identifier,
)
from multimorb.io.cohorts.vocabulary import ConceptSubset, normalise_concept_ids
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import normalise_whitespace

#: The columns that identify a distinct code. Each is optional. `system` is a declared
#: `CodeSystem`, the concepts are OMOP's IDs, and a `reason` excludes the code.
CODE_KEY_COLUMNS = ("code", "system", "source_concept", "standard_concept", "reason")

# Reasons to exclude a row. Each completes the sentence "Excluded 3 rows: ".
NO_CODE = "there is no code."
DAMAGED_CODE = "the code has lost digits, as in a spreadsheet. Export the codes as text."

#: Punctuation alone, or a negative number.
_NON_CODE = re.compile(r"[\W_]*|-\d+(\.0)?")


class DistinctCode(NamedTuple):
    """A distinct code of a column.

    Attributes
    ----------
    text
        The code as written or, if it has a source concept, that concept's code.
    system
        The declared or inferred system, or None if it is ambiguous.
    code
        The standard spelling in `system`, which has no dot in ICD.
    row_count
        Number of rows with the code.
    reason
        The reason to exclude the code whatever the map, or None.
    concept_ids
        The IDs of the standard concepts, and then of the source concept.
    source_value
        The code as written.
    """

    text: str
    system: CodeSystem | None
    code: str
    row_count: int = 0
    reason: str | None = None
    concept_ids: Sequence[str] = ()
    source_value: str = ""


def normalise_keys(keys: pl.DataFrame) -> pl.DataFrame:
    """Add the missing `CODE_KEY_COLUMNS`, and give a `reason` to empty and damaged codes."""
    missing_names = [name for name in CODE_KEY_COLUMNS if name not in keys.columns]
    keys = keys.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_names)
    keys = keys.with_columns(
        normalise_concept_ids(keys[name]) for name in ("source_concept", "standard_concept")
    )
    texts = []
    reasons = []
    has_concepts = keys["source_concept"].is_not_null() | keys["standard_concept"].is_not_null()
    for text, has_concept in zip(
        normalise_whitespace(keys["code"].fill_null("")), has_concepts, strict=True
    ):
        is_empty = text.lower() in MISSING_VALUES or _NON_CODE.fullmatch(text)
        restored_text = "" if is_empty else restore_identifier(text)
        reason = DAMAGED_CODE if restored_text is None else NO_CODE
        texts.append(restored_text or ("" if has_concept else text))
        reasons.append(None if restored_text or has_concept else reason)
    return keys.with_columns(
        pl.col("reason").fill_null(pl.Series(reasons, dtype=pl.String)),
        code=pl.Series(texts, dtype=pl.String),
    )


def identify_codes(
    keys: pl.DataFrame, subset: ConceptSubset, code_system: str | None
) -> tuple[list[DistinctCode], list[str]]:
    """Return the system, the standard spelling and the concepts of each key, and warnings."""
    source_values = keys["code"]
    source_concepts = [subset.concepts.get(concept_id) for concept_id in keys["source_concept"]]
    concept_codes = [concept and concept.code for concept in source_concepts]
    concept_systems = [concept and concept.system.value for concept in source_concepts]
    keys = keys.with_columns(
        code=pl.Series(concept_codes, dtype=pl.String).fill_null(source_values),
        system=pl.Series(concept_systems, dtype=pl.String).fill_null(keys["system"]),
    )
    # An excluded key is no evidence of the systems of the others.
    classified = classify_column(
        keys.with_columns(pl.when(pl.col("reason").is_null()).then("code").otherwise(pl.lit("")))
    )
    systems = infer_systems(classified, code_system)
    icd9_codes = [
        item.code for item, system in zip(classified, systems, strict=True) if system == "icd9"
    ]
    restored_codes, ambiguous_codes = icd9.restore_zeros(icd9_codes) if icd9_codes else ([], set())
    normalised_icd9_codes = dict(zip(icd9_codes, restored_codes, strict=True))

    codes = []
    missing_concept_count = 0
    rows = zip(keys.iter_rows(named=True), source_values, classified, systems, strict=True)
    for key, source_value, item, system in rows:
        standard_code = format_standard_code(key["code"], item, system)
        if system == CodeSystem.ICD9:
            standard_code = normalised_icd9_codes[item.code]
        source_id = key["source_concept"]
        if source_id is not None and source_id not in subset.concepts:
            missing_concept_count += item.row_count
            source_id = source_id if source_id in subset.standard_ids else None
        source_id = source_id or subset.ids.get((system, standard_code))
        standard_ids = subset.standard_ids.get(source_id or "", ())
        concept_ids = [key["standard_concept"], *standard_ids, source_id]
        codes.append(
            DistinctCode(
                text=key["code"],
                system=system,
                code=standard_code,
                row_count=item.row_count,
                reason=key["reason"],
                concept_ids=list(dict.fromkeys(filter(None, concept_ids))),
                source_value=source_value,
            )
        )

    warnings = []
    if missing_concept_count:
        warnings.append(
            f"The table concept lacks the source concepts of {missing_concept_count:,} rows, so "
            "their source values or standard concepts were read instead."
        )
    if ambiguous_codes:
        warnings.append(
            "The ICD-9 codes have lost their leading zeros, which were restored. These codes are "
            "valid with and without a zero, and were read as written: "
            f"{format_list(sorted(ambiguous_codes))}. Export the codes as text."
        )
    return codes, warnings


def format_standard_code(text: str, classified: ClassifiedCode, system: CodeSystem | None) -> str:
    """Return the standard spelling of a code in `system`."""
    if system == CodeSystem.ICD10:
        return classified.code.replace(".", "") if classified.category else ""
    if system == CodeSystem.ICD9:
        return icd9.remove_dot(classified.code)
    if system == CodeSystem.READ:
        return normalise_read_code(text)
    if system == CodeSystem.PHECODE:
        return normalise_phecode(text) or text
    return text
