"""The report of `mr simulate`."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multimorb.base.formatting import format_count, format_list
from multimorb.base.version import __version__
from multimorb.mr import SimulationResult
from multimorb.mr._simulate import CLUSTERING_METHODS, DESIGN_COLUMNS
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page

#: The metrics in the figure, with their axis labels.
_PLOTTED_METRICS = {
    "n_clusters": "Number of clusters",
    "adjusted_rand": "Adjusted Rand index",
    "mae": "Mean absolute error",
    "coverage": "Coverage",
}
_TABULATED_METRICS = (
    *("n_clusters", "rand_kept", "adjusted_rand"),
    *("n_junk", "correct_junk", "mae", "coverage"),
)


@register_page
def build_simulate_page(result: SimulationResult) -> ReportPage:
    """Return the page that compares the clustering methods."""
    summary = result.tables()["summary"]
    means = result.get_main_table()
    best_rows = means.sort("adjusted_rand", descending=True).group_by("k").first().sort("k")
    best_methods = format_list(
        f"{CLUSTERING_METHODS[row['method']].label} where k = {row['k']} "
        f"({row['adjusted_rand']:.2f})"
        for row in best_rows.iter_rows(named=True)
    )
    return ReportPage(
        title="Clustering methods on simulated variants",
        summary=[
            f"{result.format_summary_line()}. The adjusted Rand index is highest for "
            f"{best_methods}.",
            "The data follow the MR-AHC model, which favours that method. MR-Clust analyses only "
            "the first outcome, so it cannot separate clusters that differ only in another.",
        ],
        tables=[
            ReportTable(
                "summary", "Means over the designs with each true number of clusters.", means
            ),
            ReportTable(
                "summary",
                "Means in each design.",
                summary.select(*DESIGN_COLUMNS, "method", *_TABULATED_METRICS),
            ),
        ],
        figures=[
            ReportFigure(
                "measures",
                "Each method's mean performance in each design. Dashed lines mark the true number "
                "of clusters and the nominal coverage of 95%.",
                partial(_plot_metrics, summary),
            )
        ],
        methods=(
            f"Using multimorb {__version__}, we simulated 100 variants, 10 of them junk, with a "
            "mean F statistic of about 60, in a reconstruction of the designs of Liang et al. "
            "2025. The comparison methods were a Gaussian mixture (Scrucca et al. 2016), NAvMix "
            "(Grant et al. 2022) and MR-Clust (Foley et al. 2021), as implemented in multimorb."
        ),
    )


def _plot_metrics(summary: pl.DataFrame) -> Figure:
    """Plot a panel for each true number of clusters and each metric, with a row for each method."""
    methods, cluster_counts, outcome_counts, correlations = (
        summary[column].unique(maintain_order=True).to_list()
        for column in ("method", "k", "n_outcomes", "rho")
    )
    figure = style.create_figure(0.5 + len(cluster_counts) * (0.75 + 0.24 * len(methods)))
    grid = figure.subplots(len(cluster_counts), len(_PLOTTED_METRICS), sharey=True, squeeze=False)
    designs = list(product(outcome_counts, correlations))
    for k, panel_row in zip(cluster_counts, grid, strict=True):
        targets = {"n_clusters": k, "coverage": 0.95}
        for axes, (metric, axis_label) in zip(panel_row, _PLOTTED_METRICS.items(), strict=True):
            for index, (n_outcomes, rho) in enumerate(designs):
                values = summary.filter(k=k, n_outcomes=n_outcomes, rho=rho)[metric]
                y = np.arange(len(methods)) + 0.6 * ((index + 0.5) / len(designs) - 0.5)
                marker_style = style.get_cluster_style(1 + correlations.index(rho))
                if n_outcomes == 3:
                    marker_style.update(markerfacecolor="white", markeredgewidth=0.7)
                label = f"{n_outcomes} outcomes, ρ = {rho:g}"
                style.plot_points(axes, values, y, 3.5, label=label, **marker_style)
            if metric in targets:
                axes.axvline(
                    targets[metric], color=style.GREY, linewidth=0.8, linestyle="--", zorder=0
                )
            axes.set_xlabel(axis_label)
            _format_method_axis(axes, methods)
        panel_row[0].set_title(format_count(k, "true cluster"))
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(3, len(correlations)))
    return figure


def _format_method_axis(axes: Axes, methods: Sequence[str]) -> None:
    """Label the y axis with the `methods`, and draw a separator between their rows."""
    separators = np.arange(1, len(methods)) - 0.5
    axes.hlines(separators, 0, 1, "#E5E5E5", linewidth=0.5, transform=axes.get_yaxis_transform())
    axes.set_ylim(len(methods) - 0.5, -0.5)
    axes.set_yticks(range(len(methods)), [CLUSTERING_METHODS[name].label for name in methods])
    axes.tick_params("y", length=0)
