"""Medians and median absolute deviations along the last axis of an array."""

import numpy as np

from multimorb.base.arrays import FloatArray

_MAD_TO_SD = 1.4826


def compute_median(values: FloatArray) -> FloatArray:
    """Return the median. A full sort is faster than `np.median`, because NumPy vectorises it."""
    sorted_values = np.sort(values)
    count = values.shape[-1]
    return (sorted_values[..., (count - 1) // 2] + sorted_values[..., count // 2]) / 2


def compute_mad(values: FloatArray) -> FloatArray:
    """Return the median absolute deviation, scaled to estimate a normal standard deviation."""
    return _MAD_TO_SD * compute_median(np.abs(values - compute_median(values)[..., None]))


def compute_weighted_median(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the interpolated weighted median of each row of (B, L) `values`.

    The quantile of a value is its cumulative normalised weight minus half of its own weight, for
    (L,) positive `weights`.
    """
    order = np.argsort(values)
    sorted_weights = (weights / weights.sum())[order]
    quantiles = np.cumsum(sorted_weights, axis=1) - sorted_weights / 2
    upper = np.clip((quantiles < 0.5).sum(axis=1), 1, len(weights) - 1)
    rows = np.arange(len(values))
    lower_value = values[rows, order[rows, upper - 1]]
    upper_value = values[rows, order[rows, upper]]
    lower_quantile = quantiles[rows, upper - 1]
    quantile_range = quantiles[rows, upper] - lower_quantile
    return lower_value + (upper_value - lower_value) * (0.5 - lower_quantile) / quantile_range
