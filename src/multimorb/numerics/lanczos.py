"""Block Lanczos iteration for the leading eigenpairs of a linear operator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray

#: An eigenpair has converged if its residual norm is below this fraction of its eigenvalue.
_TOLERANCE = 1e-4
#: A convergence check is cubic in the size of the basis, which grows by this factor between checks.
_CHECK_GROWTH_FACTOR = 1.2


class LanczosResult(NamedTuple):
    """(K,) descending eigenvalues, their (N, K) eigenvectors, and whether each has converged."""

    values: FloatArray
    vectors: FloatArray
    converged: BoolArray


def compute_leading_eigenpairs(
    matmul: Callable[[FloatArray], FloatArray],
    initial_block: FloatArray,
    k: int,
    max_basis_size: int,
) -> LanczosResult:
    """Return the `k` leading eigenpairs of a positive semi-definite matrix, or fewer at low rank.

    Parameters
    ----------
    matmul
        Multiplies the matrix by an (N, width) block.
    initial_block : (N, width)
        Starting vectors. The Krylov basis is stored in their dtype.
    k
    max_basis_size
        Maximum dimension of the Krylov subspace.
    """
    n_rows, initial_width = initial_block.shape
    dtype = initial_block.dtype
    basis = np.empty((max_basis_size + initial_width, n_rows), dtype)
    projected = np.empty((0, 0))  # The lower triangle of the matrix in this basis.
    block = np.linalg.qr(initial_block).Q.T
    next_check_size = 0.0
    while True:
        width = len(block)
        size = len(projected) + width
        projected = np.pad(projected, (0, width))
        basis[size - width : size] = block
        residual = matmul(basis[size - width : size].T).T.astype(dtype, order="C")
        # Orthogonalise against the last two blocks, then reorthogonalise against the full basis.
        for first in max(0, size - 2 * initial_width), 0:
            coefficients = residual @ basis[first:size].T
            residual -= coefficients @ basis[first:size]
            projected[-width:, first:] += coefficients
        residual = residual.astype(float, copy=False)
        gram = residual @ residual.T
        gram_values, gram_vectors = np.linalg.eigh(gram)
        is_independent = gram_values > max(1e-20 * projected.max() ** 2, 1e-12 * gram_values[-1])

        is_last = not is_independent.any() or size >= max_basis_size
        if is_last or size >= next_check_size:
            next_check_size = _CHECK_GROWTH_FACTOR * size
            ritz_values, ritz_vectors = np.linalg.eigh(projected)
            leading = np.flatnonzero(ritz_values > 1e-10 * ritz_values[-1])[::-1][:k]
            ritz_values = ritz_values[leading]
            ritz_vectors = ritz_vectors[:, leading]
            last_rows = ritz_vectors[-width:]
            squared_residuals = np.einsum("ik,ij,jk->k", last_rows, gram, last_rows)
            converged = squared_residuals <= (_TOLERANCE * ritz_values) ** 2
            if is_last or (converged.all() and len(leading) == k):
                vectors = (ritz_vectors.T.astype(dtype) @ basis[:size]).T.astype(float)
                vectors = vectors / np.linalg.norm(vectors, axis=0)
                return LanczosResult(ritz_values, vectors, converged)

        whitening = gram_vectors[:, is_independent] / np.sqrt(gram_values[is_independent])
        residual = whitening.T @ residual
        block = np.linalg.inv(np.linalg.cholesky(residual @ residual.T)) @ residual
