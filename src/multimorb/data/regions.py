"""Genomic regions, and overlap between regions and positions.

Positions are 1-based, and a region includes both of its ends. A table of regions has the columns
`chrom`, `start` and `end`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.data.variants import CHROMOSOMES

#: The distance between the origins of consecutive chromosomes in a genome coordinate.
CHROMOSOME_STRIDE = 2**34


class Region(NamedTuple):
    """A closed interval of base pairs on one chromosome."""

    chrom: str
    start: int
    end: int


#: The major histocompatibility complex, with margins that cover GRCh37 and GRCh38.
MHC = Region("6", 25_000_000, 35_000_000)


def is_in_regions(*regions: tuple[str, int, int], pos: str = "pos") -> pl.Expr:
    """Return an expression for whether the columns `chrom` and `pos` lie in any of `regions`.

    A row with no chromosome or position is in no region. The cost grows with the number of
    regions; for more than a few, use `build_region_predicate`.
    """
    conditions = (
        (pl.col("chrom") == chrom) & pl.col(pos).is_between(start, end)
        for chrom, start, end in regions
    )
    return pl.any_horizontal(conditions).fill_null(False)


def build_region_predicate(regions: pl.DataFrame, *, match_chromosome: bool = True) -> pl.Expr:
    """Return an expression for whether `chrom` and `pos` lie in any of `regions`, by bisection.

    The regions may overlap. With `match_chromosome=False`, only `pos` is read, and it matches a
    region on any chromosome. That selects a superset of the exact matches, for filtering rows
    before their chromosomes are parsed.
    """
    offset = pl.lit(0.0)
    if match_chromosome:
        indices = {name: index for index, name in enumerate(regions["chrom"].unique())}
        index = pl.col("chrom").replace_strict(indices, default=-1, return_dtype=pl.Int64)
        offset = index * float(CHROMOSOME_STRIDE)
    starts, ends = regions.select((pl.col("start", "end") + offset).fill_null(np.inf).sort())
    coordinate = (pl.col("pos") + offset).fill_null(-np.inf)
    n_started = pl.lit(starts).search_sorted(coordinate, "right")
    n_ended = pl.lit(ends).search_sorted(coordinate, "left")
    return n_started > n_ended


def to_genome_coordinate(table: pl.DataFrame, column: str = "pos") -> IntArray:
    """Combine `chrom` and the positions in `column` into integers that sort in genomic order.

    A row with no position, or with a chromosome that is not in `CHROMOSOMES`, gets -1.
    """
    chromosome_index = (
        pl.col("chrom").cast(pl.Enum(CHROMOSOMES), strict=False).to_physical().cast(pl.Int64)
    )
    coordinate = (chromosome_index + 1) * CHROMOSOME_STRIDE + pl.col(column)
    return table.select(coordinate.fill_null(-1)).to_series().to_numpy()


def find_index_ranges(coordinates: IntArray, regions: pl.DataFrame) -> tuple[IntArray, IntArray]:
    """Return `starts` and `stops` such that `coordinates[starts[i]:stops[i]]` lie in region i.

    `coordinates` are genome coordinates in ascending order.
    """
    starts = np.searchsorted(coordinates, to_genome_coordinate(regions, "start").clip(0))
    stops = np.searchsorted(coordinates, to_genome_coordinate(regions, "end"), "right")
    return starts, np.maximum(starts, stops)


def find_overlaps(positions: pl.DataFrame, regions: pl.DataFrame) -> tuple[IntArray, IntArray]:
    """Return the row indices in `positions` and in `regions` of every overlapping pair.

    `positions` has the columns `chrom` and `pos`. The pairs are ordered by region.
    """
    coordinates = to_genome_coordinate(positions)
    order = np.argsort(coordinates)
    starts, stops = find_index_ranges(coordinates[order], regions)
    overlap_counts = stops - starts
    region_indices = np.repeat(np.arange(len(regions)), overlap_counts)
    offsets = stops - np.cumsum(overlap_counts)
    position_indices = order[np.arange(len(region_indices)) + offsets[region_indices]]
    return position_indices, region_indices
