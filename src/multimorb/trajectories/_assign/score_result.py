"""The result of `assign` and `run` for the score method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories import scores
from multimorb.trajectories._assign.result import (
    MembershipResult,
    build_numbered_columns,
)
from multimorb.trajectories.memberships import EDGE_HEADLINE
from multimorb.trajectories.score_assigner import ScoreAssigner

if TYPE_CHECKING:  # Assignment does not need k-means, which is slow to import.
    from multimorb.trajectories._fit import FitResult


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ScoreMembershipResult(MembershipResult):
    """A `MembershipResult` of the score method.

    Attributes
    ----------
    model : TrajectoryModel
        The model whose clusters were assigned.
    fit : FitResult or None
        The k-means fit, if the result is from `run`.
    """

    method = "scores"
    _main_columns = ("burden",)
    _method_column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "followed_to": ColumnFormat("Follow-up to age", "g"),
        "same_cluster": ColumnFormat("Same cluster", ".1%"),
        **scores.SCORE_COLUMN_FORMATS,
    }

    model: TrajectoryModel
    assigner: ScoreAssigner
    fit: "FitResult | None" = None

    @property
    def changes(self) -> FloatArray:
        """The (n_intervals, n_people) changes in score, with NaN at each unobserved bound."""
        return self.assigner.changes

    @property
    def followed_sizes(self) -> IntArray:
        """The number of people in each cluster who were observed at every bound."""
        return self._count_members(self._is_complete)

    @cached_property
    def follow_up(self) -> pl.DataFrame:
        """Agreement with the full assignment when complete follow-up is truncated at each bound."""
        model = self.model
        complete = np.flatnonzero(self._is_complete)
        clusters = self.members.cluster[complete]
        standardised = (self.changes[:, complete] - model.mean[:, None]) / model.sd[:, None]
        squared_distances = np.zeros((model.k, len(complete)))
        rows = []
        for interval, age in enumerate(model.weights.intervals.bounds[:-1]):
            squared_distances += (standardised[interval] - model.centres[:, interval, None]) ** 2
            is_same = squared_distances.argmin(axis=0) + 1 == clusters
            rows.append((age, len(complete), is_same.mean() if len(complete) else None))
        schema = {"followed_to": pl.Float64, "n_people": pl.Int64, "same_cluster": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    @property
    def _is_complete(self) -> BoolArray:
        return np.logical_and.reduce(~np.isnan(self.changes))

    def _format_clusters(self, targets: Sequence[str]) -> str:
        text = (
            f"{format_count(self.model.k, 'cluster')} of the diseases related to "
            f"{format_list(targets)}, by the score method"
        )
        return text + EDGE_HEADLINE if self.fit and self.fit.is_at_edge else text

    def _build_method_tables(self) -> dict[str, pl.DataFrame]:
        fit_tables = self.fit.tables() if self.fit else {}
        return fit_tables | {"follow_up": self.follow_up}

    def _build_cluster_columns(self) -> list[pl.Series]:
        return scores.build_centres_table(self.model).drop("cluster").get_columns()

    def _build_person_columns(self) -> list[pl.Series]:
        return build_numbered_columns("change", self.changes)

    def _count_observed_intervals(self) -> IntArray:
        return np.count_nonzero(~np.isnan(self.changes), axis=0)
