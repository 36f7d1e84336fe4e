"""Weighted k-means: optimality, invariances and input validation."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multimorb as mm
from multimorb.numerics import kmeans
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index


def compute_within_ss(x, labels, weights):
    """Return the weighted within-cluster sum of squares, from its definition."""
    within_ss = 0.0
    for label in np.unique(labels):
        is_member = labels == label
        centre = np.average(x[is_member], 0, weights[is_member])
        within_ss += weights[is_member] @ ((x[is_member] - centre) ** 2).sum(axis=1)
    return within_ss


def make_blobs(seed, n_points, n_dimensions, k, separation=6):
    rng = np.random.default_rng(seed)
    labels = np.arange(n_points) % k
    noise = rng.normal(size=(n_points, n_dimensions))
    centres = separation * rng.normal(size=(k, n_dimensions))
    return noise + centres[labels], labels


@given(st.integers(0, 10**6), st.sampled_from([(40, 1), (90, 2), (25, 60)]), st.integers(1, 5))
def test_no_single_move_lowers_the_sum_of_squares(seed, shape, k):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape)
    weights = rng.uniform(0.2, 5, shape[0])
    fit = kmeans(x, k, starts=1, weights=weights, seed=seed)
    assert fit.within_ss == pytest.approx(compute_within_ss(x, fit.labels, weights), 1e-10)
    for label, centre in enumerate(fit.centres):
        is_member = fit.labels == label
        assert centre == pytest.approx(np.average(x[is_member], 0, weights[is_member]))
    for index, label in product(range(len(x)), range(k)):
        moved_labels = np.where(np.arange(len(x)) == index, label, fit.labels)
        assert compute_within_ss(x, moved_labels, weights) >= fit.within_ss * (1 - 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_optimum_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8, 3))
    weights = rng.uniform(0.5, 3, 8)
    expected = min(
        compute_within_ss(x, np.array((0, *labels)), weights)
        for labels in product(range(3), repeat=7)
    )
    assert kmeans(x, 3, weights=weights).within_ss == pytest.approx(expected)


def test_float32_starts_converge_to_a_float64_optimum():
    x, _ = make_blobs(3, 1100, 80, 4, separation=0.2)
    fit = kmeans(x, 6, starts=30)
    assert fit.within_ss == pytest.approx(compute_within_ss(x, fit.labels, np.ones(1100)), 1e-10)
    sizes = np.bincount(fit.labels)
    is_member = np.arange(6) == fit.labels[:, None]
    squared_distances = ((x[:, None] - fit.centres) ** 2).sum(axis=2)
    costs = squared_distances * sizes / (sizes + np.where(is_member, -1, 1))
    assert np.array_equal(costs.argmin(axis=1), fit.labels)
    assert np.array_equal(kmeans(x, 6, starts=30, threads=1).labels, fit.labels)


def test_integer_weights_equal_repeated_rows():
    x, _ = make_blobs(1, 60, 2, 4, separation=3)
    counts = np.random.default_rng(1).integers(1, 6, 60)
    weighted = kmeans(x, 4, weights=counts)
    repeated = kmeans(np.repeat(x, counts, axis=0), 4)
    assert np.array_equal(np.repeat(weighted.labels, counts), repeated.labels)
    assert weighted.within_ss == pytest.approx(repeated.within_ss)


@given(st.floats(1e-20, 1e20), st.floats(-1e6, 1e6), st.permutations(range(50)))
def test_partition_is_invariant_to_scale_origin_and_row_order(scale, origin, order):
    x, labels = make_blobs(2, 50, 4, 3)
    fit = kmeans((x[order] + origin) * scale, 3, starts=10)
    assert compute_adjusted_rand_index(fit.labels, labels[order]) == 1
    expected = compute_within_ss(x, labels, np.ones(50)) * scale**2
    assert fit.within_ss == pytest.approx(expected, 1e-6)


def test_result_depends_only_on_the_seed():
    x = np.random.default_rng(3).normal(size=(150, 40))
    fits = kmeans(x, range(2, 9), starts=60, threads=1)
    assert list(fits) == list(range(2, 9))
    assert np.array_equal(fits[7].labels, kmeans(x, 7, starts=60, threads=3).labels)
    assert not np.array_equal(fits[7].labels, kmeans(x, 7, starts=60, seed=2).labels)
    assert (np.diff(np.bincount(fits[7].labels)) <= 0).all()


@pytest.mark.parametrize("k", [1, 2, 5, 12])
def test_duplicate_rows_leave_no_cluster_empty(k):
    fit = kmeans(np.repeat([[0.0, 1], [3, 1]], 6, axis=0), k)
    assert fit.k == k
    assert len(set(fit.labels)) == k
    assert fit.within_ss == pytest.approx(27 if k == 1 else 0, abs=1e-9)


def test_coreset_retains_a_small_distant_cluster():
    x, labels = make_blobs(4, 120_000, 3, 4, separation=2)
    x[:5] += 500
    labels[:5] = 4
    weights = np.ones(len(x))
    fit = kmeans(x, 5, starts=10)
    assert np.flatnonzero(fit.labels == 4).tolist() == list(range(5))
    assert fit.within_ss == pytest.approx(compute_within_ss(x, fit.labels, weights))
    assert fit.within_ss < compute_within_ss(x, labels, weights)
    nearest = ((x[:, None] - fit.centres) ** 2).sum(axis=2).argmin(axis=1)
    assert np.array_equal(nearest, fit.labels)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2], [3, np.nan]], {}, r"x\[1, 1\] is nan"),
        ([["a"], ["b"]], {}, "arrays of numbers"),
        ([], {}, "points by dimensions"),
        ([1, 2], {"k": 3}, "`k` must be an integer from 1 to 2"),
        ([1, 2], {"k": []}, "`k` must be"),
        ([1, 2], {"k": 1.5}, "`k` must be"),
        ([1, 2], {"weights": [1, 0]}, "2 positive numbers"),
        ([1, 2], {"weights": [1]}, "2 positive numbers"),
        ([1, 2], {"starts": 0}, "`starts` must be"),
    ],
)
def test_invalid_input_is_rejected(x, options, message):
    with pytest.raises(mm.InputError, match=message):
        kmeans(x, **{"k": 2} | options)
