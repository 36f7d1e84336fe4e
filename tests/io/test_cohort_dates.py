"""Parsing of the dates in health records, and their conversion to ages."""

import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multimorb as mm
from tests.support.cohort_files import assert_reads_as_canonical, read_as_text


def read_with_date_format(name, date_format):
    table = read_as_text(name)
    return table.with_columns(
        pl.col(column).str.to_date().cast(pl.Datetime).dt.strftime(date_format)
        for column in table.columns
        if "date" in column
    )


def read_onset_age(date, birth_date="1950-01-01", **options):
    people = pl.DataFrame({"id": ["1"], "dob": [birth_date], "end_date": ["2020-01-01"]})
    records = pl.DataFrame({"id": ["1"], "code": ["I10"], "date": [date]})
    return mm.read_cohort(records, people=people, **options).onsets.item()


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%-d.%-m.%Y",
        "%Y%m%d",
        "%Y/%m/%d",
        "%d%b%Y",
        "%d-%b-%Y",
        "%B %-d, %Y",
        "%-d %B %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d-%m-%Y %H:%M",
    ],
)
def test_every_date_format_gives_the_canonical_table(date_format):
    assert_reads_as_canonical(
        read_with_date_format("long/diagnoses_dotted.csv", date_format),
        people=read_with_date_format("long/people.csv", date_format),
    )


def test_ambiguous_date_requires_date_order():
    with pytest.raises(mm.InputError, match="`date_order=") as error:
        read_onset_age("01/07/2000")
    assert error.value.parameter == "date_order"
    assert read_onset_age("01/07/2000", date_order="dmy") == 50.5
    assert read_onset_age("01/07/2000", date_order="mdy") == 50.02


@pytest.mark.parametrize("date", ["31/12/99", "2001-02-30", "36526", "soon"])
def test_invalid_date_is_rejected(date):
    with pytest.raises(mm.InputError, match=f"row 1: date is '{date}', which is not a date"):
        read_onset_age(date)


def test_invalid_end_date_names_the_parameter():
    with pytest.raises(mm.InputError, match=r"^`end_date` is 'soon', which is not a date"):
        read_onset_age("2000-01-01", end_date="soon")


def test_partial_date_is_imputed_as_its_midpoint():
    assert read_onset_age("2000") == 50.5
    assert read_onset_age("2000-03") == 50.2


def test_onset_in_the_month_of_a_partial_birth_date_is_at_age_zero():
    assert read_onset_age("1950-03-02", "1950-03") == 0


@given(st.dates(datetime.date(1910, 3, 1), datetime.date(1949, 2, 28)), st.integers(1, 70))
def test_age_on_a_birthday_is_an_integer(birth_date, years):
    birth_date = birth_date.replace(day=min(birth_date.day, 28))
    birthday = birth_date.replace(year=birth_date.year + years)
    assert read_onset_age(str(birthday), str(birth_date)) == years
