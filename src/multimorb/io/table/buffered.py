"""Reading of tables that are first loaded into memory: workbooks, and small files or pipes.

Such tables are often edited in a spreadsheet. Unlike a streamed file, buffered text therefore may
omit its final line break at any size, and may have subtotals in any row.
"""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile
from multimorb.io import files
from multimorb.io.table import compression, dialect
from multimorb.io.table.base import InMemoryReader, RowFilter, TableChunk
from multimorb.io.table.dataframe import convert_frame, translate_parquet_errors
from multimorb.io.table.delimited import (
    DelimitedReader,
    IrregularBlockError,
    LineBlock,
    read_layout,
)
from multimorb.io.table.dialect import DefaultNames, HeaderPredicate
from multimorb.io.table.excel import read_table_sheet
from multimorb.io.table.header import TOTAL_LABELS, NumberedRow, TableHeader
from multimorb.io.table.table import Table

#: Limits on a buffered file, far above the size of any table of instruments.
MAX_BYTES = 2**30
MAX_ROWS = 1_000_000
#: Size of a chunk of text.
BLOCK_BYTES = 2**24
#: Size of a chunk of a workbook or a data frame.
CHUNK_CELLS = 1_000_000
_MIN_CHUNK_ROWS = 100


def open_buffered_file(
    path: Path,
    is_column_name: HeaderPredicate,
    sheet: str | None,
    default_names: DefaultNames | None,
) -> InMemoryReader:
    """Load `path` in one pass. The head and every chunk have the checksum in `Table.source`."""
    with files.open_file(path) as stream:
        _check_size(byte_count=os.fstat(stream.fileno()).st_size)
        data = stream.read(MAX_BYTES + 1)
        _check_size(byte_count=len(data))  # The size of a pipe is unknown until it is read.
        source = SourceFile(path.name, hashlib.sha256(data).hexdigest())
        kind = compression.detect_file_kind(io.BytesIO(data))
        if kind == "parquet":
            return replace(open_buffered_frame(_read_parquet(data), source), path=path)
        if kind == "workbook":
            tables = _iter_workbook_chunks(data, is_column_name, sheet, default_names)
            return InMemoryReader.from_tables(
                [replace(table, source=source) for table in tables], path
            )
        return _open_text(data, path, source, is_column_name, default_names)


def open_buffered_frame(frame: Any, source: SourceFile | None = None) -> InMemoryReader:
    """Open a polars or pandas frame, whose chunks are converted to text on demand."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    chunk_rows = _compute_chunk_rows(len(frame.columns))
    rows = getattr(frame, "iloc", frame)

    def convert_chunk(start: int) -> Table:
        table = convert_frame(rows[start : start + chunk_rows])
        return replace(table, line_numbers=table.line_numbers + start, source=source)

    head = convert_chunk(0)
    later_starts = range(chunk_rows, len(frame), chunk_rows)
    return InMemoryReader(head, lambda: chain([head], map(convert_chunk, later_starts)))


@dataclass(frozen=True)
class _BufferedTextReader(DelimitedReader):
    """A reader of the text in `data`, whose cells are the same whichever parser reads a block."""

    data: bytes = field(kw_only=True, repr=False)

    @contextmanager
    def _open_blocks(self) -> Iterator[Iterator[bytes]]:
        with files.with_file_context(self.path.name):
            yield _iter_blocks(self.data)

    def _check_unterminated_line(self, last_block: bytes, byte_count: int) -> None:
        """Accept a missing final line break."""

    def _parse_regular_block(self, block: LineBlock, row_filter: RowFilter | None) -> TableChunk:
        if _has_padding(block.text, self.separator):
            raise IrregularBlockError
        chunk = super()._parse_regular_block(block, row_filter)
        cells = chunk.table.cells
        if any(cells.null_count().row(0)):
            if self.separator == " ":  # Whitespace cannot delimit an empty cell.
                raise IrregularBlockError
            return chunk._replace(table=replace(chunk.table, cells=cells.fill_null("")))
        return chunk

    def _has_irregular_rows(self, cells: pl.DataFrame) -> bool:
        if super()._has_irregular_rows(cells):
            return True
        first_column = cells["0"].fill_null("")
        labels = first_column.str.strip_chars().str.to_lowercase()
        is_candidate = (
            labels.is_in(["", *TOTAL_LABELS])
            | labels.str.contains("^#| ")
            | (first_column == self.header.raw_fields[0])
        )
        if not is_candidate.any():
            return False
        candidates = cells.filter(is_candidate).fill_null("").iter_rows()
        return not all(self.header.is_data_row(list(row)) for row in candidates)


def _open_text(
    data: bytes,
    path: Path,
    source: SourceFile,
    is_column_name: HeaderPredicate,
    default_names: DefaultNames | None,
) -> InMemoryReader:
    byte_count = 0
    line_count = 0
    for block in _iter_blocks(data):
        byte_count += len(block)
        line_count += block.count(b"\n") or block.count(b"\r")
        _check_size(byte_count=byte_count, row_count=line_count)
    layout = read_layout(_iter_blocks(data), BLOCK_BYTES, is_column_name, default_names)
    head = replace(layout.head, source=source)
    if layout.head_end is None:
        return InMemoryReader(head, lambda: [head], preamble=layout.preamble, path=path)
    tail_reader = _BufferedTextReader(
        head,
        path=path,
        header=layout.header,
        separator=layout.separator,
        skipped_line_count=layout.head_end,
        field_count=layout.field_count,
        data=data,
    )

    def iter_tables() -> Iterator[Table]:
        # The head joins the next chunk, so that mixed decimal marks are detected across the two.
        tables = (chunk.table for chunk in tail_reader.iter_chunks())
        yield Table.concatenate([head, *islice(tables, 1)], rechunk=False)
        yield from tables

    return InMemoryReader(head, iter_tables, preamble=layout.preamble, path=path)


def _iter_blocks(data: bytes) -> Iterator[bytes]:
    # `MAX_BYTES` bounds the decompressed size, so the most lenient compression ratio applies.
    return compression.iter_blocks(io.BytesIO(data), BLOCK_BYTES, dialect.MAX_COLUMNS)


def _has_padding(text: bytes, separator: str) -> bool:
    """Return whether `text` has whitespace that polars and the fallback parser read differently."""
    if b" " not in text:
        return False
    if separator == " ":
        return b'"' in text and (b"  " in text or b"\t" in text)
    return text.startswith(b" ") or b"\n " in text or f"{separator} ".encode() in text


def _read_parquet(data: bytes) -> pl.DataFrame:
    with translate_parquet_errors():
        scan = pl.scan_parquet(data)
        _check_size(row_count=scan.select(pl.len()).collect().item())
        return scan.collect()


def _iter_workbook_chunks(
    data: bytes,
    is_column_name: HeaderPredicate,
    sheet: str | None,
    default_names: DefaultNames | None,
) -> Iterator[Table]:
    """Yield the table of a workbook in at least one chunk."""
    cells, header_index = read_table_sheet(data, is_column_name, sheet)
    _check_size(row_count=len(cells))
    rows: Iterator[NumberedRow] = islice(enumerate(cells.iter_rows(), 1), header_index, None)
    row_number, fields = next(rows, (0, []))
    if not any(map(is_column_name, fields)):
        if default_names and fields:
            first_rows = [(row_number, fields), *islice(rows, dialect.TITLE_SEARCH_ROWS)]
            title_count = dialect.count_title_rows([" ".join(row).split() for _, row in first_rows])
            first_rows = first_rows[title_count:]
            fields = default_names(dialect.count_filled_columns(row for _, row in first_rows))
            rows = chain(first_rows, rows)
        else:
            rows = iter(())  # The caller reports the columns that it requires.
    chunk_rows = _compute_chunk_rows(len(fields))
    chunk = list(islice(rows, chunk_rows))
    header = TableHeader.from_rows(fields, chunk)
    yield header.build_table(chunk, "row")
    while chunk := list(islice(rows, chunk_rows)):
        yield header.build_table(chunk, "row")


def _compute_chunk_rows(column_count: int) -> int:
    return max(_MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, column_count))


def _check_size(*, byte_count: int = 0, row_count: int = 0) -> None:
    if byte_count > MAX_BYTES or row_count > MAX_ROWS:
        raise InputError(
            f"The table exceeds the limit of {MAX_ROWS:,} rows or {MAX_BYTES >> 30} GiB. Remove "
            "the rows that the analysis does not need. Genome-wide summary statistics must be "
            "harmonised, as `exposure` and `outcome`."
        )
