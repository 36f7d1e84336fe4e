"""The result of `trajectories profile`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.latent_model import ClusterModel
from multimorb.data.observation import ObservationSummary
from multimorb.trajectories.analysis_sample import SampleCounts

FDR_LEVEL = 0.05
IS_SIGNIFICANT = pl.col("q") < FDR_LEVEL
#: A cluster with no case, or with every case, has a p-value but no finite hazard ratio.
IS_RAISED = pl.coalesce("log_hr", pl.col("weighted_cases") - pl.col("expected_cases")) > 0


@dataclass(frozen=True, repr=False, eq=False)
class ProfileResult(Result):
    """The disease profile of each cluster.

    Attributes
    ----------
    model : TrajectoryModel or LatentClassModel
        The model whose clusters are described.
    frames : mapping of str to polars.DataFrame
        The tables `hazards` and `survival`.
    counts : SampleCounts
        The numbers of people analysed, for disclosure control.
    observation : ObservationSummary
        The cohort's entry, washout and deaths.
    """

    model: ClusterModel
    frames: Mapping[str, pl.DataFrame]
    counts: SampleCounts
    observation: ObservationSummary

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "disease": ColumnFormat("Outcome"),
        "hr": ColumnFormat("Hazard ratio"),
        "hr_ci_low": ColumnFormat("95% CI"),
        "n_raised": ColumnFormat("Outcomes with HR > 1"),
        "n_lowered": ColumnFormat("Outcomes with HR < 1"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `hazards` and `survival`."""
        return dict(self.frames)

    def get_main_table(self) -> pl.DataFrame:
        """Return each cluster's hazard ratio for the first outcome, and its significant counts."""
        hazards = self.frames["hazards"]
        counts = hazards.group_by("cluster").agg(
            n_raised=(IS_SIGNIFICANT & IS_RAISED).sum(),
            n_lowered=(IS_SIGNIFICANT & ~IS_RAISED).sum(),
        )
        first_outcome = hazards.head(self.model.k).select("cluster", "disease", "^hr.*$", fdr_p="q")
        return first_outcome.join(counts, "cluster", maintain_order="left")

    def format_summary_line(self) -> str:
        """Return the numbers of outcomes, clusters and significant tests."""
        hazards = self.frames["hazards"]
        return (
            f"{format_count(hazards['disease'].n_unique(), 'outcome')} in "
            f"{format_count(self.model.k, 'cluster')}: {len(hazards.filter(IS_SIGNIFICANT)):,} of "
            f"{format_count(hazards['q'].count(), 'test')} significant at a false discovery rate "
            f"of {FDR_LEVEL:.0%}"
        )
