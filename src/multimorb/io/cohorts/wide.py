"""Reading of wide tables, with a row for each person and a column for each disease."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data import icd10
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.code_systems import AMBIGUOUS_CODE, find_categories
from multimorb.io.cohorts.dates import DATE_PATTERN, DateParser, Dates
from multimorb.io.cohorts.demographics import (
    MAX_PEOPLE,
    Demographics,
    check_follow_up,
    compute_end_ages,
    parse_demographics,
)
from multimorb.io.cohorts.disease_headers import (
    NUMBERED_DISEASE,
    parse_marked_code,
    parse_marked_names,
)
from multimorb.io.cohorts.follow_up_columns import find_follow_up_columns
from multimorb.io.cohorts.onsets import (
    USABLE,
    OnsetCollector,
    ReasonCodes,
    classify_onsets,
    compute_onset_ages,
)
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table


class OnsetBatch(NamedTuple):
    """The records of one disease in one chunk: row indices, ages at onset and reason codes."""

    disease: str
    rows: NDArray[np.integer]
    onsets: FloatArray
    reasons: ReasonCodes


#: Parses the records of a chunk, given its result of `parse_demographics` and the date parser.
OnsetParser = Callable[[Table, pl.DataFrame, DateParser], Iterator[OnsetBatch]]
#: Given dates of onset and of birth, replaces special dates by real ones or by reason codes.
SpecialDateDecoder = Callable[[Dates, Dates], tuple[Dates, ReasonCodes]]


def read_wide_table(reader: TableReader, options: CohortOptions) -> tuple[Cohort, Demographics]:
    """Read columns of ages at onset or, if most values are dates, of dates of onset."""
    head = reader.head
    check_follow_up(head, options)
    columns, warnings = _find_disease_columns(head, options)
    cells = pl.concat([head.cells[str(column)] for column in columns]).drop_nulls()
    date_count = cells.str.contains(DATE_PATTERN).sum()
    if date_count and date_count > cells.str.contains(r"\d").sum() / 2:
        parse_onsets = build_date_parser(columns)
    else:
        reader = replace(reader, numeric_columns=frozenset(columns))
        parse_onsets = _build_age_parser(columns)
        options = replace(options, is_age_at_end=True)
    people, collector = read_person_table(reader, options, parse_onsets)
    cohort = collector.build_cohort(people, warnings, columns.values(), is_wide_table=True)
    _check_onsets(cohort)
    return replace(cohort, names=parse_marked_names(head.names)), people


def read_person_table(
    reader: TableReader,
    options: CohortOptions,
    parse_onsets: OnsetParser | None = None,
) -> tuple[Demographics, OnsetCollector]:
    """Read the people, and any onsets, from a table with a row for each person."""
    check_follow_up(reader.head, options)
    follow_up_columns = find_follow_up_columns(reader.head, options)
    collector = OnsetCollector()
    date_parser = DateParser(options.date_order)
    frames = []
    person_count = 0
    for chunk in reader.iter_chunks():
        table = chunk.table
        people = parse_demographics(table, options, date_parser, follow_up_columns)
        frames.append(people)
        if parse_onsets is not None:
            for disease, rows, onsets, reasons in parse_onsets(table, people, date_parser):
                collector.add_records(disease, rows + person_count, onsets, reasons)
        person_count += len(table)
        if person_count > MAX_PEOPLE:
            raise InputError(f"The table exceeds the limit of {MAX_PEOPLE:,} people.")
    people = pl.concat(frames) if frames else pl.DataFrame()
    demographics = Demographics.from_rows(people, reader.head.unit, options)
    demographics.warnings.extend(follow_up_columns.warnings)
    return demographics, collector


def build_date_parser(
    columns: Mapping[int, str], decode_special_dates: SpecialDateDecoder | None = None
) -> OnsetParser:
    """Build a parser of dates of onset. `columns` maps each column index to its disease."""

    def parse_onsets(
        table: Table, people: pl.DataFrame, date_parser: DateParser
    ) -> Iterator[OnsetBatch]:
        if "birth" not in people.columns:
            table.raise_error("The onsets are dates, so the table needs a column birth_date.")
        cell_indices, dates = date_parser.parse_cells(table, list(columns))
        rows = cell_indices % max(1, len(table))
        follow_up = people["birth", "birth_uncertainty", "end"].to_numpy()[rows]
        birth_days, birth_uncertainty, end_days = follow_up.T
        birth = Dates(birth_days, birth_uncertainty)
        special_reasons = np.zeros(len(rows), np.uint8)
        if decode_special_dates is not None:
            dates, special_reasons = decode_special_dates(dates, birth)
        onsets, reasons = compute_onset_ages(dates, birth, compute_end_ages(people)[rows], end_days)
        reasons = np.where(special_reasons == USABLE, reasons, special_reasons)
        return _split_by_disease(list(columns.values()), len(table), cell_indices, onsets, reasons)

    return parse_onsets


def _build_age_parser(columns: Mapping[int, str]) -> OnsetParser:
    """Build a parser of ages at onset. `columns` maps each column index to its disease."""

    def parse_onsets(table: Table, people: pl.DataFrame, _: DateParser) -> Iterator[OnsetBatch]:
        cells = table.cells.get_columns()
        text_columns = [i for i in columns if cells[i].dtype == pl.String]
        numeric_columns = [i for i in columns if cells[i].dtype != pl.String]
        series = [cells[i] for i in numeric_columns]
        if text_columns:
            series.append(pl.Series(table.parse_numbers(text_columns).T.ravel(), nan_to_null=True))
        values = pl.concat(series, rechunk=False)
        cell_indices = values.is_not_null().arg_true().to_numpy().astype(np.int64)
        onsets = values.drop_nulls().to_numpy()
        is_number = ~np.isnan(onsets)
        cell_indices = cell_indices[is_number]
        onsets = onsets[is_number]
        rows = cell_indices % max(1, len(table))
        reasons = classify_onsets(onsets, compute_end_ages(people)[rows])
        diseases = [columns[i] for i in numeric_columns + text_columns]
        return _split_by_disease(diseases, len(table), cell_indices, onsets, reasons)

    return parse_onsets


def _split_by_disease(
    diseases: Sequence[str],
    row_count: int,
    cell_indices: IntArray,
    onsets: FloatArray,
    reasons: ReasonCodes,
) -> Iterator[OnsetBatch]:
    """Split records by their ascending column-major indices into a (rows, diseases) matrix."""
    bounds = np.searchsorted(cell_indices, row_count * np.arange(len(diseases) + 1))
    for column in np.flatnonzero(np.diff(bounds)).tolist():
        records = slice(bounds[column], bounds[column + 1])
        rows = cell_indices[records] - column * row_count
        yield OnsetBatch(diseases[column], rows, onsets[records], reasons[records])


def _find_disease_columns(head: Table, options: CohortOptions) -> tuple[dict[int, str], list[str]]:
    """Return the disease of each column index, and warnings about the other columns.

    Beside a marked disease or two ICD-10 codes, other columns are diseases only if `options`
    requests them.
    """
    reserved_names = {*column_aliases.DEMOGRAPHIC, *map(normalise_name, options.covariates)}
    requested_names = set(map(normalise_name, options.diseases))
    reserved_names -= column_aliases.FOLLOW_UP & requested_names
    columns = {i: code for i, name in enumerate(head.names) if (code := parse_marked_code(name))}
    names = {
        index: name
        for index, name in enumerate(head.names)
        if name and index not in columns and normalise_name(name) not in reserved_names
    }
    categories = find_categories(list(names.values()), options.code_system)
    category_count = sum(bool(categories.get(name)) for name in names.values())
    has_named_diseases = bool(columns) or category_count >= 2
    ignored_names = []
    ambiguous_count = 0
    verbatim_count = 0
    for index, name in names.items():
        is_requested = normalise_name(name) in requested_names or not has_named_diseases
        if category := categories.get(name):
            columns[index] = category
        elif name not in categories:
            if is_requested or NUMBERED_DISEASE.fullmatch(name):
                columns[index] = name
            else:
                ignored_names.append(name[:40])
        elif is_requested and not icd10.is_category(name.upper()):
            columns[index] = name
            verbatim_count += 1
        else:  # A disease named V58 would be mistaken for the ICD-10 category.
            ambiguous_count += 1

    warnings = []
    if ignored_names:
        warnings.append(
            f"Ignored {format_count(len(ignored_names), 'column')} not named by an ICD-10 code: "
            f"{format_list(ignored_names)}. To include one, name it in `diseases` or `covariates`."
        )
    if ambiguous_count:
        warnings.append(f"Excluded {format_count(ambiguous_count, 'column')}: {AMBIGUOUS_CODE}")
    if verbatim_count:
        warnings.append(
            f"Kept the name of {format_count(verbatim_count, 'column')} unchanged: {AMBIGUOUS_CODE}"
        )
    if not columns:
        problem = "There is no column of ages at onset, such as F32."
        head.raise_error(
            " ".join([problem, *warnings, head.format_header()]),
            parameter="code_system" if ambiguous_count else None,
        )
    return columns, warnings


def _check_onsets(cohort: Cohort) -> None:
    """Raise `InputError` for a column whose values are implausible as ages at onset."""
    advice = "Each value must be the age at first onset in years, or NA for a non-case."
    unusable_counts = dict(cohort.unusable["disease"].value_counts().iter_rows())
    person_count = len(cohort)
    are_all_onsets_one = len(cohort.onsets) >= 10 and (cohort.onsets == 1).all()
    for disease in cohort.diseases:
        rows, onsets = cohort.get_cases(disease)
        is_near_universal = person_count >= 4 and len(rows) > 0.9 * person_count
        is_binary = is_near_universal and np.isin(onsets, (0, 1, 2)).all()
        if len(rows) and (are_all_onsets_one or is_binary):
            raise InputError(f"{disease} contains flags such as 0 and 1, not ages. {advice}")
        if is_near_universal and np.mean(onsets == 0) > 0.3:
            raise InputError(f"{disease} appears to contain 0 for non-cases. {advice}")
        if is_near_universal and np.mean(onsets == cohort.age[rows]) > 0.5:
            raise InputError(
                f"{disease} appears to contain the censoring age of non-cases. {advice}"
            )
        if unusable_counts.get(disease, 0) > max(len(rows), 9, 0.02 * person_count):
            raise InputError(
                f"Most values of {disease} are negative or above the person's Age. {advice}"
            )
