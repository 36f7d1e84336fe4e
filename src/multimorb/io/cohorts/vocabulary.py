"""Reading of the concepts that a cohort uses from the OMOP vocabulary, which is streamed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts.code_systems import (
    CodeSystem,
    classify_codes,
    normalise_read_code,
    parse_versions,
)
from multimorb.io.cohorts.column_aliases import require_column
from multimorb.io.table.dialect import HeaderPredicate
from multimorb.io.table.reader import RowFilter, TableReader
from multimorb.io.table.table import Table

#: Opens a table for one pass, and records its checksum.
TableOpener = Callable[[Path, HeaderPredicate], AbstractContextManager[TableReader]]

VOCABULARY_TABLES = ("concept", "concept_relationship")
_CONCEPT_COLUMNS = ("concept_id", "vocabulary_id", "concept_code")
_RELATIONSHIP_COLUMNS = ("concept_id_1", "concept_id_2", "relationship_id")
_OPTIONAL_COLUMNS = ("concept_name", "invalid_reason")


class Concept(NamedTuple):
    """A row of the table concept. A Read `code` has no term code."""

    code: str
    system: CodeSystem
    name: str | None


@dataclass(frozen=True)
class ConceptSubset:
    """The part of the vocabulary that a cohort uses.

    Attributes
    ----------
    concepts
        Each concept, by its ID.
    ids
        The ID of each SNOMED CT or Read concept, by its system and code.
    standard_ids
        The IDs of the standard concepts to which each concept maps.
    icd10_codes
        The dotless ICD-10 code that is equivalent to each concept, if there is one.
    """

    concepts: Mapping[str, Concept] = field(default_factory=dict)
    ids: Mapping[tuple[CodeSystem | None, str], str] = field(default_factory=dict)
    standard_ids: Mapping[str, list[str]] = field(default_factory=dict)
    icd10_codes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Vocabulary:
    """The `paths` of whichever of the tables concept and concept_relationship are present."""

    paths: Mapping[str, Path]
    open_input: TableOpener

    def read_subset(self, concept_ids: Collection[str], codes: Collection[str]) -> ConceptSubset:
        """Read the concepts with one of `concept_ids`, or of the SNOMED CT or Read `codes`."""
        if "concept" not in self.paths:
            return ConceptSubset()
        with self.open_input(self.paths["concept"], _is_column_name) as reader:
            rows = _read_concepts(reader, concept_ids, codes)
        used_rows = rows.filter("is_used")
        concepts = {
            concept_id: Concept(
                normalise_read_code(code) if system == CodeSystem.READ else code,
                CodeSystem(system),
                name or None,
            )
            for concept_id, system, code, name in used_rows["id", "system", "code", "name"].rows()
        }
        # The rows are in descending order of code, so a Read code's preferred term, 00, comes last.
        ids: dict[tuple[CodeSystem | None, str], str] = {
            (concept.system, concept.code): concept_id for concept_id, concept in concepts.items()
        }
        icd10_rows = rows.filter(system=CodeSystem.ICD10.value)
        other_ids = {*concept_ids, *concepts}.difference(icd10_rows["id"])
        if "concept_relationship" not in self.paths or not other_ids:
            return ConceptSubset(concepts, ids)
        with self.open_input(self.paths["concept_relationship"], _is_column_name) as reader:
            mappings = _read_mappings(reader, [*other_ids, *icd10_rows["id"]])
        forward = mappings.filter(pl.col("source").is_in(list(other_ids)))
        standard_ids = dict(forward.group_by("source").agg(pl.col("target").sort()).iter_rows())
        return ConceptSubset(concepts, ids, standard_ids, _find_icd10_codes(mappings, icd10_rows))


def find_tables(
    directory: Path, required_names: Sequence[str], optional_names: Sequence[str]
) -> dict[str, Path]:
    """Return the path of each OMOP table by its name, which is the file's without any extension."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        name = normalise_name(path.name.partition(".")[0])
        if name not in (*required_names, *optional_names):
            continue
        if name in paths:
            raise InputError(
                f"{directory} contains both {paths[name].name} and {path.name}. Remove one."
            )
        paths[name] = path
    if missing_names := [name for name in required_names if name not in paths]:
        raise InputError(
            f"{directory} is read as OMOP tables, but is missing {format_list(missing_names)}."
        )
    return paths


def open_vocabulary(directory: Path, open_input: TableOpener) -> Vocabulary:
    """Find the tables of a vocabulary in `directory`, as downloaded from Athena."""
    return Vocabulary(find_tables(directory, ["concept"], VOCABULARY_TABLES), open_input)


def normalise_concept_ids(ids: pl.Series) -> pl.Series:
    """Return concept IDs as integers in text, with null for 0 and for a missing value."""
    text = ids.cast(pl.String)
    integers = text.cast(pl.Int64, strict=False)
    if integers.null_count() > text.null_count():
        # A spreadsheet has added a decimal part or thousands separators, or R an exponent.
        digits = text.str.strip_chars().str.replace(r"[.,]0{1,2}$", "")
        digits = digits.str.replace_all(r"[\s,.']([0-9]{3})\b", "$1")
        integers = digits.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    return integers.replace(0, None).cast(pl.String)


def _is_column_name(name: str) -> bool:
    return normalise_name(name) in (*_CONCEPT_COLUMNS, *_RELATIONSHIP_COLUMNS, *_OPTIONAL_COLUMNS)


def _iter_tables(reader: TableReader, row_filter: RowFilter) -> Iterator[Table]:
    """Yield an empty table, and then the rows of each chunk that pass `row_filter`."""
    yield reader.head.filter(reader.head.line_numbers < 0)
    for chunk in reader.iter_chunks(row_filter):
        yield chunk.table


def _read_concepts(
    reader: TableReader, concept_ids: Collection[str], codes: Collection[str]
) -> pl.DataFrame:
    """Return `id`, `system`, `code`, `name` and `is_used` of the used and the ICD-10 concepts."""
    columns = [require_column(reader.head, name, [name]) for name in _CONCEPT_COLUMNS]
    id_column, vocabulary_column, code_column = columns
    name_column = reader.head.find_column("concept_name")
    used_ids = pl.Series(list(concept_ids), dtype=pl.String).implode()
    used_codes = pl.Series(list(codes), dtype=pl.String).implode()
    read_codes = pl.Series(list(map(normalise_read_code, codes)), dtype=pl.String).implode()
    system = pl.col("system")
    is_used = (
        pl.col("id").is_in(used_ids)
        | ((system == CodeSystem.SNOMED.value) & pl.col("code").is_in(used_codes))
        | ((system == CodeSystem.READ.value) & pl.col("code").str.head(5).is_in(read_codes))
    )

    def parse_keys(table: Table) -> pl.DataFrame:
        keys = {
            "id": normalise_concept_ids(table.cells[str(id_column)]),
            "system": parse_versions(table.cells[str(vocabulary_column)].cast(pl.String)),
            "code": table.cells[str(code_column)].cast(pl.String).str.strip_chars(),
        }
        rows = pl.DataFrame(keys).with_columns(system.fill_null(CodeSystem.CUSTOM.value))
        return rows.with_columns(is_used=is_used.fill_null(False))

    def is_retained(table: Table) -> pl.Series:
        keys = parse_keys(table)
        return keys["is_used"] | (keys["system"] == CodeSystem.ICD10.value)

    frames = [
        parse_keys(table).with_columns(
            name=pl.lit("") if name_column is None else table.get_text(name_column)
        )
        for table in _iter_tables(reader, RowFilter(columns, is_retained))
    ]
    rows = pl.concat(frames).drop_nulls(["id", "code"]).sort("code", "id", descending=True)
    return rows.unique("id", keep="first", maintain_order=True)


def _read_mappings(reader: TableReader, concept_ids: Sequence[str]) -> pl.DataFrame:
    """Return the `source` and `target` of the valid relationships "Maps to" from `concept_ids`."""
    first_column, second_column, relationship_column = (
        require_column(reader.head, name, [name]) for name in _RELATIONSHIP_COLUMNS
    )
    invalid_column = reader.head.find_column("invalid_reason")
    source_ids = pl.Series(concept_ids, dtype=pl.String).implode()

    def is_mapping(table: Table) -> pl.Series:
        relationships = table.cells[str(relationship_column)].cast(pl.String)
        return relationships.str.contains(r"(?i)^\s*(maps to|mapped from)\s*$")

    frames = []
    for table in _iter_tables(reader, RowFilter([relationship_column], is_mapping)):
        if invalid_column is not None:
            table = table.filter(~table.get_text(invalid_column).is_in(["D", "U"]).to_numpy())
        first = normalise_concept_ids(table.cells[str(first_column)])
        second = normalise_concept_ids(table.cells[str(second_column)])
        is_forward = table.cells[str(relationship_column)].str.contains("(?i)to")
        pairs = {
            "source": first.zip_with(is_forward, second),
            "target": second.zip_with(is_forward, first),
        }
        frames.append(pl.DataFrame(pairs).filter(pl.col("source").is_in(source_ids)))
    return pl.concat(frames).drop_nulls().unique()


def _find_icd10_codes(mappings: pl.DataFrame, icd10_rows: pl.DataFrame) -> dict[str, str]:
    """Invert the mappings of ICD-10 concepts, and return the dotless code of each other concept.

    A code that maps to several concepts is a combination, and is equivalent to none of them. Of
    the other codes of a concept, the shortest are the most general. A concept has no code unless
    most of those are in one category.
    """
    classified = classify_codes(icd10_rows["code"]).with_columns(icd10_rows["id"])
    codes = classified.drop_nulls("category").with_columns(
        pl.col("code").str.replace(".", "", literal=True)
    )
    equivalents = mappings.filter(pl.len().over("source") == 1)
    pairs = pl.concat(
        equivalents.join(codes, left_on=icd10_end, right_on="id").select(
            "code", "category", concept=other_end
        )
        for icd10_end, other_end in [("source", "target"), ("target", "source")]
    )
    length = pl.col("code").str.len_chars()
    shortest = pairs.filter(length == length.min().over("concept"))
    majority = shortest.filter(2 * pl.len().over("concept", "category") > pl.len().over("concept"))
    is_unique = pl.col("code").n_unique() == 1
    code = pl.when(is_unique).then(pl.first("code")).otherwise(pl.first("category"))
    return dict(majority.group_by("concept").agg(code).iter_rows())
