"""The section of a cohort's report on cases and cumulative incidence by sex, and on mortality."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.result import ColumnFormat
from multimorb.cohort import CheckResult
from multimorb.cohort.diseases import ALL_SEXES, SEXES
from multimorb.report import style
from multimorb.report.disclosure.control import build_count_column
from multimorb.report.page import ReportFigure, ReportTable
from multimorb.report.plots import heatmap
from multimorb.report.plots.incidence import (
    MIN_AT_RISK,
    ReportableCurve,
    draw_curves,
    format_curve_caption,
    mask_curve,
    plot_incidence,
)

_MAX_PANELS = 6
_LINE_STYLES: dict[str, dict[str, Any]] = {
    ALL_SEXES: {"color": style.COLOURS[0]},
    "female": {"color": style.COLOURS[1]},
    "male": {"color": style.COLOURS[0], "linestyle": (0, (4, 1))},
}
#: The table gives risks by the last round age with this fraction of the maximum number at risk.
_MIN_END_FRACTION = 0.25


@dataclass(frozen=True)
class IncidenceSection:
    """The tables and figures of the incidence of `diseases`.

    The section shows either each sex or all people, never both, as they could be differenced.

    Attributes
    ----------
    result
        The result to describe.
    diseases
        The reportable rows of `result.diseases`.
    rule
        The minimum cell count rule.
    """

    result: CheckResult
    diseases: pl.DataFrame
    rule: DisclosureRule

    @property
    def column_formats(self) -> dict[str, ColumnFormat]:
        """The formats of the columns of `build_table`."""
        formats = {f"n_{sex}": ColumnFormat(f"{sex.title()} cases") for sex in SEXES}
        for sex in self._sexes:
            heading = "Risk" if sex == ALL_SEXES else f"{sex.title()} risk"
            formats[f"risk_{sex}"] = ColumnFormat(f"{heading}, % (95% CI)")
        return formats

    def build_table(self) -> ReportTable:
        """Return each disease's cases by sex, and its cumulative incidence by one round age."""
        columns = []
        for sex in self._sexes:
            if sex != ALL_SEXES:
                counts = map(self.rule.round_count, self.diseases[f"n_{sex}"])
                columns.append(build_count_column(f"n_{sex}", counts))
            risks = [self._format_risk(row, sex) for row in self.diseases.to_dicts()]
            if any(risks):
                columns.append(pl.Series(f"risk_{sex}", risks, pl.String))
        table = self.diseases.select("disease", "name", *columns) if columns else pl.DataFrame()
        if not any(column.name.startswith("risk_") for column in columns):
            return ReportTable("diseases", "Recorded cases, by sex.", table)
        caption = f"Cumulative incidence (risk) from {self._origin} to {self._end_age}"
        if ALL_SEXES in self._sexes:
            return ReportTable("incidence", f"{caption}.", table)
        caption += ", and all recorded cases, by sex."
        if self.rule.is_active:
            caption += (
                f" A risk is blank if fewer than {self.rule.min_count:,} cases precede or follow "
                "that age."
            )
        return ReportTable("incidence_by_sex", caption, table)

    def iter_figures(self) -> Iterator[ReportFigure]:
        """Yield the curves of the most frequent diseases, and of death."""
        panels: dict[str, list[ReportableCurve]] = {}
        labels = heatmap.format_disease_labels(
            self.diseases["disease"].to_list(), self.diseases["name"].to_list(), 44
        )
        for label, disease in zip(labels, self.diseases.to_dicts(), strict=True):
            if len(panels) < _MAX_PANELS and (curves := self._mask_disease_curves(disease)):
                panels[label] = curves
        notes = f"with pointwise 95% confidence bands. {format_curve_caption(self.rule)}"
        mortality = self.result.frames.get("mortality")
        if panels:
            estimator = "" if mortality is None else ", with death as a competing risk and"
            caption = (
                f"Cumulative incidence from {self._origin} of the most frequent diseases"
                f"{estimator or ','} {notes}"
            )
            yield ReportFigure("incidence", caption, partial(_plot_panels, panels))
        if mortality is not None:
            totals = dict(self.result.frames["follow_up"]["sex", "n_deaths"].rows())
            masked = [
                mask_curve(mortality.filter(sex=sex), self.rule, *_get_style(sex), totals[sex])
                for sex in self._sexes
            ]
            if curves := [curve for curve in masked if curve]:
                caption = f"Cumulative mortality from {self._origin}, {notes}"
                draw = partial(plot_incidence, curves, "Cumulative mortality", "")
                yield ReportFigure("mortality", caption, draw)

    @property
    def _origin(self) -> str:
        return f"age {self.result.start_age:g}" if self.result.start_age else "birth"

    @cached_property
    def _sexes(self) -> list[str]:
        """The sexes if the cohort has enough people of both, or else `ALL_SEXES`."""
        follow_up = self.result.frames["follow_up"]
        sexes = follow_up.filter(self.rule.is_sufficient(pl.col("n_people")))["sex"]
        return list(SEXES) if set(SEXES) <= set(sexes) else [ALL_SEXES]

    @cached_property
    def _curves(self) -> dict[tuple[object, ...], pl.DataFrame]:
        """The table of each (disease, sex)."""
        name = "incidence" if ALL_SEXES in self._sexes else "incidence_by_sex"
        if name not in self.result.frames:
            return {}
        table = self.result.frames[name]
        table = table.filter(pl.col("disease").is_in(self.diseases["disease"].implode()))
        if ALL_SEXES in self._sexes:
            table = table.with_columns(sex=pl.lit(ALL_SEXES))
        return table.partition_by("disease", "sex", as_dict=True)

    @cached_property
    def _end_age(self) -> int | None:
        """The last well-observed age, a multiple of 10 or 5 if possible."""
        if not self._curves:
            return None
        counts = pl.concat(self._curves.values()).group_by("age").agg(pl.sum("at_risk"))
        ages = counts.filter(
            pl.col("at_risk") >= _MIN_END_FRACTION * pl.max("at_risk"),
            pl.col("age") > self.result.start_age,
        )["age"].to_list()
        return max(ages, key=lambda age: (age % 10 == 0, age % 5 == 0, age), default=None)

    def _is_reportable(self, curve: pl.DataFrame, disease: Mapping[str, Any]) -> pl.Expr:
        """Return a predicate on the ages of `curve` whose events no stated total can difference."""
        events = pl.col("cumulative_events")
        totals = (curve["cumulative_events"][-1], disease["n_incident"], disease["n_cases"])
        is_sufficient = [~self.rule.is_small(total - events) for total in totals]
        if ALL_SEXES not in self._sexes:
            # A curve that reached its sex's total would reveal a small number of other cases.
            n_other_cases = disease["n_cases"] - disease["n_female"] - disease["n_male"]
            if self.rule.is_small(n_other_cases):
                is_sufficient.append(events < totals[0])
        return pl.all_horizontal(self.rule.is_sufficient(events), *is_sufficient)

    def _find_end_point(self, disease: Mapping[str, Any], sex: str) -> dict[str, Any] | None:
        """Return the row of the curve at `_end_age`, or None if it may not be stated."""
        curve = self._curves.get((disease["disease"], sex))
        if curve is None or self._end_age is None:
            return None
        rows = curve.filter(
            self._is_reportable(curve, disease),
            pl.col("at_risk").cum_min() >= max(MIN_AT_RISK, self.rule.min_count),
            age=self._end_age,
        )
        return next(rows.iter_rows(named=True), None)

    def _format_risk(self, disease: Mapping[str, Any], sex: str) -> str | None:
        point = self._find_end_point(disease, sex)
        if point is None:
            return None
        risk, low, high = (
            100 * point[name] for name in ("cumulative_incidence", "ci_low", "ci_high")
        )
        decimals = max(1, 1 - math.floor(math.log10(risk or 1)))
        return f"{risk:.{decimals}f} ({low:.{decimals}f}–{high:.{decimals}f})"

    def _mask_disease_curves(self, disease: Mapping[str, Any]) -> list[ReportableCurve]:
        masked = []
        for sex in self._sexes:
            if (curve := self._curves.get((disease["disease"], sex))) is None:
                continue
            is_step = self._is_reportable(curve, disease)
            if point := self._find_end_point(disease, sex):
                distance = (pl.col("cumulative_events") - point["cumulative_events"]).abs()
                is_step &= ~self.rule.is_small(distance)
            masked.append(mask_curve(curve, self.rule, *_get_style(sex), is_step=is_step))
        return [curve for curve in masked if curve]


def _get_style(sex: str) -> tuple[str, dict[str, Any]]:
    return sex.title(), _LINE_STYLES[sex]


def _plot_panels(panels: Mapping[str, Sequence[ReportableCurve]]) -> Figure:
    n_columns = min(2, len(panels))
    figure = style.create_figure(0.3 + 2.4 * math.ceil(len(panels) / n_columns), 3.5 * n_columns)
    figure.set_layout_engine("constrained", wspace=0.05, hspace=0.05)
    last_age = max(curve.steps["age"][-1] for curves in panels.values() for curve in curves)
    line_styles: dict[str, Mapping[str, Any]] = {}
    for axes, (title, curves) in zip(
        style.add_panels(figure, len(panels), n_columns), panels.items(), strict=True
    ):
        draw_curves(axes, curves, max_ticks=6, min_last_age=last_age)
        axes.set_title(title, size=8)
        axes.set_ylabel("Cumulative incidence")
        line_styles |= {curve.label: curve.line_style for curve in curves}
    if ALL_SEXES.title() not in line_styles:
        handles = [
            Line2D([], [], label=label, **line_styles[label]) for label in sorted(line_styles)
        ]
        figure.legend(handles=handles, loc="outside upper center", ncols=2)
    return figure
