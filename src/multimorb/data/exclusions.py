"""A log of the samples, variants, traits or rows that filters exclude, counted by reason."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray


class Exclusion(NamedTuple):
    """One excluded item: its `name`, the `reason`, and a `detail` specific to the item."""

    name: str
    reason: str
    detail: str | None = None


@dataclass
class ExclusionLog:
    """The number of excluded items for each reason.

    The log does not know which items remain, so the filter that holds it must report each item
    once.

    Attributes
    ----------
    counts
        Number of items by reason. Reasons keep the order of their first report, even if that
        report counted no item.
    records
        The items that were reported by name, in the order of their exclusion.
    """

    counts: Counter[str] = field(default_factory=Counter)
    records: list[Exclusion] = field(default_factory=list)

    @property
    def n_excluded(self) -> int:
        """The total number of excluded items."""
        return self.counts.total()

    def exclude(self, mask: BoolArray | pl.Series, reason: str) -> int:
        """Count the items where `mask` is true under `reason`, and return their number."""
        count = int(mask.sum() if isinstance(mask, pl.Series) else np.count_nonzero(mask))
        self.counts[reason] += count
        return count

    def exclude_names(
        self, names: Iterable[str], reason: str, details: Iterable[str | None] | None = None
    ) -> None:
        """Count the items `names` under `reason`, and record each with its entry of `details`."""
        names = list(names)
        if details is None:
            details = [None] * len(names)
        for name, detail in zip(names, details, strict=True):
            self.records.append(Exclusion(name, reason, detail))
            self.counts[reason] += 1

    def add_reasons(self, reasons: pl.Series) -> None:
        """Count one item for each non-null value of `reasons`; new reasons enter sorted."""
        value_counts = reasons.rename("reason").drop_nulls().value_counts().sort("reason")
        self.add_counts(dict(value_counts.iter_rows()))

    def add_counts(self, counts: Mapping[str, int]) -> None:
        """Add `counts` by reason, such as those of a chunk or of a worker."""
        self.counts.update(counts)

    def to_table(self, n_retained: int, retained_label: str, count_column: str) -> pl.DataFrame:
        """Return a row for each reason that excluded an item, then a row for the retained items.

        The columns are `fate`, which holds the reason or `retained_label`, and `count_column`.
        """
        rows = [(reason, count) for reason, count in self.counts.items() if count]
        rows.append((retained_label, n_retained))
        return pl.DataFrame(rows, {"fate": pl.String, count_column: pl.Int64}, orient="row")

    def format_summary(self) -> str:
        """Return the counts for a message, as "1,200: reason; 3: reason", or "" if all are zero."""
        return "; ".join(f"{count:,}: {reason}" for reason, count in self.counts.items() if count)
