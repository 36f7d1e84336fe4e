"""Tail probabilities of the sum and of the maximum of a gene's correlated χ² statistics.

The sum is the quadratic form Q = Σ λ χ²₁ in the eigenvalues λ of the LD matrix. Its cumulant
generating function is K(s) = -½ Σ log(1 - 2λs).
"""

import cmath
import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import fastmath_helper, nrt_free_helper, nrt_free_kernel

#: The direction of the integration contour, exp(iπ/3).
_CONTOUR_DIRECTION = complex(0.5, math.sqrt(0.75))
_QUADRATURE_STEP = 0.08
_MAX_NEWTON_ITERATIONS = 100


@nrt_free_helper
def _find_saddlepoint(eigenvalues: FloatArray, statistic: float) -> float:
    """Solve K′(s) = `statistic` by Newton's method on 1 / K′, for ascending `eigenvalues`.

    From this starting point the iteration never overshoots the root.
    """
    s = (1 - eigenvalues[-1] / statistic) / (2 * eigenvalues[-1])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        first_derivative = 0.0
        second_derivative = 0.0
        for eigenvalue in eigenvalues:
            term = eigenvalue / (1 - 2 * eigenvalue * s)
            first_derivative += term
            second_derivative += 2 * term * term
        s -= first_derivative * (first_derivative / statistic - 1) / second_derivative
        if first_derivative < statistic * (1 + 1e-6):
            break
    return s


@nrt_free_helper
def _compute_log_product(eigenvalues: FloatArray, c: float, t: complex) -> complex:
    """Return Σ log(1 - 2λt / (1 - 2λc)), which is -2 (K(c + t) - K(c)).

    One logarithm is taken per 16 factors. Each factor rotates the product clockwise by less than π,
    so crossings of the branch cut can be counted.
    """
    log_sum = 0j
    product = 1 + 0j
    for i, eigenvalue in enumerate(eigenvalues):
        next_product = product * (1 - t * (2 * eigenvalue / (1 - 2 * eigenvalue * c)))
        if product.imag < 0 <= next_product.imag:
            log_sum -= 2j * math.pi
        product = next_product
        if i % 16 == 15 or i == len(eigenvalues) - 1:
            log_sum += cmath.log(product)
            product = 1 + 0j
    return log_sum


@nrt_free_kernel
def compute_log_tail(eigenvalues: FloatArray, statistic: float) -> float:
    """Return log P(Q > q) for q = `statistic` and positive `eigenvalues` in ascending order.

    The moment generating function is inverted along a ray from a real point c near the saddlepoint:

        I = Im ∫ exp(K(s) - sq) / s ds / π,

    which is P(Q > q) for c > 0, and P(Q > q) - 1 for c < 0. The integral is evaluated by the
    trapezoidal rule after the double-exponential substitution |s - c| ∝ exp(u - exp(-u)).
    """
    if statistic < 1e-12:
        return 0.0
    sum_of_squares = 0.0
    for eigenvalue in eigenvalues:
        sum_of_squares += eigenvalue * eigenvalue
    min_pole_distance = min(0.1 / eigenvalues[-1], 0.5 / math.sqrt(2 * sum_of_squares))
    saddlepoint = _find_saddlepoint(eigenvalues, statistic)
    c = saddlepoint if abs(saddlepoint) > min_pole_distance else min_pole_distance

    log_factor = -c * statistic  # K(c) - cq is factored out of the integral.
    second_derivative = 0.0
    for eigenvalue in eigenvalues:
        log_factor -= 0.5 * math.log1p(-2 * eigenvalue * c)
        second_derivative += 2 * (eigenvalue / (1 - 2 * eigenvalue * c)) ** 2

    scale = min(abs(c), 1 / math.sqrt(second_derivative))
    integral = 0.0
    for i in range(-40, 500):
        decay = math.exp(-i * _QUADRATURE_STEP)
        t = _CONTOUR_DIRECTION * scale * math.exp(i * _QUADRATURE_STEP - decay)
        integrand = cmath.exp(-0.5 * _compute_log_product(eigenvalues, c, t) - t * statistic)
        integrand *= t * (1 + decay) / (c + t)
        integral += integrand.imag * _QUADRATURE_STEP / math.pi
        if i > 0 and abs(integrand) < 1e-13 * abs(integral):
            break
    if c > 0:
        return min(log_factor + math.log(integral), 0.0)
    return math.log1p(min(integral, 0.0) * math.exp(log_factor))


@fastmath_helper
def _sum_exceeding_probabilities(
    z: NDArray[np.float32],
    correlations: NDArray[np.float32],
    probabilities: NDArray[np.float32],
    shift: np.float32,
    threshold: np.float32,
) -> np.float32:
    """Sum `probabilities` over the variants with |z + correlations × shift| ≥ `threshold`."""
    total = np.float32(0)
    for j in range(len(correlations)):
        # A float indicator keeps the loop branch-free, so that it vectorises.
        indicator = np.float32(abs(z[j] + correlations[j] * shift) >= threshold)
        total += probabilities[j] * indicator
    return total


@nrt_free_kernel
def compute_importance_weights(
    null_z: NDArray[np.float32],
    correlations: NDArray[np.float32],
    pivots: IntArray,
    draw_pivots: IntArray,
    probabilities: NDArray[np.float32],
    tail_z: FloatArray,
    threshold: float,
    out: FloatArray,
) -> None:
    """Compute importance weights for P(max |z| ≥ `threshold`).

    Each draw takes a null sample z, moves one pivot variant i to a value t in the tail, and moves
    every variant j to its conditional value z[j] + r[i, j] (t - z[i]). Its weight is the reciprocal
    of the total proposal probability of the variants beyond `threshold`. The mean weight, times the
    p-value of one variant at `threshold`, estimates the probability.

    Parameters
    ----------
    null_z : (samples, M)
        Null samples of the M variants' z-scores, used cyclically.
    correlations : (P, M)
        Correlations of the P pivots with all variants.
    pivots : (P,)
        Variant index of each pivot.
    draw_pivots : (draws,)
        Index in `pivots` for each draw.
    probabilities : (M,)
        Proposal probability of each variant being the pivot.
    tail_z : (strata,)
        Quantiles of |z| beyond `threshold`, used cyclically. Their sign alternates with each pass
        over `null_z`.
    threshold
        The observed maximum of |z|.
    out : (draws,)
        Receives the weights.
    """
    for draw, pivot_index in enumerate(draw_pivots):
        z = null_z[draw % len(null_z)]
        pivot = pivots[pivot_index]
        sign = 1 - 2 * (draw // len(null_z) % 2)
        shift = np.float32(sign * tail_z[draw % len(tail_z)] - z[pivot])
        total = _sum_exceeding_probabilities(
            z, correlations[pivot_index], probabilities, shift, np.float32(threshold)
        )
        out[draw] = 1 / max(total, probabilities[pivot])


@nrt_free_kernel
def count_exceedances(
    null_z: NDArray[np.float32], probabilities: NDArray[np.float32], threshold: float
) -> int:
    """Count the rows of the (samples, M) `null_z` with max |z| ≥ `threshold`.

    Variants whose element of the (M,) `probabilities` is zero are ignored.
    """
    count = 0
    no_shift = np.float32(0)
    for z in null_z:
        total = _sum_exceeding_probabilities(z, z, probabilities, no_shift, np.float32(threshold))
        count += int(total > 0)
    return count
