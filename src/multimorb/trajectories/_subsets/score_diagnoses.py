"""Reassignment under a score model, in which an omitted disease counts as never diagnosed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories import scores
from multimorb.trajectories._subsets.metrics import (
    ReferenceAssignment,
    build_follow_up_table,
)
from multimorb.trajectories.score_assigner import ScoreAssigner


@dataclass(frozen=True)
class ScoredDiagnoses:
    """The diagnoses that contribute to the score, in compressed sparse rows by person.

    Attributes
    ----------
    model
        The trajectory model.
    n_diseases
        Number of scored diseases.
    starts : (n_people + 1,)
        The offset of each person's diagnoses.
    disease_indices : (n_diagnoses,)
        The disease of each diagnosis.
    contributions : (n_intervals, n_diagnoses)
        Each diagnosis's contribution to the changes in score.
    baseline : (n_intervals, n_people)
        The changes with no disease: 0, or NaN for an incomplete interval.
    reference
        The assignment from all diseases.
    """

    #: The number of random permutations that are evaluated on one sample of people.
    ORDERS_PER_SAMPLE: ClassVar[int] = 1
    #: The maximum number of people on whom a greedy or a given subset is evaluated.
    MAX_EVALUATION_SIZE: ClassVar[int] = 200_000

    model: TrajectoryModel
    n_diseases: int
    starts: IntArray
    disease_indices: IntArray
    contributions: FloatArray
    baseline: FloatArray
    reference: ReferenceAssignment

    @classmethod
    def from_assigner(cls, assigner: ScoreAssigner, reference: ReferenceAssignment) -> Self:
        """Collect the contributions of the diagnoses of the assigner's cohort."""
        by_disease = map(assigner.compute_contribution, assigner.diseases)
        case_rows, contributions = zip(*by_disease, strict=True)
        n_people = len(assigner.cohort)
        person_indices = np.concatenate(case_rows)
        disease_indices = np.repeat(np.arange(len(case_rows)), list(map(len, case_rows)))
        order = np.argsort(person_indices, kind="stable")
        return cls(
            model=assigner.model,
            n_diseases=len(case_rows),
            starts=np.append(0, np.cumsum(np.bincount(person_indices, minlength=n_people))),
            disease_indices=disease_indices[order],
            contributions=np.hstack(contributions)[:, order],
            baseline=assigner.changes * 0,
            reference=reference,
        )

    @property
    def max_selection_size(self) -> int:
        """The maximum number of people on whom greedy subsets are selected."""
        return 50_000

    @property
    def person_indices(self) -> IntArray:
        """The person of each diagnosis."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def select_people(self, rows: IntArray) -> Self:
        """Return the diagnoses of `rows`."""
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = np.append(0, np.cumsum(counts))
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], counts)
        return replace(
            self,
            starts=starts,
            disease_indices=self.disease_indices[entries],
            contributions=self.contributions[:, entries],
            baseline=self.baseline[:, rows],
            reference=self.reference.select_people(rows),
        )

    def compute_curves(self, disease_orders: Sequence[IntArray]) -> FloatArray:
        """Return the (n_orders, n_diseases + 1, 4) metrics as diseases are added in each order."""
        return np.array([self._compute_curve(order) for order in disease_orders])

    def compute_follow_up(self) -> pl.DataFrame:
        """Return the metrics when complete follow-up is truncated at each bound."""
        complete = self.select_people(np.flatnonzero(~np.isnan(self.baseline).any(axis=0)))
        n_people = len(complete.reference.cluster)
        metrics = {}
        if n_people:
            people = complete.person_indices
            changes = np.array(
                [np.bincount(people, row, n_people) for row in complete.contributions], float
            )
            for interval, age in reversed(list(enumerate(self.model.weights.intervals.bounds))):
                changes[interval + 1 :] = np.nan
                metrics[age] = complete._compare_changes(changes).sum(axis=1)
        return build_follow_up_table(metrics, n_people)

    def _compare_changes(
        self, changes: FloatArray, rows: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Assign `rows` from their `changes` in score, and return the terms of the metrics."""
        members = scores.compute_memberships(changes, self.model)
        is_match = members.cluster - 1 == self.reference.cluster[rows]
        return self.reference.compute_metric_terms(is_match, members.p, rows)

    def _compute_curve(self, disease_order: IntArray) -> FloatArray:
        """Reassign a person once for each diagnosis, since a disease changes only its cases."""
        people = self.person_indices
        steps = np.argsort(disease_order)[self.disease_indices] + 1
        order = np.argsort(people * (self.n_diseases + 1) + steps)
        steps = steps[order]
        cumulative = np.cumsum(np.pad(self.contributions[:, order], [(0, 0), (1, 0)]), axis=1)
        person_totals = cumulative[:, 1:] - cumulative[:, self.starts[people]]
        changes = self.baseline[:, people] + person_totals

        baseline_terms = self._compare_changes(self.baseline)
        terms = self._compare_changes(changes, people)
        is_first = np.arange(len(people)) == self.starts[people]
        previous_terms = np.where(is_first, baseline_terms[:, people], np.roll(terms, 1, axis=1))
        increments = [
            np.bincount(steps, row, self.n_diseases + 1) for row in terms - previous_terms
        ]
        curve = baseline_terms.sum(axis=1) + np.cumsum(increments, axis=1).T
        return curve.round(12) + 0.0  # Adding 0.0 turns -0.0 into 0.0.

    def find_greedy_order(self) -> IntArray:
        """Order the diseases by forward selection on accuracy. Total weight breaks ties."""
        people = self.person_indices
        diseases = self.disease_indices
        expected = self.reference.cluster + 1
        changes = self.baseline.copy()
        is_match = scores.find_nearest_clusters(changes, self.model) == expected
        disease_weights = np.bincount(
            diseases, abs(self.contributions).sum(axis=0), self.n_diseases
        )
        is_remaining = np.ones(self.n_diseases, bool)
        # The change in `is_match` from adding each diagnosis. Only stale entries are recomputed.
        gains = np.zeros(len(people))
        stale = np.arange(len(people))
        order = []
        for _ in range(self.n_diseases):
            rows = people[stale]
            candidate_changes = changes[:, rows] + self.contributions[:, stale]
            clusters = scores.find_nearest_clusters(candidate_changes, self.model)
            gains[stale] = (clusters == expected[rows]) - is_match[rows].astype(float)
            disease_gains = np.bincount(diseases, gains, self.n_diseases)
            best = np.lexsort((-disease_weights.round(9), -disease_gains, ~is_remaining))[0]
            order.append(best)
            is_remaining[best] = False

            added = np.flatnonzero(diseases == best)
            changes[:, people[added]] += self.contributions[:, added]
            is_match[people[added]] ^= gains[added] != 0
            is_changed = np.zeros(len(is_match), bool)
            is_changed[people[added]] = True
            stale = np.flatnonzero(is_changed[people] & is_remaining[diseases])
        return np.array(order)
