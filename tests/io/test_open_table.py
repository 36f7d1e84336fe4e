"""`open_table`: buffered and streamed reading, row filters and checksums."""

import hashlib
import os
import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.io.table import delimited
from multimorb.io.table.reader import RowFilter, open_table
from multimorb.io.table.table import HEAD_ROWS

NAMES = ("snp", "beta", "se")
ROW_COUNT = HEAD_ROWS + 100
LINES = ["snp,beta,se\n", *(f"rs{row},0.{row},1\n" for row in range(ROW_COUNT))]
#: Index of a line after the head, which polars parses unless its block is irregular.
TAIL_INDEX = HEAD_ROWS + 50


def write_lines(directory, lines):
    path = directory / "table.txt"
    path.write_text("".join(lines), "utf-8")
    return path


def read_buffered(path):
    """Return the numbered rows of a buffered read, or its error message."""
    try:
        table = open_table(path, NAMES.__contains__, buffered=True).read()
    except mm.InputError as error:
        return str(error)
    return list(zip(table.line_numbers.tolist(), table.cells.rows(), strict=True))


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize(
    "line",
    [
        "rs,1,2",
        "rs,,2",
        "rs,1,",
        ",1,2",
        "rs, 1,2",
        " rs,1,2",
        '"r  s",1,""',
        "Mean,1,2",
        ",,Total",
        ",,a footnote",
        "snp,beta,se",
        "#N/A,1,2",
        "#REF!,1,2",
        "rs,1",
        "rs,1,2,3",
    ],
)
def test_buffered_text_is_the_same_with_either_parser(line, separator, tmp_path, monkeypatch):
    lines = [*LINES[:TAIL_INDEX], f"{line}\n", *LINES[TAIL_INDEX:]]
    path = write_lines(tmp_path, (text.replace(",", separator) for text in lines))
    actual = read_buffered(path)
    monkeypatch.setattr(delimited, "detect_quoting", lambda *_: None)
    assert actual == read_buffered(path)


@pytest.mark.parametrize("buffered", [False, True])
@pytest.mark.parametrize("index", [3, TAIL_INDEX])
def test_total_label_before_data_rows_is_rejected(index, buffered, tmp_path):
    path = write_lines(tmp_path, [*LINES[:index], "Sum,1,2\n", *LINES[index:]])
    with pytest.raises(mm.InputError, match=f"Line {index + 1} starts with 'Sum'"):
        open_table(path, NAMES.__contains__, buffered=buffered).read()


def test_total_label_at_the_end_of_a_block_is_rejected(tmp_path, monkeypatch):
    lines = [*LINES[:TAIL_INDEX], "total,1,2\n"]
    monkeypatch.setattr(delimited, "BLOCK_BYTES", len("".join(lines)))
    path = write_lines(tmp_path, [*lines, *LINES[TAIL_INDEX:]])
    with pytest.raises(mm.InputError, match=f"Line {TAIL_INDEX + 1} starts with 'total'"):
        open_table(path, NAMES.__contains__).read()


def test_final_total_is_skipped_unless_it_has_other_text(tmp_path):
    path = write_lines(tmp_path, [*LINES[:3], "Total,1,2\n", "Mean,NA,2\n"])
    assert len(open_table(path, NAMES.__contains__).read()) == 2
    path = write_lines(tmp_path, [*LINES[:3], "Total,female,2\n"])
    with pytest.raises(mm.InputError, match="Line 4 starts with 'Total'"):
        open_table(path, NAMES.__contains__).read()


@pytest.mark.parametrize("buffered", [False, True])
def test_short_row_with_a_trailing_space_is_rejected(buffered, tmp_path):
    lines = [*LINES[:TAIL_INDEX], "rs,1,\n", *LINES[TAIL_INDEX:]]
    path = write_lines(tmp_path, (line.replace(",", " ") for line in lines))
    with pytest.raises(mm.InputError, match=f"Line {TAIL_INDEX + 1} has 2 values"):
        open_table(path, NAMES.__contains__, buffered=buffered).read()


@pytest.mark.parametrize("buffered", [False, True])
def test_regular_blocks_do_not_use_the_fallback_parser(buffered, tmp_path, monkeypatch):
    monkeypatch.delattr(delimited, "iter_text_rows")
    table = open_table(write_lines(tmp_path, LINES), NAMES.__contains__, buffered=buffered).read()
    assert table.line_numbers.tolist() == list(range(2, ROW_COUNT + 2))


@pytest.mark.parametrize("buffered", [False, True])
@pytest.mark.parametrize("kind", ["text", "parquet", "workbook"])
def test_every_file_kind_gives_its_rows_with_a_checksum(kind, buffered, tmp_path):
    path = write_lines(tmp_path, LINES)
    expected = pl.read_csv(path, infer_schema=False)
    if kind == "parquet":
        expected.write_parquet(path)
    elif kind == "workbook":
        path = tmp_path / "table.xlsx"
        expected.write_excel(path)
    reader = open_table(path, NAMES.__contains__, buffered=buffered)

    table = reader.read()
    assert table.names == reader.head.names == NAMES
    assert_frame_equal(table.cells.rename(dict(zip("012", NAMES, strict=True))), expected)
    assert table.source.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()

    row_filter = RowFilter([0], lambda rows: rows.cells["0"].is_in(["rs3", "rs1050"]))
    chunks = list(reader.iter_chunks(row_filter))
    assert [name for chunk in chunks for name in chunk.table.cells["0"]] == ["rs3", "rs1050"]
    assert sum(chunk.scanned_count for chunk in chunks) == ROW_COUNT


@pytest.mark.parametrize("buffered", [False, True])
def test_quoted_column_name_may_span_lines(buffered, tmp_path):
    path = write_lines(tmp_path, ['snp,beta,"standard\nerror",n\n', "rs1,0.5,0.1,100\n"])
    table = open_table(path, NAMES.__contains__, buffered=buffered).read()
    assert table.names == ("snp", "beta", "standard error", "n")
    assert table.cells.rows() == [("rs1", "0.5", "0.1", "100")]


def test_only_buffered_text_may_omit_the_final_line_break(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_UNTERMINATED_BYTES", 1_000)
    path = write_lines(tmp_path, [*LINES, "rs,1,2"])
    assert len(open_table(path, NAMES.__contains__, buffered=True).read()) == ROW_COUNT + 1
    with pytest.raises(mm.InputError, match="probably truncated"):
        open_table(path, NAMES.__contains__).read()


def test_mixed_decimal_marks_are_detected_across_the_end_of_the_head(tmp_path):
    lines = [line.replace(",", ";") for line in LINES]
    lines[HEAD_ROWS:] = [line.replace(".", ",") for line in lines[HEAD_ROWS:]]
    reader = open_table(write_lines(tmp_path, lines), NAMES.__contains__, buffered=True)
    with pytest.raises(mm.InputError, match="mixes decimal points and commas"):
        next(reader.iter_chunks()).table.parse_numbers([1])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Named pipes need POSIX.")
def test_buffered_table_may_be_a_pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_text, args=("".join(LINES),), daemon=True)
    writer.start()
    assert len(open_table(path, NAMES.__contains__, buffered=True).read()) == ROW_COUNT
    writer.join()


@pytest.mark.parametrize("buffered", [False, True])
def test_source_of_another_type_is_rejected(buffered):
    with pytest.raises(mm.InputError, match="a path or a data frame, not int"):
        open_table(1, NAMES.__contains__, buffered=buffered)
