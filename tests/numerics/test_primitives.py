"""The intrinsics that emit LLVM IR, which a new release of Numba or llvmlite could break."""

import numba
import numpy as np
import pytest

from multimorb.numerics._primitives import (
    add_lanes,
    count_set_bits,
    count_trailing_zeros,
    get_lane_width,
    load_uint64,
    prefetch,
)


def test_bit_counts_match_python():
    count_bits = numba.njit(lambda word: (count_set_bits(word), count_trailing_zeros(word)))
    for word in (1, 0b101000, 2**63, 2**64 - 1):
        lowest_bit = word & -word
        assert count_bits(np.uint64(word)) == (word.bit_count(), lowest_bit.bit_length() - 1)


def test_load_uint64_reads_at_unaligned_offsets():
    load_word = numba.njit(lambda array, offset: load_uint64(array, offset))
    array = np.arange(240, 256, dtype=np.uint8)
    for offset in range(9):
        assert load_word(array, offset) == np.frombuffer(array[offset:][:8], np.uint64)[0]


def test_prefetch_beyond_the_array_has_no_effect():
    array = np.ones(4)
    numba.njit(lambda array, offset: prefetch(array, offset))(array, 2**30)
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize(("dtype", "expected_width"), [(np.float64, 8), (np.float32, 16)])
def test_add_lanes_adds_rows_of_one_simd_vector(dtype, expected_width):
    @numba.njit
    def add_rows(out, terms):
        add_lanes(out, 1, terms, 0, terms, (2, 3))
        return get_lane_width(out)

    terms = np.random.default_rng(0).standard_normal((4, expected_width)).astype(dtype)
    out = np.zeros((3, expected_width), dtype)
    assert add_rows(out.ravel(), terms.ravel()) == expected_width
    np.testing.assert_array_equal(out[1], terms[0] + terms[2] + terms[3])
    assert not out[[0, 2]].any()
