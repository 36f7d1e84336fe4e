"""`trajectories relevance`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.redaction import redact_warnings
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.federation import ScoringOptions, SharedDiseases
from multimorb.data.washout import Washout
from multimorb.trajectories._relevance.interval_data import IntervalData
from tests.support.bayesian_networks import NETWORK_CASES, read_network_case
from tests.support.cohorts import make_cohort
from tests.support.sumstats import call_without_warnings

pytestmark = pytest.mark.slow


def run_relevance(cohort, **options):
    options = {"target": "F32", "budget": 0.05, **options}
    return call_without_warnings(mm.trajectories.relevance, cohort, **options)


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(2, n_people=4000, n_diseases=8).cohort


@pytest.mark.parametrize("case", NETWORK_CASES)
def test_relevances_and_edges_match_exact_posterior(case):
    data, expected = read_network_case(case)
    columns = {name: data[name] for name in ("Sex", "Income") if name in data}
    for name in expected["free"]:
        is_earlier = data.get_column(f"{name}_prev", default=0 * data[name])
        columns[name] = np.where(is_earlier, 10, np.where(data[name], 30, np.nan))
    boundary = expected["joint_markov_boundary"]
    tables = run_relevance(
        make_cohort([50] * len(data), **columns),
        target=boundary["targets"],
        bounds=[20, 40],
        max_parents=expected["max_parents"],
        budget=3,
        tolerance=0.01,
    ).tables()

    rows = tables["relevance"].filter(interval=2)["variable", "lag", "relevance"].rows()
    relevances = {name + "_prev" * lag: relevance for name, lag, relevance in rows}
    assert relevances == pytest.approx(boundary["probability"], abs=0.01)
    rows = tables["edges"].filter(interval=2)["parent", "lag", "child", "probability"].rows()
    edges = {(parent + "_prev" * lag, child): p for parent, lag, child, p in rows}
    for parent, children in expected["edge"].items():
        for child, probability in children.items():
            if (parent, child) in edges:
                assert edges[parent, child] == pytest.approx(probability, abs=0.01)
            else:  # The table omits estimates below 0.01.
                assert probability < 0.015


def test_simulated_neighbours_are_recovered_with_either_seed():
    truth = mm.simulate.cohort(3, n_people=100_000, n_diseases=20, shared_risk=0)
    first = run_relevance(truth.cohort, bounds=[70], budget=6, seed=1)
    second = run_relevance(truth.cohort, bounds=[70], budget=6, seed=2)
    assert first.agreed
    assert "the MCMC chains converged" in first.format_summary_line()
    np.testing.assert_allclose(first.weights.values, second.weights.values, atol=0.05)

    relevant = set(first.tables()["relevance"].filter(pl.col("relevance") > 0.5)["variable"])
    children = set(truth.edges.filter(parent="F32")["child"])
    co_parents = set(truth.edges.filter(pl.col("child").is_in(children))["parent"])
    boundary = truth.neighbours("F32") | co_parents
    strong_edges = truth.edges.filter(pl.col("log_odds") > np.log(2))
    strong_neighbours = replace(truth, edges=strong_edges).neighbours("F32")
    assert len(strong_neighbours) == 3
    assert strong_neighbours <= relevant
    assert len(relevant - boundary - {"Sex", "Income"}) <= 1


def test_sparse_prior_finds_no_relevance_in_noise_and_uniform_prior_warns():
    rng = np.random.default_rng(1)
    prevalences = {"F32": 0.1, **{f"K{number:02}": 0.004 for number in range(99)}}
    onsets = {name: np.where(rng.random(600) < p, 30, np.nan) for name, p in prevalences.items()}
    noise = make_cohort([80] * 600, **onsets)
    options = {"bounds": [70], "min_prevalence": 0, "budget": 1}
    sparse = run_relevance(noise, **options)
    uniform = run_relevance(noise, paper=True, **options)
    assert sparse.weights.values.max() < 0.5
    assert sparse.weights.values.sum() < uniform.weights.values.sum() / 2
    assert '`prior="sparse"`' in " ".join(uniform.provenance.warnings)


def test_result_is_invariant_to_threads_row_order_and_level_labels(cohort):
    expected = run_relevance(cohort, threads=1).tables()
    table = cohort.table().sample(fraction=1, shuffle=True, seed=1)
    table = table.select(table.columns[::-1])
    table = table.with_columns(pl.col("Sex").replace({"1": "F", "2": "M"}))
    with ThreadPoolExecutor(3) as executor:
        actual = run_relevance(mm.read_cohort(table), executor=executor).tables()
    for name in expected:
        assert_frame_equal(actual[name], expected[name], check_exact=True)


def test_non_convergence_is_in_summary_line_and_first_warning(cohort):
    result = run_relevance(cohort, budget=0.01, tolerance=0.001, runs=3)
    assert not result.agreed
    assert not result.export.agreed
    assert "did NOT converge" in result.format_summary_line()
    assert "did NOT converge" in result.provenance.warnings[0]


def test_targets_and_covariates_have_no_weight(cohort):
    result = run_relevance(cohort, target=["f33", "F32"])
    assert set(result.weights.diseases) == set(cohort.diseases) - {"F32", "F33"}
    table = result.tables()["relevance"]
    assert table.columns[:4] == ["interval", "variable", "lag", "relevance"]
    assert table.filter(variable="Income")["interval"].to_list() == [1, 2, 3, 4]
    assert set(table.filter(variable="F32")["lag"]) == {1}


def test_missing_covariate_value_is_a_level(cohort):
    income = cohort.covariates["Income"].clone().scatter(0, None)
    incomplete = replace(cohort, covariates=cohort.covariates.with_columns(income))
    tables = run_relevance(incomplete, bounds=[40]).tables()
    assert "Income" in tables["relevance"]["variable"]
    assert tables["convergence"]["n_people"].item() == len(cohort)


def test_covariates_can_be_omitted(cohort):
    tables = run_relevance(cohort, bounds=[40], covariates=[]).tables()
    assert "Sex" not in tables["relevance"]["variable"]


def test_interval_without_cases_or_people_has_no_network(cohort):
    result = run_relevance(cohort, bounds=[0.001, 50, 120])
    assert set(result.tables()["relevance"]["interval"]) == {2}
    assert result.export.is_fitted == (False, True, False)
    warnings = " ".join(result.provenance.warnings)
    assert "Before 0.001 there is no network" in warnings
    assert "under 10 people" in warnings
    assert mm.figures(result)


def test_rare_disease_is_included_if_prevalent_among_target_cases():
    target, comorbid, unrelated = np.full((3, 1000), np.nan)
    target[:50] = 30
    comorbid[0] = 30
    unrelated[-9:] = 30
    result = run_relevance(make_cohort([80] * 1000, F32=target, I10=comorbid, J45=unrelated))
    reasons = dict(result.diseases["disease", "reason"].rows())
    assert reasons == {"F32": None, "I10": None, "J45": "too rare"}


@pytest.mark.parametrize("max_parents", [1, 12])
def test_network_of_the_target_alone(cohort, max_parents):
    result = run_relevance(
        cohort, min_prevalence=1, max_parents=max_parents, bounds=[40, 60], covariates=[]
    )
    assert result.tables()["relevance"]["relevance"].to_list() == [1]
    assert mm.figures(result)


@pytest.mark.parametrize("max_parents", [1, 12])
def test_expected_in_degree_does_not_exceed_max_parents(cohort, max_parents):
    edges = run_relevance(cohort, max_parents=max_parents).tables()["edges"]
    in_degrees = edges.group_by("interval", "child").agg(pl.sum("probability"))["probability"]
    assert in_degrees.max() <= max_parents + 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "X99"}, "no disease in the cohort named 'X99'"),
        ({"target": []}, "`target` must name at least one disease"),
        ({"bounds": [40, 20]}, "strictly increasing"),
        ({"bounds": []}, "strictly increasing"),
        ({"bounds": [125]}, "No interval has a network"),
        ({"max_parents": 13}, "max_parents"),
        ({"prior": "flat"}, "prior"),
        ({"runs": 1}, "runs"),
        ({"budget": float("nan")}, "budget"),
        ({"covariates": ["bmi"]}, "no covariate"),
    ],
)
def test_invalid_option_is_rejected(cohort, options, message):
    with pytest.raises(mm.InputError, match=message):
        run_relevance(cohort, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("target", "F33"),
        ("bounds", [50]),
        ("paper", True),
        ("max_parents", 3),
        ("prior", "uniform"),
    ],
)
def test_option_that_conflicts_with_shared_file_is_rejected(cohort, name, value):
    shared = SharedDiseases(AgeIntervals((30, 60)), ("F32",), ScoringOptions(4), ("I10",))
    with pytest.raises(mm.InputError, match=f"sets a different `{name}`"):
        run_relevance(cohort, shared=shared, **{name: value})


@pytest.mark.parametrize("lags", [0, 2])
def test_each_lag_uses_the_bound_of_its_interval(cohort, lags, tmp_path):
    result = call_without_warnings(
        mm.trajectories.run, cohort, target="F32", k=2, budget=0.05, bounds=[30, 50, 70], lags=lags
    )
    weights = result.model.weights
    is_complete = cohort.age >= 70
    onsets = cohort.table().select(weights.diseases).to_numpy()[is_complete]
    lag_bounds = [70, 50, 30][: lags + 1]

    data = IntervalData.from_cohort(cohort, weights.intervals, 2, ["I10"], [], lags)
    disease_onsets = onsets[:, weights.diseases.index("I10")]
    case_counts = [len(variable.levels[0]) for variable in data.variables]
    assert case_counts == [np.sum(disease_onsets < age) for age in lag_bounds]
    expected = sum((onsets < age) @ weights.values[:, lag, 2] for lag, age in enumerate(lag_bounds))
    np.testing.assert_allclose(result.changes[:, is_complete].sum(axis=0), expected, atol=1e-12)

    directory = mm.save(result, tmp_path / "out", report=False)
    assert mm.read_model(directory / "model.json").to_dict() == result.model.to_dict()
    assert mm.read_document(directory / "relevance.json").scoring.lags == lags
    assert mm.figures(result)


def simulate_unrelated_diseases(entry_age, exit_age):
    """Return a cohort of independent diseases, which are recorded only after entry."""
    onsets = np.random.default_rng(1).uniform(0, 200, (3, len(entry_age)))
    onsets[(onsets <= entry_age) | (onsets > exit_age)] = np.nan
    cohort = make_cohort(exit_age, entry_age=entry_age, F32=onsets[0], I10=onsets[1], J45=onsets[2])
    return replace(cohort, fixed_washout=Washout(2))


def test_networks_take_the_people_observed_at_the_bound_and_at_each_lag():
    entry_age = np.repeat([0.0, 38, 38.5, 55, 59], [30, 300, 100, 700, 200])
    result = run_relevance(simulate_unrelated_diseases(entry_age, np.full(len(entry_age), 70.0)))
    convergence = result.tables()["convergence"]
    assert convergence["n_people", "n_entered_later", "lags"].rows() == [
        (30, 1300, 0),
        (330, 1000, 0),
        (1130, 200, 0),
        (1130, 200, 1),
    ]
    assert result.export.is_fitted == (False, True, True, True)
    assert not result.weights.values[:, 1, :3].any()
    assert result.get_main_table()["Before 20"].is_null().all()
    warnings = " ".join(redact_warnings(result.provenance.warnings, DisclosureRule(10)))
    assert "no network for the age bounds at which too few people are under observation" in warnings
    assert mm.figures(result)


def test_age_at_entry_does_not_make_unrelated_diseases_relevant():
    entry_age = np.random.default_rng(2).uniform(1, 68, 20_000)
    cohort = simulate_unrelated_diseases(entry_age, np.full(len(entry_age), 70.0))
    adjusted = run_relevance(cohort, bounds=[70]).tables()["relevance"]
    assert adjusted.filter(variable="entry_age")["relevance"].item() > 0.99
    assert adjusted.filter(pl.col("variable") != "entry_age")["relevance"].max() < 0.1
    unadjusted = run_relevance(replace(cohort, entry_age=None), bounds=[70])
    assert unadjusted.weights.values[:, 0].min() > 0.9


def test_prevalence_filter_omits_late_entrants_in_no_network():
    entry_age = np.repeat([30.0, 75], [200, 1800])
    cohort = simulate_unrelated_diseases(entry_age, np.where(entry_age < 70, 70.0, 76))
    result = run_relevance(cohort, bounds=[70], min_prevalence=0.1)
    assert result.diseases["prevalence"].to_numpy() == pytest.approx(0.2, abs=0.07)
    with pytest.raises(mm.InputError, match="start and end of observation are 32 and 70"):
        run_relevance(cohort, bounds=[20])
