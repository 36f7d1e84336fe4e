"""The command-line interface. A command imports its analysis only when run, so help is fast."""

import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from multimorb.base.errors import MultimorbError
from multimorb.base.version import __version__
from multimorb.cli import biology, cohort, download, genetics, inspect, mr, sumstats, trajectories
from multimorb.cli.demo import command as demo
from multimorb.cli.flags import COMMAND_FLAGS
from multimorb.cli.help_format import ReflowingFormatter

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
_BLAS_THREAD_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

app = App(
    name="multimorb",
    help=(
        "Genetic epidemiology of multimorbidity: Mendelian randomisation, GWAS and disease "
        "trajectories."
    ),
    version=__version__,
    help_format="plaintext",
    help_formatter=ReflowingFormatter(),
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
app.command(mr.app)
app.command(trajectories.app)
app.command(cohort.app)
app.command(genetics.app)
app.command(biology.app)
app.command(sumstats.app)
app.command(inspect.inspect)
app.command(download.download)
app.command(demo.demo)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    COMMAND_FLAGS.set(cache(partial(_list_flags, arguments)))
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (MultimorbError, CycloptsError) as error:
        _print_error(str(error))
        return EXIT_BAD_INPUT
    except MemoryError:
        _print_error("Out of memory. Try fewer --threads.")
        return EXIT_FAILURE
    except OSError as error:  # For example, no space for Numba's cache or a temporary file.
        _print_error(str(error))
        return EXIT_FAILURE
    return 0


def _list_flags(arguments: Sequence[str] | None) -> set[str]:
    """Return the flags of the command that `arguments` select."""
    _, apps, _ = app.parse_commands(arguments)
    if apps[-1].default_command is None:
        return set()
    return {name for argument in apps[-1].assemble_argument_collection() for name in argument.names}


def _print_error(message: str) -> None:
    from multimorb.cli.terminal import print_diagnostic

    print_diagnostic("Error", message)


@contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """On SIGINT or SIGTERM, unwind the stack to clean up, and then exit immediately."""
    received_signals: list[int] = [signal.SIGINT]

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if not isinstance(sys.exception(), KeyboardInterrupt):  # polars also raises one.
            raise KeyboardInterrupt

    for signal_number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, raise_interrupt)
    try:
        yield
    except KeyboardInterrupt:
        _print_error("Interrupted. No partial output was written.")
        os._exit(128 + received_signals[-1])  # Does not wait for running threads.


def launch() -> NoReturn:
    """Run the command in `sys.argv`, and exit. This is the entry point of `multimorb`."""
    for variable in _BLAS_THREAD_VARIABLES:
        os.environ.setdefault(variable, "1")  # Tasks run in parallel, each on one BLAS thread.
    gc.set_threshold(200_000)  # Imports allocate many objects and little garbage.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # For ASCII terminals.
    with _exit_on_interrupt():
        exit_code = main()
    gc.freeze()  # Skips the garbage collection at exit.
    sys.exit(exit_code)
