"""Clumping and LD against PLINK 1.9, on a real reference panel."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.tables import read_whitespace_table


@pytest.mark.parametrize(("r2", "kb"), [(0.001, 10000), (0.01, 5000), (0.1, 250), (0.6, 1000)])
def test_lead_variants_match_plink(reference, r2, kb):
    directory = reference / "genetics"
    height = mm.read_sumstats(directory / "panel/height_chr22.tsv.gz")
    panel = mm.read_genotypes(directory / "panel/eur_chr22")
    result = mm.genetics.clump(height, ld=panel, r2=r2, kb=kb)
    expected = read_whitespace_table(directory / f"ld/r2_{r2}_kb{kb}.clumped")
    assert result.leads["rsid"].to_list() == expected["SNP"].to_list()


@pytest.mark.parametrize("panel", ["panel/eur_chr22", "gwas/study.pgen"])
def test_haplotype_r2_matches_plink(reference, panel):
    expected = read_whitespace_table(reference / "genetics/ld/first40_haplotype_r2.ld")
    names = [*expected["SNP_A"], *expected["SNP_B"]]
    pairs = mm.genetics.ld(names, ld=mm.read_genotypes(reference / "genetics" / panel)).pairs
    assert pairs["snp", "partner"].rows() == expected["SNP_A", "SNP_B"].rows()
    assert pairs["r2"].to_list() == pytest.approx(expected["R2"].cast(float).to_list(), abs=1e-6)


def test_bed_and_pgen_give_the_same_calls(reference):
    bed = mm.read_genotypes(reference / "genetics/gwas/study.bed")
    pgen = mm.read_genotypes(reference / "genetics/gwas/study.pgen")
    variants = pl.concat(bed.iter_variants())
    assert pl.concat(pgen.iter_variants()).equals(variants)
    assert np.array_equal(bed.read_calls(variants), pgen.read_calls(variants))
    assert [source.name for source in pgen.sources] == ["study.pvar", "study.psam"]
