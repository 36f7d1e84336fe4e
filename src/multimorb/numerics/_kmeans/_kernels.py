"""Kernels for weighted k-means by Hartigan's method.

A point x of weight w moves from cluster a to cluster b if that lowers the within-cluster sum of
squares, that is if

    W_b / (W_b + w) |x - m_b|²  <  W_a / (W_a - w) |x - m_a|²,

where W is a cluster's total weight and m its centre. Each cluster stores W, the sum of its weighted
`rows`, and the squared norm of the sum of its weighted points. `norms` holds the (N,) squared norms
of the points, which come in one of two representations:

- Coordinates: `rows` is (N, D) and `columns` its transpose. A move costs O(D), and a test O(kD).
- Gram matrix: `rows` is (N, N) and `columns` is empty. A cluster's sum is then its inner product
  with every point, so a move costs O(N), and a test O(k) for any D. The matrix may be float32,
  because memory bandwidth limits the speed.
"""

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import kernel

#: Number of points screened in one vectorised loop.
_BLOCK_SIZE = 512
#: Minimum gain of a move, relative to the point's scale. A smaller gain may be rounding error.
_MIN_GAIN_FLOAT64 = 1e-11
_MIN_GAIN_FLOAT32 = 1e-6
_MAX_PASSES = 10_000


@kernel
def _compute_inner_products(
    columns: FloatArray, cluster_sum: FloatArray, start: int, buffer: FloatArray
) -> FloatArray:
    """Return the inner products of `cluster_sum` with `len(buffer)` points from index `start`."""
    block_size = len(buffer)
    if not len(columns):
        return cluster_sum[start : start + block_size]
    buffer[:] = 0
    for d in range(len(columns)):
        coordinate = cluster_sum[d]
        column = columns[d, start : start + block_size]
        for i in range(block_size):
            buffer[i] += coordinate * column[i]
    return buffer


@kernel
def _initialise_labels(
    rows: FloatArray,
    columns: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    uniforms: FloatArray,
    labels: IntArray,
) -> None:
    """Draw k-means++ centres with the (k,) `uniforms`, and label each point by its nearest."""
    n_points = len(norms)
    min_distances = np.ones(n_points)
    buffer = np.empty(_BLOCK_SIZE, rows.dtype)
    cumulative_weights = np.zeros(n_points)
    centre_indices = np.empty(len(uniforms), np.int64)
    for cluster, uniform in enumerate(uniforms):
        total = 0.0
        for i in range(n_points):
            total += weights[i] * min_distances[i]
            cumulative_weights[i] = total
        centre = np.searchsorted(cumulative_weights, uniform * total, side="right")
        centre = min(centre, n_points - 1)
        while (centre_indices[:cluster] == centre).any():  # All remaining points lie on a centre.
            centre = (centre + 1) % n_points
        centre_indices[cluster] = centre
        if cluster == 0:
            min_distances[:] = np.inf
        for start in range(0, n_points, _BLOCK_SIZE):
            block_size = min(_BLOCK_SIZE, n_points - start)
            products = _compute_inner_products(columns, rows[centre], start, buffer[:block_size])
            block_norms = norms[start:]
            block_distances = min_distances[start:]
            block_labels = labels[start:]
            for i in range(block_size):
                distance = max(block_norms[i] - 2 * products[i] + norms[centre], 0.0)
                block_labels[i] = cluster if distance < block_distances[i] else block_labels[i]
                block_distances[i] = min(distance, block_distances[i])
        min_distances[centre] = 0
    for cluster, centre in enumerate(centre_indices):
        labels[centre] = cluster


@kernel
def sum_cluster_rows(rows: FloatArray, weights: FloatArray, k: int, labels: IntArray) -> FloatArray:
    """Return the (k, D) sums of the weighted (N, D) `rows` in each cluster."""
    sums = np.zeros((k, rows.shape[1]), rows.dtype)
    for i in range(len(rows)):
        weight = rows.dtype.type(weights[i])
        row = rows[i]
        cluster_sum = sums[labels[i]]
        for j in range(len(row)):
            cluster_sum[j] += weight * row[j]
    return sums


@kernel
def refine_partition(
    rows: FloatArray,
    columns: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    k: int,
    labels: IntArray,
    margins: FloatArray,
) -> float:
    """Update the (N,) `labels` until convergence, and return the within-cluster sum of squares.

    If `margins` is (N,) and not empty, make one pass only, and store there the cost of moving each
    point to its best other cluster.
    """
    n_points, n_columns = rows.shape
    is_gram = not len(columns)
    min_gain = _MIN_GAIN_FLOAT64 if rows.itemsize == 8 else _MIN_GAIN_FLOAT32
    sums = sum_cluster_rows(rows, weights, k, labels)
    cluster_weights = np.zeros(k)
    sum_norms = np.zeros(k)
    sizes = np.zeros(k, np.int64)
    for i in range(n_points):
        cluster_weights[labels[i]] += weights[i]
        sizes[labels[i]] += 1
    if is_gram:
        for i in range(n_points):
            sum_norms[labels[i]] += weights[i] * sums[labels[i], i]
    else:
        for cluster in range(k):
            for j in range(n_columns):
                sum_norms[cluster] += sums[cluster, j] ** 2

    buffer = np.empty(_BLOCK_SIZE, rows.dtype)
    current_costs = np.empty(_BLOCK_SIZE)
    target_costs = np.empty(_BLOCK_SIZE)
    targets = np.zeros(_BLOCK_SIZE, np.int64)
    n_passes = 1 if len(margins) else _MAX_PASSES
    n_blocks = (n_points + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    start = 0
    n_screened_since_move = 0
    for _ in range(n_passes * n_blocks):
        # Find each point's best other cluster. The loops are branch-free, so that they vectorise.
        block_size = min(_BLOCK_SIZE, n_points - start)
        block_norms = norms[start:]
        block_weights = weights[start:]
        block_labels = labels[start:]
        target_costs[:] = np.inf
        for cluster in range(k):
            products = _compute_inner_products(columns, sums[cluster], start, buffer[:block_size])
            total = cluster_weights[cluster]
            product_scale = 2 / total
            centre_norm = sum_norms[cluster] / total**2
            for i in range(block_size):
                is_member = block_labels[i] == cluster
                cost = (block_norms[i] - product_scale * products[i] + centre_norm) * total
                cost /= total - block_weights[i] if is_member else total + block_weights[i]
                is_better = (cost < target_costs[i]) & (not is_member)
                current_costs[i] = cost if is_member else current_costs[i]
                targets[i] = cluster if is_better else targets[i]
                target_costs[i] = cost if is_better else target_costs[i]
        if len(margins):
            for i in range(block_size):
                margins[start + i] = target_costs[i] - current_costs[i]

        # Each move shifts two centres, so a candidate is tested again before it moves.
        n_screened_since_move += block_size
        for offset in range(block_size):
            if not target_costs[offset] < current_costs[offset]:
                continue
            i = start + offset
            source = labels[i]
            target = targets[offset]
            weight = weights[i]
            row = rows[i]
            source_sum = sums[source]
            target_sum = sums[target]
            source_product = source_sum[i] if is_gram else 0.0
            target_product = target_sum[i] if is_gram else 0.0
            for j in range(len(columns)):
                source_product += source_sum[j] * row[j]
                target_product += target_sum[j] * row[j]
            source_weight = cluster_weights[source]
            target_weight = cluster_weights[target]
            removed = (
                norms[i] * source_weight - 2 * source_product + sum_norms[source] / source_weight
            )
            added = (
                norms[i] * target_weight - 2 * target_product + sum_norms[target] / target_weight
            )
            gain = removed / (source_weight - weight) - added / (target_weight + weight)
            scale = norms[i] + sum_norms[source] / source_weight**2
            if sizes[source] == 1 or not gain > min_gain * scale:
                continue
            row_weight = rows.dtype.type(weight)
            for j in range(n_columns):
                source_sum[j] -= row_weight * row[j]
            for j in range(n_columns):
                target_sum[j] += row_weight * row[j]
            sum_norms[source] += weight * (weight * norms[i] - 2 * source_product)
            sum_norms[target] += weight * (weight * norms[i] + 2 * target_product)
            cluster_weights[source] -= weight
            cluster_weights[target] += weight
            sizes[source] -= 1
            sizes[target] += 1
            labels[i] = target
            n_screened_since_move = 0
        if n_screened_since_move >= n_points:
            break
        start = (start + block_size) % n_points

    within_ss = 0.0
    for i in range(n_points):
        within_ss += weights[i] * norms[i]
    for cluster in range(k):
        within_ss -= sum_norms[cluster] / cluster_weights[cluster]
    return within_ss


@kernel
def run_best_start(
    rows: FloatArray,
    columns: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    start_uniforms: FloatArray,
    swap_uniforms: FloatArray,
) -> tuple[float, IntArray]:
    """Return the lowest within-cluster sum of squares over several starts, and its (N,) labels.

    Each row of the (starts, k) `start_uniforms` gives a k-means++ start. Each row of the (swaps, 3)
    `swap_uniforms` then perturbs the best partition: it merges two clusters, and opens a new one at
    a random point.
    """
    n_points = len(norms)
    n_starts, k = start_uniforms.shape
    min_within_ss = np.inf
    best_labels = np.zeros(n_points, np.int64)
    labels = np.zeros(n_points, np.int64)
    for attempt in range(n_starts + len(swap_uniforms)):
        if attempt < n_starts:
            _initialise_labels(rows, columns, norms, weights, start_uniforms[attempt], labels)
        else:
            uniforms = swap_uniforms[attempt - n_starts]
            removed = int(uniforms[0] * k)
            point = int(uniforms[1] * n_points)
            absorbing = (removed + 1 + int(uniforms[2] * (k - 1))) % k
            for i in range(n_points):
                labels[i] = absorbing if best_labels[i] == removed else best_labels[i]
            cluster_size = 0
            for i in range(n_points):
                cluster_size += labels[i] == labels[point]
            if cluster_size == 1:
                continue
            labels[point] = removed
        within_ss = refine_partition(rows, columns, norms, weights, k, labels, norms[:0])
        if within_ss < min_within_ss:
            min_within_ss = within_ss
            best_labels, labels = labels, best_labels
    return min_within_ss, best_labels
