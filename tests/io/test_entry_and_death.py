"""Entry, death and the year of birth are read, validated and written with a cohort."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from tests.support.cohorts import make_cohort

PEOPLE = pl.DataFrame(
    {
        "id": ["a", "b", "c"],
        "sex": ["F", "M", "M"],
        "birth_date": ["1950-01-01", "1945-01-01", "1940-01-01"],
        "start_date": ["1998-01-01", "2006-01-01", "1940-02-01"],
        "end_date": ["2022-01-01"] * 3,
        "death_date": ["2015-01-01", None, "2008-01-01"],
    }
)
DIAGNOSES = pl.DataFrame(
    {"id": ["a", "b", "c"], "code": ["E11", "I10", "E11"], "date": ["2007-01-01"] * 3}
)
ONSETS = {"E11": [45.5, None, 52.5], "I10": [None, 50.5, None]}


def read_records(people=PEOPLE, diagnoses=DIAGNOSES, **options):
    return mm.read_cohort(diagnoses, people=people, **options)


def set_value(column, row, value, people=PEOPLE):
    return people.with_columns(people[column].clone().scatter(row, value))


def test_dates_give_entry_death_and_birth_year():
    cohort = read_records()
    assert cohort.entry_age.tolist() == [48, 61, 0]  # The third person is registered as a newborn.
    assert cohort.age.tolist() == [65, 77, 68]
    assert cohort.died.tolist() == [True, False, True]
    assert cohort.birth_year.tolist() == [1950, 1945, 1940]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("died", [1, 0, 1]),
        ("died", [True, False, True]),
        ("Dead", ["TRUE", "false", "T"]),
        ("deceased", ["Yes", None, " y"]),
        ("Vital status", ["Dead", "Alive", "deceased"]),
        ("death", ["1.0", "0.0", "1.0"]),
        ("death", [60.5, None, 70.25]),
        ("Age at death", [60.5, None, 70.25]),
        ("died", ["2010-05-01", None, "14/02/2012"]),
        ("death_date", ["2010-05-01", "9999-12-31", "2012-02-14"]),
    ],
)
def test_aliases_of_death_are_equivalent(name, values):
    cohort = make_cohort([60.5, 65.5, 70.25], **{name: values}, **ONSETS)
    assert cohort.died.tolist() == [True, False, True]
    assert cohort.age.tolist() == [60.5, 65.5, 70.25]
    assert cohort.diseases == ("E11", "I10")


@pytest.mark.parametrize(
    "columns",
    [
        {"Entry Age": [40, 45, 50]},
        {"entry": [40, 45, 50]},
        {"entry": ["1990-01-01", "1995-01-01", "2000-01-01"], "dob": ["1950-01-01"] * 3},
        {"entry_date": ["02.07.1990", "02.07.1995", "02.07.2000"], "yob": [1950] * 3},
        {"start_date": ["2000-01-01"] * 3, "end_date": ["2020-07-02"] * 3},
    ],
)
def test_aliases_of_entry_are_equivalent(columns):
    cohort = make_cohort([60.5, 65.5, 70.5], **columns, **ONSETS)
    assert cohort.entry_age == pytest.approx([40, 45, 50], abs=0.011)


def test_finngen_survivors_have_an_age_but_no_death():
    people = {"FINNGENID": ["a", "b"], "FU_END_AGE": [70.5, 61.5], "DEATH": [1, 0]}
    endpoints = {"DEATH_AGE": [70.5, 61.5], "I10": [1, 0], "I10_AGE": [50.5, 61.5]}
    assert mm.read_cohort(pl.DataFrame(people | endpoints)).died.tolist() == [True, False]


def test_diagnosis_after_death_is_excluded():
    cohort = read_records(set_value("death_date", 0, "2006-01-01"))
    assert cohort.unusable.rows() == [("a", "E11", "after death")]
    assert cohort.get_cases("E11")[0].tolist() == [2]


def test_diagnosis_after_an_age_at_death_is_excluded():
    people = PEOPLE.drop("death_date").with_columns(death_age=pl.Series([56, None, 67]))
    cohort = read_records(
        people.with_columns(birth_date=pl.Series(["1949-06-01"] * 2 + ["1939-06-01"]))
    )
    assert cohort.unusable.rows() == [("a", "E11", "after death")]
    assert cohort.age[[0, 2]].tolist() == [56, 67]


@pytest.mark.parametrize(
    ("row", "entry", "reason"),
    [(1, "2022-06-01", "entry after end of follow-up"), (0, "2016-01-01", "death before entry")],
)
def test_exit_before_entry_excludes_the_person(row, entry, reason):
    cohort = read_records(set_value("start_date", row, entry))
    assert cohort.unusable.rows() == [(PEOPLE["id"][row], None, reason)]
    assert PEOPLE["id"][row] not in cohort.ids
    assert len(cohort.entry_age) == len(cohort.died) == len(cohort.birth_year) == 2
    assert cohort.format_warnings()[0].startswith("Excluded 1 of the people: ")


def test_entry_within_the_last_completed_year_is_not_after_the_exit():
    cohort = make_cohort([60, 65, 70], entry_age=[60.5, 66.5, 30], **ONSETS)
    assert cohort.ids.to_list() == ["1", "3"]
    assert cohort.entry_age.tolist() == [60, 30]


def test_missing_entry_leaves_no_time_at_risk_unless_records_start_is_passed():
    people = set_value("start_date", 1, None)
    cohort = read_records(people)
    assert cohort.entry_age[1] == cohort.age[1]
    assert "entry is unknown for 1 of the people" in cohort.notes[0]
    assert read_records(people, records_start=1995).entry_age.tolist() == [48, 50, 55]


@pytest.mark.parametrize("as_indicator", [False, True])
def test_death_after_the_end_of_records_is_censored(as_indicator):
    people = PEOPLE
    if as_indicator:
        people = people.with_columns(
            end_date=pl.coalesce("death_date", "end_date"), died=pl.col("death_date").is_not_null()
        ).drop("death_date")
    cohort = read_records(people, end_date="2010-01-01")
    assert cohort.died.tolist() == [False, False, True]
    assert cohort.age.tolist() == [60, 65, 68]
    assert cohort.notes == ("Censored 1 of the people alive: death is after the end of follow-up.",)


def test_death_before_birth_is_ignored_and_counted():
    cohort = read_records(set_value("death_date", 1, "1900-01-01"))
    assert (cohort.age[1], cohort.died[1]) == (77, False)
    assert cohort.notes[0].startswith("Ignored the date of death for 1 of the people")


def test_end_date_only_shortens_the_ages_of_a_wide_table():
    table = read_records().table()
    assert_frame_equal(mm.read_cohort(table, end_date="2022-01-01").table(), table)
    cohort = mm.read_cohort(table, end_date="2010-07-02")
    assert cohort.age.tolist() == [60, 65, 68]
    assert cohort.died.tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv.gz", "a.parquet"])
def test_wide_table_stores_the_observed_window(name, tmp_path):
    cohort = read_records(records_start="2000-03-01", washout=2)
    restored = mm.read_cohort(mm.write_cohort(cohort, tmp_path / name))
    assert_frame_equal(restored.table(), cohort.table(), check_exact=True)
    assert restored.table().columns[3:7] == ["birth_year", "entry_age", "washout_years", "died"]
    np.testing.assert_array_equal(restored.risk_start, cohort.entry_age + 2)


def test_records_start_birth_overrides_a_stated_entry():
    assert not read_records(records_start="Birth").has_late_entry


@pytest.mark.parametrize(("start", "age"), [(1997, 46.5), ("1997-07", 47), ("02.10.1997", 47.25)])
def test_records_start_with_a_year_of_birth_assumes_a_mid_year_birth(start, age):
    table = pl.DataFrame({"Age": [60.5, 65.5, 20.5], "birth_year": [1950, 1950, 2000], **ONSETS})
    cohort = mm.read_cohort(table, records_start=start)
    assert cohort.entry_age.tolist() == [age, age, 0]


def test_columns_named_like_death_may_be_covariates_or_diseases():
    table = pl.DataFrame({"Age": [70] * 3, "died": ["cardiac", "no", "cancer"], **ONSETS})
    cohort = mm.read_cohort(table, covariates=["died"])
    assert cohort.died is None
    assert cohort.table()["died"].to_list() == ["cardiac", "no", "cancer"]

    table = table.with_columns(died=pl.Series([1, 0, 0]), death=pl.Series([70, None, None]))
    cohort = mm.read_cohort(table, covariates=["died"], diseases=["death"])
    assert cohort.covariates["died"].to_list() == ["1", "0", "0"]
    assert cohort.died.tolist() == [True, False, False]
    assert cohort.table().columns == ["id", "Age", "died", "E11", "I10", "death"]


def test_alias_with_other_values_is_ignored_with_a_warning():
    cohort = make_cohort([70] * 3, vital_status=[1, 2, 2], **ONSETS)
    assert cohort.died is None
    assert cohort.notes[0].startswith("Ignored the column vital_status")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"died": [1, 2, 2]}, {}, "row 2: died is '2'"),
        ({"entry_age": [1, -2, 2]}, {}, "row 2: entry_age is -2"),
        ({"entry_age": [80] * 3}, {}, "after the end of follow-up for all people"),
        ({}, {"records_start": 1997}, "`records_start` needs a column birth_year"),
        ({}, {"records_start": "soon"}, "`records_start` is 'soon'"),
        ({}, {"washout": -1}, "`washout` must be"),
        ({}, {"columns": {"beta": "Age"}}, "not 'beta'"),
        ({}, {"columns": {"sex": "KON"}}, "maps sex to 'KON'.*Found: Age"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(columns, options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_cohort(pl.DataFrame({"Age": [70] * 3, **columns, **ONSETS}), **options)


def test_columns_maps_the_fields_of_both_tables(cli, tmp_path):
    people = PEOPLE.rename({"id": "PNR", "sex": "KON", "start_date": "IN", "death_date": "DODS"})
    people.with_columns(id=pl.lit("x")).write_csv(tmp_path / "people.csv")
    diagnoses = DIAGNOSES.rename({"id": "LopNr", "code": "DIA", "date": "INDATUM"})
    diagnoses.with_columns(date=pl.lit("2001-01-01")).write_csv(tmp_path / "dx.csv")
    columns = "id=lopnr,people:id=PNR,code=DIA,date=INDATUM,sex=KON,entry_date=IN,death_date=DODS"
    arguments = ["dx.csv", "--people", "people.csv", "--columns", columns, "--out", "wide.tsv"]
    exit_code, _, error = cli("cohort", "convert", *arguments)
    assert exit_code == 0, error
    assert_frame_equal(mm.read_cohort(tmp_path / "wide.tsv").table(), read_records().table())


def test_columns_ignores_a_field():
    cohort = read_records(
        diagnoses=DIAGNOSES.rename({"date": "start_date"}),
        columns={"entry_date": None, "sex": None},
    )
    assert cohort.entry_age is None
    assert cohort.covariates.is_empty()
    assert len(cohort.onsets) == 3
