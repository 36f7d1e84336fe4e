"""Preranked gene set enrichment analysis (GSEA), with multilevel splitting for small p-values."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.parallel import map_with_progress

N_RANDOM_SETS = 4_000
_N_BATCHES = 8
#: With fewer random sets than this beyond a score, its p-value comes from multilevel splitting.
_MIN_EXTREME_COUNT = 10
_TOLERANCE = 1e-12


class _TailTask(NamedTuple):
    """An enrichment score whose tail probability is too small for simple Monte Carlo."""

    set_size: int
    score: float


def run_gsea(
    statistics: FloatArray, members: pl.DataFrame, *, two_sided: bool, seed: int, executor: Executor
) -> pl.DataFrame:
    """Test gene sets for enrichment at the top of a ranking, or at either end.

    Parameters
    ----------
    statistics : (genes,)
        Ranking statistics. Ties are broken at random.
    members
        One row per member: its `set`, and its `row` in `statistics`.
    two_sided
        Whether an enrichment score can be negative.
    seed
        Seed of the tie-breaking and of the null distributions.
    executor
        Runs the sampling tasks.

    Returns
    -------
    pl.DataFrame
        One row per `set`: `n_genes`, the enrichment score `es`, its normalised value `nes`, `p`,
        and `leading_edge`, a list of rows in `statistics`.
    """
    permutation = np.random.default_rng(seed).permutation(len(statistics))
    order = permutation[np.argsort(-statistics[permutation], kind="stable")]
    weights = abs(statistics[order]) / (abs(statistics).max() or 1) + _TOLERANCE
    ranked_members = members.with_columns(rank=np.argsort(order)[members["row"]])
    table = _compute_enrichment_scores(ranked_members, weights, two_sided)
    scores = table["es"].to_numpy()

    set_sizes = table["n_genes"].to_numpy().astype(np.int64)
    distinct_sizes, size_indices = np.unique(set_sizes, return_inverse=True)
    sample_batch = partial(_sample_null_batch, weights, distinct_sizes, seed)
    batches = map_with_progress(executor, sample_batch, range(_N_BATCHES), "Sampling random sets")
    null_maxima, null_minima = np.concatenate(batches).T
    null_scores = np.where(two_sided & (null_maxima < -null_minima), null_minima, null_maxima)

    # Each score is compared with the null scores of the same set size and the same sign.
    n_extreme, n_same_sign, null_means = np.empty((3, len(scores)))
    for size_index, size_null in enumerate(null_scores):
        for sign in (1, -1):
            mask = (size_indices == size_index) & ((scores < 0) == (sign < 0))
            magnitudes = np.sort(sign * size_null[sign * size_null >= 0])
            n_smaller = np.searchsorted(magnitudes, abs(scores[mask]) - _TOLERANCE)
            n_extreme[mask] = len(magnitudes) - n_smaller
            n_same_sign[mask] = len(magnitudes)
            null_means[mask] = magnitudes.mean() if len(magnitudes) else np.nan
    p = (n_extreme + 1) / (n_same_sign + 1)

    tail_rows = np.flatnonzero(n_extreme < _MIN_EXTREME_COUNT)
    tasks = [_TailTask(int(set_sizes[row]), float(scores[row])) for row in tail_rows]
    estimate_tail = partial(_estimate_tail, weights, two_sided, seed)
    tails = np.array(map_with_progress(executor, estimate_tail, tasks, "Refining small p-values"))
    p[tail_rows] = np.minimum(tails * (N_RANDOM_SETS + 1) / (n_same_sign[tail_rows] + 1), 1)

    normalised_scores = pl.Series(scores / null_means).fill_nan(None)
    return table.select("set", "n_genes", "es", "leading_edge", nes=normalised_scores, p=p)


def _compute_enrichment_scores(
    members: pl.DataFrame, weights: FloatArray, two_sided: bool
) -> pl.DataFrame:
    """Return each set's `n_genes`, `es` and `leading_edge`, from the `rank` of its members."""
    members = members.sort("set", "rank")
    weight = pl.col("weight")
    member_index = pl.int_range(pl.len())
    miss_fraction = (pl.col("rank") - member_index) / (len(weights) - pl.len())
    running_sum = weight.cum_sum() / weight.sum() - miss_fraction
    # The running sum has its maxima just after a member, and its minima just before one.
    steps = members.with_columns(weight=weights[members["rank"]]).with_columns(
        after=running_sum.over("set"),
        before=(running_sum - weight / weight.sum()).over("set"),
    )
    extrema = steps.group_by("set", maintain_order=True).agg(
        n_genes=pl.len(),
        maximum=pl.max("after"),
        minimum=pl.min("before"),
        top_edge=pl.col("row").filter(member_index <= pl.col("after").arg_max()),
        bottom_edge=pl.col("row").filter(member_index >= pl.col("before").arg_min()).reverse(),
    )
    is_negative = (pl.col("maximum") < -pl.col("minimum")) & two_sided
    return extrema.with_columns(
        es=pl.when(is_negative).then("minimum").otherwise(pl.col("maximum").clip(0)),
        leading_edge=pl.when(is_negative).then("bottom_edge").otherwise("top_edge"),
    )


def _sample_null_batch(
    weights: FloatArray, set_sizes: IntArray, seed: int, batch_index: int
) -> FloatArray:
    """Return the (draws, set sizes, 2) maxima and minima of the running sum for random sets."""
    from multimorb.biology._enrich._kernels import sample_null_extrema  # Numba is slow to import.

    rng = np.random.default_rng([seed, batch_index])
    extrema = np.empty((N_RANDOM_SETS // _N_BATCHES, len(set_sizes), 2))
    sample_null_extrema(weights, set_sizes, rng, np.empty(set_sizes[-1], np.int64), extrema)
    return extrema


def _estimate_tail(weights: FloatArray, two_sided: bool, seed: int, task: _TailTask) -> float:
    """Return the null probability of a score with the sign of `task.score`, at least as large."""
    from multimorb.biology._enrich._kernels import estimate_tail_probability

    rng = np.random.default_rng([seed, _N_BATCHES, task.set_size])
    if task.score < 0:
        weights = weights[::-1].copy()
    threshold = abs(task.score) - _TOLERANCE
    return estimate_tail_probability(weights, task.set_size, threshold, two_sided, rng)
