"""Local EM at a site, in which the other sites' statistics act as a prior."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.parallel import map_with_progress
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.latent_summary import HeldOutScores, InterimModel
from multimorb.trajectories._federation.pooling import (
    SiteTables,
    fit_common_model,
    fit_one_class,
    stratify_statistics,
    update_stratified,
)
from multimorb.trajectories.latent.em import EStep, build_e_step, run_em
from multimorb.trajectories.latent.initialisation import fit_independence
from multimorb.trajectories.latent.likelihood import LatentStatistics, compute_log_likelihoods
from multimorb.trajectories.latent.records import OnsetRecords

#: The other sites count as at most this many people in the fit whose statistics are shared. At
#: their full weight, a round would move the common model little more than one step of EM does.
MAX_PRIOR_PEOPLE = 500
N_FOLDS = 2
_MAX_ITERATIONS = 60
_MAX_FOLD_ITERATIONS = 14
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Candidate:
    """A common model on one site's diseases, with the statistics of the other sites.

    Attributes
    ----------
    model
        The starting values.
    others
        The other sites' statistics, each rescaled to the baseline of `model`. None with one site.
    """

    model: LatentClassModel
    others: LatentStatistics | None

    def limit_prior_weight(self, max_people: float) -> Self:
        """Return the candidate with the other sites counted as at most `max_people`."""
        if self.others is None:
            return self
        weight = min(1.0, max_people / self.others.class_sizes.sum())
        values = (weight * getattr(self.others, item.name) for item in fields(self.others))
        return replace(self, others=LatentStatistics(*values))

    def fit(self, e_step: EStep, max_iterations: int = _MAX_ITERATIONS) -> LatentClassModel:
        """Fit the site's proportions and baseline, and ratios and loadings that the sites share."""
        return run_em(
            e_step,
            self.model,
            m_step=self._update_model,
            max_iterations=max_iterations,
            tolerance=_TOLERANCE,
        ).model

    def _update_model(
        self, model: LatentClassModel, statistics: LatentStatistics
    ) -> LatentClassModel:
        combined = statistics
        if self.others is not None:
            combined += stratify_statistics(self.others, model)
        return update_stratified(model, statistics, combined)


def build_candidates(
    interim: InterimModel, site_index: int, initial: LatentClassModel
) -> list[Candidate]:
    """Return a candidate for each alignment of `interim`, on the diseases of `initial`."""
    sites = [SiteTables.from_summary(summary, initial) for summary in interim.summaries]
    one_class = fit_one_class(initial, sites)
    candidates = []
    for alignment in interim.alignments:
        model, statistics = fit_common_model(one_class, sites, alignment)
        del statistics[site_index]
        others = [stratify_statistics(item, model) for item in statistics]
        candidates.append(Candidate(model, reduce(add, others) if others else None))
    return candidates


def score_candidates(
    records: OnsetRecords,
    initial: LatentClassModel,
    candidates: Sequence[Candidate],
    executor: Executor,
) -> HeldOutScores:
    """Cross-validate `candidates` on `records`, which must be in random order."""
    score = partial(_score_candidate, records, initial)
    independence, *scores = map_with_progress(
        executor, score, [None, *candidates], "Cross-validating classes"
    )
    return HeldOutScores(
        ks=tuple(candidate.model.k for candidate in candidates),
        means=np.mean(scores, axis=1),
        covariance=np.atleast_2d(np.cov(scores)) / records.n_people,
        independence_mean=float(independence.mean()),
        n_people=records.n_people,
    )


def _score_candidate(
    records: OnsetRecords, initial: LatentClassModel, candidate: Candidate | None
) -> FloatArray:
    """Return each person's held-out log likelihood under `candidate` or, if None, independence."""
    folds = np.arange(records.n_people) % N_FOLDS
    log_likelihoods = []
    for fold in range(N_FOLDS):
        e_step = build_e_step(records.take_rows(np.flatnonzero(folds != fold)))
        if candidate is None:
            model = fit_independence(e_step, initial)
        else:
            model = candidate.fit(e_step, _MAX_FOLD_ITERATIONS)
        held_out = records.take_rows(np.flatnonzero(folds == fold))
        log_likelihoods.append(compute_log_likelihoods(held_out, model))
    return np.concatenate(log_likelihoods)
