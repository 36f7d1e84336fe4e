"""The unweighted Aalen-Johansen estimator and Greenwood's variance, from numbers at risk.

One disease costs O(deaths + cases log samples), because its risk sets are those of all samples
minus its earlier cases.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class RiskCounts:
    """The numbers at risk and of deaths, before the cases of any disease are removed.

    Attributes
    ----------
    entry_times, exit_times : (n_samples,)
        Each in ascending order.
    death_times : (n_death_times,)
        The distinct times of death.
    n_deaths, n_at_risk : (n_death_times,)
        The counts at each of `death_times`.
    """

    entry_times: FloatArray
    exit_times: FloatArray
    death_times: FloatArray
    n_deaths: FloatArray
    n_at_risk: FloatArray

    @classmethod
    def from_times(cls, entries: FloatArray, exits: FloatArray, deaths: FloatArray) -> Self:
        """Count the samples at risk in (`entries`, `exits`] at each of the times `deaths`."""
        entries = np.sort(entries)
        exits = np.sort(exits)
        death_times, n_deaths = np.unique(deaths, return_counts=True)
        n_at_risk = _count_periods(entries, exits, death_times)
        return cls(entries, exits, death_times, n_deaths.astype(float), n_at_risk)

    def compute_incidence(
        self,
        removals: FloatArray,
        exits: FloatArray,
        is_incident: BoolArray,
        died: BoolArray,
        times: FloatArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return the estimate, its variance, the number at risk and that of cases, at `times`.

        The other arguments have one element for each case. It leaves the risk set after the time
        in `removals`: its onset if it is incident, and otherwise its entry.
        """
        sorted_removals = np.sort(removals)
        sorted_exits = np.sort(exits)

        def count_at_risk(query_times: FloatArray) -> FloatArray:
            n_all = _count_periods(self.entry_times, self.exit_times, query_times)
            return n_all - _count_periods(sorted_removals, sorted_exits, query_times)

        onset_times, n_onsets = np.unique(removals[is_incident], return_counts=True)
        n_at_risk = count_at_risk(onset_times)
        n_survivors = n_at_risk - n_onsets
        # An onset precedes the deaths at the same time, whereas an entry follows them.
        first_absences = np.where(is_incident, removals, np.nextafter(removals, np.inf))
        survival, death_variance = self._accumulate_deaths(first_absences, exits, died, onset_times)
        survival *= np.append(1, np.cumprod(n_survivors / n_at_risk))[:-1]
        increments = survival * n_onsets / n_at_risk
        incidence = np.cumsum(increments)

        # The variance at t is the sum of c0 - 2 c1 F(t) + c2 F(t)², over the onsets up to t.
        previous = incidence - increments
        death_terms = np.diff(death_variance, prepend=0)
        onset_terms = n_onsets / (n_at_risk * n_survivors.clip(1))
        cross_terms = increments / n_at_risk
        c2 = death_terms + onset_terms
        c1 = death_terms * previous + onset_terms * incidence + cross_terms
        c0 = (
            death_terms * previous**2
            + onset_terms * incidence**2
            + cross_terms * (2 * incidence + survival * n_survivors / n_at_risk)
        )
        variance = np.cumsum(c0) - incidence * (2 * np.cumsum(c1) - incidence * np.cumsum(c2))
        n_elapsed = np.searchsorted(onset_times, times, "right")
        return (
            np.append(0, incidence)[n_elapsed],
            np.append(0, variance)[n_elapsed],
            count_at_risk(times),
            np.append(0.0, np.cumsum(n_onsets))[n_elapsed],
        )

    def _accumulate_deaths(
        self, first_absences: FloatArray, exits: FloatArray, died: BoolArray, times: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the non-cases' survival from death, and Greenwood's sum, just before `times`."""
        starts = np.searchsorted(self.death_times, np.sort(first_absences))
        stops = np.searchsorted(self.death_times, np.sort(exits), "right")
        edges = np.concatenate([starts, stops])
        order = np.argsort(edges, kind="stable")
        n_absent = np.append(0.0, np.cumsum(np.where(order < len(starts), 1, -1)))
        lengths = np.diff(edges[order], prepend=0, append=len(self.death_times))
        n_at_risk = np.maximum(self.n_at_risk - np.repeat(n_absent, lengths), 1)
        n_deaths = self.n_deaths.copy()
        np.subtract.at(n_deaths, np.searchsorted(self.death_times, np.sort(exits[died])), 1)
        n_survivors = n_at_risk - n_deaths
        survival = np.append(1, np.cumprod(n_survivors / n_at_risk))
        variance = np.append(0, np.cumsum(n_deaths / (n_at_risk * np.maximum(n_survivors, 1))))
        n_elapsed = np.searchsorted(self.death_times, times)
        return survival[n_elapsed], variance[n_elapsed]


def _count_periods(starts: FloatArray, stops: FloatArray, times: FloatArray) -> FloatArray:
    """Count the periods (start, stop] that contain each of `times`, from their sorted ends."""
    return (np.searchsorted(starts, times) - np.searchsorted(stops, times)).astype(float)
