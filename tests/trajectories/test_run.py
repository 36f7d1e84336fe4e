"""`trajectories run`: the selection of the method, and the description of latent classes."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.washout import Washout
from multimorb.report.builder import build_page
from multimorb.report.disclosure import build_control
from multimorb.report.style import get_cluster_style
from multimorb.trajectories._fit import MAX_CLUSTERS
from multimorb.trajectories._run.method import select_method
from tests.support.cohorts import draw_random_weights, make_cohort, make_two_cluster_model
from tests.support.identifiable import (
    IDENTIFYING_NUMBERS,
    IDENTIFYING_TEXT,
    extract_figure_numbers,
    extract_figure_text,
    write_cohort_inputs,
)
from tests.support.sumstats import call_without_warnings


def run_trajectories(cohort, **options):
    return call_without_warnings(mm.trajectories.run, cohort, threads=1, **options)


def get_page(result):
    return build_page(result, build_control(result, 10))


@pytest.fixture(scope="module")
def simulation():
    return mm.simulate.registry(1, n_people=6_000, n_diseases=18, class_ratio=12)


@pytest.fixture(scope="module")
def result(simulation):
    return run_trajectories(simulation.cohort, target="F32", k=4, stability=3, budget=0.02)


@pytest.mark.parametrize(
    ("entry_age", "options", "expected"),
    [
        ([0] * 200, {}, "scores"),
        ([1] * 200, {}, "scores"),
        ([0] * 180 + [40] * 20, {}, "scores"),
        ([40] * 9 + [0] * 191, {}, "scores"),
        ([0] * 140 + [40] * 60, {}, "latent"),
        ([40] * 20 + [0] * 180, {}, "latent"),  # Only the first 20 are followed to age 70.
        ([18] * 200, {}, "latent"),  # The washout ends after the first bound.
        ([40] * 200, {"paper": True}, "scores"),
        ([40] * 200, {"weights": True}, "scores"),
    ],
)
def test_default_method_depends_on_observed_windows(entry_age, options, expected):
    cohort = make_cohort([75] * 20 + [55] * 180, I10=[50] * 200)
    cohort = replace(cohort, entry_age=np.array(entry_age, float), fixed_washout=Washout(3))
    options = {"weights": False, "paper": False, **options}
    assert select_method(cohort, None, AgeIntervals(), **options).method == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kmeans"}, "`method` must"),
        ({"starts": 5}, "Only the score method takes `starts`, but the latent method runs because"),
        ({"method": "latent", "paper": True}, "Only the score method takes `paper`"),
        ({"budget": 1}, "Only the Bayesian networks take `budget`"),
        ({"method": "scores"}, "`target` must name at least one disease"),
        ({"k": 3, "max_k": 5}, "`max_k` limits the search"),
        ({"stability": -1}, "`stability` must"),
    ],
)
def test_inapplicable_option_is_rejected(simulation, options, message):
    with pytest.raises(mm.InputError, match=message):
        run_trajectories(simulation.cohort, **options)


def test_latent_method_rejects_weights(simulation):
    weights = draw_random_weights(simulation.cohort)
    with pytest.raises(mm.InputError, match="Only the score method takes `weights`"):
        run_trajectories(simulation.cohort, method="latent", weights=weights)


def test_method_and_reason_are_reported(result):
    assert result.provenance.options["method"] == result.method == "latent"
    assert result.format_summary_line().startswith("6,000 people in 4 latent classes")
    assert "latent class method was used because records start too" in get_page(result).summary[0]
    assert {"models", "relevance", "stability", "baseline"} <= set(result.tables())


def test_classes_are_described_by_their_true_relation_to_the_target(simulation, result):
    clusters = result.tables()["clusters"]
    true_classes = [
        np.bincount(simulation.true_class[result.members.cluster == cluster]).argmax()
        for cluster in clusters["cluster"]
    ]
    assert sorted(true_classes) == [0, 1, 2, 3]
    np.testing.assert_allclose(
        clusters["target_hr"], simulation.true_ratios[true_classes, 0], rtol=0.25
    )
    start_age = result.target_risk["age"][0]
    expected = [
        simulation.compute_true_risk("F32", start_age, result.risk_age, simulation.true_class == k)
        for k in true_classes
    ]
    np.testing.assert_allclose(clusters["target_risk"], expected, atol=0.025)
    assert clusters["stability"].min() > 0.75


def test_age_profiles_match_their_definition(simulation, result):
    cohort = simulation.cohort
    onsets = cohort.table().select(result.model.diseases).to_numpy()
    start = np.maximum(cohort.risk_start, 55)
    n_diagnoses = ((onsets > start[:, None]) & (onsets <= 60)).sum(axis=1)
    years = (np.minimum(cohort.age, 60) - start).clip(0)
    expected = result.members.p @ n_diagnoses / (result.members.p @ years)
    np.testing.assert_allclose(result.age_profiles.filter(age_from=55)["rate"], expected)


def test_saved_latent_model_reproduces_memberships(simulation, result, tmp_path):
    model = mm.read_model(mm.save(result, tmp_path / "out", report=False) / "model.json")
    assigned = call_without_warnings(mm.trajectories.assign, simulation.cohort, model=model)
    membership = assigned.tables()["membership"]
    assert_frame_equal(membership, result.tables()["membership"], check_exact=True)
    assert membership.columns[-4:] == [
        "intervals_observed",
        "low_confidence",
        "frailty",
        "unassigned",
    ]
    assert "previously fitted model" in get_page(assigned).methods


def test_continuum_is_stated_in_the_summary_line():
    cohort = mm.simulate.registry(1, n_people=1_500, n_diseases=12, class_ratio=1, frailty_sd=0.7)
    result = run_trajectories(cohort.cohort, max_k=2)
    assert result.format_summary_line().endswith("only a continuum of disease burden")
    assert result.tables()["models"].filter("selected")["k"].to_list() == [1]
    membership = result.tables()["membership"]
    assert membership.select(pl.col("logodds_1").count(), pl.col("frailty").count()).row(0) == (
        0,
        1_500,
    )
    assert [figure.name for figure in get_page(result).figures] == [
        "age_profiles",
        "loadings",
        "models",
    ]


def test_every_cluster_has_a_distinct_colour():
    colours = {get_cluster_style(label)["color"] for label in range(MAX_CLUSTERS + 1)}
    assert len(colours) == MAX_CLUSTERS + 1


@pytest.mark.slow
def test_latent_report_has_no_identifying_detail(tmp_path):
    write_cohort_inputs(tmp_path)
    cohort = mm.read_cohort(tmp_path / "cohort0.tsv")
    result = run_trajectories(
        cohort, method="latent", target=["F32", "G10"], k=2, stability=2, budget=0.01, bounds=[60]
    )
    page = get_page(result)
    texts = [page.title, *page.summary, page.methods]
    texts += [entry.caption + entry.table.write_csv() for entry in page.tables]
    for entry in page.figures:
        figure = entry.draw()
        texts += [entry.caption, extract_figure_text(figure)]
        assert not np.isin(IDENTIFYING_NUMBERS, extract_figure_numbers(figure)).any()
    assert "G10" in result.class_hazards["disease"]
    assert not IDENTIFYING_TEXT.findall(" ".join(texts))


def test_report_masks_small_cells_of_a_cluster():
    row = np.arange(200)
    cohort = make_cohort(
        [60] * 200,
        Sex=np.where((row < 3) | (row >= 150), 1, 2),
        I10=np.where(row < 97, 5, np.nan),
        J45=np.where((row >= 94) & (row < 100), 5, np.nan),
    )
    model = replace(make_two_cluster_model(), centres=np.array([[0, 0], [0.7, 0]]))
    result = call_without_warnings(mm.trajectories.assign, cohort, model=model)
    tables = {entry.name: entry.table for entry in get_page(result).tables}
    expected = "I10 Essential (primary) hypertension (>90%, onset 5); n=100"
    assert tables["clusters"]["label"][1] == expected
    assert tables["baseline"]["share_female"].to_list() == [0.5, None]


def test_latent_run_is_invariant_to_row_order_and_threads():
    cohort = mm.simulate.registry(n_people=400, n_diseases=9, class_ratio=12).cohort
    table = cohort.table()
    expected, actual = (
        call_without_warnings(
            mm.trajectories.run, mm.read_cohort(rows), k=2, stability=2, threads=threads
        ).tables()
        for rows, threads in [(table, 1), (table.reverse(), 2)]
    )
    assert_frame_equal(actual["membership"].reverse(), expected["membership"], check_exact=True)
    assert_frame_equal(actual["clusters"], expected["clusters"], check_exact=True)
