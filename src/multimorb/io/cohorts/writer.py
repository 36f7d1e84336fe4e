"""Writing of a cohort as the wide table."""

import os
from pathlib import Path

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.cohort import Cohort
from multimorb.io.cohorts.disease_headers import format_marked_headers
from multimorb.io.output_directory import open_output_file
from multimorb.io.table.writer import write_frames

COHORT_SUFFIXES = (".tsv", ".csv", ".tsv.gz", ".csv.gz", ".parquet")
_CHUNK_CELLS = 2**23


def write_cohort(cohort: Cohort, out: str | os.PathLike[str], *, force: bool = False) -> Path:
    """Write a cohort as the wide table, with a row for each person and a column for each disease.

    The file is written atomically, so a failure leaves no partial output.

    Parameters
    ----------
    cohort
        The cohort, as from `read_cohort`.
    out
        Output path. Its suffix sets the format: .tsv, .csv, .tsv.gz, .csv.gz or .parquet.
    force
        Overwrite `out` if it exists.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(1, n_people=200, n_diseases=5).cohort
    >>> path = mm.write_cohort(cohort, "cohort.tsv.gz")
    >>> len(mm.read_cohort(path))
    200
    """
    out = Path(out).expanduser()
    name = out.name.lower()
    if not name.endswith(COHORT_SUFFIXES):
        raise InputError(
            f"`out` must end in {format_list(COHORT_SUFFIXES, conjunction='or')}, "
            f"not {out.name!r}.",
            parameter="out",
        )
    chunk_rows = max(1, _CHUNK_CELLS // (len(cohort.diseases) + 1))
    starts = range(0, len(cohort), chunk_rows)
    headers = format_marked_headers(cohort)
    chunks = (
        cohort.table(rows=slice(start, start + chunk_rows)).rename(headers) for start in starts
    )
    with open_output_file(out, force=force) as temporary_path:
        if name.endswith(".parquet"):
            # polars cannot append to a Parquet file, so the chunks are merged from separate files.
            chunk_paths = [temporary_path.with_name(f"{i}.part") for i in range(len(starts))]
            for chunk_path, chunk in zip(chunk_paths, chunks, strict=True):
                chunk.write_parquet(chunk_path, compression="lz4")
            scan = pl.scan_parquet(chunk_paths, glob=False, hive_partitioning=False)
            scan.sink_parquet(temporary_path)
        else:
            separator = "," if name.endswith((".csv", ".csv.gz")) else "\t"
            write_frames(chunks, temporary_path, separator)
    return out
