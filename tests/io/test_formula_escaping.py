"""Text that a spreadsheet would run as a formula is escaped on writing and restored on reading."""

import re

import polars as pl
import pytest

import multimorb as mm
from multimorb.io.table.writer import write_tsv


@pytest.mark.parametrize("name", ["=1+1", "@x", "+x", "-x+1", "'=x", "<script>", "$x^{$", "../x"])
def test_names_are_escaped_and_round_trip(name, tmp_path):
    def write_columns(**columns):
        path = tmp_path / "t.tsv"
        write_tsv(pl.DataFrame(columns), path)
        assert not re.search(r"(^|\s)[-=+@]", path.read_text())
        return path

    levels = pl.Series([name, "b"], dtype=pl.Categorical)
    factors = mm.read_factors(write_columns(id=[name, "b"], **{name: levels})).table()
    assert factors.to_dict(as_series=False) == {"id": [name, "b"], name: [name, "b"]}

    path = write_columns(snp=[name], **{f"beta_{name}": 1, f"se_{name}": 1}, beta_y=1, se_y=1)
    effects = mm.read_effects(path)
    assert (effects.snps[0], effects.traits[0]) == (name, name)

    path = write_columns(trait=["a"], **{f"rg_{name}": 0.5})
    assert mm.read_rg(path).values[name] == {"a": 0.5}

    path = write_columns(rsid=[name])
    assert mm.read_variants(path).table["name"].to_list() == [name]

    path = write_columns(rsid=["rs1"], effect_allele="A", **{f"weight_{name}": 1})
    assert mm.read_weights(path).values.columns == [name]


def test_negative_numeric_ids_are_written_unchanged(tmp_path):
    ids = ["-1", "-1000123", "-1+1", "-A1", "-", "'-2", "=1"]
    path = tmp_path / "ids.tsv"
    write_tsv(pl.DataFrame({"IID": ids}), path)
    expected = ["IID", "-1", "-1000123", "'-1+1", "'-A1", "'-", "''-2", "'=1"]
    assert path.read_text().split() == expected
    assert mm.read_people(path).ids["id"].to_list() == ids


def test_negative_ids_with_a_leading_apostrophe_are_read(tmp_path):
    path = tmp_path / "ids.tsv"
    path.write_text("IID\n'-1\n2\n")
    assert mm.read_people(path).ids["id"].to_list() == ["-1", "2"]
