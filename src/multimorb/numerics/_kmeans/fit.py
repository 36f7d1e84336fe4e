"""Weighted k-means by Hartigan's method, with k-means++ starts."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import NamedTuple, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.numerics._kmeans import _kernels as kernels

#: Maximum number of points in a Gram matrix, which then takes 800 MB.
MAX_GRAM_POINTS = 10_000
#: The float64 Gram matrix of more points than this does not fit in the CPU cache.
_MAX_FLOAT64_POINTS = 1_000
MAX_STARTS = 1_000_000
_STARTS_PER_TASK = 25
_MIN_CORESET_SIZE = 20_000
_CORESET_POINTS_PER_CLUSTER = 500
_CHUNK_ROWS = 2**15
#: Fraction of the points that count as near a cluster boundary.
_BOUNDARY_FRACTION = 0.1
_MAX_REFINEMENT_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class KMeans:
    """A partition of N points in D dimensions that no move of a single point can improve.

    Attributes
    ----------
    labels
        Cluster of each point, of shape (N,). Clusters are numbered from 0 in descending order of
        total weight, and none is empty.
    centres
        Weighted mean of each cluster, of shape (k, D).
    within_ss
        Weighted sum of squared distances from the points to their centres.
    """

    labels: IntArray
    centres: FloatArray
    within_ss: float

    @property
    def k(self) -> int:
        """Number of clusters."""
        return len(self.centres)

    def __repr__(self) -> str:
        return f"KMeans(k={self.k}, within_ss={self.within_ss:.8g})"


@overload
def kmeans(
    x: ArrayLike,
    k: int,
    *,
    starts: int = ...,
    weights: ArrayLike | None = ...,
    seed: int = ...,
    threads: int | None = ...,
) -> KMeans: ...
@overload
def kmeans(
    x: ArrayLike,
    k: Iterable[int],
    *,
    starts: int = ...,
    weights: ArrayLike | None = ...,
    seed: int = ...,
    threads: int | None = ...,
) -> dict[int, KMeans]: ...
def kmeans(
    x: ArrayLike,
    k: int | Iterable[int],
    *,
    starts: int = 50,
    weights: ArrayLike | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
) -> KMeans | dict[int, KMeans]:
    """Cluster the rows of `x` by weighted k-means.

    Hartigan's method moves one point at a time, and escapes many local optima of Lloyd's algorithm,
    especially in high dimensions. Above 40,000 rows, the starts run on a weighted subsample, and
    the best partition is refined on all rows.

    Parameters
    ----------
    x : array of shape (N, D)
        Points to cluster.
    k
        Number of clusters, or several numbers, such as `range(2, 51)`.
    starts
        Number of k-means++ starts for each k. Half as many perturbations of the best partition
        follow, each of which relocates one cluster.
    weights : array of shape (N,), optional
        Positive weights. A row of weight 3 counts as three equal rows in the same cluster.
    seed
        Random seed. The result for one k does not depend on `threads` or on the other values of k.
    threads
        Number of threads. By default, the CPUs allocated to this process.

    Returns
    -------
    KMeans or dict of KMeans
        The best partition or, for several values of `k`, the best partition for each.

    References
    ----------
    - Hartigan JA, Wong MA (1979). Algorithm AS 136: a k-means clustering algorithm. J R Stat Soc C
      28:100-108.
    - Arthur D, Vassilvitskii S (2007). k-means++: the advantages of careful seeding. Proc ACM-SIAM
      Symposium on Discrete Algorithms, 1027-1035.

    Examples
    --------
    >>> import multimorb as mm
    >>> fit = mm.numerics.kmeans([[0.0], [1.0], [2.0], [10.0], [12.0]], 2)
    >>> fit.labels.tolist()
    [0, 0, 0, 1, 1]
    >>> fit.centres.round(6).ravel().tolist()
    [1.0, 11.0]
    """
    is_sequence = isinstance(k, Iterable) and not isinstance(k, str | Number)
    k_values = list(dict.fromkeys(cast(Iterable[int], k))) if is_sequence else [cast(int, k)]
    with open_executor(threads) as executor:
        data = KMeansData.from_array(x, weights, k_values)
        fits = data.fit(k_values, starts, seed, executor)
    return fits if is_sequence else fits[k_values[0]]


class _Partition(NamedTuple):
    within_ss: float
    labels: IntArray


class _Coreset(NamedTuple):
    """A weighted subsample. `indices` is empty if `data` holds all the points."""

    indices: IntArray
    data: "KMeansData"


class _StartsTask(NamedTuple):
    data: "KMeansData"
    k: int
    first_start: int
    n_starts: int


@dataclass(frozen=True)
class KMeansData:
    """Validated and centred points, prepared for repeated clustering.

    Attributes
    ----------
    x : (N, D)
        Coordinates relative to `origin`.
    origin : (D,)
        Weighted mean of the original points.
    weights : (N,)
    rows, columns, norms
        The points in one of the representations that the kernels take.
    """

    x: FloatArray
    origin: FloatArray
    weights: FloatArray
    rows: FloatArray
    columns: FloatArray
    norms: FloatArray

    @classmethod
    def from_array(cls, x: ArrayLike, weights: ArrayLike | None, k_values: Sequence[int]) -> Self:
        """Validate the input, and select the faster representation for `k_values`."""
        points, weights = _validate_points(x, weights)
        n_points, n_dimensions = points.shape
        for k in k_values or [0]:
            check_range("k", k, 1, n_points, integer=True)
        origin = weights @ points / weights.sum()
        points = np.subtract(points, origin, order="C")
        if n_points > min(MAX_GRAM_POINTS, 4 * n_dimensions * max(k_values)):
            return cls._from_coordinates(points, origin, weights)
        factor = points.astype(np.float32) if _can_use_float32(points, weights) else points
        gram = factor @ factor.T
        return cls(points, origin, weights, gram, np.empty((0, 0)), gram.diagonal().astype(float))

    @classmethod
    def _from_coordinates(cls, x: FloatArray, origin: FloatArray, weights: FloatArray) -> Self:
        return cls(x, origin, weights, x, x.T.copy(), np.einsum("ij,ij->i", x, x))

    @property
    def kernel_arguments(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The leading arguments of the kernels."""
        return self.rows, self.columns, self.norms, self.weights

    def fit(
        self, k_values: Sequence[int], starts: int, seed: int, executor: Executor
    ) -> dict[int, KMeans]:
        """Return the best partition for each k. A larger `starts` extends the same sequence."""
        check_range("starts", starts, 1, MAX_STARTS, integer=True)
        check_seed(seed)
        sizes = {k: self._get_coreset_size(k) for k in k_values}
        coresets = {size: self._sample_coreset(size, seed) for size in set(sizes.values())}
        tasks = [
            _StartsTask(coresets[sizes[k]].data, k, first, min(_STARTS_PER_TASK, starts - first))
            for k in k_values
            for first in range(0, starts, _STARTS_PER_TASK)
        ]
        partitions = map_with_progress(executor, partial(_run_starts, seed), tasks, "k-means")
        best: dict[int, _Partition] = {}
        for task, partition in zip(tasks, partitions, strict=True):
            if task.k not in best or partition.within_ss < best[task.k].within_ss:
                best[task.k] = partition
        fits = executor.map(
            self._finalise_partition,
            [coresets[sizes[k]] for k in k_values],
            [best[k] for k in k_values],
        )
        return dict(zip(map(int, k_values), fits, strict=True))

    def find_local_optima(self, k: int, starts: int, seed: int) -> list[IntArray]:
        """Return the labels of the distinct local optima that `starts` reach, the best first."""
        no_swaps = np.empty((0, 3))
        optima = {}
        for uniforms in np.random.default_rng([seed, k]).random((starts, 1, k)):
            within_ss, labels = kernels.run_best_start(*self.kernel_arguments, uniforms, no_swaps)
            optima[float(f"{within_ss:.9g}")] = labels
        return [optima[within_ss] for within_ss in sorted(optima)]

    def _get_coreset_size(self, k: int) -> int | None:
        size = max(_MIN_CORESET_SIZE, _CORESET_POINTS_PER_CLUSTER * k)
        return size if len(self.x) > 2 * size else None

    def _sample_coreset(self, size: int | None, seed: int) -> _Coreset:
        """Draw an importance sample that favours distant points, which may form small clusters."""
        if size is None:
            return _Coreset(np.arange(0), self)
        inertia = self.weights * self.norms
        importance = (
            self.weights / self.weights.sum() + inertia / (inertia.sum() or 1) + 1 / len(inertia)
        )
        probabilities = np.minimum(1, size * importance / importance.sum())
        uniforms = np.random.default_rng(seed).random(len(probabilities))
        indices = np.flatnonzero(uniforms < probabilities)
        weights = self.weights[indices] / probabilities[indices]
        return _Coreset(indices, self._from_coordinates(self.x[indices], self.origin, weights))

    def _finalise_partition(self, coreset: _Coreset, partition: _Partition) -> KMeans:
        """Extend `partition` to all points in float64, and number its clusters by weight."""
        within_ss, labels = partition
        k = labels.max() + 1
        if len(coreset.indices):
            labels = _find_nearest_centres(self.x, coreset.data._compute_centres(partition.labels))
            labels[coreset.indices] = partition.labels
            within_ss = self._refine_labels(labels, k)
        elif self.rows.dtype == np.float32:
            exact = self._from_coordinates(self.x, self.origin, self.weights)
            within_ss = exact._refine_labels(labels, k)
        first_members = np.full(k, len(labels))
        np.minimum.at(first_members, labels, np.arange(len(labels)))
        order = np.lexsort((first_members, -np.bincount(labels, self.weights)))
        labels = np.argsort(order)[labels]
        return KMeans(labels, self._compute_centres(labels) + self.origin, max(within_ss, 0.0))

    def _refine_labels(self, labels: IntArray, k: int) -> float:
        """Update `labels` in place to a local optimum, and return its sum of squares.

        Cluster boundaries move slowly. So between passes over all the points, only the points near
        a boundary may move, and the interior of each cluster is collapsed to one weighted point.
        """
        margins = np.empty(len(labels))
        no_margins = margins[:0]
        for _ in range(_MAX_REFINEMENT_ROUNDS):
            previous_labels = labels.copy()
            within_ss = kernels.refine_partition(*self.kernel_arguments, k, labels, margins)
            if np.array_equal(previous_labels, labels):
                return within_ss

            max_margin = np.quantile(np.nan_to_num(margins[::16]), _BOUNDARY_FRACTION)
            boundary = np.flatnonzero(margins < max_margin)
            interior_weights = self.weights.copy()
            interior_weights[boundary] = 0
            totals = np.bincount(labels, interior_weights, k)
            clusters = np.flatnonzero(totals)
            sums = kernels.sum_cluster_rows(self.x, interior_weights, k, labels)
            reduced = self._from_coordinates(
                np.vstack([self.x[boundary], sums[clusters] / totals[clusters, None]]),
                self.origin,
                np.concatenate([self.weights[boundary], totals[clusters]], dtype=float),
            )
            reduced_labels = np.append(labels[boundary], clusters)
            kernels.refine_partition(*reduced.kernel_arguments, k, reduced_labels, no_margins)

            relabelling = np.arange(k)
            relabelling[clusters] = reduced_labels[len(boundary) :]
            labels[:] = relabelling[labels]
            labels[boundary] = reduced_labels[: len(boundary)]
        return kernels.refine_partition(*self.kernel_arguments, k, labels, no_margins)

    def _compute_centres(self, labels: IntArray) -> FloatArray:
        totals = np.bincount(labels, self.weights)
        return kernels.sum_cluster_rows(self.x, self.weights, len(totals), labels) / totals[:, None]


def _can_use_float32(x: FloatArray, weights: FloatArray) -> bool:
    """Return whether the points are many, unweighted and of similar norm."""
    if len(x) <= _MAX_FLOAT64_POINTS or (weights != 1).any():
        return False
    norms = np.einsum("ij,ij->i", x, x)
    return bool(1e-15 < norms.max() < min(1e15, 100 * np.median(norms)))


def _run_starts(seed: int, task: _StartsTask) -> _Partition:
    rng = np.random.default_rng([seed, task.k, task.first_start])
    n_swaps = task.n_starts // 2 if task.k > 1 else 0
    start_uniforms = rng.random((task.n_starts, task.k))
    swap_uniforms = rng.random((n_swaps, 3))
    return _Partition(
        *kernels.run_best_start(*task.data.kernel_arguments, start_uniforms, swap_uniforms)
    )


def _find_nearest_centres(x: FloatArray, centres: FloatArray) -> IntArray:
    half_norms = (centres**2).sum(axis=1) / 2
    chunks = np.split(x, range(_CHUNK_ROWS, len(x), _CHUNK_ROWS))
    return np.concatenate([(half_norms - chunk @ centres.T).argmin(axis=1) for chunk in chunks])


def _validate_points(x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
    try:
        points = np.asarray(x, dtype=float)
        weights = np.array(np.ones(points.shape[:1]) if weights is None else weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`x` and `weights` must be arrays of numbers: {error}.") from error
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2 or not points.size:
        raise InputError(
            f"`x` must be points by dimensions, not of shape {points.shape}.", parameter="x"
        )
    if not -1e100 < points.min() <= points.max() < 1e100:
        row, column = np.argwhere(~(abs(points) < 1e100))[0]
        raise InputError(
            f"x[{row}, {column}] is {points[row, column]}, but must be finite.", parameter="x"
        )
    if weights.shape != points.shape[:1] or not 1e-50 < weights.min() <= weights.max() < 1e50:
        raise InputError(
            f"`weights` must be {len(points):,} positive numbers, one for each row of `x`.",
            parameter="weights",
        )
    return points, weights
