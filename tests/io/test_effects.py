"""An effects table gives the same values in every dialect and format, or a located error."""

import bz2
import gzip
import lzma
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import multimorb as mm
from multimorb.io.table import buffered

CSV = """\
snp,beta_x,se_x,beta_y,se_y,n_y
rs1,0.125,0.01,-0.03,0.02,54820
rs2,-0.2,0.015,1.5e-12,0.025,1200300
rs3,1.234,0.02,0.123456789012,0.03,900
"""
HEADER, BODY = CSV.split("\n", 1)
ROWS = [line.split(",") for line in CSV.splitlines()]
TSV = CSV.replace(",", "\t")
SEMICOLON_CSV = CSV.replace(",", ";")


def format_rows(transform_row, separator=","):
    """Return `ROWS` as text, after applying `transform_row(index, cells)` to each."""
    return "\n".join(separator.join(transform_row(i, row)) for i, row in enumerate(ROWS))


DIALECTS = {
    "tabs": TSV,
    "pipes": CSV.replace(",", "|"),
    "spaces after commas": CSV.replace(",", ", "),
    "aligned": format_rows(lambda _, row: [cell.rjust(16) for cell in row], " "),
    "decimal commas": SEMICOLON_CSV.replace(".", ","),
    "decimal commas and grouping": SEMICOLON_CSV.replace(".", ",").replace("54820", "54.820"),
    "grouped counts": TSV.replace("54820", "54,820").replace("1200300", "1 200 300"),
    "grouped fractions": TSV.replace("54820", "54,820.0").replace("1200300", "1.200.300,00"),
    "quoted": format_rows(lambda _, row: [f'"{cell}"' for cell in row]),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "classic mac": CSV.replace("\n", "\r"),
    "title": '"Table 2. Beta, SE and N by SNP",,,,,\n,,,,,\n' + CSV,
    "title with an unmatched quote": '"Table 2\n' + CSV,
    "excel separator line": "sep=;\n" + SEMICOLON_CSV,
    "comments": "## made by a tool\n#" + CSV + "# the end\n",
    "blank rows": CSV.replace("\n", "\n\n,,,,,\n"),
    "footnote": CSV + "SE is the standard error.\n",
    "total": CSV + "Total,1.159,0.045,0.09,0.075,1256020\n",
    "repeated header": CSV.replace("rs3", f"{HEADER}\nrs3"),
    "empty columns": CSV.replace("\n", ",,\n"),
    "header aliases": "RSID,Beta x,SE.X,BETA-y,Se_Y,N_Y\n" + BODY,
    "unicode minus": CSV.replace("-", "−"),
    "other columns": format_rows(lambda i, row: [f"A{i}", *row, "note"]),
    "r write.table": format_rows(lambda i, row: [f'"{i}"', *row] if i else row, " "),
    "r write.csv": format_rows(lambda i, row: [f'"{i or ""}"', *row]),
    "row names only": CSV.removeprefix("snp"),
}


def read_content(directory, content, name="table.txt"):
    """Write text or bytes to a file, and read it as an effects table."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return mm.read_effects(path)


def write_workbook(path, rows_by_sheet):
    with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 1, row)
    return path


def assert_matches_csv(effects):
    assert effects.snps == ("rs1", "rs2", "rs3")
    assert effects.traits == ("x", "y")
    assert_array_equal(effects.beta, [[0.125, -0.03], [-0.2, 1.5e-12], [1.234, 0.123456789012]])
    assert_array_equal(effects.se, [[0.01, 0.02], [0.015, 0.025], [0.02, 0.03]])
    assert_array_equal(effects.n[:, 1], [54820, 1200300, 900])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_dialects_give_the_same_values(tmp_path, dialect):
    assert_matches_csv(read_content(tmp_path, DIALECTS[dialect]))


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compressed_text_is_read_unless_truncated(tmp_path, codec):
    compressed = codec.compress(TSV.encode())
    assert_matches_csv(read_content(tmp_path, compressed, "a [1]*.txt"))
    with pytest.raises(mm.InputError, match="truncated or corrupt"):
        read_content(tmp_path, compressed[:-9])


def test_bgzip_requires_its_eof_block(tmp_path):
    eof_block = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
    data_block = eof_block[:18] + gzip.compress(TSV.encode())[10:]
    assert_matches_csv(read_content(tmp_path, data_block + eof_block))
    with pytest.raises(mm.InputError, match="truncated"):
        read_content(tmp_path, data_block)


def test_workbook_is_read_at_full_precision(tmp_path):
    rows_by_sheet = {
        "Contents": [["Table 2: SNP"]],
        "Empty": [],
        "S2": [["Title"], [], *ROWS, ["A note."]],
    }
    assert_matches_csv(mm.read_effects(write_workbook(tmp_path / "a.xlsx", rows_by_sheet)))


def test_workbook_with_two_tables_requires_sheet(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"Men": ROWS[:2], "Women": ROWS})
    with pytest.raises(mm.InputError, match=r"Men and Women.*`sheet"):
        mm.read_effects(path)
    assert_matches_csv(mm.read_effects(path, sheet="Women"))


def test_parquet_and_data_frames_give_the_same_values(tmp_path):
    frame = pl.read_csv(CSV.encode())
    path = tmp_path / "a.parquet"
    frame.write_parquet(path)
    pandas_frame = pd.DataFrame(frame.to_dict(as_series=False))
    for source in (path, frame, frame.lazy(), pandas_frame, pandas_frame.set_index("snp")):
        assert_matches_csv(mm.read_effects(source))


def test_chunk_size_does_not_change_values_or_locations(table, monkeypatch):
    header, *lines = table.read_text().splitlines()
    table.write_text("\n".join([header, *(prefix + line for prefix in "abc" for line in lines)]))
    expected = mm.read_effects(table).table()
    monkeypatch.setattr(buffered, "CHUNK_CELLS", 1)
    monkeypatch.setattr(buffered, "BLOCK_BYTES", 2000)
    for source in (table, expected, pd.DataFrame(expected.to_dict(as_series=False))):
        actual = mm.read_effects(source)
        assert actual.table().equals(expected)
        assert actual.row_locations[-1] == ("line 301" if source is table else "row 300")


@pytest.mark.parametrize("token", ["", "NA", "nan", "#N/A", ".", "NULL"])
def test_missing_value_tokens_are_nan(tmp_path, token):
    assert np.isnan(read_content(tmp_path, CSV.replace("-0.03", token)).beta[0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CSV.replace("0.015", "0"),
            "line 3 (rs2): se_x is 0, but a standard error must be positive",
        ),
        ("Title\n\n" + CSV.replace("0.025", "-1"), "line 5 (rs2): se_y is -1"),
        (CSV.replace("0.125", "inf"), "line 2 (rs1): beta_x is inf, but it must be finite"),
        (CSV.replace("0.125", "<0.1"), "line 2: beta_x is '<0.1', which is not a number"),
        (CSV.replace("rs3", "RS1"), "line 4 (RS1): This variant is repeated: it is also on line 2"),
        (CSV.replace("rs2", ""), "line 3: The variant's name is missing"),
        (TSV.replace("1.234", "1,234"), "line 4: beta_x is '1,234', but the table mixes decimal"),
        (CSV.replace("1.234", "1,234"), "Line 4 has 7 values, but the header has 6"),
        (CSV.replace(",", " ").replace("0.015", ""), "Line 3 has 5 values"),
        (CSV[:-12], "Line 4 has 4 values"),
        (re.sub(r"(\d\d)\n", r",\1\n", CSV), "the rows have more values than the header"),
        (CSV.replace("se_y", "sd_y"), "There is a column beta_y but no se_y"),
        (CSV.replace("n_y", "BETA_Y"), "The column BETA_Y is repeated"),
        (CSV.replace("snp", "gene"), "No column names the variants"),
        ("SNP,beta,se\nrs1,1,1\n", "needs the columns snp, then beta_<trait>"),
        (HEADER, "no variants"),
        ("", "Found: nothing"),
        (CSV.encode("utf-16"), "encoding is not UTF-8"),
        (b"PK\x03\x04 cut short", "truncated or corrupt"),
        (b"PAR1 cut short, long before its footer", "Parquet file is truncated"),
    ],
)
def test_errors_name_the_file_location_and_cause(tmp_path, content, message):
    with pytest.raises(mm.InputError, match=rf"^table\.txt.*{re.escape(message)}"):
        read_content(tmp_path, content)


def test_missing_file_raises(tmp_path):
    with pytest.raises(mm.InputError, match=r"absent\.tsv: No such file"):
        mm.read_effects(tmp_path / "absent.tsv")


def test_too_many_rows_raises(tmp_path):
    compressed = gzip.compress(b"rs1\n" * (buffered.MAX_ROWS + 1), 1)
    with pytest.raises(mm.InputError, match="limit of 1,000,000 rows"):
        read_content(tmp_path, compressed)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.sampled_from(sorted(DIALECTS.values())),
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 9), st.text(',;\t "\n\x00#.e-1x', max_size=3))
    ),
)
def test_corrupted_text_is_read_or_raises_input_error(tmp_path_factory, text, edits):
    for start, length, insertion in edits:
        text = text[:start] + insertion + text[start + length :]
    with suppress(mm.InputError):
        effects = read_content(tmp_path_factory.getbasetemp(), text)
        assert effects.beta.shape == (len(effects.snps), len(effects.traits))


@pytest.mark.parametrize(
    ("beta", "se", "message"),
    [
        ([1, 2], 1, "variants by traits"),
        ([[1, 2]], [1, 2, 3], "variants by traits"),
        ([[1, 2]], 0, r"row 1 \(snp1\)"),
    ],
)
def test_from_arrays_rejects_invalid_arrays(beta, se, message):
    with pytest.raises(mm.InputError, match=message):
        mm.Effects.from_arrays(beta, se)
