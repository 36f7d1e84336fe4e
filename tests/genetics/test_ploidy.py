"""The pseudoautosomal regions, X, Y and MT, against stored output of PLINK 2."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.genetics._ld.haplotypes import add_panel_frequencies
from tests.support.genotypes import (
    make_phenotypes,
    run_gwas,
    simulate_calls,
    write_bed_fileset,
    write_bgen_file,
)
from tests.support.sumstats import call_without_warnings, capture_warnings

CASES = Path(__file__).parents[1] / "data/cases/genetics"
PLOIDY = CASES / "ploidy"
NO_FILTERS = {"maf": 0, "info": 0, "missing": 1, "hwe": 0, "heterozygosity": 0}


def read_plink_output(extension):
    return pl.read_csv(PLOIDY / f"plink2.{extension}", separator="\t")


@pytest.fixture(params=["g.bed", "oxford.bgen"])
def genotypes(request):
    return mm.read_genotypes(PLOIDY / request.param)


@pytest.mark.parametrize(
    ("trait", "extension", "tolerance"), [("y", "linear", 1e-4), ("d", "logistic", 1e-3)]
)
def test_gwas_matches_plink(genotypes, trait, extension, tolerance):
    pheno = mm.read_phenotypes(PLOIDY / "pheno.tsv")
    covar = mm.read_phenotypes(PLOIDY / "covar.tsv")
    with capture_warnings() as warnings:
        result = mm.genetics.gwas(genotypes, pheno=pheno, covar=covar)
    actual = pl.concat(result.sumstats(trait).iter_frames())
    expected = read_plink_output(f"{trait}.glm.{extension}")
    assert actual.select("rsid", "n").rows() == expected.select("#ID", "OBS_CT").rows()
    assert actual.select("beta", "se").to_numpy() == pytest.approx(
        expected.select("BETA", "SE").to_numpy(), abs=tolerance
    )
    assert [warning[:33] for warning in warnings] == [
        "The tests on chromosome X exclude",
        "The tests on chromosome Y exclude",
    ]


def test_qc_matches_plink(genotypes):
    result = call_without_warnings(mm.genetics.qc, genotypes, **NO_FILTERS)
    expected_hwe = pl.concat(
        read_plink_output(name).select("ID", "P") for name in ("hardy", "hardy.x")
    )
    actual_hwe = result.variants.drop_nulls("hwe_p").select("name", "hwe_p")
    assert dict(actual_hwe.rows()) == pytest.approx(dict(expected_hwe.rows()), rel=1e-5)
    for actual, extension, column in (
        (result.variants["eaf"], "afreq", "ALT_FREQS"),
        (result.variants["missing"], "vmiss", "F_MISS"),
        (result.people["missing"], "smiss", "F_MISS"),
    ):
        expected = read_plink_output(extension)[column]
        assert actual.to_list() == pytest.approx(expected.to_list(), abs=1e-5)


def test_scores_match_plink(genotypes):
    result = mm.genetics.score(genotypes, weights=mm.read_weights(PLOIDY / "weights.tsv"))
    expected = read_plink_output("sscore")["SCORE1_SUM"]
    assert result.scores["weights"].to_list() == pytest.approx(expected.to_list(), abs=1e-4)


def test_panel_frequencies_match_plink():
    panel = mm.read_genotypes(PLOIDY / "g")
    actual = add_panel_frequencies(panel, pl.concat(panel.iter_variants())).sort("index")["eaf"]
    expected = read_plink_output("afreq")["ALT_FREQS"]
    assert actual.to_list() == pytest.approx(expected.to_list(), abs=1e-6)


def test_cohort_case_matches_plink():
    cohort = mm.read_genotypes(CASES / "cohort")
    table = run_gwas(cohort, mm.read_phenotypes(CASES / "pheno.tsv", only=["y"]))
    actual = {row["rsid"]: row for row in table.to_dicts()}
    assert actual["rs400"]["beta"] == pytest.approx(-0.210134, abs=1e-6)
    assert actual["rs500"]["beta"] == pytest.approx(-0.0707099, abs=1e-6)
    assert actual["rs200"]["beta"] == pytest.approx(0.309043, abs=1e-6)
    assert actual["rs200"]["se"] == pytest.approx(0.0846191, abs=1e-6)
    assert actual["rs300"]["eaf"] == pytest.approx(0.3)
    variant = call_without_warnings(mm.genetics.qc, cohort).variants.filter(name="rs200")
    assert variant.select("eaf", "hwe_p").row(0) == pytest.approx((0.34625, 0.378), abs=5e-4)


@pytest.mark.parametrize("code", ["25", "XY", "PAR1", "par2", "chrXY", "chrPAR1"])
def test_par_codes_are_analysed_as_autosomes(tmp_path, code):
    rng = np.random.default_rng(1)
    calls = simulate_calls(rng, 3, 90, 0.05)
    male = np.arange(90) % 2 == 0
    pheno = make_phenotypes(y=rng.standard_normal(90) + male)
    autosomal = write_bed_fileset(tmp_path / "autosomal", calls, "1", male)
    columns = "eaf", "beta", "se", "n"
    expected = run_gwas(autosomal, pheno).select(columns).to_numpy()
    plink = write_bed_fileset(tmp_path / "plink", calls, code, male)
    sample_lines = "".join(f"p{i + 1} p{i + 1} {2 - is_male}\n" for i, is_male in enumerate(male))
    (tmp_path / "oxford.sample").write_text(f"ID_1 ID_2 sex\n0 0 D\n{sample_lines}")
    oxford = mm.read_genotypes(write_bgen_file(tmp_path / "oxford", calls.astype(float), code))
    for genotypes in (plink, oxford):
        actual = run_gwas(genotypes, pheno)
        assert actual["chrom"].to_list() == ["X"] * 3
        assert actual.select(columns).to_numpy() == pytest.approx(expected)
    rsids = ["rs1", "rs2", "rs3"]
    actual_r = mm.genetics.ld(rsids, ld=plink).pairs["r"]
    expected_r = mm.genetics.ld(rsids, ld=autosomal).pairs["r"]
    assert actual_r.equals(expected_r)


def test_females_absent_from_y_fileset_score_zero_on_y(tmp_path):
    male = np.array([True, True, True, False])
    write_bed_fileset(tmp_path / "chr1", np.array([[0, 1, 2, 1]]), "1", male)
    write_bed_fileset(tmp_path / "chrY", np.array([[2, 0, -9]]), "Y", male[:3])
    frame = pl.DataFrame({"chrom": ["1", "Y"], "pos": 1000, "a1": "A", "weight": [1.0, 10.0]})
    result = call_without_warnings(
        mm.genetics.score, mm.read_genotypes(tmp_path), weights=mm.read_weights(frame)
    )
    assert result.scores.select("n_called", "score").rows() == [(2, 10), (2, 1), (1, 7), (1, 1)]


def test_y_is_untested_if_trait_is_constant_or_missing_in_males():
    genotypes = mm.read_genotypes(PLOIDY / "g")
    row_parity = pl.int_range(pl.len()) % 2
    pheno = genotypes.read_samples(0).select(
        "id",
        disease=row_parity * pl.col("female"),
        female_only=pl.when("female").then(row_parity + 0.5),
    )
    for trait in ("disease", "female_only"):
        table = run_gwas(genotypes, mm.read_phenotypes(pheno), trait=trait)
        assert table.filter(chrom="Y")["beta"].to_list() == [None, None]
        assert table.filter(chrom="MT")["beta"].count() == 2
