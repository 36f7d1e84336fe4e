"""The matplotlib style and the plotting helpers of all figures, sized for a journal page."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from multimorb.base.arrays import FloatArray

PAGE_WIDTH = 7.0  # Inches.
DPI = 300
GREY = "#999999"
TEXT_COLOUR = "#222222"
#: The colour-blind-safe palette of Okabe and Ito, followed by two of Tol's colours. Markers and
#: line styles vary with the colours, so that no distinction depends on colour alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255")
#: Each further colour maximises the minimum CIELAB distance to grey, white and all earlier colours,
#: under normal vision, protanopia and deuteranopia. There is one for each of 50 clusters.
CLUSTER_COLOURS = (
    *COLOURS,
    "#553300", "#BBCC77", "#DD0044", "#8888FF", "#446633", "#99CCAA", "#113366",
    "#DDBBDD", "#113322", "#336677", "#BB9944", "#0055BB", "#994400", "#993399",
    "#77BB77", "#77DD55", "#FF66DD", "#AA6655", "#CC2288", "#2266EE", "#339911",
    "#992222", "#551144", "#77AAFF", "#7788BB", "#660022", "#AACC33", "#994455",
    "#996699", "#9966DD", "#BB8855", "#66AABB", "#DD6677", "#66CCBB", "#EEAA88",
    "#55DD99", "#FF6633", "#1144BB", "#0066BB", "#552211", "#550055", "#442233",
)  # fmt: skip
MARKERS = ("o", "s", "^", "D", "v", "P", "<", "h", ">")
#: An artist with more points than this is rasterised in a PDF.
MAX_VECTOR_POINTS = 2000
#: Gene symbols are italic, which requires the full font instead of the subset of `report.font`.
GENE_LABEL_STYLE: dict[str, Any] = {
    "fontsize": 6,
    "style": "italic",
    "family": "DejaVu Sans",
    "ha": "center",
}

_MAX_LOG_ODDS = 700  # Larger values overflow in `math.exp`.
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # A trait's name may contain dollar signs.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals reject Type 3 fonts.
    "savefig.dpi": DPI,
}


class _NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=120)
        return image.getvalue()


@contextmanager
def use_style(rc_params: dict[Any, Any] | None = None) -> Iterator[None]:
    """Apply the report style and any further `rc_params` inside the `with` block only."""
    with matplotlib.rc_context(_RC_PARAMS | (rc_params or {})), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def create_figure(height: float, width: float = PAGE_WIDTH) -> Figure:
    """Return an empty figure with constrained layout. `height` and `width` are in inches."""
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def add_panels(figure: Figure, n_panels: int, n_columns: int) -> list[Axes]:
    """Add `n_panels` axes to `figure` in a grid of `n_columns`, and return them by row."""
    grid = figure.add_gridspec(math.ceil(n_panels / n_columns), n_columns)
    return [figure.add_subplot(grid[i]) for i in range(n_panels)]


def wrap_label(text: str, width: int) -> str:
    """Wrap `text` to at most three lines of `width` characters."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def shorten_label(text: str, width: int) -> str:
    """Shorten `text` to `width` characters in the middle, as long names often differ at the end."""
    if len(text) <= width:
        return text
    tail_length = width // 3
    return f"{text[: width - tail_length - 1].rstrip()}…{text[-tail_length:]}"


def get_cluster_style(label: int) -> dict[str, Any]:
    """Return the colour and marker of the cluster `label`. Label 0 is the junk cluster."""
    if label == 0:
        return {"color": GREY, "marker": "x", "markeredgewidth": 0.7}
    index = label - 1
    return {
        "color": CLUSTER_COLOURS[index % len(CLUSTER_COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
    }


def build_colour_scale(low: float, high: float) -> ScalarMappable:
    """Return a sequential colour scale from `low` to `high` that is visible on white throughout."""
    colours = matplotlib.colormaps["YlGnBu"](np.linspace(0.25, 1, 256))
    return ScalarMappable(Normalize(low, high), ListedColormap(colours))


def draw_zero_line(axes: Axes, axis: Literal["x", "y"]) -> None:
    """Draw a reference line at the value 0 of `axis`."""
    draw_line = axes.axvline if axis == "x" else axes.axhline
    draw_line(0, color=GREY, linewidth=0.6, zorder=1.5)


def plot_segments(axes: Axes, start: Sequence[Any], end: Sequence[Any], **line_style: Any) -> None:
    """Plot line segments from the points `start` to the points `end`, each a pair (x, y).

    The segments form one line with NaN separators, which is faster than one artist for each.
    """
    x, y = (
        np.column_stack(np.broadcast_arrays(start_values, end_values, np.nan)).ravel()
        for start_values, end_values in zip(start, end, strict=True)
    )
    axes.plot(x, y, solid_capstyle="butt", rasterized=len(x) > 3 * MAX_VECTOR_POINTS, **line_style)


def plot_points(axes: Axes, x: Any, y: Any, size: float, **marker_style: Any) -> None:
    """Plot markers of diameter `size`, in points, without connecting lines."""
    marker_style = {"marker": "o", "markeredgewidth": 0, "linestyle": "", **marker_style}
    axes.plot(x, y, markersize=size, rasterized=np.size(x) > MAX_VECTOR_POINTS, **marker_style)


def get_marker_size(n_points: int) -> float:
    """Return a marker diameter, in points, that decreases with `n_points`."""
    return float(np.clip(16 * n_points**-0.27, 1.2, 5))


def compute_axis_limits(
    values: FloatArray, include: Sequence[float] | FloatArray
) -> tuple[float, float]:
    """Return axis limits that cover `include`, and `values` other than outliers.

    An outlier is over twice the interdecile range below the first decile or above the ninth.
    """
    low, high = np.quantile(values, [0.1, 0.9])
    tolerance = 2 * (high - low)
    is_inlier = (values >= low - tolerance) & (values <= high + tolerance)
    visible = np.append(values[is_inlier], include)
    margin = 0.07 * np.ptp(visible) or 1.0
    return visible.min() - margin, visible.max() + margin


def format_chromosome_axis(
    axes: Axes, names: Iterable[str], centres: FloatArray, lengths: FloatArray
) -> None:
    """Label an x axis of genome coordinates. Crowded labels alternate between two lines."""
    distances = np.diff(centres, prepend=-np.inf, append=np.inf)
    is_crowded = np.minimum(distances[1:], distances[:-1]) < lengths.sum() / 40
    labels = [f"\n{name}" if is_crowded[i] and i % 2 else name for i, name in enumerate(names)]
    axes.set_xticks(centres, labels, fontsize=6.5)
    axes.tick_params(axis="x", length=0)
    axes.set_xlabel("Chromosome")


def format_odds_ratio_axis(axes: Axes) -> None:
    """Label an x axis of log odds ratios with ticks at round odds ratios."""
    low, high = axes.get_xlim()
    if high - low < 1:
        odds_limits = np.exp(np.clip([low, high], -99, 99))
        ticks = np.log(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*odds_limits))
    elif high - low < 2:
        ticks = np.log([0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7])
    else:
        step = math.log(2 if high - low < 5 else 10)
        ticks = step * np.asarray(MaxNLocator(7, integer=True).tick_values(low / step, high / step))
    is_visible = (ticks >= max(low, -_MAX_LOG_ODDS)) & (ticks <= min(high, _MAX_LOG_ODDS))
    axes.set_xticks(ticks[is_visible])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{math.exp(tick):.5g}"))
