"""The definition of a benchmarked feature, and the runner that measures it."""

import math
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numba.core.event import install_recorder

from benchmarks.peers import Peer
from benchmarks.timing import MULTIMORB, Measurement, measure_fastest, measure_process
from multimorb.base.result import Result

_PEER_COLUMNS = ("Peer", "Peer process (s)", "Peer call (s)", "Command ratio", "Python ratio")
COLUMNS = (
    *("Feature", "Size", "Command (s)", "With report (s)", "Python (s)", "Peak MB"),
    *_PEER_COLUMNS,
    "Growth",
)
#: A peer's timeout is at least this multiple of the time of multimorb's command.
_MIN_TIMEOUT_RATIO = 2
#: The output options of the commands that write no report.
_OUTPUT_OPTIONS = {"inspect": "", "sumstats convert": "--out out.tsv --force"}


@dataclass(frozen=True)
class Inputs:
    """Files that `write(rng, size)` simulates in the working directory."""

    write: Callable[[np.random.Generator, int], None]
    usual_size: int
    size_label: str


class Call:
    """A Python call. Arguments of type `partial` read files, and are evaluated before timing."""

    def __init__(self, function, *arguments, **options):
        self.function = function
        self.arguments = arguments
        self.options = options

    def measure_time(self):
        """Time the call and the creation of its tables. Repeat it if a kernel was compiled."""
        arguments = [_evaluate_argument(argument) for argument in self.arguments]
        options = {name: _evaluate_argument(value) for name, value in self.options.items()}
        with install_recorder("numba:compile") as compilations:
            start = time.perf_counter()
            result = self.function(*arguments, **options)
            if isinstance(result, Result):
                result.tables()
            seconds = time.perf_counter() - start
        return self.measure_time() if compilations.buffer else Measurement(seconds)


def _evaluate_argument(argument):
    if isinstance(argument, list):
        return [_evaluate_argument(item) for item in argument]
    return argument() if isinstance(argument, partial) else argument


@dataclass(frozen=True, eq=False)
class Feature:
    """A benchmark. `name`, up to any comma, is the command, unless `arguments` is None."""

    name: str
    inputs: Inputs
    arguments: str | Callable[[], str] | None
    call: Call
    peers: Sequence[Peer] = ()

    @property
    def label(self):
        """The name in Markdown, with the command as code."""
        if self.arguments is None:
            return self.name
        command, comma, case = self.name.partition(",")
        return f"`{command}`{comma}{case}"

    def measure_command(self, directory, *, report=False):
        """Measure the command, or return NaN if there is no such command or report."""
        command, _, _ = self.name.partition(",")
        if self.arguments is None or (report and command in _OUTPUT_OPTIONS):
            return Measurement(math.nan)
        default_output = "--out out --force" if report else "--out out --force --no-report"
        output_options = _OUTPUT_OPTIONS.get(command, default_output)
        arguments = self.arguments() if callable(self.arguments) else self.arguments
        command_line = [*MULTIMORB, *f"{command} {arguments} {output_options}".split()]
        return measure_fastest(partial(measure_process, command_line, directory))


@dataclass(frozen=True)
class BenchmarkRunner:
    """Measures features. Peers are found in `search_path`, and None disables them."""

    input_root: Path
    seed: int
    search_path: tuple[Path, ...] | None
    timeout: float

    def iter_rows(self, feature, *, smoke):
        """Yield the table row for the usual size, then that for ten times the size."""
        usual_size = feature.inputs.usual_size
        smoke_size = max(1, usual_size // 10)
        with chdir(self._prepare_inputs(feature.inputs, smoke_size)):
            feature.call.measure_time()  # Compiles and loads the kernels.
        peers = feature.peers
        previous_seconds = None
        for size in [smoke_size] if smoke else [usual_size, 10 * usual_size]:
            directory = self._prepare_inputs(feature.inputs, size)
            with chdir(directory):
                call_seconds = measure_fastest(feature.call.measure_time).seconds
                command = feature.measure_command(directory)
                report_seconds = math.nan
                if previous_seconds is None:
                    report_seconds = feature.measure_command(directory, report=True).seconds
            peers, peer_cells = self._compare_peers(peers, directory, command.seconds, call_seconds)
            values = (command.seconds, report_seconds, call_seconds, command.megabytes)
            yield (
                feature.label,
                feature.inputs.size_label.format(f"{size:,}"),
                *map(_format_number, values),
                *peer_cells,
                f"{_format_number(call_seconds / previous_seconds)}×" if previous_seconds else "",
            )
            previous_seconds = call_seconds
            shutil.rmtree(directory / "out", ignore_errors=True)

    def _prepare_inputs(self, inputs, size):
        """Return the directory of `inputs`, and simulate them unless they are cached."""
        name = inputs.write.__name__.removeprefix("write_")
        directory = self.input_root / f"{name}-{size}-seed{self.seed}"
        marker = directory / ".written"
        if not marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            with chdir(directory):
                inputs.write(np.random.default_rng([self.seed, size]), size)
            marker.touch()
        return directory

    def _compare_peers(self, peers, directory, command_seconds, call_seconds):
        """Return the peers to run at the next size, and the table cells of the fastest."""
        empty_cells = [""] * len(_PEER_COLUMNS)
        if not peers or self.search_path is None:
            return peers, empty_cells
        max_seconds = np.fmax(command_seconds, call_seconds)
        timeout = max(self.timeout, math.ceil(_MIN_TIMEOUT_RATIO * max_seconds))
        try:
            times = {
                peer: peer.measure_times(self.search_path, directory, timeout) for peer in peers
            }
        except RuntimeError as error:
            print(error, file=sys.stderr)
            return peers, ["a peer failed", *empty_cells[1:]]
        installed = [peer for peer in peers if times[peer]]
        if not installed:
            return peers, [f"{peers[0].name} is not installed", *empty_cells[1:]]

        fastest = min(installed, key=lambda peer: times[peer].call)
        peer_process = math.nan if math.isnan(command_seconds) else times[fastest].process
        peer_call = times[fastest].call
        return [fastest], [
            fastest.name,
            _format_peer_time(peer_process, timeout),
            _format_peer_time(peer_call, timeout),
            _format_ratio(peer_process, command_seconds, timeout),
            _format_ratio(peer_call, call_seconds, timeout),
        ]


def _format_number(value):
    """Format `value` with two significant digits, or as an integer if it is larger."""
    if math.isnan(value):
        return ""
    decimals = max(0, 1 - math.floor(math.log10(value)))
    return f"{value:,.{decimals}f}"


def _format_peer_time(seconds, timeout):
    return f"over {timeout:g} s" if math.isinf(seconds) else _format_number(seconds)


def _format_ratio(peer_seconds, seconds, timeout):
    if math.isnan(seconds):
        return ""
    if math.isinf(peer_seconds):
        return f"over {_format_number(timeout / seconds)}×"
    return f"{_format_number(peer_seconds / seconds)}×"
