"""Statistical disclosure control: the minimum cell count rule for exportable output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.validation import check_range

DEFAULT_MIN_COUNT = 10
_RELATION_PREFIXES = {"": "", "≈": "about ", "<": "fewer than ", ">": "more than "}


@dataclass(frozen=True)
class MaskedCount:
    """A count of people as exportable output states it. `str` gives the form for a sentence.

    Attributes
    ----------
    value
        The exact count, the count with small groups merged into it ("≈"), or a bound ("<", ">").
    relation
        Relation of the true count to `value`: "" if they are equal, or else "≈", "<" or ">".
    """

    value: int
    relation: Literal["", "≈", "<", ">"] = ""

    def __str__(self) -> str:
        return f"{_RELATION_PREFIXES[self.relation]}{self.value:,}"

    @property
    def cell_text(self) -> str:
        """The form for a table cell or a figure label."""
        return f"{self.relation}{self.value:,}"

    @property
    def plot_value(self) -> int:
        """The value to plot or to sum, which is 0 if only a bound may be stated."""
        return 0 if self.relation in ("<", ">") else self.value


@dataclass(frozen=True)
class DisclosureRule:
    """The minimum cell count rule: no exportable output describes 1 to `min_count` - 1 people.

    Attributes
    ----------
    min_count
        Minimum number of people in a non-empty cell. 0 or 1 disables the rule.
    """

    min_count: int

    def __post_init__(self) -> None:
        check_range("min_count", self.min_count, 0, 10**9, integer=True)

    @property
    def is_active(self) -> bool:
        """Whether the rule suppresses anything."""
        return self.min_count > 1

    def is_small(self, count: Any) -> Any:
        """Return whether a count, an array or a polars expression is from 1 to `min_count` - 1."""
        return (count > 0) & (count < self.min_count)

    def is_sufficient(self, count: Any) -> Any:
        """Return whether an estimate may be based on `count` people. Zero is insufficient too."""
        return count >= (self.min_count if self.is_active else 0)

    def is_reportable(self, count: Any, total: Any) -> Any:
        """Return whether `count` is sufficient, and its complement in `total` is not small."""
        return self.is_sufficient(count) & (self.is_sufficient(total - count) | (total == count))

    def mask_count(self, count: int, total: int | None = None) -> MaskedCount:
        """Replace `count` with a bound if it, or its complement in `total`, is small."""
        if self.is_small(count):
            return MaskedCount(self.min_count, "<")
        if count and total is not None and self.is_small(total - count):
            return MaskedCount(total - self.min_count, ">")
        return MaskedCount(int(count))

    def round_count(self, count: float) -> MaskedCount:
        """Round `count` to a multiple of `min_count`, for counts that could be differenced."""
        if self.is_small(count):
            return MaskedCount(self.min_count, "<")
        if not count or not self.is_active:
            return MaskedCount(round(count))
        return MaskedCount(round(count / self.min_count) * self.min_count, "≈")

    def mask_subgroup(self, count: int, total: int, stated_total: MaskedCount) -> MaskedCount:
        """Mask `count` of `total` people, revealing no more of `total` than `stated_total` does."""
        masked = self.mask_count(count, total)
        if masked.relation == ">":
            return MaskedCount(stated_total.value - self.min_count, ">")
        return stated_total if count == total else masked

    def merge_counts(
        self, counts: Iterable[int], total: int, target_index: int
    ) -> list[MaskedCount]:
        """Mask the small cells of a partition, and merge them into the cell at `target_index`.

        That cell becomes the remainder of `total`, so subtraction reveals nothing about the others.
        """
        exact = [int(count) for count in counts]
        masked = [self.mask_count(count) for count in exact]
        remainder = total - sum(cell.plot_value for cell in masked)
        if masked[target_index].plot_value and remainder:
            masked[target_index] = MaskedCount(exact[target_index] + remainder, "≈")
        return masked

    def merge_nested_counts(self, counts: Iterable[int], total: int) -> list[MaskedCount]:
        """Mask the sizes of nested subsets of `total`, so that no two differ by a small count."""
        masked = []
        for count in map(int, counts):
            if self.is_sufficient(count) and self.is_small(total - count):
                masked.append(MaskedCount(total, "≈"))
            else:
                masked.append(self.mask_count(count))
                total = count
        return masked

    def select_steps(
        self,
        cumulative: FloatArray | IntArray,
        total: float,
        start: float = 0,
        mask: BoolArray | None = None,
    ) -> IntArray:
        """Return the indices at which a cumulative count of people may be plotted.

        Each selected value is at least `min_count` from the previous one (at first, from `start`)
        and from `total`. `total` itself is selected only if the last increment is sufficient,
        because its index would otherwise be the maximum of a few people. If there is a `mask`,
        only its true indices are selected.
        """
        selected = []
        increments = np.abs(np.diff(cumulative, prepend=start))
        for index, count in enumerate(cumulative):
            if mask is not None and not mask[index]:
                continue
            remainder = abs(total - count)
            is_end = remainder < 1e-6 and self.is_sufficient(increments[index])
            if self.is_sufficient(abs(count - start)) and (is_end or self.is_sufficient(remainder)):
                selected.append(index)
                start = count
        return np.array(selected, np.int64)

    def suppress_bins(self, counts: IntArray, total: int) -> IntArray:
        """Empty the small bins of a histogram of `total` people, of any dimension.

        If the people in no remaining bin are a small group, the largest bin absorbs them.
        """
        counts = np.where(self.is_small(counts), 0, counts)
        remainder = total - counts.sum()
        if counts.any() and self.is_small(remainder):
            counts.flat[counts.argmax()] += remainder
        return counts

    def mask_age_quantile(self, age: float | None, probability: float, count: int) -> float | None:
        """Round a quantile of `count` ages to a year, or return None if either tail is small."""
        if age is None or not self.is_active:
            return age
        tail_count = count * min(probability, 1 - probability)
        return round(age) if self.is_sufficient(tail_count) else None


def get_proportion_digits(denominator: int) -> int:
    """Return the decimals to which a proportion can be stated without revealing `denominator`."""
    return min(3, len(str(denominator)) - 1)


def count_non_modal(values: FloatArray | Sequence[float]) -> int:
    """Return the number of non-missing values that differ from the mode."""
    values = np.asarray(values, float)
    _, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return int(counts.sum() - counts.max(initial=0))


def compute_effective_count(values: FloatArray) -> int:
    """Return the effective number of people behind the variance of `values`, for a dominance rule.

    The result is sum(d**2)**2 / sum(d**4), for the deviations d from the median. It is k if k
    people differ equally from a constant, and near 1 if one outlier dominates.
    """
    values = values[~np.isnan(values)]
    deviations = np.abs(values - np.median(values)) if len(values) else values
    if not deviations.any():
        return 0
    contributions = (deviations / deviations.max()) ** 2
    return round(contributions.sum() ** 2 / (contributions**2).sum())
