"""The federated analysis: `trajectories pool`, `summarise` and `fit`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.federation import ScoringOptions, SiteRelevance
from multimorb.data.washout import Washout
from multimorb.trajectories._federation.score_groups import partition_rows
from tests.support.cohorts import draw_random_weights
from tests.support.sumstats import call_without_warnings, capture_warnings


@pytest.fixture(scope="module")
def sites():
    return [
        mm.simulate.cohort(4, n_people=n_people, n_diseases=20, site=site).cohort
        for site, n_people in enumerate([60_000, 25_000, 3000])
    ]


@pytest.fixture(scope="module")
def cohort(sites):
    """The smallest site."""
    return sites[-1]


def summarise_site(cohort, weights, **options):
    result = call_without_warnings(mm.trajectories.summarise, cohort, weights=weights, **options)
    return result.export


def make_site_relevance(cohort, seed, shared=None):
    return SiteRelevance(
        weights=draw_random_weights(cohort, seed),
        scoring=ScoringOptions(),
        recorded=cohort.diseases,
        is_fitted=(True,) * 4,
        agreed=True,
        checksum=str(seed),
        shared=shared,
    )


@pytest.mark.slow
def test_federated_fit_of_unequal_sites_matches_pooled_fit(sites):
    weights = draw_random_weights(sites[0])
    pooled_cohort = mm.read_cohort(pl.concat(site.table() for site in sites))
    expected = call_without_warnings(mm.trajectories.run, pooled_cohort, weights=weights, k=5)
    summaries = [summarise_site(site, weights) for site in sites]
    model = mm.trajectories.fit(summaries, weights=weights, k=5).model

    np.testing.assert_allclose(model.mean, expected.model.mean, atol=1e-5)
    np.testing.assert_allclose(model.sd, expected.model.sd, atol=1e-5)
    actual = call_without_warnings(mm.trajectories.assign, pooled_cohort, model=model)
    assert np.mean(actual.members.cluster == expected.members.cluster) >= 0.985
    assert sum(summary.sizes.sum() for summary in summaries) == np.sum(pooled_cohort.age >= 70)
    reordered_model = mm.trajectories.fit(summaries[::-1], weights=weights, k=5).model
    assert reordered_model.to_dict() == model.to_dict()


@given(seed=st.integers(0, 10**6), min_size=st.integers(10, 40), max_groups=st.integers(1, 50))
def test_partition_respects_min_size_and_max_groups(seed, min_size, max_groups):
    rng = np.random.default_rng(seed)
    values = np.unique(rng.poisson(1, (300, 3)) * rng.pareto(1, 3), axis=0)
    counts = rng.geometric(0.5, len(values)).astype(float)
    sizes = np.bincount(partition_rows(values, counts, min_size, max_groups), counts)
    assert sizes.min() >= min_size
    assert len(sizes) <= max_groups


def test_groups_of_fewer_than_ten_people_are_rejected(cohort):
    weights = draw_random_weights(cohort)
    with pytest.raises(mm.InputError, match="min_group"):
        summarise_site(cohort, weights, min_group=9)
    with pytest.raises(mm.InputError, match="cannot contribute to the fit"):
        summarise_site(cohort.filter(np.arange(len(cohort)) < 9), weights)
    summary = summarise_site(cohort, weights)
    with pytest.raises(mm.InputError, match="at least 10"):
        replace(summary, sizes=summary.sizes - 5)


def test_shared_diseases_are_relevant_at_any_site_and_recorded_at_all(cohort):
    first = make_site_relevance(cohort, seed=1)
    first.weights.values[first.weights.diseases.index("I10"), 0, 2] = 1
    second = make_site_relevance(cohort, seed=2)
    second = replace(second, recorded=tuple(set(second.recorded) - {"I10"}))
    result = mm.trajectories.pool([first, second], min_relevance=0.8)
    max_relevance = np.maximum(first.weights.values, second.weights.values).max(axis=(1, 2))
    relevant = set(np.array(first.weights.diseases)[max_relevance > 0.8])
    assert set(result.shared.diseases) == relevant - {"I10"}
    assert result.weights is None
    assert set(result.diseases["reason"]) == {None, "not relevant", "not recorded at site 2"}


def test_second_round_averages_over_sites_that_have_a_network(cohort):
    first = make_site_relevance(cohort, seed=1, shared="same")
    second = make_site_relevance(cohort, seed=2, shared="same")
    second = replace(second, is_fitted=(False, True, True, True))
    second.weights.values[..., 0] = 0
    with pytest.warns(mm.DataWarning, match="site 2 had no network"):
        result = mm.trajectories.pool([first, second])
    expected = (first.weights.values + second.weights.values) / [1, 2, 2, 2]
    np.testing.assert_allclose(result.weights.values, expected)


@pytest.mark.parametrize(
    ("site_changes", "weight_changes", "message"),
    [
        ({"checksum": "1"}, {}, "same cohort"),
        ({"scoring": ScoringOptions(max_parents=4)}, {}, "max_parents: 8 and 4"),
        ({"shared": "other"}, {}, "shared file"),
        ({}, {"targets": ("F32",)}, "targets"),
        ({}, {"intervals": AgeIntervals((20, 40, 60, 75))}, "bounds"),
        ({}, {"intervals": AgeIntervals(birth_onsets=False)}, "at birth"),
    ],
)
def test_pool_rejects_mismatched_sites(cohort, site_changes, weight_changes, message):
    first = make_site_relevance(cohort, seed=1)
    second = make_site_relevance(cohort, seed=2)
    second = replace(second, weights=replace(second.weights, **weight_changes), **site_changes)
    with pytest.raises(mm.InputError, match=message):
        mm.trajectories.pool([first, second])


def test_fit_rejects_mismatched_or_duplicate_summaries(sites, cohort):
    weights = draw_random_weights(cohort, seed=1)
    summary = summarise_site(cohort, weights)
    mismatched = summarise_site(sites[1], draw_random_weights(cohort, seed=2))
    with pytest.raises(mm.InputError, match="Summary 2 of 2 was computed with weights that differ"):
        mm.trajectories.fit([summary, mismatched], weights=weights)
    with pytest.raises(mm.InputError, match="same cohort"):
        mm.trajectories.fit([summary, summary], weights=weights)


def test_score_summary_excludes_late_entrants_or_refers_to_latent_method(cohort):
    weights = draw_random_weights(cohort)
    is_late = np.arange(len(cohort)) % 4 == 0
    mixed = replace(cohort, entry_age=30.0 * is_late, fixed_washout=Washout(1.0))
    with capture_warnings() as warnings:
        actual = mm.trajectories.summarise(mixed, weights=weights).export
    assert "their records begin after the first" in " ".join(warnings)
    expected = summarise_site(cohort.filter(~is_late), weights)
    np.testing.assert_array_equal(actual.means, expected.means)
    with pytest.raises(mm.InputError, match='Use `method="latent"`'):
        mm.trajectories.summarise(replace(mixed, entry_age=30.0 * ~is_late), weights=weights)
