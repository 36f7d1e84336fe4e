"""Reshaping of UK Biobank's hospital and primary care records to a long table of diagnoses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases, onsets, ukbiobank
from multimorb.io.cohorts.dates import MISSING_DATES, DateParser, Dates
from multimorb.io.cohorts.demographics import Demographics, parse_ids
from multimorb.io.cohorts.observation import exclude_people
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table
from multimorb.io.table.transformed import TransformedReader

_LONG_COLUMNS = ("id", "code", "date", "code_system")
_DATE_INDEX = _LONG_COLUMNS.index("date")
#: The field of codes and the field of their dates, for each code system.
_SUMMARY_FIELDS = {"ICD10": (41_270, 41_280), "ICD9": (41_271, 41_281)}
#: The code system of each column of hesin_diag and gp_clinical, in order of precedence.
_HOSPITAL_CODES = {"diag_icd10": "ICD10", "diag_icd9": "ICD9"}
_PRIMARY_CARE_CODES = {"read_2": "Read2", "read_3": "CTV3"}
#: An episode is dated by the first of these that is not missing.
_EPISODE_DATES = ("epistart", "admidate", "epiend", "disdate")
#: Hospital Episode Statistics write a missing or invalid date as a day in 1800, 1801 or 1900.
_NULL_EPISODE_DATE = r"\b1(?:80[01]|900)\b"
_SPECIAL_DATE = r"190[0-39]"
_PLACEHOLDER_DATE = "2037-07-07"
#: A complete gp_clinical has hundreds of rows for a person, and an extract of diagnoses has a few.
_MIN_COMPLETE_ROWS = 100


@dataclass(frozen=True)
class EpisodeDates:
    """The date of each episode of the table hesin.

    Attributes
    ----------
    keys
        The hashes of `eid` and `ins_index`, in ascending order.
    dates
        The text of each episode's date.
    """

    keys: pl.Series
    dates: pl.Series

    @classmethod
    def from_reader(cls, reader: TableReader) -> Self:
        """Read the table hesin."""
        if not is_episode_table(reader.head):
            reader.head.raise_error(
                "The table of episodes needs the columns eid, ins_index and epistart. "
                f"{reader.head.format_header()}"
            )
        frames = [pl.DataFrame(schema={"key": pl.UInt64, "date": pl.String})]
        for table in _iter_tables(reader):
            columns = {"key": _hash_episodes(table), "date": _select_episode_dates(table)}
            frames.append(pl.DataFrame(columns))
        episodes = pl.concat(frames).sort("key", "date", nulls_last=True).rechunk()
        return cls(episodes["key"], episodes["date"])

    def find_dates(self, table: Table) -> pl.Series:
        """Return the date of the episode of each row of hesin_diag, or null if it has none."""
        keys = _hash_episodes(table)
        if self.keys.is_empty():
            return pl.repeat(None, len(keys), dtype=pl.String, eager=True)
        rows = self.keys.search_sorted(keys, "left").clip(upper_bound=len(self.keys) - 1)
        return pl.select(pl.when(self.keys[rows] == keys).then(self.dates[rows])).to_series()


def has_summary_fields(head: Table) -> bool:
    """Return whether a main table has the hospital diagnoses of fields 41270 or 41271."""
    return any(_find_array(head, field_id) for ids in _SUMMARY_FIELDS.values() for field_id in ids)


def is_primary_care_table(head: Table) -> bool:
    """Return whether the header is that of gp_clinical."""
    return bool(_find_columns(head, _PRIMARY_CARE_CODES) and _find_columns(head, ["event_dt"]))


def is_hospital_table(head: Table) -> bool:
    """Return whether the header is that of hesin_diag, with or without the dates of hesin."""
    return (
        bool(_find_columns(head, _HOSPITAL_CODES))
        and bool(_find_columns(head, _EPISODE_DATES) or is_undated_hospital_table(head))
        and head.find_column(*column_aliases.EVENT_AGE) is None
    )


def is_episode_table(head: Table) -> bool:
    """Return whether the header is that of hesin."""
    return (
        bool(_find_columns(head, ["ins_index"]) and _find_columns(head, _EPISODE_DATES))
        and not _find_columns(head, _HOSPITAL_CODES)
        and head.find_column(*column_aliases.CODE) is None
    )


def is_undated_hospital_table(head: Table) -> bool:
    """Return whether the header is that of hesin_diag, without any dates."""
    return (
        bool(_find_columns(head, _HOSPITAL_CODES) and _find_columns(head, ["ins_index"]))
        and not _find_columns(head, _EPISODE_DATES)
        and head.find_column(*column_aliases.EVENT_DATE, *column_aliases.EVENT_AGE) is None
    )


def has_records(head: Table) -> bool:
    """Return whether `reshape_records` applies to a table with this header."""
    return is_primary_care_table(head) or is_hospital_table(head) or has_summary_fields(head)


def select_date_order(head: Table, options: CohortOptions) -> str | None:
    """Return the order of day and month. hesin and gp_clinical are issued with the day first."""
    return options.date_order or (None if has_summary_fields(head) else "dmy")


def find_episode_file(path: Path) -> Path | None:
    """Return the file of hesin beside the file `path` of hesin_diag, or None if there is none."""
    stem = normalise_name(path.name.partition(".")[0])
    stems = [stem.replace("hesin_diag", "hesin")] if "hesin_diag" in stem else []
    siblings = sorted(path.parent.iterdir(), key=lambda other: (other.suffix != path.suffix, other))
    for expected_stem in (*stems, "hesin"):
        for sibling in siblings:
            if normalise_name(sibling.name.partition(".")[0]) == expected_stem and sibling != path:
                return sibling
    return None


def find_record_columns(head: Table) -> list[int]:
    """Return the indices of the columns that this module reads."""
    names = ["eid", "ins_index", "event_dt", *_EPISODE_DATES, *_HOSPITAL_CODES]
    columns = {0, _find_id_column(head), *_find_columns(head, [*names, *_PRIMARY_CARE_CODES])}
    for field_ids in _SUMMARY_FIELDS.values():
        for field_id in field_ids:
            columns.update(_find_array(head, field_id).values())
    return sorted(columns)


def reshape_records(reader: TableReader, episodes: EpisodeDates | None) -> TableReader:
    """Return a table of id, code, date and code_system. hesin_diag may need `episodes`."""
    head = reader.head
    if has_summary_fields(head):
        return _reshape_summary_fields(reader)
    code_systems = _PRIMARY_CARE_CODES if is_primary_care_table(head) else _HOSPITAL_CODES
    code_columns = {
        system: column
        for name, system in code_systems.items()
        for column in _find_columns(head, [name])
    }

    def reshape_table(table: Table) -> Table:
        if code_systems is _PRIMARY_CARE_CODES:
            dates = table.cells[str(_find_columns(head, ["event_dt"])[0])]
        elif episodes is not None and is_undated_hospital_table(head):
            dates = episodes.find_dates(table)
        else:
            dates = _select_episode_dates(table)
        codes = {system: _select_filled(column) for system, column in code_columns.items()}
        records = table.cells.select(
            id=parse_ids(table, _find_id_column(head)),
            code=pl.coalesce(codes.values()),
            date=dates,
            code_system=pl.coalesce(
                pl.when(code.is_not_null()).then(pl.lit(system)) for system, code in codes.items()
            ),
        )
        return _build_long_table(table, records, table.line_numbers)

    return TransformedReader.from_reader(reader, reshape_table)


def decode_special_dates(records: TableReader, people: Demographics) -> TableReader:
    """Replace special dates, such as 1902-02-02 for birth, in the result of `reshape_records`."""

    def decode_table(table: Table) -> Table:
        text = table.cells[str(_DATE_INDEX)]
        is_special = text.str.contains(_SPECIAL_DATE).fill_null(False)
        if not is_special.any():
            return table
        special = table.filter(is_special.to_numpy())
        (dates,) = DateParser("dmy").parse_columns(special, [_DATE_INDEX])
        rows = people.find_rows(special.cells["0"]).fill_null(0).to_numpy()
        birth_days = people.get_values("birth")[rows]
        decoded, reasons = ukbiobank.decode_special_dates(dates, Dates(birth_days, 0 * birth_days))
        # Without a date of birth, the special date stays, and the record is counted as such.
        days = np.where(np.isnan(decoded.days), dates.days, np.ceil(decoded.days))
        days[reasons == onsets.NO_DATE] = np.nan
        days[reasons == onsets.PLACEHOLDER] = np.datetime64(_PLACEHOLDER_DATE).astype(float)
        values = pl.Series(days, nan_to_null=True).cast(pl.Int32).cast(pl.Date).cast(pl.String)
        text = text.clone().scatter(is_special.arg_true(), values)
        return replace(table, cells=table.cells.with_columns(text))

    return TransformedReader.from_reader(records, decode_table)


def count_rows(records: TableReader, row_counts: Counter[str]) -> TableReader:
    """Return the result of `reshape_records` with its rows counted by ID, as they are read."""

    def add_counts(table: Table) -> Table:
        row_counts.update(dict(table.cells["0"].value_counts().iter_rows()))
        return table

    return TransformedReader(records.head, records, add_counts, path=records.path)


def exclude_unlinked(
    cohort: Cohort, people: Demographics, row_counts: Counter[str]
) -> tuple[Cohort, Demographics]:
    """Exclude the people with no row in gp_clinical, which covers only part of UK Biobank.

    If the `row_counts` of the IDs show that the table is an extract, only a warning is added.
    """
    is_linked = people.ids.is_in(list(row_counts)).to_numpy()
    unlinked_count = np.count_nonzero(~is_linked)
    if not unlinked_count:
        return cohort, people
    if np.median(list(row_counts.values())) < _MIN_COMPLETE_ROWS:
        note = (
            f"There is no primary care record for {unlinked_count:,} of the people, who count as "
            "free of disease. Remove any whose records are not linked from `people`."
        )
        return replace(cohort, notes=(*cohort.notes, note)), people
    note = f"Excluded {unlinked_count:,} of the people: there is no primary care record."
    cohort = replace(cohort, notes=(*cohort.notes, note))
    return exclude_people(cohort, ~is_linked, "no primary care record"), people.filter(is_linked)


def find_last_day(records: TableReader, date_order: str | None) -> float:
    """Return the latest date in the result of `reshape_records`, or NaN if it has none."""
    date_parser = DateParser(date_order)
    last_day = np.nan
    for table in _iter_tables(records):
        _, dates = date_parser.parse_cells(table, [_DATE_INDEX])
        days = dates.days[dates.days < np.datetime64(_PLACEHOLDER_DATE).astype(float)]
        last_day = np.fmax.reduce(days, initial=last_day)
    return last_day


def _reshape_summary_fields(reader: TableReader) -> TableReader:
    """Pair each code of fields 41270 and 41271 with the date at the same array index."""
    head = reader.head
    id_column = _find_id_column(head)
    arrays = {}
    for system, (code_field, date_field) in _SUMMARY_FIELDS.items():
        code_columns = _find_array(head, code_field)
        date_columns = _find_array(head, date_field)
        if bool(code_columns) != bool(date_columns):
            head.raise_error(
                f"Field {code_field} has the codes and field {date_field} their dates, but only "
                "one is in the table. Export both, as text and not as a list column."
            )
        if code_columns:
            arrays[system] = (code_columns, date_columns)

    def reshape_table(table: Table) -> Table:
        frames = []
        for system, (code_columns, date_columns) in arrays.items():
            codes = _split_code_lists(_stack_array(table, code_columns))
            dates = _stack_array(table, date_columns).rename({"value": "date"})
            records = codes.join(dates, ["row", "index"], "left", maintain_order="left")
            frames.append(records.with_columns(code_system=pl.lit(system)))
        records = pl.concat(frames)
        records = records.with_columns(id=parse_ids(table, id_column)[records["row"]])
        return _build_long_table(table, records, table.line_numbers[records["row"].to_numpy()])

    return TransformedReader.from_reader(reader, reshape_table)


def _stack_array(table: Table, columns: dict[int, int]) -> pl.DataFrame:
    """Return the `row`, array `index` and `value` of each filled cell of an array field."""
    values = pl.concat([table.cells[str(column)] for column in columns.values()], rechunk=False)
    is_filled = (values != "") & (values != "NA")
    positions, rows = np.divmod(is_filled.arg_true().to_numpy(), max(1, len(table)))
    indices = np.array(list(columns))[positions]
    return pl.DataFrame({"row": rows, "index": indices, "value": values.filter(is_filled)})


def _split_code_lists(cells: pl.DataFrame) -> pl.DataFrame:
    """Split values such as E119|I10 or ["E119","I10"] into a `code` for each array index."""
    value = pl.col("value")
    if not cells["value"].str.contains(r"[^\w.]").any():
        return cells.rename({"value": "code"})
    value = value.str.replace_all(r"""["']\s*,?\s*["']""", "|").str.strip_chars("[]\"' ")
    has_labels = value.str.contains("[a-z]{2}")  # A label, as in "I10 Essential", may have commas.
    value = pl.when(has_labels).then(value).otherwise(value.str.replace_all("[,;]", "|"))
    return (
        cells.with_columns(code=value.str.split("|"))
        .with_columns(index=pl.int_ranges("index", pl.col("index") + pl.col("code").list.len()))
        .explode("code", "index")
        .select("row", "index", pl.col("code").str.extract(r"(\S+)"))
        .drop_nulls("code")
    )


def _find_array(head: Table, field_id: int) -> dict[int, int]:
    """Return the column of each array index of a field."""
    fields = map(ukbiobank.identify_field, head.names)
    return {
        field.array_index: column
        for column, field in enumerate(fields)
        if field and field.field_id == field_id
    }


def _find_columns(head: Table, names: Iterable[str]) -> list[int]:
    """Return the indices of those `names` that are columns, perhaps after their table's name."""
    header = [normalise_name(name.rpartition(".")[2]) for name in head.names]
    return [header.index(name) for name in names if name in header]


def _find_id_column(head: Table) -> int:
    columns = _find_columns(head, ["eid"])
    if columns and head.find_column("id") is None:
        return columns[0]
    return column_aliases.require_column(head, "the person", column_aliases.ID)


def _select_filled(column: int) -> pl.Expr:
    text = pl.col(str(column))
    return pl.when(~text.str.strip_chars().str.to_lowercase().is_in(MISSING_DATES)).then(text)


def _select_episode_dates(table: Table) -> pl.Series:
    candidates = map(_select_filled, _find_columns(table, _EPISODE_DATES))
    dates = (pl.when(~text.str.contains(_NULL_EPISODE_DATE)).then(text) for text in candidates)
    return table.cells.select(pl.coalesce(dates)).to_series()


def _hash_episodes(table: Table) -> pl.Series:
    index_column = _find_columns(table, ["ins_index"])[0]
    indices = pl.Series("index", table.parse_numbers([index_column])[:, 0])
    return pl.DataFrame([parse_ids(table, _find_id_column(table)), indices]).hash_rows()


def _iter_tables(reader: TableReader) -> Iterable[Table]:
    return (chunk.table for chunk in reader.iter_chunks())


def _build_long_table(table: Table, records: pl.DataFrame, line_numbers: IntArray) -> Table:
    columns = [pl.col(name).alias(str(i)) for i, name in enumerate(_LONG_COLUMNS)]
    return Table(_LONG_COLUMNS, records.select(columns), line_numbers, table.unit, table.source)
