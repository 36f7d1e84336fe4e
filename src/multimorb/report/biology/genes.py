"""The report of `biology genes`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multimorb.base.formatting import format_list
from multimorb.base.version import __version__
from multimorb.biology import GenesResult
from multimorb.biology._genes.analysis import ALPHA
from multimorb.report import style
from multimorb.report.biology.windows import format_window
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.manhattan import ManhattanStack, compute_chromosome_spans
from multimorb.report.registry import register_page

_TRAITS_PER_FIGURE = 6
_MAX_LABELS = 12
_MAX_LABEL_CANDIDATES = 500
_POINTS_PER_INCH = 72


class _LabelBox(NamedTuple):
    """The position and extent of a gene's label, in typographic points."""

    centre: float
    half_width: float
    y: float

    def has_overlap(self, other: "_LabelBox") -> bool:
        is_close = abs(self.centre - other.centre) <= self.half_width + other.half_width
        return is_close and abs(self.y - other.y) <= 8


@register_page
def build_genes_page(result: GenesResult) -> ReportPage:
    """Build the report of the gene-based tests."""
    top_genes = result.get_top_genes(max(5, 40 // len(result.traits)))
    return ReportPage(
        title=f"Gene-based tests of {format_list(result.traits['trait'], max_items=3)}",
        summary=[
            f"{result.format_summary_line()}.",
            "Neighbouring genes share variants and are in LD, so one association signal often "
            "makes several genes significant.",
        ],
        tables=[
            ReportTable("genes", "Genes with the smallest p-values.", top_genes),
            ReportTable("traits", "Numbers of tested and of significant genes.", result.traits),
            ReportTable("counts", "Included and excluded genes and variants.", result.counts),
        ],
        figures=_build_figures(result),
        methods=_format_methods(result.provenance.options),
    )


def _format_methods(options: Mapping[str, Any]) -> str:
    if options["ld"]:
        tests = (
            f"Each gene of “{options['genes']}” was tested using the variants within "
            f"{format_window(options['window'])} of it, with LD estimated from the reference panel "
            f"“{options['ld']}”. The sum of the variants' χ² statistics was compared with its "
            "exact null distribution, and their minimum p-value with a null distribution estimated "
            "by importance sampling. The two p-values were combined by the Cauchy combination test "
            "(Liu and Xie 2020). These tests use the SNP-wise mean and top models of MAGMA (de "
            "Leeuw et al. 2015), with an independent computation of the p-values."
        )
    else:
        tests = "Gene-based p-values were computed by external software."
    return (
        f"{tests} P-values were adjusted for the number of genes tested for each trait by Holm's "
        f"method (Holm 1979). Analyses were performed with multimorb {__version__}."
    )


def _build_figures(result: GenesResult) -> list[ReportFigure]:
    """Return Manhattan plots of the traits whose genes have positions."""
    caption = (
        "Manhattan plot of gene-based p-values. Genes that are significant after Holm correction "
        "are orange, and the top gene of each peak is labelled. The dashed line is the Bonferroni "
        "threshold. An axis that exceeds 40 is logarithmic above 20."
    )
    traits = result.genes.drop_nulls(["chrom", "start", "end"]).partition_by("trait")
    figures = []
    for number, start in enumerate(range(0, len(traits), _TRAITS_PER_FIGURE), 1):
        name = "manhattan" if number == 1 else f"manhattan_{number}"
        plot = partial(_plot_manhattan, traits[start : start + _TRAITS_PER_FIGURE])
        figures.append(ReportFigure(name, caption, plot))
    return figures


def _plot_manhattan(traits: list[pl.DataFrame]) -> Figure:
    """Plot one panel per trait, with each gene at its midpoint."""
    tables = [table.with_columns(pos=(pl.col("start") + pl.col("end")) // 2) for table in traits]
    stack = ManhattanStack(compute_chromosome_spans(tables), len(tables), 1.35)
    for index, table in enumerate(tables):
        is_significant = (table["p_holm"] < ALPHA).to_numpy()
        threshold = -np.log10(ALPHA / len(table))
        axes, x = stack.plot_panel(index, table["trait"][0], table, is_significant, threshold)
        _label_peaks(axes, table.with_columns(x=x).filter(is_significant))
    return stack.figure


def _label_peaks(axes: Axes, genes: pl.DataFrame) -> None:
    """Label the top `genes`, except where a label would cover a higher gene or another label."""
    genes = genes.sort("neg_log10_p", descending=True).head(_MAX_LABEL_CANDIDATES)
    coordinates = genes["x", "neg_log10_p"].to_numpy()
    points_per_pixel = _POINTS_PER_INCH / axes.figure.dpi
    x, y = (axes.transData.transform(coordinates) * points_per_pixel).T
    left_edge, right_edge = axes.bbox.intervalx * points_per_pixel

    boxes: list[_LabelBox] = []
    for index, symbol in enumerate(genes["symbol"]):
        label = style.shorten_label(symbol, 16)
        half_width = 2.2 * len(label)
        centre = float(np.clip(x[index], left_edge + half_width + 2, right_edge - half_width))
        box = _LabelBox(centre, half_width, y[index])
        x_distances = abs(x[:index] - centre)
        y_distances = y[:index] - y[index]
        covers_gene = ((x_distances < half_width + 2) & (y_distances < 13)).any()
        is_below_peak = (x_distances < 5).any()
        if covers_gene or is_below_peak or any(map(box.has_overlap, boxes)):
            continue
        boxes.append(box)
        axes.annotate(
            label,
            xy=coordinates[index],
            xytext=(centre - x[index], 3),
            textcoords="offset points",
            **style.GENE_LABEL_STYLE,
        )
        if len(boxes) == _MAX_LABELS:
            break
