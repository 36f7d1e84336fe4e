"""`Table`: cells that remain text until a column is parsed, with their locations for errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.numbers import (
    MISSING_VALUES,
    find_decimal_marks,
    normalise_numbers,
    parse_floats,
    replace_where,
)
from multimorb.io.table.writer import unescape_formulas

#: Number of leading rows from which a table's layout and notation are inferred.
HEAD_ROWS = 1_000

#: Returns whether the column of that name is to be parsed.
ColumnPredicate = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    """The header and data rows of a table, or of one chunk of it.

    Attributes
    ----------
    names
        The column names. They may be empty or repeated, so columns are addressed by index.
    cells
        Text columns, each named for its index: "0", "1" and so on. Columns that were not selected
        on reading are absent.
    line_numbers
        The 1-based position of each row in its file.
    unit
        What `line_numbers` count: "line" or "row".
    source
        The file's name and checksum, or None for a data frame or a chunk of an unbuffered reader.
    separator
        The field separator, or "" if the table is not delimited text.
    head_cells
        The first rows of all columns of delimited text, if `cells` may omit columns.
    """

    names: tuple[str, ...]
    cells: pl.DataFrame
    line_numbers: IntArray
    unit: str
    source: SourceFile | None = None
    separator: str = ""
    head_cells: pl.DataFrame | None = None

    @classmethod
    def concatenate(cls, chunks: Sequence[Self], *, rechunk: bool = True) -> Self:
        """Concatenate consecutive `chunks` of one table."""
        return replace(
            chunks[0],
            cells=pl.concat((chunk.cells for chunk in chunks), rechunk=rechunk),
            line_numbers=np.concatenate([chunk.line_numbers for chunk in chunks]),
        )

    def __len__(self) -> int:
        return len(self.line_numbers)

    @cached_property
    def decimal_marks(self) -> frozenset[str]:
        """The decimal marks in the first rows of delimited text; none for any other source."""
        if not self.separator:
            return frozenset()
        cells = self.cells.head(HEAD_ROWS) if self.head_cells is None else self.head_cells
        return find_decimal_marks(pl.concat(cells.get_columns(), rechunk=True))

    def filter(self, mask: BoolArray) -> Self:
        """Return the rows where `mask` is true."""
        return replace(self, cells=self.cells.filter(mask), line_numbers=self.line_numbers[mask])

    def with_names(self, names: Sequence[str]) -> Self:
        """Return the table with its columns renamed to `names`."""
        return replace(self, names=tuple(names))

    def get_provenance(self, default_name: str) -> tuple[str, tuple[SourceFile, ...]]:
        """Return the file's name and source, or `default_name` and no source for a data frame."""
        return (self.source.name, (self.source,)) if self.source else (default_name, ())

    def format_location(self, row: int) -> str:
        """Format the position in the file of the row with index `row`, such as "line 4"."""
        return f"{self.unit} {self.line_numbers[row]}"

    def format_header(self) -> str:
        """Format the column names as a sentence, for an error about a missing column."""
        names = format_list([name[:40] for name in self.names if name], max_items=20)
        return f"Found: {names or 'nothing'}."

    def raise_error(
        self, message: str, row: int | None = None, *, parameter: str | None = None
    ) -> NoReturn:
        """Raise an `InputError` prefixed with the file's name and the location of `row`."""
        prefixes = [self.source.name] if self.source else []
        if row is not None:
            prefixes.append(self.format_location(row))
        if prefixes:
            message = f"{', '.join(prefixes)}: {message}"
        raise InputError(message, parameter)

    def find_column(self, *aliases: str) -> int | None:
        """Return the index of the first of the normalised names `aliases` that is in the header."""
        names = [normalise_name(name) for name in self.names]
        return next((names.index(alias) for alias in aliases if alias in names), None)

    def get_text(self, column: int) -> pl.Series:
        """Return the text of `column` with normalised whitespace, and "" for empty cells."""
        return normalise_whitespace(self.cells[str(column)].fill_null(""))

    def parse_numbers(self, columns: Sequence[int], *, allow_grouping: bool = False) -> FloatArray:
        """Parse `columns` into an array of shape (n_rows, n_columns), with NaN for missing values.

        The decimal mark may be a point or a comma, but not both. `allow_grouping` accepts thousands
        separators, and suits counts. Any other text raises `InputError`.
        """
        text = pl.concat([self.cells[str(column)] for column in columns], rechunk=True)
        values = text.cast(pl.Float64, strict=False)
        is_irregular = values.is_null() & text.is_not_null()
        if allow_grouping:
            is_irregular |= text.str.contains(r"\.\d{3}")
        if is_irregular.any():
            if allow_grouping:
                ungrouped = replace_where(
                    text,
                    is_irregular,
                    lambda rows: normalise_numbers(text[rows], allow_grouping=True),
                )
                values = parse_floats(ungrouped)
            else:
                self._check_decimal_mark(text, columns)
                values = parse_floats(text)
            unparsed = values.is_null().arg_true()
            tokens = text[unparsed].str.strip_chars().str.to_lowercase()
            invalid = unparsed.filter(~tokens.is_in(MISSING_VALUES))
            if len(invalid):
                self._reject_cell(text, columns, invalid[0], "which is not a number")
        return values.to_numpy().reshape(len(columns), len(self)).T

    def parse_finite_numbers(self, columns: Sequence[int]) -> FloatArray:
        """Parse `columns` with `parse_numbers`, and raise `InputError` for an infinite value."""
        values = self.parse_numbers(columns)
        infinite_cells = np.argwhere(np.isinf(values))
        if len(infinite_cells):
            row, index = infinite_cells[0].tolist()
            name = self.names[columns[index]]
            self.raise_error(f"{name} is not finite. Correct it, or leave it empty.", row)
        return values

    def _check_decimal_mark(self, text: pl.Series, columns: Sequence[int]) -> None:
        """Reject the first cell with the rarer mark, if `text` has decimal points and commas."""
        if not text.str.contains(",", literal=True).any():
            return
        has_comma = text.str.contains(r"\d,\d")
        has_point = text.str.contains(r"\.\d")
        if has_comma.any() and has_point.any():
            index = min(has_comma, has_point, key=pl.Series.sum).arg_true()[0]
            self._reject_cell(text, columns, index, "but the table mixes decimal points and commas")

    def _reject_cell(
        self, text: pl.Series, columns: Sequence[int], index: int, reason: str
    ) -> NoReturn:
        """Raise `InputError` for `text[index]`, where `text` is the concatenated `columns`."""
        column, row = divmod(index, len(self))
        name = self.names[columns[column]]
        value = text[index].strip()[:60]
        self.raise_error(f"{name} is {value!r}, {reason}. Correct it, or leave it empty.", row)


def select_columns(names: Sequence[str], is_selected: ColumnPredicate | None) -> list[int]:
    """Return the indices of the selected `names`, and always 0, which may hold row names."""
    return [i for i, name in enumerate(names) if not i or is_selected is None or is_selected(name)]


def normalise_whitespace(text: pl.Series) -> pl.Series:
    """Collapse and strip whitespace, compose accents (NFC), and undo the escaping of formulas."""
    if not text.str.contains(r"[^!-&(-~]").any():  # Printable ASCII with no space or apostrophe.
        return text
    normalised = text.str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars()
    if text.str.contains(r"\p{M}").any():
        normalised = normalised.str.normalize("NFC")
    return unescape_formulas(normalised)


def wrap_list(name: str, source: Any) -> Any:
    """Convert a list, tuple, set or Series to a frame of the column `name`; return others as is."""
    if isinstance(source, list | tuple | set | pl.Series):
        return pl.DataFrame({name: list(map(str, source))}, {name: pl.String})
    return source
