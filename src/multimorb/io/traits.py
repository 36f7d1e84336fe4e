"""The reader of trait metadata: a description and a sample size for each trait."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile, collect_sources
from multimorb.data.effects import Effects, compute_effective_n
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table

#: The accepted column names for each field, in order of precedence.
TRAIT_COLUMNS = (
    "trait",
    "phenotype",
    "trait_id",
    "phenotype_id",
    "phenocode",
    "id",
    "code",
    "name",
)
_DESCRIPTION_COLUMNS = (
    "description",
    "phenotype_description",
    "trait_description",
    "label",
    "name",
)
_SAMPLE_SIZE_COLUMNS = {
    "effective": ("n_eff", "neff", "n_effective", "effective_n"),
    "cases": ("cases", "n_cases", "ncase", "ncases"),
    "controls": ("controls", "n_controls", "ncontrol", "ncontrols"),
    "n": ("n", "n_non_missing", "n_complete_samples", "samplesize", "sample_size"),
}
_ALL_COLUMNS = {*chain(TRAIT_COLUMNS, _DESCRIPTION_COLUMNS, *_SAMPLE_SIZE_COLUMNS.values())}
_MIN_SAMPLE_SIZE = 4
_MAX_SAMPLE_SIZE = 10**10


@dataclass(frozen=True)
class TraitTable:
    """A table of trait metadata.

    Attributes
    ----------
    rows_by_name
        The row indices of each normalised trait name. Each version of a trait has its own row.
    descriptions
        The description in each row, or "".
    n
        The sample size in each row, or NaN. For a binary trait, it is the effective sample size.
    source
        The input file, or None for a data frame.
    """

    rows_by_name: Mapping[str, Sequence[int]]
    descriptions: Sequence[str]
    n: FloatArray
    source: SourceFile | None

    @classmethod
    def from_source(cls, source: Any) -> Self:
        """Read a path or a data frame."""
        table = open_table(
            source, lambda name: normalise_name(name) in _ALL_COLUMNS, buffered=True
        ).read()
        trait_column = table.find_column(*TRAIT_COLUMNS, "")
        if trait_column is None or not len(table):
            table.raise_error(
                "A table of traits needs a row for each trait, with the columns trait (or "
                "phenotype), n (or n_eff, or cases and controls) and, optionally, description. "
                + table.format_header()
            )
        rows_by_name: dict[str, list[int]] = {}
        for row, name in enumerate(table.get_text(trait_column)):
            rows_by_name.setdefault(normalise_name(name), []).append(row)
        descriptions = [""] * len(table)
        description_column = table.find_column(*_DESCRIPTION_COLUMNS)
        if description_column is not None and description_column != trait_column:
            descriptions = [
                "" if text.lower() in MISSING_VALUES else text
                for text in table.get_text(description_column)
            ]
        return cls(rows_by_name, descriptions, _compute_effective_sizes(table), table.source)

    def find_rows(self, name: str) -> Sequence[int]:
        """Return the row indices of the trait `name`, which are empty if it is absent."""
        name = normalise_name(name)
        # R adds the prefix X to a column name that starts with a digit.
        if name not in self.rows_by_name and name.startswith("x"):
            name = name.removeprefix("x")
        return self.rows_by_name.get(name, [])

    def annotate_effects(self, effects: Effects) -> Effects:
        """Return `effects` with these descriptions, and these sample sizes for traits with none."""
        row_by_trait_index = {
            trait_index: rows[-1]
            for trait_index, name in enumerate(effects.traits)
            if (rows := self.find_rows(name))
        }
        if not row_by_trait_index:
            source_name = self.source.name if self.source else "The table of traits"
            effects.raise_error(
                f"{source_name} has none of its traits "
                f"({format_list(effects.traits, max_items=3)})."
            )
        n = np.array(effects.n)
        descriptions = {}
        for trait_index, row in row_by_trait_index.items():
            descriptions[effects.traits[trait_index]] = self.descriptions[row]
            if np.isnan(n[:, trait_index]).all():
                n[:, trait_index] = self.n[row]
        more_sources = (*effects.more_sources, *collect_sources(self))
        return replace(effects, n=n, descriptions=descriptions, more_sources=more_sources)


def _compute_effective_sizes(table: Table) -> FloatArray:
    """Return each row's stated effective size, else that of its cases and controls, else its n."""
    sizes = {field: _read_sizes(table, names) for field, names in _SAMPLE_SIZE_COLUMNS.items()}
    n = sizes["n"]
    cases = sizes["cases"]
    controls = np.where(np.isnan(sizes["controls"]) & (n > cases), n - cases, sizes["controls"])
    for preferred_n in (compute_effective_n(cases, controls), sizes["effective"]):
        n = np.where(np.isnan(preferred_n), n, preferred_n)
    return np.where(n >= _MIN_SAMPLE_SIZE, n, np.nan)


def _read_sizes(table: Table, column_names: Sequence[str]) -> FloatArray:
    """Return each row's first positive value among the columns `column_names`, or NaN."""
    sizes = np.full(len(table), np.nan)
    for name in reversed(column_names):
        column = table.find_column(name)
        if column is None:
            continue
        values = table.parse_numbers([column], allow_grouping=True)[:, 0]
        is_invalid = (values < 0) | (values > _MAX_SAMPLE_SIZE)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            table.raise_error(
                f"{table.names[column]} is {values[row]:g}, but must be from 0 to "
                f"{_MAX_SAMPLE_SIZE:,}.",
                row,
            )
        sizes = np.where(values > 0, values, sizes)
    return sizes
