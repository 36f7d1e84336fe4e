"""The report of `trajectories fit`, and the plot of burden that `assign` shares."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.base.formatting import format_list
from multimorb.data.federation import MIN_GROUP_SIZE
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.report import style
from multimorb.report.disclosure.control import DisclosureControl, build_count_column
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.trajectories import FitResult

_INDEX_TITLES = {
    "silhouette": "Silhouette ↑",
    "explained": "Variance explained",
    "calinski_harabasz": "Calinski–Harabasz ↑",
    "davies_bouldin": "Davies–Bouldin ↓",
}


@register_page
def build_fit_page(result: FitResult, control: DisclosureControl) -> ReportPage:
    """Describe a model's clusters, and the validity indices for each number of clusters."""
    rule = control.rule
    model = result.model
    sizes = mask_cluster_sizes(result.sizes, int(result.sizes.sum()), rule)
    has_centre = ~rule.is_small(result.sizes)
    centres = result.get_main_table().with_columns(
        build_count_column("n_people", sizes),
        pl.when(pl.Series(has_centre)).then(pl.exclude("cluster", "n_people")),
    )
    tables = [
        ReportTable("centres", "Each cluster's score at the end of each interval.", centres),
        ReportTable("guides", "Cluster validity indices for each k.", result.guides),
    ]
    figures = [
        ReportFigure(
            "burden",
            format_burden_caption(has_centre, rule),
            partial(plot_burden, model, has_centre, sizes, [None] * model.k),
        ),
        ReportFigure(
            "guides",
            "Cluster validity indices for each number of clusters. Arrows show the better "
            "direction, and the diamond marks the fitted model.",
            partial(_plot_validity_indices, result.guides),
        ),
    ]
    methods = _format_methods(result, control)
    return ReportPage(control.summary_line, [_format_summary(result)], tables, figures, methods)


def mask_cluster_sizes(
    sizes: FloatArray | IntArray, total: int, rule: DisclosureRule
) -> list[MaskedCount]:
    """Mask the cluster `sizes`, merging the small ones into the largest."""
    return rule.merge_counts(sizes.astype(int), total, target_index=int(sizes.argmax()))


def format_burden_caption(has_centre: BoolArray, rule: DisclosureRule) -> str:
    """Return the caption of `plot_burden`."""
    caption = (
        "Each cluster's multimorbidity score at the end of each interval, and its size. The score "
        "sums relevances, which differ between intervals, so it can decrease with age."
    )
    if not has_centre.all():
        caption += (
            f" A cluster has no line if 1 to {rule.min_count - 1:,} of its people have complete "
            "follow-up."
        )
    return caption


def plot_burden(
    model: TrajectoryModel,
    has_centre: BoolArray,
    sizes: Sequence[MaskedCount],
    low_confidence_counts: Sequence[MaskedCount | None],
) -> Figure:
    """Plot the score trajectory of each cluster that `has_centre`, beside the cluster sizes."""
    figure = style.create_figure(max(2.8, 0.6 + 0.18 * model.k))
    score_axes, size_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    ages = [0, *model.weights.intervals.bounds]
    for index in np.flatnonzero(has_centre).tolist():
        score_axes.plot(
            ages,
            [0, *model.scores[index]],
            markersize=4,
            linewidth=1.2,
            markevery=slice(1, None),
            label=str(index + 1),
            **style.get_cluster_style(index + 1),
        )
    score_axes.set(xlabel="Age (years)", ylabel="Multimorbidity score", xticks=ages, xlim=(0, None))
    if has_centre.any():
        score_axes.legend(title="Cluster", ncols=1 + model.k // 9, fontsize=7, loc="upper left")
    draw_cluster_sizes(size_axes, sizes, low_confidence_counts, "Cluster")
    return figure


def draw_cluster_sizes(
    axes: Axes,
    sizes: Sequence[MaskedCount],
    low_confidence_counts: Sequence[MaskedCount | None],
    ylabel: str,
) -> None:
    """Draw a bar of each cluster's size, whose low-confidence part is pale."""
    for cluster, (size, count) in enumerate(zip(sizes, low_confidence_counts, strict=True), 1):
        n_low_confidence = count.value if count and count.relation != "<" else 0
        colour = style.get_cluster_style(cluster)["color"]
        axes.barh(cluster, size.plot_value, 0.7, color=colour, alpha=0.35)
        axes.barh(cluster, size.plot_value - n_low_confidence, 0.7, color=colour)
        axes.annotate(
            size.cell_text,
            (size.plot_value, cluster),
            (3, 0),
            textcoords="offset points",
            va="center",
            size=7,
        )
    clusters = np.arange(1, len(sizes) + 1)
    axes.set(xlabel="People", ylabel=ylabel, yticks=clusters, ylim=(len(sizes) + 0.6, 0.4))
    axes.set_xlim(0, 1.25 * max(1, *(size.plot_value for size in sizes)))
    axes.xaxis.set(
        major_formatter=StrMethodFormatter("{x:,.0f}"), major_locator=MaxNLocator(3, integer=True)
    )


def _format_summary(result: FitResult) -> str:
    best = result.guides.sort("silhouette", descending=True, maintain_order=True).row(0, named=True)
    selection = "which was therefore selected"
    if result.provenance.options["k"]:
        selection = f"and k = {result.model.k} was requested"
    elif result.is_at_edge:
        selection += ". That is the largest k tried, so the data do not determine k"
    elif result.model.k == 2:
        selection += ". The silhouette cannot show whether a single cluster would do as well"
    return (
        f"The mean silhouette is largest ({best['silhouette']:.2f}) at k = {best['k']}, "
        f"{selection}. Scores are seldom well separated, so consider the clusters' "
        "interpretability as well when choosing k."
    )


def _format_methods(result: FitResult, control: DisclosureControl) -> str:
    options = result.provenance.options
    weights = result.model.weights
    ages = format_list((f"{age:g}" for age in weights.intervals.bounds), max_items=20)
    bounds = f"ages {ages}" if len(weights.intervals) > 1 else f"age {ages}"
    methods = (
        "Each person's multimorbidity score in an interval was the sum of the relevances of their "
        f"diseases, excluding {format_list(control.mask_names(weights.targets))} (Gezsi et al. "
        f"2024). Among people observed at {bounds}, the changes in "
        f"score between intervals were standardised and partitioned into {result.model.k} clusters "
        f"by k-means with {options['starts']} random initialisations."
    )
    if options["k"] is None:
        methods += (
            " The number of clusters maximised the mean silhouette (Rousseeuw 1987) over 2 to "
            f"{result.guides['k'][-1]}"
        )
        methods += ", and was at the upper limit." if result.is_at_edge else "."
    if "n_sites" in options:
        methods += (
            f" The observations were the means of groups of at least {MIN_GROUP_SIZE} people from "
            f"{options['n_sites']} sites, weighted by group size."
        )
    return methods


def _plot_validity_indices(indices: pl.DataFrame) -> Figure:
    figure = style.create_figure(1.8)
    selected = indices.filter("selected")
    panels = style.add_panels(figure, 4, 4)
    for axes, (name, title) in zip(panels, _INDEX_TITLES.items(), strict=True):
        axes.plot(
            indices["k"],
            indices[name],
            marker="o",
            markersize=3,
            linewidth=1,
            color=style.TEXT_COLOUR,
        )
        style.plot_points(
            axes, selected["k"], selected[name], 6, marker="D", color=style.COLOURS[1]
        )
        axes.set(title=title, xlabel="Clusters")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure
