"""Membership-weighted Cox regression with delayed entry, and its score test."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import multimorb as mm
from multimorb.numerics._cox.fit import fit_cox
from multimorb.numerics._cox.null_model import CoxNullModel
from multimorb.numerics._cox.risk_sets import RiskSets


def simulate_survival(seed, n_people=60, decimals=0):
    """Return times, event indicators, membership probabilities and two covariates."""
    rng = np.random.default_rng(seed)
    membership = rng.beta(0.7, 0.7, n_people)
    covariates = rng.normal(size=(n_people, 2))
    membership[:6] = [0, 1] * 3
    onset = rng.exponential(5 * np.exp(-membership - covariates[:, 0] / 2))
    censoring = rng.uniform(1, 9, n_people)
    return np.minimum(onset, censoring).round(decimals), onset < censoring, membership, covariates


def draw_entry(time, seed):
    """Return entry times: a third from the start, and the others often tied with event times."""
    rng = np.random.default_rng(seed)
    entry = np.floor(time * rng.random(len(time)))
    return np.where((entry < time) & (rng.random(len(time)) < 2 / 3), entry, -np.inf)


def compute_efron_statistics(time, event, membership, covariates, entry, beta):
    """Return Efron's log likelihood, information and score residuals, from two rows per person."""
    n_people = len(membership)
    design = np.column_stack([np.repeat([1, 0], n_people), np.tile(covariates, (2, 1))])
    weights = np.append(membership, 1 - membership)
    time = np.tile(time, 2)
    entry = -np.inf if entry is None else np.tile(entry, 2)
    event = np.tile(event, 2) & (weights > 0)
    hazard_ratios = np.exp(design @ beta)
    log_likelihood = weights[event] @ design[event] @ beta
    information = 0
    residuals = np.zeros(design.shape)
    for event_time in np.unique(time[event]):
        is_tied = event & (time == event_time)
        is_at_risk = (entry < event_time) & (event_time <= time)
        n_tied = is_tied.sum()
        mean_weight = weights[is_tied].mean()
        for fraction in np.arange(n_tied) / n_tied:
            risk = weights * hazard_ratios * is_at_risk * (1 - fraction * is_tied)
            centred = design - risk @ design / risk.sum()
            log_likelihood -= mean_weight * np.log(risk.sum())
            information += mean_weight * (centred.T * risk) @ centred / risk.sum()
            martingale = weights * is_tied / n_tied - mean_weight * risk / risk.sum()
            residuals += centred * martingale[:, None]
    return log_likelihood, information, residuals[:n_people] + residuals[n_people:]


@given(
    seed=st.integers(0, 9999),
    decimals=st.sampled_from([0, 1, 9]),
    n_people=st.sampled_from([60, 400]),
    has_entry=st.booleans(),
)
def test_cox_fit_matches_row_by_row_sums(seed, decimals, n_people, has_entry):
    data = simulate_survival(seed, n_people, decimals)
    entry = draw_entry(data[0], seed) if has_entry else None
    fit = mm.numerics.cox(*data, entry=entry)
    beta = np.append(fit.log_hr, fit.covariates)
    log_likelihood, information, residuals = compute_efron_statistics(*data, entry, beta)
    covariance = np.linalg.inv(information)
    assert residuals.sum(axis=0) == pytest.approx(0, abs=1e-7)
    assert fit.log_likelihood == pytest.approx(log_likelihood, rel=1e-5)
    assert fit.se_model == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-5)
    assert fit.se == pytest.approx(np.linalg.norm(residuals @ covariance[0]), rel=1e-5)


@given(seed=st.integers(0, 9999), unit=st.sampled_from([1e-6, 365.25, 1e7]))
def test_cox_fit_is_invariant_to_row_order_units_and_collinear_covariates(seed, unit):
    time, event, membership, covariates = simulate_survival(seed)
    order = np.random.default_rng(seed).permutation(60)
    redundant = np.column_stack([covariates * unit + 5 * unit, covariates.sum(axis=1), np.ones(60)])
    expected = mm.numerics.cox(time, event, membership, covariates)
    actual = mm.numerics.cox(time[order] * unit, event[order], membership[order], redundant[order])
    assert (actual.log_hr, actual.se) == pytest.approx((expected.log_hr, expected.se), rel=1e-5)


@pytest.mark.parametrize("shift", [-75, 75])
def test_delayed_entry_is_exact_when_risks_differ_by_many_orders_of_magnitude(shift):
    # The periods share no risk set, so shifting one period's covariate changes no estimate.
    time, event, membership, covariates = simulate_survival(1, 400, decimals=9)
    entry = 100.0 * (np.arange(400) % 2)
    expected = mm.numerics.cox(time + entry, event, membership, covariates, entry=entry)
    covariates[1::2, 0] += shift
    actual = mm.numerics.cox(time + entry, event, membership, covariates, entry=entry)
    assert abs(shift * actual.covariates[0]) > np.log(1e15)
    assert (actual.log_hr, actual.se, actual.se_model) == pytest.approx(
        (expected.log_hr, expected.se, expected.se_model), rel=1e-6
    )


def test_splitting_follow_up_changes_neither_the_fit_nor_the_score_test():
    time, event, membership, covariates = simulate_survival(2, 200, decimals=1)
    split_rows = np.flatnonzero(time > 2)
    people = np.append(np.arange(200), split_rows)
    split_time = np.append(np.minimum(time, 2), time[split_rows])
    split_event = np.append(event & (time <= 2), event[split_rows])
    entry = np.append(np.full(200, -np.inf), np.full(len(split_rows), 2.0))
    results = []
    for arguments in [(time, event), (split_time, split_event, entry)]:
        order, risk_sets = RiskSets.from_times(*arguments)
        rows = people[order]
        design = covariates.T.take(rows, axis=1)
        fit = fit_cox(risk_sets, membership[rows], design, people=rows)
        p = CoxNullModel.from_risk_sets(risk_sets, design).compute_score_test_p(membership[rows])
        results.append((fit.log_hr, fit.se, fit.se_model, p))
    assert results[1] == pytest.approx(results[0], rel=1e-4)


@pytest.mark.parametrize("n_member_cases", [0, 1, 7, 10, 20])
def test_score_test_matches_the_binomial_mid_p_value(n_member_cases):
    # 20 cases in one risk set of 100 people, of whom a fifth are members.
    event = np.arange(100) < 20
    membership = np.zeros(100)
    membership[:n_member_cases] = 1
    membership[20 : 40 - n_member_cases] = 1
    risk_sets = RiskSets(np.ones(100), event, entry=np.zeros(100))
    model = CoxNullModel.from_risk_sets(risk_sets, np.empty((0, 100)))
    model = replace(model, expected_events=np.full(100, 0.2))
    counts = stats.binom(20, 0.2)
    tail = min(counts.cdf(n_member_cases - 1), counts.sf(n_member_cases))
    expected = 2 * tail + counts.pmf(n_member_cases)
    assert model.compute_score_test_p(membership) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [([0, 2, 0, 0], "row 1 has 2 and 2"), ([0, 0, np.nan, 0], "row 2"), ([0, 0], "shape of")],
)
def test_cox_rejects_invalid_entry(entry, message):
    with pytest.raises(mm.InputError, match=message):
        mm.numerics.cox([1, 2, 3, 4], [1, 1, 0, 1], [0, 1, 0, 1], entry=entry)


def test_times_one_ulp_apart_are_sorted():
    time = np.array([np.nextafter(1, 2), 1, 1, np.nextafter(1, 2)])
    _, risk_sets = RiskSets.from_times(time, np.array([True, False, True, False]))
    assert risk_sets.event.tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("event", "membership", "message"),
    [
        ([0, 0, 0, 0], [0, 1, 0, 1], "no event"),
        ([1, 1, 0, 0], [0.3] * 4, "same membership"),
        ([1, 1, 0, 0], [1, 1, 0, 0], "zero or infinite"),
        ([1, 2, 0, 0], [1, 1, 0, 0], "Row 1"),
        ([1, 1, 0], [1, 1, 0, 0], "one row for each"),
    ],
)
def test_cox_rejects_invalid_or_degenerate_data(event, membership, message):
    with pytest.raises(mm.InputError, match=message):
        mm.numerics.cox([1, 2, 3, 4], event, membership)
