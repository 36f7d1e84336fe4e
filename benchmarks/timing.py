"""Measurement of wall time and peak memory, and printing of Markdown tables."""

import math
import subprocess
import sys
from typing import NamedTuple

MULTIMORB = (sys.executable, "-m", "multimorb")

#: Launches a program from a small process, so that the peak memory is that of the program alone.
_LAUNCHER_SCRIPT = """
import os, resource, signal, subprocess, sys, threading, time
timeout = float(sys.argv[1])
start = time.perf_counter()
child = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL, process_group=0)
timer = threading.Timer(min(timeout, 1e6), os.killpg, (child.pid, signal.SIGKILL))
timer.start()
try:
    exit_code = child.wait()
    elapsed = time.perf_counter() - start
except KeyboardInterrupt:
    os.killpg(child.pid, signal.SIGKILL)
    raise
finally:
    timer.cancel()
print(elapsed, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(exit_code != 0 and elapsed < timeout)
"""
_MAX_REPEATS = 3
_TIME_BUDGET_SECONDS = 1.5


class Measurement(NamedTuple):
    """Wall time, and peak resident memory."""

    seconds: float
    megabytes: float = math.nan


def measure_process(arguments, directory, timeout=math.inf):
    """Run a program once. If it is killed after `timeout` seconds, its time is infinite."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, str(timeout), *map(str, arguments)]
    process = subprocess.run(launcher, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{process.stderr[-2000:]}")
    seconds, megabytes = map(float, process.stdout.split())
    return Measurement(seconds if seconds < timeout else math.inf, megabytes)


def measure_fastest(measure):
    """Return the fastest of up to three calls of `measure`. A slow one is not repeated."""
    measurements = []
    total_seconds = 0
    while len(measurements) < _MAX_REPEATS and total_seconds < _TIME_BUDGET_SECONDS:
        measurements.append(measure())
        total_seconds += measurements[-1].seconds
    return min(measurements)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*headings):
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))
