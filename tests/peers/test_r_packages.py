"""MR methods and survival models against stored outputs of R packages on simulated data."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import multimorb as mm
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from tests.support.tables import read_tsv

pytestmark = pytest.mark.filterwarnings("ignore::multimorb.DataWarning")
DIRECTORY = Path(__file__).parents[1] / "data/peers"


def read_expected(relative_path):
    return json.loads((DIRECTORY / relative_path).read_text())


def get_row(table, **conditions):
    return table.filter(**conditions).row(0, named=True)


@pytest.fixture(scope="module")
def tables():
    return mm.mr.estimate(mm.read_effects(DIRECTORY / "mr/one_outcome.tsv")).tables()


@pytest.fixture(scope="module")
def estimators():
    return read_expected("mr/estimators.json")


@pytest.mark.parametrize("method", ["ivw", "ivw_fixed", "egger"])
def test_regression_estimates_match_twosamplemr(tables, estimators, method):
    actual = get_row(tables["estimates"], method=method)
    expected = estimators[method]
    assert_allclose([actual["beta"], actual["se"]], [expected["b"], expected["se"]], rtol=1e-9)
    assert_allclose(actual["p"], expected["pval"], rtol=1e-6)


def test_heterogeneity_and_egger_intercept_match_twosamplemr(tables, estimators):
    for method in ("ivw", "egger"):
        actual_q = get_row(tables["heterogeneity"], method=method)["q"]
        assert_allclose(actual_q, estimators[method]["Q"], rtol=1e-9)
    intercept = get_row(tables["pleiotropy"], test="egger_intercept")
    expected = [estimators["egger"][key] for key in ("b_i", "se_i", "pval_i")]
    assert_allclose([intercept[key] for key in ("estimate", "se", "p")], expected, rtol=1e-9)


def test_correlated_instruments_match_mendelianrandomization():
    effects = mm.read_effects(DIRECTORY / "mr/correlated.tsv")
    ld_matrix = mm.read_ld_matrix(DIRECTORY / "mr/correlated_ld.tsv")
    expected = read_expected("mr/correlated.json")
    tables = mm.mr.estimate(effects, ld_matrix=ld_matrix, methods=list(expected)).tables()
    actual = {
        row.pop("method"): row for row in tables["estimates"]["method", "beta", "se"].to_dicts()
    }
    for method, q in tables["heterogeneity"]["method", "q"].rows():
        actual[method]["q"] = q
    intercept = get_row(tables["pleiotropy"], test="egger_intercept")
    actual["egger"].update(intercept=intercept["estimate"], intercept_se=intercept["se"])
    for method in expected:
        assert actual[method] == pytest.approx(expected[method], rel=1e-9)


# TwoSampleMR finds a mode on a grid of 512 points. All three standard errors are bootstrapped.
@pytest.mark.parametrize(
    ("method", "beta_tolerance", "se_tolerance"),
    [("weighted_median", 1e-9, 0.12), ("simple_mode", 5e-3, 0.18), ("weighted_mode", 5e-3, 0.18)],
)
def test_median_and_modes_match_twosamplemr(
    tables, estimators, method, beta_tolerance, se_tolerance
):
    actual = get_row(tables["estimates"], method=method)
    assert actual["beta"] == pytest.approx(estimators[method]["b"], abs=beta_tolerance)
    assert actual["se"] == pytest.approx(estimators[method]["se"], rel=se_tolerance)


@pytest.mark.parametrize("model", ["simple", "overdispersed"])
def test_raps_matches_the_package(tables, estimators, model):
    actual = get_row(tables["raps"], loss="l2", overdispersed=model == "overdispersed")
    expected = estimators[f"raps_{model}"]
    # The package's optimiser stops at about 0.002 standard errors.
    assert actual["beta"] == pytest.approx(expected["beta.hat"], abs=2e-3 * expected["beta.se"])
    assert actual["se"] == pytest.approx(expected["beta.se"], rel=2e-3)


def test_presso_matches_the_package(tables, estimators):
    expected = estimators["presso"]
    global_test = get_row(tables["pleiotropy"], test="presso_global")
    assert_allclose(global_test["estimate"], expected["rss"], rtol=1e-9)
    # The package flags a variant if at most 1 of its 1,100 simulations is more extreme, and we use
    # the limit of that test. At a Bonferroni p of 0.3, the package flags 1% of variants.
    variants = tables["variants"]
    is_flagged = pl.col("snp").is_in(expected["outliers"])
    assert variants.filter("presso_outlier").select(is_flagged.all() & (pl.len() > 0)).item()
    assert variants.filter(is_flagged)["presso_p"].max() < 0.3
    retained = read_tsv(DIRECTORY / "mr/one_outcome.tsv").filter(~is_flagged)
    estimates = mm.mr.estimate(mm.read_effects(retained), methods=["presso"]).tables()["estimates"]
    corrected = get_row(estimates, method="presso")
    assert_allclose(
        [corrected["beta"], corrected["se"]], [expected["b"], expected["se"]], rtol=1e-9
    )


def test_paper_procedure_matches_mrahc():
    effects = mm.read_effects(DIRECTORY / "mr/two_outcomes.tsv")
    result = mm.mr.ahc(effects, n=60_000, weights="first", outliers="none", refine=False)
    expected = read_expected("mr/mrahc.json")
    assert compute_adjusted_rand_index(result.labels, np.array(expected["labels"])) == 1
    assert np.array_equal(result.labels == 0, np.array(expected["labels"]) == 0)
    clusters = result.tables()["clusters"]
    for column in ("beta", "se"):
        values = [row[f"{column}{outcome}"] for row in expected["results"] for outcome in (1, 2)]
        assert_allclose(np.sort(clusters[column]), np.sort(values), rtol=1e-9)


def test_gaussian_mixture_matches_mclust():
    effects = mm.read_effects(DIRECTORY / "mr/two_outcomes.tsv")
    result = mm.mr.gaussian(effects, paper=True)
    expected = read_expected("mr/mclust.json")
    assert result.fit.k == expected["k"]
    assert result.fit.family == expected["model"]
    assert result.fit.bic == pytest.approx(expected["bic"], abs=1e-4)
    assert compute_adjusted_rand_index(result.labels, np.array(expected["labels"])) == 1


def test_multivariable_mr_matches_mvmr():
    effects = mm.read_effects(DIRECTORY / "mr/three_exposures.tsv")
    tables = mm.mr.mvmr(effects, outcome="y").tables()
    expected = read_expected("mr/mvmr.json")
    for column in ("beta", "se", "p"):
        assert_allclose(tables["ivw_estimates"][column], expected[column], rtol=1e-8)
    assert_allclose(tables["heterogeneity"]["q"][0], expected["q"], rtol=1e-8)
    assert_allclose(tables["estimates"]["conditional_f"], expected["conditional_f"], rtol=1e-8)


@pytest.mark.parametrize("trait", ["shared", "distinct", "null"])
def test_posterior_probabilities_match_coloc(trait):
    region = read_tsv(DIRECTORY / "mr/region.tsv")
    first, second = (
        mm.read_sumstats(region.filter(trait=name).drop("trait"), name=name, unsigned=True)
        for name in ("first", trait)
    )
    table = mm.mr.coloc(first, second, sd={"first": 1, trait: 1}).tables()["coloc"]
    actual = table.select(f"pp_h{hypothesis}" for hypothesis in range(5)).row(0)
    assert_allclose(actual, read_expected("mr/coloc.json")[trait], rtol=1e-8)


def test_weighted_cox_model_matches_coxph():
    people = read_tsv(DIRECTORY / "survival/people.tsv")
    expected = read_expected("survival/survival.json")["cox"]
    fit = mm.numerics.cox(people["time"], people["event"], people["membership"], people["z1", "z2"])
    assert_allclose([fit.log_hr, *fit.covariates], expected["coefficients"], rtol=1e-7)
    assert_allclose([fit.se, fit.se_model], [expected["se"], expected["se_model"]], rtol=1e-6)


@pytest.mark.parametrize("kind", ["soft", "hard"])
def test_cox_model_with_delayed_entry_matches_coxph(kind):
    people = read_tsv(DIRECTORY / "survival/people.tsv")
    expected = read_expected("survival/delayed_entry.json")[kind]
    time = people["time"].to_numpy()
    index = np.arange(len(time))
    entry = np.where(index % 3 == 0, -1, np.floor(time * (index % 7) / 7))
    membership = people["membership"] if kind == "soft" else people["membership"] > 0.5
    fit = mm.numerics.cox(time, people["event"], membership, people["z1", "z2"], entry=entry)
    assert_allclose([fit.log_hr, *fit.covariates], expected["coefficients"], atol=1e-9)
    assert_allclose([fit.se, fit.se_model], [expected["se"], expected["se_model"]], rtol=1e-6)
