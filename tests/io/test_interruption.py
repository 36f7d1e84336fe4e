"""A signal or a full disk leaves no partial output, and preserves the earlier run."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import multimorb as mm
from multimorb.cli.demo.writers import write_biobank
from tests.support.distributed_jobs import read_output_bytes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="these tests inject POSIX faults"),
]


class InjectionPoint(NamedTuple):
    """The `call_number`-th call of the attribute `function_name` of `namespace`."""

    namespace: str
    function_name: str
    call_number: int


GWAS_COMMAND = ["genetics", "gwas", "cohort", "--pheno", "pheno.tsv", "--no-report", "--quiet"]
#: The command-line program, with a fault injected at an `InjectionPoint`.
PROGRAM_TEMPLATE = """
import itertools, os, pkgutil, resource, signal, time
from multimorb.cli import launch

signal.signal(signal.SIGINT, signal.default_int_handler)
namespace = pkgutil.resolve_name({namespace!r})
original = getattr(namespace, {function_name!r})
call_numbers = itertools.count(1)

def call_with_fault(*arguments, **options):
    if next(call_numbers) == {call_number}:
        {fault}
    return original(*arguments, **options)

setattr(namespace, {function_name!r}, call_with_fault)
launch()
"""
INJECTION_POINTS = {
    "checkpoint": InjectionPoint("multimorb.base.checkpoint", "_write_checkpoint", 1),
    "staging": InjectionPoint("multimorb._save", "write_ssf", 2),
    "publication": InjectionPoint("pathlib:Path", "rename", 5),
}
FAULTS = {
    "SIGINT": "os.kill(os.getpid(), signal.SIGINT); time.sleep(600)",
    "SIGTERM": "os.kill(os.getpid(), signal.SIGTERM); time.sleep(600)",
    "SIGKILL": "os.kill(os.getpid(), signal.SIGKILL)",
    "full_disk": "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))",
}
EXIT_CODES = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9, "full_disk": 2}


@pytest.fixture
def earlier_output(cli):
    """Write the expected result in `clean` and an earlier run in `runs/out`. Return the latter."""
    write_biobank(mm.simulate.biobank(1, n_people=200, n_variants=2_000), Path())
    assert cli(*GWAS_COMMAND, "--out", "clean")[0] == 0
    assert cli(*GWAS_COMMAND, "--traits", "mood", "--out", "runs/out")[0] == 0
    return read_output_bytes("runs/out")


def run_with_fault(stage, fault):
    program = PROGRAM_TEMPLATE.format(**INJECTION_POINTS[stage]._asdict(), fault=FAULTS[fault])
    command = [sys.executable, "-c", program, *GWAS_COMMAND, "--out", "runs/out", "--force"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("stage", "fault", "message"),
    [
        ("checkpoint", "SIGINT", "Interrupted"),
        ("checkpoint", "full_disk", "cannot be written"),
        ("staging", "SIGTERM", "Interrupted"),
        ("staging", "SIGKILL", ""),
        ("staging", "full_disk", "cannot be written"),
    ],
)
def test_fault_preserves_earlier_run_and_next_run_cleans_up(
    cli, earlier_output, stage, fault, message
):
    process = run_with_fault(stage, fault)
    assert process.returncode == EXIT_CODES[fault]
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert read_output_bytes("runs/out") == earlier_output
    assert {path.name for path in Path("runs").glob("[!.]*")} <= {"out", "out.resume"}

    assert cli(*GWAS_COMMAND, "--out", "runs/out", "--force")[0] == 0
    assert read_output_bytes("runs/out") == read_output_bytes("clean")
    assert [path.name for path in Path("runs").iterdir()] == ["out"]


def test_sigkill_during_publication_is_marked_and_rolled_back(cli, earlier_output):
    assert run_with_fault("publication", "SIGKILL").returncode == -signal.SIGKILL
    assert not Path("runs/out/run.json").exists()
    assert Path("runs/out/INCOMPLETE.multimorb").exists()
    _, _, errors = cli(*GWAS_COMMAND, "--out", "runs/out")
    assert "--force" in errors
    assert read_output_bytes("runs/out") == earlier_output
    assert Path("runs/out/run.json").exists()
