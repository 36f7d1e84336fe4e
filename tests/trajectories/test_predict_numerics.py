"""The array routines of `trajectories predict`, against exact solutions."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.special import expit, ndtr

import multimorb as mm
from multimorb.base.parallel import SerialExecutor
from multimorb.data.mortality import fit_mortality
from multimorb.trajectories._predict.absolute_risk import RiskModel, fill_risks
from multimorb.trajectories._predict.age_curves import compute_yearly_hazards
from multimorb.trajectories._predict.baselines import find_cells, fit_baselines
from multimorb.trajectories._predict.landmarks import Landmark, select_landmarks
from multimorb.trajectories._predict.metrics import OutcomeSample
from multimorb.trajectories.latent.initialisation import build_initial_model

RATES = np.array([0.005, 0.02, 0.06, 0.03])


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.registry(7, n_people=4_000, n_diseases=9, death_log_ratio=0.6).cohort


def compute_person_risks(model, horizon, age, count, posterior):
    risks = np.empty((len(RATES) + 1, 1), np.float32)
    fill_risks(
        risks,
        np.array([0]),
        model,
        horizon,
        age=np.array([age]),
        sex=np.array([1]),
        counts=np.array([count]),
        compute_posterior=lambda _: np.array([posterior], np.float32),
        executor=SerialExecutor(),
    )
    return risks[:, 0]


def solve_multistate_model(rates, mortality, age, horizon, diagnosed):
    """Integrate the chain over all sets of diseases. Return the risks of each, and of death."""
    n_sets = 2 ** len(rates)
    counts = np.bitwise_count(np.arange(n_sets)).astype(int)
    state = np.zeros(n_sets + len(rates) + 1)
    state[diagnosed] = 1
    n_steps = 20
    for step in range(n_steps):
        death = mortality.compute_hazard(age + horizon * (step + 0.5) / n_steps, 1, counts)
        generator = np.zeros((len(state), len(state)))
        generator[:n_sets, -1] = death
        generator[range(n_sets), range(n_sets)] = -death
        for members, disease in np.ndindex(n_sets, len(rates)):
            if not members >> disease & 1:
                generator[members, [members | 1 << disease, n_sets + disease]] += rates[disease]
                generator[members, members] -= rates[disease]
        state = state @ expm(generator * horizon / n_steps)
    return state[n_sets:]


@pytest.mark.parametrize(
    ("age", "horizon", "diagnosed"),
    [(60.0, 1, 0), (72.4, 7.5, 0b1000), (70.7, 20, 0), (85, 0.3, 3)],
)
def test_risks_match_exact_multistate_model(cohort, age, horizon, diagnosed):
    mortality = fit_mortality(cohort)
    model = RiskModel(np.broadcast_to(RATES, (3, 131, 1, 4)), np.ones((1, 4)), mortality)
    actual = compute_person_risks(model, horizon, age, diagnosed.bit_count(), [[1]])
    expected = solve_multistate_model(RATES, mortality, age, horizon, diagnosed)
    np.testing.assert_allclose(actual[expected > 0], expected[expected > 0], rtol=0.025)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(0, 130), st.floats(0.01, 100), st.integers(0, 99))
def test_risks_without_death_average_closed_form_over_posterior(age, horizon, seed):
    rng = np.random.default_rng(seed)
    rates = RATES * rng.uniform(0, 3, (2, 4))
    multipliers = rng.uniform(0, 3, (3, 4))
    posterior = rng.dirichlet(np.ones(6)).reshape(2, 3)
    model = RiskModel(np.broadcast_to(rates, (3, 131, 2, 4)), multipliers, None)
    expected = np.einsum("kq,kqd", posterior, -np.expm1(-horizon * rates[:, None] * multipliers))
    actual = compute_person_risks(model, horizon, age, 2, posterior)
    np.testing.assert_allclose(actual, [*expected, 0], rtol=1e-6)


def test_yearly_hazards_recover_and_extrapolate_weibull_hazards(cohort):
    model = build_initial_model(cohort, cohort.diseases[:3])
    shapes = np.array([[1], [2.5], [5]])
    lower, upper = model.cell_edges
    band_hazards = 0.2 * ((upper / 70) ** shapes - (lower / 70) ** shapes) / (upper - lower)
    person_years = 1e6 * ((lower >= 35) & (upper <= 80))[: model.n_bands]
    model = replace(model, baseline=np.stack([band_hazards] * 3), person_years=person_years)
    ages = np.arange(40, 100)
    expected = 0.2 * shapes / 70 * ((ages + 0.5) / 70) ** (shapes - 1)
    np.testing.assert_allclose(compute_yearly_hazards(model)[1, ages, 0].T, expected, rtol=0.04)


@pytest.mark.parametrize("round_ages", [np.ceil, np.asarray])
def test_weighted_risk_matches_uncensored_risk_with_competing_death(round_ages):
    rng = np.random.default_rng(9)
    onset, death, censoring = round_ages(50 + rng.exponential([[20], [15], [12]], (3, 100_000)))
    exit_age = np.minimum(death, censoring)
    rows = np.flatnonzero(onset <= exit_age)
    ids = pl.int_range(len(onset), eager=True)
    cohort = mm.Cohort.from_cases(ids, exit_age, pl.DataFrame(), {"F32": (rows, onset[rows])})
    landmark = Landmark.from_cohort(replace(cohort, died=death <= censoring), 55, 10)
    case_weights, control_weights = landmark.compute_outcomes(rows, onset[rows])
    expected = np.mean((onset <= np.minimum(death, 65))[np.minimum(onset, death) > 55])
    actual = case_weights.sum() / (case_weights + control_weights).sum()
    assert actual == pytest.approx(expected, abs=0.008)
    assert landmark.weights.sum() == pytest.approx(np.count_nonzero(exit_age > 55))


def test_age_at_censoring_does_not_discriminate(cohort):
    cohort = replace(cohort, died=None)
    cases, controls = Landmark.from_cohort(cohort, 55, 10).compute_outcomes(
        *cohort.get_cases("K08")
    )
    rows = np.arange(len(cohort))
    sample = OutcomeSample(len(rows), rows, 0 * rows, cases, controls, {"exit": cohort.age / 130})
    _, low, high = sample.compute_auc("exit").compute_interval(100)
    assert low < 0.5 < high


def test_landmarks_do_not_depend_on_ages_at_death(cohort):
    earlier_deaths = replace(cohort, age=cohort.age - 3 * cohort.died)
    expected = [landmark.age for landmark in select_landmarks(cohort, 10)]
    assert [landmark.age for landmark in select_landmarks(earlier_deaths, 10)] == expected
    assert len(expected) == 5
    assert select_landmarks(cohort, 30) == []


def test_baselines_are_calibrated_and_count_separates_risks(cohort):
    landmarks = select_landmarks(cohort, 10)
    sex = cohort.covariates["Sex"].cast(int).to_numpy()
    age_sex, disease_count = fit_baselines(cohort, np.ones((3, 9), bool), landmarks)
    for baseline in age_sex, disease_count:
        totals = np.zeros(2)
        for (index, landmark), outcome in zip(enumerate(landmarks), range(5), strict=True):
            cases, controls = landmark.compute_outcomes(*cohort.get_cases(cohort.diseases[outcome]))
            risks = baseline.compute_cell_risks(outcome)[
                index, find_cells(cohort, sex, landmark.age)
            ]
            totals += cases.sum(), (cases + controls) @ risks
        assert totals[0] == pytest.approx(totals[1], rel=0.15)
    death_risks = [
        baseline.compute_cell_risks(9)[2, 101:104] for baseline in (age_sex, disease_count)
    ]
    assert np.ptp(death_risks[0]) == 0
    assert (np.diff(death_risks[1]) > 0).all()
    assert death_risks[1][2] > 1.3 * death_risks[1][0]


def build_sample(is_case, weights, risks, *, n_repeats=1, n_folds=1):
    rows = np.arange(len(is_case)) // n_repeats
    return OutcomeSample(
        rows[-1] + 1, rows, rows % n_folds, weights * is_case, weights * ~is_case, risks
    )


@pytest.mark.parametrize("n_folds", [1, 3])
def test_auc_matches_weighted_pairs_within_folds(n_folds):
    rng = np.random.default_rng(n_folds)
    risks = rng.random(90).round(1)
    sample = build_sample(
        rng.random(90) < risks, rng.uniform(1, 3, 90), {"a": risks}, n_folds=n_folds
    )
    pairs = np.outer(sample.case_weights, sample.control_weights)
    pairs *= sample.folds[:, None] == sample.folds
    concordance = (1 + np.sign(risks[:, None] - risks)) / 2
    assert sample.compute_auc("a").value == pytest.approx(np.average(concordance, weights=pairs))


@pytest.mark.slow
@pytest.mark.parametrize(("case_probability", "n_repeats"), [(0.3, 1), (0.3, 3), (0.06, 3)])
def test_auc_intervals_cover_with_weights_and_repeated_people(case_probability, n_repeats):
    rng = np.random.default_rng(8)
    n_covered = np.zeros(2)
    for _ in range(500):
        is_case = np.repeat(rng.random(300) < case_probability, n_repeats)
        noise = np.repeat(rng.normal(size=(2, 300)), n_repeats, axis=1) + rng.normal(
            size=300
        ).repeat(n_repeats)
        weights = rng.choice([1.0, 3.0], len(is_case))
        risks = dict(zip("ab", expit(is_case + noise), strict=True))
        sample = build_sample(is_case, weights, risks, n_repeats=n_repeats, n_folds=2)
        df = min(sample.count_people()) - 1
        auc = sample.compute_auc("a")
        estimates = ((auc, ndtr(0.5)), (auc - sample.compute_auc("b"), 0))
        for index, (estimate, truth) in enumerate(estimates):
            _, low, high = estimate.compute_interval(df)
            n_covered[index] += low <= truth <= high
    assert ((n_covered >= 0.92 * 500) & (n_covered <= 0.98 * 500)).all()
