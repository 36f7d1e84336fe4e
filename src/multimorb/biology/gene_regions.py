"""Flanking windows around genes, and the grouping of neighbouring genes into loci."""

from collections.abc import Sequence
from numbers import Real

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.validation import check_range
from multimorb.data.genes import Genes
from multimorb.data.regions import CHROMOSOME_STRIDE, MHC, to_genome_coordinate

#: Kilobases on each side of a gene, or a pair of upstream and downstream kilobases.
Window = float | Sequence[float]
MAX_FLANK_KB = 2000
#: An offset that exceeds every genome coordinate.
_GENOME_STRIDE = 32 * CHROMOSOME_STRIDE


def parse_window(window: Window) -> tuple[float, float]:
    """Validate `window`, and return the upstream and downstream flanks in kilobases."""
    flanks = [window] if isinstance(window, Real | str) else list(window)  # type: ignore[arg-type]
    if not 1 <= len(flanks) <= 2:
        raise InputError(
            "`window` must be one number of kilobases, or two (upstream and downstream), "
            f"not {len(flanks)} numbers.",
            parameter="window",
        )
    for flank in flanks:
        check_range("window", flank, 0, MAX_FLANK_KB)
    return float(flanks[0]), float(flanks[-1])


def add_flanks(genes: Genes, window: Window) -> pl.DataFrame:
    """Return each gene's `chrom`, `start` and `end`, extended by `window` along its strand."""
    upstream_bp, downstream_bp = (round(1000 * flank) for flank in parse_window(window))
    if upstream_bp != downstream_bp:
        check_strands(genes, "An asymmetric `window`")
    is_reverse = pl.col("strand").eq_missing("-")
    return genes.table.select(
        "chrom",
        start=pl.col("start") - pl.when(is_reverse).then(downstream_bp).otherwise(upstream_bp),
        end=pl.col("end") + pl.when(is_reverse).then(upstream_bp).otherwise(downstream_bp),
    )


def check_strands(genes: Genes, purpose: str) -> None:
    """Raise `InputError` if a gene has no strand. `purpose` is the subject of the message."""
    if n_missing := genes.table["strand"].null_count():
        raise InputError(
            f"{purpose} requires the strand of every gene, but {genes.source_name} has no strand "
            f"for {n_missing:,} of them."
        )


def assign_loci(genes: pl.DataFrame, locus_kb: float, by: str | None = None) -> pl.DataFrame:
    """Sort `genes` in genomic order, and add a `locus` index by single-linkage clustering.

    Two genes are linked if they are at most `locus_kb` apart, share a `lead` variant, or both
    overlap the MHC. A gene without a position forms a separate locus. If `by` names a column,
    each of its groups is clustered separately.
    """
    extents = _extend_linked_genes(genes)
    genes = genes.with_columns(
        extent_start=to_genome_coordinate(extents, "start"),
        extent_end=to_genome_coordinate(extents, "end"),
    )
    sort_keys = ["extent_start", "start", "gene"]
    group_offset = pl.lit(0)
    if by:
        sort_keys.insert(0, by)
        group_offset = pl.col(by).rank("dense").cast(pl.Int64) * _GENOME_STRIDE

    previous_end = (pl.col("extent_end") + group_offset).cum_max().shift()
    distance = pl.col("extent_start") + group_offset - previous_end
    has_no_position = pl.col("extent_start") < 0
    starts_locus = (distance > 1000 * locus_kb).fill_null(True) | has_no_position
    return (
        genes.sort(sort_keys)
        .with_columns(locus=starts_locus.cum_sum() - 1)
        .drop("extent_start", "extent_end")
    )


def _extend_linked_genes(genes: pl.DataFrame) -> pl.DataFrame:
    """Extend each gene over all genes of its lead variant, and over the MHC if it overlaps it."""
    start = pl.col("start")
    end = pl.col("end")
    if "lead" in genes:
        has_lead = pl.col("lead").is_not_null()
        genes = genes.with_columns(
            start=pl.when(has_lead).then(start.min().over("lead", "chrom")).otherwise(start),
            end=pl.when(has_lead).then(end.max().over("lead", "chrom")).otherwise(end),
        )
    overlaps_mhc = (pl.col("chrom") == MHC.chrom) & (end >= MHC.start) & (start <= MHC.end)
    return genes.select(
        "chrom",
        start=pl.when(overlaps_mhc).then(start.clip(upper_bound=MHC.start)).otherwise(start),
        end=pl.when(overlaps_mhc).then(end.clip(lower_bound=MHC.end)).otherwise(end),
    )
