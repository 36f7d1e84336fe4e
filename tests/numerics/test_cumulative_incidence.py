"""The Aalen-Johansen estimator with delayed entry."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from multimorb.numerics.cumulative_incidence import FollowUp, select_start_age
from tests.support.tables import read_tsv

PEER_DIRECTORY = Path(__file__).parents[1] / "data/peers/survival"


def estimate_incidence(entry, exit_age, died, onset, ages, weights=None, start_age=0):
    """Return the curve of an `onset` column, which is NaN for non-cases."""
    rows = np.flatnonzero(~np.isnan(onset))
    follow_up = FollowUp.from_ages(entry, exit_age, died, start_age=start_age)
    return follow_up.compute_incidence(rows, onset[rows], np.asarray(ages), weights)


def compute_exact_incidence(entry, exit_age, died, onset, age, weights):
    """Return the estimate at `age` from its definition, for each row of complex `weights`."""
    is_case = ~np.isnan(onset)
    stop = np.where(is_case, onset, exit_age)
    survival = 1
    incidence = np.zeros(len(weights), complex)
    for time in np.unique(stop[stop <= age]):
        is_at_risk = ((entry < time) | (entry == 0)) & (time <= stop)
        if is_at_risk.any():
            at_risk = weights @ is_at_risk
            is_exit = is_at_risk & (stop == time)
            incidence += survival * (weights @ (is_exit & is_case)) / at_risk
            survival *= 1 - weights @ (is_exit & (is_case | died)) / at_risk
    return incidence


@pytest.mark.parametrize("start_age", [0, 30])
@pytest.mark.parametrize("weighted", [0, 1])
def test_estimates_match_survfit(start_age, weighted):
    """The input has ties, onsets at birth, at entry and at death, and entries at event times."""
    people = read_tsv(PEER_DIRECTORY / "competing_risks.tsv").cast(pl.Float64)
    entry, exit_age, died, onset, weights = people.to_numpy().T
    expected = read_tsv(PEER_DIRECTORY / "aalen_johansen.tsv")
    expected = expected.filter(start_age=start_age, weighted=weighted)
    weights = weights if weighted else None
    curve = estimate_incidence(
        entry, exit_age, died > 0, onset, expected["age"], weights, start_age
    )
    for name in ("cumulative_incidence", "se", "at_risk"):
        assert_allclose(getattr(curve, name), expected[name], rtol=1e-9)


def test_complement_without_deaths_matches_kaplan_meier_of_survfit():
    people = read_tsv(PEER_DIRECTORY / "people.tsv").cast(pl.Float64)
    time, event, weights = people["time", "event", "membership"].to_numpy().T
    expected = json.loads((PEER_DIRECTORY / "survival.json").read_text())["kaplan_meier"]
    onset = np.where(event > 0, time, np.nan)
    curve = estimate_incidence(0 * time, time, None, onset, expected["time"], weights)
    assert_allclose(1 - curve.cumulative_incidence, expected["survival"], rtol=1e-9)
    assert_allclose(curve.se, expected["se"], rtol=1e-9)
    assert_allclose(1 - curve.ci_high, expected["ci_low"], rtol=1e-9)
    assert_allclose(1 - curve.ci_low, expected["ci_high"], rtol=1e-9)


@given(seed=st.integers(0, 9999), n_people=st.integers(1, 40))
def test_estimate_and_se_match_definition_and_its_derivatives(seed, n_people):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 6, n_people) * rng.integers(0, 2, n_people) * 1.0
    exit_age = entry + rng.integers(0, 7, n_people)
    onset = rng.integers(0, 14, n_people) * 1.0
    onset[onset > exit_age] = np.nan
    records = (entry, exit_age, rng.random(n_people) < 0.4, onset)
    weights = rng.uniform(0.1, 2, n_people)
    ages = [0, 2.5, 6, 12]
    curve = estimate_incidence(*records, ages, weights)
    for index, age in enumerate(ages):
        # The imaginary parts are complex-step derivatives by each log weight.
        exact = compute_exact_incidence(*records, age, weights + 1e-20j * np.diag(weights))
        assert curve.cumulative_incidence[index] == pytest.approx(exact[0].real, abs=1e-12)
        assert curve.se[index] == pytest.approx(np.linalg.norm(exact.imag) * 1e20, abs=1e-7)
    assert (curve.ci_low <= curve.cumulative_incidence + 1e-12).all()
    assert (curve.cumulative_incidence <= curve.ci_high).all()

    order = rng.permutation(n_people)
    shuffled = estimate_incidence(*(column[order] for column in records), ages, weights[order])
    assert_allclose(shuffled.cumulative_incidence, curve.cumulative_incidence, atol=1e-12)


@given(seed=st.integers(0, 9999), n_people=st.integers(1, 60), start_age=st.sampled_from([0, 3]))
def test_estimator_from_counts_matches_the_pass_over_samples(seed, n_people, start_age):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 6, n_people) * rng.integers(0, 2, n_people) * 1.0
    exit_age = entry + rng.integers(0, 7, n_people)
    follow_up = FollowUp.from_ages(entry, exit_age, rng.random(n_people) < 0.4, start_age=start_age)
    rows = np.flatnonzero(rng.random(n_people) < 0.7)
    arguments = (rows, rng.integers(0, 9, len(rows)) * 1.0, np.arange(start_age, 12.0))
    expected = follow_up.compute_incidence(*arguments)
    actual = follow_up.compute_greenwood_incidence(*arguments)
    for name in ("cumulative_incidence", "se_greenwood", "at_risk", "cumulative_events"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-7)


def test_greenwood_se_equals_robust_se_without_weights_or_delayed_entry():
    rng = np.random.default_rng(1)
    exit_age = rng.integers(1, 9, 200) * 1.0
    onset = np.where(rng.random(200) < 0.3, exit_age, np.nan)
    curve = estimate_incidence(0 * exit_age, exit_age, rng.random(200) < 0.3, onset, [2, 5, 8])
    assert_allclose(curve.se_greenwood, curve.se, rtol=1e-9)


def test_interval_without_cases_is_exact_binomial():
    curve = estimate_incidence(np.zeros(100), np.full(100, 9.0), None, np.full(100, np.nan), [5])
    assert (curve.ci_low[0], curve.ci_high[0]) == (0, pytest.approx(0.0362167, rel=1e-5))


@pytest.mark.parametrize(
    ("start_age", "expected"), [(0, []), (2, [2, 3, 4, 5]), (2.5, [3, 4, 5]), (6, []), (7, [7, 8])]
)
def test_observed_ages_end_where_no_sample_is_at_risk(start_age, expected):
    entry = np.array([2, 4, 7, 1.0])
    exit_age = np.array([4, 5.5, 8, np.nan])
    follow_up = FollowUp.from_ages(entry, exit_age, start_age=start_age)
    assert follow_up.find_observed_ages().tolist() == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (np.zeros(100), 0),
        (np.linspace(31, 65, 100), 40),
        (np.full(100, 41.0), 41),
        (np.repeat([0.0, 50], [2, 98]), 50),
        (np.repeat([0.0, 10], [40, 60]), 0),
    ],
)
def test_default_start_age_has_enough_samples_at_risk(entry, expected):
    assert select_start_age(entry, entry + 20) == expected


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["unweighted", "weighted", "greenwood"])
@pytest.mark.parametrize("frailty_variance", [0, 1])
def test_interval_has_nominal_coverage(variant, frailty_variance):
    """A shared gamma frailty makes onset and death dependent."""
    rng = np.random.default_rng(1)
    ages = np.array([2.0, 5, 8])
    hazard = 0.15 * ages
    survival = 1 / (1 + hazard) if frailty_variance else np.exp(-hazard)
    true_incidence = (1 - survival) / 3
    is_covered = []
    for _ in range(600):
        frailty = rng.exponential(size=800) if frailty_variance else np.ones(800)
        onset = rng.exponential(1 / (0.05 * frailty))
        death = rng.exponential(1 / (0.1 * frailty))
        entry = rng.uniform(-2, 5, 800).clip(0)
        exit_age = np.minimum(death, entry + rng.uniform(2, 10, 800))
        follow_up = FollowUp.from_ages(entry, exit_age, death == exit_age)
        if variant == "greenwood":
            curve = follow_up.compute_greenwood_incidence(np.arange(800), onset, ages)
        else:
            weights = rng.beta(0.5, 2, 800) if variant == "weighted" else None
            curve = follow_up.compute_incidence(np.arange(800), onset, ages, weights)
        is_covered.append((curve.ci_low < true_incidence) & (true_incidence < curve.ci_high))
    assert 0.93 < np.mean(is_covered) < 0.97
