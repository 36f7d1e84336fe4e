"""Gene-based association tests."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import multimorb as mm
from multimorb.numerics.multiple_testing import adjust_holm
from tests.support.annotation import read_chr22, run_null_gene_tests, simulate_annotated_study
from tests.support.sumstats import call_without_warnings, write_panel
from tests.support.tables import read_tsv


class GeneTestInputs(NamedTuple):
    gwas: pl.DataFrame
    calls: np.ndarray
    panel: mm.Genotypes
    genes: mm.Genes


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The first 600 variants of the simulated study."""
    study, annotation = simulate_annotated_study()
    calls = np.vstack(list(study.calls()))[:600]
    panel = write_panel(tmp_path_factory.mktemp("genes") / "panel", study.variants[:600], calls)
    gwas = next(iter(study.tables.values()))[:600]
    return GeneTestInputs(gwas, calls, panel, mm.read_genes(annotation.genes))


def run_gene_tests(table, panel, genes, **options):
    gwas = mm.read_sumstats(table, name="trait", p_only=True)
    return call_without_warnings(mm.biology.genes, gwas, ld=panel, genes=genes, **options).genes


def test_height_matches_the_reference(reference):
    panel, genes, height = read_chr22(reference)
    actual = call_without_warnings(mm.biology.genes, height, ld=panel, genes=genes).genes
    expected = read_tsv(reference / "genetics/genes/height_chr22_gene_tests.tsv")
    joined = actual.join(expected.cast({"GENE": pl.String}), left_on="gene", right_on="GENE")
    assert len(joined) == len(actual) == 423
    assert (joined["n_variants"] == joined["NSNPS"]).all()
    np.testing.assert_allclose(joined["p_mean"], joined["P_MEAN"], rtol=1e-4)
    np.testing.assert_allclose(joined["p_top"], joined["P_TOP"], rtol=0.05)

    cauchy_statistics = stats.cauchy.isf(actual["p_mean", "p_top"].to_numpy()).mean(axis=1)
    np.testing.assert_allclose(actual["p"], stats.cauchy.sf(cauchy_statistics), rtol=1e-6)
    np.testing.assert_allclose(actual["p_holm"], adjust_holm(actual["p"].to_numpy()), rtol=1e-9)


@pytest.mark.slow
def test_type_one_error_is_nominal_for_small_and_large_genes(reference):
    genes = run_null_gene_tests(reference).genes
    is_large = pl.col("n_variants") > 12
    for stratum in (genes, genes.filter(is_large), genes.filter(~is_large)):
        for column in ("p_mean", "p_top", "p"):
            assert 0.03 < (stratum[column] < 0.05).mean() < 0.07


@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_p_values_are_invariant_to_row_order_allele_coding_and_threads(
    inputs, tmp_path_factory, seed
):
    rng = np.random.default_rng(seed)
    is_swapped = rng.random(len(inputs.gwas)) < 0.5
    swapped_variants = inputs.gwas.with_columns(
        effect_allele=pl.when(is_swapped).then("other_allele").otherwise("effect_allele"),
        other_allele=pl.when(is_swapped).then("effect_allele").otherwise("other_allele"),
    )
    swapped_calls = np.where(is_swapped[:, None], 2 - inputs.calls, inputs.calls)
    prefix = tmp_path_factory.mktemp("swapped") / "panel"
    swapped_panel = write_panel(prefix, swapped_variants, swapped_calls)
    shuffled_gwas = inputs.gwas[rng.permutation(len(inputs.gwas))]

    actual = run_gene_tests(shuffled_gwas, swapped_panel, inputs.genes, threads=1)
    expected = run_gene_tests(inputs.gwas, inputs.panel, inputs.genes)
    np.testing.assert_allclose(actual["p"], expected["p"], rtol=1e-3)


def test_joint_run_matches_separate_runs_and_counts_every_row(inputs):
    gwas = inputs.gwas.select("rsid", "p")
    identical_duplicate = gwas[20:21]
    conflicting_duplicate = gwas[22:23].with_columns(p=0.9)
    tables = {
        "complete": gwas,
        "sparse": pl.concat([gwas[20::2], identical_duplicate, conflicting_duplicate]),
    }
    traits = [mm.read_sumstats(table, name=name, p_only=True) for name, table in tables.items()]
    result = call_without_warnings(mm.biology.genes, traits, ld=inputs.panel, genes=inputs.genes)
    for name, table in tables.items():
        expected = run_gene_tests(table, inputs.panel, inputs.genes)
        assert result.genes.filter(trait=name)["p"].equals(expected["p"])
        counts = result.counts.filter(trait=name)
        assert counts["n_variants"].sum() == len(table)
        assert counts["n_genes"].sum() == len(inputs.genes.table)
    assert result.counts.filter(fate="duplicate")["n_variants"].to_list() == [3]


def test_variants_match_by_position_unless_the_build_differs(inputs):
    unnamed = inputs.gwas.drop("rsid")
    expected = run_gene_tests(inputs.gwas, inputs.panel, inputs.genes)
    assert run_gene_tests(unnamed, inputs.panel, inputs.genes).equals(expected)
    with pytest.raises(mm.InputError, match="too few variants"):
        run_gene_tests(unnamed.with_columns(pl.col("pos") + 7), inputs.panel, inputs.genes)


def test_asymmetric_window_follows_the_strand(inputs):
    pos = inputs.gwas["pos"][10]
    locations = pl.DataFrame(
        {"gene": ["F", "R"], "chrom": "1", "start": pos, "end": pos, "strand": ["+", "-"]}
    )
    gwas = inputs.gwas.filter(pl.col("pos") <= pos)
    actual = run_gene_tests(gwas, inputs.panel, mm.read_genes(locations), window=[3, 1])
    assert actual["n_variants"].to_list() == [4, 2]


def test_magma_results_are_adjusted(reference, run_command):
    directory = reference / "genetics"
    magma = directory / "genes/schizophrenia.genes.out.gz"
    gene_map = directory / "genes/ensembl_to_symbol.tsv.gz"
    run_command("biology", "genes", "--magma", magma, "--gene-map", gene_map, "--out", "out")
    actual = read_tsv("out/genes.tsv")
    expected = read_tsv(directory / "network/seeds.tsv")
    significant = actual.filter(pl.col("p_holm") < 0.05)
    joined = significant.join(expected, left_on="symbol", right_on="gene")
    assert len(actual) == 16_980
    assert len(joined) == len(expected)
    np.testing.assert_allclose(joined["p_holm"], joined["holm"], rtol=1e-9)
