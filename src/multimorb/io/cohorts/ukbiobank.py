"""Reading of UK Biobank's main table: its demographic fields and its first occurrences."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from multimorb.base.formatting import format_count, format_list
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases, onsets, wide
from multimorb.io.cohorts.column_aliases import UkbField, parse_ukb_field
from multimorb.io.cohorts.dates import Dates
from multimorb.io.cohorts.demographics import Demographics, normalise_levels
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.sex import ZERO_ONE_CODING
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table, select_columns
from multimorb.io.table.transformed import TransformedReader

#: The title of a first-occurrence field. The group is the ICD-10 category.
FIRST_OCCURRENCE_TITLE = re.compile(
    r"date[\s._]+(?:of[\s._]+)?([a-z]\d\d)[\s._]+first[\s._]+reported", re.I
)
_FIRST_OCCURRENCE_FIELDS = range(130_000, 132_606, 2)
#: The column name in the wide table of each demographic field.
_DEMOGRAPHIC_FIELDS = {
    31: "sex",
    34: "year_of_birth",
    52: "month_of_birth",
    191: "lost_date",
    738: "income",
    40_000: "death_date",
}
_FIELD_BY_TITLE = {
    "date_lost_to_follow_up": 191,
    "average_total_household_income_before_tax": 738,
    "date_of_death": 40_000,
    "diagnoses_icd10": 41_270,
    "diagnoses_icd9": 41_271,
    "date_of_first_in_patient_diagnosis_icd10": 41_280,
    "date_of_first_in_patient_diagnosis_icd9": 41_281,
}
#: A normalised title, as in "Date of death | Instance 0", with its instance and array index.
_TITLE = re.compile(r"(.*?)(?:_\|?_?instance_(\d+))?(?:_\|?_?array_(\d+))?")
_NO_ANSWER_VALUES = ["-1", "-3", "do not know", "prefer not to answer"]

#: Data coding 819: a phrase of each label, and the special date that the label stands for.
_SPECIAL_DATE_BY_PHRASE = {
    "no event date": "1900-01-01",
    "before participant": "1901-01-01",
    "matching participant": "1902-02-02",
    "same calendar year": "1903-03-03",
    "in the future": "2037-07-07",
}
_NO_DATE_DAY = np.datetime64("1900-01-01").astype(float)
_BEFORE_BIRTH_DAY = np.datetime64("1901-01-01").astype(float)
_AT_BIRTH_DAY = np.datetime64("1902-02-02").astype(float)
_IN_BIRTH_YEAR_DAY = np.datetime64("1903-03-03").astype(float)
#: `compute_onset_ages` handles the other placeholder for a future date, 2037-07-07.
_FUTURE_DAY = np.datetime64("1909-09-09").astype(float)


def has_first_occurrences(head: Table) -> bool:
    """Return whether any column is a first occurrence, by its field ID or its title."""
    return any(
        FIRST_OCCURRENCE_TITLE.match(name) or _parse_field_id(name) in _FIRST_OCCURRENCE_FIELDS
        for name in head.names
    )


def is_main_table(head: Table) -> bool:
    """Return whether a table of people has demographic fields under UK Biobank's names."""
    return any(
        _parse_field_id(name) in _DEMOGRAPHIC_FIELDS or "| instance" in name.lower()
        for name in head.names
    )


def has_end(head: Table) -> bool:
    """Return whether the user added a column for the end of follow-up to a main table."""
    return head.find_column(*column_aliases.AGE, *column_aliases.END_DATE) is not None


@lru_cache(2**16)
def identify_field(name: str) -> UkbField | None:
    """Return the field of a column that is named by its ID, or by a title that is read here."""
    if field := parse_ukb_field(name):
        return field
    match = _TITLE.fullmatch(normalise_name(name))
    if match is None or match[1] not in _FIELD_BY_TITLE:
        return None
    return UkbField(_FIELD_BY_TITLE[match[1]], int(match[2] or 0), int(match[3] or 0))


def find_participant_columns(head: Table, options: CohortOptions) -> list[int]:
    """Return the indices of the columns that `read_participants` needs."""
    names = {*column_aliases.DEMOGRAPHIC, *map(normalise_name, options.covariates)}
    return select_columns(head.names, lambda name: normalise_name(_standardise_name(name)) in names)


def read_participants(
    reader: TableReader, options: CohortOptions, parse_onsets: wide.OnsetParser | None = None
) -> tuple[Demographics, onsets.OnsetCollector]:
    """Read the people of a main table, and any onsets."""
    names = tuple(map(_standardise_name, reader.head.names))
    income_column = reader.head.with_names(names).find_column("income")

    def standardise_table(table: Table) -> Table:
        cells = table.cells
        if income_column is not None:
            income = normalise_levels(cells[str(income_column)])
            cells = cells.with_columns(income.replace(_NO_ANSWER_VALUES, None))
        return replace(table, names=names, cells=cells)

    return wide.read_person_table(
        TransformedReader.from_reader(reader, standardise_table),
        replace(options, format_sex_coding=ZERO_ONE_CODING),
        parse_onsets,
    )


def read_first_occurrences(
    reader: TableReader, options: CohortOptions, code_map: Mapping[str, list[str]] | None
) -> tuple[Cohort, Demographics]:
    """Read an export. Columns that are named by field ID need their diseases in `code_map`."""
    head = reader.head
    columns, unmapped_fields = _find_disease_columns(head, code_map or {})
    if not columns:
        head.raise_error(
            f"Fields {format_list(unmapped_fields, max_items=3)} need their ICD-10 codes. Pass "
            "`map` to `cohort convert` or `read_cohort`: UK Biobank's data dictionary, or a table "
            "of field_id and disease.",
            parameter="map",
        )

    def replace_labels(table: Table) -> Table:
        has_labels = table.cells.select(
            pl.col(*map(str, columns)).str.starts_with("Code has").any()
        )
        recoded = [_replace_labels(column.name) for column in has_labels if column.item()]
        return replace(table, cells=table.cells.with_columns(recoded))

    people, collector = read_participants(
        TransformedReader.from_reader(reader, replace_labels),
        options,
        wide.build_date_parser(columns, decode_special_dates),
    )
    warnings = []
    if unmapped_fields:
        warnings.append(
            f"Ignored {format_count(len(unmapped_fields), 'field')} missing from `map`: "
            f"{format_list(unmapped_fields)}."
        )
    return collector.build_cohort(people, warnings, columns.values()), people


def _find_disease_columns(
    head: Table, code_map: Mapping[str, list[str]]
) -> tuple[dict[int, str], list[int]]:
    """Return the disease of each column index, and the first-occurrence fields without one."""
    disease_by_field = {_parse_field_id(name): diseases[0] for name, diseases in code_map.items()}
    columns = {}
    unmapped_fields = []
    for index, name in enumerate(head.names):
        if title := FIRST_OCCURRENCE_TITLE.match(name):
            columns[index] = title[1].upper()
        elif (field_id := _parse_field_id(name)) in _FIRST_OCCURRENCE_FIELDS:
            if field_id in disease_by_field:
                columns[index] = disease_by_field[field_id]
            else:
                unmapped_fields.append(field_id)
    return columns, unmapped_fields


def _parse_field_id(name: str) -> int:
    """Return the field ID in a column name, or 0 if there is none."""
    field = parse_ukb_field(name)
    return field.field_id if field else 0


def _standardise_name(name: str) -> str:
    """Return the wide table's name for a demographic field at instance 0, or else its title."""
    title, _, instance_label = (text.strip() for text in name.partition("|"))
    field = identify_field(name) or UkbField(0)
    if field.instance or instance_label.lower() not in ("", "instance 0"):
        return name
    return _DEMOGRAPHIC_FIELDS.get(field.field_id, title)


def _replace_labels(column: str) -> pl.Expr:
    """Replace the labels of data coding 819 in `column` by their special dates."""
    dates = pl.col(column)
    for phrase, special_date in _SPECIAL_DATE_BY_PHRASE.items():
        has_phrase = pl.col(column).str.contains(phrase, literal=True)
        dates = pl.when(has_phrase).then(pl.lit(special_date)).otherwise(dates)
    return dates.alias(column)


def decode_special_dates(dates: Dates, birth: Dates) -> tuple[Dates, onsets.ReasonCodes]:
    """Decode data coding 819. An onset in the year of birth is midway from birth to 31 December."""
    birth_year = np.nan_to_num(birth.days).astype("datetime64[D]").astype("datetime64[Y]")
    next_year_start = (birth_year + 1).astype("datetime64[D]").astype(float)
    midpoint = (birth.days + next_year_start - 1) / 2
    days = np.select(
        [dates.days == _AT_BIRTH_DAY, dates.days == _IN_BIRTH_YEAR_DAY],
        [birth.days, midpoint],
        dates.days,
    )
    reasons = np.select(
        [dates.days == day for day in (_NO_DATE_DAY, _BEFORE_BIRTH_DAY, _FUTURE_DAY)],
        [onsets.NO_DATE, onsets.BEFORE_BIRTH, onsets.PLACEHOLDER],
        onsets.USABLE,
    )
    return Dates(days, dates.uncertainty), reasons.astype(np.uint8)
