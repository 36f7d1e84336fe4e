"""The analysis sample that `profile`, `risk_factors` and `subsets` share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.result import Provenance, SourceFile
from multimorb.base.validation import check_choice
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.memberships import Assigner, Memberships

PeopleSelection = Literal["all", "confident"]


@dataclass(frozen=True, eq=False)
class SampleCounts:
    """The counts of people behind a result, on which disclosure control of its report depends.

    Attributes
    ----------
    n_cohort : int
        People in the input, including those excluded.
    cluster_sizes : ndarray of shape (n_clusters,)
        People analysed in each cluster.
    case_counts : dict of str to int
        Cases of each of the cohort's diseases among the people analysed.
    """

    n_cohort: int
    cluster_sizes: IntArray
    case_counts: dict[str, int]

    @property
    def n_analysed(self) -> int:
        """The number of people analysed."""
        return int(self.cluster_sizes.sum())


@dataclass(frozen=True, eq=False, repr=False)
class AnalysisSample:
    """The people of a cohort who can be assigned to a cluster, with their memberships.

    Attributes
    ----------
    input_cohort
        The cohort before any exclusion.
    input_assigner
        The model, bound to `input_cohort`.
    cohort
        The people who have a cluster.
    model
        The model of either method.
    members
        The memberships of `cohort`.
    only_confident
        Whether `get_inclusion_mask` excludes low-confidence assignments. They remain in `cohort`,
        because confidence depends on which diseases are used.
    threads
        Number of threads for assignment.
    warnings
        Warnings so far, to which the analysis appends.
    """

    input_cohort: Cohort
    input_assigner: Assigner
    cohort: Cohort
    model: ClusterModel
    members: Memberships
    only_confident: bool
    threads: int | None
    warnings: list[str]

    @classmethod
    def from_cohort(
        cls,
        cohort: Cohort,
        model: ClusterModel,
        people: PeopleSelection | None,
        *,
        paper: bool,
        allow_missing: bool,
        threads: int | None = None,
    ) -> Self:
        """Assign the people of `cohort`. `people` defaults to "all", or "confident" if `paper`."""
        people = people or ("confident" if paper else "all")
        check_choice("people", people, get_args(PeopleSelection))
        assigner = build_assigner(cohort, model, allow_missing=allow_missing, threads=threads)
        if model.k == 1:
            raise InputError(
                "`model` has 1 class, so there are no clusters to compare. Analyse the frailty in "
                "the table of memberships instead, or fit a model with `k` of at least 2.",
                parameter="model",
            )
        warnings = [*assigner.warnings, *cohort.format_warnings()]
        members = assigner.members
        has_cluster = members.cluster > 0
        if not has_cluster.any():
            raise InputError(" ".join(["No person in `cohort` has a cluster.", *warnings[:1]]))

        assigned = cohort
        if not has_cluster.all():
            assigned = cohort.filter(has_cluster)
            members = Memberships._make(values.compress(has_cluster, axis=-1) for values in members)
        if people == "confident":
            is_excluded = assigner.is_low_confidence(assigner.members.p)[has_cluster]
            if is_excluded.all():
                raise InputError(
                    'Every assignment has low confidence. Pass `people="all"` to include them.',
                    parameter="people",
                )
            if n_excluded := np.count_nonzero(is_excluded):
                warnings.insert(0, f"Excluded {n_excluded:,} of the people for low confidence.")
        return cls(
            input_cohort=cohort,
            input_assigner=assigner,
            cohort=assigned,
            model=model,
            members=members,
            only_confident=people == "confident",
            threads=threads,
            warnings=warnings,
        )

    @cached_property
    def assigner(self) -> Assigner:
        """The model, bound to `cohort`."""
        if self.cohort is self.input_cohort:
            return self.input_assigner
        return build_assigner(self.cohort, self.model, allow_missing=True, threads=self.threads)

    def get_inclusion_mask(self, p: FloatArray) -> BoolArray:
        """Return a mask of the people to analyse, given membership probabilities `p`."""
        if self.only_confident:
            return ~self.assigner.is_low_confidence(p)
        return np.ones(len(self.cohort), bool)

    def count_people(self, rows: IntArray | BoolArray) -> SampleCounts:
        """Count the clusters' members and the diseases' cases among `rows` of the cohort."""
        is_analysed = np.zeros(len(self.cohort), bool)
        is_analysed[rows] = True
        sizes = np.bincount(self.members.cluster[is_analysed], minlength=self.model.k + 1)[1:]
        case_counts = {}
        for disease in self.cohort.diseases:
            case_rows, _ = self.cohort.get_cases(disease)
            case_counts[disease] = int(np.count_nonzero(is_analysed[case_rows]))
        return SampleCounts(len(self.input_cohort), sizes, case_counts)

    def build_provenance(
        self, command: str, options: dict[str, Any], seed: int, *sources: SourceFile
    ) -> Provenance:
        """Return the provenance of `trajectories <command>`, run on this sample."""
        sample_options = {
            "model": self.model.compute_digest(),
            "people": "confident" if self.only_confident else "all",
        }
        return Provenance(
            command=f"trajectories {command}",
            options=sample_options | options,
            seed=seed,
            inputs=(*self.input_cohort.sources, *sources),
            warnings=tuple(self.warnings),
        )
