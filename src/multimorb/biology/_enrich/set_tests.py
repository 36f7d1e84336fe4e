"""Over-representation analysis and GSEA of one query against one collection of gene sets."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

from multimorb.base.arrays import FloatArray
from multimorb.biology._enrich.gsea import run_gsea
from multimorb.biology._enrich.ora import HypergeometricTest, LocusOverlapTest, OverlapTest
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.gene_regions import assign_loci
from multimorb.biology.query_genes import QueryGenes
from multimorb.data.genes import GeneSets
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg, adjust_holm

Adjustment = Literal["holm", "bh", "simulated"]
Direction = Literal["up", "both"]


def find_set_members(
    query: QueryGenes, collection: GeneSets, matcher: GeneIdMatcher
) -> pl.DataFrame:
    """Return the distinct pairs of a `set` and a member's `row` in `query.table`, sorted."""
    table = collection.table
    pairs = matcher.match_names(
        query.table, table["gene"], query.source_name, collection.source_name
    )
    # An enumeration sorts much faster than strings do.
    set_name = pl.col("set").cast(pl.Enum(table["set"].unique().sort()))
    members = table.select(set_name, name="gene").join(pairs, "name").select("set", "row")
    set_indices = members["set"].to_physical().to_numpy().astype(np.int64)
    sort_keys = set_indices * len(query.table) + members["row"].to_numpy()
    _, first_indices = np.unique(sort_keys, return_index=True)
    return members[first_indices]


@dataclass(frozen=True)
class GeneSetTester:
    """Runs both enrichment tests with the options of `enrich`.

    `locus_kb=None` treats genes as independent. Each test takes a query in genomic order and the
    table from `find_set_members`, and returns one row per tested set, or an empty table.
    """

    adjust: Adjustment
    min_size: int
    max_size: int
    direction: Direction | None
    locus_kb: float | None
    seed: int
    executor: Executor

    def run_over_representation(self, query: QueryGenes, members: pl.DataFrame) -> pl.DataFrame:
        """Test each set for over-representation among the selected genes."""
        genes = query.table.with_row_index("row")
        selected = genes.filter("is_selected")
        members = self._filter_by_size(members, len(genes))
        if not len(members) or not len(selected):
            return pl.DataFrame()

        set_indices = members["set"].rle_id().to_numpy()
        membership = sparse.csr_array(
            (np.ones(len(members), np.int32), (members["row"].to_numpy(), set_indices)),
            (len(genes), set_indices[-1] + 1),
        )
        test: OverlapTest
        if self.locus_kb is None:
            test = HypergeometricTest(membership, selected["row"].to_numpy())
        else:
            loci = assign_loci(selected, self.locus_kb)
            test = LocusOverlapTest(membership, loci, _compute_gene_lengths(genes))
        p = test.compute_p_values(test.observed)
        if self.adjust == "simulated":
            adjusted_p = test.adjust_by_simulation(self.seed)
        else:
            adjusted_p = self._adjust_p_values(p)

        members = members.hstack(genes[members["row"]].select("symbol", "is_selected"))
        overlaps = members.group_by("set", maintain_order=True).agg(
            n_genes=pl.len(),
            n_overlap=pl.sum("is_selected"),
            genes=pl.col("symbol").filter(pl.col("is_selected")).str.join(";"),
        )
        return overlaps.with_columns(
            n_loci=None if self.locus_kb is None else test.observed,
            expected=test.expected,
            fold=test.observed / np.maximum(test.expected, 1e-300),
            p=p,
            adjusted_p=adjusted_p,
        )

    def run_gsea(self, query: QueryGenes, members: pl.DataFrame) -> pl.DataFrame:
        """Test each set by preranked GSEA, which requires a statistic for every gene."""
        if not query.is_complete:
            return pl.DataFrame()
        genes = query.table
        statistics = genes["stat"].to_numpy()
        has_p_values = genes["neg_log10_p"].count() > 0
        if self.locus_kb is not None:
            members = _prune_members_by_locus(members, genes, self.locus_kb)
            if has_p_values:
                statistics = _adjust_for_gene_length(statistics, _compute_gene_lengths(genes))
        members = self._filter_by_size(members, len(genes))
        if not len(members):
            return pl.DataFrame()

        two_sided = self.direction == "both" if self.direction else not has_p_values
        table = run_gsea(
            statistics, members, two_sided=two_sided, seed=self.seed, executor=self.executor
        )
        table = table.with_columns(adjusted_p=self._adjust_p_values(table["p"].to_numpy()))
        edges = table.select("set", row="leading_edge").explode("row")
        edges = edges.with_columns(genes=genes["symbol"][edges["row"]])
        return table.join(edges.group_by("set").agg(pl.col("genes").str.join(";")), "set")

    def _filter_by_size(self, members: pl.DataFrame, n_background: int) -> pl.DataFrame:
        """Keep the sets within the size limits that do not span the entire background."""
        max_size = min(self.max_size, n_background - 1)
        return members.filter(pl.len().over("set").is_between(self.min_size, max_size))

    def _adjust_p_values(self, p: FloatArray) -> FloatArray:
        return adjust_benjamini_hochberg(p) if self.adjust == "bh" else adjust_holm(p)


def _prune_members_by_locus(
    members: pl.DataFrame, genes: pl.DataFrame, locus_kb: float
) -> pl.DataFrame:
    """Keep each set's first gene at each locus, regardless of its statistic."""
    locations = genes[members["row"]].select("gene", "chrom", "start", "end")
    loci = assign_loci(members.hstack(locations), locus_kb, by="set")
    return loci.unique("locus", keep="first").select("set", "row").sort("set", "row")


def _adjust_for_gene_length(statistics: FloatArray, lengths: FloatArray) -> FloatArray:
    """Regress log length out of `statistics`, since long genes capture more polygenic signal."""
    log_lengths = np.log(lengths)
    centred = log_lengths - log_lengths.mean()
    return statistics - centred * (centred @ statistics) / (centred @ centred + 1e-9)


def _compute_gene_lengths(genes: pl.DataFrame) -> FloatArray:
    """Return the lengths in base pairs, with the median for genes without a position."""
    lengths = (genes["end"] - genes["start"] + 1).clip(1).cast(pl.Float64)
    return lengths.fill_null(lengths.median()).to_numpy()
