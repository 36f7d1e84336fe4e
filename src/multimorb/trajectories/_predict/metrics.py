"""Weighted measures of predictive accuracy, with standard errors that are clustered by person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from multimorb.base.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A statistic and its linearisation, from which sums and differences take their variance.

    Attributes
    ----------
    value : float
        The statistic.
    influence : ndarray of shape (n_people,)
        Each person's contribution to its error.
    """

    value: float
    influence: FloatArray

    def __add__(self, other: Self) -> Self:
        return type(self)(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.influence - other.influence)

    def __truediv__(self, divisor: float) -> Self:
        return type(self)(self.value / divisor, self.influence / divisor)

    @classmethod
    def from_log_ratio(cls, numerators: FloatArray, denominators: FloatArray) -> Self:
        """Return the logarithm of a ratio of sums over people. Both sums must be positive."""
        numerator = numerators.sum()
        denominator = denominators.sum()
        influence = numerators / numerator - denominators / denominator
        return cls(float(np.log(numerator / denominator)), influence)

    def compute_interval(self, df: int) -> FloatArray:
        """Return the value and its 95% limits, from a t distribution with `df`."""
        half_width = stdtrit(df, 0.975) * np.sqrt(np.square(self.influence).sum() * (df + 1) / df)
        return np.array([self.value, self.value - half_width, self.value + half_width])


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeSample:
    """The observations of one outcome. An observation is one person at one landmark.

    Attributes
    ----------
    n_people : int
        Number of people, including those with no observation.
    rows, folds : ndarray of shape (n_observations,)
        The person, and their cross-validation fold.
    case_weights, control_weights : ndarray of shape (n_observations,)
        Inverse probability of censoring weights. One of each pair is 0.
    risks : mapping of str to ndarray of shape (n_observations,)
        The predicted risks, by predictor.
    """

    n_people: int
    rows: IntArray
    folds: IntArray
    case_weights: FloatArray
    control_weights: FloatArray
    risks: Mapping[str, FloatArray]

    @property
    def weights(self) -> FloatArray:
        """The weight of each observation."""
        return self.case_weights + self.control_weights

    def count_people(self) -> tuple[int, int]:
        """Return the numbers of people who are a case at some landmark, and who are at none."""
        n_cases = int(np.count_nonzero(self.sum_by_person(self.case_weights)))
        return n_cases, int(np.count_nonzero(np.bincount(self.rows))) - n_cases

    def sum_by_person(self, values: FloatArray) -> FloatArray:
        """Sum the `values` of each person's observations."""
        return np.bincount(self.rows, values, self.n_people).astype(np.float64, copy=False)

    def compute_auc(self, predictor: str) -> Estimate:
        """Return the probability that a case has a higher risk than a non-case of the same fold.

        Ties count as half. Pairs from different folds are not compared, because their models differ
        by chance in the direction opposite to their outcomes, which would bias the AUC downwards.
        """
        _, ranks = np.unique(2.0 * self.folds + self.risks[predictor], return_inverse=True)
        n_cases, cases_below = self._sum_within_fold(ranks, self.case_weights)
        n_controls, controls_below = self._sum_within_fold(ranks, self.control_weights)
        n_pairs = np.sum(self.case_weights * n_controls)
        auc = np.sum(self.case_weights * controls_below) / n_pairs
        residuals = self.case_weights * (controls_below - auc * n_controls)
        residuals += self.control_weights * ((1 - auc) * n_cases - cases_below)
        return Estimate(float(auc), self.sum_by_person(residuals) / n_pairs)

    def compute_brier_score(self, predictor: str) -> float:
        """Return the weighted mean squared difference between outcome and risk."""
        risks = self.risks[predictor]
        errors = self.case_weights * (1 - risks) ** 2 + self.control_weights * risks**2
        return float(errors.sum() / self.weights.sum())

    def _sum_within_fold(
        self, ranks: IntArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the total weight in each observation's fold, and the part with a lower rank."""
        by_rank = np.bincount(ranks, weights)
        by_fold = np.bincount(self.folds, weights)
        earlier_folds = np.cumsum(by_fold) - by_fold
        below = (np.cumsum(by_rank) - by_rank / 2)[ranks] - earlier_folds[self.folds]
        return by_fold[self.folds].astype(np.float64, copy=False), below
