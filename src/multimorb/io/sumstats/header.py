"""Column lookup in the header of a table of summary statistics."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.io.sumstats.column_aliases import to_column_key
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import Table


class FieldLocation(NamedTuple):
    """The location of a field in each row of a table.

    Attributes
    ----------
    column
        Index of the column. By default the field is the entire cell.
    pattern
        A regular expression whose first group captures the field from the cell, or None.
    vcf_keys
        The keys under which a VCF's FORMAT column may list the field.
    format_column
        Index of that FORMAT column, or None if the table is not a VCF.
    """

    column: int
    pattern: str | None = None
    vcf_keys: tuple[str, ...] = ()
    format_column: int | None = None

    @property
    def required_columns(self) -> list[int]:
        """Indices of the columns that `read_values` reads."""
        return [self.column] if self.format_column is None else [self.column, self.format_column]

    def read_values(self, table: Table) -> pl.Series:
        """Return the field's value in every row of `table`."""
        cells = table.cells[str(self.column)]
        if self.pattern:
            return cells.cast(pl.String).str.extract(self.pattern)
        if self.format_column is None:
            return cells
        formats = table.cells[str(self.format_column)]
        index_by_format = {text: self._find_key(text) for text in formats.drop_nulls().unique()}
        indices = formats.replace_strict(index_by_format, default=None, return_dtype=pl.Int32)
        return cells.str.split(":").list.get(indices, null_on_oob=True)

    def get_name(self, table: Table) -> str:
        """Return the field's name in the file: its VCF keys, or else its column's name."""
        return "/".join(self.vcf_keys) or table.names[self.column]

    def _find_key(self, vcf_format: str) -> int | None:
        """Return the index of the first key of `vcf_format`, such as "ES:SE", in `vcf_keys`."""
        keys = vcf_format.split(":")
        return next((index for index, key in enumerate(keys) if key in self.vcf_keys), None)


class SumstatsHeader:
    """Finds the columns of a table by name and by content.

    Attributes
    ----------
    head
        The header and the first rows, on which all tests of content are based.
    keys
        Each column's normalised name. Selecting a set of columns rewrites these, and leaves an
        empty key for a column that must not be used.
    """

    def __init__(self, head: Table) -> None:
        self.head = head
        self.keys = [to_column_key(name) for name in head.names]

    def iter_matches(self, patterns: str) -> Iterator[int]:
        """Yield the columns whose key matches each of the space-separated `patterns`, in order."""
        for pattern in patterns.split():
            is_match = re.compile(pattern).fullmatch
            yield from (index for index, key in enumerate(self.keys) if is_match(key))

    def find_first(self, patterns: str) -> int | None:
        """Return the first column that matches `patterns`, or None."""
        return next(self.iter_matches(patterns), None)

    def find_user_column(self, name: str) -> int:
        """Return the index of a column that the user specified by name or by 1-based number."""
        names = self.head.names
        if name not in names and name.isdecimal() and 0 < int(name) <= len(names):
            return int(name) - 1
        return find_by_name(name, names, "column")

    def has_column(self, name: str) -> bool:
        """Return whether a column is called `name`, after normalising both names."""
        return normalise_name(name) in map(normalise_name, self.head.names)

    def has_content(self, column: int, pattern: str) -> bool:
        """Return whether any cell of `column` matches `pattern`. An empty pattern always does."""
        return not pattern or self.head.cells[str(column)].str.contains(pattern).any()

    def has_majority(self, column: int, pattern: str) -> bool:
        """Return whether over half of the non-missing cells of `column` match `pattern`."""
        values = self.get_values(column)
        return 2 * values.str.contains(pattern).sum() > len(values)

    def get_values(self, column: int) -> pl.Series:
        """Return the non-missing cells of `column`."""
        text = self.head.get_text(column)
        return text.filter(~text.str.to_lowercase().is_in(MISSING_VALUES))

    def is_empty(self, column: int) -> bool:
        """Return whether every cell of `column` is missing."""
        return self.get_values(column).is_empty()
