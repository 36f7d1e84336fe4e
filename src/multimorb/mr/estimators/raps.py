"""MR-RAPS (Zhao et al. 2020): the robust adjusted profile score, valid with weak instruments."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from multimorb.base.errors import NotApplicableError
from multimorb.base.formatting import format_count
from multimorb.mr.estimators import _raps_kernels as kernels
from multimorb.mr.estimators.inputs import CausalEstimate, MrInput
from multimorb.numerics.robust import compute_median

RapsLoss = Literal["l2", "huber", "tukey"]

#: An overdispersed fit excludes variants whose exposure SE exceeds this multiple of the median.
_MAX_RELATIVE_SE = 10


class _LossConstants(NamedTuple):
    """Constants of a loss with derivative ψ, for a standard normal Z.

    Attributes
    ----------
    code
        Identifier of the loss in the kernels.
    delta, c1, c2, c3
        E[Zψ], E[ψ²], E[Z²ψ²] - E[Zψ]² and E[Z²ψ'].
    """

    code: int
    delta: float
    c1: float
    c2: float
    c3: float


LOSSES: dict[RapsLoss, _LossConstants] = {
    "l2": _LossConstants(kernels.L2, 1.0, 1.0, 2.0, 1.0),
    "huber": _LossConstants(kernels.HUBER, 0.8213747654, 0.7101645483, 0.8095621096, 0.3870270333),
    "tukey": _LossConstants(kernels.TUKEY, 0.7577759186, 0.6044483627, 0.6871928869, 0.3355705924),
}


@dataclass(frozen=True)
class RapsFit:
    """An MR-RAPS fit.

    Attributes
    ----------
    estimate
        Estimate of the causal effect.
    tau2, tau2_se
        Variance τ² of the pleiotropic effects and its standard error; None without overdispersion.
    """

    estimate: CausalEstimate
    tau2: float | None = None
    tau2_se: float | None = None


def fit_raps(data: MrInput, *, loss: RapsLoss = "huber", overdispersed: bool = True) -> RapsFit:
    """Fit MR-RAPS, with sandwich standard errors.

    The equation for τ² weights each variant by its exposure variance. An overdispersed fit
    therefore excludes variants whose exposure standard error exceeds 10 times the median.
    """
    data.check_min_variants(3)
    note = None
    if overdispersed:
        is_imprecise = data.se_x > _MAX_RELATIVE_SE * compute_median(data.se_x)
        if is_imprecise.any():
            note = (
                f"{format_count(int(is_imprecise.sum()), 'variant')} excluded: exposure SE over "
                f"{_MAX_RELATIVE_SE} times the median"
            )
            data = data.select_variants(~is_imprecise)
            data.check_min_variants(3)

    beta, tau2 = _solve_equations(data, loss, overdispersed)
    beta_variance, tau2_variance = _compute_variances(data, loss, overdispersed, beta, tau2)
    estimate = CausalEstimate(beta, np.sqrt(beta_variance), len(data), note=note)
    if tau2_variance is None:
        return RapsFit(estimate)
    return RapsFit(estimate, tau2, np.sqrt(tau2_variance))


def _solve_equations(data: MrInput, loss: RapsLoss, overdispersed: bool) -> tuple[float, float]:
    """Return the estimates of the causal effect and of τ².

    The robust equations can have multiple roots. Each stage therefore starts from the previous
    solution: IVW, then the l2 loss, then l2 with overdispersion, then the requested `loss`.
    """
    y_variance = data.se_y**2
    arrays = np.array([data.beta_x, data.se_x**2, data.beta_y, y_variance])
    information = (data.beta_x**2 / y_variance).sum()
    beta = (data.beta_x * data.beta_y / y_variance).sum() / information
    tau2 = 0.0
    beta_step = 0.2 / np.sqrt(information)
    tau2_step = 0.05 * float(compute_median(y_variance)) if overdispersed else 0.0

    stages = [(LOSSES["l2"], 0.0), (LOSSES["l2"], tau2_step), (LOSSES[loss], tau2_step)]
    for constants, stage_tau2_step in dict.fromkeys(stages):
        beta, tau2 = kernels.solve_equations(
            arrays, constants.code, constants.delta, beta, tau2, beta_step, stage_tau2_step
        )
    return beta, tau2


def _compute_variances(
    data: MrInput, loss: RapsLoss, overdispersed: bool, beta: float, tau2: float
) -> tuple[float, float | None]:
    """Return the sandwich variances of `beta` and, if `overdispersed`, of `tau2`."""
    constants = LOSSES[loss]
    x_variance = data.se_x**2
    y_variance = data.se_y**2 + tau2
    residual_variance = y_variance + beta**2 * x_variance

    x_signal = data.beta_x**2 - x_variance
    y_signal = data.beta_y**2 - y_variance
    information = ((x_signal * y_variance + y_signal * x_variance) / residual_variance**2).sum()
    if not information > 0:  # Includes NaN, from equations that did not converge.
        raise NotApplicableError(
            "the instruments are too weak for the estimating equations to have a stable solution"
        )
    score_variance = information + (x_variance * y_variance / residual_variance**2).sum()
    beta_variance = constants.c1 * score_variance / (constants.delta * information) ** 2
    if not overdispersed:
        return beta_variance, None

    tau2_information = (x_variance / residual_variance**2).sum()
    tau2_score_variance = constants.c2 * ((x_variance / residual_variance) ** 2).sum()
    tau2_slope = (constants.delta + constants.c3) / 2 * tau2_information
    tau2_variance = tau2_score_variance / tau2_slope**2
    beta_variance += (beta * tau2_information / information) ** 2 * tau2_variance
    return beta_variance, tau2_variance
