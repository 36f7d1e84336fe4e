"""The k-means step of `trajectories run` and `trajectories fit`."""

from dataclasses import replace

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.data.washout import Washout
from multimorb.numerics.cluster_metrics import compute_silhouettes
from tests.support.cohorts import draw_random_weights, make_cohort
from tests.support.sumstats import call_without_warnings

N_CLUSTERS = 5


def run_clustering(cohort, weights, **options):
    options = {"starts": 10, "stability": 0, **options}
    return call_without_warnings(mm.trajectories.run, cohort, weights=weights, **options)


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(1, n_people=3000, n_diseases=12).cohort


@pytest.fixture(scope="module")
def result(cohort):
    return run_clustering(cohort, draw_random_weights(cohort), k=N_CLUSTERS, stability=3)


def test_model_is_fitted_to_people_with_complete_follow_up(cohort, result):
    model = result.model
    is_complete = cohort.age >= 70
    changes = result.changes.T[is_complete]
    clusters = result.members.cluster[is_complete]
    np.testing.assert_allclose(model.mean, changes.mean(axis=0))
    np.testing.assert_allclose(model.sd, changes.std(axis=0, ddof=1))
    mean_changes = [changes[clusters == index + 1].mean(axis=0) for index in range(N_CLUSTERS)]
    mean_scores = np.cumsum(mean_changes, axis=1)
    np.testing.assert_allclose(model.scores, mean_scores, atol=1e-9)
    np.testing.assert_allclose(model.burden, mean_scores @ [60, 40, 20, 5])


def test_clusters_are_numbered_by_ascending_burden(result):
    assert (np.diff(result.model.burden) > 0).all()


def test_low_confidence_depends_only_on_follow_up(cohort, result):
    np.testing.assert_array_equal(result.low_confidence, cohort.age < 60)


def test_paper_selects_the_published_rule_for_low_confidence(cohort, result):
    published = run_clustering(cohort, result.model.weights, k=N_CLUSTERS, paper=True)
    expected = (cohort.age < 60) & (published.members.p.max(axis=0) <= 0.25)
    np.testing.assert_array_equal(published.low_confidence, expected)


def test_validity_indices_match_their_definitions(cohort, result):
    model = result.model
    is_complete = cohort.age >= 70
    points = (result.changes.T[is_complete] - model.mean) / model.sd
    labels = result.members.cluster[is_complete] - 1
    indicators = np.eye(N_CLUSTERS)[labels]
    sizes = indicators.sum(axis=0)

    distances = np.linalg.norm(points[:, None] - points, axis=2)
    mean_distances = distances @ indicators / (sizes - indicators)
    within = mean_distances[indicators > 0]
    between = np.where(indicators > 0, np.inf, mean_distances).min(axis=1)
    radii = np.linalg.norm(points - model.centres[labels], axis=1)
    explained = 1 - (radii**2).sum() / (points**2).sum()
    mean_radii = radii @ indicators / sizes
    separations = np.linalg.norm(model.centres[:, None] - model.centres, axis=2)
    np.fill_diagonal(separations, np.inf)
    df_ratio = (len(points) - N_CLUSTERS) / (N_CLUSTERS - 1)
    expected = {
        "k": N_CLUSTERS,
        "silhouette": np.mean((between - within) / np.maximum(between, within)),
        "explained": explained,
        "calinski_harabasz": explained / (1 - explained) * df_ratio,
        "davies_bouldin": ((mean_radii[:, None] + mean_radii) / separations).max(axis=1).mean(),
    }

    actual = result.fit.guides.filter("selected").select(list(expected)).row(0, named=True)
    assert actual == pytest.approx(expected)


def test_subsampled_silhouette_approximates_exact_silhouette():
    points = np.random.default_rng(1).normal(size=(20_000, 2))
    labels = (points[:, 0] > 0).astype(int)
    counts = np.ones(len(points))
    subsampled = compute_silhouettes(points, counts, [labels], 1)
    exact = compute_silhouettes(points[:4000], counts[:4000], [labels[:4000]], 1)
    assert subsampled == pytest.approx(exact, abs=0.01)


@pytest.fixture(scope="module")
def three_clusters():
    """Return a cohort with three distinct clusters, its weights, and its true labels."""
    rng = np.random.default_rng(1)
    true_labels = rng.integers(3, size=900)
    cluster_onsets = np.array([np.nan, 50, 10])
    onsets = np.where(rng.random((20, 900)) < 0.9, cluster_onsets[true_labels], np.nan)
    cohort = make_cohort([75] * 900, **{f"K{index:02}": row for index, row in enumerate(onsets)})
    values = np.tile([[1.0] * 4, [0] * 4], (20, 1, 1))
    weights = TrajectoryWeights(AgeIntervals(), ("F32",), cohort.diseases, values)
    return cohort, weights, true_labels


def test_simulated_clusters_and_their_number_are_recovered(three_clusters):
    cohort, weights, true_labels = three_clusters
    result = run_clustering(cohort, weights, stability=5)
    assert result.stability["stability"].to_list() == [1, 1, 1]
    assert not result.provenance.warnings
    np.testing.assert_array_equal(result.members.cluster, true_labels + 1)
    assert result.tables()["follow_up"]["same_cluster"][-1] == 1


def test_k_at_the_edge_of_the_search_is_reported(three_clusters):
    cohort, weights, _ = three_clusters
    result = run_clustering(cohort, weights, max_k=3)
    assert result.format_summary_line().endswith("k is at the edge of the search")
    assert "Increase `max_k`" in result.provenance.warnings[0]
    assert not run_clustering(cohort, weights, k=10).fit.is_at_edge


def test_arbitrary_partition_is_not_stable():
    rng = np.random.default_rng(1)
    onsets = rng.uniform(0, 140, (80, 300))
    cases = {f"K{index:02}": np.where(row < 70, row, np.nan) for index, row in enumerate(onsets)}
    cohort = make_cohort([75] * 300, **cases)
    values = np.tile([[1.0] * 4, [0] * 4], (80, 1, 1))
    weights = TrajectoryWeights(AgeIntervals(), ("F32",), cohort.diseases, values)
    assert run_clustering(cohort, weights, k=6, stability=10).stability["stability"].mean() < 0.7


def test_late_entry_limits_the_model_to_observed_bounds():
    cohort = mm.simulate.registry(n_people=1500, n_diseases=9).cohort
    cohort = replace(cohort, fixed_washout=Washout(5))
    result = run_clustering(cohort, draw_random_weights(cohort), k=3)
    assert result.model.weights.intervals.bounds == (60, 70)
    assert "omit the earliest bounds (20 and 40)" in result.provenance.warnings[0]
    assert result.fit.sizes.sum() == np.sum((cohort.risk_start <= 60) & (cohort.age >= 70))
    with pytest.raises(mm.InputError, match="Records start too late for scores"):
        run_clustering(cohort.filter(cohort.entry_age > 55), result.model.weights, k=3)


def test_model_is_invariant_to_row_order_and_threads(cohort, result):
    shuffled = mm.read_cohort(cohort.table().sample(fraction=1, shuffle=True, seed=1))
    actual = run_clustering(shuffled, result.model.weights, k=N_CLUSTERS, stability=3, threads=1)
    assert_frame_equal(actual.stability, result.stability, check_exact=True)
    assert actual.model.to_dict() == result.model.to_dict()
    assert_frame_equal(
        actual.tables()["membership"].sort("id"), result.tables()["membership"].sort("id")
    )


def test_saved_model_reproduces_memberships(cohort, result, tmp_path):
    model = mm.read_model(mm.save(result, tmp_path / "out", report=False) / "model.json")
    actual = call_without_warnings(mm.trajectories.assign, cohort, model=model)
    assert_frame_equal(
        actual.tables()["membership"], result.tables()["membership"], check_exact=True
    )


@pytest.mark.parametrize(
    ("ages", "options", "message"),
    [
        ([60] * 4, {}, "lower `bounds`"),
        ([80] * 4, {"k": 3}, "at least 3 distinct score trajectories"),
        ([80] * 4, {"k": 1}, "`k` must"),
        ([80] * 4, {"target": "I10"}, "cannot be combined with `target`"),
    ],
)
def test_infeasible_clustering_is_rejected(ages, options, message):
    cohort = make_cohort(ages, I10=[5, None, None, None], J45=[None] * 4)
    with pytest.raises(mm.InputError, match=message):
        run_clustering(cohort, draw_random_weights(cohort), **options)
