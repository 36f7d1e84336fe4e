"""Detection of the format of each table of health records, and dispatch to its reader."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.data.cohort import MAX_AGE, Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases, finngen, long, ukbiobank, ukbiobank_records, wide
from multimorb.io.cohorts.code_maps import CodeMap
from multimorb.io.cohorts.demographics import Demographics, parse_ids
from multimorb.io.cohorts.inputs import SourceRecorder
from multimorb.io.cohorts.merging import merge_cohorts
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.ukbiobank_records import EpisodeDates
from multimorb.io.table.reader import TableReader, open_table
from multimorb.io.table.table import Table

#: The input of the R package ATM, which has no table of people.
_ATM_COLUMNS = {"eid", "diag_icd10", "age_diag"}
#: A map that lists these fields is UK Biobank's data dictionary, and maps no diagnosis code.
_DICTIONARY_KEYS = ("31", "41270")


@dataclass(frozen=True)
class RecordReader:
    """A reader of one or more tables of health records.

    Attributes
    ----------
    options
        The options of `read_cohort`.
    code_map
        The diseases of each code, field or endpoint, or None.
    recorder
        Receives the checksum of each file.
    """

    options: CohortOptions
    code_map: CodeMap | None
    recorder: SourceRecorder

    def read_tables(
        self, tables: Sequence[TableReader], people: TableReader | None
    ) -> tuple[Cohort, Demographics]:
        """Read one table with a row for each person, or tables of diagnoses and their `people`."""
        if people is None and len(tables) == 1 and not _has_diagnosis_rows(tables[0].head):
            with self.recorder.scan_table(tables[0]) as reader:
                return self._read_person_rows(reader)
        episodes = self._read_episodes(tables)
        if episodes is not None:
            tables = [
                table for table in tables if not ukbiobank_records.is_episode_table(table.head)
            ]
        demographics = self._read_people(tables, people, episodes)
        is_primary_care = all(ukbiobank_records.is_primary_care_table(t.head) for t in tables)
        row_counts: Counter[str] | None = Counter() if is_primary_care else None
        cohorts = [self._read_diagnoses(t, demographics, episodes, row_counts) for t in tables]
        names = [
            table.path.name if table.path else f"Table {number}"
            for number, table in enumerate(tables, 1)
        ]
        cohort = merge_cohorts(cohorts, names, demographics)
        if row_counts is None:
            return cohort, demographics
        return ukbiobank_records.exclude_unlinked(cohort, demographics, row_counts)

    def _read_person_rows(self, reader: TableReader) -> tuple[Cohort, Demographics]:
        head = reader.head
        if ukbiobank.has_first_occurrences(head):
            return ukbiobank.read_first_occurrences(reader, self.options, self.code_map)
        if (
            len(finngen.find_endpoint_columns(head).keys() - {"death"})
            > _count_categories(head) / 3
        ):
            return finngen.read_endpoints(reader, self.options, self.code_map)
        reject_unused_options("a wide table", map=self.code_map or self.options.vocabulary)
        return wide.read_wide_table(reader, self.options)

    def _read_episodes(self, tables: Sequence[TableReader]) -> EpisodeDates | None:
        """Read hesin, from among `tables` or beside hesin_diag, if hesin_diag has no dates."""
        undated = next(
            (t for t in tables if ukbiobank_records.is_undated_hospital_table(t.head)), None
        )
        if undated is None:
            return None
        table = next((t for t in tables if ukbiobank_records.is_episode_table(t.head)), None)
        if table is None:
            path = undated.path and ukbiobank_records.find_episode_file(undated.path)
            if path is None:
                raise InputError(
                    "The diagnoses of hesin_diag are dated by the table hesin. Put that file in "
                    "the same directory, or pass both tables."
                )
            table = open_table(path, column_aliases.is_column_name)
        with self._scan_records(table) as reader:
            return EpisodeDates.from_reader(reader)

    def _read_people(
        self,
        tables: Sequence[TableReader],
        people: TableReader | None,
        episodes: EpisodeDates | None,
    ) -> Demographics:
        """Read `people`, or else the people of a UK Biobank main table or of ATM's input."""
        options = self.options
        warnings = []
        if people is None:
            people = next((t for t in tables if ukbiobank_records.has_summary_fields(t.head)), None)
        if people is None:
            people = self._derive_people(tables)
            warnings.append(
                "There is no table of people, so people with no diagnosis are absent and follow-up "
                "ends at the last diagnosis. Risks are overstated unless `people` is passed."
            )
        is_main_table = ukbiobank.is_main_table(people.head)
        if is_main_table and np.isnan(options.end_day) and not ukbiobank.has_end(people.head):
            options = replace(options, end_day=self._find_last_day(tables, episodes))
            if not np.isnan(options.end_day):
                warnings.append(
                    "Follow-up ends on the date of the last record. Pass UK Biobank's censoring "
                    "date as `end_date` if the records are complete to another date."
                )
        columns = (
            ukbiobank.find_participant_columns(people.head, options) if is_main_table else None
        )
        read_people = ukbiobank.read_participants if is_main_table else wide.read_person_table
        with self.recorder.scan_table(people, columns) as reader:
            column_aliases.require_column(reader.head, "the person", column_aliases.ID)
            demographics, _ = read_people(reader, options)
        demographics.warnings.extend(warnings)
        return demographics

    def _derive_people(self, tables: Sequence[TableReader]) -> TableReader:
        """Return the people of ATM's input, each followed to the last diagnosis."""
        frames = []
        for table in tables:
            names = list(map(normalise_name, table.head.names))
            with self.recorder.scan_table(table) as reader:
                if set(names) - {""} != _ATM_COLUMNS:
                    reader.head.raise_error(
                        "This table has a row for each diagnosis, so it omits people with none. "
                        "Pass a table of the whole cohort as `people` to `cohort convert` or "
                        "`read_cohort`.",
                        parameter="people",
                    )
                for chunk in reader.iter_chunks():
                    ids = parse_ids(chunk.table, names.index("eid"))
                    ages = chunk.table.parse_numbers([names.index("age_diag")])[:, 0]
                    ages = np.where((ages >= 0) & (ages <= MAX_AGE), ages, np.nan)
                    frames.append(pl.DataFrame({"id": ids, "Age": ages}, nan_to_null=True))
        people = pl.concat(frames) if frames else pl.DataFrame(schema=["id", "Age"])
        return open_table(people.group_by("id").max().sort("id"), column_aliases.is_column_name)

    def _find_last_day(self, tables: Sequence[TableReader], episodes: EpisodeDates | None) -> float:
        last_day = np.nan
        for table in tables:
            if ukbiobank_records.has_records(table.head):
                with self._scan_records(table) as reader:
                    records = ukbiobank_records.reshape_records(reader, episodes)
                    order = ukbiobank_records.select_date_order(table.head, self.options)
                    last_day = np.fmax(last_day, ukbiobank_records.find_last_day(records, order))
        return last_day

    def _read_diagnoses(
        self,
        table: TableReader,
        people: Demographics,
        episodes: EpisodeDates | None,
        row_counts: Counter[str] | None,
    ) -> Cohort:
        """Read one table that has a row, or a UK Biobank array element, for each diagnosis.

        `row_counts` receives the number of UK Biobank records of each ID, unless it is None.
        """
        options = self.options
        code_map = self.code_map
        if ukbiobank_records.has_records(table.head):
            order = ukbiobank_records.select_date_order(table.head, options)
            options = replace(options, date_order=order)
            if code_map is not None and all(key in code_map for key in _DICTIONARY_KEYS):
                code_map = None
            with self._scan_records(table) as reader:
                records = ukbiobank_records.reshape_records(reader, episodes)
                records = ukbiobank_records.decode_special_dates(records, people)
                if row_counts is not None:
                    records = ukbiobank_records.count_rows(records, row_counts)
                coding = long.build_coding(records.head, code_map, options)
                return long.read_long_table(records, people, options, coding)
        with self.recorder.scan_table(table) as reader:
            if finngen.is_detailed_table(reader.head):
                reject_unused_options("FinnGen's register codes", map=code_map)
                coding = finngen.build_detailed_coding(reader.head, options)
            else:
                coding = long.build_coding(reader.head, code_map, options)
            return long.read_long_table(reader, people, options, coding)

    def _scan_records(self, table: TableReader) -> AbstractContextManager[TableReader]:
        return self.recorder.scan_table(table, ukbiobank_records.find_record_columns(table.head))


def reject_unused_options(format_name: str, **options: Any) -> None:
    """Raise `InputError` for any of `options` that is not None."""
    for name, value in options.items():
        if value is not None:
            raise InputError(
                f"The input is read as {format_name}, to which `{name}` does not apply.",
                parameter=name,
            )


def _count_categories(head: Table) -> int:
    return sum(bool(column_aliases.parse_category(name)) for name in head.names)


def _has_diagnosis_rows(head: Table) -> bool:
    """Return whether a table is read as a list of diagnoses, and not as a column per disease."""
    if finngen.is_detailed_table(head):
        return True
    if ukbiobank_records.has_records(head):
        return not ukbiobank.has_first_occurrences(head)
    return (
        head.find_column(*column_aliases.CODE) is not None
        and head.find_column(*column_aliases.EVENT_DATE, *column_aliases.EVENT_AGE) is not None
        and _count_categories(head) == 0
    )
