"""Complete-case least squares for variants with missing calls, by downdating a Gram matrix."""

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import cache_depends_on, fastmath_helper, nrt_free_kernel
from multimorb.numerics._primitives import prefetch

#: The number of samples processed at a time. Rows of this length fall in different cache sets.
TILE_SIZE = 544
#: A Cholesky pivot below this relative size marks a linearly dependent column.
_PIVOT_TOLERANCE = 1e-10


@fastmath_helper
def compute_dot(first: FloatArray, second: FloatArray, length: int) -> float:
    """Return the dot product of `first[:length]` and `second[:length]`."""
    total = 0.0
    for i in range(length):
        total += first[i] * second[i]
    return total


@fastmath_helper
def factorise_cholesky(matrix: FloatArray, n_pivots: int, n_rows: int) -> int:
    """Overwrite `n_pivots` columns of a lower triangle with its Cholesky factor; return the rank.

    Rows from `n_pivots` to `n_rows` are right-hand sides b, which become L⁻¹ b. The diagonal must
    be of order 1. A column that depends linearly on the earlier ones is set to zero.
    """
    rank = 0
    for j in range(n_pivots):
        pivot = matrix[j, j] - compute_dot(matrix[j], matrix[j], j)
        scale = pivot**-0.5 if pivot > _PIVOT_TOLERANCE * max(1.0, matrix[j, j]) else 0.0
        rank += scale > 0
        matrix[j, j] = pivot * scale
        for i in range(j + 1, n_rows):
            matrix[i, j] = (matrix[i, j] - compute_dot(matrix[i], matrix[j], j)) * scale
    return rank


@nrt_free_kernel
@cache_depends_on(prefetch)
def adjust_complete_cases(
    columns: FloatArray,
    full_gram: FloatArray,
    n_covariates: int,
    products: FloatArray,
    missing_offsets: IntArray,
    missing_samples: NDArray[np.int32],
    tile: FloatArray,
    gram: FloatArray,
    rank: FloatArray,
    explained: FloatArray,
    xy: FloatArray,
    yy: FloatArray,
) -> None:
    """Project the covariates out of each variant and trait, among the samples with a call.

    For a variant x, the Gram matrix of `columns` Z = [C, Y] among its called samples is ZᵀZ minus
    z zᵀ for the row z of each missing sample. With CᵀC = L Lᵀ, a = L⁻¹ Cᵀx and b = L⁻¹ Cᵀy, the
    outputs are `explained` = aᵀa, `xy` = xᵀy - aᵀb and `yy` = yᵀy - bᵀb. The outputs of a variant
    with no missing call are not written.

    Parameters
    ----------
    columns : (N, q + K)
        q = `n_covariates` covariates, then K traits.
    full_gram : (q + K, q + K)
        ZᵀZ over all samples.
    products : (V, q + K)
        xᵀZ for each variant.
    missing_offsets : (V + 1,)
        Variant v is missing for `missing_samples[missing_offsets[v]:missing_offsets[v + 1]]`.
    tile : (q + K, TILE_SIZE)
        Workspace.
    gram : (q + K + 1, q + K)
        Workspace.
    rank, explained : (V,)
        Outputs. `rank` is that of C among the called samples.
    xy, yy : (V, K)
        Outputs.
    """
    n_columns = columns.shape[1]
    for v in range(len(products)):
        if missing_offsets[v] == missing_offsets[v + 1]:
            continue
        for i in range(n_columns):
            for j in range(min(i, n_covariates)):
                gram[i, j] = full_gram[i, j]
            gram[i, i] = full_gram[i, i]
            gram[n_columns, i] = products[v, i]
        for start in range(missing_offsets[v], missing_offsets[v + 1], TILE_SIZE):
            n_samples = min(TILE_SIZE, missing_offsets[v + 1] - start)
            for k in range(n_samples):
                upcoming_sample = missing_samples[min(start + k + 8, len(missing_samples) - 1)]
                for i in range(0, n_columns + 7, 8):
                    prefetch(columns, upcoming_sample * n_columns + i)
                row = columns[missing_samples[start + k]]
                for i in range(n_columns):
                    tile[i, k] = row[i]
            n_padded = (n_samples + 31) // 32 * 32  # Padding avoids a scalar remainder loop.
            for i in range(n_columns):
                for k in range(n_samples, n_padded):
                    tile[i, k] = 0
                for j in range(min(i, n_covariates)):
                    gram[i, j] -= compute_dot(tile[i], tile[j], n_padded)
                gram[i, i] -= compute_dot(tile[i], tile[i], n_padded)
        rank[v] = factorise_cholesky(gram, n_covariates, n_columns + 1)
        explained[v] = compute_dot(gram[n_columns], gram[n_columns], n_covariates)
        for i in range(n_covariates, n_columns):
            trait = i - n_covariates
            xy[v, trait] = products[v, i] - compute_dot(gram[i], gram[n_columns], n_covariates)
            yy[v, trait] = gram[i, i] - compute_dot(gram[i], gram[i], n_covariates)
