"""Definition of the loci to test for colocalisation, and extraction of the exposure's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.clusters import Clusters
from multimorb.data.genotypes import VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.sumstats import PValueQuery, Query, RegionQuery, Sumstats
from multimorb.data.sumstats_subset import SumstatsSubset
from multimorb.data.variants import (
    VariantQuery,
    format_variant_label,
    get_genome_sort_keys,
    list_variant_names,
    sort_allele_pair,
)
from multimorb.genetics.lead_variants import MIN_ABSENT_DISTANCE_KB, clump_by_distance, clump_by_ld
from multimorb.genetics.significant_variants import read_significant_variants

#: A file within both limits, on one chromosome, is treated as a single region.
MAX_REGION_ROWS = 100_000
_MAX_REGION_BASES = 5_000_000
#: The `locus` of a file that is a single region.
SINGLE_REGION_LABEL = "the whole file"
MAX_EXPOSURE_VARIANTS = 10_000_000
_REGION_PATTERN = re.compile(
    r"\s*(?:chr)?(?P<chrom>\d{1,2}|X|Y|MT)\s*:\s*(?P<start>[\d,_]+)\s*[-–:]\s*(?P<end>[\d,_]+)\s*",
    re.IGNORECASE,
)
_LOCI_SCHEMA = {"locus": pl.String, "chrom": pl.String, "start": pl.Int64, "end": pl.Int64}


class LeadVariantOptions(NamedTuple):
    """The options of `multimorb.genetics.clump` that select the exposure's lead variants."""

    p: float
    r2: float
    kb: float
    keep_absent: bool


@dataclass(frozen=True)
class ColocLoci:
    """The loci to test, with the exposure's summary statistics in them.

    Attributes
    ----------
    table
        One row per locus: `locus` (its central variant, or the region as text), `chrom`, `start`,
        `end` and, for clustered variants, `cluster`.
    exposure
        The exposure's rows in any locus, in genomic order.
    membership
        One row per variant and locus that contains it: the row `index` in `exposure`, and the
        `locus_index` in `table`.
    warnings
        Messages about the definition of the loci.
    """

    table: pl.DataFrame
    exposure: SumstatsSubset
    membership: pl.DataFrame
    warnings: Sequence[str]


def build_loci(
    exposure: Sumstats,
    regions: Sequence[str],
    clusters: Clusters | None,
    window_kb: float,
    panel: Genotypes | None,
    lead_options: LeadVariantOptions,
) -> ColocLoci:
    """Return the first that applies of these loci.

    They are `regions`; windows around the variants of `clusters`; the exposure's file, if it is a
    single region; or windows around the exposure's lead variants.
    """
    warnings: list[str] = []
    if regions:
        rows = list(dict.fromkeys(map(_parse_region, regions)))
        table = pl.DataFrame(rows, _LOCI_SCHEMA, orient="row")
    elif clusters:
        variants, warnings = _locate_clustered_variants(exposure, clusters, panel)
        table = _build_windows(variants, window_kb)
    else:
        significant = SumstatsSubset.from_query(exposure, PValueQuery(lead_options.p))
        is_small_file = significant.statistics.n_rows <= MAX_REGION_ROWS
        if is_small_file and (single_region := _read_single_region(exposure, panel)):
            return single_region
        variants, warnings = _find_lead_variants(significant, panel, lead_options)
        table = _build_windows(variants, window_kb)
    subset = _read_exposure(exposure, RegionQuery(table), panel)
    if not 0 < len(subset.rows) <= MAX_EXPOSURE_VARIANTS:
        raise InputError(
            f"{exposure.source_name} has {format_count(len(subset.rows), 'variant')} in "
            f"{format_list(table['locus'], max_items=3)}, but there must be from 1 to "
            f"{MAX_EXPOSURE_VARIANTS:,}. Check that it has positions, on the genome build of the "
            "regions."
        )
    return ColocLoci(table, subset, _build_membership(table, subset.rows), warnings)


def _read_single_region(exposure: Sumstats, panel: Genotypes | None) -> ColocLoci | None:
    """Return all of `exposure` as one locus, or None if its variants span more than a region."""
    subset = _read_exposure(exposure, None, panel)
    chromosomes = subset.rows["chrom"].drop_nulls().unique()
    positions = subset.rows["pos"].drop_nulls()
    span = np.ptp(positions.to_numpy()) if len(positions) else 0
    if len(chromosomes) > 1 or span > _MAX_REGION_BASES:
        return None
    locus = (SINGLE_REGION_LABEL, chromosomes.first(), positions.min(), positions.max())
    membership = pl.DataFrame({"index": np.arange(len(subset.rows))}).with_columns(locus_index=0)
    return ColocLoci(pl.DataFrame([locus], _LOCI_SCHEMA, orient="row"), subset, membership, [])


def _read_exposure(exposure: Sumstats, query: Query, panel: Genotypes | None) -> SumstatsSubset:
    """Return the rows for `query` in genomic order, with the panel's rsIDs if they have none."""
    subset = SumstatsSubset.from_query(exposure, query)
    rows = subset.rows
    if panel and len(rows) and not rows["rsid"].count():
        keys = ["chrom", "pos", "low", "high"]
        panel_rsids = (
            _read_panel_variants(panel, VariantQuery.from_tables(rows))
            .select("rsid", "chrom", "pos", *sort_allele_pair())
            .unique(keys, keep="first")
        )
        rows = (
            rows.drop("rsid")
            .with_columns(sort_allele_pair())
            .join(panel_rsids, keys, "left")
            .select(rows.columns)
        )
    return replace(subset, rows=rows.sort(get_genome_sort_keys(), nulls_last=True))


def _read_panel_variants(panel: Genotypes, query: VariantQuery) -> pl.DataFrame:
    return pl.concat([VARIANT_RECORD_SCHEMA.to_frame(), *panel.iter_variants(query)])


def _parse_region(region: str) -> tuple[str, str, int, int]:
    """Return the row of `_LOCI_SCHEMA` for text such as "chr4:15,500,000-15,900,000"."""
    if match := _REGION_PATTERN.fullmatch(str(region)):
        chrom = match["chrom"].upper().lstrip("0").replace("23", "X")
        start = int(re.sub(r"\D", "", match["start"]) or 0)
        end = int(re.sub(r"\D", "", match["end"]) or 0)
        if start <= end < 2**31:
            return f"{chrom}:{start}-{end}", chrom, start, end
    raise InputError(
        f"`region` must be written as 4:15500000-15900000, not {region!r}.", parameter="region"
    )


def _locate_clustered_variants(
    exposure: Sumstats, clusters: Clusters, panel: Genotypes | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return `locus`, `cluster`, `chrom` and `pos` of the clustered variants, and any warning.

    A variant is found in `exposure` by its name, or by the position in its name or in `panel`.
    """
    variants = clusters.table().rename({"snp": "locus"})
    snps = variants["locus"]
    positions = snps.str.extract(r"^\w+:(\d+)").cast(pl.Int64, strict=False).drop_nulls()
    if panel:
        panel_variants = _read_panel_variants(panel, VariantQuery.from_rsids(snps))
        positions = pl.concat([positions, panel_variants["pos"].drop_nulls()])
    subset = _read_exposure(exposure, VariantQuery(snps, positions), panel)
    rows = subset.rows.drop_nulls(["chrom", "pos"])
    positional_names = (
        rows.with_columns(rsid=None)
        .with_row_index("row")
        .select("row", name=format_variant_label())
    )
    names = pl.concat([list_variant_names(rows), positional_names])
    locations = (
        rows[names["row"]].select("chrom", "pos", locus=names["name"]).unique("locus", keep="first")
    )
    variants = variants.join(locations, "locus", "left", maintain_order="left")
    unlocated = variants.filter(pl.col("pos").is_null())["locus"]
    if not len(unlocated):
        return variants, []
    message = (
        f"{exposure.source_name} gives no position for "
        f"{format_count(len(unlocated), 'clustered variant')}: "
        f"{format_list(unlocated, max_items=5)}."
    )
    if not panel:
        message += " If it has no rsIDs, pass an LD reference panel on its genome build as `ld`."
    if len(unlocated) == len(variants):
        raise InputError(message)
    return variants.drop_nulls("pos"), [message]


def _find_lead_variants(
    significant: SumstatsSubset, panel: Genotypes | None, options: LeadVariantOptions
) -> tuple[pl.DataFrame, list[str]]:
    """Return `chrom`, `pos` and `locus` of the lead variants, and the warnings of the clumping."""
    rows, row_filter = read_significant_variants(significant, options.p)
    if panel:
        leads, _ = clump_by_ld(
            rows,
            row_filter,
            significant,
            panel,
            options.r2,
            options.kb,
            keep_absent=options.keep_absent,
        )
    else:
        leads = clump_by_distance(rows, row_filter, MIN_ABSENT_DISTANCE_KB)
    leads = leads.drop_nulls(["chrom", "pos"])
    if not len(leads):
        raise InputError(
            f"{significant.source_name} has no positions, which are needed to define loci."
        )
    variants = leads.select("chrom", "pos", locus="snp").unique("locus", keep="first")
    return variants, list(row_filter.warnings)


def _build_windows(variants: pl.DataFrame, window_kb: float) -> pl.DataFrame:
    """Return a locus of `window_kb` on each side of each of `variants`, in genomic order."""
    half_width = int(window_kb * 1000)
    return variants.sort(*get_genome_sort_keys()[:2], "locus").select(
        "locus",
        "chrom",
        (pl.col("pos") - half_width).clip(1).alias("start"),
        (pl.col("pos") + half_width).alias("end"),
        "^cluster$",
    )


def _build_membership(loci: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `index` and `locus_index` for each of the sorted `rows` and locus that contains it."""
    located_rows = rows.select("chrom", "pos").with_row_index("index").drop_nulls()
    rows_by_chrom = located_rows.partition_by("chrom", as_dict=True)
    indices_by_locus = []
    for chrom, start, end in loci.select("chrom", "start", "end").iter_rows():
        chrom_rows = rows_by_chrom.get((chrom,), located_rows.clear())
        first, stop = np.searchsorted(chrom_rows["pos"].to_numpy(), [start, end + 1])
        indices_by_locus.append(chrom_rows["index"].to_numpy()[first:stop].astype(np.int64))
    locus_indices = np.repeat(np.arange(len(loci)), [len(indices) for indices in indices_by_locus])
    return pl.DataFrame({"index": np.concatenate(indices_by_locus), "locus_index": locus_indices})
