"""Hazards that are continuous in age, from those of a latent class model's age bands.

A hazard that is constant within a band biases short horizons, and says nothing of later ages. Each
disease's mean hazard is therefore refitted as a linear spline in log age, with each band weighted
by its person-years. Beyond the last knot the hazard is a power of age, as in a Weibull model.
"""

import numpy as np
from scipy.special import expit

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import MAX_AGE
from multimorb.data.latent_model import FRAILTY_NODES, FRAILTY_WEIGHTS, LatentClassModel
from multimorb.trajectories._predict.shrinkage import fit_shrunken_logistic
from multimorb.trajectories.latent.birth_trend import CentredTrend

#: Hazards per day are so small that a logistic regression is a Poisson regression.
_DAYS_PER_YEAR = 365.25
#: The trend that is extrapolated rests on at least this many years of age.
_MIN_TREND_YEARS = 12
#: The prior SDs of the intercept, of the power of age, and of its change at a knot.
_INTERCEPT_SD = 3.0
_SLOPE_SD = 2.0
_KNOT_SD = 0.5
#: An open-ended band is treated as if it had this width, in years.
_MAX_BAND_WIDTH = 5
_TINY = 1e-300


def compute_yearly_hazards(model: LatentClassModel) -> FloatArray:
    """Return the (3, MAX_AGE + 1, n_classes, n_diseases) hazards of a reference person.

    That person has a frailty of 0 and the central year of birth. `model` must have some time at
    risk. The ratios of each sex and class to the mean hazard are interpolated between the bands,
    and are constant beyond them.
    """
    bands = np.flatnonzero(model.person_years)
    band_ages = _estimate_mean_ages(model)[bands]
    birth_ratios = CentredTrend.from_model(model).cell_ratios[:, bands]
    baseline = model.baseline[..., bands] * birth_ratios
    hazards = np.einsum("sdc,kdc->skdc", baseline, model.ratios[..., bands])
    mean_hazards = np.einsum("skdc,k->dc", hazards[1:], model.proportions / 2)
    mean_frailty = np.exp(np.outer(model.loadings, FRAILTY_NODES)) @ FRAILTY_WEIGHTS
    exposure = np.outer(mean_frailty, model.person_years[bands]) / birth_ratios
    design = _build_design(band_ages, band_ages)
    prior_sd = np.array([_INTERCEPT_SD, _SLOPE_SD, *[_KNOT_SD] * (design.shape[1] - 2)])
    coefficients = fit_shrunken_logistic(
        design, np.minimum(mean_hazards, 100) * exposure, _DAYS_PER_YEAR * exposure, prior_sd
    )

    ages = np.arange(MAX_AGE + 1, dtype=np.float64) + 0.5
    curves = _DAYS_PER_YEAR * expit(_build_design(ages, band_ages) @ coefficients.T)
    first_age = int(model.cell_edges[0, bands[0]])
    curves[:first_age] = np.minimum(curves[:first_age], curves[first_age])
    interpolation = np.array([np.interp(ages, band_ages, row) for row in np.eye(len(bands))])
    ratios = (hazards / (mean_hazards + _TINY)) @ interpolation
    return np.ascontiguousarray(ratios.transpose(0, 3, 1, 2) * curves[:, None])


def _estimate_mean_ages(model: LatentClassModel) -> FloatArray:
    """Return the mean age of each band's time at risk, if its density is linear within the band."""
    lower, upper = model.cell_edges[:, : model.n_bands]
    widths = np.minimum(upper - lower, _MAX_BAND_WIDTH)
    density = model.person_years / widths
    padded = np.concatenate([density[:1], density, [0]])
    relative_slopes = (padded[2:] - padded[:-2]) / (2 * density + _TINY)
    return np.asarray(lower + widths * (0.5 + np.clip(relative_slopes, -2, 2) / 12))


def _build_design(ages: FloatArray, band_ages: FloatArray) -> FloatArray:
    """Return the spline's terms at `ages`. Each hinge opens away from a reference age."""
    knots = band_ages[1:][band_ages[1:] <= band_ages[-1] - _MIN_TREND_YEARS]
    centre = band_ages[len(band_ages) * 2 // 3]
    directions = np.where(knots < centre, -1, 1)
    hinges = np.maximum(directions * np.log(ages[:, None] / knots), 0)
    return np.column_stack([np.ones(len(ages)), np.log(ages / centre), hinges])
