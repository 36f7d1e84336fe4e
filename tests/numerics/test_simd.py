"""The SIMD vector type, against NumPy in double precision."""

import numpy as np
import pytest

from multimorb.base.jit import cache_depends_on, nrt_free_kernel
from multimorb.numerics._simd import (
    VECTOR_WIDTH,
    compute_exp,
    compute_expm1,
    compute_log,
    load_vector,
    reduce_max,
    reduce_sum,
    store_vector,
)


@nrt_free_kernel
@cache_depends_on(load_vector)
def apply_functions(values, elementwise, reductions):
    for row in range(len(values)):
        vector = load_vector(values, (row,))
        store_vector(elementwise, (0, row), compute_exp(vector))
        store_vector(elementwise, (1, row), compute_expm1(vector))
        store_vector(elementwise, (2, row), compute_log(vector * vector))
        store_vector(elementwise, (3, row), (2 - vector) / 4 + 0.5 * vector)
        reductions[0, row] = reduce_sum(vector)
        reductions[1, row] = reduce_max(vector)


def test_vector_functions_match_numpy():
    magnitudes = np.geomspace(1e-18, 80, 100 * VECTOR_WIDTH)
    values = np.random.default_rng(1).permutation(np.append(magnitudes, -2 * magnitudes))
    values = values.astype(np.float32).reshape(-1, VECTOR_WIDTH)
    elementwise = np.empty((4, *values.shape), np.float32)
    reductions = np.empty((2, len(values)))
    apply_functions(values, elementwise, reductions)
    x = values.astype(np.float64)
    np.testing.assert_allclose(elementwise[0], np.exp(np.maximum(x, -60)), rtol=5e-6)
    np.testing.assert_allclose(elementwise[1], np.expm1(x), rtol=5e-6)
    np.testing.assert_allclose(elementwise[2], np.log(x**2), rtol=1e-6, atol=2e-7)
    np.testing.assert_allclose(elementwise[3], 0.5 + x / 4, rtol=1e-6, atol=1e-6)
    assert reductions[0] == pytest.approx(x.sum(axis=1), abs=1e-4)
    assert reductions[1].tolist() == x.max(axis=1).tolist()
