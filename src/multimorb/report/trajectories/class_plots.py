"""Plots of a latent class model. Their inputs have already passed disclosure control."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.disclosure import MaskedCount
from multimorb.report import style
from multimorb.report.plots import heatmap
from multimorb.report.trajectories.fit import draw_cluster_sizes

#: A plot with a row for each disease has at most this many.
MAX_DISEASES = 40
_MAX_ANNOTATED_CLASSES = 12
#: A disease is listed under the class with its largest hazard ratio if that is at least this.
_MIN_GROUPED_RATIO = 1.25


def plot_selection(models: pl.DataFrame) -> Figure:
    """Plot the held-out `gain` and its paired `se` against `k`, marking the `selected` row."""
    figure = style.create_figure(2.5, 4.2)
    axes = figure.add_subplot(xlabel="Classes", ylabel="Held-out gain (nats per person)")
    axes.errorbar(
        models["k"],
        models["gain"],
        models["se"],
        marker="o",
        markersize=3,
        linewidth=1,
        color=style.TEXT_COLOUR,
    )
    selected = models.filter("selected")
    style.plot_points(
        axes, selected["k"], selected["gain"], 6, marker="D", color=style.COLOURS[1], zorder=3
    )
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    return figure


def plot_class_hazards(hazards: pl.DataFrame, targets: Sequence[str]) -> Figure:
    """Plot the `hr` of each `disease` and `cluster`, for `targets` and the largest ratios.

    `hazards` also has each disease's `name`, is sorted by `cluster` within a disease, and has null
    for a suppressed ratio.
    """
    log_hr = pl.col("hr").log()
    ranked = (
        hazards.group_by("disease", maintain_order=True)
        .agg(
            pl.col("name").first(),
            log_hr=log_hr,
            peak=pl.when(log_hr.max() >= np.log(_MIN_GROUPED_RATIO)).then(log_hr.arg_max()),
            largest=log_hr.max(),
            is_target=pl.col("disease").first().is_in(targets),
        )
        .drop_nulls("largest")
        .sort("is_target", "largest", descending=True, maintain_order=True)
    )
    # Rank within each class, so that one class with large ratios cannot fill the plot.
    rank = pl.int_range(pl.len()).over("peak")
    rows = (
        ranked.sort(~pl.col("is_target"), pl.col("peak").is_null(), rank, maintain_order=True)
        .head(MAX_DISEASES)
        .sort(
            ~pl.col("is_target"), "peak", -pl.col("largest"), nulls_last=True, maintain_order=True
        )
    )
    values = np.array(rows["log_hr"].to_list(), float)
    n_classes = values.shape[1]
    annotations = [[_format_ratio(ratio) for ratio in row] for row in np.exp(values)]
    figure = style.create_figure(
        max(1.8, 0.9 + heatmap.ROW_HEIGHT * len(rows)), min(style.PAGE_WIDTH, 3.9 + 0.4 * n_classes)
    )
    axes = figure.add_subplot(xlabel="Class", facecolor=heatmap.MISSING_COLOUR)
    mesh = heatmap.plot_heatmap(
        axes,
        values,
        row_labels=heatmap.format_disease_labels(rows["disease"].to_list(), rows["name"].to_list()),
        column_labels=[str(index + 1) for index in range(n_classes)],
        annotations=annotations if n_classes <= _MAX_ANNOTATED_CLASSES else None,
        **heatmap.get_diverging_scale(values, min_limit=np.log(2)),
    )
    colour_bar = figure.colorbar(mesh, label="Hazard ratio", shrink=0.7, aspect=30)
    limit = int(mesh.get_clim()[1] / np.log(2) + 1e-9)
    ratios = 2.0 ** np.arange(-limit, limit + 1)[:: 1 + limit // 5]
    colour_bar.set_ticks(np.log(ratios).tolist(), labels=[f"{ratio:.3g}" for ratio in ratios])
    return figure


def _format_ratio(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 0.95 else 2}f}"


def plot_loadings(loadings: pl.DataFrame) -> Figure:
    """Plot the largest values of `loading`, labelled by `disease` and `name`, as hazard ratios."""
    rows = loadings.sort("loading", descending=True, maintain_order=True).head(MAX_DISEASES)
    figure = style.create_figure(0.8 + 0.14 * len(rows), 5.6)
    axes = figure.add_subplot(xlabel="Hazard ratio per SD of frailty")
    positions = np.arange(len(rows))
    values = rows["loading"].to_numpy()
    style.plot_segments(axes, (0, positions), (values, positions), color=style.GREY, linewidth=0.6)
    style.plot_points(axes, values, positions, 4, color=style.COLOURS[0])
    style.draw_zero_line(axes, "x")
    labels = heatmap.format_disease_labels(rows["disease"].to_list(), rows["name"].to_list())
    axes.set_yticks(positions, labels, fontsize=7)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    # The axis always reaches a ratio of 1.5, so that negligible loadings do not look large.
    axes.set_xlim(min(0, values.min()) - 0.04, max(np.log(1.5), values.max()) + 0.04)
    axes.tick_params(axis="y", length=0)
    style.format_odds_ratio_axis(axes)
    return figure


def plot_age_profiles(
    profiles: pl.DataFrame,
    sizes: Sequence[MaskedCount],
    low_confidence_counts: Sequence[MaskedCount | None],
) -> Figure:
    """Plot each `cluster`'s `rate` of diagnoses by band of age and, if several, their sizes."""
    if len(sizes) == 1:
        figure = style.create_figure(2.5, 4.2)
        rate_axes = figure.add_subplot()
    else:
        figure = style.create_figure(max(2.8, 0.6 + 0.18 * len(sizes)))
        rate_axes, size_axes = figure.subplots(1, 2, width_ratios=[3, 2])
        draw_cluster_sizes(size_axes, sizes, low_confidence_counts, "Class")
    for (cluster,), profile in profiles.group_by("cluster", maintain_order=True):
        if profile["rate"].is_not_null().any():
            rate_axes.plot(
                (profile["age_from"] + profile["age_to"]) / 2,
                100 * profile["rate"].to_numpy(),
                markersize=4,
                linewidth=1.2,
                label=str(cluster),
                **style.get_cluster_style(cluster),
            )
    rate_axes.set(xlabel="Age (years)", ylabel="New diagnoses per 100 person-years", ylim=(0, None))
    if rate_axes.lines and len(sizes) > 1:
        rate_axes.legend(title="Class", ncols=1 + len(sizes) // 9, fontsize=7, loc="upper left")
    return figure


def plot_certainty(mean_probabilities: FloatArray, counts: IntArray, edges: FloatArray) -> Figure:
    """Plot the members' mean probabilities, and the histogram of each person's largest one."""
    n_classes = len(mean_probabilities)
    figure = style.create_figure(max(2.5, 0.8 + heatmap.ROW_HEIGHT * n_classes))
    matrix_axes, histogram_axes = figure.subplots(1, 2)
    labels = [str(index + 1) for index in range(n_classes)]
    heatmap.plot_heatmap(
        matrix_axes,
        mean_probabilities,
        row_labels=labels,
        column_labels=labels,
        number_format=".2f" if n_classes <= _MAX_ANNOTATED_CLASSES else "",
        cmap="Blues",
        vmin=0,
        vmax=1,
    )
    matrix_axes.set(
        xlabel="Mean probability of class",
        ylabel="Assigned class",
        facecolor=heatmap.MISSING_COLOUR,
    )
    histogram_axes.stairs(counts, edges, fill=True, color=style.COLOURS[0])
    histogram_axes.set(xlabel="Probability of the assigned class", ylabel="People", xlim=(0, 1))
    histogram_axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure
