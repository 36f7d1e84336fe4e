"""Counts and matrix products on packed 2-bit hard calls, without unpacking them.

`packed` is (V, ceil(N / 4)) uint8 for V variants and N samples, in the coding of a PLINK .bed file:
0b00 is two effect alleles, 0b01 is missing, 0b10 is one and 0b11 is none. A 64-bit word holds the
calls of 32 samples, and `mask_words` has the low bit of each selected sample's call set.

The products use lookup tables (the "method of four Russians"). A byte holds four calls, so it
selects one of the 256 weighted sums of four rows of the dense matrix. The sums are tabulated once
for each word, and then serve every variant of the block. A dense (rows, K) matrix is stored as
lanes (see `numerics._primitives`): a flattened (ceil(K / lane width), rows, lane width) array.
"""

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import cache_depends_on, fastmath_helper, nrt_free_helper, nrt_free_kernel
from multimorb.data.genotypes import PackedCalls
from multimorb.numerics._primitives import (
    add_lanes,
    count_set_bits,
    count_trailing_zeros,
    get_lane_width,
    load_uint64,
    prefetch,
    to_int64,
)

LaneArray = NDArray[np.floating]
WordArray = NDArray[np.uint64]

#: The words of each variant that are loaded together: one cache line.
WORDS_PER_TILE = 8
#: The lookup table has 256 rows for each of the 8 bytes of a word. The padding keeps the most used
#: rows of different bytes in different cache sets.
_ROWS_PER_BYTE = 265
#: Then come 16 rows for the low nibble of one byte, 16 for its high nibble, and a row of zeros.
_LOW_NIBBLE_ROW = 8 * _ROWS_PER_BYTE
_HIGH_NIBBLE_ROW = _LOW_NIBBLE_ROW + 16
_ZERO_ROW = _HIGH_NIBBLE_ROW + 16
N_LOOKUP_ROWS = _ZERO_ROW + 1
#: How many variants ahead of the current one to prefetch.
_PREFETCH_DISTANCE = 24
_ONE = np.uint64(1)
_LOW_BITS = np.uint64(0x5555555555555555)


@nrt_free_helper
def _load_padded_word(packed: PackedCalls, variant: int, word_index: int) -> np.uint64:
    """Return one word of a variant, with zeros for any bytes beyond the end of its row."""
    n_bytes = packed.shape[1]
    if 8 * word_index + 8 <= n_bytes:
        return load_uint64(packed, variant * n_bytes + 8 * word_index)
    word = np.uint64(0)
    for byte in range(8 * word_index, n_bytes):
        word |= np.uint64(packed[variant, byte]) << np.uint64(8 * (byte - 8 * word_index))
    return word


@nrt_free_helper
def _load_tile(packed: PackedCalls, first_word: int, tile: WordArray) -> None:
    """Set `tile[w, v]` to the word `first_word + w` of variant v."""
    n_bytes = packed.shape[1]
    end_byte = 8 * (first_word + WORDS_PER_TILE)
    for v in range(len(packed)):
        if end_byte <= n_bytes:
            prefetch(packed, (v + _PREFETCH_DISTANCE) * n_bytes + end_byte - 1)
            for w in range(WORDS_PER_TILE):
                tile[w, v] = load_uint64(packed, v * n_bytes + 8 * (first_word + w))
        else:
            for w in range(WORDS_PER_TILE):
                tile[w, v] = _load_padded_word(packed, v, first_word + w)


@nrt_free_helper
def _get_lookup_rows(word: np.uint64) -> tuple[int, ...]:
    """Return the row of the lookup table for each of the 8 bytes of `word`."""
    bits = to_int64(word)
    return (
        bits & 255,
        1 * _ROWS_PER_BYTE + (bits >> 8 & 255),
        2 * _ROWS_PER_BYTE + (bits >> 16 & 255),
        3 * _ROWS_PER_BYTE + (bits >> 24 & 255),
        4 * _ROWS_PER_BYTE + (bits >> 32 & 255),
        5 * _ROWS_PER_BYTE + (bits >> 40 & 255),
        6 * _ROWS_PER_BYTE + (bits >> 48 & 255),
        7 * _ROWS_PER_BYTE + (bits >> 56 & 255),
    )


@nrt_free_kernel
@cache_depends_on(add_lanes)
def matmul_calls(
    packed: PackedCalls,
    code_values: LaneArray,
    matrix: LaneArray,
    tile: WordArray,
    lookup: LaneArray,
    out: LaneArray,
) -> None:
    """Compute `out[v, k] += Σ_i code_values[code[v, i]] * matrix[i, k]`.

    Parameters
    ----------
    packed : (V, ceil(N / 4))
    code_values : (4,)
        The numeric value of each 2-bit code.
    matrix : lanes of (N, K)
        N is padded with zeros to a multiple of 256 samples, which is one tile.
    tile : (WORDS_PER_TILE, at least V)
        Workspace.
    lookup : N_LOOKUP_ROWS lanes
        Workspace.
    out : lanes of (V, K)
    """
    n_variants = len(packed)
    n_words = (packed.shape[1] + 8 * WORDS_PER_TILE - 1) // (8 * WORDS_PER_TILE) * WORDS_PER_TILE
    width = get_lane_width(out)
    for first_word in range(0, n_words, WORDS_PER_TILE):
        _load_tile(packed, first_word, tile)
        for lane in range(len(out) // (width * n_variants)):
            for w in range(WORDS_PER_TILE):
                for byte in range(8):
                    byte_offset = width * (32 * (lane * n_words + first_word + w) + 4 * byte)
                    # Tabulate the 16 sums for each nibble (two samples), then their 256 pairs.
                    for i in range(32):
                        offset = byte_offset + (i >> 4) * 2 * width
                        first_value = code_values[i & 3]
                        second_value = code_values[i >> 2 & 3]
                        for k in range(width):
                            lookup[width * (_LOW_NIBBLE_ROW + i) + k] = (
                                first_value * matrix[offset + k]
                                + second_value * matrix[offset + width + k]
                            )
                    for i in range(256):
                        row = _ROWS_PER_BYTE * byte + i
                        low_row = _LOW_NIBBLE_ROW + (i & 15)
                        high_row = _HIGH_NIBBLE_ROW + (i >> 4)
                        add_lanes(lookup, row, lookup, low_row, lookup, (high_row,))
                for v in range(n_variants):
                    row = lane * n_variants + v
                    add_lanes(out, row, out, row, lookup, _get_lookup_rows(tile[w, v]))


@nrt_free_kernel
@cache_depends_on(add_lanes)
def matmul_transposed_calls(
    packed: PackedCalls,
    code_values: LaneArray,
    matrix: LaneArray,
    tile: WordArray,
    lookup: LaneArray,
    out: LaneArray,
) -> None:
    """Compute `out[i, k] += Σ_v code_values[code[v, i], k] * matrix[v, k]`.

    Parameters
    ----------
    packed : (V, ceil(N / 4))
    code_values : (4, K)
        The numeric value of each 2-bit code in each column, with K padded to complete lanes.
    matrix : lanes of (V, K)
    tile : (WORDS_PER_TILE, at least V)
        Workspace.
    lookup : N_LOOKUP_ROWS lanes
        Workspace, which must be zero on entry.
    out : lanes of (N, K)
        N is padded to a multiple of 256 samples, which is one tile.
    """
    n_variants = len(packed)
    n_words = (packed.shape[1] + 8 * WORDS_PER_TILE - 1) // (8 * WORDS_PER_TILE) * WORDS_PER_TILE
    width = get_lane_width(out)
    for first_word in range(0, n_words, WORDS_PER_TILE):
        _load_tile(packed, first_word, tile)
        for lane in range(len(matrix) // (width * n_variants)):
            for w in range(WORDS_PER_TILE):
                for v in range(n_variants):
                    for row in _get_lookup_rows(tile[w, v]):
                        add_lanes(lookup, row, lookup, row, matrix, (lane * n_variants + v,))
                for byte in range(8):
                    # Reduce the 256 sums by byte value to 16 for each nibble, then to samples.
                    for i in range(256):
                        row = _ROWS_PER_BYTE * byte + i
                        low_row = _LOW_NIBBLE_ROW + (i & 15)
                        high_row = _HIGH_NIBBLE_ROW + (i >> 4)
                        add_lanes(lookup, low_row, lookup, low_row, lookup, (row,))
                        add_lanes(lookup, high_row, lookup, high_row, lookup, (row,))
                        add_lanes(lookup, row, lookup, _ZERO_ROW, lookup, (_ZERO_ROW,))
                    byte_offset = width * (32 * (lane * n_words + first_word + w) + 4 * byte)
                    for i in range(32):
                        offset = byte_offset + (i >> 4) * 2 * width
                        nibble_offset = width * (_LOW_NIBBLE_ROW + i)
                        for k in range(width):
                            total = lookup[nibble_offset + k]
                            lookup[nibble_offset + k] = 0
                            column = width * lane + k
                            out[offset + k] += code_values[i & 3, column] * total
                            out[offset + width + k] += code_values[i >> 2 & 3, column] * total


@nrt_free_kernel
@cache_depends_on(count_set_bits)
def count_genotypes(
    packed: PackedCalls,
    mask_words: WordArray,
    n_selected: int,
    heterozygous: IntArray,
    homozygous: IntArray,
    missing: IntArray,
) -> None:
    """Fill three (V,) arrays with the genotype counts of the `n_selected` samples in `mask_words`.

    `homozygous` counts the samples with two effect alleles.
    """
    n_full_words = packed.shape[1] // 8
    for v in range(len(packed)):
        n_low = n_high = n_both = 0
        for w in range(n_full_words):
            word = load_uint64(packed, v * packed.shape[1] + 8 * w)
            low_bits = word & mask_words[w]
            high_bits = word >> _ONE & mask_words[w]
            n_low += count_set_bits(low_bits)
            n_high += count_set_bits(high_bits)
            n_both += count_set_bits(low_bits & high_bits)
        word = _load_padded_word(packed, v, n_full_words)
        low_bits = word & mask_words[n_full_words]
        high_bits = word >> _ONE & mask_words[n_full_words]
        n_both += count_set_bits(low_bits & high_bits)
        heterozygous[v] = n_high + count_set_bits(high_bits) - n_both
        missing[v] = n_low + count_set_bits(low_bits) - n_both
        homozygous[v] = n_selected - heterozygous[v] - missing[v] - n_both


@nrt_free_kernel
def count_code_by_sample(
    packed: PackedCalls, variants: IntArray, code: int, out: NDArray[np.uint8]
) -> None:
    """Add to `out[i % 4, i // 4]` the number of `variants` at which sample i has the 2-bit `code`.

    `out` is (4, ceil(N / 4)) uint8, so `variants` may have at most 255 entries.
    """
    first_counts = out[0]
    second_counts = out[1]
    third_counts = out[2]
    fourth_counts = out[3]
    inverted_codes = np.uint8(~(0x55 * code))
    for v in variants:
        row = packed[v]
        for byte in range(len(row)):
            equal_bits = np.uint8(row[byte] ^ inverted_codes)
            matches = np.uint8(equal_bits & equal_bits >> 1)
            first_counts[byte] += matches & 1
            second_counts[byte] += matches >> 2 & 1
            third_counts[byte] += matches >> 4 & 1
            fourth_counts[byte] += matches >> 6 & 1


@nrt_free_kernel
@cache_depends_on(count_trailing_zeros)
def find_missing_calls(packed: PackedCalls, mask_words: WordArray, out: NDArray[np.int32]) -> None:
    """Fill `out` with the sample index of each missing call in `mask_words`, in variant order."""
    n_missing = 0
    n_bytes = packed.shape[1]
    for v in range(len(packed)):
        for w in range((n_bytes + 7) // 8):
            if w < n_bytes // 8:  # `_load_padded_word` costs three times the rest of this loop.
                word = load_uint64(packed, v * n_bytes + 8 * w)
            else:
                word = _load_padded_word(packed, v, w)
            missing_bits = word & ~(word >> _ONE) & mask_words[w]
            while missing_bits:
                out[n_missing] = 32 * w + (count_trailing_zeros(missing_bits) >> 1)
                n_missing += 1
                missing_bits &= missing_bits - _ONE


@nrt_free_helper
def _split_bit_planes(
    first_word: np.uint64, second_word: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the heterozygous, homozygous and called bits of two words' samples, interleaved."""
    low_bits = (first_word & _LOW_BITS) | (second_word & _LOW_BITS) << _ONE
    high_bits = (first_word >> _ONE & _LOW_BITS) | (second_word & ~_LOW_BITS)
    return high_bits & ~low_bits, ~(high_bits | low_bits), high_bits | ~low_bits


@nrt_free_kernel
@cache_depends_on(load_uint64)
def fill_bit_planes(packed: PackedCalls, sample_bits: WordArray, out: WordArray) -> None:
    """Fill the (V, 3, ceil(N / 64)) `out` with the heterozygous, homozygous and called samples.

    Each word of `out` interleaves the samples of two words of `packed`. `sample_bits` selects
    samples in the same interleaved order.
    """
    n_full_words = packed.shape[1] // 16
    for v in range(len(packed)):
        for w in range(n_full_words):
            offset = v * packed.shape[1] + 16 * w
            heterozygous, homozygous, called = _split_bit_planes(
                load_uint64(packed, offset), load_uint64(packed, offset + 8)
            )
            mask = sample_bits[w]
            out[v, 0, w] = heterozygous & mask
            out[v, 1, w] = homozygous & mask
            out[v, 2, w] = called & mask
        for w in range(n_full_words, out.shape[2]):
            heterozygous, homozygous, called = _split_bit_planes(
                _load_padded_word(packed, v, 2 * w), _load_padded_word(packed, v, 2 * w + 1)
            )
            mask = sample_bits[w]
            out[v, 0, w] = heterozygous & mask
            out[v, 1, w] = homozygous & mask
            out[v, 2, w] = called & mask


@nrt_free_kernel
@cache_depends_on(add_lanes)
def add_rows(
    source: LaneArray, source_rows: NDArray[np.int32], out: LaneArray, out_rows: NDArray[np.int32]
) -> None:
    """Compute `out[out_rows[i]] += source[source_rows[i]]` for each i, on arrays of lanes."""
    for i in range(len(source_rows)):
        row = to_int64(out_rows[i])
        add_lanes(out, row, out, row, source, (to_int64(source_rows[i]),))


@fastmath_helper
def _sum_variant_dosages(
    dosages: NDArray[np.floating], sample_mask: NDArray[np.uint8]
) -> tuple[float, float, float]:
    n_called = total = sum_of_squares = 0.0
    for i in range(len(dosages)):
        # A 0/1 weight in place of a branch lets the loop vectorise.
        weight = 1.0 if (dosages[i] >= 0) & (sample_mask[i] > 0) else 0.0
        dosage = weight * float(dosages[i])
        n_called += weight
        total += dosage
        sum_of_squares += dosage * dosage
    return n_called, total, sum_of_squares


@nrt_free_kernel
def sum_dosages(
    dosages: NDArray[np.floating], sample_mask: NDArray[np.uint8], out: FloatArray
) -> None:
    """Fill the (3, V) `out` with the count, sum and sum of squares of each variant's dosages.

    `dosages` is (V, N) and negative where missing. Only the samples in `sample_mask` contribute.
    """
    for v in range(len(dosages)):
        out[0, v], out[1, v], out[2, v] = _sum_variant_dosages(dosages[v], sample_mask)
