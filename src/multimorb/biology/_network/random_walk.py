"""Random walk with restart on a gene network, and its degree-preserving permutation null."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.genes import Network
from multimorb.numerics.sampling import sample_subsets

#: The minimum number of nodes in a degree bin.
MIN_BIN_SIZE = 100
_TOLERANCE = 1e-16
_PERMUTATIONS_PER_BATCH = 2_000


@dataclass(frozen=True, eq=False)
class GeneGraph:
    """An undirected, unweighted graph.

    Attributes
    ----------
    names : (nodes,)
        Node identifiers, sorted.
    adjacency : (nodes, nodes)
        Symmetric adjacency matrix.
    """

    names: pl.Series
    adjacency: sparse.csr_array

    @classmethod
    def from_network(cls, network: Network) -> Self:
        """Build the graph from the edge list of `network`."""
        endpoints = pl.concat([network.table["first"], network.table["second"]])
        names = endpoints.unique().sort()
        rows = endpoints.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
        columns = np.roll(rows, len(network.table))
        shape = (len(names), len(names))
        return cls(names, sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape))

    @cached_property
    def degrees(self) -> IntArray:
        """The number of edges at each node."""
        return np.diff(self.adjacency.indptr)

    def run_random_walk(self, seed_weights: FloatArray, restart: float) -> FloatArray:
        """Return the stationary distribution for each column of the (nodes, walks) `seed_weights`.

        For adjacency A, degrees D, restart probability r and seed distribution s, it solves

            p = (1 - r) A D⁻¹ p + r s.

        A second-order Richardson iteration needs about half the steps of power iteration.
        """
        convergence_rate = (1 - restart) / (1 + math.sqrt(1 - (1 - restart) ** 2))
        n_iterations = math.ceil(math.log(_TOLERANCE) / math.log(convergence_rate))
        transition_probabilities = ((1 - restart) / self.degrees)[:, None]
        restart_term = restart * seed_weights
        previous = seed_weights
        scores = seed_weights
        for _ in range(n_iterations):
            step = self.adjacency @ (scores * transition_probabilities) + restart_term
            extrapolated = step + convergence_rate**2 * (step - previous)
            previous = scores
            scores = extrapolated
        return scores.clip(0)

    def compute_module_affinities(self, membership: FloatArray, restart: float) -> FloatArray:
        """Return the stationary probability of each module, for a walk seeded at each node.

        `membership` and the result have shape (nodes, modules). The walk is reversible, so this
        takes one walk per module, not one per node.
        """
        degrees = self.degrees[:, None]
        return self.run_random_walk(membership * degrees, restart) / degrees

    def assign_degree_bins(self) -> IntArray:
        """Return each node's bin, merging adjacent degrees until a bin has `MIN_BIN_SIZE` nodes."""
        _, degree_indices, counts = np.unique(self.degrees, return_inverse=True, return_counts=True)
        bin_by_degree = []
        bin_index = 0
        bin_size = 0
        n_remaining = len(self.degrees)
        for count in counts:
            if bin_size >= MIN_BIN_SIZE and n_remaining >= MIN_BIN_SIZE:
                bin_index += 1
                bin_size = 0
            bin_by_degree.append(bin_index)
            bin_size += count
            n_remaining -= count
        return np.array(bin_by_degree)[degree_indices]

    def sample_null_scores(
        self,
        affinities: FloatArray,
        seed_nodes: IntArray,
        weights: FloatArray,
        n_permutations: int,
        seed: int,
    ) -> FloatArray:
        """Return (n_permutations, modules) scores with the seed nodes resampled within degree bins.

        A score is the sum of the (nodes, modules) `affinities` over `seed_nodes`, with `weights`.
        """
        rng = np.random.default_rng(seed)
        bins = self.assign_degree_bins()
        sorted_weights = weights[np.argsort(bins[seed_nodes], kind="stable")]
        strata = [
            (np.flatnonzero(bins == bin_index), n_seeds)
            for bin_index, n_seeds in zip(*np.unique_counts(bins[seed_nodes]), strict=True)
        ]
        batches = []
        for start in range(0, n_permutations, _PERMUTATIONS_PER_BATCH):
            batch_size = min(_PERMUTATIONS_PER_BATCH, n_permutations - start)
            resampled = np.hstack(
                [
                    nodes[sample_subsets(rng, len(nodes), n_seeds, batch_size)]
                    for nodes, n_seeds in strata
                ]
            )
            row_starts = np.arange(batch_size + 1) * len(seed_nodes)
            seed_weights = sparse.csr_array(
                (np.tile(sorted_weights, batch_size), resampled.ravel(), row_starts),
                (batch_size, len(bins)),
            )
            batches.append(np.asarray(seed_weights @ affinities))
        return np.vstack(batches)
