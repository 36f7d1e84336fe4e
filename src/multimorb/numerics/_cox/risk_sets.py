"""The risk sets of right-censored times with delayed entry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class RiskSets:
    """Samples in ascending order of `time`; at a tied time, events precede censored samples.

    A sample is at risk in (`entry`, `time`], which must not be empty. Without `entry`, every
    sample is at risk from the start.
    """

    time: FloatArray
    event: BoolArray
    entry: FloatArray | None = None

    @classmethod
    def from_times(
        cls, time: FloatArray, event: BoolArray, entry: FloatArray | None = None
    ) -> tuple[IntArray, Self]:
        """Return the permutation that sorts the samples, and the risk sets in that order."""
        order = np.argsort(np.where(event, time, np.nextafter(time, np.inf)))
        time = time[order]
        event = event[order]
        is_misordered = (time[1:] < time[:-1]) | (
            (time[1:] == time[:-1]) & (event[1:] > event[:-1])
        )
        if is_misordered.any():  # Some times differ only in their last bit.
            exact_order = np.lexsort((~event, time))
            order = order[exact_order]
            time = time[exact_order]
            event = event[exact_order]
        return order, cls(time, event, None if entry is None else entry[order])

    def select_samples(self, sample_mask: BoolArray) -> "RiskSets":
        """Return the risk sets of the samples in `sample_mask`."""
        if sample_mask.all():
            return self
        entry = None if self.entry is None else self.entry[sample_mask]
        return RiskSets(self.time[sample_mask], self.event[sample_mask], entry)

    @cached_property
    def event_indices(self) -> IntArray:
        """Indices of the samples with an event."""
        return np.flatnonzero(self.event)

    @cached_property
    def tie_starts(self) -> IntArray:
        """Index in `event_indices` of the first event at each distinct time."""
        return np.flatnonzero(np.diff(self.time[self.event_indices], prepend=-np.inf))

    @cached_property
    def starts(self) -> IntArray:
        """Index of the first sample of the risk set at each distinct event time."""
        return self.event_indices[self.tie_starts]

    @cached_property
    def n_events(self) -> IntArray:
        """Number of events at each distinct event time."""
        return np.diff(self.tie_starts, append=len(self.event_indices))

    @cached_property
    def first_sets(self) -> IntArray:
        """Index of each sample's first risk set. The array is empty without delayed entry."""
        if self.entry is None:
            return np.zeros(0, np.int64)
        return np.searchsorted(self.time[self.starts], self.entry, side="right")
