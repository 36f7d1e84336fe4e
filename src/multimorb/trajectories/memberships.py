"""Cluster memberships, and the interface through which analyses compute them from any model."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray

#: Ends a summary line if the search for the number of clusters selected its upper limit.
EDGE_HEADLINE = "; k is at the edge of the search"


class Memberships(NamedTuple):
    """Hard and soft cluster assignments.

    Attributes
    ----------
    cluster : ndarray of shape (n_people,)
        The most probable cluster, numbered from 1, or 0 for a person who cannot be assigned.
    p : ndarray of shape (n_clusters, n_people)
        Membership probabilities, or NaN for a person who cannot be assigned.
    log_odds : ndarray of shape (n_clusters, n_people)
        The logit of `p`.
    """

    cluster: NDArray[np.int32]
    p: FloatArray
    log_odds: FloatArray


class Assigner(Protocol):
    """A model that is bound to a cohort. It can be pickled, and shared between threads."""

    @property
    def diseases(self) -> Sequence[str]:
        """The cohort's codes of the diseases on which memberships depend."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings on unassigned people, and on the model's diseases that the cohort lacks."""

    @property
    def members(self) -> Memberships:
        """The memberships from all `diseases`."""

    def find_unassigned(self) -> dict[str, BoolArray]:
        """Return masks of the people who have no cluster, by reason."""

    def compute_members_without(self, diseases: Collection[str]) -> Memberships:
        """Return the memberships that ignore the records of `diseases`."""

    def is_low_confidence(self, p: FloatArray) -> BoolArray:
        """Return a mask of the uncertain assignments, given membership probabilities `p`."""
