"""Sampling without replacement, vectorised over many subsets."""

import numpy as np

from multimorb.base.arrays import IntArray


def sample_subsets(
    rng: np.random.Generator, population_size: int, subset_size: int, n_subsets: int
) -> IntArray:
    """Return (n_subsets, subset_size) indices, by a partial Fisher-Yates shuffle of each row."""
    population = np.arange(population_size, dtype=np.min_scalar_type(population_size))
    indices = np.tile(population, (n_subsets, 1))
    rows = np.arange(n_subsets)
    swaps = rng.integers(np.arange(subset_size)[:, None], population_size, (subset_size, n_subsets))
    for column, swap_columns in enumerate(swaps):
        selected = indices[rows, swap_columns]
        indices[rows, swap_columns] = indices[:, column].copy()
        indices[:, column] = selected
    return indices[:, :subset_size].astype(np.int64)
