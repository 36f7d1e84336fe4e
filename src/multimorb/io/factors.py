"""Reading of risk factors, with inference of categorical columns and missing-value codes."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.factors import Factors
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.io import files
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.demographics import check_ids, normalise_levels, parse_ids
from multimorb.io.table.digit_grouping import has_ambiguous_points, remove_thousands_separators
from multimorb.io.table.numbers import SPREADSHEET_ERRORS, parse_floats
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import ColumnPredicate, Table

#: The type of a column, if the user specified it.
VariableType = Literal["categorical", "continuous"]

#: UK Biobank's labels and numeric codes for non-response.
NO_ANSWER_LABELS = ["do not know", "prefer not to answer"]
_NO_ANSWER_CODES = {-1, -3, -121, -818}
#: Normalised names of the columns that are not risk factors by default.
_NON_FACTOR_NAMES = {*column_aliases.DEMOGRAPHIC, "fid", ""} - {*column_aliases.INCOME}
#: A column with at most this many distinct integers is taken to contain category codes.
MAX_CODE_LEVELS = 10
#: The same limit for a column whose name implies codes. UK Biobank has 106 genotyping batches.
_MAX_NAMED_CODE_LEVELS = 200
#: Normalised names of coded columns, including UK Biobank's fields for centre, ethnicity and batch.
_CODE_NAME = re.compile(
    r"(\w+_)?(cent(re|er)|site|batch|plate|array|chip|cohort|region|ethnicity|race)"
    r"(_?(id|code|no|number)|_?\d+)?|ethnic_(group|background)"
    r"|(participant_)?(f_?|p|x)?(54|21000|22000)(_i?\d+)*"
)
#: A number with a unit, a currency, a bound or accounting parentheses: "72 kg", "<0.5" or "(1.5)".
_NUMBER_WITH_UNIT = r"^[(<>≤≥~\p{Sc}]? ?-?\d[\d.,' ]*([-)%\p{Sc}]| \p{L}[\p{L}/\d]{0,7}|kg|cm)?$"


def read_factors(
    source: Any,
    *,
    only: Sequence[str] = (),
    categorical: Sequence[str] = (),
    continuous: Sequence[str] = (),
    missing: Sequence[str | float] | None = None,
    sheet: str | None = None,
) -> Factors:
    """Read risk factors for `trajectories.risk_factors`.

    Columns of text or with two values are categorical. By default so are columns with at most 10
    distinct integers, and integers under a name such as centre, batch or ethnicity.

    Parameters
    ----------
    source
        Path or data frame with a column of IDs, and a column for each factor.
    only
        Columns to read. By default all are read, except IDs, age, sex and the dates of follow-up.
    categorical
        Numeric columns to read as categorical.
    continuous
        Columns to read as continuous, although they have few distinct integers.
    missing
        Values to read as missing, in addition to NA, "do not know" and "prefer not to answer". The
        default is UK Biobank's -1, -3, -121 and -818, in columns with no other negative value.
    sheet
        Name of the sheet, if `source` is a workbook with several tables.

    Returns
    -------
    Factors
        The IDs, and the factors as numbers if continuous or as strings if categorical.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> table = pl.DataFrame(
    ...     {
    ...         "id": ["a", "b", "c", "d"],
    ...         "bmi": [21.5, 30.25, -3.0, 25.0],
    ...         "smoking": ["Never", "Former", "Never", "Do not know"],
    ...     }
    ... )
    >>> mm.read_factors(table).values.rows()
    [(21.5, 'never'), (30.25, 'former'), (None, 'never'), (25.0, None)]
    """
    path = files.get_path(source)
    if only and not (path and path.is_fifo()):  # A pipe cannot be streamed.
        is_selected = build_column_selector([*only, *column_aliases.ID])
        table = open_table(source, _is_id_name, sheet=sheet, is_selected=is_selected).read()
    else:
        table = open_table(source, _is_id_name, sheet=sheet, buffered=True).read()
    ids = parse_ids(table, column_aliases.require_column(table, "the person", column_aliases.ID))
    check_ids(table, ids.to_frame())
    if only:
        indices = list(dict.fromkeys(find_by_name(name, table.names, "column") for name in only))
    else:
        indices = [
            i for i, name in enumerate(table.names) if normalise_name(name) not in _NON_FACTOR_NAMES
        ]
    names = [table.names[index] for index in indices]
    if not names or not len(table) or len(set(names)) < len(names):
        table.raise_error(
            "The table must have at least one row, and at least one factor beside the id, each "
            f"named once. {table.format_header()}"
        )
    types = find_variable_types(table.names, categorical, continuous)
    warnings: list[str] = []
    columns = [parse_variable(table, i, types.get(i), missing, warnings) for i in indices]
    columns = convert_integer_codes(columns, {table.names[index] for index in types}, warnings)
    return Factors(ids, pl.DataFrame(columns), tuple(warnings), table.source)


def build_column_selector(names: Sequence[str]) -> ColumnPredicate:
    """Build the predicate that selects every column that `find_by_name` could match to `names`."""
    normalised_names = set(map(normalise_name, names))
    return lambda name: normalise_name(name) in normalised_names


def find_variable_types(
    names: Sequence[str], categorical: Sequence[str], continuous: Sequence[str]
) -> dict[int, VariableType]:
    """Return the type that the user specified for each column, by its index in `names`."""
    types: dict[int, VariableType] = {
        find_by_name(name, names, "column"): "categorical" for name in categorical
    }
    for name in continuous:
        if types.setdefault(find_by_name(name, names, "column"), "continuous") != "continuous":
            raise InputError(
                f"The column {name} cannot be both categorical and continuous. Remove it from "
                "`categorical`, or from `continuous` and any spline terms."
            )
    return types


def convert_integer_codes(
    columns: Sequence[pl.Series], excluded_names: Collection[str], warnings: list[str]
) -> list[pl.Series]:
    """Make the columns of integer codes categorical, and append a warning that names them."""
    names = [
        column.name
        for column in columns
        if column.name not in excluded_names and _has_integer_codes(column)
    ]
    if names:
        warnings.append(
            f"Read {format_list(names, max_items=50)} as categorical, because the values are few "
            "distinct integers. To model such a column as continuous, name it in `continuous`. To "
            "exclude codes for missing values, list them in `missing`."
        )
    return [_format_levels(column) if column.name in names else column for column in columns]


def parse_variable(
    table: Table,
    index: int,
    variable_type: VariableType | None,
    missing: Sequence[str | float] | None,
    warnings: list[str],
) -> pl.Series:
    """Parse column `index` as Float64 or, if it is categorical or binary, as normalised text.

    `missing` lists the values to read as null. If it is None, UK Biobank's codes are detected.
    """
    name = table.names[index]
    text = table.cells[str(index)]
    missing_labels, missing_codes = _parse_missing_values(*map(str, missing or ()))
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count() or has_ambiguous_points(text):
        if variable_type != "categorical":
            text = remove_thousands_separators(table, index, warnings)
        text = normalise_levels(text)
        text = text.set(text.is_in(missing_labels.implode()).fill_null(False), None)
        error_rows = text.is_in(SPREADSHEET_ERRORS).arg_true()
        if len(error_rows):
            table.raise_error(
                f"{name} contains a spreadsheet's error value. Correct it, or leave it empty.",
                error_rows[0],
            )
        if parse_floats(text.unique().drop_nulls()).null_count():
            if variable_type != "categorical":
                _check_categorical(table, index, text, variable_type, warnings)
            return text.alias(name)
        column_table = Table(
            (name,), text.to_frame("0"), table.line_numbers, table.unit, table.source
        )
        numbers = pl.Series(column_table.parse_numbers([0])[:, 0])

    numbers = numbers.fill_nan(None).alias(name)
    infinite_rows = numbers.is_infinite().arg_true()
    if len(infinite_rows):
        table.raise_error(f"{name} is not finite. Correct it, or leave it empty.", infinite_rows[0])
    if missing is None:
        missing_codes = _detect_no_answer_codes(table, numbers, warnings)
    if missing_codes:
        numbers = numbers.set(numbers.is_in(missing_codes).fill_null(False), None)
    if variable_type == "categorical" or (variable_type is None and _is_binary(numbers)):
        return _format_levels(numbers)
    return numbers


def _is_id_name(name: str) -> bool:
    return normalise_name(name) in column_aliases.ID


def _is_binary(numbers: pl.Series) -> bool:
    """Return whether there are at most two distinct values. The first 20 usually decide."""
    observed = numbers.drop_nulls()
    return observed.head(20).n_unique() <= 2 and observed.n_unique() <= 2


def _format_levels(numbers: pl.Series) -> pl.Series:
    return normalise_levels(numbers.cast(pl.String).replace("-0.0", "0")).alias(numbers.name)


def _has_integer_codes(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return False
    levels = column.drop_nulls().unique()
    max_levels = MAX_CODE_LEVELS
    if _CODE_NAME.fullmatch(normalise_name(column.name)):
        max_levels = _MAX_NAMED_CODE_LEVELS
    # Codes repeat. In a table of a few rows, any column has few distinct values.
    return len(levels) <= min(max_levels, column.count() * 2 / 3) and (levels % 1 == 0).all()


@lru_cache(maxsize=8)
def _parse_missing_values(*missing: str) -> tuple[pl.Series, list[float]]:
    """Return the normalised labels, and the numbers, that denote a missing value."""
    labels = normalise_levels(pl.Series([*NO_ANSWER_LABELS, *missing])).drop_nulls()
    return labels, parse_floats(labels).drop_nulls().to_list()


def _detect_no_answer_codes(table: Table, numbers: pl.Series, warnings: list[str]) -> list[float]:
    """Return the negative values of `numbers` if all are UK Biobank's codes for non-response."""
    codes = numbers.filter(numbers < 0).unique().sort().to_list()
    if not codes or not _NO_ANSWER_CODES.issuperset(codes):
        return []
    if np.isin(numbers.drop_nulls().unique(), [-1, 0, 1]).all():
        table.raise_error(
            f"In {numbers.name}, -1 may be a value or UK Biobank's code for no answer. Pass "
            '`missing=[-1]` if it is a code, or `missing=["none"]` if it is a value.',
            parameter="missing",
        )
    warnings.append(
        f"Read {format_list(f'{code:g}' for code in codes)} as no answer in {numbers.name}, "
        'following UK Biobank. If they are values, pass `missing=["none"]`.'
    )
    return codes


def _check_categorical(
    table: Table,
    index: int,
    text: pl.Series,
    variable_type: VariableType | None,
    warnings: list[str],
) -> None:
    """Reject a numeric column that has invalid cells, and warn of other mixed columns.

    Numbers among text labels, such as 1, 2 and "3+", are levels.
    """
    name = table.names[index]
    levels = text.drop_nulls().unique()
    numbers = parse_floats(levels)
    is_label = text.is_in(levels.filter(numbers.is_null()).implode()).fill_null(False)
    number_count = text.count() - int(is_label.sum())
    distinct_numbers = numbers.drop_nulls().to_numpy()
    is_measurement = (
        len(distinct_numbers) > MAX_CODE_LEVELS
        or (distinct_numbers != np.rint(distinct_numbers)).any()
        or (2 * len(distinct_numbers) > number_count and distinct_numbers.max() > 20)
    )
    # Cells and levels that contain a number, whether or not it can be parsed.
    numeric_cell_count = max(number_count, text.str.contains(_NUMBER_WITH_UNIT).sum())
    numeric_level_count = max(len(distinct_numbers), levels.str.contains(_NUMBER_WITH_UNIT).sum())
    if (
        variable_type == "continuous"
        or (is_measurement and 2 * numeric_cell_count > text.count())
        or numeric_level_count > max(MAX_CODE_LEVELS, len(levels) / 2)
    ):
        row = is_label.arg_true()[0]
        value = table.cells[str(index)][row].strip()[:60]
        table.raise_error(
            f"{name} is {value!r}, which is not a number. Correct it, leave it empty, or list it "
            "in `missing`. If this covariate or factor is categorical, name it in `categorical`.",
            row,
        )
    if number_count:
        warnings.append(
            f"Read {name} as categorical, because it has both numbers and text. If the text "
            "denotes missing values, list it in `missing`."
        )
