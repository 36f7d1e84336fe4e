"""Reading of sample lists, phenotypes and covariates in the layouts of PLINK and REGENIE."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.data.samples import People, Phenotypes
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.demographics import check_ids, parse_ids
from multimorb.io.factors import (
    build_column_selector,
    convert_integer_codes,
    find_variable_types,
    parse_variable,
)
from multimorb.io.table.digit_grouping import has_ambiguous_points
from multimorb.io.table.numbers import parse_floats
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table, wrap_list

_IID_ALIASES = ("iid", "id_2", *column_aliases.ID, "sample")
_FID_ALIASES = ("fid", "id_1", "family_id")
_NON_VARIABLE_NAMES = {*_IID_ALIASES, *_FID_ALIASES, "pat", "mat", "sid", ""}
#: A column of membership.tsv that is always read, because analyses filter samples by it.
_LOW_CONFIDENCE = "low_confidence"
_PLINK_MISSING_CODE = -9
#: Normalised names of covariates that remain continuous, even with few distinct integers.
_CONTINUOUS_NAME = re.compile(r"(^|_)(age\d?|agesq|years?|yob|pc_?\d+|dosage|rs\d+)(_|$)")


class _VariableLocation(NamedTuple):
    """The name of a variable, and the indices of its table and column."""

    name: str
    table_index: int
    column_index: int


def read_people(*sources: Any) -> People:
    """Read the union of one or more lists of samples, as for `keep` and `remove`.

    Parameters
    ----------
    *sources
        Lists of IDs, data frames or paths. A table has a column of IDs (IID, id or eid) and
        optionally FID. A file without a header has IID alone, or FID and IID as in PLINK.

    Returns
    -------
    People
        The distinct samples.

    Examples
    --------
    >>> import multimorb as mm
    >>> mm.read_people(["a1", "a2"], ["a2", "a3"]).ids["id"].to_list()
    ['a1', 'a2', 'a3']
    """
    tables = [
        open_table(wrap_list("id", source), _is_id_name, default_names=_build_list_names).read()
        for source in sources
    ]
    no_ids = pl.DataFrame(schema={"id": pl.String, "family": pl.String})
    ids = pl.concat([no_ids, *(_parse_sample_ids(table) for table in tables if len(table))])
    # An ID that one list has with an FID and another without is a single sample.
    has_family = pl.col("family").is_not_null()
    ids_with_family = ids.filter(has_family)["id"].implode()
    ids = ids.filter(has_family | ~pl.col("id").is_in(ids_with_family))
    source_name = _format_source_names(tables, "the list")
    return People(ids.unique(maintain_order=True), source_name, _get_sources(tables))


def read_phenotypes(
    *sources: Any,
    only: Sequence[str] = (),
    categorical: Sequence[str] = (),
    continuous: Sequence[str] = (),
    infer_categorical: bool = False,
    missing: Sequence[str | float] | None = None,
    sheet: str | None = None,
) -> Phenotypes:
    """Read traits or covariates from one or more tables, left-joined by sample ID.

    Parameters
    ----------
    *sources
        Paths or data frames, each with a column of IDs (IID, id or eid), optionally FID, and a
        column for each variable. Text without a header starts with FID and IID, as in PLINK 1.
    only
        Columns to read; by default, all. No other column is parsed.
    categorical
        Numeric columns to read as categorical. Columns of text are always categorical.
    continuous
        Columns to read as continuous, regardless of `infer_categorical`.
    infer_categorical
        Read integer codes as categorical: any column with at most 10 distinct integers, except an
        age, a year, a principal component or a dosage; and integers under a name such as centre or
        batch. The command line does so for covariates. Do not use it for traits.
    missing
        Values to read as missing, in addition to NA. The default is PLINK's -9 in columns where it
        is isolated from the other values, and otherwise UK Biobank's codes as in `read_factors`.
    sheet
        Name of the sheet, if a source is a workbook with several tables.

    Returns
    -------
    Phenotypes
        The variables, for the samples of the first source.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> traits = pl.DataFrame({"IID": ["a", "b", "c", "d"], "bmi": [21.5, -9.0, 30.0, 25.0]})
    >>> ages = pl.DataFrame({"id": ["d", "b", "a"], "age": [61, 48, 55]})
    >>> mm.read_phenotypes(traits, ages).values.rows()
    [(21.5, 55.0), (None, 48.0), (30.0, None), (25.0, 61.0)]
    """
    if not sources:
        raise InputError("read_phenotypes needs at least one path or data frame.")
    is_selected = None
    if only:  # V1 shows whether text without a header starts with IDs and numbers.
        is_selected = build_column_selector(
            [*only, *_IID_ALIASES, *_FID_ALIASES, _LOW_CONFIDENCE, "V1"]
        )
    tables = [
        open_table(
            source,
            _is_id_name,
            sheet=sheet,
            default_names=_build_phenotype_names,
            is_selected=is_selected,
        ).read()
        for source in sources
    ]
    table_ids = [_parse_unique_ids(table) for table in tables]
    source_name = _format_source_names(tables, "the table")
    variables = [
        _VariableLocation(name, table_index, column_index)
        for table_index, table in enumerate(tables)
        for column_index, name in enumerate(table.names)
        if normalise_name(name) not in _NON_VARIABLE_NAMES
    ]
    names = [variable.name for variable in variables]
    selected = _select_variables(names, only)
    types = find_variable_types(names, categorical, continuous)
    if not names:
        raise InputError(
            f"{source_name}: there is no column beside the ids. {tables[0].format_header()}"
        )
    if repeated_names := [names[i] for i in selected if names.count(names[i]) > 1]:
        raise InputError(
            f"{source_name}: there are two columns named {repeated_names[0]}. Rename or remove one."
        )

    matched_rows = _match_to_first_table(tables, table_ids)
    tables = [_cast_numeric_columns(table) for table in tables]
    warnings: list[str] = []
    columns = []
    for index in selected:
        _, table_index, column_index = variables[index]
        table = tables[table_index]
        codes = _detect_missing_codes(table, column_index, warnings) if missing is None else missing
        column = parse_variable(table, column_index, types.get(index), codes, warnings)
        columns.append(column.gather(matched_rows[table_index]) if table_index else column)
    if infer_categorical:
        excluded_names = {names[index] for index in types}
        excluded_names |= {name for name in names if _CONTINUOUS_NAME.search(normalise_name(name))}
        columns = convert_integer_codes(columns, excluded_names, warnings)
    return Phenotypes(
        table_ids[0], source_name, _get_sources(tables), pl.DataFrame(columns), tuple(warnings)
    )


def _is_id_name(name: str) -> bool:
    return normalise_name(name) in (*_IID_ALIASES, *_FID_ALIASES)


def _build_list_names(column_count: int) -> list[str]:
    """Name the columns of a headerless sample list."""
    if column_count <= 1:
        return ["IID"]
    return ["FID", "IID"] + ["-"] * (column_count - 2)


def _build_phenotype_names(column_count: int) -> list[str]:
    """Name the columns of a headerless phenotype file. Underscores mark the names as defaults."""
    return ["_FID", "_IID", *(f"V{i}" for i in range(1, column_count - 1))][:column_count]


def _get_sources(tables: Sequence[Table]) -> tuple[SourceFile, ...]:
    return tuple(table.source for table in tables if table.source)


def _format_source_names(tables: Sequence[Table], default_name: str) -> str:
    return format_list(source.name for source in _get_sources(tables)) or default_name


def _select_variables(names: Sequence[str], only: Sequence[str]) -> list[int]:
    """Return the distinct indices in `names` of the variables to read."""
    if not only:
        return list(range(len(names)))
    indices = [find_by_name(name, names, "column") for name in only]
    indices += [i for i, name in enumerate(names) if normalise_name(name) == _LOW_CONFIDENCE]
    return list(dict.fromkeys(indices))


def _parse_sample_ids(table: Table) -> pl.DataFrame:
    """Return the columns `id` and `family`. The latter is null if the table has no FID."""
    id_column = table.find_column(*_IID_ALIASES)
    if id_column is None:
        table.raise_error(f"There is no column of ids. Name it IID or id. {table.format_header()}")
    family_column = table.find_column(*_FID_ALIASES)
    family = pl.lit(None, pl.String) if family_column is None else parse_ids(table, family_column)
    return pl.DataFrame(parse_ids(table, id_column)).with_columns(family=family)


def _parse_unique_ids(table: Table) -> pl.DataFrame:
    """Return the validated IDs of a phenotype table."""
    is_headerless = list(table.names) == _build_phenotype_names(len(table.names))
    if is_headerless and len(table):
        # Unless numbers follow the IDs, the first row is a header that has no recognised ID name.
        first_row = table.cells.row(0)
        values = pl.Series(first_row[2:], dtype=pl.String).replace("NA", "0")
        if values.is_empty() or parse_floats(values).null_count():
            cells = format_list(str(cell)[:30] for cell in first_row)
            table.raise_error(f"There is no column of ids. Name it IID or id. Found: {cells}.")
    ids = _parse_sample_ids(table)
    if not len(ids):
        table.raise_error("There are no rows under the header.")
    check_ids(table, ids)
    return ids


def _match_to_first_table(
    tables: Sequence[Table], table_ids: Sequence[pl.DataFrame]
) -> dict[int, pl.Series]:
    """Return, by table index from 1, the row of each sample of the first table, or null."""
    first_name = _format_source_names(tables[:1], "the first table")
    matched_rows = {}
    for index in range(1, len(tables)):
        people = People(table_ids[index], _format_source_names([tables[index]], "a table"), ())
        rows = people.find_rows(table_ids[0], first_name)
        if (rows < 0).all():
            raise InputError(people.format_mismatch(table_ids[0], first_name))
        matched_rows[index] = pl.Series(rows).replace(-1, None)
    return matched_rows


def _cast_numeric_columns(table: Table) -> Table:
    """Cast the columns of unambiguous numbers and NA in one call, which is faster than singly."""
    cast_cells = table.cells.cast(pl.Float64, strict=False)
    columns = []
    for text, numbers in zip(table.cells, cast_cells, strict=True):
        is_numeric = not numbers.null_count() or (text.filter(numbers.is_null()) == "NA").all()
        columns.append(numbers if is_numeric and not has_ambiguous_points(text) else text)
    return replace(table, cells=pl.DataFrame(columns))


def _detect_missing_codes(table: Table, index: int, warnings: list[str]) -> list[float] | None:
    """Return the missing-value codes of column `index`, or None to detect UK Biobank's codes.

    -9 is a code if it is over twice as frequent as all other values from -10 to -8.
    """
    numbers = parse_floats(table.cells[str(index)]).drop_nulls().to_numpy()
    distance = abs(numbers - _PLINK_MISSING_CODE)
    code_count = np.count_nonzero(distance == 0)
    neighbour_count = np.count_nonzero(distance <= 1) - code_count
    if code_count > 2 * neighbour_count:
        warnings.append(
            f"Read -9 as missing in {table.names[index]}, as PLINK does. If it is a value, pass "
            '`missing=["none"]`.'
        )
        return [_PLINK_MISSING_CODE]
    negative = numbers[numbers < 0]
    is_sign_coded = (abs(numbers) == 1).all()
    has_negative_fractions = (negative != np.rint(negative)).any()
    return [] if is_sign_coded or has_negative_fractions else None
