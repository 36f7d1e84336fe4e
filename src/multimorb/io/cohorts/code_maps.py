"""Reading of lookup tables: codes to diseases, and diseases to their names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl

from multimorb.data import icd10
from multimorb.data.name_matching import find_canonical_names, normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.code_matching import CodeMatcher, MapEntry
from multimorb.io.cohorts.code_systems import (
    CodeSystem,
    find_categories,
    find_header_system,
    normalise_phecode,
    parse_versions,
    restore_identifier,
)
from multimorb.io.cohorts.column_aliases import require_column
from multimorb.io.cohorts.ukbiobank import FIRST_OCCURRENCE_TITLE
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table

_PHECODE_ALIASES = column_aliases.CODE_BY_SYSTEM[CodeSystem.PHECODE]
_ICD10_ALIASES = column_aliases.CODE_BY_SYSTEM[CodeSystem.ICD10]
_MAP_KEY_ALIASES = (
    *("field_id", "fieldid", "endpoint", "source_code", "code", "codes", "concept_code", "icd"),
    *column_aliases.CODE_BY_SYSTEM[CodeSystem.ICD9],
    *column_aliases.CODE_BY_SYSTEM[CodeSystem.READ],
    *column_aliases.CODE_BY_SYSTEM[CodeSystem.SNOMED],
    *("icd_code", "concept_id", "medcode", "medcodeid"),
)
_MAP_VALUE_ALIASES = (
    *("disease", *_ICD10_ALIASES, *_PHECODE_ALIASES),
    *("category", "title", "field", "phenotype", "condition"),
)
_DISEASE_ALIASES = ("disease", "code", "icd10", "icd_10", "coding", *_PHECODE_ALIASES)
_PHECODE_NAME_ALIASES = ("phecode_string", "phecode_str", "phecodestring", "phenotype")
_NAME_ALIASES = ("name", "description", "title", "meaning", "label", *_PHECODE_NAME_ALIASES)


@dataclass(frozen=True, eq=False)
class CodeMap(Mapping[str, list[str]]):
    """A user's map. As a mapping, it gives the diseases of each field, endpoint or code as written.

    Attributes
    ----------
    entries
        The distinct rows.
    names
        The name of each disease, if the map has any.
    """

    entries: Sequence[MapEntry]
    names: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, code: str) -> list[str]:
        return self._diseases_by_code[code]

    def __iter__(self) -> Iterator[str]:
        return iter(self._diseases_by_code)

    def __len__(self) -> int:
        return len(self._diseases_by_code)

    @cached_property
    def has_icd10_diseases(self) -> bool:
        """Whether every disease is an ICD-10 category."""
        return all(icd10.is_category(entry.disease) for entry in self.entries if entry.disease)

    def has_system(self, system: CodeSystem) -> bool:
        """Return whether any entry can be a code of `system`."""
        return self._matcher.has_system(system)

    def find_diseases(self, text: str, system: CodeSystem | None, code: str) -> list[str]:
        """Return the diseases of a record, given the arguments of `CodeMatcher.iter_matches`."""
        matches = self._matcher.iter_matches(text, system, code)
        if self._is_crosswalk:
            return next(matches, [])
        return list(dict.fromkeys(chain.from_iterable(matches)))

    @cached_property
    def _diseases_by_code(self) -> dict[str, list[str]]:
        diseases_by_code: dict[str, list[str]] = {}
        for code, disease, _ in self.entries:
            if disease and disease not in diseases_by_code.setdefault(code, []):
                diseases_by_code[code].append(disease)
        return diseases_by_code

    @cached_property
    def _is_crosswalk(self) -> bool:
        """Whether the diseases are themselves codes, of which a record has the most specific."""
        diseases = {entry.disease for entry in self.entries if entry.disease}
        return self.has_icd10_diseases or all(map(normalise_phecode, diseases))

    @cached_property
    def _matcher(self) -> CodeMatcher:
        return CodeMatcher.from_entries(self.entries)


def read_code_map(source: Any, code_system: str | None) -> CodeMap:
    """Read the diseases of each field, endpoint or code, from a map or UK Biobank's dictionary."""
    aliases = {*_MAP_KEY_ALIASES, *_MAP_VALUE_ALIASES, "name", *column_aliases.VERSION}
    table = _read_lookup_table(source, aliases)
    key_aliases = (*_MAP_KEY_ALIASES, "name", "field")
    if table.find_column("disease", "phenotype", "condition", *_PHECODE_ALIASES) is not None:
        key_aliases = (*_MAP_KEY_ALIASES, *_ICD10_ALIASES, "name", "field", *_PHECODE_ALIASES)
    key_column, value_column = _find_columns(table, key_aliases, _MAP_VALUE_ALIASES)
    codes = table.get_text(key_column)
    values = table.get_text(value_column).replace("NA", "")
    first_occurrences = [
        MapEntry(code, match[1].upper())
        for code, title in zip(codes, values, strict=True)
        if code and (match := FIRST_OCCURRENCE_TITLE.match(title))
    ]
    if first_occurrences:
        return CodeMap(list(dict.fromkeys(first_occurrences)))

    diseases = _standardise_diseases(values, table.names[value_column], code_system)
    systems = _read_systems(table, key_column)
    entries = []
    for row, (code, disease, system) in enumerate(zip(codes, diseases, systems, strict=True)):
        restored_code = restore_identifier(code)
        if restored_code is None:
            table.raise_error(
                f"The code {code!r} has lost digits, as in a spreadsheet. Export the table again "
                "with its codes as text.",
                row,
            )
        if code:
            entries.append(MapEntry(restored_code, disease or None, system))
    if not any(entry.disease for entry in entries):
        table.raise_error("The table has a header, but no rows.")
    names = {}
    name_column = table.find_column(*_PHECODE_NAME_ALIASES)
    if name_column is not None and normalise_name(table.names[value_column]) in _PHECODE_ALIASES:
        names = dict(zip(diseases, table.get_text(name_column), strict=True))
    return CodeMap(list(dict.fromkeys(entries)), names)


def read_disease_names(source: Any) -> dict[str, str]:
    """Read the name of each disease from a table with the columns disease and name."""
    table = _read_lookup_table(source, {*_DISEASE_ALIASES, *_NAME_ALIASES})
    key_column, value_column = _find_columns(table, _DISEASE_ALIASES, _NAME_ALIASES)
    rows = zip(table.get_text(key_column), table.get_text(value_column), strict=True)
    names = {code: name for code, name in rows if code and name}
    if not names:
        table.raise_error("The table has a header, but no rows.")
    # A phecode that was saved as a number, such as 8.5, also names the standard spelling 008.5.
    return {normalise_phecode(code) or code: name for code, name in names.items()} | names


def _read_lookup_table(source: Any, aliases: set[str]) -> Table:
    return open_table(source, lambda name: normalise_name(name) in aliases, buffered=True).read()


def _find_columns(
    table: Table, key_aliases: Sequence[str], value_aliases: Sequence[str]
) -> tuple[int, int]:
    """Return the indices of the key column, and of a different column of values."""
    key_column = require_column(table, "the code", key_aliases)
    other_names = ["" if i == key_column else name for i, name in enumerate(table.names)]
    description = f"the {value_aliases[0]}"
    return key_column, require_column(table.with_names(other_names), description, value_aliases)


def _standardise_diseases(values: pl.Series, header: str, code_system: str | None) -> list[str]:
    """Return the diseases of a map, with ICD-10 codes as categories and phecodes as standard."""
    if normalise_name(header) in _PHECODE_ALIASES:
        return [normalise_phecode(value) or value for value in values]
    # `code_system` describes the records. Only ICD-10 can also describe the diseases.
    is_icd10 = code_system == CodeSystem.ICD10
    distinct_values = values.filter(values != "").unique().to_list()
    categories = find_categories(distinct_values, code_system if is_icd10 else None)
    diseases = [categories.get(value) or value for value in values]
    canonical_names = find_canonical_names(Counter(diseases))
    return [canonical_names[disease] for disease in diseases]


def _read_systems(table: Table, key_column: int) -> list[CodeSystem | None]:
    """Return the system that a version column or the header declares for each row's code."""
    header_system = find_header_system(table.names[key_column])
    version_column = table.find_column(*column_aliases.VERSION, *column_aliases.POSSIBLE_VERSION)
    if version_column is None:
        return [header_system] * len(table)
    systems = parse_versions(table.get_text(version_column), is_code_system=False)
    return [CodeSystem(system) if system else header_system for system in systems]
