"""Measure reading one phenotype from a table as wide as UK Biobank's."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import MULTIMORB, measure_fastest, measure_process, print_header, print_row
from multimorb.io.genotypes.plink import write_bed
from multimorb.io.table.writer import write_frames
from multimorb.simulate._gwas import simulate_variant_table

_CHUNK_ROWS = 5_000
_MISSING_FRACTION = 0.6
_TABLE_NAMES = {"text": "wide.tsv", "gzip": "wide.tsv.gz", "parquet": "wide.parquet"}


def write_inputs(directory, table_name, sample_count, column_count, seed):
    """Write the table, whose fields repeat in each chunk of rows, and a few variants as `g`."""
    rng = np.random.default_rng(seed)
    fields = {}
    for index in range(column_count - 3):
        values = rng.normal(50, 10, _CHUNK_ROWS).round(2)
        values[rng.random(_CHUNK_ROWS) < _MISSING_FRACTION] = np.nan
        column = pl.Series(values, nan_to_null=True)
        fields[f"p{30000 + index}_i0"] = column.cast(pl.Int8) if index % 3 else column
    chunk = pl.DataFrame(fields)

    def iter_chunks():
        for start in range(0, sample_count, _CHUNK_ROWS):
            row_count = min(_CHUNK_ROWS, sample_count - start)
            yield chunk.head(row_count).select(
                pl.Series("eid", 1_000_000 + start + np.arange(row_count)),
                pl.Series("age", rng.integers(40, 70, row_count)),
                pl.all(),
                pl.Series("bmi", rng.normal(27, 4, row_count).round(4)),
            )

    path = directory / table_name
    if path.suffix == ".parquet":
        pl.concat(frame.lazy() for frame in iter_chunks()).sink_parquet(path)
    else:
        write_frames(iter_chunks(), path)
    variants = simulate_variant_table(rng, 1)
    calls = (rng.binomial(2, 0.3, (1, sample_count)).astype(np.int8) for _ in range(len(variants)))
    ids = map(str, range(1_000_000, 1_000_000 + sample_count))
    write_bed(directory / "g", variants, calls, np.zeros(sample_count, bool), ids)


def build_command_lines(table_name):
    """Return each measured command line, by its label."""

    def build_python_line(code):
        return [sys.executable, "-c", code]

    pheno = ["g", "--pheno", table_name, "--traits", "bmi", "--out", "out", "--force"]
    covar = ["--covar", table_name, "--covariates", "age"]
    peer_call = f"read_csv({table_name!r}, separator='\\t', null_values='NA', "
    if table_name.endswith(".parquet"):
        peer_call = f"read_parquet({table_name!r}, "
    return {
        "`mm.read_phenotypes`": build_python_line(
            f"import multimorb as mm; mm.read_phenotypes({table_name!r}, only=['bmi'])"
        ),
        "`genetics export`": [*MULTIMORB, "genetics", "export", *pheno, "--no-report"],
        "`genetics gwas`, with `--covar` from the same table": [
            *(*MULTIMORB, "genetics", "gwas"),
            *(*pheno, *covar, "--no-report"),
        ],
        "polars, the same two columns": build_python_line(
            f"import polars as pl; pl.{peer_call}columns=['eid', 'bmi'])"
        ),
    }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.wide_table", description=__doc__)
    parser.add_argument("--samples", type=int, default=500_000, help="number of rows")
    parser.add_argument("--columns", type=int, default=2_267, help="number of columns")
    parser.add_argument(
        "--format", choices=_TABLE_NAMES, default="text", help="file format of the table"
    )
    parser.add_argument("--seed", type=int, default=1, help="random seed of the inputs")
    options = parser.parse_args()
    table_name = _TABLE_NAMES[options.format]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_inputs(directory, table_name, options.samples, options.columns, options.seed)
        print_header("Reader", "Size", "Seconds", "Peak MB")
        size = f"{options.samples:,} × {options.columns:,}, {options.format}"
        for label, line in build_command_lines(table_name).items():
            measurement = measure_fastest(partial(measure_process, line, directory))
            print_row(label, size, f"{measurement.seconds:.1f}", f"{measurement.megabytes:,.0f}")


if __name__ == "__main__":
    main()
