"""Knee detection (Kneedle) on ranked scores, and spectral clustering of a subgraph into modules."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from multimorb.base.arrays import FloatArray, IntArray

KneeRule = Literal["first", "last", "chord"]
MIN_MODULE_SIZE = 5
#: A component with a smaller second Laplacian eigenvalue has a sparse cut, and is always split.
_MIN_ALGEBRAIC_CONNECTIVITY = 0.2


def find_knee(scores: FloatArray, rule: KneeRule) -> int | None:
    """Return the index of a knee in the descending `scores`, or None if there is no knee.

    The difference curve is the normalised distance of the scores below their chord. A knee is a
    local maximum from which that curve falls by more than one step of the x-axis. The rule "chord"
    selects the knee farthest from the chord.
    """
    if len(scores) < 3 or scores[0] == scores[-1]:
        return None
    difference = (scores[0] - scores) / (scores[0] - scores[-1]) - np.linspace(0, 1, len(scores))
    is_ascending = np.append(np.diff(difference) > 0, True)
    maxima = np.flatnonzero(is_ascending[:-1] & ~is_ascending[1:]) + 1
    minima = np.flatnonzero(~is_ascending[:-1] & is_ascending[1:]) + 1
    drops = difference[maxima] - difference[minima[np.searchsorted(minima, maxima)]]
    knees = maxima[(drops * (len(scores) - 1) > 1 + 1e-9) & (difference[maxima] > 0)]
    if not len(knees):
        return None
    if rule == "chord":
        return int(knees[difference[knees].argmax()])
    return int(knees[0] if rule == "first" else knees[-1])


def find_modules(adjacency: sparse.csr_array, seed: int) -> IntArray:
    """Return each node's module, numbered from 1 in order of first node; 0 means no module."""
    n_components, labels = connected_components(adjacency, directed=False)
    labels = labels.astype(np.int64)
    for component in np.flatnonzero(np.bincount(labels) >= 2 * MIN_MODULE_SIZE):
        nodes = np.flatnonzero(labels == component)
        labels[nodes] += n_components * _split_component(adjacency[nodes][:, nodes].toarray(), seed)

    groups = np.unique_all(labels)
    retained = np.flatnonzero(groups.counts >= MIN_MODULE_SIZE)
    retained = retained[np.argsort(groups.indices[retained])]
    module_numbers = np.zeros(len(groups.values), np.int64)
    module_numbers[retained] = np.arange(1, len(retained) + 1)
    return module_numbers[groups.inverse_indices]


def _split_component(adjacency: FloatArray, seed: int) -> IntArray:
    """Label a connected graph by spectral clustering, with k chosen by the largest eigengap."""
    n_nodes = len(adjacency)
    scale = adjacency.sum(axis=1) ** -0.5
    laplacian = np.eye(n_nodes) - scale[:, None] * adjacency * scale
    eigenvalues, eigenvectors = np.linalg.eigh(laplacian)
    eigengaps = np.diff(eigenvalues[: n_nodes // MIN_MODULE_SIZE + 1]).round(9)
    if eigengaps[0] < _MIN_ALGEBRAIC_CONNECTIVITY:
        eigengaps[0] = 0
    k = 1 + int(eigengaps.argmax())
    if k == 1:
        return np.zeros(n_nodes, np.int64)

    from multimorb.numerics._kmeans.fit import kmeans  # Numba is slow to import.

    embedding = eigenvectors[:, :k] / np.linalg.norm(eigenvectors[:, :k], axis=1, keepdims=True)
    return kmeans(embedding, k, starts=20, seed=seed, threads=1).labels
