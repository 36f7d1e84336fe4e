"""The reports of `trajectories summarise`, and of `fit` for the latent class model."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from multimorb.base.arrays import FloatArray
from multimorb.base.formatting import format_count
from multimorb.base.version import __version__
from multimorb.data.latent_summary import N_ROUNDS
from multimorb.report import style
from multimorb.report.disclosure.cohorts import count_summarised
from multimorb.report.disclosure.control import DisclosureControl, build_count_column
from multimorb.report.disclosure.federation import count_site_people
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.report.trajectories import class_plots
from multimorb.trajectories import FederatedFitResult, LatentSummaryResult, SummaryResult
from multimorb.trajectories.latent.selection import MIN_GAIN
from multimorb.trajectories.latent.structure import STRUCTURE_DESCRIPTIONS

#: A segment of a site's bar is labelled from this proportion.
_MIN_LABELLED_PROPORTION = 0.06


@register_page
def build_summarise_page(result: SummaryResult, control: DisclosureControl) -> ReportPage:
    """Describe the groups of scores that the site exports."""
    rule = control.rule
    n_followed, n_not_followed = count_summarised(result, rule)
    summary = [
        "Send summary.json, and no other file from this directory. It contains each group's size "
        "and mean change in score, and the site's sum of squares. It has no id and no diagnosis.",
        "A minimum group size is not a formal privacy guarantee. Two summaries of nearly the same "
        "people can be differenced, so send only one.",
    ]
    if rule.is_active and not control.exportable_files:
        summary.append(
            f"Have summary.json checked before export: fewer than {rule.min_count:,} people are in "
            "one of its groups, or outside them all. `min_group` sets the size of the groups."
        )
    overview = result.get_main_table().with_columns(
        build_count_column("n_people", [n_followed]),
        build_count_column("n_not_followed", [n_not_followed]),
    )
    methods = (
        f"Using multimorb {__version__}, the changes in multimorbidity score of the {n_followed} "
        "people with complete follow-up were aggregated into "
        f"{format_count(len(result.export.sizes), 'group')} of at least "
        f"{result.provenance.options['min_group']} people. Only the group sizes, the group means "
        "and the total sums of squares were exported from the site."
    )
    table = ReportTable("overview", "The people and groups in the summary.", overview)
    return ReportPage(control.summary_line, summary, [table], [], methods)


@register_page
def build_latent_summary_page(
    result: LatentSummaryResult, control: DisclosureControl
) -> ReportPage:
    """Describe the aggregate data that the site exports, and the next step."""
    rule = control.rule
    export = result.export
    n_people = count_site_people(result, rule)
    summary = [
        "Send summary.json, and no other file from this directory, to the coordinator, who runs "
        "`trajectories fit` on every site's file. The other sites will see it too.",
        "It contains the class sizes; diagnoses and time at risk by disease, age, and sex or "
        "class; deaths; frailty loadings and trends in year of birth; and held-out likelihoods. It "
        "has no id. Cells were merged until each, and "
        f"its difference from any margin, had at least {export.min_group:,} people. For an "
        "output checker, `cells.tsv` and `mortality.tsv` list them.",
        "A minimum cell size is not a formal privacy guarantee. The counts by sex and age, and the "
        "deaths, are equal in every round. Those by class are not, so their difference between "
        "rounds can reflect a few people who changed class. Send one file in each round.",
    ]
    if rule.is_active and not control.exportable_files:
        summary.append(
            f"Have summary.json checked before export: fewer than {rule.min_count:,} people may be "
            "in one of its cells, have a target, or be excluded from it. `min_group` sets the size "
            "of the cells."
        )
    overview = result.get_main_table().with_columns(build_count_column("n_people", [n_people]))
    start = "random starts" if export.header.number == 1 else "the previous round's common model"
    methods = (
        f"In round {export.header.number} of {N_ROUNDS}, a latent class model of the ages at onset "
        f"of {len(export.diseases):,} diseases was fitted to {n_people} people at this site, from "
        f"{start}, using multimorb {__version__}. Only aggregate statistics were exported, in "
        f"cells of at least {export.min_group:,} people."
    )
    table = ReportTable("overview", "The contents of the summary.", overview)
    return ReportPage(control.summary_line, summary, [table], [], methods)


@register_page
def build_federated_fit_page(result: FederatedFitResult, control: DisclosureControl) -> ReportPage:
    """Describe the common classes, their sizes at each site, and the next step."""
    rule = control.rule
    frames = result.tables()
    class_sizes = result.class_sizes.sum(axis=0)
    sizes = rule.merge_counts(
        class_sizes.astype(int), int(class_sizes.sum()), int(class_sizes.argmax())
    )
    classes = frames["classes"].with_columns(
        build_count_column("n_people", sizes),
        pl.when(rule.is_sufficient(pl.col("n_people"))).then("burden"),
    )
    if rule.is_small(class_sizes).any():
        classes = classes.drop("proportion")
    tables = [
        ReportTable(
            "classes",
            "The classes. Sizes are sums of probabilities. Burden is the expected number of "
            "diseases by age 70 or, if the fitted ages exclude it, a nearby age.",
            classes,
        ),
        ReportTable(
            "sites",
            "The sites, in the order of their files, with the number of classes that each one's "
            "held-out likelihood selects.",
            frames["sites"].select(pl.exclude("^n_class_.*$")),
        ),
    ]
    figures = list(_iter_class_figures(result, frames["class_hazards"], control))
    if result.round_number > 1 and len(frames["models"]) > 1:
        caption = (
            "The gain in held-out log likelihood over independent diseases, averaged over the "
            "people of all sites. A bar is one standard error of the difference from the best "
            "candidate, and the diamond marks the fitted model."
        )
        draw = partial(class_plots.plot_selection, frames["models"])
        figures.append(ReportFigure("models", caption, draw))
        caption = "Cross-validation of the number of classes. Log likelihoods are per person."
        tables.append(ReportTable("models", caption, frames["models"]))
    methods = " ".join(_iter_methods(result))
    return ReportPage(control.summary_line, list(_iter_summary(result)), tables, figures, methods)


def _iter_class_figures(
    result: FederatedFitResult, hazards: pl.DataFrame, control: DisclosureControl
) -> Iterator[ReportFigure]:
    rule = control.rule
    if result.model.k == 1:
        return
    hazards = hazards.with_columns(
        pl.when(rule.is_sufficient(pl.col("weighted_cases").round(3))).then("hr")
    ).filter([not control.is_rare(disease) for disease in hazards["disease"]])
    if hazards["hr"].count():
        caption = (
            "The hazard ratio of each class against the average of the people at risk, at equal "
            "site, age, sex and frailty, averaged over age."
        )
        if len(result.model.diseases) > class_plots.MAX_DISEASES:
            caption += " The diseases are any targets and those with the largest ratios."
        if hazards["hr"].has_nulls():
            caption += f" Grey: fewer than {rule.min_count:,} probability-weighted cases."
        draw = partial(class_plots.plot_class_hazards, hazards, result.model.targets)
        yield ReportFigure("class_hazards", caption, draw)
    if not rule.is_small(result.class_sizes).any():
        caption = "The proportion of each site's people in each class."
        yield ReportFigure("sites", caption, partial(_plot_site_classes, result.class_sizes))


def _iter_summary(result: FederatedFitResult) -> Iterator[str]:
    if result.is_final:
        yield (
            "This was the last round. Send model.json to every site, which can pass it as `model` "
            "to `trajectories assign`, `profile` or `predict`."
        )
    else:
        yield (
            f"Next, send model.json to every site for round {result.round_number + 1}. Each passes "
            "it as `model` to `trajectories summarise`, and returns its new summary.json. This "
            "interim model contains every site's summary, and already works with `trajectories "
            "assign`."
        )
    if result.provenance.options["k"]:
        yield f"The number of classes was fixed at {result.model.k}."
    elif result.round_number == 1:
        yield (
            "The number of classes is provisional: it is the largest that any site selected alone. "
            "The sites cross-validate common models in the next round."
        )
    if result.structure == "classes":  # Any other structure has a warning with its description.
        yield STRUCTURE_DESCRIPTIONS["classes"]
    n_sites = np.count_nonzero(result.class_sizes, axis=0)
    for cluster in np.flatnonzero((n_sites == 1) & (len(result.summaries) > 1)) + 1:
        yield f"Class {cluster} was found at only one site, so it may reflect local coding."


def _iter_methods(result: FederatedFitResult) -> Iterator[str]:
    model = result.model
    min_group = min(summary.min_group for summary in result.summaries)
    yield (
        f"Using multimorb {__version__}, ages at first diagnosis of {len(model.diseases):,} "
        f"diseases at {format_count(len(result.summaries), 'site')} were modelled by a mixture of "
        "latent classes, on each person's observed window. Hazards were piecewise constant in age, "
        "and were the product of a sex-specific baseline, a class-specific hazard ratio and a "
        "log-normal frailty."
    )
    yield (
        f"In {format_count(result.round_number, 'round')}, each site fitted the model by "
        "expectation-maximisation, and shared probability-weighted diagnoses and time at risk in "
        f"cells of at least {min_group:,} people. The sites' classes were aligned by agglomerative "
        "clustering on Poisson deviance, and their hazard ratios were pooled with stratification "
        "by site."
    )
    if model.birth_trend:
        yield "Each disease had a log-linear trend in year of birth, averaged over the sites."
    if result.round_number > 1:
        yield (
            "After the first round, each site started from the common model, with the other "
            "sites' statistics as a prior."
        )
    if result.provenance.options["k"]:
        yield f"The number of classes was set to {model.k}."
    elif result.round_number == 1:
        yield "The number of classes was the largest that any site selected by cross-validation."
    else:
        yield (
            f"Models with 1 to {result.search.ks[-1]} classes were cross-validated at each site, "
            "and the smallest whose pooled held-out log likelihood, less half a nat for each "
            f"free hazard ratio, was within one paired standard error (or {MIN_GAIN:g} per person) "
            "of the best was selected."
        )


def _plot_site_classes(class_sizes: FloatArray) -> Figure:
    n_sites, n_classes = class_sizes.shape
    figure = style.create_figure(1.1 + 0.26 * n_sites + 0.16 * (n_classes // 11), 5.6)
    axes = figure.add_subplot(
        xlabel="People", ylabel="Site", xlim=(0, 1), ylim=(n_sites + 0.6, 0.4)
    )
    sites = np.arange(1, n_sites + 1)
    proportions = class_sizes / class_sizes.sum(axis=1, keepdims=True)
    starts = proportions.cumsum(axis=1) - proportions
    for index, widths in enumerate(proportions.T):
        colour = style.get_cluster_style(index + 1)["color"]
        bars = axes.barh(
            sites, widths, 0.7, starts[:, index], color=colour, edgecolor="white", label=index + 1
        )
        labels = [f"{width:.0%}" if width >= _MIN_LABELLED_PROPORTION else "" for width in widths]
        box = {"facecolor": "white", "linewidth": 0, "alpha": 0.8, "pad": 1}
        axes.bar_label(bars, labels, label_type="center", fontsize=7, bbox=box)
    axes.set_yticks(sites)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(title="Class", loc="outside upper center", ncols=min(n_classes, 10), fontsize=7)
    return figure
