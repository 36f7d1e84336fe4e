"""Chunked reading of delimited text, which may be compressed.

polars parses each regular block, in which every line is a data row with the expected number of
fields. Any other block falls back to `csv_parser`, which skips comments and footnotes and reports
the line of an error.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.base.parallel import map_pipelined
from multimorb.base.result import SourceFile
from multimorb.io import files
from multimorb.io.table import compression
from multimorb.io.table.base import MAX_TABLE_ROWS, RowFilter, TableChunk, TableReader
from multimorb.io.table.csv_parser import QUOTED_FIELD, count_incomplete_lines, is_complete_line
from multimorb.io.table.dialect import DefaultNames, HeaderPredicate
from multimorb.io.table.header import (
    TOTAL_LABELS,
    TableHeader,
    TextLayout,
    detect_layout,
    iter_text_rows,
)
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.scanning import Quoting, detect_quoting, find_line_ends
from multimorb.io.table.table import ColumnPredicate, Table, select_columns

BLOCK_BYTES = 2**23
_HEAD_BYTES = 2**19
_MAX_METADATA_BLOCKS = 64
#: The number of rows is extrapolated from this many bytes of the file, read in small blocks.
_PROBE_BYTES = 2**19
_PROBE_BLOCK_BYTES = 2**15
#: A larger file was written by a program, so a missing final line break indicates truncation.
_MAX_UNTERMINATED_BYTES = 2**20
_SPACE = ord(" ")
_CASED_TOTAL_LABELS = [
    convert(label)
    for label in TOTAL_LABELS
    for convert in (str.lower, str.upper, str.title, str.capitalize)
]
#: Matches a line that starts with one of `TOTAL_LABELS`.
_TOTAL_PATTERN = rf'(?i)^[ "]*(?:{"|".join(TOTAL_LABELS)})[\s",;|]'


class LineBlock(NamedTuple):
    """Complete records of a file, with LF line endings.

    Attributes
    ----------
    text
        The bytes of the lines.
    first_line_number
        The 1-based number of the first line in the file.
    line_ends
        The offset in `text` after each line.
    """

    text: bytes
    first_line_number: int
    line_ends: IntArray


class IrregularBlockError(Exception):
    """A block needs the fallback parser."""


@dataclass(frozen=True)
class DelimitedReader(TableReader):
    """A reader of delimited text, whose memory use is independent of the file's size.

    Attributes
    ----------
    header
        The column names.
    separator
        The field separator. " " stands for any run of spaces and tabs.
    skipped_line_count
        Number of lines before the first row.
    field_count
        Number of fields in a regular line.
    columns
        Indices of the columns that the chunks contain; by default, all.
    update_checksum
        Receives the file's bytes during each pass, so that a checksum needs no extra one.
    """

    path: Path = field(kw_only=True)
    header: TableHeader
    separator: str
    skipped_line_count: int
    field_count: int
    columns: Sequence[int] | None = None
    update_checksum: files.ChecksumCallback | None = None

    @classmethod
    def from_path(
        cls,
        path: Path,
        is_column_name: HeaderPredicate,
        default_names: DefaultNames | None = None,
        is_selected: ColumnPredicate | None = None,
    ) -> Self:
        """Open a file that must be text. The parameters are those of `reader.open_table`."""
        with _open_text_blocks(path, _HEAD_BYTES) as blocks:
            layout = read_layout(blocks, _HEAD_BYTES, is_column_name, default_names)
        return cls(
            layout.head,
            preamble=layout.preamble,
            path=path,
            header=layout.header,
            separator=layout.separator,
            skipped_line_count=layout.data_start,
            field_count=layout.field_count,
            columns=select_columns(layout.head.names, is_selected) if is_selected else None,
        )

    def iter_chunks(self, row_filter: RowFilter | None = None) -> Iterator[TableChunk]:
        """Yield the rows that pass `row_filter`. This thread decompresses while others parse."""
        with self._open_blocks() as blocks:
            parse_block = partial(self._parse_block, row_filter=row_filter)
            for chunk in map_pipelined(parse_block, self._iter_line_blocks(blocks)):
                if chunk.scanned_count:
                    yield chunk

    def estimate_row_count(self) -> float:
        """Return the approximate number of rows, from the number of lines in the first bytes."""
        line_count = -self.skipped_line_count
        offset = 0
        with (
            files.open_file(self.path) as stream,
            closing(compression.iter_blocks(stream, _PROBE_BLOCK_BYTES)) as blocks,
        ):
            for block in blocks:
                # A decompressor reads ahead, so the offset matches the count only when it advances.
                if line_count > 0 and stream.tell() > offset >= _PROBE_BYTES:
                    return line_count * self.path.stat().st_size / offset
                offset = stream.tell()
                line_count += compression.normalise_line_endings(block).count(b"\n")
        return line_count

    def read(self, max_rows: int = MAX_TABLE_ROWS) -> Table:
        """Read all rows as text, and compute the checksum for `Table.source` in the same pass."""
        if not len(self.head):  # The table is empty, or no header was recognised.
            return replace(self.head, source=files.compute_source(self.path))
        digest = hashlib.sha256()

        def update_checksums(data: memoryview) -> None:
            digest.update(data)
            if self.update_checksum:
                self.update_checksum(data)

        chunks = replace(self, update_checksum=update_checksums).iter_chunks()
        table = self._concatenate_chunks(chunks, max_rows)
        source = SourceFile(self.path.name, digest.hexdigest())
        return replace(table, source=source, head_cells=self.head.cells)

    @contextmanager
    def _open_blocks(self) -> Iterator[Iterator[bytes]]:
        with _open_text_blocks(
            self.path, BLOCK_BYTES, self.update_checksum, self.field_count
        ) as blocks:
            yield blocks

    def _iter_line_blocks(self, blocks: Iterator[bytes]) -> Iterator[LineBlock]:
        """Skip the lines above the first row, and realign `blocks` to the ends of records."""
        line_number = 1
        byte_count = 0
        incomplete_record = b""
        for text in blocks:
            byte_count += len(text)
            compression.check_no_null_bytes(text)
            text = compression.normalise_line_endings(text)
            if not text.endswith(b"\n"):
                self._check_unterminated_line(text, byte_count)
                text += b"\n"
            if line_number <= self.skipped_line_count:
                *skipped_lines, text = text.split(b"\n", self.skipped_line_count - line_number + 1)
                line_number += len(skipped_lines)
            text = incomplete_record + text
            end = self._find_last_record_end(text)
            incomplete_record = text[end:]
            if end:
                text = text[:end]
                line_ends = find_line_ends(text)
                yield LineBlock(text, line_number, line_ends)
                line_number += len(line_ends)
        if incomplete_record:
            yield LineBlock(incomplete_record, line_number, find_line_ends(incomplete_record))

    def _check_unterminated_line(self, last_block: bytes, byte_count: int) -> None:
        """Reject a large file that ends within a line, unless a decompressor has verified it."""
        is_compressed = byte_count != self.path.stat().st_size
        is_last_line_blank = last_block.rstrip(b" ").endswith(b"\n")
        if byte_count > _MAX_UNTERMINATED_BYTES and not is_compressed and not is_last_line_blank:
            raise InputError(
                "The file ends in the middle of a line, so it is probably truncated. "
                "Download it again or, if it is complete, add a line break at its end."
            )

    def _find_last_record_end(self, text: bytes) -> int:
        """Return an offset near the end of `text` that is not inside a quoted field."""
        # Latin-1 has one character for each byte, so lengths are offsets.
        last_line = text[text.rfind(b"\n", 0, -1) + 1 :].decode("latin-1")
        if re.match(_TOTAL_PATTERN, last_line):  # The next block shows whether this row is final.
            return len(text) - len(last_line)
        if is_complete_line(last_line, self.separator, self.field_count) or b'"' not in text:
            return len(text)
        lines = text.decode("latin-1").split("\n")[:-1]
        incomplete_count = count_incomplete_lines(lines, self.separator, self.field_count)
        return len(text) - sum(len(line) + 1 for line in lines[len(lines) - incomplete_count :])

    def _parse_block(self, block: LineBlock, row_filter: RowFilter | None) -> TableChunk:
        with suppress(pl.exceptions.PolarsError, IrregularBlockError):
            return self._parse_regular_block(block, row_filter)
        lines = compression.decode_lines(block.text)
        rows = iter_text_rows(lines, self.separator, block.first_line_number, self.field_count)
        table = self.header.build_table(list(rows), "line", self.columns)
        table = replace(self.head, cells=table.cells, line_numbers=table.line_numbers)
        return TableChunk.from_table(table, row_filter)

    def _parse_regular_block(self, block: LineBlock, row_filter: RowFilter | None) -> TableChunk:
        """Parse `block` with polars, or raise `IrregularBlockError`."""
        text = block.text
        separator = self.separator
        line_ends = block.line_ends
        if separator == " ":
            text, separator = _collapse_whitespace(text)
            if len(text) != len(block.text):
                line_ends = find_line_ends(text)
        quoting = detect_quoting(text, line_ends, separator, self.field_count)
        if quoting is None:
            raise IrregularBlockError
        parse_columns = partial(self._parse_columns, separator=separator, quoting=quoting)
        width = self.header.width
        columns = range(width) if self.columns is None else self.columns
        names = [str(index) for index in columns]
        rows = np.arange(len(line_ends))
        if row_filter:
            filter_columns = sorted(set(row_filter.columns))
            filter_table = parse_columns(text, block.first_line_number + rows, filter_columns)
            rows = np.flatnonzero(row_filter.compute_mask(filter_table))
            if not len(rows):
                empty = replace(self.head, cells=self.head.cells[:0, names], line_numbers=rows)
                return TableChunk(empty, rows, len(line_ends))
            text = _select_lines(text, line_ends, rows)
        # `_has_irregular_rows` needs the first column, the last named one, and any after it.
        parsed_columns = sorted({0, *columns, *range(width - 1, self.field_count)})
        table = parse_columns(text, block.first_line_number + rows, parsed_columns)
        if self._has_irregular_rows(table.cells):
            raise IrregularBlockError
        return TableChunk(replace(table, cells=table.cells[names]), rows, len(line_ends))

    def _parse_columns(
        self,
        text: bytes,
        line_numbers: IntArray,
        columns: Sequence[int],
        separator: str,
        quoting: Quoting,
    ) -> Table:
        schema: dict[str, Any] = {str(i): pl.String for i in range(self.field_count)}
        read_csv = partial(
            pl.read_csv,
            text,
            has_header=False,
            separator=separator,
            columns=columns if len(columns) < self.field_count else None,
            quote_char='"' if quoting == "standard" else None,
        )
        cells = None
        # `_has_irregular_rows` reads the first and last columns as text.
        if numeric_columns := self.numeric_columns - {0, self.header.width - 1}:
            numeric_schema = dict.fromkeys(map(str, numeric_columns), pl.Float64)
            with suppress(pl.exceptions.ComputeError):
                cells = read_csv(schema=schema | numeric_schema, null_values="NA")
        if cells is None:
            cells = read_csv(schema=schema)
        if len(cells) != len(line_numbers):
            raise IrregularBlockError
        if quoting == "after_split":
            cells = pl.DataFrame([_unquote_fields(column) for column in cells])
        return replace(self.head, cells=cells, line_numbers=line_numbers)

    def _has_irregular_rows(self, cells: pl.DataFrame) -> bool:
        """Return whether any row has an unnamed value, or may not be a data row."""
        names = self.header.names
        width = self.header.width
        unnamed_columns = (cells[str(index)] for index in range(len(names), self.field_count))
        if any(column.null_count() < len(column) for column in unnamed_columns):
            return True
        first_column = cells["0"]
        last_column = cells[str(width - 1)]
        if self.separator == " " and last_column.has_nulls():
            return True  # A trailing space can make up the separator count of a short row.
        if (last_column == names[width - 1]).any():
            return True
        last_label = (first_column[-1] or "").strip().lower()
        if last_label in TOTAL_LABELS or first_column.is_in(_CASED_TOTAL_LABELS).any():
            return True
        is_short = last_column.is_null() | (last_column == "") | (width == 1)
        labels = first_column.filter(first_column.str.starts_with("#") | is_short)
        if not len(labels):
            return False
        labels = labels.fill_null("").str.strip_chars().str.to_lowercase()
        is_comment = labels.str.starts_with("#") & ~labels.is_in(MISSING_VALUES)
        return (is_comment | labels.is_in(["", *TOTAL_LABELS]) | labels.str.contains(" ")).any()


def read_layout(
    blocks: Iterator[bytes],
    block_bytes: int,
    is_column_name: HeaderPredicate,
    default_names: DefaultNames | None,
) -> TextLayout:
    """Detect the layout from the first of `blocks` that does not start with "##" metadata.

    A VCF file's list of contigs may fill several blocks. `block_bytes` is their minimum size.
    """
    head_blocks = []
    for block in islice(blocks, _MAX_METADATA_BLOCKS):
        head_blocks.append(block)
        if not block.startswith(b"##"):
            break
    text = b"".join(head_blocks)
    return detect_layout(
        compression.decode_lines(text),
        is_column_name,
        default_names,
        is_complete_file=len(text) < block_bytes,
    )


@contextmanager
def _open_text_blocks(
    path: Path,
    block_bytes: int,
    update_checksum: files.ChecksumCallback | None = None,
    column_count: int = 0,
) -> Iterator[Iterator[bytes]]:
    """Open the decompressed blocks of `path`. Corruption takes precedence over parsing errors."""
    with (
        files.open_file(path, update_checksum) as stream,
        closing(compression.iter_blocks(stream, block_bytes, column_count)) as blocks,
    ):
        try:
            yield blocks
        except InputError:
            for _ in blocks:  # The decompressor verifies its CRC at the end of the file.
                pass
            raise


def _unquote_fields(column: pl.Series) -> pl.Series:
    """Remove the quotes of well-formed quoted fields, and keep any other quote as text."""
    if column.dtype != pl.String or not column.str.ends_with('"').any():
        return column
    contents = column.str.extract(f"^ *{QUOTED_FIELD}$").str.replace_all('""', '"', literal=True)
    return contents.fill_null(column)


def _select_lines(text: bytes, line_ends: IntArray, rows: IntArray) -> bytes:
    """Return the lines with the ascending indices `rows`, copying each consecutive run at once."""
    run_ends = np.flatnonzero(np.diff(rows) > 1)
    first_rows = rows[np.append(0, run_ends + 1)]
    last_rows = rows[np.append(run_ends, -1)]
    starts = np.append(0, line_ends)[first_rows].tolist()
    stops = line_ends[last_rows].tolist()
    return b"".join([text[start:stop] for start, stop in zip(starts, stops, strict=True)])


def _collapse_whitespace(text: bytes) -> tuple[bytes, str]:
    """Return whitespace-aligned `text` with one separator between fields, and that separator."""
    if b" " not in text:
        return text, "\t"
    text = text.replace(b"\t", b" ")
    data = np.frombuffer(text, np.uint8)
    is_blank = data <= _SPACE
    if is_blank[0] or (is_blank[1:] & is_blank[:-1]).any():
        text = data[(data != _SPACE) | np.append(False, ~is_blank[:-1])].tobytes()
    if b" \n" in text[:1000]:
        text = text.replace(b" \n", b"\n")
    return text, " "
