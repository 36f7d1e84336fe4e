"""The section of a report on the bootstrap stability of variant clusters."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from multimorb.base.formatting import format_count, format_list
from multimorb.mr._ahc.fit import MAX_THRESHOLD_FACTOR
from multimorb.mr._pwc.stability import MAX_K_DEVIATION, MAX_PENALTY_FACTOR
from multimorb.mr.stability import (
    STABILITY_COLUMN_FORMATS,
    ClusterStability,
)
from multimorb.numerics.cluster_metrics import MAX_DISSOLVED_JACCARD, MIN_STABLE_JACCARD
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable

#: How each tuning parameter varies between resamples, for the methods paragraph.
_SETTING_DESCRIPTIONS = {
    "threshold": (
        "the threshold of the Q test varied at random by up to a factor of "
        f"{MAX_THRESHOLD_FACTOR:g}"
    ),
    "penalty": (
        "the penalty on the number of clusters varied at random by up to a factor of "
        f"{MAX_PENALTY_FACTOR:g}, and that number within {MAX_K_DEVIATION} of that reported"
    ),
}


def add_stability_section(page: ReportPage, stability: ClusterStability | None) -> ReportPage:
    """Return `page` with the summary, tables, figure and methods of `stability`, if any."""
    if stability is None:
        return page
    setting_name = stability.thresholds.columns[0]
    tables = [
        ReportTable(
            "stability",
            "Each cluster's stability: its mean Jaccard index with the most similar cluster of a "
            f"resample. A cluster is recovered at an index of at least {MIN_STABLE_JACCARD:g}, and "
            f"dissolved at no more than {MAX_DISSOLVED_JACCARD:g}.",
            stability.cluster_table,
        ),
        ReportTable(
            "thresholds",
            f"Clusterings at other values of the {setting_name}, and their agreement with the "
            "reported clusters.",
            stability.thresholds,
        ),
    ]
    figure = ReportFigure(
        "stability",
        "Top: the proportion of resamples in which two variants are in the same cluster. Bottom: "
        "the proportion in which each variant remains in its cluster, or in junk (J).",
        partial(_plot_coclustering, stability),
    )
    methods = (
        "Cluster stability was assessed by a parametric bootstrap with "
        f"{len(stability.resampled_labels):,} resamples. Every effect was drawn from a normal "
        "distribution centred on its estimate, and the clustering was repeated with "
        f"{_SETTING_DESCRIPTIONS[setting_name]}. Clusters were matched by the Jaccard index "
        "(Hennig 2007)."
    )
    return replace(
        page,
        summary=[*page.summary, _summarise_stability(stability)],
        tables=[*page.tables, *tables],
        figures=[*page.figures, figure],
        methods=f"{page.methods} {methods}",
        column_formats={**STABILITY_COLUMN_FORMATS, **page.column_formats},
    )


def _summarise_stability(stability: ClusterStability) -> str:
    table = stability.cluster_table
    jaccard = table["stability"]
    masks = {
        "stable": jaccard >= MIN_STABLE_JACCARD,
        "uncertain": jaccard.is_between(MAX_DISSOLVED_JACCARD, MIN_STABLE_JACCARD, closed="none"),
        "not stable": jaccard <= MAX_DISSOLVED_JACCARD,
    }
    clauses = []
    for status, mask in masks.items():
        labels = table["cluster"].filter(mask)
        if len(labels) == 1:
            clauses.append(f"cluster {labels[0]} is {status}")
        elif len(labels) > 1:
            clauses.append(f"clusters {format_list(labels, max_items=20)} are {status}")

    cluster_counts = stability.resampled_labels.max(axis=1)
    text = (
        f"Of {format_count(len(cluster_counts), 'bootstrap resample')}, "
        f"{(cluster_counts == len(table)).mean():.0%} gave the same number of clusters"
    )
    if clauses:
        text += f": {'; '.join(clauses)}"
    return (
        f"{text}. A resample has twice the sampling variance, so this approximates replication in "
        "a study of half the size."
    )


def _plot_coclustering(stability: ClusterStability) -> Figure:
    """Plot the co-clustering matrix above each variant's stability."""
    rows, proportions = stability.coclustering
    labels = stability.labels[rows]
    n_variants = len(rows)
    figure = style.create_figure(5.6, 5.4)
    grid = figure.add_gridspec(2, 2, height_ratios=[5, 1], width_ratios=[30, 1])
    matrix_axes = figure.add_subplot(grid[0, 0], ylabel="Variants, by cluster")
    bar_axes = figure.add_subplot(grid[1, 0], sharex=matrix_axes)
    extent = (0, n_variants, n_variants, 0)
    image = matrix_axes.imshow(
        proportions, "Blues", vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none"
    )
    figure.colorbar(image, figure.add_subplot(grid[0, 1]), label="Co-clustering proportion")

    boundaries = np.append(np.flatnonzero(np.diff(labels, prepend=-1)), n_variants)
    for start, stop in pairwise(boundaries):
        outline_x = [start, stop, stop, start, start]
        outline_y = [start, start, stop, stop, start]
        matrix_axes.plot(
            outline_x, outline_y, color=style.TEXT_COLOUR, linewidth=0.6, clip_on=False
        )
        bar_axes.stairs(
            stability.variant_stability[rows[start:stop]],
            np.arange(start, stop + 1),
            fill=True,
            color=style.get_cluster_style(labels[start])["color"],
        )

    fits_tick_label = np.diff(boundaries) >= n_variants / 60
    ticks = ((boundaries[1:] + boundaries[:-1]) / 2)[fits_tick_label]
    tick_labels = [str(label or "J") for label in labels[boundaries[:-1]][fits_tick_label]]
    matrix_axes.set_yticks(ticks, tick_labels)
    matrix_axes.tick_params(length=0, labelbottom=False)
    matrix_axes.spines[:].set_visible(False)
    bar_axes.set(
        xlabel="Variants, by cluster", ylabel="Stability", ylim=(0, 1), xlim=(0, n_variants)
    )
    bar_axes.set_xticks(ticks, tick_labels)
    return figure
