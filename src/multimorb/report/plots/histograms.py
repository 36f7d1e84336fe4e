"""Histograms of people, whose bin edges and counts reveal no individual's value."""

import math

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.disclosure import DisclosureRule

_MAX_BINS = 40
#: The mean count of a bin is at least this multiple of the minimum, so that few bins are small.
_BIN_FILL = 3


def compute_edges(
    values: FloatArray, rule: DisclosureRule | None = None, n_dimensions: int = 1
) -> FloatArray:
    """Return round bin edges for `values`, ignoring the tails that `rule` would suppress.

    If the values are multiples of a step, such as a count over a total, each bin spans the same
    number of steps.
    """
    values = np.sort(values[~np.isnan(values)]).round(12)
    n_bins: float = _MAX_BINS
    if rule and rule.is_active:
        # With more dimensions, more of the cells are empty corners.
        n_cells = n_dimensions * len(values) / (_BIN_FILL * rule.min_count)
        n_bins = min(max(n_cells ** (1 / n_dimensions), 2), _MAX_BINS)
        values = values[rule.min_count - 1 : len(values) - rule.min_count + 1]
    if not len(values):
        return np.array([0.0, 1.0])
    width = _round_width((values[-1] - values[0]) / n_bins or abs(values[0]) / 10 or 0.1)
    offset = 0.0
    distinct = np.unique(values)
    step = np.diff(distinct).min(initial=np.inf)
    is_discrete = len(distinct) > 2 and step > width / 20
    if is_discrete and np.allclose(distinct / step, np.round(distinct / step), 0, 1e-3):
        width = step * math.ceil(width / step - 1e-6)
        offset = step / 2
    first, last = np.floor((values[[0, -1]] + offset) / width + 1e-9)
    edges = width * np.arange(first, last + 2) - offset
    return edges - 1e-9 * width


def _round_width(width: float) -> float:
    """Round `width` up to a number with few significant digits."""
    magnitude = 10.0 ** math.floor(math.log10(width))
    factors = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)
    return magnitude * next(factor for factor in factors if factor * magnitude >= width * 0.999)
