"""Time every feature beside its fastest peer, and print one Markdown table."""

import argparse
import compileall
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import multimorb as mm
from benchmarks.features import FEATURES
from benchmarks.harness import COLUMNS, BenchmarkRunner
from benchmarks.timing import print_header, print_row


def build_parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "features", nargs="*", metavar="FEATURE", help="part of a feature's name, such as 'mr ahc'"
    )
    parser.add_argument("--seed", type=int, default=1, help="random seed of the simulated inputs")
    parser.add_argument("--inputs", type=Path, metavar="DIR", help="cache of the simulated inputs")
    parser.add_argument(
        "--peers",
        action="append",
        default=[],
        metavar="DIR",
        help="directory to search before PATH",
    )
    parser.add_argument("--no-peers", action="store_true", help="time multimorb only")
    parser.add_argument(
        "--timeout", type=float, default=10, help="seconds for a peer; at least twice multimorb's"
    )
    parser.add_argument(
        "--smoke", action="store_true", help="run each feature at a tenth of its usual size"
    )
    return parser


def is_match(feature, query):
    return f" {query} " in f" {feature.name.replace(',', '')} "


def main():
    parser = build_parser()
    options = parser.parse_args()
    for query in options.features:
        if not any(is_match(feature, query) for feature in FEATURES):
            names = "; ".join(feature.name for feature in FEATURES)
            parser.error(f"no feature matches {query!r}. They are: {names}")
    features = [
        feature
        for feature in FEATURES
        if not options.features or any(is_match(feature, query) for query in options.features)
    ]
    search_path = None
    if not options.no_peers:
        directories = [*options.peers, Path(sys.executable).parent, *os.get_exec_path()]
        search_path = tuple(Path(directory).absolute() for directory in directories)

    warnings.simplefilter("ignore", mm.DataWarning)
    compileall.compile_dir(Path(mm.__file__).parent, quiet=2)  # As an installation does.
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_root = (options.inputs or Path(temporary_directory)).absolute()
        runner = BenchmarkRunner(input_root, options.seed, search_path, options.timeout)
        print_header(*COLUMNS)
        for feature in features:
            for row in runner.iter_rows(feature, smoke=options.smoke):
                print_row(*row)
    print(f"\nTotal time: {time.perf_counter() - start:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
