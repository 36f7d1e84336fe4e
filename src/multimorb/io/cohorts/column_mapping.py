"""The `columns` option of `read_cohort`, which renames the user's columns to standard fields."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases as aliases
from multimorb.io.table.reader import TableReader, open_table
from multimorb.io.table.transformed import TransformedReader

#: The aliases of each field. The name of a field is one of its aliases.
_SHARED_FIELDS = {"id": aliases.ID, "age": aliases.AGE}
_PERSON_FIELDS = {
    "sex": aliases.SEX,
    "income": aliases.INCOME,
    "birth_date": aliases.BIRTH_DATE,
    "birth_year": aliases.BIRTH_YEAR + aliases.BIRTH_DATE,
    "birth_month": aliases.BIRTH_MONTH,
    "birth_day": aliases.BIRTH_DAY,
    "end_date": aliases.END_DATE,
    "lost_date": aliases.LOST_DATE,
    "entry_age": aliases.ENTRY_AGE + aliases.ENTRY,
    "entry_date": aliases.ENTRY_DATE + aliases.ENTRY,
    "died": aliases.DIED + aliases.DEATH,
    "death_date": aliases.DEATH_DATE,
    "death_age": aliases.DEATH_AGE,
}
_DIAGNOSIS_FIELDS = {
    "code": aliases.CODE,
    "date": aliases.EVENT_DATE,
    "event_age": aliases.EVENT_AGE,
    "code_system": aliases.VERSION + aliases.POSSIBLE_VERSION,
}
_ALL_FIELDS = _SHARED_FIELDS | _PERSON_FIELDS | _DIAGNOSIS_FIELDS
_TABLE_NAMES = ("records", "people")


@dataclass
class ColumnMapping:
    """The user's column of each field.

    Attributes
    ----------
    entries
        The column, or None to ignore the field, by table ("records", "people" or "") and field.
    covariates
        The normalised names of the covariates, which keep their names if their field is ignored.
    matched
        The keys of `entries` whose column was in a table.
    headers
        The columns of the tables so far, as sentences for an error.
    """

    entries: dict[tuple[str, str], str | None]
    covariates: Collection[str]
    matched: set[tuple[str, str]] = field(default_factory=set)
    headers: list[str] = field(default_factory=list)

    @classmethod
    def from_option(cls, columns: Mapping[str, str | None], covariates: Collection[str]) -> Self:
        """Validate `columns`, whose keys are FIELD, records:FIELD or people:FIELD."""
        entries = {}
        for key, column in columns.items():
            table_name, _, field_name = map(normalise_name, key.rpartition(":"))
            if field_name not in _ALL_FIELDS or table_name not in ("", *_TABLE_NAMES):
                raise InputError(
                    "Each field in `columns` must be "
                    f"{format_list(_ALL_FIELDS, max_items=20, conjunction='or')}, optionally after "
                    f"records: or people:, not {key!r}.",
                    parameter="columns",
                )
            entries[table_name, field_name] = column
        return cls(dict(sorted(entries.items())), set(map(normalise_name, covariates)))

    @property
    def ignored_fields(self) -> frozenset[str]:
        """The fields that are mapped to None."""
        return frozenset(name for (_, name), column in self.entries.items() if column is None)

    def is_column_name(self, name: str) -> bool:
        """Return whether `name` is one of the user's columns, or a standard name."""
        columns = (normalise_name(column) for column in self.entries.values() if column)
        return aliases.is_column_name(name) or normalise_name(name) in columns

    def open_table(self, source: Any, *, is_people: bool, sheet: str | None = None) -> TableReader:
        """Open a table with each mapped column named for its field, and its aliases hidden."""
        if not self.entries:
            return open_table(source, aliases.is_column_name, sheet=sheet)
        reader = open_table(source, self.is_column_name, sheet=sheet)
        head = reader.head
        self.headers.append(head.format_header())
        columns = {}
        for (table_name, field_name), column in self.entries.items():
            if table_name not in ("", "people" if is_people else "records"):
                continue
            if is_people and field_name in _DIAGNOSIS_FIELDS:
                continue
            index = None if column is None else head.find_column(normalise_name(column))
            if column is None or index is not None:
                columns[field_name] = index
                self.matched.add((table_name, field_name))
        hidden_names = {alias for name in columns for alias in _ALL_FIELDS[name]}
        if not is_people and ("code" in columns or head.find_column(*aliases.CODE) is not None):
            # In a table of diagnoses, start_date is the date of a diagnosis and not of entry.
            hidden_names -= set() if "date" in columns else set(aliases.EVENT_DATE)
        hidden_names.difference_update(self.covariates)
        names = [
            aliases.HIDDEN if normalise_name(name) in hidden_names else name for name in head.names
        ]
        for field_name, index in columns.items():
            if index is not None:
                names[index] = field_name
        return TransformedReader.from_names(reader, names)

    def check_all_matched(self) -> None:
        """Raise `InputError` if a column was in none of the tables."""
        for key, column in self.entries.items():
            if column is not None and key not in self.matched:
                raise InputError(
                    f"`columns` maps {key[1]} to {column!r}, but there is no such column. "
                    + " ".join(dict.fromkeys(self.headers)),
                    parameter="columns",
                )
