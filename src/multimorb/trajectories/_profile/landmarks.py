"""Time-updated clusters: each person's assignment from the records up to each landmark age."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.parallel import map_with_progress
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories.analysis_sample import AnalysisSample
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.records import OnsetRecords, match_diseases
from multimorb.trajectories.memberships import Assigner
from multimorb.trajectories.score_assigner import ScoreAssigner

#: Years between the landmarks of a latent class model. A score model's landmarks are its bounds.
LANDMARK_STEP = 5


class Periods(NamedTuple):
    """Periods at risk (`start`, `stop`] of the cohort's rows `people`, which may repeat."""

    people: IntArray
    start: FloatArray
    stop: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class LandmarkClusters:
    """The clusters as they were known at each landmark, or at a later start of the time at risk.

    Attributes
    ----------
    ages : (n_landmarks,)
        The landmarks, in ascending order.
    clusters : (n_landmarks, n_people)
        The cluster from each landmark until the next, or 0 if the person has none, or is not at
        risk in that interval.
    """

    ages: FloatArray
    clusters: NDArray[np.unsignedinteger]

    @classmethod
    def from_sample(cls, sample: AnalysisSample, executor: Executor) -> Self:
        """Assign the input cohort at each landmark. People whom `sample` would exclude get 0."""
        cohort = sample.input_cohort
        model = sample.model
        if isinstance(sample.input_assigner, LatentAssigner):
            model = sample.input_assigner.model  # Adapted to this cohort's entry pattern.
        if isinstance(model, TrajectoryModel):
            ages = np.array(model.weights.intervals.bounds)
        else:
            last_age = max(np.nanmax(cohort.age), LANDMARK_STEP + 1)
            ages = np.arange(LANDMARK_STEP, last_age, LANDMARK_STEP, dtype=float)
        assign = partial(_assign_at_landmark, cohort, model, sample.only_confident)
        intervals = list(zip(ages, [*ages[1:], np.inf], strict=True))
        return cls(ages, np.array(map_with_progress(executor, assign, intervals, "Landmarks")))

    def split_follow_up(self, cohort: Cohort) -> tuple[Periods, IntArray]:
        """Return the longest periods with a constant cluster, and the cluster in each."""
        padded = np.pad(self.clusters.T, [(0, 0), (1, 1)])
        is_change = padded[:, 1:] != padded[:, :-1]
        people, first_landmarks = np.nonzero(is_change & (padded[:, 1:] > 0))
        _, end_landmarks = np.nonzero(is_change & (padded[:, :-1] > 0))
        start = np.maximum(self.ages[first_landmarks], cohort.risk_start[people])
        stop = np.minimum(np.append(self.ages, np.inf)[end_landmarks], cohort.age[people])
        is_at_risk = start < stop
        periods = Periods(people[is_at_risk], start[is_at_risk], stop[is_at_risk])
        return periods, self.clusters[first_landmarks, people][is_at_risk].astype(np.int64)


def _assign_at_landmark(
    cohort: Cohort, model: ClusterModel, only_confident: bool, interval: tuple[float, float]
) -> NDArray[np.unsignedinteger]:
    """Return the clusters at the start of each person's time at risk within `interval`."""
    landmark, next_landmark = interval
    clusters = np.zeros(len(cohort), np.min_scalar_type(model.k))
    start = np.maximum(cohort.risk_start, landmark)
    is_observed = (start < next_landmark) & (start <= cohort.age)
    if is_observed.any():
        known_cohort = cohort.filter(is_observed).truncate(start[is_observed])
        assigner = _bind_model(known_cohort, model)
        members = assigner.members
        is_excluded = only_confident and assigner.is_low_confidence(members.p)
        clusters[is_observed] = np.where(is_excluded, 0, members.cluster)
    return clusters


def _bind_model(cohort: Cohort, model: ClusterModel) -> Assigner:
    """Bind `model` as it is: `build_assigner` would adapt it to the survivors of each landmark."""
    if isinstance(model, TrajectoryModel):
        return ScoreAssigner.from_cohort(cohort, model, allow_missing=True)
    return LatentAssigner(
        model=model,
        records=OnsetRecords.from_cohort(cohort, model),
        codes=tuple(match_diseases(cohort, model.diseases)),
        has_age=np.ones(len(cohort), bool),
        warnings=(),
        threads=1,
    )
