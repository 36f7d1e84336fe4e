"""Disclosure control of reports, figures and `run.json`, through the Python interface."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import multimorb as mm
from multimorb.base.disclosure import DisclosureRule
from multimorb.data.federation import ScoringOptions, SiteRelevance
from multimorb.report.builder import build_page
from multimorb.report.disclosure import build_control
from multimorb.report.plots.histograms import compute_edges
from tests.support.cohorts import draw_random_weights, make_cohort
from tests.support.identifiable import extract_figure_numbers, read_page_text
from tests.support.sumstats import call_without_warnings

RULE = DisclosureRule(10)


def get_page(result, min_count=10):
    return build_page(result, build_control(result, min_count))


def get_table(result, name, min_count=10):
    return next(item.table for item in get_page(result, min_count).tables if item.name == name)


def build_cohort(n_people, **case_rows):
    """Return a cohort aged 70, with each disease at age 50 in the rows of `case_rows`."""
    rows = np.arange(n_people)
    onsets = {name: np.where(np.isin(rows, cases), 50, np.nan) for name, cases in case_rows.items()}
    return make_cohort([70.0] * n_people, **onsets)


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(3, n_people=3_000, n_diseases=8).cohort


def test_bin_edges_do_not_depend_on_outliers():
    values = np.random.default_rng(1).normal(size=1000)
    edges = [compute_edges(np.append(values, [-size, size]), RULE) for size in (7.3, 1e6)]
    np.testing.assert_array_equal(*edges)


def test_unregistered_warning_and_option_are_redacted_in_run_json(tmp_path):
    result = mm.cohort.check(build_cohort(100, E11=range(30), B20=[0]))
    warning = "Sample zz17 was diagnosed with B20 at 47.318."
    provenance = replace(result.provenance, warnings=(warning,), options={"x": ["E11+B20", "b20"]})
    out = mm.save(replace(result, provenance=provenance), tmp_path / "out", report=False)
    record = json.loads((out / "run.json").read_text("utf-8"))
    assert not re.search("zz17|B20|47", record["warnings"][0])
    assert record["options"] == {"x": ["E11+[rare disease]", "[rare disease]"], "min_count": 10}
    assert record["headline"] == "100 people with 30 first onsets of 1 disease"
    assert (out / "warnings.tsv").read_text("utf-8") == f"warning\n{warning}\n"


def test_subclass_of_result_keeps_disclosure_control(tmp_path):
    @dataclass(frozen=True, repr=False, eq=False)
    class CustomResult(mm.cohort.CheckResult):
        pass

    result = mm.cohort.check(build_cohort(100, E11=range(30), B20=[0]))
    custom_result = CustomResult(*(getattr(result, field.name) for field in fields(result)))
    assert get_table(custom_result, "diseases")["disease"].to_list() == ["E11"]
    out = mm.save(custom_result, tmp_path / "out", report=False)
    record = json.loads((out / "run.json").read_text("utf-8"))
    assert record["headline"] == "100 people with 30 first onsets of 1 disease"


def test_unrelated_type_with_same_name_has_no_disclosure_control():
    class CheckResult:
        pass

    assert build_control(CheckResult(), 10) is None


def test_pairs_are_ranked_among_those_with_no_small_cell():
    rare = {f"Q{code}": range(900 + code // 2, 1000, 20) for code in range(10, 50)}
    cohort = build_cohort(
        1000, E11=range(100), I10=range(70, 300), I25=range(3, 100), J45=range(997), **rare
    )
    result = mm.cohort.check(cohort)
    assert result.pairs["n_both"][:20].max() < 10
    assert get_table(result, "pairs")[:, :3].rows() == [("I10", "I25", "30"), ("E11", "I10", "30")]
    assert get_table(result, "diseases")["disease"].to_list() == ["I10", "E11", "I25"]
    assert len(get_table(result, "pairs", min_count=1)) == 20


def test_cohort_totals_do_not_reveal_rare_disease():
    result = mm.cohort.check(build_cohort(100, E11=range(30), B20=[99]))
    counts = dict(get_table(result, "counts").rows())
    assert (counts["people with no disease"], counts["first onsets"]) == ("70", "30")


def test_onset_quantiles_are_rounded_and_need_ten_cases_in_each_tail():
    onsets = 30.123 + np.arange(100)
    cohort = make_cohort(
        [80.0] * 100,
        **{
            name: np.where(onsets < 30 + n, onsets, np.nan)
            for name, n in [("E11", 41), ("I10", 21), ("J45", 19)]
        },
    )
    table = get_table(mm.cohort.check(cohort), "diseases")
    expected = [(50, 40, 60), (40, None, None), (None, None, None)]
    assert table["median_onset", "onset_q1", "onset_q3"].rows() == expected


def test_report_of_small_cohort_is_withheld(tmp_path):
    out = mm.save(mm.cohort.check(build_cohort(7, E11=range(5))), tmp_path / "out")
    page = read_page_text(out)
    assert "Results for fewer than 10 people" in page
    assert not re.search(r"E11|\b[57]\b", page)
    assert not list((out / "figures").iterdir())


def test_small_cluster_has_no_size_centre_or_estimate(cohort):
    is_outlier = pl.int_range(pl.len()) < 3
    onsets = [pl.when(is_outlier).then(1.0).otherwise(name).alias(name) for name in cohort.diseases]
    ages = pl.when(is_outlier).then(80.0).otherwise("Age").alias("Age")
    cohort = mm.read_cohort(cohort.table().with_columns(*onsets, ages))
    result = call_without_warnings(
        mm.trajectories.run, cohort, weights=draw_random_weights(cohort), k=6, starts=20
    )
    assert result.get_main_table()["n_people"][-1] == 3
    clusters = get_table(result, "clusters")
    assert clusters.row(-1) == (6, "<10", *[None] * 5)
    assert sum(int(re.sub(r"\D", "", size)) for size in clusters["n_people"][:-1]) == 3000
    numbers = extract_figure_numbers(mm.figures(result)["burden"])
    assert not np.isin(result.model.scores[-1], numbers).any()
    assert np.isin(result.model.scores[0], numbers).all()
    assert get_table(result.fit, "centres").row(-1) == (6, "<10", *[None] * 5)

    factors = mm.simulate.factors(cohort, missing=0)
    risks = call_without_warnings(
        mm.trajectories.risk_factors, cohort, model=result.model, factors=factors
    )
    assert set(get_table(risks, "effects")["cluster"]) == {1, 2, 3, 4, 5}


def test_pool_omits_weights_that_a_site_flags(cohort):
    weights = draw_random_weights(cohort)
    site = SiteRelevance(weights, ScoringOptions(), cohort.diseases, (True,) * 4, True, "a", None)
    has_few_cases = np.zeros(weights.values.shape, bool)
    has_few_cases[0] = True
    flagged = SiteRelevance.from_dict(replace(site, has_few_cases=has_few_cases).to_dict())
    table = get_table(mm.trajectories.pool([flagged]), "diseases")
    assert tuple(table["disease"]) == weights.diseases[1:]
    page = get_page(mm.trajectories.pool([SiteRelevance.from_dict(site.to_dict())]))
    assert "site 1 does not flag" in page.summary[1]


def test_save_rejects_figure_drawn_under_weaker_rule(tmp_path):
    result = mm.cohort.check(build_cohort(100, E11=range(30)))
    with pytest.raises(mm.InputError, match="drawn with min_count=1"):
        mm.save(result, tmp_path / "out", figures=mm.figures(result, min_count=1))
    figures = mm.figures(result, min_count=20) | {"ages": Figure((1, 1))}
    page = read_page_text(mm.save(result, tmp_path / "out", figures=figures))
    assert "not applied to these user-supplied figures: ages." in page


def test_negative_min_count_is_rejected_before_input_is_read(cli):
    code, _, error = cli("cohort", "check", "absent.tsv", "--min-count=-1", "--out", "out")
    assert code == 2
    assert "--min-count must be" in error


@pytest.mark.slow
def test_saving_does_not_import_matplotlib():
    code = "import sys, multimorb._save; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
