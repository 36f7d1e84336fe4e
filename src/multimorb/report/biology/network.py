"""The report of `biology network`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.sparse.csgraph import shortest_path

from multimorb.base.arrays import FloatArray
from multimorb.base.formatting import format_count, format_p_statement
from multimorb.base.version import __version__
from multimorb.biology import NetworkResult
from multimorb.biology._network.modules import MIN_MODULE_SIZE
from multimorb.biology._network.random_walk import MIN_BIN_SIZE
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page

_MAX_PLOTTED_MODULES = 60
#: The number of modules that are plotted if none is significant.
_N_FALLBACK_MODULES = 4
_MAX_PLOTTED_NODES = 60
_MAX_PLOTTED_CURVES = 8
_N_MAJORISATION_STEPS = 200
_N_REPULSION_STEPS = 100
_KNEE_DESCRIPTIONS = {
    "first": "the first knee of the ranked scores (Satopää et al. 2011)",
    "last": "the last knee of the ranked scores (Satopää et al. 2011)",
    "chord": "the point of the ranked score curve farthest from its chord",
}


@register_page
def build_network_page(result: NetworkResult) -> ReportPage:
    """Build the report of the network modules."""
    options = result.provenance.options
    summary = [f"{result.format_summary_line()}."]
    if options["against"]:
        summary.append(
            "A module is shared if the second trait's genes lie in or near it. This does not imply "
            "that the two traits share causal variants."
        )
    top_genes = pl.col("genes").str.split(";").list.head(8).list.join(", ")
    seed_counts = (
        result.seeds.group_by("role", "cluster", "fate", maintain_order=True)
        .agg(n_genes=pl.len())
        .sort("role", descending=True, maintain_order=True)
    )
    score_curves = ReportFigure(
        "knee",
        "Stationary probability of each gene in the random walk, by rank. A marker shows the last "
        "retained gene.",
        partial(_plot_score_curves, result),
    )
    return ReportPage(
        title="Network modules",
        summary=summary,
        tables=[
            ReportTable(
                "modules",
                "Modules, each with its top-scoring genes.",
                result.modules.with_columns(genes=top_genes),
            ),
            ReportTable("clusters", "Numbers of seed genes and of modules.", result.clusters),
            ReportTable("seeds", "Query genes that were used as seeds, or excluded.", seed_counts),
        ],
        figures=[score_curves, *_build_module_figures(result)],
        methods=_format_methods(options),
    )


def _format_methods(options: Mapping[str, Any]) -> str:
    if options["keep"]:
        retained = f"The {options['keep']:,} top-scoring genes were retained."
    else:
        retained = f"Genes were retained up to {_KNEE_DESCRIPTIONS[options['knee']]}."
    sentences = [
        "Following Gezsi et al. 2024, each cluster's genes were propagated through the network "
        f"“{options['network']}” ({options['n_nodes']:,} genes and {options['n_links']:,} "
        f"unweighted edges) by a random walk with restart probability {options['restart']:g}.",
        retained,
        "Each connected component of their subgraph was divided into modules by spectral "
        "clustering, with the number of modules chosen by the largest eigengap, and modules of "
        f"fewer than {MIN_MODULE_SIZE} genes were discarded.",
    ]
    if options["against"]:
        pruning = ""
        if options["locus_kb"] is not None:
            pruning = f", with one seed per locus (genes up to {options['locus_kb']:,g} kb apart)"
        sentences += [
            "Each module was scored by its total stationary probability in a random walk seeded "
            f"with the genes of {options['against']}{pruning}.",
            f"P-values were obtained from {options['permutations']:,} permutations of the seeds "
            f"within degree bins of at least {MIN_BIN_SIZE} genes, and were adjusted for each "
            "cluster's number of modules by Holm's method (Holm 1979).",
        ]
    sentences.append(f"Analyses were performed with multimorb {__version__}.")
    return " ".join(sentences)


def _format_cluster(cluster: str) -> str:
    return f"cluster {cluster}" if cluster.isdigit() else cluster


def _build_module_figures(result: NetworkResult) -> list[ReportFigure]:
    """Return a figure for each significant module or, if there is none, for the first few."""
    second_trait = result.provenance.options["against"]
    modules = result.significant.sort("p", maintain_order=True).head(_MAX_PLOTTED_MODULES)
    colour_trait = second_trait
    if not len(modules):
        modules = result.modules.head(_N_FALLBACK_MODULES)
        colour_trait = None

    figures = []
    for number, module in enumerate(modules.iter_rows(named=True), 1):
        caption = (
            f"Module {module['module']} of {_format_cluster(module['cluster'])}, with "
            f"{format_count(module['n_genes'], 'gene')}."
        )
        if module["n_genes"] > _MAX_PLOTTED_NODES:
            caption += f" The top {_MAX_PLOTTED_NODES} are shown."
        caption += (
            " Colour shows the stationary probability in the random walk from "
            f"{colour_trait or 'the seed genes'}."
        )
        if second_trait:
            caption += f" Holm-adjusted {format_p_statement(module['p_holm'])}."
        plot = partial(_plot_module, result, module["cluster"], module["module"], colour_trait)
        figures.append(ReportFigure(f"module_{number}", caption, plot))
    return figures


def _plot_score_curves(result: NetworkResult) -> Figure:
    """Plot each cluster's scores against their rank, and mark the last retained gene."""
    figure = style.create_figure(2.8, 4.8)
    axes = figure.add_subplot()
    clusters = result.clusters.filter(pl.col("n_seeds") > 0).head(_MAX_PLOTTED_CURVES)
    max_rank = max(4 * clusters["n_kept"].to_numpy().max(), 50)
    for number, (cluster, n_retained) in enumerate(clusters["cluster", "n_kept"].iter_rows(), 1):
        scores = result.scores.filter(cluster=cluster)["score"].head(max_rank).to_numpy()
        axes.plot(
            np.arange(1, len(scores) + 1),
            100 * scores,
            linewidth=1,
            markersize=5,
            markevery=[n_retained - 1] if n_retained else [],
            label=f"{style.shorten_label(_format_cluster(cluster), 24)} ({n_retained:,} retained)",
            **style.get_cluster_style(number),
        )
    axes.set(xlabel="Rank", ylabel="Stationary probability (%)", xlim=(0, None), ylim=(0, None))
    axes.legend()
    return figure


def _plot_module(
    result: NetworkResult, cluster: str, module: int, colour_trait: str | None
) -> Figure:
    """Draw a module's subgraph, coloured by the walk from `colour_trait` or from its own seeds."""
    genes = result.genes.filter(cluster=cluster, module=module).head(_MAX_PLOTTED_NODES)
    adjacency = _build_adjacency(genes["gene"], result.links.filter(cluster=cluster, module=module))
    positions = _compute_layout(adjacency)
    size = float(np.clip(0.95 * np.sqrt(len(genes)), 3, 6))
    figure = style.create_figure(size + 0.3, size + 1)
    axes = figure.add_subplot()

    sources, targets = np.nonzero(np.triu(adjacency))
    style.plot_segments(
        axes,
        list(positions[sources].T),
        list(positions[targets].T),
        color="#b8b8b8",
        linewidth=0.7 if len(sources) < 100 else 0.3,
        zorder=1,
    )
    percentages = 100 * genes["against_score" if colour_trait else "score"].to_numpy()
    colour_scale = style.build_colour_scale(0, percentages.max())
    _draw_nodes(axes, genes, positions, percentages, colour_scale)
    axes.margins(0.09)
    axes.set_axis_off()
    axes.set_title(f"Module {module} of {style.shorten_label(_format_cluster(cluster), 30)}")

    colour_label = "Stationary probability (%)"
    if colour_trait:
        colour_label += f"\nfrom {style.shorten_label(colour_trait, 20)}"
    figure.colorbar(colour_scale, ax=axes, label=colour_label, shrink=2.2 / size, aspect=18)
    handles = [
        Line2D([], [], ls="", marker=marker, mfc="white", mec=style.TEXT_COLOUR, mew=0.5)
        for marker in ("s", "o")
    ]
    figure.legend(handles, ["Seed gene", "Other gene"], loc="outside lower center", ncols=2)
    return figure


def _draw_nodes(
    axes: Axes,
    genes: pl.DataFrame,
    positions: FloatArray,
    values: FloatArray,
    colour_scale: ScalarMappable,
) -> None:
    """Draw and label `genes`: seeds as squares, and the others as circles."""
    is_seed = genes["is_seed"].to_numpy()
    for marker, mask in (("s", is_seed), ("o", ~is_seed)):
        axes.scatter(
            positions[mask, 0],
            positions[mask, 1],
            s=60,
            c=colour_scale.to_rgba(values[mask]),
            marker=marker,
            edgecolors=style.TEXT_COLOUR,
            linewidths=0.5,
            zorder=2,
            clip_on=False,
        )
    for symbol, position in zip(genes["symbol"], positions, strict=True):
        axes.annotate(
            style.shorten_label(symbol, 16),
            xy=position,
            xytext=(0, 6),
            textcoords="offset points",
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
            **style.GENE_LABEL_STYLE,
        )


def _build_adjacency(genes: pl.Series, edges: pl.DataFrame) -> FloatArray:
    """Return the dense adjacency matrix of the `edges` among `genes`."""
    indices = {gene: index for index, gene in enumerate(genes)}
    adjacency = np.zeros((len(genes), len(genes)))
    for first, second in edges["first", "second"].iter_rows():
        if first in indices and second in indices:
            adjacency[indices[first], indices[second]] = 1
            adjacency[indices[second], indices[first]] = 1
    return adjacency


def _compute_layout(adjacency: FloatArray) -> FloatArray:
    """Return (nodes, 2) positions in the unit square, whose distances follow the shortest paths.

    Classical multidimensional scaling gives the start, stress majorisation refines it, and a final
    repulsion separates overlapping nodes.
    """
    n_nodes = len(adjacency)
    path_lengths = shortest_path(adjacency, unweighted=True)
    path_lengths[np.isinf(path_lengths)] = path_lengths[np.isfinite(path_lengths)].max() + 1
    centred = path_lengths**2 - (path_lengths**2).mean(axis=0)
    positions = np.linalg.eigh(centred.mean(axis=1, keepdims=True) - centred).eigenvectors[:, -2:]
    positions = positions + np.random.default_rng(0).normal(0, 0.01, positions.shape)

    weights = 1 / (path_lengths + np.diag(np.full(n_nodes, np.inf))) ** 2
    for _ in range(_N_MAJORISATION_STEPS):
        offsets = positions[:, None] - positions
        distances = np.linalg.norm(offsets, axis=2) + 1e-9
        targets = positions + offsets * (path_lengths / distances)[..., None]
        update = np.einsum("ij,ijk->ik", weights, targets) / weights.sum(axis=1)[:, None]
        positions = (positions + update) / 2

    extents = np.ptp(positions, axis=0).clip(0.3 * np.ptp(positions))
    positions = (positions - positions.min(axis=0)) / extents
    min_distance = 0.8 / np.sqrt(n_nodes)
    for _ in range(_N_REPULSION_STEPS):
        offsets = positions[:, None] - positions
        distances = np.linalg.norm(offsets, axis=2) + 1e-9
        repulsion = np.maximum(min_distance - distances, 0) / distances
        positions = (positions + 0.25 * np.einsum("ij,ijk->ik", repulsion, offsets)).clip(0, 1)
    return positions
