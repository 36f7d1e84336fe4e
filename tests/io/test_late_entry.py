"""Late entry is inferred when records begin abruptly, and not when they begin at birth."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from tests.support.sample_files import DATA_DIRECTORY

N_PEOPLE = 3_000


@cache
def simulate(**design):
    return mm.simulate.registry(1, **{"n_people": N_PEOPLE, "n_diseases": 15} | design).cohort


def build_table(*omitted_columns, **design):
    return simulate(**design).table().drop("entry_age", "died", *omitted_columns)


def select_onsets(is_recorded):
    """Return records from birth, where `is_recorded(age, calendar_year, uniform_draw)` holds."""
    table = build_table(records_from=None)
    diseases = simulate().diseases
    ages = table[diseases].to_numpy()
    years = table["birth_year"].to_numpy()[:, None] + ages
    ages[~is_recorded(ages, years, np.random.default_rng(0).random(ages.shape))] = np.nan
    return table.with_columns(pl.DataFrame(ages, diseases, nan_to_null=True))


@pytest.mark.parametrize(
    "design",
    [{}, {"records_from": 1985}, {"capture": 0, "contact_delay": 0}, {"n_people": 150}],
    ids=str,
)
def test_calendar_start_is_inferred_from_years_of_birth(design):
    cohort = mm.read_cohort(build_table(**design))
    basis = f"Records were inferred to begin in {design.get('records_from', 1997)}"
    assert cohort.entry_basis == basis
    assert cohort.notes[0].startswith(basis)
    assert np.abs(cohort.entry_age - simulate(**design).entry_age).max() <= 0.51


def test_start_within_a_year_is_inferred_from_dates():
    rng = np.random.default_rng(0)
    birth = np.datetime64("1940-01-01") + rng.integers(11_000, size=N_PEOPLE)
    dates = np.datetime64("2003-04-01") + rng.integers(6_000, size=N_PEOPLE)
    cohort = mm.read_cohort(pl.DataFrame({"dob": birth, "I10": dates}), end_date="2020-01-01")
    assert cohort.entry_basis == "Records were inferred to begin in 2003-04"


def test_length_of_records_is_inferred_from_ages_alone():
    cohort = mm.read_cohort(build_table("birth_year"))
    truth = simulate()
    assert cohort.entry_basis == "Records were inferred to cover the last 25 years of follow-up"
    assert np.abs(cohort.entry_age - truth.entry_age)[~truth.died].max() <= 0.011


def test_stray_early_onsets_do_not_move_the_start():
    table = select_onsets(lambda _, year, draw: (year >= 1996.0) | (draw < 0.04))
    assert mm.read_cohort(table).entry_basis == "Records were inferred to begin in 1997"


def test_entry_follows_a_period_of_rising_coverage():
    cohort = mm.read_cohort(select_onsets(lambda _, year, draw: draw < (year - 1990) / 10))
    assert 1996 <= np.median(cohort.birth_year + 0.5 + cohort.entry_age) <= 2001


def test_common_adult_entry_age_is_inferred():
    cohort = mm.read_cohort(select_onsets(lambda age, *_: age > 40))
    np.testing.assert_array_equal(cohort.entry_age, np.minimum(cohort.age, 40))


@pytest.mark.parametrize("omitted_columns", [(), ("birth_year",)])
def test_records_from_birth_have_no_entry(omitted_columns):
    assert mm.read_cohort(build_table(*omitted_columns, records_from=None)).entry_age is None


def test_partly_recalled_early_onsets_are_not_a_late_entry():
    table = select_onsets(lambda _, year, draw: (year >= 1997) | (draw < 0.5))
    assert mm.read_cohort(table).entry_age is None


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**5),
    shape=st.floats(3, 15),
    n_people=st.sampled_from([10, 100, 3_000]),
    has_birth_year=st.booleans(),
)
def test_smoothly_rising_onsets_are_not_a_late_entry(seed, shape, n_people, has_birth_year):
    rng = np.random.default_rng(seed)
    age = rng.uniform(60, 90, n_people)
    onsets = 80 * rng.weibull(shape, (n_people, 5))
    onsets[onsets > age[:, None]] = np.nan
    table = pl.DataFrame(onsets, [f"I2{d}" for d in range(5)], nan_to_null=True)
    table = table.with_columns(Age=age, birth_year=(2022 - age).astype(int))
    assert mm.read_cohort(table if has_birth_year else table.drop("birth_year")).entry_age is None


def test_released_cohort_has_no_entry():
    assert mm.read_cohort(DATA_DIRECTORY / "released/stored/north.tsv.gz").entry_age is None


@pytest.mark.parametrize(
    "name", ["real-files/nhanes/cohort.csv.gz", "trajectories/demo_dataset.csv"]
)
def test_real_cohorts_from_birth_have_no_entry(reference, name):
    assert mm.read_cohort(reference / name).entry_age is None


def test_inference_is_independent_of_row_and_column_order():
    table = build_table()
    shuffled = table.sample(fraction=1, shuffle=True, seed=1).select(reversed(table.columns))
    assert (
        mm.read_cohort(shuffled).table().sort("id").equals(mm.read_cohort(table).table().sort("id"))
    )


@pytest.mark.parametrize("records_start", [None, "birth", 1990])
def test_converted_table_keeps_the_decision(records_start, tmp_path):
    cohort = mm.read_cohort(build_table(), records_start=records_start)
    restored = mm.read_cohort(mm.write_cohort(cohort, tmp_path / "cohort.tsv"))
    assert restored.has_late_entry == (records_start != "birth")
    np.testing.assert_array_equal(restored.risk_start, cohort.risk_start)
