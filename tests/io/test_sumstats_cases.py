"""Regression cases: simulated and real files whose layouts are easy to misread."""

import json
import shlex
from pathlib import Path

import polars as pl
import pytest

import multimorb as mm
from multimorb.data.variants import VariantQuery
from tests.support.sumstats import call_without_warnings

CASES_DIRECTORY = Path(__file__).parents[1] / "data" / "cases" / "sumstats"
EXPECTED_ROWS = json.loads((CASES_DIRECTORY / "expected_rows.json").read_text())
GENES = ["ENSG00000999900", "ENSG00000999901"]


def read_tsv(path):
    text_columns = dict.fromkeys(("chrom", "effect_allele", "other_allele"), pl.String)
    table = pl.read_csv(path, separator="\t", null_values="NA")
    return table.cast({name: dtype for name, dtype in text_columns.items() if name in table})


def read_case(name, **options):
    return call_without_warnings(mm.read_sumstats(CASES_DIRECTORY / name, **options).table)


@pytest.mark.parametrize("name", EXPECTED_ROWS)
def test_convert_writes_expected_rows(name, cli):
    file, *options = EXPECTED_ROWS[name]["arguments"]
    exit_code, _, error = cli(
        "sumstats", "convert", CASES_DIRECTORY / file, *options, "--out", "out.tsv"
    )
    assert exit_code == 0, error
    rows = read_tsv("out.tsv").to_dicts()
    for actual, expected in zip(rows, EXPECTED_ROWS[name]["rows"], strict=True):
        if actual["effect_allele"] == expected["other_allele"]:
            assert name == "harmonised-mixed-with-original"
            actual["other_allele"] = actual["effect_allele"]
            actual["effect_allele"] = expected["effect_allele"]
            actual["beta"] = -actual["beta"]
        for field, value in expected.items():
            is_statistic = isinstance(value, float)
            assert actual[field] == (pytest.approx(value, rel=0.01) if is_statistic else value)
    if name == "impossible-position":
        assert "In 1 row, an invalid position" in error


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("regenie_htp_hits.tsv", {"effect_allele": "Alt"}),
        ("single_variant_19.epacts", {"effect_allele": "MARKER_ID"}),
        ("qtl_credible_sets.tsv", {"effect_allele": "variant"}),
        ("catalog_associations.tsv", {"effect_allele": "STRONGEST SNP-RISK ALLELE"}),
        ("catalog_associations.tsv", {"columns": {"beta": "OR or BETA"}}),
        ("catalog_associations.tsv", {"columns": {"odds_ratio": "OR or BETA"}}),
        ("catalog_no_hm_effect_23.h.tsv", {"columns": {"beta": "beta"}}),
    ],
)
def test_recognised_format_needs_no_option(file, options):
    assert read_case(file).equals(read_case(file, **options))


def test_convert_rejects_unnamed_middle_column(cli):
    exit_code, _, error = cli(
        "sumstats", "convert", CASES_DIRECTORY / "unnamed_middle_column.txt", "--out", "o.tsv"
    )
    assert exit_code == 2
    assert "the rows have more values than the header" in " ".join(error.lower().split())


@pytest.mark.slow
def test_estimate_rejects_two_genes_and_subset_selects_each(cli):
    arguments = ["mr", "estimate", "--exposure", CASES_DIRECTORY / "two_genes_25.tsv"]
    arguments += [
        "--outcome",
        CASES_DIRECTORY / "outcome_25.tsv",
        "--methods",
        "ivw",
        "--no-report",
    ]
    exit_code, _, error = cli(*arguments, "--out", "pooled")
    assert exit_code == 2
    assert all(gene in error for gene in GENES)
    for gene, effect in zip(GENES, (-0.5, 0.5), strict=True):
        assert cli(*arguments, "--subset", gene, "--out", gene)[0] == 0
        assert read_tsv(f"{gene}/estimates.tsv")["beta"][0] == pytest.approx(effect, rel=0.01)


@pytest.mark.slow
def test_coloc_rejects_two_genes_as_outcome_and_accepts_them_as_eqtl(cli):
    arguments = ["mr", "coloc", "--exposure", CASES_DIRECTORY / "region_27.tsv", "--no-report"]
    exit_code, _, error = cli(
        *arguments, "--outcome", CASES_DIRECTORY / "region_two_genes_27.tsv", "--out", "a"
    )
    assert exit_code == 2
    assert "--eqtl" in error
    assert (
        cli("sumstats", "convert", CASES_DIRECTORY / "region_two_genes_27.tsv", "--out", "q.tsv")[0]
        == 0
    )
    for name, file in (
        ("original", CASES_DIRECTORY / "region_two_genes_27.tsv"),
        ("converted", "q.tsv"),
    ):
        assert cli(*arguments, "--eqtl", file, "--out", name)[0] == 0
        colocalised = read_tsv(f"{name}/coloc.tsv")["gene", "colocalised"].rows()
        assert colocalised == [(GENES[0], True), (GENES[1], False)]


@pytest.mark.slow
def test_clump_requires_unrecognised_p_column_to_be_specified(cli):
    arguments = [
        "genetics",
        "clump",
        CASES_DIRECTORY / "names_and_p_29.tsv",
        "--ld",
        CASES_DIRECTORY / "people_29",
    ]
    exit_code, _, error = cli(*arguments, "--no-report", "--out", "leads")
    assert exit_code == 2
    assert "--columns p=" in " ".join(error.split())
    assert cli(*arguments, "--columns", "p=signif", "--no-report", "--out", "leads")[0] == 0
    assert read_tsv("leads/leads.tsv")["rsid"][0] == "rs7290203"


@pytest.mark.slow
def test_palindrome_exclusion_reason_names_option_that_retains_it(cli):
    arguments = ["mr", "harmonise", "--exposure", CASES_DIRECTORY / "exposure_43.tsv"]
    arguments += ["--outcome", CASES_DIRECTORY / "outcome_43.tsv", "--no-report"]
    assert cli(*arguments, "--out", "default")[0] == 0
    ((snp, reason),) = read_tsv("default/dropped.tsv")["snp", "reason"].rows()
    assert snp == "rs7430301"
    assert '`palindromes="same-strand"`' in reason
    assert cli(*arguments, "--palindromes", "same-strand", "--out", "retained")[0] == 0
    assert snp in read_tsv("retained/effects.tsv")["snp"]


@pytest.mark.parametrize("option", ["--subset=FINGEN", "--columns=beta=typo"])
def test_shared_option_that_matches_no_file_is_rejected(option, cli):
    files = [
        "--exposure",
        CASES_DIRECTORY / "meta_two_cohorts.tsv",
        "--outcome",
        CASES_DIRECTORY / "outcome_43.tsv",
    ]
    exit_code, _, error = cli("mr", "harmonise", *files, option, "--out", "out")
    assert exit_code == 2
    assert "matches nothing" in error


def test_gwama_se_is_for_log_odds_ratio():
    actual = read_case("gwama.out")["se"].to_list()[:4]
    assert actual == pytest.approx([0.03, 0.03, 0.05, 0.03], rel=1e-4)


def test_ssf_metadata_gives_counts_and_coordinate_system():
    table = read_case("ssf.tsv")
    assert table["pos", "cases", "controls"].rows() == [
        (1_000_000, 2000, 398_000),
        (1_005_000, 2000, 398_000),
    ]
    sumstats = mm.read_sumstats(CASES_DIRECTORY / "ssf.tsv")
    query = VariantQuery.from_labels(["1:1005000"])
    rows, _ = sumstats.fetch_rows(query)
    assert rows["pos"].to_list() == [1_005_000]


def test_pheweb_download_has_frequency_and_no_build():
    sumstats = mm.read_sumstats(CASES_DIRECTORY / "pheweb.tsv")
    assert sumstats.description.format == "PheWeb"
    assert sumstats.description.build is None
    assert sumstats.table()["eaf"][0] == pytest.approx(0.237101)


@pytest.mark.parametrize("icd10_code", ["B18", "B19", "B36", "B38"])
def test_icd10_code_in_file_name_is_not_a_build(icd10_code, tmp_path):
    path = tmp_path / f"{icd10_code}.gwas.imputed_v3.both_sexes.tsv"
    path.write_bytes((CASES_DIRECTORY / "B18.gwas.imputed_v3.both_sexes.tsv").read_bytes())
    assert mm.read_sumstats(path).description.build.name == "GRCh37"


def test_snptest_counts_are_read():
    assert read_case("snptest.out")["cases", "controls"].row(0) == (3000, 7000)


def test_eqtlgen_is_read_for_mapping():
    (row,) = pl.concat(mm.read_eqtls(CASES_DIRECTORY / "eqtlgen.txt").frames()).to_dicts()
    assert (row["chrom"], row["pos"], row["name"]) == ("1", 1_000_000, "ENSG00000000001")


def test_traits_named_exposure_and_outcome_have_those_roles(cli):
    arguments = [
        "mr",
        "estimate",
        CASES_DIRECTORY / "three_sample.tsv",
        "--methods",
        "ivw",
        "--no-report",
    ]
    assert cli(*arguments, "--out", "out")[0] == 0
    ((outcome, beta),) = read_tsv("out/estimates.tsv")["outcome", "beta"].rows()
    assert outcome == "outcome"
    assert beta == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("traits", [("outcome", "bmi", "ldl"), ("ldl", "outcome", "Exposure")])
def test_role_names_override_column_order(traits):
    columns = {f"{field}_{trait}": [0.1, 0.2] for trait in traits for field in ("beta", "se")}
    effects = mm.read_effects(pl.DataFrame({"snp": ["rs1", "rs2"], **columns}))
    assert effects.traits[0] in ("bmi", "Exposure")
    assert sorted(effects.traits) == sorted(traits)


def test_real_three_sample_table_gives_published_estimate(reference):
    effects = mm.read_effects(reference / "real-files" / "mr" / "raps_bmi_ais.tsv.gz")
    result = call_without_warnings(mm.mr.estimate, effects, methods=["ivw"])
    estimates = result.tables()["estimates"]
    assert estimates["beta"].to_list() == pytest.approx([0.122], abs=0.0005)


@pytest.mark.slow
def test_real_files_give_documented_first_row(reference, cli):
    directory = reference / "real-files" / "sumstats"
    sources = pl.read_csv(directory / "sources.tsv", separator="\t", infer_schema=False)
    sources = sources.filter(~pl.col("options").fill_null("").str.contains("--weights"))
    assert len(sources) == 21
    for source in sources.iter_rows(named=True):
        options = shlex.split(source["options"] or "")
        arguments = ["sumstats", "convert", directory / source["file"], *options]
        exit_code, _, error = cli(*arguments, "--out", "out.tsv", "--force")
        if source["first_beta"] is None:
            assert exit_code == 2, source["file"]
            continue
        assert exit_code == 0, error
        row = read_tsv("out.tsv").row(0, named=True)
        assert row["effect_allele"] == source["first_effect_allele"], source["file"]
        expected = [float(source["first_beta"]), float(source["first_se"])]
        assert [row["beta"], row["se"]] == pytest.approx(expected, rel=1e-3), source["file"]
