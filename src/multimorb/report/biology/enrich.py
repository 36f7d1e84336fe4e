"""The report of `biology enrich`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from multimorb.base.arrays import FloatArray
from multimorb.base.formatting import format_list
from multimorb.base.version import __version__
from multimorb.biology import EnrichResult
from multimorb.biology._enrich.analysis import GSEA, ORA
from multimorb.biology._enrich.ora import N_RANDOM_QUERIES
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page

_TEST_LABELS = {ORA: "Over-representation analysis", GSEA: "GSEA"}
_EFFECT_LABELS = {ORA: "Fold enrichment", GSEA: "|Normalised enrichment score|"}
_ADJUSTMENT_DESCRIPTIONS = {
    "holm": "by Holm's method (Holm 1979)",
    "bh": "by the Benjamini–Hochberg procedure (Benjamini and Hochberg 1995)",
    "simulated": (
        f"using the minimum p-values of {N_RANDOM_QUERIES:,} random queries for "
        "over-representation, and Holm's method (Holm 1979) for GSEA"
    ),
}
_MAX_TABLE_ROWS = 40
_MAX_LISTED_GENES = 6
_MAX_PLOTTED_CLUSTERS = 12
_MAX_PLOTTED_SETS = 30
_MAX_SINGLE_CLUSTER_SETS = 20


@register_page
def build_enrich_page(result: EnrichResult) -> ReportPage:
    """Build the report of the enrichment tests."""
    options = result.provenance.options
    results = {test: table for test, table in result.tables().items() if test in _TEST_LABELS}
    redundant_columns = ["collection"] if len(options["sets"]) == 1 else []
    summary = [
        f"{result.format_summary_line()}, at an adjusted p-value below {options['alpha']:g}."
    ]
    tables = [
        ReportTable(
            test,
            f"{_TEST_LABELS[test]}: gene sets with the smallest p-values.",
            _abbreviate_genes(_select_top_sets(table, _MAX_TABLE_ROWS)).drop(redundant_columns),
        )
        for test, table in results.items()
    ]
    if result.counts["cluster"].n_unique() > 1:
        caption = "Gene sets that are significant in exactly one cluster."
        tables.append(ReportTable("unique", caption, result.unique.drop(redundant_columns)))
        summary.append(
            "A set that is significant in only one cluster does not necessarily differ "
            "significantly between clusters."
        )
    if options["paper"]:
        summary.append(
            "Genes were treated as independent. If they come from a GWAS, a single locus can make "
            "a set significant."
        )
    tables.append(ReportTable("counts", "Numbers of genes and of tested sets.", result.counts))
    return ReportPage(
        title="Gene set enrichment",
        summary=summary,
        tables=tables,
        figures=[_build_figure(result, test) for test in results],
        methods=_format_methods(options, list(results)),
    )


def _format_methods(options: Mapping[str, Any], tests: list[str]) -> str:
    collections = format_list(f"“{name}”" for name in options["sets"])
    sentences = [
        f"We tested the gene sets of {collections} that contained {options['min_size']:,} to "
        f"{options['max_size']:,} background genes."
    ]
    if ORA in tests and options["paper"]:
        sentences.append("Over-representation was assessed with the hypergeometric test.")
    elif ORA in tests:
        sentences.append(
            f"For over-representation analysis, query genes within {options['locus_kb']:,g} kb of "
            "each other were merged into loci, and each locus was counted once per set. The count "
            "was compared with its null distribution over runs of background genes with the same "
            "spacing and similar total length, and at least two loci were required."
        )
    if GSEA in tests:
        sentences.append(
            "Preranked gene set enrichment analysis (GSEA) used the weighted running-sum statistic "
            "(Subramanian et al. 2005), with small p-values estimated by multilevel splitting "
            "(Korotkevich et al. 2021)."
        )
        if not options["paper"]:
            sentences.append(
                "Each set was pruned to one gene per locus, and ranking statistics derived from "
                "p-values were adjusted for gene length."
            )
    sentences += [
        "P-values were adjusted within each cluster and collection "
        f"{_ADJUSTMENT_DESCRIPTIONS[options['adjust']]}.",
        f"Analyses were performed with multimorb {__version__}.",
    ]
    return " ".join(sentences)


def _select_top_sets(table: pl.DataFrame, max_rows: int) -> pl.DataFrame:
    """Return each cluster's sets with the smallest p-values, dividing `max_rows` equally."""
    rows_per_cluster = max(2, max_rows // table["cluster"].n_unique())
    rank = pl.col("p").rank("ordinal").over("cluster")
    return table.filter(pl.col("p") < 1, rank <= rows_per_cluster)


def _abbreviate_genes(table: pl.DataFrame) -> pl.DataFrame:
    """Shorten the `genes` column to its first few symbols."""
    symbols = pl.col("genes").str.split(";")
    listed = symbols.list.head(_MAX_LISTED_GENES).list.join(", ")
    is_truncated = symbols.list.len() > _MAX_LISTED_GENES
    return table.with_columns(genes=pl.when(is_truncated).then(listed + ", …").otherwise(listed))


def _build_figure(result: EnrichResult, test: str) -> ReportFigure:
    table = result.both.filter(test=test)
    caption = (
        f"{_TEST_LABELS[test]} of the gene sets with the smallest p-values. Filled markers have an "
        f"adjusted p-value below {result.provenance.options['alpha']:g}."
    )
    if (table["effect"] < 0).any():
        caption += " Triangles mark negative enrichment scores."
    return ReportFigure(test, caption, partial(_plot_enrichment, table, _EFFECT_LABELS[test]))


def _plot_enrichment(table: pl.DataFrame, effect_label: str) -> Figure:
    """Draw a dot plot with one row per set, and marker areas that show the effect.

    With one cluster, x is -log10 p. With several, x is the cluster and colour is -log10 p.
    """
    clusters = table["cluster"].unique(maintain_order=True)[:_MAX_PLOTTED_CLUSTERS].to_list()
    is_single_cluster = len(clusters) == 1
    table = table.filter(pl.col("cluster").is_in(clusters)).with_columns(
        cluster_index=pl.col("cluster").replace_strict(clusters, range(len(clusters))),
        neg_log10_p=-pl.col("p").clip(1e-300).log10(),
    )
    max_sets = _MAX_SINGLE_CLUSTER_SETS if is_single_cluster else _MAX_PLOTTED_SETS
    top_sets = _select_top_sets(table, max_sets)
    if not len(top_sets):
        top_sets = table.head(5)
    sets = top_sets.sort("cluster_index", "p", "set")["collection", "set"].unique(
        maintain_order=True
    )
    points = table.join(sets.with_row_index("row"), ["collection", "set"])
    points = points.filter(pl.col("effect").abs() > 0)
    max_effect = points["effect"].abs().to_numpy().max(initial=1)
    max_neg_log10_p = max(points["neg_log10_p"].to_numpy().max(initial=0), 3)

    width = style.PAGE_WIDTH
    if not is_single_cluster:
        width = min(width, 4.6 + 0.35 * len(clusters))
    figure = style.create_figure(max(2.4, 1.25 + 0.19 * len(sets)), width)
    axes = figure.add_subplot()
    set_labels = [style.shorten_label(name.replace("_", " "), 62) for name in sets["set"]]
    colour_scale = None if is_single_cluster else style.build_colour_scale(0, max_neg_log10_p)
    _draw_markers(axes, points, max_effect, colour_scale)
    axes.set_yticks(range(len(sets)), set_labels, fontsize=7)
    axes.set_ylim(len(sets) - 0.4, -0.6)
    axes.grid(axis="y", color="#eeeeee", linewidth=0.6)
    if colour_scale is None:
        x_label = f"−log₁₀ p in {style.shorten_label(clusters[0], 30)}"
        axes.set(xlim=(0, 1.06 * max_neg_log10_p), xlabel=x_label)
    else:
        _label_clusters(axes, clusters)
        shrink = min(1, 10 / len(sets))
        figure.colorbar(colour_scale, ax=axes, label="−log₁₀ p", shrink=shrink, aspect=14)
    _add_size_legend(figure, max_effect, effect_label)
    return figure


def _compute_marker_areas(effects: FloatArray, max_effect: float) -> FloatArray:
    return 6 + 80 * abs(effects) / max_effect


def _draw_markers(
    axes: Axes, points: pl.DataFrame, max_effect: float, colour_scale: ScalarMappable | None
) -> None:
    """Draw `points` by cluster in the colours of `colour_scale` or, without one, by -log10 p."""
    for is_significant in (True, False):
        for marker, has_sign in (("o", pl.col("effect") > 0), ("v", pl.col("effect") < 0)):
            group = points.filter(has_sign, significant=is_significant)
            neg_log10_p = group["neg_log10_p"].to_numpy()
            face_colour: Any = style.COLOURS[0]
            edge_colour = style.COLOURS[0]
            x = neg_log10_p
            if colour_scale is not None:
                face_colour = colour_scale.to_rgba(neg_log10_p)
                edge_colour = "none" if is_significant else style.GREY
                x = group["cluster_index"].to_numpy()
            axes.scatter(
                x,
                group["row"].to_numpy(),
                s=_compute_marker_areas(group["effect"].to_numpy(), max_effect),
                marker=marker,
                facecolors=face_colour if is_significant else "white",
                edgecolors=edge_colour,
                linewidths=0.8,
                clip_on=False,
                zorder=3,
            )


def _label_clusters(axes: Axes, clusters: list[str]) -> None:
    has_long_names = max(map(len, clusters)) > 3
    axes.set_xticks(
        range(len(clusters)),
        [style.shorten_label(name, 20) for name in clusters],
        rotation=45 if has_long_names else 0,
        ha="right" if has_long_names else "center",
        rotation_mode="anchor",
    )
    axes.set(xlim=(-0.6, len(clusters) - 0.4), xlabel="Cluster")


def _add_size_legend(figure: Figure, max_effect: float, title: str) -> None:
    """Add a legend of marker sizes at up to three round values of the effect."""
    effects = sorted({float(f"{max_effect * fraction:.1g}") for fraction in (0.2, 0.5, 0.9)})
    handles = [
        Line2D([], [], ls="", marker="o", color=style.GREY, mew=0, ms=np.sqrt(area))
        for area in _compute_marker_areas(np.array(effects), max_effect)
    ]
    labels = [f"{effect:g}" for effect in effects]
    figure.legend(
        handles, labels, title=title, loc="outside upper right", ncols=3, handletextpad=0.1
    )
