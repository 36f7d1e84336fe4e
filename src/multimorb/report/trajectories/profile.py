"""The report of `trajectories profile`."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_list
from multimorb.data.latent_model import LatentClassModel
from multimorb.report import style
from multimorb.report.disclosure.cohorts import is_reportable_cluster
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.disclosure.profile import find_revealing_composites, mask_hazards
from multimorb.report.observation import format_observation_summary
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots import heatmap, incidence
from multimorb.report.registry import register_page
from multimorb.report.trajectories.profile_methods import (
    format_curve_population,
    format_outcome,
    iter_methods,
)
from multimorb.trajectories import ProfileResult
from multimorb.trajectories._profile.outcomes import DEATH
from multimorb.trajectories._profile.result import FDR_LEVEL, IS_RAISED, IS_SIGNIFICANT

_TITLE = "Disease profiles of the clusters"
_MAX_DISEASES = 100
_MAX_ROWS_PER_PANEL = 52
_MAX_DESCRIBED_CLUSTERS = 12
_MAX_ASSOCIATIONS = 40
#: A non-significant log hazard ratio with a larger standard error does not set the colour scale.
_MAX_SCALE_SE = 0.35


@register_page
def build_profile_page(result: ProfileResult, control: DisclosureControl) -> ReportPage:
    """Describe each cluster's hazard ratios and cumulative incidence curves."""
    rule = control.rule
    n_outcomes = result.frames["hazards"]["disease"].n_unique()
    is_revealing = pl.col("disease").is_in(find_revealing_composites(result, rule))
    result = mask_hazards(result, rule)
    hazards = result.frames["hazards"]
    omissions = []
    if n_omitted := n_outcomes - hazards["disease"].n_unique():
        omissions.append(
            f"This page omits {format_count(n_omitted, 'disease')} with fewer than "
            f"{rule.min_count:,} cases or non-cases."
        )
    methods = " ".join(iter_methods(result))
    if hazards.is_empty():
        return ReportPage(_TITLE, omissions, [], [], methods)

    first_outcome = hazards["disease"][0]
    deaths = hazards.filter(pl.col("disease") != first_outcome, disease=DEATH, time_updated=True)
    associations = (
        hazards.with_columns(pl.when(~is_revealing).then("n_cases"))
        .filter(IS_SIGNIFICANT)
        .sort("p", -pl.col("log_hr").abs(), nulls_last=True, maintain_order=True)
        .head(_MAX_ASSOCIATIONS)
        .select("disease", "name", "cluster", "n_cases", "^hr.*$", fdr_p="q")
    )
    tables = [
        ReportTable(
            "hazards",
            f"Each cluster's hazard ratio (HR) for {format_outcome(first_outcome, control)}, and "
            f"its numbers of outcomes with a significant HR at a false discovery rate of "
            f"{FDR_LEVEL:.0%}.",
            result.get_main_table(),
        ),
        ReportTable(
            "hazards",
            "Each cluster's hazard ratio for death, by the assignment known at the time.",
            deaths.select("cluster", "^hr.*$", fdr_p="q"),
        ),
        ReportTable(
            "hazards",
            f"The most significant associations, up to {_MAX_ASSOCIATIONS}.",
            associations,
        ),
    ]
    summary = [
        *_iter_findings(result, control),
        *format_observation_summary(result.observation, rule),
        " ".join(_iter_interpretation(result, control)),
        *omissions,
    ]
    figures = [
        _build_hazards_figure(result, control),
        _build_curves_figure(result, "survival", first_outcome, control),
        _build_curves_figure(result, "mortality", DEATH, control) if len(deaths) else None,
    ]
    return ReportPage(_TITLE, summary, tables, [figure for figure in figures if figure], methods)


def _iter_findings(result: ProfileResult, control: DisclosureControl) -> Iterator[str]:
    yield f"{result.format_summary_line()}."
    for hazards in result.frames["hazards"].partition_by("cluster")[:_MAX_DESCRIBED_CLUSTERS]:
        cluster = hazards["cluster"][0]
        if hazards["p"].is_null().all():
            yield f"Cluster {cluster} has too few members or cases to describe."
            continue
        significant = hazards.filter(IS_SIGNIFICANT).sort(
            "p", -pl.col("log_hr").abs(), nulls_last=True, maintain_order=True
        )
        clauses = []
        for direction, predicate in ("higher", IS_RAISED), ("lower", ~IS_RAISED):
            diseases = significant.filter(predicate)["disease"]
            if len(diseases):
                names = format_list(control.mask_names(diseases), max_items=5)
                clauses.append(f"a {direction} hazard of {names}")
        yield f"Cluster {cluster} has {'; and '.join(clauses) or 'no significant association'}."


def _iter_interpretation(result: ProfileResult, control: DisclosureControl) -> Iterator[str]:
    hazards = result.frames["hazards"]
    if not hazards["time_updated"].all():
        if result.provenance.options["paper"]:
            yield (
                "This run used the paper's procedure, whose tests are circular for scored "
                "diseases. It weights everyone by membership probability, so a hazard ratio can "
                "differ from that of the assigned members, even in direction."
            )
        else:
            yield (
                "This run used multimorb's default: a hazard ratio compares the cluster's members "
                "with everyone else, after assignment from the other diseases."
            )
        yield (
            "Memberships use all of follow-up, so the ratios describe the clusters and do not "
            "predict onset."
        )
        if not isinstance(result.model, LatentClassModel):
            yield (
                "The weights of the score were selected for association with the target, so the "
                "target's p-values are valid only in a cohort that did not contribute to the model."
            )
    if updated := hazards.filter("time_updated")["disease"].unique(maintain_order=True).to_list():
        names = format_list(control.mask_names(updated))
        yield (
            f"For {'all outcomes' if hazards['time_updated'].all() else names}, people are "
            "compared by their cluster as it was known at the time, because later records exist "
            "only for survivors."
        )


def _build_hazards_figure(result: ProfileResult, control: DisclosureControl) -> ReportFigure:
    caption = (
        "The hazard ratio of each outcome for each cluster's members against non-members. A dot "
        f"marks significance at a false discovery rate of {FDR_LEVEL:.0%}. Grey: not fitted"
    )
    if control.rule.is_active:
        caption += f", or fewer than {control.rule.min_count:,} cases inside or outside the cluster"
    caption += "."
    if result.frames["hazards"]["disease"].n_unique() > _MAX_DISEASES:
        caption += f" The {_MAX_DISEASES} outcomes with the smallest p-values are shown."
    return ReportFigure("hazards", caption, partial(_plot_hazard_ratios, result, control))


def _select_curves(
    result: ProfileResult, outcome: str, rule: DisclosureRule
) -> list[incidence.ReportableCurve]:
    """Return the reportable steps of each cluster's cumulative incidence of `outcome`."""
    table = (
        result.frames["survival"]
        .filter(is_reportable_cluster(result.counts, rule), disease=outcome)
        .drop_nulls("cumulative_incidence")
        .with_columns(ci_low=1 - pl.col("ci_high"), ci_high=1 - pl.col("ci_low"))
    )
    curves = (
        incidence.mask_curve(rows, rule, str(cluster), style.get_cluster_style(cluster))
        for (cluster,), rows in table.partition_by("cluster", as_dict=True).items()
    )
    return [curve for curve in curves if curve]


def _build_curves_figure(
    result: ProfileResult, figure_name: str, outcome: str, control: DisclosureControl
) -> ReportFigure | None:
    curves = _select_curves(result, outcome, control.rule)
    if not curves:
        return None
    options = result.provenance.options
    label = format_outcome(outcome, control)
    caption = f"Cumulative incidence of {label}"
    if options["start_age"]:
        status = "alive" if outcome == DEATH else "alive and free of it"
        caption += f" among people {status} at age {options['start_age']:g}"
    if result.observation.n_deaths and DEATH not in outcome.split("+"):
        caption += f", with death as {'censoring' if options['paper'] else 'a competing risk'}"
    caption += (
        f". {format_curve_population(result)} Bands are pointwise 95% confidence intervals. "
        f"{incidence.format_curve_caption(control.rule)}"
    )
    if len(curves) < result.model.k:
        caption += " A cluster with too few cases, or too few at risk at the start, has no curve."
    ylabel = f"Cumulative incidence of {label}"
    return ReportFigure(
        figure_name, caption, partial(incidence.plot_incidence, curves, ylabel, "Cluster")
    )


def _plot_hazard_ratios(result: ProfileResult, control: DisclosureControl) -> Figure:
    n_clusters = result.model.k
    hazards = result.frames["hazards"]
    log_hr = hazards["log_hr"].to_numpy().reshape(-1, n_clusters)
    p_values = hazards["p"].to_numpy().reshape(-1, n_clusters)
    is_significant = hazards["q"].to_numpy().reshape(-1, n_clusters) < FDR_LEVEL
    is_precise = hazards["se_model"].to_numpy().reshape(-1, n_clusters) < _MAX_SCALE_SE
    min_p_values = np.nan_to_num(p_values, nan=2).min(axis=1)
    rows = np.sort(np.argsort(min_p_values, kind="stable")[:_MAX_DISEASES])

    if len(rows) > _MAX_ROWS_PER_PANEL and n_clusters <= 12:
        n_panels = 2
        label_width = 36
        width = style.PAGE_WIDTH
    else:
        n_panels = 1
        label_width = 52
        width = min(style.PAGE_WIDTH, 3.2 + 0.3 * n_clusters)
    outcomes = hazards[rows * n_clusters]
    codes = [format_outcome(outcome, control) for outcome in outcomes["disease"]]
    row_labels = heatmap.format_disease_labels(codes, outcomes["name"].to_list(), label_width)
    column_labels = [str(index + 1) for index in range(n_clusters)]
    rows_per_panel = math.ceil(len(rows) / n_panels)
    figure = style.create_figure(1.2 + heatmap.ROW_HEIGHT * rows_per_panel, width)
    # The colour scale ignores the estimates from few cases, which can be extreme.
    scale = heatmap.get_diverging_scale(log_hr[is_precise | is_significant], 0.1)
    for index, axes in enumerate(style.add_panels(figure, n_panels, n_panels)):
        panel = slice(index * rows_per_panel, (index + 1) * rows_per_panel)
        values = log_hr[rows[panel]]
        mesh = heatmap.plot_heatmap(axes, values, row_labels[panel], column_labels, **scale)
        heatmap.mark_cells(axes, values, is_significant[rows[panel]], scale["vmax"])
        axes.set(xlabel="Cluster", facecolor=heatmap.MISSING_COLOUR)
    colorbar = figure.colorbar(
        mesh,
        ax=figure.axes,
        location="bottom",
        extend="both",
        label="Hazard ratio",
        aspect=35,
        shrink=0.8 / n_panels,
        pad=0.1 / figure.get_figheight(),
    )
    style.format_odds_ratio_axis(colorbar.ax)
    return figure
