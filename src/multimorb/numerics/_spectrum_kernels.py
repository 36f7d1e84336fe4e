"""Eigenvalues of a symmetric float32 matrix, by Householder tridiagonalisation and Sturm bisection.

The gene tests solve one small eigenproblem for each gene, from several threads. NumPy's `eigvalsh`
computes in float64 only and holds the GIL for orders up to 500, and SciPy's holds it at any order.
This kernel releases the GIL.
"""

import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.jit import fastmath_helper, nrt_free_helper, nrt_free_kernel

Float32Array = NDArray[np.float32]

#: The floor on a squared off-diagonal element, for matrices whose elements are of order 1. A much
#: smaller floor would lead to subnormal numbers.
_MIN_SQUARED_NORM = 1e-18
_N_BISECTIONS = 26


@fastmath_helper
def _compute_dot_and_axpy(
    row: Float32Array, v: Float32Array, length: int, scale: np.float32, out: Float32Array
) -> np.float32:
    """Return `row @ v` and add `scale * row` to `out`, over the first `length` elements."""
    dot_product = np.float32(0)
    for j in range(length):
        dot_product += row[j] * v[j]
        out[j] += row[j] * scale
    return dot_product


@fastmath_helper
def _apply_householder(matrix: Float32Array, k: int, w: Float32Array) -> float:
    """Apply the reflection that zeroes `matrix[k, :k - 1]`, and return `matrix[k, k - 1] ** 2`.

    With Householder vector v and h = v′v / 2, the lower triangle of the leading (k, k) block A
    becomes A - v w′ - w v′, where w = (A v - v (v′A v) / 2h) / h. Row k is overwritten with v, and
    `w` is workspace.
    """
    v = matrix[k]
    squared_norm = 0.0
    for j in range(k):
        squared_norm += v[j] * v[j]
        w[j] = 0
    if squared_norm < _MIN_SQUARED_NORM:
        return _MIN_SQUARED_NORM
    v[k - 1] += math.copysign(math.sqrt(squared_norm), v[k - 1])

    for i in range(k):
        w[i] = _compute_dot_and_axpy(matrix[i], v, i, v[i], w) + matrix[i, i] * v[i]
    h = 0.0
    quadratic_form = 0.0
    for j in range(k):
        h += float(v[j]) ** 2 / 2
        quadratic_form += float(w[j]) * v[j]
    for j in range(k):
        w[j] = (w[j] - v[j] * quadratic_form / (2 * h)) / h

    for i in range(k):
        row = matrix[i]
        v_i = v[i]
        w_i = w[i]
        for j in range(i + 1):
            row[j] -= v_i * w[j] + w_i * v[j]
    return squared_norm


@nrt_free_helper
def _count_eigenvalues_below(
    matrix: Float32Array,
    squared_subdiagonal: Float32Array,
    shifts: Float32Array,
    pivots: Float32Array,
    counts: Float32Array,
) -> None:
    """Fill `counts` with the number of eigenvalues of a tridiagonal matrix below each of `shifts`.

    For the diagonal d of `matrix`, subdiagonal e and shift x, the Sturm count is the number of
    negative pivots q[k] = d[k] - x - e[k]² / q[k - 1]. `pivots` is workspace.
    """
    for j in range(len(shifts)):
        pivots[j] = 1
        counts[j] = 0
    for k in range(len(matrix)):
        diagonal = matrix[k, k]
        squared_element = squared_subdiagonal[k]
        for j in range(len(shifts)):
            pivots[j] = diagonal - shifts[j] - squared_element / pivots[j]
            counts[j] += np.float32(pivots[j] < 0)


@nrt_free_kernel
def compute_eigenvalues(matrix: Float32Array, workspace: Float32Array, out: Float32Array) -> None:
    """Compute all eigenvalues of a positive semi-definite matrix.

    The eigenvalues are bisected simultaneously, so that the inner loop vectorises.

    Parameters
    ----------
    matrix : (N, N)
        A correlation matrix, or a Gram matrix of similar scale. It is overwritten.
    workspace : (3, N)
        Scratch space.
    out : (N,)
        Receives the eigenvalues in ascending order.
    """
    order = len(matrix)
    squared_subdiagonal = workspace[0]
    pivots = workspace[1]
    counts = workspace[2]
    for k in range(order - 1, -1, -1):
        squared_subdiagonal[k] = _apply_householder(matrix, k, pivots)

    gershgorin_bound = 0.0
    for k in range(order):
        next_squared = squared_subdiagonal[k + 1] if k + 1 < order else 0.0
        row_bound = matrix[k, k] + math.sqrt(squared_subdiagonal[k]) + math.sqrt(next_squared)
        gershgorin_bound = max(gershgorin_bound, row_bound)

    step = 2.0 ** math.ceil(math.log2(gershgorin_bound)) / 2
    for j in range(len(out)):
        out[j] = step
    for _ in range(_N_BISECTIONS):
        _count_eigenvalues_below(matrix, squared_subdiagonal, out, pivots, counts)
        step /= 2
        for j in range(len(out)):
            out[j] += -step if counts[j] > j else step
