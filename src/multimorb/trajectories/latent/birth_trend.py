"""Estimation of each disease's trend in year of birth, so that classes do not absorb it."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import BirthTrend, LatentClassModel

_N_GROUPS = 7
#: The groups span the birth years between these quantiles, rounded outwards to `_ROUNDING_YEARS`.
_RANGE_QUANTILES = (0.01, 0.99)
_ROUNDING_YEARS = 5
#: A trend needs this many people with a year of birth, so that the quantiles describe groups.
_MIN_PEOPLE = 1_000
#: A cell with fewer people takes the mean year of birth of its neighbours.
_MIN_CELL_PEOPLE = 10
#: The prior standard deviation and the largest Newton step of a slope, in log hazard per year.
_SLOPE_SD = 0.1
_MAX_SLOPE_STEP = 0.03
#: Slopes of this size arise with no trend, since hazards rise with age within a cell, and people
#: who enter or leave during a cell have extreme years of birth.
_SLOPE_BIAS = 0.007
_TINY = 1e-30


class CentredTrend(NamedTuple):
    """A model's `BirthTrend` as arrays, with years from the centre of the groups.

    Attributes
    ----------
    slopes : ndarray of shape (n_diseases,)
        Log hazard ratio per year of birth.
    group_years : ndarray of shape (n_groups,)
        Year of birth of each group.
    cell_years : ndarray of shape (n_cells,)
        Mean year of birth in each cell.
    """

    slopes: FloatArray
    group_years: FloatArray
    cell_years: FloatArray

    @classmethod
    def from_model(cls, model: LatentClassModel) -> Self:
        """Return the trend of `model`, or one group with slopes of 0 if it has none."""
        trend = model.birth_trend
        if trend is None:
            return cls(np.zeros(len(model.diseases)), np.zeros(1), np.zeros(model.n_cells))
        centre = trend.group_years.mean()
        slopes = np.array([trend.slopes[disease] for disease in model.diseases])
        return cls(slopes, trend.group_years - centre, trend.cell_years - centre)

    @property
    def cell_ratios(self) -> FloatArray:
        """The (n_diseases, n_cells) hazard ratios of the central year against the cell's mean."""
        return np.exp(-np.outer(self.slopes, self.cell_years))

    def compute_scores(
        self,
        *,
        group_residuals: FloatArray,
        cell_residuals: FloatArray,
        cell_events: FloatArray,
        group_exposure: FloatArray,
    ) -> FloatArray:
        """Return the gradient of the log likelihood in each slope, and its approximate information.

        A residual is observed minus expected diagnoses. The shapes are (n_groups, n_diseases),
        (n_diseases, n_cells), (n_diseases, n_cells) and (n_groups, n_cells).
        """
        gradient = self.group_years @ group_residuals - cell_residuals @ self.cell_years
        squares = (self.group_years[:, None] - self.cell_years) ** 2
        variances = (group_exposure * squares).sum(axis=0) / (group_exposure.sum(axis=0) + _TINY)
        return np.stack([gradient, cell_events @ variances])


def add_birth_trend(model: LatentClassModel, cohort: Cohort) -> LatentClassModel:
    """Return `model` with a trend of slope 0, if `cohort` has a range of birth years."""
    if cohort.birth_year is None:
        return model
    known_years = cohort.birth_year[~np.isnan(cohort.birth_year)]
    if len(known_years) < max(_MIN_PEOPLE, len(cohort) / 2):
        return model
    low, high = np.quantile(known_years, _RANGE_QUANTILES) / _ROUNDING_YEARS
    if high - low < 1:
        return model
    edges = np.linspace(np.floor(low), np.ceil(high), _N_GROUPS + 1) * _ROUNDING_YEARS
    group_years = (edges[1:] + edges[:-1]) / 2
    trend = BirthTrend(dict.fromkeys(model.diseases, 0.0), group_years, group_years[:1])
    groups = trend.find_groups(cohort.birth_year)

    cell_years = np.full(model.n_cells, group_years.mean())
    exposure = _count_people_by_cell(model, cohort, groups)
    for is_kind in (model.is_washout_cell, ~model.is_washout_cell):
        cells = np.flatnonzero(is_kind & (exposure.sum(axis=0) >= _MIN_CELL_PEOPLE))
        if len(cells):
            means = group_years @ exposure[:, cells] / exposure[:, cells].sum(axis=0)
            cell_years[is_kind] = np.interp(np.flatnonzero(is_kind), cells, means)
    return replace(model, birth_trend=replace(trend, cell_years=cell_years.round(1)))


def _count_people_by_cell(model: LatentClassModel, cohort: Cohort, groups: IntArray) -> IntArray:
    """Return the (n_groups, n_cells) people at risk at the centre of a band, or entering a cell."""
    counts = np.zeros((_N_GROUPS, model.n_cells), np.int64)
    for cell, (lower, upper) in enumerate(model.cell_edges.T):
        if cell < model.n_bands:
            centre = model.cell_centres[cell]
            mask = (cohort.risk_start < centre) & (centre <= cohort.age)
        elif cohort.entry_age is not None:
            mask = (lower < cohort.entry_age) & (cohort.entry_age <= upper)
        else:
            break
        counts[:, cell] = np.bincount(groups[mask], minlength=_N_GROUPS)
    return counts


def replace_slopes(model: LatentClassModel, slopes: FloatArray) -> BirthTrend | None:
    """Return the trend of `model` with `slopes` for its diseases, or None if it has no trend."""
    trend = model.birth_trend
    if trend is None:
        return None
    slopes = np.clip(slopes, -trend.max_slope, trend.max_slope)
    return replace(trend, slopes=dict(zip(model.diseases, slopes.tolist(), strict=True)))


def update_slopes(model: LatentClassModel, trend_scores: FloatArray) -> FloatArray:
    """Return the slopes of `model` after one Newton step, shrunk towards their weighted mean.

    The variance between diseases is DerSimonian and Laird's moment estimate. Slopes that differ
    only by chance or by `_SLOPE_BIAS` become equal, and a mean within `_SLOPE_BIAS` becomes 0.
    """
    slopes = CentredTrend.from_model(model).slopes
    gradient, information = np.broadcast_to(trend_scores, (2, len(slopes)))
    precision = information + _SLOPE_SD**-2
    estimates = (information * slopes + gradient) / precision
    weights = 1 / (1 / precision + _SLOPE_BIAS**2)
    mean = np.average(estimates, weights=weights)
    excess = weights @ (estimates - mean) ** 2 - (len(slopes) - 1)
    variance = max(excess, 0) / (weights.sum() - weights @ weights / weights.sum() + _TINY)
    mean *= max(0, 1 - (_SLOPE_BIAS**2 + 1 / weights.sum()) / (mean**2 + _TINY))
    shrunken = mean + (estimates - mean) * variance / (variance + 1 / weights)
    return slopes + np.clip(shrunken - slopes, -_MAX_SLOPE_STEP, _MAX_SLOPE_STEP)
