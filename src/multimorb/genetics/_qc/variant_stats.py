"""Per-variant QC statistics and per-sample missing-call counts, in one pass over the genotypes."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.genotypes import Genotypes
from multimorb.genetics._ld.haplotypes import get_founder_mask
from multimorb.genetics.filters import SampleFilter, compute_imputation_r2, is_rare
from multimorb.genetics.genotype_blocks import (
    DosageSums,
    GenotypeBlock,
    HardCallBlock,
    SampleMask,
    iter_blocks,
    split_into_tasks,
)
from multimorb.genetics.ploidy import CHROMOSOME_TYPE, DIPLOID, Ploidy, compute_allele_frequency

#: The columns that `VariantStatistics.run` adds, besides `reason`.
STATISTIC_COLUMNS = ("eaf", "missing", "info", "hwe_p")
#: Keeps a missing rate that equals its threshold from exceeding it by rounding.
MISSING_RATE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class VariantThresholds:
    """The minimum minor allele frequency and imputation r², and the maximum missing rate."""

    min_maf: float = 0
    min_info: float = 0
    max_missing: float = 1

    def list_reasons(self) -> list[str]:
        """Return the exclusion reasons, in the order in which the thresholds are applied."""
        return [
            f"missingness per variant above {100 * self.max_missing:g}%",
            f"minor allele frequency under {self.min_maf:g}",
            f"imputation quality under {self.min_info:g}",
        ]

    def classify_variants(self, eaf: FloatArray, missing: FloatArray, info: FloatArray) -> IntArray:
        """Return 0 for a passing variant, or else its position in `list_reasons`, from 1."""
        failures = [
            missing > self.max_missing + MISSING_RATE_TOLERANCE,
            is_rare(eaf, self.min_maf),
            info < self.min_info,
        ]
        return np.select(failures, [1, 2, 3])


@dataclass(frozen=True, eq=False)
class _SampleGroups:
    """The included samples by ploidy, and the founders among them for the Hardy-Weinberg test."""

    diploid: SampleMask
    haploid: SampleMask
    hwe_diploid: SampleMask
    hwe_haploid: SampleMask

    @classmethod
    def from_filter(cls, sample_filter: SampleFilter, fileset: int, chromosome_type: str) -> Self:
        samples = sample_filter.samples
        ploidy = Ploidy.from_samples(samples, chromosome_type)
        is_tested = get_founder_mask(samples)
        if chromosome_type == "X":
            is_tested = is_tested & (samples["male"] | samples["female"]).to_numpy()
        elif chromosome_type != DIPLOID:
            is_tested = np.zeros_like(is_tested)
        diploid = ploidy.diploid & sample_filter.is_included
        haploid = ploidy.haploid & sample_filter.is_included
        return cls(
            diploid=sample_filter.get_fileset_mask(fileset, diploid),
            haploid=sample_filter.get_fileset_mask(fileset, haploid),
            hwe_diploid=sample_filter.get_fileset_mask(fileset, diploid & is_tested),
            hwe_haploid=sample_filter.get_fileset_mask(fileset, haploid & is_tested),
        )


class _BlockStatistics(NamedTuple):
    """The (V,) `STATISTIC_COLUMNS` of a block, and the codes of `classify_variants`."""

    eaf: FloatArray
    missing: FloatArray
    info: FloatArray
    hwe_p: FloatArray
    reason_codes: IntArray


@dataclass(frozen=True, eq=False)
class VariantStatistics:
    """A pass that computes the QC statistics of variants among the included samples.

    Attributes
    ----------
    genotypes
        The genotypes to read.
    thresholds
        The thresholds that give each variant its exclusion reason.
    basic_only
        Whether to compute only `eaf` and `missing`, from hard calls.
    count_missing_at
        Whether to count each sample's missing calls at the passing variants, at the failing
        variants, or at none.
    """

    genotypes: Genotypes
    thresholds: VariantThresholds
    basic_only: bool = False
    count_missing_at: Literal["passing", "failing"] | None = None

    def run(
        self, sample_filter: SampleFilter, variants: pl.DataFrame, executor: Executor
    ) -> tuple[pl.DataFrame, FloatArray]:
        """Return `variants` with `STATISTIC_COLUMNS` and `reason`, and (N,) missing-call counts."""
        typed_variants = variants.with_columns(CHROMOSOME_TYPE)
        groups_by_key: dict[tuple[int, str], _SampleGroups] = {}
        tasks = []
        for chunk in split_into_tasks(self.genotypes, typed_variants, "chromosome_type"):
            fileset, chromosome_type = chunk.select("part", "chromosome_type").row(0)
            key = (sample_filter.layout_by_fileset[fileset], chromosome_type)
            if key not in groups_by_key:
                groups_by_key[key] = _SampleGroups.from_filter(
                    sample_filter, fileset, chromosome_type
                )
            tasks.append((chunk, groups_by_key[key]))

        tables = []
        missing_counts = np.zeros(len(sample_filter.samples))
        with progress.track_task("Counting alleles", len(tasks)) as advance:
            for table, task_counts in executor.map(self._run_task, tasks):
                tables.append(table)
                missing_counts += sample_filter.from_fileset_order(table["part"][0], task_counts)
                advance()
        return pl.concat(tables, rechunk=True).drop("chromosome_type"), missing_counts

    def _run_task(
        self, task: tuple[pl.DataFrame, _SampleGroups]
    ) -> tuple[pl.DataFrame, FloatArray]:
        """Process variants of one fileset; the missing-call counts are in its sample order."""
        variants, groups = task
        has_chromosome = groups.diploid.mask | groups.haploid.mask
        missing_counts = np.zeros(len(has_chromosome))
        block_statistics = []
        for _, block in iter_blocks(self.genotypes, variants, use_dosages=not self.basic_only):
            statistics = self._compute_block_statistics(block, groups)
            block_statistics.append(statistics)
            if self.count_missing_at is None:
                continue
            is_passing = statistics.reason_codes == 0
            is_selected = is_passing if self.count_missing_at == "passing" else ~is_passing
            rows = np.flatnonzero(is_selected & (statistics.missing > 0))
            if len(rows):
                missing_counts += np.where(has_chromosome, block.count_missing_by_sample(rows), 0)

        combined = _BlockStatistics(*map(np.concatenate, zip(*block_statistics, strict=True)))
        columns = [
            pl.Series(name, getattr(combined, name), nan_to_null=True) for name in STATISTIC_COLUMNS
        ]
        reasons = pl.Series("reason", [None, *self.thresholds.list_reasons()], pl.String)
        table = variants.with_columns(*columns, reasons.gather(combined.reason_codes))
        return table, missing_counts

    def _compute_block_statistics(
        self, block: GenotypeBlock, groups: _SampleGroups
    ) -> _BlockStatistics:
        diploid = _compute_group_sums(block, groups.diploid)
        haploid = _compute_group_sums(block, groups.haploid)
        n_samples = len(groups.diploid.indices) + len(groups.haploid.indices)
        eaf = compute_allele_frequency(diploid, haploid)
        missing = 1 - (diploid.n + haploid.n) / max(1, n_samples)
        info = compute_imputation_r2(diploid, haploid)
        hwe_p = np.full(len(block), np.nan)
        if not self.basic_only and len(groups.hwe_diploid.indices):
            hwe_p = _compute_hwe_p(block.hard_calls, groups)
        reason_codes = self.thresholds.classify_variants(eaf, missing, info)
        return _BlockStatistics(eaf, missing, info, hwe_p, reason_codes)


def _compute_group_sums(block: GenotypeBlock, samples: SampleMask) -> DosageSums:
    """Return the sums over `samples`, without reading `block` if there are none."""
    if not len(samples.indices):
        return DosageSums(*np.zeros((3, len(block))))
    return block.compute_sums(samples)


def _compute_hwe_p(calls: HardCallBlock, groups: _SampleGroups) -> FloatArray:
    """Return exact Hardy-Weinberg p-values. A heterozygous haploid call counts as missing."""
    from multimorb.numerics.hardy_weinberg import compute_hwe_p  # Numba is slow to import.

    diploid_counts = _count_by_dosage(calls, groups.hwe_diploid)
    if not len(groups.hwe_haploid.indices):
        return compute_hwe_p(*diploid_counts)

    from multimorb.numerics.hardy_weinberg_x import compute_x_hwe_p

    haploid_counts = _count_by_dosage(calls, groups.hwe_haploid)[::2]
    return compute_x_hwe_p(diploid_counts, haploid_counts)


def _count_by_dosage(calls: HardCallBlock, samples: SampleMask) -> IntArray:
    """Return the (3, V) numbers of `samples` with 0, 1 and 2 effect alleles."""
    counts = calls.count_genotypes(samples)
    n_called = len(samples.indices) - counts.missing
    n_non_carriers = n_called - counts.heterozygous - counts.homozygous
    return np.vstack([n_non_carriers, counts.heterozygous, counts.homozygous])
