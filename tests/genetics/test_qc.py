"""The statistics and filters of `genetics.qc`."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.genetics._ld import pruning
from tests.support.genotypes import simulate_calls, write_bed_fileset, write_pgen_fileset
from tests.support.sumstats import call_without_warnings, make_variants, write_panel
from tests.support.tables import read_whitespace_table

NO_FILTERS = {"maf": 0, "hwe": 0, "missing": 1, "heterozygosity": 0}


@pytest.mark.parametrize("extension", [".bed", ".pgen", ".bgen"])
def test_statistics_match_plink(reference, extension):
    directory = reference / "genetics/gwas"
    result = mm.genetics.qc(mm.read_genotypes(directory / f"study{extension}"), **NO_FILTERS)
    for actual, file_name, column, tolerance in (
        (result.variants["hwe_p"], "plink19.hwe", "P", 5e-4),
        (result.variants["eaf"], "plink2.afreq", "ALT_FREQS", 1e-5),
        (result.variants["missing"], "plink2.vmiss", "F_MISS", 1e-5),
        (result.people["missing"], "plink2.smiss", "F_MISS", 1e-5),
    ):
        expected = read_whitespace_table(directory / file_name)[column].cast(pl.Float64)
        assert actual.to_numpy() == pytest.approx(expected.to_numpy(), rel=tolerance, nan_ok=True)


@pytest.mark.parametrize("max_calls_per_chunk", [2**25, 1])
def test_ld_pruning_matches_plink(reference, monkeypatch, max_calls_per_chunk):
    monkeypatch.setattr(pruning, "_MAX_CALLS_PER_CHUNK", max_calls_per_chunk)
    result = mm.genetics.qc(mm.read_genotypes(reference / "genetics/panel/eur_chr22"), **NO_FILTERS)
    expected = (reference / "genetics/ld/indep_50_5_0.2.prune.in").read_text().split()
    assert result.tables()["pruned"]["id"].to_list() == expected


def test_each_filter_excludes_its_simulated_failure(tmp_path):
    calls = simulate_calls(np.random.default_rng(1), 3000, 500, min_eaf=0.2, max_eaf=0.8)
    calls[0] = np.arange(500) < 3
    calls[1, :100] = -9
    calls[2] = np.arange(500) % 2 * 2
    calls[3, :15] = -9
    calls[10:600, 20] = -9
    calls[600:690, 21] = -9
    calls[4:, 22] = np.where(calls[4:, 22] == 1, 2, calls[4:, 22])
    effect_alleles = pl.Series(["A"] * 4 + ["AT"] + ["A"] * 2995)
    variants = make_variants(range(1, 3001)).with_columns(effect_allele=effect_alleles)
    genotypes = write_panel(tmp_path / "g", variants, calls)

    remove = mm.read_people(["p500"])
    result = mm.genetics.qc(genotypes, remove=remove, paper=True, heterozygosity=5)
    assert result.variants.drop_nulls("reason").select("name", "reason").rows() == [
        ("rs1", "minor allele frequency under 0.01"),
        ("rs2", "missingness per variant above 10%"),
        ("rs3", "Hardy-Weinberg p under 1e-05"),
        ("rs4", "missingness per variant above 1%"),
        ("rs5", "not a SNP"),
    ]
    assert result.people.drop_nulls("reason").select("IID", "reason").rows() == [
        ("p21", "missingness per sample above 10%"),
        ("p22", "missingness per sample above 1%"),
        ("p23", "heterozygosity over 5 SD from the mean"),
        ("p500", "in the remove list (the list)"),
    ]
    assert result.format_summary_line() == "2,995 of 3,000 variants and 496 of 500 people pass"
    assert result.people["f"][22] == pytest.approx(1)
    assert abs(result.people["f"].median()) < 0.01


def test_poorly_imputed_variant_is_excluded(tmp_path):
    dosages = simulate_calls(np.random.default_rng(2), 3, 800).astype(float)
    dosages[0] = (dosages[0] + dosages[0].mean()) / 2
    dosages[1] = abs(dosages[1] - 0.01)
    result = call_without_warnings(mm.genetics.qc, write_pgen_fileset(tmp_path / "g", dosages))
    assert result.variants["reason"].to_list() == ["imputation quality under 0.9", None, None]
    assert result.variants["info"][0] == pytest.approx(0.25, abs=0.03)


def test_haploid_males_on_x_and_missing_females_on_y_pass(tmp_path):
    rng = np.random.default_rng(3)
    is_male = np.arange(600) % 2 == 0
    male_calls = 2 * rng.binomial(1, 0.3, (5, 600))
    female_calls = rng.binomial(2, 0.3, (5, 600))
    x_calls = np.where(is_male, male_calls, female_calls)
    write_bed_fileset(tmp_path / "chrX", x_calls, "X", is_male)
    write_bed_fileset(tmp_path / "chrY", np.where(is_male, x_calls, -9), "Y", is_male)

    result = call_without_warnings(mm.genetics.qc, mm.read_genotypes(tmp_path))
    assert result.format_summary_line() == "10 of 10 variants and 600 of 600 people pass"
    allele_count = x_calls[0] @ np.where(is_male, 0.5, 1)
    assert result.variants["eaf"][0] == pytest.approx(allele_count / 900)
