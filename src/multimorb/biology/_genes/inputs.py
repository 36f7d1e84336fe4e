"""Inputs of the gene tests: the panel's variants within genes, and each trait's p-values there."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base import progress
from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genes import Genes
from multimorb.data.genome_build import (
    BuildCandidates,
    check_same_build,
    compute_position_ranges,
    find_stated_build,
)
from multimorb.data.genotypes import VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.regions import build_region_predicate, to_genome_coordinate
from multimorb.data.sumstats import ScanStatistics, Sumstats
from multimorb.data.variant_index import VariantIndex
from multimorb.genetics._ld.haplotypes import add_panel_frequencies
from multimorb.genetics.filters import is_rare

#: The minimum fraction of variants that a GWAS and the panel must share. Positions on different
#: genome builds coincide far less often.
_MIN_MATCHED_FRACTION = 0.01


def read_gene_variants(
    panel: Genotypes, genes: Genes, regions: pl.DataFrame, maf: float
) -> tuple[pl.DataFrame, str | None]:
    """Return the panel's polymorphic variants in `regions`, and the genome build if it is known.

    `regions` holds the `genes` with their flanks. The variants are in genomic order.
    """
    empty = VARIANT_RECORD_SCHEMA.to_frame().drop("aliases")
    chunks = [empty]
    position_ranges = []
    is_in_gene = build_region_predicate(regions)
    with progress.track_task(f"Reading {panel.name}"):
        for chunk in panel.iter_variants():
            located = chunk.drop_nulls(["chrom", "pos"])
            in_genes = add_panel_frequencies(panel, located.filter(is_in_gene))
            eaf = in_genes["eaf"].to_numpy()
            is_usable = (eaf > 0) & (eaf < 1) & ~is_rare(eaf, maf)
            chunks.append(in_genes.filter(is_usable).select(empty.columns))
            position_ranges.append(
                compute_position_ranges(located).unpivot(index="chrom", value_name="pos")
            )
    panel_builds = BuildCandidates.from_positions(
        panel.name, position_ranges, find_stated_build(panel.name)
    )
    build = check_same_build(panel_builds, genes.infer_builds())

    variants = pl.concat(chunks)
    if not len(variants):
        raise InputError(
            f"{panel.name} has no polymorphic variant with a minor allele frequency of at least "
            f"{maf:g} (`maf`) in any gene of {genes.source_name}."
        )
    coordinates = to_genome_coordinate(variants)
    if (np.diff(coordinates) < 0).any():
        variants = variants[np.argsort(coordinates, kind="stable")]
    return variants, build


@dataclass(frozen=True, eq=False)
class TraitPValues:
    """One trait's p-values at the panel's variants within genes.

    Attributes
    ----------
    name
        Name of the trait.
    neg_log10_p : (variants,)
        NaN where the GWAS has no result, or conflicting duplicates.
    exclusions
        The rows of the GWAS that are not used, by reason.
    warnings
        Warnings from reading the GWAS.
    source
        The GWAS file with its checksum, or None for a data frame.
    """

    name: str
    neg_log10_p: NDArray[np.float32]
    exclusions: ExclusionLog
    warnings: list[str]
    source: SourceFile | None

    @classmethod
    def from_sumstats(cls, sumstats: Sumstats, index: VariantIndex, panel_name: str) -> Self:
        """Read `sumstats` in one pass, keeping the variants that are in `index`."""
        statistics = ScanStatistics(with_checksum=True)
        n_variants = len(index.table)
        minima = np.full(n_variants, np.inf, np.float32)
        maxima = np.full(n_variants, -1, np.float32)
        n_matched = 0
        with progress.track_task(f"Reading {sumstats.source_name}"):
            for chunk in sumstats.scan_rows(None, statistics):
                rows = index.find_rows(chunk)
                values = chunk["neg_log10_p"].to_numpy().astype(np.float32)
                is_usable = (rows >= 0) & chunk["problem"].is_null().to_numpy() & ~np.isnan(values)
                np.minimum.at(minima, rows[is_usable], values[is_usable])
                np.maximum.at(maxima, rows[is_usable], values[is_usable])
                n_matched += int(is_usable.sum())
        # The extremes differ both for an absent variant and for duplicates that disagree.
        neg_log10_p = np.where(np.isclose(minima, maxima), maxima, np.float32(np.nan))

        min_matched = _MIN_MATCHED_FRACTION * min(statistics.n_usable, n_variants)
        if np.isnan(neg_log10_p).all() or n_matched < min_matched:
            raise InputError(
                f"{sumstats.source_name} shares too few variants with {panel_name}: {n_matched:,} "
                f"of its {statistics.n_rows:,} rows are among the {n_variants:,} variants in "
                "genes. Variants are matched by rsID, or else by position, which requires the same "
                "genome build."
            )
        exclusions = ExclusionLog(Counter(statistics.exclusions.counts))
        exclusions.add_counts(
            {
                "not in a gene, or not polymorphic in the panel": statistics.n_usable - n_matched,
                "duplicate": n_matched - int(np.isfinite(neg_log10_p).sum()),
            }
        )
        warnings = [
            f"{sumstats.source_name}: {warning}"
            for warning in (*sumstats.description.warnings, *statistics.describe_corrections())
        ]
        source = statistics.source or sumstats.get_source()
        return cls(sumstats.name, neg_log10_p, exclusions, warnings, source)
