"""The latent class model across sites: `trajectories summarise` and `fit`."""

import json
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.latent_summary import InterimModel, LatentSiteSummary
from multimorb.data.mortality import fit_mortality, get_sex_indices
from multimorb.io.json_files import write_document
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from multimorb.report.disclosure import build_control
from multimorb.trajectories._federation.cells import merge_categories, merge_runs
from multimorb.trajectories._federation.mortality import pool_mortality, summarise_mortality
from multimorb.trajectories._federation.site import Site
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.em import build_e_step
from multimorb.trajectories.latent.fitting import refit_latent
from multimorb.trajectories.latent.likelihood import build_tables, compute_posterior
from multimorb.trajectories.latent.records import OnsetRecords
from tests.support.sites import SiteDesign, pool_cohorts, replace_cases, simulate_site
from tests.support.sumstats import call_without_warnings

_HAZARDS = {"n_diseases": 15, "class_ratio": 20.0}
#: The first site lacks a class, the second has records from birth, and the third lacks a disease.
DESIGNS = [
    SiteDesign(1_200, retention=(1, 1, 1, 0), **_HAZARDS),
    SiteDesign(900, records_from=None, retention=(0.5, 0.4, 1, 1), capture=0.85, **_HAZARDS),
    SiteDesign(400, n_unrecorded=1, **_HAZARDS),
]


def summarise_site(cohort, **options):
    options = {"threads": 1, **options}
    return call_without_warnings(mm.trajectories.summarise, cohort, **options).export


def fit_sites(summaries, **options):
    return call_without_warnings(mm.trajectories.fit, summaries, **options)


def assign_people(cohort, model):
    return LatentAssigner.from_cohort(cohort, model, allow_missing=True, threads=1).members


@pytest.fixture(scope="module")
def sites():
    return [simulate_site(design, seed) for seed, design in enumerate(DESIGNS, 1)]


@pytest.fixture(scope="module")
def cohorts(sites):
    return [cohort for cohort, _ in sites]


@pytest.fixture(scope="module")
def rounds(cohorts):
    """The result of `fit` after each round. A `k` in the first shortens the sites' searches."""
    first = [summarise_site(cohort, method="latent", target="F32", k=4) for cohort in cohorts]
    results = [fit_sites(first, max_k=5)]
    for _ in range(2):
        summaries = [summarise_site(cohort, model=results[-1].model) for cohort in cohorts]
        results.append(fit_sites(summaries, max_k=5))
    return results


def write_and_parse(document, directory):
    write_document(document, directory / "document.json")
    return json.loads((directory / "document.json").read_text("utf-8"))


def test_three_rounds_match_pooled_fit_on_unlike_sites(sites, cohorts, rounds):
    model = rounds[-1].model
    assert model.mortality.n_deaths > 400
    assert [type(result.model) for result in rounds] == [InterimModel] * 2 + [LatentClassModel]
    assert (model.k, len(model.diseases), model.targets) == (4, 15, ("F32",))
    new_sites = [simulate_site(design, seed) for seed, design in enumerate(DESIGNS, 11)]
    true_class = np.concatenate([classes for _, classes in new_sites])
    indices = []
    for fitted in model, refit_latent(pool_cohorts(cohorts), model):
        clusters = np.concatenate(
            [assign_people(cohort, fitted).cluster for cohort, _ in new_sites]
        )
        indices.append(compute_adjusted_rand_index(clusters, true_class))
    assert indices[0] > 0.95 * indices[1] > 0.45

    for (cohort, classes), sizes in zip(sites, rounds[-1].class_sizes, strict=True):
        expected = np.sort(np.bincount(classes, minlength=4)) / len(cohort)
        np.testing.assert_allclose(np.sort(sizes) / len(cohort), expected, atol=0.06)
        actual = assign_people(cohort, model).p.sum(axis=1)
        assert np.corrcoef(actual, sizes)[0, 1] > 0.95


def test_mortality_from_merged_cells_matches_pooled_fit():
    designs = [SiteDesign(8_000, n_diseases=15), SiteDesign(4_000, None, n_diseases=15)]
    cohorts = [simulate_site(design, seed)[0] for seed, design in enumerate(designs)]
    tables = [summarise_mortality(cohort, cohort.diseases, 10) for cohort in cohorts]
    ages, sexes, counts = np.meshgrid([60.0, 70.0, 80.0], [1, 2], [1, 4])
    actual = pool_mortality(tables, np.ones(2)).compute_hazard(ages, sexes, counts)
    expected = fit_mortality(pool_cohorts(cohorts)).compute_hazard(ages, sexes, counts)
    np.testing.assert_allclose(actual, expected, rtol=0.08)


def locate_cases(cohort, disease, fields):
    """Return the cases' rows and their cells in chain order, computed from the cohort alone."""
    rows, onsets = cohort.get_cases(disease)
    is_prevalent = (cohort.entry_age[rows] > 0) & (onsets <= cohort.risk_start[rows])
    bands = len(fields["entry_cuts"]) + 1 + np.searchsorted(fields["age_cuts"], onsets)
    cells = np.where(
        is_prevalent, np.searchsorted(fields["entry_cuts"], cohort.entry_age[rows]), bands
    )
    is_shared = np.array(fields["time_at_risk"])[get_sex_indices(cohort)[rows], cells] > 0
    return rows[is_shared], cells[is_shared]


def add_awkward_diseases(cohort):
    """Add a rare disease, one with 3 male cases, and two that almost everyone has."""
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    is_female = get_sex_indices(cohort) == 1
    rows = {
        "B20": np.arange(7),
        "C50": np.sort(np.append(np.flatnonzero(is_female)[:90], np.flatnonzero(~is_female)[:3])),
        "K02": np.arange(4, len(cohort)),
        "K04": np.arange(30, len(cohort)),
    }
    cases |= {disease: (people, cohort.age[people]) for disease, people in rows.items()}
    return replace_cases(cohort, cases)


@pytest.mark.parametrize(("site_index", "min_group"), [(0, 10), (1, 25), (2, 10)])
def test_every_cell_in_file_rests_on_enough_people(
    cohorts, rounds, tmp_path, site_index, min_group
):
    cohort = add_awkward_diseases(cohorts[site_index])
    site = Site.from_cohort(cohort, cohort.diseases, min_group, seed=1)
    k = 3
    initial = site.initial
    ratios = np.exp(np.random.default_rng(1).normal(0, 0.5, (k, len(initial.diseases), 1)))
    start = replace(initial, proportions=np.full(k, 1 / k), ratios=initial.ratios * ratios)
    model = refit_latent(cohort, start, max_iterations=12)
    template = rounds[0].summaries[0]
    summary = site.build_summary(
        template.header, (), model, build_e_step(site.records), template.scores
    )
    fields = write_and_parse(summary, tmp_path)
    posterior, _ = compute_posterior(OnsetRecords.from_cohort(cohort, model), build_tables(model))
    p = posterior.sum(axis=2, dtype=float).T
    np.testing.assert_allclose(fields["class_sizes"], p.sum(axis=1), atol=1)
    assert sum(fields["class_sizes"]) == len(cohort)
    assert "C50" in fields["diseases"]
    assert "B20" not in json.dumps(fields)

    indicators = np.equal.outer(range(3), get_sex_indices(cohort))
    for disease, tables in fields["diseases"].items():
        rows, cells = locate_cases(cohort, disease, fields)
        assert len(cohort) - len(rows) >= min_group
        # Nested breaks leave no other set of diagnoses that a sum or difference could isolate.
        assert set(tables["by_class"]["breaks"]) <= set(tables["by_sex"]["breaks"])
        for table, weights in (tables["by_sex"], indicators), (tables["by_class"], p):
            covered = 0
            for (row, group), (column, run) in product(
                enumerate(table["groups"]), enumerate(pairwise(table["breaks"]))
            ):
                w = weights[group].sum(axis=0)[rows[(run[0] <= cells) & (cells < run[1])]]
                assert table["events"][row][column] == pytest.approx(w.sum(), abs=0.51)
                counts = [w.sum(), np.count_nonzero(w), w.sum() ** 2 / (w**2).sum()]
                assert min(counts) >= min_group - 0.01
                assert weights[group].sum() - w.sum() >= min_group - 0.01
                covered += w.sum()
            assert covered == pytest.approx(len(rows), abs=0.01)  # No remainder is left to derive.

    edges = [0, *fields["age_cuts"], np.inf]
    in_band = [
        np.maximum(cohort.risk_start, low) < np.minimum(cohort.age, high)
        for low, high in pairwise(edges)
    ]
    entry_cells = np.searchsorted(fields["entry_cuts"], cohort.entry_age)
    in_washout = [
        (cohort.entry_age > 0) & (entry_cells == cell)
        for cell in range(len(fields["entry_cuts"]) + 1)
    ]
    people = indicators.astype(int) @ np.array(in_washout + in_band).T
    np.testing.assert_array_equal(np.array(fields["time_at_risk"]) > 0, people >= min_group)
    deaths = np.array(fields["mortality"])[:, 3]
    assert deaths.min() >= min_group
    assert deaths.sum() == np.sum(cohort.died & (cohort.age > cohort.risk_start))


def test_only_class_statistics_change_between_rounds(rounds):
    for first, *later in zip(*(result.summaries for result in rounds), strict=True):
        for summary in later:
            np.testing.assert_array_equal(summary.time_at_risk, first.time_at_risk)
            np.testing.assert_array_equal(summary.mortality, first.mortality)
            for code, disease in summary.diseases.items():
                expected = first.diseases[code].by_sex.to_dict() | {"exposure": None}
                assert disease.by_sex.to_dict() | {"exposure": None} == expected


@settings(max_examples=30)
@given(counts=st.lists(st.floats(0, 40), min_size=1, max_size=12))
def test_merged_cells_partition_their_input_and_reach_minimum(counts):
    counts = np.array(counts)
    groups, dominant = merge_categories(counts, np.arange(len(counts)), 10)
    breaks = merge_runs(range(len(counts) + 1), lambda start, stop: counts[start:stop].sum() >= 10)
    assert sorted(sum(groups, ())) == list(range(len(counts)))
    assert bool(breaks) == (counts.sum() >= 10)
    if counts.sum() > 10.001:
        assert min(counts[list(group)].sum() for group in groups) >= 10
        assert min(counts[slice(*run)].sum() for run in pairwise(breaks)) >= 10
    assert dominant is None or counts[dominant] > 20


def test_result_is_invariant_to_order_of_rows_and_files_and_to_threads(cohorts, rounds, tmp_path):
    path = mm.write_cohort(cohorts[2], tmp_path / "site.parquet")
    reordered = mm.read_cohort(pl.read_parquet(path).reverse())
    write_document(rounds[1].model, tmp_path / "model.json")
    actual = summarise_site(reordered, model=mm.read_model(tmp_path / "model.json"), threads=2)
    assert actual.to_dict() == rounds[2].summaries[2].to_dict()
    reversed_fit = fit_sites(rounds[2].summaries[::-1], max_k=5)
    assert reversed_fit.model.to_dict() == rounds[2].model.to_dict()
    np.testing.assert_array_equal(reversed_fit.class_sizes[::-1], rounds[2].class_sizes)


def test_summary_is_not_exportable_if_few_people_are_excluded(cohorts):
    age = np.where(np.arange(400) < 3, np.nan, cohorts[2].age)
    options = {"method": "latent", "k": 1, "threads": 1}
    result = call_without_warnings(
        mm.trajectories.summarise, replace(cohorts[2], age=age), **options
    )
    control = build_control(result, 10)
    assert (result.export.n_people, control.exportable_files) == (397, ())
    assert "about 400 people" in control.summary_line
    assert build_control(result, 2).exportable_files == ("summary.json",)


def test_fit_rejects_repeated_stale_and_mismatched_summaries(rounds):
    first, second, third = rounds[1].summaries
    cases = {
        "Files 1 and 3 come from the same cohort": first,
        "rounds 2 and 1": rounds[0].summaries[2],
        "different models": replace(third, header=replace(third.header, model="0" * 16)),
        "different targets": replace(third, targets=("F33",)),
        "different age bands": replace(third, age_cuts=third.age_cuts + 1),
        "all of the same method": rounds[0].model,
    }
    for message, summary in cases.items():
        with pytest.raises(mm.InputError, match=message):
            mm.trajectories.fit([first, second, summary])
    with pytest.raises(mm.InputError, match="`k` must be at most"):
        mm.trajectories.fit([first, second], k=30)
    with pytest.warns(mm.DataWarning, match="site of the previous round has no summary"):
        model = mm.trajectories.fit([first, second], k=3).model
    assert (model.k, model.build_next_header().fixed_k) == (3, 3)


def test_summarise_rejects_wrong_cohort_model_and_options(cohorts, rounds):
    cohort = cohorts[2]
    interim = rounds[0].model
    cases = [
        ("not among the 3 sites", cohort.filter(np.arange(len(cohort)) > 0), {"model": interim}),
        ("this model is complete", cohort, {"model": rounds[2].model}),
        ("Only round 1", cohort, {"model": interim, "k": 2}),
        ("must not exceed its value in round 1", cohort, {"model": interim, "min_group": 20}),
        ("Pass either `weights`", cohort, {}),
        ("cannot contribute", cohort, {"method": "latent", "min_group": 100}),
    ]
    for message, records, options in cases:
        with pytest.raises(mm.InputError, match=message):
            summarise_site(records, **options)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("events", [[9]], "events must"),
        ("groups", [[0], [0]], "disjoint"),
        ("groups", [[0.5]], "integers"),
        ("breaks", [0, 5], "breaks must"),
        ("dominant", 77, "dominant"),
    ],
)
def test_corrupt_summary_is_rejected(rounds, tmp_path, key, value, message):
    fields = write_and_parse(rounds[0].summaries[2], tmp_path)
    fields["diseases"]["F32"]["by_class"][key] = value
    (tmp_path / "summary.json").write_text(json.dumps(fields))
    with pytest.raises(mm.InputError, match=f"corrupt.*{message}"):
        mm.read_document(tmp_path / "summary.json", LatentSiteSummary)


@pytest.mark.slow
def test_commands_name_next_step_and_final_model_predicts(cohorts, rounds, cli, tmp_path):
    cohort = mm.write_cohort(cohorts[2], tmp_path / "site.parquet")
    write_document(rounds[1].model, tmp_path / "model.json")
    for index, summary in enumerate(rounds[2].summaries[:2]):
        write_document(summary, tmp_path / f"{index}.json")
    files = [tmp_path / name for name in ("0.json", "1.json", "third")]
    options = ["--model", tmp_path / "model.json", "--out", files[2]]
    status, output, _ = cli("trajectories", "summarise", cohort, *options)
    assert (status, "to the coordinator" in output) == (0, True)
    assert "The rule also holds for <code>summary.json" in (files[2] / "report.html").read_text(
        "utf-8"
    )
    status, output, _ = cli("trajectories", "fit", *files, "--out", tmp_path / "final")
    assert (status, "trajectories assign" in " ".join(output.split())) == (0, True)

    model = mm.read_model(tmp_path / "final/model.json")
    assert model.to_dict() == rounds[2].model.to_dict()
    options = {"model": model, "allow_missing": True, "threads": 1}
    risks = call_without_warnings(mm.trajectories.predict, cohorts[2], horizon=5, **options)
    assert 0 < risks.tables()["risks"]["F32"].mean() < 0.2
    profile = call_without_warnings(mm.trajectories.profile, cohorts[2], outcome="F32", **options)
    assert profile.tables()["hazards"]["cluster"].n_unique() == 4
