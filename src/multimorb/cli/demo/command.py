"""The `demo` command: an analysis of simulated data."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from cyclopts import Parameter

from multimorb.cli.demo.study import run_study_demo
from multimorb.cli.runner import PersonLevelDaskRunOptions


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DemoRunOptions(PersonLevelDaskRunOptions):
    """Run options of a demo, whose output directory has a default."""

    out: Path = Path("multimorb-demo")


_DEFAULT_RUN_OPTIONS = DemoRunOptions()


def demo(
    name: Literal[
        "ahc",
        "gwas",
        "pwc",
        "confounders",
        "trajectories",
        "registry",
        "genetics",
        "biology",
        "study",
    ] = "ahc",
    /,
    *,
    run: DemoRunOptions = _DEFAULT_RUN_OPTIONS,
) -> None:
    """Simulate data with known parameters, analyse them, and save both the data and the results.

    Parameters
    ----------
    name
        Demo to run. ahc: MR-AHC on an effects table. gwas: MR-AHC on GWAS files and an LD panel.
        pwc: PWC-MR. confounders: the confounder search. trajectories: clusters of people.
        registry: latent classes in records that begin late. genetics: a GWAS of a genotyped cohort.
        biology: gene-based tests. study: a complete study of three cohorts, which takes about two
        minutes.
    """
    from multimorb.cli import app

    if name == "study":
        run_study_demo(run)
        return
    with TemporaryDirectory() as temporary_directory:
        input_directory = Path(temporary_directory)
        with run.start_run():
            from multimorb.cli.demo.inputs import DEMOS

            inputs = DEMOS[name](input_directory, run.seed)
        run.print_message(
            f"Simulated {inputs.description}.\n"
            "Running this command, which you can repeat with another output directory:\n\n"
            f"    multimorb {shlex.join(_split_command(inputs.command, run.out))} --out DIRECTORY\n"
        )
        arguments = [*_split_command(inputs.command, input_directory), "--out=DIRECTORY"]
        command, bound, _ = app.parse_args(arguments)
        input_files = {path.name: path for path in input_directory.iterdir()}
        command(*bound.args, **bound.kwargs | {"run": replace(run, extra_files=input_files)})


def _split_command(command: str, directory: Path) -> list[str]:
    """Split `command` into arguments, and resolve those that start with ./ in `directory`."""
    return [
        str(directory / argument) if argument.startswith("./") else argument
        for argument in command.split()
    ]
