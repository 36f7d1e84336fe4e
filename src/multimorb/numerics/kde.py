"""The mode of a weighted Gaussian kernel density estimate."""

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.numerics import _kde_kernels as kernels


def find_kde_modes(
    values: FloatArray, weightings: FloatArray, bandwidths: FloatArray, *, exact: bool
) -> FloatArray:
    """Return the (B, W) global modes of B samples under each of W weightings.

    Parameters
    ----------
    values : (B, L)
    weightings : (W, L)
    bandwidths : (B,)
    exact
        Whether to converge to machine precision. Otherwise the error is about 1e-4 bandwidths,
        which is sufficient for a bootstrap and several times faster.
    """
    order = np.argsort(values)
    scaled_values = np.take_along_axis(values, order, axis=1) / bandwidths[:, None]
    bins_per_bandwidth = 64 if exact else 3
    tolerance = 1e-9 if exact else 1e-2
    modes = np.full((len(weightings), len(values)), np.nan)
    for weights, row in zip(weightings, modes, strict=True):
        kernels.find_density_peaks(
            scaled_values, weights[order], bins_per_bandwidth, tolerance, row
        )
    return (modes * bandwidths).T
