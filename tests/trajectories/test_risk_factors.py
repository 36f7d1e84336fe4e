"""`trajectories risk-factors`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import approx_fprime, minimize
from scipy.special import softmax

import multimorb as mm
from multimorb.data.covariates import EncodedVariable
from multimorb.data.latent_model import FRAILTY_NODES, FRAILTY_WEIGHTS
from multimorb.trajectories._risk_factors.class_regression import ClassRegression
from multimorb.trajectories._risk_factors.imputation import Imputer
from multimorb.trajectories._risk_factors.regressions import fit_ols_terms
from tests.support.class_factors import fit_registry_model, simulate_null_factors
from tests.support.cohorts import draw_random_weights
from tests.support.sumstats import call_without_warnings, capture_warnings


def simulate_cohort(n_people, site=0):
    return mm.simulate.cohort(3, n_people=n_people, n_diseases=12, site=site).cohort


def fit_effects(cohort, **options):
    result = call_without_warnings(mm.trajectories.risk_factors, cohort, **options)
    return result.tables()["effects"]


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(1500)


@pytest.fixture(scope="module")
def model(cohort):
    weights = draw_random_weights(cohort)
    return call_without_warnings(mm.trajectories.run, cohort, weights=weights, k=4, starts=10).model


def test_ols_matches_closed_form_estimates_and_variances():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(5000, 4))
    responses = rng.standard_t(5, (2, 5000))
    inverse_gram = np.linalg.inv(design.T @ design)
    beta, *_ = np.linalg.lstsq(design, responses.T)
    squared_residuals = (responses.T - design @ beta) ** 2
    leverage = np.einsum("ij,jk,ik->i", design, inverse_gram, design)
    hc2_variance = (inverse_gram @ design.T) ** 2 / (1 - leverage) @ squared_residuals
    classical_variance = np.outer(np.diag(inverse_gram), squared_residuals.sum(axis=0) / 4996)

    robust = fit_ols_terms(design.T, responses, 2, robust=True)
    assert robust.beta == pytest.approx(beta[2:])
    assert robust.variance == pytest.approx(hc2_variance[2:])
    classical = fit_ols_terms(design.T, responses, 2, robust=False)
    assert classical.variance == pytest.approx(classical_variance[2:])
    collinear = fit_ols_terms(np.vstack([design.T, design[:, 3]]), responses, 3, robust=True)
    expected = np.vstack([beta[2], np.full((2, 2), np.nan)])
    assert collinear.beta == pytest.approx(expected, nan_ok=True)


def test_paper_single_factor_model_is_linear_in_factor_age_and_sex(cohort, model):
    factors = mm.simulate.factors(cohort)
    bmi = factors.values["bmi"].to_numpy()
    is_observed = ~np.isnan(bmi)
    is_male = cohort.covariates["Sex"] == "2"
    design = np.column_stack([bmi, cohort.age, is_male, np.ones(len(cohort))])
    log_odds = call_without_warnings(mm.trajectories.assign, cohort, model=model).members.log_odds
    expected, *_ = np.linalg.lstsq(design[is_observed], log_odds.T[is_observed])

    effects = fit_effects(cohort, model=model, factors=factors, paper=True, people="all")
    actual = effects.filter(model="single", factor="bmi")
    assert actual["beta_per_unit"].to_numpy() == pytest.approx(expected[0])
    assert set(actual["n_people"]) == {is_observed.sum()}


def test_knn_imputation_is_mean_of_five_nearest_donors():
    rng = np.random.default_rng(1)
    columns = np.where(rng.random((4, 400)) < 0.2, np.nan, rng.normal(size=(4, 400)))
    factors = [
        EncodedVariable.from_series(pl.Series(column, nan_to_null=True)) for column in columns
    ]
    values = np.column_stack([rng.normal(size=400), *(factor.values for factor in factors)])
    with ThreadPoolExecutor(2) as executor:
        actual = Imputer(values[:, :1].T, factors).impute_knn(rng, executor)
    standardised = values / np.nanstd(values, axis=0)
    for row, column in np.argwhere(np.isnan(values)):
        distances = np.nanmean((standardised - standardised[row]) ** 2, axis=1)
        distances[np.isnan(values[:, column])] = np.inf
        expected = values[np.argsort(distances)[:5], column].mean()
        assert actual[row, column] == pytest.approx(expected)


@pytest.mark.slow
def test_multiple_imputation_has_nominal_type_1_error_and_small_bias(model):
    tables = {"default": [], "paper": [], "complete": []}
    for seed in range(100):
        cohort = simulate_cohort(2500, site=seed + 1)
        options = {"model": model, "people": "all", "imputations": 4, "seed": seed}
        factors = mm.simulate.factors(cohort, seed, missing=0.25)
        tables["default"].append(fit_effects(cohort, factors=factors, **options))
        if seed < 25:
            tables["paper"].append(fit_effects(cohort, factors=factors, paper=True, **options))
            complete_factors = mm.simulate.factors(cohort, seed, missing=0)
            tables["complete"].append(fit_effects(cohort, factors=complete_factors, **options))
    joint = {
        name: pl.concat(replicates).filter(model="joint") for name, replicates in tables.items()
    }

    null_effects = joint["default"].filter(pl.col("factor").is_in(["crp", "pressure", "height"]))
    assert 0.025 < (null_effects["p"] < 0.05).mean() < 0.075
    assert (joint["paper"].filter(factor="crp")["p"] < 0.05).mean() > 0.15
    actual = joint["default"].filter(factor="bmi", cluster=1)["beta"].mean()
    expected = joint["complete"].filter(factor="bmi", cluster=1)["beta"].mean()
    assert actual == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("paper", [False, True])
def test_effects_are_invariant_to_input_order_units_and_threads(cohort, model, paper):
    factors = mm.simulate.factors(cohort)
    modified = factors.table().with_columns(pl.col("height") / 100).reverse()[:, ::-1]
    options = {"model": model, "paper": paper, "imputations": 2}
    expected = fit_effects(cohort, factors=factors, threads=1, **options)
    reversed_cohort = mm.read_cohort(cohort.table().reverse())
    actual = fit_effects(reversed_cohort, factors=mm.read_factors(modified), threads=2, **options)
    assert_frame_equal(
        actual.drop("beta_per_unit").sort("factor", maintain_order=True),
        expected.drop("beta_per_unit").sort("factor", maintain_order=True),
    )


def test_excluded_people_and_factors_are_reported(cohort, model):
    table = mm.simulate.factors(cohort).table().slice(10)
    table = table.with_columns(constant=1, collinear=2 * pl.col("bmi"))
    table = pl.concat([table, table[0].with_columns(id=pl.lit("unmatched"))])
    with capture_warnings() as warnings:
        result = mm.trajectories.risk_factors(
            cohort, model=model, factors=mm.read_factors(table), imputations=2
        )
    text = " ".join(warnings)
    assert "10 of the people, who have no row" in text
    assert "1 row of factors with no id" in text
    assert "Excluded constant, for being constant" in text
    assert mm.figures(result)


@pytest.fixture(scope="module")
def registry():
    return mm.simulate.registry(1, n_people=3_000, n_diseases=15, class_ratio=15, frailty_sd=0.4)


@pytest.fixture(scope="module")
def latent_model(registry):
    return fit_registry_model(registry.cohort, registry.true_class)


def test_class_regression_matches_numerical_optimum_of_its_likelihood():
    rng = np.random.default_rng(1)
    design = np.array([np.ones(300), rng.normal(size=300)])
    proportions = np.array([0.6, 0.4])
    likelihood = np.exp(
        rng.normal(0, 2, (300, 2, 1))
        + rng.normal(size=(300, 1, 1)) * FRAILTY_NODES
        - FRAILTY_NODES**2 / 2
    )
    posterior = likelihood * np.outer(proportions, FRAILTY_WEIGHTS)
    posterior /= posterior.sum(axis=(1, 2), keepdims=True)

    def compute_loss(parameters):
        coefficients = parameters.reshape(3, 2)
        linear = design.T @ coefficients.T
        classes = softmax(np.log(proportions) + linear[:, :2], axis=1)
        nodes = softmax(np.log(FRAILTY_WEIGHTS) + linear[:, 2:] * FRAILTY_NODES, axis=1)
        log_likelihood = np.log(np.einsum("ik,iq,ikq->i", classes, nodes, likelihood)).sum()
        return np.sum((coefficients.T / [2.5, 2.5, 1]) ** 2) / 2 - log_likelihood

    optimum = minimize(compute_loss, np.zeros(6)).x
    hessian = approx_fprime(optimum, lambda x: approx_fprime(x, compute_loss, 1e-4), 1e-4)
    contrasts = np.array([[0, 1, 0, -1, 0, 0], [0, -1, 0, 1, 0, 0], [0, 0, 0, 0, 0, 1]])
    regression = ClassRegression.from_posterior(
        posterior.astype(np.float32), proportions, design[:1]
    )
    actual = regression.fit_terms(design, 1)
    np.testing.assert_allclose(actual.beta[0], contrasts @ optimum, atol=1e-3)
    ratios = actual.variance[0] / np.diag(contrasts @ np.linalg.solve(hessian, contrasts.T))
    assert 0.99 < ratios.min() <= ratios.max() < 1.5


def test_latent_odds_ratio_is_not_attenuated_by_uncertainty_or_missing_values(
    registry, latent_model
):
    cohort = registry.cohort
    shift = (registry.true_class == 1) * 0.8  # With equal variances, this is the log odds ratio.
    values = np.random.default_rng(1).normal(shift)
    values[::4] = np.nan
    table = pl.DataFrame({"id": cohort.ids, "x": values, "year": cohort.birth_year}).fill_nan(None)
    options = {"model": latent_model, "factors": mm.read_factors(table), "imputations": 3}
    result = call_without_warnings(mm.trajectories.risk_factors, cohort, threads=1, **options)
    effects = result.tables()["effects"]
    actual = effects.filter(factor="x", cluster=2)["beta_per_unit"]
    assert actual.to_list() == pytest.approx([0.8, 0.8], abs=0.15)
    assert effects.filter(factor="year")["beta"].is_null().all()
    assert result.provenance.options["adjusted_for"] == ["sex", "birth_year", "entry_age"]
    assert result.tables()["frailty"].filter(factor="x")["p"].min() > 0.01
    with pytest.raises(mm.InputError, match="`paper` requires a score model"):
        mm.trajectories.risk_factors(cohort, paper=True, **options)


@pytest.mark.slow
def test_factors_that_track_survival_or_birth_year_have_nominal_type_1_error(latent_model):
    tables = []
    for seed in range(100, 125):
        simulation = mm.simulate.registry(
            seed, n_people=1_000, n_diseases=15, class_ratio=15, frailty_sd=0.4
        )
        cohort, table = simulate_null_factors(simulation, seed)
        factors = mm.read_factors(table.drop("rare"))
        tables.append(fit_effects(cohort, model=latent_model, factors=factors, threads=1))
    effects = pl.concat(tables).filter(model="joint").with_columns(z=pl.col("beta") / pl.col("se"))
    assert (effects["p"] < 0.05).mean() < 0.08
    assert 0.8 < effects["z"].std() < 1.15
    assert effects.group_by("factor", "cluster").agg(pl.mean("z"))["z"].abs().max() < 0.6
