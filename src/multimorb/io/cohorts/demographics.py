"""Parsing of each person's ID, birth, entry, end of follow-up, death and covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.cohort import MAX_AGE
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.data.samples import expand_scientific_ids
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.dates import DAYS_PER_YEAR, DateParser, Dates, build_dates, parse_months
from multimorb.io.cohorts.follow_up_columns import (
    FollowUpColumns,
    find_follow_up_columns,
    parse_death_indicators,
)
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.sex import SexColumn, decode_sex
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import Table, normalise_whitespace

MAX_PEOPLE = 100_000_000
#: Distinguishes a covariate from the fixed columns in the result of `parse_demographics`.
_COVARIATE_PREFIX = ":"
_MISSING_IDS = ["", ".", "-", "NA"]
#: A date of death outside this range stands for a survivor, as 9999-12-31 does.
_MIN_DEATH_DAY = np.datetime64("1900-01-02").astype(float)
_MAX_DEATH_DAY = np.datetime64("2899-12-31").astype(float)
#: Years by which a true age may exceed one that was rounded to 2 decimals, or to completed years.
_ROUNDED_AGE_TOLERANCE = 0.011
_INTEGER_AGE_TOLERANCE = 0.999999


@dataclass(frozen=True)
class Demographics:
    """The people of a cohort.

    Attributes
    ----------
    rows
        The result of `parse_demographics` for all people.
    ids
        Unique IDs.
    age
        Age in years at the end of follow-up, or NaN if unknown.
    covariates
        Normalised text columns.
    warnings
        Warnings about the coding of sex and about missing ages.
    sex_column
        How sex was decoded, or None if there is no such column.
    """

    rows: pl.DataFrame
    ids: pl.Series
    age: FloatArray
    covariates: pl.DataFrame
    warnings: list[str] = field(default_factory=list)
    sex_column: SexColumn | None = None

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, unit: str, options: CohortOptions) -> Self:
        """Validate the `rows` from `parse_demographics`. `unit` is the table's: "line" or "row"."""
        if not len(rows):
            raise InputError("The table has a header, but no people.")
        ids = _resolve_ids(rows, unit)
        age = compute_end_ages(rows)
        covariates = {
            name.removeprefix(_COVARIATE_PREFIX): normalise_levels(rows[name])
            for name in rows.columns
            if name.startswith(_COVARIATE_PREFIX)
        }
        warnings: list[str] = []
        sex_column = None
        if "Sex" in covariates:
            covariates["Sex"], sex_column, warnings = decode_sex(
                covariates["Sex"], options.sex_coding, options.format_sex_coding
            )
        elif options.sex_coding is not None:
            raise InputError(
                "`sex_coding` was passed, but there is no column named Sex.", parameter="sex_coding"
            )
        if missing_count := np.count_nonzero(np.isnan(age)):
            warnings.append(
                f"The age at the end of follow-up is unknown for {missing_count:,} of the people."
            )
        return cls(rows, ids, age, pl.DataFrame(covariates), warnings, sex_column)

    @property
    def has_birth_dates(self) -> bool:
        """Whether the table has a date or a year of birth."""
        return "birth" in self.rows.columns

    @property
    def birth_year(self) -> FloatArray | None:
        """Each person's year of birth, or None if the table has no dates of birth."""
        return _extract_years(self.rows["birth"]).to_numpy() if self.has_birth_dates else None

    def filter(self, mask: BoolArray) -> Self:
        """Return the people for whom `mask` is true."""
        return replace(
            self,
            rows=self.rows.filter(mask),
            ids=self.ids.filter(mask),
            age=self.age[mask],
            covariates=self.covariates.filter(mask) if self.covariates.width else self.covariates,
        )

    def get_values(self, name: str) -> FloatArray:
        """Return the numeric column `name` of `rows`, which is all NaN if the table has none."""
        return _get_values(self.rows, name)

    def find_rows(self, ids: pl.Series) -> pl.Series:
        """Return the row index of each of `ids`, or null if it is not in the cohort."""
        rows = self.ids.to_frame("id").with_row_index()
        matches = ids.to_frame("id").join(rows, "id", "left", maintain_order="left")
        return matches["index"].cast(pl.Int32)


def parse_ids(table: Table, column: int) -> pl.Series:
    """Return the IDs in `column`, undoing scientific notation and conversion to floats."""
    ids = table.cells[str(column)].alias("id")
    if ids.null_count() or ids.str.contains(r"[\s\p{Cc}'+]").any():  # Most IDs skip this.
        ids = table.get_text(column).to_frame("id").select(expand_scientific_ids("id")).to_series()
    if len(ids) and ids[0][-2:] in (".0", ",0") and ids.str.contains(r"^\d+[.,]0$").all():
        return ids.str.head(-2)
    return ids


def check_ids(table: Table, ids: pl.DataFrame) -> None:
    """Raise `InputError` for an empty `id`, or for a repeated row of `ids`."""
    is_first = ids.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    invalid_rows = ((ids["id"] == "") | ~is_first).arg_true()
    if len(invalid_rows):
        row = invalid_rows[0]
        value = ids["id"][row]
        problem = f"The id {value[:60]!r} is repeated" if value else "The id is missing"
        table.raise_error(f"{problem}. Each person must have exactly one row.", row)


def check_follow_up(head: Table, options: CohortOptions) -> None:
    """Raise `InputError` unless the columns and `options` determine the end of follow-up."""
    if head.find_column(*column_aliases.AGE) is not None:
        return
    if head.find_column(*column_aliases.BIRTH_DATE, *column_aliases.BIRTH_YEAR) is None:
        head.raise_error(
            "There is no column for the age at the end of follow-up, nor for the date of birth. "
            f"Name it Age or birth_date. {head.format_header()}"
        )
    if head.find_column(*column_aliases.END_DATE) is None and np.isnan(options.end_day):
        head.raise_error(
            "The end of follow-up is unknown. Add a column end_date, or pass `end_date`, the date "
            "up to which the records are complete, to `cohort convert` or `read_cohort`.",
            parameter="end_date",
        )


def parse_demographics(
    table: Table,
    options: CohortOptions,
    date_parser: DateParser,
    follow_up_columns: FollowUpColumns | None = None,
) -> pl.DataFrame:
    """Parse one chunk of a table that has a row for each person.

    `follow_up_columns` are by default found from this chunk. The result has `line_number`, and
    whichever of these columns the table provides:

    - `id`, or `row_name` for an unnamed first column;
    - `age` (at the end of follow-up), `entry_age`, `death_age` and `washout_years`: years;
    - `birth`, `birth_uncertainty`, `entry`, `end`, `death` and `death_uncertainty`: days, as in
      `Dates`;
    - `died`: 1, 0 or NaN; and `invalid_death`: 1 if the date of death was ignored;
    - the text of each covariate, under its name with the prefix ":".
    """
    columns = {"line_number": pl.Series(table.line_numbers)}
    if (id_column := table.find_column(*column_aliases.ID)) is not None:
        columns["id"] = parse_ids(table, id_column)
    elif table.names[:1] == ("",):
        columns["row_name"] = parse_ids(table, 0)
    follow_up_columns = follow_up_columns or find_follow_up_columns(table, options)
    follow_up = _parse_follow_up(table, follow_up_columns.indices, options, date_parser)
    columns |= {name: pl.Series(values) for name, values in follow_up.items()}

    covariate_names = list(options.covariates)
    if (
        "birth" in columns
        and table.find_column("birth_year") is None
        and "birth_year" in map(normalise_name, covariate_names)
    ):
        covariate_names = [name for name in covariate_names if normalise_name(name) != "birth_year"]
        years = _extract_years(columns["birth"]).cast(pl.Int32).cast(pl.String)
        columns[f"{_COVARIATE_PREFIX}birth_year"] = years
    requested_columns = [find_by_name(name, table.names, "column") for name in covariate_names]
    standard_names = {
        table.find_column(*column_aliases.SEX): "Sex",
        table.find_column(*column_aliases.INCOME): "Income",
    }
    for column in dict.fromkeys([*standard_names, *requested_columns]):
        if column is not None:
            name = standard_names.get(column, table.names[column])
            columns[_COVARIATE_PREFIX + name] = table.cells[str(column)]
    return pl.DataFrame(columns)


def compute_end_ages(rows: pl.DataFrame) -> FloatArray:
    """Return the age at the end of follow-up: from the dates if they are valid, else from `age`."""
    age = _get_values(rows, "age")
    if "birth" in rows.columns:
        from_dates = ((rows["end"] - rows["birth"]).to_numpy() / DAYS_PER_YEAR).round(2)
        min_age = -rows["birth_uncertainty"].to_numpy() / DAYS_PER_YEAR
        age = np.where((from_dates >= min_age) & (from_dates <= MAX_AGE), from_dates.clip(0), age)
    return np.fmin(age, _get_values(rows, "death_age")) if "death_age" in rows.columns else age


def compute_age_tolerance(ages: FloatArray) -> FloatArray:
    """Return the years by which each true age may exceed `ages`, which may be completed years."""
    return np.where(ages == np.floor(ages), _INTEGER_AGE_TOLERANCE, _ROUNDED_AGE_TOLERANCE)


def normalise_levels(text: pl.Series) -> pl.Series:
    """Normalise category labels: "2.0" becomes "2", "Low. " becomes "low", and "NA" is null."""
    distinct = text.unique()
    labels = normalise_whitespace(distinct.str.normalize("NFKC")).str.to_lowercase()
    labels = labels.str.replace(r"^(-?\d+)[.,]0+$", "$1").str.replace(r"(\p{L})\.$", "$1")
    labels = pl.select(pl.when(~labels.is_in(MISSING_VALUES)).then(labels)).to_series()
    if labels.equals(distinct):
        return text
    return text.replace_strict(distinct, labels, return_dtype=pl.String)


def _get_values(rows: pl.DataFrame, name: str) -> FloatArray:
    return rows[name].to_numpy() if name in rows.columns else np.broadcast_to(np.nan, len(rows))


def _resolve_ids(rows: pl.DataFrame, unit: str) -> pl.Series:
    """Return validated IDs: the ID column, else the row names, else the numbers from 1."""
    if "id" in rows.columns:
        ids = rows["id"]
    elif "row_name" in rows.columns and rows["row_name"][0] != "0":  # pandas numbers rows from 0.
        ids = rows["row_name"]
    else:
        ids = pl.int_range(1, len(rows) + 1, eager=True).cast(pl.String)
    missing_lines = rows["line_number"].filter(ids.is_in(_MISSING_IDS))
    if len(missing_lines):
        raise InputError(
            f"{unit.capitalize()} {missing_lines[0]} has no id. Add one, or delete the row."
        )
    if ids.n_unique() < len(ids):
        repeated_id = ids.filter(~ids.is_first_distinct())[0]
        line_numbers = format_list(rows["line_number"].filter(ids == repeated_id))
        raise InputError(
            f"The id {repeated_id[:60]!r} is on {unit}s {line_numbers}. Each person must have "
            "exactly one row; a table with a row for each diagnosis needs columns named code and "
            "date."
        )
    return ids


def _parse_ages(table: Table, column: int) -> FloatArray:
    ages = table.parse_numbers([column])[:, 0]
    invalid_rows = np.flatnonzero((ages < 0) | (ages > MAX_AGE))
    if len(invalid_rows):
        row = int(invalid_rows[0])
        table.raise_error(
            f"{table.names[column]} is {ages[row]:g}, but must be in years, from 0 to {MAX_AGE}, "
            "or NA if it is unknown.",
            row,
        )
    return ages


def _parse_follow_up(
    table: Table, indices: Mapping[str, int], options: CohortOptions, date_parser: DateParser
) -> dict[str, FloatArray]:
    """Return the numeric columns of `parse_demographics`. `indices` are of `FollowUpColumns`."""
    age_columns = {
        "age": table.find_column(*column_aliases.AGE),
        **{name: indices.get(name) for name in ("entry_age", "death_age", "washout_years")},
    }
    values = {name: _parse_ages(table, i) for name, i in age_columns.items() if i is not None}
    if "died" in indices:
        values["died"] = parse_death_indicators(table, indices["died"])
        if "death_age" in values:  # FinnGen gives a survivor's age at the end of follow-up.
            values["death_age"] = np.where(values["died"] == 0, np.nan, values["death_age"])

    end_aliases = column_aliases.END_DATE + column_aliases.LOST_DATE + column_aliases.DEATH_DATE
    end_columns = [i for i, name in enumerate(table.names) if normalise_name(name) in end_aliases]
    date_columns = {
        "birth": table.find_column(*column_aliases.BIRTH_DATE),
        "entry": indices.get("entry_date"),
        "death": indices.get("death_date"),
    }
    # One call lets any of the columns show whether the day or the month comes first.
    columns = sorted({*end_columns, *(i for i in date_columns.values() if i is not None)})
    dates = dict(zip(columns, date_parser.parse_columns(table, columns), strict=True))
    if date_columns["birth"] is None:
        birth = _parse_birth_components(table)
    else:
        birth = dates[date_columns["birth"]]
    if date_columns["entry"] is not None:
        values["entry"] = dates[date_columns["entry"]].days
    if (death_column := date_columns["death"]) is not None:
        death = dates[death_column]
        is_invalid = _is_invalid_death(death, birth)
        dates[death_column] = Dates(np.where(is_invalid, np.nan, death.days), death.uncertainty)
        values["death"], values["death_uncertainty"] = dates[death_column]
        values["invalid_death"] = is_invalid.astype(float)
        end_columns.append(death_column)
    end = np.fmin.reduce([np.full(len(table), np.nan), *(dates[i].days for i in end_columns)])
    if birth is None:
        return values | {"end": end} if columns else values
    values["birth"], values["birth_uncertainty"] = birth
    is_age_at_end = options.is_age_at_end or bool({"died", "entry_age"}.intersection(indices))
    return values | _censor_follow_up(values, end, options.end_day, is_age_at_end=is_age_at_end)


def _is_invalid_death(death: Dates, birth: Dates | None) -> BoolArray:
    is_placeholder = (death.days < _MIN_DEATH_DAY) | (death.days > _MAX_DEATH_DAY)
    if birth is None:
        return is_placeholder
    age_in_days = death.days - birth.days
    is_before_birth = age_in_days + death.uncertainty + birth.uncertainty < 0
    return is_placeholder | is_before_birth | (age_in_days > MAX_AGE * DAYS_PER_YEAR)


def _censor_follow_up(
    values: Mapping[str, FloatArray], end: FloatArray, end_day: float, *, is_age_at_end: bool
) -> dict[str, FloatArray]:
    """Return `end` and `death` after censoring at `end_day`.

    `end` has each person's own end dates, and `values` the other columns of `parse_demographics`.
    """
    missing = np.full(len(end), np.nan)
    age = values.get("age", missing)
    death_age = values.get("death_age", missing)
    censored_end = np.fmin(end, end_day)
    if is_age_at_end:
        # A stated age stands unless it is certainly after `end_day`.
        earliest_end = values["birth"] - values["birth_uncertainty"] + (age - 0.01) * DAYS_PER_YEAR
        has_only_age = np.isnan(end) & ~np.isnan(age)
        censored_end[has_only_age & ~(earliest_end > end_day)] = np.nan
        end = np.where(has_only_age, earliest_end, end)
    result = {}
    if "died" in values:
        # An indicator of death refers to the person's own end, which may be after `end_day`.
        death = values.get("death", missing)
        has_only_indicator = (values["died"] == 1) & np.isnan(death) & np.isnan(death_age)
        result["death"] = np.where(has_only_indicator, end, death)
        censored_end[has_only_indicator & np.isnan(end)] = np.nan
    max_death_age = death_age + compute_age_tolerance(death_age)
    latest_death = values["birth"] + values["birth_uncertainty"] + max_death_age * DAYS_PER_YEAR
    return result | {"end": np.where(latest_death < censored_end, latest_death, censored_end)}


def _parse_birth_components(table: Table) -> Dates | None:
    """Return the dates from columns of the year, month and day of birth, if there is a year."""
    year_column = table.find_column(*column_aliases.BIRTH_YEAR)
    if year_column is None:
        return None
    month_column = table.find_column(*column_aliases.BIRTH_MONTH)
    day_column = table.find_column(*column_aliases.BIRTH_DAY)
    nulls = pl.repeat(None, len(table), dtype=pl.Int32, eager=True)
    year = _parse_integers(table, year_column)
    day = nulls if day_column is None else _parse_integers(table, day_column)
    month = nulls if month_column is None else parse_months(table.get_text(month_column))
    birth = build_dates(year, month, day)
    is_year_short = (year < 1000).fill_null(False).to_numpy()
    is_invalid = (np.isnan(birth.days) | is_year_short) & year.is_not_null().to_numpy()
    if is_invalid.any():
        table.raise_error(
            "The year, month and day of birth are not a date with a four-digit year.",
            int(is_invalid.argmax()),
        )
    return birth


def _parse_integers(table: Table, column: int) -> pl.Series:
    numbers = table.parse_numbers([column], allow_grouping=True)[:, 0]
    return pl.Series(numbers).cast(pl.Int32, strict=False)


def _extract_years(days: pl.Series) -> pl.Series:
    return days.fill_nan(None).floor().cast(pl.Int32).cast(pl.Date).dt.year().cast(pl.Float64)
