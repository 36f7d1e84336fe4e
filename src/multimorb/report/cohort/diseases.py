"""The section of a cohort's report on prevalence, age at onset and comorbidity."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from multimorb.base.disclosure import DisclosureRule
from multimorb.cohort import CheckResult
from multimorb.report import style
from multimorb.report.cohort.counts import count_unusable_people
from multimorb.report.disclosure.control import build_count_column
from multimorb.report.page import ReportFigure
from multimorb.report.plots import heatmap

_ONSET_QUANTILES = {"median_onset": 0.5, "onset_q1": 0.25, "onset_q3": 0.75}


def format_pair_strata(result: CheckResult) -> str:
    """Return the variables for which the ratios of disease pairs are adjusted."""
    return "age, sex and age at entry" if result.cohort.has_late_entry else "age and sex"


def mask_diseases(
    result: CheckResult, diseases: pl.DataFrame, rule: DisclosureRule
) -> pl.DataFrame:
    """Mask the quantiles of onset, and drop the count columns that have a small cell anywhere."""
    quantile_columns = []
    for name, quantile in _ONSET_QUANTILES.items():
        rows = diseases[name, "n_incident"].rows()
        ages = [rule.mask_age_quantile(age, quantile, n_cases) for age, n_cases in rows]
        quantile_columns.append(pl.Series(name, ages, pl.Int64 if rule.is_active else pl.Float64))
    # A masked cell would follow from the column's total, which is in the table of counts.
    n_at_birth = pl.col("n_at_birth")
    is_small = rule.is_small(n_at_birth) | rule.is_small(pl.col("n_cases") - n_at_birth)
    dropped = []
    if result.diseases.select(n_at_birth=is_small.any()).item():
        dropped.append("n_at_birth")
    unusable_counts = [count_unusable_people(result, by)["id"] for by in ("disease", "what")]
    if rule.is_small(pl.concat(unusable_counts)).any():
        dropped.append("n_unusable")
    columns = [
        "disease",
        "name",
        "n_cases",
        "prevalence",
        *_ONSET_QUANTILES,
        "n_at_birth",
        "n_unusable",
    ]
    table = diseases.with_columns(quantile_columns).select(columns).drop(dropped)
    if not result.cohort.has_late_entry:
        return table
    if not diseases["n_at_birth"].sum():
        table = table.drop("n_at_birth", strict=False)
    n_incident = build_count_column("n_incident", map(rule.round_count, diseases["n_incident"]))
    return table.insert_column(table.columns.index("median_onset"), n_incident)


def select_pairs(result: CheckResult, diseases: pl.DataFrame, rule: DisclosureRule) -> pl.DataFrame:
    """Return the pairs of `diseases` whose 2 × 2 table has no small cell."""
    if diseases.is_empty():
        return result.pairs.clear()

    def get_case_counts(column: str) -> pl.Expr:
        return pl.col(column).replace_strict(
            diseases["disease"], diseases["n_cases"], default=None, return_dtype=pl.Int64
        )

    n_both = pl.col("n_both")
    n_first_only = get_case_counts("disease_a") - n_both
    n_second_only = get_case_counts("disease_b") - n_both
    n_neither = len(result.cohort) - n_both - n_first_only - n_second_only
    pairs = result.pairs.filter(~rule.is_small(n_both))
    return pairs.filter(~rule.is_small(cell) for cell in (n_first_only, n_second_only, n_neither))


def iter_disease_figures(
    result: CheckResult, diseases: pl.DataFrame, pairs: pl.DataFrame, rule: DisclosureRule
) -> Iterator[ReportFigure]:
    """Yield the figures of the masked `diseases` and `pairs`."""
    has_late_entry = result.cohort.has_late_entry
    if len(diseases):
        caption = "The most prevalent diseases, with the median and quartiles of age at onset."
        if has_late_entry:
            caption = (
                "The most often recorded diseases, with the median and quartiles of age at onset "
                "among incident cases. These ages depend on the ages under observation, and are "
                "not lifetime ages at onset."
            )
        if rule.is_active:
            caption += (
                f" Ages are rounded to years. A median requires {2 * rule.min_count:,} cases, and "
                f"quartiles require {4 * rule.min_count:,}."
            )
        yield ReportFigure("diseases", caption, partial(_plot_diseases, diseases, has_late_entry))
    if len(diseases) > 1:
        caption = (
            "The number of people with both of two diseases, divided by the number expected under "
            f"independence given {format_pair_strata(result)}. The diagonal is blank. Grey: "
        )
        if rule.is_active:
            caption += f"fewer than {rule.min_count:,} people have both, one alone, or neither."
        else:
            caption += "no person has both."
        yield ReportFigure("comorbidity", caption, partial(_plot_comorbidity, diseases, pairs))


def _plot_diseases(diseases: pl.DataFrame, has_late_entry: bool) -> Figure:
    figure = style.create_figure(0.7 + heatmap.ROW_HEIGHT * len(diseases))
    prevalence_axes, onset_axes = figure.subplots(1, 2, sharey=True)
    rows = np.arange(len(diseases))
    colour = style.COLOURS[0]
    labels = heatmap.format_disease_labels(
        diseases["disease"].to_list(), diseases["name"].to_list()
    )
    prevalence_axes.barh(rows, diseases["prevalence"], 0.7, color=colour)
    prevalence_axes.set_yticks(rows, labels, size=7)
    prevalence_axes.set(
        xlabel="Ever recorded" if has_late_entry else "Prevalence", ylim=(len(diseases) - 0.4, -0.6)
    )
    prevalence_axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{100 * tick:g}%"))

    lower = (diseases["onset_q1"], rows)
    upper = (diseases["onset_q3"], rows)
    style.plot_segments(onset_axes, lower, upper, color=colour, linewidth=1)
    style.plot_points(onset_axes, diseases["median_onset"], rows, 4, color=colour)
    onset_axes.set_xlabel(f"Age at {'incident ' if has_late_entry else ''}onset (years)")
    onset_axes.set_xlim(left=0)
    onset_axes.tick_params(axis="y", length=0)
    return figure


def _plot_comorbidity(diseases: pl.DataFrame, pairs: pl.DataFrame) -> Figure:
    diseases = diseases.sort("disease")
    codes = diseases["disease"].to_list()
    ratios = np.full((len(codes), len(codes)), np.nan)
    np.fill_diagonal(ratios, 1)
    pairs = pairs.filter(pl.col("disease_a").is_in(codes), pl.col("disease_b").is_in(codes))
    for first, second, ratio in pairs["disease_a", "disease_b", "adjusted_ratio"].iter_rows():
        ratios[codes.index(first), codes.index(second)] = ratio
        ratios[codes.index(second), codes.index(first)] = ratio

    figure = style.create_figure(1.3 + 0.13 * len(codes))
    axes = figure.add_subplot(facecolor=heatmap.MISSING_COLOUR)
    row_labels = heatmap.format_disease_labels(codes, diseases["name"].to_list(), 46)
    column_labels = [style.shorten_label(code, 12) for code in codes]
    mesh = heatmap.plot_heatmap(
        axes, ratios, row_labels, column_labels, cmap="RdBu_r", norm=LogNorm(1 / 4, 4)
    )
    axes.tick_params(axis="x", rotation=90, labelsize=7)
    colorbar = figure.colorbar(
        mesh, label="Observed / expected", extend="both", shrink=0.8, aspect=30
    )
    colorbar.set_ticks([0.25, 0.5, 1, 2, 4], labels=["0.25", "0.5", "1", "2", "4"])
    colorbar.ax.yaxis.set_minor_locator(NullLocator())
    return figure
