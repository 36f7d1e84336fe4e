"""Parsing of the values in a table of risk factors."""

import polars as pl
import pytest

import multimorb as mm


@pytest.fixture
def factor_path(tmp_path):
    path = tmp_path / "factors.csv"
    path.write_text(
        "My factors\n"
        "\n"
        "EID;Sex;BMI;smoker;drinks;visits;pulse\n"
        "001;f;27,5;Never ;3;1;60\n"
        "002;m;NA;never.;-3;2;999\n"
        "003;f;31,0;Prefer not to answer;0;3+;71\n"
        "004;m;22;CURRENT;7;1;80\n"
    )
    return path


def test_decimal_commas_labels_and_missing_codes_are_normalised(factor_path):
    factors = mm.read_factors(factor_path)
    assert factors.ids.to_list() == ["001", "002", "003", "004"]
    assert factors.values.to_dict(as_series=False) == {
        "BMI": [27.5, None, 31, 22],
        "smoker": ["never", "never", None, "current"],
        "drinks": [3, None, 0, 7],
        "visits": ["1", "2", "3+", "1"],
        "pulse": [60, 999, 71, 80],
    }
    assert "Read -3 as no answer in drinks" in factors.notes[0]


def test_options_override_inferred_types_and_missing_codes(factor_path):
    factors = mm.read_factors(
        factor_path, only=["pulse", "drinks"], categorical=["drinks"], missing=[999]
    )
    assert factors.values.rows() == [(60, "3"), (None, "-3"), (71, "0"), (80, "7")]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*map(str, range(19)), "<0.1"], "row 20: x is '<0.1'"),
        (["-1", "0", "1", "1"] * 5, "may be a value or"),
        ([*map(str, range(19)), "inf"], "not finite"),
    ],
)
def test_ambiguous_value_is_rejected(values, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_factors(pl.DataFrame({"id": range(20), "x": values}))
