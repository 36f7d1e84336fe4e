"""Blocks of genotypes, with the sums and matrix products that the analyses need.

A block holds V variants for the N samples of one fileset, as packed 2-bit hard calls or as dosages.
A missing genotype contributes zero to every sum and product. The kernels are imported on first use,
because importing Numba is slow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self, cast

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.genotypes import (
    CALL_CODES,
    MISSING_CALL,
    Genotypes,
    PackedCalls,
    pack_calls,
    round_dosages,
    unpack_calls,
)

_DOSAGE_BY_CODE = np.maximum(CALL_CODES, 0).astype(float)
_MISSING_INDICATOR_BY_CODE = (CALL_CODES < 0).astype(float)
_MAX_UINT8 = 255
_TARGET_CALLS_PER_TASK = 2**27
_DOSAGES_PER_BLOCK = 2**22
#: The number of dosages converted to float64 at a time, so that they stay in the CPU cache.
_DOSAGES_PER_CHUNK = 2**16
_SAMPLES_PER_TILE = 256
#: One SIMD vector, and one cache line.
_LANE_BYTES = 64

RealArray = NDArray[np.floating]


class DosageSums(NamedTuple):
    """The (V,) number of non-missing dosages, their sum and their sum of squares."""

    n: IntArray
    total: FloatArray
    sum_of_squares: FloatArray


class GenotypeCounts(NamedTuple):
    """The (V,) numbers of samples with one effect allele, with two, and with a missing call."""

    heterozygous: IntArray
    homozygous: IntArray
    missing: IntArray


@dataclass(frozen=True, eq=False)
class SampleMask:
    """A subset of the samples of one fileset, given by an (N,) boolean `mask`."""

    mask: BoolArray

    @cached_property
    def indices(self) -> IntArray:
        """The indices of the selected samples."""
        return np.flatnonzero(self.mask)

    @cached_property
    def words(self) -> NDArray[np.uint64]:
        """The mask as the low bits of packed calls, followed by at least one word of zeros."""
        bits = np.zeros((len(self.mask) // 32 * 32 + 64, 2), bool)
        bits[: len(self.mask), 0] = self.mask
        return np.packbits(bits, bitorder="little").view(np.uint64)


@dataclass(frozen=True, eq=False)
class SampleMatrix:
    """An (N, K) matrix with a row for each sample of a fileset, to multiply by many blocks.

    Products with hard calls have the dtype of `values`; float32 is twice as fast as float64.
    """

    values: RealArray

    @cached_property
    def lanes(self) -> RealArray:
        """`values` in the SIMD layout of the kernels."""
        return _to_lanes(self.values, _round_up_to_tile(len(self.values)))


class GenotypeBlock(ABC):
    """The (V, N) genotype matrix G of V variants and the N samples of one fileset."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def hard_calls(self) -> "HardCallBlock":
        """The genotypes as hard calls, which are missing where a dosage is far from an integer."""

    @abstractmethod
    def select_variants(self, variants: slice | IntArray) -> "GenotypeBlock":
        """Return the block of the rows `variants`."""

    @abstractmethod
    def to_array(self) -> NDArray[np.int8] | RealArray:
        """Return G as a (V, N) array that is negative where a genotype is missing."""

    @abstractmethod
    def compute_sums(self, samples: SampleMask) -> DosageSums:
        """Return the sums of each variant over `samples`."""

    @abstractmethod
    def find_missing_samples(self, samples: SampleMask, n_missing: int) -> NDArray[np.int32]:
        """Return the sample indices of the `n_missing` missing genotypes, in variant order."""

    @abstractmethod
    def count_missing_by_sample(self, variants: IntArray) -> IntArray:
        """Return the (N,) numbers of missing genotypes in the rows `variants`."""

    @abstractmethod
    def matmul(self, matrix: SampleMatrix, *, missing_indicator: bool = False) -> FloatArray:
        """Return the (V, K) product of G, or of its 0/1 missingness indicator, with `matrix`."""

    @abstractmethod
    def compute_weighted_sums(
        self, weights: FloatArray, missing_weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the (N, K) product Gᵀ `weights`, for (V, K) `weights`.

        A missing genotype of variant v adds `missing_weights[v]`, or zero if that is None.
        """


@dataclass(frozen=True, eq=False)
class HardCallBlock(GenotypeBlock):
    """A block of hard calls, `packed` four to a byte."""

    packed: PackedCalls
    n_samples: int

    def __post_init__(self) -> None:
        # Memory-mapped calls are read-only. Matching them avoids a second Numba specialisation.
        self.packed.flags.writeable = False

    def __len__(self) -> int:
        return len(self.packed)

    @property
    def hard_calls(self) -> "HardCallBlock":
        """The block itself, which already holds hard calls."""
        return self

    def select_variants(self, variants: slice | IntArray) -> "HardCallBlock":
        """Return the block of the rows `variants`."""
        return HardCallBlock(self.packed[variants], self.n_samples)

    def to_array(self) -> NDArray[np.int8]:
        """Return the unpacked (V, N) calls."""
        return unpack_calls(self.packed, self.n_samples)

    def count_genotypes(self, samples: SampleMask) -> GenotypeCounts:
        """Return the genotype counts of each variant among `samples`."""
        from multimorb.genetics import _genotype_kernels as kernels

        counts = GenotypeCounts(*np.empty((3, len(self)), np.int64))
        kernels.count_genotypes(self.packed, samples.words, len(samples.indices), *counts)
        return counts

    def compute_sums(self, samples: SampleMask) -> DosageSums:
        """Return the sums of each variant over `samples`."""
        counts = self.count_genotypes(samples)
        return DosageSums(
            n=len(samples.indices) - counts.missing,
            total=counts.heterozygous + 2.0 * counts.homozygous,
            sum_of_squares=counts.heterozygous + 4.0 * counts.homozygous,
        )

    def find_missing_samples(self, samples: SampleMask, n_missing: int) -> NDArray[np.int32]:
        """Return the sample indices of the `n_missing` missing calls, in variant order."""
        from multimorb.genetics import _genotype_kernels as kernels

        sample_indices = np.empty(n_missing, np.int32)
        if n_missing:
            kernels.find_missing_calls(self.packed, samples.words, sample_indices)
        return sample_indices

    def count_missing_by_sample(self, variants: IntArray) -> IntArray:
        """Return the (N,) numbers of missing calls in the rows `variants`."""
        return self.count_calls_by_sample(MISSING_CALL, variants)

    def count_calls_by_sample(self, call: int, variants: IntArray) -> IntArray:
        """Return the (N,) numbers of calls that equal `call` in the rows `variants`."""
        from multimorb.genetics import _genotype_kernels as kernels

        code = CALL_CODES.tolist().index(call)
        counts = np.zeros((4, self.packed.shape[1]), np.int64)
        for start in range(0, len(variants), _MAX_UINT8):
            chunk_counts = np.zeros(counts.shape, np.uint8)
            chunk = variants[start : start + _MAX_UINT8]
            kernels.count_code_by_sample(self.packed, chunk, code, chunk_counts)
            counts += chunk_counts
        return counts.T.ravel()[: self.n_samples]

    def matmul(self, matrix: SampleMatrix, *, missing_indicator: bool = False) -> FloatArray:
        """Return the (V, K) product of the calls, or of their missingness, with `matrix`."""
        from multimorb.genetics import _genotype_kernels as kernels

        code_values = _MISSING_INDICATOR_BY_CODE if missing_indicator else _DOSAGE_BY_CODE
        shape = (len(self), matrix.values.shape[1])
        return self._run_product_kernel(kernels.matmul_calls, code_values, matrix.lanes, shape)

    def compute_weighted_sums(
        self, weights: FloatArray, missing_weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the (N, K) product Gᵀ `weights`, plus `missing_weights` at missing calls."""
        from multimorb.genetics import _genotype_kernels as kernels

        n_columns = weights.shape[1]
        if missing_weights is not None:
            weights = np.hstack([weights, missing_weights])  # One pass gives both products.
        lanes = _to_lanes(weights, len(self))
        is_dosage_column = np.arange(lanes.shape[0] * lanes.shape[2]) < n_columns
        code_values = np.where(
            is_dosage_column, _DOSAGE_BY_CODE[:, None], _MISSING_INDICATOR_BY_CODE[:, None]
        )
        shape = (_round_up_to_tile(self.n_samples), weights.shape[1])
        sums = self._run_product_kernel(kernels.matmul_transposed_calls, code_values, lanes, shape)
        sums = sums[: self.n_samples]
        if missing_weights is None:
            return sums
        return sums[:, :n_columns] + sums[:, n_columns:]

    def to_bit_planes(self, samples: SampleMask) -> NDArray[np.uint64]:
        """Return (V, 3, ceil(N / 64)) bits: the heterozygous, homozygous and called `samples`."""
        from multimorb.genetics import _genotype_kernels as kernels

        n_words = -(-self.n_samples // 64)
        bit_planes = np.empty((len(self), 3, n_words), np.uint64)
        even_words, odd_words = samples.words[: 2 * n_words].reshape(n_words, 2).T
        kernels.fill_bit_planes(self.packed, even_words | odd_words << np.uint64(1), bit_planes)
        return bit_planes

    def _run_product_kernel(
        self,
        kernel: Callable[..., None],
        code_values: FloatArray,
        lanes: RealArray,
        shape: tuple[int, int],
    ) -> FloatArray:
        """Allocate the workspace of a product `kernel`, and return its output of `shape`."""
        from multimorb.genetics import _genotype_kernels as kernels

        n_rows, n_columns = shape
        product = _allocate_lanes(n_rows, n_columns, lanes.dtype)
        lookup = _allocate_lanes(kernels.N_LOOKUP_ROWS, 1, lanes.dtype)
        # A row length that is not a power of two spreads the rows over the cache sets.
        tile = np.empty((kernels.WORDS_PER_TILE, len(self) | 8), np.uint64)
        if len(self):
            typed_values = code_values.astype(lanes.dtype, order="C")
            kernel(self.packed, typed_values, lanes.ravel(), tile, lookup.ravel(), product.ravel())
        return _from_lanes(product, n_columns)


@dataclass(frozen=True, eq=False)
class DosageBlock(GenotypeBlock):
    """A block of (V, N) `dosages`, or of any values that are negative only where missing."""

    dosages: RealArray

    def __len__(self) -> int:
        return len(self.dosages)

    @cached_property
    def _is_complete(self) -> bool:
        return not self.dosages.size or bool(self.dosages.min() >= 0)

    @property
    def hard_calls(self) -> HardCallBlock:
        """The dosages rounded to hard calls."""
        calls = round_dosages(self.dosages.astype(np.float32, copy=False))
        return HardCallBlock(pack_calls(calls), self.dosages.shape[1])

    def select_variants(self, variants: slice | IntArray) -> "DosageBlock":
        """Return the block of the rows `variants`."""
        return DosageBlock(self.dosages[variants])

    def to_array(self) -> RealArray:
        """Return the (V, N) dosages."""
        return self.dosages

    def compute_sums(self, samples: SampleMask) -> DosageSums:
        """Return the sums of each variant over `samples`."""
        from multimorb.genetics import _genotype_kernels as kernels

        sums = np.empty((3, len(self)))
        kernels.sum_dosages(self.dosages, samples.mask.view(np.uint8), sums)
        n_called, total, sum_of_squares = sums
        return DosageSums(n_called.astype(np.int64), total, sum_of_squares)

    def find_missing_samples(self, samples: SampleMask, n_missing: int) -> NDArray[np.int32]:
        """Return the sample indices of the `n_missing` missing dosages, in variant order."""
        if not n_missing:
            return np.empty(0, np.int32)
        flat_indices = np.flatnonzero((self.dosages < 0) & samples.mask)
        return (flat_indices % len(samples.mask)).astype(np.int32)

    def count_missing_by_sample(self, variants: IntArray) -> IntArray:
        """Return the (N,) numbers of missing dosages in the rows `variants`."""
        return (self.dosages[variants] < 0).sum(axis=0)

    def matmul(self, matrix: SampleMatrix, *, missing_indicator: bool = False) -> FloatArray:
        """Return the (V, K) product of the dosages, or of their missingness, with `matrix`."""
        product = np.zeros((len(self), matrix.values.shape[1]))
        for samples, chunk in self._iter_sample_chunks(missing_indicator=missing_indicator):
            product += chunk @ matrix.values[samples]
        return product

    def compute_weighted_sums(
        self, weights: FloatArray, missing_weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the (N, K) product Gᵀ `weights`, plus `missing_weights` at missing dosages."""
        chunks = self._iter_sample_chunks(missing_indicator=False)
        sums = np.vstack([chunk.T @ weights for _, chunk in chunks])
        if missing_weights is None or self._is_complete:
            return sums
        chunks = self._iter_sample_chunks(missing_indicator=True)
        return sums + np.vstack([chunk.T @ missing_weights for _, chunk in chunks])

    def _iter_sample_chunks(self, *, missing_indicator: bool) -> Iterator[tuple[slice, FloatArray]]:
        """Yield slices of the samples, with their float64 dosages or missingness indicator."""
        chunk_size = max(1, _DOSAGES_PER_CHUNK // max(1, len(self)))
        for start in range(0, self.dosages.shape[1], chunk_size):
            samples = slice(start, start + chunk_size)
            dosages = self.dosages[:, samples]
            if missing_indicator:
                yield samples, (dosages < 0).astype(float)
            elif self._is_complete:
                yield samples, dosages.astype(float)
            else:
                yield samples, np.maximum(dosages, 0).astype(float)


@dataclass(frozen=True, eq=False)
class SparseMissingness:
    """The (V, N) 0/1 missingness indicator M of a block, in coordinate format.

    If missing calls are rare and M enters many products, this is much faster than packed calls.
    """

    variant_indices: NDArray[np.int32]
    sample_indices: NDArray[np.int32]
    n_variants: int
    n_samples: int

    @classmethod
    def from_calls(cls, calls: HardCallBlock) -> Self:
        """Locate the missing calls of every sample in `calls`."""
        all_samples = SampleMask(np.ones(calls.n_samples, bool))
        missing_counts = calls.count_genotypes(all_samples).missing
        variant_indices = np.arange(len(calls), dtype=np.int32).repeat(missing_counts)
        sample_indices = calls.find_missing_samples(all_samples, len(variant_indices))
        return cls(variant_indices, sample_indices, len(calls), calls.n_samples)

    def matmul(self, matrix: SampleMatrix) -> FloatArray:
        """Return the (V, K) product M `matrix`."""
        return _accumulate_rows(matrix, self.sample_indices, self.variant_indices, self.n_variants)

    def compute_weighted_sums(self, weights: FloatArray) -> FloatArray:
        """Return the (N, K) product Mᵀ `weights`, for (V, K) `weights`."""
        matrix = SampleMatrix(weights)
        return _accumulate_rows(matrix, self.variant_indices, self.sample_indices, self.n_samples)


def iter_blocks(
    genotypes: Genotypes, variants: pl.DataFrame, *, use_dosages: bool = True
) -> Iterator[tuple[slice, GenotypeBlock]]:
    """Yield slices of `variants`, which must share a fileset, each with its block of genotypes."""
    fileset = variants["part"][0]
    n_samples = len(genotypes.read_samples(fileset))
    if not (use_dosages and genotypes.has_dosages(fileset)):
        calls = HardCallBlock(genotypes.read_packed_calls(variants), n_samples)
        yield slice(0, len(variants)), calls
        return
    block_size = max(16, _DOSAGES_PER_BLOCK // n_samples)
    for i, dosages in enumerate(genotypes.iter_dosages(variants, block_size)):
        yield slice(i * block_size, (i + 1) * block_size), DosageBlock(dosages)


def split_into_tasks(
    genotypes: Genotypes, variants: pl.DataFrame, *group_columns: str
) -> list[pl.DataFrame]:
    """Split `variants` into consecutive tasks that each share a fileset and `group_columns`."""
    runs = pl.struct("part", *group_columns).rle()
    run_lengths = variants.select(runs.struct.field("len")).to_series()
    tasks = []
    for length, stop in zip(run_lengths, run_lengths.cum_sum(), strict=True):
        n_samples = len(genotypes.read_samples(variants["part"][stop - 1]))
        max_task_size = int(np.clip(_TARGET_CALLS_PER_TASK // n_samples, 1024, 16_384))
        n_tasks = -(-length // max_task_size)
        bounds = np.linspace(stop - length, stop, n_tasks + 1).astype(int).tolist()
        tasks += [variants[start:end] for start, end in pairwise(bounds)]
    return tasks


def _accumulate_rows(
    matrix: SampleMatrix,
    source_rows: NDArray[np.int32],
    target_rows: NDArray[np.int32],
    n_rows: int,
) -> FloatArray:
    """Return (`n_rows`, K) sums, in which row `target_rows[i]` gains `matrix[source_rows[i]]`."""
    from multimorb.genetics import _genotype_kernels as kernels

    n_columns = matrix.values.shape[1]
    sums = _allocate_lanes(n_rows, n_columns, matrix.lanes.dtype)
    for source_lanes, target_lanes in zip(matrix.lanes, sums, strict=True):
        kernels.add_rows(source_lanes.ravel(), source_rows, target_lanes.ravel(), target_rows)
    return _from_lanes(sums, n_columns)


def _round_up_to_tile(n_samples: int) -> int:
    return -(-n_samples // _SAMPLES_PER_TILE) * _SAMPLES_PER_TILE


def _allocate_lanes(n_rows: int, n_columns: int, dtype: DTypeLike) -> RealArray:
    """Return (column groups, `n_rows`, lane width) zeros, aligned to a cache line."""
    lane_width = _LANE_BYTES // np.dtype(dtype).itemsize
    n_groups = -(-n_columns // lane_width)
    n_bytes = n_groups * n_rows * _LANE_BYTES
    buffer = np.zeros(n_bytes + _LANE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _LANE_BYTES
    return buffer[offset : offset + n_bytes].view(dtype).reshape(n_groups, n_rows, lane_width)


def _to_lanes(matrix: RealArray, n_rows: int) -> RealArray:
    """Copy `matrix` into the layout of `_allocate_lanes`, padded with zeros to `n_rows` rows."""
    dtype = np.float32 if matrix.dtype == np.float32 else float
    lanes = _allocate_lanes(n_rows, matrix.shape[1], dtype)
    lane_width = lanes.shape[2]
    for i, column_group in enumerate(lanes):
        columns = matrix[:, i * lane_width : (i + 1) * lane_width]
        column_group[: len(matrix), : columns.shape[1]] = columns
    return lanes


def _from_lanes(lanes: RealArray, n_columns: int) -> FloatArray:
    """Return the first `n_columns` columns of `lanes` as a matrix, with the dtype of `lanes`."""
    n_groups, n_rows, lane_width = lanes.shape
    matrix = lanes.transpose(1, 0, 2).reshape(n_rows, n_groups * lane_width)
    return cast(FloatArray, matrix[:, :n_columns])
