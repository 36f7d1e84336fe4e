"""The report's description of each latent class by its hazard and its risk of the targets."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray
from multimorb.base.formatting import format_list
from multimorb.report import style
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.page import ReportFigure, ReportTable
from multimorb.report.plots import incidence
from multimorb.trajectories import LatentMembershipResult


@dataclass(frozen=True)
class TargetRelation:
    """The exportable hazard ratios and risks of the targets. Without a target, all are empty.

    Attributes
    ----------
    result
        The memberships.
    control
        The disclosure control of `result`.
    has_estimate
        Mask of the classes that have enough members to be described.
    hazards
        The table `class_hazards` after disclosure control.
    """

    result: LatentMembershipResult
    control: DisclosureControl
    has_estimate: BoolArray
    hazards: pl.DataFrame

    @cached_property
    def curves(self) -> list[incidence.ReportableCurve]:
        """The reportable curves. They have no band, which would ignore the error of the weights."""
        if self.result.target_risk is None:
            return []
        risk = pl.col("cumulative_incidence")
        table = self.result.target_risk.with_columns(ci_low=risk, ci_high=risk)
        curves = []
        for cluster in (np.flatnonzero(self.has_estimate) + 1).tolist():
            rows = table.filter(cluster=cluster)
            line_style = style.get_cluster_style(cluster)
            if curve := incidence.mask_curve(rows, self.control.rule, str(cluster), line_style):
                curves.append(self._add_quoted_step(curve, rows))
        return curves

    @cached_property
    def table(self) -> pl.DataFrame:
        """Each class's `target_hr` and `target_risk`, which are null if they are not reportable."""
        clusters = self.result.get_main_table()
        risks: list[float | None] = [None] * len(clusters)
        for curve in self.curves:
            quoted = curve.steps.filter(pl.col("age").eq_missing(self.result.risk_age))
            risks[int(curve.label) - 1] = quoted.select(pl.last("cumulative_incidence")).item()
        target_hazards = self.hazards.filter(pl.col("disease").is_in(self.result.model.targets))
        has_ratio = pl.col("cluster").is_in(target_hazards.drop_nulls("hr")["cluster"].to_list())
        ratios = pl.col("target_hr") if "target_hr" in clusters else pl.lit(None, pl.Float64)
        return clusters.select(
            "cluster",
            target_hr=pl.when(has_ratio & has_ratio.first()).then(ratios),
            target_risk=pl.Series(risks, dtype=pl.Float64),
        )

    def format_summary(self) -> list[str]:
        """Return a paragraph on the class with the highest hazard ratio, if one is reportable."""
        others = self.table.slice(1).drop_nulls("target_hr")
        if others.is_empty():
            return []
        row = others.sort("target_hr", descending=True, maintain_order=True).row(0, named=True)
        text = (
            f"Against class 1, the highest hazard ratio of {self._targets} is "
            f"{row['target_hr']:.2f}, in class {row['cluster']}."
        )
        reference_risk = self.table["target_risk"][0]
        if row["target_risk"] and reference_risk:
            text += (
                f" That class's risk {self._format_period()} is {row['target_risk']:.1%}, against "
                f"{reference_risk:.1%}."
            )
        return [
            f"{text} These estimates are descriptive, since the same records define the classes; "
            "`trajectories profile` gives tests that are not circular."
        ]

    def build_tables(self) -> list[ReportTable]:
        """Return the table of hazard ratios and risks, or none if it has no reportable value."""
        sentences = []
        if self.table["target_hr"].count():
            sentences.append("The hazard ratio is against class 1, at equal age, sex and frailty.")
        if self.table["target_risk"].count():
            sentences.append(f"The risk is the cumulative incidence {self._format_period()}.")
        if not sentences:
            return []
        caption = " ".join([f"The relation of each class to {self._targets}.", *sentences])
        return [ReportTable("clusters", caption, self.table)]

    def build_figures(self) -> list[ReportFigure]:
        """Return the figure of the risk by age, or none if no curve is reportable."""
        if not self.curves:
            return []
        caption = f"The absolute risk of {self._targets} in each class"
        if self._start_age:
            caption += f", for people alive and free of it at age {self._start_age:g}"
        died = self.result.cohort.died
        if died is not None and died.any():
            caption += ", with death as a competing risk"
        caption += ". People are weighted by their probabilities. "
        caption += incidence.format_curve_caption(self.control.rule)
        ylabel = f"Cumulative incidence of {self._targets}"
        draw = partial(incidence.plot_incidence, self.curves, ylabel, "Class")
        return [ReportFigure("target_risk", caption, draw)]

    @property
    def _targets(self) -> str:
        return format_list(self.control.mask_names(self.result.model.targets), conjunction="or")

    @property
    def _start_age(self) -> float:
        return self.curves[0].steps["age"][0]

    def _format_period(self) -> str:
        start = f"age {self._start_age:g}" if self._start_age else "birth"
        return f"from {start} to age {self.result.risk_age:g}"

    def _add_quoted_step(
        self, curve: incidence.ReportableCurve, rows: pl.DataFrame
    ) -> incidence.ReportableCurve:
        """Give `curve` a step at the quoted age, in place of those within a few cases of it."""
        rule = self.control.rule
        quoted = rows.filter(pl.col("age").eq_missing(self.result.risk_age))
        if quoted.is_empty():
            return curve
        n_events = quoted["cumulative_events"].item()
        if (
            not rule.is_sufficient(n_events)
            or rule.is_small(rows["cumulative_events"][-1] - n_events)
            or quoted["at_risk"].item() < max(rule.min_count, incidence.MIN_AT_RISK)
        ):
            return curve
        is_retained = pl.col("age").is_in(curve.steps["age"][1:].to_list())
        is_retained &= ~rule.is_small((pl.col("cumulative_events") - n_events).abs())
        steps = rows.filter(is_retained | (pl.col("age") == self.result.risk_age))
        return replace(curve, steps=pl.concat([curve.steps.head(1), steps[curve.steps.columns]]))
