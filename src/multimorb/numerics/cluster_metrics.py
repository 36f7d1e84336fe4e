"""Rand and Jaccard indices between clusterings, and validity indices of one clustering."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray

if TYPE_CHECKING:  # Numba is slow to import, and the Rand indices do not need it.
    from multimorb.numerics._kmeans.fit import KMeans

#: Hennig's thresholds: a cluster is recovered at a Jaccard index of at least the first, and
#: dissolved at no more than the second.
MIN_STABLE_JACCARD = 0.75
MAX_DISSOLVED_JACCARD = 0.5
_MAX_SILHOUETTE_POINTS = 5_000
_CHUNK_ROWS = 250


class _PairCounts(NamedTuple):
    """Numbers of pairs of items: in all, and in the same cluster of either clustering or both."""

    total: float
    first: float
    second: float
    both: float


def _count_pairs(first: IntArray, second: IntArray) -> _PairCounts:
    def count_pairs_within_clusters(labels: IntArray) -> float:
        _, sizes = np.unique(labels, return_counts=True)
        return float((sizes * (sizes - 1)).sum() / 2)

    joint_labels = first * (second.max(initial=0) + 1) + second
    return _PairCounts(
        total=len(first) * (len(first) - 1) / 2,
        first=count_pairs_within_clusters(first),
        second=count_pairs_within_clusters(second),
        both=count_pairs_within_clusters(joint_labels),
    )


def compute_rand_index(first: IntArray, second: IntArray) -> float:
    """Return the fraction of pairs on which two clusterings agree, or NaN if there is no pair."""
    pairs = _count_pairs(first, second)
    if not pairs.total:
        return np.nan
    return 1 - (pairs.first + pairs.second - 2 * pairs.both) / pairs.total


def compute_adjusted_rand_index(first: IntArray, second: IntArray) -> float:
    """Return the adjusted Rand index: 1 for equal partitions, and 0 on average for random ones."""
    pairs = _count_pairs(first, second)
    expected = pairs.first * pairs.second / (pairs.total or 1)
    maximum = (pairs.first + pairs.second) / 2
    return (pairs.both - expected) / (maximum - expected) if maximum > expected else 1.0


def build_contingency_table(first: IntArray, second: IntArray) -> IntArray:
    """Count the items with each pair of labels. Labels start at 0."""
    n_rows = first.max() + 1
    n_columns = second.max() + 1
    counts = np.bincount(first * n_columns + second, minlength=n_rows * n_columns)
    return counts.reshape(n_rows, n_columns)


def compute_jaccard_indices(first: IntArray, second: IntArray) -> FloatArray:
    """Return the Jaccard index of each cluster of `first` (rows) with each cluster of `second`."""
    intersection = build_contingency_table(first, second)
    union = intersection.sum(axis=0) + intersection.sum(axis=1, keepdims=True) - intersection
    return intersection / np.maximum(union, 1)


def summarise_jaccard_indices(best_jaccard: FloatArray) -> dict[str, FloatArray]:
    """Return the columns of a stability table, from (n_resamples, k) best Jaccard indices."""
    return {
        "stability": best_jaccard.mean(axis=0),
        "recovered": (best_jaccard >= MIN_STABLE_JACCARD).mean(axis=0),
        "dissolved": (best_jaccard <= MAX_DISSOLVED_JACCARD).mean(axis=0),
    }


def compute_silhouettes(
    x: FloatArray, counts: FloatArray, labellings: Sequence[IntArray], seed: int
) -> FloatArray:
    """Return the mean silhouette width of each labelling of (N, D) `x` with frequencies `counts`.

    The result is exact for up to 5,000 points, and is otherwise estimated from that many draws.
    """
    indices = np.arange(len(x))
    if len(x) > _MAX_SILHOUETTE_POINTS:
        rng = np.random.default_rng(seed)
        draws = rng.choice(len(x), _MAX_SILHOUETTE_POINTS, p=counts / counts.sum())
        indices, draw_counts = np.unique(draws, return_counts=True)
        counts = draw_counts.astype(float)
    x = x[indices]

    # One pass over the distances serves all labellings.
    memberships = [
        np.eye(labels.max() + 1)[labels[indices]] * counts[:, None] for labels in labellings
    ]
    all_memberships = np.hstack(memberships)
    chunks = []
    for start in range(0, len(x), _CHUNK_ROWS):
        squared_distances = sum(
            (column[start : start + _CHUNK_ROWS, None] - column) ** 2 for column in x.T.copy()
        )
        chunks.append(np.sqrt(squared_distances) @ all_memberships)
    offsets = np.cumsum([membership.shape[1] for membership in memberships])[:-1]
    distance_sums = np.split(np.vstack(chunks), offsets, axis=1)

    mean_widths = []
    for labels, membership, sums in zip(labellings, memberships, distance_sums, strict=True):
        widths = _compute_silhouette_widths(labels[indices], membership.sum(axis=0), sums)
        mean_widths.append(np.average(widths, weights=counts))
    return np.array(mean_widths)


def _compute_silhouette_widths(
    labels: IntArray, sizes: FloatArray, distance_sums: FloatArray
) -> FloatArray:
    """Return (N,) widths from the (N, k) sums of the distances of each point to each cluster."""
    assigned = (np.arange(len(labels)), labels)
    within = distance_sums[assigned] / np.maximum(sizes[labels] - 1, 1)
    between = np.where(sizes > 0, distance_sums / sizes.clip(1), np.finfo(float).max)
    between[assigned] = np.finfo(float).max
    nearest = between.min(axis=1)
    widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-300)
    return np.where(sizes[labels] > 1, widths, 0.0)


def compute_davies_bouldin(x: FloatArray, counts: FloatArray, fit: "KMeans") -> float:
    """Return the mean, over clusters, of the largest ratio of scatter to centre distance."""
    distances = np.sqrt(((x - fit.centres[fit.labels]) ** 2).sum(axis=1))
    scatter = np.bincount(fit.labels, counts * distances) / np.bincount(fit.labels, counts)
    separation = np.linalg.norm(fit.centres[:, None] - fit.centres, axis=2)
    ratios = (scatter[:, None] + scatter) / np.where(separation > 0, separation, np.inf)
    return ratios.max(axis=1).mean()
