"""UK Biobank's hospital and primary care records give the same cohort in every layout."""

import polars as pl
import pytest

import multimorb as mm

END_DATE = "2022-10-31"
PEOPLE = (
    "eid,p31,p34,p52,p191,p40000_i0\n1,0,1950,3,,\n2,1,1945,7,,2019-07-15\n3,1,1960,1,2010-01-15,\n"
)
EPISODES = (
    "eid\tins_index\tepistart\tadmidate\tepiend\tdisdate\n"
    "1\t0\t15/03/2004\t01/03/2004\t\t\n1\t1\t\t15/03/2010\t\t\n1\t2\t15/03/2012\t\t\t\n"
    "2\t0\t01/01/1800\t\t\t15/07/1991\n"
)
DIAGNOSES = (
    "eid\tins_index\tdiag_icd9\tdiag_icd10\n1\t2\t\tE119\n1\t0\t\tE119\n1\t1\t\tI10\n2\t0\t4140\t\n"
)
PRIMARY_CARE = (
    "eid\tdata_provider\tevent_dt\tread_2\tread_3\n"
    "1\t1\t02/02/1902\tH33..\t\n2\t3\t03/03/1903\t\tXE0YX\n1\t1\t15/03/2000\tC109.\t\n"
    "2\t1\t01/01/1901\tC109.\t\n2\t1\t07/07/2037\tC109.\t\n2\t1\t01/01/1900\tC109.\t\n"
)
READ_MAP = pl.DataFrame({"code": ["H33..", "XE0YX", "C109."], "disease": ["J45", "J45", "E11"]})
EXPECTED = [
    ("1", 72.63, "1", 1950, 0, 54.0, 60.0, None),
    ("2", 74.0, "2", 1945, 1, None, None, 46.0),
    ("3", 50.0, "2", 1960, 0, None, None, None),
]
#: The field ID and array index of each column of `ROWS`, after eid.
FIELDS = [(31, 0), (34, 0), (52, 0), (191, 0), (40000, 0), (41270, 0), (41270, 1), (41271, 0)]
FIELDS += [(41280, 0), (41280, 1), (41281, 0)]
ROWS = [
    ("1", "0", "1950", "3", None, None, "E119", "I10", None, "2004-03-15", "2010-03-15", None),
    ("2", "1", "1945", "7", None, "2019-07-15", None, None, "4140", None, None, "1991-07-15"),
    ("3", "1", "1960", "1", "2010-01-15", *[None] * 7),
]


@pytest.fixture
def directory(tmp_path):
    files = {"people.csv": PEOPLE, "hesin.txt": EPISODES, "hesin_diag.txt": DIAGNOSES}
    for name, text in (files | {"gp_clinical.txt": PRIMARY_CARE}).items():
        (tmp_path / name).write_text(text)
    return tmp_path


def build_main_table(pattern):
    return pl.DataFrame(ROWS, ["eid", *(pattern.format(*field) for field in FIELDS)], orient="row")


def read_rows(source, **options):
    return mm.read_cohort(source, end_date=END_DATE, **options).table().rows()


@pytest.mark.parametrize(
    "pattern", ["{}-0.{}", "f.{}.0.{}", "X{}.0.{}", "s_{}_0_{}", "title_f{}_0_{}"]
)
def test_array_fields_are_paired_by_index(pattern, tmp_path):
    table = build_main_table(pattern)
    table.select("eid", *reversed(table.columns[1:])).write_csv(tmp_path / "main.csv")
    assert read_rows(tmp_path / "main.csv") == EXPECTED


@pytest.mark.parametrize(
    "codes",
    ["E119|I10", '["E119","I10"]', "['E119' 'I10']", "E119,I10", "E11.9 Without, or not|I10 High"],
)
@pytest.mark.parametrize("has_titles", [False, True])
def test_lists_of_codes_are_paired_with_their_dates(codes, has_titles):
    table = build_main_table("p{}_a{}").drop("p41270_a1")
    table = table.with_columns(p41270_a0=pl.Series([codes, None, None]))
    if has_titles:
        names = {
            f"p41280_a{i}": f"Date of first in-patient diagnosis - ICD10 | Array {i}"
            for i in (0, 1)
        }
        names |= {"p41270_a0": "Diagnoses - ICD10", "p40000_a0": "Date of death | Instance 0"}
    else:
        names = {"p41270_a0": "participant.p41270", "p34_a0": "p34"}
    assert read_rows(table.rename(names)) == EXPECTED


def test_ambiguous_dates_of_a_main_table_need_date_order():
    table = build_main_table("{}-0.{}").with_columns(
        pl.selectors.starts_with("4128").str.replace(r"(\d+)-(\d+)-15", "$2/01/$1")
    )
    with pytest.raises(mm.InputError, match="`date_order"):
        read_rows(table)
    assert read_rows(table, date_order="mdy")[0][5] == 53.96


def test_codes_without_their_dates_are_rejected():
    with pytest.raises(mm.InputError, match="field 41281 their dates"):
        read_rows(build_main_table("{}-0.{}").drop("41281-0.0"))


def test_hospital_diagnoses_are_dated_by_their_episodes(directory):
    people = directory / "people.csv"
    cohort = mm.read_cohort(directory / "hesin_diag.txt", people=people, end_date=END_DATE)
    assert cohort.table().rows() == EXPECTED
    assert {source.name for source in cohort.sources} == {
        "hesin.txt",
        "hesin_diag.txt",
        "people.csv",
    }

    episodes, diagnoses = (
        pl.read_csv(text.encode(), separator="\t", infer_schema=False)
        for text in (EPISODES, DIAGNOSES)
    )
    assert read_rows([diagnoses, episodes], people=people) == EXPECTED
    assert read_rows(diagnoses.join(episodes, ["eid", "ins_index"]), people=people) == EXPECTED
    undated = mm.read_cohort([diagnoses, episodes[:3]], people=people, end_date=END_DATE)
    assert undated.unusable.rows() == [("2", "I25", "no date")]
    with pytest.raises(mm.InputError, match="dated by the table hesin"):
        read_rows(diagnoses, people=people)


def test_follow_up_ends_at_the_last_record_without_an_end_date(directory):
    cohort = mm.read_cohort(directory / "hesin_diag.txt", people=directory / "people.csv")
    assert cohort.age[0] == 62
    assert any("`end_date`" in note for note in cohort.notes)


def test_primary_care_placeholder_dates_are_decoded(directory):
    cohort = mm.read_cohort(
        directory / "gp_clinical.txt",
        people=directory / "people.csv",
        map=READ_MAP,
        end_date=END_DATE,
    )
    assert cohort.table()["E11", "J45"].rows() == [(50, 0), (None, 0.23), (None, None)]
    assert set(cohort.unusable["reason"]) == {"before birth", "future placeholder", "no date"}
    assert any("no primary care record for 1 of the people" in note for note in cohort.notes)


def test_people_missing_from_a_complete_primary_care_table_are_excluded(directory):
    records = pl.read_csv(directory / "gp_clinical.txt", separator="\t")
    cohort = mm.read_cohort(
        pl.concat([records] * 50), people=directory / "people.csv", map=READ_MAP, end_date=END_DATE
    )
    assert cohort.ids.to_list() == ["1", "2"]
    assert cohort.unusable.row(-1) == ("3", None, "no primary care record")


def test_earliest_record_of_multiple_files_is_the_onset(cli, directory):
    READ_MAP.write_csv(directory / "map.csv")
    options = ["--people", "people.csv", "--map", "map.csv", "--end-date", END_DATE]
    files = ["hesin_diag.txt", "gp_clinical.txt"]
    exit_code, _, error = cli("cohort", "convert", *files, *options, "--out", "wide.tsv")
    assert exit_code == 0, error
    table = mm.read_cohort(directory / "wide.tsv").table()
    assert table["E11", "I10", "I25", "J45"].rows()[:2] == [
        (50, 60, None, 0),
        (None, None, 46, 0.23),
    ]


def test_dummy_files_convert(reference):
    main, primary_care = (
        reference / f"real-files/ukb-dummy/dummy_{name}"
        for name in ("ukb_main.tsv", "gp_clinical.txt")
    )
    cohort = mm.read_cohort([main, primary_care], end_date=END_DATE)
    assert len(cohort) == 10
    assert cohort.get_cases("X71")[1].tolist() == [3.24]


@pytest.mark.parametrize("name", ["HES_age_example.csv.gz", "HES_icd10_example.csv.gz"])
def test_atm_examples_convert_without_people(reference, name):
    path = reference / "real-files/atm" / name
    cohort = mm.read_cohort(path)
    assert len(cohort) == pl.read_csv(path, infer_schema=False)["eid"].n_unique()


def test_atm_layout_is_followed_to_the_last_diagnosis():
    records = {
        "eid": [7, 7, 8],
        "diag_icd10": ["E119", "I10", "I10"],
        "age_diag": [50.5, 60.5, 70.5],
    }
    cohort = mm.read_cohort(pl.DataFrame(records))
    assert cohort.table().rows() == [("7", 60.5, 50.5, 60.5), ("8", 70.5, None, 70.5)]
    assert "people with no diagnosis are absent" in cohort.notes[0]
