"""Predictions at landmarks for people whom the model has not seen."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import BoolArray, IntArray
from multimorb.base.parallel import SerialExecutor, map_with_progress
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.mortality import fit_mortality
from multimorb.trajectories._predict.absolute_risk import Float32Array
from multimorb.trajectories._predict.baselines import (
    BaselineModel,
    OutcomeRecords,
    find_cells,
    fit_baselines,
)
from multimorb.trajectories._predict.landmarks import Landmark
from multimorb.trajectories._predict.metrics import OutcomeSample
from multimorb.trajectories._predict.predictor import RiskPredictor
from multimorb.trajectories.latent.birth_trend import add_birth_trend
from multimorb.trajectories.latent.cells import change_cuts, expand_statistics, trim_cells
from multimorb.trajectories.latent.em import build_e_step, run_em
from multimorb.trajectories.latent.fitting import finalise_model
from multimorb.trajectories.latent.initialisation import (
    build_initial_model,
    find_start,
    fit_independence,
)
from multimorb.trajectories.latent.records import OnsetRecords, shuffle_rows

#: The predictors: the model refitted on each training set or as supplied, and the baselines.
REFITTED = "model"
SUPPLIED = "supplied_model"
BASELINES = ("age_sex", "disease_count")
N_FOLDS = 5
#: Folds are held out until they contain this many people.
MAX_HELD_OUT_PEOPLE = 25_000
MAX_TRAINING_PEOPLE = 40_000
_N_STARTS = 2
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-6


class Fold(NamedTuple):
    """Masks of the people who train one model, and of the people on whom it is evaluated."""

    is_training: BoolArray
    is_held_out: BoolArray


def split_folds(cohort: Cohort, seed: int) -> list[Fold]:
    """Return the folds, which do not depend on the order of the rows. A large cohort has fewer."""
    rows = shuffle_rows(cohort, cohort.diseases, seed)
    bounds = np.arange(N_FOLDS + 1) * len(rows) // N_FOLDS
    bounds = np.unique(np.minimum(bounds, MAX_HELD_OUT_PEOPLE))
    folds = []
    for start, stop in pairwise(bounds):
        fold = Fold(np.zeros(len(cohort), bool), np.zeros(len(cohort), bool))
        fold.is_training[np.append(rows[stop:], rows[:start])[:MAX_TRAINING_PEOPLE]] = True
        fold.is_held_out[rows[start:stop]] = True
        folds.append(fold)
    return folds


def refit_classes(cohort: Cohort, k: int, seed: int) -> LatentClassModel:
    """Fit `k` classes to all diseases of `cohort` from random starts.

    A start from the supplied model would carry information on the held-out people.
    """
    initial = trim_cells(build_initial_model(cohort, cohort.diseases), cohort)
    initial = add_birth_trend(initial, cohort)
    rows = shuffle_rows(cohort, cohort.diseases, seed)
    e_step = build_e_step(OnsetRecords.from_cohort(cohort, initial, rows))
    rng = np.random.default_rng(seed)
    start = find_start(e_step, fit_independence(e_step, initial), k, rng, _N_STARTS).model
    result = run_em(e_step, start, max_iterations=_MAX_ITERATIONS, tolerance=_TOLERANCE)
    statistics = expand_statistics(result.statistics, result.model)
    model = finalise_model(change_cuts(result.model), statistics)
    return replace(model, mortality=fit_mortality(cohort))


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutSample:
    """The held-out people, with their outcomes at each landmark.

    Attributes
    ----------
    cohort : Cohort
        The people of all held-out folds.
    folds, sex : ndarray of shape (n_people,)
        Each person's fold and sex index.
    landmarks : sequence of Landmark
        The landmarks of `cohort`.
    records : OutcomeRecords
        The events of `cohort`.
    """

    cohort: Cohort
    folds: IntArray
    sex: IntArray
    landmarks: Sequence[Landmark]
    records: OutcomeRecords

    def build_outcome(self, outcome: int) -> tuple[OutcomeSample, IntArray]:
        """Return the observations of the index `outcome`, with no risks, and their landmarks."""
        events = self.records.get_events(outcome)
        weights = np.stack([landmark.compute_outcomes(*events) for landmark in self.landmarks], 1)
        is_observed = weights.any(axis=0) & self.records.is_possible[self.sex, outcome]
        landmark_indices, rows = np.nonzero(is_observed)
        case_weights, control_weights = weights[:, landmark_indices, rows]
        sample = OutcomeSample(
            len(self.cohort), rows, self.folds[rows], case_weights, control_weights, risks={}
        )
        return sample, landmark_indices

    def predict_landmarks(
        self, predictor: RiskPredictor, mask: BoolArray, indices: Sequence[int]
    ) -> Float32Array:
        """Return (n_indices, n_landmarks, n_people in `mask`) risks, from earlier records only.

        `indices` selects rows of `RiskPredictor.predict_risks`.
        """
        risks = np.full((len(indices), len(self.landmarks), mask.sum()), np.nan, np.float32)
        for index, landmark in enumerate(self.landmarks):
            is_included = landmark.weights > 0
            history = self.cohort.filter(mask & is_included).truncate(landmark.age)
            if len(history):
                all_risks = predictor.predict_risks(history, landmark.horizon, SerialExecutor())
                risks[:, index, is_included[mask]] = all_risks[indices]
        return risks


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutPredictions:
    """The risks of each predictor in a `HeldOutSample`.

    Attributes
    ----------
    sample : HeldOutSample
        The people and their outcomes.
    outcomes : sequence of int
        Indices of the predicted outcomes.
    model_risks : mapping of str to ndarray of shape (n_outcomes, n_landmarks, n_people)
        The risks from each latent class model.
    baselines : sequence of tuple of BaselineModel
        For each fold, the model of each of `BASELINES`.
    """

    sample: HeldOutSample
    outcomes: Sequence[int]
    model_risks: Mapping[str, Float32Array]
    baselines: Sequence[tuple[BaselineModel, ...]]

    @classmethod
    def from_folds(
        cls,
        cohort: Cohort,
        folds: Sequence[Fold],
        sample: HeldOutSample,
        outcomes: Sequence[int],
        *,
        k: int,
        seed: int,
        executor: Executor,
    ) -> Self:
        """Fit `k` classes and the baselines on each training set, and predict its held-out fold."""
        risks = np.empty((len(outcomes), len(sample.landmarks), len(sample.cohort)), np.float32)

        def predict_fold(index: int) -> tuple[BaselineModel, ...]:
            training = cohort.filter(folds[index].is_training)
            predictor = RiskPredictor.from_model(refit_classes(training, k, seed))
            mask = sample.folds == index
            risks[..., mask] = sample.predict_landmarks(predictor, mask, outcomes)
            return fit_baselines(training, sample.records.is_possible[:, :-1], sample.landmarks)

        baselines = map_with_progress(executor, predict_fold, range(len(folds)), "Cross-validating")
        return cls(sample, outcomes, {REFITTED: risks}, baselines)

    def iter_outcomes(self) -> Iterator[OutcomeSample]:
        """Yield the observations of each of `outcomes`, with the risks of every predictor."""
        cohort = self.sample.cohort
        cells = np.array(
            [find_cells(cohort, self.sample.sex, x.age) for x in self.sample.landmarks]
        )
        for index, outcome in enumerate(self.outcomes):
            observations, landmarks = self.sample.build_outcome(outcome)
            rows = observations.rows
            risks = {
                name: values[index, landmarks, rows].astype(np.float64)
                for name, values in self.model_risks.items()
            }
            for name, models in zip(BASELINES, zip(*self.baselines, strict=True), strict=True):
                tables = np.array([model.compute_cell_risks(outcome) for model in models])
                risks[name] = tables[observations.folds, landmarks, cells[landmarks, rows]]
            yield replace(observations, risks=risks)
