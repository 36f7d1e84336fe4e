"""The exact test of Hardy-Weinberg equilibrium on chromosome X (Graffelman and Weir 2016).

Given the total allele counts, an outcome is the number of males with the allele and the number of
heterozygous females. The p-value sums the outcomes that are no more probable than the observed one.
"""

import math

import numpy as np
from scipy.special import gammaln

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import nrt_free_helper, nrt_free_kernel

_TIE_TOLERANCE = 1e-7  # The rounding error of log factorials is about 1e-9 at a million samples.
_MIN_LOG_PROBABILITY = -800.0
_MIN_LOG_RATIO = -25.0
_RELATIVE_TOLERANCE = 1e-11


def compute_x_hwe_p(female_counts: IntArray, male_counts: IntArray) -> FloatArray:
    """Return two-sided p-values from (3, V) `female_counts` and (2, V) `male_counts`.

    Row i of each holds the number of samples with i copies of an allele.
    """
    counts = np.vstack([female_counts, male_counts]).astype(np.int64, order="C")
    log_factorials = gammaln(np.arange(2 * counts.sum(axis=0).max(initial=0) + 1) + 1.0)
    p = np.empty(counts.shape[1])
    _compute_p_values(counts, log_factorials, p)
    return p


@nrt_free_helper
def _compute_log_binomial(log_factorials: FloatArray, n: int, k: int) -> float:
    return log_factorials[n] - log_factorials[k] - log_factorials[n - k]


@nrt_free_helper
def _compute_log_arrangements(
    log_factorials: FloatArray, n_females: int, n_alleles: int, n_homozygous: int
) -> float:
    """Return the log number of ways in which `n_alleles` in females give `n_homozygous`."""
    n_heterozygous = n_alleles - 2 * n_homozygous
    n_other = n_females - n_homozygous - n_heterozygous
    denominator = (
        log_factorials[n_homozygous] + log_factorials[n_heterozygous] + log_factorials[n_other]
    )
    return log_factorials[n_females] - denominator + n_heterozygous * math.log(2.0)


@nrt_free_helper
def _sum_female_tails(
    log_factorials: FloatArray, n_females: int, n_alleles: int, threshold: float
) -> float:
    """Sum the female outcomes whose log arrangements are at most `threshold`, relative to it."""
    lowest = max(0, n_alleles - n_females)
    highest = n_alleles // 2
    mode = min(highest, max(lowest, (n_alleles + 1) * (n_alleles + 2) // (4 * n_females + 6)))
    limit = threshold + _TIE_TOLERANCE
    if _compute_log_arrangements(log_factorials, n_females, n_alleles, mode) <= limit:
        return math.exp(_compute_log_binomial(log_factorials, 2 * n_females, n_alleles) - threshold)
    total = 0.0
    for step in (-1, 1):
        inner = mode
        outer = highest + 1 if step > 0 else lowest - 1
        while abs(outer - inner) > 1:  # Bisect for the first outcome of the tail.
            middle = (inner + outer) // 2
            if _compute_log_arrangements(log_factorials, n_females, n_alleles, middle) <= limit:
                outer = middle
            else:
                inner = middle
        if not lowest <= outer <= highest:
            continue
        term = math.exp(
            _compute_log_arrangements(log_factorials, n_females, n_alleles, outer) - threshold
        )
        n_hom_alt = float(outer)
        n_het = n_alleles - 2 * n_hom_alt
        n_hom_ref = n_females - n_het - n_hom_alt
        while term > _RELATIVE_TOLERANCE * total:
            total += term
            if step > 0:
                term *= n_het * (n_het - 1) / (4 * (n_hom_ref + 1) * (n_hom_alt + 1))
            else:
                term *= 4 * n_hom_ref * n_hom_alt / ((n_het + 1) * (n_het + 2))
            n_hom_ref += step
            n_het -= 2 * step
            n_hom_alt += step
    return total


@nrt_free_kernel
def _compute_p_values(counts: IntArray, log_factorials: FloatArray, p: FloatArray) -> None:
    for variant in range(len(p)):
        n_females = counts[0, variant] + counts[1, variant] + counts[2, variant]
        n_males = counts[3, variant] + counts[4, variant]
        n_chromosomes = 2 * n_females + n_males
        n_alleles = counts[1, variant] + 2 * counts[2, variant] + counts[4, variant]
        observed = _compute_log_binomial(log_factorials, n_males, counts[4, variant])
        observed += _compute_log_arrangements(
            log_factorials, n_females, n_alleles - counts[4, variant], counts[2, variant]
        )
        log_probability = observed - _compute_log_binomial(log_factorials, n_chromosomes, n_alleles)
        if log_probability < _MIN_LOG_PROBABILITY:
            p[variant] = 0.0
            continue
        mode = (n_males + 1) * (n_alleles + 1) // (n_chromosomes + 2)
        total = 0.0
        for step in (-1, 1):
            n_carriers = mode + max(step, 0)
            while max(0, n_alleles - 2 * n_females) <= n_carriers <= min(n_males, n_alleles):
                threshold = observed - _compute_log_binomial(log_factorials, n_males, n_carriers)
                female_alleles = n_alleles - n_carriers
                if (
                    _compute_log_binomial(log_factorials, 2 * n_females, female_alleles)
                    < threshold + _MIN_LOG_RATIO
                ):
                    break
                total += _sum_female_tails(log_factorials, n_females, female_alleles, threshold)
                n_carriers += step
        p[variant] = min(1.0, math.exp(log_probability + math.log(total)))
