"""The result of `trajectories subsets`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Result
from multimorb.trajectories._subsets.metrics import (
    METRICS,
)
from multimorb.trajectories.analysis_sample import SampleCounts

_TARGET_ACCURACY = 0.9


@dataclass(frozen=True, repr=False, eq=False)
class SubsetResult(Result):
    """Agreement between the full assignment and assignments from less information.

    Attributes
    ----------
    frames : mapping of str to polars.DataFrame
        The tables `subsets` and `follow_up`.
    counts : SampleCounts
        The numbers of people analysed, for disclosure control.
    n_subset_people : int
        The number of people on whom a given subset is evaluated.
    """

    frames: Mapping[str, pl.DataFrame]
    counts: SampleCounts
    n_subset_people: int

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "n_diseases": ColumnFormat("Diseases"),
        "added": ColumnFormat("Disease added"),
        "accuracy": ColumnFormat("Accuracy", ".1%"),
        "balanced_accuracy": ColumnFormat("Balanced accuracy", ".1%"),
        "mae": ColumnFormat("MAE"),
        "mse": ColumnFormat("MSE"),
        "followed_to": ColumnFormat("Follow-up to age", "g"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `subsets` and `follow_up`."""
        return dict(self.frames)

    def count_required_diseases(self, method: str) -> int:
        """Return the minimum number of diseases for 90% accuracy, by "greedy" or "random"."""
        is_accurate = pl.col("accuracy") >= _TARGET_ACCURACY
        return self.frames["subsets"].filter(is_accurate, method=method)["n_diseases"][0]

    def get_main_table(self) -> pl.DataFrame:
        """Return the metrics at selected subset sizes, and those of the null models."""
        is_curve = pl.col("method").is_in(["greedy", "random"])
        is_shown = ~is_curve | pl.col("n_diseases").is_in([1, 2, 5, 10, 20, 50, 100])
        return self.frames["subsets"].filter(is_shown).select("method", "n_diseases", *METRICS)

    def format_summary_line(self) -> str:
        """Return the numbers of diseases that recover 90% of the assignments."""
        n_diseases = self.frames["subsets"].filter(method="greedy").height - 1
        return (
            f"{_TARGET_ACCURACY:.0%} of assignments are recovered from the best "
            f"{self.count_required_diseases('greedy'):,} of {format_count(n_diseases, 'disease')}, "
            f"or from {self.count_required_diseases('random'):,} selected at random"
        )
