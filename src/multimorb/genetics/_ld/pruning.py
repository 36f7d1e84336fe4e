"""LD pruning in a sliding window of variants, as by PLINK's `--indep-pairwise`."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray
from multimorb.base.parallel import map_with_progress
from multimorb.base.validation import check_range
from multimorb.data.genotypes import Genotypes
from multimorb.genetics._ld.haplotypes import LD_GROUP, HaplotypeMatrix
from multimorb.genetics.filters import SampleFilter

_MAX_CALLS_PER_CHUNK = 2**25


@dataclass(frozen=True)
class LdPruner:
    """The parameters of LD pruning.

    Attributes
    ----------
    r2
        Maximum squared genotype correlation between retained variants in one window.
    window
        Number of variants in a window.
    step
        Number of variants by which the window advances.
    """

    r2: float = 0.2
    window: int = 50
    step: int = 5

    def __post_init__(self) -> None:
        check_range("r2", self.r2, 0, 1)
        check_range("window", self.window, 2, 10_000, integer=True)
        check_range("step", self.step, 1, self.window, integer=True)

    def prune_variants(
        self,
        genotypes: Genotypes,
        sample_filter: SampleFilter,
        variants: pl.DataFrame,
        executor: Executor,
    ) -> BoolArray:
        """Return the mask of the `variants` to retain, which are never monomorphic.

        `variants` must have the column `eaf`, computed among the included samples.
        """
        sorted_variants = variants.with_row_index("row").sort("pos", maintain_order=True)
        groups = sorted_variants.partition_by(LD_GROUP)
        tasks = [
            (group, sample_filter.to_fileset_order(group["part"][0], sample_filter.is_included))
            for group in groups
        ]
        prune_chromosome = partial(self._prune_chromosome, genotypes)
        group_masks = map_with_progress(executor, prune_chromosome, tasks, "LD pruning")
        is_retained = np.zeros(len(variants), bool)
        for group, group_mask in zip(groups, group_masks, strict=True):
            is_retained[group["row"].to_numpy()] = group_mask
        return is_retained

    def _prune_chromosome(
        self, genotypes: Genotypes, task: tuple[pl.DataFrame, BoolArray]
    ) -> BoolArray:
        """Prune one chromosome in chunks that overlap by one window."""
        from multimorb.genetics._ld import _kernels as kernels  # Numba is slow to import.

        variants, sample_mask = task
        # Rounding makes ties in frequency independent of which allele is counted.
        maf = (0.5 - abs(variants["eaf"].to_numpy() - 0.5)).round(12)
        is_retained = maf > 0
        if self.r2 == 1:
            return is_retained
        n_compared = np.zeros(len(variants), np.int64)
        chunk_size = max(_MAX_CALLS_PER_CHUNK // len(sample_mask), 4 * self.window)
        stride = chunk_size // self.step * self.step
        window_starts = np.arange(0, stride, self.step)
        max_r2 = self.r2 * (1 + 1e-12)
        for start in range(0, len(variants), stride):
            rows = slice(start, start + stride + self.window)
            calls = HaplotypeMatrix.from_panel(genotypes, variants[rows], sample_mask=sample_mask)
            kernels.prune_windows(
                calls.bit_planes,
                kernels.compute_moments(calls.bit_planes, sample_mask.sum()),
                maf[rows],
                window_starts,
                self.window,
                max_r2,
                is_retained[rows],
                n_compared[rows],
            )
        return is_retained
