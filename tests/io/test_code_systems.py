"""The system of each code is recognised, ICD-9 is mapped, and other codes become diseases."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.data import icd10
from multimorb.io.cohorts import code_systems, icd9
from multimorb.io.table import delimited
from tests.support.codes import CASES, PEOPLE, get_onsets, read_codes, read_diseases
from tests.support.cohorts import make_cohort

#: The category of each code in a column that also has ICD-10, or None if that has the code too.
ICD9_CODES = {
    "25000": "E11",
    "401.9": "I10",
    "E878.2": "Y83",
    "E8782": "Y83",
    "E878": None,
    "E030": None,
    "V58.69": "Z79",
    "V4986": "Z66",
    "V70.0": None,
    "V08": "Z21",
}
READ_CODES = ["G20..", "C10E.", "E1120", "H33..00", "XE0Uc", "H06z0", "N2450", "E112000", "1371."]


def read_column_names(names, **options):
    columns = {"Age": [80]} | {name: [50] for name in names}
    return mm.read_cohort(pl.DataFrame(columns), **options)


def test_icd9_without_version_is_recognised_and_mapped():
    directory = CASES / "icd9_noversion"
    cohort = mm.read_cohort(directory / "dx.csv", people=directory / "people.csv")
    expected = {("1", "Y83"): 50, ("1", "Z66"): 51, ("2", "E11"): 55, ("3", "E11"): 61}
    assert get_onsets(cohort) == expected
    assert cohort.unmapped_codes["code"].to_list() == ["E8584"]
    assert cohort.format_warnings()[1].startswith("Mapped 3 rows from ICD-9")


#: Expected categories by the titles of the codes in ICD-9 and ICD-10.
ICD9_CATEGORIES = {
    "complete": "25000 E11, 25001 E10, 25013 E10, 311 F32, 29620 F32, 29630 F33, 4019 I10, "
    "49390 J45, 41001 I21, 41401 I25, 42731 I48, 4280 I50, 496 J44, 5853 N18, 3310 G30",
    "one-to-many": "1729 C43, 2113 D12, 71590 M19, 7840 R51, 78791 R19, 4359 G45, 4870 J11",
    "truncated": "250 E11, 2500 E11, 296 F39, 2962 F32, 401 I10, 410 I21, 4109 I21, 4140 I25, "
    "493 J45, 4939 J45, 4273 I48, 332 G20, E878 Y83",
    "national": "25009 E11, 4019X I10, 2500A E11, 2500B E10",
    "who": "436 I64, 4349 I63, 43490 I66, 24901 E13, 36201 H36, 3572 G63",
}


@pytest.mark.parametrize("pairs", ICD9_CATEGORIES.values(), ids=ICD9_CATEGORIES)
def test_common_icd9_codes_have_the_expected_category(pairs):
    expected = dict(pair.split() for pair in pairs.split(", "))
    assert read_diseases(list(expected), code_system="icd9") == expected


def test_every_icd9_code_with_an_equivalent_maps_to_a_category():
    targets = icd9._load_gem().targets
    categories = [icd9.translate_code(code) for code in targets if targets[code]]
    assert len(categories) > 14_000
    assert all(icd10.is_category(category[:3]) for category in categories)


@pytest.mark.parametrize(
    "codes",
    [
        ["038.9", "042", "250.00", "300.00", "311", "401.9", "428.0", "070.54"],
        ["0389", "042", "25000", "30000", "311", "4019", "4280", "07054"],
        [389, 42, 25000, 30000, 311, 4019, 4280, 7054],
        [389.0, 42.0, 25000.0, 30000.0, 311.0, 4019.0, 4280.0, 7054.0],
        [38.9, 42.0, 250.0, 300.0, 311.0, 401.9, 428.0, 70.54],
        ["38,9", "42", "250", "300", "311", "401,9", "428", "70,54"],
    ],
)
def test_icd9_saved_as_numbers_gives_the_same_categories(codes):
    diseases = read_diseases(codes, {"icd_version": 9})
    assert list(diseases.values()) == ["A41", "B20", "E11", "F41", "F32", "I10", "I50", "B18"]


def test_lost_leading_zeros_are_reported():
    cohort = read_codes([389, 42, 25000, 311, 4019, 7054])
    assert cohort.diseases == ("A41", "B18", "B20", "E11", "F32", "I10")
    assert "were read as written: 311." in cohort.format_warnings()[0]


@pytest.mark.parametrize("code", ["V700", "V70.0", "E878", "E871", "E8339", "E030"])
def test_code_valid_in_both_versions_is_never_guessed(code):
    codes = ["I10", "F32.1", "4019", "25000", code]
    cohort = read_codes(codes)
    assert cohort.diseases == ("E11", "F32", "I10")
    assert cohort.unmapped_codes["code", "system"].rows() == [(code, None)]
    assert read_diseases(codes, code_system="icd10")[code] == code[:3]


def test_shared_codes_are_icd9_in_a_column_without_icd10():
    diseases = read_diseases(["4019", "V700", "E878", "V58.69"])
    assert list(diseases.values()) == ["I10", "Z00", "Y83", "Z79"]


def test_external_causes_show_icd9_without_any_numeric_code():
    assert read_diseases(["E8782", "E119"]) == {"E8782": "Y83", "E119": "E11"}


def test_column_of_complete_codes_decides_a_code_that_is_truncated_in_one_version():
    icd9_codes = [f"250{digit}{fifth}" for digit in range(10) for fifth in "02"]
    icd10_codes = [f"S72{digit:03}A" for digit in (1, 2, 9, 11, 12, 19, 21, 22, 23, 24)]
    icd10_codes += [code.replace("A", "D") for code in icd10_codes]
    diseases = read_diseases([*icd9_codes, *icd10_codes, "E871", "V700", "E8339"])
    assert (diseases["E871"], diseases["V700"], diseases["E8339"]) == ("E87", "Z00", "")


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["E11"], "E11"),
        (["E11", "V43", "V89.2", "V010"], "E11 V01 V43 V89"),
        (["V43.52XA", "V89.2"], "V43 V89"),
        (["E87.1", "E03.0"], "E03 E87"),
        (["I10X", "E871", "E86", "E030", "G30.0+", "j45."], "E03 E86 E87 G30 I10 J45"),
        (["I10", "E1122", "E8770", "V4352", "H401111", "S72001A"], "E11 E87 H40 I10 S72 V43"),
        (["I10", "F32.A", "I21A1", "Z3A38", "M1A.0"], "F32 I10 I21 M1A Z3A"),
        (["I10", "E871", "V435", "I1O", "F3", "?", "999", "-9", None], "E87 I10 V43"),
        (["I10", "E871"] * 30 + ["110"], "E87 I10"),
        (["I10", "E1122"] * 30 + ["E119."], "E11 I10"),
        (["I10"] * 5 + ["J01CA04", "N02B"], "I10"),
        (["E03", "E86"], "E03 E86"),
    ],
)
def test_icd10_columns_are_read(codes, expected):
    assert read_codes(codes).diseases == tuple(expected.split())


@pytest.mark.parametrize(
    "codes",
    [
        ["V70.0", "E878"],
        ["V58", "E87", "E03", "250"],
        ["E1120"],
        ["G20", "H33", "C10E", "G20z", "E112"],
    ],
)
def test_columns_of_mostly_ambiguous_codes_are_rejected(codes):
    with pytest.raises(mm.InputError, match=r"No record.*`code_system=.icd10.`.*`map`"):
        read_codes(codes)
    assert len(read_codes(codes, code_system="custom").diseases) == len(codes)
    mapping = pl.DataFrame({"code": codes, "disease": "any"})
    assert set(read_diseases(codes, map=mapping).values()) == {"any"}


@given(
    st.lists(st.sampled_from(list(ICD9_CODES)), max_size=6),
    st.lists(st.sampled_from(READ_CODES), max_size=2),
    st.randoms(),
)
@settings(max_examples=15)
def test_mixed_columns_never_read_another_system_as_icd10(icd9_codes, read_v2_codes, random):
    codes = [*icd9_codes, *read_v2_codes, "4019", "G30..", *["F32.1", "E87.1", "I25.10"] * 3]
    random.shuffle(codes)
    cohort = read_codes(codes)
    categories = {ICD9_CODES[code] for code in icd9_codes} - {None}
    assert set(cohort.diseases) == {"E87", "F32", "I10", "I25", *categories}
    excluded_count = 1 + len(read_v2_codes) + sum(not ICD9_CODES[code] for code in icd9_codes)
    assert cohort.unmapped_codes["n_records"].sum() == excluded_count


def test_evidence_in_the_last_chunk_applies_to_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    codes = ["E8782", "V700", *["I10"] * 2000, "25000"]
    records = pl.DataFrame({"id": "1", "code": codes, "age": [50, 99, *[60] * 2001]})
    records.write_csv(tmp_path / "records.csv")
    cohort = mm.read_cohort(tmp_path / "records.csv", people=PEOPLE)
    assert get_onsets(cohort) == {("1", "I10"): 60, ("1", "E11"): 60, ("1", "Y83"): 50}
    assert cohort.unusable.is_empty()


@pytest.mark.parametrize(
    ("name", "icd10", "other", "expected"),
    [
        ("icd_version", "10", "9", "Y83"),
        ("ICDVER", "10.0", "9.0", "Y83"),
        ("vocabulary_id", "ICD10CM", "ICD10PCS", ""),
        ("vocabulary_id", "ICD10CM", "ICD9Proc", ""),
        ("code_system", "ICD-10", "local 2010", ""),
        ("code_type", "icd10", "Read v2", ""),
        ("dx_type", "10", "09", "Y83"),
        ("icd_version", "ICD-10 (2019)", "ICD-9-CM 2010", "Y83"),
    ],
)
@pytest.mark.parametrize("code_system", [None, "icd10"])
def test_version_column_decides_each_row(name, icd10, other, expected, code_system):
    versions = {name: [icd10, icd10, other, other]}
    diseases = read_diseases(["V700", "E1120", "E878", "G20"], versions, code_system=code_system)
    assert list(diseases.values()) == ["V70", "E11", expected, ""]


def test_rows_without_version_are_classified_by_the_column():
    assert read_codes(["I10", "V700"], {"code_type": "primary"}).diseases == ("I10", "V70")
    versions = {"icd_version": [None, "NA", "9"]}
    assert read_codes(["I10", "V700", "V700"], versions).diseases == ("I10", "Z00")


def test_column_per_system_declares_each_row():
    columns = {"diag_icd9": ["V700", "NA", "250"], "diag_icd10": [None, "V700", ""]}
    records = pl.DataFrame({"id": "1", "age": [50, 60, 70], **columns})
    cohort = mm.read_cohort(records, people=PEOPLE)
    assert get_onsets(cohort) == {("1", "Z00"): 50, ("1", "V70"): 60, ("1", "E11"): 70}


@pytest.mark.parametrize(
    ("header", "codes", "expected"),
    [
        ("code", ["250.2", "401.1"], "250.2 401.1"),
        ("diag_icd10", [8.5, 250.2, 25.02, 495.0, 1010.0], "008.5 025.02 1010 250.2 495"),
        ("code", ["401.1", "272.11", "411.4"], "272.11 401.1 411.4"),
        ("phecode", ["401.1", "296.22", "008"], "008 296.22 401.1"),
        ("code", ["401.1", "296.22"], "F32 I10"),
        ("code", ["250.00", "410"], "E11 I21"),
        ("icd9", ["250.2", "401.1"], "E11 I10"),
        ("code", [1, 2, 9, 42], "1 2 42 9"),
        ("code", [1065, 1074, 1111, 1223], "1065 1074 1111 1223"),
        ("code", [44054006.0, 59621000.0], "44054006 59621000"),
        ("code", ["Asthma", "asthma ", "asthma", "gout", "NA"], "asthma gout"),
        ("code", ["G20z.", "G20Z.", "H33..00", "H33..", "E1120"], "E1120 G20Z. G20z. H33.."),
        ("read_2", ["G20", "G20..", "E112"], "E112. G20.."),
    ],
)
def test_column_without_icd10_is_recognised_and_round_trips(header, codes, expected, tmp_path):
    cohort = mm.read_cohort(pl.DataFrame({"id": "1", header: codes, "age": 50}), people=PEOPLE)
    assert cohort.diseases == tuple(expected.split())
    written = mm.write_cohort(cohort, tmp_path / "cohort.tsv")
    assert_frame_equal(mm.read_cohort(written).table(), cohort.table())


@pytest.mark.parametrize("suffix", ["tsv", "csv", "parquet"])
def test_any_codes_round_trip_with_their_names(suffix, tmp_path):
    codes = ["G20", "E11.9", "250.2", "25.02", "death", "130708", "=a, b", "G20z.", "G20Z."]
    names = {"250.2": 'Diabetes [type 2], "adult"', "25.02": "Other", "G20z.": "Hypertension"}
    cohort = read_codes(
        codes,
        code_system="custom",
        names=pl.DataFrame(list(names.items()), ["code", "name"], orient="row"),
    )
    restored = mm.read_cohort(mm.write_cohort(cohort, tmp_path / f"cohort.{suffix}"))
    assert restored.diseases == tuple(sorted(codes))
    assert restored.format_warnings() == []
    actual_names = dict(zip(codes, restored.get_disease_names(codes), strict=True))
    assert actual_names == dict.fromkeys(codes) | names | {"G20": "G20"}
    assert [restored.find_disease(code) for code in codes] == codes


def test_named_diseases_round_trip_beside_icd10_and_covariates(tmp_path):
    table = pl.DataFrame({"Age": [80], "I10": 50, "F32": 40, "frailty": 70, "site": "a"})
    cohort = mm.read_cohort(table, diseases=["frailty"], covariates=["site"])
    written = mm.write_cohort(cohort, tmp_path / "cohort.csv")
    assert written.read_text().startswith("id,Age,site,F32,I10,frailty [disease]\n")
    assert mm.read_cohort(written).diseases == ("F32", "I10", "frailty")


def test_unmapped_codes_are_listed_by_frequency():
    records = pl.DataFrame(
        {
            "id": ["1", "1", "2", "2", *["1"] * 7],
            "code": ["B/2", "B/2", " B/2", "A/1", None, *["I10"] * 6],
            "age": 50,
        }
    )
    cohort = mm.read_cohort(records, people=pl.DataFrame({"id": ["1", "2"], "Age": 80}))
    reason = "there is no ICD-10 code"
    assert cohort.unmapped_codes.rows() == [
        ("B/2", "custom", None, reason, 3, 2),
        ("A/1", "custom", None, reason, 1, 1),
    ]


def test_unmapped_majority_raises_an_error_that_names_the_remedy():
    codes = ["I10", "44054006", "44054006", "59621000", None, "0"]
    message = r"3 of 4.*such as '44054006' and '59621000'.*SNOMED.*`map`.*`code_system=.custom.`"
    with pytest.raises(mm.InputError, match=message):
        read_codes(codes)
    assert read_codes(codes, code_system="snomed").diseases == ("44054006", "59621000", "I10")
    versions = {"vocabulary_id": ["ICD10", "ATC", "ATC", "OPCS4"]}
    assert read_codes(["I10", "C10AA05", "N02B", "K40"], versions).diseases == ("I10",)


@pytest.mark.parametrize(("age", "cause"), [(None, "no date"), (18_000, "age over 130")])
def test_unusable_majority_raises_an_error_unless_censored(age, cause):
    with pytest.raises(mm.InputError, match=rf"20 of 21 .* {cause} \(20\)"):
        read_codes(["I10"] * 21, {"age": [50, *[age] * 20]})
    assert len(read_codes(["I10"] * 21, {"age": [50, *[90] * 20]}).unusable) == 20


def test_damaged_snomed_identifiers_are_not_diseases():
    intact = ["1121000119107", "10939881000119105", "44054006", "12236201000119103"]
    cohort = read_codes([*intact, "1.121E+12", "10939881000119100", "4.4054006E+07"])
    assert cohort.diseases == tuple(sorted(intact))
    assert cohort.unmapped_codes["code"].to_list() == ["1.121E+12", "10939881000119100"]


@pytest.mark.parametrize("identifier", ["44054006", "1121000119107", "10939881000119105", "2363"])
def test_check_digit_accepts_only_the_published_digit(identifier):
    accepted = [d for d in "0123456789" if code_systems._has_check_digit(identifier[:-1] + d)]
    assert accepted == [identifier[-1]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["V43"], ["V43"]),
        (["E11", "V43.5", "E871", "HbA1c"], ["E11", "E87", "V43"]),
        (["F32", "I10", "C10A", "N06AB", "Xanax"], ["F32", "I10"]),
        (["icd10_V43.5"], ["V43"]),
        (["I10", "F32", "250.00", "V58.69", "E8782", "V70"], ["F32", "I10"]),
        (["I10", "F32", "V70 (ICD-9)"], ["F32", "I10"]),
        (["250", "V58", "E878"], ["250", "E878"]),
        (["X250", "X4019", "V58.69"], ["V58.69", "X250", "X4019"]),
        (["G20..", "C10E.", "E1120"], ["C10E.", "E1120", "G20.."]),
    ],
)
def test_wide_column_names_are_classified_as_one_column(names, expected, tmp_path):
    cohort = read_column_names(names)
    assert list(cohort.diseases) == expected
    written = mm.write_cohort(cohort, tmp_path / "cohort.tsv")
    assert_frame_equal(mm.read_cohort(written).table(), cohort.table())


def test_code_system_applies_to_wide_column_names():
    names = ["V43.5", "E1120"]
    assert "Kept the name of 2 columns" in read_column_names(names).format_warnings()[0]
    assert read_column_names(names, code_system="icd10").diseases == ("E11", "V43")
    icd9_names = ["250.00", "X4019", "V70.0", "F32"]
    assert read_column_names(icd9_names, code_system="icd9").diseases == (
        "E11",
        "F32",
        "I10",
        "Z00",
    )
    with pytest.raises(mm.InputError, match="`code_system` must be"):
        read_column_names(names, code_system="icd11")


def test_map_targets_are_not_truncated_to_icd10():
    mapping = pl.DataFrame({"code": ["a", "b"], "disease": ["V58.69", "250.00"]})
    assert read_codes(["a", "b"], map=mapping).diseases == ("250.00", "V58.69")


def test_empty_long_table_is_rejected():
    with pytest.raises(mm.InputError, match="no diagnoses"):
        mm.read_cohort(pl.DataFrame(schema=["id", "code", "age"]), people=PEOPLE)


@pytest.mark.parametrize(
    ("source", "option", "table"),
    [
        ("finngen_endpoints.tsv", "--map", "finngen_map.tsv"),
        ("finngen_codes.tsv", "--people", "finngen_people.tsv"),
        ("finngen_codes.tsv", "--people", "finngen_people_old.tsv"),
    ],
)
def test_finngen_layouts_convert(source, option, table, cli, tmp_path):
    exit_code, _, error = cli(
        "cohort", "convert", CASES / source, option, CASES / table, "--out", "out.tsv"
    )
    assert (exit_code, error) == (0, "")
    table = mm.read_cohort(tmp_path / "out.tsv").table()
    assert table["id", "Age", "Sex", "F32", "I10"].rows() == [
        ("FG1", 62.5, "1", 41.2, None),
        ("FG2", 72.5, "2", None, 55.5),
    ]


def test_finngen_without_version_excludes_icpc2_and_maps_icd9():
    rows = [
        ("PRIM_OUT", "V700", None, "ICD1"),
        ("PRIM_OUT", "L20", None, "ICP0"),
        ("PRIM_OUT", "E878", "9", "ICD0"),
        ("INPAT", "E880A", None, "EX1"),
        ("INPAT", "V580", None, "0"),
        ("INPAT", "4019X", None, "0"),
        ("Inpat. ", "J45", None, "0"),
    ]
    records = pl.DataFrame(rows, ["SOURCE", "CODE1", "ICDVER", "CATEGORY"], orient="row")
    records = records.with_columns(id=1, EVENT_AGE=50, CODE2=None)
    cohort = mm.read_cohort(records, people=PEOPLE)
    assert cohort.diseases == ("I10", "J45", "V70", "Y83")
    assert cohort.unmapped_codes["code"].to_list() == ["E880A", "V580"]


def test_finngen_endpoint_names_are_classified_as_one_column():
    columns = {}
    for name in "I10", "V70", "4019":
        columns |= {name: [1], f"{name}_FU_AGE": [50]}
    assert make_cohort([80], **columns).diseases == ("I10",)


def test_finngen_death_columns_do_not_make_a_wide_table_endpoints():
    assert make_cohort([80], DEATH=[0], DEATH_FU_AGE=[80], I10=[50], F32=[40]).onsets.size == 2


def test_real_hospital_records_lose_no_code(reference):
    path = reference / "real-files/atm/HES_icd10_example.csv.gz"
    records = pl.read_csv(path)
    cohort = mm.read_cohort(path)
    assert set(cohort.diseases) == set(records["diag_icd10"].str.head(3))
    assert cohort.unmapped_codes.is_empty()


def test_real_phecodes_are_retained_as_diseases(reference):
    path = reference / "real-files/atm/HES_age_example.csv.gz"
    records = pl.read_csv(path)
    cohort = mm.read_cohort(path)
    assert set(map(float, cohort.diseases)) == set(records["diag_icd10"])
    assert len(cohort.onsets) == len(records)
