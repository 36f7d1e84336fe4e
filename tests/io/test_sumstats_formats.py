"""Reading one simulated table of 12 variants, stored in every supported format."""

import json
import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from tests.support.sumstats import SUMSTATS_DIRECTORY, TRUE_SUMSTATS, call_without_warnings

FORMATS_DIRECTORY = SUMSTATS_DIRECTORY / "formats"
MANIFEST = json.loads((SUMSTATS_DIRECTORY / "manifest.json").read_text())
STANDARD_COLUMNS = [*TRUE_SUMSTATS.columns[:8], "z", "neg_log10_p", "n"]


def make_parametrization(expected_outcome):
    entries = [entry for entry in MANIFEST if entry["expect"] == expected_outcome]
    return pytest.mark.parametrize("entry", entries, ids=[entry["file"] for entry in entries])


for_each_valid_file = make_parametrization("read")
for_each_invalid_file = make_parametrization("refuse")


def open_entry(entry):
    subset = entry.get("user_must_say", {}).get("ancestry")
    return mm.read_sumstats(SUMSTATS_DIRECTORY / entry["file"], subset=subset)


def read_table(sumstats, **query):
    return call_without_warnings(sumstats.table, **query)


def find_true_row(actual):
    key = "rsid" if actual["rsid"] else "pos"
    return TRUE_SUMSTATS.row(by_predicate=pl.col(key) == actual[key], named=True)


def build_expected_row(true_row, entry):
    """Return `true_row` as the file of `entry` reports it."""
    expected = {**true_row, "z": true_row["beta"] / true_row["se"]}
    if true_row["rsid"] in entry["reported_on_other_allele"]:
        expected |= {
            "effect_allele": expected["other_allele"],
            "other_allele": expected["effect_allele"],
            "eaf": 1 - expected["eaf"],
            "beta": -expected["beta"],
            "z": -expected["z"],
        }
    if true_row["rsid"] in entry.get("rsid_missing", []):
        expected["rsid"] = None
    return expected


def assert_matches_simulated_table(table, entry):
    assert table.columns[:11] == STANDARD_COLUMNS
    observed_rsids = []
    for actual in table.to_dicts():
        true_row = find_true_row(actual)
        expected = build_expected_row(true_row, entry)
        observed_rsids.append(true_row["rsid"])
        for field in STANDARD_COLUMNS:
            context = (true_row["rsid"], field)
            absolute = entry["tolerance"].get(f"{field}_abs", 0)
            relative = entry["tolerance"].get(f"{field}_rel", 0)
            if field in entry["fields"] and (absolute or relative):
                tolerance = absolute + relative * abs(expected[field])
                assert actual[field] == pytest.approx(expected[field], abs=tolerance), context
            elif field in entry["fields"]:
                assert actual[field] == expected[field], context
            elif field not in ("z", "neg_log10_p"):  # These two are derived from the others.
                assert actual[field] is None, context
    assert len(observed_rsids) == len(set(observed_rsids))
    required_rsids = set(entry["variants"]) - set(entry.get("may_drop", []))
    assert required_rsids <= set(observed_rsids) <= set(entry["variants"])


@for_each_valid_file
def test_format_matches_simulated_table(entry):
    sumstats = open_entry(entry)
    assert_matches_simulated_table(read_table(sumstats), entry)
    assert sumstats.description.is_z_only == entry.get("z_only", False)
    assert not sumstats.description.warnings


@for_each_valid_file
def test_query_equals_filtered_full_table(entry):
    sumstats = open_entry(entry)
    full_table = read_table(sumstats)
    assert read_table(sumstats, p=5e-8).equals(full_table.filter(pl.col("neg_log10_p") > 7.30103))
    rsids = ["rs990000103", "rs990000108", "rs1"]
    assert read_table(sumstats, rsids=rsids).equals(full_table.filter(pl.col("rsid").is_in(rsids)))


@for_each_invalid_file
def test_invalid_file_raises_with_cause(entry):
    path = SUMSTATS_DIRECTORY / entry["file"]
    file_name = Path(entry["file"]).name
    with pytest.raises(mm.InputError, match=re.escape(file_name)) as exc_info:
        mm.read_sumstats(path).table()
    cause = str(exc_info.value).removeprefix(file_name)
    for pattern in entry["message_matches"]:
        assert re.search(pattern, cause, re.IGNORECASE)
    if options := entry.get("reads_when"):
        actual = read_table(mm.read_sumstats(path, effect_allele=options["effect_allele"]))
        columns = ["rsid", "effect_allele", "other_allele", "beta"]
        assert actual[columns].equals(TRUE_SUMSTATS[columns])


@pytest.mark.slow
@for_each_valid_file
@pytest.mark.parametrize("suffix", ["tsv", "tsv.gz", "parquet"])
def test_conversion_round_trips(entry, suffix, tmp_path):
    original = open_entry(entry)
    output_path = tmp_path / f"out.{suffix}"
    statistics = mm.write_sumstats(original, output_path)
    converted = mm.read_sumstats(output_path)
    actual = converted.table()
    assert_frame_equal(actual, read_table(original).select(actual.columns), rel_tol=1e-12)
    assert statistics.n_usable == len(actual)
    assert converted.description.is_z_only == original.description.is_z_only
    build = original.description.build
    if build and build.is_declared:
        assert converted.description.build.name == build.name


def test_variant_is_found_by_any_of_its_rsids(tmp_path):
    original = mm.read_sumstats(FORMATS_DIRECTORY / "finngen.gz")
    mm.write_sumstats(original, tmp_path / "out.tsv")
    for sumstats in (original, mm.read_sumstats(tmp_path / "out.tsv")):
        for rsid in ("rs990000903", "RS990000103"):
            assert sumstats.table(rsids=[rsid])["pos"].to_list() == [43871209]


@pytest.mark.parametrize(
    ("file_name", "expected_counts"),
    [
        ("plink2.disease.glm.logistic.hybrid", {"not the test of an additive": 27, "failed": 1}),
        ("regenie_trait.regenie", {"failed": 1}),
        ("ldsc.sumstats.gz", {"z statistic is missing": 1}),
        ("gwas_catalog_harmonised_legacy.h.tsv.gz", {"could not harmonise": 1}),
    ],
)
def test_excluded_rows_are_reported_by_reason(file_name, expected_counts):
    _, statistics = mm.read_sumstats(FORMATS_DIRECTORY / file_name).fetch_rows(None)
    counts = statistics.exclusion_counts
    assert len(counts) == len(expected_counts)
    for phrase, expected in expected_counts.items():
        assert [count for reason, count in counts.items() if phrase in reason] == [expected]


@pytest.mark.parametrize(
    ("file_name", "expected_build", "is_declared"),
    [
        ("gwas_ssf.tsv", "GRCh38", True),
        ("gwas_vcf_opengwas.vcf.gz", "GRCh37", True),
        ("finngen.gz", "GRCh38", False),
        ("neale_round2.tsv.bgz", "GRCh37", False),
    ],
)
def test_build_is_detected_unless_user_overrides_it(file_name, expected_build, is_declared):
    path = FORMATS_DIRECTORY / file_name
    actual = mm.read_sumstats(path).description.build
    assert (actual.name, actual.is_declared) == (expected_build, is_declared)
    assert mm.read_sumstats(path, build="hg18").description.build.name == "GRCh36"


def test_column_names_may_contain_spaces(tmp_path):
    original_path = FORMATS_DIRECTORY / "saige.txt"
    header, rows = original_path.read_text().split("\n", 1)
    path = tmp_path / "spaces.txt"
    path.write_text(header.replace("_", " ").replace(".", " ") + "\n" + rows)
    assert read_table(mm.read_sumstats(path)).equals(read_table(mm.read_sumstats(original_path)))


def test_multiple_ancestries_require_subset():
    path = FORMATS_DIRECTORY / "pan_ukb.tsv.bgz"
    with pytest.raises(mm.InputError, match=r"meta, CSA and EUR.*ancestry.*`subset`"):
        mm.read_sumstats(path)
    with pytest.raises(mm.InputError, match="no set of results named 'AFR'"):
        mm.read_sumstats(path, subset="AFR")
    assert mm.read_sumstats(path, subset="meta").table()["beta"][0] == 0.06054
