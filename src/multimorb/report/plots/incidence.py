"""Cumulative incidence curves with numbers at risk, under disclosure control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from multimorb.base.disclosure import DisclosureRule
from multimorb.report import style

#: A curve ends where the number at risk falls below this, as its band then undercovers.
MIN_AT_RISK = 10
#: With more curves, the confidence bands would hide each other.
_MAX_BANDS = 8
_ROW_POINTS = 9.0
_TABLE_OFFSET_POINTS = 38.0
_LABEL_OFFSET_POINTS = -19.0
_ESTIMATES = ("cumulative_incidence", "ci_low", "ci_high")


@dataclass(frozen=True)
class ReportableCurve:
    """The part of a cumulative incidence curve that a report may show.

    Attributes
    ----------
    label
        Name of the group.
    line_style
        Matplotlib keywords, including `color`.
    steps
        Columns `age`, `cumulative_incidence`, `ci_low` and `ci_high`, from the start of the curve.
    at_risk
        The masked number at risk at each integer age.
    """

    label: str
    line_style: Mapping[str, Any]
    steps: pl.DataFrame
    at_risk: Mapping[int, str]


def mask_curve(
    table: pl.DataFrame,
    rule: DisclosureRule,
    label: str,
    line_style: Mapping[str, Any],
    total_events: float | None = None,
    is_step: pl.Expr | None = None,
) -> ReportableCurve | None:
    """Pool the events of one curve into reportable steps. Return None if it has no such step.

    `table` has consecutive integer ages in `age`, and the fields of an `IncidenceCurve`.
    `total_events` is the number of cases that the page states, by default those of `table`.
    The predicate `is_step` restricts the rows that may be steps.
    """
    if table.is_empty():
        return None
    if total_events is None:
        total_events = table["cumulative_events"][-1]
    is_sufficient = pl.col("at_risk") >= max(MIN_AT_RISK, rule.min_count)
    steps = table.filter(is_sufficient.cast(pl.Int8).cum_min() == 1)
    mask = None if is_step is None else steps.select(is_step).to_series().to_numpy()
    steps = steps[rule.select_steps(steps["cumulative_events"].to_numpy(), total_events, mask=mask)]
    if not steps["cumulative_events"].sum():
        return None
    origin = table.head(1).select("age", *(pl.lit(0.0).alias(name) for name in _ESTIMATES))
    at_risk = {
        int(age): rule.round_count(count).cell_text.removeprefix("≈")
        for age, count in table["age", "at_risk"].rows()
    }
    return ReportableCurve(label, line_style, pl.concat([origin, steps[origin.columns]]), at_risk)


def format_curve_caption(rule: DisclosureRule) -> str:
    """Return the sentences of a figure legend that explain the effect of `mask_curve`."""
    caption = f"A curve ends when fewer than {max(MIN_AT_RISK, rule.min_count):,} are at risk"
    if not rule.is_active:
        return f"{caption}."
    return (
        f"{caption}, or fewer than {rule.min_count:,} cases remain. Each step pools at least "
        f"{rule.min_count:,} cases, and numbers at risk are rounded to multiples of "
        f"{rule.min_count:,}."
    )


def plot_incidence(curves: Sequence[ReportableCurve], ylabel: str, legend_title: str) -> Figure:
    """Return a figure of `curves` with a legend, and a table of numbers at risk."""
    figure = style.create_figure(3.4 + len(curves) * _ROW_POINTS / 72, 5.6)
    axes = figure.add_subplot(ylabel=style.wrap_label(ylabel, 44))
    draw_curves(axes, curves)
    figure.legend(title=legend_title, loc="outside right upper", ncols=1 + len(curves) // 21)
    return figure


def draw_curves(
    axes: Axes, curves: Sequence[ReportableCurve], max_ticks: int = 9, min_last_age: float = 0
) -> None:
    """Draw `curves` with their confidence bands on `axes`, and the numbers at risk below it.

    The axis extends to `min_last_age` or further, so that several panels can share it.
    """
    for index, curve in enumerate(curves):
        # The last step extends for one more year.
        ages = np.append(curve.steps["age"], curve.steps["age"][-1] + 1)
        incidence, ci_low, ci_high = (
            np.append(curve.steps[name], curve.steps[name][-1]) for name in _ESTIMATES
        )
        if len(curves) <= _MAX_BANDS:
            colour = curve.line_style["color"]
            axes.fill_between(ages, ci_low, ci_high, step="post", color=colour, alpha=0.15, lw=0)
        marker_step = 1 + len(ages) // 8
        axes.step(
            ages,
            incidence,
            where="post",
            linewidth=1,
            markersize=3.5,
            markevery=slice(1 + index % marker_step, -1, marker_step),
            label=curve.label,
            **curve.line_style,
        )
    first_age = min(curve.steps["age"][0] for curve in curves)
    last_age = max(min_last_age, *(curve.steps["age"][-1] for curve in curves)) + 1
    locator = MaxNLocator(max_ticks, steps=[1, 2, 5, 10], integer=True)
    ticks = [int(age) for age in locator.tick_values(first_age, last_age)]
    ticks = [age for age in ticks if first_age <= age < last_age]
    axes.set(xlabel="Age (years)", xticks=ticks, xlim=(first_age, last_age), ylim=(0, None))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{100 * tick:.6g}%"))
    _draw_at_risk(axes, curves, ticks)


def _draw_at_risk(axes: Axes, curves: Sequence[ReportableCurve], ages: Sequence[int]) -> None:
    """Write a row of numbers at risk for each of `curves`, under the ticks at `ages`."""
    text_style: dict[str, Any] = {"textcoords": "offset points", "size": 6.5, "va": "center"}
    heading_offset = (_LABEL_OFFSET_POINTS, -_TABLE_OFFSET_POINTS + _ROW_POINTS)
    axes.annotate("At risk", (0, 0), heading_offset, "axes fraction", ha="right", **text_style)
    for row, curve in enumerate(curves):
        offset = -_TABLE_OFFSET_POINTS - row * _ROW_POINTS
        axes.annotate(
            style.shorten_label(curve.label, 16),
            (0, 0),
            (_LABEL_OFFSET_POINTS, offset),
            "axes fraction",
            ha="right",
            color=curve.line_style["color"],
            **text_style,
        )
        for age in ages:
            count = curve.at_risk.get(age, "")
            coordinates = ("data", "axes fraction")
            axes.annotate(count, (age, 0), (0, offset), coordinates, ha="center", **text_style)
