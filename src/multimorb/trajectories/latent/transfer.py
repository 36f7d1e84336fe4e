"""Use of a model at ages, and with entry patterns, that its fit did not observe.

The classes' hazard ratios are taken to hold in any cohort. How many earlier diagnoses a registry
records after entry is a property of that registry, so those baseline hazards are estimated again.
"""

from dataclasses import replace

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import MAX_BASELINE, MAX_RATIO, MIN_HAZARD, LatentClassModel
from multimorb.trajectories.latent.likelihood import build_width_matrix, compute_statistics
from multimorb.trajectories.latent.maximisation import shrink_ratio
from multimorb.trajectories.latent.records import (
    OnsetRecords,
    estimate_washout_profile,
    shuffle_rows,
)

#: The range of the Weibull shape with which hazards are extended back to birth.
_WEIBULL_SHAPES = (1.0, 6.0)
#: Cells that the fit did not observe are recalibrated if they have, or expect, this many diagnoses.
_MIN_EVENTS = 50
#: Fitted washout cells are recalibrated if their log ratio of observed to expected diagnoses
#: differs from that of the age bands by this much, and by this many standard errors.
_MIN_LOG_RATIO = 0.1
_MIN_Z = 4.0
_PRIOR_EVENTS = 10.0
_MAX_PEOPLE = 50_000
_N_ITERATIONS = 8


def extrapolate_hazards(model: LatentClassModel) -> LatentClassModel:
    """Return `model` with hazards for the young ages and the washout cells outside its ranges.

    Before `age_range`, a Weibull hazard accumulates to the prevalence of the youngest entrants. A
    washout cell outside `entry_range` has the cumulative hazard from birth. Above `age_range`, the
    M step has already continued the last fitted rate.
    """
    if model.age_range is None and model.entry_range is None:
        return model
    baseline = model.baseline.copy()
    ratios = model.ratios.copy()
    lower = model.cell_edges[0]
    centres = model.cell_centres
    is_washout = model.is_washout_cell
    is_fitted = model.is_fitted_cell
    is_young = ~is_washout & (lower < (model.age_range[0] if model.age_range else np.inf))
    if model.entry_range and is_young.any():
        anchor = np.argmax(is_washout & is_fitted)
        age = centres[anchor] + model.washout
        prevalent = baseline[..., anchor, None]
        first_rate = baseline[..., min(is_young.sum(), model.n_bands - 1), None]
        shape = np.clip(age * first_rate / (prevalent + MIN_HAZARD), *_WEIBULL_SHAPES)
        baseline[..., is_young] = prevalent * shape / age * (centres[is_young] / age) ** (shape - 1)
        ratios[..., is_young] = ratios[..., anchor, None]

    is_unfitted = is_washout & ~is_fitted
    ages = centres[is_unfitted] + model.washout
    bands = np.searchsorted(model.age_cuts, ages)
    years = build_width_matrix(model)[bands]
    years[np.arange(len(bands)), bands] = ages - lower[bands]
    mean_baseline = baseline.mean(axis=0) + MIN_HAZARD
    ratios[..., is_unfitted] = (mean_baseline * ratios) @ years.T / (mean_baseline @ years.T)
    baseline[..., is_unfitted] = baseline @ years.T
    return replace(
        model, baseline=np.minimum(baseline, MAX_BASELINE), ratios=np.minimum(ratios, MAX_RATIO)
    )


def adapt_model(
    cohort: Cohort, model: LatentClassModel, is_included: BoolArray
) -> tuple[LatentClassModel, list[str]]:
    """Return `model` for the entry pattern of `cohort`, and warnings on what was changed.

    `is_included` marks the diseases that `cohort` has. If `cohort` resembles the fitted one, or is
    too small to show a difference, the hazards do not change: each person's probabilities then
    depend only on that person's records.
    """
    if cohort.birth_year is None or np.isnan(cohort.birth_year).all():
        model = replace(model, birth_trend=None)
    if cohort.has_late_entry and (cohort.washout.years != model.washout or not model.entry_range):
        model = replace(
            model,
            washout=float(cohort.washout.years),
            washout_profile=estimate_washout_profile(cohort),
        )
    elif cohort.compute_checksum() == model.checksum and (
        cohort.has_late_entry or not model.entry_range
    ):
        return model, []
    rows = shuffle_rows(cohort, model.diseases, DEFAULT_SEED)[:_MAX_PEOPLE]
    records = OnsetRecords.from_cohort(cohort, model, rows)
    observed, expected = _count_diagnoses(records, model, is_included)
    groups = _find_mismatched_cells(model, observed.sum(axis=0), expected.sum(axis=0))
    if not groups:
        return model, []

    original = model.baseline
    factors = np.ones(observed.shape)
    for _ in range(_N_ITERATIONS):
        for cells in groups.values():
            factors[:, cells] = _estimate_factors(
                observed[:, cells], expected[:, cells] / factors[:, cells]
            )
        model = replace(model, baseline=np.minimum(original * factors, MAX_BASELINE))
        expected = _count_diagnoses(records, model, is_included)[1]
    return model, list(groups)


def _count_diagnoses(
    records: OnsetRecords, model: LatentClassModel, is_included: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (n_diseases, n_cells) observed and posterior expected numbers of diagnoses."""
    statistics = compute_statistics(records, model, is_included)
    exposure = np.einsum("skdc,kdc->sdc", statistics.exposure, model.ratios)
    expected = (exposure * model.baseline).sum(axis=0) * is_included[:, None]
    return statistics.events.sum(axis=(0, 1)), expected


def _find_mismatched_cells(
    model: LatentClassModel, observed: FloatArray, expected: FloatArray
) -> dict[str, BoolArray]:
    """Return masks of the cells to recalibrate, by their warning, from each cell's diagnoses."""
    is_washout = model.is_washout_cell
    is_fitted = model.is_fitted_cell
    counts = np.maximum(observed, expected)
    groups = {}
    if counts[~is_washout & ~is_fitted].sum() >= _MIN_EVENTS:
        message = (
            "The cohort has records at ages that the model's fit did not observe. Baseline hazards "
            "at those ages were estimated from this cohort, with extrapolated class hazard ratios."
        )
        groups[message] = ~is_washout & ~is_fitted

    cells = np.array([is_washout & is_fitted, ~is_washout & is_fitted])
    log_ratios = np.log(shrink_ratio(cells @ observed, cells @ expected, 1.0))
    standard_error = np.sqrt(np.sum(1 / (cells @ counts + 1)))
    has_other_rate = abs(log_ratios[0] - log_ratios[1]) > max(
        _MIN_LOG_RATIO, _MIN_Z * standard_error
    )
    if has_other_rate or counts[is_washout & ~is_fitted].sum() >= _MIN_EVENTS:
        message = (
            "The cohort's entry pattern differs from that of the model's fit. The rates at which "
            "earlier diagnoses are recorded after entry were estimated from this cohort."
        )
        groups[message] = is_washout
    return groups


def _estimate_factors(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Return the product of shrunken ratios: overall, by disease, by cell, and by both."""
    factors = np.ones(observed.shape)
    for axes in ((0, 1), (1,), (0,), ()):
        factors *= shrink_ratio(
            observed.sum(axis=axes, keepdims=True),
            (expected * factors).sum(axis=axes, keepdims=True),
            _PRIOR_EVENTS,
        )
    return factors
