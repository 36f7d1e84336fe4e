"""Aggregate statistics of when a cohort's people entered, left and died."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.data.cohort import Cohort
from multimorb.data.washout import Washout


@dataclass(frozen=True)
class ObservationSummary:
    """What a report states about entry, the washout and death.

    Attributes
    ----------
    n_people
        Number of people.
    n_late
        Number of people whose records begin after birth.
    median_entry_age
        Median age at entry of those `n_late` people, or None if there are none.
    entry_basis
        How the ages at entry were derived, or None if the input states them.
    washout
        The period after a late entry that is excluded from the time at risk.
    n_at_risk
        Number of people with any time at risk.
    median_years_at_risk
        Median time at risk of those `n_at_risk` people, or None if there are none.
    n_deaths
        Number of people whose follow-up ended in death, or None if deaths are not recorded.
    """

    n_people: int
    n_late: int
    median_entry_age: float | None
    entry_basis: str | None
    washout: Washout
    n_at_risk: int
    median_years_at_risk: float | None
    n_deaths: int | None

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Summarise the entry, time at risk and deaths of `cohort`."""
        entry_age = np.zeros(0) if cohort.entry_age is None else cohort.entry_age
        late_entry_ages = entry_age[entry_age > 0]
        years = cohort.age - cohort.risk_start
        years = years[years > 0]
        return cls(
            n_people=len(cohort),
            n_late=len(late_entry_ages),
            median_entry_age=float(np.median(late_entry_ages)) if len(late_entry_ages) else None,
            entry_basis=cohort.entry_basis,
            washout=cohort.washout,
            n_at_risk=len(years),
            median_years_at_risk=float(np.median(years)) if len(years) else None,
            n_deaths=None if cohort.died is None else int(np.count_nonzero(cohort.died)),
        )
