"""The M step: the model that a set of posterior statistics implies, with shrinkage."""

from dataclasses import replace
from typing import Any

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.data.latent_model import (
    MAX_BASELINE,
    MAX_LOADING,
    MAX_RATIO,
    MIN_HAZARD,
    LatentClassModel,
)
from multimorb.trajectories.latent.birth_trend import replace_slopes, update_slopes
from multimorb.trajectories.latent.likelihood import LatentStatistics

#: The weights of the gamma priors, in diagnoses. Each prior has a mean ratio of 1.
_SEX_PRIOR_EVENTS = 0.5
_SEX_CELL_PRIOR_EVENTS = 20.0
_CELL_PRIOR_EVENTS = 4.0
_CLASS_PRIOR_EVENTS = 0.5
_TIMING_PRIOR_EVENTS = 10.0
#: The range of the estimated weight of the prior on a class's ratio for one disease in one cell.
_INTERACTION_PRIOR_EVENTS = (5.0, 300.0)
#: The variance of a posterior-weighted count under no interaction, as a fraction of its mean.
_NULL_DISPERSION = 0.3
#: The spike-and-slab prior on a class's log hazard ratio about the disease's typical level.
_SPIKE_ODDS = 1.5
_SPIKE_SD = 0.1
_SLAB_SD = 1.0
#: The prior SD of the loadings about their mean: a fraction of the mean, and a minimum.
_LOADING_VARIATION = 0.25
_MIN_LOADING_SD = 0.03
_START_LOADING_SD = 0.01
#: A neighbouring cell's weight falls by a factor of e over this many years of age.
_BASELINE_BANDWIDTH = 2.5
_TIMING_BANDWIDTH = 4.0
_INTERACTION_BANDWIDTH = 7.5
_MAX_LOADING_STEP = 0.5
_MIN_RATIO = 1e-6
_TINY = 1e-30


def update_model(
    model: LatentClassModel, statistics: LatentStatistics, *, is_start: bool = False
) -> LatentClassModel:
    """Return the successor of `model` in EM, given the `statistics` of its E step.

    With `is_start`, classes are shrunk less, so that small differences can grow, and the loadings
    are held together, so that the frailty cannot take the role of a class.
    """
    loading_sd = np.hypot(_LOADING_VARIATION * model.loadings.mean(), _MIN_LOADING_SD)
    loadings, exposure_ratios = _update_loadings(
        model.loadings, statistics, _START_LOADING_SD if is_start else loading_sd
    )
    exposure = statistics.exposure * exposure_ratios[:, None]
    events = statistics.events.sum(axis=0)
    class_ratios = _fit_class_ratios(events, exposure.sum(axis=0))
    baseline = estimate_baseline(
        model, statistics.events.sum(axis=1), np.einsum("skdc,kd->sdc", exposure, class_ratios)
    )
    expected = np.einsum("skdc,sdc->kdc", exposure, baseline)
    scale = ((events.sum(axis=(0, 2)) + _TINY) / (expected.sum(axis=(0, 2)) + _TINY))[:, None]
    return replace_parameters(
        model,
        proportions=statistics.class_sizes + 1,
        baseline=baseline * scale,
        ratios=_estimate_ratios(model, events, expected * scale, is_start=is_start),
        loadings=loadings,
        slopes=update_slopes(model, statistics.trend_scores),
    )


def _estimate_ratios(
    model: LatentClassModel, events: FloatArray, expected: FloatArray, *, is_start: bool
) -> FloatArray:
    """Return the shrunken (n_classes, n_diseases, n_cells) ratios of `events` to `expected`.

    A ratio is the product of a class's level for the disease, its timing (a function of age that
    all diseases share), and their interaction.
    """
    disease_events = events.sum(axis=2)
    levels = shrink_ratio(disease_events, expected.sum(axis=2), _CLASS_PRIOR_EVENTS)
    smoother = _build_smoother(model, _TIMING_BANDWIDTH)
    timing = shrink_ratio(
        events.sum(axis=1) @ smoother,
        np.einsum("kd,kdc->kc", levels, expected) @ smoother,
        _TIMING_PRIOR_EVENTS,
    )
    levels = shrink_ratio(
        disease_events, np.einsum("kc,kdc->kd", timing, expected), _CLASS_PRIOR_EVENTS
    )
    ratios = levels[:, :, None] * timing[:, None, :]

    smoother = _build_smoother(model, _INTERACTION_BANDWIDTH)
    fitted = ratios * expected
    smooth_events = events @ smoother
    smooth_fitted = fitted @ smoother
    if is_start:
        return ratios * shrink_ratio(smooth_events, smooth_fitted, _INTERACTION_PRIOR_EVENTS[0])
    null_sum_of_squares = _NULL_DISPERSION * fitted.sum(axis=(0, 1)) @ (smoother**2).sum(axis=1)
    excess = np.sum((smooth_events - smooth_fitted) ** 2) - null_sum_of_squares
    prior_events = np.clip(
        np.sum(smooth_fitted**2) / max(excess, _TINY), *_INTERACTION_PRIOR_EVENTS
    )
    ratios *= shrink_ratio(smooth_events, smooth_fitted, prior_events)
    return ratios * np.exp(_compute_level_shrinkage(np.log(levels), disease_events))[..., None]


def _compute_level_shrinkage(log_levels: FloatArray, events: FloatArray) -> FloatArray:
    """Return the change in the (n_classes, n_diseases) `log_levels` under a spike-and-slab prior.

    A class usually differs from the others in only some diseases. A level that is compatible with
    the disease's typical level moves towards it, and a clearly different level stays unbiased.
    """
    sampling_variance = 1 / (events + 1)
    spike_variance = sampling_variance + _SPIKE_SD**2
    slab_variance = spike_variance + _SLAB_SD**2
    odds_at_centre = _SPIKE_ODDS * np.sqrt(slab_variance / spike_variance)
    precision_difference = 1 / spike_variance - 1 / slab_variance
    centre = np.median(log_levels, axis=0)
    for _ in range(4):
        odds = odds_at_centre * np.exp(-precision_difference * (log_levels - centre) ** 2 / 2)
        p_spike = odds / (1 + odds)
        centre = np.average(log_levels, axis=0, weights=p_spike / spike_variance + 1e-3)
    return p_spike * sampling_variance / spike_variance * (centre - log_levels)


def replace_parameters(
    model: LatentClassModel,
    *,
    proportions: FloatArray,
    baseline: FloatArray,
    ratios: FloatArray,
    loadings: FloatArray,
    slopes: FloatArray | None = None,
) -> LatentClassModel:
    """Return `model` with new parameters, normalised and bounded. `slopes` are in birth year."""
    proportions = np.maximum(proportions / proportions.sum(), 1e-10)
    return replace(
        model,
        proportions=proportions / proportions.sum(),
        baseline=np.clip(baseline, MIN_HAZARD, MAX_BASELINE),
        ratios=np.clip(ratios, _MIN_RATIO, MAX_RATIO),
        loadings=np.clip(loadings, -MAX_LOADING, MAX_LOADING),
        birth_trend=model.birth_trend if slopes is None else replace_slopes(model, slopes),
    )


def estimate_baseline(
    model: LatentClassModel, events: FloatArray, exposure: FloatArray
) -> FloatArray:
    """Return smoothed rates in the cells of `model`, from (3, n_diseases, n_cells) sums.

    A sex's rate is shrunk towards a multiple of the rate of all sexes, and that towards the rates
    of neighbouring cells. A cell with no exposure therefore has the rate of the nearest with some.
    """
    cell_events = events.sum(axis=0)
    crude_rates = cell_events / (exposure.sum(axis=0) + _TINY)
    sex_ratios = shrink_ratio(
        events.sum(axis=2),
        (exposure * np.minimum(crude_rates, MAX_BASELINE)).sum(axis=2),
        _SEX_PRIOR_EVENTS,
    )[..., None]
    cell_exposure = (exposure * sex_ratios).sum(axis=0)
    # Half a diagnosis, in proportion to exposure, keeps every rate positive.
    total_exposure = cell_exposure @ _build_smoother(model, np.inf)
    padded_events = cell_events + 0.5 * cell_exposure / (total_exposure + _TINY)
    smoother = _build_smoother(model, _BASELINE_BANDWIDTH)
    rates = padded_events @ smoother / (cell_exposure @ smoother + _TINY)
    rates = np.minimum(rates, MAX_BASELINE)
    rates *= shrink_ratio(cell_events, cell_exposure * rates, _CELL_PRIOR_EVENTS)
    sex_rates = sex_ratios * rates
    return sex_rates * shrink_ratio(events, exposure * sex_rates, _SEX_CELL_PRIOR_EVENTS)


def shrink_ratio(observed: Any, expected: Any, prior_events: float) -> FloatArray:
    """Return the posterior mean of a Poisson rate ratio, under a gamma prior with mean 1."""
    return (observed + prior_events) / (expected + prior_events)


def _build_smoother(model: LatentClassModel, bandwidth: float) -> FloatArray:
    """Return the (n_cells, n_cells) kernel weights, with 0 between bands and washout cells."""
    centres = model.cell_centres
    is_same_kind = model.is_washout_cell == model.is_washout_cell[:, None]
    return np.exp(-np.abs(centres - centres[:, None]) / bandwidth) * is_same_kind


def _fit_class_ratios(events: FloatArray, exposure: FloatArray) -> FloatArray:
    """Return the (n_classes, n_diseases) hazard ratios of a proportional hazards model."""
    cell_events = events.sum(axis=0)
    class_events = events.sum(axis=2)
    ratios = np.ones(class_events.shape)
    for _ in range(3):
        rates = cell_events / (np.einsum("kdc,kd->dc", exposure, ratios) + _TINY)
        expected = np.einsum("kdc,dc->kd", exposure, rates)
        ratios = shrink_ratio(class_events, expected, _CLASS_PRIOR_EVENTS)
    return ratios


def _update_loadings(
    loadings: FloatArray, statistics: LatentStatistics, prior_sd: float
) -> tuple[FloatArray, FloatArray]:
    """Return the loadings after one Newton step, and the factor by which exposure changes.

    Each disease's overall rate is profiled out, so the step does not zigzag against the baseline.
    """
    mean, second_moment = statistics.hazard_moments[1:] / (statistics.hazard_moments[0] + _TINY)
    variance = np.maximum(second_moment - mean**2, 0)
    n_events = statistics.events.sum(axis=(0, 1, 3))
    information = n_events * variance + _TINY
    gradient = statistics.event_frailty - n_events * mean
    precision = information + prior_sd**-2
    weighted_estimates = information * loadings + gradient
    prior_mean = np.sum(weighted_estimates / precision) / np.sum(information / precision)
    step = (weighted_estimates + prior_mean / prior_sd**2) / precision - loadings
    step = np.clip(step, -_MAX_LOADING_STEP, _MAX_LOADING_STEP)
    return loadings + step, np.exp(step * mean + step**2 * variance / 2)
