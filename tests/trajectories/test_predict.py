"""`trajectories predict`: its risks, its held-out evaluation, its report and its command."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.io.json_files import write_document
from multimorb.report.builder import build_page
from multimorb.report.disclosure import build_control
from multimorb.trajectories._predict import cross_validation
from multimorb.trajectories._predict.cross_validation import refit_classes
from tests.support.identifiable import read_page_text
from tests.support.tables import read_tsv

pytestmark = pytest.mark.filterwarnings("ignore::multimorb.DataWarning")


def fit_model(cohort, k):
    return replace(refit_classes(cohort, k, seed=1), checksum=cohort.compute_checksum())


def predict_risks(cohort, model, horizon=10, **options):
    return mm.trajectories.predict(cohort, model=model, horizon=horizon, evaluate=False, **options)


def format_page_text(result, min_count=10):
    page = build_page(result, build_control(result, min_count))
    cells = [str(entry.table.rows()) for entry in page.tables]
    return " ".join([*page.summary, page.methods, *cells])


def build_score_model(diseases):
    values = np.ones((len(diseases), 1, 2))
    weights = TrajectoryWeights(AgeIntervals([50, 70]), ("F32",), diseases, values)
    return TrajectoryModel.from_centres(weights, np.zeros(2), np.ones(2), np.eye(2))


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.registry(1, n_people=2_000, n_diseases=12, frailty_sd=1.0).cohort


@pytest.fixture(scope="module")
def model(cohort):
    return fit_model(cohort, 1)


@pytest.fixture(scope="module")
def result(cohort, model):
    return mm.trajectories.predict(cohort, model=model, horizon=10, threads=2)


@pytest.mark.slow
def test_risks_match_simulated_futures_and_beat_baselines(monkeypatch):
    simulation = mm.simulate.registry(2, n_people=20_000, n_diseases=21)
    cohort = simulation.cohort
    model = fit_model(cohort, 4)
    for horizon in 3, 20:
        result = predict_risks(cohort, model, horizon)
        risks = result.risks.select(simulation.diseases).to_numpy()
        stop = np.minimum(cohort.age + horizon, simulation.true_death_age)[:, None]
        is_case = (simulation.true_onsets > cohort.age[:, None]) & (simulation.true_onsets <= stop)
        assert np.nansum(risks) == pytest.approx(is_case[~np.isnan(risks)].sum(), rel=0.05)
        n_deaths = np.count_nonzero(
            ~cohort.died & (simulation.true_death_age <= cohort.age + horizon)
        )
        assert result.death_risks["death"].sum() == pytest.approx(n_deaths, rel=0.05)

    monkeypatch.setattr(cross_validation, "refit_classes", lambda *_: model)
    other_cohort = mm.simulate.registry(3, n_people=6_000, n_diseases=21).cohort
    result = mm.trajectories.predict(other_cohort, model=model, horizon=10)
    accuracy = result.tables()["accuracy"].row(
        by_predicate=pl.col("predictor") == "supplied_model", named=True
    )
    assert accuracy["gain_age_sex"] > accuracy["gain_disease_count"]
    assert accuracy["gain_disease_count_ci_low"] > 0
    assert accuracy["oe_ratio_ci_low"] < 1 < accuracy["oe_ratio_ci_high"]


def test_risks_are_missing_after_diagnosis_or_death_with_reasons(cohort, model):
    age = cohort.age.copy()
    age[np.flatnonzero(~cohort.died)[:3]] = np.nan
    result = predict_risks(replace(cohort, age=age), model)
    assert result.risks.columns == ["id", *cohort.diseases]
    assert result.risks["id"].equals(cohort.ids)
    is_excluded = cohort.died | np.isnan(age)
    has_disease = ~np.isnan(cohort.table().select(cohort.diseases).to_numpy())
    risks = result.risks.drop("id").to_numpy()
    np.testing.assert_array_equal(np.isnan(risks), has_disease | is_excluded[:, None])
    np.testing.assert_array_equal(result.death_risks["death"].is_null(), is_excluded)
    assert 0 < np.nanmin(risks) < np.nanmax(risks) < 1
    n_deaths = cohort.died.sum()
    assert result.people.rows() == [
        ("died", n_deaths),
        ("age missing", 3),
        ("predicted", 1_997 - n_deaths),
    ]
    np.testing.assert_array_equal(
        result.diseases["n_already_diagnosed"], has_disease[~is_excluded].sum(axis=0)
    )
    text = format_page_text(result)
    assert f"for about {2_000 - n_deaths:,} people" in text
    assert "('age missing', '<10')" in text


def test_disease_of_other_sex_has_zero_risk_despite_miscoded_person(cohort):
    is_male = (cohort.covariates["Sex"] == "2").to_numpy()
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    rows, onsets = cases.pop("K11")
    is_included = is_male[rows]
    is_included[np.argmin(is_included)] = True
    cases["C61"] = (rows[is_included], onsets[is_included])
    cohort = mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)
    risks = predict_risks(cohort, fit_model(cohort, 1)).risks["C61"]
    assert risks.filter(~is_male).max() == 0
    assert risks.filter(is_male).min() > 0


def test_death_lowers_risks_and_its_absence_is_stated(cohort, model):
    survivors = replace(cohort, died=None).filter(~cohort.died)
    with_death = predict_risks(survivors, model)
    without_death = predict_risks(survivors, replace(model, mortality=None))
    assert (with_death.diseases["mean_risk"] < 0.97 * without_death.diseases["mean_risk"]).all()
    assert "death_risks" not in without_death.tables()
    assert "assume that everyone survives" in format_page_text(without_death)
    assert "allow for death" in format_page_text(with_death)
    refitted = predict_risks(cohort, replace(model, mortality=None))
    assert refitted.mortality_source == "cohort"
    assert_frame_equal(refitted.risks, predict_risks(cohort, model).risks)


def test_risks_match_closed_form_under_trend_in_year_of_birth():
    rng = np.random.default_rng(4)
    birth_year = rng.integers(1940, 1975, 40_000).astype(float)
    age = 2020 - birth_year
    scales = 0.3 * np.exp(0.03 * (birth_year - 1955))
    cases = {}
    for disease in "E11", "I10", "J45", "M19":
        onsets = 70 * (rng.exponential(size=len(age)) / scales) ** (1 / 3)
        cases[disease] = (np.flatnonzero(onsets <= age), onsets[onsets <= age])
    cohort = mm.Cohort.from_cases(pl.int_range(len(age), eager=True), age, pl.DataFrame(), cases)
    cohort = replace(cohort, birth_year=birth_year)
    risks = predict_risks(cohort, fit_model(cohort, 1), 15).risks.drop("id").to_numpy()
    expected = -np.expm1(scales * (age**3 - (age + 15) ** 3) / 70**3)
    for mask in age < 55, age >= 55:
        assert np.nanmean(risks[mask] / expected[mask, None]) == pytest.approx(1, abs=0.05)


def test_extrapolation_beyond_fitted_ages_is_reported(cohort, model):
    result = predict_risks(cohort, model, 20)
    expected = np.count_nonzero(~cohort.died & (cohort.age + 20 > model.age_range[1]))
    assert any(f"horizon of {expected:,} of the" in text for text in result.provenance.warnings)
    assert "was not fitted" in format_page_text(result)
    middle_aged = cohort.filter((cohort.age > 50) & (cohort.age < 60))
    assert predict_risks(middle_aged, model, 5).n_extrapolated == 0


def test_results_do_not_depend_on_threads_row_order_or_column_order(cohort, model, result):
    shuffled = mm.read_cohort(cohort.table().sample(fraction=1, shuffle=True, seed=1)[:, ::-1])
    actual = mm.trajectories.predict(shuffled, model=model, horizon=10, threads=1).tables()
    for name, expected in result.tables().items():
        assert_frame_equal(actual[name], expected, check_row_order="id" not in expected)


def test_evaluation_refits_on_other_people_and_earlier_records(cohort, model, monkeypatch):
    training_ids = []
    predict = cross_validation.RiskPredictor.predict_risks

    def record_training(training, k, seed):
        training_ids.append(set(training.ids))
        return replace(model, checksum="refitted")

    def check_history(predictor, history, *arguments):
        if predictor.model.checksum == "refitted":
            assert training_ids[-1].isdisjoint(history.ids)
            assert np.ptp(history.age) == 0
            assert history.onsets.max() <= history.age[0]
            assert not history.died.any()
        return predict(predictor, history, *arguments)

    monkeypatch.setattr(cross_validation, "refit_classes", record_training)
    monkeypatch.setattr(cross_validation.RiskPredictor, "predict_risks", check_history)
    subset = cohort.filter(np.arange(len(cohort)) < 600)
    result = mm.trajectories.predict(subset, model=model, horizon=10, threads=1)
    assert [len(ids) for ids in training_ids] == [480] * 5
    predictors = result.tables()["accuracy"]["predictor"].to_list()
    assert predictors == ["model", "supplied_model", "age_sex", "disease_count"]
    assert "is optimistic otherwise" in format_page_text(result)


def test_large_cohort_has_fewer_folds(cohort, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_HELD_OUT_PEOPLE", 500)
    monkeypatch.setattr(cross_validation, "MAX_TRAINING_PEOPLE", 1_000)
    folds = cross_validation.split_folds(cohort, 1)
    assert [(fold.is_held_out.sum(), fold.is_training.sum()) for fold in folds] == [
        (400, 1_000),
        (100, 1_000),
    ]
    assert not any((fold.is_held_out & fold.is_training).any() for fold in folds)


def test_evaluation_of_fitted_cohort_has_paired_gains(result):
    accuracy = result.tables()["accuracy"]
    assert accuracy["predictor"].to_list() == ["model", "age_sex", "disease_count"]
    assert accuracy["gain_age_sex"][0] == pytest.approx(accuracy["auc"][0] - accuracy["auc"][1])
    assert accuracy["gain_age_sex_ci_low"][0] > 0
    by_disease = result.tables()["disease_accuracy"].filter(predictor="model")
    assert by_disease["auc"].mean() == pytest.approx(accuracy["auc"][0])
    for table in accuracy, result.tables()["death_accuracy"]:
        assert table["oe_ratio"].is_between(0.85, 1.15).all()


def test_report_omits_rarer_diseases_also_from_totals(result):
    by_disease = result.evaluation.by_disease.filter(predictor="model")
    min_count = int(by_disease["n_cases"].median())
    reportable = by_disease.filter(pl.col("n_cases") >= min_count)
    page = build_page(result, build_control(result, min_count))
    assert page.tables[1].table["disease"].equals(reportable["disease"])
    auc = re.search(rf"over {len(reportable)} diseases is ([\d.]+)", " ".join(page.summary))[1]
    assert float(auc) == pytest.approx(reportable["auc"].mean(), abs=1e-3)
    assert "no disease has enough new cases" in format_page_text(result, 1_000)


@pytest.mark.parametrize(
    ("n_people", "horizon", "reason"),
    [
        (30, 10, "fewer than 100 people have any time at risk"),
        (2_000, 40, "too few people were at risk for the whole horizon"),
        (300, 0.05, "no disease has 10 new cases"),
    ],
)
def test_risks_are_returned_when_evaluation_is_impossible(cohort, model, n_people, horizon, reason):
    subset = cohort.filter(np.arange(len(cohort)) < n_people)
    result = mm.trajectories.predict(subset, model=model, horizon=horizon)
    assert result.n_predicted == np.count_nonzero(~subset.died)
    assert f"Accuracy is not reported, because {reason}" in format_page_text(result)
    assert set(result.tables()) == {"risks", "death_risks", "diseases", "people"}


def test_one_person_has_same_risks_as_in_cohort(cohort, model, result):
    mask = np.arange(len(cohort)) == np.argmin(cohort.died)
    single = mm.trajectories.predict(cohort.filter(mask), model=model, horizon=10)
    assert_frame_equal(single.risks, result.risks.filter(mask))
    assert "withheld" in format_page_text(single)


def test_cohort_of_deceased_has_no_risks(cohort, model):
    result = predict_risks(cohort.filter(cohort.died), model)
    assert result.risks["F32"].is_null().all()
    assert "for 0 people" in format_page_text(result)


def test_absent_disease_requires_allow_missing(cohort, model):
    reduced = mm.read_cohort(cohort.table().filter(~cohort.died).drop("K11").head(50))
    with pytest.raises(mm.InputError, match="allow_missing"):
        predict_risks(reduced, model)
    diseases = predict_risks(reduced, model, allow_missing=True).diseases.filter(disease="K11")
    assert diseases["n_predicted", "not_evaluated"].row(0) == (50, "absent from the cohort")


def test_score_model_is_replaced_by_latent_fit(cohort):
    score_model = build_score_model(("A00", "J01", "M02"))
    result = predict_risks(cohort.filter(np.arange(len(cohort)) < 300), score_model)
    assert result.risks.columns == ["id", "F32", "J01", "M02"]
    assert result.get_extra_outputs() == {"model": result.model}
    assert any("1 disease of the model" in text for text in result.provenance.warnings)
    assert "has no hazards" in format_page_text(result)
    with pytest.raises(mm.InputError, match="method='latent'"):
        predict_risks(cohort.filter(np.arange(len(cohort)) < 5), score_model)


@pytest.mark.parametrize("horizon", [0, -1, 101, float("nan"), "10"])
def test_invalid_horizon_is_rejected(cohort, model, horizon):
    with pytest.raises(mm.InputError, match="`horizon` must be a number from"):
        predict_risks(cohort, model, horizon)


def test_model_without_time_at_risk_is_rejected(cohort, model):
    with pytest.raises(mm.InputError, match="no hazards of new diagnoses"):
        predict_risks(cohort, replace(model, person_years=0 * model.person_years))


def test_command_writes_risks_of_function(cohort, model, result, run_command):
    mm.write_cohort(cohort, "cohort.tsv")
    write_document(model, Path("model.json"))
    arguments = "cohort.tsv --model model.json --horizon 10 --no-evaluate --out out"
    run_command("trajectories", "predict", *arguments.split())
    assert_frame_equal(
        read_tsv(Path("out/risks.tsv")), result.risks, check_dtypes=False, rel_tol=1e-3
    )
    assert "10-year risks of 12 diseases" in read_page_text(Path("out"))
