"""The coordinator's part of each round of the latent class model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import Provenance
from multimorb.base.validation import check_range
from multimorb.data.federation import check_distinct_cohorts
from multimorb.data.latent_model import MAX_CLASSES, BirthTrend, LatentClassModel
from multimorb.data.latent_summary import N_ROUNDS, InterimModel, LatentSiteSummary
from multimorb.data.mortality import N_SEXES
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories._federation.alignment import align_classes
from multimorb.trajectories._federation.cells import get_chain_order
from multimorb.trajectories._federation.mortality import pool_mortality
from multimorb.trajectories._federation.pooling import SiteTables, fit_common_model, fit_one_class
from multimorb.trajectories._federation.results import FederatedFitResult
from multimorb.trajectories.latent.birth_trend import replace_slopes
from multimorb.trajectories.latent.fitting import finalise_model
from multimorb.trajectories.latent.selection import ClassSearch, select_candidate
from multimorb.trajectories.latent.structure import STRUCTURE_DESCRIPTIONS, classify_structure

#: The sites cross-validate this many classes beyond the selected number, after each round.
_N_FURTHER_CANDIDATES = {1: 3, 2: 2}
_N_PROFILE_TIMES = 11


def fit_latent_sites(
    summaries: Sequence[LatentSiteSummary], *, k: int | None, max_k: int, seed: int
) -> FederatedFitResult:
    """Return the common model of one round's `summaries`."""
    if k is not None:
        check_range("k", k, 1, MAX_CLASSES, integer=True)
    check_range("max_k", max_k, 2, MAX_CLASSES, integer=True)
    _check_summaries(summaries)
    site_order = sorted(range(len(summaries)), key=lambda index: summaries[index].checksum)
    summaries = [summaries[index] for index in site_order]
    header = summaries[0].header
    fixed_k = k or header.fixed_k
    initial = _build_initial_model(summaries)
    sites = [SiteTables.from_summary(summary, initial) for summary in summaries]
    one_class = fit_one_class(initial, sites)
    alignments = align_classes(one_class, sites)
    if fixed_k and fixed_k > len(alignments):
        raise InputError(
            f"`k` must be at most {len(alignments)}, the number of classes in all the summaries, "
            f"not {fixed_k}. For more, the sites must pass `k` to summarise in round 1.",
            parameter="k",
        )
    site_ks = [
        item.scores.ks[select_candidate(item.scores.means, item.scores.covariance)]
        for item in summaries
    ]
    # Before the classes are aligned, the sites' likelihoods are not those of a common model.
    search = _pool_scores(summaries)
    corrected_search = _correct_optimism(search, summaries)
    selected_k = max(site_ks) if header.number == 1 else corrected_search.selected_k
    k = fixed_k or min(selected_k, max_k, len(alignments))

    model, site_statistics = fit_common_model(one_class, sites, alignments[k - 1])
    statistics = reduce(add, site_statistics)
    structure = None
    if header.number > 1:
        structure = classify_structure(
            model, statistics, corrected_search, is_k_fixed=bool(fixed_k)
        )
    finalised = finalise_model(model, statistics)
    class_order = _match_classes(finalised, model)
    mortality = pool_mortality(
        [item.mortality for item in summaries], _compute_coverage(one_class, sites)
    )
    model = replace(
        finalised, mortality=mortality, birth_trend=_pool_birth_trends(summaries, model)
    )
    if header.number < N_ROUNDS:
        n_candidates = fixed_k or min(k + _N_FURTHER_CANDIDATES[header.number], max_k)
        model = InterimModel.from_model(
            model,
            summaries=tuple(summaries),
            alignments=tuple(alignments[:n_candidates]),
            is_k_fixed=bool(fixed_k),
        )

    warnings = _list_warnings(summaries, model)
    if structure and structure != "classes":
        warnings.insert(0, STRUCTURE_DESCRIPTIONS[structure])
    options = {
        "method": "latent",
        "round": header.number,
        "k": fixed_k,
        "max_k": max_k,
        "n_sites": len(sites),
    }
    input_order = np.argsort(site_order)
    class_sizes = np.array([item.class_sizes[class_order] for item in site_statistics])
    return FederatedFitResult(
        provenance=Provenance("trajectories fit", options, seed, (), tuple(warnings)),
        model=model,
        summaries=tuple(summaries[index] for index in input_order),
        class_sizes=class_sizes[input_order],
        class_cases=statistics.events.sum(axis=(0, 3))[class_order],
        site_ks=tuple(site_ks[index] for index in input_order),
        search=search,
        structure=structure,
    )


def _match_classes(finalised: LatentClassModel, model: LatentClassModel) -> IntArray:
    """Return the index in `model` of each class of `finalised`, which has sorted the classes."""
    differences = (finalised.ratios[:, None] - model.ratios)[..., finalised.is_fitted_cell]
    costs = abs(differences).sum(axis=(2, 3))
    costs += abs(np.subtract.outer(finalised.proportions, model.proportions))
    return costs.argmin(axis=1)


def _check_summaries(summaries: Sequence[LatentSiteSummary]) -> None:
    """Raise `InputError` unless `summaries` are of one round, of distinct sites, and compatible."""
    first = summaries[0]
    for number, summary in enumerate(summaries[1:], 2):
        if summary.header.number != first.header.number:
            problem = (
                f"are of rounds {first.header.number} and {summary.header.number}. Pass every "
                "site's summary of the latest round"
            )
        elif summary.header != first.header:
            problem = (
                "were computed from different models. Every site must run summarise with the "
                "model.json of the latest fit"
            )
        elif set(map(normalise_code, summary.targets)) != set(map(normalise_code, first.targets)):
            problem = (
                f"have different targets: {format_list(first.targets) or 'none'}; and "
                f"{format_list(summary.targets) or 'none'}. Every site must pass the same `target`"
            )
        elif not (
            np.array_equal(summary.age_cuts, first.age_cuts)
            and np.array_equal(summary.entry_cuts, first.entry_cuts)
        ):
            problem = "have different age bands. Every site must use the same release of multimorb"
        else:
            continue
        raise InputError(f"Summaries 1 and {number} {problem}.", parameter="summaries")
    check_distinct_cohorts("summaries", [summary.checksum for summary in summaries])


def _build_initial_model(summaries: Sequence[LatentSiteSummary]) -> LatentClassModel:
    """Return a model with every disease of any site, and with the sites' average washout."""
    first = summaries[0]
    all_codes = sorted({code for summary in summaries for code in summary.diseases}, reverse=True)
    codes = {normalise_code(code): code for code in all_codes}
    targets = [
        codes[key] for key in dict.fromkeys(map(normalise_code, first.targets)) if key in codes
    ]
    washout = 0.0
    area = 0.5
    if late_sites := [summary for summary in summaries if summary.washout_area is not None]:
        washout, area = np.average(
            [(summary.washout, summary.washout_area) for summary in late_sites],
            axis=0,
            weights=[summary.n_people for summary in late_sites],
        ).tolist()
    exponent = area / max(1 - area, 0.01)  # The profile 1 - (1 - t)^exponent has this area.
    shape = (len(codes), first.time_at_risk.shape[1])
    return LatentClassModel(
        targets=tuple(targets),
        diseases=tuple(sorted(codes.values())),
        age_cuts=first.age_cuts,
        entry_cuts=first.entry_cuts,
        proportions=np.ones(1),
        baseline=np.ones((N_SEXES, *shape)),
        ratios=np.ones((1, *shape)),
        loadings=np.zeros(len(codes)),
        washout_profile=1 - np.linspace(1, 0, _N_PROFILE_TIMES) ** exponent,
        washout=washout,
    )


def _pool_scores(summaries: Sequence[LatentSiteSummary]) -> ClassSearch:
    """Average the held-out likelihoods over all people, for the candidates of every site."""
    ks = sorted(set.intersection(*(set(summary.scores.ks) for summary in summaries)))
    n_people = sum(summary.n_people for summary in summaries)
    means = np.zeros(len(ks))
    covariance = np.zeros((len(ks), len(ks)))
    independence_mean = 0.0
    for summary in summaries:
        scores = summary.scores
        weight = summary.n_people / n_people
        indices = np.searchsorted(scores.ks, ks)
        means += weight * scores.means[indices]
        covariance += weight**2 * scores.covariance[np.ix_(indices, indices)]
        independence_mean += weight * scores.independence_mean
    return ClassSearch(
        ks=tuple(ks),
        fold_models=(),
        means=means,
        covariance=covariance,
        independence_mean=independence_mean,
        n_people=sum(summary.scores.n_people for summary in summaries),
    )


def _correct_optimism(search: ClassSearch, summaries: Sequence[LatentSiteSummary]) -> ClassSearch:
    """Subtract the optimism of an in-sample fit: half a nat for each free ratio of each class.

    The candidates start from the previous summaries, which include the held-out people. A ratio is
    free if the summaries do not merge its class with another.
    """
    n_free_ratios = sum(
        len(disease.by_class.groups) - 1
        for summary in summaries
        for disease in summary.diseases.values()
    )
    ratios_per_class = n_free_ratios / max(1, sum(summary.k - 1 for summary in summaries))
    optimism = np.array(search.ks) * ratios_per_class / 2 / search.n_people
    return replace(search, means=search.means - optimism)


def _pool_birth_trends(
    summaries: Sequence[LatentSiteSummary], model: LatentClassModel
) -> BirthTrend | None:
    """Average the sites' trends by cases and time at risk, if they cover most of the people."""
    trends = [(item, item.birth_trend) for item in summaries if item.birth_trend]
    if 2 * sum(item.n_people for item, _ in trends) < sum(item.n_people for item in summaries):
        return None
    indices = {normalise_code(code): index for index, code in enumerate(model.diseases)}
    weighted_slopes = np.zeros(len(indices))
    n_cases = np.zeros(len(indices))
    for summary, trend in trends:
        for code, disease in summary.diseases.items():
            index = indices[normalise_code(code)]
            weighted_slopes[index] += disease.by_sex.events.sum() * trend.slopes[code]
            n_cases[index] += disease.by_sex.events.sum()
    years = np.concatenate([trend.group_years for _, trend in trends])
    time = np.array([summary.time_at_risk.sum(axis=0) for summary, _ in trends])
    weights = time[:, np.argsort(get_chain_order(model))] + 1e-6
    pooled = BirthTrend(
        slopes=dict.fromkeys(model.diseases, 0.0),
        group_years=np.linspace(years.min(), years.max(), len(trends[0][1].group_years)),
        cell_years=np.average([trend.cell_years for _, trend in trends], 0, weights).round(1),
    )
    return replace_slopes(replace(model, birth_trend=pooled), weighted_slopes / n_cases.clip(1))


def _compute_coverage(one_class: LatentClassModel, sites: Sequence[SiteTables]) -> FloatArray:
    """Return, for each site, the fraction of all diagnoses that are of diseases that it records."""
    is_recorded = np.array([site.is_recorded for site in sites])
    n_people = np.array([site.summary.n_people for site in sites])
    n_cases = sum(site.divide_by_sex(one_class.baseline).sum(axis=(0, 2)) for site in sites)
    prevalences = n_cases / (n_people @ is_recorded)
    return is_recorded @ prevalences / prevalences.sum()


def _list_warnings(summaries: Sequence[LatentSiteSummary], model: LatentClassModel) -> list[str]:
    warnings = []
    n_expected = summaries[0].header.n_sites or 0
    if len(summaries) < n_expected:
        warnings.append(
            "A site of the previous round has no summary in this one. The model omits that site, "
            "which cannot take part in a later round."
        )
    if len(model.targets) < len(set(map(normalise_code, summaries[0].targets))):
        warnings.append("The model omits a target that has too few cases at every site.")
    if any(len(summary.diseases) < len(model.diseases) for summary in summaries):
        warnings.append(
            "Not every site shared every disease of the model. A site with no column for one must "
            "pass `allow_missing=True` to use the model."
        )
    return warnings
