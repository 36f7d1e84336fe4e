"""Outcomes within a horizon of a landmark age, with inverse probability of censoring weights.

A landmark is the same age for everyone. One that was counted back from a person's exit would depend
on when that person dies.

A person who is censored within the horizon has no weight, even after a diagnosis. Censoring depends
on year of birth, so keeping those cases would compare later births' cases with earlier births'
non-cases, and would count a secular trend as discrimination.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.cohort import Cohort

#: A landmark is usable if this many people, and this proportion, are uncensored at the horizon.
_MIN_UNCENSORED_COUNT = 20
_MIN_UNCENSORED_PROPORTION = 0.05
#: A horizon under this many years has twice as many landmarks, because each has fewer cases.
_SHORT_HORIZON = 10
_N_LANDMARKS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Landmark:
    """The people who are at risk at one age, and are followed to death or to a horizon.

    Attributes
    ----------
    age, horizon : float
        The outcomes are the first diagnoses in (`age`, `age` + `horizon`].
    weights : ndarray of shape (n_people,)
        Inverse of the Kaplan-Meier probability of being uncensored at death or at the horizon. It
        is 0 for a person who is censored, or who is not alive and past the washout at `age`.
    """

    age: float
    horizon: float
    weights: FloatArray

    @classmethod
    def from_cohort(cls, cohort: Cohort, age: float, horizon: float) -> Self | None:
        """Return the landmark at `age`, or None if too few people are followed to the horizon."""
        is_at_risk = (cohort.risk_start <= age) & (age < cohort.age)
        is_complete = is_at_risk & (cohort.age >= age + horizon)
        if np.count_nonzero(is_complete) < _MIN_UNCENSORED_COUNT:
            return None
        is_censored = is_at_risk & ~is_complete & ~get_death_mask(cohort)
        censoring_ages, n_censored = np.unique(cohort.age[is_censored], return_counts=True)
        exit_ages = np.sort(cohort.age[is_at_risk])
        n_later = len(exit_ages) - np.searchsorted(exit_ages, censoring_ages, "right")
        uncensored = np.cumprod(np.append(1, n_later / (n_later + n_censored)))
        if uncensored[-1] < _MIN_UNCENSORED_PROPORTION:
            return None
        probabilities = uncensored[np.searchsorted(censoring_ages, cohort.age)]
        return cls(age, horizon, (is_at_risk & ~is_censored) / probabilities)

    def compute_outcomes(self, rows: IntArray, onsets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each person's weight as a case and as a non-case, given one outcome's `onsets`.

        A person who dies without the outcome is a non-case. Both weights are 0 for an earlier case.
        """
        has_outcome = onsets <= self.age + self.horizon
        case_rows = rows[has_outcome & (onsets > self.age)]
        case_weights = np.zeros(len(self.weights))
        case_weights[case_rows] = self.weights[case_rows]
        control_weights = self.weights.copy()
        control_weights[rows[has_outcome]] = 0
        return case_weights, control_weights


def get_death_mask(cohort: Cohort) -> BoolArray:
    """Return a mask of the people whose follow-up is known to have ended in death."""
    return np.zeros(len(cohort), bool) if cohort.died is None else cohort.died


def select_landmarks(cohort: Cohort, horizon: float) -> list[Landmark]:
    """Return the usable landmarks at evenly spaced quantiles of the survivors' exit - `horizon`."""
    ages = cohort.age - horizon
    ages = ages[(ages >= cohort.risk_start) & ~get_death_mask(cohort)]
    if not len(ages):  # In a cohort of the deceased, no one is censored.
        ages = cohort.age[cohort.age - horizon >= cohort.risk_start] - horizon
    if not len(ages):
        return []
    n_landmarks = _N_LANDMARKS * (2 if horizon < _SHORT_HORIZON else 1)
    quantiles = np.quantile(ages, (np.arange(n_landmarks) + 0.5) / n_landmarks)
    landmarks = (
        Landmark.from_cohort(cohort, float(age), horizon) for age in np.unique(np.floor(quantiles))
    )
    return [landmark for landmark in landmarks if landmark]
