"""The `download` command."""

from pathlib import Path
from typing import Literal

import multimorb as mm
from multimorb.cli.runner import configure_process


def download(
    name: Literal["bmi-phewas", "mdd-model"],
    /,
    *,
    out: Path | None = None,
    mirror: str | None = None,
    quiet: bool = False,
) -> None:
    """Download a paper's public data from GitHub, verify the checksums, and cache the files.

    Parameters
    ----------
    name
        Data set: bmi-phewas for the data of the PWC-MR paper, or mdd-model for the published model
        of depression trajectories.
    out
        Directory to copy the files to. By default, a directory named after the data set.
    mirror
        URL of a server to use instead of GitHub. Its files must have the same checksums.
    quiet
        Print only errors.
    """
    with configure_process(None, quiet=quiet):
        from multimorb.cli import terminal
        from multimorb.io.downloads import DATASETS

        directory = mm.download(name, out or name, mirror=mirror)
    if not quiet:
        for path in DATASETS[name].files:
            terminal.print_message(str(directory / Path(path).name))
        terminal.print_message(f"From {DATASETS[name].credit}.")
