"""BDeu local scores (Heckerman et al. 1995) of all parent sets that differ in one slot.

The local score of a node x with parents S is F(S + x) - F(S), where

    F(S) = sum over cells c of [lgamma(alpha + n_c) - lgamma(alpha)],

n_c is a count in the contingency table of S, and alpha is the equivalent sample size divided by the
number of cells. One pass computes F(S + v) for every variable v.

The table of the frequent members of S comes, by Möbius inversion, from conjunction counts: numbers
of rows in which every one of a set of columns is 1. Many sets share those, so they are cached. The
few rows that have a rare member are then moved to their cells one by one.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.jit import nrt_free_helper, nrt_free_kernel
from multimorb.numerics._primitives import count_trailing_zeros, to_int64
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix, UInt64Array

CountArray = NDArray[np.uint32]
#: One parent set per row, with `EMPTY` in the unused slots.
ParentArray = NDArray[np.int16]
EMPTY = -1
#: Sums of weights omit the terms that are more than this many log units below the largest.
LOG_WEIGHT_CUTOFF = 14.0

_MAX_CELLS = 1024
#: Conjunction counts are cached if they take at least about this many rows' work to compute.
_MIN_CACHED_ROWS = 12
#: The columns of `ScoreCache.cells`: a cell's code, its number of rows, the cell whose conjunction
#: it extends, and the indicator column that extends it.
_CODE, _SIZE, _PREFIX, _COLUMN = range(4)

_ONE = np.uint64(1)
_LOW_BIT_OF_EACH_BYTE = np.uint64(0x0101010101010101)
_MAX_BYTE_COUNT = 255

_WORD_COST = 2e-9
_ROW_COST = 0.8e-9
_CELL_COST = 1.2e-9
_SLOT_COST = 4e-9


class ScoreCache(NamedTuple):
    """One chain's caches and work buffers. The caches never change a score.

    Attributes
    ----------
    count_keys, count_cache
        Two-way set-associative cache of each column's count within a conjunction.
    marginal_keys, marginal_cache
        Direct-mapped cache of F(S + v) for each variable v and, last, of F(S).
    table : (_MAX_CELLS + 1, n_columns)
        Each column's count in each cell of the current table. The last row is a buffer of zeros.
    cells : (_MAX_CELLS, 4)
        The cells of the current table. Cell 0 has every member at its baseline.
    cell_keys : (_MAX_CELLS,)
        Hash of each cell's columns.
    column_codes : (n_columns,)
        Each member's level in a separate bit field, and 0 for other columns. A cell's code is the
        sum over its columns.
    cell_by_code : (n_codes,)
        Index in `cells` of each code.
    rare_codes, first_row_by_code, next_row
        The codes of the cells that have a rare member, and a linked list of the rows of each.
    index_buffer, dense_buffer, bitset_buffer, members, slot_scores, in_boundary
        Work buffers.
    cost : (1,)
        The chain's cumulative cost.
    """

    count_keys: UInt64Array
    count_cache: CountArray
    marginal_keys: UInt64Array
    marginal_cache: FloatArray
    table: CountArray
    cells: IntArray
    cell_keys: UInt64Array
    column_codes: NDArray[np.int32]
    cell_by_code: NDArray[np.int32]
    rare_codes: NDArray[np.int32]
    first_row_by_code: NDArray[np.int32]
    next_row: NDArray[np.int32]
    index_buffer: NDArray[np.uint32]
    dense_buffer: UInt64Array
    bitset_buffer: UInt64Array
    members: IntArray
    slot_scores: FloatArray
    in_boundary: BoolArray
    cost: FloatArray

    @classmethod
    def from_data(cls, data: IndicatorMatrix, cache_bytes: int) -> Self:
        """Allocate about `cache_bytes` of cache. Pages that are never written use no memory."""
        n_columns = len(data.column_counts)
        n_scores = data.n_variables + 1
        n_count_entries = 2 + cache_bytes // (6 * n_columns)
        n_marginal_entries = 1 + cache_bytes // (24 * n_scores)
        n_extra_bits = np.log2(np.diff(data.variable_starts)).astype(int).sum()
        n_codes = 2 ** (data.max_parents + 1 + n_extra_bits)
        return cls(
            count_keys=np.zeros(n_count_entries, np.uint64),
            count_cache=np.zeros((n_count_entries, n_columns), np.uint32),
            marginal_keys=np.zeros(n_marginal_entries, np.uint64),
            marginal_cache=np.zeros((n_marginal_entries, n_scores), np.float64),
            table=np.zeros((_MAX_CELLS + 1, n_columns), np.uint32),
            cells=np.zeros((_MAX_CELLS, 4), np.int64),
            cell_keys=np.zeros(_MAX_CELLS, np.uint64),
            column_codes=np.zeros(n_columns, np.int32),
            cell_by_code=np.zeros(n_codes, np.int32),
            rare_codes=np.zeros(n_codes, np.int32),
            first_row_by_code=np.full(n_codes, EMPTY, np.int32),
            next_row=np.zeros(data.n_rows, np.int32),
            index_buffer=np.zeros(max(data.n_rows, n_columns + 1), np.uint32),
            dense_buffer=np.zeros((data.dense_rows.shape[1], _MAX_BYTE_COUNT + 1), np.uint64),
            bitset_buffer=np.zeros(data.n_rows // 64 + 1, np.uint64),
            members=np.zeros(data.max_parents + 2, np.int64),
            slot_scores=np.zeros((2, n_scores)),
            in_boundary=np.zeros(n_scores, bool),
            cost=np.zeros(1),
        )


@nrt_free_helper
def _sum_rows(
    data: IndicatorMatrix, cache: ScoreCache, rows: NDArray[np.uint32], out: CountArray
) -> None:
    """Sum the ascending `rows` of the matrix into `out`, of shape (n_columns,).

    Dense rows are summed eight columns at a time, with one byte of a 64-bit word for each.
    """
    out[:] = 0
    n_dense, n_words = data.dense_rows.shape
    n_summed = 0
    while n_summed + 16 < len(rows) and rows[n_summed + 16] < n_dense:
        batch_size = 0
        for row in rows[n_summed : n_summed + _MAX_BYTE_COUNT]:
            for word_index in range(n_words):
                word = data.dense_rows[min(row, n_dense - 1), word_index]
                cache.dense_buffer[word_index, batch_size] = word
            batch_size += row < n_dense  # Branchless: a sparse row is overwritten by the next.
        for word_index in range(n_words):
            words = cache.dense_buffer[word_index, :batch_size]
            first_column = 64 * word_index
            for shift in range(8):
                byte_sums = np.uint64(0)
                for i in range(batch_size):
                    byte_sums += words[i] >> np.uint64(shift) & _LOW_BIT_OF_EACH_BYTE
                for column in range(first_column + shift, min(first_column + 64, len(out)), 8):
                    out[np.uint64(column)] += byte_sums & np.uint64(255)
                    byte_sums >>= np.uint64(8)
        n_summed += batch_size
    n_operations = 0
    for row in rows[n_summed:]:
        n_operations += 8 + data.row_starts[row + 1] - data.row_starts[row]
        for entry in range(data.row_starts[row], data.row_starts[row + 1]):
            out[data.column_indices[entry]] += 1
    cache.cost[0] += _ROW_COST * (n_operations + n_summed * (2 + n_words))


@nrt_free_helper
def _count_conjunction(data: IndicatorMatrix, cache: ScoreCache, cell: int) -> None:
    """Set `cache.table[cell]` to the sum of the rows in which all of the cell's columns are 1."""
    out = cache.table[cell]
    key = cache.cell_keys[cell]
    size = cache.cells[cell, _SIZE]
    rarest = cache.cells[cell, _COLUMN]
    first_way = 2 * to_int64(key % np.uint64(len(cache.count_keys) // 2))
    is_cacheable = size + data.column_counts[rarest] // 256 >= _MIN_CACHED_ROWS
    if is_cacheable:
        for way in range(first_way, first_way + 2):
            if cache.count_keys[way] == key:
                for column in range(len(out)):
                    out[column] = cache.count_cache[way, column]
                return

    prefix = cache.cells[cell, _PREFIX]
    while prefix:
        if data.column_ranks[cache.cells[prefix, _COLUMN]] > data.column_ranks[rarest]:
            rarest = cache.cells[prefix, _COLUMN]
        prefix = cache.cells[prefix, _PREFIX]

    # Intersect the other columns, as bit sets over the ones of the rarest.
    n_bits = to_int64(data.column_counts[rarest])
    intersection = cache.bitset_buffer[: (n_bits + 63) // 64]
    intersection[:] = ~np.uint64(0)
    intersection[-1] >>= np.uint64(-n_bits & 63)
    prefix = cell
    while prefix:
        if cache.cells[prefix, _COLUMN] != rarest:
            rank = data.column_ranks[cache.cells[prefix, _COLUMN]]
            bitset = data.bitsets[data.bitset_starts[rarest] + rank * len(intersection) :]
            for i in range(len(intersection)):
                intersection[i] &= bitset[i]
        prefix = cache.cells[prefix, _PREFIX]
    rows = data.row_indices[data.column_starts[rarest] :]
    n_matches = 0
    for i in range(len(intersection)):
        word = intersection[i]
        while word:
            cache.index_buffer[n_matches] = rows[64 * i + count_trailing_zeros(word)]
            word &= word - _ONE
            n_matches += 1
    _sum_rows(data, cache, cache.index_buffer[:n_matches], out)
    cache.cost[0] += _WORD_COST * len(intersection)

    if is_cacheable:  # The first way retains the costlier entry, and the second the latest.
        cached_size = 0
        for column in range(len(out)):
            cached_size = max(cached_size, cache.count_cache[first_way, column])
        way = first_way + 1 if cached_size > size else first_way
        cache.count_keys[way] = key
        for column in range(len(out)):
            cache.count_cache[way, column] = out[column]


@nrt_free_helper
def _compute_term(alphas: FloatArray, terms: FloatArray, shape: int, count: int) -> float:
    """Return lgamma(alpha + count) - lgamma(alpha), for a cell in a table of this `shape`."""
    if count < terms.shape[1]:
        return terms[shape, count]
    x = count + alphas[shape, 0]  # At these counts, Stirling's series is exact to rounding error.
    log_gamma = (x - 0.5) * math.log(x) - x + 0.5 * math.log(2 * math.pi) + 1 / (12 * x)
    return log_gamma - alphas[shape, 1]


@nrt_free_helper
def _add_multilevel_terms(
    data: IndicatorMatrix, shape: int, counts: CountArray, size: int, out: FloatArray
) -> None:
    """Add a cell's terms to F(S) in `out[-1]`, and to F(S + v) for each multilevel variable v.

    The cell has `size` rows, whose column sums are `counts`.
    """
    out[-1] += _compute_term(data.alphas, data.bdeu_terms, shape, size)
    for variable in range(data.n_binary, len(data.shape_codes)):
        if not shape & data.shape_codes[variable]:
            baseline_count = size
            split_shape = shape + data.shape_codes[variable]
            for column in range(data.variable_starts[variable], data.variable_starts[variable + 1]):
                count = to_int64(counts[column])
                out[variable] += _compute_term(data.alphas, data.bdeu_terms, split_shape, count)
                baseline_count -= count
            out[variable] += _compute_term(
                data.alphas, data.bdeu_terms, split_shape, baseline_count
            )


@nrt_free_helper
def _tabulate_frequent_members(
    data: IndicatorMatrix, cache: ScoreCache, members: IntArray
) -> tuple[int, int, int]:
    """Build the contingency table of the frequent `members`, which come first.

    A member is rare if moving its rows one by one is cheaper than splitting every cell. Returns the
    number of non-empty conjunctions, the number of frequent members, and the mask of their codes.
    """
    cells = cache.cells
    table = cache.table
    n_columns = len(data.column_counts)
    cells[0, _CODE] = 0
    cells[0, _SIZE] = data.n_rows
    cache.cell_keys[0] = 0
    for column in range(n_columns):
        table[0, column] = data.column_counts[column]

    n_cells = 1
    n_frequent = 0
    row_cost = 2 * len(data.column_indices) / data.n_rows + 4
    for variable in members:
        start = data.variable_starts[variable]
        stop = data.variable_starts[variable + 1]
        n_ones = data.column_starts[stop] - data.column_starts[start]
        is_rare = n_ones * row_cost < n_cells * n_columns * 0.5
        if is_rare or n_cells * (stop - start + 1) > _MAX_CELLS:
            break
        n_prefixes = n_cells
        for column in range(start, stop):
            for prefix in range(n_prefixes):
                if table[prefix, column]:
                    code = cells[prefix, _CODE] + cache.column_codes[column]
                    cells[n_cells, _CODE] = code
                    cells[n_cells, _SIZE] = table[prefix, column]
                    cells[n_cells, _PREFIX] = prefix
                    cells[n_cells, _COLUMN] = column
                    cache.cell_keys[n_cells] = cache.cell_keys[prefix] ^ data.column_keys[column]
                    cache.cell_by_code[code] = n_cells
                    _count_conjunction(data, cache, n_cells)
                    n_cells += 1
        n_frequent += 1

    # Möbius inversion: one member at a time, turn "at any level" into "at the baseline".
    frequent_mask = 0
    for i in range(n_frequent):
        member_mask = 0
        for column in range(data.variable_starts[members[i]], data.variable_starts[members[i] + 1]):
            member_mask |= cache.column_codes[column]
        frequent_mask |= member_mask
        for cell in range(1, n_cells):
            if cells[cell, _CODE] & member_mask and cells[cell, _SIZE]:
                baseline_cell = cache.cell_by_code[cells[cell, _CODE] & ~member_mask]
                cells[baseline_cell, _SIZE] -= cells[cell, _SIZE]
                baseline_counts = table[baseline_cell]
                cell_counts = table[cell]
                for column in range(n_columns):
                    baseline_counts[column] -= cell_counts[column]
    return n_cells, n_frequent, frequent_mask


@nrt_free_helper
def _split_rare_rows(
    data: IndicatorMatrix,
    cache: ScoreCache,
    rare_members: IntArray,
    frequent_mask: int,
    shape: int,
    out: FloatArray,
) -> None:
    """Remove the rows with any of `rare_members` from the table, and add their terms to `out`."""
    n_codes = 0
    visited_mask = frequent_mask
    for variable in rare_members:
        member_mask = 0
        for column in range(data.variable_starts[variable], data.variable_starts[variable + 1]):
            member_mask |= cache.column_codes[column]
        start = data.column_starts[data.variable_starts[variable]]
        stop = data.column_starts[data.variable_starts[variable + 1]]
        for row in data.row_indices[start:stop]:
            code = 0
            for entry in range(data.row_starts[row], data.row_starts[row + 1]):
                code += cache.column_codes[data.column_indices[entry]]
            if not code & visited_mask & ~frequent_mask:  # No earlier rare member has this row.
                if cache.first_row_by_code[code] == EMPTY:
                    cache.rare_codes[n_codes] = code
                    n_codes += 1
                cache.next_row[row] = cache.first_row_by_code[code]
                cache.first_row_by_code[code] = row
        visited_mask |= member_mask
        cache.cost[0] += _ROW_COST * 40 * (stop - start)

    alphas = data.alphas
    terms = data.bdeu_terms
    counts = cache.table[_MAX_CELLS]
    nonzero_columns = cache.index_buffer
    # Most variables are 0 throughout a rare cell. Their common term is added once, at the end.
    unsplit_total = 0.0
    for code in cache.rare_codes[:n_codes]:
        row = cache.first_row_by_code[code]
        cache.first_row_by_code[code] = EMPTY
        size = 0
        n_nonzero = 0
        while row != EMPTY:
            for entry in range(data.row_starts[row], data.row_starts[row + 1]):
                nonzero_columns[n_nonzero] = data.column_indices[entry]
                n_nonzero += counts[data.column_indices[entry]] == 0  # Branchless append.
                counts[data.column_indices[entry]] += 1
            row = cache.next_row[row]
            size += 1
        _add_multilevel_terms(data, shape, counts, size, out)
        unsplit_term = _compute_term(alphas, terms, shape + 1, size)
        unsplit_total += unsplit_term
        cell = cache.cell_by_code[code & frequent_mask]
        cache.cells[cell, _SIZE] -= size
        for column in nonzero_columns[:n_nonzero]:
            count = to_int64(counts[column])
            if column < data.n_binary:
                ones_term = _compute_term(alphas, terms, shape + 1, count)
                zeros_term = _compute_term(alphas, terms, shape + 1, size - count)
                out[column] += ones_term + zeros_term - unsplit_term
            cache.table[cell, column] -= count
            counts[column] = 0
    for variable in range(data.n_binary):
        out[variable] += unsplit_total


@nrt_free_helper
def _compute_marginals(data: IndicatorMatrix, cache: ScoreCache, members: IntArray) -> int:
    """Compute F(S + v) for each variable v and, last, F(S), where S is the set of `members`.

    Returns the row of `cache.marginal_cache` that holds them.
    """
    key = _ONE
    for variable in members:
        key ^= data.column_keys[data.variable_starts[variable]]
    cache_row = to_int64(key % np.uint64(len(cache.marginal_keys)))
    if cache.marginal_keys[cache_row] == key:
        return cache_row
    cache.marginal_keys[cache_row] = key
    out = cache.marginal_cache[cache_row]
    out[:] = 0

    shape = 0
    stride = 1
    for variable in members:
        shape += data.shape_codes[variable]
        n_columns = data.variable_starts[variable + 1] - data.variable_starts[variable]
        for level in range(n_columns):
            cache.column_codes[data.variable_starts[variable] + level] = stride * (level + 1)
        while n_columns:
            stride *= 2
            n_columns //= 2
    n_cells, n_frequent, frequent_mask = _tabulate_frequent_members(data, cache, members)
    if n_frequent < len(members):
        _split_rare_rows(data, cache, members[n_frequent:], frequent_mask, shape, out)
    for variable in members:
        cache.column_codes[data.variable_starts[variable] : data.variable_starts[variable + 1]] = 0

    terms = data.bdeu_terms[shape + 1]
    cache.cost[0] += _CELL_COST * (n_cells + 1) * len(out)
    for cell in range(n_cells):
        counts = cache.table[cell]
        size = cache.cells[cell, _SIZE]
        if size:
            _add_multilevel_terms(data, shape, counts, size, out)
        if size >= len(terms):
            for variable in range(data.n_binary):
                count = to_int64(counts[variable])
                out[variable] += _compute_term(data.alphas, data.bdeu_terms, shape + 1, count)
                out[variable] += _compute_term(
                    data.alphas, data.bdeu_terms, shape + 1, size - count
                )
        elif size:
            for variable in range(data.n_binary):
                out[variable] += terms[counts[variable]] + terms[np.uint64(size) - counts[variable]]
    return cache_row


@nrt_free_helper
def _insert_member(data: IndicatorMatrix, members: IntArray, size: int, variable: int) -> None:
    """Insert `variable` into `members[:size]`, which is sorted by descending frequency."""
    rank = data.column_ranks[data.variable_starts[variable]]
    while size and data.column_ranks[data.variable_starts[members[size - 1]]] > rank:
        members[size] = members[size - 1]
        size -= 1
    members[size] = variable


@nrt_free_helper
def score_slot(
    data: IndicatorMatrix,
    cache: ScoreCache,
    node: int,
    parents: ParentArray,
    slot: int,
    out: FloatArray,
) -> int:
    """Score `node` with each variable in one `slot` of its (max_parents,) `parents`.

    With S the parents in the other slots, `out[v]` becomes

        F(S + v + node) - F(S + v) + log_prior[|S| + 1],

    or -inf if v is `node` or in S. `out[-1]` is the score with the slot empty. Returns |S|.
    """
    members = cache.members
    n_others = 0
    for i in range(len(parents)):
        if i != slot and parents[i] != EMPTY:
            _insert_member(data, members, n_others, to_int64(parents[i]))
            n_others += 1
    marginals = cache.marginal_cache[_compute_marginals(data, cache, members[:n_others])]
    for variable in range(len(out)):
        out[variable] = data.log_prior[n_others + 1] - marginals[variable]
    out[-1] += data.log_prior[n_others] - data.log_prior[n_others + 1]
    _insert_member(data, members, n_others, node)
    marginals = cache.marginal_cache[_compute_marginals(data, cache, members[: n_others + 1])]
    for variable in range(len(out)):
        out[variable] += marginals[variable]
    for variable in members[: n_others + 1]:
        out[variable] = -np.inf
    cache.cost[0] += _SLOT_COST * (len(out) + 100)
    return n_others


@nrt_free_kernel
def score_slots(
    data: IndicatorMatrix,
    cache: ScoreCache,
    nodes: IntArray,
    parents: ParentArray,
    slots: IntArray,
    out: FloatArray,
) -> None:
    """Apply `score_slot` to each of m families.

    `nodes` and `slots` have shape (m,), `parents` (m, max_parents) and `out` (m, n_variables + 1).
    """
    for i in range(len(nodes)):
        score_slot(data, cache, nodes[i], parents[i], slots[i], out[i])
