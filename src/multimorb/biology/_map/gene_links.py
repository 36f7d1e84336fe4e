"""Links from variants to genes: by position, by eQTL and by chromatin interaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from multimorb.base import progress
from multimorb.biology.gene_ids import GeneIdMatcher
from multimorb.biology.gene_regions import Window, add_flanks, check_strands
from multimorb.data.genes import Eqtls, Genes, Interactions, LinkTable, cast_to_schema
from multimorb.data.genome_build import BuildCandidates, check_same_build, compute_position_ranges
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.data.regions import find_overlaps
from multimorb.data.variants import sort_allele_pair

#: The values of the `route` column.
MAPPING_METHODS = ("position", "eqtl", "chromatin")
#: The extent of a promoter around the transcription start site.
PROMOTER_UPSTREAM_BP = 250
PROMOTER_DOWNSTREAM_BP = 500
EVIDENCE_SCHEMA = pl.Schema(
    {
        "cluster": pl.String,
        "gene": pl.String,
        "route": pl.String,
        "snp": pl.String,
        "chrom": pl.String,
        "pos": pl.Int64,
        "lead": pl.String,
        "r2": pl.Float64,
        "distance": pl.Int64,
        "tissue": pl.String,
        "fdr": pl.Float64,
    }
)


@dataclass
class GeneLinker:
    """Links variants to genes, and collects metadata as it streams the link tables.

    A link is a row with the `variant_index` in `variants`, the `gene_index` in `genes`, the mapping
    method as `route` and, from a link table, its `tissue` and `fdr`.

    Attributes
    ----------
    variants
        The variants to map, all with positions.
    genes
        Gene locations.
    matcher
        Matches the genes of eQTL tables to `genes`.
    tissues
        The tissues to use; empty for all.
    variant_builds
        The possible genome builds of each input of variants, and of the panel.
    table_builds
        The possible genome builds of each link table that has been read.
    warnings
        Warnings from the link tables that have been read.
    """

    variants: pl.DataFrame
    genes: Genes
    matcher: GeneIdMatcher
    tissues: Sequence[str]
    variant_builds: Sequence[BuildCandidates]
    table_builds: list[BuildCandidates] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _observed_tissues: set[str] = field(default_factory=set)

    def find_evidence(
        self,
        window: Window,
        eqtl: Sequence[Eqtls],
        eqtl_fdr: float,
        chromatin: Sequence[Interactions],
        chromatin_fdr: float,
    ) -> pl.DataFrame:
        """Return `EVIDENCE_SCHEMA`, with one row per variant, gene, mapping method and tissue."""
        links = [self._find_positional_links(window)]
        for table in (*eqtl, *chromatin):
            if table.build:  # A stated build is checked before the slow read.
                stated = BuildCandidates.from_positions(table.source_name, [], table.build)
                check_same_build(*self.variant_builds, self.genes.infer_builds(), stated)
        links += [self._find_eqtl_links(table, eqtl_fdr) for table in eqtl]
        links += [self._find_chromatin_links(table, chromatin_fdr) for table in chromatin]
        for tissue in self.tissues:
            find_by_name(tissue, sorted(self._observed_tissues), "tissue")
        return self._build_evidence(pl.concat(links, how="diagonal_relaxed"))

    def _build_evidence(self, links: pl.DataFrame) -> pl.DataFrame:
        """Add each link's variant, gene and distance, and keep the lowest `fdr` of duplicates."""
        variants = self.variants[links["variant_index"]]
        genes = self.genes.table[links["gene_index"]]
        pos = pl.col("pos")
        distance = pl.max_horizontal(pl.col("start") - pos, pos - pl.col("end"), 0)
        table = variants.hstack(genes.select("gene", "start", "end")).hstack(links)
        table = table.with_columns(
            distance=pl.when(genes["chrom"] == variants["chrom"]).then(distance)
        )
        table = cast_to_schema(table, EVIDENCE_SCHEMA).sort(*EVIDENCE_SCHEMA)
        return table.unique(
            ["cluster", "gene", "route", "snp", "lead", "tissue"], keep="first", maintain_order=True
        )

    def _iter_significant_rows(
        self, table: LinkTable, max_fdr: float, chrom_column: str, pos_column: str
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows below `max_fdr` in `tissues`, and record all tissues and the build."""
        requested_tissues = {normalise_name(tissue) for tissue in self.tissues}
        position_ranges = []
        n_significant = 0
        with progress.track_task(f"Reading {table.source_name}"):
            for chunk in table.frames():
                ranges = compute_position_ranges(chunk.select(chrom=chrom_column, pos=pos_column))
                position_ranges.append(ranges.unpivot(index="chrom", value_name="pos"))
                tissues = chunk["tissue"].drop_nulls().unique()
                self._observed_tissues.update(tissues)
                if requested_tissues:
                    names = [name for name in tissues if normalise_name(name) in requested_tissues]
                    chunk = chunk.filter(pl.col("tissue").is_in(names))
                significant = chunk.filter(pl.col("fdr").fill_null(0) < max_fdr)
                n_significant += len(significant)
                yield significant
        if not n_significant and not requested_tissues:
            self.warnings.append(
                f"No row of {table.source_name} has a false discovery rate below {max_fdr:g}."
            )
        self.table_builds.append(
            BuildCandidates.from_positions(table.source_name, position_ranges, table.build)
        )

    def _find_positional_links(self, window: Window) -> pl.DataFrame:
        """Link each variant to the genes within `window` of it."""
        variant_indices, gene_indices = find_overlaps(self.variants, add_flanks(self.genes, window))
        links = pl.DataFrame({"variant_index": variant_indices, "gene_index": gene_indices})
        return links.with_columns(route=pl.lit("position"))

    def _find_eqtl_links(self, table: Eqtls, max_fdr: float) -> pl.DataFrame:
        """Link variants to the genes of eQTLs with their position and, where known, alleles."""
        variant_keys = self.variants.select(
            "chrom",
            "pos",
            *sort_allele_pair(),
            has_both_alleles=pl.col("other_allele").is_not_null(),
        ).with_row_index("variant_index")
        name_chunks = []
        match_chunks = []
        for chunk in self._iter_significant_rows(table, max_fdr, "chrom", "pos"):
            name_chunks.append(chunk["name"].unique())
            match_chunks.append(chunk.join(variant_keys, ["chrom", "pos"]))
        low_allele, high_allele = sort_allele_pair()
        has_same_alleles = (low_allele == pl.col("low")) & (high_allele == pl.col("high"))
        has_unknown_allele = ~pl.col("has_both_alleles") | pl.col("other_allele").is_null()
        matches = pl.concat(match_chunks).filter(has_same_alleles | has_unknown_allele)

        gene_names = pl.concat(name_chunks)
        gene_pairs = pl.DataFrame(schema={"row": pl.Int64, "name": pl.String})
        if len(gene_names):
            gene_pairs = self.matcher.match_names(
                self.genes.table, gene_names, self.genes.source_name, table.source_name
            )
            if not len(matches):
                self.warnings.append(
                    f"No variant is among the eQTLs of {table.source_name}. Check its genome build."
                )
        if n_unmatched := matches.join(gene_pairs, "name", "anti")["name"].n_unique():
            self.warnings.append(
                f"{table.source_name}: excluded {n_unmatched:,} linked genes that are not in "
                f"{self.genes.source_name}."
            )
        return matches.join(gene_pairs, "name").select(
            "variant_index", "tissue", "fdr", gene_index="row", route=pl.lit("eqtl")
        )

    def _find_chromatin_links(self, table: Interactions, max_fdr: float) -> pl.DataFrame:
        """Link variants in one anchor of an interaction to genes with a promoter in the other."""
        check_strands(self.genes, "Chromatin interaction mapping")
        promoter_start = (
            pl.when(pl.col("strand") == "-")
            .then(pl.col("end") - PROMOTER_DOWNSTREAM_BP)
            .otherwise(pl.col("start") - PROMOTER_UPSTREAM_BP)
        )
        promoter_starts = self.genes.table.select("chrom", pos=promoter_start)
        promoter_span = PROMOTER_UPSTREAM_BP + PROMOTER_DOWNSTREAM_BP

        link_chunks = []
        for chunk in self._iter_significant_rows(table, max_fdr, "chrom1", "start1"):
            for variant_anchor, gene_anchor in ((1, 2), (2, 1)):
                variant_indices, rows = find_overlaps(
                    self.variants, _select_anchor(chunk, variant_anchor)
                )
                matches = chunk[rows].with_columns(variant_index=variant_indices)
                # A promoter overlaps an anchor if it starts in it, or at most its span before it.
                regions = _select_anchor(matches, gene_anchor)
                regions = regions.with_columns(pl.col("start") - promoter_span)
                gene_indices, rows = find_overlaps(promoter_starts, regions)
                links = matches[rows].select("variant_index", "tissue", "fdr")
                link_chunks.append(links.with_columns(gene_index=gene_indices))
        return pl.concat(link_chunks).with_columns(route=pl.lit("chromatin"))


def _select_anchor(interactions: pl.DataFrame, anchor: int) -> pl.DataFrame:
    """Return anchor 1 or 2 of `interactions` as `chrom`, `start` and `end`."""
    return interactions.select(chrom=f"chrom{anchor}", start=f"start{anchor}", end=f"end{anchor}")
