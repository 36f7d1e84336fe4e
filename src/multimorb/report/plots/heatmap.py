"""Heat maps, whose rows are usually diseases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.report import style

ROW_HEIGHT = 0.16  # Inches.
#: The background of a heat map, which is visible where a value is missing or suppressed.
MISSING_COLOUR = "#BBBBBB"
#: Cells beyond this fraction of the colour limit are dark, and have white text and markers.
_DARK_FRACTION = 0.6


def format_disease_labels(
    diseases: Sequence[str], names: Sequence[str | None], width: int = 52
) -> list[str]:
    """Return the code and name of each disease, shortened to about `width` characters."""
    labels = (f"{code} {name or ''}".strip() for code, name in zip(diseases, names, strict=True))
    return [label if len(label) <= width else _elide_words(label, width) for label in labels]


def _elide_words(label: str, width: int) -> str:
    """Omit words from the middle of `label`, because names such as F10's and F17's differ last."""
    head = label[: 2 * width // 3].rpartition(" ")[0]
    tail = label[-width // 3 :].partition(" ")[2]
    return f"{head} … {tail}" if head and tail else style.shorten_label(label, width)


def plot_heatmap(
    axes: Axes,
    values: FloatArray,
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    number_format: str = "",
    annotations: Sequence[Sequence[str]] | None = None,
    **mesh_style: Any,
) -> QuadMesh:
    """Plot the matrix `values` with its first row at the top, and return the mesh.

    Each finite cell is labelled with its entry of `annotations`, or else with its value if there
    is a `number_format`. `mesh_style` is passed to `Axes.pcolormesh`.
    """
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(values), edgecolors="white", linewidth=0.4, **mesh_style
    )
    axes.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels)
    axes.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels, fontsize=7)
    axes.set_ylim(max(1, len(values)), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if not number_format and annotations is None:
        return mesh
    for y, x in np.argwhere(np.isfinite(values)):
        is_dark = abs(values[y, x]) > _DARK_FRACTION * mesh.get_clim()[1]
        colour = "white" if is_dark else style.TEXT_COLOUR
        text = format(values[y, x], number_format) if annotations is None else annotations[y][x]
        axes.text(
            x + 0.5, y + 0.55, text, ha="center", va="center", size=6, color=colour, in_layout=False
        )
    return mesh


def get_diverging_scale(values: FloatArray, min_limit: float = 1e-9) -> dict[str, Any]:
    """Return `pcolormesh` arguments for a blue-to-red scale that is symmetric about 0.

    The limit is the 98th percentile of the absolute values, so that outliers do not stretch it.
    """
    magnitudes = abs(values[np.isfinite(values)])
    limit = max(min_limit, np.quantile(magnitudes, 0.98) if len(magnitudes) else 1)
    return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}


def mark_cells(axes: Axes, values: FloatArray, is_marked: BoolArray, colour_limit: float) -> None:
    """Plot a dot of contrasting colour in each non-missing cell where `is_marked` is true."""
    is_dark = abs(values) > _DARK_FRACTION * colour_limit
    is_light = abs(values) <= _DARK_FRACTION * colour_limit
    for colour, cell_mask in ("white", is_dark), (style.TEXT_COLOUR, is_light):
        y, x = np.nonzero(is_marked & cell_mask)
        style.plot_points(axes, x + 0.5, y + 0.5, 2.5, color=colour)
