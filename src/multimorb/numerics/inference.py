"""Wald tests, confidence intervals and conversions between p-values and test statistics."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, log_ndtr, ndtr, ndtri, ndtri_exp, stdtr, stdtrit

from multimorb.base.arrays import FloatArray

#: Half-width of a normal 95% confidence interval, in standard errors.
Z_95 = float(ndtri(0.975))
#: Median of χ² on one degree of freedom, to the conventional four digits.
MEDIAN_CHI2 = 0.4549
#: From this many degrees of freedom, Hill's approximation of the t distribution is accurate.
_MIN_APPROXIMATE_DF = 1000


def compute_two_sided_p(statistic: ArrayLike, df: float | FloatArray | None = None) -> FloatArray:
    """Return the p-value of a normal statistic or, given `df`, of a t statistic."""
    lower_tail = -np.abs(statistic)
    return np.multiply(2, ndtr(lower_tail) if df is None else stdtr(df, lower_tail), dtype=float)


def compute_wald_columns(
    beta: ArrayLike, se: ArrayLike, df: float | FloatArray | None = None
) -> dict[str, FloatArray]:
    """Return `beta`, `se`, `ci_low`, `ci_high` and `p`, from the normal or the t distribution."""
    beta = np.asarray(beta, dtype=float)
    se = np.asarray(se, dtype=float)
    half_width = se * (Z_95 if df is None else stdtrit(df, 0.975))
    return {
        "beta": beta,
        "se": se,
        "ci_low": beta - half_width,
        "ci_high": beta + half_width,
        "p": compute_two_sided_p(beta / se, df),
    }


def summarise_heterogeneity(q: float, df: int) -> dict[str, float]:
    """Return Cochran's `q` with its `df`, its p-value `p`, and I² as the fraction `i2`."""
    return {"q": q, "df": df, "p": float(chdtrc(df, q)), "i2": 1 - df / q if q > df else 0.0}


def compute_neg_log10_p(z: ArrayLike) -> FloatArray:
    """Return -log10 of the two-sided p-value of a normal statistic, without underflow."""
    return np.abs(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)


def compute_t_neg_log10_p(t: FloatArray, df: FloatArray) -> FloatArray:
    """Return -log10 of the two-sided p-values of t statistics, without underflow.

    Hill's (1970) normal deviate is used for large `df`, where it is accurate and faster than the
    t distribution, and for p-values that would underflow. `y` and `b` are Hill's symbols.
    """
    y = (df - 0.5) * np.log1p(t * t / df)
    b = 48 * (df - 0.5) ** 2
    correction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    neg_log10_p = compute_neg_log10_p(((correction + y + 3) / b + 1) * np.sqrt(y))
    is_exact = (df < _MIN_APPROXIMATE_DF) & (neg_log10_p < 250)
    neg_log10_p[is_exact] = abs(np.log10(compute_two_sided_p(t[is_exact], df[is_exact])))
    return neg_log10_p


def compute_abs_z(neg_log10_p: ArrayLike) -> FloatArray:
    """Return the absolute normal statistic that has the two-sided p-value 10^-`neg_log10_p`."""
    return np.abs(ndtri_exp(-np.log(10) * np.asarray(neg_log10_p) - np.log(2)))
