"""Over-representation analysis and GSEA."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import multimorb as mm
from tests.support.annotation import make_gene_names, make_genes, run_null_gene_tests
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv


def run_enrich(lists, sets, **options):
    return call_without_warnings(
        mm.biology.enrich, mm.read_gene_lists(lists), sets=mm.read_gene_sets(sets), **options
    )


def join_fgsea_table(actual, path):
    """Join `actual` to fgsea's table at `path`, checking that both have the same 586 sets."""
    joined = actual.join(read_tsv(path), left_on="set", right_on="pathway")
    assert len(joined) == len(actual) == 586
    assert (joined["n_genes"] == joined["size"]).all()
    return joined


@pytest.mark.parametrize(("direction", "score_type"), [("both", "std"), ("up", "pos")])
def test_results_match_fgsea(reference, direction, score_type):
    directory = reference / "genetics/enrichment"
    result = run_enrich(
        directory / "example_ranks.tsv.gz",
        directory / "example_pathways.gmt.gz",
        min_size=15,
        max_size=500,
        top=300,
        paper=True,
        direction=direction,
    )

    ora = join_fgsea_table(result.over_representation, directory / "fora_top300.tsv.gz")
    np.testing.assert_allclose(
        ora["p", "adjusted_p", "fold"], ora["pval", "holm", "foldEnrichment"], rtol=1e-9
    )

    gsea = join_fgsea_table(result.gsea, directory / f"fgsea_{score_type}.tsv.gz")
    np.testing.assert_allclose(gsea["es"], gsea["ES"], atol=1e-9)
    np.testing.assert_allclose(gsea["nes"], gsea["NES"], atol=0.16)
    if score_type == "std":
        assert (gsea["genes"].str.replace_all(";", ",") == gsea["leadingEdge"]).all()

    # Both programs estimate p-values by Monte Carlo. Between two seeds of fgsea, log2 p differs by
    # up to 3.5, and by a median of 0.12 overall and of 1.1 where p < 0.001.
    expected_log2_p = np.log2(gsea.select(pl.col("^pval.*$")).to_numpy()).mean(axis=1)
    errors = np.log2(gsea["p"].to_numpy()) - expected_log2_p
    tail_errors = errors[expected_log2_p < np.log2(1e-3)]
    assert abs(errors).max() <= 3.5
    assert np.median(abs(errors)) < 0.12
    assert np.median(abs(tail_errors)) < 1
    assert abs(np.median(tail_errors)) < 0.6


def test_small_gsea_p_values_match_exhaustive_enumeration():
    statistics = np.sort(np.random.default_rng(0).standard_normal(40))[::-1] + 1
    all_sets = np.array(list(combinations(range(40), 5)))
    weights = abs(statistics[all_sets])
    hit_fractions = weights.cumsum(axis=1) / weights.sum(axis=1)[:, None]
    null_scores = (hit_fractions - (all_sets - np.arange(5)) / 35).max(axis=1)
    sets = {
        "a": make_gene_names([0, 1, 2, 4, 5]),
        "b": make_gene_names([0, 3, 5, 6, 11]),
        "c": make_gene_names([1, 5, 9, 20, 30]),
    }
    actual = run_enrich(make_genes(40, stat=statistics), sets, direction="up").gsea
    for score, p in actual["es", "p"].iter_rows():
        expected = (null_scores >= score - 1e-9).mean()
        assert p == pytest.approx(expected, rel=0.7 if p < 0.003 else 0.1)
    assert actual["p"].min() < 1e-4


@pytest.mark.slow
def test_type_one_error_is_controlled_for_sets_with_neighbouring_genes(reference):
    gene_tests = run_null_gene_tests(reference)
    rng = np.random.default_rng(0)
    symbols = gene_tests.genes.filter(trait="t0")["symbol"].to_numpy()
    sets = {}
    for index in range(150):
        neighbours = rng.integers(len(symbols) - 10) + np.arange(10)
        sets[f"set {index}"] = symbols[np.append(neighbours, rng.choice(len(symbols), 12))]
    options = {"sets": mm.read_gene_sets(sets), "top": 20}
    by_locus = call_without_warnings(mm.biology.enrich, gene_tests, **options)
    by_gene = call_without_warnings(mm.biology.enrich, gene_tests, paper=True, **options)

    assert 0.03 < (by_locus.gsea["p"] < 0.05).mean() < 0.07 < (by_gene.gsea["p"] < 0.05).mean()
    assert (by_locus.over_representation["p"] < 0.05).mean() < 0.07
    is_significant = pl.col("adjusted_p") < 0.05
    assert by_locus.over_representation.filter(is_significant)["cluster"].n_unique() <= 2
    assert by_gene.over_representation.filter(is_significant)["cluster"].n_unique() > 2


def test_dispersed_pathway_is_significant_but_single_locus_is_not():
    pathway = np.arange(50, 2000, 130)
    locus = np.arange(300, 312)
    p = np.random.default_rng(0).random(2000)
    p[pathway] = 1e-9
    p[locus] = 1e-20
    sets = {
        "pathway": make_gene_names([*pathway, *range(7, 2000, 170)]),
        "locus with others": make_gene_names([*locus, *range(9, 2000, 200)]),
        "only the locus": make_gene_names(locus),
    }
    genes = make_genes(2000, spacing=100_000, p=p)
    assert run_enrich(genes, sets).both.filter("significant")["set"].to_list() == ["pathway"] * 2
    assert len(run_enrich(genes, sets, paper=True).both.filter("significant")) == 6


def test_genes_of_one_lead_variant_or_of_the_mhc_form_one_locus():
    genes = make_genes(1200)
    lead_genes = genes[:21:3].with_columns(lead=pl.lit("rs1"))
    mhc_genes = genes.filter(pl.col("chrom") == "6", pl.col("start").is_between(26e6, 33e6))
    for query in (lead_genes, mhc_genes):
        result = run_enrich(query, {"set": query["gene"]}, genes=mm.read_genes(genes))
        assert result.over_representation["n_overlap", "n_loci", "p"].row(0) == (7, 1, 1)


def test_gene_length_bias_is_corrected():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(10, 1.2, 4000).clip(None, 4e5).astype(int)
    table = make_genes(4000).with_columns(end=pl.col("start") + lengths)
    query = table[rng.choice(4000, 150, replace=False, p=lengths / lengths.sum())]
    sets = {"long": make_gene_names(np.argsort(-lengths)[:400])}
    genes = mm.read_genes(table)
    assert run_enrich(query, sets, genes=genes).over_representation["p"][0] > 0.01
    assert run_enrich(query, sets, genes=genes, paper=True).over_representation["p"][0] < 1e-15


@pytest.mark.parametrize("paper", [False, True])
def test_simulated_adjustment_does_not_penalise_duplicate_sets(paper):
    rng = np.random.default_rng(0)
    sets = {f"copy {index}": make_gene_names(range(80)) for index in range(20)}
    query = make_gene_names([*range(0, 80, 8), *rng.choice(range(80, 400), 18, replace=False)])
    genes = mm.read_genes(make_genes(400))
    actual = run_enrich(query, sets, genes=genes, adjust="simulated", paper=paper)
    expected = stats.hypergeom.sf(9, 400, 80, 28) if paper else stats.binom.sf(9, 28, 0.2)
    assert actual.over_representation["p"][0] == pytest.approx(expected, rel=1e-9)
    assert actual.over_representation["adjusted_p"][0] == pytest.approx(expected, abs=0.007)


def test_background_restricts_both_query_and_sets():
    with pytest.warns(mm.DataWarning, match="excluded 2 of 12 genes"):
        result = mm.biology.enrich(
            mm.read_gene_lists(make_gene_names([*range(10), 500, 501])),
            sets=mm.read_gene_sets({"set": make_gene_names([*range(5, 25), 500, 600])}),
            background=mm.read_gene_lists(make_gene_names(range(100))),
            paper=True,
            adjust="bh",
        )
    assert result.over_representation["p"][0] == pytest.approx(stats.hypergeom.sf(4, 100, 20, 10))


def test_unique_lists_sets_significant_in_one_cluster():
    sets = {
        "a": make_gene_names(range(10)),
        "b": make_gene_names(range(100, 110)),
        "shared": make_gene_names(range(200, 210)),
    }
    rows = [(cluster, gene) for cluster in "ab" for gene in sets[cluster] + sets["shared"]]
    lists = pl.DataFrame(rows, ["cluster", "gene"], orient="row")
    result = run_enrich(lists, sets, genes=mm.read_genes(make_genes(600)))
    assert result.unique["cluster", "set"].rows() == [("a", "a"), ("b", "b")]
    assert list(mm.figures(result)) == ["over_representation"]


@settings(max_examples=4)
@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_results_are_invariant_to_row_order_scale_case_and_threads(seed, scale):
    rng = np.random.default_rng(seed)
    genes = make_genes(300, spacing=200_000, stat=rng.standard_normal(300).round(1))
    sets = {f"set {index}": make_gene_names(rng.choice(300, 20)) for index in range(5)}
    expected = run_enrich(genes, sets, top=30).both

    changed_genes = genes[rng.permutation(300)].with_columns(pl.col("stat") * scale)
    changed_sets = {
        name: [gene.lower() for gene in reversed(members)]
        for name, members in reversed(sets.items())
    }
    actual = run_enrich(changed_genes, changed_sets, top=30, threads=1).both
    np.testing.assert_allclose(actual["p", "effect"], expected["p", "effect"], rtol=1e-9)


RANKED_GENES = make_genes(9, stat=range(9))


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        (make_gene_names(range(9)), {}, "`background`"),
        (RANKED_GENES["gene", "stat"], {}, "no positions"),
        (RANKED_GENES, {"min_size": 8}, "No set could be tested"),
        (
            RANKED_GENES.with_columns(pl.col("gene").str.slice(1)),
            {},
            "Only 0 of the 6 genes.*symbols.*Entrez",
        ),
    ],
)
def test_untestable_input_is_rejected(lists, options, message):
    with pytest.raises(mm.InputError, match=message):
        run_enrich(lists, {"set": make_gene_names(range(6))}, **options)
