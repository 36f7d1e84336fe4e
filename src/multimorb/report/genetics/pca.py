"""The report of `genetics pca`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multimorb.base.arrays import FloatArray
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.version import __version__
from multimorb.genetics import PcaResult
from multimorb.genetics._pca import MAX_MISSING_RATE
from multimorb.report import style
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.disclosure.genotypes import count_exclusions, mask_exclusions
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.histograms import compute_edges
from multimorb.report.registry import register_page

_MAX_POINTS = 50_000


@register_page
def build_pca_page(result: PcaResult, control: DisclosureControl) -> ReportPage:
    """Return the page with the eigenvalues, the leading components and the exclusion counts."""
    rule = control.rule
    caption = "Samples on the leading principal components, and the scree plot."
    if rule.is_active:
        caption += (
            f" Cells with fewer than {rule.min_count:,} samples are blank, so check pcs.tsv for "
            "outliers."
        )
    sample_counts = mask_exclusions(result.people, rule)
    return ReportPage(
        title="Principal components of ancestry",
        summary=[
            f"{control.summary_line}. Pass pcs.tsv to `genetics gwas` as a table of covariates."
        ],
        tables=[
            ReportTable("eigenvalues", "Eigenvalues of the components.", result.eigenvalues),
            ReportTable("variants", "Variants by exclusion reason.", result.variants),
            ReportTable("people", "Samples by exclusion reason.", sample_counts),
        ],
        figures=[ReportFigure("components", caption, partial(_plot_components, result, rule))],
        methods=_format_methods(result.provenance.options),
    )


def _format_methods(options: Mapping[str, Any]) -> str:
    selection = (
        "Principal components were computed from autosomal variants with a minor allele frequency "
        f"of at least {options['maf']:g} and at most {MAX_MISSING_RATE:.0%} missing calls"
    )
    if not options["long_range_ld"]:
        selection += ", outside four regions of long-range linkage disequilibrium"
    if options["r2"] < 1:
        selection += (
            f", after pruning to r² ≤ {options['r2']:g} in windows of {options['window']} variants"
        )
    return (
        f"{selection}. Genotypes were standardised (Price et al. 2006), and missing calls were "
        "imputed by the mean. The leading eigenvectors were computed by the block Lanczos method, "
        f"using multimorb {__version__}."
    )


def _plot_components(result: PcaResult, rule: DisclosureRule) -> Figure:
    """Plot PC1 against PC2, PC3 against PC4, and the variance that each component explains."""
    percentages = 100 * result.eigenvalues["explained"].to_numpy()
    component_pairs = [(i, i + 1) for i in (0, 2) if i + 1 < len(percentages)]
    n_panels = len(component_pairs) + 1
    figure = style.create_figure(2.8 if rule.is_active else 2.4, 2.34 * n_panels)
    *pair_panels, scree_panel = style.add_panels(figure, n_panels, n_panels)
    coordinates = result.pcs.drop("FID", "IID")[:, :4].to_numpy()
    n_analysed = count_exclusions(result.people, rule)[-1].value
    for axes, pair in zip(pair_panels, component_pairs, strict=True):
        points = coordinates[:, pair]
        if rule.is_active:
            _plot_density(axes, points, n_analysed, rule)
        else:
            x, y = points[:: len(points) // _MAX_POINTS + 1].T
            size = style.get_marker_size(len(x))
            style.plot_points(axes, x, y, size, color=style.COLOURS[0], alpha=0.6)
        for axis, i in zip((axes.xaxis, axes.yaxis), pair, strict=True):
            axis.set_label_text(f"PC{i + 1} ({percentages[i]:.2g}%)")
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    _plot_scree(scree_panel, percentages)
    return figure


def _plot_scree(axes: Axes, percentages: FloatArray) -> None:
    components = np.arange(1, len(percentages) + 1)
    axes.plot(
        components, percentages, marker="o", markersize=3.5, linewidth=0.8, color=style.COLOURS[0]
    )
    axes.set(xlabel="Component", ylabel="Variance explained (%)", ylim=(0, 1.08 * percentages[0]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _plot_density(axes: Axes, points: FloatArray, n_samples: int, rule: DisclosureRule) -> None:
    """Plot the (N, 2) `points` as a two-dimensional histogram, with small cells suppressed."""
    x_edges, y_edges = (compute_edges(values, rule, n_dimensions=2) for values in points.T)
    histogram, _ = np.histogramdd(points, [x_edges, y_edges])
    counts = rule.suppress_bins(histogram.astype(np.int64), n_samples)
    if not counts.any():
        axes.text(0.5, 0.5, "Too few samples\nin every cell", ha="center", transform=axes.transAxes)
        axes.tick_params(bottom=False, left=False, labelbottom=False, labelleft=False)
        return
    mesh = axes.pcolormesh(
        x_edges,
        y_edges,
        np.ma.masked_equal(counts.T, 0),
        cmap=style.build_colour_scale(0, 1).cmap,
        vmin=rule.min_count,
        vmax=max(counts.max(), rule.min_count + 1),
    )
    axes.figure.colorbar(
        mesh,
        ax=axes,
        location="top",
        label="Samples per cell",
        ticks=MaxNLocator(4, integer=True),
        format="{x:,.0f}",
        aspect=25,
        pad=0.02,
    )
