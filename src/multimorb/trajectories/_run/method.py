"""Selection of the method of `run`, and validation of the options that each method takes."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

import numpy as np

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.validation import check_choice
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.trajectories._assign.result import Method

#: Records start too late for scores if over this proportion of people miss the first bound.
_MAX_LATE_PROPORTION = 0.25
#: Fewer late entrants than this do not change the method.
_MIN_LATE_PEOPLE = 10


class MethodSelection(NamedTuple):
    """The method of a run, and why it was selected, as a clause that follows "because"."""

    method: Method
    reason: str


def select_method(
    cohort: Cohort, method: Method | None, intervals: AgeIntervals, *, weights: bool, paper: bool
) -> MethodSelection:
    """Return `method` or, if it is None, the method that suits the observed windows.

    `weights` and `paper` tell whether those options were passed. The reason states no count of
    people, so that it can be exported.
    """
    if method is not None:
        check_choice("method", method, get_args(Method))
        return MethodSelection(method, "it was requested")
    if weights:
        return MethodSelection("scores", "score weights were supplied")
    if paper:
        return MethodSelection("scores", "the published procedure was requested")
    if not cohort.has_late_entry:
        return MethodSelection("scores", "records start at birth")

    first_bound = intervals.bounds[0]
    last_bound = intervals.bounds[-1]
    is_late = cohort.risk_start > first_bound
    # Centres are fitted to the people who reach the last bound, and are applied to all people.
    groups = {
        "people": ~np.isnan(cohort.age),
        f"the people followed to age {last_bound:g}": cohort.age >= last_bound,
    }
    for group, mask in groups.items():
        n_late = np.count_nonzero(is_late & mask)
        is_few = n_late < _MIN_LATE_PEOPLE <= len(cohort)
        if n_late > _MAX_LATE_PROPORTION * np.count_nonzero(mask) and not is_few:
            return MethodSelection(
                "latent",
                "records start too late for scores: the time at risk starts after age "
                f"{first_bound:g} for over {_MAX_LATE_PROPORTION:.0%} of {group}",
            )
    return MethodSelection(
        "scores", f"the time at risk starts by age {first_bound:g} for most people"
    )


def check_unused_options(names: Iterable[str], explanation: str) -> None:
    """Raise `InputError` if there are any `names`. `explanation` has a {} for their list."""
    if options := format_list(f"`{name}`" for name in names):
        raise InputError(explanation.format(options))
