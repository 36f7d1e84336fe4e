"""Reading of long tables, with a row for each diagnosis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.code_maps import CodeMap
from multimorb.io.cohorts.code_resolution import CodeResolver, ResolvedCode
from multimorb.io.cohorts.code_systems import CodeSystem, find_header_system, parse_versions
from multimorb.io.cohorts.dates import DateParser, Dates
from multimorb.io.cohorts.demographics import Demographics, parse_ids
from multimorb.io.cohorts.onsets import (
    OnsetCollector,
    ReasonCodes,
    classify_onsets,
    compute_onset_ages,
    group_rows,
)
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.record_losses import (
    OnsetLosses,
    check_code_losses,
    find_distinct_pairs,
    tabulate_unmapped_codes,
)
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table

#: Returns the age at onset and the reason code of each row of a chunk, given its person indices.
_EventParser = Callable[[Table, NDArray[np.integer]], tuple[FloatArray, ReasonCodes]]

_UNKNOWN_PERSON = "the id is not in the table of people."


class DiagnosisCoding(NamedTuple):
    """The mapping from the rows of a long table to diseases.

    Attributes
    ----------
    select_codes
        Given a chunk, returns it with a row for each code, and those codes in any of the
        `CODE_KEY_COLUMNS`.
    resolver
        Resolves the distinct codes after the last chunk, when the whole column is evidence.
    """

    select_codes: Callable[[Table], tuple[Table, pl.DataFrame]]
    resolver: CodeResolver


class _RecordBatch(NamedTuple):
    """The records of one chunk that may have a disease, with one element in each array."""

    code_indices: NDArray[np.uint32]
    rows: NDArray[np.int32]
    onsets: FloatArray
    reasons: ReasonCodes


@dataclass
class _CodeIndex:
    """The distinct codes of the chunks so far, in the order of their indices.

    Attributes
    ----------
    keys
        The columns of `DiagnosisCoding.select_codes`, and `index`.
    is_candidate
        Whether each code may have a disease.
    row_counts, unknown_counts
        The number of rows of each code: all, and those whose id is not in the table of people.
    """

    resolver: CodeResolver
    keys: pl.DataFrame | None = None
    is_candidate: BoolArray = field(default_factory=lambda: np.zeros(0, bool))
    row_counts: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    unknown_counts: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))

    def add_rows(self, keys: pl.DataFrame, is_unknown: BoolArray) -> NDArray[np.uint32]:
        """Count the rows of one chunk, and return the index of each row's code."""
        known_keys = keys.clear().with_row_index() if self.keys is None else self.keys
        indices = _look_up_indices(keys, known_keys)
        if indices.has_nulls() or self.keys is None:
            is_new = indices.is_null()
            new_keys = keys.filter(is_new).unique()
            is_candidate = np.array(self.resolver.find_candidates(new_keys), bool)
            self.is_candidate = np.append(self.is_candidate, is_candidate)
            new_keys = new_keys.with_row_index(offset=len(known_keys))
            self.keys = pl.concat([known_keys, new_keys], rechunk=True)
            indices.scatter(is_new.arg_true(), _look_up_indices(keys.filter(is_new), new_keys))
            self.row_counts = np.pad(self.row_counts, (0, len(new_keys)))
            self.unknown_counts = np.pad(self.unknown_counts, (0, len(new_keys)))
        code_indices = indices.to_numpy()
        self.row_counts += np.bincount(code_indices, minlength=len(self.row_counts))
        self.unknown_counts += np.bincount(code_indices[is_unknown], minlength=len(self.row_counts))
        return code_indices


def build_coding(head: Table, code_map: CodeMap | None, options: CohortOptions) -> DiagnosisCoding:
    """Build the coding of a column of codes, or of a column for each code system.

    With several columns, such as diag_icd10 and diag_icd9, each row has its first code.
    """
    code_index = column_aliases.require_column(head, "the diagnosis", column_aliases.CODE)
    systems = {
        index: system
        for index, name in enumerate(head.names)
        if (system := find_header_system(name))
    }
    is_endpoint = normalise_name(head.names[code_index]) == "endpoint"
    resolver = CodeResolver(code_map, options.code_system, options.vocabulary, not is_endpoint)
    if code_index in systems and len(systems) > 1:
        return DiagnosisCoding(_build_column_selector(systems), resolver)
    version_index = head.find_column(*column_aliases.VERSION, *column_aliases.POSSIBLE_VERSION)
    is_code_system = head.find_column(*column_aliases.VERSION) is not None
    # A column named for ICD-10 often has other codes too, such as the phecodes of ATM's examples.
    header_system = None if systems.get(code_index) == CodeSystem.ICD10 else systems.get(code_index)

    def select_codes(table: Table) -> tuple[Table, pl.DataFrame]:
        keys = table.cells.select(code=str(code_index))
        if version_index is not None:
            versions = table.cells[str(version_index)]
            keys = keys.with_columns(system=parse_versions(versions, is_code_system=is_code_system))
        elif header_system is not None and options.code_system is None:
            keys = keys.with_columns(system=pl.lit(header_system.value))
        return table, keys

    return DiagnosisCoding(select_codes, resolver)


def read_long_table(
    reader: TableReader, people: Demographics, options: CohortOptions, coding: DiagnosisCoding
) -> Cohort:
    """Read the diagnoses of `people`, each of which has a date or an age."""
    head = reader.head
    id_index = column_aliases.require_column(head, "the person", column_aliases.ID)
    parse_events = _build_event_parser(head, people, options)
    if not len(head):
        head.raise_error("The table has a header, but no diagnoses.")
    index = _CodeIndex(coding.resolver)
    batches = []
    unmapped_pairs = []
    for chunk in reader.iter_chunks():
        table, keys = coding.select_codes(chunk.table)
        rows = people.find_rows(parse_ids(table, id_index)).fill_null(-1).to_numpy()
        is_known = rows >= 0
        code_indices = index.add_rows(keys, ~is_known)
        is_included = is_known & index.is_candidate[code_indices]
        if not is_included.all():
            is_unmapped = is_known & ~is_included
            unmapped_pairs.append(find_distinct_pairs(code_indices[is_unmapped], rows[is_unmapped]))
            table = table.filter(is_included)
            code_indices = code_indices[is_included]
            rows = rows[is_included]
        batches.append(_RecordBatch(code_indices, rows, *parse_events(table, rows)))
    if index.row_counts.sum() == index.unknown_counts.sum():
        raise InputError(
            "No id of the diagnoses is in the table of people. Check for lost leading zeros."
        )
    assert index.keys is not None
    resolution = coding.resolver.resolve_codes(index.keys.with_columns(row_count=index.row_counts))
    check_code_losses(resolution.codes, has_map=coding.resolver.code_map is not None)

    has_disease = np.array([bool(item.diseases) for item in resolution.codes])
    onset_losses = OnsetLosses()
    for code_indices, rows, onsets, reasons in batches:
        is_mapped = has_disease[code_indices]
        unmapped_pairs.append(find_distinct_pairs(code_indices[~is_mapped], rows[~is_mapped]))
        onset_losses.add_records(onsets[is_mapped], reasons[is_mapped])
    onset_losses.check()
    collector = _collect_onsets(batches, resolution.codes)
    for item, row_count in zip(resolution.codes, index.row_counts.tolist(), strict=True):
        if item.reason:
            collector.excluded_row_counts[item.reason] += row_count
    collector.excluded_row_counts[_UNKNOWN_PERSON] = int(index.unknown_counts[has_disease].sum())
    cohort = collector.build_cohort(people, resolution.warnings)
    names = {code: resolution.names[code] for code in cohort.diseases if code in resolution.names}
    unmapped_codes = tabulate_unmapped_codes(resolution.codes, unmapped_pairs)
    return replace(cohort, names=names, unmapped_codes=unmapped_codes)


def _look_up_indices(keys: pl.DataFrame, known_keys: pl.DataFrame) -> pl.Series:
    matches = keys.join(known_keys, keys.columns, "left", nulls_equal=True, maintain_order="left")
    return matches["index"]


def _build_column_selector(
    systems: dict[int, CodeSystem],
) -> Callable[[Table], tuple[Table, pl.DataFrame]]:
    """Build the selector of each row's first code, from columns that have one system each."""
    codes = []
    declarations = []
    for index in sorted(systems, key=lambda index: list(CodeSystem).index(systems[index])):
        code = pl.col(str(index))
        has_code = ~code.str.strip_chars().str.to_lowercase().is_in(MISSING_VALUES)
        codes.append(pl.when(has_code).then(code))
        declarations.append(pl.when(has_code).then(pl.lit(systems[index].value)))

    def select_codes(table: Table) -> tuple[Table, pl.DataFrame]:
        return table, table.cells.select(code=pl.coalesce(codes), system=pl.coalesce(declarations))

    return select_codes


def _collect_onsets(batches: list[_RecordBatch], codes: Sequence[ResolvedCode]) -> OnsetCollector:
    """Group the records by disease. This empties `batches`, so that memory use does not double."""
    disease_type = pl.Enum(sorted({disease for item in codes for disease in item.diseases}))
    diseases = pl.Series([item.diseases for item in codes], dtype=pl.List(pl.String))
    # A code may have several diseases. Layer i has the i-th disease of each code.
    layers = [
        diseases.list.get(position, null_on_oob=True).cast(disease_type)
        for position in range(max(len(item.diseases) for item in codes))
    ]
    collector = OnsetCollector()
    while batches:
        code_indices, rows, onsets, reasons = batches.pop(0)
        for layer in layers:
            for disease, indices in group_rows(layer.gather(code_indices)):
                collector.add_records(disease, rows[indices], onsets[indices], reasons[indices])
    return collector


def _build_event_parser(head: Table, people: Demographics, options: CohortOptions) -> _EventParser:
    """Build a parser of the dates of diagnosis if they can be used, and otherwise of the ages."""
    age_index = head.find_column(*column_aliases.EVENT_AGE)
    has_dates = head.find_column(*column_aliases.EVENT_DATE) is not None
    if age_index is not None and not (has_dates and people.has_birth_dates):

        def parse_ages(table: Table, rows: NDArray[np.integer]) -> tuple[FloatArray, ReasonCodes]:
            onsets = table.parse_numbers([age_index])[:, 0]
            return onsets, classify_onsets(onsets, people.age[rows])

        return parse_ages

    date_index = column_aliases.require_column(
        head, "the date or age of diagnosis", column_aliases.EVENT_DATE
    )
    if not people.has_birth_dates:
        head.raise_error("The diagnoses have dates, so the table of people needs a birth_date.")
    follow_up = people.rows["birth", "birth_uncertainty", "end"].to_numpy()
    birth_days, birth_uncertainty, end_days = follow_up.T
    date_parser = DateParser(options.date_order)

    def parse_dates(table: Table, rows: NDArray[np.integer]) -> tuple[FloatArray, ReasonCodes]:
        (dates,) = date_parser.parse_columns(table, [date_index])
        birth = Dates(birth_days[rows], birth_uncertainty[rows])
        return compute_onset_ages(dates, birth, people.age[rows], end_days[rows])

    return parse_dates
