"""Inference of categorical columns and of thousands separators in factors and covariates."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multimorb as mm
from tests.support.genotypes import write_bed_fileset
from tests.support.sample_files import DATA_DIRECTORY

CASES = DATA_DIRECTORY / "cases/tables"
ROW_COUNT = 120


def build_table(**columns):
    """Return a frame in which each column repeats its values."""
    repeated = {
        name: [values[row % len(values)] for row in range(ROW_COUNT)]
        for name, values in columns.items()
    }
    return pl.DataFrame({"id": range(ROW_COUNT), **repeated})


def write_columns(directory, separator, **columns):
    table = pl.DataFrame(columns).with_row_index("IID", 1)
    path = directory / "covar.txt"
    table.write_csv(path, separator=separator)
    return path


def list_categorical(table):
    return table.values.select(pl.selectors.string()).columns


@pytest.mark.slow
def test_integer_codes_of_factors_are_categorical_in_the_report(cli):
    cohort = CASES / "young_cluster/wide.csv"
    weights = CASES / "young_cluster/weights.json"
    arguments = ("--weights", weights, "--k", 3, "--out", "y", "--no-report")
    assert cli("trajectories", "run", cohort, *arguments)[0] == 0
    arguments = ("--model", "y", "--factors", CASES / "factor_codes/factors.csv")
    assert cli("trajectories", "risk-factors", cohort, *arguments, "--out", "a")[0] == 0
    effects = pl.read_csv("a/effects.tsv", separator="\t", infer_schema=False)
    assert effects.filter(factor="smoker")["level"].n_unique() == 3
    assert re.search("categorical.*ethnicity and smoker", Path("a/report.html").read_text("utf-8"))

    arguments += ("--continuous", "smoker", "--no-report")
    assert cli("trajectories", "risk-factors", cohort, *arguments, "--out", "b")[0] == 0
    effects = pl.read_csv("b/effects.tsv", separator="\t", infer_schema=False)
    assert effects.filter(factor="smoker")["level"].n_unique() == 1
    assert effects.filter(factor="ethnicity")["level"].n_unique() > 1


def test_only_repeated_integers_of_factors_are_codes():
    table = build_table(
        smoker=[1, 2, 7, 9],
        education=[1.0, 2.0, 3.0, None],
        ethnicity=range(1001, 1021),
        pulse=range(60, 80),
        dose=[0.5, 1.0, 1.5],
    )
    factors = mm.read_factors(table)
    assert list_categorical(factors) == ["smoker", "education", "ethnicity"]
    assert factors.values.row(0) == ("1", "1", "1001", 60, 0.5)
    factors = mm.read_factors(table, continuous=["Smoker"], categorical=["dose"])
    assert list_categorical(factors) == ["education", "ethnicity", "dose"]
    with pytest.raises(mm.InputError, match="smoker cannot be both categorical"):
        mm.read_factors(table, continuous=["smoker"], categorical=["smoker"])


def test_nhanes_codes_are_categorical(reference):
    factors = mm.read_factors(reference / "real-files/nhanes/factors.csv.gz")
    assert list_categorical(factors) == ["smoked100", "education", "ethnicity"]


def test_codes_are_inferred_for_covariates_but_never_for_traits():
    table = build_table(
        assessment_centre=range(11001, 11023),
        p22000=range(1, 41),
        smoker=[1, 2, 7, 9],
        age=range(40, 45),
        height=range(160, 190),
        rs123=[0, 1, 2],
    )
    assert list_categorical(mm.read_phenotypes(table)) == []
    covar = mm.read_phenotypes(table, infer_categorical=True)
    assert list_categorical(covar) == ["assessment_centre", "p22000", "smoker"]
    assert "Read assessment_centre, p22000 and smoker as categorical" in covar.warnings[0]
    covar = mm.read_phenotypes(table, infer_categorical=True, continuous=["smoker"])
    assert list_categorical(covar) == ["assessment_centre", "p22000"]


def test_gwas_command_infers_codes_for_covar_but_not_for_pheno(cli, tmp_path):
    rng = np.random.default_rng(1)
    write_bed_fileset(tmp_path / "g", rng.integers(0, 3, (3, ROW_COUNT)))
    ids = pl.read_csv("g.fam", has_header=False, separator=" ")[:, 1]
    table = build_table(centre=range(11001, 11012), age=range(40, 47), smoker=[1, 2, 7, 9])
    table.with_columns(id=ids, score=rng.integers(0, 5, ROW_COUNT)).write_csv("table.csv")
    exit_code, _, error = cli(
        *("genetics", "gwas", "g", "--pheno", "table.csv", "--traits", "score"),
        *("--covar", "table.csv", "--covariates", "centre,age,smoker", "--continuous", "smoker"),
        *("--out", "out", "--no-report"),
    )
    assert exit_code == 0, error
    assert pl.read_csv("out/covariates.tsv", separator="\t")["n_columns"].to_list() == [10, 1, 1]
    assert pl.read_csv("out/traits.tsv", separator="\t")["model"].to_list() == ["linear"]


def test_income_with_spaces_between_thousands_is_numeric():
    covar = mm.read_phenotypes(CASES / "cov_thousands_spaces.csv", infer_categorical=True)
    assert list_categorical(covar) == ["sex", "centre"]
    assert covar.values["income"].head(2).to_list() == [17_300, 53_040]
    assert covar.values["PC1"].head(2).to_list() == [-0.154, -0.5656]


@given(
    st.lists(st.integers(-(10**7), 10**7), min_size=3, max_size=8, unique=True),
    st.sampled_from([" ", "\u00a0", "\u2009", "\u202f", "'", "\u2019", ",", "."]),
    st.sampled_from([0, 2]),
    st.sampled_from([mm.read_phenotypes, mm.read_factors]),
    st.sampled_from([(), ("income",)]),
)
def test_thousands_separators_change_no_value(
    tmp_path_factory, values, separator, decimals, read, only
):
    notation = str.maketrans({",": separator, ".": "," if separator == "." else "."})
    path = write_columns(
        tmp_path_factory.getbasetemp(),
        ";",
        income=[f"{value:,.{decimals}f}".translate(notation) for value in values],
        pc1=[f"0.{row}5".translate(notation) for row in range(len(values))],
    )
    assert read(path, only=only, missing=[]).values["income"].to_list() == values


@pytest.mark.parametrize(
    ("separator", "values", "expected"),
    [
        ("\t", ["1.234", "2.500", "31.000"], [1.234, 2.5, 31]),
        (",", ["1.234", "2.500", "31.000", "999"], [1.234, 2.5, 31, 999]),
        (";", ["1,234", "2,5", "31,000"], [1.234, 2.5, 31]),
        (",", ["1,234", "2,500,000", "31,000"], [1234, 2_500_000, 31_000]),
        ("\t", ["1.234", "2.500,5", "31.000"], [1234, 2500.5, 31_000]),
    ],
)
def test_ambiguous_number_is_resolved_from_its_column(separator, values, expected, tmp_path):
    path = write_columns(tmp_path, separator, x=values)
    assert mm.read_phenotypes(path).values["x"].to_list() == expected


@pytest.mark.parametrize(
    ("separator", "values"),
    [
        ("\t", ["17,300", "53,040", "950"]),
        (",", ["17,300", "53,040", "1,000"]),
        (";", ["17.300", "53.040", "1.000"]),
        ("\t", ["17.300", "53.040", "950"]),
        ("\t", ["21,345", "21.5", "30.25"]),
    ],
)
def test_unresolved_number_is_rejected(separator, values, tmp_path):
    path = write_columns(tmp_path, separator, income=values)
    with pytest.raises(mm.InputError, match=f"line 2: income is '{values[0]}', and the table does"):
        mm.read_phenotypes(path)


def test_floats_of_a_frame_are_never_grouped():
    table = pl.DataFrame({"id": [1, 2, 3], "x": [1.234, 2.345, 3.456], "y": ["0,5", "1,5", "2,5"]})
    assert mm.read_phenotypes(table).values["x"].to_list() == [1.234, 2.345, 3.456]


@pytest.mark.parametrize(
    ("values", "invalid"),
    [
        (["21.5", "30.1", "25.2", "n.k"], "n.k"),
        (["(0.15)", "(0.56)", "0.25", "(1.5)"], "(0.15)"),
        (["51", "44", "63", "70", "4O"], "4O"),
        ([*map(str, range(12))] * 3 + [f"<{i}" for i in range(14)], "<0"),
        ([f"{i} kg" for i in range(60, 80)], "60 kg"),
        ([f"£{i}00" for i in range(1, 20)], "£100"),
    ],
)
def test_numeric_column_with_invalid_cells_is_rejected(values, invalid):
    table = pl.DataFrame({"x": values}).with_row_index("id")
    with pytest.raises(mm.InputError, match=re.escape(f"x is '{invalid}', which is not a")):
        mm.read_phenotypes(table)
    assert mm.read_phenotypes(table, categorical=["x"]).values["x"].n_unique() == len(set(values))


def test_levels_that_mix_numbers_and_text_are_reported():
    table = build_table(children=["0", "1", "2", "many"])
    (warning,) = mm.read_factors(table).notes
    assert warning.startswith("Read children as categorical, because it has both numbers and text")
    with pytest.raises(mm.InputError, match="children is 'many'"):
        mm.read_factors(table, continuous=["children"])
    factors = mm.read_factors(table, continuous=["children"], missing=["many"])
    assert factors.values["children"].head(4).to_list() == [0, 1, 2, None]


@pytest.mark.parametrize(
    ("missing", "expected"), [([-1], [None, "0", "1"]), (["none"], [-1, 0, 1])]
)
def test_ambiguous_minus_one_is_resolved_by_the_recommended_values(missing, expected):
    table = pl.DataFrame({"id": [1, 2, 3], "change": [-1, 0, 1]})
    with pytest.raises(mm.InputError, match="-1 may be a value") as error:
        mm.read_factors(table)
    assert f"`missing={json.dumps(missing)}`" in str(error.value)
    assert mm.read_factors(table, missing=missing).values["change"].to_list() == expected
