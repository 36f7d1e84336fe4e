"""Summary diagnostics of a GWAS, such as genomic inflation, computed in constant memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.associations import Associations
from multimorb.data.sumstats import is_significant
from multimorb.numerics.inference import MEDIAN_CHI2, compute_abs_z

GENOME_WIDE_P = 5e-8
#: The histogram of p-values has equal bins of log(1 - log₁₀ p), from 0 to 20.
_BIN_WIDTH = 0.001
_N_BINS = 20_000


@dataclass(frozen=True, eq=False)
class GwasDiagnostics:
    """The distribution of one trait's p-values, and counts of its variants.

    Attributes
    ----------
    histogram : (20,000,)
        Number of tested variants in each bin of log(1 - log₁₀ p).
    note_counts
        Number of variants with each `note`.
    n_significant
        Number of variants with a p-value of at most 5 × 10⁻⁸.
    ssf_violations
        Number of tested variants that GWAS-SSF cannot represent, by reason.
    """

    histogram: IntArray
    note_counts: Counter[str]
    n_significant: int
    ssf_violations: Counter[str]

    @classmethod
    def from_associations(cls, associations: Associations) -> Self:
        """Compute the diagnostics in one pass over `associations`."""
        histogram = np.zeros(_N_BINS, int)
        note_counts: Counter[str] = Counter()
        ssf_violations: Counter[str] = Counter()
        n_significant = 0
        for chunk in associations.iter_frames("neg_log10_p", "note", "ssf_violation"):
            tested = chunk.drop_nulls("neg_log10_p")
            scaled_values = np.log1p(tested["neg_log10_p"].to_numpy()) / _BIN_WIDTH
            bin_indices = np.minimum(scaled_values, _N_BINS - 1).astype(int)
            histogram += np.bincount(bin_indices, minlength=_N_BINS)
            note_counts.update(_count_values(chunk["note"]))
            ssf_violations.update(_count_values(tested["ssf_violation"]))
            n_significant += chunk.select(is_significant(GENOME_WIDE_P).sum()).item()
        return cls(histogram, note_counts, n_significant, ssf_violations)

    @property
    def n_tested(self) -> int:
        """The number of variants with a p-value."""
        return int(self.histogram.sum())

    @property
    def lambda_gc(self) -> float | None:
        """The genomic inflation factor: the median χ² over its null value; None with no tests."""
        if not self.n_tested:
            return None
        median_neg_log10_p = self.interpolate_neg_log10_p(np.array([self.n_tested / 2]))
        return float(compute_abs_z(median_neg_log10_p)[0] ** 2 / MEDIAN_CHI2)

    def interpolate_neg_log10_p(self, ranks: FloatArray) -> FloatArray:
        """Return -log₁₀ p at `ranks`, which run from 0 for the smallest p-value to `n_tested`."""
        occupied_bins = np.flatnonzero(self.histogram)[::-1]
        end_ranks = np.cumsum(self.histogram[occupied_bins])
        positions = np.minimum(np.searchsorted(end_ranks, ranks), len(end_ranks) - 1)
        bins = occupied_bins[positions]
        fractions = (end_ranks[positions] - ranks) / self.histogram[bins]
        return np.expm1(_BIN_WIDTH * (bins + fractions))


def _count_values(values: pl.Series) -> dict[str, int]:
    """Return the count of each non-null value, in sorted order."""
    return dict(values.drop_nulls().value_counts().sort(values.name).iter_rows())
