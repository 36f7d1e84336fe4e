"""OMOP's conditions are read through the vocabulary or a map, with entry and death."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.io.cohorts.vocabulary import normalise_concept_ids
from multimorb.io.table import delimited
from tests.support.codes import CASES, get_onsets, list_diseases, read_diseases

#: An invented vocabulary: ID, vocabulary, code, name, and the IDs that the concept maps to.
CONCEPTS = [
    (1, "SNOMED", "44054006", "Type 2 diabetes", [1]),
    (2, "SNOMED", "59621000", "Hypertension", [2]),
    (3, "SNOMED", "444814009", "Viral sinusitis", [3]),
    (4, "SNOMED", "709044004", "Chronic kidney disease", [4]),
    (5, "SNOMED", "25064002", "Headache", [5]),
    (11, "ICD10CM", "E11", "", [1]),
    (12, "ICD10CM", "O24.11", "", [1]),
    (13, "ICD10", "I10", "", [2]),
    (14, "ICD10CM", "I12", "", [2, 4]),
    (15, "ICD10", "N18.9", "", [4]),
    (16, "ICD10", "G44.1", "", [5]),
    (17, "ICD10", "R51.9", "", [5]),
    (21, "Read", "C10F.00", "Type 2 diabetes mellitus", [1]),
    (22, "Read", "H01..00", "Acute sinusitis", [3]),
    (31, "ICD9CM", "V70.0", "", []),
    (32, "ICD10PCS", "B2111ZZ", "", []),
]
PERIOD_COLUMNS = ["person_id", "observation_period_start_date", "observation_period_end_date"]


def write_vocabulary(directory, *, has_relationships=True):
    directory.mkdir(exist_ok=True)
    names = ["concept_id", "vocabulary_id", "concept_code", "concept_name", "concept_id_2"]
    concepts = pl.DataFrame(CONCEPTS, names, orient="row")
    concepts.drop("concept_id_2").write_csv(directory / "CONCEPT.csv", separator="\t")
    if has_relationships:
        rows = [(row[0], target, "Maps to", None) for row in CONCEPTS for target in row[-1]]
        rows += [(target, source, "Mapped from", None) for source, target, *_ in rows]
        rows += [(13, 3, "Maps to", "D"), (11, 3, "Is a", None)]
        names = ["concept_id_1", "concept_id_2", "relationship_id", "invalid_reason"]
        relationships = pl.DataFrame(rows, names, orient="row")
        relationships.write_csv(directory / "CONCEPT_RELATIONSHIP.csv", separator="\t")
    return directory


def write_tables(directory, conditions, birth_year=1950):
    """Write one person for each condition: its source value, source concept and concept."""
    people = pl.DataFrame({"person_id": range(1, len(conditions) + 1)})
    birth = {"year_of_birth": birth_year, "month_of_birth": 1, "day_of_birth": 1}
    people.with_columns(**birth).write_csv(directory / "person.csv")
    dates = [pl.date(birth_year, 1, 1), pl.date(birth_year + 70, 1, 1)]
    periods = people.with_columns(**dict(zip(PERIOD_COLUMNS[1:], dates, strict=True)))
    periods.write_csv(directory / "observation_period.csv")
    names = ["condition_source_value", "condition_source_concept_id", "condition_concept_id"]
    records = people.hstack(pl.DataFrame(conditions, names, orient="row"))
    records = records.with_columns(condition_start_date=pl.date(birth_year + 50, 1, 1))
    records.write_csv(directory / "condition_occurrence.csv")
    return directory


def test_concepts_map_to_icd10_through_the_relationships(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    expected = {
        ("44054006", 1, 1): "E11",
        ("local", 0, 2): "I10",
        ("", 0, 4): "N18",
        ("C10F.", 21, 0): "E11",
        ("59621000", 0, 0): "I10",
        ("I129", 14, 4): "I12",
        ("V700", 31, 0): "Z00",
        ("H01..", 22, 3): "444814009",
        ("25064002", 5, 5): "25064002",
        ("", 0, 999): "OMOP999",
        ("B2111ZZ", 32, 0): "",
    }
    cohort = mm.read_cohort(write_tables(write_vocabulary(tmp_path), list(expected)))
    assert list_diseases(cohort) == list(expected.values())
    assert cohort.names == {"444814009": "Viral sinusitis", "25064002": "Headache"}
    assert "CONCEPT_RELATIONSHIP.csv" in [source.name for source in cohort.sources]


def test_concepts_without_a_mapping_are_named_diseases_in_later_commands(cli, tmp_path):
    directory = write_vocabulary(tmp_path / "omop", has_relationships=False)
    write_tables(directory, [("44054006", 1, 1), ("59621000", 2, 2), ("E11", 11, 1)])
    assert cli("cohort", "convert", directory, "--out", "cohort.tsv")[0] == 0
    assert cli("cohort", "check", "cohort.tsv", "--out", "check", "--no-report")[0] == 0
    diseases = pl.read_csv(tmp_path / "check/diseases.tsv", separator="\t")
    assert dict(diseases["disease", "name"].rows()) == {
        "44054006": "Type 2 diabetes",
        "59621000": "Hypertension",
        "E11": "Type 2 diabetes mellitus",
    }


def test_stray_concepts_beside_icd10_are_listed_with_their_names(tmp_path):
    write_tables(write_vocabulary(tmp_path), [("I10", 13, 2)] * 20 + [("444814009", 3, 3)])
    unmapped = mm.read_cohort(tmp_path).unmapped_codes
    assert unmapped["code", "system", "name"].rows() == [("444814009", "snomed", "Viral sinusitis")]
    assert mm.read_cohort(tmp_path, code_system="custom").diseases == ("444814009", "I10")


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"44054006": "E11", "59621000": "I10"}, ["E11", "I10", "E11", "N18"]),
        ({"44054006": "t2d"}, ["t2d", "", "t2d", ""]),
        ({"E11": "t2d", "N18": "ckd"}, ["t2d", "", "t2d", "ckd"]),
        ({"2": "hypertension", "N18": "ckd"}, ["", "hypertension", "", "ckd"]),
    ],
)
def test_map_applies_to_source_codes_concepts_and_their_equivalents(entries, expected, tmp_path):
    conditions = [("44054006", 1, 1), ("59621000", 2, 2), ("C10F.", 21, 1), ("N189", 15, 4)]
    write_tables(write_vocabulary(tmp_path), conditions)
    mapping = pl.DataFrame({"code": list(entries), "disease": list(entries.values())})
    assert list_diseases(mm.read_cohort(tmp_path, map=mapping)) == expected


def test_long_table_is_mapped_through_a_vocabulary_directory(tmp_path):
    codes = ["C10F.", "59621000", "H01..", "709044004"]
    diseases = read_diseases(codes, map=write_vocabulary(tmp_path))
    assert list(diseases.values()) == ["E11", "I10", "H01..", "N18"]


@pytest.mark.parametrize("has_concepts", [False, True])
def test_source_values_replace_missing_source_concepts(has_concepts, tmp_path):
    if has_concepts:
        write_vocabulary(tmp_path, has_relationships=False)
    cohort = mm.read_cohort(write_tables(tmp_path, [("E119", 901, 903), ("I10", 902, 904)]))
    assert list_diseases(cohort) == ["E11", "I10"]
    assert "concept lacks the source concepts of 2 rows" in cohort.format_warnings()[0]


def test_concept_ids_survive_a_spreadsheet():
    ids = pl.Series(["201826", "201826.0", "1,201,826", "201.826", "201 826", "2e+05", "0", "NA"])
    expected = ["201826", "201826", "1201826", "201826", "201826", "200000", None, None]
    assert normalise_concept_ids(ids).to_list() == expected


def test_source_concepts_are_evidence_for_the_source_values(tmp_path):
    conditions = [("V700", 31, 0), ("V435", 0, 0), ("J45", 0, 0)]
    cohort = mm.read_cohort(write_tables(write_vocabulary(tmp_path), conditions))
    assert list_diseases(cohort) == ["Z00", "", "J45"]


def test_ambiguous_source_values_need_code_system(cli, tmp_path):
    directory = write_tables(tmp_path, [("V70.0", 0, 0), ("E1120", 0, 0)])
    arguments = "cohort", "convert", directory, "--out", "out.tsv"
    exit_code, _, error = cli(*arguments)
    assert exit_code == 2
    assert "--code-system icd10" in " ".join(error.split())
    assert not (tmp_path / "out.tsv").exists()
    assert cli(*arguments, "--code-system", "icd10")[0] == 0
    assert mm.read_cohort(tmp_path / "out.tsv").diseases == ("E11", "V70")


def test_icd9_source_values_are_not_read_as_icd10():
    assert list_diseases(mm.read_cohort(CASES / "omop_not_icd10"))[:2] == ["Z79", "W10"]


@pytest.mark.parametrize("case", ["omop_stray_quote", "omop_one_quote"])
def test_quotes_in_athena_concepts_are_literal(case):
    onsets = get_onsets(mm.read_cohort(CASES / case))
    assert onsets == {("1", "F32"): 50, ("2", "I10"): 40, ("3", "E11"): 45}


def test_follow_up_spans_the_observation_periods_and_ends_at_death(tmp_path):
    write_tables(tmp_path, [("I10", 0, 0)] * 4)
    periods = [
        (1, "2005-01-01", "2010-01-01"),
        (1, "1990-01-01", "2001-01-01"),
        (2, "1950-01-01", "2020-01-01"),
        (2, "1960-01-01", "1961-01-01"),
        (2, "1980-01-01", "1981-01-01"),
        (3, "1980-01-01", "2009-12-01"),
        (4, "1980-01-01", "2010-01-01"),
    ]
    pl.DataFrame(periods, PERIOD_COLUMNS, orient="row").write_csv(
        tmp_path / "observation_period.csv"
    )
    deaths = {"person_id": [2, 3, 4], "death_date": ["1999-01-01", "2010-01-01", "2015-01-01"]}
    pl.DataFrame(deaths).write_csv(tmp_path / "death.csv")
    cohort = mm.read_cohort(tmp_path)
    np.testing.assert_array_equal(cohort.entry_age, [40, 0, 30, 30])
    np.testing.assert_array_equal(cohort.age, [60, 49, 60, 60])
    np.testing.assert_array_equal(cohort.died, [False, True, True, False])
    assert cohort.unusable.rows() == [("2", "I10", "after death")]
    assert any("gap of over a year for 1 of the people" in note for note in cohort.notes)


def test_dates_shifted_into_the_future_are_not_placeholders(tmp_path):
    cohort = mm.read_cohort(write_tables(tmp_path, [("I10", 0, 0)], birth_year=2080))
    assert get_onsets(cohort) == {("1", "I10"): 50}


@pytest.mark.parametrize(
    ("name", "person_count", "disease", "case_count", "death_count"),
    [
        ("GiBleed", 2_694, "K92", 479, 0),
        ("Synthea", 28, "444814009", 23, 3),
        ("MIMIC", 100, "I10", 53, 15),
    ],
)
def test_real_databases_convert_without_options(
    name, person_count, disease, case_count, death_count, reference, tmp_path
):
    cohort = mm.read_cohort(reference / "real-files/omop" / name)
    assert (len(cohort), cohort.died.sum()) == (person_count, death_count)
    assert len(cohort.get_cases(disease)[0]) == case_count
    assert cohort.unmapped_codes["n_records"].sum() < 20
    restored = mm.read_cohort(mm.write_cohort(cohort, tmp_path / "cohort.tsv"))
    assert (restored.diseases, restored.names) == (cohort.diseases, cohort.names)
