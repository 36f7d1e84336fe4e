"""The comparators: risks from age and sex, with or without the number of diseases so far.

Each is a logistic regression of the outcome within the horizon, on stacked landmarks. Its
coefficients are shrunk towards their mean over the outcomes by empirical Bayes, so that a rare
disease borrows strength from the others, as it does in the latent class model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.mortality import N_SEXES, get_sex_indices
from multimorb.trajectories._predict.landmarks import Landmark
from multimorb.trajectories._predict.shrinkage import fit_shrunken_logistic

_MAX_COUNT = 100
_N_CELLS = N_SEXES * (_MAX_COUNT + 1)
#: The training landmarks extend this many years beyond the evaluated ones.
_AGE_MARGIN = 10
_AGE_KNOT_SPACING = 10
_COUNT_KNOTS = (1, 2, 4, 8, 16)


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeRecords:
    """The events of all outcomes, which are the diseases and then death.

    Attributes
    ----------
    outcomes, rows, onsets : ndarray of shape (n_events,)
        The index of each event's outcome, the person's row, and the age.
    is_possible : ndarray of shape (3, n_outcomes)
        Whether each sex can have each outcome.
    """

    outcomes: IntArray
    rows: IntArray
    onsets: FloatArray
    is_possible: BoolArray

    @classmethod
    def from_cohort(cls, cohort: Cohort, is_possible: BoolArray) -> Self:
        """Collect the events of `cohort`. `is_possible` has shape (3, n_diseases)."""
        death_rows = np.flatnonzero(False if cohort.died is None else cohort.died)
        counts = [*np.diff(cohort.starts), len(death_rows)]
        return cls(
            outcomes=np.repeat(np.arange(len(counts)), counts),
            rows=np.concatenate([cohort.people, death_rows]),
            onsets=np.concatenate([cohort.onsets, cohort.age[death_rows]]),
            is_possible=np.column_stack([is_possible, np.ones(N_SEXES, bool)]),
        )

    def get_events(self, outcome: int) -> tuple[IntArray, FloatArray]:
        """Return the rows and ages of the events of the index `outcome`."""
        entries = slice(*np.searchsorted(self.outcomes, [outcome, outcome + 1]))
        return self.rows[entries], self.onsets[entries]


def find_cells(cohort: Cohort, sex: IntArray, age: float) -> IntArray:
    """Return each person's index in the table of sex by number of diseases at `age`."""
    counts = np.bincount(cohort.people[cohort.onsets <= age], minlength=len(cohort))
    return sex * (_MAX_COUNT + 1) + np.minimum(counts, _MAX_COUNT)


@dataclass(frozen=True, eq=False, repr=False)
class BaselineModel:
    """A logistic model of each outcome within a horizon.

    Attributes
    ----------
    design : ndarray of shape (n_landmarks, n_cells, n_terms)
        The terms at each evaluated landmark, for each cell of `find_cells`.
    coefficients : ndarray of shape (n_outcomes, n_terms)
        Coefficients of the log odds.
    """

    design: FloatArray
    coefficients: FloatArray

    def compute_cell_risks(self, outcome: int) -> FloatArray:
        """Return the risk of the index `outcome` at each landmark and in each cell."""
        return np.asarray(expit(self.design @ self.coefficients[outcome]))


def fit_baselines(
    cohort: Cohort, is_possible: BoolArray, landmarks: Sequence[Landmark]
) -> tuple[BaselineModel, BaselineModel]:
    """Fit the models without and with the number of diseases, for the ages of `landmarks`.

    The training landmarks are dense, so that the models see every event near those ages.
    """
    ages = np.array([landmark.age for landmark in landmarks])
    horizon = landmarks[0].horizon
    spacing = max(1, horizon // 4)
    training_ages = np.arange(max(0, ages[0] - _AGE_MARGIN), ages[-1] + _AGE_MARGIN, spacing)
    records = OutcomeRecords.from_cohort(cohort, is_possible)
    sex = get_sex_indices(cohort)
    tables = [_tabulate_outcomes(cohort, records, sex, age, horizon) for age in training_ages]
    age_indices = np.repeat(np.arange(len(tables)), [len(table[0]) for table in tables])
    cells, cases, totals = (np.concatenate(arrays, axis=-1) for arrays in zip(*tables, strict=True))
    overlap = max(1, horizon / spacing)  # Each event is within the horizon of this many landmarks.

    def fit_baseline(has_count: bool) -> BaselineModel:
        design, prior_sd = _build_design(training_ages[age_indices], cells, ages, has_count)
        coefficients = [
            fit_shrunken_logistic(design, cases[group] / overlap, totals[group] / overlap, prior_sd)
            for group in (slice(-1), slice(-1, None))  # Death shares no prior with the diseases.
        ]
        cell_design, _ = _build_design(ages[:, None], np.arange(_N_CELLS), ages, has_count)
        return BaselineModel(cell_design, np.concatenate(coefficients))

    return fit_baseline(has_count=False), fit_baseline(has_count=True)


def _tabulate_outcomes(
    cohort: Cohort, records: OutcomeRecords, sex: IntArray, age: float, horizon: float
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the occupied cells at `age`, and their (n_outcomes, n_cells) cases and totals."""
    n_outcomes = records.is_possible.shape[1]
    landmark = Landmark.from_cohort(cohort, age, horizon)
    if landmark is None:
        return np.zeros(0, int), np.zeros((n_outcomes, 0)), np.zeros((n_outcomes, 0))
    cells, indices = np.unique(find_cells(cohort, sex, age), return_inverse=True)
    keys = records.outcomes * len(cells) + indices[records.rows]

    def sum_by_cell(weights: FloatArray) -> FloatArray:
        sums = np.bincount(keys, weights, n_outcomes * len(cells))
        return sums.reshape(n_outcomes, -1).astype(np.float64)

    weights = landmark.weights[records.rows]
    cases = sum_by_cell(weights * ((records.onsets > age) & (records.onsets <= age + horizon)))
    totals = np.bincount(indices, landmark.weights) - sum_by_cell(weights * (records.onsets <= age))
    is_possible = records.is_possible[cells // (_MAX_COUNT + 1)].T
    return cells, cases * is_possible, np.maximum(totals, cases) * is_possible


def _build_design(
    age: FloatArray, cells: IntArray, landmark_ages: FloatArray, has_count: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the terms of the log odds along a new last axis, and the scale of each one's prior."""
    age, cells = np.broadcast_arrays(age, cells)
    sex, count = np.divmod(cells, _MAX_COUNT + 1)
    decades = (age - landmark_ages.mean()) / 10
    sex_contrast = np.array([0.0, -0.5, 0.5])[sex]
    terms = [(np.ones_like(decades), 3.0), (decades, 0.5)]
    terms += [(sex_contrast, 0.5), (sex_contrast * decades, 0.2)]
    for knot in np.arange(landmark_ages[0], landmark_ages[-1] + 1, _AGE_KNOT_SPACING):
        terms.append((np.abs(age - knot) / 20, 0.2))
    if has_count:
        log_count = np.log1p(count)
        terms += [(log_count, 0.5), (log_count * decades, 0.1), (log_count * sex_contrast, 0.1)]
        terms += [(np.maximum(log_count - np.log1p(knot), 0), 0.2) for knot in _COUNT_KNOTS]
    columns, prior_sd = zip(*terms, strict=True)
    return np.stack(columns, axis=-1), np.array(prior_sd)
