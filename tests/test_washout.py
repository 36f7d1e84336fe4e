"""Estimation of the washout after a late entry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multimorb.data.washout import Washout, WashoutFit, format_washout_warnings
from tests.support.late_entry import WASHOUT_DESIGNS, simulate_late_entry


@pytest.mark.parametrize("design", WASHOUT_DESIGNS)
def test_washout_covers_the_excess_of_first_diagnoses(design):
    options, (shortest, longest) = WASHOUT_DESIGNS[design]
    washout = WashoutFit.from_records(*simulate_late_entry(1, **options)).washout
    assert shortest <= washout.years <= longest


def test_trend_matches_the_counts_after_the_washout():
    fit = WashoutFit.from_records(*simulate_late_entry(1))
    ratios = fit.n_onsets / fit.expected
    assert ratios[0] > 5
    assert ratios[8:].mean() == pytest.approx(1, abs=0.03)


def test_washout_is_capped_with_a_warning_if_follow_up_is_too_short():
    entry_age, exit_age, rows, onsets = simulate_late_entry(1, years=3)
    washout = WashoutFit.from_records(entry_age, exit_age, rows, onsets).washout
    assert washout == Washout(2, is_estimated=True, is_capped=True)
    (warning,) = format_washout_warnings(washout, entry_age, exit_age)
    assert "still in excess" in warning


@pytest.mark.parametrize(("years", "n_warnings"), [(0, 0), (7, 0), (8, 1), (30, 1)])
def test_fixed_washout_warns_if_little_follow_up_remains(years, n_warnings):
    warnings = format_washout_warnings(Washout(years), np.array([40, 0.0]), np.array([50, 80.0]))
    assert len(warnings) == n_warnings


@settings(max_examples=20)
@given(seed=st.integers(0, 9999), n_people=st.integers(1, 30), scale=st.sampled_from([0.01, 1, 30]))
def test_any_records_give_a_washout_that_leaves_follow_up_in_any_row_order(seed, n_people, scale):
    rng = np.random.default_rng(seed)
    entry_age = rng.uniform(-20, 70, n_people).clip(0)
    exit_age = entry_age + scale * rng.choice([0, 0.5, 1, 2, np.nan], n_people)
    rows = rng.integers(n_people, size=rng.integers(60))
    onsets = entry_age[rows] + scale * rng.exponential(0.3, len(rows))
    washout = WashoutFit.from_records(entry_age, exit_age, rows, onsets).washout
    durations = np.nan_to_num(exit_age - entry_age)[entry_age > 0]
    assert (durations - washout.years).clip(0).sum() >= durations.sum() / 4

    order = rng.permutation(n_people)
    shuffled = (entry_age[order], exit_age[order], np.argsort(order)[rows], onsets)
    assert WashoutFit.from_records(*shuffled).washout == washout
