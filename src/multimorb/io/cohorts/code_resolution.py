"""Resolution of a column's distinct codes to diseases, or to the reason why they have none."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from multimorb.base.formatting import format_count
from multimorb.data import icd10
from multimorb.data.name_matching import find_canonical_names
from multimorb.io.cohorts import icd9
from multimorb.io.cohorts.code_inference import (
    ClassifiedCode,
    classify_column,
    find_possible_systems,
)
from multimorb.io.cohorts.code_maps import CodeMap
from multimorb.io.cohorts.code_systems import (
    AMBIGUOUS_CODE,
    ICD_SYSTEMS,
    CodeSystem,
)
from multimorb.io.cohorts.distinct_codes import (
    DAMAGED_CODE,
    NO_CODE,
    DistinctCode,
    format_standard_code,
    identify_codes,
    normalise_keys,
)
from multimorb.io.cohorts.vocabulary import ConceptSubset, Vocabulary

# Reasons to exclude a row. Each completes the sentence "Excluded 3 rows: ".
NOT_IN_MAP = "the code is missing from `map`."
_NON_DIAGNOSIS = "the declared code system is of procedures, drugs or tests."
_NO_EQUIVALENT = "the ICD-9 code has no equivalent in ICD-10."
_NO_ICD10_CODE = "there is no ICD-10 code."
_SYSTEM_NOT_IN_MAP = "`map` has no code of the record's code system."
_REASON_BY_SYSTEM = {
    None: AMBIGUOUS_CODE,
    CodeSystem.ICD9: _NO_EQUIVALENT,
    CodeSystem.READ: "the code is Read, and has no ICD-10 category.",
    CodeSystem.SNOMED: "the code is SNOMED CT, and has no ICD-10 category.",
    CodeSystem.NON_DIAGNOSIS: _NON_DIAGNOSIS,
}
#: The reasons that lose a diagnosis which the user did not choose to omit.
LOSS_REASONS = frozenset(
    {*_REASON_BY_SYSTEM.values(), _NO_ICD10_CODE, DAMAGED_CODE, _SYSTEM_NOT_IN_MAP}
) - {_NON_DIAGNOSIS}

#: Other codes become diseases by default only if at most this fraction of the rows is ICD, and
#: they are at most this many.
_MAX_STRAY_ICD_FRACTION = 0.01
_MAX_DEFAULT_DISEASES = 5_000
#: OMOP concepts with no ICD-10 category become diseases if they exceed this fraction of the rows.
_MAX_STRAY_CONCEPT_FRACTION = 0.05
_PLACEHOLDER = re.compile(r"[0.]+|[9.]+")


class ResolvedCode(NamedTuple):
    """A distinct `code` with its `diseases` or else its `reason`, and its concept's `name`."""

    code: DistinctCode
    diseases: Sequence[str] = ()
    reason: str | None = None
    name: str | None = None


class Resolution(NamedTuple):
    """The outcome of each distinct code, the names of the diseases, and warnings."""

    codes: list[ResolvedCode]
    names: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class CodeResolver:
    """The rules that turn a column's codes into diseases.

    Attributes
    ----------
    code_map
        The user's map.
    code_system
        The user's declaration for the codes that have no declared system.
    vocabulary
        The OMOP vocabulary.
    keeps_other_codes
        Whether a column without ICD codes gives a disease for each code by default.
    """

    code_map: CodeMap | None = None
    code_system: str | None = None
    vocabulary: Vocabulary | None = None
    keeps_other_codes: bool = True

    def find_candidates(self, keys: pl.DataFrame) -> list[bool]:
        """Return whether each of the distinct `keys` can have a disease in any column."""
        keys = normalise_keys(keys.with_columns(row_count=0))
        has_code = keys["reason"].is_null().to_list()
        if self.code_map is None or self.vocabulary is not None:
            return has_code
        no_concepts = ConceptSubset()
        return [
            is_candidate
            and any(
                _find_map_diseases(self.code_map, code, no_concepts)
                for code in _iter_possible_codes(text, classified, self.code_map)
            )
            for is_candidate, text, classified in zip(
                has_code, keys["code"], classify_column(keys), strict=True
            )
        ]

    def resolve_codes(self, keys: pl.DataFrame) -> Resolution:
        """Resolve all the distinct `keys` of a column, which have a `row_count`."""
        keys = normalise_keys(keys)
        subset = ConceptSubset()
        if self.vocabulary is not None:
            concept_ids = {*keys["source_concept"], *keys["standard_concept"]} - {None}
            subset = self.vocabulary.read_subset(concept_ids, set(keys["code"]))
        codes, warnings = identify_codes(keys, subset, self.code_system)
        if self.code_map is not None:
            resolved = [_resolve_by_map(self.code_map, code, subset) for code in codes]
            return Resolution(resolved, dict(self.code_map.names), warnings)
        resolved = [_resolve_to_category(code, subset) for code in codes]
        warnings += _format_translation_warnings(resolved)
        retained = {
            index: _convert_to_disease(resolved[index].code, subset)
            for index in self._select_retained_codes(resolved)
        }
        retained = dict(zip(retained, _merge_aliases(list(retained.values())), strict=True))
        if retained and self.code_system in (None, *ICD_SYSTEMS):
            warnings.append(_format_retention_warning(list(retained.values())))
        # A code such as G20 that is not ICD-10 must not get the name of that category.
        names = {
            disease: item.name or disease
            for item in retained.values()
            for disease in item.diseases
            if item.name not in (None, disease) or icd10.is_category(disease)
        }
        return Resolution(
            [retained.get(i, item) for i, item in enumerate(resolved)], names, warnings
        )

    def _select_retained_codes(self, resolved: Sequence[ResolvedCode]) -> list[int]:
        """Return the indices of the codes that become diseases in their own right."""
        other_codes = {i: item.code for i, item in enumerate(resolved) if _can_be_disease(item)}
        row_counts: Counter[CodeSystem | None] = Counter()
        for item in resolved:
            if not item.code.reason:
                row_counts[item.code.system] += item.code.row_count
        is_other_column = (
            self.keeps_other_codes
            and self.code_system is None
            and sum(row_counts[system] for system in ICD_SYSTEMS)
            <= _MAX_STRAY_ICD_FRACTION * row_counts.total()
            and 2 * row_counts[None] < row_counts.total()
            and len({code.code for code in other_codes.values()}) <= _MAX_DEFAULT_DISEASES
        )
        if is_other_column or self.code_system == CodeSystem.CUSTOM:
            return list(other_codes)
        concept_row_count = sum(code.row_count for code in other_codes.values() if code.concept_ids)
        keeps_concepts = concept_row_count > _MAX_STRAY_CONCEPT_FRACTION * row_counts.total()
        return [
            index
            for index, code in other_codes.items()
            if code.system == self.code_system or (keeps_concepts and code.concept_ids)
        ]


def _iter_possible_codes(
    text: str, classified: ClassifiedCode, code_map: CodeMap
) -> Iterator[DistinctCode]:
    """Yield every system and spelling that the rest of its column can give a code."""
    systems = find_possible_systems(classified)
    if len(systems) > 1 and not code_map.has_system(CodeSystem.READ):
        systems.remove(CodeSystem.READ)  # It would match only the text, as the custom system does.
    for system in systems:
        standard_code = format_standard_code(text, classified, system)
        yield DistinctCode(text, system, standard_code)
        if system == CodeSystem.ICD9 and standard_code.isdigit():
            for restored in (f"0{standard_code}", f"00{standard_code}", f"{standard_code}0"):
                yield DistinctCode(text, system, restored)


def _find_icd10_codes(code: DistinctCode, subset: ConceptSubset) -> list[str]:
    """Return the dotless ICD-10 equivalents of `code`. Only a combination has several."""
    if code.system == CodeSystem.ICD10 and code.code:
        return [code.code]
    if code.system == CodeSystem.ICD9 and (target := icd9.translate_code(code.code)):
        return [target]
    return list(dict.fromkeys(filter(None, map(subset.icd10_codes.get, code.concept_ids))))


def _resolve_to_category(code: DistinctCode, subset: ConceptSubset) -> ResolvedCode:
    if code.reason:
        return ResolvedCode(code, reason=code.reason)
    if icd10_codes := _find_icd10_codes(code, subset):
        return ResolvedCode(code, list(dict.fromkeys(target[:3] for target in icd10_codes)))
    reason = _REASON_BY_SYSTEM.get(code.system, _NO_ICD10_CODE)
    if _PLACEHOLDER.fullmatch(code.text) and not code.concept_ids:
        reason = NO_CODE
    return ResolvedCode(code, reason=reason, name=_find_concept_name(code, subset))


def _resolve_by_map(code_map: CodeMap, code: DistinctCode, subset: ConceptSubset) -> ResolvedCode:
    if code.reason:
        return ResolvedCode(code, reason=code.reason)
    if diseases := _find_map_diseases(code_map, code, subset):
        return ResolvedCode(code, diseases)
    reason = NOT_IN_MAP
    if code.system is None:
        if any(
            code_map.find_diseases(code.text, system, code.text.upper().replace(".", ""))
            for system in ICD_SYSTEMS
        ):
            reason = AMBIGUOUS_CODE
    elif code.system in (*ICD_SYSTEMS, CodeSystem.READ, CodeSystem.SNOMED):
        is_translated = code_map.has_system(CodeSystem.ICD10) and _find_icd10_codes(code, subset)
        has_standard = code_map.has_system(CodeSystem.SNOMED) and code.concept_ids
        if not (code_map.has_system(code.system) or is_translated or has_standard):
            reason = _SYSTEM_NOT_IN_MAP
    return ResolvedCode(code, reason=reason, name=_find_concept_name(code, subset))


def _find_map_diseases(code_map: CodeMap, code: DistinctCode, subset: ConceptSubset) -> list[str]:
    """Match `code`, else its OMOP concepts, else its ICD-10 equivalents, to `code_map`."""
    if diseases := code_map.find_diseases(code.text, code.system, code.code):
        return diseases
    for alias, system in _list_concept_aliases(code, subset) if code.concept_ids else ():
        if diseases := code_map.find_diseases(alias, system, alias):
            return diseases
    # The map's own entries in a system take precedence over a translation from that system.
    if code.system is None or code_map.has_system(code.system):
        return []
    icd10_codes = _find_icd10_codes(code, subset)
    if code_map.has_icd10_diseases and not code_map.has_system(CodeSystem.ICD10):
        return list(dict.fromkeys(target[:3] for target in icd10_codes))
    matches = (code_map.find_diseases("", CodeSystem.ICD10, target) for target in icd10_codes)
    return list(dict.fromkeys(disease for diseases in matches for disease in diseases))


def _list_concept_aliases(
    code: DistinctCode, subset: ConceptSubset
) -> list[tuple[str, CodeSystem]]:
    """Return the source value of `code`, and the codes and the IDs of its concepts."""
    concepts = filter(None, map(subset.concepts.get, code.concept_ids))
    return [
        *([(code.source_value, CodeSystem.CUSTOM)] if code.source_value != code.text else []),
        *((concept.code, concept.system) for concept in concepts),
        *((concept_id, CodeSystem.SNOMED) for concept_id in code.concept_ids),
    ]


def _find_concept_name(code: DistinctCode, subset: ConceptSubset) -> str | None:
    concepts = filter(None, map(subset.concepts.get, reversed(code.concept_ids)))
    return next((concept.name for concept in concepts), None)


def _can_be_disease(item: ResolvedCode) -> bool:
    """Return whether a code is a diagnosis that is not ICD, and has no ICD-10 category."""
    is_other_system = item.code.system not in (None, *ICD_SYSTEMS, CodeSystem.NON_DIAGNOSIS)
    return is_other_system and not item.diseases and not item.code.reason


def _convert_to_disease(code: DistinctCode, subset: ConceptSubset) -> ResolvedCode:
    """Make a disease of the standard concept of `code`, else of its source concept or itself."""
    for concept in filter(None, map(subset.concepts.get, code.concept_ids)):
        return ResolvedCode(code, [concept.code], name=concept.name)
    return ResolvedCode(code, [code.code or f"OMOP{code.concept_ids[0]}"])


def _merge_aliases(resolved: Sequence[ResolvedCode]) -> list[ResolvedCode]:
    """Give diseases that differ only in case or separators the spelling with the most rows."""
    row_counts: Counter[str] = Counter()
    for item in resolved:
        row_counts[item.diseases[0]] += item.code.row_count
    canonical_names = find_canonical_names(row_counts)
    return [item._replace(diseases=[canonical_names[item.diseases[0]]]) for item in resolved]


def _format_translation_warnings(resolved: Sequence[ResolvedCode]) -> list[str]:
    """Count the rows that were translated to ICD-10 categories."""
    translated = [item.code for item in resolved if item.diseases and item.code.system != "icd10"]
    icd9_count = sum(code.row_count for code in translated if code.system == CodeSystem.ICD9)
    concept_count = sum(code.row_count for code in translated) - icd9_count
    warnings = []
    if icd9_count:
        warnings.append(
            f"Mapped {format_count(icd9_count, 'row')} from ICD-9 to ICD-10 categories with the "
            "General Equivalence Mappings."
        )
    if concept_count:
        warnings.append(
            f"Mapped {format_count(concept_count, 'row')} to ICD-10 categories with the OMOP "
            "vocabulary."
        )
    return warnings


def _format_retention_warning(retained: Sequence[ResolvedCode]) -> str:
    """Describe the codes that became diseases without the user's request."""
    diseases = format_count(len({item.diseases[0] for item in retained}), "disease")
    if any(item.code.concept_ids for item in retained):
        return (
            f"Kept concepts with no ICD-10 category in their own right, as {diseases}. To map "
            "them, add the table concept_relationship and the ICD-10 concepts, or pass `map`."
        )
    if any(item.code.system == CodeSystem.PHECODE for item in retained):
        return (
            f"Read the codes as phecodes, of {diseases}. If they are ICD-9, pass "
            '`code_system="icd9"` to map them to ICD-10.'
        )
    return (
        f"No ICD codes were recognised, so the codes were kept as {diseases}. To map them, pass "
        '`map` or, if they are ICD-9, `code_system="icd9"`.'
    )
