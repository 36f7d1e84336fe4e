"""Reading TwoSampleMR's harmonised table as an effects table."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import multimorb as mm
from tests.support.sumstats import SUMSTATS_DIRECTORY

HARMONISED_PATH = SUMSTATS_DIRECTORY / "formats" / "twosamplemr_harmonised.csv"


@pytest.fixture
def rows():
    table = pl.read_csv(HARMONISED_PATH, infer_schema_length=0)
    return table.cast({"beta.exposure": float, "beta.outcome": float})


def rename_trait(rows, role, name):
    return rows.with_columns(pl.lit(name).alias(role), pl.lit(name).alias(f"id.{role}"))


def test_rows_with_false_mr_keep_are_excluded_with_their_reason(rows):
    effects = mm.read_effects(HARMONISED_PATH)
    expected_beta = rows.filter(mr_keep="TRUE").select("beta.exposure", "beta.outcome")
    assert effects.traits == ("Invented trait, adjusted", "Invented outcome")
    assert_array_equal(effects.beta, expected_beta)
    assert effects.n[0].tolist() == [54820, 30000]
    assert list(effects.dropped.values()) == ["mr_keep is not TRUE: its strand is ambiguous"]
    with pytest.warns(mm.DataWarning, match="Excluded 1 variant"):
        assert mm.mr.estimate(effects).get_main_table()["n_variants"][0] == 11


def test_multiple_outcomes_are_aligned_to_one_allele(rows):
    flipped_rows = rename_trait(rows, "outcome", "Second").with_columns(-pl.col("^beta.*$"))
    effects = mm.read_effects(pl.concat([rows, flipped_rows[1:].reverse()]))
    assert effects.traits[1:] == ("Invented outcome", "Second")
    assert np.isnan(effects.beta[0, 2])
    assert_array_equal(effects.beta[1:, 2], effects.beta[1:, 1])


def test_two_studies_of_one_outcome_are_separate_traits(rows):
    second_study = rows.with_columns(pl.lit("b").alias("id.outcome"))
    traits = mm.read_effects(pl.concat([rows, second_study])).traits
    assert traits[1:] == ("Invented outcome (epR7T2)", "Invented outcome (b)")


def test_multiple_exposures_require_exposure(rows):
    table = pl.concat([rows, rename_trait(rows[:3], "exposure", "LDL")])
    with pytest.raises(mm.InputError, match=r"several exposures.*`exposure`"):
        mm.read_effects(table)
    assert len(mm.read_effects(table, exposure="ldl")) == 3


def add_inconsistent_outcome(rows):
    doubled_rows = rename_trait(rows, "outcome", "B").with_columns(pl.col("beta.exposure") * 2)
    return pl.concat([rows, doubled_rows])


@pytest.mark.parametrize(
    ("corrupt_rows", "message"),
    [
        (lambda rows: pl.concat([rows, rows[:1]]), "row 13: The variant rs990000101 is repeated"),
        (
            lambda rows: rows.with_columns(pl.lit("N").alias("effect_allele.outcome")),
            "harmonise_data",
        ),
        (
            lambda rows: rows.with_columns(mr_keep=pl.lit("FALSE")),
            r"no variants left \(11: mr_keep",
        ),
        (lambda rows: rows.with_columns(mr_keep=pl.lit("maybe")), "must be TRUE or FALSE"),
        (add_inconsistent_outcome, "exposure effect of rs990000101 differs"),
    ],
)
def test_invalid_table_raises(rows, corrupt_rows, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_effects(corrupt_rows(rows))
