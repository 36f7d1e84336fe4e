"""One interval's data as a sparse indicator matrix, indexed for fast contingency tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import nrt_free_kernel

RowIndices = NDArray[np.int32]
UInt64Array = NDArray[np.uint64]

_MAX_TABULATED_TERMS = 2**21


class IndicatorMatrix(NamedTuple):
    """Discrete variables as indicator columns, one for each level except the baseline.

    Attributes
    ----------
    n_rows
        Number of people.
    n_nodes
        The first `n_nodes` variables may have parents. The others can only be parents.
    n_binary
        The first `n_binary` variables have two levels, so their index is also their column's.
    variable_starts : (n_variables + 1,)
        Variable v has the columns from `variable_starts[v]` up to `variable_starts[v + 1]`.
    column_counts : (n_columns,)
        Number of ones in each column.
    column_ranks : (n_columns,)
        Rank of each column by descending count.
    column_starts, row_indices
        The matrix in compressed sparse column form.
    row_starts, column_indices
        The matrix in compressed sparse row form. Rows are sorted by descending number of ones.
    dense_rows : (n_dense_rows, n_words)
        A copy of the first rows, with one bit per column.
    bitset_starts, bitsets
        For each column, every more frequent column as a bit set over that column's ones.
    column_keys : (n_columns,)
        Random 64-bit keys. The hash of a set of columns is the XOR of their keys.
    alphas : (n_shapes, 2)
        For each shape of contingency table, the Dirichlet hyperparameter alpha of one cell, and
        lgamma(alpha).
    bdeu_terms : (n_shapes, n_tabulated_counts)
        lgamma(alpha + count) - lgamma(alpha), for each shape and each small count.
    shape_codes : (n_variables,)
        The shape index of a table is the sum of its variables' codes. A binary variable has code
        1, and each multilevel variable has a separate bit.
    log_prior : (max_parents + 1,)
        Log prior weight of a parent set, by its size.
    """

    n_rows: int
    n_nodes: int
    n_binary: int
    variable_starts: IntArray
    column_counts: NDArray[np.uint32]
    column_ranks: IntArray
    column_starts: IntArray
    row_indices: NDArray[np.uint32]
    row_starts: NDArray[np.uint32]
    column_indices: NDArray[np.uint16]
    dense_rows: UInt64Array
    bitset_starts: IntArray
    bitsets: UInt64Array
    column_keys: UInt64Array
    alphas: FloatArray
    bdeu_terms: FloatArray
    shape_codes: IntArray
    log_prior: FloatArray

    @property
    def n_variables(self) -> int:
        """The number of variables, including those that can only be parents."""
        return len(self.shape_codes)

    @property
    def max_parents(self) -> int:
        """The maximum number of parents of a node."""
        return len(self.log_prior) - 1

    def find_identical_variables(self, excluded: IntArray) -> tuple[IntArray, IntArray]:
        """Find the binary variables, other than `excluded`, that have the same data as another.

        A node is never grouped with a variable that can only be a parent. Returns the variables,
        sorted by group, and the group index of each.
        """
        counts = self.column_counts[: self.n_binary]
        has_repeated_count = np.bincount(counts)[counts] > 1
        groups: dict[tuple[bool, bytes], list[int]] = {}
        for variable in np.setdiff1d(np.flatnonzero(has_repeated_count), excluded).tolist():
            rows = self.row_indices[self.column_starts[variable] : self.column_starts[variable + 1]]
            groups.setdefault((variable < self.n_nodes, rows.tobytes()), []).append(variable)
        pairs = [
            (variable, group_index)
            for group_index, group in enumerate(groups.values())
            if len(group) > 1
            for variable in group
        ]
        variables, group_indices = np.array(pairs, np.int64).reshape(-1, 2).T
        return variables, group_indices

    @classmethod
    def from_variables(
        cls,
        n_rows: int,
        variables: Sequence[Sequence[RowIndices]],
        n_nodes: int,
        log_prior: FloatArray,
        ess: float,
    ) -> Self:
        """Index `variables`, each given as the row indices of its non-baseline levels.

        Binary variables must come first. `ess` is the equivalent sample size of the BDeu score.
        """
        n_levels = np.array([len(variable) + 1 for variable in variables])
        columns = [rows for variable in variables for rows in variable]
        column_counts = np.array([len(rows) for rows in columns])
        column_order = np.argsort(-column_counts, kind="stable")
        column_ranks = np.argsort(column_order)
        column_keys = np.random.default_rng(0).integers(2**64, size=len(columns), dtype=np.uint64)

        # A row's sort key has its number of ones in the high bits and their hash in the low bits.
        # The densest rows, which are read most often, become contiguous, and the result does not
        # depend on the order of the input rows.
        sort_keys = np.zeros(n_rows, np.uint64)
        for rows, key in zip(columns, column_keys, strict=True):
            sort_keys[rows] += np.uint64(2**48) + (key >> np.uint64(32))
        row_order = np.argsort(~sort_keys)
        row_counts = sort_keys >> np.uint64(48)
        row_ranks = np.empty(n_rows, np.uint32)
        row_ranks[row_order] = np.arange(n_rows)
        row_starts = np.append(0, np.cumsum(row_counts[row_order], dtype=np.int64))

        bitset_starts = np.append(0, np.cumsum(column_ranks * ((column_counts + 63) // 64)))
        n_words = (len(columns) + 63) // 64
        alphas, bdeu_terms, shape_codes = _build_bdeu_tables(n_rows, n_levels, len(log_prior), ess)
        data = cls(
            n_rows=n_rows,
            n_nodes=n_nodes,
            n_binary=int(np.count_nonzero(n_levels == 2)),
            variable_starts=np.append(0, np.cumsum(n_levels - 1)),
            column_counts=column_counts.astype(np.uint32),
            column_ranks=column_ranks,
            column_starts=np.append(0, np.cumsum(column_counts)),
            row_indices=np.concatenate([np.sort(row_ranks[rows]) for rows in columns]),
            row_starts=row_starts.astype(np.uint32),
            column_indices=np.empty(column_counts.sum(), np.uint16),
            dense_rows=np.zeros((np.count_nonzero(row_counts >= n_words), n_words), np.uint64),
            bitset_starts=bitset_starts,
            bitsets=np.zeros(bitset_starts[-1], np.uint64),
            column_keys=column_keys,
            alphas=alphas,
            bdeu_terms=bdeu_terms,
            shape_codes=shape_codes,
            log_prior=log_prior,
        )
        _fill_indices(data, column_order, data.row_starts.copy())
        return data


def _build_bdeu_tables(
    n_rows: int, n_levels: IntArray, max_family_size: int, ess: float
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the `alphas`, `bdeu_terms` and `shape_codes` of an `IndicatorMatrix`."""
    cell_counts = 2.0 ** np.arange(2 ** max_family_size.bit_length())
    shape_codes = np.ones(len(n_levels), np.int64)
    for variable in np.flatnonzero(n_levels > 2):
        shape_codes[variable] = len(cell_counts)
        cell_counts = np.append(cell_counts, cell_counts * n_levels[variable])
    alphas = np.array([(alpha, math.lgamma(alpha)) for alpha in ess / cell_counts])
    bdeu_terms = np.empty((len(alphas), min(n_rows + 1, _MAX_TABULATED_TERMS // len(alphas))))
    _tabulate_terms(alphas, bdeu_terms)
    return alphas, bdeu_terms, shape_codes


@nrt_free_kernel
def _tabulate_terms(alphas: FloatArray, out: FloatArray) -> None:
    """Fill the (n_shapes, n_counts) array `out` with lgamma(alpha + count) - lgamma(alpha)."""
    for shape in range(len(alphas)):
        for count in range(out.shape[1]):
            out[shape, count] = math.lgamma(alphas[shape, 0] + count) - alphas[shape, 1]


@nrt_free_kernel
def _fill_indices(
    data: IndicatorMatrix, column_order: IntArray, row_ends: NDArray[np.uint32]
) -> None:
    """Fill `column_indices`, `bitsets` and `dense_rows` from the compressed columns.

    `row_ends` is each row's next write position, and starts as a copy of `row_starts`. Columns are
    visited by descending count, so a row always holds exactly its more frequent columns.
    """
    for column in column_order:
        start = data.column_starts[column]
        count = np.int64(data.column_counts[column])
        n_words = (count + 63) // 64
        for i in range(count):
            row = data.row_indices[start + i]
            word_index = data.bitset_starts[column] + (i >> 6)
            bit = np.uint64(1) << np.uint64(i & 63)
            for entry in range(data.row_starts[row], row_ends[row]):
                rank = data.column_ranks[data.column_indices[entry]]
                data.bitsets[word_index + rank * n_words] |= bit
            data.column_indices[row_ends[row]] = column
            row_ends[row] += 1
            if row < len(data.dense_rows):
                data.dense_rows[row, column >> 6] |= np.uint64(1) << np.uint64(column & 63)
