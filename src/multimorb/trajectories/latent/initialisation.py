"""Starting values for EM: one class, and then one more class at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.mortality import N_SEXES
from multimorb.trajectories.latent.cells import AGE_CUTS, ENTRY_CUTS
from multimorb.trajectories.latent.em import EmResult, EStep, run_em
from multimorb.trajectories.latent.maximisation import replace_parameters, update_model
from multimorb.trajectories.latent.records import estimate_washout_profile

_INITIAL_HAZARD = 1e-3
_INITIAL_LOADING = 0.3
#: The standard deviation of the levels and slopes of a new class's log hazard ratios.
_START_SD = 0.5
_REFERENCE_AGE = 50
_START_ITERATIONS = 17


def build_initial_model(
    cohort: Cohort, diseases: Sequence[str], targets: Sequence[str] = ()
) -> LatentClassModel:
    """Return a model with one class and constant hazards, and with the washout of `cohort`."""
    shape = (len(diseases), len(AGE_CUTS) + len(ENTRY_CUTS) + 2)
    return LatentClassModel(
        targets=tuple(targets),
        diseases=tuple(diseases),
        age_cuts=AGE_CUTS,
        entry_cuts=ENTRY_CUTS,
        proportions=np.ones(1),
        baseline=np.full((N_SEXES, *shape), _INITIAL_HAZARD),
        ratios=np.ones((1, *shape)),
        loadings=np.zeros(len(diseases)),
        washout_profile=estimate_washout_profile(cohort),
        washout=float(cohort.washout.years),
    )


def fit_independence(e_step: EStep, initial: LatentClassModel) -> LatentClassModel:
    """Fit one class with no frailty, from the result of `build_initial_model`."""
    model = initial
    for _ in range(2):  # The exposure of a prevalent case depends on the hazard.
        model = replace(update_model(model, e_step(model)), loadings=initial.loadings)
    return model


def _draw_start(
    independence: LatentClassModel, k: int, rng: np.random.Generator
) -> LatentClassModel:
    """Return `k` equally large classes, with random hazard ratios about `independence`."""
    log_ratios = _draw_log_ratios(independence, k, rng)
    return replace_parameters(
        independence,
        proportions=np.ones(k),
        baseline=independence.baseline,
        ratios=independence.ratios * np.exp(log_ratios - log_ratios.mean(axis=0)),
        loadings=np.full(len(independence.diseases), _INITIAL_LOADING),
    )


def _add_class(model: LatentClassModel, rng: np.random.Generator) -> LatentClassModel:
    """Return `model` with one more class, which has random hazard ratios about the average."""
    return replace_parameters(
        model,
        proportions=np.append(model.proportions, 1 / model.k),
        baseline=model.baseline,
        ratios=np.concatenate([model.ratios, np.exp(_draw_log_ratios(model, 1, rng))]),
        loadings=model.loadings,
    )


def _draw_log_ratios(model: LatentClassModel, k: int, rng: np.random.Generator) -> FloatArray:
    """Return (k, n_diseases, n_cells) log hazard ratios with a random level and slope in age."""
    levels, slopes = rng.normal(0, _START_SD, (2, k, len(model.diseases), 1))
    return levels + slopes * np.clip(model.cell_edges[0] / _REFERENCE_AGE - 1, -1, 1)


def find_start(
    e_step: EStep,
    independence: LatentClassModel,
    k: int,
    rng: np.random.Generator,
    n_starts: int,
    previous: LatentClassModel | None = None,
) -> EmResult:
    """Return the best of `n_starts` short runs of EM with `k` classes.

    The starts are random, except that the first extends `previous` if that has one class fewer.
    """
    starts = [_draw_start(independence, k, rng) for _ in range(n_starts if k > 1 else 1)]
    if previous is not None and previous.k == k - 1:
        starts[0] = _add_class(previous, rng)
    m_step = partial(update_model, is_start=True)
    results = [
        run_em(e_step, start, m_step=m_step, max_iterations=_START_ITERATIONS) for start in starts
    ]
    return max(results, key=lambda result: result.statistics.log_likelihood)
