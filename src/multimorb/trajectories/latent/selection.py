"""Selection of the number of classes by cross-validated likelihood."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray
from multimorb.base.parallel import create_states
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories.latent.em import build_e_step, run_em
from multimorb.trajectories.latent.initialisation import find_start, fit_independence
from multimorb.trajectories.latent.likelihood import compute_log_likelihoods
from multimorb.trajectories.latent.records import OnsetRecords

#: The search stops after this many numbers of classes beyond the one that it would select.
MAX_STALLED_STEPS = 2
#: More classes must raise the held-out log likelihood by at least this many nats per person.
MIN_GAIN = 0.001
#: Samples of up to this many people have four folds, and larger ones two.
_MAX_FOUR_FOLD_PEOPLE = 10_000
_N_STARTS = 2
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class ClassSearch:
    """The cross-validation of candidate numbers of classes.

    Attributes
    ----------
    ks : tuple of int
        The candidates, in ascending order.
    fold_models : tuple of tuple of LatentClassModel
        For each candidate, the model that was fitted without each fold.
    means : ndarray of shape (n_candidates,)
        Held-out log likelihood per person.
    covariance : ndarray of shape (n_candidates, n_candidates)
        Sampling covariance of `means`.
    independence_mean : float
        Held-out log likelihood per person with one class and no frailty.
    n_people : int
        Number of people in the cross-validation.
    """

    ks: tuple[int, ...]
    fold_models: tuple[tuple[LatentClassModel, ...], ...]
    means: FloatArray
    covariance: FloatArray
    independence_mean: float
    n_people: int

    @property
    def n_folds(self) -> int:
        """The number of folds."""
        return len(self.fold_models[0])

    @property
    def selected_k(self) -> int:
        """The smallest candidate within one paired standard error of the best."""
        return self.ks[select_candidate(self.means, self.covariance)]

    def build_table(self, selected_k: int) -> pl.DataFrame:
        """Return each candidate's held-out log likelihood, its gain and its paired standard error.

        All are per person. The gain is over independent diseases, and the standard error is that of
        the difference from the best candidate.
        """
        return pl.DataFrame(
            {
                "k": self.ks,
                "held_out_log_likelihood": self.means,
                "gain": self.means - self.independence_mean,
                "se": compute_paired_errors(self.means, self.covariance),
                "selected": [k == selected_k for k in self.ks],
            }
        )


def compute_paired_errors(means: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return the standard error of the difference between each of `means` and the largest."""
    best = np.argmax(means)
    variances = np.diag(covariance) + covariance[best, best] - 2 * covariance[best]
    return np.sqrt(np.maximum(variances, 0))


def select_candidate(means: FloatArray, covariance: FloatArray) -> int:
    """Return the first index whose mean is within one paired standard error of the largest.

    A difference under `MIN_GAIN` is a tie, however precisely it is estimated.
    """
    margins = np.maximum(compute_paired_errors(means, covariance), MIN_GAIN)
    return int(np.argmax(means.max() - means <= margins))


class _FoldTask(NamedTuple):
    records: OnsetRecords
    initial: LatentClassModel
    fold: int
    n_folds: int
    seed: int


class _Fold:
    """The training and held-out people of one fold, which stay on a worker during the search."""

    def __init__(self, task: _FoldTask) -> None:
        is_held_out = np.arange(task.records.n_people) % task.n_folds == task.fold
        self.held_out = task.records.take_rows(np.flatnonzero(is_held_out))
        self.e_step = build_e_step(task.records.take_rows(np.flatnonzero(~is_held_out)))
        self.independence = fit_independence(self.e_step, task.initial)
        self.model = self.independence
        self.entropy = (task.seed, task.fold)

    def score_independence(self) -> FloatArray:
        """Return the held-out log likelihoods with one class and no frailty."""
        return compute_log_likelihoods(self.held_out, self.independence)

    def fit_candidate(self, k: int) -> tuple[LatentClassModel, FloatArray]:
        """Return the model with `k` classes, and its held-out log likelihoods."""
        rng = np.random.default_rng([*self.entropy, k])
        model = find_start(self.e_step, self.independence, k, rng, _N_STARTS, self.model).model
        model = run_em(
            self.e_step, model, max_iterations=_MAX_ITERATIONS, tolerance=_TOLERANCE
        ).model
        self.model = model
        return model, compute_log_likelihoods(self.held_out, model)


def search_classes(
    records: OnsetRecords,
    initial: LatentClassModel,
    ks: Sequence[int],
    *,
    seed: int,
    executor: Executor,
    n_folds: int | None = None,
) -> ClassSearch:
    """Cross-validate the ascending `ks` until the held-out likelihood stalls.

    `records` must be in random order, and `initial` from `build_initial_model`. Each fold has its
    own starts, so that no held-out person influences the model that scores that person.
    """
    if n_folds is None:
        n_folds = 4 if records.n_people <= _MAX_FOUR_FOLD_PEOPLE else 2
    tasks = [_FoldTask(records, initial, fold, n_folds, seed) for fold in range(n_folds)]
    folds = create_states(executor, _Fold, tasks)
    independence_mean = float(np.concatenate(folds.apply_step(_Fold.score_independence)).mean())
    fold_models = []
    scores = []
    with progress.track_task("Cross-validating classes", len(ks)) as advance:
        for k in ks:
            results = folds.apply_step(partial(_Fold.fit_candidate, k=k))
            fold_models.append(tuple(model for model, _ in results))
            scores.append(np.concatenate([log_likelihoods for _, log_likelihoods in results]))
            means = np.mean(scores, axis=1)
            covariance = np.atleast_2d(np.cov(scores)) / records.n_people
            advance()
            if len(scores) > select_candidate(means, covariance) + MAX_STALLED_STEPS:
                break
    return ClassSearch(
        ks=tuple(ks[: len(scores)]),
        fold_models=tuple(fold_models),
        means=means,
        covariance=covariance,
        independence_mean=independence_mean,
        n_people=records.n_people,
    )
