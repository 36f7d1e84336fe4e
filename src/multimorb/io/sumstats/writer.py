"""The writer of summary statistics in the standard columns."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from multimorb.base import progress
from multimorb.base.errors import OutputError
from multimorb.data.sumstats import ScanStatistics, Sumstats, select_usable_rows
from multimorb.io.output_directory import open_output_file
from multimorb.io.sumstats.reader import StoredSumstats
from multimorb.io.table.writer import write_frames


def write_sumstats(
    sumstats: Sumstats, out: str | os.PathLike[str], *, force: bool = False
) -> ScanStatistics:
    """Write the usable rows of a GWAS in the standard columns.

    The standard columns are followed by `aliases`, `cases`, `controls`, `info`,
    `molecular_trait_id` and `build`, if the source has them. Rows are streamed, and the file is
    created atomically.

    Parameters
    ----------
    sumstats
        The summary statistics, from `read_sumstats` or `genetics.gwas`.
    out
        Path of the output file, which must end in .tsv, .tsv.gz or .parquet.
    force
        Whether to overwrite an existing file.

    Returns
    -------
    ScanStatistics
        The numbers of rows read (`n_rows`) and written (`n_usable`), with `exclusion_counts` and
        `correction_counts` by reason.

    Examples
    --------
    >>> import polars as pl
    >>> import multimorb as mm
    >>> gwas = pl.DataFrame({"SNP": ["rs1", "rs2"], "EA": "A", "BETA": 0.1, "SE": [0.02, 0.0]})
    >>> statistics = mm.write_sumstats(mm.read_sumstats(gwas), "standard.tsv.gz")
    >>> statistics.n_usable, dict(statistics.exclusion_counts)
    (1, {'the standard error is not positive': 1})
    """
    out = Path(out).expanduser()
    if not out.name.lower().endswith((".tsv", ".tsv.gz", ".parquet")):
        raise OutputError(f"`out` must end in .tsv, .tsv.gz or .parquet, but is {out}.")
    input_path = sumstats.path if isinstance(sumstats, StoredSumstats) else None
    if input_path and out.exists() and out.samefile(input_path):
        raise OutputError(f"{out} is the input file. `out` must be a different file.")
    statistics = ScanStatistics()
    with open_output_file(out, force=force) as temporary_path:
        chunks = _iter_usable_rows(sumstats, statistics)
        if out.suffix.lower() == ".parquet":
            _write_parquet(chunks, temporary_path)
        else:
            write_frames(chunks, temporary_path)
    return statistics


def _iter_usable_rows(sumstats: Sumstats, statistics: ScanStatistics) -> Iterator[pl.DataFrame]:
    """Yield the output in chunks, and raise `InputError` at the end if no row was usable."""
    sumstats = sumstats.with_genes()
    description = sumstats.description
    build = description.build
    with progress.track_task(f"Converting {sumstats.source_name}"):
        for chunk in sumstats.scan_rows(None, statistics):
            rows = select_usable_rows(chunk, description)
            if build and build.is_declared:
                rows = rows.with_columns(build=pl.lit(build.name))
            yield rows
    statistics.check_usable_rows(sumstats.source_name)


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    """Stream `chunks` to `path`, through Arrow files in the same temporary directory."""
    chunk_paths = []
    for index, chunk in enumerate(chunks):
        chunk_path = path.with_name(f"{index}.arrow")
        chunk.write_ipc(chunk_path, compression="lz4")
        chunk_paths.append(chunk_path)
    pl.scan_ipc(chunk_paths, glob=False).sink_parquet(path)
