"""`read_cohort`: the options for reading health records, and the steps common to all formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.validation import check_choice, check_range
from multimorb.data.cohort import Cohort
from multimorb.io import files
from multimorb.io.cohorts import omop
from multimorb.io.cohorts.code_maps import read_code_map, read_disease_names
from multimorb.io.cohorts.code_systems import CODE_SYSTEMS
from multimorb.io.cohorts.column_mapping import ColumnMapping
from multimorb.io.cohorts.dates import DATE_ORDERS, DateParser, Dates
from multimorb.io.cohorts.demographics import normalise_levels
from multimorb.io.cohorts.formats import RecordReader, reject_unused_options
from multimorb.io.cohorts.inputs import SourceRecorder
from multimorb.io.cohorts.observation import apply_observation
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.sex import parse_sex_coding
from multimorb.io.cohorts.vocabulary import open_vocabulary
from multimorb.io.table.dataframe import convert_frame

_MAX_WASHOUT = 50


def read_cohort(
    source: Any,
    *,
    people: Any = None,
    map: Any = None,
    end_date: str | date | None = None,
    date_order: str | None = None,
    covariates: Sequence[str] = (),
    diseases: Sequence[str] = (),
    names: Any = None,
    sheet: str | None = None,
    code_system: str | None = None,
    sex_coding: str | Mapping[str, Any] | None = None,
    records_start: str | int | date | None = None,
    washout: float | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> Cohort:
    """Read each person's age at the first onset of each disease from health records.

    The format is detected from the header. Codes are mapped to three-character ICD-10 categories
    or are diseases in their own right, and the earliest usable record of a disease is its onset.

    Parameters
    ----------
    source
        Path or data frame of a wide table of ages or dates at onset, a long table of diagnoses, or
        a UK Biobank or FinnGen table; a list of tables of diagnoses, which are combined; or a
        directory of OMOP tables.
    people
        Path or data frame that lists the whole cohort, including people with no diagnosis. A long
        table requires it. Its columns are id, sex, and either Age or birth_date and end_date;
        optionally entry_age or entry_date, and died or death_date. It may be UK Biobank's
        main table.
    map
        Path or data frame with the disease of each code, field or endpoint, in which an ICD code
        also matches its subdivisions; a directory of the OMOP vocabulary; or UK Biobank's data
        dictionary.
    end_date
        Date up to which the records are complete, such as "2022-12-31". Follow-up is censored then.
    date_order
        "dmy" or "mdy", for dates such as 03/04/2001. By default it is inferred from the dates.
    covariates
        Columns to retain as covariates, in addition to Sex and Income.
    diseases
        Columns of a wide table to read as diseases, although their names are not ICD-10 codes.
    names
        Path or data frame with the columns disease and name, to label diseases in reports.
    sheet
        Name of the sheet, if `source` is a workbook with several tables.
    code_system
        The system of the codes that have its syntax and no version: "icd10", "icd9", "read",
        "snomed", "phecode", or "custom" for any codes. Codes of the last four are diseases in their
        own right unless they are mapped. By default the system is inferred from the column.
    sex_coding
        Codes in the sex column, as "male=1,female=2" or {"male": 1, "female": 2}. By default
        1 is female and 2 is male or, in a column of 0 and 1, 0 is female and 1 is male.
    records_start
        Date or year at which the records begin, such as 1997; a later entry in the table of people
        takes precedence. "birth" declares that all records are complete from birth. By default a
        late entry is read from the table, or else inferred from the onsets.
    washout
        Years after a late entry in which a first record counts as an older, undated diagnosis. By
        default it is estimated from the records.
    columns
        The column of each field whose name is not recognised, such as {"code": "DIA"}. None ignores
        a field. A key such as "people:id" or "records:id" applies to one table.

    Returns
    -------
    Cohort
        The first onsets in years. Its `unusable` table lists the excluded records.

    Raises
    ------
    InputError
        If a required column or option is missing, or the values are not plausible onsets.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> people = pl.DataFrame({"id": ["a", "b", "c"], "sex": ["F", "M", "F"], "Age": [70, 65, 58]})
    >>> diagnoses = pl.DataFrame(
    ...     {"id": ["a", "a", "b"], "code": ["F32.1", "F32.9", "I10"], "age": [52.0, 41.5, 60.0]}
    ... )
    >>> cohort = mm.read_cohort(diagnoses, people=people)
    >>> cohort.diseases
    ('F32', 'I10')
    >>> cohort.table()["F32"].to_list()
    [41.5, None, None]
    """
    if date_order is not None:
        check_choice("date_order", date_order, DATE_ORDERS)
    if code_system is not None:
        check_choice("code_system", code_system, CODE_SYSTEMS)
    if washout is not None:
        check_range("washout", washout, 0, _MAX_WASHOUT)
    mapping = ColumnMapping.from_option(columns or {}, covariates)
    options = CohortOptions(
        records_start_day=_parse_records_start(records_start, date_order),
        washout=None if washout is None else float(washout),
        ignored_fields=mapping.ignored_fields,
        end_day=np.nan if end_date is None else _parse_end_date(end_date, date_order),
        date_order=date_order,
        covariates=covariates,
        diseases=diseases,
        code_system=code_system,
        sex_coding=None if sex_coding is None else parse_sex_coding(sex_coding, normalise_levels),
    )
    disease_names = {} if names is None else read_disease_names(names)
    recorder = SourceRecorder()
    code_map = None
    map_path = files.get_path(map)
    if map_path and map_path.is_dir():
        options = replace(options, vocabulary=open_vocabulary(map_path, recorder.open_input))
    elif map is not None:
        code_map = read_code_map(map, code_system)
    path = files.get_path(source)
    if path and path.is_dir():
        reject_unused_options("OMOP tables", people=people)
        reject_unused_options("OMOP tables", columns=columns or None)
        cohort, demographics = omop.read_omop(path, options, code_map, recorder.open_input)
    else:
        sources = source if isinstance(source, list | tuple) and source else [source]
        tables = [mapping.open_table(table, is_people=False, sheet=sheet) for table in sources]
        people_table = None if people is None else mapping.open_table(people, is_people=True)
        mapping.check_all_matched()
        reader = RecordReader(options, code_map, recorder)
        cohort, demographics = reader.read_tables(tables, people_table)
    cohort = apply_observation(cohort, demographics, options)
    source_files = list(recorder.sources.values())
    for lookup_table in (map, names):
        lookup_path = files.get_path(lookup_table)
        if lookup_path and not lookup_path.is_dir():
            source_files.append(files.compute_source(lookup_path))
    return replace(cohort, names={**cohort.names, **disease_names}, sources=tuple(source_files))


def _parse_end_date(end_date: str | date, date_order: str | None) -> float:
    """Return `end_date` in days since 1970-01-01."""
    dates = _parse_date_option("end_date", end_date, date_order)
    if dates.uncertainty[0] or np.isnan(dates.days[0]):
        raise InputError(
            f"`end_date` must be a complete date, such as 2022-12-31, not {end_date!r}.",
            parameter="end_date",
        )
    return dates.days[0]


def _parse_records_start(records_start: str | int | date | None, date_order: str | None) -> float:
    """Return `CohortOptions.records_start_day`. A year or a month stands for its first day."""
    if records_start is None:
        return np.nan
    if str(records_start).strip().lower() == "birth":
        return -np.inf
    dates = _parse_date_option("records_start", records_start, date_order)
    if np.isnan(dates.days[0]):
        raise InputError(
            f'`records_start` must be a date, a year or "birth", not {records_start!r}.',
            parameter="records_start",
        )
    return dates.compute_first_days()[0]


def _parse_date_option(name: str, value: object, date_order: str | None) -> Dates:
    """Parse the `value` of the parameter `name`, as an array of one date."""
    table = convert_frame(pl.DataFrame({f"`{name}`": [str(value)]}))
    try:
        return DateParser(date_order).parse_columns(table, [0])[0]
    except InputError as error:
        message = str(error).removeprefix(f"{table.format_location(0)}: ")
        raise InputError(message, error.parameter or name) from error
