"""`trajectories fit`: weighted k-means on changes in score, from a cohort or site summaries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import check_range, check_seed
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.numerics._kmeans.fit import MAX_STARTS, KMeansData
from multimorb.numerics.cluster_metrics import compute_davies_bouldin, compute_silhouettes
from multimorb.trajectories import scores
from multimorb.trajectories.memberships import EDGE_HEADLINE

DEFAULT_STARTS = 100
MAX_CLUSTERS = 50
#: Validity indices are computed for every k from 2 to `max_k`, and for the requested k.
DEFAULT_MAX_K = 10
#: The selected k is refitted with this many further seeds.
_N_REFITS = 7


@dataclass(frozen=True, repr=False, eq=False)
class FitResult(Result):
    """A fitted trajectory model, with cluster validity indices.

    Attributes
    ----------
    model : TrajectoryModel
        The model, with clusters numbered by ascending burden.
    sizes : ndarray of shape (n_clusters,)
        Number of people in each cluster, among those to whom the model was fitted.
    guides : polars.DataFrame
        For each k: the silhouette, the variance explained, the Calinski-Harabasz and
        Davies-Bouldin indices, and the size of the smallest cluster.
    """

    model: TrajectoryModel
    sizes: FloatArray
    guides: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "explained": ColumnFormat("Variance explained", ".1%"),
        "calinski_harabasz": ColumnFormat("Calinski–Harabasz"),
        "davies_bouldin": ColumnFormat("Davies–Bouldin"),
        "n_smallest": ColumnFormat("Smallest cluster"),
        **scores.SCORE_COLUMN_FORMATS,
    }

    @property
    def is_at_edge(self) -> bool:
        """Whether the search selected its largest k, so that a larger one may be better."""
        options = self.provenance.options
        return options["k"] is None and self.model.k == options["max_k"]

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `centres` and `guides`."""
        return {"centres": self.get_main_table(), "guides": self.guides}

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the model."""
        return {"model": self.model}

    def get_main_table(self) -> pl.DataFrame:
        """Return each cluster's size, burden and scores."""
        sizes = pl.Series("n_people", self.sizes, pl.Int64)
        return scores.build_centres_table(self.model).insert_column(1, sizes)

    def format_summary_line(self) -> str:
        """Return the numbers of clusters and people."""
        return (
            f"{format_count(self.model.k, 'cluster')}, fitted to {self.sizes.sum():,.0f} people "
            f"followed to age {self.model.weights.intervals.bounds[-1]:g}"
            f"{EDGE_HEADLINE if self.is_at_edge else ''}"
        )


def check_clustering_options(
    k: int | None, starts: int, seed: int, max_k: int = DEFAULT_MAX_K
) -> None:
    """Validate the options of k-means, so that an invalid one fails before any sampling."""
    if k is not None:
        check_range("k", k, 2, MAX_CLUSTERS, integer=True)
    check_range("max_k", max_k, 2, MAX_CLUSTERS, integer=True)
    check_range("starts", starts, 1, MAX_STARTS, integer=True)
    check_seed(seed)


def fit_clusters(
    changes: FloatArray,
    counts: FloatArray,
    weights: TrajectoryWeights,
    *,
    total_ss: FloatArray | None = None,
    k: int | None,
    max_k: int = DEFAULT_MAX_K,
    starts: int,
    paper: bool = False,
    seed: int,
    threads: int | None,
) -> FitResult:
    """Cluster the (n_rows, n_intervals) `changes`, in which each row stands for `counts` people.

    If the rows are group means, `total_ss` is the (n_intervals,) sum of squares of the individuals.
    `paper` selects the published rule for low confidence, which depends on a person's diagnoses.
    """
    changes, counts = scores.merge_duplicate_rows(changes, counts)
    min_k = k or 2
    if len(changes) < min_k:
        raise InputError(
            f"{min_k} clusters require at least {min_k} distinct score trajectories among the "
            f"people followed to age {weights.intervals.bounds[-1]:g}, but there are "
            f"{len(changes):,}. Decrease `k` or the last of `bounds`."
        )
    n_people = counts.sum()
    mean = np.average(changes, axis=0, weights=counts)
    between_rows_ss = np.einsum("i,ij->j", counts, (changes - mean) ** 2)
    total_ss = between_rows_ss if total_ss is None else np.maximum(total_ss, between_rows_ss)
    sd = scores.compute_standard_deviations(total_ss, n_people)
    standardised = (changes - mean) / sd

    k_values = sorted({*range(2, min(max_k, len(changes)) + 1), min_k})
    with open_executor(threads) as executor:
        data = KMeansData.from_array(standardised, counts, k_values)
        fits = data.fit(k_values, starts, seed, executor)
        labelings = [fits[n_clusters].labels for n_clusters in k_values]
        silhouettes = compute_silhouettes(standardised, counts, labelings, seed)
        selected_k = k or k_values[int(silhouettes.argmax())]
        # Initialisations are ranked on a subsample, which can misrank two near-optimal partitions.
        for refit_seed in np.random.SeedSequence(seed).generate_state(_N_REFITS).tolist():
            refit = data.fit([selected_k], starts, refit_seed, executor)[selected_k]
            if refit.within_ss < fits[selected_k].within_ss * (1 - 1e-12):
                fits[selected_k] = refit
        selected = fits[selected_k]
        (selected_silhouette,) = compute_silhouettes(standardised, counts, [selected.labels], seed)
        silhouettes[k_values.index(selected_k)] = selected_silhouette
        partitions = [fits[n_clusters] for n_clusters in k_values]
        davies_bouldin = list(
            executor.map(lambda fit: compute_davies_bouldin(standardised, counts, fit), partitions)
        )

    standardised_ss = (total_ss / sd**2).sum()
    within_rows_ss = ((total_ss - between_rows_ss) / sd**2).sum()
    within_ss = np.array([partition.within_ss for partition in partitions]) + within_rows_ss
    ss_ratio = (standardised_ss - within_ss) / within_ss.clip(1e-300)
    guides = pl.DataFrame(
        {
            "k": k_values,
            "silhouette": silhouettes,
            "explained": 1 - within_ss / standardised_ss,
            "calinski_harabasz": (
                ss_ratio * np.subtract(n_people, k_values) / np.subtract(k_values, 1)
            ),
            "davies_bouldin": davies_bouldin,
            "n_smallest": [
                round(np.bincount(partition.labels, counts).min()) for partition in partitions
            ],
            "selected": np.equal(k_values, selected.k),
        }
    )
    burden = TrajectoryModel.from_centres(weights, mean, sd, selected.centres).burden
    order = np.argsort(burden, kind="stable")
    model = TrajectoryModel.from_centres(weights, mean, sd, selected.centres[order])
    if not paper:
        model = replace(model, confident_p=1.0)
    sizes = np.bincount(selected.labels, counts)[order].astype(float)
    options = {"k": k, "max_k": max_k, "starts": starts}
    result = FitResult(Provenance("trajectories fit", options, seed, (), ()), model, sizes, guides)
    if not result.is_at_edge:
        return result
    warning = (
        "The silhouette is highest at the largest k that was tried, so the data do not determine "
        "the number of clusters. Increase `max_k`, or select `k` by the clusters' stability and "
        "interpretability."
    )
    return replace(result, provenance=replace(result.provenance, warnings=(warning,)))
