"""The query of an enrichment or network analysis: one cluster's genes, ranked and selected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtri_exp

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.validation import check_range
from multimorb.biology.cluster_names import check_cluster_names
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.data.genes import GENE_LIST_SCHEMA, GENE_SCHEMA, GeneLists, Genes, cast_to_schema
from multimorb.numerics.multiple_testing import adjust_holm_neg_log10

MAX_TOP_GENES = 100_000
#: The floor on a gene's z-score, which would be infinite at p = 1.
_MIN_Z = -5


@dataclass(frozen=True, eq=False)
class QueryGenes:
    """The genes of one cluster or trait.

    Attributes
    ----------
    cluster
        Name of the cluster.
    table
        The columns of `GENE_LIST_SCHEMA`, and `is_selected` for the genes of interest.
    is_complete
        Whether the input has every gene that was tested, each with a `stat`. Otherwise it has only
        the genes of interest.
    gene_lists
        The input that contains this cluster.
    """

    cluster: str
    table: pl.DataFrame
    is_complete: bool
    gene_lists: GeneLists

    @classmethod
    def from_cluster(
        cls, gene_lists: GeneLists, cluster: str, alpha: float, top: int | None
    ) -> Self:
        """Select and weight the genes of `cluster`.

        With `top`, that many of the top-ranked genes are selected. Otherwise a complete table
        selects the genes with a Holm-adjusted p-value below `alpha`, and any other selects all.
        """
        table = gene_lists.table.filter(cluster=cluster).sort("gene")
        neg_log10_p = table["neg_log10_p"].to_numpy()
        has_p, has_stat, has_weight = (
            table[column].count() > 0 for column in ("neg_log10_p", "stat", "weight")
        )
        # A table without any p-value above 0.5 is taken to hold only the significant genes.
        has_large_p = bool((neg_log10_p < np.log10(2)).any())
        is_complete = not has_weight and (has_stat or has_large_p)

        is_selected = pl.lit(not is_complete)
        weight = pl.coalesce("weight", "neg_log10_p", 1.0)
        if is_complete and has_p:
            table = table.with_columns(
                stat=compute_gene_z(neg_log10_p), weight=adjust_holm_neg_log10(neg_log10_p)
            )
            is_selected = pl.col("weight") > -np.log10(max(alpha, 1e-300))
        if top is not None:
            if len(table) and not (has_p or has_stat or has_weight):
                raise InputError(
                    f"`top` needs p-values or statistics, but {gene_lists.source_name} has none.",
                    parameter="top",
                )
            ranking_value = pl.coalesce("neg_log10_p", "stat", "weight")
            is_selected = ranking_value.rank("ordinal", descending=True) <= top
            if is_complete:
                weight = pl.coalesce("neg_log10_p", weight)
        table = table.with_columns(is_selected=is_selected, weight=weight)
        return cls(cluster, table, is_complete, gene_lists)

    @property
    def source_name(self) -> str:
        """Name of the input in messages."""
        return self.gene_lists.source_name

    @property
    def has_positions(self) -> bool:
        """Whether any gene has a position."""
        return self.table["start"].count() > 0

    @property
    def n_selected(self) -> int:
        """The number of genes of interest."""
        return int(self.table["is_selected"].sum())

    def annotate_genes(self, genes: Genes | None, matcher: GeneIdMatcher) -> Self:
        """Fill in the symbols and, if the query has no positions, the locations in `genes`."""
        table = self.table
        if genes is not None and len(table) and not self.has_positions:
            pairs = matcher.match_names(
                genes.table, table["gene"], genes.source_name, self.source_name
            )
            pairs = pairs.unique("name", keep="first")
            locations = genes.table[pairs["row"]].with_columns(gene=pairs["name"])
            table = table.update(locations.select(*GENE_SCHEMA), "gene")
        return replace(self, table=table.with_columns(symbol=matcher.find_symbols(table)))

    def apply_background(
        self, background: pl.DataFrame, background_name: str, matcher: GeneIdMatcher
    ) -> Self:
        """Return the query with one row for each gene of its statistical background.

        A complete table is restricted to the genes in `background`. Any other table is replaced by
        `background`, with `is_selected` marking the genes of interest.
        """
        background = cast_to_schema(background.unique("gene").sort("gene"), GENE_LIST_SCHEMA)
        if not len(self.table):
            return replace(self, table=background.with_columns(is_selected=False))
        pairs = matcher.match_names(
            background, self.table["gene"], background_name, self.source_name
        )
        if self.is_complete:
            is_matched = pl.col("gene").is_in(pairs["name"].implode())
            return replace(self, table=self.table.filter(is_matched))

        matched_genes = (
            pairs.unique("name", keep="first")
            .join(self.table, left_on="name", right_on="gene")
            .group_by("row")
            .agg(pl.min("lead"), pl.max("is_selected"))
        )
        table = (
            background.drop("lead")
            .with_row_index("row")
            .join(matched_genes, "row", "left", maintain_order="left")
            .drop("row")
            .with_columns(pl.col("is_selected").fill_null(False))
        )
        return replace(self, table=table)


def build_queries(
    inputs: Any, alpha: float, top: int | None, parameter: str = "lists"
) -> list[QueryGenes]:
    """Return a query for each cluster of `inputs`, the value of an analysis's `parameter`."""
    check_range("alpha", alpha, 0, 1)
    if top is not None:
        check_range("top", top, 1, MAX_TOP_GENES, integer=True)
    queries = [
        QueryGenes.from_cluster(gene_lists, cluster, alpha, top)
        for gene_lists in GeneLists.from_inputs(inputs, parameter)
        for cluster in gene_lists.clusters
    ]
    check_cluster_names(query.cluster for query in queries)
    return queries


def compute_gene_z(neg_log10_p: FloatArray) -> FloatArray:
    """Return the one-sided z-scores Φ⁻¹(1 - p), without underflow for small p."""
    return np.maximum(-ndtri_exp(-np.log(10) * neg_log10_p), _MIN_Z)


def describe_excluded_rows(queries: Sequence[QueryGenes]) -> list[str]:
    """Return a warning for each input of `queries` that had rows without a gene or a value."""
    row_counts = {query.source_name: query.gene_lists.n_unranked for query in queries}
    return [
        f"{source_name}: excluded {row_count:,} rows with no gene or no value."
        for source_name, row_count in row_counts.items()
        if row_count
    ]
