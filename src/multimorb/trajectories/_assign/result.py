"""The part of the result of `assign` and `run` that both methods share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.disclosure import MaskedCount
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories._assign import description
from multimorb.trajectories.memberships import Assigner, Memberships

if TYPE_CHECKING:  # Assignment by scores does not need Numba, which is slow to import.
    from multimorb.trajectories._relevance.result import RelevanceResult

Method = Literal["scores", "latent"]

_COLUMN_FORMATS = {
    "share": ColumnFormat("Proportion", ".1%"),
    "n_low_confidence": ColumnFormat("Low confidence"),
    "stability": ColumnFormat("Stability", ".2f"),
    "recovered": ColumnFormat("Recovered", ".0%"),
    "dissolved": ColumnFormat("Dissolved", ".0%"),
    **description.DESCRIPTION_COLUMN_FORMATS,
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MembershipResult(Result):
    """The cluster memberships of a cohort, from `assign` or `run`.

    The result is a `ScoreMembershipResult` or a `LatentMembershipResult`, according to `method`.

    Attributes
    ----------
    cohort : Cohort
        The input.
    model : TrajectoryModel or LatentClassModel
        The model whose clusters were assigned.
    assigner : Assigner
        The model, bound to the cohort.
    relevance : RelevanceResult or None
        The relevances, if `run` estimated them.
    stability : polars.DataFrame or None
        Each cluster's mean Jaccard index over bootstrap resamples, if `run` assessed it.
    """

    #: The method of the model.
    method: ClassVar[Method]
    _method_column_formats: ClassVar[Mapping[str, ColumnFormat]]
    _main_columns: ClassVar[tuple[str, ...]]

    cohort: Cohort
    model: ClusterModel
    assigner: Assigner
    relevance: "RelevanceResult | None" = None
    stability: pl.DataFrame | None = None

    @property
    def members(self) -> Memberships:
        """Each person's `cluster`, and the membership probabilities `p` with their `log_odds`."""
        return self.assigner.members

    @cached_property
    def low_confidence(self) -> BoolArray:
        """A mask of the people who meet the model's low-confidence rule or have no cluster."""
        return self.assigner.is_low_confidence(self.members.p)

    @cached_property
    def sizes(self) -> IntArray:
        """The number of people in each cluster."""
        return self._count_members()

    @cached_property
    def diseases(self) -> list[str]:
        """The cohort's codes of the model's diseases and targets."""
        return self._find_cohort_codes([*self.model.diseases, *self.model.targets])

    @cached_property
    def targets(self) -> list[str]:
        """The cohort's codes of the model's targets."""
        return self._find_cohort_codes(self.model.targets)

    @cached_property
    def prevalence(self) -> pl.DataFrame:
        """The proportion of each cluster's members who have a record of each disease."""
        return description.build_prevalence_table(self.cohort, self.members, self.diseases)

    @cached_property
    def baseline(self) -> pl.DataFrame:
        """Each cluster's ages, follow-up, sex, deaths and number of diagnoses."""
        return description.build_baseline_table(self.cohort, self.members, self.diseases)

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `membership`, `clusters`, `baseline`, `prevalence` and the method's tables."""
        tables = self.relevance.tables() if self.relevance else {}
        if self.stability is not None:
            tables["stability"] = self.stability
        return tables | {
            **self._build_method_tables(),
            "membership": self._build_membership_table(),
            "clusters": self._clusters_table,
            "baseline": self.baseline,
            "prevalence": self.prevalence,
        }

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the relevances and the model, if this analysis fitted them."""
        outputs = self.relevance.get_extra_outputs() if self.relevance else {}
        if self.method_reason:
            outputs["model"] = self.model
        return outputs

    @property
    def method_reason(self) -> str | None:
        """Why `run` selected the method, or None for a result of `assign`."""
        return self.provenance.options.get("method_reason")

    def get_main_table(self) -> pl.DataFrame:
        """Return each cluster's size, stability and label."""
        columns = ("cluster", "n_people", "share", "n_low_confidence", *self._main_columns)
        table = self._clusters_table
        return table.select(name for name in (*columns, "stability", "label") if name in table)

    def format_summary_line(self) -> str:
        """Return the method, the numbers of people and clusters, and any caveat on the fit."""
        return self.format_headline(MaskedCount(int(self.sizes.sum())), self.model.targets)

    def format_headline(self, n_assigned: MaskedCount, targets: Sequence[str]) -> str:
        """Return the summary line for a count and target names that may have been masked."""
        line = f"{n_assigned} people in {self._format_clusters(targets)}"
        if self.relevance and not self.relevance.agreed:
            line += "; the MCMC chains of the networks did NOT converge"
        return line

    @property
    def _column_formats(self) -> Mapping[str, ColumnFormat]:  # type: ignore[override]
        relevance_formats = self.relevance._column_formats if self.relevance else {}
        return {**relevance_formats, **_COLUMN_FORMATS, **self._method_column_formats}

    @abstractmethod
    def _format_clusters(self, targets: Sequence[str]) -> str:
        """Return the number and kind of the clusters, followed by any caveat on the fit."""

    @abstractmethod
    def _build_method_tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables that only this method has."""

    @abstractmethod
    def _build_cluster_columns(self) -> list[pl.Series]:
        """Return this method's columns of the table `clusters`."""

    @abstractmethod
    def _build_person_columns(self) -> list[pl.Series]:
        """Return this method's columns of the table `membership`."""

    @abstractmethod
    def _count_observed_intervals(self) -> IntArray:
        """Return the number of the model's age intervals that inform each person's assignment."""

    def _find_cohort_codes(self, diseases: Sequence[str]) -> list[str]:
        keys = set(map(normalise_code, diseases))
        return [code for code in self.cohort.diseases if normalise_code(code) in keys]

    def _count_members(self, mask: BoolArray | slice = slice(None)) -> IntArray:
        return np.bincount(self.members.cluster[mask], minlength=self.model.k + 1)[1:]

    def _build_membership_table(self) -> pl.DataFrame:
        reasons = pl.repeat(None, len(self.cohort), dtype=pl.String, eager=True)
        for reason, mask in self.assigner.find_unassigned().items():
            reasons.scatter(np.flatnonzero(mask), reason)
        log_odds = self.members.log_odds
        if self.model.k == 1:
            log_odds = np.full_like(log_odds, np.nan)
        return pl.DataFrame(
            [
                self.cohort.ids,
                pl.Series("cluster", self.members.cluster).replace(0, None),
                *build_numbered_columns("p", self.members.p),
                *build_numbered_columns("logodds", log_odds),
                pl.Series("intervals_observed", self._count_observed_intervals()),
                pl.Series("low_confidence", self.low_confidence),
                *self._build_person_columns(),
                reasons.alias("unassigned"),
            ]
        )

    @cached_property
    def _clusters_table(self) -> pl.DataFrame:
        table = pl.DataFrame(
            [
                pl.Series("cluster", np.arange(1, self.model.k + 1)),
                pl.Series("n_people", self.sizes),
                pl.Series("share", self.sizes / max(1, self.sizes.sum())),
                pl.Series("n_low_confidence", self._count_members(self.low_confidence)),
                *self._build_cluster_columns(),
            ]
        )
        if self.stability is not None:
            table = table.with_columns(self.stability["stability"])
        leading_diseases = (
            description.find_leading_diseases(self.prevalence)
            .group_by("cluster")
            .agg(leading_diseases=pl.col("disease").str.join(", "))
        )
        size_texts = [f"{size:,}" if size else None for size in self.sizes]
        return table.join(leading_diseases, "cluster", "left", maintain_order="left").with_columns(
            description.format_labels(self.prevalence, self.baseline, size_texts)
        )


def build_numbered_columns(prefix: str, values: FloatArray) -> list[pl.Series]:
    """Return the rows of `values` as the columns `prefix`_1, `prefix`_2 and so on."""
    return [
        pl.Series(f"{prefix}_{number}", row, nan_to_null=True)
        for number, row in enumerate(values, 1)
    ]
