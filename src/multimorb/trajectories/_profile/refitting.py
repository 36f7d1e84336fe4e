"""Removal of an outcome's influence on a latent class model that was fitted to the same people."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.latent.fitting import refit_latent
from multimorb.trajectories.latent.records import shuffle_rows
from multimorb.trajectories.memberships import Memberships

#: Overfitting can explain a smallest p-value in this range. A lower one is of a disease that
#: defines the classes, and a higher one needs no check.
REFIT_P_RANGE = (1e-8, 0.05)
_MAX_ITERATIONS = 20
_MAX_PEOPLE = 60_000
_MIN_DISEASES = 3


def is_refit_required(p_values: Sequence[float]) -> bool:
    """Return whether overfitting could explain the smallest of an outcome's `p_values`."""
    low, high = REFIT_P_RANGE
    return bool(low < np.fmin.reduce(p_values) < high)


def refit_members(
    cohort: Cohort, model: LatentClassModel, diseases: Collection[str]
) -> Memberships | None:
    """Return the memberships after continuing EM without `diseases`, or None if too few remain.

    Poorly determined classes adapt to the chance correlations of every fitted disease, so the
    parameters of the other diseases carry those of `diseases` even after their records are ignored.
    """
    indices = [index for index, code in enumerate(model.diseases) if code not in diseases]
    if len(indices) < _MIN_DISEASES:
        return None
    reduced_model = replace(
        model,
        targets=(),
        diseases=tuple(model.diseases[index] for index in indices),
        baseline=model.baseline[:, indices],
        ratios=model.ratios[:, indices],
        loadings=model.loadings[indices],
    )
    rows = shuffle_rows(cohort, reduced_model.diseases, DEFAULT_SEED)[:_MAX_PEOPLE]
    reduced_model = refit_latent(cohort, reduced_model, rows=rows, max_iterations=_MAX_ITERATIONS)
    return build_assigner(cohort, reduced_model, allow_missing=True, threads=1).members
