"""Header detection, and validation of rows against the header."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.io.table import dialect
from multimorb.io.table.csv_parser import count_incomplete_lines, iter_records
from multimorb.io.table.dialect import DefaultNames, HeaderPredicate
from multimorb.io.table.numbers import MISSING_VALUES, SPREADSHEET_ERRORS
from multimorb.io.table.row_names import has_quoted_row_number, has_row_names
from multimorb.io.table.table import HEAD_ROWS, Table
from multimorb.io.table.writer import unescape_formula

#: The 1-based line or row number of a row in its file, and the row's cells.
NumberedRow = tuple[int, Sequence[str]]

#: First cells that mark a summary row of a spreadsheet.
TOTAL_LABELS = ("total", "total:", "totals", "grand total", "sum", "mean", "average")
#: The head of a very wide table is limited to about this many cells, but has at least 100 rows.
_MAX_HEAD_CELLS = 1_000_000
_MIN_HEAD_ROWS = 100
#: Number of rows that are searched for R's quoted row numbers.
_QUOTING_SAMPLE_ROWS = 10


@dataclass(frozen=True)
class TableHeader:
    """The column names of a table.

    Attributes
    ----------
    names
        The names with normalised whitespace. A column of R's row names is named "".
    raw_fields
        The header as written, which recurs in concatenated files.
    """

    names: tuple[str, ...]
    raw_fields: Sequence[str]

    @classmethod
    def from_rows(
        cls,
        fields: Sequence[str],
        first_rows: Sequence[NumberedRow],
        *,
        is_row_number_quoted: bool = False,
    ) -> Self:
        """Build the header from its `fields`, detecting R's row names in the `first_rows`.

        Raise `InputError` if all rows have more values than the header for any other reason.
        """
        header = cls(tuple(unescape_formula(" ".join(name.split())) for name in fields), fields)
        data_rows = header._select_data_rows(first_rows[:HEAD_ROWS])
        if has_row_names(header.names, data_rows, is_row_number_quoted=is_row_number_quoted):
            return cls(("", *header.names[: header.width]), fields)
        return header

    @cached_property
    def width(self) -> int:
        """The number of columns, up to the last one that has a name."""
        return dialect.count_filled_columns([self.names])

    def build_table(
        self, rows: Sequence[NumberedRow], unit: str, columns: Sequence[int] | None = None
    ) -> Table:
        """Validate the data rows among `rows`, and return their `columns` (by default, all).

        `unit` is what the row numbers count: "line" or "row".
        """
        data_rows = self._select_data_rows(rows)
        if len(data_rows) < len(rows):
            self._check_summary_rows(rows, data_rows[-1][0] if data_rows else 0, unit)
        rows = data_rows
        width = self.width
        name_count = len(self.names)
        for number, row in rows:
            if row[0].startswith("#") and row[0].lower() in SPREADSHEET_ERRORS:
                raise InputError(
                    f"{unit.capitalize()} {number} starts with {row[0]}, a spreadsheet's error "
                    "value. Correct it, or delete the row."
                )
            if len(row) < width or any(cell.strip() for cell in row[name_count:]):
                raise InputError(
                    f"{unit.capitalize()} {number} has {format_count(len(row), 'value')}, but the "
                    f"header has {name_count}. Check for an omitted value (write NA), a stray "
                    "separator or quote, or a truncated file."
                )
        if columns is None:
            columns = range(width)
            values = [row[:width] for _, row in rows]
        else:
            values = [[row[i] for i in columns] for _, row in rows]
        cells = pl.DataFrame(values, schema={str(i): pl.String for i in columns}, orient="row")
        line_numbers = np.array([number for number, _ in rows], np.int64)
        return Table(self.names[:width], cells, line_numbers, unit)

    def is_data_row(self, row: Sequence[str]) -> bool:
        """Return False for a repeated header, a blank row, a comment, a total or a footnote."""
        if row == self.raw_fields:
            return False
        non_blank_cells = (text for cell in row if (text := cell.strip()))
        first_cell = next(non_blank_cells, "").lower()
        if not first_cell or first_cell in TOTAL_LABELS:
            return False
        if first_cell[0] == "#" and first_cell not in MISSING_VALUES + SPREADSHEET_ERRORS:
            return False
        if " " not in first_cell or next(non_blank_cells, None) is not None:
            return True
        # A single cell of several words is a footnote, unless it is data with the wrong separator.
        has_digits = [any(map(str.isdigit, word)) for word in first_cell.split()]
        return len(has_digits) == self.width and 2 * sum(has_digits) >= self.width

    def _check_summary_rows(
        self, rows: Sequence[NumberedRow], last_data_number: int, unit: str
    ) -> None:
        """Raise `InputError` for a row that is labelled as a total, but may be a data row.

        A data row precedes other data rows, or has a value in every column and text in some.
        """
        for number, row in rows:
            label, *values = [text for cell in row if (text := cell.strip())] or [""]
            if label.lower() not in TOTAL_LABELS or row == self.raw_fields:
                continue
            has_text = any(
                value.lower() not in MISSING_VALUES + SPREADSHEET_ERRORS
                and not any(map(str.isdigit, value))
                for value in values
            )
            if number < last_data_number or (has_text and len(values) + 1 >= self.width):
                raise InputError(
                    f"{unit.capitalize()} {number} starts with {label!r}, but is not a final row "
                    "of totals. Delete it if it is a summary, or rename it if it is data."
                )

    def _select_data_rows(self, rows: Sequence[NumberedRow]) -> list[NumberedRow]:
        return [(number, row) for number, row in rows if self.is_data_row(row)]


class TextLayout(NamedTuple):
    """The layout of delimited text, as detected from its first lines.

    Attributes
    ----------
    header
        The column names.
    head
        The first data rows.
    preamble
        The text above the header.
    separator
        The field separator. " " stands for any run of spaces and tabs.
    field_count
        Number of fields in the first data row, or 0 if there is none.
    data_start
        Number of lines before the first row.
    head_end
        Number of lines up to the end of `head`, or None if no further row is to be expected.
    """

    header: TableHeader
    head: Table
    preamble: str
    separator: str
    field_count: int
    data_start: int
    head_end: int | None


def detect_layout(
    lines: Sequence[str],
    is_column_name: HeaderPredicate,
    default_names: DefaultNames | None,
    *,
    is_complete_file: bool,
) -> TextLayout:
    """Detect the separator and the header in the first `lines` of a file, and parse the head.

    If no header is recognised, the columns get the `default_names`. Without those, the head has no
    rows and the first line as its names, so that the caller can report the columns it requires.
    """
    start, separator = dialect.find_header(lines, is_column_name)
    end = min(start + HEAD_ROWS, len(lines))
    records = iter_text_rows(lines[start:end], separator, start + 1)
    _, fields = next(records, (0, []))
    is_table = True
    if any(map(is_column_name, fields)):
        next_line_number, _ = next(records, (end + 1, []))  # A quoted name may span lines.
        data_start = next_line_number - 1
    elif default_names and start < end:
        title_count, separator = dialect.find_first_row(lines[start:end])
        start += title_count
        data_start = start
        fields = default_names(_count_headerless_columns(lines[start:end], separator, start + 1))
    else:
        is_table = False
        data_start = start + 1
        end = data_start

    max_head_rows = max(_MIN_HEAD_ROWS, _MAX_HEAD_CELLS // max(1, len(fields)))
    end = min(end, data_start + max_head_rows)
    has_more_rows = is_table and (end < len(lines) or not is_complete_file)
    if has_more_rows:
        end -= count_incomplete_lines(lines[data_start:end], separator, len(fields))
    head_lines = lines[data_start:end]
    rows = list(iter_text_rows(head_lines, separator, data_start + 1, len(fields)))
    is_row_number_quoted = has_quoted_row_number(head_lines[:_QUOTING_SAMPLE_ROWS])
    header = TableHeader.from_rows(fields, rows, is_row_number_quoted=is_row_number_quoted)
    return TextLayout(
        header=header,
        head=replace(header.build_table(rows, "line"), separator=separator),
        preamble="".join(lines[:start]),
        separator=separator,
        field_count=next((len(row) for _, row in rows if header.is_data_row(row)), 0),
        data_start=data_start,
        head_end=end if has_more_rows else None,
    )


def iter_text_rows(
    lines: Iterable[str], separator: str, first_line_number: int, field_count: int = 0
) -> Iterator[NumberedRow]:
    """Yield the records of `csv_parser.iter_records`, rejecting any with too many columns."""
    for line_number, row in iter_records(lines, separator, first_line_number, field_count):
        if len(row) > dialect.MAX_COLUMNS:
            raise InputError(
                f"Line {line_number} has {len(row):,} columns, which exceeds the limit of "
                f"{dialect.MAX_COLUMNS:,}."
            )
        yield line_number, row


def _count_headerless_columns(lines: Sequence[str], separator: str, first_line_number: int) -> int:
    # Whitespace cannot delimit an empty cell, so then the first row has every column.
    sample_size = 1 if separator == " " else dialect.TITLE_SEARCH_ROWS
    rows = iter_text_rows(lines[:sample_size], separator, first_line_number)
    return dialect.count_filled_columns(row for _, row in rows)
