"""Only the selected columns are parsed, and malformed rows are still detected."""

import gzip
import hashlib

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.io.table import delimited
from multimorb.io.table.reader import open_table

ROW_COUNT = 300
TABLE = pl.DataFrame(
    {
        "first": [f"a {row}" for row in range(ROW_COUNT)],
        "eid": range(1, ROW_COUNT + 1),
        **{
            f"p{field}": [
                row / 4 + field if (row + field) % 7 else None for row in range(ROW_COUNT)
            ]
            for field in range(100, 130)
        },
        "last": ['b, "c"' if row % 3 else None for row in range(ROW_COUNT)],
    }
)
LINES = TABLE.write_csv().splitlines(keepends=True)
READERS = [mm.read_phenotypes, mm.read_factors]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8_000)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 4_000)


def build_source(kind, directory):
    path = directory / "table"
    match kind:
        case "polars":
            return TABLE
        case "lazy":
            return TABLE.lazy()
        case "pandas":
            return pd.DataFrame(TABLE.to_dict(as_series=False)).set_index("eid")
        case "parquet":
            TABLE.write_parquet(path)
        case "gzip":
            path.write_bytes(gzip.compress(TABLE.write_csv(separator="\t").encode()))
        case "csv":
            path.write_text("".join(LINES))
        case "comments":
            path.write_text("".join([*LINES[:200], "# a comment\n", LINES[0], *LINES[200:]]))
    return path


@pytest.mark.parametrize("kind", ["csv", "comments", "gzip", "parquet", "polars", "lazy", "pandas"])
def test_only_selected_columns_are_parsed(kind, tmp_path):
    source = build_source(kind, tmp_path)
    for read in READERS:
        values = read(source, only=["P120", "p103"]).values
        assert_frame_equal(values, TABLE.select("p120", "p103"))
    table = open_table(source, "eid".__eq__, is_selected="p120".__eq__).read()
    assert table.cells.columns == ["0", str(table.names.index("p120"))]
    if table.source:
        assert table.source.sha256 == hashlib.sha256(source.read_bytes()).hexdigest()


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("is_compensated", [False, True])
def test_malformed_row_is_detected_outside_selected_columns(read, is_compensated, tmp_path):
    lines = LINES.copy()
    lines[202] = lines[202].removesuffix(",\n") + "\n"
    if is_compensated:  # The block then has the expected number of separators in total.
        lines[203] = lines[203].replace("\n", ",1\n")
    path = tmp_path / "table.csv"
    path.write_text("".join(lines))
    with pytest.raises(mm.InputError, match="Line 203 has 32 values, but the header has 33"):
        read(path, only=["p103"])


def test_columns_of_headerless_text_can_be_selected(tmp_path):
    path = tmp_path / "pheno.txt"
    path.write_text("a 1 0.5 7\nb 2 1.5 8\nc 3 2.5 9\n")
    assert mm.read_phenotypes(path, only=["V2"]).values.rows() == [(7,), (8,), (9,)]
    with pytest.raises(mm.InputError, match="no column named 'V3'"):
        mm.read_phenotypes(path, only=["V3"])
