"""Formatting of tables for reports and the terminal."""

import polars as pl

from multimorb.base.result import ColumnFormat
from multimorb.report.tables import format_columns


def format_to_dict(columns, **formats):
    return {
        column.heading: column.cells for column in format_columns(pl.DataFrame(columns), formats)
    }


def test_confidence_limits_are_joined_and_rounded_with_the_estimate():
    columns = {"beta": [-0.446, 0.5], "ci_low": [-0.562, None], "ci_high": [-0.33, None]}
    expected = {"Effect": ["-0.45", "0.500"], "95% CI": ["-0.56 to -0.33", ""]}
    assert format_to_dict(columns) == expected


def test_column_name_determines_default_heading_and_format():
    columns = {"n_loci": [1200], "egger_p": [2.5e-8], "pp_h4": [0.98765], "is_weak": [True]}
    expected = {"Loci": ["1,200"], "Egger p": ["2.5e-08"], "Pp h4": ["0.988"], "Is weak": ["yes"]}
    assert format_to_dict(columns) == expected


def test_declared_format_overrides_only_the_fields_that_it_sets():
    actual = format_to_dict(
        {"i2": [0.256], "eaf": [0.256]},
        i2=ColumnFormat("Heterogeneity"),
        eaf=ColumnFormat(number_format=".1%"),
    )
    assert actual == {"Heterogeneity": ["26%"], "EAF": ["25.6%"]}


def test_empty_columns_are_omitted_and_note_is_last():
    assert list(format_to_dict({"note": ["weak"], "se": [None], "snp": ["rs1"]})) == [
        "Variant",
        "Note",
    ]
