"""`trajectories run` and `trajectories assign` on the command line."""

import json

import polars as pl
import pytest

import multimorb as mm


@pytest.mark.slow
def test_run_and_assign_agree_and_escape_user_text(cli, run_command, tmp_path):
    cohort = mm.simulate.cohort(1, n_people=3000, n_diseases=6).cohort
    table = cohort.table().rename({"F32": "<script>", "I10": "=1+1"})
    table.with_columns(id=pl.format("00{}", pl.int_range(3000))).write_csv(tmp_path / "wide.csv")
    (tmp_path / "names.csv").write_text("code;name\nF41;<b>Worry</b>\n")
    run = ["trajectories", "run", "wide.csv"]
    assign = ["trajectories", "assign", "wide.csv"]
    options = ["--bounds", "30,55", "--diseases", "=1+1", "--names", "names.csv", "--budget", 0.1]
    options += ["--starts", 5, "--stability", 2]

    stdout = run_command(*run, "--target", "<script>", "--k", 3, *options, "--out", "fitted")
    assert "3 clusters" in stdout
    page = (tmp_path / "fitted/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;b&gt;Worry" in page
    assert "Essential" not in page
    assert "Asthma" in page
    assert "\t'=1+1\t" in (tmp_path / "fitted/relevance.tsv").read_text()

    run_command(*assign, "--model", "fitted/model.json", "--out", "assigned")
    lines = (tmp_path / "assigned/membership.tsv").read_text().splitlines()
    assert lines == (tmp_path / "fitted/membership.tsv").read_text().splitlines()
    expected_header = (
        "id cluster p_1 p_2 p_3 logodds_1 logodds_2 logodds_3 intervals_observed low_confidence"
    )
    assert lines[0].split()[:10] == expected_header.split()
    assert lines[1].startswith("000\t")

    refit_options = ["--weights", "fitted/model.json", "--k", 4, "--starts", 5, "--no-report"]
    assert "4 clusters" in run_command(*run, *refit_options, "--out", "refitted")

    exit_code, _, _ = cli(*assign, "--model", "fitted/model.json", "--bounds", "20", "--out", "bad")
    assert exit_code == 2
    exit_code, _, stderr = cli(*assign, "--model", "fitted/relevance.json", "--out", "bad")
    assert exit_code == 2
    assert "Expected a trajectory model file, not a site relevance file" in stderr


def test_latent_method_is_the_default_after_late_entry(cli, run_command, tmp_path):
    cohort = mm.simulate.registry(n_people=500, n_diseases=9).cohort
    mm.write_cohort(cohort, tmp_path / "wide.tsv")
    run = ["trajectories", "run", "wide.tsv", "--k", 2]

    stdout = run_command(*run, "--stability", 0, "--out", "fitted", "--no-report")
    assert "Method: latent, because records start too late" in stdout
    record = json.loads((tmp_path / "fitted/run.json").read_text())
    assert record["options"]["method"] == "latent"
    assert record["options"]["method_reason"].startswith("records start too late")

    exit_code, _, stderr = cli(*run, "--starts", 5, "--out", "bad")
    assert exit_code == 2
    assert "Only the score method takes --starts" in stderr
