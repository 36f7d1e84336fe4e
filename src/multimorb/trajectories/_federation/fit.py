"""`trajectories fit`: a model of either method, from the sites' summaries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import open_executor
from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.federation import SiteSummary, check_distinct_cohorts
from multimorb.data.latent_summary import LatentSiteSummary
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.trajectories._fit import (
    DEFAULT_MAX_K,
    DEFAULT_STARTS,
    FitResult,
    check_clustering_options,
    fit_clusters,
)

if TYPE_CHECKING:
    from multimorb.trajectories._federation.results import FederatedFitResult


def fit(
    summaries: Sequence[SiteSummary | LatentSiteSummary],
    *,
    weights: TrajectoryWeights | None = None,
    k: int | None = None,
    max_k: int = DEFAULT_MAX_K,
    starts: int = DEFAULT_STARTS,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
) -> "FitResult | FederatedFitResult":
    """Fit a trajectory model to the summaries of several sites.

    Summaries of scores have group means, which are standardised by the pooled mean and standard
    deviation, and clustered by k-means with weights equal to the group sizes. Summaries for the
    latent method have classes, which are aligned across the sites and pooled. That takes three
    rounds: after each of the first two, every site passes the result's `model` to `summarise`.

    Parameters
    ----------
    summaries : sequence of SiteSummary, or of LatentSiteSummary
        The `export` of `summarise` at each site.
    weights : TrajectoryWeights, optional
        Scores only: the weights that every site passed to `summarise`.
    k : int, optional
        Number of clusters, up to 50. By default, scores select it by the mean silhouette, and the
        latent method by the sites' held-out likelihood. A `k` also holds for later rounds.
    max_k : int, default 10
        Largest number of clusters to try without `k`.
    starts : int, default 100
        Scores only: number of random initialisations of k-means for each k.
    seed : int, default 1
        Random seed.
    threads : int, optional
        Number of threads. By default, all available cores.

    Returns
    -------
    FitResult or FederatedFitResult
        The model, its cluster sizes, and the evidence for each k: of scores, or of latent classes.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.

    Examples
    --------
    >>> import multimorb as mm
    >>> sites = [mm.simulate.cohort(n_people=2_000, n_diseases=6, site=i).cohort for i in (1, 2)]
    >>> weights = mm.trajectories.relevance(sites[0], target="F32", budget=0.1).weights
    >>> summaries = [mm.trajectories.summarise(site, weights=weights).export for site in sites]
    >>> mm.trajectories.fit(summaries, weights=weights, k=3, starts=5).model.centres.shape
    (3, 4)
    """
    latent_summaries = [item for item in summaries if isinstance(item, LatentSiteSummary)]
    score_summaries = [item for item in summaries if isinstance(item, SiteSummary)]
    if len(summaries) not in (len(latent_summaries), len(score_summaries)):
        raise InputError(
            "`summaries` must be the `export` of summarise at each site, all of the same method, "
            f"but {len(score_summaries)} of {len(summaries)} are of scores and "
            f"{len(latent_summaries)} of latent classes.",
            parameter="summaries",
        )
    result: FitResult | FederatedFitResult
    if not latent_summaries:
        result = _fit_scores(
            score_summaries, weights, k=k, max_k=max_k, starts=starts, seed=seed, threads=threads
        )
    elif weights is not None:
        raise InputError(
            "`weights` is for summaries of scores, not of latent classes. Omit `weights`.",
            parameter="weights",
        )
    else:
        # Deferred, because Numba is slow to import.
        from multimorb.trajectories._federation.coordinator import fit_latent_sites

        with open_executor(1):  # Limits BLAS to one thread, for reproducible sums.
            result = fit_latent_sites(latent_summaries, k=k, max_k=max_k, seed=seed)
    result.provenance.emit_warnings()
    return result


def _fit_scores(
    summaries: Sequence[SiteSummary],
    weights: TrajectoryWeights | None,
    *,
    k: int | None,
    max_k: int,
    starts: int,
    seed: int,
    threads: int | None,
) -> FitResult:
    """Cluster the group means of `summaries`."""
    check_clustering_options(k, starts, seed, max_k)
    check_distinct_cohorts("summaries", [summary.checksum for summary in summaries])
    if weights is None:
        raise InputError(
            "Summaries of scores require `weights`: those with which the sites ran summarise.",
            parameter="weights",
        )
    digest = weights.compute_digest()
    n_intervals = len(weights.intervals)
    mismatched = [
        number
        for number, summary in enumerate(summaries, 1)
        if summary.weights != digest or len(summary.sum_of_squares) != n_intervals
    ]
    if mismatched:
        raise InputError(
            f"Summary {format_list(mismatched)} of {len(summaries)} was computed with weights "
            "that differ from `weights`. Every site must run summarise with the same weights.json.",
            parameter="weights",
        )

    summaries = sorted(summaries, key=lambda summary: summary.checksum)
    means = np.concatenate([summary.means for summary in summaries])
    sizes = np.concatenate([summary.sizes for summary in summaries])
    pooled_mean = np.average(means, axis=0, weights=sizes)
    total_ss = np.zeros(n_intervals)
    for summary in summaries:
        site_offset = np.average(summary.means, axis=0, weights=summary.sizes) - pooled_mean
        total_ss += summary.sum_of_squares + summary.sizes.sum() * site_offset**2
    result = fit_clusters(
        means,
        sizes,
        weights,
        total_ss=total_ss,
        k=k,
        max_k=max_k,
        starts=starts,
        paper=not weights.intervals.birth_onsets,
        seed=seed,
        threads=threads,
    )
    options = {**result.provenance.options, "n_sites": len(summaries), "weights": digest}
    return replace(result, provenance=replace(result.provenance, options=options))
