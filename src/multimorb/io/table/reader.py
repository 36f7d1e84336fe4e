"""`open_table`, the entry point for reading a table in any supported format."""

from dataclasses import replace
from typing import Any

import polars as pl

from multimorb.base.errors import InputError
from multimorb.io import files
from multimorb.io.table.base import (
    MAX_VARIANTS,
    InMemoryReader,
    RowFilter,
    TableChunk,
    TableReader,
)
from multimorb.io.table.buffered import open_buffered_file, open_buffered_frame
from multimorb.io.table.compression import detect_file_kind
from multimorb.io.table.dataframe import DataFrameReader, is_pandas_frame
from multimorb.io.table.delimited import DelimitedReader
from multimorb.io.table.dialect import DefaultNames, HeaderPredicate
from multimorb.io.table.table import ColumnPredicate

__all__ = [
    "MAX_VARIANTS",
    "DelimitedReader",
    "RowFilter",
    "TableChunk",
    "TableReader",
    "open_table",
]


def open_table(
    source: Any,
    is_column_name: HeaderPredicate,
    *,
    sheet: str | None = None,
    default_names: DefaultNames | None = None,
    is_selected: ColumnPredicate | None = None,
    buffered: bool = False,
) -> TableReader:
    """Open a table, and detect its format and header.

    Parameters
    ----------
    source
        Path of delimited text (optionally compressed), a workbook or a Parquet file; or a polars or
        pandas data frame.
    is_column_name
        Recognises column names. The header is the row in which it accepts the most cells.
    sheet
        Name of the sheet, if a workbook contains several tables.
    default_names
        Names the columns if no header is recognised. By default such a table has no rows.
    is_selected
        Selects the columns to parse, by name. Malformed rows are detected in any case. Workbooks
        and buffered tables contain every column.
    buffered
        Load the file into memory first, up to `buffered.MAX_ROWS` rows and `buffered.MAX_BYTES`.
        The file may then be a pipe, every chunk has its checksum in `Table.source`, and empty cells
        of text are "" and never null. By default the file is streamed, and may have any size.

    Returns
    -------
    TableReader
        Its `head` has the names and the first rows. `iter_chunks` or `read` gives all rows.
    """
    path = files.get_path(source)
    if path is None:
        return _open_frame(source, is_selected, buffered=buffered)
    if buffered:
        return open_buffered_file(path, is_column_name, sheet, default_names)
    with files.open_file(path) as stream:
        if not stream.seekable():
            raise InputError("This is a pipe, but the table is read twice. Pass a regular file.")
        kind = detect_file_kind(stream)
        if kind == "parquet":
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            return DataFrameReader.from_polars(scan, is_selected, path)
    if kind == "workbook":  # A workbook cannot be streamed, so its head is the complete table.
        table = open_buffered_file(path, is_column_name, sheet, default_names).read()
        return InMemoryReader.from_tables([replace(table, source=None)], path)
    return DelimitedReader.from_path(path, is_column_name, default_names, is_selected)


def _open_frame(frame: Any, is_selected: ColumnPredicate | None, *, buffered: bool) -> TableReader:
    is_polars_frame = isinstance(frame, pl.DataFrame | pl.LazyFrame)
    if not is_polars_frame and not is_pandas_frame(frame):
        raise InputError(f"A table must be a path or a data frame, not {type(frame).__name__}.")
    if buffered:
        return open_buffered_frame(frame)
    if is_polars_frame:
        return DataFrameReader.from_polars(frame.lazy(), is_selected)
    return DataFrameReader.from_pandas(frame, is_selected)
