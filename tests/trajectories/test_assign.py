"""`trajectories assign`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.data.washout import Washout
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.scores import compute_memberships
from tests.support.cohorts import draw_random_weights, make_cohort, make_two_cluster_model
from tests.support.sumstats import call_without_warnings


def run_assign(cohort, model, **options):
    return call_without_warnings(mm.trajectories.assign, cohort, model=model, **options)


@pytest.fixture
def model():
    return make_two_cluster_model()


@given(
    seed=st.integers(0, 10**6),
    bounds=st.lists(st.integers(1, 80), min_size=1, max_size=6, unique=True).map(sorted),
    birth_onsets=st.booleans(),
)
def test_memberships_match_their_definition(seed, bounds, birth_onsets):
    rng = np.random.default_rng(seed)
    n_intervals = len(bounds)
    ages = rng.integers(0, 90, 30).astype(float)
    onsets = np.floor(rng.random((4, 30)) ** 2 * (ages + 1))
    onsets[rng.random(onsets.shape) < 0.5] = np.nan
    cohort = make_cohort(ages, **dict(zip(["E66", "F41", "I10", "J45"], onsets, strict=True)))
    weights = draw_random_weights(cohort, seed, AgeIntervals(tuple(bounds), birth_onsets))
    model = TrajectoryModel.from_centres(
        weights,
        mean=rng.normal(size=n_intervals),
        sd=rng.uniform(0.1, 2, n_intervals),
        centres=rng.normal(size=(3, n_intervals)),
    )

    table = run_assign(cohort, model).tables()["membership"]

    for row, person_onsets, age in zip(table.to_dicts(), onsets.T, ages, strict=True):
        is_eligible = birth_onsets | (person_onsets > 0)
        has_disease = [np.zeros(4), *((person_onsets < bound) & is_eligible for bound in bounds)]
        scores = [
            weights.values[:, 0, t] @ has_disease[t + 1] + weights.values[:, 1, t] @ has_disease[t]
            for t in range(n_intervals)
        ]
        n_observed = sum(age >= bound for bound in bounds)
        standardised = ((np.diff(scores, prepend=0) - model.mean) / model.sd)[:n_observed]
        distances = np.linalg.norm(standardised - model.centres[:, :n_observed], axis=1)
        p = np.exp(-distances) / np.exp(-distances).sum()
        actual = [
            row[f"{prefix}_{cluster}"] for prefix in ("p", "logodds") for cluster in (1, 2, 3)
        ]
        assert row["intervals_observed"] == n_observed
        if n_observed:
            assert row["cluster"] == distances.argmin() + 1
            assert actual == pytest.approx([*p, *np.log(p / (1 - p))])
        else:
            assert row["cluster"] is None
            assert actual == [None] * 6


def test_log_odds_are_exact_when_probability_rounds_to_one(model):
    model = replace(model, centres=np.array([[0, 0], [900.0, 0], [0, 905]]))
    actual = compute_memberships(np.zeros((2, 1)), model).log_odds[:, 0]
    np.testing.assert_allclose(actual, [-logsumexp([-900, -905]), -900, -905])


def test_people_without_a_complete_interval_are_unassigned(model):
    result = run_assign(make_cohort([19.9, None, 20], I10=[5, 5, 5.5], J45=[None] * 3), model)
    table = result.tables()["membership"]
    assert table["cluster"].to_list() == [None, None, 2]
    assert table["unassigned"].to_list() == ["under 20", "age missing", None]
    assert table["low_confidence"].to_list() == [True, True, False]
    assert "age missing (1) and under 20 (1)" in result.provenance.warnings[0]


@pytest.mark.parametrize(
    ("birth_onsets", "cluster", "warning"),
    [(True, 2, "Included 1 onset at age 0"), (False, 1, "Excluded 1 onset at age 0")],
)
def test_model_determines_whether_onsets_at_birth_count(model, birth_onsets, cluster, warning):
    weights = replace(model.weights, intervals=AgeIntervals((20, 40), birth_onsets))
    cohort = make_cohort([50, 50], I10=[0, None], J45=[None, None])
    result = run_assign(cohort, replace(model, weights=weights))
    assert result.members.cluster[0] == cluster
    assert warning in result.provenance.warnings[0]


def test_absent_disease_requires_allow_missing(model):
    cohort = make_cohort([30, 50], i10=[5, None])
    with pytest.raises(mm.InputError, match=r"1 disease with 36.4% of the weight: J45 \(36.4%\)"):
        run_assign(cohort, model)
    result = run_assign(cohort, model, allow_missing=True)
    assert "never diagnosed" in result.provenance.warnings[0]
    assert result.tables()["membership"]["intervals_observed"].to_list() == [1, 2]


def test_model_of_wrong_type_is_rejected():
    with pytest.raises(mm.InputError, match=r"`model` must be a TrajectoryModel .*, not str"):
        run_assign(make_cohort([30], I10=[5]), "model.json")


def set_entry(cohort, entry_age):
    return replace(cohort, entry_age=np.array(entry_age, float), fixed_washout=Washout(2))


def test_late_entrants_are_assigned_by_their_observed_bounds(model):
    cohort = make_cohort([50, 50, 50, 38, 60], I10=[5, 29, 35, 29, None], J45=[None] * 5)
    result = run_assign(set_entry(cohort, [1, 28, 28, 28, 45]), model)
    table = result.tables()["membership"]

    assert table["intervals_observed"].to_list() == [2, 1, 1, 0, 0]
    assert table["unassigned"].to_list() == [None] * 3 + ["no bound between entry and exit"] * 2
    assert table["change_1"].to_list() == [1, None, None, None, None]
    # The prevalent case has the lagged weight with a probability of 20 / 30.
    scores = np.array([0.5 + 0.25 * 20 / 30, 0.5])
    np.testing.assert_allclose(table["change_2"][1:3], scores)
    weights = np.exp(-np.abs(scores - np.array([[0], [1]])))
    np.testing.assert_allclose(result.members.p[:, 1:3], weights / weights.sum(axis=0))
    assert "first bound for 2 of the people" in result.provenance.warnings[1]


def test_date_of_a_prevalent_diagnosis_does_not_change_the_assignment(model):
    cohort = make_cohort([50] * 3, I10=[3, 25, 30], J45=[None] * 3)
    p = run_assign(set_entry(cohort, [28] * 3), model).members.p
    np.testing.assert_array_equal(p, np.repeat(p[:, :1], 3, axis=1))


def test_cohort_with_no_observed_bound_is_rejected(model):
    cohort = set_entry(make_cohort([70, 80], I10=[60, None], J45=[None] * 2), [50, 55])
    with pytest.raises(mm.InputError, match=r"at risk at any bound of `model` \(ages 20 and 40"):
        run_assign(cohort, model)


def test_omitting_diseases_equals_zero_weights():
    cohort = mm.simulate.registry(n_people=300, n_diseases=9, records_from=1970).cohort
    weights = draw_random_weights(cohort)
    centres = np.random.default_rng(1).normal(size=(3, 4))
    model = TrajectoryModel.from_centres(weights, np.zeros(4), np.ones(4), centres)
    values = weights.values.copy()
    values[:2] = 0
    expected = run_assign(cohort, replace(model, weights=replace(weights, values=values))).members

    assigner = build_assigner(cohort, model, allow_missing=False)
    actual = assigner.compute_members_without(weights.diseases[:2])
    np.testing.assert_allclose(actual.log_odds, expected.log_odds, atol=1e-12)


def test_labels_and_baseline_describe_all_members(model):
    n_people = 100
    row = np.arange(n_people)
    cohort = make_cohort(
        np.where(row < 40, 25, 60),
        Sex=np.where(row < 30, 1, 2),
        I10=np.where((row >= 36) & (row < 44), 5, np.nan),
        J45=np.where(row < 36, 5, np.nan),
    )
    centres = np.array([[0, 0], [0.7, 0]])
    tables = run_assign(
        replace(cohort, died=row % 2 == 0), replace(model, centres=centres)
    ).tables()

    # Every member of cluster 2 who has complete follow-up has I10, but they are 4 of 44.
    assert tables["clusters"]["leading_diseases"].to_list() == [None, "J45"]
    assert tables["clusters"]["label"].to_list() == [
        "Low morbidity (0.0 diagnoses per person); n=56",
        "J45 Asthma (82%, onset 5); n=44",
    ]
    baseline = tables["baseline"]["exit_age", "n_female", "n_male", "n_died", "mean_diagnoses"]
    assert baseline.rows() == [(60, 0, 56, 28, 0), (25, 30, 14, 22, 1)]
