"""Exact tests on counts, and adjustment of p-values for multiple testing."""

import numpy as np
from scipy.special import gammaln

from multimorb.base.arrays import FloatArray, IntArray


def compute_fisher_exact_p(a: int, b: int, c: int, d: int) -> float:
    """Return the two-sided p-value of Fisher's exact test on the table [[a, b], [c, d]].

    It sums the tables with the same margins that are no more probable than the observed one.
    """
    row_total = a + b
    column_total = a + c
    support = np.arange(max(0, a - d), min(row_total, column_total) + 1)
    cells = (support, row_total - support, column_total - support, d - a + support)
    log_weights = -sum(gammaln(cell + 1) for cell in cells)
    weights = np.exp(log_weights - np.max(log_weights))
    is_extreme = weights <= weights[a - support[0]] * (1 + 1e-7)
    return float(weights[is_extreme].sum() / weights.sum())


def adjust_benjamini_hochberg(p: FloatArray) -> FloatArray:
    """Return p-values adjusted for the false discovery rate. NaN is not counted, and stays NaN."""
    n_tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(-p)[:n_tests]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(p[order] * n_tests / np.arange(n_tests, 0, -1))
    return adjusted


def adjust_holm_neg_log10(neg_log10_p: FloatArray) -> FloatArray:
    """Return Holm-adjusted p-values. Input and output are -log10 p, so that none underflows."""
    order = np.argsort(-neg_log10_p)
    bonferroni = neg_log10_p[order] - np.log10(np.arange(len(order), 0, -1))
    adjusted = np.empty(len(neg_log10_p))
    adjusted[order] = np.maximum(np.minimum.accumulate(bonferroni), 0)
    return adjusted


def adjust_holm(p: FloatArray) -> FloatArray:
    """Return p-values adjusted for the family-wise error rate by Holm's method."""
    with np.errstate(divide="ignore"):
        return 10 ** -adjust_holm_neg_log10(-np.log10(p))


def compute_hypergeometric_tails(
    population_size: int, set_sizes: IntArray, n_drawn: int
) -> FloatArray:
    """Return P(overlap >= k), with a row for each of `set_sizes` and a column for k = 0, 1, ...

    The overlap is that of a set with `n_drawn` items drawn without replacement from the population.
    """
    distinct_sizes, inverse = np.unique(set_sizes, return_inverse=True)
    overlap = np.arange(min(n_drawn, distinct_sizes[-1]) + 1)
    size = distinct_sizes[:, None]
    cells = (overlap, size - overlap, n_drawn - overlap, population_size - size - n_drawn + overlap)
    log_weights = -sum(gammaln(np.maximum(cell + 1.0, 0)) for cell in cells)
    weights = np.exp(log_weights - np.max(log_weights, axis=1, keepdims=True))
    tails = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    return (tails / tails[:, :1])[inverse]
