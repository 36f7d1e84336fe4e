"""The work of `trajectories profile` on one outcome: which memberships enter which estimate."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.numerics.cumulative_incidence import FollowUp
from multimorb.trajectories._profile.curves import build_survival_table
from multimorb.trajectories._profile.hazards import ClusterFit, CovariateDesign, HazardSample
from multimorb.trajectories._profile.landmarks import LandmarkClusters, Periods
from multimorb.trajectories._profile.outcomes import Outcome
from multimorb.trajectories._profile.refitting import is_refit_required, refit_members
from multimorb.trajectories._profile.survivorship import Survivorship
from multimorb.trajectories.memberships import Assigner, Memberships


@dataclass(frozen=True, eq=False, repr=False)
class ProfileJob:
    """The inputs that all outcomes share.

    Attributes
    ----------
    cohort, model, assigner
        Everyone in the input, the model, and the model bound to them.
    design
        The covariates.
    follow_up
        The periods at risk from the start of the curves.
    paper, only_confident
        Whether to follow the published procedure, and to exclude uncertain assignments.
    survivorship
        The deaths, or None if there are none.
    landmarks
        The time-updated clusters, or None if no outcome needs them.
    updated_outcomes
        The outcomes whose hazard ratios use `landmarks`.
    """

    cohort: Cohort
    model: ClusterModel
    assigner: Assigner
    design: CovariateDesign
    follow_up: FollowUp
    paper: bool
    only_confident: bool
    survivorship: Survivorship | None
    landmarks: LandmarkClusters | None
    updated_outcomes: frozenset[Outcome]

    def fit_outcome(self, outcome: Outcome) -> tuple[list[ClusterFit], pl.DataFrame]:
        """Return each cluster's Cox fit for `outcome`, and the table of its curves."""
        onsets = outcome.find_onsets(self.cohort)
        is_scored = not set(outcome.diseases).isdisjoint(self.assigner.diseases)
        members = self.assigner.members
        if is_scored and not self.paper:
            members = self.assigner.compute_members_without(outcome.diseases)

        sample = None
        paper_fits: list[ClusterFit] = [{}] * self.model.k
        if not outcome.includes_death:
            sample = self._build_sample(onsets, self.assigner.members)
            paper_fits = [
                sample.fit_cluster(cluster_p.take(sample.people), wald_only=True)
                for cluster_p in self.assigner.members.p
            ]
        is_refitted = False
        if outcome in self.updated_outcomes:
            fits = self._fit_updated_clusters(onsets)
        elif self.paper:
            fits = paper_fits
        else:
            fits = self._fit_final_clusters(onsets, members, sample)
            if is_scored and (refitted_members := self._refit_members(outcome, fits)):
                fits = self._fit_final_clusters(onsets, refitted_members, sample)
                is_refitted = True

        risk_start = self.cohort.risk_start
        is_prevalent = (risk_start > 0) & (onsets <= risk_start) & (risk_start < self.cohort.age)
        shared_fields = {
            "disease": outcome.name,
            "n_prevalent": int(np.count_nonzero(is_prevalent & self._find_included(members))),
            "is_scored": is_scored,
            "time_updated": outcome in self.updated_outcomes,
            "is_refitted": is_refitted,
        }
        rows = [
            {"cluster": cluster, "paper_log_hr": paper_fit.get("log_hr"), **shared_fields, **fit}
            for cluster, (fit, paper_fit) in enumerate(zip(fits, paper_fits, strict=True), 1)
        ]
        weights = self._compute_curve_weights(outcome, members)
        is_posterior = is_scored and isinstance(self.model, LatentClassModel) and not self.paper
        curves = build_survival_table(
            outcome.name, self.follow_up, onsets, weights, is_posterior=is_posterior
        )
        return rows, curves

    def _find_included(self, members: Memberships) -> BoolArray:
        is_included = members.cluster > 0
        if self.only_confident:
            is_included &= ~self.assigner.is_low_confidence(members.p)
        return is_included

    def _build_sample(self, onsets: FloatArray, members: Memberships) -> HazardSample:
        """Return one sample for each included person. Records from birth include age 0."""
        people = np.flatnonzero(self._find_included(members))
        start = self.cohort.risk_start[people]
        periods = Periods(people, np.where(start > 0, start, -np.inf), self.cohort.age[people])
        return HazardSample.from_periods(periods, onsets, self.design)

    def _fit_final_clusters(
        self, onsets: FloatArray, members: Memberships, sample: HazardSample | None
    ) -> list[ClusterFit]:
        """Fit the clusters of `members`. `sample` is that of the memberships from all diseases."""
        if sample is None or self.only_confident:
            sample = self._build_sample(onsets, members)
        return self._fit_members(sample, members.cluster[sample.people])

    def _fit_updated_clusters(self, onsets: FloatArray) -> list[ClusterFit]:
        """Fit the time-updated clusters. No one at risk has had the outcome, so it can remain."""
        assert self.landmarks is not None
        periods, clusters = self.landmarks.split_follow_up(self.cohort)
        sample = HazardSample.from_periods(periods, onsets, self.design)
        return self._fit_members(sample, clusters[sample.period_indices])

    def _refit_members(self, outcome: Outcome, fits: list[ClusterFit]) -> Memberships | None:
        """Return memberships from a model without `outcome`, if `fits` may reflect overfitting."""
        if (
            isinstance(self.model, LatentClassModel)
            and self.model.checksum == self.cohort.compute_checksum()
            and is_refit_required([fit.get("p", np.nan) for fit in fits])
        ):
            return refit_members(self.cohort, self.model, outcome.diseases)
        return None

    def _fit_members(self, sample: HazardSample, clusters: NDArray[np.integer]) -> list[ClusterFit]:
        """Compare each cluster's samples with the rest, given the (n_samples,) `clusters`."""
        sample = sample.adjust_for_trend(self.design.birth_proxy)
        return [
            sample.fit_cluster((clusters == cluster).astype(float), wald_only=False)
            for cluster in range(1, self.model.k + 1)
        ]

    def _compute_curve_weights(self, outcome: Outcome, members: Memberships) -> FloatArray:
        """Return each person's (n_clusters, n_people) weight in the curves of `outcome`."""
        if isinstance(self.model, LatentClassModel):
            # Only the posterior given all records makes weighted counts unbiased for a class.
            members = self.assigner.members
            return np.where(self._find_included(members), members.p, 0)
        is_included = self._find_included(members)
        if self.paper:
            return np.where(is_included, members.p, 0)
        labels = np.arange(1, self.model.k + 1)[:, None]
        weights = (np.where(is_included, members.cluster, 0) == labels).astype(float)
        if self.survivorship and self.landmarks:
            onsets = Outcome(outcome.diseases).find_onsets(self.cohort)
            self.survivorship.redistribute_deaths(weights, self.landmarks, onsets)
        return weights
