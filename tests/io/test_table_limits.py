"""Tables that exceed a size limit, and decompression bombs, are rejected."""

import gzip
import io

import pytest

import multimorb as mm
from multimorb.io.cohorts import wide
from multimorb.io.table import compression, dialect
from multimorb.io.table.reader import open_table
from tests.support.sample_files import SAMPLE_FILES, make_tsv
from tests.support.sumstats import call_without_warnings


@pytest.fixture
def three_row_path(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_bytes(make_tsv("id a b | 1 1 1 | 2 1 1 | 3 1 1"))
    return path


@pytest.mark.parametrize("kind", ["effects", "gwas gwas_ssf.tsv", "gtf", "gmt", "bim"])
def test_overlong_line_is_rejected(kind, tmp_path):
    data = gzip.compress(SAMPLE_FILES[kind].data) + gzip.compress(b"a" * 2**20) * 200
    with pytest.raises(mm.InputError, match="A line is longer than the limit of 16 MiB"):
        SAMPLE_FILES[kind].read_snapshot(tmp_path, data)


def test_decompression_bomb_is_rejected():
    bomb = io.BytesIO(gzip.compress(b"a\n" * 2**20) * 5_000)
    with pytest.raises(mm.InputError, match="compression ratio exceeds the limit of 250"):
        sum(map(len, compression.iter_blocks(bomb, 2**23)))


def test_wide_cohort_may_exceed_the_default_compression_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "_MIN_CHECKED_BYTES", 2**20)
    monkeypatch.setattr(compression, "MAX_COMPRESSION_RATIO", 5)
    header = "id\tAge" + "".join(f"\tF{i}" for i in range(10, 99)) + "\n"
    rows = "".join(f"{i}\t70\t50" + "\tNA" * 88 + "\n" for i in range(4_000))
    path = tmp_path / "cohort.gz"
    path.write_bytes(gzip.compress((header + rows).encode()))
    assert 5 * path.stat().st_size < len(rows)
    assert len(call_without_warnings(mm.read_cohort, path).ids) == 4_000


def test_too_many_people_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(wide, "MAX_PEOPLE", 2)
    with pytest.raises(mm.InputError, match="exceeds the limit of 2 people"):
        SAMPLE_FILES["wide cohort"].read_snapshot(tmp_path)


@pytest.mark.parametrize("buffered", [False, True])
def test_too_many_rows_are_rejected(three_row_path, buffered):
    with pytest.raises(mm.InputError, match=r"t\.tsv: The table exceeds the limit of 2 rows"):
        open_table(three_row_path, "id".__eq__, buffered=buffered).read(max_rows=2)


def test_too_many_columns_are_rejected(three_row_path, monkeypatch):
    monkeypatch.setattr(dialect, "MAX_COLUMNS", 2)
    with pytest.raises(mm.InputError, match="3 columns, which exceeds the limit of 2"):
        mm.read_phenotypes(three_row_path)
