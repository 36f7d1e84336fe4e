"""The likelihood of the latent class model, against a slow exact implementation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import logit, logsumexp, softmax
from scipy.stats import norm

import multimorb as mm
from multimorb.data.latent_model import FRAILTY_NODES, FRAILTY_WEIGHTS, BirthTrend, LatentClassModel
from multimorb.data.washout import Washout
from multimorb.trajectories.latent import cells, likelihood
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.initialisation import build_initial_model
from multimorb.trajectories.latent.records import OnsetRecords
from tests.support.latent_designs import build_cohort

DISEASES = ("E11", "F32", "I10", "J45")
WASHOUT = 4.0
N_PEOPLE = 40


@pytest.fixture(scope="module")
def cohort():
    """People from birth and with late entry, in whole years, with every boundary case."""
    rng = np.random.default_rng(1)
    entry_age = rng.integers(1, 70, N_PEOPLE) * (rng.random(N_PEOPLE) < 0.6) * 1.0
    age = entry_age + rng.integers(0, 50, N_PEOPLE)
    onsets = entry_age[:, None] + rng.integers(0, 45, (N_PEOPLE, len(DISEASES)))
    nan = np.nan
    boundary_cases = [  # Entry, exit and four onsets.
        (0, 0, 0, nan, nan, nan),
        (0, 20, 0, 20, 1, nan),
        (0, 108, 104, 108, 60, 61),
        (30, 31, 30, 30.5, 12, nan),
        (30, 30, 30, nan, nan, nan),
        (40, 44, 44, nan, nan, nan),
        (40, 70, 44, 44.1, 70, 25),
        (50, 45, 20, nan, nan, nan),
        (0, nan, nan, nan, nan, nan),
    ]
    entry_age[:9], age[:9], *first_onsets = np.transpose(boundary_cases)
    onsets[:9] = np.transpose(first_onsets)
    birth_year = np.where(np.arange(N_PEOPLE) % 7, rng.integers(1920, 1990, N_PEOPLE), nan)
    sex = [(None, "1", "2")[row % 3] for row in range(N_PEOPLE)]
    fields = {"entry_age": entry_age, "birth_year": birth_year, "fixed_washout": Washout(WASHOUT)}
    return build_cohort(onsets, age, sex, DISEASES, **fields)


@pytest.fixture(scope="module")
def model(cohort):
    rng = np.random.default_rng(2)
    baseline = rng.uniform(0.002, 0.02, (3, len(DISEASES), 7))
    baseline[..., 4:] *= 40
    slopes = dict(zip(DISEASES, [0.02, -0.01, 0.0, 0.03], strict=True))
    return LatentClassModel(
        targets=("F32",),
        diseases=DISEASES,
        age_cuts=np.array([1.0, 20, 60]),
        entry_cuts=np.array([30.0, 50]),
        proportions=np.array([0.5, 0.3, 0.2]),
        baseline=baseline,
        ratios=rng.lognormal(0, 0.7, (3, len(DISEASES), 7)),
        loadings=np.array([0.6, 0.9, 0.0, -0.2]),
        washout_profile=np.array([0.1, 0.8, 1.0]),
        washout=WASHOUT,
        age_range=(0, 130),
        entry_range=(0, 130),
        checksum=cohort.compute_checksum(),
        birth_trend=BirthTrend(slopes, np.array([1940.3, 1955, 1970]), rng.uniform(1945, 1965, 7)),
    )


def compute_exact_log_joint(cohort, model, diseases=DISEASES):
    """Return log P(records, class, node), by integrating each person's hazard of each disease."""
    onsets = cohort.table(model.diseases).select(model.diseases).to_numpy()
    lower = np.append(0, model.age_cuts)
    upper = np.append(model.age_cuts, np.inf)
    trend = model.birth_trend
    log_joint = np.tile(np.log(np.outer(model.proportions, FRAILTY_WEIGHTS)), (len(cohort), 1, 1))
    for row in np.flatnonzero(cohort.age >= cohort.entry_age):
        sex = int(cohort.covariates["Sex"][int(row)] or 0)
        entry = cohort.entry_age[row]
        start = entry + WASHOUT if entry else 0
        birth = np.nan_to_num(cohort.birth_year[row], nan=trend.group_years[1])
        birth = trend.group_years[np.abs(trend.group_years - birth).argmin()]
        for disease in diseases:
            index = model.diseases.index(disease)
            hazards = model.baseline[sex, index] * model.ratios[:, index]
            hazards = hazards * np.exp(trend.slopes[disease] * (birth - trend.cell_years))
            hazards = hazards[:, None] * np.exp(model.loadings[index] * FRAILTY_NODES)[:, None]
            onset = onsets[row, index]
            if entry:
                hazard = hazards[..., len(lower) + np.sum(entry > model.entry_cuts)]
                if onset <= start:
                    log_joint[row] += np.log(-np.expm1(-hazard))
                    continue
                fraction = np.interp(cohort.age[row] - entry, [0, 2, 4], model.washout_profile)
                log_joint[row] -= fraction * hazard
            stop = cohort.age[row] if np.isnan(onset) else max(onset, 0.5)
            years = np.minimum(stop, upper) - np.maximum(start, lower)
            log_joint[row] -= hazards[..., : len(lower)] @ np.maximum(years, 0)
            if not np.isnan(onset):
                log_joint[row] += np.log(hazards[..., np.sum(onset > model.age_cuts)])
    return log_joint


def compute_derivative(cohort, build_model):
    """Return the derivative at 0 of the exact log likelihood of `build_model(step)`."""
    values = [compute_exact_log_joint(cohort, build_model(step)) for step in (-1e-5, 1e-5)]
    return np.diff(logsumexp(values, axis=(2, 3)).sum(axis=1)).item() / 2e-5


def test_likelihood_and_posterior_match_exact_implementation(cohort, model):
    log_joint = compute_exact_log_joint(cohort, model)
    records = OnsetRecords.from_cohort(cohort, model)
    actual = likelihood.compute_log_likelihoods(records, model)
    np.testing.assert_allclose(actual, logsumexp(log_joint, axis=(1, 2)), atol=2e-5)
    posterior = LatentAssigner.from_cohort(cohort, model).compute_posterior()
    np.testing.assert_allclose(posterior, softmax(log_joint, axis=(1, 2)), atol=1e-5)


def test_likelihood_is_a_sum_over_diseases(cohort, model):
    records = OnsetRecords.from_cohort(cohort, model)
    tables = likelihood.build_tables(model)
    total = tables.log_prior
    for disease_tables in likelihood.iter_disease_tables(tables):
        total = total + next(likelihood.iter_log_joint(records, disease_tables))[2]
    np.testing.assert_allclose(total, compute_exact_log_joint(cohort, model), rtol=2e-5, atol=1e-4)


@pytest.mark.parametrize("cell", range(7))
def test_statistics_give_the_gradient_in_the_hazards(cohort, model, cell):
    statistics = likelihood.compute_statistics(OnsetRecords.from_cohort(cohort, model), model)
    residuals = statistics.events - statistics.exposure * model.baseline[:, None] * model.ratios
    direction = np.zeros(model.ratios.shape)
    direction[..., cell] = np.random.default_rng(cell).normal(size=direction.shape[:2])
    expected = compute_derivative(
        cohort, lambda step: replace(model, ratios=model.ratios * np.exp(step * direction))
    )
    assert np.sum(residuals * direction) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("index", range(len(DISEASES)))
def test_statistics_give_the_gradient_in_loadings_and_slopes(cohort, model, index):
    def change_slope(step):
        slopes = dict(model.birth_trend.slopes)
        slopes[DISEASES[index]] += step
        return replace(model, birth_trend=replace(model.birth_trend, slopes=slopes))

    statistics = likelihood.compute_statistics(OnsetRecords.from_cohort(cohort, model), model)
    expected = compute_derivative(
        cohort, lambda step: replace(model, loadings=model.loadings + step * np.eye(4)[index])
    )
    actual = statistics.event_frailty - statistics.hazard_moments[1]
    assert actual[index] == pytest.approx(expected, abs=1e-3)
    expected = compute_derivative(cohort, change_slope)
    assert statistics.trend_scores[0, index] == pytest.approx(expected, abs=1e-2)


def test_statistics_of_disjoint_groups_add(cohort, model):
    records = OnsetRecords.from_cohort(cohort, model)
    expected = likelihood.compute_statistics(records, model)
    actual = likelihood.compute_statistics(records.get_slice(0, 15), model)
    actual += likelihood.compute_statistics(records.take_rows(np.arange(39, 14, -1)), model)
    for name in ("log_likelihood", "class_sizes", "events", "exposure", "hazard_moments"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6)


def test_trimmed_cells_have_the_same_statistics():
    cohort = mm.simulate.registry(n_people=300, n_diseases=9).cohort
    model = build_initial_model(cohort, cohort.diseases)
    trimmed = cells.trim_cells(model, cohort)
    assert trimmed.n_cells < 0.6 * model.n_cells
    expected = likelihood.compute_statistics(OnsetRecords.from_cohort(cohort, model), model)
    actual = likelihood.compute_statistics(OnsetRecords.from_cohort(cohort, trimmed), trimmed)
    actual = cells.expand_statistics(actual, trimmed)
    np.testing.assert_allclose(actual.events, expected.events, atol=1e-4)
    np.testing.assert_allclose(actual.exposure, expected.exposure, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("loading", "n_events"), [(0.7, 0), (0.7, 12), (1.0, 3), (1.0, 10)])
def test_quadrature_matches_integral_over_normal_frailty(loading, n_events):
    def compute_likelihood(z):
        return np.exp(n_events * loading * z - 2 * np.exp(loading * z))

    expected = quad(lambda z: norm.pdf(z) * compute_likelihood(z), -9, 9)[0]
    assert FRAILTY_WEIGHTS @ compute_likelihood(FRAILTY_NODES) == pytest.approx(expected, rel=0.01)


def test_members_are_the_marginal_posterior(cohort, model):
    assigner = LatentAssigner.from_cohort(cohort, model)
    posterior = softmax(compute_exact_log_joint(cohort, model), axis=(1, 2))
    has_age = ~np.isnan(cohort.age)
    expected = np.where(has_age, posterior.sum(axis=2).T, np.nan)
    members = assigner.members
    np.testing.assert_allclose(members.p, expected, atol=1e-5)
    np.testing.assert_allclose(members.log_odds, logit(expected), atol=1e-4)
    assert members.cluster.tolist() == np.where(has_age, expected.argmax(axis=0) + 1, 0).tolist()
    frailty = np.where(has_age, posterior.sum(axis=1) @ FRAILTY_NODES, np.nan)
    np.testing.assert_allclose(assigner.frailty, frailty, atol=1e-4)
    assert members.p[:, 7] == pytest.approx(model.proportions, abs=1e-6)  # Left before entry.
    assert assigner.find_unassigned()["age missing"].tolist() == (~has_age).tolist()
    assert assigner.warnings == ("Could not assign 1 of the people to a class: age missing.",)
    is_confident = np.nan_to_num(expected).max(axis=0) >= 0.7
    assert assigner.is_low_confidence(members.p).tolist() == (~is_confident).tolist()


def test_log_odds_stay_exact_when_a_probability_rounds_to_one(cohort, model):
    model = replace(model, ratios=model.ratios * np.array([1, 1e4, 1e5])[:, None, None])
    log_weights = logsumexp(compute_exact_log_joint(cohort, model)[2], axis=1)
    members = LatentAssigner.from_cohort(cohort, model).members
    assert members.p[0, 2] == 1
    expected = log_weights[0] - logsumexp(log_weights[1:])
    assert members.log_odds[0, 2] == pytest.approx(expected, rel=1e-3)


def test_omitted_and_absent_diseases_are_marginalised(cohort, model):
    log_joint = compute_exact_log_joint(cohort, model, DISEASES[:3])
    expected = softmax(log_joint, axis=(1, 2)).sum(axis=2).T[:, 9:]
    omitted = LatentAssigner.from_cohort(cohort, model).compute_members_without(["j45"])
    np.testing.assert_allclose(omitted.p[:, 9:], expected, atol=1e-5)

    renamed = replace(cohort, diseases=(*DISEASES[:3], "K50"))
    model = replace(model, checksum=renamed.compute_checksum())
    with pytest.raises(mm.InputError, match=r"no column for 1 disease .* J45.*`allow_missing"):
        LatentAssigner.from_cohort(renamed, model)
    assigner = LatentAssigner.from_cohort(renamed, model, allow_missing=True)
    np.testing.assert_allclose(assigner.members.p[:, 9:], expected, atol=1e-5)
    assert assigner.diseases == list(DISEASES[:3])
    assert "treated as unobserved" in assigner.warnings[0]
    with pytest.raises(mm.InputError, match="no column for 4 diseases"):
        LatentAssigner.from_cohort(
            replace(cohort, diseases=tuple("ABCD")), model, allow_missing=True
        )
