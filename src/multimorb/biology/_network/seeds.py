"""Matching of query genes to the nodes of a network, as the seeds of a random walk."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.biology._network.random_walk import GeneGraph
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.gene_regions import assign_loci
from multimorb.biology.query_genes import QueryGenes


@dataclass(frozen=True, eq=False)
class SeedGenes:
    """The selected genes of one query.

    Attributes
    ----------
    cluster
        Name of the query.
    table
        One row per selected gene: `gene`, `symbol`, `weight`, its status as `fate`, and its `node`,
        which is null unless the gene is a seed.
    """

    cluster: str
    table: pl.DataFrame

    @property
    def n_seeds(self) -> int:
        """The number of genes that seed the walk."""
        return self.table["node"].count()

    def compute_distribution(self, n_nodes: int) -> FloatArray:
        """Return the (n_nodes,) restart distribution, which is zero if there is no seed."""
        seeds = self.table.drop_nulls("node")
        distribution = np.zeros(n_nodes)
        distribution[seeds["node"].to_numpy()] = seeds["weight"] / seeds["weight"].sum()
        return distribution

    def to_table(self, role: str) -> pl.DataFrame:
        """Return this query's rows of `NetworkResult.seeds`."""
        table = self.table.with_columns(cluster=pl.lit(self.cluster), role=pl.lit(role))
        return table.select("cluster", "gene", "symbol", "weight", "fate", "role")


@dataclass(frozen=True, eq=False)
class NodeIndex:
    """The nodes of a network, for finding the genes of a query among them.

    Attributes
    ----------
    table
        One row per node: its index `node`, its identifier `gene` and its `symbol`.
    source_name
        Name of the network in messages.
    matcher
        Matches the identifiers of queries to those of the network.
    """

    table: pl.DataFrame
    source_name: str
    matcher: GeneIdMatcher

    @classmethod
    def from_graph(cls, graph: GeneGraph, source_name: str, matcher: GeneIdMatcher) -> Self:
        """Index the nodes of `graph`, and look up their symbols."""
        table = pl.DataFrame({"gene": graph.names}).with_columns(symbol=pl.lit(None, pl.String))
        table = table.with_columns(symbol=matcher.find_symbols(table)).with_row_index("node")
        return cls(table, source_name, matcher)

    def select_seeds(self, query: QueryGenes, locus_kb: float | None = None) -> SeedGenes:
        """Return the selected genes of `query`, with at most one seed per node.

        With `locus_kb`, only the gene with the largest weight at each locus is a seed.
        """
        table = self._add_nodes(query).filter("is_selected", pl.col("weight") > 0)
        if locus_kb is None:
            table = table.with_columns(locus="node")
        else:
            table = assign_loci(table, locus_kb)
        is_absent = pl.col("node").is_null()
        is_representative = (
            pl.struct("locus", is_absent).is_first_distinct() & pl.col("node").is_first_distinct()
        )
        status = (
            pl.when(is_absent)
            .then(pl.lit("not in the network"))
            .when(~is_representative)
            .then(pl.lit("a gene with a larger weight represents its locus"))
            .otherwise(pl.lit("a seed"))
        )
        table = table.sort(-pl.col("weight"), "gene").with_columns(
            fate=status, node=pl.when(is_representative).then("node")
        )
        return SeedGenes(query.cluster, table.select("gene", "symbol", "weight", "fate", "node"))

    def _add_nodes(self, query: QueryGenes) -> pl.DataFrame:
        """Return the table of `query` with each gene's first matching `node`, or null."""
        table = query.table.with_row_index("row").with_columns(node=pl.lit(None, pl.UInt32))
        if not len(table):
            return table
        pairs = self.matcher.match_names(
            table, self.table["gene"], query.source_name, self.source_name
        )
        matches = pairs.join(self.table, left_on="name", right_on="gene")
        return table.update(matches.group_by("row").agg(pl.min("node")), "row")
