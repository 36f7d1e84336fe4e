"""Counting the fields of each line of a block, without splitting the lines.

Each class of byte is a bit mask packed into 64-bit words, so a block is checked in a small fraction
of the time that parsing it takes.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import IntArray

#: How quotes are parsed: as ordinary characters, as in RFC 4180, or removed after splitting.
Quoting = Literal["none", "standard", "after_split"]
_BitMask = NDArray[np.uint64]
_NEWLINE = ord("\n")
_QUOTE = ord('"')
_SPACE = ord(" ")
_CHUNK_BYTES = 2**18  # A chunk's comparison stays in the CPU cache.


def find_line_ends(text: bytes) -> IntArray:
    """Return the offset after each line feed."""
    data = np.frombuffer(text, np.uint8)
    return np.concatenate(
        [
            np.flatnonzero(data[start : start + _CHUNK_BYTES] == _NEWLINE) + (start + 1)
            for start in range(0, len(data), _CHUNK_BYTES)
        ]
    )


def detect_quoting(
    text: bytes, line_ends: IntArray, separator: str, field_count: int
) -> Quoting | None:
    """Return the quoting under which every line has `field_count` fields, or None."""
    data = np.frombuffer(text, np.uint8)
    separators = _find_bytes(data, ord(separator))
    expected_counts = (field_count - 1) * np.arange(1, len(line_ends) + 1)

    def has_field_count(mask: _BitMask) -> bool:
        return np.array_equal(_count_bits_before(mask, line_ends - 1), expected_counts)

    if b'"' not in text:
        return "none" if has_field_count(separators) else None
    quotes = _find_bytes(data, _QUOTE)
    newlines = _find_bytes(data, _NEWLINE)
    boundaries = separators | newlines
    field_starts = _shift_forward(boundaries)
    field_starts[0] |= 1
    quoted = _compute_prefix_xor(quotes)
    opening_quotes = quotes & quoted
    closing_quotes = quotes & ~quoted
    is_well_formed = not (
        (quoted & newlines).any()
        or (opening_quotes & ~(field_starts | _shift_forward(quotes))).any()
        or (_shift_forward(closing_quotes) & ~(boundaries | quotes)).any()
    )
    if is_well_formed and has_field_count(separators & ~quoted):
        return "standard"
    if not has_field_count(separators):
        return None
    if not (quotes & (field_starts | _shift_forward(_find_bytes(data, _SPACE)))).any():
        return "none"
    return "after_split" if separator == "\t" and b'\\"' not in text else None


def _find_bytes(data: NDArray[np.uint8], value: int) -> _BitMask:
    """Return the mask whose bit i, in little-endian order, is set if `data[i]` equals `value`."""
    chunks = [
        np.packbits(data[start : start + _CHUNK_BYTES] == value, bitorder="little")
        for start in range(0, len(data), _CHUNK_BYTES)
    ]
    padding = np.zeros(-sum(map(len, chunks)) % 8, np.uint8)
    return np.concatenate([*chunks, padding]).view("<u8")


def _shift_forward(mask: _BitMask) -> _BitMask:
    """Return the mask of the bytes that follow those in `mask`."""
    shifted = mask << np.uint64(1)
    shifted[1:] |= mask[:-1] >> np.uint64(63)
    return shifted


def _compute_prefix_xor(mask: _BitMask) -> _BitMask:
    """Return the mask of the bytes up to which `mask` has an odd number of bits."""
    parity = mask.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << np.uint64(shift)
    carries = np.bitwise_xor.accumulate(parity[:-1] >> np.uint64(63))
    parity[1:] ^= carries * np.uint64(2**64 - 1)
    return parity


def _count_bits_before(mask: _BitMask, offsets: IntArray) -> IntArray:
    """Return the number of set bits of `mask` before each of `offsets`."""
    word_indices = offsets >> 6
    later_bits = mask[word_indices] >> (offsets & 63).astype(np.uint64)
    totals = np.cumsum(np.bitwise_count(mask), dtype=np.int64)
    return totals[word_indices] - np.bitwise_count(later_bits)
