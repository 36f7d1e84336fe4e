"""The commands that characterise and compare the clusters of a trajectory model."""

import json
from pathlib import Path

import polars as pl
import pytest

import multimorb as mm
from multimorb.io.json_files import write_document
from tests.support.cohorts import draw_random_weights
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv

pytestmark = pytest.mark.slow

INPUT_ARGUMENTS = ("cohort.tsv", "--model", "model.json")
OUTPUT_ARGUMENTS = ("--out", "out", "--no-report")


@pytest.fixture(autouse=True)
def input_files(tmp_path):
    """Write a simulated cohort, its risk factors and a model of three clusters."""
    cohort = mm.simulate.cohort(3, n_people=600, n_diseases=8).cohort
    weights = draw_random_weights(cohort)
    result = call_without_warnings(mm.trajectories.run, cohort, weights=weights, k=3, starts=5)
    mm.write_cohort(cohort, tmp_path / "cohort.tsv")
    write_document(result.model, tmp_path / "model.json")
    mm.simulate.factors(cohort).table().write_csv(tmp_path / "factors.csv")


def test_profile_writes_hazards_and_records_its_inputs(run_command):
    run_command("trajectories", "profile", *INPUT_ARGUMENTS, *OUTPUT_ARGUMENTS)
    hazards = read_tsv("out/hazards.tsv")
    assert hazards.columns[:6] == ["disease", "cluster", "log_hr", "se", "p", "q"]
    assert len(hazards) == 3 * 9
    record = json.loads(Path("out/run.json").read_text("utf-8"))
    assert [source["name"] for source in record["inputs"]] == ["cohort.tsv", "model.json"]


def test_risk_factors_can_be_columns_of_the_cohort(run_command):
    bmi = pl.read_csv("factors.csv").select("id", "bmi")
    read_tsv("cohort.tsv").join(bmi, "id").write_csv("joined.csv")
    command = "trajectories risk-factors joined.csv --model model.json --covariates bmi"
    run_command(*command.split(), *OUTPUT_ARGUMENTS)
    factors = read_tsv("out/factors.tsv").select("factor", "kind")
    assert factors.rows() == [("Income", "category"), ("bmi", "quantity")]


def test_compare_accepts_output_directories_of_assign(run_command):
    for directory in ("first", "second"):
        run_command("trajectories", "assign", *INPUT_ARGUMENTS, "--out", directory, "--no-report")
    stdout = run_command("mr", "compare", "first", "second", *OUTPUT_ARGUMENTS)
    assert "adjusted Rand index of 1.00 over 600" in stdout


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("profile", "--outcome X99", "no disease in the cohort"),
        ("subsets", "--subset X99", "has a weight"),
        ("risk-factors", "--only bmi", "--factors"),
        ("risk-factors", "--factors effects.tsv", "Name it id"),
    ],
)
def test_invalid_command_exits_with_message_and_no_output(cli, command, options, message):
    arguments = ["trajectories", command, *INPUT_ARGUMENTS, *options.split(), "--out", "out"]
    exit_code, _, stderr = cli(*arguments)
    assert exit_code == 2
    assert message in stderr
    assert not Path("out").exists()
