"""A file of many blocks gives the same rows in every dialect, and a corrupt file is rejected."""

import bz2
import gzip
import io
import lzma
import zipfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.io.table import dataframe, delimited
from tests.support.sumstats import call_without_warnings

TABLE = (
    mm.simulate.gwas(1, n_variants=6000)
    .tables["x"]
    .with_columns(pl.col(pl.Float64).round_sig_figs(6))
)
LINES = TABLE.write_csv(separator="\t").splitlines(keepends=True)
TEXT = "".join(LINES)
GZIP_DATA = gzip.compress(TEXT.encode())
QUERY_RSIDS = TABLE["rsid"].gather_every(97).to_list()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 10_000)
    monkeypatch.setattr(delimited, "_MAX_UNTERMINATED_BYTES", 100_000)
    monkeypatch.setattr(dataframe, "CHUNK_ROWS", 700)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 3)  # Parse blocks concurrently.


def open_sumstats(directory, content):
    path = directory / "gwas.txt.gz"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return mm.read_sumstats(path)


def insert_line(line):
    """Return `TEXT` with `line` as line 4001."""
    return "".join([*LINES[:4000], line, *LINES[4000:]])


def make_zip(*member_names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in member_names:
            archive.writestr(name, TEXT)
    return buffer.getvalue()


def make_parquet():
    buffer = io.BytesIO()
    TABLE.write_parquet(buffer, row_group_size=1000)
    return buffer.getvalue()


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]


VALID_FILES = {
    "uncompressed with a .gz suffix": TEXT,
    "gzip with two members": gzip.compress(TEXT[:99_999].encode())
    + gzip.compress(TEXT[99_999:].encode()),
    "zip with a readme": make_zip("README.txt", "gwas.txt", "__MACOSX/._gwas.txt"),
    "gzip without a final line break": gzip.compress(TEXT[:-1].encode()),
    "many blocks of metadata": "##contig=<ID=1>\n" * 4000 + TEXT,
    "parquet": make_parquet(),
    "byte order mark with CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "padded with spaces": " " + TEXT.replace("\t", "   ").replace("\n", " \n "),
    "spaces, then tabs": "".join(LINES[:3000]).replace("\t", " ") + "".join(LINES[3000:]),
    "quoted": TABLE.write_csv(quote_style="always"),
    "separators in quotes": TABLE.with_columns(genes=pl.lit('A,B "C"')).write_csv(),
    "space after each comma": TEXT.replace("\t", ", "),
    "decimal commas": TEXT.replace("\t", ";").replace(".", ","),
    "trailing separators": TEXT.replace("\n", "\t\n"),
    "repeated header": insert_line(LINES[0]),
    "blank line": insert_line("\n"),
    "row of separators": insert_line("\t" * 9 + "\n"),
    "comment": insert_line("# chromosome 2" + "\t" * 9 + "\n"),
    "title with footnote": f"Table S1\n\n{TEXT}\nSE, standard error.\n",
    "upper-case rsIDs": TEXT.replace("\nrs", "\nRS"),
}
#: The content of each file, and the expected error message.
CORRUPT_FILES = {
    "truncated gzip": (GZIP_DATA[:-5000], "truncated or corrupt"),
    "gzip without its checksum": (GZIP_DATA[:-8], "truncated or corrupt"),
    **{
        f"gzip with a flipped bit in byte {offset}": (flip_bit(GZIP_DATA, offset), "corrupt")
        for offset in range(500, len(GZIP_DATA), 20_011)
    },
    "truncated bzip2": (bz2.compress(TEXT.encode())[:-100], "truncated"),
    "truncated xz": (lzma.compress(TEXT.encode())[:-100], "truncated"),
    "truncated zip": (make_zip("gwas.txt")[:-100], "truncated"),
    "zip of two tables": (make_zip("men.txt", "women.txt"), "contains men.txt and women.txt"),
    "truncated parquet": (make_parquet()[:-100], "truncated"),
    "text truncated in a row": (TEXT[:-30], "truncated"),
    "text truncated in its last value": (TEXT[:-2], "truncated"),
    "text with null bytes": (TEXT[:200_000] + "\0" * 500 + TEXT[200_500:], "null bytes"),
    "short row": (insert_line("rs1\t1\t5\n"), "Line 4001 has 3 values"),
    "long row": (insert_line(LINES[1].replace("\n", "\t1\n")), "Line 4001 has 11 values"),
    "wrong separator": (insert_line(LINES[1].replace("\t", " ")), "Line 4001 has 1 value,"),
    "empty file": (b"", "empty"),
    "web page": ("<html>\n<body>404 Not Found</body>\n</html>\n", "no line is a header"),
}


@pytest.mark.parametrize("name", VALID_FILES)
@pytest.mark.slow
def test_every_valid_file_gives_the_same_rows(name, tmp_path):
    sumstats = open_sumstats(tmp_path, VALID_FILES[name])
    columns = TABLE.drop("p").columns
    for query, expected in (
        ({}, TABLE),
        ({"rsids": QUERY_RSIDS}, TABLE.filter(pl.col("rsid").is_in(QUERY_RSIDS))),
        ({"p": 1e-9}, TABLE.filter(pl.col("p") <= 1e-9)),
    ):
        actual = call_without_warnings(sumstats.table, **query)
        assert_frame_equal(actual[columns], expected[columns], check_dtypes=False)


@pytest.mark.parametrize("name", CORRUPT_FILES)
@pytest.mark.parametrize(
    "query", [{}, {"rsids": QUERY_RSIDS[:2]}, {"p": 1e-9}], ids=["all", "rsids", "p"]
)
@pytest.mark.slow
def test_corrupt_file_is_rejected_for_any_query(name, query, tmp_path):
    content, message = CORRUPT_FILES[name]
    with pytest.raises(mm.InputError, match=rf"^gwas\.txt\.gz: .*{message}"):
        open_sumstats(tmp_path, content).table(**query)


def test_non_numeric_value_is_reported_with_its_line(tmp_path):
    cells = LINES[1].split("\t")
    cells[TABLE.columns.index("beta")] = "big"
    sumstats = open_sumstats(tmp_path, insert_line("\t".join(cells)))
    with pytest.raises(mm.InputError, match=r"^gwas\.txt\.gz, line 4001: beta is 'big'"):
        sumstats.table()


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_failed_conversion_leaves_the_directory_unchanged(suffix, tmp_path):
    sumstats = open_sumstats(tmp_path, GZIP_DATA[:-5000])
    output_path = tmp_path / f"out.{suffix}"
    output_path.write_text("earlier")
    with pytest.raises(mm.OutputError, match="`force=True`"):
        mm.write_sumstats(sumstats, output_path)
    with pytest.raises(mm.InputError, match="truncated"):
        mm.write_sumstats(sumstats, output_path, force=True)
    assert output_path.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
