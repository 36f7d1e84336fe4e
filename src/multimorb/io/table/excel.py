"""Reading of Excel and OpenDocument workbooks, with size limits that are checked beforehand."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.io.table.compression import check_compression_ratio, translate_decompression_errors
from multimorb.io.table.dialect import HEADER_SEARCH_ROWS, HeaderPredicate, find_header_row

if TYPE_CHECKING:
    from fastexcel import ExcelReader

MAX_WORKBOOK_BYTES = 2**31
MAX_SHEET_CELLS = 50_000_000
#: A sheet contains a table for certain if one row has this many recognised column names.
_MIN_TABLE_NAME_COUNT = 4
#: The column letters and row number of a non-empty cell in a sheet's XML.
_CELL_REFERENCE = re.compile(rb""" r=["']([A-Za-z]+)(\d{0,20})[^>]*(?<!/)>""")
_SHARED_STRING_COUNT = re.compile(rb"""uniqueCount=["'](\d{1,20})""")
_XML_BLOCK_BYTES = 2**22
#: Blocks of XML overlap by this much, so that no cell reference is split.
_XML_OVERLAP_BYTES = 200


@contextmanager
def open_workbook(data: bytes) -> Iterator["ExcelReader"]:
    """Open the workbook in `data`. Corruption that the block encounters raises `InputError`."""
    import fastexcel

    if data.startswith(b"PK"):
        _check_workbook_size(data)
    try:
        yield fastexcel.read_excel(data)
    except BaseException as error:
        # The exception class of a Rust panic cannot be imported.
        if isinstance(error, fastexcel.FastExcelError) or type(error).__name__ == "PanicException":
            raise InputError(
                "The workbook is truncated or corrupt. Copy or save it again."
            ) from error
        raise


def read_sheet(workbook: "ExcelReader", sheet: str, max_rows: int | None = None) -> pl.DataFrame:
    """Return the cells of `sheet` as text, with numbers at full precision and "" if empty."""
    # fastexcel rounds numbers to nine decimals when it reads them as text, so read them twice.
    text_sheet, float_sheet = (
        workbook.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=max_rows, dtypes=dtype)
        for dtype in ("string", "float")
    )
    columns = []
    for text, numbers in zip(text_sheet.to_polars(), float_sheet.to_polars(), strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
        columns.append(numbers.cast(pl.String).zip_with(is_rounded, text).fill_null(""))
    return pl.DataFrame(columns)


def read_table_sheet(
    data: bytes, is_column_name: HeaderPredicate, sheet: str | None
) -> tuple[pl.DataFrame, int]:
    """Return the cells of the sheet that contains the table, and the row index of its header.

    By default that is the sheet with the most recognised column names, or the only non-empty one.
    """
    with open_workbook(data) as workbook:
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(
                f"There is no sheet {sheet!r}, only {format_list(workbook.sheet_names)}.",
                parameter="sheet",
            )
        matches = {}
        for name in [sheet] if sheet else workbook.sheet_names:
            if first_rows := read_sheet(workbook, name, HEADER_SEARCH_ROWS).rows():
                matches[name] = find_header_row(first_rows, is_column_name)
        if not matches:
            return pl.DataFrame(), 0
        table_sheets = [
            name for name, match in matches.items() if match.name_count >= _MIN_TABLE_NAME_COUNT
        ]
        if len(table_sheets) > 1:
            raise InputError(
                f"Sheets {format_list(table_sheets)} each contain a table. Set `sheet` to one.",
                parameter="sheet",
            )
        best_sheet = max(matches, key=lambda name: matches[name].name_count)
        if len(matches) > 1 and not matches[best_sheet].name_count:
            raise InputError(
                f"None of the sheets {format_list(matches)} has a header with the required "
                "columns. Add a header, or delete the other sheets."
            )
        return read_sheet(workbook, best_sheet), matches[best_sheet].row_index


def _check_workbook_size(data: bytes) -> None:
    """Reject a workbook that could exhaust memory in fastexcel, which would abort the process."""
    with translate_decompression_errors(), zipfile.ZipFile(io.BytesIO(data)) as archive:
        decompressed_bytes = sum(member.file_size for member in archive.infolist())
        check_compression_ratio(len(data), decompressed_bytes)
        if decompressed_bytes > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"The decompressed workbook exceeds the limit of {MAX_WORKBOOK_BYTES >> 30} GiB. "
                "Save the table as text."
            )
        for name in archive.namelist():
            if not re.search(r"(?i)(worksheets/[^/]+|sharedStrings)\.xml$", name):
                continue
            with archive.open(name) as member:
                cell_count = _count_cells(iter(lambda: member.read(_XML_BLOCK_BYTES), b""))
            if cell_count > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet spans {cell_count:,} cells, which exceeds the limit of "
                    f"{MAX_SHEET_CELLS:,}. Check for a stray cell far from the table, or save the "
                    "table as text."
                )


def _count_cells(xml_blocks: Iterable[bytes]) -> int:
    """Count the cells in a sheet's bounding box, or the declared number of shared strings."""
    row_count = 1
    column_count = 1
    overlap = b""
    for block in xml_blocks:
        xml = overlap + block
        overlap = block[-_XML_OVERLAP_BYTES:]
        if references := _CELL_REFERENCE.findall(xml):
            column_letters, row_numbers = map(set, zip(*references, strict=True))
            row_count = max(row_count, *(int(number or 0) for number in row_numbers))
            column_count = max(column_count, *map(_parse_column_letters, column_letters))
        row_count = max([row_count, *map(int, _SHARED_STRING_COUNT.findall(xml))])
    return row_count * column_count


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based number of a column: 1 for "A" and 27 for "AA"."""
    number = 0
    for letter in letters[:20].upper():
        number = 26 * number + letter - ord("A") + 1
    return number
