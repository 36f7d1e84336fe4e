"""Reading of a directory of tables in the OMOP Common Data Model, version 5.4."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases
from multimorb.io.cohorts.code_maps import CodeMap
from multimorb.io.cohorts.code_resolution import CodeResolver
from multimorb.io.cohorts.column_aliases import require_column
from multimorb.io.cohorts.dates import DAYS_PER_YEAR, DateParser
from multimorb.io.cohorts.demographics import (
    MAX_PEOPLE,
    Demographics,
    parse_demographics,
    parse_ids,
)
from multimorb.io.cohorts.long import DiagnosisCoding, read_long_table
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.vocabulary import (
    VOCABULARY_TABLES,
    TableOpener,
    Vocabulary,
    find_tables,
)
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table

_REQUIRED_TABLES = ("person", "observation_period", "condition_occurrence")
_PERIOD_START = "observation_period_start_date"
_PERIOD_END = "observation_period_end_date"
#: The column of condition_occurrence that provides each of `CODE_KEY_COLUMNS`.
_CODE_COLUMNS = {
    "code": "condition_source_value",
    "source_concept": "condition_source_concept_id",
    "standard_concept": "condition_concept_id",
}
_OMOP_COLUMNS = {_PERIOD_START, _PERIOD_END, *_CODE_COLUMNS.values()}
#: A death up to this many days after the last observation period ends follow-up. A period often
#: ends at the last contact or with the last complete month of enrolment, shortly before the death.
_MAX_DAYS_TO_DEATH = 60


def read_omop(
    directory: Path, options: CohortOptions, code_map: CodeMap | None, open_input: TableOpener
) -> tuple[Cohort, Demographics]:
    """Read the conditions, and the people with their entry and death."""
    paths = find_tables(directory, _REQUIRED_TABLES, ("death", *VOCABULARY_TABLES))
    follow_up = _read_follow_up(paths, options, open_input)
    with open_input(paths["person"], _is_column_name) as reader:
        people = _read_people(reader, follow_up, options)
    if gap_count := (people.rows["gap"] > DAYS_PER_YEAR).sum():
        people.warnings.append(
            f"Observation has a gap of over a year for {gap_count:,} of the people. They remain at "
            "risk during it, so an onset in a gap may be dated too late."
        )
    vocabulary = options.vocabulary or Vocabulary(paths, open_input)
    resolver = CodeResolver(code_map, options.code_system, vocabulary)
    with open_input(paths["condition_occurrence"], _is_column_name) as reader:
        coding = _build_coding(reader.head, resolver)
        return read_long_table(reader, people, options, coding), people


def _is_column_name(name: str) -> bool:
    return normalise_name(name) in _OMOP_COLUMNS or column_aliases.is_column_name(name)


def _read_follow_up(
    paths: Mapping[str, Path], options: CohortOptions, open_input: TableOpener
) -> pl.DataFrame:
    """Return each `id` with its `entry`, `exit`, longest `gap` between periods and any `death`.

    All are in days. Follow-up spans the observation periods, and ends at death.
    """
    with open_input(paths["observation_period"], _is_column_name) as reader:
        periods = _read_dates(reader, [_PERIOD_START, _PERIOD_END], options).sort(_PERIOD_START)
    follow_up = periods.group_by("id").agg(entry=pl.min(_PERIOD_START), exit=pl.max(_PERIOD_END))
    gap = pl.col(_PERIOD_START) - pl.col(_PERIOD_END).cum_max().shift()
    gaps = periods.filter(pl.col("id").is_duplicated()).group_by("id").agg(gap=gap.max())
    follow_up = follow_up.join(gaps, "id", "left")
    if "death" not in paths:
        return follow_up
    with open_input(paths["death"], _is_column_name) as reader:
        deaths = _read_dates(reader, ["death_date"], options)
    first_deaths = deaths.group_by("id").agg(death=pl.min("death_date"))
    is_observed = (pl.col("death") <= pl.col("exit") + _MAX_DAYS_TO_DEATH) | pl.col(
        "exit"
    ).is_null()
    return follow_up.join(first_deaths, "id", "full", coalesce=True).with_columns(
        exit=pl.when(is_observed).then("death").otherwise("exit")
    )


def _read_dates(reader: TableReader, names: Sequence[str], options: CohortOptions) -> pl.DataFrame:
    """Read the date columns `names` as days since 1970-01-01, and `person_id` as `id`."""
    id_column = require_column(reader.head, "person_id", ["person_id"])
    date_columns = [require_column(reader.head, name, [name]) for name in names]
    date_parser = DateParser(options.date_order)
    frames = [pl.DataFrame(schema={**dict.fromkeys(names, pl.Float64), "id": pl.String})]
    for chunk in reader.iter_chunks():
        days = [dates.days for dates in date_parser.parse_columns(chunk.table, date_columns)]
        frame = pl.DataFrame(days, names, orient="col", nan_to_null=True)
        frames.append(frame.with_columns(parse_ids(chunk.table, id_column)))
    return pl.concat(frames)


def _read_people(
    reader: TableReader, follow_up: pl.DataFrame, options: CohortOptions
) -> Demographics:
    head = reader.head
    require_column(head, "the year of birth", column_aliases.BIRTH_YEAR)
    require_column(head, "the person", ["person_id"])
    # year_of_birth is required by the model, whereas birth_datetime is often empty.
    names = ["-" if normalise_name(name) == "birth_datetime" else name for name in head.names]
    table = reader.read(MAX_PEOPLE).with_names(names)
    rows = parse_demographics(table, options, DateParser(options.date_order))
    rows = rows.drop("entry", "death", "death_uncertainty", strict=False)
    rows = rows.join(follow_up, "id", "left", maintain_order="left")
    exit_days = rows["exit"].to_numpy()
    rows = rows.with_columns(end=np.where(exit_days > options.end_day, options.end_day, exit_days))
    # Concept 0 is an unknown gender, not the 0 of a binary coding.
    return Demographics.from_rows(rows, head.unit, replace(options, format_sex_coding={}))


def _build_coding(head: Table, resolver: CodeResolver) -> DiagnosisCoding:
    """Build the coding by each condition's source value, source concept and standard concept."""
    require_column(head, "the condition", tuple(_CODE_COLUMNS.values()))
    indices = {key: head.find_column(name) for key, name in _CODE_COLUMNS.items()}
    columns = {key: str(index) for key, index in indices.items() if index is not None}
    return DiagnosisCoding(lambda table: (table, table.cells.select(**columns)), resolver)
