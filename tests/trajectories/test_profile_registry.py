"""`trajectories profile` on cohorts with late entry and death, and with latent class models."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.numerics._cox.fit import fit_cox
from multimorb.numerics._cox.risk_sets import RiskSets
from multimorb.trajectories._profile import refitting
from multimorb.trajectories._profile.outcomes import resolve_outcomes
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.latent.fitting import fit_latent

pytestmark = pytest.mark.filterwarnings("ignore::multimorb.DataWarning")

DESIGN = {"n_diseases": 18, "class_ratio": 12, "capture": 1}


@pytest.fixture(scope="module")
def simulation():
    return mm.simulate.registry(1, n_people=8_000, **DESIGN)


@pytest.fixture(scope="module")
def models(simulation):
    """A latent class model, and a score model whose clusters 2 and 3 form at ages 60 and 70."""
    diseases = tuple(simulation.diseases[1:])
    values = np.ones((len(diseases), 1, 3))
    weights = TrajectoryWeights(AgeIntervals((40, 60, 70)), ("F32",), diseases, values)
    centres = np.array([[0.0, 0, 0], [0, 3, 0], [0, 0, 2]])
    return {
        "scores": TrajectoryModel.from_centres(weights, np.zeros(3), np.ones(3), centres),
        "latent": fit_latent(simulation.cohort, targets=["F32"], k=4, threads=1).model,
    }


@pytest.fixture(scope="module")
def immortal_cohort():
    """Records from birth until at least age 74, with no death."""
    options = {"records_from": None, "death_log_ratio": None, "records_to": 2045}
    return mm.simulate.registry(2, n_people=20_000, **DESIGN, **options).cohort


def compute_tables(cohort, model, outcome, **options):
    options = {"threads": 1} | options
    return mm.trajectories.profile(cohort, model=model, outcome=outcome, **options).tables()


def assign(cohort, model):
    return build_assigner(cohort, model, allow_missing=False, threads=1)


def get_covariates(cohort):
    return np.column_stack([cohort.covariates["Sex"] == "2", cohort.birth_year - 1950])


def add_deaths(cohort, death_age):
    """End follow-up at `death_age`, for the people who are still followed then."""
    truncated = cohort.truncate(death_age)
    return replace(truncated, died=truncated.died | (death_age < cohort.age))


@pytest.mark.parametrize("method", ["scores", "latent"])
def test_hazard_ratio_is_of_members_at_risk_without_prevalent_cases(simulation, models, method):
    cohort = simulation.cohort
    actual = compute_tables(cohort, models[method], "M02", time_updated=False)["hazards"]
    clusters = assign(cohort, models[method]).compute_members_without(["M02"]).cluster
    onsets = cohort.table()["M02"].fill_null(np.inf).to_numpy()
    is_observed = (clusters > 0) & (cohort.risk_start < cohort.age)
    rows = is_observed & (cohort.risk_start < onsets)
    expected = mm.numerics.cox(
        np.minimum(onsets, cohort.age)[rows],
        np.isfinite(onsets[rows]),
        clusters[rows] == 2,
        get_covariates(cohort)[rows],
        entry=cohort.risk_start[rows],
    )
    row = actual.row(1, named=True)
    assert (row["log_hr"], row["se"]) == pytest.approx((expected.log_hr, expected.se), rel=1e-5)
    assert (row["n_people"], row["n_prevalent"]) == (rows.sum(), (is_observed & ~rows).sum())
    assert row["n_prevalent"] > 100


@pytest.mark.parametrize(
    ("method", "landmarks"), [("scores", [40, 60, 70, 200]), ("latent", range(25, 95, 5))]
)
def test_death_model_matches_one_row_for_each_landmark(simulation, models, method, landmarks):
    cohort = simulation.cohort
    columns = []
    for landmark, next_landmark in pairwise(landmarks):
        start = np.maximum(cohort.risk_start, landmark)
        stop = np.minimum(cohort.age, next_landmark)
        clusters = assign(cohort.truncate(start), models[method]).members.cluster
        rows = np.flatnonzero((start < stop) & (clusters > 0))
        event = cohort.died & (stop == cohort.age)
        columns.append([rows, stop[rows], event[rows], start[rows], clusters[rows]])
    people, stop, event, start, clusters = map(np.concatenate, zip(*columns, strict=True))
    order, risk_sets = RiskSets.from_times(stop, event, start)
    design = get_covariates(cohort).T.take(people[order], axis=1)
    expected = fit_cox(risk_sets, 1.0 * (clusters[order] == 1), design, people=people[order])

    row = compute_tables(cohort, models[method], ["K17", "death"])["hazards"].row(
        -models[method].k, named=True
    )
    assert (row["disease"], row["time_updated"], row["paper_log_hr"]) == ("death", True, None)
    assert (row["log_hr"], row["se"]) == pytest.approx((expected.log_hr, expected.se), rel=1e-5)
    assert row["log_hr"] < -5 * row["se"]  # Cluster 1 has the fewest diseases.


@pytest.mark.slow
@pytest.mark.parametrize("method", ["scores", "latent"])
def test_null_diseases_have_nominal_type_1_error_and_coverage(simulation, models, method):
    # Unlike the model, the hazards depend on a frailty. They also depend on the year of birth.
    cohort = simulation.cohort.filter(np.arange(len(simulation.cohort)) < 2_000)
    rng = np.random.default_rng(1)
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    outcomes = [f"null{index}" for index in range(300)]
    for name in outcomes:
        log_ratio = 0.03 * (cohort.birth_year - 1950) + rng.normal(0, 0.7, len(cohort))
        onsets = rng.uniform(100, 250) * np.sqrt(rng.exponential(np.exp(-log_ratio)))
        case_rows = np.flatnonzero(onsets < cohort.age)
        cases[name] = (case_rows, np.maximum(onsets, cohort.entry_age)[case_rows])
    records = mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)
    cohort = replace(
        cohort,
        diseases=records.diseases,
        starts=records.starts,
        people=records.people,
        onsets=records.onsets,
    )
    hazards = compute_tables(cohort, models[method], outcomes)["hazards"]
    assert 0.03 < (hazards["p"] < 0.05).mean() <= 0.07
    assert 0.93 < ((hazards["hr_ci_low"] < 1) & (hazards["hr_ci_high"] > 1)).mean() < 0.98


@pytest.mark.slow
@pytest.mark.parametrize("method", ["scores", "latent"])
def test_independent_deaths_have_no_immortal_time_bias(models, method):
    tables = []
    for seed in range(6):
        options = {"records_from": 1997 if seed % 2 else None, "death_log_ratio": 0}
        cohort = mm.simulate.registry(100 + seed, n_people=8_000, **DESIGN, **options).cohort
        tables.append(compute_tables(cohort, models[method], "death")["hazards"])
    z_scores = pl.concat(tables).select("cluster", z=pl.col("log_hr") / pl.col("se"))
    assert z_scores.group_by("cluster").mean()["z"].abs().max() < 3 / np.sqrt(6)
    assert 0.6 < z_scores["z"].std() < 1.4


def test_score_clusters_have_equal_curves_if_death_is_independent(immortal_cohort, models):
    death_age = np.random.default_rng(1).uniform(0, 140, len(immortal_cohort))
    cohort = add_deaths(immortal_cohort, death_age)
    survival = compute_tables(cohort, models["scores"], ["death", "K17"])["survival"]
    deaths, onsets = survival.filter(age=70).partition_by("disease")
    # No member of cluster 3 died before 70, so the members' own curves would differ.
    assert deaths["cumulative_incidence"].to_numpy() == pytest.approx(0.5, abs=0.015)
    expected = len(cohort.truncate(70).get_cases("K17")[0]) / len(cohort)
    assert onsets["cumulative_incidence"].to_numpy() == pytest.approx(expected, abs=0.012)


def test_lethal_null_disease_uses_time_updated_clusters(immortal_cohort, models):
    case_rows, onsets = immortal_cohort.get_cases("K17")
    death_age = np.full(len(immortal_cohort), np.inf)
    death_age[case_rows] = onsets + 0.5
    cohort = add_deaths(immortal_cohort, death_age)
    default = compute_tables(cohort, models["scores"], ["K17", "K16"])["hazards"]
    final = compute_tables(cohort, models["scores"], "K17", time_updated=False)["hazards"]
    assert default["time_updated"].to_list() == [True] * 3 + [False] * 3
    assert default["p"].min() > 0.01
    assert final["p"].min() < 1e-4


def test_class_curves_match_the_simulated_risks(simulation, models):
    p = assign(simulation.cohort, models["latent"]).members.p
    for true_class in 1, 2, 3:
        is_member = simulation.true_class == true_class
        diseases = simulation.diseases[true_class:13:3]
        survival = compute_tables(simulation.cohort, models["latent"], diseases)["survival"]
        curves = survival.filter(cluster=p[:, is_member].sum(axis=1).argmax() + 1, age=75)
        expected = [simulation.compute_true_risk(code, 40, 75, is_member) for code in diseases]
        assert survival["age"].min() == 40
        assert curves["cumulative_incidence"].mean() == pytest.approx(np.mean(expected), rel=0.1)


def test_refitted_memberships_do_not_depend_on_the_outcome(simulation, models):
    cohort = simulation.cohort
    model = models["latent"]
    onsets = cohort.onsets.copy()
    onsets[cohort.starts[cohort.diseases.index("K17")] :][:100] = 1
    expected = refitting.refit_members(cohort, model, ["K17"])
    actual = refitting.refit_members(
        replace(cohort, onsets=onsets, fixed_washout=cohort.washout), model, ["K17"]
    )
    np.testing.assert_array_equal(actual.p, expected.p)
    assert 0.97 < np.mean(actual.cluster == assign(cohort, model).members.cluster) < 1


def test_only_weak_associations_in_the_fitted_cohort_are_refitted(simulation, models, monkeypatch):
    monkeypatch.setattr(refitting, "REFIT_P_RANGE", (1e-8, 1))
    model = models["latent"]
    fitted = compute_tables(simulation.cohort, model, ["K17", "M02"])["hazards"]
    external = compute_tables(simulation.cohort, replace(model, checksum=None), "K17")["hazards"]
    assert fitted["is_refitted"].to_list() == [True] * 4 + [False] * 4
    assert not external["is_refitted"].any()
    assert 0 < (fitted["log_hr"][:4] - external["log_hr"]).abs().max() < 0.05


@settings(max_examples=2)
@given(seed=st.integers(0, 9999))
@pytest.mark.parametrize("method", ["scores", "latent"])
def test_tables_are_invariant_to_row_order_and_threads(simulation, models, method, seed):
    table = simulation.cohort.table()[:1_500]
    shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
    outcome = ["F32", "I03+death"]
    expected = compute_tables(mm.read_cohort(table), models[method], outcome)
    actual = compute_tables(mm.read_cohort(shuffled), models[method], outcome, threads=2)
    for name in expected:
        assert_frame_equal(actual[name], expected[name])


def test_death_is_a_default_outcome_except_with_paper(simulation, models):
    cohort = simulation.cohort.filter(np.arange(len(simulation.cohort)) < 500)
    model = models["scores"]
    assert resolve_outcomes(cohort, model, "all")[-1].name == "death"
    assert resolve_outcomes(cohort, model, "model")[-1].name == "K17"
    survival = compute_tables(cohort, model, "F32", paper=True)["survival"]
    censored = compute_tables(replace(cohort, died=None), model, "F32", paper=True)["survival"]
    assert_frame_equal(survival, censored)


def test_figures_have_a_curve_with_no_small_step_for_each_cluster(simulation, models):
    result = mm.trajectories.profile(
        simulation.cohort, model=models["scores"], outcome=["F32", "death"], threads=1
    )
    figures = mm.figures(result)
    for name, outcome in ("survival", "F32"), ("mortality", "death"):
        curves = result.tables()["survival"].filter(disease=outcome).partition_by("cluster")
        for line, curve in zip(figures[name].axes[0].lines, curves, strict=True):
            points = curve.filter(pl.col("age").is_in(list(line.get_xdata()[1:-1])))
            np.testing.assert_allclose(line.get_ydata()[1:-1], points["cumulative_incidence"])
            events = [0, *points["cumulative_events"], curve["cumulative_events"][-1]]
            assert np.diff(events).min() >= 10


def test_start_age_sets_the_origin_of_the_curves(simulation, models):
    survival = compute_tables(simulation.cohort, models["latent"], "F32", start_age=55)["survival"]
    assert survival.filter(pl.col("age") <= 55)["survival"].to_list() == [1] * 4
    with pytest.raises(mm.InputError, match="at risk, such as 40, not 10"):
        compute_tables(simulation.cohort, models["latent"], "F32", start_age=10)


def test_model_with_one_class_is_rejected(simulation, models):
    model = replace(models["latent"], proportions=np.ones(1), ratios=models["latent"].ratios[:1])
    with pytest.raises(mm.InputError, match="has 1 class, so there are no clusters to compare"):
        compute_tables(simulation.cohort, model, "F32")
