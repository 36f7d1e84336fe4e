"""Compiled agglomerative clustering of J variants on P outcomes, in memory linear in J.

The distance between clusters a and b is the Wald statistic (m_a - m_b)' (V_a + V_b)⁻¹ (m_a - m_b),
where m is a cluster's IVW mean and V is the covariance of m.

Each cluster occupies a slot: the row of its first variant. Each slot caches its nearest neighbour
among the later slots. When that neighbour is merged, the cached distance becomes a stale lower
bound, which is recomputed only if it is the minimum over all slots.
"""

import math

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import kernel

_STALE = -1


@kernel
def _compute_correlated_distance(
    a: int,
    b: int,
    mean: FloatArray,
    precision_products: FloatArray,
    correlation: FloatArray,
    max_distance: float,
    workspace: FloatArray,
) -> float:
    """Return the distance between slots `a` and `b`, or a lower bound above `max_distance`.

    The Cholesky factorisation of V_a + V_b proceeds one outcome at a time, which permits early
    termination. `workspace` is (P + 2, P): the transposed Cholesky factor, the whitened difference
    of the means, and the current row of the covariance.
    """
    n_outcomes = len(correlation)
    whitened = workspace[n_outcomes]
    row = workspace[n_outcomes + 1]
    products = precision_products
    distance = 0.0
    for p in range(n_outcomes):
        for s in range(p + 1):
            row[s] = correlation[p, s] * (
                products[a, p, s] / (products[a, p, p] * products[a, s, s])
                + products[b, p, s] / (products[b, p, p] * products[b, s, s])
            )
        difference = mean[p, a] - mean[p, b]
        for s in range(p):
            factor_entry = row[s] / workspace[s, s]
            workspace[s, p] = factor_entry
            difference -= factor_entry * whitened[s]
            row_tail = row[s + 1 : p + 1]
            factor_tail = workspace[s, s + 1 : p + 1]
            for i in range(len(row_tail)):
                row_tail[i] -= factor_entry * factor_tail[i]
        workspace[p, p] = math.sqrt(row[p])
        whitened[p] = difference / workspace[p, p]
        distance += whitened[p] ** 2
        if distance > max_distance:
            break
    return distance


@kernel
def _compute_uncorrelated_distances(
    a: int, start: int, stop: int, mean: FloatArray, variance: FloatArray, out: FloatArray
) -> None:
    """Fill `out[start:stop]` with the distances from slot `a`, for uncorrelated outcomes."""
    distances = out[start:stop]
    for b in range(len(distances)):
        distances[b] = 0.0
    for p in range(len(mean)):
        mean_a = mean[p, a]
        variance_a = variance[p, a]
        means = mean[p, start:stop]
        variances = variance[p, start:stop]
        for b in range(len(distances)):
            distances[b] += (means[b] - mean_a) ** 2 / (variances[b] + variance_a)


@kernel
def merge_clusters(
    mean: FloatArray,
    variance: FloatArray,
    precision_products: FloatArray,
    correlation: FloatArray,
    max_eigenvalue: float,
    children: IntArray,
    heights: FloatArray,
) -> None:
    """Merge the closest pair of clusters until one remains.

    Parameters
    ----------
    mean, variance : (P, J), overwritten
        Ratio estimates and their variances. An emptied slot gets an infinite mean.
    precision_products : (J, P, P), overwritten
        Outer products of the reciprocal standard errors; with no rows for uncorrelated outcomes.
    correlation : (P, P)
        Correlation matrix of the outcomes' errors.
    max_eigenvalue
        Upper bound on the eigenvalues of `correlation`. The uncorrelated distance is at most this
        multiple of the correlated one, which excludes most pairs without a factorisation.
    children : (J - 1, 2), output
        The nodes of each merge, the one with the lowest row first. Merge i creates node J + i.
    heights : (J - 1,), output
        The distance at each merge.
    """
    n_outcomes, n_variants = mean.shape
    is_correlated = len(precision_products) > 0
    node = np.empty(n_variants, np.int64)
    nearest = np.empty(n_variants, np.int64)
    nearest_distance = np.empty(n_variants, np.float64)
    uncorrelated = np.empty(n_variants, np.float64)
    workspace = np.empty((n_outcomes + 2, n_outcomes), np.float64)
    for slot in range(n_variants):
        node[slot] = slot
        nearest[slot] = _STALE
        nearest_distance[slot] = 0.0
    # A literal 0 would make Numba compile the callees twice.
    first_slot: int = np.int64(0)  # type: ignore[assignment]

    for merge in range(n_variants - 1):
        # Find the closest pair, recomputing stale minima.
        while True:
            a = first_slot
            min_distance = nearest_distance[0]
            for slot in range(1, n_variants):
                if nearest_distance[slot] < min_distance:
                    a = slot
                    min_distance = nearest_distance[slot]
            if nearest[a] != _STALE:
                break
            _compute_uncorrelated_distances(a, a + 1, n_variants, mean, variance, uncorrelated)
            best_distance = np.inf
            for slot in range(a + 1, n_variants):
                distance = uncorrelated[slot]
                if distance < best_distance * max_eigenvalue:
                    if is_correlated:
                        distance = _compute_correlated_distance(
                            a, slot, mean, precision_products, correlation, best_distance, workspace
                        )
                    if distance < best_distance:
                        best_distance = distance
                        nearest[a] = slot
            nearest_distance[a] = best_distance

        # Merge slot b into slot a.
        b = nearest[a]
        children[merge, 0] = node[a]
        children[merge, 1] = node[b]
        heights[merge] = nearest_distance[a]
        for p in range(n_outcomes):
            weight_b = variance[p, a] / (variance[p, a] + variance[p, b])
            mean[p, a] += weight_b * (mean[p, b] - mean[p, a])
            variance[p, a] = weight_b * variance[p, b]
            mean[p, b] = np.inf
            if is_correlated:
                for s in range(p + 1):
                    precision_products[a, p, s] += precision_products[b, p, s]
        node[a] = n_variants + merge
        nearest[a] = _STALE
        nearest_distance[a] = 0.0
        nearest[b] = _STALE
        nearest_distance[b] = np.inf

        # Invalidate the neighbours of a and b, and lower the bounds that the new cluster undercuts.
        for slot in range(b):
            if nearest[slot] == a or nearest[slot] == b:
                nearest[slot] = _STALE
        _compute_uncorrelated_distances(a, first_slot, a, mean, variance, uncorrelated)
        for slot in range(a):
            distance = uncorrelated[slot]
            bound = nearest_distance[slot]
            if distance <= bound * max_eigenvalue and distance < np.inf:
                if is_correlated:
                    distance = _compute_correlated_distance(
                        slot, a, mean, precision_products, correlation, bound, workspace
                    )
                if distance <= bound:
                    nearest_distance[slot] = distance
                    nearest[slot] = _STALE
