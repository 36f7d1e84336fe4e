"""The part of the report of `trajectories assign` and `run` that describes latent classes."""

from functools import partial

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule
from multimorb.report.disclosure.cohorts import count_assigned
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots import incidence
from multimorb.report.trajectories import class_plots
from multimorb.report.trajectories.cluster_description import ClusterDescription
from multimorb.report.trajectories.latent_methods import format_latent_methods
from multimorb.report.trajectories.target_relation import TargetRelation
from multimorb.trajectories import LatentMembershipResult
from multimorb.trajectories._assign.class_tables import compute_relative_entropy
from multimorb.trajectories.latent.assigner import CONFIDENT_P
from multimorb.trajectories.latent.fitting import LatentFit
from multimorb.trajectories.latent.structure import STRUCTURE_DESCRIPTIONS

_BURDEN_DEFINITION = (
    "the expected number of diseases by age 70 or, if the fitted ages exclude it, a nearby age"
)
_PROBABILITY_EDGES = np.linspace(0, 1, 21)


def build_latent_page(result: LatentMembershipResult, control: DisclosureControl) -> ReportPage:
    """Describe the classes, their relation to any target, and the selection of their number."""
    rule = control.rule
    has_estimate = rule.is_sufficient(result.sizes)
    classes = ClusterDescription(
        result, rule, ("class", "classes"), has_estimate, int(result.sizes.sum())
    )
    hazards = _mask_hazards(result, classes)
    target = TargetRelation(result, control, has_estimate, hazards)

    summary = [_format_selection(result.fit)] if result.fit else []
    figures = [_build_age_profile_figure(result, classes)]
    tables = [classes.build_clusters_table(_BURDEN_DEFINITION), classes.build_baseline_table()]
    if result.model.k > 1:
        summary += [
            classes.format_sizes(f"have no class with a probability of at least {CONFIDENT_P:g}"),
            _format_certainty(result),
            *classes.format_stability(),
        ]
        figures += _build_hazard_figures(result, hazards, rule)
    else:
        summary.append(
            "With one class, people differ only in their frailty, which is the column `frailty` of "
            "`membership.tsv`."
        )
    summary += target.format_summary()
    tables[1:1] = target.build_tables()
    figures += target.build_figures()
    if result.model.k > 1:
        figures += [*classes.build_prevalence_figures(), _build_certainty_figure(result, classes)]
    figures += _build_loading_figures(result, control)
    if result.fit and len(result.fit.models) > 1:
        figures.append(_build_selection_figure(result.fit))
        caption = (
            "Cross-validation of the number of classes. Log likelihoods are per person, the gain "
            "is over independent diseases, and SE is that of the difference from the best "
            "candidate."
        )
        tables.append(ReportTable("models", caption, result.fit.models))
    methods = format_latent_methods(result, classes, has_curves=bool(target.curves))
    return ReportPage(control.summary_line, summary, tables, figures, methods)


def _mask_hazards(result: LatentMembershipResult, classes: ClusterDescription) -> pl.DataFrame:
    """Drop the rare diseases, and blank the ratios that rest on few cases or a small class."""
    rule = classes.rule
    table = result.class_hazards
    weighted_cases = pl.col("weighted_cases")
    has_estimate = pl.Series(classes.has_estimate).gather(table["cluster"] - 1)
    return table.with_columns(
        pl.when(rule.is_sufficient(weighted_cases), has_estimate).then("hr")
    ).filter(rule.is_sufficient(weighted_cases.sum().over("disease").round()))


def _format_selection(fit: LatentFit) -> str:
    models = fit.models
    best = models.sort("gain", descending=True, maintain_order=True).row(0, named=True)
    if fit.is_k_fixed:
        if fit.model.k == 1:
            return "The number of classes was fixed at 1."
        text = (
            f"The number of classes was fixed at {fit.model.k} and compared only with one class, "
            "so another number may fit better."
        )
    else:
        text = f"Of 1 to {models['k'][-1]} classes, {best['k']} had the best held-out likelihood"
        if best["k"] != fit.model.k:
            text += f", and {fit.model.k} was the smallest number that did about as well"
        text += "."
        if fit.structure == "classes":  # Any other structure has a warning with its description.
            text += f" {STRUCTURE_DESCRIPTIONS['classes']}"
    text += (
        " Against independent diseases, the held-out log likelihood per person changes by "
        f"{models['gain'][0]:+.3f} with the frailty alone"
    )
    if fit.model.k > 1:
        gain = models.filter("selected")["gain"].item()
        text += f", and by {gain:+.3f} with {fit.model.k} classes"
    return f"{text}."


def _format_certainty(result: LatentMembershipResult) -> str:
    mean_p = np.nansum(result.mean_probabilities.diagonal() * result.sizes) / result.sizes.sum()
    return (
        f"The mean probability of the assigned class is {mean_p:.2f}, and the relative entropy is "
        f"{compute_relative_entropy(result.members):.2f} (1 if every assignment is certain). The "
        "probabilities allow for each person's observed window, so later analyses should use them "
        "in preference to the assigned class."
    )


def _build_age_profile_figure(
    result: LatentMembershipResult, classes: ClusterDescription
) -> ReportFigure:
    rule = classes.rule
    table = result.age_profiles
    has_estimate = pl.Series(classes.has_estimate).gather(table["cluster"] - 1)
    min_people = max(rule.min_count, incidence.MIN_AT_RISK)
    profiles = table.with_columns(
        pl.when(pl.col("weighted_people") >= min_people, has_estimate).then("rate")
    )
    caption = (
        "The rate of first diagnoses of the modelled diseases, in five-year bands of age that have "
        f"at least {min_people:,} diagnosed people."
    )
    if result.model.k > 1:
        caption += (
            " People are weighted by their class probabilities. The bars count the members of each "
            "class, and their pale parts the low-confidence assignments."
        )
    draw = partial(
        class_plots.plot_age_profiles, profiles, classes.sizes, classes.low_confidence_counts
    )
    return ReportFigure("age_profiles", caption, draw)


def _build_hazard_figures(
    result: LatentMembershipResult, hazards: pl.DataFrame, rule: DisclosureRule
) -> list[ReportFigure]:
    if not hazards["hr"].count():
        return []
    caption = (
        "The hazard ratio of each class against the average of the people at risk, at equal age, "
        "sex and frailty, averaged over age."
    )
    if len(result.model.diseases) > class_plots.MAX_DISEASES:
        caption += (
            f" The {class_plots.MAX_DISEASES} diseases are any targets and those with the largest "
            "ratios in each class; `class_hazards.tsv` has all."
        )
    if hazards["hr"].has_nulls():
        caption += f" Grey: fewer than {rule.min_count:,} probability-weighted cases."
    draw = partial(class_plots.plot_class_hazards, hazards, result.model.targets)
    return [ReportFigure("class_hazards", caption, draw)]


def _build_certainty_figure(
    result: LatentMembershipResult, classes: ClusterDescription
) -> ReportFigure:
    rule = classes.rule
    members = result.members
    largest_p = members.p.max(axis=0)[members.cluster > 0]
    counts, _ = np.histogram(np.minimum(largest_p, 1), _PROBABILITY_EDGES)
    counts = rule.suppress_bins(counts, count_assigned(result, rule).value)
    means = np.where(classes.has_estimate[:, None], result.mean_probabilities.round(2), np.nan)
    caption = (
        "Certainty of assignment. Left: the mean probability of each class among the members of "
        "each class. Right: the distribution of each person's largest probability."
    )
    draw = partial(class_plots.plot_certainty, means, counts, _PROBABILITY_EDGES)
    return ReportFigure("certainty", caption, draw)


def _build_loading_figures(
    result: LatentMembershipResult, control: DisclosureControl
) -> list[ReportFigure]:
    rule = control.rule
    case_counts = result.class_hazards.group_by("disease", maintain_order=True).agg(
        pl.col("weighted_cases").sum().round()
    )["weighted_cases"]
    loadings = result.loadings.filter(rule.is_reportable(case_counts, int(result.sizes.sum())))
    if loadings.is_empty():
        return []
    caption = (
        "Frailty loadings: the hazard ratio of each disease per standard deviation of the frailty, "
        "a person's general liability to disease within a class."
    )
    if len(loadings) > class_plots.MAX_DISEASES:
        caption += f" These are the {class_plots.MAX_DISEASES} largest; `loadings.tsv` has all."
    return [ReportFigure("loadings", caption, partial(class_plots.plot_loadings, loadings))]


def _build_selection_figure(fit: LatentFit) -> ReportFigure:
    caption = (
        "The gain in held-out log likelihood over independent diseases, for each number of classes "
        "with a frailty. A bar is one standard error of the difference from the best candidate, "
        "and the diamond marks the fitted model."
    )
    return ReportFigure("models", caption, partial(class_plots.plot_selection, fit.models))
