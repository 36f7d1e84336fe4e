"""MR-PRESSO (Verbanck et al. 2018): global, outlier and distortion tests of pleiotropy."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.errors import NotApplicableError
from multimorb.base.formatting import format_count
from multimorb.mr.estimators.bootstrap import Resampler, sample_normal
from multimorb.mr.estimators.inputs import CausalEstimate, MrInput
from multimorb.mr.estimators.ivw_egger import compute_leave_one_out_slopes, fit_ivw_regression
from multimorb.numerics.inference import compute_two_sided_p

_SIGNIFICANCE_LEVEL = 0.05
#: A residual sum of squares below this is rounding error.
_MIN_RSS = 1e-18


@dataclass(frozen=True)
class PressoFit:
    """The global and outlier tests of MR-PRESSO on L variants.

    Attributes
    ----------
    data
        The variants that were tested.
    rss
        Weighted sum of the squared leave-one-out residuals.
    global_p
        Monte Carlo p-value of `rss`.
    outlier_p : (L,)
        Bonferroni-corrected p-values of the outlier test. They are computed exactly, because the
        simulated residual is normal.
    """

    data: MrInput
    rss: float
    global_p: float
    outlier_p: FloatArray

    @property
    def is_outlier(self) -> BoolArray:
        """The (L,) outlier mask, which is all False unless the global test is significant."""
        return (self.outlier_p <= _SIGNIFICANCE_LEVEL) & (self.global_p < _SIGNIFICANCE_LEVEL)

    def fit_without_outliers(self) -> CausalEstimate:
        """Return the outlier-corrected IVW estimate, with the regression's standard error."""
        retained = self.data.select_variants(~self.is_outlier)
        n_outliers = int(self.is_outlier.sum())
        if len(retained) < 2:
            raise NotApplicableError(f"{n_outliers} of the {len(self.data)} variants are outliers")
        fit = fit_ivw_regression(retained)
        if fit.q < _MIN_RSS:
            raise NotApplicableError("the Wald ratios are identical, so the residual variance is 0")
        note = f"{format_count(n_outliers, 'outlier')} removed" if n_outliers else "no outliers"
        return CausalEstimate(fit.coefficients[0], fit.scaled_se[0], len(retained), fit.df, note)

    def run_distortion_test(self, resampler: Resampler) -> tuple[float, float]:
        """Return the percentage by which the outliers change the estimate, and its p-value."""
        if not self.is_outlier.any():
            raise NotApplicableError("there are no outliers")
        if 2 * self.is_outlier.sum() >= len(self.data):
            raise NotApplicableError("half or more of the variants are outliers")
        raw_beta = fit_ivw_regression(self.data).coefficients[0]
        corrected_beta = self.fit_without_outliers().beta
        if corrected_beta == 0:
            raise NotApplicableError("the outlier-corrected estimate is exactly zero")
        distortion = (raw_beta - corrected_beta) / abs(corrected_beta)
        sampler = partial(_sample_null_slopes, self.is_outlier)
        null_slopes = resampler.sample_statistic("MR-PRESSO distortion", sampler, self.data)
        is_more_extreme = abs(raw_beta - null_slopes) > abs(distortion * null_slopes)
        return 100 * distortion, _compute_monte_carlo_p(is_more_extreme)


def fit_presso(data: MrInput, resampler: Resampler) -> PressoFit:
    """Run the global and outlier tests of MR-PRESSO."""
    data.check_min_variants(4)
    slopes, _ = compute_leave_one_out_slopes(data.beta_x, data.beta_y, data.se_y**-2)
    rss = float(_compute_rss(data.beta_x, data.beta_y, data.se_y))
    null_rss = resampler.sample_statistic("MR-PRESSO", partial(_sample_null_rss, slopes), data)
    z = (data.beta_y - slopes * data.beta_x) / np.hypot(data.se_y, slopes * data.se_x)
    return PressoFit(
        data,
        rss,
        global_p=_compute_monte_carlo_p(null_rss > rss),
        outlier_p=np.minimum(1, len(data) * compute_two_sided_p(z)),
    )


def _compute_rss(beta_x: FloatArray, beta_y: FloatArray, se_y: FloatArray) -> FloatArray:
    """Return the weighted sum of squared leave-one-out residuals of (..., L) effects."""
    slopes, _ = compute_leave_one_out_slopes(beta_x, beta_y, se_y**-2)
    return (((beta_y - slopes * beta_x) / se_y) ** 2).sum(axis=-1)


def _sample_null_rss(
    slopes: FloatArray, data: MrInput, rng: np.random.Generator, n_resamples: int
) -> FloatArray:
    """Simulate the residual sum of squares without pleiotropy, given the leave-one-out `slopes`."""
    beta_x = sample_normal(data.beta_x, data.se_x, rng, n_resamples)
    beta_y = sample_normal(slopes * data.beta_x, data.se_y, rng, n_resamples)
    return _compute_rss(beta_x, beta_y, data.se_y)


def _sample_null_slopes(
    is_outlier: BoolArray, data: MrInput, rng: np.random.Generator, n_resamples: int
) -> FloatArray:
    """Return IVW estimates from the m outliers and L - 2m non-outliers drawn with replacement.

    This is the null distribution that the authors use for the distortion test.
    """
    n_drawn = len(data) - 2 * is_outlier.sum()
    drawn_rows = rng.choice(np.flatnonzero(~is_outlier), (n_resamples, n_drawn))
    cross_products = data.beta_x * data.beta_y / data.se_y**2
    information = (data.beta_x / data.se_y) ** 2
    numerator = cross_products[is_outlier].sum() + cross_products[drawn_rows].sum(axis=1)
    denominator = information[is_outlier].sum() + information[drawn_rows].sum(axis=1)
    return numerator / denominator


def _compute_monte_carlo_p(is_more_extreme: BoolArray) -> float:
    """Return the p-value that counts the observed statistic as a resample, so is never 0."""
    return (int(is_more_extreme.sum()) + 1) / (len(is_more_extreme) + 1)
