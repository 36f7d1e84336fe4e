"""Products and sums over packed hard calls and over dosages match dense linear algebra."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from multimorb.data.genotypes import pack_calls, unpack_calls
from multimorb.genetics.genotype_blocks import DosageBlock, HardCallBlock, SampleMask, SampleMatrix
from tests.support.genotypes import simulate_calls


@given(st.integers(1, 600), st.integers(1, 20), st.integers(1, 19), st.integers(0, 99))
def test_block_operations_match_dense_matrices(n_samples, n_variants, n_columns, seed):
    rng = np.random.default_rng(seed)
    calls = simulate_calls(rng, n_variants, n_samples, 0.2)
    samples = SampleMask(rng.random(n_samples) < 0.7)
    packed = pack_calls(calls)
    packed[:, -1] |= 0xFF << 2 * (n_samples % 4 or 4) & 0x55  # Padding bits may have any value.
    assert np.array_equal(unpack_calls(packed, n_samples), calls)

    dosages = np.maximum(calls, 0).astype(float)
    is_missing = calls < 0
    columns = rng.standard_normal((n_samples, n_columns))
    weights = rng.standard_normal((n_variants, n_columns))
    expected_scores = dosages.T @ weights + is_missing.T @ (1 - weights)
    expected_sums = np.array([1.0 - is_missing, dosages, dosages**2]) @ samples.mask
    _, missing_samples = np.nonzero(is_missing & samples.mask)
    for block in (HardCallBlock(packed, n_samples), DosageBlock(calls.astype(np.float32))):
        for matrix, missing_indicator in ((dosages, False), (is_missing, True)):
            actual = block.matmul(SampleMatrix(columns), missing_indicator=missing_indicator)
            assert np.allclose(actual, matrix @ columns)
        assert np.allclose(block.compute_weighted_sums(weights, 1 - weights), expected_scores)
        assert np.array_equal(block.compute_sums(samples), expected_sums)
        actual = block.find_missing_samples(samples, len(missing_samples))
        assert np.array_equal(actual, missing_samples)
