"""Detection of the columns of entry and death, from their names and their first values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import MAX_AGE
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.dates import DATE_PATTERN, MISSING_DATES
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.table.numbers import parse_floats
from multimorb.io.table.table import Table, normalise_whitespace

_DEAD = r"^(?:1(?:[.,]0+)?|true|t|yes|y|dead|died|death|deceased|expired)\.?$"
_ALIVE = r"^(?:0(?:[.,]0+)?|false|f|no|n|alive|living|censored|emigrated|lost.*)\.?$"
_PARTIAL_DATE = r"^\d{4}(?:[-/]\d\d?|\.0)?$"
_MISSING = [*MISSING_DATES, "unknown"]
_INDICATOR_ADVICE = "1, yes or true for a death, and 0, no or false otherwise"
#: The names that may be of each field, in order of precedence. The values select among the fields.
_FIELD_ALIASES = {
    "died": column_aliases.DEATH + column_aliases.DIED,
    "death_date": column_aliases.DEATH_DATE + column_aliases.DEATH,
    "death_age": column_aliases.DEATH_AGE + column_aliases.DEATH,
    "entry_date": column_aliases.ENTRY_DATE + column_aliases.ENTRY,
    "entry_age": column_aliases.ENTRY_AGE + column_aliases.ENTRY,
    "washout_years": column_aliases.WASHOUT,
}
#: The names that determine their field. The parser rejects an invalid value in such a column.
_UNAMBIGUOUS_NAMES = {
    *column_aliases.DEATH_DATE,
    *column_aliases.WASHOUT,
    "death_age",
    "died",
    "entry_age",
    "entry_date",
}


class FollowUpColumns(NamedTuple):
    """The columns of entry and death in a table of people.

    Attributes
    ----------
    indices
        The column index of each field that the table has: died, death_date, death_age, entry_date,
        entry_age and washout_years.
    warnings
        A warning for each column that has the name of a field, but not its values.
    """

    indices: Mapping[str, int]
    warnings: list[str]


def find_follow_up_columns(head: Table, options: CohortOptions) -> FollowUpColumns:
    """Find the columns of entry and death. A column in `options.diseases` is never one of them."""
    diseases = set(map(normalise_name, options.diseases))
    covariates = set(map(normalise_name, options.covariates))
    candidates = {
        name: index
        for index, name in enumerate(map(normalise_name, head.names))
        if name in column_aliases.FOLLOW_UP and name not in diseases
    }
    indices: dict[str, int] = {}
    matched_names = set()
    value_types = {name: _classify_values(head.get_text(i)) for name, i in candidates.items()}
    for field, aliases in _FIELD_ALIASES.items():
        for name in filter(candidates.__contains__, aliases):
            if name in matched_names or field in options.ignored_fields:
                continue
            is_required = name in _UNAMBIGUOUS_NAMES and name not in covariates
            # A column named died may contain dates or ages instead of indicators.
            if name == "died" and value_types[name] & {"date", "age"}:
                is_required = False
            if is_required or field.rpartition("_")[2] in value_types[name]:
                indices.setdefault(field, candidates[name])
                matched_names.add(name)
    warnings = [
        f"Ignored the column {head.names[index]}, whose values are not ages, dates or indicators "
        f"({_INDICATOR_ADVICE})."
        for name, index in candidates.items()
        if name not in matched_names and name not in covariates
    ]
    return FollowUpColumns(indices, warnings)


def parse_death_indicators(table: Table, column: int) -> FloatArray:
    """Return 1 for a death, 0 for a survivor and NaN for a missing value of `column`."""
    text = table.cells[str(column)].fill_null("")
    distinct = text.unique()
    labels = normalise_whitespace(distinct).str.to_lowercase()
    is_dead = labels.str.contains(_DEAD)
    is_missing = labels.is_in(_MISSING)
    invalid = distinct.filter(~(is_dead | is_missing | labels.str.contains(_ALIVE)))
    if len(invalid):
        row = text.is_in(invalid.implode()).arg_true()[0]
        table.raise_error(
            f"{table.names[column]} is {text[row][:60]!r}, but must be {_INDICATOR_ADVICE}. "
            'To ignore the column, pass `columns={"died": None}`.',
            row,
        )
    indicators = np.where(is_missing, np.nan, is_dead)
    return text.replace_strict(distinct, indicators, return_dtype=pl.Float64).to_numpy()


def _classify_values(text: pl.Series) -> set[str]:
    """Return which of "died" (indicators), "date" and "age" the values of a column may be."""
    labels = text.str.to_lowercase()
    labels = labels.filter(~labels.is_in(_MISSING))
    if labels.is_empty():
        return {"died", "date", "age"}
    if labels.str.contains(f"{DATE_PATTERN}|{_PARTIAL_DATE}").sum() > len(labels) / 2:
        return {"date"}
    value_types = set()
    if labels.str.contains(f"{_DEAD}|{_ALIVE}").all():
        value_types.add("died")
    numbers = parse_floats(labels).to_numpy()
    # A few small integers are category codes, such as 1 for alive and 2 for dead.
    is_code = np.isin(numbers, range(10)).all()
    if ((numbers >= 0) & (numbers <= MAX_AGE)).all() and not is_code:
        value_types.add("age")
    return value_types
