"""The people and variables of one age interval's Bayesian network."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.federation import MAX_UNPENALISED_CANDIDATES, MIN_GROUP_SIZE, ScoringOptions
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix, RowIndices

#: The covariate that is added after a late entry, because earlier diagnoses are under-recorded.
ENTRY_COVARIATE = "entry_age"
_ENTRY_QUANTILES = (0.25, 0.5, 0.75)
#: A lag is included if at least this fraction of the interval's people are observed at its bound.
_MIN_LAG_FRACTION = 0.5
#: After late entries, a network needs this many people, or this fraction of those followed.
_MIN_OBSERVED_PEOPLE = 1_000
_MIN_OBSERVED_FRACTION = 0.1


class NetworkVariable(NamedTuple):
    """A disease at a `lag`, or a covariate, with the row indices of each non-baseline level."""

    name: str
    lag: int
    levels: Sequence[RowIndices]


@dataclass(frozen=True)
class IntervalData:
    """The data of the people who were under observation at the end of one interval.

    Attributes
    ----------
    n_people
        Number of people.
    variables
        The diseases by ascending lag, then the binary covariates, then the multilevel covariates.
    n_nodes
        Number of diseases at lag 0, which are the only variables that may have parents.
    n_lags
        Number of earlier intervals at whose ends all the people were observed too.
    n_late
        Number of people who were followed to the end of the interval, but entered too late.
    """

    n_people: int
    variables: tuple[NetworkVariable, ...]
    n_nodes: int
    n_lags: int
    n_late: int

    @classmethod
    def from_cohort(
        cls,
        cohort: Cohort,
        intervals: AgeIntervals,
        interval: int,
        diseases: Sequence[str],
        covariates: Sequence[str],
        lags: int = 1,
    ) -> Self:
        """Extract the zero-based `interval`, omitting the variables that are constant in it."""
        observed_bounds = intervals.find_observed_bounds(cohort)
        is_observed, n_lags = _select_people(observed_bounds[interval::-1][: lags + 1])
        new_rows = np.cumsum(is_observed, dtype=np.int32) - 1
        n_people = int(np.count_nonzero(is_observed))
        diseases_by_lag: list[list[NetworkVariable]] = [[] for _ in range(n_lags + 1)]
        for disease in diseases:
            case_rows, onset_intervals = intervals.find_onset_intervals(cohort, disease)
            is_included = is_observed[case_rows]
            case_rows = new_rows[case_rows[is_included]]
            onset_intervals = onset_intervals[is_included]
            for lag, variables in enumerate(diseases_by_lag):
                rows = case_rows[onset_intervals <= interval - lag]
                if 0 < len(rows) < n_people:
                    variables.append(NetworkVariable(disease, lag, [rows]))

        # Missing is a level, and the largest level is the baseline.
        level_codes = {
            name: cohort.covariates[name].filter(is_observed).rank("dense").fill_null(0).to_numpy()
            for name in covariates
        }
        if cohort.entry_age is not None:
            level_codes[ENTRY_COVARIATE] = _bin_entry_ages(cohort.entry_age[is_observed])
        covariate_variables = []
        for name, codes in level_codes.items():
            levels = [np.flatnonzero(codes == code).astype(np.int32) for code in np.unique(codes)]
            if len(levels) > 1:
                covariate_variables.append(NetworkVariable(name, 0, sorted(levels, key=len)[:-1]))
        covariate_variables.sort(key=lambda variable: len(variable.levels) > 1)
        return cls(
            n_people=n_people,
            variables=tuple(chain(*diseases_by_lag, covariate_variables)),
            n_nodes=len(diseases_by_lag[0]),
            n_lags=n_lags,
            n_late=int(np.count_nonzero(cohort.age >= intervals.bounds[interval])) - n_people,
        )

    @property
    def is_before_entry(self) -> bool:
        """Whether so few people had entered by the bound that relevances would follow the prior."""
        n_followed = self.n_people + self.n_late
        min_people = min(_MIN_OBSERVED_PEOPLE, _MIN_OBSERVED_FRACTION * n_followed)
        return self.n_late > 0 and self.n_people < max(min_people, MIN_GROUP_SIZE)

    def build_indicator_matrix(self, scoring: ScoringOptions) -> IndicatorMatrix:
        """Index the data for the sampler, with the structure prior of `scoring`."""
        edge_odds = 1.0
        if scoring.prior == "sparse":
            n_candidates = max(1, len(self.variables) - 1)
            edge_odds = min(1.0, MAX_UNPENALISED_CANDIDATES / n_candidates)
        return IndicatorMatrix.from_variables(
            n_rows=self.n_people,
            variables=[variable.levels for variable in self.variables],
            n_nodes=self.n_nodes,
            log_prior=np.arange(scoring.max_parents + 1) * np.log(edge_odds),
            ess=scoring.ess,
        )


def _select_people(observed_by_lag: BoolArray) -> tuple[BoolArray, int]:
    """Return the mask of a network's people, and its number of lags.

    `observed_by_lag` is (n_lags + 1, n_people). A lagged diagnosis is undated for a person who
    entered after its bound, so each lag restricts the people further.
    """
    masks = np.logical_and.accumulate(observed_by_lag)
    counts = masks.sum(axis=1)
    n_lags = int(np.count_nonzero(counts[1:] >= _MIN_LAG_FRACTION * counts[0]))
    return masks[n_lags], n_lags


def _bin_entry_ages(entry_age: FloatArray) -> IntArray:
    """Return 0 for an entry at birth, and otherwise the quartile of the late entries, from 1."""
    late_ages = entry_age[entry_age > 0]
    quartiles = np.quantile(late_ages, _ENTRY_QUANTILES) if len(late_ages) else late_ages
    return np.searchsorted([0, *quartiles], entry_age)
