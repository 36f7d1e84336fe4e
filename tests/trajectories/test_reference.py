"""Comparisons with the R scripts of Gezsi et al. 2024, on their demo cohort and published model."""

import json

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.trajectories._relevance.interval_data import IntervalData
from tests.support.sumstats import call_without_warnings


@pytest.fixture(scope="module")
def directory(reference):
    return reference / "trajectories"


@pytest.fixture(scope="module")
def model(directory):
    return mm.read_model(directory / "cluster-definitions-all-7.xlsx")


@pytest.fixture(scope="module")
def cohort(directory):
    return mm.read_cohort(directory / "demo_dataset.csv")


def assign_tables(cohort, model):
    return call_without_warnings(mm.trajectories.assign, cohort, model=model).tables()


def test_memberships_match_r(directory, model, cohort):
    actual = assign_tables(cohort, model)["membership"]
    for name, columns, tolerance in [
        ("indices", "cluster", 0),
        ("variables", "^change_.*$", 1e-12),
        ("probabilities", "^p_.*$", 1e-6),
        ("probabilities_logodds", "^logodds_.*$", 2e-5),
    ]:
        path = directory / "expected" / f"cluster_{name}.txt"
        expected = pl.read_csv(path, separator="\t", null_values="NA", infer_schema_length=None)
        np.testing.assert_allclose(actual.select(columns), expected[:, 1:], rtol=0, atol=tolerance)
        assert actual["id"].to_list() == expected["rowId"].cast(str).to_list()
    assert actual["low_confidence"].sum() == 256


def test_edge_cases_match_r_except_for_documented_departures(directory, model):
    cohort = mm.read_cohort(directory / "edge_cases.csv")
    actual = assign_tables(cohort, model)["membership"]
    expected = pl.read_csv(directory / "expected" / "edge_cases_r_output.csv", null_values="NA")
    is_assigned = actual["cluster"].is_not_null()
    assert actual.filter(~is_assigned)["id"].to_list() == ["age_19_with_disease", "age_missing"]
    assert set(cohort.unusable["id"]) == {"onset_after_age", "onset_negative"}
    np.testing.assert_allclose(
        actual.filter(is_assigned).select("cluster", r"^p_\d$"),
        expected.filter(is_assigned).select("cluster", r"^p\d$"),
        atol=1e-6,
    )


@pytest.mark.slow
def test_network_variables_match_r(directory, cohort):
    result = call_without_warnings(
        mm.trajectories.relevance, cohort, target=["F32", "F33"], paper=True, budget=0.01
    )
    diseases = [*result.included_diseases, *result.targets]
    assert len(diseases) == 355
    expected = pl.read_csv(directory / "expected" / "network_slices.csv")
    for interval in range(4):
        data = IntervalData.from_cohort(
            cohort, result.intervals, interval, diseases, ["Sex", "Income"]
        )
        actual = set()
        for index, (name, lag, levels) in enumerate(data.variables):
            if name in cohort.diseases:
                r_name = f"interval{interval + 1 - lag}.{name}"
                actual.add((data.n_people, r_name, int(index >= data.n_nodes), len(levels[0])))
            else:
                actual.add((data.n_people, name, 1, None))
        assert actual == set(expected.filter(slice=interval + 1)[:, 1:].rows())


def test_kmeans_matches_best_of_5000_starts_in_r(directory, model, cohort):
    expected = json.loads((directory / "expected" / "kmeans.json").read_text())
    result = call_without_warnings(mm.trajectories.run, cohort, weights=model.weights, k=7)
    np.testing.assert_allclose(result.model.mean, expected["mean"], atol=1e-12)
    np.testing.assert_allclose(result.model.sd, expected["sd"], atol=1e-12)
    np.testing.assert_allclose(result.model.centres, expected["centres_scaled"], atol=1e-9)
    np.testing.assert_allclose(result.model.burden, expected["burden"])
    assert result.fit.sizes.tolist() == expected["sizes"]
    silhouette = result.fit.guides.filter("selected")["silhouette"].item()
    assert silhouette == pytest.approx(expected["mean_silhouette"])


def test_agreement_under_truncated_follow_up(model, cohort):
    actual = assign_tables(cohort, model)["follow_up"]["same_cluster"].to_list()
    assert actual == pytest.approx([0.25, 0.32, 0.66], abs=0.005)
