"""Aalen-Johansen cumulative incidence, with delayed entry and death as a competing risk."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.numerics._incidence_counts import RiskCounts
from multimorb.numerics._incidence_kernels import TimeOrder, accumulate_incidence
from multimorb.numerics.inference import Z_95

#: By default, curves start when the number at risk reaches this fraction of its maximum.
_MIN_START_FRACTION = 0.25
_START_AGE_STEP = 5


class IncidenceCurve(NamedTuple):
    """Aalen-Johansen estimates, each of shape (n_ages,).

    Attributes
    ----------
    cumulative_incidence
        Probability of onset by each age and before death, if alive and disease-free at the start.
    se, se_greenwood
        Robust (infinitesimal jackknife) and Greenwood-type standard errors.
    ci_low, ci_high
        Pointwise 95% confidence interval, computed from `se` on the complementary log-log scale.
    at_risk
        Total weight of the samples at risk.
    cumulative_events
        Total weight of the incident cases so far.
    """

    cumulative_incidence: FloatArray
    se: FloatArray
    se_greenwood: FloatArray
    ci_low: FloatArray
    ci_high: FloatArray
    at_risk: FloatArray
    cumulative_events: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class FollowUp:
    """Samples' periods at risk from a start age, sorted once for any number of diseases.

    Attributes
    ----------
    start_age
        The age on which the estimates are conditional.
    rows : (n_observed,)
        The input rows with time at risk after `start_age`, in the order of entry.
    positions : (n_samples,)
        Each input row's index in `rows`, or -1.
    entry_ages : (n_observed + 1,)
        Ascending ages at entry, with -inf for an entry by `start_age`, and a final inf.
    exit_ages, died : (n_observed,)
        Age at exit, and whether the exit is a death, in the order of `rows`.
    deaths, censorings
        The samples that exit in each way, in time order.
    """

    start_age: float
    rows: NDArray[np.int32]
    positions: NDArray[np.int32]
    entry_ages: FloatArray
    exit_ages: FloatArray
    died: BoolArray
    deaths: TimeOrder
    censorings: TimeOrder

    @classmethod
    def from_ages(
        cls,
        entry_age: FloatArray,
        exit_age: FloatArray,
        died: BoolArray | None = None,
        *,
        start_age: float = 0.0,
        mask: BoolArray | None = None,
    ) -> Self:
        """Sort the periods (`entry_age`, `exit_age`] of the samples in `mask`.

        An entry at 0 includes age 0. A sample whose `exit_age` is NaN is never at risk.
        """
        entry_age = np.maximum(entry_age, start_age)
        is_observed = np.where(entry_age > 0, exit_age > entry_age, exit_age >= 0)
        rows = np.flatnonzero(is_observed if mask is None else is_observed & mask)
        # Breaking ties by exit makes the kernel's memory access sequential.
        rows = rows[np.lexsort((exit_age[rows], entry_age[rows]))]
        indices = np.arange(len(rows), dtype=np.int32)
        positions = np.full(len(exit_age), -1, np.int32)
        positions[rows] = indices
        entry_ages = np.where(entry_age[rows] > start_age, entry_age[rows], -np.inf)
        exit_ages = exit_age[rows].astype(float)
        is_dead = np.zeros(len(rows), bool) if died is None else died[rows]
        return cls(
            start_age,
            rows.astype(np.int32),
            positions,
            np.append(entry_ages, np.inf),
            exit_ages,
            is_dead,
            _sort_by_time(indices[is_dead], exit_ages[is_dead]),
            _sort_by_time(indices[~is_dead], np.nextafter(exit_ages[~is_dead], np.inf)),
        )

    def find_observed_ages(self) -> FloatArray:
        """Return the integer ages from `start_age` until the first age with no sample at risk."""
        if not len(self.rows) or self.entry_ages[0] > self.start_age:
            return np.zeros(0)
        last_exits = np.maximum.accumulate(self.exit_ages)
        end_age = last_exits[np.argmax(self.entry_ages[1:] > last_exits)]
        return np.arange(math.ceil(self.start_age), math.floor(end_age) + 1.0)

    def compute_incidence(
        self,
        case_rows: NDArray[np.integer],
        onsets: FloatArray,
        ages: FloatArray,
        weights: FloatArray | None = None,
    ) -> IncidenceCurve:
        """Estimate one disease's cumulative incidence at the ascending `ages`, from `start_age`.

        `case_rows` (distinct) and the optional (n_samples,) `weights` refer to the input rows. A
        case whose onset is not after its entry is prevalent, and is never at risk.
        """
        cases, onsets, is_incident = self._classify_cases(case_rows, onsets)
        sorted_weights = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        sorted_weights = sorted_weights.astype(float, copy=False)
        sorted_weights[cases[~is_incident]] = 0
        output = np.empty((5, len(ages)))
        accumulate_incidence(
            self.entry_ages,
            sorted_weights,
            _sort_by_time(cases[is_incident], onsets[is_incident]),
            self.deaths,
            self.censorings,
            np.array(ages, float),
            np.empty((len(self.rows), 3)),
            output,
        )
        return self._build_curve(ages, output)

    def compute_greenwood_incidence(
        self, case_rows: NDArray[np.integer], onsets: FloatArray, ages: FloatArray
    ) -> IncidenceCurve:
        """Return the unweighted `compute_incidence`, with `se_greenwood` as `se`.

        The cost grows with the deaths and cases, not with the samples. The two standard errors are
        equal without delayed entry, and otherwise converge as the samples increase.
        """
        cases, onsets, is_incident = self._classify_cases(case_rows, onsets)
        removals = np.where(is_incident, onsets, self.entry_ages[cases])
        incidence, variance, at_risk, events = self._risk_counts.compute_incidence(
            removals, self.exit_ages[cases], is_incident, self.died[cases], ages
        )
        return self._build_curve(ages, np.array([incidence, variance, variance, at_risk, events]))

    @cached_property
    def _risk_counts(self) -> RiskCounts:
        return RiskCounts.from_times(
            self.entry_ages[:-1], self.exit_ages, self.exit_ages[self.died]
        )

    def _classify_cases(
        self, case_rows: NDArray[np.integer], onsets: FloatArray
    ) -> tuple[NDArray[np.int32], FloatArray, BoolArray]:
        """Return the positions and onsets of the observed cases, and whether each is incident."""
        cases = self.positions[case_rows]
        is_observed = cases >= 0
        is_observed[is_observed] = onsets[is_observed] <= self.exit_ages[cases[is_observed]]
        cases = cases[is_observed]
        onsets = onsets[is_observed]
        entry_ages = np.maximum(self.entry_ages[cases], self.start_age)
        return cases, onsets, (onsets > entry_ages) | (entry_ages == 0)

    def _build_curve(self, ages: FloatArray, statistics: FloatArray) -> IncidenceCurve:
        """Add intervals to `statistics`, which has the rows of `accumulate_incidence`."""
        incidence, variance, greenwood_variance, at_risk, events = statistics.clip(0)
        incidence = incidence.clip(max=1)
        se = np.sqrt(variance)
        ci_low, ci_high = compute_confidence_limits(incidence, se, at_risk)
        if self.start_age > 0:
            ci_high[ages <= self.start_age] = 0
        return IncidenceCurve(
            incidence, se, np.sqrt(greenwood_variance), ci_low, ci_high, at_risk, events
        )


def select_start_age(entry_age: FloatArray, exit_age: FloatArray) -> float:
    """Return the default start of curves, for the periods at risk (`entry_age`, `exit_age`].

    It is the first integer age with a quarter of the maximum number at risk, rounded up to a
    multiple of 5 if more samples are at risk there. It is 0 if all samples enter at birth.
    """
    is_observed = exit_age > entry_age
    if not is_observed.any():
        return 0.0
    first_ages = np.ceil(entry_age[is_observed]).astype(np.intp)
    end_ages = np.ceil(exit_age[is_observed]).astype(np.intp)
    n_ages = end_ages.max() + _START_AGE_STEP
    n_at_risk = np.cumsum(
        np.bincount(first_ages, minlength=n_ages) - np.bincount(end_ages, minlength=n_ages)
    )
    age = int(np.argmax(n_at_risk >= _MIN_START_FRACTION * n_at_risk.max()))
    rounded_age = _START_AGE_STEP * math.ceil(age / _START_AGE_STEP)
    return float(rounded_age if n_at_risk[rounded_age] > n_at_risk[age] else age)


def _sort_by_time(samples: NDArray[np.int32], times: FloatArray) -> TimeOrder:
    order = np.argsort(times)
    return samples[order], np.append(times[order], np.inf)


def compute_confidence_limits(
    incidence: FloatArray, se: FloatArray, at_risk: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the 95% confidence limits of `incidence`.

    At 0 and 1, where `se` is 0, they are the exact binomial limits for the smallest risk set so
    far.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        hazard = -np.log1p(-incidence)
        factor = np.exp(Z_95 * se / ((1 - incidence) * hazard))
        ci_low = -np.expm1(-hazard / factor)
        ci_high = -np.expm1(-hazard * factor)
        binomial_limit = 0.025 ** (1 / np.minimum.accumulate(at_risk))
    is_boundary = [incidence == 0, incidence > 1 - 1e-12]
    return (
        np.select(is_boundary, [0, binomial_limit], ci_low),
        np.select(is_boundary, [1 - binomial_limit, 1], ci_high),
    )
