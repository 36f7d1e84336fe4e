"""The result of `trajectories risk-factors`, and its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.disclosure import compute_effective_count, count_non_modal
from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.covariates import EncodedVariable
from multimorb.data.latent_model import ClusterModel
from multimorb.numerics.inference import compute_wald_columns
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg
from multimorb.trajectories._risk_factors.regressions import (
    CoefficientEstimates,
)
from multimorb.trajectories.analysis_sample import SampleCounts


@dataclass(frozen=True, repr=False, eq=False)
class RiskFactorResult(Result):
    """Associations between risk factors and cluster membership.

    Attributes
    ----------
    model : TrajectoryModel or LatentClassModel
        The model whose clusters are described.
    frames : mapping of str to polars.DataFrame
        The tables `effects` and `factors` and, for a latent class model, `frailty`.
    counts : SampleCounts
        The numbers of people analysed, for disclosure control.
    term_support : polars.DataFrame
        The number of people behind each term's estimate, for disclosure control.
    """

    model: ClusterModel
    frames: Mapping[str, pl.DataFrame]
    counts: SampleCounts
    term_support: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "kind": ColumnFormat("Type"),
        "n_levels": ColumnFormat("Levels"),
        "n_missing": ColumnFormat("Missing values"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `effects` and `factors` and, for a latent class model, `frailty`."""
        return dict(self.frames)

    def get_main_table(self) -> pl.DataFrame:
        """Return the three terms of each cluster's joint model with the largest absolute t."""
        joint = self.frames["effects"].filter(model="joint").drop_nulls("beta")
        ranked = joint.sort("cluster", -(pl.col("beta") / pl.col("se")).abs(), maintain_order=True)
        top = ranked.group_by("cluster", maintain_order=True).head(3)
        return top.select("cluster", "factor", "level", "beta", "ci_low", "ci_high", fdr_p="q")

    def format_summary_line(self) -> str:
        """Return the numbers of factors, clusters and people."""
        return (
            f"{format_count(len(self.frames['factors']), 'risk factor')} in "
            f"{format_count(self.model.k, 'cluster')} of "
            f"{self.provenance.options['n_people']:,} people"
        )


def build_effects_table(
    model_name: str, estimates: CoefficientEstimates, factors: Sequence[EncodedVariable]
) -> pl.DataFrame:
    """Return a row for each term and cluster of the "single" or the "joint" model."""
    n_clusters = estimates.beta.shape[1]
    rows = []
    for factor in factors:
        n_people = len(factor.values) if model_name == "joint" else np.isfinite(factor.values).sum()
        for level in factor.levels[1:] or [None]:
            reference = factor.levels[0] if level else None
            rows += [
                (model_name, factor.name, level, reference, cluster, factor.sd, n_people)
                for cluster in range(1, n_clusters + 1)
            ]
    schema = {
        "model": str,
        "factor": str,
        "level": str,
        "reference": str,
        "cluster": int,
        "sd": float,
        "n_people": int,
    }
    se = np.sqrt(estimates.variance.ravel())
    wald = compute_wald_columns(estimates.beta.ravel(), se, estimates.df.ravel())
    return (
        pl.DataFrame(rows, schema, orient="row")
        .with_columns(**wald, q=adjust_benjamini_hochberg(wald["p"]))
        .select(
            pl.exclude("sd", "n_people"), "n_people", beta_per_unit=pl.col("beta") / pl.col("sd")
        )
        .fill_nan(None)
    )


def build_factors_table(factors: Sequence[EncodedVariable]) -> pl.DataFrame:
    rows = []
    for factor in factors:
        kind = "category" if factor.levels else "quantity"
        n_missing = np.isnan(factor.values).sum()
        rows.append((factor.name, kind, len(factor.levels) or None, factor.sd, n_missing))
    schema = {"factor": str, "kind": str, "n_levels": int, "sd": float, "n_missing": int}
    return pl.DataFrame(rows, schema, orient="row")


def count_term_support(factors: Sequence[EncodedVariable]) -> pl.DataFrame:
    """Count the people behind each term's estimate, and behind each continuous factor's SD."""
    rows: list[tuple[str, str | None, int, int | None]] = []
    for factor in factors:
        values = factor.values[~np.isnan(factor.values)]
        if factor.levels:
            reference_count, *level_counts = np.bincount(values.astype(np.intp))
            for level, count in zip(factor.levels[1:], level_counts, strict=True):
                rows.append((factor.name, level, min(count, reference_count), None))
        else:
            rows.append(
                (factor.name, None, count_non_modal(values), compute_effective_count(values))
            )
    schema = {"factor": str, "level": str, "n_support": int, "n_effective": int}
    return pl.DataFrame(rows, schema, orient="row")
