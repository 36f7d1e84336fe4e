"""Cumulative age intervals, which discretise ages at onset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.cohort import MAX_AGE, Cohort

DEFAULT_BOUNDS = (20.0, 40.0, 60.0, 70.0)
MAX_INTERVALS = 20
#: An onset under this age, in years, is an onset at birth.
BIRTH_AGE_THRESHOLD = 1e-5


@dataclass(frozen=True)
class AgeIntervals:
    """The age intervals [0, bound), one for each bound.

    Attributes
    ----------
    bounds
        Exclusive upper bounds in years, in ascending order.
    birth_onsets
        Whether an onset at age 0 counts as a diagnosis.
    """

    bounds: tuple[float, ...] = DEFAULT_BOUNDS
    birth_onsets: bool = True

    def __post_init__(self) -> None:
        bounds: Sequence[float] = self.bounds
        if (
            not 0 < len(bounds) <= MAX_INTERVALS
            or not all(isinstance(age, Real) and 0 < age <= MAX_AGE for age in bounds)
            or any(lower >= upper for lower, upper in pairwise(bounds))
        ):
            raise InputError(
                f"`bounds` must be 1 to {MAX_INTERVALS} strictly increasing ages above 0 and at "
                f"most {MAX_AGE}, such as 20,40,60,70; not {format_list(bounds) or 'empty'}.",
                parameter="bounds",
            )
        object.__setattr__(self, "bounds", tuple(map(float, bounds)))

    def __len__(self) -> int:
        return len(self.bounds)

    def format_label(self, interval: int) -> str:
        """Return a label such as "Before 40", for a zero-based `interval`."""
        return f"Before {self.bounds[interval]:g}"

    def format_bounds(self, mask: Sequence[bool]) -> str:
        """Return the bounds that `mask` selects as "20 and 40", or "" if it selects none."""
        bounds = (f"{age:g}" for age in compress(self.bounds, mask))
        return format_list(bounds, max_items=MAX_INTERVALS)

    def find_observed_bounds(self, cohort: Cohort) -> BoolArray:
        """Return an (n_intervals, n_people) mask of the bounds at which disease status is known."""
        bounds = np.array(self.bounds)[:, None]
        return (cohort.risk_start <= bounds) & (bounds <= cohort.age)

    def format_birth_warnings(self, cohort: Cohort, diseases: Iterable[str]) -> list[str]:
        """Return a warning on the onsets of `diseases` at age 0, if there are any."""
        n_onsets = 0
        for disease in diseases:
            _, onsets = cohort.get_cases(disease)
            n_onsets += int(np.count_nonzero(onsets < BIRTH_AGE_THRESHOLD))
        if not n_onsets:
            return []
        if self.birth_onsets:
            return [f"Included {format_count(n_onsets, 'onset')} at age 0."]
        return [f"Excluded {format_count(n_onsets, 'onset')} at age 0, following the paper."]

    def find_onset_intervals(
        self, cohort: Cohort, disease: str
    ) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """Return the rows of the cases of `disease`, and the first interval that has each onset.

        The interval is `len(self)` for an onset that is in no interval.
        """
        rows, onsets = cohort.get_cases(disease)
        onset_intervals = np.zeros(len(onsets), np.uint8)
        for bound in self.bounds:
            onset_intervals += onsets >= bound
        if not self.birth_onsets:
            onset_intervals[onsets < BIRTH_AGE_THRESHOLD] = len(self)
        return rows, onset_intervals
