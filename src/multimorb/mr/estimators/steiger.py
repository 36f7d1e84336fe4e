"""Steiger's directionality test: instruments explain more of a cause than of its effect."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import NotApplicableError
from multimorb.mr.estimators.inputs import MrInput


@dataclass(frozen=True)
class SteigerTest:
    """The result of Steiger's test on L variants.

    Attributes
    ----------
    r2_exposure, r2_outcome
        Proportion of each trait's variance that the variants explain together.
    z
        Test statistic, which is positive if `r2_exposure` is the larger.
    variant_z : (L,)
        Test statistic of each variant alone.
    """

    r2_exposure: float
    r2_outcome: float
    z: float
    variant_z: FloatArray


def run_steiger_test(data: MrInput, n_x: FloatArray, n_y: FloatArray) -> SteigerTest:
    """Run Steiger's test (Hemani et al. 2017), given (L,) exposure and outcome sample sizes."""
    f_x = data.f_statistic
    f_y = (data.beta_y / data.se_y) ** 2
    r2_x = f_x / (f_x + n_x - 2)
    r2_y = f_y / (f_y + n_y - 2)
    if min(n_x.min(), n_y.min()) <= 3 or max(r2_x.sum(), r2_y.sum()) >= 1:
        raise NotApplicableError(
            "the variants would explain all of a trait's variance; check the sample sizes, and "
            "that the variants are independent"
        )
    return SteigerTest(
        r2_exposure=r2_x.sum(),
        r2_outcome=r2_y.sum(),
        z=float(_compare_correlations(r2_x.sum(), r2_y.sum(), n_x.mean(), n_y.mean())),
        variant_z=_compare_correlations(r2_x, r2_y, n_x, n_y),
    )


def _compare_correlations(
    r2_x: FloatArray | float,
    r2_y: FloatArray | float,
    n_x: FloatArray | float,
    n_y: FloatArray | float,
) -> FloatArray:
    """Return the z statistic for two independent correlations, by Fisher's transformation."""
    difference = np.arctanh(np.sqrt(r2_x)) - np.arctanh(np.sqrt(r2_y))
    return difference / np.sqrt(1 / (n_x - 3) + 1 / (n_y - 3))


def compute_liability_n(cases: FloatArray, controls: FloatArray, prevalence: float) -> FloatArray:
    """Return the size of a study of the liability with the same power as a case-control study.

    Using it as the sample size puts R² on the liability scale (Lee et al. 2011).
    """
    threshold_density = math.exp(-(ndtri(prevalence) ** 2) / 2) / math.sqrt(2 * math.pi)
    scale_factor = (threshold_density / (prevalence * (1 - prevalence))) ** 2
    return cases * controls / (cases + controls) * scale_factor
