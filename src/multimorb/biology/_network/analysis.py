"""Network modules around each cluster's genes: `multimorb biology network`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import (
    DEFAULT_SEED,
    check_choice,
    check_range,
    check_seed,
    check_type,
)
from multimorb.biology._network.modules import MIN_MODULE_SIZE, KneeRule, find_knee, find_modules
from multimorb.biology._network.random_walk import GeneGraph
from multimorb.biology._network.seeds import NodeIndex, SeedGenes
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.query_genes import QueryGenes, build_queries, describe_excluded_rows
from multimorb.data.genes import GeneMap, Genes, Network
from multimorb.genetics.filters import collect_input_files
from multimorb.numerics.multiple_testing import adjust_holm

MAX_RETAINED_GENES = 5_000


@dataclass(frozen=True, repr=False, eq=False)
class NetworkResult(Result):
    """Network modules, from `network`.

    Attributes
    ----------
    modules
        One row per cluster and module. With a second trait, each has its `score`, the `expected`
        score, the permutation `p` and the Holm-adjusted `p_holm`.
    genes
        The genes retained for each cluster, with their `module`; 0 means no module.
    links
        The edges within each module.
    scores
        The stationary probability of every gene in the network, for each cluster.
    seeds
        Each selected gene of the clusters and of the second trait, with its weight and status.
    clusters
        Each cluster's numbers of selected genes, seeds, retained genes and modules.
    """

    modules: pl.DataFrame
    genes: pl.DataFrame
    links: pl.DataFrame
    scores: pl.DataFrame
    seeds: pl.DataFrame
    clusters: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "n_genes": ColumnFormat("Number of genes"),
        "n_seeds": ColumnFormat("Seed genes"),
        "p_holm": ColumnFormat("Holm-adjusted p", "p"),
        "n_chosen": ColumnFormat("Query genes"),
        "n_kept": ColumnFormat("Retained genes"),
        "n_modules": ColumnFormat("Modules"),
        "fate": ColumnFormat("Status"),
    }

    @property
    def significant(self) -> pl.DataFrame:
        """The modules whose Holm-adjusted p-value is below `alpha`."""
        return self.modules.filter(pl.col("p_holm") < self.provenance.options["alpha"])

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the six table attributes."""
        return {
            "modules": self.modules,
            "genes": self.genes,
            "links": self.links,
            "scores": self.scores,
            "seeds": self.seeds,
            "clusters": self.clusters,
        }

    def get_main_table(self) -> pl.DataFrame:
        """Return up to 30 modules in order of p-value, each with its four top-scoring genes."""
        top_genes = pl.col("genes").str.split(";").list.head(4).list.join(", ")
        return self.modules.with_columns(genes=top_genes).sort("p", maintain_order=True).head(30)

    def format_summary_line(self) -> str:
        """Return the number of modules, and how many are significant for the second trait."""
        names = self.clusters["cluster"]
        if names[0].isdigit():
            label = format_count(len(names), "cluster")
        else:
            label = format_list(names, max_items=3)
        line = f"{format_count(len(self.modules), 'module')} around the genes of {label}"
        second_trait = self.provenance.options["against"]
        if second_trait is not None:
            line += f"; shared with {second_trait}: {len(self.significant):,}"
        return line


def network(
    lists: Any,
    *,
    network: Network,
    against: Any = None,
    genes: Genes | None = None,
    gene_map: GeneMap | Sequence[GeneMap] = (),
    alpha: float = 0.05,
    top: int | None = None,
    restart: float = 0.5,
    knee: KneeRule = "first",
    knee_without_seeds: bool = False,
    keep: int | None = None,
    permutations: int = 10_000,
    locus_kb: float = 500,
    paper: bool = False,
    seed: int = DEFAULT_SEED,
) -> NetworkResult:
    """Find network modules around each cluster's genes, and test them against a second trait.

    A random walk with restart propagates each cluster's seed genes through the network. The genes
    above the knee of the ranked scores are divided into modules by spectral clustering. Each module
    is tested for its score under the second trait's walk, by degree-preserving permutation.

    Parameters
    ----------
    lists
        One or several results of `map` or `genes`, or gene lists from `multimorb.read_gene_lists`.
    network
        The network, from `multimorb.read_network`.
    against
        The genes of one second trait, in any form that `lists` accepts.
    genes
        Gene locations from `multimorb.read_genes`, for lists without positions.
    gene_map
        Tables from `multimorb.read_gene_map` that translate the identifiers of the lists to those
        of the network.
    alpha
        Threshold on the Holm-adjusted p-value of a seed gene, and of a significant module.
    top
        Number of top-ranked genes to use as seeds, in place of selection by `alpha`.
    restart
        Probability that the walk returns to a seed gene at each step.
    knee
        Retain the genes up to the "first" or the "last" knee found by Kneedle, or up to the point
        farthest from the "chord" of the score curve.
    knee_without_seeds
        Find the knee on the score curve without the seed genes.
    keep
        Number of top-scoring genes to retain, in place of finding a knee.
    permutations
        Number of permutations of the second trait's seed genes.
    locus_kb
        Maximum distance between neighbouring genes of one locus, in kilobases. Only the gene with
        the largest weight at each locus is a seed of the second trait.
    paper
        Use all selected genes of the second trait as seeds, as Gezsi et al. do.
    seed
        Seed of the permutations and of the spectral clustering.

    Returns
    -------
    NetworkResult
        The modules of each cluster, with their tests.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190. doi:10.1038/s41467-024-51467-7
    - Satopää V, Albrecht J, Irwin D, Raghavan B (2011). Finding a “Kneedle” in a haystack:
      detecting knee points in system behavior. 31st International Conference on Distributed
      Computing Systems Workshops, 166–171.

    Examples
    --------
    >>> import multimorb as mm
    >>> study = mm.simulate.gwas(1, n_variants=12_000)
    >>> annotation = mm.simulate.annotation(1, study.variants, {"target": range(0, 600, 30)})
    >>> pathway = annotation.sets["target"]
    >>> result = mm.biology.network(
    ...     mm.read_gene_lists(pathway[::2], name="first"),
    ...     network=mm.read_network(annotation.links),
    ...     against=mm.read_gene_lists(pathway[1::2], name="second"),
    ...     keep=30,
    ...     permutations=1000,
    ... )
    >>> len(result.significant) > 0
    True
    """
    check_type("network", network, Network, "a Network from multimorb.read_network")
    check_type("genes", genes, Genes | None, "Genes from multimorb.read_genes")
    check_choice("knee", knee, get_args(KneeRule))
    check_range("restart", restart, 0.01, 0.99)
    if keep is not None:
        check_range("keep", keep, MIN_MODULE_SIZE, MAX_RETAINED_GENES, integer=True)
    check_range("permutations", permutations, 100, 1_000_000, integer=True)
    check_range("locus_kb", locus_kb, 0, 100_000)
    check_seed(seed)
    matcher = GeneIdMatcher.from_gene_maps(gene_map)
    queries = [query.annotate_genes(genes, matcher) for query in build_queries(lists, alpha, top)]
    against_query = None
    if against is not None:
        against_query = _build_against_query(against, alpha, top).annotate_genes(genes, matcher)
    all_queries = queries if against_query is None else [*queries, against_query]

    graph = GeneGraph.from_network(network)
    nodes = NodeIndex.from_graph(graph, network.source_name, matcher)
    cluster_seeds = [nodes.select_seeds(query) for query in queries]
    against_seeds = None
    if against_query is not None:
        against_seeds = nodes.select_seeds(against_query, None if paper else locus_kb)
    all_seeds = cluster_seeds if against_seeds is None else [*cluster_seeds, against_seeds]
    warnings = describe_excluded_rows(all_queries) + _describe_missing_seeds(all_seeds)
    _check_seeds(cluster_seeds, against_seeds, warnings)
    uses_loci = against_query is not None and not paper and against_query.has_positions
    if against_query is not None and not paper and not uses_loci:
        warnings.append(
            f"{against_query.source_name} has no positions, so each gene counts as a locus. Pass "
            "gene locations as `genes`."
        )

    # One column per cluster, and a last one for the second trait.
    seed_weights = np.column_stack(
        [seeds.compute_distribution(len(graph.names)) for seeds in all_seeds]
    )
    walk_scores = graph.run_random_walk(seed_weights, restart)
    has_against = against_seeds is not None
    against_columns = {
        "against_score": pl.lit(pl.Series(walk_scores[:, -1]) if has_against else None, pl.Float64),
        "is_against_seed": pl.lit(
            pl.Series(seed_weights[:, -1] > 0) if has_against else None, pl.Boolean
        ),
    }
    rankings = [
        nodes.table.with_columns(
            cluster=pl.lit(query.cluster),
            score=walk_scores[:, index],
            is_seed=seed_weights[:, index] > 0,
            **against_columns,
        ).sort(-pl.col("score").round_sig_figs(12), "gene")
        for index, query in enumerate(queries)
    ]

    retained = []
    with open_executor(1):  # One BLAS thread makes the eigenvectors reproducible.
        for ranking in rankings:
            n_retained = keep or _count_genes_to_knee(ranking, knee, knee_without_seeds, warnings)
            retained.append(_assign_modules(ranking.head(n_retained), graph, seed))
    retained_genes = pl.concat(retained)
    modules = _summarise_modules(retained_genes)
    if not len(modules):
        warnings.append(
            f"No module has at least {MIN_MODULE_SIZE} genes. Retain more genes with "
            '`knee="chord"` or `keep`.'
        )
    elif has_against:
        modules = _test_modules(modules, graph, seed_weights[:, -1], restart, permutations, seed)

    options = {
        "network": network.source_name,
        "n_nodes": len(graph.names),
        "n_links": len(network.table),
        "against": None if against_query is None else against_query.cluster,
        "alpha": alpha,
        "top": top,
        "restart": restart,
        "knee": knee,
        "knee_without_seeds": knee_without_seeds,
        "keep": keep,
        "permutations": permutations,
        "locus_kb": locus_kb if uses_loci else None,
        "paper": paper,
    }
    sources = collect_input_files(
        *(query.gene_lists for query in all_queries), network, genes, *matcher.gene_maps
    )
    provenance = Provenance(
        "biology network",
        options,
        seed,
        tuple(dict.fromkeys(sources)),
        tuple(dict.fromkeys(warnings + matcher.warnings)),
    )
    provenance.emit_warnings()
    seed_tables = [seeds.to_table("cluster") for seeds in cluster_seeds]
    if against_seeds is not None:
        seed_tables.append(against_seeds.to_table("against"))
    return NetworkResult(
        provenance,
        modules=modules.drop("nodes"),
        genes=retained_genes.select("cluster", "module", pl.exclude("cluster", "module", "node")),
        links=_list_module_edges(modules, graph),
        scores=pl.concat(rankings).select("cluster", "gene", "symbol", "score"),
        seeds=pl.concat(seed_tables),
        clusters=_summarise_clusters(cluster_seeds, retained),
    )


def _build_against_query(against: Any, alpha: float, top: int | None) -> QueryGenes:
    """Return the only query of `against`."""
    queries = build_queries(against, alpha, top, parameter="against")
    if len(queries) != 1:
        names = format_list(query.cluster for query in queries)
        raise InputError(f"`against` must have one trait, not {names}.", parameter="against")
    return queries[0]


def _describe_missing_seeds(all_seeds: Sequence[SeedGenes]) -> list[str]:
    """Return a warning for each query without a seed."""
    return [
        f"{seeds.cluster} has no seed in the network, from "
        f"{format_count(len(seeds.table), 'selected gene')}."
        for seeds in all_seeds
        if not seeds.n_seeds
    ]


def _check_seeds(
    cluster_seeds: Sequence[SeedGenes], against_seeds: SeedGenes | None, warnings: Sequence[str]
) -> None:
    """Raise `InputError` with `warnings` if no cluster has a seed, or the second trait has none."""
    has_cluster_seeds = any(seeds.n_seeds for seeds in cluster_seeds)
    if not has_cluster_seeds or (against_seeds is not None and not against_seeds.n_seeds):
        advice = "Set `top` to select the top-ranked genes, regardless of their p-values."
        raise InputError(" ".join([*warnings, advice]))


def _count_genes_to_knee(
    ranking: pl.DataFrame, rule: KneeRule, without_seeds: bool, warnings: list[str]
) -> int:
    """Return the number of genes up to the knee; without a knee, return 0 and add to `warnings`."""
    curve = ranking.with_row_index("rank")
    if without_seeds:
        curve = curve.filter(~pl.col("is_seed"))
    knee = find_knee(curve["score"].to_numpy(), rule)
    if knee is not None and curve["rank"][knee] < MAX_RETAINED_GENES:
        # A minor knee among the seeds at the top of the ranking must not cut off the rest of them.
        n_leading_seeds = int(ranking["is_seed"].cum_min().sum())
        return max(curve["rank"][knee] + 1, n_leading_seeds)
    if ranking["is_seed"].any():
        warnings.append(
            f"The scores of {ranking['cluster'][0]} have no knee among the first "
            f"{MAX_RETAINED_GENES:,} genes. Set `keep` to the number of genes to retain."
        )
    return 0


def _assign_modules(top_genes: pl.DataFrame, graph: GeneGraph, seed: int) -> pl.DataFrame:
    """Return the `top_genes` with a positive score, each with its `module` in their subgraph."""
    top_genes = top_genes.filter(pl.col("score") > 0)
    nodes = top_genes["node"].to_numpy()
    labels = find_modules(graph.adjacency[nodes][:, nodes], seed)
    return top_genes.with_columns(module=pl.Series(labels, dtype=pl.Int64))


def _summarise_modules(retained_genes: pl.DataFrame) -> pl.DataFrame:
    """Return one row per module, with a list of its `nodes` and null test columns."""
    modules = (
        retained_genes.filter(pl.col("module") > 0)
        .group_by("cluster", "module", maintain_order=True)
        .agg(
            n_genes=pl.len(),
            n_seeds=pl.sum("is_seed"),
            nodes="node",
            genes=pl.col("symbol").str.join(";"),
        )
    )
    test_columns = dict.fromkeys(("score", "expected", "p", "p_holm"), pl.lit(None, pl.Float64))
    return modules.with_columns(**test_columns).select(pl.exclude("genes"), "genes")


def _test_modules(
    modules: pl.DataFrame,
    graph: GeneGraph,
    seed_weights: FloatArray,
    restart: float,
    n_permutations: int,
    seed: int,
) -> pl.DataFrame:
    """Fill in each module's permutation test, for the walk from the (nodes,) `seed_weights`."""
    membership = np.zeros((len(seed_weights), len(modules)))
    for module_index, nodes in enumerate(modules["nodes"]):
        membership[nodes.to_numpy(), module_index] = 1
    affinities = graph.compute_module_affinities(membership, restart)
    observed = seed_weights @ affinities
    seed_nodes = np.flatnonzero(seed_weights)
    null_scores = graph.sample_null_scores(
        affinities, seed_nodes, seed_weights[seed_nodes], n_permutations, seed
    )
    n_extreme = (null_scores >= observed * (1 - 1e-9)).sum(axis=0)
    modules = modules.with_columns(
        score=observed, expected=null_scores.mean(axis=0), p=(1 + n_extreme) / (1 + n_permutations)
    )
    return pl.concat(
        table.with_columns(p_holm=adjust_holm(table["p"].to_numpy()))
        for table in modules.partition_by("cluster")
    )


def _list_module_edges(modules: pl.DataFrame, graph: GeneGraph) -> pl.DataFrame:
    """Return each edge within a module once."""
    edges = []
    for cluster, module, nodes in modules.select("cluster", "module", "nodes").iter_rows():
        names = graph.names[nodes].to_list()
        pairs = zip(*graph.adjacency[nodes][:, nodes].nonzero(), strict=True)
        edges += [(cluster, module, names[i], names[j]) for i, j in pairs if i < j]
    schema = {"cluster": pl.String, "module": pl.Int64, "first": pl.String, "second": pl.String}
    return pl.DataFrame(edges, schema, orient="row")


def _summarise_clusters(
    cluster_seeds: Sequence[SeedGenes], retained: Sequence[pl.DataFrame]
) -> pl.DataFrame:
    """Return `NetworkResult.clusters`, from each cluster's seeds and retained genes."""
    return pl.DataFrame(
        [
            {
                "cluster": seeds.cluster,
                "n_chosen": len(seeds.table),
                "n_seeds": seeds.n_seeds,
                "n_kept": len(genes),
                "n_modules": genes["module"].max() or 0,
            }
            for seeds, genes in zip(cluster_seeds, retained, strict=True)
        ]
    )
