"""`trajectories profile`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.trajectories.assigners import build_assigner
from tests.support.cohorts import draw_random_weights
from tests.support.sumstats import call_without_warnings, capture_warnings

N_PEOPLE = 1500


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(3, n_people=N_PEOPLE, n_diseases=12).cohort


@pytest.fixture(scope="module")
def model(cohort):
    """A model in which I10 has the maximum weight."""
    weights = draw_random_weights(cohort)
    weights.values[weights.diseases.index("I10"), 0] = 1
    return call_without_warnings(mm.trajectories.run, cohort, weights=weights, k=5, starts=10).model


@pytest.fixture(scope="module")
def sex_specific_table(cohort):
    """The wide table, with a disease N40 of men only and a disease Z99 with no case."""
    return cohort.table().with_columns(
        N40=pl.when(Sex="2").then("I10"), Z99=pl.when(Age=-1).then("I10")
    )


def simulate_null_disease(cohort, rng, n_cases):
    """Replace I10 by about `n_cases` onsets that are independent of the other diseases."""
    onsets = rng.exponential(cohort.age.sum() / n_cases, len(cohort)).round(1)
    case_rows = np.flatnonzero(onsets < cohort.age)
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    cases["I10"] = (case_rows, onsets[case_rows])
    return mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)


def fit_null_replicates(replicates, model):
    """Test each replicate's I10 in one call, as a further disease of a cohort with no I10."""
    cohort = replicates[0]
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    cases["I10"] = (np.zeros(0, int), np.zeros(0))
    outcomes = {f"null{index}": copy.get_cases("I10") for index, copy in enumerate(replicates)}
    combined = mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases | outcomes)
    hazards = fit_hazards(combined, model=model, outcome=list(outcomes), threads=1)
    separate = pl.concat(fit_hazards(copy, model=model, outcome="I10") for copy in replicates[:3])
    assert_frame_equal(hazards["p", "log_hr"][: len(separate)], separate["p", "log_hr"])
    return hazards


def assign_clusters(cohort, model):
    return build_assigner(cohort, model, allow_missing=False).members.cluster


def fit_hazards(cohort, **options):
    return call_without_warnings(mm.trajectories.profile, cohort, **options).tables()["hazards"]


@pytest.mark.slow
@pytest.mark.parametrize("n_cases", [8, 40, 250])
def test_type_1_error_is_nominal_by_default_and_inflated_with_paper(cohort, model, n_cases):
    rng = np.random.default_rng(n_cases)
    replicates = [simulate_null_disease(cohort, rng, n_cases) for _ in range(250)]
    options = {"model": model, "outcome": "I10"}
    default = fit_null_replicates(replicates, model)
    paper = pl.concat(
        fit_hazards(replicate, paper=True, **options) for replicate in replicates[:20]
    )
    assert 0.025 < (default["p"] < 0.05).mean() < 0.07
    assert (paper["p"] < 0.05).mean() > 0.3


@pytest.mark.parametrize("people", ["all", "confident"])
def test_default_equals_fit_with_zero_weight_on_the_outcome(cohort, model, people):
    values = model.weights.values.copy()
    values[model.weights.diseases.index("I10")] = 0
    reduced_model = replace(model, weights=replace(model.weights, values=values))
    options = {"outcome": "I10", "people": people}
    actual = fit_hazards(cohort, model=model, **options)
    expected = fit_hazards(cohort, model=reduced_model, **options)
    columns = ["log_hr", "se", "n_people"]
    assert_frame_equal(actual[columns], expected[columns])
    circular = fit_hazards(cohort, model=model, paper=True, **options)
    assert actual["paper_log_hr"].to_list() == pytest.approx(circular["log_hr"].to_list())


def test_empty_cluster_and_cluster_without_cases_have_reasons(cohort, model):
    centres = np.vstack([model.centres, np.full(4, 1e3)])
    extended_model = replace(model, centres=centres)
    clusters = assign_clusters(cohort, extended_model)
    case_rows, _ = cohort.get_cases("F32")
    is_excluded = np.isin(np.arange(N_PEOPLE), case_rows) & (clusters == 1)
    result = call_without_warnings(
        mm.trajectories.profile, cohort.filter(~is_excluded), model=extended_model, outcome="F32"
    )
    first, *_, empty = result.tables()["hazards"].rows(named=True)
    assert (first["note"], first["hr"]) == ("not fitted: no member is a case", None)
    assert first["expected_cases"] > 10
    assert first["p"] < 1e-4
    assert result.get_main_table()["n_lowered"][0] == 1
    assert (empty["note"], empty["p"]) == ("not fitted: no member is at risk", None)
    assert result.tables()["survival"].filter(cluster=6)["survival"].is_null().all()


def test_secular_trend_is_adjusted_for_by_age_if_birth_year_is_unknown(cohort, model):
    # Younger people have a higher hazard, at every age.
    onsets = np.random.default_rng(1).exponential(60 * np.exp(0.06 * (cohort.age - 50)))
    table = cohort.table().with_columns(
        Z99=pl.when(pl.Series(onsets < cohort.age)).then(pl.Series(onsets))
    )
    actual = fit_hazards(mm.read_cohort(table), model=model, outcome=["Z99", "F32"])
    with_birth_year = replace(mm.read_cohort(table), birth_year=2020 - cohort.age)
    expected = fit_hazards(with_birth_year, model=model, outcome="Z99")
    assert actual["is_trend_adjusted"].to_list() == [True] * 5 + [False] * 5
    assert_frame_equal(actual["log_hr", "p"][:5], expected["log_hr", "p"], rel_tol=1e-4)


def test_death_is_rejected_if_the_cohort_records_none(cohort, model):
    with pytest.raises(mm.InputError, match="does not record deaths"):
        mm.trajectories.profile(cohort, model=model, outcome="Death")


def test_hazards_are_invariant_to_row_order_threads_and_unassigned_people(cohort, model):
    table = cohort.table().sample(fraction=1, shuffle=True, seed=1)
    child = table[0].select(pl.lit("child").alias("id"), Age=9.0)
    with capture_warnings() as warnings:
        modified = mm.read_cohort(pl.concat([table, child], how="diagonal"))
        actual = mm.trajectories.profile(modified, model=model, threads=1)
    assert_frame_equal(actual.tables()["hazards"], fit_hazards(cohort, model=model, threads=2))
    assert "Could not assign 1 of the people to a cluster: under 20 (1)." in warnings


def test_sex_specific_disease_is_fitted_in_that_sex(sex_specific_table, model):
    both_sexes = mm.read_cohort(sex_specific_table)
    men = mm.read_cohort(sex_specific_table.filter(Sex="2"))
    actual = fit_hazards(both_sexes, model=model, outcome="n40")
    expected = fit_hazards(men, model=model, outcome="n40")
    assert_frame_equal(actual.drop("n_people"), expected.drop("n_people"))


def test_disease_without_cases_is_reported_as_not_fitted(sex_specific_table, model):
    cohort = mm.read_cohort(sex_specific_table)
    case_rows, _ = cohort.get_cases("N40")
    controls = cohort.filter(~np.isin(np.arange(N_PEOPLE), case_rows))
    result = call_without_warnings(
        mm.trajectories.profile, controls, model=model, outcome="N40", allow_missing=True
    )
    assert set(result.tables()["hazards"]["note"]) == {"not fitted: there is no event"}
    assert not mm.figures(result)
    assert "hazards" in mm.figures(result, min_count=1)


def test_birth_year_and_numeric_covariates_are_continuous(cohort, model):
    rng = np.random.default_rng(1)
    birth_year = rng.integers(1935, 1970, N_PEOPLE)
    bmi = rng.normal(27, 4, N_PEOPLE).round(1)
    birth_date = pl.format("{}-03-01", pl.Series(birth_year))
    table = cohort.table().with_columns(birth_date=birth_date, bmi=bmi)
    actual = fit_hazards(mm.read_cohort(table, covariates=["bmi"]), model=model, outcome="F32")

    case_rows, onsets = cohort.get_cases("F32")
    time = cohort.age.copy()
    time[case_rows] = onsets
    event = np.isin(range(N_PEOPLE), case_rows)
    sex, income = cohort.covariates
    covariates = np.column_stack([sex == "2", income == "2", income == "3", birth_year, bmi])
    membership = assign_clusters(cohort, model) == 1
    expected = mm.numerics.cox(time, event, membership, covariates)
    assert actual["log_hr"][0] == pytest.approx(expected.log_hr)

    exported = mm.read_cohort(table, covariates=["bmi", "birth_year"]).table()
    assert exported["birth_year"].cast(int).to_list() == birth_year.tolist()
    reimported = mm.read_cohort(exported, covariates=["bmi"])
    assert_frame_equal(fit_hazards(reimported, model=model, outcome="F32"), actual)


@pytest.mark.parametrize("people", ["all", "confident"])
def test_published_demo_matches_r_survival(reference, people):
    directory = reference / "trajectories"
    expected_cox = pl.read_csv(directory / "expected/cox.csv").filter(sample=people)
    expected_cox = expected_cox.with_columns(pl.col("disease").replace("MDD", "F32+F33"))
    expected_curves = pl.read_csv(directory / "expected/kaplan_meier.csv").filter(sample=people)
    tables = call_without_warnings(
        mm.trajectories.profile,
        mm.read_cohort(directory / "demo_dataset.csv"),
        model=mm.read_model(directory / "cluster-definitions-all-7.xlsx"),
        outcome=expected_cox["disease"].unique().to_list(),
        paper=True,
        people=people,
    ).tables()

    hazards = tables["hazards"].join(expected_cox, ["disease", "cluster"], suffix="_r")
    assert len(hazards) == 42
    for name, r_name in {
        "log_hr": "coef",
        "se": "se_robust_person",
        "se_model": "se_model_r",
        "n_cases": "n_events",
        "p": "p_robust_person",
        "q": "q_robust_person",
        "n_people": "n_people_r",
    }.items():
        assert hazards[name].to_numpy() == pytest.approx(hazards[r_name].to_numpy(), abs=1e-6)

    curves = tables["survival"].filter(disease="F32+F33")
    curves = curves.join(expected_curves, ["cluster", "age"], suffix="_r")
    assert len(curves) == len(expected_curves)
    for name, r_name in {
        "survival": "survival_r",
        "se": "se_robust",
        "se_greenwood": "se_greenwood_r",
    }.items():
        assert curves[name].to_numpy() == pytest.approx(curves[r_name].to_numpy(), abs=1e-6)
    expected_at_risk = curves["weight_at_risk"].to_numpy()
    assert curves["at_risk"].to_numpy() == pytest.approx(expected_at_risk, rel=1e-6)


@pytest.mark.slow
def test_type_1_error_is_nominal_with_published_model(reference):
    cohort = mm.read_cohort(reference / "trajectories/demo_dataset.csv")
    model = mm.read_model(reference / "trajectories/cluster-definitions-all-7.xlsx")
    rng = np.random.default_rng(1)
    replicates = [simulate_null_disease(cohort, rng, 260) for _ in range(140)]
    hazards = fit_null_replicates(replicates, model)
    assert hazards["p"].count() == 980
    assert 0.03 < (hazards["p"] < 0.05).mean() <= 0.07
