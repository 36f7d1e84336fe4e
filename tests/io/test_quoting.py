"""A stray quote loses no row, and properly quoted text is read, at any block size."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from multimorb.io.table import delimited
from multimorb.io.table.reader import open_table
from tests.support.sample_files import DATA_DIRECTORY

HEADER = ("key", "name", "kind", "comment")
STRAY_VALUES = ['"drug name', 'needle 1"', '"light" for dates', 'a "b" c', '"', "other"]
QUOTABLE_VALUES = ["a,b", "a;b", "a\tb", 'say "hi"', '"', "two\nlines", "a\n\nb", "other"]


def build_rows(values):
    value = st.sampled_from(values)
    rows = st.lists(st.tuples(value, value, value), min_size=1, max_size=30)
    return rows.map(lambda rows: [(f"k{i}", *row) for i, row in enumerate(rows)])


def read_with_each_parser(path, block_bytes):
    """Yield the rows of a buffered read, a streamed read, and a streamed read without polars."""
    yield open_table(path, HEADER.__contains__, buffered=True).read().cells.rows()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        patch.setattr(delimited, "_HEAD_BYTES", block_bytes + 200)
        yield open_table(path, HEADER.__contains__).read().cells.rows()
        patch.setattr(delimited, "detect_quoting", lambda *_: None)
        yield open_table(path, HEADER.__contains__).read().cells.rows()


def write_unquoted(directory, rows, separator):
    path = directory / "table.txt"
    path.write_text("".join(separator.join(row) + "\n" for row in [HEADER, *rows]))
    return path


@settings(max_examples=100)
@given(build_rows(STRAY_VALUES), st.integers(100, 600))
def test_unquoted_tab_separated_text_is_read_verbatim(tmp_path_factory, rows, block_bytes):
    path = write_unquoted(tmp_path_factory.getbasetemp(), rows, "\t")
    for actual in read_with_each_parser(path, block_bytes):
        assert actual == rows


@pytest.mark.parametrize("separator", ",;| ")
@pytest.mark.parametrize("opening", range(4))
@pytest.mark.parametrize("closing", [None, *range(4)])
def test_stray_quotes_never_merge_rows(separator, opening, closing, tmp_path):
    rows = [[f"k{i}", "a", "b", "c"] for i in range(6)]
    rows[1][opening] = '"' + rows[1][opening]
    if closing is not None:
        rows[3][closing] += '"'
    path = write_unquoted(tmp_path, rows, separator)
    if closing is None:
        for actual in read_with_each_parser(path, 50):
            assert actual == list(map(tuple, rows))
    else:
        for buffered in (True, False):
            with pytest.raises(mm.InputError, match="Line 3 opens a quote that line 5 closes"):
                open_table(path, HEADER.__contains__, buffered=buffered).read()


@settings(max_examples=100)
@given(
    build_rows(QUOTABLE_VALUES),
    st.sampled_from("\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(100, 600),
)
def test_quoted_text_is_read(tmp_path_factory, rows, separator, quoting, block_bytes):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows([HEADER, *rows])
    path = tmp_path_factory.getbasetemp() / "table.txt"
    path.write_bytes(buffer.getvalue().encode())
    for actual in read_with_each_parser(path, block_bytes):
        assert actual == rows


@pytest.mark.parametrize("separator", "\t ")
def test_quotes_that_r_escaped_with_backslashes_are_read(separator, tmp_path):
    rows = [("k1", 'a 5" needle', 'say "hi"', "x"), ("k2", "a", "b", 'ends"')]
    quoted = [['"' + value.replace('"', '\\"') + '"' for value in row] for row in rows]
    for actual in read_with_each_parser(write_unquoted(tmp_path, quoted, separator), 100):
        assert actual == rows


@pytest.mark.parametrize("case", ["omop_stray_quote", "omop_one_quote"])
def test_athena_concepts_with_stray_quotes_give_every_disease(case, cli):
    exit_code, _, error = cli(
        "cohort", "convert", DATA_DIRECTORY / "cases/tables" / case, "--out", "o.tsv"
    )
    assert exit_code == 0, error
    assert {"F32", "I10", "E11"} <= set(pl.read_csv("o.tsv", separator="\t").columns)
