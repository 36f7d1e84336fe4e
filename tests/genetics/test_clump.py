"""LD clumping, against its definition."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.ld_panel import CALLS, N_SAMPLES, RSIDS, VARIANTS
from tests.support.reference_implementations import compute_haplotype_r
from tests.support.sumstats import (
    call_without_warnings,
    capture_warnings,
    make_variants,
    write_panel,
)


@pytest.fixture
def panel(tmp_path):
    return write_panel(tmp_path / "panel", VARIANTS, CALLS)


def make_sumstats(variants, z):
    return mm.read_sumstats(variants.with_columns(beta=np.array(z) / 100, se=0.01), name="x")


@pytest.mark.parametrize(("r2", "kb"), [(0.1, 100), (0.5, 100), (0.1, 2), (0.7, 1), (0, 3)])
def test_leads_match_greedy_clumping(r2, kb, panel):
    z = np.random.default_rng(1).uniform(6, 20, 10)
    leads = []
    remaining = list(np.argsort(-z))
    while remaining:
        lead = remaining.pop(0)
        leads.append(lead)
        remaining = [
            index
            for index in remaining
            if abs(lead - index) > kb or compute_haplotype_r(CALLS[lead], CALLS[index]) ** 2 < r2
        ]
    result = mm.genetics.clump(make_sumstats(VARIANTS, z), ld=panel, r2=r2, kb=kb)
    assert result.leads["rsid"].to_list() == [RSIDS[index] for index in leads]
    assert result.leads["claimed"].sum() == len(result.dropped) == 10 - len(leads)


def test_variants_absent_from_the_panel_are_excluded_unless_requested(tmp_path):
    calls = np.vstack([CALLS[:2], np.zeros((1, N_SAMPLES))])
    panel = write_panel(tmp_path / "p", VARIANTS[:3], calls)
    variants = make_variants([1000, 2000, 3000, 4000, 9_000_000, 9_001_000, 5000])
    variants = variants.with_columns(chrom=pl.Series([*"111111X"]))
    sumstats = make_sumstats(variants, [9, 8, 7, 30, 7, 8, 7])
    with capture_warnings() as messages:
        result = mm.genetics.clump(sumstats, ld=panel)
    reasons = dict(result.dropped["snp", "reason"].rows())
    assert reasons["rs2"].startswith("in LD with rs1 (r² = 0.")
    assert reasons["rs3"] == "in the LD panel, the variant is monomorphic"
    assert reasons["rs4"] == "the variant is absent from the LD panel"
    assert reasons["rs7"].endswith("has no chromosome X")
    assert "no chromosome X" in messages[0]

    result = mm.genetics.clump(sumstats, ld=panel, keep_absent=True)
    assert result.leads["rsid"].to_list() == ["rs1", "rs6", "rs7"]
    assert result.counts["n_variants"].sum() == 7


def test_underflowed_p_values_are_ranked_by_z(panel):
    table = VARIANTS[:2].with_columns(beta=np.array([0.5, 0.6]), se=0.01, p=0.0)
    result = call_without_warnings(mm.genetics.clump, mm.read_sumstats(table), ld=panel)
    assert result.leads["rsid"].to_list() == ["rs2"]


def test_rsids_and_p_values_are_sufficient(panel):
    table = pl.DataFrame({"SNP": RSIDS[:2], "A1": "A", "A2": "G", "P": [1e-9, 1e-10]})
    result = mm.genetics.clump(mm.read_sumstats(table, p_only=True), ld=panel)
    assert result.leads["rsid", "pos", "effect_allele"].rows() == [("rs2", 2000, None)]


def test_empty_result_raises_an_error_with_its_cause(panel):
    with pytest.raises(mm.InputError, match=r"p-value is above 5e-08.*smallest is 0\.046.*`p`"):
        mm.genetics.clump(make_sumstats(VARIANTS, [2] * 10), ld=panel)
    shifted = VARIANTS.with_columns(pl.col("rsid") + "00", pl.col("pos") + 7)
    with pytest.raises(mm.InputError, match=r"0 of the 10 variants.*genome build"):
        mm.genetics.clump(make_sumstats(shifted, [9] * 10), ld=panel)
