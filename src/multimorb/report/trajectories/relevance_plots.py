"""Plots of relevances, of the targets' network neighbourhood, and of MCMC convergence."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.disclosure import MaskedCount
from multimorb.data import icd10
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.report import style
from multimorb.report.plots import heatmap
from multimorb.trajectories import RelevanceResult
from multimorb.trajectories._relevance.interval_data import ENTRY_COVARIATE

#: An edge is drawn if its posterior probability, summed over both directions, exceeds this.
MIN_EDGE_PROBABILITY = 0.5
MAX_NEIGHBOURS = 22
_MAX_DISEASES = 30
_DISEASE_COLOUR = "#BFDDF0"
_PARENT_ONLY_COLOUR = "#E5E5E5"

#: A variable's name and lag.
_Node = tuple[str, int]
_Edge = tuple[_Node, _Node]


def describe_suppression(
    relevances: FloatArray, min_count: int, *, has_unobserved: bool = False
) -> str:
    """Return the sentence of a caption that explains any NaN in `relevances`."""
    if not np.isnan(relevances).any():
        return ""
    causes = []
    if has_unobserved:
        causes.append("too few people are under observation at that age or lag")
    if min_count > 1 or not causes:
        causes.append(f"the disease or the targets have fewer than {min_count:,} cases by that age")
    return f" Grey: {', or '.join(causes)}."


def plot_relevances(
    weights: TrajectoryWeights, relevances: FloatArray, user_names: Mapping[str, str]
) -> Figure:
    """Plot the top diseases by lag. `relevances` is `weights.values` with NaN where suppressed."""
    order = np.argsort(-np.nansum(relevances, axis=(1, 2)), kind="stable")
    top_rows = order[~np.isnan(relevances[order, 0]).all(axis=1)][:_MAX_DISEASES]
    diseases = [weights.diseases[row] for row in top_rows]
    labels = heatmap.format_disease_labels(diseases, icd10.get_disease_names(diseases, user_names))
    ages = [f"{age:g}" for age in weights.intervals.bounds]
    widths = list(range(len(ages), 0, -1))[: weights.values.shape[1]]
    figure = style.create_figure(0.9 + heatmap.ROW_HEIGHT * len(diseases))
    (panels,) = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)
    for lag, axes in enumerate(panels):
        mesh = heatmap.plot_heatmap(
            axes,
            relevances[top_rows, lag, lag:],
            row_labels=[] if lag else labels,
            column_labels=ages[lag:],
            number_format=".2f" if sum(widths) <= 11 else "",
            cmap="Blues",
            vmin=0,
            vmax=1,
        )
        title = f"Lag {lag}" if lag else "Current interval"
        axes.set(xlabel="Age (years)", facecolor=heatmap.MISSING_COLOUR, title=title)
    figure.colorbar(mesh, ax=panels, label="Relevance", shrink=0.7, aspect=30)
    return figure


def plot_neighbourhoods(
    result: RelevanceResult,
    reportable_masks: Mapping[int, BoolArray],
    n_followed: Sequence[MaskedCount],
) -> Figure:
    """Plot the targets and their reportable neighbours, with one panel per interval."""
    n_panels = len(reportable_masks)
    n_columns = min(2, n_panels)
    figure = style.create_figure(3.4 * math.ceil(n_panels / n_columns), 3.5 * n_columns)
    panels = style.add_panels(figure, n_panels, n_columns)
    for axes, (interval, mask) in zip(panels, reportable_masks.items(), strict=True):
        variables = result.networks[interval].variables.filter(mask)
        current = variables.filter(lag=0)["variable"]
        edges = (
            result.tables()["edges"]
            .filter(pl.col("child").is_in(current.implode()), interval=interval + 1)
            .join(variables.rename({"variable": "parent"}), ["parent", "lag"], "semi")
        )
        targets = [(target, 0) for target in result.targets if target in current]
        covariates = [*result.provenance.options["covariates"], ENTRY_COVARIATE]
        _draw_neighbourhood(axes, edges, targets, covariates)
        count = n_followed[interval]
        label = result.intervals.format_label(interval)
        axes.set_title(f"{label} (n {count.relation or '='} {count.value:,})")
    return figure


def _draw_neighbourhood(
    axes: Axes, edges: pl.DataFrame, targets: Sequence[_Node], covariates: Sequence[str]
) -> None:
    rows = edges["parent", "lag", "child", "probability"].iter_rows()
    edge_probs = {((parent, lag), (child, 0)): p for parent, lag, child, p in rows}
    adjacency_probs = _find_target_adjacencies(edge_probs, targets)
    positions = _compute_layout(adjacency_probs, targets)
    for (target, neighbour), probability in adjacency_probs.items():
        if neighbour not in positions:
            continue
        outgoing = edge_probs.get((target, neighbour), 0)
        incoming = edge_probs.get((neighbour, target), 0)
        tail = positions[target]
        head = positions[neighbour]
        if incoming >= outgoing:
            tail, head = head, tail
        arrow = FancyArrowPatch(
            (tail.real, tail.imag),
            (head.real, head.imag),
            arrowstyle="-|>" if max(outgoing, incoming) >= 0.75 * probability else "-",
            mutation_scale=7,
            shrinkA=11,
            shrinkB=11,
            linewidth=1.3 * probability**2,
            color="#666666",
        )
        axes.add_artist(arrow)

    for (name, lag), position in positions.items():
        is_target = (name, lag) in targets
        is_covariate = name in covariates
        if is_target:
            colour = style.COLOURS[1]
        elif lag or is_covariate:
            colour = _PARENT_ONLY_COLOUR
        else:
            colour = _DISEASE_COLOUR
        marker = "s" if is_covariate else "o"
        style.plot_points(axes, position.real, position.imag, 20, color=colour, marker=marker)
        label = style.shorten_label(name, 10) + "′" * lag
        axes.text(
            position.real,
            position.imag,
            label,
            ha="center",
            va="center",
            size=6 if len(label) < 6 else 5,
            color="white" if is_target and len(name) < 5 else style.TEXT_COLOUR,
        )
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    axes.set_axis_off()


def _find_target_adjacencies(
    edge_probs: Mapping[_Edge, float], targets: Sequence[_Node]
) -> dict[_Edge, float]:
    """Return the probable (target, neighbour) pairs, with their probability in either direction."""
    pairs = set()
    for edge in edge_probs:
        first, second = sorted(edge, key=lambda node: (node not in targets, node))
        if first in targets:
            pairs.add((first, second))
    adjacency_probs = {}
    for first, second in sorted(pairs):
        probability = edge_probs.get((first, second), 0) + edge_probs.get((second, first), 0)
        if probability > MIN_EDGE_PROBABILITY:
            adjacency_probs[first, second] = probability
    return adjacency_probs


def _compute_layout(
    adjacency_probs: Mapping[_Edge, float], targets: Sequence[_Node]
) -> dict[_Node, complex]:
    """Return positions in the complex plane: the targets inside a unit circle of neighbours."""
    radius = 0.3 if len(targets) > 1 else 0
    target_angles = np.pi + 2 * np.pi * np.arange(len(targets)) / len(targets)
    positions = dict(zip(targets, radius * np.exp(1j * target_angles), strict=True))

    def compute_preferred_angle(node: _Node) -> float:
        """Return the angle from the top to the mean position of the node's adjacent targets."""
        mean = sum(adjacency_probs.get((target, node), 0) * positions[target] for target in targets)
        return float(np.angle(-1j * mean + 1e-3) % (2 * np.pi))

    ranked = sorted(adjacency_probs, key=lambda edge: -adjacency_probs[edge])
    neighbours = list(dict.fromkeys(node for _, node in ranked if node not in targets))
    neighbours = sorted(
        neighbours[:MAX_NEIGHBOURS], key=lambda node: (compute_preferred_angle(node), node)
    )
    # With two targets the circle is two arcs, so that no edge to one passes behind the other.
    arc = np.pi - 0.7 if len(targets) == 2 else np.pi
    half_turns = 0.5 + 2 * (np.arange(len(neighbours)) + 0.5) / max(1, len(neighbours))
    arc_indices, arc_fractions = np.divmod(half_turns, 1)
    angles = np.pi * (arc_indices + 0.5) + arc * (arc_fractions - 0.5)
    return positions | dict(zip(neighbours, np.exp(1j * angles), strict=True))


def plot_chain_agreement(
    result: RelevanceResult, reportable_masks: Mapping[int, BoolArray]
) -> Figure:
    """Plot each reportable variable's maximum relevance over the chains against its minimum."""
    relevances = {
        interval: posterior.boundary_probs[:, mask]
        for interval, mask in reportable_masks.items()
        if (posterior := result.networks[interval].posterior)
    }
    tolerance = result.provenance.options["tolerance"]
    n_columns = min(4, len(relevances))
    height = 2.0 * math.ceil(len(relevances) / n_columns)
    figure = style.create_figure(height, 0.4 + 1.65 * n_columns)
    panels = style.add_panels(figure, len(relevances), n_columns)
    for index, (interval, values) in enumerate(relevances.items()):
        axes = panels[index]
        axes.fill_between([0, 1], [0, 1], [tolerance, 1 + tolerance], color="#DDDDDD", linewidth=0)
        style.plot_points(
            axes, values.min(axis=0), values.max(axis=0), 2.5, color=style.COLOURS[0], clip_on=False
        )
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect="equal")
        axes.set(
            title=result.intervals.format_label(interval),
            xlabel="Minimum relevance",
            ylabel="" if index % n_columns else "Maximum relevance",
        )
    return figure
