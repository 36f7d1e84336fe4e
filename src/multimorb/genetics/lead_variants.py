"""Clumping of significant variants into independent lead variants, by LD or by distance."""

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.genotypes import VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.sumstats import Sumstats
from multimorb.data.variants import VariantQuery, format_variant_label, get_genome_sort_keys
from multimorb.genetics._ld.haplotypes import (
    LD_GROUP,
    HaplotypeMatrix,
    find_panel_variants,
    find_window_bounds,
)
from multimorb.genetics.significant_variants import SumstatsFilter
from multimorb.genetics.variant_matching import (
    PalindromePolicy,
    TableInfo,
    VariantMatches,
    format_no_match_error,
    match_variants,
)

#: With `keep_absent`, a variant absent from the panel must be this far from every retained variant.
MIN_ABSENT_DISTANCE_KB = 1000
PANEL_LABEL = "the LD panel"


def match_to_panel(
    variants: pl.DataFrame, sumstats: Sumstats, panel: Genotypes, palindromes: PalindromePolicy
) -> tuple[pl.DataFrame, VariantMatches]:
    """Match `variants` of `sumstats` to `panel`, and fill in their missing rsIDs and positions.

    In the returned table, the panel's columns have the suffix `_y`, and are null for a variant that
    is not `present`. `is_chromosome_absent` marks a variant whose chromosome is not in the panel.
    """
    with progress.track_task(f"Reading {panel.name}"):
        panel_variants = find_panel_variants(panel, VariantQuery.from_tables(variants))
    is_monomorphic = pl.col("eaf").is_null() | pl.col("eaf").is_in([0.0, 1.0])
    target = panel_variants.with_columns(
        problem=pl.when(is_monomorphic).then(pl.lit("the variant is monomorphic")), z=1.0
    )
    table_info = (
        TableInfo(sumstats.source_name, sumstats.description.build),
        TableInfo(PANEL_LABEL, None),
    )
    matches = match_variants(variants, target, table_info, palindromes)
    if not matches.table["present"].any():
        raise InputError(f"{panel.name}: {format_no_match_error(variants, matches, table_info)}")

    is_present = pl.col("present")
    table = matches.table.with_columns(
        pl.when(is_present).then(f"{name}_y").alias(f"{name}_y")
        for name in (*VARIANT_RECORD_SCHEMA, "eaf")
    )
    chrom = pl.col("chrom")
    panel_chromosomes = panel_variants["chrom"].unique().implode()
    is_chromosome_absent = ~is_present & chrom.is_not_null() & ~chrom.is_in(panel_chromosomes)
    chromosome_cause = f"the variant is absent from {PANEL_LABEL}, which has no chromosome " + chrom
    uses_panel_position = pl.col("pos").is_null() & (matches.positions_agree is not False)
    table = table.with_columns(
        cause=pl.when(is_chromosome_absent).then(chromosome_cause).otherwise("cause"),
        reason=pl.when(is_chromosome_absent).then(chromosome_cause).otherwise("reason"),
        rsid=pl.coalesce("rsid", "rsid_y"),
        chrom=pl.coalesce("chrom", "chrom_y"),
        pos=pl.when(uses_panel_position).then("pos_y").otherwise("pos"),
        is_chromosome_absent=is_chromosome_absent,
    )
    return table.with_columns(snp=format_variant_label()), matches


def get_panel_columns(variants: pl.DataFrame) -> pl.DataFrame:
    """Return the panel's columns of a table from `match_to_panel`, without their suffix."""
    return variants.select(pl.col(f"{name}_y").alias(name) for name in VARIANT_RECORD_SCHEMA)


def clump_by_ld(
    variants: pl.DataFrame,
    row_filter: SumstatsFilter,
    sumstats: Sumstats,
    panel: Genotypes,
    r2: float,
    kb: float,
    *,
    keep_absent: bool,
    palindromes: PalindromePolicy = "same-strand",
) -> tuple[pl.DataFrame, VariantMatches]:
    """Return the leads among `variants`, which are in order of priority, and the panel matches.

    The leads have the columns of `match_to_panel`. `row_filter` records the other variants.
    """
    table, matches = match_to_panel(variants, sumstats, panel, palindromes)
    table = table.with_row_index("rank")
    row_filter.warnings += matches.warnings
    clumped = assign_leads(table.filter("present"), panel, r2, kb)
    leads = exclude_clumped_variants(clumped, row_filter)
    absent = table.filter(~pl.col("present"))
    if keep_absent:
        candidates = pl.concat([leads, absent], how="diagonal")
        leads = clump_by_distance(
            candidates, row_filter, MIN_ABSENT_DISTANCE_KB, n_fixed_leads=len(leads)
        )
    else:
        row_filter.exclude(absent, pl.col("cause"), pl.col("reason"))
        row_filter.warnings += [
            f"{warning} Pass `keep_absent=True` to retain those that are far from every lead."
            for warning in format_absent_warnings(absent, len(table))
        ]
    return leads.sort("rank").drop("rank"), matches


def assign_leads(
    variants: pl.DataFrame, panel: Genotypes, r2: float, kb: float, *, phased: bool = True
) -> pl.DataFrame:
    """Clump `variants`, a table from `match_to_panel`, in order of their `rank`.

    Each variant gains the name of its `lead` (null for a lead itself), the `r2` with that lead, and
    the number of other variants that it `claimed`.
    """
    clumped_groups = []
    for group in variants.sort("pos_y", "rank").partition_by([f"{name}_y" for name in LD_GROUP]):
        haplotypes = HaplotypeMatrix.from_panel(panel, get_panel_columns(group), phased=phased)
        order = np.argsort(group["rank"].to_numpy())
        positions = group["pos_y"].to_numpy()
        lead_indices, r2_with_lead = haplotypes.find_clumps(order, positions, kb * 1000, r2)
        is_lead = lead_indices == np.arange(len(group))
        clump_sizes = np.bincount(lead_indices, minlength=len(group))
        clumped_groups.append(
            group.with_columns(
                lead=_get_lead_names(group, lead_indices),
                claimed=pl.Series(clump_sizes - is_lead),
                r2=r2_with_lead,
            )
        )
    return pl.concat(clumped_groups).sort("rank")


def exclude_clumped_variants(clumped: pl.DataFrame, row_filter: SumstatsFilter) -> pl.DataFrame:
    """Return the leads of a table from `assign_leads`, and record the others in `row_filter`."""
    has_lead = pl.col("lead").is_not_null()
    leads = row_filter.exclude(
        clumped,
        cause=pl.when(has_lead).then(pl.lit("the variant is in LD with a more significant one")),
        reason=pl.format("in LD with {} (r² = {})", "lead", pl.col("r2").round_sig_figs(3)),
    )
    return leads.drop("lead", "r2")


def format_absent_warnings(absent: pl.DataFrame, n_significant: int) -> list[str]:
    """Warn if the variants `absent` from the panel include a chromosome, or are over a quarter."""
    warnings = []
    on_absent_chromosome = absent.filter("is_chromosome_absent").sort(get_genome_sort_keys())
    if len(on_absent_chromosome):
        chromosomes = format_list(on_absent_chromosome["chrom"].unique(maintain_order=True))
        warnings.append(
            f"The LD panel has no chromosome {chromosomes}, which excluded "
            f"{format_count(len(on_absent_chromosome), 'variant')}."
        )
    n_other_absent = len(absent) - len(on_absent_chromosome)
    if n_other_absent > n_significant / 4:
        warnings.append(
            f"The LD panel is missing {n_other_absent:,} of the {n_significant:,} significant "
            "variants."
        )
    return warnings


def clump_by_distance(
    variants: pl.DataFrame, row_filter: SumstatsFilter, kb: float, n_fixed_leads: int = 0
) -> pl.DataFrame:
    """Retain each of `variants`, in order, unless a retained one lies within `kb` kilobases.

    The first `n_fixed_leads` variants, and any without a position, are always retained.
    """
    table = variants.with_row_index("priority")
    has_position = pl.col("chrom").is_not_null() & pl.col("pos").is_not_null()
    chromosomes = table.filter(has_position).sort("pos", "priority").partition_by("chrom")
    if not chromosomes:
        return variants
    groups = [table.filter(~has_position)]
    for group in chromosomes:
        priorities = group["priority"].to_numpy()
        positions = group["pos"].to_numpy()
        starts, stops = find_window_bounds(positions, positions, kb * 1000)
        lead_indices = np.where(priorities < n_fixed_leads, np.arange(len(group)), -1)
        for i in np.argsort(priorities).tolist():
            if lead_indices[i] in (-1, i):
                window = lead_indices[starts[i] : stops[i]]
                window[window < 0] = i
        groups.append(group.with_columns(lead=_get_lead_names(group, lead_indices)))
    table = pl.concat(groups, how="diagonal").sort("priority")
    prefix = f"its LD is unknown, and it is within {kb:,g} kb of "
    leads = row_filter.exclude(
        table,
        cause=pl.when(pl.col("lead").is_not_null()).then(pl.lit(f"{prefix}a retained variant")),
        reason=prefix + pl.col("lead"),
    )
    return leads.drop("priority", "lead")


def keep_strongest_allele(leads: pl.DataFrame, row_filter: SumstatsFilter) -> pl.DataFrame:
    """Retain only the first of the `leads` that share a name or a position."""
    position = pl.format("{}:{}", "chrom", "pos")
    repeats_name = ~pl.col("snp").str.to_lowercase().is_first_distinct()
    repeats_position = position.is_not_null() & ~position.is_first_distinct()
    cause = pl.lit("another allele of this multi-allelic site is more significant")
    return row_filter.exclude(leads, pl.when(repeats_name | repeats_position).then(cause))


def _get_lead_names(variants: pl.DataFrame, lead_indices: IntArray) -> pl.Series:
    """Return the `snp` of each variant's lead, or null for a variant that is its own lead."""
    is_lead = pl.Series(lead_indices == np.arange(len(variants)))
    return variants["snp"].gather(lead_indices).set(is_lead, None)
