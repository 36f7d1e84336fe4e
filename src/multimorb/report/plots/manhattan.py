"""Manhattan and quantile-quantile (Q-Q) plots, with a number of points that is bounded."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.formatting import format_threshold
from multimorb.data.associations import Associations
from multimorb.data.genome_build import compute_position_ranges
from multimorb.data.variants import get_chromosome_sort_key
from multimorb.genetics._gwas.diagnostics import GENOME_WIDE_P, GwasDiagnostics
from multimorb.report import style

_CHROMOSOME_COLOURS = (style.COLOURS[0], "#8fb8d8")
_POINT_STYLE: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markeredgewidth": 0,
    "rasterized": True,
    "zorder": -1,
}
_THRESHOLD_STYLE: dict[str, Any] = {"color": style.TEXT_COLOUR, "linewidth": 0.6, "linestyle": "--"}
_GENOME_WIDE_NEG_LOG10_P = -np.log10(GENOME_WIDE_P)
#: A long axis of -log₁₀ p is logarithmic above this, so that one peak does not flatten the others.
_MAX_LINEAR_NEG_LOG10_P = 20
#: Thinning retains one variant in each cell of a grid. A cell is much smaller than a marker.
_N_GRID_COLUMNS = 700
_GRID_CELL_HEIGHT = 0.15
_N_GRID_ROWS = 2**16
_MAX_EXCLUDED_POINTS = 50_000
#: The axis of a plot of significant variants is logarithmic if it spans more than this factor.
_MAX_LINEAR_RATIO = 10


class ManhattanStack:
    """A `figure` of `n_panels` Manhattan plots with one genomic axis.

    `spans` comes from `compute_chromosome_spans`, and `min_panel_height` is in inches.
    """

    def __init__(self, spans: pl.DataFrame, n_panels: int, min_panel_height: float) -> None:
        self.spans = spans
        self.n_panels = n_panels
        self.panel_height = min_panel_height + 1.2 / n_panels
        self.figure = style.create_figure(self.panel_height * n_panels + 0.45)
        self.figure.set_layout_engine(None)  # Every panel has the same margins, and layout is slow.

        # The genomic axis is in megabases. With one chromosome, it shows the true positions.
        starts = spans["low"].to_numpy() / 1e6
        ends = spans["high"].to_numpy() / 1e6
        self._widths = ends - starts
        padding = 0.004 * self._widths.sum() + 1e-6
        axis_ends = np.cumsum(self._widths + padding)
        self._centres = axis_ends - self._widths / 2
        self._offsets = axis_ends - ends if len(spans) > 1 else np.zeros(len(spans))
        self._x_limits: tuple[float, float] | None = None
        if len(spans):
            left = starts[0] + self._offsets[0] - padding
            right = ends[-1] + self._offsets[-1] + padding
            self._x_limits = (left, right)

    def plot_panel(
        self,
        panel_index: int,
        title: str,
        table: pl.DataFrame,
        is_significant: BoolArray,
        threshold: float,
    ) -> tuple[Axes, FloatArray]:
        """Plot `chrom`, `pos` and `neg_log10_p` of `table`; return the axes and each point's x.

        `threshold` is the -log₁₀ p of the dashed line.
        """
        axes = self._add_axes(panel_index)
        chromosome_indices = table.select(_get_chromosome_index(self.spans)).to_series().to_numpy()
        x = table["pos"].to_numpy() / 1e6 + self._offsets[chromosome_indices]
        y = table["neg_log10_p"].to_numpy()
        size = 1.8 if len(x) > style.MAX_VECTOR_POINTS else 2.6
        for parity, colour in enumerate(_CHROMOSOME_COLOURS):
            mask = chromosome_indices % 2 == parity
            points = Line2D(x[mask], y[mask], color=colour, markersize=size, **_POINT_STYLE)
            points.set_transform(axes.transData)
            # As artists of the figure, all layers share one bitmap in a PDF, which is much faster.
            self.figure.add_artist(points)
        axes.patch.set_visible(False)
        style.plot_points(
            axes, x[is_significant], y[is_significant], size + 0.8, color=style.COLOURS[1]
        )
        axes.axhline(threshold, **_THRESHOLD_STYLE)
        _format_p_axis(axes, y.max(initial=threshold + 1))
        axes.set_title(style.shorten_label(title, 80), pad=3)
        axes.set_ylabel("−log₁₀ p")
        axes.yaxis.set_label_coords(-0.06, 0.5)
        self._format_genomic_axis(axes, is_labelled=panel_index == self.n_panels - 1)
        return axes, x

    def _add_axes(self, panel_index: int) -> Axes:
        figure_height = self.figure.get_figheight()
        bottom = 0.45 + self.panel_height * (self.n_panels - 1 - panel_index)
        height = self.panel_height - 0.3
        return self.figure.add_axes((0.085, bottom / figure_height, 0.905, height / figure_height))

    def _format_genomic_axis(self, axes: Axes, *, is_labelled: bool) -> None:
        if self._x_limits is not None:
            axes.set_xlim(self._x_limits)
        if not is_labelled:
            axes.set_xticks([])
        elif len(self.spans) == 1:
            axes.set_xlabel(f"Position on chromosome {self.spans['chrom'][0]} (Mb)")
        else:
            style.format_chromosome_axis(axes, self.spans["chrom"], self._centres, self._widths)


def compute_chromosome_spans(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return each `chrom` of `tables` in genomic order, with its `low` and `high` positions."""
    ranges = (compute_position_ranges(table.drop_nulls(["chrom", "pos"])) for table in tables)
    spans = pl.concat(ranges).group_by("chrom").agg(pl.min("low"), pl.max("high"))
    return spans.sort(get_chromosome_sort_key())


def plot_manhattan(traits: Sequence[Associations]) -> Figure:
    """Return a figure with one Manhattan plot for each of `traits`, which share their variants."""
    spans = compute_chromosome_spans(traits[0].iter_frames("chrom", "pos"))
    stack = ManhattanStack(spans, len(traits), 0.95)
    for index, associations in enumerate(traits):
        table = _thin_variants(associations, spans)
        is_significant = table["neg_log10_p"].to_numpy() >= _GENOME_WIDE_NEG_LOG10_P
        stack.plot_panel(index, associations.name, table, is_significant, _GENOME_WIDE_NEG_LOG10_P)
    return stack.figure


def plot_qq(trait_names: Sequence[str], trait_diagnostics: Sequence[GwasDiagnostics]) -> Figure:
    """Return a Q-Q plot of each trait's p-values, with a pointwise 95% band under the null."""
    figure = style.create_figure(3.3, 5.6)
    figure.set_layout_engine(None)
    axes = figure.add_axes((0.105, 0.135, 0.5, 0.83))

    # The k-th smallest of n uniform p-values has a Beta(k, n + 1 - k) distribution.
    n_tests = max(diagnostics.n_tested for diagnostics in trait_diagnostics)
    ranks, expected = _compute_expected_quantiles(n_tests)
    upper = -np.log10(betaincinv(ranks, n_tests + 1 - ranks, 0.025))
    lower = -np.log10(betaincinv(ranks, n_tests + 1 - ranks, 0.975))
    axes.fill_between(expected, upper, lower, color="#e4e4e4", linewidth=0)
    axes.plot(expected, expected, color=style.GREY, linewidth=0.6)

    y_max = _GENOME_WIDE_NEG_LOG10_P + 1
    traits = zip(trait_names, trait_diagnostics, strict=True)
    for number, (name, diagnostics) in enumerate(traits, start=1):
        if not diagnostics.n_tested:
            continue
        ranks, expected = _compute_expected_quantiles(diagnostics.n_tested)
        observed = diagnostics.interpolate_neg_log10_p(ranks - 0.5)
        y_max = max(y_max, observed[0])
        label = f"{style.shorten_label(name, 22)} (λ = {diagnostics.lambda_gc:.2f})"
        marker_style = style.get_cluster_style(number)
        style.plot_points(axes, expected, observed, 2.4, label=label, **marker_style)
    _format_p_axis(axes, y_max, n_ticks=7)
    axes.set(xlim=(0, None), xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=1.8, handletextpad=0.2)
    return figure


def plot_significant_variants(
    selected: pl.DataFrame, others: pl.DataFrame, p: float, selected_label: str, others_label: str
) -> Figure:
    """Return a Manhattan plot of the `selected` variants, over the `others` that reach `p`."""
    columns = ["chrom", "pos", "neg_log10_p"]
    threshold = -np.log10(max(p, 1e-300))
    selected = selected.select(columns).drop_nulls()
    others = others.select(columns).drop_nulls().filter(pl.col("neg_log10_p") >= threshold)
    others = others.gather_every(len(others) // _MAX_EXCLUDED_POINTS + 1)

    spans = pl.concat([selected, others]).group_by("chrom").agg(pl.max("pos"))
    spans = spans.sort(get_chromosome_sort_key())
    widths = spans["pos"].to_numpy() / 1e6
    widths += 0.02 * widths.max() if len(spans) == 1 else 0.012 * widths.sum()
    ends = np.cumsum(widths)
    starts = ends - widths
    offsets = dict(zip(spans["chrom"], starts, strict=True))

    figure = style.create_figure(2.8)
    axes = figure.add_subplot()
    selected_size = min(3.5, style.get_marker_size(len(selected)))
    for table, label, size, colour in (
        (others, others_label, 2, style.GREY),
        (selected, f"{selected_label} ({len(selected):,})", selected_size, style.COLOURS[0]),
    ):
        if len(table):
            x = table["pos"] / 1e6 + table["chrom"].replace_strict(offsets)
            style.plot_points(axes, x, table["neg_log10_p"], size, color=colour, label=label)
    axes.axhline(threshold, label=f"p = {format_threshold(p)}", **_THRESHOLD_STYLE)

    if len(spans) == 1:
        axes.set_xlabel(f"Position on chromosome {spans['chrom'][0]} (Mb)")
    else:
        for start, end in zip(starts[1::2], ends[1::2], strict=True):
            axes.axvspan(start, end, color="#f2f2f2", linewidth=0, zorder=0)
        style.format_chromosome_axis(axes, spans["chrom"], ends - widths / 2, widths)
        axes.set_xlim(0, widths.sum())
    if threshold > 1 and selected["neg_log10_p"].to_numpy().max() > _MAX_LINEAR_RATIO * threshold:
        axes.set_yscale("log", subs=[2, 5])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("{x:g}")
        axes.set_ylabel("−log₁₀ p (log scale)")
    else:
        axes.set_ylabel("−log₁₀ p")
    figure.legend(loc="outside upper right", ncols=3, markerscale=1.5)
    return figure


def _get_chromosome_index(spans: pl.DataFrame) -> pl.Expr:
    """Return an expression for the row of `spans` that matches the column `chrom`."""
    return pl.col("chrom").cast(pl.Enum(spans["chrom"])).to_physical().cast(pl.Int64)


def _thin_variants(associations: Associations, spans: pl.DataFrame) -> pl.DataFrame:
    """Return, from each chunk of `associations`, the first variant in each cell of the grid."""
    cell_width = int((spans["high"] - spans["low"]).sum()) // _N_GRID_COLUMNS + 1
    column = pl.col("pos") // cell_width
    row = (pl.col("neg_log10_p") / _GRID_CELL_HEIGHT).clip(0, _N_GRID_ROWS - 1).cast(pl.Int64)
    cell = (column * _N_GRID_ROWS + row) * len(spans) + _get_chromosome_index(spans)
    chunks = associations.iter_frames("chrom", "pos", "neg_log10_p")
    return pl.concat(chunk.drop_nulls().filter(cell.is_first_distinct()) for chunk in chunks)


def _format_p_axis(axes: Axes, y_max: float, n_ticks: int = 4) -> None:
    """Set the scale, ticks and limits of an axis of -log₁₀ p whose largest value is `y_max`."""
    if y_max > 2 * _MAX_LINEAR_NEG_LOG10_P:
        limit = 1.3 * y_max
        axes.set_yscale("symlog", linthresh=_MAX_LINEAR_NEG_LOG10_P, linscale=1.2)
        ticks = [tick for tick in (0, 10, 20, 50, 100, 300, 1000, 3000, 10_000) if tick < limit]
        axes.set_yticks(ticks, map(str, ticks))
        axes.minorticks_off()
    else:
        limit = 1.08 * y_max
        axes.yaxis.set_major_locator(MaxNLocator(n_ticks, integer=True, steps=[1, 2, 5, 10]))
    axes.set_ylim(0, limit)


def _compute_expected_quantiles(n_tests: int) -> tuple[FloatArray, FloatArray]:
    """Return up to 300 geometrically spaced ranks, and their -log₁₀ p under the null."""
    ranks = np.unique(np.geomspace(1, n_tests, 300).round())
    return ranks, -np.log10((ranks - 0.5) / n_tests)
