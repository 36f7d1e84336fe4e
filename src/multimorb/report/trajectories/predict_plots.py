"""The figures of `trajectories predict`."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from multimorb.report import style
from multimorb.report.plots import heatmap
from multimorb.trajectories._predict.cross_validation import REFITTED, SUPPLIED

PREDICTOR_LABELS = {
    REFITTED: "Model, cross-validated",
    SUPPLIED: "Model, as supplied",
    "age_sex": "Age and sex",
    "disease_count": "Disease count",
}
_PREDICTOR_STYLES: dict[str, dict[str, Any]] = {
    REFITTED: {
        "color": style.COLOURS[0],
        "marker": "o",
        "markerfacecolor": "none",
        "markeredgewidth": 1,
        "zorder": 3,
    },
    SUPPLIED: {"color": style.COLOURS[2], "marker": "D"},
    "age_sex": {"color": style.GREY, "marker": "s"},
    "disease_count": {"color": style.COLOURS[1], "marker": "^"},
}
_ROW_HEIGHT = 0.14  # Inches.


def plot_aucs(accuracy: pl.DataFrame) -> Figure:
    """Plot each disease's AUC by predictor, and the model's gain over the disease count."""
    model_rows = accuracy.filter(predictor=REFITTED).sort("auc", "disease", descending=True)
    positions = {disease: y for y, disease in enumerate(model_rows["disease"])}
    figure = style.create_figure(1.1 + _ROW_HEIGHT * len(positions))
    auc_axes, gain_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    for (predictor,), rows in accuracy.group_by("predictor", maintain_order=True):
        y = [positions[disease] for disease in rows["disease"]]
        label = PREDICTOR_LABELS[predictor]
        size = 5.5 if predictor == REFITTED else 3.5
        style.plot_points(
            auc_axes, rows["auc"], y, size, label=label, **_PREDICTOR_STYLES[predictor]
        )
    auc_axes.axvline(0.5, color=style.GREY, linewidth=0.6, zorder=1.5)
    auc_axes.set_xlabel("AUC")
    _label_diseases(auc_axes, model_rows)

    gain, low, high = model_rows.select("^gain_disease_count.*$")
    _plot_intervals(gain_axes, gain, low, high)
    style.draw_zero_line(gain_axes, "x")
    gain_axes.set(xlabel="Gain in AUC over disease count", yticks=[], ylim=auc_axes.get_ylim())
    gain_axes.spines["left"].set_visible(False)
    gain_axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside upper center", ncols=len(PREDICTOR_LABELS), handletextpad=0)
    return figure


def plot_calibration(calibration: pl.DataFrame) -> Figure:
    """Plot observed against predicted risk on logarithmic axes, in one panel for each predictor."""
    groups = calibration.partition_by("predictor")
    values = calibration.select("predicted", "observed").to_numpy()
    limits = (values.min() / 1.6, min(1.0, values.max() * 1.6))
    n_columns = 2 if len(groups) == len(PREDICTOR_LABELS) else len(groups)
    width = min(style.PAGE_WIDTH, 2.7 * n_columns)
    figure = style.create_figure((width / n_columns + 0.1) * len(groups) / n_columns, width)
    for axes, rows in zip(style.add_panels(figure, len(groups), n_columns), groups, strict=True):
        predictor = rows["predictor"][0]
        point_style = _PREDICTOR_STYLES[predictor]
        predicted = rows["predicted"]
        axes.plot(limits, limits, color=style.GREY, linewidth=0.6)
        style.plot_segments(
            axes,
            (predicted, rows["observed_ci_low"]),
            (predicted, rows["observed_ci_high"]),
            color=point_style["color"],
            linewidth=1,
        )
        style.plot_points(axes, predicted, rows["observed"], 4, **point_style)
        axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, box_aspect=1)
        axes.set(title=PREDICTOR_LABELS[predictor], xlabel="Predicted risk", ylabel="Observed risk")
        for axis in axes.xaxis, axes.yaxis:
            _format_log_percent_axis(axis)
    return figure


def plot_risks(quantiles: pl.DataFrame, horizon: float) -> Figure:
    """Plot the `median` risk of each disease, with a line from `low` to `high`."""
    figure = style.create_figure(0.8 + _ROW_HEIGHT * len(quantiles), 5.5)
    axes = figure.add_subplot(xlabel=f"{horizon:g}-year risk of a first diagnosis")
    quantiles = quantiles.sort("median", descending=True, maintain_order=True)
    _plot_intervals(axes, quantiles["median"], quantiles["low"], quantiles["high"])
    _label_diseases(axes, quantiles)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_format_percent))
    return figure


def _plot_intervals(axes: Axes, values: pl.Series, low: pl.Series, high: pl.Series) -> None:
    y = np.arange(len(values))
    style.plot_segments(axes, (low, y), (high, y), color=style.COLOURS[0], linewidth=1)
    style.plot_points(axes, values, y, 4, color=style.COLOURS[0])


def _label_diseases(axes: Axes, rows: pl.DataFrame) -> None:
    labels = heatmap.format_disease_labels(rows["disease"].to_list(), rows["name"].to_list(), 44)
    axes.set_yticks(range(len(rows)), labels, fontsize=7)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#EEEEEE", linewidth=0.5)
    axes.spines["left"].set_visible(False)


def _format_log_percent_axis(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    multiples = (1, 2, 5) if high / low < 40 else (1, 3) if high / low < 400 else (1,)
    axis.set_major_locator(LogLocator(subs=multiples, numticks=20))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_format_percent))


def _format_percent(tick: float, _position: object) -> str:
    return f"{100 * tick:.6g}%"
