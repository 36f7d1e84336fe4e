"""Formatting of tables for reports and the terminal.

This module defines the formats of the columns that many analyses share. A result declares those of
its other columns in `_column_formats`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from multimorb.base.formatting import format_interval, format_number, format_p_value
from multimorb.base.result import ColumnFormat

#: Columns of an estimate and its confidence limits. The limits are displayed in one column.
_INTERVAL_COLUMNS = (
    ("beta", "ci_low", "ci_high"),
    ("odds_ratio", "or_ci_low", "or_ci_high"),
    ("hr", "hr_ci_low", "hr_ci_high"),
    ("h2", "h2_ci_low", "h2_ci_high"),
    ("rg", "rg_ci_low", "rg_ci_high"),
)
_STANDARD_FORMATS = {
    "snp": ColumnFormat("Variant"),
    "rsid": ColumnFormat("Variant"),
    "chrom": ColumnFormat("Chr"),
    "pos": ColumnFormat("Position"),
    "eaf": ColumnFormat("EAF"),
    "beta": ColumnFormat("Effect"),
    "hr": ColumnFormat("Hazard ratio"),
    "h2": ColumnFormat("h²"),
    "rg": ColumnFormat("rg"),
    "se": ColumnFormat("SE"),
    "sd": ColumnFormat("SD"),
    "z": ColumnFormat("z"),
    "p": ColumnFormat("p", "p"),
    "neg_log10_p": ColumnFormat("−log₁₀ p", ".1f"),
    "fdr_p": ColumnFormat("Adjusted p"),
    "n": ColumnFormat("n"),
    "k": ColumnFormat("k"),
    "r": ColumnFormat("r"),
    "r2": ColumnFormat("r²"),
    "df": ColumnFormat("df"),
    "q_df": ColumnFormat("df"),
    "q_p": ColumnFormat("p (Q)"),
    "i2": ColumnFormat("I²", ".0%"),
    **{low: ColumnFormat("95% CI") for _, low, _ in _INTERVAL_COLUMNS},
}


class FormattedColumn(NamedTuple):
    """The heading and the cells of a column as text. A numeric column is aligned to the right."""

    heading: str
    cells: list[str]
    is_numeric: bool


def format_columns(
    table: pl.DataFrame, formats: Mapping[str, ColumnFormat]
) -> list[FormattedColumn]:
    """Format `table` for display, with `formats` taking precedence over the standard formats.

    The limits of each confidence interval are joined, empty columns are omitted, and any `note`
    column comes last.
    """
    cells = {
        column.name: _format_cells(column, _get_number_format(column.name, formats))
        for column in table
    }
    for estimate, low, high in _INTERVAL_COLUMNS:
        if low not in cells:
            continue
        for index, row in enumerate(table.select(estimate, low, high).iter_rows()):
            if None not in row:
                estimate_text, low_text, high_text = format_interval(*row)
                cells[estimate][index] = estimate_text
                cells[low][index] = f"{low_text} to {high_text}"
        del cells[high]
    if "note" in cells:
        cells["note"] = cells.pop("note")
    return [
        FormattedColumn(
            heading=_get_heading(name, formats),
            cells=column_cells,
            is_numeric=table[name].dtype.is_numeric() or is_count_column(name),
        )
        for name, column_cells in cells.items()
        if any(column_cells)
    ]


def is_count_column(name: str) -> bool:
    """Return whether the column `name` contains counts, as integers or as text such as "<10"."""
    return name.startswith("n_") or name == "n"


def _get_heading(name: str, formats: Mapping[str, ColumnFormat]) -> str:
    """Return the declared heading of column `name`, or else derive one: n_loci gives "Loci"."""
    for source in formats, _STANDARD_FORMATS:
        if name in source and (heading := source[name].heading):
            return heading
    return name.removeprefix("n_").replace("_", " ").capitalize()


def _get_number_format(name: str, formats: Mapping[str, ColumnFormat]) -> str | None:
    """Return the `ColumnFormat.number_format` of column `name`, or None for the default."""
    for source in formats, _STANDARD_FORMATS:
        if name in source and (number_format := source[name].number_format):
            return number_format
    if name.startswith("pp_") or name.endswith("_pp"):  # Posterior probabilities.
        return ".3f"
    return "p" if name.endswith("_p") else None


def _format_cells(column: pl.Series, number_format: str | None) -> list[str]:
    is_count = is_count_column(column.name)
    return [_format_cell(value, number_format, is_count) for value in column]


def _format_cell(value: object, number_format: str | None, is_count: bool) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() if is_count:
            return f"{value:,}"
        case float() if number_format == "p":
            return format_p_value(value)
        case float() if number_format:
            return format(value, number_format)
        case float():
            return format_number(value)
    return str(value)
