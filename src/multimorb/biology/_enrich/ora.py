"""Over-representation analysis, counting either independent genes or loci."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.numerics.multiple_testing import compute_hypergeometric_tails
from multimorb.numerics.sampling import sample_subsets

N_RANDOM_QUERIES = 10_000
_BATCH_SIZE = 500
#: Quantiles of total gene length that separate the strata within which a locus is resampled.
_LENGTH_QUANTILES = (0.5, 0.8, 0.95, 0.99)
#: A quantile is used only if at least this many runs of genes lie above it.
_MIN_STRATUM_SIZE = 100


class OverlapTest(ABC):
    """The overlap of a query with each gene set, and its null distribution.

    Attributes
    ----------
    membership : (genes, sets)
        Indicator matrix of the background genes in each set.
    observed, expected : (sets,)
        The overlap, and its mean under the null hypothesis.
    tail_probabilities : (sets, overlaps)
        Element [s, k] is the null probability of an overlap of at least k with set s.
    """

    membership: sparse.csr_array
    observed: IntArray
    expected: FloatArray
    tail_probabilities: FloatArray

    @abstractmethod
    def sample_overlaps(self, rng: np.random.Generator, n_queries: int) -> IntArray:
        """Return the (n_queries, sets) overlaps of random queries under the null hypothesis."""

    def compute_p_values(self, overlaps: IntArray) -> FloatArray:
        """Return the p-values of `overlaps`, whose last axis indexes the sets."""
        n_sets, n_columns = self.tail_probabilities.shape
        return self.tail_probabilities[np.arange(n_sets), overlaps.clip(max=n_columns - 1)]

    def adjust_by_simulation(self, seed: int) -> FloatArray:
        """Return family-wise adjusted p-values, from the minimum p-values of random queries."""
        rng = np.random.default_rng(seed)
        min_p_batches = [
            self.compute_p_values(self.sample_overlaps(rng, _BATCH_SIZE)).min(axis=1)
            for _ in range(N_RANDOM_QUERIES // _BATCH_SIZE)
        ]
        thresholds = self.compute_p_values(self.observed) * (1 + 1e-9)
        n_extreme = np.searchsorted(np.sort(min_p_batches, axis=None), thresholds, "right")
        return (n_extreme + 1) / (N_RANDOM_QUERIES + 1)

    def _count_members(self, gene_indices: IntArray) -> sparse.csr_array:
        """Return (rows, sets): the number of genes from each row of `gene_indices` in each set."""
        n_rows, row_length = gene_indices.shape
        row_starts = np.arange(n_rows + 1) * row_length
        indicators = sparse.csr_array(
            (np.ones(gene_indices.size, np.int32), gene_indices.ravel(), row_starts),
            (n_rows, self.membership.shape[0]),
        )
        return indicators @ self.membership


class HypergeometricTest(OverlapTest):
    """Treats the genes at `query_indices` as a simple random sample of the background."""

    def __init__(self, membership: sparse.csr_array, query_indices: IntArray) -> None:
        n_genes = membership.shape[0]
        set_sizes = membership.sum(axis=0)
        self.membership = membership
        self.query_size = len(query_indices)
        self.observed = self._count_members(query_indices[None]).toarray()[0]
        self.expected = set_sizes * self.query_size / n_genes
        self.tail_probabilities = compute_hypergeometric_tails(n_genes, set_sizes, self.query_size)

    def sample_overlaps(self, rng: np.random.Generator, n_queries: int) -> IntArray:
        """Return the overlaps of random queries of `query_size` genes."""
        queries = sample_subsets(rng, self.membership.shape[0], self.query_size, n_queries)
        return self._count_members(queries).toarray()


class _LocusNull(NamedTuple):
    """The runs of genes that can replace one locus under the null hypothesis.

    Attributes
    ----------
    starts : (runs,)
        Index of the first gene of each run.
    offsets : (genes in the locus,)
        Indices of a run's genes, relative to its first gene.
    hit_probabilities : (sets,)
        Fraction of the runs that contain a member of each set.
    """

    starts: IntArray
    offsets: IntArray
    hit_probabilities: FloatArray


class LocusOverlapTest(OverlapTest):
    """Counts the query's loci that contain at least one member of each set.

    Under the null hypothesis, each locus is a random run of genes with the same spacing and from
    the same stratum of total length. The count then has a Poisson binomial distribution.

    Parameters
    ----------
    membership : (genes, sets)
        Indicator matrix, with the genes in genomic order.
    query
        The `row` in `membership` and the `locus` of each selected gene.
    lengths : (genes,)
        Gene lengths in base pairs.
    """

    def __init__(
        self, membership: sparse.csr_array, query: pl.DataFrame, lengths: FloatArray
    ) -> None:
        n_genes, n_sets = membership.shape
        self.membership = membership
        self.observed = np.zeros(n_sets, np.int64)
        self.loci: list[_LocusNull] = []
        quantiles = [q for q in _LENGTH_QUANTILES if n_genes * (1 - q) >= _MIN_STRATUM_SIZE]
        null_cache: dict[tuple[bytes, int], _LocusNull] = {}
        for rows in query.group_by("locus", maintain_order=True).agg(pl.col("row").sort())["row"]:
            first_row = rows[0]
            offsets = rows.to_numpy().astype(np.int64) - first_row
            run_lengths = sum(np.roll(lengths, -offset) for offset in offsets)
            strata = np.searchsorted(np.quantile(run_lengths, quantiles), run_lengths)
            cache_key = (offsets.tobytes(), int(strata[first_row]))
            if cache_key not in null_cache:
                starts = np.flatnonzero(strata == strata[first_row])
                hits = self._count_run_members(starts, offsets)
                hit_probabilities = np.bincount(hits.indices, minlength=n_sets) / len(starts)
                null_cache[cache_key] = _LocusNull(starts, offsets, hit_probabilities)
            self.loci.append(null_cache[cache_key])
            self.observed[self._count_run_members(np.array([first_row]), offsets).indices] += 1

        self.expected = np.sum([locus.hit_probabilities for locus in self.loci], axis=0)
        self.tail_probabilities = self._compute_tail_probabilities()

    def sample_overlaps(self, rng: np.random.Generator, n_queries: int) -> IntArray:
        """Return the overlaps of queries in which each locus is replaced by a random run."""
        overlaps = np.zeros((n_queries, len(self.observed)), np.int64)
        for locus in self.loci:
            hits = self._count_run_members(rng.choice(locus.starts, n_queries), locus.offsets)
            overlaps[hits.tocoo().coords] += 1
        return overlaps

    def _compute_tail_probabilities(self) -> FloatArray:
        """Return the Poisson binomial tails, by adding one locus at a time."""
        max_null_overlap = (self.expected + 8 * np.sqrt(self.expected)).max() + 10
        max_overlap = int(max(self.observed.max(), max_null_overlap))
        tails = np.zeros((len(self.observed), max_overlap + 1))
        tails[:, 0] = 1
        for locus in self.loci:
            tails[:, 1:] -= locus.hit_probabilities[:, None] * np.diff(tails)
        tails[:, 1] = 1  # A single locus is not evidence of enrichment.
        return tails

    def _count_run_members(self, starts: IntArray, offsets: IntArray) -> sparse.csr_array:
        """Return (runs, sets) member counts. Runs wrap around the end of the genome."""
        return self._count_members((starts[:, None] + offsets) % self.membership.shape[0])
