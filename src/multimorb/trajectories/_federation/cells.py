"""Merging of a site's statistics into cells of at least a minimum number of people.

A posterior-weighted count is compared with the minimum itself. No weight exceeds 1, so the number
of contributing people and the effective count, sum(w)^2 / sum(w^2), are then at least as large.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.latent_summary import CellTable, DiseaseSummary
from multimorb.data.mortality import N_SEXES
from multimorb.trajectories.latent.likelihood import LatentStatistics
from multimorb.trajectories.latent.records import OnsetRecords

#: A group names its dominant category only from this multiple of the minimum count. In a smaller
#: group, that would narrow the range of the other categories' counts.
_MIN_DOMINANT_MULTIPLE = 3
#: The sexes are not merged for the sake of age if one has over this fraction of the diagnoses.
_MAX_MERGED_SEX_FRACTION = 0.75
#: The rounding error of a sum of single-precision probabilities.
_COUNT_TOLERANCE = 1e-3


class _Partition(NamedTuple):
    """The fields of a `CellTable` that define its cells."""

    groups: tuple[tuple[int, ...], ...]
    dominant: int | None
    breaks: tuple[int, ...]

    def sum_cells(self, values: FloatArray) -> FloatArray:
        """Sum the (n_categories, n_cells) `values` within each cell."""
        return np.add.reduceat(_sum_groups(values, self.groups), self.breaks[:-1], axis=1)

    def build_table(self, events: FloatArray, exposure: FloatArray) -> CellTable:
        """Return the rounded sums of the (n_categories, n_cells) `events` and `exposure`."""
        rounded_exposure = round_significant(self.sum_cells(exposure), 3)
        return CellTable(*self, self.sum_cells(events).round(), rounded_exposure)


@dataclass(frozen=True, eq=False)
class SiteCells:
    """The cells of a site that do not depend on the classes, and so are equal in every round.

    Attributes
    ----------
    min_group
        Minimum number of people in a cell.
    chain_order : (n_cells,)
        The model's index of each cell in chain order.
    time_at_risk : (3, n_cells)
        Rounded time at risk by sex, in chain order, or 0 for a cell with few people.
    partitions
        For each disease, its cells by sex and age, or None if it has too few cases or non-cases.
    checksum
        Digest of the shared counts. It has no other input, so cannot be searched for small counts.
    """

    min_group: int
    chain_order: IntArray
    time_at_risk: FloatArray
    partitions: tuple[_Partition | None, ...]
    checksum: str

    @classmethod
    def from_records(cls, records: OnsetRecords, model: LatentClassModel, min_group: int) -> Self:
        """Partition the diagnoses of `records`, which are in the cells of `model`."""
        order = get_chain_order(model)
        people, time_at_risk = _count_people(records, model)[..., order]
        is_shared = people >= min_group
        time_at_risk = round_significant(np.maximum(time_at_risk.round(-1), 10), 2) * is_shared

        shape = (len(model.diseases), N_SEXES, model.n_cells)
        sex = records.sex.repeat(np.diff(records.offsets))
        indices = np.ravel_multi_index((records.disease, sex, records.onset_cell), shape)
        events = np.bincount(indices, minlength=np.prod(shape)).reshape(shape)
        events = events[..., order] * is_shared.astype(float)
        n_washout_cells = model.n_cells - model.n_bands
        partitions = tuple(
            _partition_by_sex(counts, people * is_shared, n_washout_cells, min_group)
            if min_group <= counts.sum() <= records.n_people - min_group
            else None
            for counts in events
        )
        shared_counts = [
            partition.sum_cells(counts).tolist()
            for partition, counts in zip(partitions, events, strict=True)
            if partition
        ]
        text = repr([records.n_people, time_at_risk.tolist(), shared_counts])
        checksum = hashlib.sha256(text.encode()).hexdigest()[:16]
        return cls(min_group, order, time_at_risk, partitions, checksum)

    def summarise_diseases(
        self, model: LatentClassModel, statistics: LatentStatistics
    ) -> dict[str, DiseaseSummary]:
        """Return the merged `statistics` of the E step of `model`, for each disease with cells."""
        is_shared = (self.time_at_risk > 0)[:, None, None]
        events = statistics.events[..., self.chain_order] * is_shared
        exposure = statistics.exposure[..., self.chain_order] * is_shared
        expected = np.einsum("skdc,sdc->kdc", exposure, model.baseline[..., self.chain_order])
        mean_frailty = statistics.hazard_moments[1] / statistics.hazard_moments[0].clip(1e-30)
        n_cases = statistics.events.sum(axis=(0, 1, 3))
        diseases = {}
        for index, by_sex in enumerate(self.partitions):
            if by_sex is None:
                continue
            disease_events = events[:, :, index]
            class_events = disease_events.sum(axis=0)
            by_class = self._partition_by_class(class_events, statistics.class_sizes, by_sex.breaks)
            step = statistics.event_frailty[index] / n_cases[index] - mean_frailty[index]
            diseases[model.diseases[index]] = DiseaseSummary(
                by_sex.build_table(disease_events.sum(axis=1), exposure[:, :, index].sum(axis=1)),
                by_class.build_table(class_events, expected[:, index]),
                loading=round(float(model.loadings[index]), 3),
                loading_step=round(float(step), 3),
            )
        return diseases

    def _partition_by_class(
        self, events: FloatArray, sizes: FloatArray, sex_breaks: Sequence[int]
    ) -> _Partition:
        """Merge classes, and then the runs of `sex_breaks`, so that the two tables nest."""
        min_count = self.min_group - _COUNT_TOLERANCE
        totals = events.sum(axis=1)
        groups, dominant = merge_categories(totals, sizes, min_count, non_cases=sizes - totals)
        group_events = _sum_groups(events, groups)
        breaks = merge_runs(
            sex_breaks, lambda start, stop: group_events[:, start:stop].sum(1).min() >= min_count
        )
        return _Partition(groups, dominant, breaks or (0, events.shape[1]))


def get_chain_order(model: LatentClassModel) -> IntArray:
    """Return the indices of the washout cells of `model`, followed by those of its age bands."""
    return np.roll(np.arange(model.n_cells), -model.n_bands)


def round_significant(values: ArrayLike, digits: int) -> FloatArray:
    """Round `values` to a number of significant `digits`."""
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in array.flat], array.shape)


def merge_categories(
    counts: FloatArray, sizes: FloatArray, min_count: float, non_cases: FloatArray | None = None
) -> tuple[tuple[tuple[int, ...], ...], int | None]:
    """Return groups with at least `min_count` of `counts` and `non_cases`, and the dominant one.

    The small categories form one group, which others join by descending `sizes` until it is large
    enough. That order is public, so the choice implies nothing about the counts.
    """
    margins = np.array([counts, counts if non_cases is None else non_cases])
    is_small = margins.min(axis=0) < min_count
    merged = np.flatnonzero(is_small).tolist()
    others = [int(index) for index in np.argsort(-sizes, kind="stable") if not is_small[index]]
    dominant = None
    while merged and others and margins[:, merged].sum(axis=1).min() < min_count:
        has_few_cases = counts[merged].sum() < min_count
        merged.append(others.pop(0))
        is_large = counts[merged].sum() >= _MIN_DOMINANT_MULTIPLE * min_count
        dominant = merged[-1] if has_few_cases and is_large else None
    groups: list[tuple[int, ...]] = [(index,) for index in others]
    if merged:
        groups.append(tuple(sorted(merged)))
    return tuple(sorted(groups)), dominant


def merge_runs(
    candidates: Sequence[int], is_sufficient: Callable[[int, int], bool]
) -> tuple[int, ...]:
    """Select breaks from `candidates` such that `is_sufficient(start, stop)` holds for each run.

    The result includes the first and last candidates. It is empty if no such breaks are found.
    """
    end = candidates[-1]
    breaks = [candidates[0]]
    for stop in candidates[1:-1]:
        if is_sufficient(breaks[-1], stop):
            breaks.append(stop)
    while breaks and not is_sufficient(breaks[-1], end):
        breaks.pop()
    return (*breaks, end) if breaks else ()


def _partition_by_sex(
    events: FloatArray, people: FloatArray, n_washout_cells: int, min_group: int
) -> _Partition | None:
    """Partition a disease's (3, n_cells) `events`, among the `people` who are in each cell."""
    totals = events.sum(axis=1)
    sexes = np.flatnonzero(totals)
    positions, position = merge_categories(totals[sexes], people.max(axis=1)[sexes], min_group)
    groups = tuple(tuple(sexes[list(group)].tolist()) for group in positions)
    dominant = None if position is None else int(sexes[position])
    candidates = [groups]
    if dominant is None and totals.max() <= _MAX_MERGED_SEX_FRACTION * totals.sum():
        # The sexes differ less than prevalent and incident diagnoses do, so they are merged first.
        candidates.append((tuple(sexes.tolist()),))
    n_cells = events.shape[1]
    for candidate in candidates:
        is_sufficient = partial(
            _is_sufficient_run,
            _sum_groups(events, candidate),
            _sum_groups(people, candidate),
            n_washout_cells,
            min_group,
        )
        prevalent = merge_runs(range(n_washout_cells + 1), is_sufficient)
        incident = merge_runs(range(n_washout_cells, n_cells + 1), is_sufficient)
        if prevalent and incident:
            return _Partition(candidate, dominant, prevalent + incident[1:])
    is_sufficient = partial(
        _is_sufficient_run,
        _sum_groups(events, groups),
        _sum_groups(people, groups),
        n_washout_cells,
        min_group,
    )
    breaks = merge_runs(range(n_cells + 1), is_sufficient)
    return _Partition(groups, dominant, breaks) if breaks else None


def _is_sufficient_run(
    events: FloatArray,
    people: FloatArray,
    n_washout_cells: int,
    min_group: int,
    start: int,
    stop: int,
) -> bool:
    """Return whether every row has enough cases and non-cases in the cells `start:stop`."""
    n_cases = events[:, start:stop].sum(axis=1)
    if n_cases.min() < min_group:
        return False
    # A person is in one washout cell but in several bands, so this is a lower bound.
    n_entrants = people[:, start : min(stop, n_washout_cells)].sum(axis=1)
    n_people = np.maximum(n_entrants, people[:, start:stop].max(axis=1))
    return bool((n_people - n_cases).min() >= min_group)


def _sum_groups(values: FloatArray, groups: Sequence[Sequence[int]]) -> FloatArray:
    return np.array([values[list(group)].sum(axis=0) for group in groups])


def _count_people(records: OnsetRecords, model: LatentClassModel) -> FloatArray:
    """Return the (2, 3, n_cells) numbers of people, and their time at risk, by sex and cell."""
    edges = np.concatenate([[0], model.age_cuts, [np.inf]])
    start = edges[records.start_cell] + records.start_years
    stop = edges[records.stop_cell] + records.stop_years
    bands = list(pairwise(edges))
    counts = np.zeros((2, N_SEXES, model.n_cells))
    for cell in range(model.n_cells):
        if cell < model.n_bands:
            time = (np.clip(stop, *bands[cell]) - np.clip(start, *bands[cell])).clip(0)
        else:
            time = records.washout_fraction * (records.washout_cell == cell)
        counts[0, :, cell] = np.bincount(records.sex, time > 0, N_SEXES)
        counts[1, :, cell] = np.bincount(records.sex, time, N_SEXES)
    return counts
