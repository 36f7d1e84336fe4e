"""The reports of `mr mrclust`, `mr navmix` and `mr gaussian`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat
from multimorb.base.version import __version__
from multimorb.data.effects import PLACEHOLDER_EXPOSURE
from multimorb.mr import MixtureResult
from multimorb.report import style
from multimorb.report.mr import clusters
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.heatmap import get_diverging_scale, plot_heatmap
from multimorb.report.registry import register_page

_MAX_HEATMAP_TRAITS = 30
_MAX_ANNOTATED_CLUSTERS = 12
_LIMITATIONS = {
    "mr mrclust": (
        "MR-Clust assumes that the variants of a cluster have identical causal effects, so "
        "pleiotropy can create additional clusters. With first-order weights, so can sampling "
        "error in the exposure effects."
    ),
    "mr navmix": (
        "NAvMix clusters directions, not causal effects. The effects shown are IVW estimates from "
        "each cluster's variants, and their confidence intervals ignore that the same traits "
        "defined the clusters. To test the clusters, use other traits with `mr followup`."
    ),
    "mr gaussian": (
        "The mixture model ignores the standard errors, so imprecise estimates can form separate "
        "clusters. Each effect is a cluster's mean, without inverse-variance weighting."
    ),
}


@register_page
def build_mixtures_page(result: MixtureResult) -> ReportPage:
    """Return the page with the clusters, and the selection of their number."""
    study = result.study
    tables = clusters.build_tables(result)
    if study.exposure.name == PLACEHOLDER_EXPOSURE:  # There are no causal effects to report.
        means = result.get_main_table().select("cluster", "outcome", "n_variants", mean_z="beta")
        summary = [f"{result.format_summary_line()}."]
        tables = [ReportTable("clusters", "Mean z statistics of each cluster.", means), tables[-1]]
        figures = []
    else:
        summary = [*clusters.iter_summary(result), _LIMITATIONS[result.provenance.command]]
        figures = list(clusters.iter_plots(result))

    models = result.frames["models"]
    best_bic = "lowest" if result.provenance.command == "mr mrclust" else "highest"
    caption = f"Best fit for each number of clusters, k. The {best_bic} BIC is selected."
    tables.insert(1, ReportTable("models", caption, models))
    if "directions" in result.frames:
        caption = "Mean direction of each cluster, a unit vector across the traits."
        if len(study.outcomes) > _MAX_HEATMAP_TRAITS:
            caption += f" The {_MAX_HEATMAP_TRAITS} traits that vary most are shown."
        figures.insert(0, ReportFigure("directions", caption, partial(_plot_directions, result)))
    if len(models) > 1:
        caption = f"BIC by number of clusters. The diamond marks the {best_bic}, which is selected."
        figures.append(ReportFigure("bic", caption, partial(_plot_bic, result)))
    return ReportPage(
        title=f"Clusters of variants for {study.exposure.name}, by {result.method}",
        summary=summary,
        tables=tables,
        figures=figures,
        methods=" ".join(_iter_methods(result)),
        column_formats={"mean_z": ColumnFormat("Mean z")},
    )


def _iter_methods(result: MixtureResult) -> Iterator[str]:
    options = result.provenance.options
    command = result.provenance.command
    study = result.study
    outcomes = format_list((trait.name for trait in study.outcomes), max_items=6)
    opening = (
        f"Using multimorb {__version__}, we clustered "
        f"{format_count(len(result.labels), 'instrument')} for {study.exposure.name} by their"
    )
    noise = " and a uniform noise component" if options.get("noise") else ""
    if command == "mr mrclust":
        yield (
            f"{opening} ratio estimates for {outcomes}, with {options['weights']}-order standard "
            "errors. We used MR-Clust (Foley et al. 2021), a mixture of normal clusters, a null "
            "cluster and a t-distributed junk cluster, fitted by expectation-maximisation from a "
            "deterministic set of initial values."
        )
    elif command == "mr navmix":
        statistics = "ratio estimates" if options["ratios"] else "z statistics"
        yield (
            f"{opening} {statistics} for {outcomes}, scaled to unit length. We used NAvMix (Grant "
            f"et al. 2022), a mixture of von Mises–Fisher clusters{noise}, fitted by "
            "expectation-maximisation from "
            f"{format_count(options['starts'], 'k-means initialisation')}."
        )
    else:
        units = ", in the outcomes' original units" if options["paper"] else ""
        yield (
            f"{opening} ratio estimates for {outcomes}, with a mixture of Gaussian clusters"
            f"{noise}. We compared the covariance families {format_list(options['covariance'])} "
            f"(Scrucca et al. 2016){units}."
        )
    if options.get("k"):
        yield f"The number of clusters was fixed at {result.fit.k}."
    else:
        noun = "non-null cluster" if command == "mr mrclust" else "cluster"
        yield f"The Bayesian information criterion selected {format_count(result.fit.k, noun)}."
    yield "Each variant was assigned to the component with the highest posterior probability."
    if command != "mr navmix":
        yield "Standard errors account for uncertainty in cluster membership (Louis 1982)."
    elif study.exposure.name != PLACEHOLDER_EXPOSURE:
        yield (
            "Cluster-specific effects were estimated from each cluster's variants by the "
            "random-effects inverse-variance weighted method."
        )


def _plot_bic(result: MixtureResult) -> Figure:
    models = result.frames["models"]
    selected = models.filter("selected")
    figure = style.create_figure(2.3, 3.4)
    axes = figure.add_subplot(xlabel="Number of clusters", ylabel="BIC")
    axes.plot(
        models["k"], models["bic"], marker="o", markersize=3, linewidth=1, color=style.TEXT_COLOUR
    )
    style.plot_points(axes, selected["k"], selected["bic"], 6, marker="D", color=style.COLOURS[1])
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    return figure


def _plot_directions(result: MixtureResult) -> Figure:
    """Plot a heat map of the mean directions, for the traits that vary most between clusters."""
    k = result.fit.k
    directions = result.frames["directions"]["direction"].to_numpy().reshape(k, -1).T
    variation = directions.std(axis=1) if k > 1 else abs(directions[:, 0])
    rows = np.sort(np.argsort(-variation, kind="stable")[:_MAX_HEATMAP_TRAITS])
    directions = directions[rows]
    descriptions = result.study.effects.descriptions
    names = [result.study.outcomes[row].name for row in rows]
    row_labels = [style.shorten_label(descriptions.get(name) or name, 44) for name in names]
    column_labels = [str(label) for label in range(1, k + 1)]

    height = max(1.8, 0.8 + 0.2 * len(rows))
    width = min(7, 1.6 + 0.055 * max(map(len, row_labels)) + 0.5 * k)
    figure = style.create_figure(height, width)
    axes = figure.add_subplot(xlabel="Cluster")
    number_format = "z.2f" if k <= _MAX_ANNOTATED_CLUSTERS else ""
    colour_scale = get_diverging_scale(directions)
    mesh = plot_heatmap(axes, directions, row_labels, column_labels, number_format, **colour_scale)
    figure.colorbar(mesh, label="Mean direction", aspect=25)
    return figure
