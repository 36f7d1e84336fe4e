"""Corrections for the dependence of a cluster on survival (immortal-time bias)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.cohort import Cohort
from multimorb.data.mortality import MortalityStatistics
from multimorb.trajectories._profile.landmarks import LandmarkClusters

#: A disease is lethal if its excess deaths exceed this fraction of its incident cases.
MIN_EXCESS_FATALITY = 0.2
_MIN_EXCESS_Z = 3.0


@dataclass(frozen=True, eq=False, repr=False)
class Survivorship:
    """A cohort's deaths, and the deaths that its age-specific rates predict.

    Attributes
    ----------
    cohort
        The people.
    died : (n_people,)
        Whether follow-up ended in death.
    cumulative_hazard : (n_ages,)
        The cohort's cumulative hazard of death at each integer age from 0.
    entry_hazard, exit_hazard : (n_people,)
        That hazard at the start and the end of each person's time at risk.
    """

    cohort: Cohort
    died: BoolArray
    cumulative_hazard: FloatArray
    entry_hazard: FloatArray
    exit_hazard: FloatArray

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self | None:
        """Estimate the death rates by year of age. Return None if `cohort` records no death."""
        if cohort.died is None or not cohort.died.any():
            return None
        statistics = MortalityStatistics.from_cohort(cohort, diseases=())
        person_years = statistics.person_years.sum(axis=(0, 1))
        rates = statistics.deaths.sum(axis=(0, 1)) / np.maximum(person_years, 1)
        hazard = np.append(0, np.cumsum(rates))
        exit_age = np.fmax(cohort.age, cohort.risk_start)
        entry_hazard = _interpolate(hazard, cohort.risk_start)
        return cls(cohort, cohort.died, hazard, entry_hazard, _interpolate(hazard, exit_age))

    def is_lethal(self, onsets: FloatArray) -> bool:
        """Return whether the outcome with the (n_people,) `onsets` cuts many records short."""
        cases = np.flatnonzero((self.cohort.risk_start < onsets) & (onsets <= self.cohort.age))
        onset_hazard = _interpolate(self.cumulative_hazard, onsets[cases])
        n_expected = (self.exit_hazard[cases] - onset_hazard).sum()
        n_excess = np.count_nonzero(self.died[cases]) - n_expected
        is_significant = n_excess > _MIN_EXCESS_Z * np.sqrt(n_expected + 1)
        return bool(is_significant and n_excess > MIN_EXCESS_FATALITY * len(cases))

    def redistribute_deaths(
        self, weights: FloatArray, landmarks: LandmarkClusters, onsets: FloatArray
    ) -> None:
        """Give people who died before the last landmark the clusters that they would have reached.

        From the last interval to the first, the (n_clusters, n_people) `weights` of the people who
        died in it are replaced with the mean weights of the others who then had the same cluster
        and the same status of the disease with `onsets`. Each of those counts by the deaths
        expected in that status, so that a cluster's death rate is that of its precursor states.
        """
        age = self.cohort.age
        onset_hazard = self.exit_hazard.copy()
        is_case = onsets <= age
        onset_hazard[is_case] = _interpolate(self.cumulative_hazard, onsets[is_case])
        edges = np.append(0, landmarks.ages)
        edge_hazards = _interpolate(self.cumulative_hazard, edges)
        n_strata = len(weights) + 1
        for index in reversed(range(len(landmarks.ages))):
            is_dead = self.died & (edges[index] <= age) & (age < edges[index + 1])
            low = np.maximum(self.entry_hazard, edge_hazards[index])
            high = np.minimum(self.exit_hazard, edge_hazards[index + 1])
            middle = onset_hazard.clip(low, high)
            strata = landmarks.clusters[index - 1] if index else np.zeros(len(age), np.uint8)
            for has_status, exposure in ((~is_case, middle - low), (is_case, high - middle)):
                recipients = np.flatnonzero(is_dead & has_status)
                if not len(recipients):
                    continue
                donors = np.flatnonzero((exposure > 0) & ~is_dead)
                donor_strata = strata[donors].astype(np.intp)
                exposure = exposure[donors]
                totals = np.bincount(donor_strata, exposure, n_strata)
                recipients = recipients[totals[strata[recipients]] > 0]
                recipient_strata = strata[recipients]
                for cluster_weights in weights:
                    sums = np.bincount(donor_strata, exposure * cluster_weights[donors], n_strata)
                    cluster_weights[recipients] = sums[recipient_strata] / totals[recipient_strata]


def _interpolate(values_by_age: FloatArray, ages: FloatArray) -> FloatArray:
    return np.interp(ages, np.arange(len(values_by_age)), values_by_age)
