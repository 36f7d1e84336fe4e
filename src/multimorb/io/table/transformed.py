"""A view of a table whose chunks are renamed or reshaped as they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from multimorb.io.table.base import RowFilter, TableChunk, TableReader
from multimorb.io.table.table import Table


@dataclass(frozen=True)
class TransformedReader(TableReader):
    """A reader that applies a function to each chunk of another reader.

    Attributes
    ----------
    source
        The underlying reader. It receives `numeric_columns`, whose indices must not change.
    transform
        Converts one chunk of `source`.
    """

    source: TableReader
    transform: Callable[[Table], Table]

    @classmethod
    def from_reader(cls, source: TableReader, transform: Callable[[Table], Table]) -> Self:
        """Apply `transform` to the head and to each chunk of `source`."""
        return cls(transform(source.head), source, transform, path=source.path)

    @classmethod
    def from_names(cls, source: TableReader, names: Sequence[str]) -> Self:
        """Rename the columns of `source` to `names`."""
        return cls.from_reader(source, lambda table: table.with_names(names))

    def iter_chunks(self, row_filter: RowFilter | None = None) -> Iterator[TableChunk]:
        """Yield the transformed rows that pass `row_filter`."""
        for chunk in replace(self.source, numeric_columns=self.numeric_columns).iter_chunks():
            yield TableChunk.from_table(self.transform(chunk.table), row_filter)
