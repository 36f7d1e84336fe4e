"""The risk loci and replication of `genetics.loci`."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.genotypes import simulate_calls
from tests.support.sumstats import capture_warnings, make_variants, swap_alleles, write_panel

#: rs5 is 240 kb from rs4 and 250 kb from rs6. rs7 is in the MHC, and rs3 is not significant.
VARIANTS = make_variants([1000, 2000, 9000, 1_000_000, 1_240_000, 1_490_000, 30_000_000], "6")
SUMSTATS = VARIANTS.with_columns(eaf=0.25, beta=pl.Series([9.0, 7, 1, 6, -8, 6.5, 7]), se=1.0)


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Return a panel in which rs1, rs2 and rs3 are in perfect LD, and the rest are independent."""
    calls = simulate_calls(np.random.default_rng(5), 5, 400, min_eaf=0.2, max_eaf=0.3)
    prefix = tmp_path_factory.mktemp("panel") / "g"
    return write_panel(prefix, VARIANTS, calls[[0, 0, 0, 1, 2, 3, 4]])


def test_height_loci_match_reference(reference):
    directory = reference / "genetics"
    sumstats = mm.read_sumstats(directory / "panel/height_chr22.tsv.gz")
    result = mm.genetics.loci(sumstats, ld=mm.read_genotypes(directory / "panel/eur_chr22"))
    expected = pl.read_csv(directory / "ld/height_loci.tsv", separator="\t")
    actual_loci = result.loci.select("start", "end", "top_snp", "n_candidates")
    assert actual_loci.rows() == expected[:, 1:5].rows()
    for variants, column in ((result.leads, "LEAD_SNPS"), (result.independent, "INDEPENDENT_SNPS")):
        actual_rsids = [set(locus["rsid"]) for locus in variants.partition_by("locus")]
        assert actual_rsids == [set(rsids.split(";")) for rsids in expected[column]]


def test_loci_merge_below_250_kb_and_exclude_the_mhc(panel):
    result = mm.genetics.loci(mm.read_sumstats(SUMSTATS), ld=panel, exclude_mhc=True)
    assert result.loci.select("start", "end", "top_snp", "n_leads").rows() == [
        (1000, 2000, "rs1", 1),
        (1_000_000, 1_240_000, "rs5", 2),
        (1_490_000, 1_490_000, "rs6", 1),
    ]
    assert result.counts["n_variants"].sum() == 7


def test_untested_variant_in_ld_extends_locus_regardless_of_row_and_allele_order(panel):
    table = swap_alleles(SUMSTATS, np.arange(7) % 2 == 0).filter(pl.col("rsid") != "rs3").reverse()
    result = mm.genetics.loci(mm.read_sumstats(table), ld=panel)
    assert result.loci["end"].to_list() == [9000, 1_240_000, 1_490_000, 30_000_000]


def test_replication_aligns_alleles_and_uses_proxy_for_absent_lead(panel):
    table = SUMSTATS.with_columns(beta=pl.Series([9.0, 3, 3, -4, -2, 1.9, 0]))[1:6]
    table = swap_alleles(table, [True, False, True, True, False])
    replication = mm.read_sumstats(table, name="replication")
    with capture_warnings() as warnings:
        result = mm.genetics.loci(mm.read_sumstats(SUMSTATS), ld=panel, replication=replication)
    assert result.replication.select("lead", "tested", "replication_beta", "replicated").rows() == [
        ("rs1", "rs2", 3, True),
        ("rs4", "rs4", -4, False),
        ("rs5", "rs5", -2, True),
        ("rs6", "rs6", 1.9, False),
        ("rs7", None, None, None),
    ]
    assert result.loci["replicated"].to_list() == [True, True, False, None]
    assert "Of the 5 lead variants, 1 could not be tested for replication" in warnings[0]


def test_isolated_signal_absent_from_panel_gives_warning(panel):
    isolated = SUMSTATS[:1].with_columns(rsid=pl.lit("rs99"), pos=pl.lit(9_000_000, pl.Int64))
    with pytest.warns(mm.DataWarning, match="Loci may be missing.* such as rs99"):
        mm.genetics.loci(mm.read_sumstats(pl.concat([SUMSTATS, isolated])), ld=panel)
