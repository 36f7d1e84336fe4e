"""Held-out discrimination and calibration of the risks, against two baselines."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import Cohort
from multimorb.data.mortality import get_sex_indices
from multimorb.trajectories._predict.baselines import OutcomeRecords
from multimorb.trajectories._predict.cross_validation import (
    BASELINES,
    SUPPLIED,
    HeldOutPredictions,
    HeldOutSample,
    split_folds,
)
from multimorb.trajectories._predict.landmarks import select_landmarks
from multimorb.trajectories._predict.metrics import Estimate, OutcomeSample
from multimorb.trajectories._predict.predictor import (
    RiskPredictor,
    find_possible_diseases,
    select_diseases,
)
from multimorb.trajectories.latent.records import match_diseases

MIN_PEOPLE = 100
#: An outcome is evaluated if this many people are cases, and this many are never cases.
MIN_CASES = 10
#: Only this many diseases, those with the most cases, are evaluated.
MAX_DISEASES = 300
_RISK_CUTS = np.array([1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 700]) / 1000
_CALIBRATION_SCHEMA = {
    "predictor": pl.String,
    "n_cases": pl.Int64,
    "n_non_cases": pl.Int64,
    **dict.fromkeys(("predicted", "observed", "observed_ci_low", "observed_ci_high"), pl.Float64),
    "min_cases": pl.Int64,
}


class EvaluationUnavailableError(Exception):
    """The cohort cannot support an evaluation. The message completes "... because"."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The held-out accuracy of each predictor.

    `overall` and `calibration` are repeated for each value of `min_cases`, over the diseases with
    at least that many cases and non-cases, so that a report can leave out the rarer diseases.

    Attributes
    ----------
    by_disease, death : polars.DataFrame
        The measures of each disease, and of death if it was evaluated, for each predictor.
    overall : polars.DataFrame
        The mean AUC and the pooled calibration of each predictor.
    calibration : polars.DataFrame
        Observed and predicted risks in bins of predicted risk, pooled over the diseases.
    landmark_ages : tuple of float
        The ages from which risks were predicted.
    n_folds : int
        Number of held-out folds.
    is_subsampled : bool
        Whether the cohort is so large that only some people were held out.
    excluded_diseases : mapping of str to str
        The reason for which each other disease was not evaluated.
    """

    by_disease: pl.DataFrame
    death: pl.DataFrame
    overall: pl.DataFrame
    calibration: pl.DataFrame
    landmark_ages: tuple[float, ...]
    n_folds: int
    is_subsampled: bool
    excluded_diseases: Mapping[str, str]

    def get_pooled_tables(self, min_cases: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return `overall` and `calibration` over the diseases with at least `min_cases`."""
        thresholds = self.overall["min_cases"]
        is_selected = pl.col("min_cases").is_in(
            thresholds.filter(thresholds >= min_cases)[-1:].to_list()
        )
        return (
            self.overall.filter(is_selected).drop("min_cases"),
            self.calibration.filter(is_selected).drop("min_cases"),
        )


def evaluate_predictor(
    cohort: Cohort, predictor: RiskPredictor, horizon: float, *, seed: int, executor: Executor
) -> Evaluation:
    """Cross-validate the model of `predictor` and the baselines in `cohort`.

    The model is always refitted, because it may have been fitted on some of these people. Unless
    its checksum shows that it was, it is also evaluated as supplied.
    """
    model = predictor.model
    is_fitted_cohort = model.checksum == cohort.compute_checksum()
    codes = match_diseases(cohort, model.diseases)
    model_indices = [index for index, code in enumerate(codes) if code is not None]
    cohort = select_diseases(cohort, [code for code in codes if code is not None])
    n_people = np.count_nonzero(cohort.age > cohort.risk_start)
    if n_people < MIN_PEOPLE:
        raise EvaluationUnavailableError(f"fewer than {MIN_PEOPLE} people have any time at risk")
    folds = split_folds(cohort, seed)
    fold_masks = np.array([fold.is_held_out for fold in folds])
    is_held_out = np.asarray(fold_masks.any(axis=0))
    held_out = cohort.filter(is_held_out)
    landmarks = select_landmarks(held_out, horizon)
    if not landmarks:
        raise EvaluationUnavailableError(
            "too few people were at risk for the whole horizon from a common age"
        )
    sample = HeldOutSample(
        cohort=held_out,
        folds=fold_masks[:, is_held_out].argmax(axis=0),
        sex=get_sex_indices(held_out),
        landmarks=landmarks,
        records=OutcomeRecords.from_cohort(
            held_out, find_possible_diseases(model)[:, model_indices]
        ),
    )
    outcomes, excluded_diseases = _select_outcomes(sample)
    predictions = HeldOutPredictions.from_folds(
        cohort, folds, sample, outcomes, k=model.k, seed=seed, executor=executor
    )
    if not is_fitted_cohort:
        model_indices.append(len(model.diseases))  # Death.
        supplied_risks = sample.predict_landmarks(
            predictor, np.ones(len(held_out), bool), [model_indices[index] for index in outcomes]
        )
        model_risks = {**predictions.model_risks, SUPPLIED: supplied_risks}
        predictions = replace(predictions, model_risks=model_risks)
    return Evaluation(
        *_tabulate_measures(predictions),
        landmark_ages=tuple(landmark.age for landmark in landmarks),
        n_folds=len(folds),
        is_subsampled=not is_held_out[cohort.age > cohort.risk_start].all(),
        excluded_diseases=excluded_diseases,
    )


def _select_outcomes(sample: HeldOutSample) -> tuple[list[int], dict[str, str]]:
    """Return the outcomes to evaluate, by descending cases, and why each other disease is not."""
    diseases = sample.cohort.diseases
    *min_counts, death_count = (
        min(sample.build_outcome(outcome)[0].count_people()) for outcome in range(len(diseases) + 1)
    )
    outcomes: list[int] = []
    excluded = {}
    for index in sorted(range(len(diseases)), key=lambda index: -min_counts[index]):
        if min_counts[index] < MIN_CASES:
            excluded[diseases[index]] = f"under {MIN_CASES} held-out cases or non-cases"
        elif len(outcomes) == MAX_DISEASES:
            excluded[diseases[index]] = f"not among the {MAX_DISEASES} with the most cases"
        else:
            outcomes.append(index)
    if not outcomes:
        raise EvaluationUnavailableError(
            f"no disease has {MIN_CASES} new cases and {MIN_CASES} non-cases within the horizon"
        )
    if death_count >= MIN_CASES:
        outcomes.append(len(diseases))
    return outcomes, excluded


@dataclass(frozen=True, eq=False, repr=False)
class _Totals:
    """One predictor's sums over one or more outcomes.

    Attributes
    ----------
    n_outcomes : int
        Number of outcomes.
    auc, brier : Estimate and float
        Sums of the AUCs and of the Brier scores.
    cases, predicted, weights : ndarray of shape (n_bins, n_people)
        Weighted sums of the outcomes, the risks and 1, by bin of predicted risk.
    """

    n_outcomes: int
    auc: Estimate
    brier: float
    cases: FloatArray
    predicted: FloatArray
    weights: FloatArray

    @classmethod
    def from_sample(cls, sample: OutcomeSample, predictor: str) -> "_Totals":
        """Return the sums of `predictor` for the one outcome of `sample`."""
        risks = sample.risks[predictor]
        shape = (len(_RISK_CUTS) + 1, sample.n_people)
        keys = np.searchsorted(_RISK_CUTS, risks) * sample.n_people + sample.rows
        sums = (
            np.bincount(keys, values, shape[0] * shape[1]).reshape(shape).astype(float, copy=False)
            for values in (sample.case_weights, sample.weights * risks, sample.weights)
        )
        return cls(1, sample.compute_auc(predictor), sample.compute_brier_score(predictor), *sums)

    def __add__(self, other: "_Totals") -> "_Totals":
        return _Totals(*(value + vars(other)[name] for name, value in vars(self).items()))


def _tabulate_measures(
    predictions: HeldOutPredictions,
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Return the tables `by_disease`, `death`, `overall` and `calibration` of `Evaluation`."""
    diseases = predictions.sample.cohort.diseases
    disease_rows = []
    death_rows = []
    overall_rows = {}
    calibration_rows = {}
    pooled: dict[str, _Totals] = {}
    for outcome, sample in zip(predictions.outcomes, predictions.iter_outcomes(), strict=True):
        totals = {name: _Totals.from_sample(sample, name) for name in sample.risks}
        n_cases, n_non_cases = sample.count_people()
        min_cases = min(n_cases, n_non_cases)
        rows = list(_iter_measures(totals, min_cases - 1, n_cases=n_cases, n_non_cases=n_non_cases))
        if outcome == len(diseases):
            death_rows = rows
            continue
        disease_rows += [{"disease": diseases[outcome], **row} for row in rows]
        pooled = {name: pooled[name] + totals[name] for name in pooled} or totals
        first = next(iter(pooled.values()))
        n_pooled_cases = int(np.count_nonzero(first.cases.any(axis=0)))
        df = (min_cases if pooled is totals else n_pooled_cases) - 1
        overall_rows[min_cases] = list(
            _iter_measures(pooled, df, n_diseases=first.n_outcomes, min_cases=min_cases)
        )
        calibration_rows[min_cases] = [(*row, min_cases) for row in _iter_calibration(pooled)]
    return (
        pl.DataFrame(disease_rows).sort("disease", maintain_order=True),
        pl.DataFrame(death_rows),
        pl.DataFrame([row for rows in overall_rows.values() for row in rows]),
        pl.DataFrame(
            [row for rows in calibration_rows.values() for row in rows],
            _CALIBRATION_SCHEMA,
            orient="row",
        ),
    )


def _iter_measures(
    totals: Mapping[str, _Totals], df: int, **counts: int
) -> Iterator[dict[str, Any]]:
    """Yield each predictor's AUC, its gains over the baselines, and its calibration."""
    for predictor, sums in totals.items():
        auc = (sums.auc / sums.n_outcomes).compute_interval(df)
        row = {"predictor": predictor, **counts, **_build_interval_columns("auc", auc.clip(0, 1))}
        for baseline in BASELINES:
            gain = ((sums.auc - totals[baseline].auc) / sums.n_outcomes).compute_interval(df)
            columns = _build_interval_columns(f"gain_{baseline}", gain)
            row |= dict.fromkeys(columns) if predictor in BASELINES else columns
        ratio = Estimate.from_log_ratio(sums.cases.sum(axis=0), sums.predicted.sum(axis=0))
        yield {
            **row,
            "observed": sums.cases.sum() / sums.weights.sum(),
            "predicted": sums.predicted.sum() / sums.weights.sum(),
            **_build_interval_columns("oe_ratio", np.exp(ratio.compute_interval(df))),
            "brier": sums.brier / sums.n_outcomes,
        }


def _iter_calibration(totals: Mapping[str, _Totals]) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `_CALIBRATION_SCHEMA`, for the bins with at least two cases."""
    for predictor, sums in totals.items():
        for cases, predicted, weights in zip(sums.cases, sums.predicted, sums.weights, strict=True):
            n_cases = int(np.count_nonzero(cases))
            if n_cases >= 2:
                observed = np.exp(
                    Estimate.from_log_ratio(cases, weights).compute_interval(n_cases - 1)
                )
                n_non_cases = int(np.count_nonzero(weights > cases))
                mean_risk = predicted.sum() / weights.sum()
                yield predictor, n_cases, n_non_cases, mean_risk, *observed.clip(0, 1).tolist()


def _build_interval_columns(name: str, interval: FloatArray) -> dict[str, float]:
    return dict(zip((name, f"{name}_ci_low", f"{name}_ci_high"), interval.tolist(), strict=True))
