"""Matching of diagnosis codes to the entries of a map: exactly, or by prefix in a hierarchy."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import polars as pl

from multimorb.io.cohorts import icd9
from multimorb.io.cohorts.code_patterns import expand_icd_pattern, parse_wildcard, split_entry
from multimorb.io.cohorts.code_systems import (
    ICD_SYSTEMS,
    MAX_TYPO_FRACTION,
    SNOMED_ID,
    CodeSyntax,
    CodeSystem,
    classify_codes,
    normalise_phecode,
    normalise_read_code,
)

#: The diseases of each code, by system. The list is empty for an entry that has no disease.
_DiseaseIndex = dict[CodeSystem, dict[str, list[str]]]
_SHORT_ICD9 = re.compile(r"\d{1,2}\.\d\d?")
_EXACT_SUFFIX = "$"


class MapEntry(NamedTuple):
    """A row of a map: a code or pattern, its disease if it has one, and its declared system."""

    code: str
    disease: str | None
    system: CodeSystem | None = None


@dataclass(frozen=True)
class CodeMatcher:
    """The entries of a map, each under every system whose syntax it has, in that system's spelling.

    Attributes
    ----------
    exact
        The entries that match one code. Under `CodeSystem.CUSTOM` is the upper-case text of every
        entry that declares no other system.
    prefixes
        The entries that also match every longer code.
    """

    exact: _DiseaseIndex = field(default_factory=dict)
    prefixes: _DiseaseIndex = field(default_factory=dict)

    @classmethod
    def from_entries(cls, entries: Sequence[MapEntry]) -> Self:
        """Index `entries`. Their syntaxes together show whether a code such as G20 is Read."""
        matcher = cls()
        items = [entry._replace(code=code) for entry in entries for code in split_entry(entry.code)]
        syntaxes = _classify_entries(items)["syntax"]
        is_read_list = (syntaxes == CodeSyntax.READ).sum() > MAX_TYPO_FRACTION * len(items)
        is_icd10_list = not is_read_list and CodeSyntax.ICD10 in syntaxes
        icd_items = []
        for item, syntax in zip(items, syntaxes, strict=True):
            text = item.code.removesuffix(_EXACT_SUFFIX)
            stem = parse_wildcard(text)
            is_read_length = len(text) in (5, 7) and text.isalnum()
            system = item.system
            if not system and (syntax == CodeSyntax.READ or (is_read_list and is_read_length)):
                system = CodeSystem.READ
            if not item.system or item.system == CodeSystem.CUSTOM:
                matcher._add_entry(CodeSystem.CUSTOM, text.upper(), item.disease, is_prefix=False)
                if stem:
                    matcher._add_entry(
                        CodeSystem.CUSTOM, stem.upper(), item.disease, is_prefix=True
                    )
            may_be_read = not is_icd10_list if stem else is_read_list and len(text) <= 5
            if system == CodeSystem.READ or (not system and may_be_read):
                code = stem or normalise_read_code(text)
                matcher._add_entry(CodeSystem.READ, code, item.disease, is_prefix=bool(stem))
            if system in (None, CodeSystem.SNOMED) and SNOMED_ID.fullmatch(text):
                matcher._add_entry(CodeSystem.SNOMED, text, item.disease, is_prefix=False)
            is_prefix = text == item.code
            phecode = normalise_phecode(stem or text)
            if phecode and system in (None, CodeSystem.PHECODE):
                code = _add_phecode_dot(phecode) if is_prefix else phecode
                matcher._add_entry(CodeSystem.PHECODE, code, item.disease, is_prefix=is_prefix)
            if system in (None, *ICD_SYSTEMS):
                codes = expand_icd_pattern(text)
                icd_items += [(item._replace(code=code), is_prefix) for code in codes]

        classified = _classify_entries([item for item, _ in icd_items])
        icd_keys = [
            dict(_iter_icd_keys(item.system, *row))
            for (item, _), row in zip(icd_items, classified.iter_rows(), strict=True)
        ]
        # An entry of both versions, such as V58, is of the versions of the unambiguous entries.
        versions = {system for keys in icd_keys if len(keys) == 1 for system in keys}
        for (item, is_prefix), keys in zip(icd_items, icd_keys, strict=True):
            for system, code in keys.items():
                if system in versions or not versions:
                    matcher._add_entry(system, code, item.disease, is_prefix=is_prefix)
        return matcher

    def has_system(self, system: CodeSystem) -> bool:
        """Return whether any entry can be a code of `system`."""
        return system in self.exact or system in self.prefixes

    def iter_matches(self, text: str, system: CodeSystem | None, code: str) -> Iterator[list[str]]:
        """Yield the diseases of the entries that match a record, the most specific entry first.

        `text` is the record's code as written. `code` is its standard spelling in `system`, which
        is None if it is ambiguous.
        """
        if system is None or system == CodeSystem.CUSTOM:
            system = CodeSystem.CUSTOM
            code = code.upper()
        exact = self.exact.get(system, {})
        matches = [exact.get(code)]
        if system != CodeSystem.READ or not exact:
            matches.append(self.exact.get(CodeSystem.CUSTOM, {}).get(text.upper()))
        elif code not in exact:
            # The case is ignored only for an entry that has lost all its capitals.
            matches.append(exact.get(code.lower()))
        if prefixes := self.prefixes.get(system):
            code = _add_phecode_dot(code) if system == CodeSystem.PHECODE else code
            matches += [prefixes.get(code[:end]) for end in range(len(code), 0, -1)]
        return (diseases for diseases in matches if diseases is not None)

    def _add_entry(
        self, system: CodeSystem, code: str, disease: str | None, *, is_prefix: bool
    ) -> None:
        index = self.prefixes if is_prefix else self.exact
        diseases = index.setdefault(system, {}).setdefault(code, [])
        if disease and disease not in diseases:
            diseases.append(disease)


def _classify_entries(entries: Sequence[MapEntry]) -> pl.DataFrame:
    codes = [entry.code.upper() if entry.code.islower() else entry.code for entry in entries]
    return classify_codes(pl.Series(codes, dtype=pl.String))


def _add_phecode_dot(phecode: str) -> str:
    """Return `phecode` with a dot, so that 100 is a prefix of 100.1 but not of 1001."""
    return phecode if "." in phecode else f"{phecode}."


def _iter_icd_keys(
    system: CodeSystem | None, code: str, category: str | None, syntax: str | None
) -> Iterator[tuple[CodeSystem, str]]:
    """Yield each ICD version that an entry may be in, with the entry's dotless spelling."""
    is_icd9 = syntax in (CodeSyntax.ICD9, CodeSyntax.SHARED) or _SHORT_ICD9.fullmatch(code)
    if system == CodeSystem.ICD9 or (not system and is_icd9):
        yield CodeSystem.ICD9, icd9.remove_dot(code)
    if category and (system == CodeSystem.ICD10 or (not system and syntax != CodeSyntax.ICD9)):
        yield CodeSystem.ICD10, code.replace(".", "")
