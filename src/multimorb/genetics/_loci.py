"""Genomic risk loci by the rules of FUMA, and the replication of their lead variants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.alleles import flip_effect_allele
from multimorb.data.genotypes import Genotypes
from multimorb.data.regions import MHC, is_in_regions
from multimorb.data.sumstats import Sumstats, is_significant
from multimorb.data.variant_sets import Signals
from multimorb.data.variants import (
    VARIANT_SCHEMA,
    VariantQuery,
    format_variant_label,
    get_chromosome_sort_key,
    get_genome_sort_keys,
)
from multimorb.genetics._clump import validate_clump_options
from multimorb.genetics._ld.haplotypes import check_genotypes, find_ld_proxies, infer_panel_builds
from multimorb.genetics.lead_variants import (
    PANEL_LABEL,
    assign_leads,
    exclude_clumped_variants,
    format_absent_warnings,
    get_panel_columns,
    match_to_panel,
)
from multimorb.genetics.significant_variants import (
    SumstatsFilter,
    check_sumstats,
    read_significant_variants,
)
from multimorb.genetics.variant_matching import TableInfo, match_variants

#: The p-value threshold for a candidate variant, and for the replication of a lead variant.
NOMINAL_P = 0.05
_OUTPUT_COLUMNS = (
    "chrom",
    "pos",
    "effect_allele",
    "other_allele",
    "eaf",
    "beta",
    "se",
    "neg_log10_p",
)
#: A sort key. Rounding keeps floating-point error from breaking ties.
_DESCENDING_R2 = pl.col("r2").round(9).neg()


@dataclass(frozen=True, repr=False, eq=False)
class LociResult(Result):
    """The genomic risk loci of one GWAS, from `genetics.loci`.

    Attributes
    ----------
    trait
        Name of the trait.
    loci
        Each locus's interval, its most significant variant `top_snp`, and its numbers of lead,
        independent and candidate variants.
    independent
        The independent significant variants, each with its `locus` and its `lead`.
    candidates
        The panel variants in LD with an independent variant, each with the `independent` variant of
        highest `r2`, and the genome `build` of the panel if that could be inferred.
    replication
        The effect of each lead variant, or of its proxy, in the replication GWAS; or None.
    dropped
        Each variant that is not an independent significant variant, with its `reason`. If the input
        has over 10,000 rows, only significant variants are listed.
    counts
        Number of input rows for each exclusion reason, then the number of independent variants.
    """

    trait: str
    loci: pl.DataFrame
    independent: pl.DataFrame
    candidates: pl.DataFrame
    replication: pl.DataFrame | None
    dropped: pl.DataFrame
    counts: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "fate": ColumnFormat("Status"),
        "top_snp": ColumnFormat("Top variant"),
        "n_leads": ColumnFormat("Leads"),
        "n_independent": ColumnFormat("Independent"),
        "n_candidates": ColumnFormat("Candidates"),
        "tested": ColumnFormat("Tested variant"),
        "replication_beta": ColumnFormat("Replication effect"),
        "replication_se": ColumnFormat("Replication SE"),
    }

    @property
    def leads(self) -> pl.DataFrame:
        """The independent significant variants that are lead variants."""
        return self.independent.filter(pl.col("rsid") == pl.col("lead")).drop("lead")

    @property
    def signals(self) -> Signals:
        """The candidate variants, as input for `biology.map`."""
        return Signals.from_candidates(self.candidates, self.trait)

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `leads` and each table attribute, by name."""
        tables = {"loci": self.loci, "leads": self.leads, "independent": self.independent}
        if self.replication is not None:
            tables["replication"] = self.replication
        return tables | {
            "candidates": self.candidates,
            "dropped": self.dropped.drop("cause"),
            "counts": self.counts,
        }

    def get_main_table(self) -> pl.DataFrame:
        """Return one row for each locus."""
        return self.loci

    def format_summary_line(self) -> str:
        """Return the numbers of loci, lead variants and independent variants."""
        return (
            f"{len(self.loci):,} {'locus' if len(self.loci) == 1 else 'loci'} for {self.trait}; "
            f"lead variants: {len(self.leads):,}; independent variants: {len(self.independent):,}"
        )


def loci(
    sumstats: Sumstats,
    *,
    ld: Genotypes,
    p: float = 5e-8,
    r2: float = 0.6,
    lead_r2: float = 0.1,
    kb: float = 1000,
    merge_kb: float = 250,
    exclude_mhc: bool = False,
    replication: Sumstats | None = None,
) -> LociResult:
    """Group the significant variants of a GWAS into genomic risk loci, by the rules of FUMA.

    Clumping at `r2` gives the independent significant variants, and clumping those at `lead_r2`
    gives the lead variants. A locus spans the candidate variants: the panel variants in LD with an
    independent variant that have p < 0.05 or no result. r² is the squared genotype correlation.

    Parameters
    ----------
    sumstats
        GWAS summary statistics.
    ld
        LD reference panel of the same ancestry as the GWAS. The result has the panel's positions.
    p
        Maximum p-value of a significant variant.
    r2
        Significant variants are independent if their r² is below this threshold.
    lead_r2
        Independent variants are separate lead variants if their r² is below this threshold, which
        may not exceed `r2`.
    kb
        Maximum distance at which LD is computed, in kilobases.
    merge_kb
        Lead variants share a locus if their candidates are closer than this, in kilobases.
    exclude_mhc
        Whether to exclude the major histocompatibility complex (chromosome 6, 25 to 35 Mb).
    replication
        Summary statistics of a replication GWAS. A lead variant replicates if it has p < 0.05 and
        the same direction of effect.

    Returns
    -------
    LociResult
        The loci, and their lead, independent and candidate variants.

    References
    ----------
    - Watanabe K, Taskesen E, van Bochoven A, Posthuma D (2017). Functional mapping and annotation
      of genetic associations with FUMA. Nature Communications 8, 1826.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> gwas = mm.genetics.gwas(genotypes, pheno=mm.read_phenotypes(biobank.pheno))
    >>> result = mm.genetics.loci(gwas.sumstats("mood"), ld=genotypes)
    >>> result.loci["top_snp"].to_list()
    ['rs319665123', 'rs187350171', 'rs401325416']
    """
    check_sumstats(sumstats)
    if replication is not None:
        check_sumstats(replication, "replication")
    check_genotypes(ld)
    options = validate_clump_options(ld, p, r2, kb)
    check_range("lead_r2", lead_r2, 0, r2)
    check_range("merge_kb", merge_kb, 0, 1_000_000)

    significant, row_filter = read_significant_variants(sumstats, p)
    independent = _find_independent_variants(
        significant, row_filter, sumstats, ld, r2, kb, exclude_mhc
    )
    clumped = assign_leads(independent, ld, lead_r2, kb, phased=False)
    clumped = clumped.with_columns(lead=pl.coalesce("lead", "snp"))
    candidate_pairs = _find_candidate_pairs(clumped, sumstats, ld, r2, kb)
    if exclude_mhc:
        candidate_pairs = candidate_pairs.filter(~is_in_regions(MHC))
    locus_by_lead = _assign_loci(candidate_pairs, merge_kb)

    independent_table = (
        clumped.with_columns(rsid="snp", chrom="chrom_y", pos="pos_y")
        .join(locus_by_lead, "lead")
        .sort(get_genome_sort_keys())
        .select("locus", "rsid", *_OUTPUT_COLUMNS, "lead")
    )
    candidate_pairs = candidate_pairs.join(locus_by_lead, "lead").sort(_DESCENDING_R2, "rank")
    candidates = _tabulate_candidates(candidate_pairs, ld)
    loci_table = _tabulate_loci(independent_table, candidates)

    replication_table = None
    input_files = [sumstats.get_source()]
    if replication is not None:
        replication_table, warnings = _test_replication(candidate_pairs, sumstats, replication)
        row_filter.warnings += warnings
        replicated = replication_table.group_by("locus").agg(pl.col("replicated").max())
        loci_table = loci_table.join(replicated, "locus", "left", maintain_order="left")
        input_files.append(replication.get_source())

    options |= {"lead_r2": lead_r2, "merge_kb": merge_kb, "exclude_mhc": exclude_mhc}
    options |= sumstats.description.recorded_options
    options["replication"] = None if replication is None else replication.name
    sources = (*filter(None, input_files), *ld.sources)
    provenance = Provenance(
        "genetics loci", options, DEFAULT_SEED, sources, tuple(row_filter.warnings)
    )
    provenance.emit_warnings()
    return LociResult(
        provenance,
        trait=sumstats.name,
        loci=loci_table,
        independent=independent_table,
        candidates=candidates,
        replication=replication_table,
        dropped=row_filter.list_excluded(independent),
        counts=row_filter.tabulate_counts(len(independent), "an independent significant variant"),
    )


def _find_independent_variants(
    significant: pl.DataFrame,
    row_filter: SumstatsFilter,
    sumstats: Sumstats,
    panel: Genotypes,
    r2: float,
    kb: float,
    exclude_mhc: bool,
) -> pl.DataFrame:
    """Clump the `significant` variants at `r2`, and record the excluded ones in `row_filter`."""
    table, matches = match_to_panel(significant, sumstats, panel, "same-strand")
    absent = table.filter(~pl.col("present"))
    present = table.with_row_index("rank").filter("present")
    row_filter.warnings += [*matches.warnings, *format_absent_warnings(absent, len(table))]
    row_filter.exclude(absent, pl.col("cause"), pl.col("reason"))
    if exclude_mhc:
        is_in_mhc = get_panel_columns(present).select(is_in_regions(MHC)).to_series()
        cause = pl.when(is_in_mhc).then(pl.lit("the variant is in the MHC"))
        present = row_filter.exclude(present, cause)
        if present.is_empty():
            raise InputError(f"{sumstats.source_name}: every significant variant is in the MHC.")
        absent = absent.filter(~is_in_regions(MHC))
    isolated = _find_isolated_variants(absent, present, kb)
    if len(isolated):
        row_filter.warnings.append(
            f"Loci may be missing: {len(isolated):,} significant variants, such as "
            f"{isolated['snp'][0]}, are absent from the LD panel and far from every significant "
            "variant in it. Use a denser panel."
        )
    clumped = assign_leads(present, panel, r2, kb, phased=False)
    return exclude_clumped_variants(clumped, row_filter).drop("claimed")


def _find_isolated_variants(absent: pl.DataFrame, present: pl.DataFrame, kb: float) -> pl.DataFrame:
    """Return the `absent` variants on the panel's chromosomes with none `present` within `kb`."""
    neighbours = present.select("chrom", "pos", has_neighbour=True).drop_nulls().sort("pos")
    return (
        absent.drop_nulls(["chrom", "pos"])
        .filter(~pl.col("is_chromosome_absent"))
        .sort("pos")
        .join_asof(
            neighbours,
            on="pos",
            by="chrom",
            strategy="nearest",
            tolerance=int(kb * 1000),
            check_sortedness=False,
        )
        .filter(pl.col("has_neighbour").is_null())
    )


def _find_candidate_pairs(
    independent: pl.DataFrame, sumstats: Sumstats, panel: Genotypes, r2: float, kb: float
) -> pl.DataFrame:
    """Return a row for each `independent` variant and each of its candidates, including itself."""
    panel_variants = get_panel_columns(independent)
    self_pairs = panel_variants.with_columns(
        eaf=independent["eaf_y"], row=pl.int_range(pl.len()), r=1.0, distance=pl.lit(0, pl.Int64)
    )
    pairs = pl.concat([self_pairs, find_ld_proxies(panel, panel_variants, r2, kb, phased=False)])
    tagged = independent[pairs["row"]].select("lead", "rank", independent="snp")
    pairs = pairs.drop("row").hstack(tagged).with_columns(r2=pl.col("r") ** 2)
    effects, _ = _fetch_aligned_effects(pairs, sumstats)
    is_candidate = (
        pl.col("neg_log10_p").is_null() | is_significant(NOMINAL_P) | (pl.col("distance") == 0)
    )
    return pairs.hstack(effects).filter(is_candidate)


def _fetch_aligned_effects(
    variants: pl.DataFrame, sumstats: Sumstats
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Return `beta`, `se`, `z` and `neg_log10_p` for the panel's `variants`, and any warnings."""
    rows, _ = sumstats.fetch_rows(VariantQuery.from_tables(variants))
    table_info = (
        TableInfo(PANEL_LABEL, None),
        TableInfo(sumstats.source_name, sumstats.description.build),
    )
    matches = match_variants(variants.select(*VARIANT_SCHEMA, "eaf"), rows, table_info, "frequency")
    is_aligned = pl.col("cause").is_null() & (pl.col("sign") != 0)
    effects = matches.table.with_columns(flip_effect_allele(pl.col("sign"), "_y")).select(
        *(pl.when(is_aligned).then(f"{name}_y").alias(name) for name in ("beta", "se", "z")),
        neg_log10_p=pl.when("present").then("neg_log10_p_y"),
    )
    return effects, matches.warnings


def _assign_loci(candidate_pairs: pl.DataFrame, merge_kb: float) -> pl.DataFrame:
    """Merge nearby LD blocks, and return each `lead` with its `locus` number in genomic order."""
    ld_blocks = candidate_pairs.group_by("lead", "chrom").agg(
        start=pl.min("pos"), end=pl.max("pos")
    )
    distance = pl.col("start") - pl.col("end").cum_max().shift().over("chrom")
    starts_locus = ((distance >= merge_kb * 1000) & (distance > 0)).fill_null(True)
    return ld_blocks.sort(get_chromosome_sort_key(), "start", "end").select(
        "lead", locus=starts_locus.cum_sum().cast(pl.Int64)
    )


def _tabulate_candidates(candidate_pairs: pl.DataFrame, panel: Genotypes) -> pl.DataFrame:
    """Return `LociResult.candidates`: the first row of each variant in `candidate_pairs`."""
    build = infer_panel_builds(panel).build
    return (
        candidate_pairs.unique(["part", "index", "allele"], keep="first")
        .sort(get_genome_sort_keys())
        .select(
            "locus",
            format_variant_label().alias("rsid"),
            *_OUTPUT_COLUMNS,
            "independent",
            "r2",
            build=pl.lit(None if build is None else build.name, pl.String),
        )
    )


def _tabulate_loci(independent: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return `LociResult.loci`, without the replication status."""
    intervals = candidates.group_by("locus").agg(
        pl.first("chrom"), start=pl.min("pos"), end=pl.max("pos"), n_candidates=pl.len()
    )
    top_variants = (
        independent.sort("neg_log10_p", descending=True, maintain_order=True)
        .group_by("locus")
        .agg(
            top_snp=pl.first("rsid"),
            neg_log10_p=pl.first("neg_log10_p"),
            n_leads=pl.col("lead").n_unique(),
            n_independent=pl.len(),
        )
    )
    table = intervals.join(top_variants, "locus").sort("locus").cast({pl.UInt32: pl.Int64})
    return table.select(pl.exclude("n_candidates"), "n_candidates")


def _test_replication(
    candidate_pairs: pl.DataFrame, discovery: Sumstats, replication: Sumstats
) -> tuple[pl.DataFrame, list[str]]:
    """Test each lead variant, or else its best proxy in both GWAS; also return any warnings."""
    lead_proxies = candidate_pairs.filter(pl.col("independent") == pl.col("lead"))
    lead_proxies = lead_proxies.sort(_DESCENDING_R2, "distance", "pos")
    effects, matching_warnings = _fetch_aligned_effects(lead_proxies, replication)
    is_concordant = pl.col("z") * pl.col("replication_z") > 0
    is_nominally_significant = pl.col("replication_neg_log10_p") > -np.log10(NOMINAL_P)
    tested = (
        lead_proxies.hstack(effects.rename(lambda name: f"replication_{name}"))
        .drop_nulls(["z", "replication_z"])
        .unique("lead", keep="first")
        .select(
            "lead",
            format_variant_label().alias("tested"),
            "r2",
            "effect_allele",
            "other_allele",
            "beta",
            "se",
            "replication_beta",
            "replication_se",
            replication_p=10 ** -pl.col("replication_neg_log10_p"),
            same_direction=is_concordant,
            replicated=is_concordant & is_nominally_significant,
        )
    )
    leads = lead_proxies.unique("lead", keep="first").sort(get_genome_sort_keys())
    warnings = list(matching_warnings)
    if n_untested := len(leads) - len(tested):
        warnings.append(
            f"Of the {len(leads):,} lead variants, {n_untested:,} could not be tested for "
            f"replication: neither they nor a proxy have a valid effect in both {discovery.name} "
            f"and {replication.name}."
        )
    table = leads.select("locus", "lead").join(tested, "lead", "left", maintain_order="left")
    return table, warnings
