"""Microaggregation of a site's changes in score, for federated fits."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.cohort import Cohort
from multimorb.data.federation import SiteSummary
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.trajectories import scores

_MAX_GROUPS = 5_000
_EXPORT_DECIMALS = 5


@dataclass(frozen=True, repr=False, eq=False)
class SummaryResult(Result):
    """A site's aggregated changes in score.

    Attributes
    ----------
    export : SiteSummary
        The group sizes and means, to be sent to the coordinator for `fit`.
    variance_kept : float
        Proportion of the standardised variance that lies between the groups.
    n_not_followed : int
        Number of people excluded for incomplete follow-up.
    """

    export: SiteSummary
    variance_kept: float
    n_not_followed: int

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "n_not_followed": ColumnFormat("Incomplete follow-up"),
        "n_groups": ColumnFormat("Groups"),
        "n_smallest": ColumnFormat("Smallest group"),
        "variance_kept": ColumnFormat("Variance retained", ".1%"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `overview` and `groups`."""
        means = {
            f"change_{interval}": column for interval, column in enumerate(self.export.means.T, 1)
        }
        groups = pl.DataFrame({"n_people": self.export.sizes.astype(int), **means})
        return {"overview": self.get_main_table(), "groups": groups}

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the document to send to the coordinator."""
        return {"summary": self.export}

    def get_main_table(self) -> pl.DataFrame:
        """Return the numbers of people and groups, and the variance retained."""
        sizes = self.export.sizes.astype(int)
        return pl.DataFrame(
            {
                "n_people": sizes.sum(),
                "n_not_followed": self.n_not_followed,
                "n_groups": len(sizes),
                "n_smallest": sizes.min(),
                "variance_kept": self.variance_kept,
            }
        )

    def format_summary_line(self) -> str:
        """Return the numbers of people and groups, and the size of the smallest group."""
        sizes = self.export.sizes
        groups = format_count(len(sizes), "group")
        return f"{sizes.sum():,.0f} people in {groups} of at least {sizes.min():,.0f}"


def summarise_scores(
    cohort: Cohort, weights: TrajectoryWeights, *, min_group: int, allow_missing: bool
) -> SummaryResult:
    """Partition the people with complete follow-up into groups with similar changes in score."""
    disease_weights, weight_warnings = scores.match_weights(
        cohort, weights, allow_missing=allow_missing
    )
    last_bound = weights.intervals.bounds[-1]
    is_complete = weights.intervals.find_observed_bounds(cohort).all(axis=0)
    n_complete = int(np.count_nonzero(is_complete))
    n_late = int(np.count_nonzero(cohort.age >= last_bound)) - n_complete
    if n_late > n_complete:
        raise InputError(
            f"Scores require records from age {weights.intervals.bounds[0]:g}, but those of "
            f"{n_late:,} of the {n_late + n_complete:,} people followed to age {last_bound:g} "
            'begin later. Use `method="latent"` at every site, without `weights`: it allows for '
            "late entry.",
            parameter="weights",
        )
    if n_late:
        weight_warnings.append(
            f"Excluded {n_late:,} of the people followed to the last bound, because their records "
            "begin after the first. The latent method would include them."
        )
    if n_complete < min_group:
        raise InputError(
            f"Only {n_complete} people were followed to age {last_bound:g}, but `min_group` is "
            f"{min_group}. This site cannot contribute to the fit, but it can still run assign."
        )

    changes = scores.compute_score_changes(cohort, weights, disease_weights)[:, is_complete].T
    changes, counts = scores.merge_duplicate_rows(changes, np.ones(n_complete))
    centred = changes - np.average(changes, axis=0, weights=counts)
    sum_of_squares = np.einsum("i,ij->j", counts, centred**2)
    standardised = centred / scores.compute_standard_deviations(sum_of_squares, n_complete)
    labels = partition_rows(standardised, counts, min_group, _MAX_GROUPS)
    sizes = np.bincount(labels, counts).astype(float)

    def compute_group_means(values: FloatArray) -> FloatArray:
        return np.column_stack(
            [np.bincount(labels, counts * column) / sizes for column in values.T]
        )

    total_ss = counts @ (standardised**2).sum(axis=1)
    between_ss = sizes @ (compute_group_means(standardised) ** 2).sum(axis=1)
    export = SiteSummary(
        weights=weights.compute_digest(),
        checksum=cohort.compute_checksum(),
        sum_of_squares=sum_of_squares.round(_EXPORT_DECIMALS),
        sizes=sizes,
        means=compute_group_means(changes).round(_EXPORT_DECIMALS),
    )
    provenance = Provenance(
        command="trajectories summarise",
        options={"weights": export.weights, "min_group": min_group, "allow_missing": allow_missing},
        seed=DEFAULT_SEED,
        inputs=cohort.sources,
        warnings=(*weight_warnings, *cohort.format_warnings()),
    )
    variance_kept = between_ss / total_ss if total_ss > 1e-9 else 1.0
    return SummaryResult(provenance, export, variance_kept, len(cohort) - n_complete)


def partition_rows(
    values: FloatArray, counts: FloatArray, min_size: int, max_groups: int
) -> IntArray:
    """Label the rows of `values` by best-first axis-aligned splits, as in a regression tree.

    Each row stands for `counts` people, and each group has at least `min_size` people.
    """
    labels = np.zeros(len(values), np.int64)
    splits: list[tuple[float, int, IntArray, IntArray]] = []

    def push_split(rows: IntArray, label: int) -> None:
        gain, left, right = _find_best_split(values[rows], counts[rows], min_size)
        if gain > 0:
            heapq.heappush(splits, (-gain, label, rows[left], rows[right]))

    push_split(np.arange(len(values)), 0)
    for new_label in range(1, max_groups):
        if not splits:
            break
        _, label, left, right = heapq.heappop(splits)
        labels[right] = new_label
        push_split(left, label)
        push_split(right, new_label)
    return labels


def _find_best_split(
    values: FloatArray, counts: FloatArray, min_size: int
) -> tuple[float, IntArray, IntArray]:
    """Return the largest reduction in the sum of squares from one split, and its two sets of rows.

    A split leaves at least `min_size` people on each side, and does not separate tied values.
    """
    n_people = counts.sum()
    best_gain = 0.0
    left = right = np.arange(0)
    if n_people < 2 * min_size or len(values) < 2:
        return best_gain, left, right
    weighted_deviations = (values - counts @ values / n_people) * counts[:, None]
    for column in values.T:
        order = np.argsort(column)
        n_left = np.cumsum(counts[order])[:-1]
        n_right = n_people - n_left
        left_sums = np.cumsum(weighted_deviations[order], axis=0)[:-1]
        gains = np.einsum("ij,ij->i", left_sums, left_sums) * n_people / (n_left * n_right)
        is_valid = (np.diff(column[order]) > 1e-9) & (n_left >= min_size) & (n_right >= min_size)
        gains[~is_valid] = 0
        position = gains.argmax()
        if gains[position] > best_gain:
            best_gain = gains[position]
            left = order[: position + 1]
            right = order[position + 1 :]
    return best_gain, left, right
