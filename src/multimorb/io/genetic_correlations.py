"""Reader for a table of genetic correlations, in wide or long format."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from multimorb.data.genetic_correlations import GeneticCorrelations
from multimorb.data.name_matching import NAME_SEPARATOR_PATTERN, normalise_name
from multimorb.io.sumstats.reader import derive_trait_name
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table
from multimorb.io.traits import TRAIT_COLUMNS

_RG_PREFIX_PATTERN = re.compile(rf"\s*rg{NAME_SEPARATOR_PATTERN}", re.IGNORECASE)
_LONG_FORMAT_COLUMNS = ("p1", "p2", "rg")
#: A larger median absolute value suggests percentages.
_MAX_MEDIAN_RG = 1.5


class _RgEntry(NamedTuple):
    """One genetic correlation, and the index of the table row that contains it."""

    row: int
    focal_trait: str
    other_trait: str
    rg: float


def read_rg(source: Any) -> GeneticCorrelations:
    """Read genetic correlations between traits.

    Parameters
    ----------
    source
        Path or data frame. In wide format it has a column of trait names, then `rg_<ID>` for the
        exposure and for each outcome. In long format it has one row per pair of traits, with the
        columns `p1`, `p2` and `rg` of LD score regression.

    Returns
    -------
    GeneticCorrelations
        The non-missing correlations.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> rg = mm.read_rg(pl.DataFrame({"trait": ["weight", "height"], "rg_bmi": [0.88, -0.1]}))
    >>> rg.get_correlations("bmi", ["height", "weight"]).tolist()
    [-0.1, 0.88]
    """
    table = open_table(source, _is_column_name, buffered=True).read()
    values: dict[str, dict[str, float]] = {}
    for row, focal_trait, other_trait, rg in _iter_entries(table):
        if not (focal_trait and other_trait) or np.isnan(rg):
            continue
        if values.setdefault(focal_trait, {}).setdefault(other_trait, rg) != rg:
            table.raise_error(
                f"{other_trait} has two genetic correlations with {focal_trait}. Keep one.", row
            )
    magnitudes = [abs(rg) for correlations in values.values() for rg in correlations.values()]
    if not magnitudes:
        table.raise_error(
            "A table of genetic correlations needs a column of traits, then rg_<ID> for the "
            f"exposure and the outcome (such as trait, rg_bmi, rg_t2d). {table.format_header()}"
        )
    if (median_rg := np.median(magnitudes)) > _MAX_MEDIAN_RG:
        table.raise_error(
            f"The median absolute genetic correlation is {median_rg:g}, far outside -1 to 1. If "
            "the values are percentages, divide them by 100."
        )
    return GeneticCorrelations(values, table.source)


def _is_column_name(cell: str) -> bool:
    is_fixed_name = normalise_name(cell) in (*TRAIT_COLUMNS, *_LONG_FORMAT_COLUMNS)
    return is_fixed_name or bool(_RG_PREFIX_PATTERN.match(cell))


def _iter_entries(table: Table) -> Iterator[_RgEntry]:
    p1_column, p2_column, rg_column = (table.find_column(name) for name in _LONG_FORMAT_COLUMNS)
    if p1_column is None or p2_column is None or rg_column is None:
        return _iter_wide_entries(table)
    return _iter_long_entries(table, p1_column, p2_column, rg_column)


def _iter_long_entries(
    table: Table, p1_column: int, p2_column: int, rg_column: int
) -> Iterator[_RgEntry]:
    """Yield each pair in both orders. LDSC lists file paths, so also yield their trait names."""
    correlations = table.parse_finite_numbers([rg_column])[:, 0]
    pairs = zip(table.get_text(p1_column), table.get_text(p2_column), correlations, strict=True)
    for row, (p1, p2, rg) in enumerate(pairs):
        for first, second in ((p1, p2), (derive_trait_name(p1), derive_trait_name(p2))):
            yield _RgEntry(row, first, second, rg)
            yield _RgEntry(row, second, first, rg)


def _iter_wide_entries(table: Table) -> Iterator[_RgEntry]:
    """Yield the cells of the `rg_<ID>` columns."""
    focal_trait_by_column = {
        column: name[match.end() :]
        for column, name in enumerate(table.names)
        if (match := _RG_PREFIX_PATTERN.match(name))
    }
    other_columns = [i for i in range(len(table.names)) if i not in focal_trait_by_column]
    if not focal_trait_by_column or not other_columns:
        return
    trait_column = table.find_column(*TRAIT_COLUMNS)
    traits = table.get_text(other_columns[0] if trait_column is None else trait_column)
    matrix = table.parse_finite_numbers(list(focal_trait_by_column))
    for focal_trait, correlations in zip(focal_trait_by_column.values(), matrix.T, strict=True):
        for row, trait in enumerate(traits):
            yield _RgEntry(row, focal_trait, trait, correlations[row])
