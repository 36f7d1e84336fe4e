"""The single-site Gibbs update of the effect sizes in PRS-CS."""

import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import fastmath_helper, nrt_free_kernel


@fastmath_helper
def _compute_dot(x: NDArray[np.float32], y: NDArray[np.float32]) -> float:
    total = np.float32(0)
    for k in range(len(x)):
        total += x[k] * y[k]
    return float(total)


@fastmath_helper
def _add_scaled(x: NDArray[np.float32], scale: np.float32, out: NDArray[np.float32]) -> None:
    for k in range(len(x)):
        out[k] += x[k] * scale


@nrt_free_kernel
def update_effects(
    packed_ld: NDArray[np.float32],
    block_edges: IntArray,
    marginal_effects: FloatArray,
    psi: FloatArray,
    noise: FloatArray,
    effects: NDArray[np.float32],
    upper_products: NDArray[np.float32],
    conditional_means: FloatArray,
) -> float:
    """Draw each effect β[j] in turn from its full conditional, and return β′Dβ.

    With LD matrix D, marginal effects b and v = ψ[j] / (1 + ψ[j] D[j, j]), the conditional is

        β[j] ~ N(v (b[j] - Σ_{k ≠ j} D[j, k] β[k]), v σ² / n).

    Each row of D is read once, both for the sum over k < j and to update `upper_products`.

    Parameters
    ----------
    packed_ld
        The lower triangle of each block of D with its diagonal, concatenated row by row.
    block_edges : (blocks + 1,)
        The index of each block's first variant, and then M.
    marginal_effects, psi : (M,)
        The standardised marginal effects b, and the local shrinkage parameters ψ.
    noise : (M,)
        Normal deviates with variance σ² / n.
    effects : (M,)
        The current β, updated in place.
    upper_products : (M,)
        Σ_{k > j} D[j, k] β[k] for the current β, updated in place.
    conditional_means : (M,)
        Receives the mean of each conditional.
    """
    row_start = 0
    quadratic_form = 0.0
    for block in range(len(block_edges) - 1):
        first = block_edges[block]
        for j in range(first, block_edges[block + 1]):
            diagonal_index = row_start + j - first
            row = packed_ld[row_start:diagonal_index]
            diagonal = packed_ld[diagonal_index]
            lower_product = _compute_dot(row, effects[first:j])
            v = psi[j] / (1 + psi[j] * diagonal)
            conditional_means[j] = (marginal_effects[j] - lower_product - upper_products[j]) * v
            effects[j] = conditional_means[j] + math.sqrt(v) * noise[j]
            upper_products[j] = 0
            _add_scaled(row, effects[j], upper_products[first:j])
            quadratic_form += effects[j] * (2 * lower_product + diagonal * effects[j])
            row_start = diagonal_index + 1
    return quadratic_form
