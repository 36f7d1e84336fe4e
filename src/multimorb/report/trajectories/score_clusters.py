"""The part of the report of `trajectories assign` and `run` that describes score clusters."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.base.version import __version__
from multimorb.report.disclosure.cohorts import mask_agreement
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.trajectories.cluster_description import ClusterDescription
from multimorb.report.trajectories.fit import build_fit_page, format_burden_caption, plot_burden
from multimorb.trajectories import FitResult, ScoreMembershipResult


def build_score_page(result: ScoreMembershipResult, control: DisclosureControl) -> ReportPage:
    """Describe the clusters, followed by the k-means fit if the result has one."""
    rule = control.rule
    model = result.model
    # If the model was fitted to this cohort, a centre is a mean of people with complete follow-up.
    has_centre = ~rule.is_small(result.followed_sizes) & ~rule.is_small(result.sizes)
    clusters = ClusterDescription(
        result, rule, ("cluster", "clusters"), has_centre, int(result.followed_sizes.sum())
    )
    burden_figure = ReportFigure(
        "burden",
        f"{format_burden_caption(has_centre, rule)} The pale part of a bar shows the "
        "low-confidence assignments.",
        partial(plot_burden, model, has_centre, clusters.sizes, clusters.low_confidence_counts),
    )
    follow_up_table = ReportTable(
        "follow_up",
        "The proportion of the people with complete follow-up who remain in the same cluster when "
        "follow-up is truncated.",
        mask_agreement(result.follow_up, "same_cluster", _count_complete(result, rule), rule),
    )
    summary = [
        clusters.format_sizes(_format_low_confidence_rule(result)),
        *clusters.format_stability(),
        "Membership probabilities are a softmax of distances, and are not calibrated. An "
        "assignment uses only the bounds at which a person was observed, so it may change with "
        "longer follow-up.",
    ]
    methods = [
        f"Using multimorb {__version__}, each person was assigned to the nearest of {model.k} "
        "cluster centres by Euclidean distance over the age bounds at which they were observed, "
        "with membership probabilities proportional to exp(−distance) (Gezsi et al. 2024)."
    ]
    if _has_late_start(result):
        methods.append(
            "After a late entry, the score at the first observed bound included the prevalent "
            "diagnoses, and was compared with each centre's score at that bound."
        )
    methods += clusters.format_stability_methods("refitting k-means")
    page = ReportPage(
        control.summary_line,
        summary,
        [
            clusters.build_clusters_table("the scores, weighted by the years to the last bound"),
            clusters.build_baseline_table(),
            follow_up_table,
        ],
        [burden_figure, *clusters.build_prevalence_figures()],
        " ".join(methods),
    )
    if result.fit is None:
        return page
    return append_step(page, _build_fit_section(result.fit, result, control))


def append_step(page: ReportPage, earlier_step: ReportPage) -> ReportPage:
    """Append the content of `earlier_step`. Its methods come first, in chronological order."""
    return replace(
        page,
        summary=[*page.summary, *earlier_step.summary],
        tables=[*page.tables, *earlier_step.tables],
        figures=[*page.figures, *earlier_step.figures],
        methods=f"{earlier_step.methods} {page.methods}",
        column_formats={**earlier_step.column_formats, **page.column_formats},
        references={**earlier_step.references, **page.references},
    )


def _build_fit_section(
    fit: FitResult, result: ScoreMembershipResult, control: DisclosureControl
) -> ReportPage:
    """Return the page of `fit`, without what the description of the clusters repeats."""
    # The assigned size minus the fitted size counts the people with incomplete follow-up.
    if control.rule.is_small(result.sizes - fit.sizes).any():
        n_smallest = pl.when(~pl.col("selected")).then("n_smallest")
        fit = replace(fit, guides=fit.guides.with_columns(n_smallest))
    page = build_fit_page(fit, control)
    return replace(
        page,
        tables=[table for table in page.tables if table.name != "centres"],
        figures=[figure for figure in page.figures if figure.name != "burden"],
        column_formats=fit._column_formats,
    )


def _count_complete(result: ScoreMembershipResult, rule: DisclosureRule) -> MaskedCount:
    """Return the number with complete follow-up, masked against the counts at earlier bounds."""
    is_complete = np.logical_and.accumulate(~np.isnan(result.changes))
    counts = [result.sizes.sum(), *is_complete.sum(axis=1)]
    return rule.merge_nested_counts(counts, len(result.cohort))[-1]


def _has_late_start(result: ScoreMembershipResult) -> bool:
    return bool((np.isnan(result.changes[0]) & (result.members.cluster > 0)).any())


def _format_low_confidence_rule(result: ScoreMembershipResult) -> str:
    """Return the model's rule for low confidence, as a predicate on "people who"."""
    model = result.model
    text = "were not observed at two or more bounds"
    if not _has_late_start(result) and model.confident_age:
        text = f"were not followed to age {model.confident_age:g}"
    if model.confident_p < 1:
        text += f" and have no membership probability above {model.confident_p:.2f}"
    return text
