"""Options of every analysis command, and the steps before and after the analysis."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from multimorb.base.errors import DataWarning, OutputError
from multimorb.base.validation import DEFAULT_SEED, check_seed

if TYPE_CHECKING:
    from multimorb.base.result import Result

_GENERAL_GROUP = Group("General options", sort_key=9)


@contextmanager
def configure_process(threads: int | None, *, quiet: bool) -> Iterator[None]:
    """Limit polars' threads and show progress. Enter the block before anything imports polars."""
    from multimorb.base.parallel import get_thread_count

    os.environ.setdefault("POLARS_MAX_THREADS", str(get_thread_count(threads)))  # Read on import.
    from multimorb.cli import terminal

    with nullcontext() if quiet else terminal.show_progress_bars(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The command prints them when it finishes.
        yield


def iter_input_paths(argument: object) -> Iterator[Path]:
    """Yield every path that `argument` may refer to.

    `argument` is a path, a string such as FILE or TRAIT=FILE, a dataclass of options, or a list or
    tuple of those. In a dataclass, only `Path` values count: its strings are never files.
    """
    if isinstance(argument, Path):
        yield argument
    elif isinstance(argument, str):
        yield from (Path(text) for text in (argument, argument.partition("=")[2]) if text)
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from iter_input_paths(item)
    elif is_dataclass(argument):
        for value in vars(argument).values():
            items = value if isinstance(value, list) else [value]
            yield from (item for item in items if isinstance(item, Path))


@Parameter(name="*", group=_GENERAL_GROUP)
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Options of every command that writes an output directory.

    Parameters
    ----------
    out
        Output directory for the tables, the figures, report.html and run.json.
    force
        Replace an earlier run in the output directory. Other files are never replaced.
    seed
        Random seed. A seed gives the same result with any number of threads.
    threads
        Number of threads. By default, the number of CPUs allocated to this process.
    no_report
        Do not write report.html or the figures.
    quiet
        Print only warnings and errors.
    """

    out: Path
    force: bool = False
    seed: int = DEFAULT_SEED
    threads: int | None = None
    no_report: bool = False
    quiet: bool = False
    #: Files to copy to the output directory, by name. A demo saves its inputs this way.
    extra_files: Annotated[dict[str, Path] | None, Parameter(parse=False)] = None

    @property
    def parallel_options(self) -> dict[str, Any]:
        """The `threads` argument of an analysis, and its `executor` if there is one."""
        return {"threads": self.threads}

    @property
    def seeded_options(self) -> dict[str, Any]:
        """The `seed` argument of an analysis, together with `parallel_options`."""
        return {"seed": self.seed, **self.parallel_options}

    @property
    def save_options(self) -> dict[str, Any]:
        """The keyword arguments of `save` that depend on the type of command."""
        return {"threads": self.threads}

    @property
    def checkpoint_directory(self) -> Path:
        """The directory in which a long job saves its completed tasks."""
        from multimorb.io.output_directory import get_checkpoint_directory

        return get_checkpoint_directory(self.out.expanduser())

    @property
    def result_path(self) -> Path:
        """The report, or the output directory if there is no report."""
        return self.out if self.no_report else self.out / "report.html"

    @contextmanager
    def start_run(self, *inputs: object) -> Iterator[None]:
        """Check the output directory before any input is read, and show progress in the block.

        `inputs` are the command's file arguments, in any form that `iter_input_paths` accepts.
        """
        check_seed(self.seed)
        with configure_process(self.threads, quiet=self.quiet):
            from multimorb.io.output_directory import check_output_directory

            output_directory = self.out.expanduser()
            check_output_directory(output_directory, force=self.force)
            for path in iter_input_paths(inputs):
                real_path = Path(os.path.realpath(path.expanduser()))
                is_in_output = real_path.is_relative_to(output_directory.resolve())
                if is_in_output and os.path.lexists(real_path):
                    raise OutputError(
                        f"Replacing {self.out} would delete the input {path}. Pass a new directory "
                        "as --out."
                    )
            yield

    def save_result(self, result: "Result", *input_files: Path | None) -> None:
        """Save `result`, and print its warnings and its main table.

        `input_files` are added to the provenance. They are stored files, such as `model.json`,
        whose readers record no checksum.
        """
        from multimorb._save import save
        from multimorb.cli import terminal
        from multimorb.io.files import compute_source

        if sources := tuple(compute_source(path.expanduser()) for path in input_files if path):
            provenance = replace(result.provenance, inputs=result.provenance.inputs + sources)
            result = replace(result, provenance=provenance)
        save(
            result,
            self.out,
            force=self.force,
            report=not self.no_report,
            extra=self.extra_files,
            **self.save_options,
        )
        for warning in result.provenance.warnings:
            terminal.print_diagnostic("Warning", warning)
        if not self.quiet:
            for step in filter(None, (result.upstream_result, result)):
                terminal.print_table(
                    step.format_summary_line(),
                    step.get_main_table(),
                    column_formats=step._column_formats,
                )
        self.print_message(f"Results: {self.result_path}")

    def delete_checkpoints(self) -> None:
        """Delete `checkpoint_directory`, after the result has been saved."""
        from multimorb.base.checkpoint import delete_checkpoints

        delete_checkpoints(self.checkpoint_directory)

    def print_message(self, message: str) -> None:
        """Print `message`, unless `quiet` is set."""
        from multimorb.cli import terminal

        if not self.quiet:
            terminal.print_message(message)


@Parameter(name="*", group=_GENERAL_GROUP)
@dataclass(frozen=True, kw_only=True)
class DaskRunOptions(RunOptions):
    """Options of a command that can run on a Dask cluster.

    Parameters
    ----------
    scheduler
        Address of a Dask scheduler whose workers run the analysis, such as tcp://127.0.0.1:8786.
    """

    scheduler: Annotated[str | None, Parameter(group=Group("Dask cluster", sort_key=8))] = None
    #: Receives the `executor` argument when `start_run` connects to the scheduler.
    _executor_options: dict[str, Any] = field(init=False, default_factory=dict)

    @property
    def parallel_options(self) -> dict[str, Any]:
        """The `threads` argument of an analysis, and its `executor` if there is one."""
        return super().parallel_options | self._executor_options

    @contextmanager
    def start_run(self, *inputs: object) -> Iterator[None]:
        """Start the run, and stay connected to any `scheduler` inside the block."""
        with super().start_run(*inputs), ExitStack() as stack:
            if self.scheduler is not None:
                from multimorb.base.dask_scheduler import scheduler

                logging.disable(logging.ERROR)  # Dask logs a traceback for each ClusterError.
                stack.callback(logging.disable, logging.NOTSET)
                self._executor_options["executor"] = stack.enter_context(scheduler(self.scheduler))
            yield


@Parameter(name="*", group=_GENERAL_GROUP)
@dataclass(frozen=True, kw_only=True)
class PersonLevelRunOptions(RunOptions):
    """Options of a command on person-level data.

    Parameters
    ----------
    min_count
        Minimum number of people in any group that the report, the figures and run.json describe. 1
        disables suppression. The tables are never suppressed.
    """

    min_count: Annotated[int, Parameter(group=Group("Disclosure control", sort_key=7))] = 10

    @property
    def save_options(self) -> dict[str, Any]:
        """The keyword arguments of `save` that depend on the type of command."""
        return super().save_options | {"min_count": self.min_count}

    @contextmanager
    def start_run(self, *inputs: object) -> Iterator[None]:
        """Start the run, and validate `min_count` before any input is read."""
        with super().start_run(*inputs):
            from multimorb.base.disclosure import DisclosureRule

            DisclosureRule(self.min_count)
            yield


@Parameter(name="*", group=_GENERAL_GROUP)
@dataclass(frozen=True, kw_only=True)
class PersonLevelDaskRunOptions(DaskRunOptions, PersonLevelRunOptions):
    """Options of a command on person-level data that can run on a Dask cluster."""
