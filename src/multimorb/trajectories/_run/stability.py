"""Stability of clusters of people under the bootstrap, by the Jaccard index (Hennig 2007)."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.parallel import map_with_progress
from multimorb.numerics.cluster_metrics import compute_jaccard_indices, summarise_jaccard_indices

DEFAULT_RESAMPLES = 20
MAX_RESAMPLES = 5_000
#: A larger cohort is subsampled to this size, which makes the stability a lower bound.
MAX_STABILITY_PEOPLE = 20_000

#: Refits the model with each person's count in a resample, and returns every person's label.
Refit = Callable[[IntArray, np.random.Generator], IntArray]


def draw_subsample(n_people: int, seed: int) -> IntArray:
    """Return the ascending indices of at most `MAX_STABILITY_PEOPLE` of `n_people`."""
    size = min(n_people, MAX_STABILITY_PEOPLE)
    return np.sort(np.random.default_rng(seed).choice(n_people, size, replace=False))


def compute_stability(
    labels: IntArray, k: int, refit: Refit, *, n_resamples: int, seed: int, executor: Executor
) -> pl.DataFrame:
    """Return each cluster's mean best Jaccard index, and how often it is recovered or dissolved.

    `labels` are the clusters of the people whom `refit` resamples, from 0 to `k` - 1. A cluster
    that has none of those people has null values.
    """
    seeds = np.random.SeedSequence(seed).spawn(n_resamples)
    match = partial(_match_resample, labels, k, refit)
    best_jaccard = np.array(map_with_progress(executor, match, seeds, "Stability"))
    has_members = np.bincount(labels, minlength=k) > 0
    columns = {
        name: np.where(has_members, values, np.nan)
        for name, values in summarise_jaccard_indices(best_jaccard).items()
    }
    return pl.DataFrame({"cluster": np.arange(1, k + 1), **columns}, nan_to_null=True)


def _match_resample(
    labels: IntArray, k: int, refit: Refit, seed: np.random.SeedSequence
) -> FloatArray:
    """Return each cluster's largest Jaccard index with a cluster of one bootstrap resample."""
    rng = np.random.default_rng(seed)
    counts = np.bincount(rng.integers(len(labels), size=len(labels)), minlength=len(labels))
    best_jaccard = compute_jaccard_indices(labels, refit(counts, rng)).max(axis=1)
    return np.pad(best_jaccard, (0, k - len(best_jaccard)))
