"""Kernels that find the global mode of a weighted Gaussian kernel density estimate.

The density is f(t) = sum_j w_j exp(-(x_j - t)² / 2), for values x that are sorted and in units of
the bandwidth. The values are split into segments at wide gaps, so an outlier adds no cost. A binned
density locates the local maxima of each segment, and Newton's method on the exact density refines
each one that could be the global maximum.
"""

import math

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.jit import kernel

#: Values this many bandwidths apart add less than 1e-17 to each other's density.
_SEGMENT_DISTANCE = 10.0
#: Half-width of the binned Gaussian kernel, in bandwidths.
_KERNEL_HALF_WIDTH = 4
#: A local maximum is refined if it reaches this fraction of the highest. With bins of a third of
#: the bandwidth, the relative error of a binned density is under 3%.
_MIN_RELATIVE_DENSITY = 0.95
_MAX_ITERATIONS = 200


@kernel
def _refine_mode(
    values: FloatArray, weights: FloatArray, location: float, max_step: float, tolerance: float
) -> tuple[float, float]:
    """Return the location and density of the local maximum uphill of `location`.

    `values` and `weights` are (L,). Newton's method is safeguarded by bisection.
    """
    lower = -np.inf
    upper = np.inf
    density = 0.0
    for _ in range(_MAX_ITERATIONS):
        density = 0.0
        slope = 0.0
        curvature = 0.0  # The negative second derivative.
        for j in range(len(values)):
            distance = values[j] - location
            term = weights[j] * math.exp(-0.5 * distance * distance)
            density += term
            slope += term * distance
            curvature += term * (1 - distance * distance)
        if slope > 0:
            lower = location
            step = max_step
        else:
            upper = location
            step = -max_step
        if abs(slope) < max_step * curvature:
            step = slope / curvature
        if abs(step) < tolerance:
            return location + step, density + slope * step / 2
        location += step
        if not lower < location < upper:
            location = (lower + upper) / 2
    return location, density


@kernel
def _compute_binned_density(
    values: FloatArray, weights: FloatArray, bins_per_bandwidth: int, gaussian: FloatArray
) -> FloatArray:
    """Bin the (L,) `values` linearly, and return the full convolution with `gaussian`."""
    n_bins = int((values[-1] - values[0]) * bins_per_bandwidth) + 2
    bin_weights = np.zeros(n_bins, np.float64)
    for j in range(len(values)):
        position = (values[j] - values[0]) * bins_per_bandwidth
        index = int(position)
        bin_weights[index] += weights[j] * (index + 1 - position)
        bin_weights[index + 1] += weights[j] * (position - index)
    density = np.zeros(n_bins + len(gaussian), np.float64)
    for i in range(n_bins):
        if bin_weights[i] > 0:
            window = density[i : i + len(gaussian)]
            for offset in range(len(gaussian)):
                window[offset] += bin_weights[i] * gaussian[offset]
    return density


@kernel
def find_density_peaks(
    values: FloatArray,
    weights: FloatArray,
    bins_per_bandwidth: int,
    tolerance: float,
    modes: FloatArray,
) -> None:
    """Fill the (B,) `modes` with the global mode of each row of (B, L) `values` and `weights`."""
    n_rows, n_values = values.shape
    half_width = _KERNEL_HALF_WIDTH * bins_per_bandwidth
    gaussian = np.empty(2 * half_width + 2, np.float64)
    for i in range(len(gaussian)):
        gaussian[i] = math.exp(-0.5 * ((i - half_width) / bins_per_bandwidth) ** 2)

    for row in range(n_rows):
        max_density = 0.0
        start = 0
        segment_weight = 0.0
        for stop in range(1, n_values + 1):
            segment_weight += weights[row, stop - 1]
            if stop < n_values and values[row, stop] - values[row, stop - 1] < _SEGMENT_DISTANCE:
                continue
            segment = values[row, start:stop]
            segment_weights = weights[row, start:stop]
            can_hold_mode = segment_weight > max_density  # A density never exceeds the weight.
            start = stop
            segment_weight = 0.0
            if not can_hold_mode:
                continue

            binned = _compute_binned_density(segment, segment_weights, bins_per_bandwidth, gaussian)
            max_binned = max_density
            for density in binned:
                if density > max_binned:
                    max_binned = density
            for i in range(1, len(binned) - 1):
                is_local_maximum = binned[i - 1] < binned[i] >= binned[i + 1]
                if is_local_maximum and binned[i] > _MIN_RELATIVE_DENSITY * max_binned:
                    # Start at the vertex of the parabola through three bins.
                    rise = binned[i] - binned[i - 1]
                    fall = binned[i] - binned[i + 1]
                    vertex = i - half_width + (rise - fall) / (2 * (rise + fall))
                    initial = segment[0] + vertex / bins_per_bandwidth
                    location, density = _refine_mode(
                        segment, segment_weights, initial, 1 / bins_per_bandwidth, tolerance
                    )
                    if density > max_density:
                        max_density = density
                        modes[row] = location
