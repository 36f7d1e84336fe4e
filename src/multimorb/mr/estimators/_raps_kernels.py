"""Compiled solver of the MR-RAPS estimating equations (Zhao et al. 2020).

`data` is (4, L), with rows x, σx², y and σy²: the exposure effects, the outcome effects and their
variances. For a causal effect b and a pleiotropic variance τ², variant j has the variance
v = σy² + τ² + b² σx² and the standardised residual t = (y - b x) / √v. With ψ the derivative of the
loss, and δ = E[Z ψ(Z)] for a standard normal Z, the equations are

    for b:   Σ ψ(t) (x (σy² + τ²) + b y σx²) / v^(3/2) = 0
    for τ²:  Σ σx² (t ψ(t) - δ) / v = 0
"""

import math

from multimorb.base.arrays import FloatArray
from multimorb.base.jit import kernel

#: Codes of the loss functions.
L2 = 0
HUBER = 1
TUKEY = 2
#: Tuning constants that give 95% efficiency under normal errors.
_HUBER_K = 1.345
_TUKEY_C = 4.685
_TOLERANCE = 1e-11  # Relative to the initial step.
_STEP_GROWTH = 1.6
_MAX_BRACKETING_STEPS = 60
_MAX_ROOT_ITERATIONS = 200
_MAX_ALTERNATIONS = 1000


@kernel
def _evaluate_equation(
    data: FloatArray, loss: int, delta: float, beta: float, tau2: float, for_beta: bool
) -> float:
    """Evaluate the equation for b, or else for τ². It is positive below the root."""
    total = 0.0
    for j in range(data.shape[1]):
        x = data[0, j]
        x_variance = data[1, j]
        y = data[2, j]
        y_variance = data[3, j] + tau2
        inverse_sd = 1 / math.sqrt(y_variance + beta * beta * x_variance)
        t = (y - beta * x) * inverse_sd
        psi = t
        if loss == HUBER and abs(t) > _HUBER_K:
            psi = math.copysign(_HUBER_K, t)
        elif loss == TUKEY:
            psi = t * (1 - (t / _TUKEY_C) ** 2) ** 2 if abs(t) < _TUKEY_C else 0.0
        if for_beta:
            total += psi * (x * y_variance + beta * y * x_variance) * inverse_sd**3
        else:
            total += x_variance * (t * psi - delta) * inverse_sd**2
    return total


@kernel
def _find_nearest_root(
    data: FloatArray, loss: int, delta: float, beta: float, tau2: float, for_beta: bool, step: float
) -> float:
    """Return the root of one equation that is nearest to (b, τ²), or NaN if none is bracketed.

    Growing steps bracket the root, and the Illinois variant of false position refines it. τ² is
    bounded below by 0.
    """
    latest = beta if for_beta else tau2
    opposite = latest  # The other end of the bracket, once there is one.
    latest_value = 0.0
    opposite_value = 0.0
    tolerance = _TOLERANCE * step
    is_bracketed = False
    for iteration in range(_MAX_ROOT_ITERATIONS):
        if is_bracketed:
            numerator = opposite * latest_value - latest * opposite_value
            trial = numerator / (latest_value - opposite_value)
        elif iteration > _MAX_BRACKETING_STEPS:
            return math.nan
        else:
            trial = latest if iteration == 0 else latest + math.copysign(step, latest_value)
            if not (for_beta or trial > 0):
                trial = 0.0
            step *= _STEP_GROWTH

        trial_beta = trial if for_beta else beta
        trial_tau2 = tau2 if for_beta else trial
        value = _evaluate_equation(data, loss, delta, trial_beta, trial_tau2, for_beta)
        if value == 0 or (is_bracketed and abs(trial - latest) < tolerance):
            return trial
        if not for_beta and trial == 0 and value < 0:
            return 0.0

        if iteration > 0 and (value > 0) != (latest_value > 0):
            opposite = latest
            opposite_value = latest_value
            is_bracketed = True
        else:
            opposite_value /= 2
        latest = trial
        latest_value = value
    return latest


@kernel
def solve_equations(
    data: FloatArray,
    loss: int,
    delta: float,
    beta: float,
    tau2: float,
    beta_step: float,
    tau2_step: float,
) -> tuple[float, float]:
    """Solve the equations for τ² and b alternately, from the initial values `beta` and `tau2`.

    `beta_step` and `tau2_step` are the initial bracketing steps; τ² is fixed if `tau2_step` is 0.
    Returns (b, τ²), with NaN if the iteration does not converge.
    """
    for _ in range(_MAX_ALTERNATIONS):
        previous_beta = beta
        # One call site with a variable flag: literal flags would compile the callee twice.
        for for_beta in (False, True):
            if for_beta or tau2_step > 0:
                step = beta_step if for_beta else tau2_step
                root = _find_nearest_root(data, loss, delta, beta, tau2, for_beta, step)
                if for_beta:
                    beta = root
                else:
                    tau2 = root
        tolerance = 100 * _TOLERANCE * beta_step + 1e-14 * abs(beta)
        # The negated comparison also stops on NaN.
        if tau2_step == 0 or not abs(beta - previous_beta) > tolerance:
            return beta, tau2
    return math.nan, math.nan
