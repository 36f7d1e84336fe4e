"""The metrics that compare a reassignment with the assignment from all diseases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.trajectories.memberships import Memberships

METRICS = ("accuracy", "balanced_accuracy", "mae", "mse")


@dataclass(frozen=True)
class ReferenceAssignment:
    """The assignment from all diseases: zero-based `cluster`, and (n_clusters, n_people) `p`."""

    cluster: NDArray[np.int32]
    p: FloatArray

    @classmethod
    def from_members(cls, members: Memberships) -> Self:
        """Convert the memberships of people who all have a cluster."""
        return cls(members.cluster - 1, members.p)

    def select_people(self, rows: IntArray) -> Self:
        """Return the assignment of `rows`."""
        return type(self)(self.cluster[rows], self.p[:, rows])

    def compute_null_metrics(self, rng: np.random.Generator) -> FloatArray:
        """Return the (2, 4) metrics of random, and of equal, membership probabilities."""
        n_clusters, n_people = self.p.shape
        random_p = rng.random((n_clusters, n_people))
        random_p /= random_p.sum(axis=0)
        random_terms = self.compute_metric_terms(random_p.argmax(axis=0) == self.cluster, random_p)
        # With uniform probabilities all clusters tie, so a match has probability 1 / n_clusters.
        uniform_p = np.full((n_clusters, n_people), 1 / n_clusters)
        uniform_terms = self.compute_metric_terms(uniform_p[0], uniform_p)
        return np.array([random_terms.sum(axis=1), uniform_terms.sum(axis=1)])

    def sum_metrics(self, weights: NDArray[np.floating], rows: slice = slice(None)) -> FloatArray:
        """Return the (..., 4) sums over `rows` of `compute_metric_terms`, for many reassignments.

        `weights` has shape (..., n_clusters, n_rows), and is proportional to the probabilities.
        """
        cluster = self.cluster[rows]
        p = weights / weights.sum(axis=-2, keepdims=True)
        is_match = p[..., cluster, np.arange(len(cluster))] == p.max(axis=-2)
        p -= self.p[:, rows].astype(p.dtype)
        errors = np.abs(p, out=p).reshape(*p.shape[:-2], -1)
        metrics = [
            *np.moveaxis(is_match @ self._get_match_weights(rows).T, -1, 0),
            errors.sum(axis=-1).astype(float) / self.p.size,
            np.vecdot(errors, errors).astype(float) / self.p.size,
        ]
        return np.stack(metrics, axis=-1)

    def _get_match_weights(self, rows: IntArray | slice) -> FloatArray:
        """Return the (2, n_rows) contribution of a match to the accuracy and balanced accuracy."""
        balanced = 1 / self._sizes[self.cluster[rows]] / np.count_nonzero(self._sizes)
        return np.array([np.full(len(balanced), 1 / len(self.cluster)), balanced])

    @cached_property
    def _sizes(self) -> IntArray:
        return np.bincount(self.cluster)

    def compute_metric_terms(
        self, is_match: BoolArray | FloatArray, p: FloatArray, rows: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Return the (4, n_rows) terms whose sums over all people are the `METRICS`."""
        errors = p - self.p[:, rows]
        return np.array(
            [
                *(is_match * self._get_match_weights(rows)),
                abs(errors).sum(axis=0) / self.p.size,
                (errors**2).sum(axis=0) / self.p.size,
            ]
        )


def summarise_metrics(method: str, metrics: FloatArray, sizes: Sequence[int]) -> pl.DataFrame:
    """Summarise (n_replicates, n_sizes, 4) `metrics` by their means and central 95% ranges."""
    columns = dict(zip(METRICS, metrics.mean(axis=0).T, strict=True))
    if len(metrics) > 1:
        for name, values in zip(METRICS, metrics.T, strict=True):
            low, high = np.quantile(values, [0.025, 0.975], axis=1)
            columns[f"{name}_low"] = low
            columns[f"{name}_high"] = high
    return pl.DataFrame({"method": method, "n_diseases": list(sizes), **columns})


def build_follow_up_table(metrics: Mapping[float, FloatArray], n_people: int) -> pl.DataFrame:
    """Tabulate the `metrics` of `n_people`, by the age at which their records were truncated."""
    schema = {"followed_to": float, "n_people": int} | dict.fromkeys(METRICS, float)
    records = [(age, n_people, *metrics[age].round(12)) for age in sorted(metrics)]
    return pl.DataFrame(records, schema, orient="row")
