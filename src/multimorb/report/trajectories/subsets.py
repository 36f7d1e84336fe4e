"""The report of `trajectories subsets`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from multimorb.base.disclosure import DisclosureRule, get_proportion_digits
from multimorb.base.formatting import format_list
from multimorb.base.version import __version__
from multimorb.report import style
from multimorb.report.disclosure.cohorts import mask_agreement
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.trajectories import SubsetResult
from multimorb.trajectories._subsets.metrics import METRICS

_MAX_GREEDY_STEPS = 20
_METRIC_LABELS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mae": "Mean absolute error",
    "mse": "Mean squared error",
}
_ACCURACY_METRICS = ("accuracy", "balanced_accuracy")
#: Each method's legend label and line style.
_CURVE_STYLES = {"greedy": ("Greedy subsets", "-"), "random": ("Random subsets", "-.")}
_NULL_STYLES = {
    "null_random": ("Random probabilities", "--"),
    "null_uniform": ("Equal probabilities", ":"),
}


@register_page
def build_subsets_page(result: SubsetResult, control: DisclosureControl) -> ReportPage:
    """Describe the recovery of memberships from fewer diseases and from shorter follow-up."""
    rule = control.rule
    is_latent = result.provenance.options["method"] == "latent"
    metrics = _mask_metrics(result, control)
    follow_up = result.frames["follow_up"]
    if len(follow_up):
        counts = [result.counts.n_analysed, follow_up["n_people"][0]]
        n_followed = rule.merge_nested_counts(counts, result.counts.n_cohort)[-1]
        follow_up = mask_agreement(follow_up, "accuracy", n_followed, rule)

    caption = (
        "Recovery of the clusters and membership probabilities from subsets of the diseases. The "
        "band covers the central 95% of the random subsets."
    )
    if rule.is_active:
        caption += f" Consecutive points on a line differ by at least {rule.min_count:,} people."
    figures = [
        ReportFigure("subsets", caption, partial(_plot_metrics, metrics.drop_nulls("accuracy")))
    ]
    follow_up_points = follow_up.drop_nulls("accuracy")
    if len(follow_up_points) > 1:
        caption = "Recovery of the clusters when complete follow-up is truncated at each age."
        if is_latent:
            caption = (
                "Recovery of the classes when everyone's records after each age are ignored. A "
                "person who entered later then has the prior probabilities."
            )
        figures.append(
            ReportFigure("follow_up", caption, partial(_plot_follow_up, follow_up_points))
        )

    greedy_steps = metrics.filter(method="greedy").head(_MAX_GREEDY_STEPS + 1)
    tables = [
        ReportTable(
            "subsets",
            "The first steps of greedy forward selection.",
            greedy_steps.select("n_diseases", "added", "name", *METRICS),
        ),
        ReportTable(
            "subsets",
            "Recovery by each selection method, and by the null models.",
            replace(result, frames={"subsets": metrics}).get_main_table(),
        ),
        ReportTable("follow_up", "Recovery from truncated follow-up.", follow_up),
    ]
    return ReportPage(
        "Recovery of the clusters from fewer diseases and from shorter follow-up",
        list(_iter_summary(metrics, control, is_latent=is_latent)),
        tables,
        figures,
        _format_methods(result, control),
    )


def _iter_summary(
    metrics: pl.DataFrame, control: DisclosureControl, *, is_latent: bool
) -> Iterator[str]:
    greedy = metrics.filter(method="greedy")
    overview = f"{control.summary_line}."
    if len(greedy) > 1:
        overview += (
            f" Greedy selection starts with {format_list(greedy['added'].drop_nulls()[:5])}."
        )
    yield overview
    if greedy["accuracy"][0] is not None:
        yield (
            f"With no diseases the accuracy is {greedy['accuracy'][0]:.0%}, because every person "
            f"is then assigned {'to the largest class' if is_latent else 'as if healthy'}. That "
            "is a more realistic baseline than either null model."
        )
    for row in metrics.filter(method="given").iter_rows(named=True):
        if row["accuracy"] is None:
            accuracy = f"all but fewer than {control.rule.min_count:,}"
        else:
            accuracy = f"{row['accuracy']:.1%}"
        yield (
            f"The requested subset, of size {row['n_diseases']:,}, recovers {accuracy} of the "
            "assignments."
        )


def _format_methods(result: SubsetResult, control: DisclosureControl) -> str:
    options = {**result.provenance.options, **control.options}

    def format_size(name: str) -> str:
        return "a sample of" if options[name] is None else f"{options[name]:,}"

    evaluation_set = f"{format_size('n_judging')} held-out people"
    if options["paper"]:
        evaluation_set = "the same people, as in the published analysis"
    omission = "treated as never diagnosed"
    if options["method"] == "latent":
        omission = "marginalised out of the latent class model"
    return (
        f"Using multimorb {__version__}, we reassigned people to clusters from subsets of the "
        "diseases, and compared the result with the assignment from all diseases (Gezsi et al. "
        f"2024). Omitted diseases were {omission}. "
        f"Random subsets were taken from {options['repeats']:,} random permutations of the "
        f"diseases, each evaluated on {format_size('size')} people. Greedy subsets were built by "
        f"forward selection on accuracy in {format_size('n_choosing')} people, and evaluated on "
        f"{evaluation_set}."
    )


def _mask_metrics(result: SubsetResult, control: DisclosureControl) -> pl.DataFrame:
    """Drop the steps that add a rare disease, and blank those that reassign only a few people."""
    table = result.frames["subsets"]
    if not control.rule.is_active:
        return table
    options = result.provenance.options
    sample_sizes = {
        "greedy": options["n_judging"],
        "random": options["size"],
        "given": result.n_subset_people,
    }
    table = table.filter([name is None or not control.is_rare(name) for name in table["added"]])
    curves = []
    for curve in table.partition_by("method"):
        n_people = sample_sizes.get(curve["method"][0])
        curves.append(_mask_curve(curve, n_people, control.rule) if n_people else curve)
    table = pl.concat(curves)
    if control.options:  # An exact proportion would reveal the masked sample size.
        digits = get_proportion_digits(min(sample_sizes.values()))
        table = table.with_columns(pl.col("^(balanced_)?accuracy.*$").round(digits))
    return table


def _mask_curve(curve: pl.DataFrame, n_people: int, rule: DisclosureRule) -> pl.DataFrame:
    """Blank the points of one method's `curve` that differ from the last by few misassignments."""
    n_errors = ((1 - curve["accuracy"]) * n_people).round(6).to_numpy()
    is_reportable = n_errors == 0
    is_reportable[rule.select_steps(n_errors, 0, start=n_people)] = True
    curve = curve.with_columns(pl.when(pl.Series(is_reportable)).then(pl.col(pl.Float64)))
    if "accuracy_high" not in curve.columns:
        return curve
    is_near_one = rule.is_small((1 - pl.col("accuracy_high")) * n_people)
    return curve.with_columns(
        accuracy_high=pl.when(is_near_one).then(1.0).otherwise("accuracy_high")
    )


def _plot_metrics(metrics: pl.DataFrame) -> Figure:
    figure = style.create_figure(4.8, 6.4)
    user_subset = metrics.filter(method="given")
    for axes, metric in zip(style.add_panels(figure, 4, 2), METRICS, strict=True):
        for index, (method, (label, linestyle)) in enumerate(_CURVE_STYLES.items()):
            curve = metrics.filter(method=method)
            sizes = curve["n_diseases"]
            colour = style.COLOURS[index]
            axes.plot(sizes, curve[metric], linestyle, color=colour, linewidth=1.2, label=label)
            if method == "random" and f"{metric}_low" in curve.columns:
                low = curve[f"{metric}_low"]
                high = curve[f"{metric}_high"]
                axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
        for method, (label, linestyle) in _NULL_STYLES.items():
            value = metrics.filter(method=method)[metric][0]
            axes.axhline(
                value, color=style.TEXT_COLOUR, linewidth=0.8, linestyle=linestyle, label=label
            )
        if len(user_subset):
            marker_style = {"marker": "D", "color": style.COLOURS[2], "label": "Requested"}
            style.plot_points(
                axes, user_subset["n_diseases"], user_subset[metric], 5, **marker_style
            )
        is_accuracy = metric in _ACCURACY_METRICS
        axes.set(
            xlabel="Diseases",
            ylabel=_METRIC_LABELS[metric],
            ylim=(0, 1.02 if is_accuracy else None),
            xmargin=0,
        )
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if is_accuracy:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, fontsize=7)
    return figure


def _plot_follow_up(follow_up: pl.DataFrame) -> Figure:
    figure = style.create_figure(2.5, 3.4)
    ages = follow_up["followed_to"]
    axes = figure.add_subplot(
        xlabel="Age at truncation (years)", ylabel="Assignments recovered", xticks=ages
    )
    for metric, colour, marker in zip(_ACCURACY_METRICS, style.COLOURS, "os", strict=False):
        axes.plot(
            ages,
            follow_up[metric],
            markersize=4,
            linewidth=1.2,
            label=_METRIC_LABELS[metric],
            color=colour,
            marker=marker,
        )
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure
