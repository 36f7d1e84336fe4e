"""Variant and sample quality control (QC), with the filters in the order of Gezsi et al. (2024)."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Real
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.genotypes import Genotypes
from multimorb.data.samples import People
from multimorb.data.variants import Variants
from multimorb.genetics._ld.pruning import LdPruner
from multimorb.genetics._qc.variant_stats import (
    MISSING_RATE_TOLERANCE,
    STATISTIC_COLUMNS,
    VariantStatistics,
    VariantThresholds,
)
from multimorb.genetics.filters import AUTOSOMES, SampleFilter, VariantFilter, collect_input_files
from multimorb.genetics.genotype_blocks import (
    HardCallBlock,
    SparseMissingness,
    split_into_tasks,
)
from multimorb.genetics.ploidy import CHROMOSOME_TYPE, Ploidy

#: The heterozygosity filter requires this many LD-pruned variants.
MIN_PRUNED_VARIANTS = 100
#: The column of `QcResult.variants` that holds each variant's row index.
_ROW_INDEX = "turn"
_IS_PASSING = pl.col("reason").is_null()


@dataclass(frozen=True, repr=False, eq=False)
class QcResult(Result):
    """The QC statistics and status of each variant and sample, from `genetics.qc`.

    Attributes
    ----------
    variants
        Each variant's effect allele frequency `eaf`, `missing` rate, imputation r² `info` and
        Hardy-Weinberg `hwe_p`, as last computed; its exclusion `reason`, or null; and whether it is
        in the LD-`pruned` set.
    people
        Each sample's `missing` rate, inbreeding coefficient `f`, and exclusion `reason`, or null.
    variant_counts
        Number of variants for each exclusion reason, then the number that pass.
    people_counts
        Number of samples for each exclusion reason, then the number that pass.
    """

    variants: pl.DataFrame
    people: pl.DataFrame
    variant_counts: pl.DataFrame
    people_counts: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {"fate": ColumnFormat("Status")}

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return each table attribute, and the lists `keep`, `extract` and `pruned`."""
        id_columns = [
            pl.col("name").alias("id"),
            pl.col("chrom", "pos", "effect_allele", "other_allele"),
        ]
        return {
            "keep": self.people.filter(_IS_PASSING).select("FID", "IID"),
            "extract": self.variants.filter(_IS_PASSING).select(id_columns),
            "pruned": self.variants.filter("pruned").select(id_columns),
            "variants": self.variants.select(*id_columns, *STATISTIC_COLUMNS, "pruned", "reason"),
            "people": self.people,
            "variant_counts": self.variant_counts,
            "people_counts": self.people_counts,
        }

    def get_main_table(self) -> pl.DataFrame:
        """Return the numbers of variants and of samples by exclusion reason."""
        return pl.concat([self.variant_counts, self.people_counts], how="diagonal")

    def format_summary_line(self) -> str:
        """Return the numbers of variants and samples that pass."""
        variant_counts = self.variant_counts["n_variants"]
        sample_counts = self.people_counts["n_people"]
        return (
            f"{variant_counts[-1]:,} of {variant_counts.sum():,} variants and "
            f"{sample_counts[-1]:,} of {sample_counts.sum():,} people pass"
        )


def qc(
    genotypes: Genotypes,
    *,
    maf: float = 0.01,
    info: float = 0.9,
    missing: float | Sequence[float] = (0.1, 0.05, 0.01),
    hwe: float = 1e-5,
    heterozygosity: float = 3,
    snps_only: bool = False,
    r2: float = 0.2,
    window: int = 50,
    step: int = 5,
    keep: People | None = None,
    remove: People | None = None,
    extract: Variants | None = None,
    exclude: Variants | None = None,
    paper: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
) -> QcResult:
    """Apply quality control to the variants and samples of a cohort of one ancestry.

    The filters are allele frequency, imputation quality and missingness; Hardy-Weinberg
    equilibrium; and heterozygosity at LD-pruned autosomal variants. Relatedness, sex and ancestry
    are not checked, and the genotype files are not modified.

    Parameters
    ----------
    genotypes
        Genotypes of the cohort.
    maf
        Minimum minor allele frequency.
    info
        Minimum imputation quality (MaCH r²). It applies only to dosages.
    missing
        Maximum proportion of missing calls. Each value is one round, which filters the variants and
        then the samples.
    hwe
        Minimum p-value of the exact test of Hardy-Weinberg equilibrium among founders.
    heterozygosity
        Maximum distance of a sample's heterozygosity from the mean, in standard deviations. 0
        disables the filter.
    snps_only
        Whether to exclude indels and multi-allelic sites.
    r2
        Maximum r² between the variants that LD pruning retains.
    window
        Size of the LD pruning window, in variants.
    step
        Step of the LD pruning window, in variants.
    keep
        The only samples to include, from `read_people`. By default, all.
    remove
        Samples to exclude, from `read_people`.
    extract
        The only variants to include, from `read_variants`. By default, all.
    exclude
        Variants to exclude, from `read_variants`.
    paper
        Whether to follow Gezsi et al. (2024), which implies `snps_only`.
    threads
        Number of threads. By default, the number of available CPUs.
    executor
        Executor for the parallel tasks, such as one from `scheduler`. By default, a thread pool.

    Returns
    -------
    QcResult
        The statistics and the exclusion reason of each variant and sample.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.
    - Wigginton JE, Cutler DJ, Abecasis GR (2005). A note on exact tests of Hardy-Weinberg
      equilibrium. American Journal of Human Genetics 76, 887–893.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> mm.genetics.qc(genotypes, missing=0.05).format_summary_line()
    '1,000 of 1,000 variants and 997 of 1,000 people pass'
    """
    missing_thresholds = [float(missing)] if isinstance(missing, Real) else list(missing)  # type: ignore[arg-type]
    check_range("maf", maf, 0, 0.5)
    check_range("info", info, 0, 1)
    check_range("hwe", hwe, 0, 1)
    for threshold in missing_thresholds:
        check_range("missing", threshold, 0, 1)
    check_range("heterozygosity", heterozygosity, 0, 1000)
    pruner = LdPruner(r2, window, step)
    snps_only = snps_only or paper
    sample_filter = SampleFilter.from_genotypes(genotypes, keep, remove)
    variant_filter = VariantFilter(extract, exclude)

    with open_executor(threads, executor) as pool:
        pipeline = _QcPipeline(genotypes, sample_filter, variant_filter, pool)
        if snps_only:
            pipeline.exclude_variants(_classify_non_snps())
        pipeline.filter_missingness(VariantThresholds(maf, info), missing_thresholds or [1])
        hwe_reason = pl.lit(f"Hardy-Weinberg p under {hwe:g}")
        pipeline.exclude_variants(pl.when(pl.col("hwe_p") < hwe).then(hwe_reason))
        autosomal = pipeline.variants.filter(_IS_PASSING, pl.col("chrom").is_in(AUTOSOMES))
        pruned = autosomal.filter(pruner.prune_variants(genotypes, sample_filter, autosomal, pool))
        inbreeding = _compute_inbreeding(genotypes, sample_filter, pruned, pool)

    warnings = list(sample_filter.warnings)
    if heterozygosity and len(pruned) < MIN_PRUNED_VARIANTS:
        warnings.append(
            f"The heterozygosity filter was skipped: it requires {MIN_PRUNED_VARIANTS} variants "
            f"after LD pruning, and only {len(pruned)} remain."
        )
    elif heterozygosity:
        deviations = abs(inbreeding - np.nanmean(inbreeding))
        is_outlier = deviations > heterozygosity * np.nanstd(inbreeding)
        reason = f"heterozygosity over {heterozygosity:g} SD from the mean"
        sample_filter.exclude(is_outlier, reason)

    options = {
        "maf": maf,
        "info": info,
        "missing": missing_thresholds,
        "hwe": hwe,
        **asdict(pruner),
        "heterozygosity": heterozygosity,
        "snps_only": snps_only,
        "paper": paper,
    }
    sources = collect_input_files(genotypes, keep, remove, extract, exclude)
    provenance = Provenance("genetics qc", options, DEFAULT_SEED, sources, tuple(warnings))
    provenance.emit_warnings()

    is_pruned = pl.col(_ROW_INDEX).is_in(pruned[_ROW_INDEX].implode())
    return QcResult(
        provenance,
        variants=pipeline.variants.with_columns(pruned=is_pruned),
        people=sample_filter.get_plink_ids().with_columns(
            pl.Series("missing", pipeline.sample_missing_rates, nan_to_null=True),
            pl.Series("f", inbreeding, nan_to_null=True),
            sample_filter.get_reasons(),
        ),
        variant_counts=variant_filter.exclusions.to_table(
            pipeline.n_passing_variants, "variants that pass", "n_variants"
        ),
        people_counts=sample_filter.exclusions.to_table(
            sample_filter.n_included, "people who pass", "n_people"
        ),
    )


class _QcPipeline:
    """The state of QC between filters.

    Attributes
    ----------
    variants
        Each variant, with its latest `STATISTIC_COLUMNS` and its exclusion `reason`, or null.
    sample_missing_rates : (N,)
        Each sample's latest proportion of missing calls, or NaN.
    """

    def __init__(
        self,
        genotypes: Genotypes,
        sample_filter: SampleFilter,
        variant_filter: VariantFilter,
        executor: Executor,
    ) -> None:
        self.genotypes = genotypes
        self.sample_filter = sample_filter
        self.variant_filter = variant_filter
        self.executor = executor
        variants = variant_filter.read_variants(genotypes).with_row_index(_ROW_INDEX)
        self.variants = variants.with_columns(
            *(pl.lit(None, pl.Float64).alias(name) for name in STATISTIC_COLUMNS),
            reason=pl.lit(None, pl.String),
        )
        self.sample_missing_rates = np.full(len(sample_filter.samples), np.nan)

    @property
    def n_passing_variants(self) -> int:
        """The number of variants with no exclusion reason."""
        return self.variants["reason"].null_count()

    def exclude_variants(self, reason: pl.Expr) -> None:
        """Exclude the passing variants for which `reason` is not null."""
        self._update_variants(self.variants.filter(_IS_PASSING).with_columns(reason=reason))

    def filter_missingness(
        self, thresholds: VariantThresholds, missing_thresholds: list[float]
    ) -> None:
        """For each of `missing_thresholds`, filter the variants and then the samples.

        The first round counts each sample's missing calls. Later rounds read only the variants that
        can fail, and subtract the missing calls at those that do.
        """
        n_excluded_samples = 0
        missing_counts = np.zeros(len(self.sample_missing_rates))
        for round_index, max_missing in enumerate(missing_thresholds):
            thresholds = replace(thresholds, max_missing=max_missing)
            if round_index == 0:
                scan = VariantStatistics(self.genotypes, thresholds, count_missing_at="passing")
                missing_counts += self._run_scan(scan)
            else:
                # A variant's missing rate changes only when samples are excluded.
                can_fail = pl.col("missing") > (0 if n_excluded_samples else max_missing)
                scan = VariantStatistics(self.genotypes, thresholds, count_missing_at="failing")
                missing_counts -= self._run_scan(scan, can_fail)
            rates = missing_counts / np.maximum(self._count_variants_by_sample(), 1)
            is_included = self.sample_filter.is_included
            self.sample_missing_rates = np.where(is_included, rates, self.sample_missing_rates)
            n_excluded_samples += self.sample_filter.exclude(
                self.sample_missing_rates > max_missing + MISSING_RATE_TOLERANCE,
                f"missingness per sample above {100 * max_missing:g}%",
            )
        if n_excluded_samples:
            self._run_scan(VariantStatistics(self.genotypes, thresholds))

    def _count_variants_by_sample(self) -> FloatArray:
        """Return the (N,) numbers of passing variants at which each sample can have a call."""
        sample_filter = self.sample_filter
        counts = np.zeros(len(sample_filter.samples))
        groups = self.variants.filter(_IS_PASSING).group_by("part", CHROMOSOME_TYPE).len()
        for fileset, chromosome_type, n_variants in groups.rows():
            layout = sample_filter.layout_by_fileset[fileset]
            is_in_fileset = sample_filter.rows_by_layout[layout] >= 0
            ploidy = Ploidy.from_samples(sample_filter.samples, chromosome_type)
            counts[is_in_fileset & ploidy.present] += n_variants
        return counts

    def _run_scan(self, scan: VariantStatistics, predicate: pl.Expr | bool = True) -> FloatArray:
        """Update the passing variants that satisfy `predicate`; return missing calls by sample."""
        variants = self.variants.filter(_IS_PASSING, predicate)
        if variants.is_empty():
            return np.zeros(len(self.sample_missing_rates))
        updates, missing_counts = scan.run(self.sample_filter, variants, self.executor)
        self._update_variants(updates)
        return missing_counts

    def _update_variants(self, updates: pl.DataFrame) -> None:
        """Store the statistics and reasons in `updates`, whose variants had all been passing."""
        self.variant_filter.exclusions.add_reasons(updates["reason"])
        self.variants = self.variants.with_columns(
            self.variants[name].scatter(updates[_ROW_INDEX], updates[name])
            for name in (*STATISTIC_COLUMNS, "reason")
        )
        self.variant_filter.check_any_remain(self.n_passing_variants)


def _classify_non_snps() -> pl.Expr:
    """Return the exclusion reason of a variant that is not a biallelic SNP, or null."""
    is_base = pl.col("effect_allele", "other_allele").is_in(list("ACGT")).fill_null(False)
    shares_position = pl.struct("chrom", "pos").is_duplicated() & (pl.col("pos") > 0)
    return (
        pl.when(shares_position)
        .then(pl.lit("multi-allelic"))
        .when(~pl.all_horizontal(is_base))
        .then(pl.lit("not a SNP"))
    )


def _compute_inbreeding(
    genotypes: Genotypes, sample_filter: SampleFilter, variants: pl.DataFrame, executor: Executor
) -> FloatArray:
    """Return each sample's F = 1 - observed / expected heterozygous calls; NaN if excluded."""
    tasks = split_into_tasks(genotypes, variants)
    task_counts = executor.map(partial(_count_heterozygous_calls, genotypes), tasks)
    totals = np.zeros((len(sample_filter.samples), 2))
    for task, counts in zip(tasks, task_counts, strict=True):
        totals += sample_filter.from_fileset_order(task["part"][0], counts)
    observed, expected = totals.T
    return 1 - observed / np.where(sample_filter.is_included & (expected > 1e-6), expected, np.nan)


def _count_heterozygous_calls(genotypes: Genotypes, variants: pl.DataFrame) -> FloatArray:
    """Return the (N, 2) observed and expected numbers of heterozygous calls in one fileset."""
    n_samples = len(genotypes.read_samples(variants["part"][0]))
    calls = HardCallBlock(genotypes.read_packed_calls(variants), n_samples)
    observed = calls.count_calls_by_sample(1, np.arange(len(variants)))
    heterozygosity = (2 * variants["eaf"] * (1 - variants["eaf"])).to_numpy()
    missingness = SparseMissingness.from_calls(calls)
    expected = heterozygosity.sum() - missingness.compute_weighted_sums(heterozygosity[:, None])
    return np.column_stack([observed, expected])
