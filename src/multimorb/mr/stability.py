"""Cluster stability under a parametric bootstrap, measured by the Jaccard index (Hennig 2007)."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.parallel import map_with_progress
from multimorb.base.result import ColumnFormat
from multimorb.base.validation import check_range, check_seed
from multimorb.numerics.cluster_metrics import (
    compute_adjusted_rand_index,
    compute_jaccard_indices,
    summarise_jaccard_indices,
)

DEFAULT_RESAMPLES = 200
MAX_RESAMPLES = 5_000
MAX_COCLUSTERING_VARIANTS = 1_000
_RESAMPLES_PER_TASK = 10

STABILITY_COLUMN_FORMATS = {
    "stability": ColumnFormat("Stability", ".2f"),
    "recovered": ColumnFormat("Recovered", ".1%"),
    "dissolved": ColumnFormat("Dissolved", ".1%"),
    "share": ColumnFormat("Proportion", ".1%"),
    "n_clusters": ColumnFormat("Clusters"),
    "n_junk": ColumnFormat("Junk variants"),
    "adjusted_rand": ColumnFormat("Adjusted Rand index", ".2f"),
}

#: Draws one resample of the effects, clusters it, and returns the labels.
ResampleClusterer = Callable[[np.random.Generator], IntArray]


def resolve_resample_count(stability: bool | int, seed: int) -> int:
    """Validate `stability` and `seed`, and return the number of resamples, which may be 0."""
    if stability is True:
        stability = DEFAULT_RESAMPLES
    elif stability != 0:
        check_range("stability", stability, 10, MAX_RESAMPLES, integer=True)
    check_seed(seed)
    return int(stability)


@dataclass(frozen=True)
class StabilityBootstrap:
    """A parametric bootstrap of the clustering of J variants.

    Attributes
    ----------
    snps, labels : (J,)
        Names of the variants, and their reported clusters.
    n_resamples
        Number of resamples.
    seed
        Seed from which the random stream of every resample derives.
    """

    snps: Sequence[str]
    labels: IntArray
    n_resamples: int
    seed: int

    @cached_property
    def order(self) -> IntArray:
        """The rows sorted by variant name. Resampling in this order makes row order irrelevant."""
        return np.argsort(np.array(self.snps))

    def run_resamples(
        self,
        cluster_resample: ResampleClusterer,
        setting_name: str,
        labels_by_setting: Mapping[float, IntArray],
        executor: Executor,
    ) -> "ClusterStability":
        """Cluster every resample, and tabulate the sensitivity to a tuning parameter.

        `labels_by_setting` holds the labels of the original data at other values of the parameter
        `setting_name`. These labels, and those from `cluster_resample`, must be in `order`.
        """
        seeds = np.random.SeedSequence(self.seed).spawn(self.n_resamples)
        starts = range(0, self.n_resamples, _RESAMPLES_PER_TASK)
        seed_chunks = [seeds[start : start + _RESAMPLES_PER_TASK] for start in starts]
        task = partial(_cluster_resamples, cluster_resample)
        resampled_labels = np.concatenate(
            map_with_progress(executor, task, seed_chunks, "Stability")
        )

        reported_labels = self.labels[self.order]
        rows = [
            {
                setting_name: value,
                "n_clusters": int(labels.max()),
                "n_junk": int((labels == 0).sum()),
                "adjusted_rand": compute_adjusted_rand_index(reported_labels, labels),
            }
            for value, labels in labels_by_setting.items()
        ]
        inverse_order = np.argsort(self.order)
        return ClusterStability(
            self.snps, self.labels, resampled_labels[:, inverse_order], pl.DataFrame(rows)
        )


def _cluster_resamples(
    cluster_resample: ResampleClusterer, seeds: Sequence[np.random.SeedSequence]
) -> IntArray:
    return np.array([cluster_resample(np.random.default_rng(seed)) for seed in seeds])


class Coclustering(NamedTuple):
    """The co-clustering matrix of M variants.

    Attributes
    ----------
    rows : (M,)
        Rows of the variants, sorted by cluster with junk last, then by descending stability.
    proportions : (M, M)
        Proportion of resamples in which two variants are in the same cluster.
    """

    rows: IntArray
    proportions: FloatArray


class _ClusterMatches(NamedTuple):
    """The (B, K) best Jaccard index of each cluster, and the (J,) stability of each variant."""

    best_jaccard: FloatArray
    variant_stability: FloatArray


@dataclass(frozen=True, eq=False)
class ClusterStability:
    """The reported clusters of J variants, and their clusters in B bootstrap resamples.

    Attributes
    ----------
    snps, labels : (J,)
        Names of the variants, and their reported clusters; 0 is junk.
    resampled_labels : (B, J)
        Clusters in each resample.
    thresholds
        Agreement with the clusters that other values of a tuning parameter give on the original
        data.
    """

    snps: Sequence[str]
    labels: IntArray
    resampled_labels: IntArray
    thresholds: pl.DataFrame

    @property
    def variant_stability(self) -> FloatArray:
        """The (J,) proportions of resamples in which a variant stays in its cluster, or in junk."""
        return self._matches.variant_stability

    @cached_property
    def cluster_table(self) -> pl.DataFrame:
        """Each cluster's mean Jaccard index, and how often it is recovered or dissolved."""
        best_jaccard = self._matches.best_jaccard
        return pl.DataFrame(
            {
                "cluster": np.arange(1, best_jaccard.shape[1] + 1),
                "n_variants": np.bincount(self.labels)[1:],
                **summarise_jaccard_indices(best_jaccard),
            }
        )

    @cached_property
    def coclustering(self) -> Coclustering:
        """The co-clustering matrix, evenly subsampled to `MAX_COCLUSTERING_VARIANTS` variants."""
        is_junk = self.labels == 0
        rows = np.lexsort((np.array(self.snps), -self.variant_stability, self.labels, is_junk))
        n_selected = min(len(rows), MAX_COCLUSTERING_VARIANTS)
        rows = rows[np.linspace(0, len(rows) - 1, n_selected).round().astype(int)]
        counts = np.zeros((n_selected, n_selected), np.int16)
        for labels in self.resampled_labels[:, rows].astype(np.int16):
            # Junk is recoded on one side, so that two junk variants never match.
            counts += labels[:, None] == np.where(labels, labels, -1).astype(np.int16)
        return Coclustering(rows, counts / len(self.resampled_labels))

    @cached_property
    def _matches(self) -> _ClusterMatches:
        """The matches between reported and resampled clusters: mutual best Jaccard indices."""
        n_resamples = len(self.resampled_labels)
        best_jaccard = np.zeros((n_resamples, self.labels.max()))
        n_matched = np.zeros(len(self.labels))
        for index, labels in enumerate(self.resampled_labels):
            jaccard = compute_jaccard_indices(self.labels, labels)[1:, 1:]
            if jaccard.size:
                best_jaccard[index] = jaccard.max(axis=1)
                is_match = jaccard == best_jaccard[index][:, None]
                is_match &= (jaccard == jaccard.max(axis=0)) & (jaccard > 0)
                n_matched += np.pad(is_match, (1, 0))[self.labels, labels]
            n_matched += (labels == 0) & (self.labels == 0)
        return _ClusterMatches(best_jaccard, n_matched / n_resamples)

    def add_stability_column(self, clusters: pl.DataFrame) -> pl.DataFrame:
        """Return a table with a `cluster` column, with each cluster's `stability` appended."""
        stability = self.cluster_table.select("cluster", "stability")
        return clusters.join(stability, "cluster", "left", maintain_order="left")

    def extend_tables(self, tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """Add `stability` to `assignments` and `clusters`, and append the stability tables."""
        variants = pl.DataFrame({"snp": self.snps, "stability": self.variant_stability})
        n_clusters = pl.Series("n_clusters", self.resampled_labels.max(axis=1))
        distribution = n_clusters.value_counts(normalize=True, name="share").sort("n_clusters")
        return dict(tables) | {
            "assignments": tables["assignments"].join(variants, "snp", maintain_order="left"),
            "clusters": self.add_stability_column(tables["clusters"]),
            "stability": self.cluster_table,
            "drawn_clusters": distribution,
            "thresholds": self.thresholds,
            "coclustering": self._build_coclustering_table(),
        }

    def _build_coclustering_table(self) -> pl.DataFrame:
        rows, proportions = self.coclustering
        snps = [self.snps[row] for row in rows]
        table = pl.DataFrame(proportions, [f"with_{snp}" for snp in snps], orient="row")
        table.insert_column(0, pl.Series("snp", snps))
        return table.insert_column(1, pl.Series("cluster", self.labels[rows]))
