"""A cohort's observed windows and diagnoses, by person and in the cells of a latent class model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.mortality import get_sex_indices
from multimorb.data.name_matching import normalise_code

#: The times of `LatentClassModel.washout_profile`, as fractions of the washout.
_PROFILE_TIMES = np.linspace(0, 1, 11)
#: A person who leaves on the day of entry can have prevalent diagnoses, so needs some exposure.
_MIN_WASHOUT_FRACTION = 0.02
#: An earlier onset counts as at this age. Diagnoses at birth would otherwise have no exposure, and
#: a class of them an unbounded likelihood.
_MIN_ONSET_AGE = 0.5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class OnsetRecords(NamedTuple):
    """Records in compressed sparse rows. An age is a band and the years since the band's start.

    Attributes
    ----------
    sex : ndarray of shape (n_people,)
        0 if unknown, 1 if female and 2 if male.
    birth_group : ndarray of shape (n_people,)
        The group of the model's `birth_trend`, or 0 if it has none.
    start_cell, start_years, stop_cell, stop_years : ndarray of shape (n_people,)
        The ages at which the time at risk starts and stops.
    washout_cell, washout_fraction : ndarray of shape (n_people,)
        The washout cell, and the expected fraction of prevalent diagnoses that is recorded before
        exit. The fraction is 0 for records from birth.
    offsets : ndarray of shape (n_people + 1,)
        Person i has the diagnoses `offsets[i]:offsets[i + 1]`.
    disease : ndarray of shape (n_diagnoses,)
        Index among the model's diseases.
    onset_cell, onset_years : ndarray of shape (n_diagnoses,)
        The age at onset or, if prevalent, the person's `washout_cell` and `start_years`.
    """

    sex: NDArray[np.uint8]
    birth_group: NDArray[np.uint8]
    start_cell: NDArray[np.uint8]
    start_years: NDArray[np.float32]
    stop_cell: NDArray[np.uint8]
    stop_years: NDArray[np.float32]
    washout_cell: NDArray[np.uint8]
    washout_fraction: NDArray[np.float32]
    offsets: IntArray
    disease: NDArray[np.uint32]
    onset_cell: NDArray[np.uint8]
    onset_years: NDArray[np.float32]

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, model: LatentClassModel, rows: IntArray | None = None
    ) -> Self:
        """Extract the distinct `rows` of `cohort`, in that order, or by default every row.

        A person with an unknown age, or who left before entry, has no exposure and no diagnosis.
        """
        if rows is None:
            rows = np.arange(len(cohort))
        entry_age = np.zeros(len(rows)) if cohort.entry_age is None else cohort.entry_age[rows]
        is_observed = cohort.age[rows] >= entry_age
        stop = np.where(is_observed, cohort.age[rows], 0)
        start = np.minimum(cohort.risk_start[rows], stop)
        start_cell, start_years = _locate_ages(start, model.age_cuts)
        stop_cell, stop_years = _locate_ages(stop, model.age_cuts)
        washout_cell = model.n_bands + _locate_ages(entry_age, model.entry_cuts)[0]
        is_late = is_observed & (entry_age > 0)
        washout_fraction = is_late * _compute_washout_fractions(
            stop - entry_age, cohort.washout.years, model.washout_profile
        )

        positions = np.full(len(cohort), -1, np.int32)
        positions[rows[is_observed]] = np.flatnonzero(is_observed)
        codes = match_diseases(cohort, model.diseases)
        counts = np.zeros(len(rows), np.int32)
        for _, people, _ in _iter_cases(cohort, codes, positions):
            counts[people] += 1
        offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        disease = np.empty(offsets[-1], np.uint32)
        onset_cell = np.empty(offsets[-1], np.uint8)
        onset_years = np.empty(offsets[-1], np.float32)
        next_entries = offsets[:-1].copy()
        last_prevalent_age = np.where(is_late, cohort.risk_start[rows], -np.inf)
        for index, people, onsets in _iter_cases(cohort, codes, positions):
            ages = np.minimum(onsets, stop[people])
            cells, years = _locate_ages(np.maximum(ages, _MIN_ONSET_AGE), model.age_cuts)
            prevalent = np.flatnonzero(ages <= last_prevalent_age[people])
            cells[prevalent] = washout_cell[people[prevalent]]
            years[prevalent] = start_years[people[prevalent]]
            entries = next_entries[people]
            next_entries[people] = entries + 1
            disease[entries] = index
            onset_cell[entries] = cells
            onset_years[entries] = years
        return cls(
            sex=get_sex_indices(cohort)[rows].astype(np.uint8),
            birth_group=_find_birth_groups(cohort, model)[rows].astype(np.uint8),
            start_cell=start_cell,
            start_years=start_years,
            stop_cell=stop_cell,
            stop_years=stop_years,
            washout_cell=washout_cell,
            washout_fraction=washout_fraction.astype(np.float32),
            offsets=offsets,
            disease=disease,
            onset_cell=onset_cell,
            onset_years=onset_years,
        )

    @property
    def n_people(self) -> int:
        """The number of people."""
        return len(self.sex)

    def get_slice(self, start: int, stop: int) -> Self:
        """Return the people from `start` to `stop`, as views of these arrays."""
        offsets = self.offsets[start : stop + 1]
        return self._build_subset(
            slice(start, stop), offsets - offsets[0], slice(*offsets[[0, -1]])
        )

    def take_rows(self, rows: IntArray) -> Self:
        """Return a copy of the people at `rows`, which may repeat."""
        counts = np.diff(self.offsets)[rows]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        entries = np.repeat(self.offsets[rows] - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._build_subset(rows, offsets, entries)

    def _build_subset(
        self, rows: slice | IntArray, offsets: IntArray, entries: slice | IntArray
    ) -> Self:
        return type(self)(
            sex=self.sex[rows],
            birth_group=self.birth_group[rows],
            start_cell=self.start_cell[rows],
            start_years=self.start_years[rows],
            stop_cell=self.stop_cell[rows],
            stop_years=self.stop_years[rows],
            washout_cell=self.washout_cell[rows],
            washout_fraction=self.washout_fraction[rows],
            offsets=offsets,
            disease=self.disease[entries],
            onset_cell=self.onset_cell[entries],
            onset_years=self.onset_years[entries],
        )


def match_diseases(cohort: Cohort, diseases: Sequence[str]) -> list[str | None]:
    """Return the cohort's code for each of `diseases`, or None if it has none."""
    codes = {normalise_code(code): code for code in cohort.diseases}
    exact_codes = set(cohort.diseases)
    return [
        disease if disease in exact_codes else codes.get(normalise_code(disease))
        for disease in diseases
    ]


def shuffle_rows(cohort: Cohort, diseases: Sequence[str], seed: int) -> IntArray:
    """Return the observed people in a random order that does not depend on the order of the rows.

    The people are sorted by a hash of their records of `diseases`, and then permuted. People with
    equal records are interchangeable, so folds and subsamples are the same for any row order.
    """
    entry_age = np.zeros(len(cohort)) if cohort.entry_age is None else cohort.entry_age
    keys = _hash_ages(cohort.age, _hash_ages(entry_age, get_sex_indices(cohort).astype(np.uint64)))
    if cohort.birth_year is not None:
        keys = _hash_ages(np.nan_to_num(cohort.birth_year), keys)
    if cohort.died is not None:
        keys += cohort.died
    for index, code in enumerate(match_diseases(cohort, diseases)):
        if code is not None:
            people, onsets = cohort.get_cases(code)
            keys[people] += _hash_ages(onsets, np.uint64(index + 1) << np.uint64(32))
    rows = np.flatnonzero(cohort.age >= entry_age)
    return np.random.default_rng(seed).permutation(rows[np.argsort(keys[rows])])


def estimate_washout_profile(cohort: Cohort) -> FloatArray:
    """Return the fraction of prevalent diagnoses that is recorded by each tenth of the washout.

    It is estimated from the people who were followed to the end of the washout.
    """
    counts = np.ones(len(_PROFILE_TIMES))
    if cohort.entry_age is not None and cohort.washout.years > 0:
        is_complete = (cohort.entry_age > 0) & (cohort.age >= cohort.risk_start)
        origin = np.where(is_complete, cohort.entry_age, -np.inf)
        edges = np.append(-np.inf, _PROFILE_TIMES * cohort.washout.years + 1e-9)
        for disease in cohort.diseases:
            people, onsets = cohort.get_cases(disease)
            counts += np.histogram(onsets - origin[people], edges)[0]
    return np.cumsum(counts) / counts.sum()


def _find_birth_groups(cohort: Cohort, model: LatentClassModel) -> IntArray:
    if model.birth_trend is None:
        return np.zeros(len(cohort), np.int64)
    if cohort.birth_year is None:
        return model.birth_trend.find_groups(np.full(len(cohort), np.nan))
    return model.birth_trend.find_groups(cohort.birth_year)


def _compute_washout_fractions(
    follow_up: FloatArray, washout: float, profile: FloatArray
) -> FloatArray:
    """Return the fraction of prevalent diagnoses that is recorded within `follow_up` years."""
    if washout == 0:
        return np.ones(len(follow_up))
    fractions = np.interp(follow_up / washout, np.linspace(0, 1, len(profile)), profile)
    return np.maximum(fractions, _MIN_WASHOUT_FRACTION)


def _locate_ages(
    ages: FloatArray, cuts: FloatArray
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return the band of each age, and the years since its start. A band includes its upper cut."""
    bands = np.zeros(len(ages), np.uint8)
    for cut in cuts:  # Faster than a binary search, whose branches are unpredictable.
        bands += ages > cut
    return bands, (ages - np.append(0, cuts)[bands]).astype(np.float32)


def _iter_cases(
    cohort: Cohort, codes: Sequence[str | None], positions: NDArray[np.int32]
) -> Iterator[tuple[int, IntArray, FloatArray]]:
    """Yield each disease's index, its cases' `positions` other than -1, and their onset ages."""
    for index, code in enumerate(codes):
        if code is not None:
            people, onsets = cohort.get_cases(code)
            case_positions = positions[people]
            is_included = case_positions >= 0
            yield index, case_positions[is_included].astype(np.int64), onsets[is_included]


def _hash_ages(ages: FloatArray, salt: NDArray[np.uint64] | np.uint64) -> NDArray[np.uint64]:
    keys = (ages.astype(np.float32).view(np.uint32) ^ salt) * _HASH_MULTIPLIER
    keys = (keys ^ (keys >> np.uint64(32))) * _HASH_MULTIPLIER
    return keys ^ (keys >> np.uint64(29))
