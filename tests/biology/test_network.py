"""Network propagation, module detection and the permutation test."""

import json
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import multimorb as mm
from multimorb.biology._network.modules import find_knee, find_modules
from multimorb.biology._network.random_walk import GeneGraph
from multimorb.numerics.sampling import sample_subsets
from tests.support.annotation import make_genes, simulate_annotated_study
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv


def run_network(seeds, edges, against=None, **options):
    return call_without_warnings(
        mm.biology.network,
        mm.read_gene_lists(seeds),
        network=edges if isinstance(edges, mm.Network) else mm.read_network(edges),
        against=None if against is None else mm.read_gene_lists(against, name="second"),
        **options,
    )


@pytest.fixture(scope="module")
def string_network(reference):
    return mm.read_network(reference / "genetics/network/string_v12_symbols.links.txt.gz")


@pytest.fixture(scope="module")
def annotation():
    return simulate_annotated_study()[1]


def test_scores_match_networkx_and_knees_match_kneed(reference, string_network):
    directory = reference / "genetics/network"
    expected = json.loads((directory / "expected.json").read_text())
    result = run_network(directory / "seeds.tsv", string_network)
    joined = result.scores.join(read_tsv(directory / "rwr_networkx.tsv.gz"), "gene")
    assert len(joined) == expected["nodes"]
    assert len(string_network.table) == expected["edges"]
    np.testing.assert_allclose(joined["score"], joined["score_right"], atol=1e-13)
    assert result.clusters["n_seeds", "n_kept"].row(0) == (expected["seeds_in_network"], 182)
    assert result.modules["n_genes"].max() <= expected["largest_component_at_knee"]

    non_seeds = result.scores.join(result.seeds, "gene", "anti", maintain_order="left")
    rules = {"online=False": "first", "online=True": "last", "max_distance": "chord"}
    for key, expected_knee in expected["knee_index_zero_based"].items():
        curve, setting = key.split(",")
        scores = non_seeds["score"] if curve == "without_seeds" else result.scores["score"]
        assert find_knee(scores.to_numpy(), rules[setting]) == expected_knee


@pytest.mark.slow
def test_type_one_error_is_nominal_for_degree_biased_seeds(reference, string_network):
    result = run_network(reference / "genetics/network/seeds.tsv", string_network, knee="last")
    genes = result.genes.filter(pl.col("module") > 0)
    graph = GeneGraph.from_network(string_network)
    membership = np.zeros((len(graph.names), genes["module"].max()))
    membership[graph.names.search_sorted(genes["gene"]), genes["module"] - 1] = 1
    affinities = graph.compute_module_affinities(membership, restart=0.5)

    rng = np.random.default_rng(0)
    node_probabilities = graph.degrees / graph.degrees.sum()
    is_rejected = []
    for seed in range(150):
        seed_nodes = rng.choice(len(affinities), 60, replace=False, p=node_probabilities)
        weights = rng.exponential(size=60)
        null_scores = graph.sample_null_scores(affinities, seed_nodes, weights, 199, seed)
        n_extreme = (null_scores >= weights @ affinities[seed_nodes]).sum(axis=0)
        is_rejected.append(n_extreme < 10)
    assert 0.03 < np.mean(is_rejected) < 0.07


def test_simulated_module_is_significant_and_its_score_sums_the_walk(annotation):
    shared = annotation.sets["cluster 1"]
    unshared = annotation.sets["cluster 2"]
    result = run_network(shared[::2] + unshared[::2], annotation.links, shared[1::2], keep=90)
    top_module = result.significant.sort("score").row(-1, named=True)
    top_genes = set(top_module["genes"].split(";"))
    assert len(top_genes & set(shared)) > max(len(top_genes), len(shared)) / 2
    for genes in result.significant["genes"]:
        assert len(set(genes.split(";")) & set(unshared)) <= 10

    expected_score = result.genes.filter(module=top_module["module"])["against_score"].sum()
    assert top_module["score"] == pytest.approx(expected_score, rel=1e-9)
    assert "module_1" in mm.figures(result)


def test_neighbouring_genes_form_one_seed_unless_paper_is_set():
    genes = make_genes(1000, spacing=100_000)
    clique = list(combinations(range(10), 2))
    pairs = np.vstack([np.random.default_rng(0).integers(10, 1000, (4000, 2)), clique])
    names = genes["gene"]
    edges = pl.DataFrame({"protein1": names[pairs[:, 0]], "protein2": names[pairs[:, 1]]})
    against = pl.concat([genes[:10], genes[20::10]])
    by_locus = run_network(genes[:5], edges, against, keep=10)
    by_gene = run_network(genes[:5], edges, against, keep=10, paper=True)
    assert by_locus.modules["p"][0] > 0.05
    assert by_gene.modules["p"][0] < 0.001
    assert len(by_locus.seeds.filter(fate="a gene with a larger weight represents its locus")) == 9


def test_cliques_joined_by_single_edges_are_separate_modules():
    cliques = [pair for start in (0, 8, 16) for pair in combinations(range(start, start + 8), 2)]
    pairs = [*cliques, (0, 8), (9, 16), (30, 31)]
    # Three-digit names sort in numerical order.
    edges = pl.DataFrame(pairs, ["protein1", "protein2"], orient="row") + 100
    graph = GeneGraph.from_network(mm.read_network(edges))
    assert find_modules(graph.adjacency, seed=1).tolist() == [1] * 8 + [2] * 8 + [3] * 8 + [0, 0]


def test_straight_line_has_no_knee():
    assert find_knee(np.linspace(1, 0, 50), "first") is None
    assert find_knee(np.ones(50), "chord") is None


def test_resampled_seeds_are_uniform_and_distinct():
    subsets = sample_subsets(np.random.default_rng(0), 5, 3, 6000)
    _, counts = np.unique(subsets, axis=0, return_counts=True)
    assert len(counts) == 60
    assert stats.chisquare(counts).pvalue > 0.01


@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_modules_are_invariant_to_row_order_edge_direction_and_score_scale(annotation, seed):
    seeds = annotation.sets["cluster 1"]
    against = annotation.sets["cluster 3"] + seeds[:5]
    expected = run_network(seeds, annotation.links, against, permutations=200)

    reversed_edges = annotation.links.with_columns(protein1="protein2", protein2="protein1")
    edges = pl.concat([annotation.links, reversed_edges]).sample(
        fraction=1, shuffle=True, seed=seed
    )
    edges = edges.with_columns(pl.col("combined_score") / 1000)
    actual = run_network(seeds[::-1], edges, against[::-1], permutations=200)
    assert actual.modules.equals(expected.modules)


def test_string_protein_ids_require_a_gene_map(annotation, cli, run_command, tmp_path):
    protein_ids = {
        symbol: f"9606.ENSP{index:011}" for index, symbol in enumerate(annotation.genes["symbol"])
    }
    edges = annotation.links.with_columns(pl.col("protein1", "protein2").replace(protein_ids))
    edges.write_csv(tmp_path / "links", separator=" ")
    info_lines = ["#string_protein_id\tpreferred_name\tprotein_size\tannotation\n"]
    info_lines += [
        f'{protein_id}\t{symbol}\t{100 + len(symbol)}\tA protein; it\'s "known"\n'
        for symbol, protein_id in protein_ids.items()
    ]
    (tmp_path / "info").write_text("".join(info_lines))
    (tmp_path / "seeds").write_text("\n".join(annotation.sets["cluster 1"]))

    command = ["biology", "network", "seeds", "--network", "links", "--no-report", "--out", "out"]
    exit_code, _, stderr = cli(*command)
    assert exit_code == 2
    assert "Ensembl protein ids" in " ".join(stderr.split())

    run_command(*command, "--gene-map", "info")
    actual = read_tsv("out/scores.tsv")
    expected = run_network(annotation.sets["cluster 1"], annotation.links).scores
    joined = actual.join(expected, "symbol")
    assert len(joined) == len(actual)
    np.testing.assert_allclose(joined["score"], joined["score_right"], atol=1e-14)


def test_knee_among_the_top_ranked_seeds_retains_them_all(annotation, monkeypatch):
    monkeypatch.setattr("multimorb.biology._network.analysis.find_knee", lambda *_: 4)
    seeds = annotation.sets["cluster 1"]
    result = run_network(seeds, annotation.links)
    assert set(result.genes["gene"]) == set(result.scores["gene"]) & set(seeds)
