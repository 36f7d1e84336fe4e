"""`cohort check`: prevalence, ages at onset, incidence, follow-up and comorbidity."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.redaction import redact_warnings
from multimorb.data.washout import Washout
from multimorb.report.builder import build_page
from multimorb.report.disclosure import build_control
from multimorb.report.plots.incidence import mask_curve
from tests.support.cohort_files import COHORT_DIRECTORY
from tests.support.cohorts import make_cohort
from tests.support.sumstats import call_without_warnings

N_PEOPLE = 2000


@pytest.fixture(scope="module")
def cohort():
    return mm.simulate.cohort(1, n_people=N_PEOPLE, n_diseases=5).cohort


@pytest.fixture(scope="module")
def tables(cohort):
    return call_without_warnings(mm.cohort.check, cohort).tables()


@pytest.fixture(scope="module")
def registry():
    return mm.simulate.registry(1, n_people=60_000, n_diseases=12)


@pytest.fixture(scope="module")
def registry_result(registry):
    return mm.cohort.check(registry.cohort)


def run_check(cohort, **options):
    return call_without_warnings(mm.cohort.check, cohort, **options)


def get_page(result, min_count=10):
    return build_page(result, build_control(result, min_count))


def build_five_people(**fields):
    """Two people enter at birth, and three at 40, 40 and 45 with a washout of 2 years."""
    cases = {"E11": (np.array([0, 2, 3]), np.array([0, 41.0, 50]))}
    ages = np.array([60, 45, 60, 50, 55.0])
    cohort = mm.Cohort.from_cases(pl.Series(list("abcde")), ages, pl.DataFrame(), cases)
    fields = {
        "entry_age": np.array([0, 0, 40, 40, 45.0]),
        "died": np.array([False, True, False, True, False]),
        "fixed_washout": Washout(2),
        **fields,
    }
    return replace(cohort, **fields)


def test_disease_summary_matches_the_wide_table(cohort, tables):
    onsets = cohort.table()["I10"]
    row = tables["diseases"].filter(disease="I10").row(0, named=True)
    assert row["name"] == "Essential (primary) hypertension"
    assert row["prevalence"] == pytest.approx(onsets.count() / N_PEOPLE)
    assert row["median_onset"] == pytest.approx(onsets.median())


def test_comorbidity_matches_the_wide_table(cohort, tables):
    cases = cohort.table().select("Sex", pl.col("Age") // 5, pl.col("F32", "I10").is_not_null())
    strata = cases.group_by("Sex", "Age").agg(expected_count=pl.sum("F32") * pl.mean("I10"))
    comorbid_count = (cases["F32"] & cases["I10"]).sum()
    expected = (
        comorbid_count,
        comorbid_count / cases["F32"].sum() / cases["I10"].mean(),
        comorbid_count / strata["expected_count"].sum(),
        np.corrcoef(cases["F32"], cases["I10"])[0, 1],
    )
    actual = tables["pairs"].filter(disease_a="F32", disease_b="I10").row(0)[2:]
    assert actual == pytest.approx(expected)


def test_incidence_and_counts_match_a_worked_example():
    result = run_check(build_five_people(), start_age=0)
    curve = dict(result.tables()["incidence"]["age", "cumulative_incidence"].rows())
    # An onset among 2 people at birth, a death among 2 at 45, and an onset among 2 at 50.
    assert (curve[0], curve[49], curve[50]) == (0.5, 0.5, 0.5 + 0.25 / 2)
    assert max(curve) == 55
    row = result.diseases.row(0, named=True)
    assert (row["n_prevalent"], row["n_incident"], row["median_onset"]) == (1, 2, 25)
    assert row["rate_per_1000"] == pytest.approx(1000 * 2 / (45 + 8 + 8))
    follow_up = result.tables()["follow_up"]
    assert follow_up["n_late_entry", "n_deaths", "person_years"].rows() == [(3, 2, 139)]
    mortality = result.tables()["mortality"].filter(age=50)["cumulative_incidence"]
    assert mortality.item() == pytest.approx(1 - 3 / 4 * 3 / 4)


def test_default_risks_in_a_registry_start_at_40_and_match_the_truth(registry, registry_result):
    incidence = registry_result.tables()["incidence"]
    assert registry_result.start_age == incidence["age"].min() == 40
    for disease, risk in incidence.filter(age=75)["disease", "cumulative_incidence"].rows():
        assert risk == pytest.approx(registry.compute_true_risk(disease, 40, 75), rel=0.05)


def test_ratios_of_independent_diseases_are_adjusted_for_entry():
    rng = np.random.default_rng(1)
    entry_age = rng.choice([0.0, 60], 20_000)
    onsets = rng.uniform(0, 200, (2, 20_000))
    onsets[(onsets < entry_age) | (onsets > 70)] = np.nan
    cohort = make_cohort([70.0] * 20_000, entry_age=entry_age, E11=onsets[0], I10=onsets[1])
    pair = run_check(cohort, incidence=False).pairs.row(0, named=True)
    assert pair["ratio"] > 1.4
    assert pair["adjusted_ratio"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("start_age", [0, 20, 90, -1, float("nan")])
def test_start_age_without_observation_is_rejected(registry, start_age):
    with pytest.raises(mm.InputError, match="`start_age` must be"):
        mm.cohort.check(registry.cohort, start_age=start_age)


@pytest.mark.parametrize(
    ("fields", "start_age", "message"),
    [
        (
            {"entry_age": np.array([0, 40, 40, 40, 40.0]), "fixed_washout": Washout(30)},
            None,
            "removes",
        ),
        ({"age": np.full(5, np.nan)}, None, "There is no cumulative incidence"),
        ({"age": np.array([9, 9, 60, 50, 55.0])}, 0, "Pass a later `start_age`"),
        ({"entry_age": np.array([0, 40, 40, 40, 40.0])}, 0, "small early risk set"),
    ],
)
def test_unsupported_ages_give_a_warning(fields, start_age, message):
    result = run_check(build_five_people(**fields), start_age=start_age)
    assert message in " ".join(result.provenance.warnings)
    assert get_page(result, min_count=0).tables


def test_sex_specific_disease_is_estimated_within_its_sex():
    rows = np.arange(400)
    onsets = np.where((rows < 50) | (rows == 399), 50, np.nan)
    cohort = make_cohort([70.0] * 400, Sex=np.where(rows < 200, "M", "F"), N40=onsets, E11=onsets)
    cases = {name: cohort.get_cases(name) for name in cohort.diseases}
    cases["185"] = (rows[:50], onsets[:50])
    result = run_check(mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases))
    columns = ("disease", "sex", "cumulative_incidence")
    assert result.tables()["incidence"].filter(age=70).select(columns).rows() == [
        ("185", "male", 0.25),
        ("E11", "all", 51 / 400),
        ("N40", "male", 0.25),
    ]
    by_sex = result.tables()["incidence_by_sex"].filter(age=70, sex="female")
    assert by_sex.select(columns).rows() == [("E11", "female", 1 / 200)]
    assert "Excluded 1 case of the other or an unknown sex" in result.provenance.warnings[-1]

    # An exact risk in men would reveal the one woman, by subtraction from the 51 cases.
    table = get_page(result).tables[3].table.filter(disease="E11")
    assert table["n_female", "n_male", "risk_male"].rows() == [("<10", "≈50", None)]


def test_tables_are_invariant_to_row_order_and_threads():
    table = mm.simulate.registry(2, n_people=1_000, n_diseases=9).cohort.table()
    expected = run_check(mm.read_cohort(table), threads=1).tables()
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    actual = run_check(mm.read_cohort(shuffled), threads=3).tables()
    for name in expected:
        assert_frame_equal(actual[name], expected[name], rel_tol=1e-9)


def test_incidence_can_be_omitted(registry):
    result = mm.cohort.check(registry.cohort, incidence=False)
    assert "incidence" not in result.tables()
    page = get_page(result)
    assert "Aalen" not in page.methods
    assert [figure.name for figure in page.figures] == [
        "diseases",
        "comorbidity",
        "ages",
        "washout",
    ]


def test_report_describes_entry_and_death(registry_result):
    page = get_page(registry_result)
    years = registry_result.cohort.washout.years
    assert f"Diagnoses up to {years:g} years after entry count as prevalent" in " ".join(
        page.summary
    )
    assert "at age 40 was estimated by the Aalen–Johansen estimator" in page.methods
    assert {"incidence", "mortality", "washout"} <= {figure.name for figure in page.figures}


def test_plotted_steps_and_numbers_at_risk_describe_no_small_group():
    events = np.array([0, 3, 12, 15, 30, 41, 44, 44])
    table = pl.DataFrame(
        {
            "age": np.arange(40, 48),
            **dict.fromkeys(["cumulative_incidence", "ci_low", "ci_high"], events / 100),
            "at_risk": [103, 100, 97, 88, 85, 70, 12, 9],
            "cumulative_events": events,
        }
    )
    curve = mask_curve(table, DisclosureRule(10), "All", {})
    assert curve.steps["age", "cumulative_incidence"].rows() == [(40, 0), (42, 0.12), (44, 0.3)]
    assert list(curve.at_risk.values()) == ["100", "100", "100", "90", "80", "70", "10", "<10"]
    assert mask_curve(table.head(2), DisclosureRule(10), "All", {}) is None


def test_report_omits_unmapped_codes_of_few_people(cohort):
    codes = pl.DataFrame(
        [("zz1", None, None, "no mapping", 90, 9), ("zz2", None, None, "no mapping", 50, 10)],
        cohort.unmapped_codes.schema,
        orient="row",
    )
    result = run_check(replace(cohort, unmapped_codes=codes), incidence=False)
    assert len(result.tables()["unmapped_codes"]) == 2
    assert get_page(result).tables[-1].table["code"].to_list() == ["zz2"]


@pytest.mark.parametrize(
    "basis", ["begin in 1997-04", "begin at age 18", "cover the last 10 years of follow-up"]
)
def test_inferred_start_of_records_survives_redaction(basis):
    (warning,) = redact_warnings([f"Records were inferred to {basis}: zz17."], DisclosureRule(10))
    assert warning == f"Records were inferred to {basis}: […]."


@pytest.mark.slow
def test_command_writes_the_comorbidity_figure(cli, tmp_path):
    path = COHORT_DIRECTORY / "canonical_wide.csv"
    exit_code, _, error = cli("cohort", "check", path, "--min-count", 0, "--out", "out")
    assert exit_code == 0, error
    assert (tmp_path / "out/figures/comorbidity.pdf").exists()


@pytest.mark.slow
def test_command_writes_incidence_from_the_start_age(cli, tmp_path):
    cohort = mm.simulate.registry(1, n_people=3_000, n_diseases=9).cohort
    path = mm.write_cohort(cohort, tmp_path / "registry.tsv")
    exit_code, _, error = cli("cohort", "check", path, "--start-age", 50, "--out", "out")
    assert exit_code == 0, error
    incidence = pl.read_csv(tmp_path / "out/incidence.tsv", separator="\t")
    assert incidence.columns[:5] == ["disease", "age", "cumulative_incidence", "ci_low", "ci_high"]
    assert incidence["age"].min() == 50
    assert (tmp_path / "out/figures/washout.pdf").exists()
