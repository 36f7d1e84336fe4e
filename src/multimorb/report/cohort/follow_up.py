"""The section of a cohort's report on entry, follow-up and the washout."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.result import ColumnFormat
from multimorb.cohort import CheckResult
from multimorb.data.cohort import MAX_AGE
from multimorb.data.washout import MAX_EXCESS
from multimorb.report import style
from multimorb.report.disclosure.control import build_count_column
from multimorb.report.page import ReportFigure, ReportTable

FOLLOW_UP_FORMATS = {
    "n_late_entry": ColumnFormat("Late entry"),
    "n_person_years": ColumnFormat("Person-years at risk"),
    "median_entry_age": ColumnFormat("Median age at late entry", ".0f"),
    "median_exit_age": ColumnFormat("Median age at exit", ".0f"),
    "median_years_at_risk": ColumnFormat("Median years at risk", ".0f"),
}
#: Each median, and the count of the people whom it describes.
_MEDIAN_COUNTS = {
    "median_entry_age": "n_late_entry",
    "median_exit_age": "n_at_risk",
    "median_years_at_risk": "n_at_risk",
}


def mask_follow_up(result: CheckResult, rule: DisclosureRule) -> ReportTable:
    """Return the table of follow-up by sex, rounded so that its rows cannot be differenced."""
    table = result.frames["follow_up"].filter(rule.is_sufficient(pl.col("n_people")))
    has_late_entry = result.cohort.has_late_entry
    columns = [table["sex"].str.to_titlecase()]
    for name in ("n_people", *(["n_late_entry"] if has_late_entry else []), "n_deaths"):
        counts = [None if count is None else rule.round_count(count) for count in table[name]]
        columns.append(build_count_column(name, counts))
    # A person contributes at most about 100 years, so this rounding hides a small group's total.
    unit = 100 * rule.min_count if rule.is_active else 1
    person_years = [
        f"{'≈' if rule.is_active else ''}{rounded:,}"
        if (rounded := round(years / unit) * unit)
        else None
        for years in table["person_years"]
    ]
    columns.append(pl.Series("n_person_years", person_years, pl.String))
    for name, count_name in _MEDIAN_COUNTS.items():
        if has_late_entry or name == "median_exit_age":
            ages = [
                rule.mask_age_quantile(age, 0.5, n) for age, n in table[name, count_name].rows()
            ]
            columns.append(pl.Series(name, ages, pl.Float64))
    return ReportTable("follow_up", "Follow-up, by sex.", pl.DataFrame(columns))


def iter_follow_up_figures(result: CheckResult, rule: DisclosureRule) -> Iterator[ReportFigure]:
    """Yield the figures of the people observed by age and, after late entries, of the washout."""
    cohort = result.cohort
    if cohort.entry_age is None or not cohort.has_late_entry:
        caption = "The proportion of people followed to each age."
        if rule.is_active:
            caption += f" Each step represents at least {rule.min_count:,} people."
        yield ReportFigure("ages", caption, partial(_plot_follow_up, result, rule))
        return
    caption = "The number of people under observation at each age"
    caption += ", from entry and after the washout." if cohort.washout.years else "."
    if rule.is_active:
        caption += f" Numbers are rounded to multiples of {rule.min_count:,}."
    n_entered = _count_observed(cohort.entry_age, cohort.age, rule)
    if n_entered.any():
        n_at_risk = _count_observed(cohort.risk_start, cohort.age, rule)
        yield ReportFigure("ages", caption, partial(_plot_observed, n_entered, n_at_risk))

    periods = result.frames["washout"].filter(pl.col("n_people") >= max(1, rule.min_count))
    if len(periods):
        caption = (
            "First diagnoses of all diseases by time since entry, relative to their long-term "
            "trend, with 95% confidence intervals. An early excess indicates diseases that began "
            f"before entry. The dashed line is an excess of {MAX_EXCESS:.0%}"
        )
        caption += ", and the washout is shaded." if cohort.washout.years else "."
        if len(periods) < len(result.frames["washout"]):
            caption += f" Periods with fewer than {max(1, rule.min_count):,} cases are omitted."
        yield ReportFigure(
            "washout", caption, partial(_plot_washout, periods, cohort.washout.years)
        )


def _plot_follow_up(result: CheckResult, rule: DisclosureRule) -> Figure:
    ages = np.sort(np.nan_to_num(result.cohort.age))
    grid = np.arange(0.5, ages[-1] + 1.5, 0.5)
    n_censored = np.searchsorted(ages, grid)
    n_unknown = rule.mask_count(int(np.isnan(result.cohort.age).sum())).plot_value
    steps = rule.select_steps(n_censored, len(ages), start=n_unknown)
    proportions = 1 - n_censored[steps] / len(ages)
    figure = style.create_figure(2.2, 3.5)
    axes = figure.add_subplot(xlabel="Age (years)", ylabel="People followed")
    axes.step(
        [0, *grid[steps]], [1, *proportions], where="post", linewidth=1, color=style.COLOURS[0]
    )
    axes.set(xlim=(0, None), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _count_observed(start_age: FloatArray, exit_age: FloatArray, rule: DisclosureRule) -> IntArray:
    """Return the rounded number of people under observation at each integer age from 0."""
    is_observed = exit_age >= start_age
    ages = np.arange(MAX_AGE + 2)
    n_entered = np.searchsorted(np.sort(start_age[is_observed]), ages, "right")
    n_exited = np.searchsorted(np.sort(exit_age[is_observed]), ages)
    return np.array([rule.round_count(count).plot_value for count in n_entered - n_exited])


def _plot_observed(n_entered: IntArray, n_at_risk: IntArray) -> Figure:
    figure = style.create_figure(2.4, 4.4)
    axes = figure.add_subplot(xlabel="Age (years)", ylabel="People")
    axes.plot(n_at_risk, color=style.COLOURS[0], linewidth=1, label="At risk", zorder=3)
    if (n_entered != n_at_risk).any():
        axes.plot(n_entered, "--", color=style.GREY, linewidth=1, label="Entered")
        figure.legend(loc="outside right upper")
    axes.set(xlim=(0, np.flatnonzero(n_entered)[-1] + 2), ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:,.0f}"))
    return figure


def _plot_washout(periods: pl.DataFrame, washout_years: float) -> Figure:
    figure = style.create_figure(2.6, 4.4)
    axes = figure.add_subplot(
        xlabel="Years since entry", ylabel="First diagnoses, observed / expected", yscale="log"
    )
    if washout_years:
        axes.axvspan(0, washout_years, color="#EEEEEE", linewidth=0)
    axes.axhline(1, color=style.GREY, linewidth=0.6)
    axes.axhline(1 + MAX_EXCESS, color=style.GREY, linewidth=0.6, linestyle="--")
    years = (periods["from_year"] + periods["to_year"]) / 2
    colour = style.COLOURS[0]
    lower = (years, periods["ci_low"])
    upper = (years, periods["ci_high"])
    style.plot_segments(axes, lower, upper, color=colour, linewidth=0.8)
    style.plot_points(axes, years, periods["ratio"], 3.5, color=colour)
    low, high = axes.get_ylim()
    axes.set(xlim=(0, periods["to_year"][-1]), ylim=(min(low, 0.5), max(high, 2)))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick:g}"))
    return figure
