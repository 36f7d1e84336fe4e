"""A score model that is bound to a cohort."""

import copy
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories import scores
from multimorb.trajectories.memberships import Memberships


@dataclass(frozen=True, eq=False, repr=False)
class ScoreAssigner:
    """The `Assigner` of a `TrajectoryModel`.

    Attributes
    ----------
    cohort : Cohort
        The people to assign.
    model : TrajectoryModel
        The score weights and the cluster centres.
    disease_weights : dict of str to ndarray
        The non-zero weights, by the cohort's disease codes.
    changes : ndarray of shape (n_intervals, n_people)
        Change in score since the previous observed bound, or NaN if the bound is not observed.
    weight_warnings : tuple of str
        Warnings from matching the model's diseases to the cohort's.
    """

    cohort: Cohort
    model: TrajectoryModel
    disease_weights: dict[str, FloatArray]
    changes: FloatArray
    weight_warnings: tuple[str, ...]

    @classmethod
    def from_cohort(cls, cohort: Cohort, model: TrajectoryModel, *, allow_missing: bool) -> Self:
        """Score the people of `cohort`. An absent disease is an error, unless `allow_missing`."""
        disease_weights, warnings = scores.match_weights(
            cohort, model.weights, allow_missing=allow_missing
        )
        changes = scores.compute_score_changes(cohort, model.weights, disease_weights)
        return cls(cohort, model, disease_weights, changes, tuple(warnings))

    @property
    def diseases(self) -> list[str]:
        """The cohort's codes of the diseases that have a non-zero weight."""
        return list(self.disease_weights)

    @property
    def warnings(self) -> list[str]:
        """Warnings on unassigned people, late entrants, and diseases that the cohort lacks."""
        warnings = scores.format_unassigned_warnings(self.cohort, self.model)
        is_missing = np.isnan(self.changes)
        if n_late := np.count_nonzero(is_missing[0] & ~is_missing.all(axis=0)):
            warnings.append(
                f"The time at risk starts after the model's first bound for {n_late:,} of the "
                "people. They are assigned by their scores at the bounds that were observed."
            )
        return [*warnings, *self.weight_warnings]

    @cached_property
    def members(self) -> Memberships:
        """The memberships from all `diseases`."""
        return scores.compute_memberships(self.changes, self.model)

    def find_unassigned(self) -> dict[str, BoolArray]:
        """Return masks of the people with no observed bound, by reason."""
        return scores.find_unassigned(self.cohort, self.model)

    def compute_contribution(self, disease: str) -> tuple[IntArray, FloatArray]:
        """Return the case rows of a scored `disease`, and its (n_intervals, n_cases) changes."""
        return scores.compute_contribution(
            self.cohort, self.model.weights.intervals, disease, self.disease_weights[disease]
        )

    def compute_members_without(self, diseases: Collection[str]) -> Memberships:
        """Return the memberships that ignore the records of `diseases`."""
        contributions = [
            self.compute_contribution(disease) for disease in self.diseases if disease in diseases
        ]
        if not contributions:
            return self.members
        affected_rows = np.unique(np.concatenate([rows for rows, _ in contributions]))
        changes = self.changes[:, affected_rows]
        for rows, contribution in contributions:
            changes[:, np.searchsorted(affected_rows, rows)] -= contribution
        members = copy.deepcopy(self.members)
        updates = scores.compute_memberships(changes, self.model)
        members.cluster[affected_rows] = updates.cluster
        members.p[:, affected_rows] = updates.p
        members.log_odds[:, affected_rows] = updates.log_odds
        return members

    def is_low_confidence(self, p: FloatArray) -> BoolArray:
        """Return a mask of the people who meet the model's low-confidence rule or have no cluster.

        A late entrant who misses two or more bounds is treated as under `confident_age`.
        """
        is_short = self.cohort.age < self.model.confident_age
        if self.cohort.has_late_entry:
            is_missing = np.isnan(self.changes)
            is_short |= is_missing[0] & (is_missing.sum(axis=0) >= 2)
        return (is_short & (p.max(axis=0) <= self.model.confident_p)) | np.isnan(p[0])
