"""Decoding of the sex column, and detection of a reversed coding."""

import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.cli import app
from tests.support.sample_files import DATA_DIRECTORY

REVERSED_COHORT = DATA_DIRECTORY / "cases/cohorts/sex12/wide.csv"


def build_table(*groups):
    """Return a wide table from groups of (sex, disease or None, number of people)."""
    rows = [(str(sex), disease) for sex, disease, count in groups for _ in range(count)]
    table = pl.DataFrame(rows, {"Sex": pl.String, "disease": pl.String}, orient="row")
    onsets = {name: pl.when(disease=name).then(50) for name in ("C56", "C61", "I10", "O80")}
    return table.select("Sex", Age=70, **onsets)


def test_reversed_coding_is_rejected_and_the_recommended_option_works(cli, tmp_path):
    exit_code, _, error = cli("cohort", "check", REVERSED_COHORT, "--out", "check")
    error = " ".join(error.split())
    assert exit_code == 2
    assert re.search(r"wide\.csv.*C56.*ovary.*C61.*prostate", error)
    option = re.search(r"--sex-coding \S+", error)[0].split()
    assert cli("cohort", "convert", REVERSED_COHORT, *option, "--out", "out.tsv")[0] == 0
    cohort = mm.read_cohort(tmp_path / "out.tsv")
    assert cohort.covariates["Sex"].to_list() == ["2", "2", "1", "1"]
    assert cohort.format_warnings() == []


@pytest.mark.parametrize(
    "command",
    ["run", "relevance", "summarise", "assign", "profile", "risk-factors", "subsets"],
)
def test_trajectory_commands_take_the_cohort_options(command):
    arguments = app["trajectories"][command].assemble_argument_collection()
    names = {name for argument in arguments for name in argument.names}
    assert {"--sex-coding", "--code-system"} <= names


@given(
    st.sampled_from([(1, 2), (2, 1), (0, 1), (1, 0)]),
    st.integers(0, 40),
    st.integers(20, 40),
    st.integers(0, 2),
)
def test_every_numeric_coding_is_read_correctly_or_rejected(
    codes, female_case_count, male_case_count, exception_count
):
    female, male = codes
    table = build_table(
        (female, None, 100),
        (female, "O80", female_case_count),
        (female, "C61", exception_count),
        (male, "C61", male_case_count),
    )
    expected = table["Sex"].replace({str(female): "1", str(male): "2"})
    sex_coding = None
    if male < female:
        sex_coding = f"male={male},female={female}"
        with pytest.raises(mm.InputError, match=f'C61.*`sex_coding="{sex_coding}"`'):
            mm.read_cohort(table)
    assert mm.read_cohort(table, sex_coding=sex_coding).covariates["Sex"].equals(expected)


@pytest.mark.parametrize(
    "groups",
    [
        [(1, "C56", 100), (2, "C61", 300), (1, "C61", 8), (2, "O80", 5)],
        [(1, None, 500), (2, None, 500), (1, "C61", 2)],
        [(1, None, 5000), (2, None, 3), (1, "C61", 8)],
        [(1, "I10", 5), (2, None, 5)],
    ],
)
def test_miscoded_or_transgender_people_are_accepted(groups):
    table = build_table(*groups)
    cohort = mm.read_cohort(table)
    assert cohort.covariates["Sex"].equals(table["Sex"])
    assert cohort.format_warnings() == []


@pytest.mark.parametrize(
    "groups",
    [
        [(1, None, 900), (1, "C61", 50)],
        [(1, None, 5000), (2, None, 5000), (2, "C56", 4)],
        [(1, "C61", 1), (2, "C56", 1)],
    ],
)
def test_reversal_is_detected_in_one_sex_and_from_few_cases(groups):
    with pytest.raises(mm.InputError, match='`sex_coding="male=1,female=2"`'):
        mm.read_cohort(build_table(*groups))


@pytest.mark.parametrize(
    ("groups", "sex_coding"),
    [
        ([(1, "C61", 20), (2, "C61", 20)], None),
        ([("female", "C61", 20), ("male", None, 20)], None),
        ([(1, "C61", 20), (2, None, 20)], "female=1,male=2"),
    ],
)
def test_contradictions_warn_if_no_assumed_coding_explains_them(groups, sex_coding):
    (warning,) = mm.read_cohort(build_table(*groups), sex_coding=sex_coding).format_warnings()
    assert "contradicts a sex-specific disease in 20 rows" in warning


def test_table_of_people_is_checked_against_the_long_table():
    people = pl.DataFrame({"id": [1, 2], "sex": [1, 2], "Age": 70})
    records = pl.DataFrame({"id": [1, 2], "code": ["N40", "N80.1"], "age": 50})
    with pytest.raises(mm.InputError, match=r"N40.*N80.*male=1,female=2"):
        mm.read_cohort(records, people=people)
    cohort = mm.read_cohort(records, people=people, sex_coding={"male": 1, "female": 2})
    assert cohort.covariates["Sex"].to_list() == ["2", "1"]
    (warning,) = mm.read_cohort(
        records.with_columns(code=pl.lit("I10")), people=people
    ).format_warnings()
    assert "no sex-specific disease confirms" in warning


@pytest.mark.parametrize(
    ("values", "sex_coding", "expected"),
    [
        ([0, 1], None, ["1", "2"]),
        ([1, 1], None, ["2", "2"]),
        ([1, 2], None, ["1", "2"]),
        ([0, 1], "male=0,female=1", ["2", "1"]),
    ],
)
def test_biobank_coding_is_ignored_for_a_recoded_column(values, sex_coding, expected):
    columns = {"eid": [1, 2], "p31": values, "p34": 1950, "Date I10 first reported": "2000-01-01"}
    cohort = mm.read_cohort(pl.DataFrame(columns), end_date="2020-01-01", sex_coding=sex_coding)
    assert cohort.covariates["Sex"].to_list() == expected


def test_omop_unknown_gender_is_missing(tmp_path):
    for path in (DATA_DIRECTORY / "cases/cohorts/omop_one_quote").iterdir():
        (tmp_path / path.name).write_text(re.sub("8507|8532", "0", path.read_text()))
    assert mm.read_cohort(tmp_path).covariates["Sex"].to_list() == [None] * 3


def test_sex_coding_takes_labels_and_leaves_other_values_missing():
    table = build_table(("M", "O80", 1), ("H", "C61", 1), ("0", None, 1))
    cohort = mm.read_cohort(table, sex_coding="Female = M, male=H")
    assert cohort.covariates["Sex"].to_list() == ["1", "2", None]


@pytest.mark.parametrize(
    ("sex_coding", "message"),
    [
        ("male=1", "one code for each sex"),
        ("male=1,female=1", "one code for each sex"),
        ("male=1,female=1.0", "one code for each sex"),
        ("male=1,female=", "one code for each sex"),
        ("plink", "one code for each sex"),
        ("male=3,female=4", "Sex contains 1 and 2"),
    ],
)
def test_invalid_sex_coding_is_rejected(sex_coding, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_cohort(REVERSED_COHORT, sex_coding=sex_coding)


def test_sex_coding_needs_a_sex_column():
    with pytest.raises(mm.InputError, match="no column named Sex"):
        mm.read_cohort(pl.read_csv(REVERSED_COHORT).drop("Sex"), sex_coding="male=1,female=2")


@pytest.mark.parametrize(
    "name", ["released-a2d9674/stored/north.tsv.gz", "trajectories/demo_dataset.csv"]
)
def test_released_and_published_cohorts_keep_their_sex(name, reference):
    separator = "\t" if ".tsv" in name else ","
    expected = pl.read_csv(reference / name, separator=separator, infer_schema=False)
    cohort = mm.read_cohort(reference / name)
    assert_frame_equal(cohort.covariates.select("Sex"), expected.select("Sex"))
    assert cohort.notes == ()


def test_inspect_reports_reversed_coding_and_accepts_the_option(cli):
    exit_code, _, error = cli("inspect", REVERSED_COHORT)
    assert exit_code == 2
    assert "--sex-coding male=1,female=2" in error
    exit_code, output, _ = cli("inspect", REVERSED_COHORT, "--sex-coding", "male=1,female=2")
    assert exit_code == 0
    assert "People: 4" in output
