"""Code lists match by prefix, wildcard and range, and identifiers match exactly."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from multimorb.io.cohorts.code_patterns import expand_icd_pattern
from tests.support.codes import read_codes, read_diseases

ICD10_CODES = ["E11.2", "e119", "N18.3", "N181", "I25.10", "I21.0", "I20", "I26.9"]
MIXED_CODES = ["25000", "250.01", "2500", "585.3", "410.71", "E878.2", "E87.1", "E11.9", "N18.3"]
READ_CODES = ["C10..", "C10E.", "C10E.00", "C10e.", "C10F7", "G20..", "G20z.", "G20Z."]


def build_map(entries, header="code"):
    return pl.DataFrame(entries, [header, "disease"], orient="row")


@pytest.mark.parametrize(
    ("codes", "entries", "expected"),
    [
        (ICD10_CODES, ["E112", "E11.9"], "E11.2 e119"),
        (ICD10_CODES, ["e11", "N18.3"], "E11.2 e119 N18.3"),
        (ICD10_CODES, ["E11.x", "N18*", "I21.%", "I25X"], "E11.2 e119 N18.3 N181 I25.10 I21.0"),
        (ICD10_CODES, ["I2*"], "I25.10 I21.0 I20 I26.9"),
        (ICD10_CODES, ["I20-I25"], "I25.10 I21.0 I20"),
        (ICD10_CODES, ["N18.3 – N18.5", "E11.9-I20"], "e119 N18.3 I20"),
        (ICD10_CODES, ["I21, I25; N183"], "N18.3 I25.10 I21.0"),
        (ICD10_CODES, ["E11$", "I20$", "I25.10$"], "I25.10 I20"),
        (MIXED_CODES, ["250"], "25000 250.01 2500"),
        (MIXED_CODES, ["250.x0", "410-414", "E11"], "25000 410.71 E11.9"),
        (MIXED_CODES, ["E11", "N18.3"], "25000 2500 585.3 E11.9 N18.3"),
        (MIXED_CODES, ["E87"], "E87.1"),
        (MIXED_CODES, ["E878", "N183"], "585.3 N18.3"),
        (MIXED_CODES, ["E870-E879"], "E878.2 E87.1"),
        (READ_CODES, ["C10..", "G20z."], "C10.. G20z."),
        (READ_CODES, ["C10E", "G20"], "C10E. C10E.00 G20.."),
        (READ_CODES, ["C10E%", "G2*"], "C10E. C10E.00 G20.. G20z. G20Z."),
        (READ_CODES, ["c10f7"], "C10F7"),
        (["250171008", "25017100", "44054006"], ["25017100", "250", "4405*"], "25017100"),
        (["1065", "10650", "1074", "1111", "1223"], ["1065", "107"], "1065"),
        (["250.2", "250.21", "25.02", "250.1", "411.4", "401.22"], ["250.2"], "250.2 250.21"),
        (["100.1", "1001", "8.5", "411.4", "401.22"], ["100", "008"], "100.1 8.5"),
        (["T2D", "T2D_WIDE", "asthma", "ASTHMA_2"], ["t2d", "Asthma*"], "T2D asthma ASTHMA_2"),
    ],
)
def test_code_list_matches_the_expected_codes(codes, entries, expected):
    diseases = read_diseases(codes, map=build_map([(entry, "case") for entry in entries]))
    assert [code for code in codes if diseases[code]] == expected.split()


@given(st.lists(st.tuples(st.integers(0, 29_999), st.integers(3, 5)), min_size=2, max_size=2))
@settings(max_examples=15)
def test_range_covers_the_codes_between_its_bounds(bounds):
    low, high = sorted(
        f"{'HIJ'[number // 10_000]}{number % 10_000:04}"[:length] for number, length in bounds
    )
    prefixes = tuple(expand_icd_pattern(f"{low}-{high}"))
    for code in (f"{letter}{number:04}" for letter in "HIJ" for number in range(0, 10_000, 37)):
        assert code.startswith(prefixes) == (low <= code and code[: len(high)] <= high)


def test_named_lists_are_independent_but_a_crosswalk_takes_the_most_specific_entry():
    codes = ["E11.2", "E11.9", "E11.5"]
    named = build_map([("E11", "diabetes"), ("E11.2", "ckd")])
    assert list(read_diseases(codes, map=named).values()) == [
        "ckd diabetes",
        "diabetes",
        "diabetes",
    ]
    crosswalk = pl.DataFrame(
        {"ICD10": ["E11", "E112", "E115"], "PheCode": [250.2, 250.22, None], "Phenotype": "T2D"}
    )
    assert list(read_diseases(codes, map=crosswalk).values()) == ["250.22", "250.2", ""]
    assert read_codes(codes, map=crosswalk).get_disease_names(["250.2"]) == ["T2D"]


def test_aliases_of_one_disease_are_merged():
    mapping = build_map([("E10", "Diabetes"), ("E11", "diabetes"), ("E14", "diabetes.")])
    assert read_codes(["E10", "E11", "E14"], map=mapping).diseases == ("diabetes",)


def test_map_to_icd10_leaves_icd_records_as_categories():
    mapping = build_map([("C10F.", "E11"), ("N2450", "M79")], "read_code")
    systems = {"code_system": ["Read2", "CTV3", "ICD10", "ICD9", "Read2"]}
    diseases = read_diseases(["C10F.", "N2450", "N245", "4019", "H33.."], systems, map=mapping)
    assert list(diseases.values()) == ["E11", "M79", "N24", "I10", ""]


def test_icd10_list_does_not_match_read_codes():
    mapping = build_map([("E11", "diabetes"), ("G20*", "parkinsonism"), ("N18.3", "ckd")])
    with pytest.raises(mm.InputError, match=r"`map` has no code of the record's code system"):
        read_codes(["E11..", "E112.", "E1120", "G20..", "H33.."], map=mapping)
    with pytest.raises(mm.InputError, match="Most records would be lost: 3 of 4"):
        read_codes(["E11.9", "E112.", "G20..", "H33.."], map=mapping)


def test_short_code_list_is_not_a_loss():
    cohort = read_codes(["E11.9", *["I10"] * 30, "4019"], map=build_map([("E11", "diabetes")]))
    assert cohort.diseases == ("diabetes",)
    assert cohort.unmapped_codes["code", "n_records"].rows() == [("I10", 30), ("4019", 1)]


def test_invalid_date_of_a_code_outside_the_list_is_ignored():
    ages = {"age": ["50", "unknown"]}
    assert read_codes(["E11", "I10"], ages, map=build_map([("E11", "t2d")])).diseases == ("t2d",)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("1.121E+12", "row 2: The code .* has lost digits"),
        ("10939881000119100", "row 2: The code .* has lost digits"),
        ("I25-I20", "'I25-I20' of `map` ends before it starts"),
    ],
)
def test_invalid_entry_is_rejected(entry, message):
    with pytest.raises(mm.InputError, match=message):
        read_codes(["I21"], map=build_map([("I21", "chd"), (entry, "chd")]))


def test_real_phecode_map_gives_the_exact_entry_or_else_the_category(reference):
    directory = reference / "real-files/atm"
    entries = dict(pl.read_csv(directory / "phecode_icd10.csv.gz")["ICD10", "PheCode"].rows())
    records = pl.read_csv(directory / "HES_icd10_example.csv.gz")
    phecodes = [entries.get(code[:4], entries.get(code[:3])) for code in records["diag_icd10"]]
    expected = (
        records.with_columns(phecode=pl.Series(phecodes)).drop_nulls().unique(["eid", "phecode"])
    )
    cohort = mm.read_cohort(
        directory / "HES_icd10_example.csv.gz", map=directory / "phecode_icd10.csv.gz"
    )
    counts = {float(disease): len(cohort.get_cases(disease)[0]) for disease in cohort.diseases}
    assert counts == dict(expected["phecode"].value_counts().rows())
