"""`read_cohort` gives the same wide table from every format, and rejects implausible input."""

import hashlib

import pandas as pd
import polars as pl
import pytest

import multimorb as mm
from multimorb.io.table import delimited
from tests.support.cohort_files import (
    CANONICAL_TABLE,
    COHORT_DIRECTORY,
    assert_reads_as_canonical,
    read_as_text,
)
from tests.support.cohorts import make_cohort

WIDE_PATH = COHORT_DIRECTORY / "canonical_wide.csv"
LONG_PATH = COHORT_DIRECTORY / "long/diagnoses_dotted.csv"
UKB_PATH = COHORT_DIRECTORY / "ukb/first_occurrences.csv"
UKB_MAP_PATH = COHORT_DIRECTORY / "ukb/field_map.csv"
UNUSABLE_RECORDS = set(read_as_text("unusable_records.csv").rows())

UKB_OPTIONS = {"map": UKB_MAP_PATH, "end_date": "2022-12-31"}
FINNGEN_PEOPLE = {"people": COHORT_DIRECTORY / "finngen/people.tsv"}
FINNGEN_MAP = {"map": COHORT_DIRECTORY / "finngen/endpoint_map.csv"}
LONG_OPTIONS = {"people": COHORT_DIRECTORY / "long/people.csv"}
#: The options, and the expected number of unusable records, of each format's file.
FORMATS = {
    "canonical_wide.csv": ({}, 0),
    "ukb/first_occurrences.csv": (UKB_OPTIONS, 5),
    "ukb/first_occurrences_rap.csv": (UKB_OPTIONS, 5),
    "finngen/endpoint.tsv": (FINNGEN_MAP, 0),
    "finngen/endpoint_longitudinal.tsv": (FINNGEN_PEOPLE | FINNGEN_MAP, 0),
    "finngen/detailed_longitudinal.tsv": (FINNGEN_PEOPLE, 1),
    "omop": ({}, 4),
    "long/diagnoses_dotted.csv": (LONG_OPTIONS, 5),
    "long/diagnoses_4char.csv": (LONG_OPTIONS, 5),
    "long/diagnoses_mixed.csv": (LONG_OPTIONS, 5),
}
SINGLE_FILE_FORMATS = [name for name in FORMATS if name != "omop"]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_converts_to_the_canonical_table(name, cli, tmp_path):
    options, expected_unusable_count = FORMATS[name]
    arguments = ["--out", "out", "--no-report"]
    for option, value in options.items():
        arguments += [f"--{option.replace('_', '-')}", value]
    exit_code, _, error = cli("cohort", "convert", COHORT_DIRECTORY / name, *arguments)
    assert exit_code == 0, error
    assert_reads_as_canonical(tmp_path / "out/cohort.tsv")
    unusable = pl.read_csv(tmp_path / "out/unusable.tsv", separator="\t", infer_schema=False).rows()
    assert len(unusable) == expected_unusable_count
    assert set(unusable) <= UNUSABLE_RECORDS


@pytest.mark.parametrize("name", SINGLE_FILE_FORMATS)
@pytest.mark.slow
def test_result_is_independent_of_row_order_dialect_or_block_size(name, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 150)
    options, _ = FORMATS[name]
    table = read_as_text(name).sample(fraction=1, shuffle=True, seed=1)
    table = table.rename(str.lower).with_columns(pl.all().str.replace(r"^(\d+)\.(\d+)$", "$1,$2"))
    lines = table.write_csv(separator=";").replace("NA", ".").replace("DEATH", "death").splitlines()
    text = "\r\n".join(["Our extract", "", *lines[:4], "", *lines[4:]])
    path = tmp_path / "saved.txt"
    path.write_bytes(text.encode("utf-8-sig"))
    assert_reads_as_canonical(path, **options)


@pytest.mark.parametrize("name", SINGLE_FILE_FORMATS)
@pytest.mark.slow
def test_typed_sources_give_the_canonical_table(name, tmp_path):
    options, _ = FORMATS[name]
    frame = pl.read_csv(
        COHORT_DIRECTORY / name,
        separator="\t" if name.endswith("tsv") else ",",
        null_values="NA",
        try_parse_dates=True,
    )
    frame.write_parquet(tmp_path / "typed.parquet")
    frame.write_excel(tmp_path / "typed.xlsx")
    for source in (frame, tmp_path / "typed.parquet", tmp_path / "typed.xlsx"):
        assert_reads_as_canonical(source, **options)


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.tsv.gz", "a.parquet"])
def test_wide_table_round_trips_through_each_output_format(cli, tmp_path, name):
    assert cli("cohort", "convert", COHORT_DIRECTORY / "omop", "--out", name)[0] == 0
    assert_reads_as_canonical(tmp_path / name)
    assert cli("cohort", "convert", name, "--out", name, "--force")[0] == 2


def build_ukb_titles():
    """Return the title of each first-occurrence field, by its ID."""
    return {
        field_id: f"Date {code} first reported (some name)"
        for field_id, code in read_as_text("ukb/field_map.csv").rows()
    }


def test_ukb_data_dictionary_maps_field_ids():
    titles = build_ukb_titles()
    dictionary = pl.DataFrame({"FieldID": list(titles), "Field": list(titles.values())})
    table = read_as_text("ukb/first_occurrences.csv")
    table = table.rename(lambda name: "f." + name.replace("-", "."))
    assert_reads_as_canonical(table, map=dictionary, end_date="31 Dec 2022")


def test_ukb_export_with_titles_or_labels_needs_no_map():
    labels = {
        "1900-01-01": "Code has no event date",
        "1901-01-01": "Code has event date before participant's date of birth",
        "1902-02-02": "Code has event date matching participant's date of birth",
        "1903-03-03": "Code has event date after birth and falls in the same calendar year",
        "2037-07-07": "Code has event date in the future and is presumed to be a place-holder",
    }
    table = read_as_text("ukb/first_occurrences.csv").with_columns(pl.all().replace(labels))
    table = table.with_columns(
        pl.col("31-0.0").replace({"0": "Female", "1": "Male"}),
        pl.date(2000, pl.col("52-0.0").cast(int), 1).dt.strftime("%B").alias("52-0.0"),
    )
    demographic_titles = [
        "Participant ID",
        "Sex",
        "Year of birth",
        "Month of birth",
        "Date lost to follow-up",
        "Date of death | Instance 0",
    ]
    titles = {f"{field_id}-0.0": title for field_id, title in build_ukb_titles().items()}
    titles |= dict(zip(table.columns, demographic_titles, strict=False))
    cohort = assert_reads_as_canonical(table.rename(titles), end_date="2022-12-31")
    assert set(cohort.unusable.rows()) == UNUSABLE_RECORDS


def test_wide_table_may_contain_dates_or_subcodes():
    people = {"id": ["007"], "birth_date": ["1950-01-01"], "death_date": ["2010-01-01"]}
    dates = {"f32.1": ["2000-01-01"], "F329": ["1990-01-01"], "date_I10": [None]}
    cohort = mm.read_cohort(pl.DataFrame(people | dates), end_date="2020-01-01")
    expected = {"id": "007", "Age": 60, "birth_year": 1950, "died": 1, "F32": 40, "I10": None}
    assert cohort.table().to_dicts() == [expected]


def test_uncoded_columns_beside_icd10_codes_are_read_only_on_request():
    table = CANONICAL_TABLE.with_columns(BMI=25, MDD="F32")
    assert "BMI and MDD" in assert_reads_as_canonical(table).notes[0]
    cohort = mm.read_cohort(table, diseases=["mdd"], covariates=["bmi"])
    assert "MDD" in cohort.diseases
    assert cohort.covariates.columns == ["Sex", "BMI"]


def test_all_columns_are_diseases_if_none_has_an_icd10_code():
    assert make_cohort([50], asthma=[3], gout=[None]).diseases == ("asthma", "gout")


def test_onsets_outside_follow_up_are_excluded_with_a_year_of_tolerance_for_integer_ages():
    cohort = make_cohort([50, 50, 50.5, 50, None], I10=[-1, 50.9, 50.9, 51, 40])
    assert cohort.table()["I10"].to_list() == [None, 50.9, None, None, 40]
    assert cohort.unusable["reason"].to_list() == ["before birth", *["after end of follow-up"] * 2]


@pytest.mark.parametrize(
    ("onsets", "message"),
    [
        ([0, 1] * 10, "flags"),
        ([None, 1] * 10, "flags"),
        ([0, 0, 0, 33] * 5, "0 for non-cases"),
        ([80, 80, 80, 33] * 5, "censoring age"),
        ([None, 1998] * 10, "above the person's Age"),
        (["30"] * 19 + ["yes"], "row 20: I10 is 'yes'"),
    ],
)
def test_implausible_onsets_are_rejected(onsets, message):
    with pytest.raises(mm.InputError, match=message):
        make_cohort([80] * 20, I10=onsets)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (CANONICAL_TABLE.drop("Age"), {}, "no column for the age"),
        (CANONICAL_TABLE.head(0), {}, "no people"),
        (CANONICAL_TABLE[:, :3], {}, "no column of ages at onset"),
        (pl.concat([CANONICAL_TABLE, CANONICAL_TABLE[:1]]), {}, "'1000001' is on rows 1 and 13"),
        (CANONICAL_TABLE.with_columns(pl.col("Age") * 365), {}, "in years"),
        (CANONICAL_TABLE, FINNGEN_MAP, "`map` does not apply"),
        (LONG_PATH, {}, "`people`"),
        (LONG_PATH, FINNGEN_PEOPLE, "needs a birth_date"),
        (LONG_PATH, {"people": UKB_MAP_PATH}, "^field_map.csv: There is no column"),
        (
            read_as_text("long/diagnoses_dotted.csv").with_columns(id="0" + pl.col("id")),
            LONG_OPTIONS,
            "leading zeros",
        ),
        (COHORT_DIRECTORY / "finngen/endpoint_longitudinal.tsv", FINNGEN_PEOPLE, "no ICD-10 code"),
        (COHORT_DIRECTORY / "finngen/endpoint.tsv", {}, "`map`"),
        (UKB_PATH, {"map": UKB_MAP_PATH}, "`end_date`"),
        (UKB_PATH, UKB_OPTIONS | {"end_date": "2022"}, "complete date"),
        (UKB_PATH, {"end_date": "2022-12-31"}, "`map`"),
        (COHORT_DIRECTORY / "long", {}, "is missing person"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(source, options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_cohort(source, **options)


def test_warnings_count_excluded_rows_by_reason():
    extra_rows = pl.DataFrame(
        {"id": ["9", "1000001"], "code": ["I10", "LOCAL-3"], "date": ["2000-01-01"] * 2}
    )
    records = pl.concat([read_as_text("long/diagnoses_dotted.csv"), extra_rows])
    assert assert_reads_as_canonical(records, **LONG_OPTIONS).notes == (
        "Excluded 1 row: the id is not in the table of people.",
        "Excluded 1 row: there is no ICD-10 code.",
    )


def test_omop_records_the_checksum_of_every_table():
    directory = COHORT_DIRECTORY / "omop"
    sources = mm.read_cohort(directory).sources
    assert len(sources) == 5
    for source in sources:
        assert source.sha256 == hashlib.sha256((directory / source.name).read_bytes()).hexdigest()


@pytest.mark.parametrize("sexes", [["0", "1"], ["Female", " m"], ["1.0", "2.0"]])
def test_sex_is_recoded_as_1_for_female_2_for_male(sexes):
    cohort = make_cohort([50] * 3, gender=[*sexes, "unknown"], I10=[30, None, None])
    assert cohort.covariates["Sex"].to_list() == ["1", "2", None]
    assert "1 value of Sex as missing" in cohort.notes[-1]


@pytest.mark.parametrize("label", ["male.", "\uff4dale"])
def test_labels_with_punctuation_or_full_width_letters_are_normalised(label):
    table = pl.DataFrame({"id": ["a", "b"], "Sex": ["female", label], "Age": 50, "F32": 30})
    assert mm.read_cohort(table).covariates["Sex"].to_list() == ["1", "2"]


def test_ids_saved_as_floats_are_matched():
    records = read_as_text("long/diagnoses_mixed.csv").with_columns(pl.col("id") + ".0")
    assert_reads_as_canonical(records, **LONG_OPTIONS)


def test_dates_take_precedence_over_an_age_that_may_be_at_recruitment():
    people = read_as_text("long/people.csv").with_columns(age=pl.lit("40"))
    assert_reads_as_canonical(LONG_PATH, people=people)


def test_inspect_summarises_a_wide_table(cli):
    _, output, _ = cli("inspect", WIDE_PATH)
    assert "People: 12; onsets: 22\nCovariates: Sex" in output


def test_pandas_frames_are_read_with_their_index():
    frame = pd.read_csv(WIDE_PATH)
    assert_reads_as_canonical(frame)
    assert_reads_as_canonical(frame.set_index("id").convert_dtypes())
    assert mm.read_cohort(frame.drop(columns="id")).ids.to_list() == list(map(str, range(1, 13)))
    records = pd.read_csv(COHORT_DIRECTORY / "long/diagnoses_mixed.csv", parse_dates=["date"])
    assert_reads_as_canonical(records, **LONG_OPTIONS)
