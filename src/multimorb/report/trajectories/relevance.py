"""The report of `trajectories relevance`, which that of `trajectories run` includes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.base.formatting import format_count, format_list
from multimorb.base.version import __version__
from multimorb.data.federation import MAX_UNPENALISED_CANDIDATES
from multimorb.data.observation import ObservationSummary
from multimorb.report.disclosure.control import DisclosureControl, build_count_column
from multimorb.report.observation import format_observation_methods, format_observation_summary
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.report.trajectories.relevance_plots import (
    MAX_NEIGHBOURS,
    MIN_EDGE_PROBABILITY,
    describe_suppression,
    plot_chain_agreement,
    plot_neighbourhoods,
    plot_relevances,
)
from multimorb.trajectories import RelevanceResult
from multimorb.trajectories._relevance.interval_data import ENTRY_COVARIATE

_CONVERGENCE_COLUMNS = (
    "before_age",
    "n_people",
    "n_variables",
    "agreed",
    "spread",
    "largest_se",
    "geweke_passed",
)


@register_page
def build_relevance_page(result: RelevanceResult, control: DisclosureControl) -> ReportPage:
    """Describe the relevances, the targets' neighbours, and the convergence of the chains."""
    rule = control.rule
    targets = format_list(control.mask_names(result.targets))
    relevances = np.where(result.find_suppressed_weights(rule), np.nan, result.weights.values)
    n_followed = _mask_network_sizes(result, rule)
    has_unobserved = bool(result.find_unobserved_weights().any())
    reportable_masks = {
        interval: mask
        for interval, network in enumerate(result.networks)
        if network.posterior and (mask := result.find_reportable_variables(interval, rule)).any()
    }
    figures = [
        ReportFigure(
            "relevance",
            "The posterior probability that each disease is a parent, child or co-parent of "
            f"{targets}. A lag refers to a diagnosis by the end of an earlier interval."
            + describe_suppression(relevances, rule.min_count, has_unobserved=has_unobserved),
            partial(plot_relevances, result.weights, relevances, result.cohort.names),
        ),
        ReportFigure(
            "neighbourhood",
            f"Up to {MAX_NEIGHBOURS} variables that are adjacent to {targets} with a posterior "
            f"probability above {MIN_EDGE_PROBABILITY:g}. Line width shows that probability. An "
            "arrow marks a direction that is at least three times as probable as the reverse, and "
            "need not be causal. Squares are covariates, and grey circles with a prime are lagged "
            "diseases.",
            partial(plot_neighbourhoods, result, reportable_masks, n_followed),
        ),
        ReportFigure(
            "agreement",
            "Each variable's minimum and maximum relevance over the independent MCMC chains. The "
            "band is the convergence tolerance.",
            partial(plot_chain_agreement, result, reportable_masks),
        ),
    ]
    convergence = result.tables()["convergence"].select(_CONVERGENCE_COLUMNS)
    tables = [
        ReportTable(
            "relevance",
            "The most relevant diseases, by age interval.",
            result.rank_diseases(relevances[:, 0]),
        ),
        ReportTable(
            "convergence",
            "MCMC convergence, judged by the largest difference in relevance between independent "
            "chains. Geweke's test is shown only for comparison, since a chain that is trapped in "
            "one mode passes it.",
            convergence.with_columns(build_count_column("n_people", n_followed)),
        ),
    ]
    overview = _describe_relevances(result, relevances, control)
    if not reportable_masks:
        overview = f"No interval has {rule.min_count:,} cases of a target, so none is described."
        figures = []
    observation = ObservationSummary.from_cohort(result.cohort)
    summary = [
        overview,
        _describe_convergence(result),
        *format_observation_summary(observation, rule),
    ]
    methods = " ".join([*format_observation_methods(observation), *_iter_methods(result, control)])
    return ReportPage(control.summary_line, summary, tables, figures, methods)


def _mask_network_sizes(result: RelevanceResult, rule: DisclosureRule) -> list[MaskedCount]:
    """Mask the networks' numbers of people, which are nested only if all entered at birth."""
    counts = [network.n_people for network in result.networks]
    if result.cohort.has_late_entry:
        return [rule.round_count(count) for count in counts]
    return rule.merge_nested_counts(counts, len(result.cohort))


def _describe_relevances(
    result: RelevanceResult, relevances: FloatArray, control: DisclosureControl
) -> str:
    n_relevant = (relevances > 0.5).any(axis=1).sum(axis=0)
    counts = [
        f"{count} {result.intervals.format_label(interval).lower()}"
        for interval, count in enumerate(n_relevant)
        if not result.networks[interval].is_before_entry
    ]
    codes = control.mask_names(result.targets)
    names = result.cohort.get_disease_names(codes)
    targets = format_list(
        f"{code} ({name})" if name else code for code, name in zip(codes, names, strict=True)
    )
    text = (
        f"Number of diseases with a relevance to {targets} above 0.5: "
        f"{format_list(counts, max_items=20)}."
    )
    if ages := result.intervals.format_bounds(
        [network.is_before_entry for network in result.networks]
    ):
        text += f" There is no network at age {ages}, where too few people are under observation."
    reasons = result.diseases.filter(pl.col("reason").is_not_null())["reason"]
    if len(reasons):
        text += f" Excluded as {reasons[0]}: {format_count(len(reasons), 'disease')}."
    return text


def _describe_convergence(result: RelevanceResult) -> str:
    options = result.provenance.options
    chains = f"The {options['runs']} independent MCMC chains"
    if result.agreed:
        return f"{chains} converged: every relevance agrees within {options['tolerance']:g}."
    return (
        f"{chains} did not converge to within {options['tolerance']:g}, so the results may depend "
        "on the seed."
    )


def _iter_methods(result: RelevanceResult, control: DisclosureControl) -> Iterator[str]:
    options = result.provenance.options
    scoring = result.scoring
    bounds = result.intervals.format_bounds(
        [not network.is_before_entry for network in result.networks]
    )
    status = "under observation at" if result.cohort.has_late_entry else "followed to"
    yield (
        "Following Gezsi et al. 2024, we fitted a Bayesian network for each interval from birth to "
        f"age {bounds}, among the people {status} the end of that interval."
    )
    if options["shared"]:
        yield "The networks included the diseases shared by all sites."
    else:
        yield (
            "The networks included diseases with a prevalence of at least "
            f"{100 * options['min_prevalence']:g}% in the cohort or among cases of a target."
        )
    yield f"Onsets at birth were {'included' if result.intervals.birth_onsets else 'excluded'}."
    parent_only = list(options["covariates"])
    if any(ENTRY_COVARIATE in network.variables["variable"] for network in result.networks):
        parent_only.append("the quartile of age at entry")
    n_lags = max(network.n_lags for network in result.networks if network.posterior)
    if n_lags:
        parent_only.append(f"the diseases of {format_count(n_lags, 'earlier interval')}")
    if parent_only:
        yield f"We allowed {format_list(parent_only)} only as parents."
    if n_lags and result.cohort.has_late_entry:
        yield (
            "An earlier interval was included only if at least half of the people had also been "
            "under observation at its end, and the network was then restricted to those people."
        )
    prior = "a uniform prior over structures"
    if scoring.prior == "sparse":
        prior = (
            f"prior odds for each edge of min(1, {MAX_UNPENALISED_CANDIDATES}/m), where m is the "
            "number of candidate parents"
        )
    yield (
        "Structures were scored by BDeu (Heckerman et al. 1995) with an equivalent sample size of "
        f"{scoring.ess:g}, at most {format_count(scoring.max_parents, 'parent')} per node, and "
        f"{prior}."
    )
    targets = format_list(control.mask_names(result.targets), conjunction="or")
    yield (
        "The relevance of a disease was its posterior probability of being in the Markov boundary "
        f"of {targets}, averaged over {options['runs']} independent MCMC chains in multimorb "
        f"{__version__}. Relevances differed between chains by at most {result.spread:.3f}."
    )
