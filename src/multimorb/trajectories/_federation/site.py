"""A site's part of each round of the latent class model."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from multimorb.base import progress
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import Provenance
from multimorb.base.validation import check_range
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import MAX_CLASSES, BirthTrend, LatentClassModel
from multimorb.data.latent_summary import (
    N_ROUNDS,
    HeldOutScores,
    InterimModel,
    LatentSiteSummary,
    RoundHeader,
)
from multimorb.trajectories._federation import refinement
from multimorb.trajectories._federation.cells import SiteCells, round_significant
from multimorb.trajectories._federation.mortality import summarise_mortality
from multimorb.trajectories._federation.results import LatentSummaryResult
from multimorb.trajectories.latent.birth_trend import add_birth_trend
from multimorb.trajectories.latent.cells import change_cuts, trim_cells
from multimorb.trajectories.latent.em import EStep, build_e_step, run_em
from multimorb.trajectories.latent.fitting import (
    DEFAULT_MAX_K,
    DEFAULT_MIN_PREVALENCE,
    MAX_SEARCH_PEOPLE,
    select_diseases,
)
from multimorb.trajectories.latent.initialisation import build_initial_model
from multimorb.trajectories.latent.records import OnsetRecords, match_diseases, shuffle_rows
from multimorb.trajectories.latent.selection import search_classes, select_candidate

#: A site and each of its classes need this multiple of `min_group` people.
_MIN_SITE_MULTIPLE = 5
_MIN_CLASS_MULTIPLE = 2
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Site:
    """A site's records of the diseases that it can share.

    Attributes
    ----------
    cohort
        The site's people.
    initial
        A model with the diseases, the cells and the site's washout.
    records
        The people with a known age, in random order.
    cells
        The cells in which diagnoses are shared.
    """

    cohort: Cohort
    initial: LatentClassModel
    records: OnsetRecords
    cells: SiteCells

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, diseases: Sequence[str], min_group: int, seed: int
    ) -> Self:
        """Extract the records of `diseases`, including those that are too rare to share."""
        initial = add_birth_trend(build_initial_model(cohort, diseases), cohort)
        records = OnsetRecords.from_cohort(cohort, initial, shuffle_rows(cohort, diseases, seed))
        return cls(cohort, initial, records, SiteCells.from_records(records, initial, min_group))

    def build_summary(
        self,
        header: RoundHeader,
        targets: Sequence[str],
        model: LatentClassModel,
        e_step: EStep,
        scores: HeldOutScores,
    ) -> LatentSiteSummary:
        """Return the statistics of `model`, without the classes that have few people here."""
        min_group = self.cells.min_group
        statistics = e_step(model)
        while model.k > 1 and statistics.class_sizes.min() < _MIN_CLASS_MULTIPLE * min_group:
            is_retained = np.arange(model.k) != statistics.class_sizes.argmin()
            proportions = model.proportions[is_retained]
            model = replace(
                model, proportions=proportions / proportions.sum(), ratios=model.ratios[is_retained]
            )
            statistics = e_step(model)
        is_prevalent = self.records.onset_cell >= model.n_bands
        rows = np.repeat(np.arange(self.records.n_people), np.diff(self.records.offsets))
        washout_area = None
        if len(np.unique(rows[is_prevalent])) >= min_group:
            washout_area = round(float(model.washout_profile.mean()), 2)
        diseases = self.cells.summarise_diseases(model, statistics)
        return LatentSiteSummary(
            header=header,
            checksum=self.cells.checksum,
            targets=tuple(targets),
            min_group=min_group,
            n_people=self.records.n_people,
            class_sizes=np.diff(statistics.class_sizes.cumsum().round(), prepend=0),
            age_cuts=model.age_cuts,
            entry_cuts=model.entry_cuts,
            time_at_risk=self.cells.time_at_risk,
            washout=model.washout,
            washout_area=washout_area,
            diseases=diseases,
            birth_trend=model.birth_trend and _round_trend(model.birth_trend, list(diseases)),
            mortality=summarise_mortality(self.cohort, model.diseases, min_group),
            scores=_round_scores(scores),
        )


def _round_trend(trend: BirthTrend, diseases: Sequence[str]) -> BirthTrend:
    slopes = {code: float(np.trunc(trend.slopes[code] * 1e4) / 1e4) for code in diseases}
    return BirthTrend(slopes, trend.group_years, trend.cell_years.round())


def _round_scores(scores: HeldOutScores) -> HeldOutScores:
    return replace(
        scores,
        means=scores.means.round(5),
        covariance=round_significant(scores.covariance, 7),
        independence_mean=round(scores.independence_mean, 5),
    )


def summarise_latent(
    cohort: Cohort,
    interim: InterimModel | None,
    *,
    targets: Sequence[str],
    k: int | None,
    max_k: int | None,
    min_prevalence: float | None,
    min_group: int,
    allow_missing: bool,
    seed: int,
    threads: int | None,
    executor: Executor | None,
) -> LatentSummaryResult:
    """Return the site's summary for the round after `interim` or, if that is None, for round 1."""
    options: dict[str, Any]
    with open_executor(threads, executor) as pool:
        if interim is None:
            options = {
                "target": targets,
                "k": k,
                "max_k": DEFAULT_MAX_K if max_k is None else max_k,
                "min_prevalence": DEFAULT_MIN_PREVALENCE
                if min_prevalence is None
                else min_prevalence,
                "allow_missing": allow_missing,
            }
            export, excluded = _summarise_first_round(
                cohort, **options, min_group=min_group, seed=seed, executor=pool
            )
        else:
            export = _summarise_later_round(
                cohort, interim, min_group=min_group, seed=seed, executor=pool
            )
            options = {"model": export.header.model}
            excluded = dict.fromkeys(
                sorted({*cohort.diseases} - {*export.diseases}), "excluded in round 1"
            )

    warnings = cohort.format_warnings()
    if n_excluded := len(cohort) - export.n_people:
        warnings.insert(0, f"Excluded {n_excluded:,} of the people: age missing, or before entry.")
    if excluded and interim is None:
        warnings.append(
            f"The summary omits {format_count(len(excluded), 'disease')} with a prevalence under "
            "`min_prevalence`, or with too few cases or non-cases."
        )
    options |= {"method": "latent", "round": export.header.number, "min_group": export.min_group}
    provenance = Provenance(
        "trajectories summarise", options, seed, cohort.sources, tuple(warnings)
    )
    return LatentSummaryResult(provenance, export, excluded, cohort)


def _summarise_first_round(
    cohort: Cohort,
    *,
    target: Sequence[str],
    k: int | None,
    max_k: int,
    min_prevalence: float,
    min_group: int,
    allow_missing: bool,
    seed: int,
    executor: Executor,
) -> tuple[LatentSiteSummary, dict[str, str]]:
    """Fit the site alone. Return its summary, and the reason for each excluded disease.

    Unless `k` is given, the summary has one class more than the site selects, because a class that
    is too faint here may be clear across the sites.
    """
    if k is not None:
        check_range("k", k, 1, MAX_CLASSES, integer=True)
    check_range("max_k", max_k, 2, MAX_CLASSES, integer=True)
    targets = list(dict.fromkeys(target))
    codes = match_diseases(cohort, targets) if allow_missing else map(cohort.find_disease, targets)
    recorded_targets = [code for code in codes if code is not None]
    diseases, excluded = select_diseases(cohort, recorded_targets, None, min_prevalence)
    site = Site.from_cohort(cohort, diseases, min_group, seed)
    shared = [code for code, cells in zip(diseases, site.cells.partitions, strict=True) if cells]
    if len(shared) < 2 or site.records.n_people < _MIN_SITE_MULTIPLE * min_group:
        raise InputError(
            f"With a `min_group` of {min_group:,}, a site needs {_MIN_SITE_MULTIPLE * min_group:,} "
            f"people, and 2 diseases with {min_group:,} cases and non-cases, but it has "
            f"{site.records.n_people:,} and {len(shared)}. This site cannot contribute to the fit, "
            "but it can still run assign."
        )
    if len(shared) < len(diseases):
        excluded |= dict.fromkeys(sorted({*diseases} - {*shared}), "too few cases or non-cases")
        site = Site.from_cohort(cohort, shared, min_group, seed)

    trimmed = trim_cells(site.initial, cohort)
    rows = shuffle_rows(cohort, shared, seed)[:MAX_SEARCH_PEOPLE]
    sample = OnsetRecords.from_cohort(cohort, trimmed, rows)
    ks = range(1, max_k + 1) if k is None else sorted({1, k})
    search = search_classes(
        sample, trimmed, ks, n_folds=refinement.N_FOLDS, seed=seed, executor=executor
    )
    with progress.track_task("Fitting classes"):
        e_step = build_e_step(site.records, executor)
        starts = search.fold_models[search.ks.index(k or min(search.selected_k + 1, max_k))]
        start = max(map(change_cuts, starts), key=lambda model: e_step(model).log_likelihood)
        model = run_em(e_step, start, max_iterations=_MAX_ITERATIONS, tolerance=_TOLERANCE).model
    scores = HeldOutScores(*(getattr(search, item.name) for item in fields(HeldOutScores)))
    return site.build_summary(RoundHeader(), targets, model, e_step, scores), excluded


def _summarise_later_round(
    cohort: Cohort, interim: InterimModel, *, min_group: int, seed: int, executor: Executor
) -> LatentSiteSummary:
    """Cross-validate the candidates of `interim` at the site, and summarise one after local EM."""
    index, site = _find_site(cohort, interim, seed)
    if min_group > site.cells.min_group:
        raise InputError(
            f"`min_group` must not exceed its value in round 1, {site.cells.min_group:,}, but is "
            f"{min_group:,}. To increase it, restart from round 1.",
            parameter="min_group",
        )
    header = interim.build_next_header()
    candidates = refinement.build_candidates(interim, index, site.initial)
    sample = site.records.get_slice(0, MAX_SEARCH_PEOPLE)
    scores = refinement.score_candidates(sample, site.initial, candidates, executor)
    selected_k = scores.ks[select_candidate(scores.means, scores.covariance)]
    k = header.fixed_k or max(interim.k, selected_k + (header.number < N_ROUNDS))
    candidate = candidates[min(k, len(candidates)) - 1].limit_prior_weight(
        refinement.MAX_PRIOR_PEOPLE
    )
    with progress.track_task("Fitting classes"):
        e_step = build_e_step(site.records, executor)
        model = candidate.fit(e_step)
    return site.build_summary(header, interim.summaries[index].targets, model, e_step, scores)


def _find_site(cohort: Cohort, interim: InterimModel, seed: int) -> tuple[int, Site]:
    """Return the index of the summary in `interim` that came from `cohort`, and the site."""
    for index, summary in enumerate(interim.summaries):
        codes = match_diseases(cohort, list(summary.diseases))
        if None not in codes and summary.n_people <= len(cohort):
            site = Site.from_cohort(cohort, sorted(filter(None, codes)), summary.min_group, seed)
            if site.cells.checksum == summary.checksum:
                return index, site
    sizes = format_list(f"{summary.n_people:,}" for summary in interim.summaries)
    raise InputError(
        f"`cohort` is not among the {format_count(len(interim.summaries), 'site')} of `model` (of "
        f"{sizes} people). Every round needs the same records, read with the same options. To add "
        "a site or to change its records, restart from round 1.",
        parameter="model",
    )
