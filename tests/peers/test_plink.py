"""Genetics against stored outputs of PLINK 1.9 and PLINK 2 on simulated genotypes."""

from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import multimorb as mm
from tests.support.tables import read_tsv, read_whitespace_table

pytestmark = pytest.mark.filterwarnings("ignore::multimorb.DataWarning")
DIRECTORY = Path(__file__).parents[1] / "data/peers/genetics"
#: PLINK prints six significant digits.
PRINTED_TOLERANCE = 1e-5


@pytest.fixture(scope="module")
def genotypes():
    return mm.read_genotypes(DIRECTORY / "study")


@pytest.fixture(scope="module")
def qc_result(genotypes):
    return mm.genetics.qc(genotypes, maf=0, hwe=0, missing=1, heterozygosity=0)


@pytest.mark.parametrize(
    ("table", "column", "extension", "plink_column"),
    [
        ("variants", "eaf", "afreq", "ALT_FREQS"),
        ("variants", "missing", "vmiss", "F_MISS"),
        ("variants", "hwe_p", "hardy", "P"),
        ("people", "missing", "smiss", "F_MISS"),
    ],
)
def test_qc_statistics_match(qc_result, table, column, extension, plink_column):
    expected = read_tsv(DIRECTORY / f"plink2.{extension}")[plink_column]
    assert_allclose(getattr(qc_result, table)[column], expected, rtol=PRINTED_TOLERANCE)


def test_pruned_variants_match(qc_result):
    expected = (DIRECTORY / "plink2.prune.in").read_text().split()
    assert qc_result.tables()["pruned"]["id"].to_list() == expected


# PLINK fits logistic models in single precision, and stops early.
@pytest.mark.parametrize(
    ("trait", "extension", "beta_tolerance", "se_tolerance"),
    [("mood", "linear", 5e-5, PRINTED_TOLERANCE), ("disease", "logistic.hybrid", 5e-5, 3e-3)],
)
def test_association_results_match(run_command, trait, extension, beta_tolerance, se_tolerance):
    tables = ["--pheno", DIRECTORY / "pheno.tsv", "--covar", DIRECTORY / "covar.tsv"]
    options = ["--traits", trait, "--out", "out", "--no-report"]
    run_command("genetics", "gwas", DIRECTORY / "study", *tables, *options)
    actual = mm.read_sumstats(f"out/{trait}.tsv.gz").table()
    expected = read_tsv(DIRECTORY / f"plink2.{trait}.glm.{extension}")
    assert actual["rsid", "effect_allele", "n"].rows() == expected["#ID", "A1", "OBS_CT"].rows()
    assert ((actual["beta"] - expected["BETA"]).abs() / expected["SE"]).max() < beta_tolerance
    assert_allclose(actual["se"], expected["SE"], rtol=se_tolerance)


def test_polygenic_scores_match(genotypes):
    weights = mm.read_weights(DIRECTORY / "weights.tsv")
    actual = mm.genetics.score(genotypes, weights=weights).scores
    expected = read_tsv(DIRECTORY / "plink2.sscore")
    assert actual["IID"].to_list() == expected["#IID"].to_list()
    assert_allclose(actual[:, -1], expected["SCORE1_SUM"], rtol=PRINTED_TOLERANCE, atol=1e-7)


def test_lead_variants_match(genotypes):
    sumstats = mm.read_sumstats(DIRECTORY / "p_values.tsv", p_only=True)
    result = mm.genetics.clump(sumstats, ld=genotypes, r2=0.1, kb=250)
    expected = read_whitespace_table(DIRECTORY / "plink1.clumped")
    assert result.leads["rsid"].to_list() == expected["SNP"].to_list()


def test_haplotype_r2_matches(genotypes):
    expected = read_whitespace_table(DIRECTORY / "plink1.ld")
    actual = mm.genetics.ld([*expected["SNP_A"], *expected["SNP_B"]], ld=genotypes).pairs
    assert actual["snp", "partner"].rows() == expected["SNP_A", "SNP_B"].rows()
    assert_allclose(actual["r2"], expected["R2"].cast(pl.Float64), atol=1e-6)
