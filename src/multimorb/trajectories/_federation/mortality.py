"""A site's deaths in cells of a minimum size, and the model of mortality from all sites' cells."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import MAX_AGE, Cohort
from multimorb.data.latent_summary import MORTALITY_COLUMNS
from multimorb.data.mortality import MAX_DISEASE_COUNT, N_SEXES, MortalityModel, MortalityStatistics
from multimorb.trajectories._federation.cells import merge_categories, merge_runs, round_significant

#: A typical log hazard ratio of death per year of age, by which a cell's ages are averaged.
_AGE_SLOPE = 0.085
#: Disease counts are merged until they have this many cells' worth of deaths, to divide by age.
_MIN_AGE_CELLS = 4
#: Cells end at multiples of this age.
_AGE_STEP = 5


def summarise_mortality(cohort: Cohort, diseases: Sequence[str], min_group: int) -> FloatArray:
    """Return the `MORTALITY_COLUMNS` of cells of at least `min_group` deaths.

    A cell's age is the one at which a Gompertz hazard equals the cell's mean hazard.
    """
    rows = []
    if cohort.died is not None:
        statistics = MortalityStatistics.from_cohort(cohort, diseases)
        sex_deaths = statistics.deaths.sum(axis=(1, 2))
        sexes = np.flatnonzero(sex_deaths)
        groups, _ = merge_categories(sex_deaths[sexes], np.zeros(len(sexes)), min_group)
        for group in (sexes[list(positions)] for positions in groups):
            deaths = statistics.deaths[group].sum(axis=0)
            person_years = statistics.person_years[group].sum(axis=0)
            sex = group[0] if len(group) == 1 else 0
            rows += [(sex, *cell) for cell in _iter_cells(deaths, person_years, min_group)]
    table = np.reshape(rows, (-1, len(MORTALITY_COLUMNS))).astype(float)
    n_survivors = np.count_nonzero(~np.isnan(cohort.age)) - table[:, 3].sum()
    return table[:-1] if 0 < n_survivors < min_group else table


def _iter_cells(
    deaths: FloatArray, person_years: FloatArray, min_group: int
) -> Iterator[tuple[float, ...]]:
    """Yield the disease count, age, deaths and time of each cell of (n_counts, n_ages) tables."""
    n_counts, n_ages = deaths.shape
    count_breaks = merge_runs(
        range(n_counts + 1),
        lambda start, stop: deaths[start:stop].sum() >= _MIN_AGE_CELLS * min_group,
    )
    weights = person_years * np.exp(_AGE_SLOPE * (np.arange(n_ages) + 0.5))
    for counts in (slice(*run) for run in pairwise(count_breaks or (0, n_counts))):
        for ages in _split_ages(deaths[counts].sum(axis=0), min_group):
            time = person_years[counts, ages].sum()
            count_weights = weights[counts, ages].sum(axis=1)
            count = np.average(np.arange(n_counts)[counts], weights=count_weights)
            age = np.log(count_weights.sum() / time) / _AGE_SLOPE
            n_deaths = deaths[counts, ages].sum()
            yield (
                round(count, 1),
                round(min(age, MAX_AGE), 1),
                n_deaths,
                *round_significant([time], 3),
            )


def _split_ages(deaths: FloatArray, min_group: int) -> list[slice]:
    candidates = [*range(0, len(deaths), _AGE_STEP), len(deaths)]
    breaks = merge_runs(candidates, lambda start, stop: deaths[start:stop].sum() >= min_group)
    return [slice(*run) for run in pairwise(breaks)]


def pool_mortality(tables: Sequence[FloatArray], coverage: FloatArray) -> MortalityModel | None:
    """Fit mortality to the sites' `tables` from `summarise_mortality`.

    `coverage` is the expected fraction of the model's diagnoses that each site records, by which
    its disease counts are divided. Each cell is spread over the four nearest cells of the model.
    """
    shape = (N_SEXES, MAX_DISEASE_COUNT + 1, MAX_AGE + 1)
    deaths = np.zeros(shape)
    person_years = np.zeros(shape)
    for table, fraction in zip(tables, coverage, strict=True):
        sex, count, age, cell_deaths, cell_years = table.T
        position = np.array([(count / fraction).clip(0, MAX_DISEASE_COUNT), (age - 0.5).clip(0)])
        lower = np.minimum(position, [[MAX_DISEASE_COUNT - 1], [MAX_AGE - 1]]).astype(int)
        for offset in product((0, 1), repeat=2):
            corner = lower + np.array(offset)[:, None]
            weights = (1 - abs(position - corner)).prod(axis=0)
            np.add.at(deaths, (sex.astype(int), *corner), weights * cell_deaths)
            np.add.at(person_years, (sex.astype(int), *corner), weights * cell_years)
    return MortalityModel.from_statistics(MortalityStatistics(deaths, person_years))
