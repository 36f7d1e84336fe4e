"""Fitting the latent class model: recovery of known truth, invariances, and stored models."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from multimorb.base.parallel import open_executor
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.io.json_files import write_document
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from multimorb.trajectories.latent import em
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.fitting import fit_latent, refit_latent
from multimorb.trajectories.latent.likelihood import compute_statistics
from multimorb.trajectories.latent.records import OnsetRecords, shuffle_rows
from multimorb.trajectories.latent.selection import ClassSearch, select_candidate
from multimorb.trajectories.latent.structure import classify_structure
from tests.support.latent_designs import (
    align_classes,
    build_cohort,
    compute_calibration_error,
    compute_signal,
    simulate_continuum,
    simulate_timing_classes,
)


@pytest.fixture(scope="module")
def registry():
    return mm.simulate.registry(1)


@pytest.fixture(scope="module")
def registry_fit(registry):
    return fit_latent(registry.cohort, targets=["F32"], max_k=5, threads=1)


@pytest.fixture(scope="module")
def small_cohort():
    return mm.simulate.registry(2, n_people=1_200, n_diseases=10, class_ratio=15).cohort


@pytest.fixture(scope="module")
def small_fit(small_cohort):
    return fit_latent(small_cohort, targets=["f32"], k=2, threads=1)


def compute_probabilities(cohort, model):
    return LatentAssigner.from_cohort(cohort, model, threads=1).members.p


def assert_near_best(p, simulation):
    """Assert 95% of the accuracy of the true hazards, and calibration at any follow-up."""
    true_class = simulation.true_class
    best = simulation.compute_true_posterior()
    p = align_classes(p, true_class)
    rand_indices = [compute_adjusted_rand_index(q.argmax(axis=0), true_class) for q in (p, best)]
    assert rand_indices[0] >= 0.95 * rand_indices[1]
    assert compute_signal(p, true_class) >= 0.95 * compute_signal(best, true_class)
    for mask in (simulation.cohort.age < 60, simulation.cohort.age >= 70):
        assert compute_calibration_error(p[:, mask], true_class[mask]) <= 0.025


def reorder_people(cohort, order):
    onsets = cohort.table().select(cohort.diseases).to_numpy()[order]
    fields = {name: getattr(cohort, name)[order] for name in ("entry_age", "birth_year", "died")}
    sex = cohort.covariates["Sex"].gather(order)
    return build_cohort(onsets, cohort.age[order], sex, cohort.diseases, **fields)


@pytest.mark.slow
def test_registry_classes_are_recovered(registry, registry_fit):
    model = registry_fit.model
    assert (model.k, registry_fit.structure, registry_fit.warnings) == (4, "classes", [])
    assert registry_fit.models.filter("selected")["k"].to_list() == [4]
    assert "Models with 1 to 5 classes" in registry_fit.format_methods()
    assert (np.diff(model.burden) > 0).all()
    assert np.abs(model.loadings).max() < 0.2
    p = compute_probabilities(registry.cohort, model)
    assert_near_best(p, registry)
    assert np.corrcoef(p, registry.cohort.birth_year)[-1, :-1] == pytest.approx(0, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"records_from": None}, {"capture": 0.3}])
def test_model_is_calibrated_with_another_entry_pattern(registry_fit, options):
    simulation = mm.simulate.registry(3, **options)
    assigner = LatentAssigner.from_cohort(simulation.cohort, registry_fit.model, threads=1)
    assert "estimated from this cohort" in assigner.warnings[0]
    assert_near_best(assigner.members.p, simulation)


@pytest.mark.slow
def test_model_from_birth_is_calibrated_with_late_entry():
    model = fit_latent(mm.simulate.registry(4, records_from=None).cohort, k=4, threads=1).model
    assert (model.age_range, model.entry_range) == ((0, 85), None)
    simulation = mm.simulate.registry(5, contact_delay=3, capture=0.5)
    assert_near_best(compute_probabilities(simulation.cohort, model), simulation)


@pytest.mark.slow
def test_probabilities_of_a_subgroup_do_not_depend_on_other_people(registry, registry_fit):
    cohort = registry.cohort
    expected = compute_probabilities(cohort, registry_fit.model)
    rows = np.arange(len(cohort))
    for mask in (rows == 7, rows % 3 == 0, np.isin(rows, cohort.get_cases("F32")[0])):
        actual = compute_probabilities(cohort.filter(mask), registry_fit.model)
        np.testing.assert_allclose(actual, expected[:, mask], atol=1e-12)


@pytest.mark.slow
def test_frailty_and_birth_trends_are_not_classes():
    cohort = simulate_continuum(1, 12_000, 20, loadings=(0.5, 1.5), slope_sd=0.06)
    fit = fit_latent(cohort, threads=1)
    assert (fit.model.k, fit.structure, fit.search.ks) == (1, "continuum", (1, 2, 3))
    assert "only a continuum" in fit.warnings[0]
    assert fit.model.loadings == pytest.approx(np.linspace(0.5, 1.5, 20), abs=0.15)
    slopes = list(fit.model.birth_trend.slopes.values())
    assert slopes == pytest.approx([0.06, -0.06] * 10, abs=0.015)


@pytest.mark.slow
def test_classes_that_differ_only_in_timing_are_found():
    cohort, true_class = simulate_timing_classes(1, 4_000)
    fit = fit_latent(cohort, k=2, threads=1)
    p = align_classes(compute_probabilities(cohort, fit.model), true_class)
    assert fit.structure == "classes"
    assert compute_adjusted_rand_index(p.argmax(axis=0), true_class) > 0.55
    assert compute_calibration_error(p, true_class) < 0.03


def test_diagnoses_at_birth_do_not_form_a_class():
    rng = np.random.default_rng(1)
    onsets = rng.exponential(200, (1_000, 5))
    onsets[:, 0] = np.where(rng.random(1_000) < 0.2, 0, np.nan)
    fit = fit_latent(build_cohort(onsets, np.full(1_000, 60.0)), k=2, threads=1)
    assert fit.structure == "continuum"
    assert fit.models["gain"].max() < 0.01


def test_classes_of_overall_burden_are_called_graded():
    frailty = 2.5 * (np.arange(2_000) % 4 == 0)
    cohort = simulate_continuum(1, 2_000, 20, loadings=(1, 1), frailty=frailty)
    fit = fit_latent(cohort, k=2, threads=1)
    assert fit.structure == "graded"
    assert "grades of overall disease burden" in fit.warnings[0]


@pytest.mark.parametrize(
    ("means", "selected_k", "structure"),
    [
        ([0, 0.1, 0.2, 0.199, 0.198], 3, "classes"),
        ([0, 0.1, 0.2, 0.2004, 0.2008], 3, "classes"),
        ([0, 0.1, 0.2, 0.21, 0.22], 5, "rising"),
        ([0, 0.1, 0.104, 0.1045, 0.105], 3, "diffuse"),
        ([0, 0.1, 0.104, 0.105], 3, "rising"),
        ([0, 0.001, 0.009, 0.008, 0.007], 3, "diffuse"),
        ([0, 0.1, 0.103, 0.102, 0.101], 3, "diffuse"),
        ([0, 0.1, 0.101, 0.12, 0.1201], 4, "rising"),
        ([0, 0.001, -0.01], 1, "continuum"),
    ],
)
def test_structure_follows_held_out_likelihood(
    small_cohort, small_fit, means, selected_k, structure
):
    n_candidates = len(means)
    ks = tuple(range(1, n_candidates + 1))
    search = ClassSearch(ks, (), np.array(means), 1e-6 * np.eye(n_candidates), 0, 10_000)
    ratios = np.ones(small_fit.model.ratios.shape)
    ratios[0, ::2] = ratios[1, 1::2] = 3
    model = replace(small_fit.model, ratios=ratios, loadings=np.zeros(10))
    statistics = compute_statistics(OnsetRecords.from_cohort(small_cohort, model), model)
    assert search.selected_k == selected_k
    assert classify_structure(model, statistics, search, is_k_fixed=False) == structure


def test_standard_error_of_selection_is_paired():
    means = np.array([0.0, 0.01])
    assert select_candidate(means, np.eye(2)) == 0
    assert select_candidate(means, np.ones((2, 2))) == 1
    assert select_candidate(means / 100, np.ones((2, 2))) == 0


def test_fit_does_not_depend_on_row_order_or_threads(small_cohort, small_fit):
    shuffled = reorder_people(small_cohort, np.random.default_rng(1).permutation(1_200))
    actual = fit_latent(shuffled, targets=["F32"], k=2, threads=3).model
    assert replace(actual, mortality=None).to_dict() == (
        replace(small_fit.model, mortality=None).to_dict()
    )
    assert actual.mortality.coefficients == pytest.approx(small_fit.model.mortality.coefficients)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_folds_do_not_depend_on_row_order_with_tied_ages(small_cohort, seed):
    rounded = replace(
        small_cohort,
        age=np.ceil(small_cohort.age),
        entry_age=np.floor(small_cohort.entry_age),
        onsets=np.ceil(small_cohort.onsets),
    )
    shuffled = reorder_people(rounded, np.random.default_rng(seed).permutation(1_200))
    actual, expected = (
        cohort.table().drop("id")[shuffle_rows(cohort, cohort.diseases, seed)]
        for cohort in (shuffled, rounded)
    )
    assert actual.equals(expected)


def test_sharded_e_step_equals_serial_e_step(small_cohort, small_fit, monkeypatch):
    monkeypatch.setattr(em, "_MIN_SHARD_SIZE", 250)
    records = OnsetRecords.from_cohort(small_cohort, small_fit.model)
    expected = em.build_e_step(records)(small_fit.model)
    results = []
    for threads in (1, 3):
        with open_executor(threads) as executor:
            results.append(em.build_e_step(records, executor)(small_fit.model))
    assert np.array_equal(results[0].exposure, results[1].exposure)
    np.testing.assert_allclose(results[0].exposure, expected.exposure, atol=1e-8)


def test_refit_keeps_a_converged_model(small_cohort, small_fit):
    refitted = refit_latent(small_cohort, small_fit.model, rows=np.arange(1_200)[::-1])
    assert refitted.proportions == pytest.approx(small_fit.model.proportions, abs=0.01)


def test_rare_sex_specific_and_extreme_records_are_fitted():
    rng = np.random.default_rng(1)
    n_people = 1_500
    sex = np.array(["1", "2", None] * 500)
    age = np.minimum(rng.integers(0, 125, n_people), 105).astype(float)
    age[:5] = np.nan
    onsets = np.floor(rng.exponential([200, 200, 100, 1e-3, 1e4, 1e9], (n_people, 6)))
    onsets[sex != "2", 0] = np.nan
    onsets[:, 2] = np.where(onsets[:, 2] < age, age, np.nan)
    diseases = ["C61", "E11", "I21", "Q99", "R69", "Z99"]
    cohort = build_cohort(onsets, age, sex.tolist(), diseases)
    fit = fit_latent(cohort, targets=["Z99"], k=2, threads=1)
    assert fit.excluded_diseases == {"R69": "prevalence under 0.01"}
    assert fit.n_people == n_people - 5
    assert (fit.model.age_range, fit.model.mortality) == ((0, 130), None)
    assert not fit.model.baseline[1, 0].any()
    p = compute_probabilities(cohort, fit.model)
    np.testing.assert_allclose(p.sum(axis=0), np.where(np.isnan(age), np.nan, 1))
    female = replace(cohort, covariates=pl.DataFrame({"Sex": ["1"] * n_people}))
    assert np.isfinite(compute_probabilities(female, fit.model)[:, 5:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "`k` must be an integer from 1 to 50"),
        ({"max_k": 1}, "`max_k` must be an integer from 2 to 50"),
        ({"min_prevalence": 0.9}, "at least 2 diseases"),
        ({"targets": ["X99"]}, "no disease in the cohort named 'X99'"),
    ],
)
def test_invalid_option_is_rejected(small_cohort, options, message):
    with pytest.raises(mm.InputError, match=message):
        fit_latent(small_cohort, **options)


def test_too_few_people_are_rejected(small_cohort):
    with pytest.raises(mm.InputError, match=r"at least 20 people .* there are 12"):
        fit_latent(small_cohort.filter(np.arange(1_200) < 12), targets=["F32", "J01"])


@pytest.fixture(scope="module")
def model_fields(small_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("latent") / "model.json"
    write_document(small_fit.model, path)
    return json.loads(path.read_text())


def read_fields(directory, fields, *document_types):
    path = directory / "model.json"
    path.write_text(json.dumps(fields))
    return mm.read_document(path, *document_types) if document_types else mm.read_model(path)


def test_stored_model_is_read_exactly(tmp_path, small_cohort, small_fit, model_fields):
    assert model_fields["format"] == "multimorb trajectory model"
    assert model_fields["format_version"] == 2
    model = read_fields(tmp_path, model_fields)
    assert model.compute_digest() == small_fit.model.compute_digest()
    assert (model.targets, model.checksum) == (("F32",), small_cohort.compute_checksum())


def test_one_class_model_is_stored_and_assigns(tmp_path, small_cohort):
    write_document(fit_latent(small_cohort, k=1, threads=1).model, tmp_path / "model.json")
    members = LatentAssigner.from_cohort(
        small_cohort, mm.read_model(tmp_path / "model.json")
    ).members
    assert members.p.tolist() == [[1] * 1_200]
    assert set(members.cluster) == {1}


def test_every_corrupt_field_is_rejected(model_fields):
    optional = {"age_range", "entry_range", "checksum", "mortality", "birth_trend"}
    valid = [("targets", []), ("person_years", []), ("checksum", "text")]
    valid += [(name, None) for name in optional]
    for name in model_fields.keys() - {"format", "format_version"}:
        with pytest.raises(KeyError):
            LatentClassModel.from_dict({k: v for k, v in model_fields.items() if k != name})
        for value in (None, "text", [], [[1]], {"a": 1}, np.nan, -3, [-1, np.nan], [[1], [1, 2]]):
            if (name, value) not in valid:
                with pytest.raises((KeyError, TypeError, ValueError)):
                    LatentClassModel.from_dict(model_fields | {name: value})


@pytest.mark.parametrize(
    ("changes", "document_types", "message"),
    [
        ({"format_version": 3}, (), "version 3, .* reads version 1 or 2. Upgrade"),
        ({"proportions": [0.5, 0.6]}, (), "corrupt: proportions must be .* sum to 1"),
        ({"loadings": ["0.1"] * 10}, (), "corrupt: loadings must be .* numbers"),
        ({}, (TrajectoryModel,), "not a latent class model, which has no score weights"),
    ],
)
def test_unusable_model_file_is_explained(tmp_path, model_fields, changes, document_types, message):
    with pytest.raises(mm.InputError, match=message):
        read_fields(tmp_path, model_fields | changes, *document_types)
