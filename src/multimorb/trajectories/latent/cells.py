"""The grid of age bands and washout cells, and its restriction to a cohort's ages during EM.

About half of the cells are empty in a typical cohort. With many diseases and few people, the time
of an iteration is proportional to the number of cells.
"""

from dataclasses import replace

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories.latent.likelihood import LatentStatistics

#: The cuts of the age bands and of the washout cells. They are the same for every cohort.
AGE_CUTS = np.array([1, *range(5, 100, 5)], np.float64)
ENTRY_CUTS = np.arange(5.0, 95.0, 5.0)


def trim_cells(model: LatentClassModel, cohort: Cohort) -> LatentClassModel:
    """Return `model` with the cells below and above the ages of `cohort` merged."""
    entry_age = np.zeros(len(cohort)) if cohort.entry_age is None else cohort.entry_age
    is_at_risk = (cohort.age > cohort.risk_start) | ((entry_age == 0) & (cohort.age == 0))
    ages = np.append(cohort.risk_start[is_at_risk], cohort.age[is_at_risk])
    return change_cuts(
        model,
        _select_cuts(model.age_cuts, ages),
        _select_cuts(model.entry_cuts, entry_age[entry_age > 0]),
    )


def change_cuts(
    model: LatentClassModel, age_cuts: FloatArray = AGE_CUTS, entry_cuts: FloatArray = ENTRY_CUTS
) -> LatentClassModel:
    """Return `model` on other cuts. A new cell has the hazards of the cell in which it starts."""
    cells = _locate_cells(model, age_cuts, entry_cuts)
    trend = model.birth_trend
    return replace(
        model,
        birth_trend=trend and replace(trend, cell_years=trend.cell_years[cells]),
        age_cuts=age_cuts,
        entry_cuts=entry_cuts,
        baseline=model.baseline.take(cells, axis=-1),
        ratios=model.ratios.take(cells, axis=-1),
    )


def expand_statistics(statistics: LatentStatistics, model: LatentClassModel) -> LatentStatistics:
    """Return the `statistics` of a trimmed `model` on the full grid. Merged cells are empty."""
    cells = _locate_cells(model, AGE_CUTS, ENTRY_CUTS)
    return replace(
        statistics,
        events=statistics.events.take(cells, axis=-1),
        exposure=statistics.exposure.take(cells, axis=-1),
    )


def _select_cuts(cuts: FloatArray, ages: FloatArray) -> FloatArray:
    """Return the `cuts` that bound the bands from the lowest of `ages` to the highest."""
    if not len(ages):
        return cuts[:0]
    first, last = np.searchsorted(cuts, [ages.min(), ages.max()])
    return cuts[max(first - 1, 0) : last + 1]


def _locate_cells(
    model: LatentClassModel, age_cuts: FloatArray, entry_cuts: FloatArray
) -> IntArray:
    """Return the cell of `model` in which each cell of the other cuts starts."""
    bands = np.searchsorted(model.age_cuts, np.append(0, age_cuts), side="right")
    washout_cells = np.searchsorted(model.entry_cuts, np.append(0, entry_cuts), side="right")
    return np.append(bands, model.n_bands + washout_cells)
