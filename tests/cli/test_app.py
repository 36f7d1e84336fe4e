"""The command-line application: agreement with the library, exit codes and start-up."""

import json
import subprocess
import sys

import pytest
from polars.testing import assert_frame_equal
from rich.console import Console

import multimorb as mm
from multimorb.cli import app
from tests.support.tables import read_tsv


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--paper --n 5e4", {"paper": True, "n": 50_000}),
        ("--no-refine --outliers iterated", {"refine": False, "outliers": "iterated"}),
        ("--weights first --correlation -0.2", {"weights": "first", "correlation": -0.2}),
        ("--correlation r.csv --min-size 20", {"correlation": 0.3, "min_size": 20}),
        ("--outcome y2 --binary", {"outcome": "y2", "binary": True}),
        ("--cases 9e5 8e5 --controls y1=1e6 y2=2e6", {"cases": [9e5, 8e5], "controls": [1e6, 2e6]}),
    ],
)
def test_ahc_command_matches_function(cli, table, tmp_path, truth, arguments, options):
    (tmp_path / "r.csv").write_text("y1,y2\n1,0.3\n0.3,1\n")
    code, output, errors = cli("mr", "ahc", table, "--out", "o", "--no-report", *arguments.split())
    assert (code, errors) == (0, "")
    expected = mm.mr.ahc(truth.effects, **options)
    assert output.startswith(expected.format_summary_line())
    for name in ("assignments", "clusters"):
        actual = read_tsv(tmp_path / "o" / f"{name}.tsv")
        assert_frame_equal(actual, expected.tables()[name], check_dtypes=False)
    assert not (tmp_path / "o" / "figures").exists()


def test_estimate_command_matches_function(cli, table, tmp_path, truth):
    arguments = "--no-report --quiet --seed 7 --threads 1 --draws 200 --methods ivw simple_mode"
    assert cli("mr", "estimate", table, "--out", "o", *arguments.split()) == (0, "", "")
    expected = mm.mr.estimate(truth.effects, seed=7, draws=200, methods=["ivw", "simple_mode"])
    assert_frame_equal(
        read_tsv(tmp_path / "o" / "estimates.tsv"),
        expected.get_main_table(),
        check_dtypes=False,
    )


def test_warnings_are_printed_and_recorded(cli, table, tmp_path):
    table.write_text(table.read_text() + "[bold]rs9" + "\tNA" * 9 + "\n")
    code, _, errors = cli("mr", "ahc", table, "--out", "o", "--no-report", "--quiet")
    warning = "Excluded 1 variant because beta_x is missing: [bold]rs9 (line 102)."
    assert (code, errors) == (0, f"Warning: {warning}\n")
    assert json.loads((tmp_path / "o" / "run.json").read_text())["warnings"] == [warning]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mr ahc absent.tsv --out o", "absent.tsv: No such file"),
        ("mr ahc effects.tsv", "--out"),
        ("mr ahc effects.tsv --out o --weights third", "third"),
        ("mr ahc effects.tsv --out o --correlation 2", "not a correlation matrix"),
        ("mr ahc effects.tsv --out o --cases many", "--cases takes plain numbers"),
        ("mr ahc effects.tsv --out o --threads 0", "--threads must be"),
        ("mr ahc effects.tsv --out .", "contains effects.tsv"),
        ("mr ahc effects.tsv --out effects.tsv/o", "cannot be written"),
        ("mr estimate effects.tsv --out o --methods magic", "must be wald_ratio, ivw"),
        ("mr magic", "magic"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, table, tmp_path, arguments, message):
    code, output, errors = cli(*arguments.split())
    assert (code, output) == (2, "")
    assert errors.startswith("Error: ")
    assert message in errors
    assert list(tmp_path.iterdir()) == [table]


@pytest.mark.slow
def test_demo_prints_a_command_that_reproduces_it(cli, tmp_path):
    code, output, _ = cli("demo")
    demo = tmp_path / "multimorb-demo"
    assert code == 0
    assert "4 clusters" in output
    assert (demo / "report.html").exists()
    command = next(line for line in output.splitlines() if "multimorb mr" in line).split()
    assert cli(*command[1:], "--no-report")[0] == 0
    assert (tmp_path / "DIRECTORY" / "clusters.tsv").read_text() == (
        demo / "clusters.tsv"
    ).read_text()

    code, _, errors = cli("mr", "ahc", demo / "effects.tsv", "--out", demo, "--force")
    assert code == 2
    assert "would delete the input" in errors


def test_progress_is_shown_on_a_terminal(cli, table, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    code, _, errors = cli("mr", "estimate", table, "--out", "o", "--no-report")
    assert code == 0
    assert "Weighted median" in errors


@pytest.mark.slow
def test_help_loads_no_numerical_library():
    script = (
        "import sys; from multimorb.cli import main; main(['mr', 'ahc', '--help']);"
        "sys.exit(any(name in sys.modules for name in ('numpy', 'polars', 'matplotlib')))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--no-refine" in process.stdout


def test_help_ignores_line_breaks_of_docstrings(capsys):
    app.help_print(["mr", "ahc"], console=Console(width=300))
    output = capsys.readouterr().out
    assert "FIELD=none ignores a field. TRAIT:FIELD=COLUMN applies to one file." in output
