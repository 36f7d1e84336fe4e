"""`trajectories subsets`."""

from dataclasses import replace

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.trajectories.assigners import build_assigner
from tests.support.class_factors import fit_registry_model
from tests.support.cohorts import draw_random_weights
from tests.support.sumstats import call_without_warnings


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(3, n_people=1500, n_diseases=12).cohort


@pytest.fixture(scope="module")
def model(cohort):
    weights = draw_random_weights(cohort)
    return call_without_warnings(mm.trajectories.run, cohort, weights=weights, k=4, starts=10).model


@pytest.fixture(scope="module")
def tables(cohort, model):
    return run_subsets(cohort, model=model, repeats=20, size=700, threads=1)


def run_subsets(cohort, **options):
    return call_without_warnings(mm.trajectories.subsets, cohort, **options).tables()


def compute_metrics_by_reassignment(cohort, model, diseases):
    """Return the four metrics, by running `assign` with negligible weight outside `diseases`."""
    is_included = np.isin(model.weights.diseases, diseases)[:, None, None]
    values = np.where(is_included, model.weights.values, 1e-200 * model.weights.values)
    reduced_model = replace(model, weights=replace(model.weights, values=values))
    full = call_without_warnings(mm.trajectories.assign, cohort, model=model).members
    reduced = call_without_warnings(mm.trajectories.assign, cohort, model=reduced_model).members
    return compare_members(full, reduced)


def compare_members(full, reduced):
    is_match = full.cluster == reduced.cluster
    recalls = [is_match[full.cluster == cluster].mean() for cluster in np.unique(full.cluster)]
    errors = full.p - reduced.p
    return is_match.mean(), np.mean(recalls), abs(errors).mean(), (errors**2).mean()


def test_greedy_and_requested_subsets_match_reassignment(cohort, model):
    subset = ["i10", "J45", "A00"]
    table = run_subsets(cohort, model=model, paper=True, repeats=5, subset=subset)["subsets"]
    metrics = table.select("accuracy", "balanced_accuracy", "mae", "mse")
    order = table.filter(method="greedy")["added"].to_list()[1:]
    assert sorted(order) == sorted(model.weights.diseases)
    for size in range(len(order) + 1):
        expected = compute_metrics_by_reassignment(cohort, model, order[:size])
        assert metrics.row(size) == pytest.approx(expected, abs=1e-9)
    for size in range(1, len(order)):
        for alternative in order[size:]:
            diseases = [*order[: size - 1], alternative]
            accuracy, *_ = compute_metrics_by_reassignment(cohort, model, diseases)
            assert accuracy <= metrics["accuracy"][size] + 1e-9
    expected = compute_metrics_by_reassignment(cohort, model, ["I10", "J45"])
    assert metrics.row(-1) == pytest.approx(expected)


def test_metrics_are_invariant_to_row_order_and_threads(cohort, model, tables):
    reversed_cohort = mm.read_cohort(cohort.table().reverse())
    actual = run_subsets(reversed_cohort, model=model, repeats=20, size=700, threads=2)
    assert_frame_equal(actual["subsets"], tables["subsets"])


def test_accuracy_is_one_with_all_diseases_and_one_over_k_under_null_models(tables):
    final_accuracy = dict(tables["subsets"].select("method", "accuracy").iter_rows())
    expected = {"greedy": 1, "random": 1, "null_random": 0.25, "null_uniform": 0.25}
    assert final_accuracy == pytest.approx(expected, abs=0.01)


def test_follow_up_accuracy_matches_assign(cohort, model, tables):
    assignment = call_without_warnings(mm.trajectories.assign, cohort, model=model)
    expected = [*assignment.tables()["follow_up"]["same_cluster"], 1]
    assert tables["follow_up"]["accuracy"].to_list() == pytest.approx(expected)


def test_follow_up_accuracy_on_published_demo(reference):
    cohort = mm.read_cohort(reference / "trajectories/demo_dataset.csv")
    model = mm.read_model(reference / "trajectories/cluster-definitions-all-7.xlsx")
    table = run_subsets(cohort, model=model, repeats=1)["follow_up"]
    assert table["accuracy"].round(2).to_list() == [0.25, 0.32, 0.66, 1]


@pytest.fixture(scope="module")
def registry():
    return mm.simulate.registry(1, n_people=700, n_diseases=10, class_ratio=15, frailty_sd=0.5)


@pytest.fixture(scope="module")
def latent_model(registry):
    return fit_registry_model(registry.cohort, registry.true_class)


def test_latent_subsets_match_reassignment_without_omitted_diseases(registry, latent_model):
    cohort = registry.cohort
    options = {"model": latent_model, "paper": True, "repeats": 12, "subset": ["f32", "J01"]}
    frames = run_subsets(cohort, threads=1, **options)
    assert_frame_equal(run_subsets(cohort, threads=2, **options)["subsets"], frames["subsets"])
    assigner = build_assigner(cohort, latent_model, allow_missing=False, threads=1)

    def compute_metrics(diseases):
        reduced = assigner.compute_members_without(set(cohort.diseases) - set(diseases))
        return compare_members(assigner.members, reduced)

    table = frames["subsets"]
    metrics = table.select("accuracy", "balanced_accuracy", "mae", "mse")
    order = table.filter(method="greedy")["added"].to_list()[1:]
    for size in range(len(order) + 1):
        assert metrics.row(size) == pytest.approx(compute_metrics(order[:size]), abs=1e-5)
    alternatives = [compute_metrics([*order[:2], disease])[0] for disease in order[2:]]
    assert max(alternatives) == pytest.approx(metrics["accuracy"][3])
    assert metrics.row(-1) == pytest.approx(compute_metrics(["F32", "J01"]), abs=1e-5)

    truncated = build_assigner(cohort.truncate(60), assigner.model, allow_missing=False).members
    row = frames["follow_up"].filter(followed_to=60).drop("followed_to").row(0)
    assert row == pytest.approx((700, *compare_members(assigner.members, truncated)), abs=1e-5)


@pytest.mark.parametrize("analysis", ["subsets", "risk_factors"])
def test_model_with_one_class_is_rejected(registry, latent_model, analysis):
    model = replace(latent_model, proportions=np.ones(1), ratios=latent_model.ratios[:1])
    with pytest.raises(mm.InputError, match="1 class, so there are no clusters"):
        getattr(mm.trajectories, analysis)(registry.cohort, model=model)
