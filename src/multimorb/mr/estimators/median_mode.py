"""The weighted median and mode-based estimators, with parametric bootstrap standard errors."""

from functools import partial
from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.mr.estimators.bootstrap import Resampler, sample_normal
from multimorb.mr.estimators.inputs import CausalEstimate, MrInput
from multimorb.numerics.kde import find_kde_modes
from multimorb.numerics.robust import compute_mad, compute_weighted_median


class ModeEstimates(NamedTuple):
    """The simple and the weighted mode-based estimate."""

    simple: CausalEstimate
    weighted: CausalEstimate


def fit_weighted_median(data: MrInput, resampler: Resampler) -> CausalEstimate:
    """Return the inverse-variance weighted median of the Wald ratios (Bowden et al. 2016)."""
    data.check_min_variants(3)
    beta = compute_weighted_median(data.ratio[None], 1 / data.ratio_variance)[0]
    medians = resampler.sample_statistic("Weighted median", _sample_medians, data)
    return CausalEstimate(beta, float(medians.std(ddof=1)), len(data))


def _sample_medians(data: MrInput, rng: np.random.Generator, n_resamples: int) -> FloatArray:
    ratios = sample_normal(data.beta_y, data.se_y, rng, n_resamples)
    ratios /= sample_normal(data.beta_x, data.se_x, rng, n_resamples)
    return compute_weighted_median(ratios, 1 / data.ratio_variance)


def fit_modes(data: MrInput, resampler: Resampler, *, bandwidth: float = 1.0) -> ModeEstimates:
    """Return the simple and the weighted mode (Hartwig et al. 2017), from one set of resamples.

    Each estimate is the exact maximum of the kernel density of the Wald ratios, not the maximum on
    a grid. `bandwidth` multiplies the default kernel bandwidth.
    """
    data.check_min_variants(3)
    modes = _find_modes(data, data.ratio[None], bandwidth, exact=True)[0]
    resampled_modes = resampler.sample_statistic("Modes", partial(_sample_modes, bandwidth), data)
    standard_errors = compute_mad(resampled_modes.T)
    simple, weighted = (
        CausalEstimate(beta, se, len(data), df=len(data) - 1)
        for beta, se in zip(modes, standard_errors, strict=True)
    )
    return ModeEstimates(simple, weighted)


def _sample_modes(
    bandwidth_factor: float, data: MrInput, rng: np.random.Generator, n_resamples: int
) -> FloatArray:
    ratios = sample_normal(data.ratio, np.sqrt(data.ratio_variance), rng, n_resamples)
    return _find_modes(data, ratios, bandwidth_factor, exact=False)


def _find_modes(
    data: MrInput, ratios: FloatArray, bandwidth_factor: float, *, exact: bool
) -> FloatArray:
    """Return the (B, 2) simple and weighted modes of (B, L) `ratios`.

    The default bandwidth is Silverman's rule with a robust scale: 0.9 min(SD, MAD) L^(-1/5).
    """
    scale = np.minimum(ratios.std(axis=1, ddof=1), compute_mad(ratios))
    # Tied ratios have zero scale. The lower bound is relative, so that units do not matter.
    min_bandwidth = 1e-8 * data.ratio_se.min()
    bandwidths = np.maximum(0.9 * scale * len(data) ** -0.2, min_bandwidth)
    weights = np.stack([np.ones(len(data)), 1 / data.ratio_variance])
    return find_kde_modes(ratios, weights, bandwidth_factor * bandwidths, exact=exact)
