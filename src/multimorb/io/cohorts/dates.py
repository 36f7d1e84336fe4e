"""Parsing of complete and partial dates in numeric and English notations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import Table

DAYS_PER_YEAR = 365.25
DATE_ORDERS = ("dmy", "mdy")
#: Maximum error, in days, of a date that is imputed as the middle of its year or month.
_YEAR_UNCERTAINTY = 183
_MONTH_UNCERTAINTY = 16
_MAX_YEAR = 9999
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MISSING_DATES = [*MISSING_VALUES, "nat", "0000-00-00"]
#: Distinguishes a date in any notation from an age.
DATE_PATTERN = r"\d[-/]\d+[-/]\d|\d\.\d+\.\d|\d\W?[A-Za-z]{3}|[A-Za-z]{3}\W+\d|^\d{8}$"
_TIME_SUFFIX = r"[t\s:]+\d{1,2}:\d\d.*$"
#: A numeric date whose day and month may be in either order.
_YEAR_LAST_PATTERN = r"^(?<first>\d{1,2})[-/. ]+(?<second>\d{1,2})[-/. ]+(?<y>\d{4})$"
#: The unambiguous notations, with the groups y (year), m (month) and d (day).
_DATE_PATTERNS = (
    r"^(?<y>\d{4})(?:[-/. ](?<m>\d{1,2}|[a-z]{3,9})(?:[-/. ](?<d>\d{1,2}))?)?$",
    r"^(?<y>\d{4})(?<m>\d\d)(?<d>\d\d)$",
    r"^(?:(?<d>\d{1,2})(?:st|nd|rd|th)?[-/. ]*)?(?<m>[a-z]{3,9})[-/., ]*(?<y>\d{4})$",
    r"^(?<m>[a-z]{3,9})[-/. ]+(?<d>\d{1,2})(?:st|nd|rd|th)?[-/., ]+(?<y>\d{4})$",
    r"^(?<m>\d{1,2})[-/.](?<y>\d{4})(?<d>)$",
)
# Each error completes the sentence "date is '03/04/2001', ".
_AMBIGUOUS_ORDER_ERROR = (
    "and no date shows whether the day or the month comes first. "
    'Pass `date_order="dmy"` or `date_order="mdy"`.'
)
_INVALID_DATE_ERROR = (
    "which is not a date with a four-digit year. Write it as 2001-05-31, or leave it empty."
)


class Dates(NamedTuple):
    """An array of dates, some of which may be imputed from a year or a month.

    Attributes
    ----------
    days
        Days since 1970-01-01, or NaN if missing.
    uncertainty
        Maximum error of each date in days, which is 0 for a complete date.
    """

    days: FloatArray
    uncertainty: FloatArray

    def compute_first_days(self) -> FloatArray:
        """Return the first day of the year or month of each imputed date, and the other dates."""
        dates = self.days.astype("datetime64[D]")
        first_days = np.select(
            [self.uncertainty == _YEAR_UNCERTAINTY, self.uncertainty == _MONTH_UNCERTAINTY],
            [dates.astype("datetime64[Y]"), dates.astype("datetime64[M]")],
            dates,
        )
        return np.where(np.isnan(self.days), np.nan, first_days.astype(float))


def parse_months(text: pl.Series) -> pl.Series:
    """Parse month numbers or English month names into integers, with null for other text."""
    abbreviations = text.str.to_lowercase().str.slice(0, 3)
    named_months = abbreviations.replace_strict(_MONTHS, range(1, 13), default=None)
    return text.cast(pl.Float64, strict=False).fill_null(named_months).cast(pl.Int32, strict=False)


def build_dates(year: pl.Series, month: pl.Series, day: pl.Series) -> Dates:
    """Combine date components, imputing a missing day as the 15th and a missing month as 2 July."""
    years = year.cast(pl.Float64, strict=False).to_numpy()
    months = month.fill_null(7).to_numpy()
    day_numbers = np.where(month.is_null(), 2, day.fill_null(15))
    is_valid = (years >= 0) & (years <= _MAX_YEAR) & (months >= 1) & (months <= 12)
    month_indices = np.where(is_valid, 12 * years + months - 1, 0).astype(np.intp)
    month_starts = _compute_month_starts()
    days = month_starts[month_indices] + day_numbers - 1
    days[~is_valid | (day_numbers < 1) | (days >= month_starts[month_indices + 1])] = np.nan
    uncertainty = np.where(
        month.is_null(), _YEAR_UNCERTAINTY, np.where(day.is_null(), _MONTH_UNCERTAINTY, 0)
    )
    return Dates(days, uncertainty.astype(float))


@cache
def _compute_month_starts() -> FloatArray:
    """Return the first day of each month from the year 0 to `_MAX_YEAR`, and of one more month."""
    months = np.datetime64("0000-01") + np.arange(12 * (_MAX_YEAR + 1) + 1)
    return months.astype("datetime64[D]").astype(float)


@dataclass
class DateParser:
    """A parser of the dates of one file.

    Attributes
    ----------
    order
        "dmy" or "mdy". If None, the first chunk with a day above 12 sets it for the whole file.
    """

    order: str | None = None

    def parse_columns(self, table: Table, columns: Sequence[int]) -> list[Dates]:
        """Return the dates of each of `columns`, with NaN where a date is missing."""
        if not columns:
            return []
        cell_indices, dates = self.parse_cells(table, columns)
        shape = (len(columns), len(table))
        days = np.full(shape, np.nan)
        uncertainty = np.zeros(shape)
        days.flat[cell_indices] = dates.days
        uncertainty.flat[cell_indices] = dates.uncertainty
        return list(map(Dates, days, uncertainty))

    def parse_cells(self, table: Table, columns: Sequence[int]) -> tuple[IntArray, Dates]:
        """Return the column-major indices of the non-missing cells of `columns`, and their dates.

        Raise `InputError` for an invalid or ambiguous date.
        """
        text = pl.concat([table.cells[str(column)] for column in columns], rechunk=False)
        is_filled = (text != "") & (text != "NA")
        cell_indices = is_filled.arg_true().to_numpy().astype(np.int64)
        text = text.filter(is_filled)
        iso_dates = text.str.to_date("%Y-%m-%d", strict=False, cache=False)
        days = iso_dates.cast(pl.Float64).to_numpy(writable=True)
        uncertainty = np.zeros(len(text))
        non_iso = (iso_dates.is_null() | ~text.str.contains(r"^\d{4}-")).arg_true().to_numpy()
        if len(non_iso):
            distinct = text[non_iso].unique().sort()
            inverse = distinct.search_sorted(text[non_iso]).to_numpy()
            dates, errors = self._parse_non_iso(distinct)
            invalid = np.flatnonzero(errors[inverse] != "")
            if len(invalid):
                index = int(non_iso[invalid[0]])
                column, row = divmod(int(cell_indices[index]), len(table))
                error = errors[inverse[invalid[0]]]
                table.raise_error(
                    f"{table.names[columns[column]]} is {text[index][:60]!r}, {error}",
                    row,
                    parameter="date_order" if error == _AMBIGUOUS_ORDER_ERROR else None,
                )
            days[non_iso] = dates.days[inverse]
            uncertainty[non_iso] = dates.uncertainty[inverse]
        has_date = ~np.isnan(days)
        return cell_indices[has_date], Dates(days[has_date], uncertainty[has_date])

    def _parse_non_iso(self, values: pl.Series) -> tuple[Dates, NDArray[np.str_]]:
        """Return the dates in `values`, and the error message of each, or "" if it is valid."""
        text = values.str.strip_chars().str.to_lowercase().str.replace(_TIME_SUFFIX, "")
        first, second, year = text.str.extract_groups(_YEAR_LAST_PATTERN).struct.unnest()
        first_number = first.cast(pl.Int32, strict=False)
        second_number = second.cast(pl.Int32, strict=False)
        day_first_count = (first_number > 12).sum()
        month_first_count = (second_number > 12).sum()
        if self.order is None and (day_first_count or month_first_count):
            self.order = "dmy" if day_first_count >= month_first_count else "mdy"
        # A date with points, such as 03.04.2001, has the day first by convention.
        is_ambiguous = (first_number != second_number).fill_null(False)
        is_ambiguous &= ~text.str.contains(".", literal=True) & (self.order is None)

        if self.order == "mdy":
            components = pl.DataFrame({"y": year, "m": first, "d": second})
        else:
            components = pl.DataFrame({"y": year, "m": second, "d": first})
        for pattern in _DATE_PATTERNS:
            groups = text.str.extract_groups(pattern).struct.unnest()
            components = components.select(pl.col(name).fill_null(groups[name]) for name in "ymd")
        months = parse_months(components["m"])
        dates = build_dates(components["y"], months, components["d"].cast(pl.Int32, strict=False))
        is_month_invalid = (months.is_null() & components["m"].is_not_null()).to_numpy()
        is_missing = text.is_in(MISSING_DATES).to_numpy()
        is_invalid = (np.isnan(dates.days) | is_month_invalid) & ~is_missing
        errors = np.select(
            [is_ambiguous.to_numpy(), is_invalid], [_AMBIGUOUS_ORDER_ERROR, _INVALID_DATE_ERROR], ""
        )
        return dates, errors
