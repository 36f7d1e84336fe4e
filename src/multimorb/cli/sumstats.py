"""The `sumstats` commands."""

from pathlib import Path

from cyclopts import App

import multimorb as mm
from multimorb.base.formatting import format_count
from multimorb.cli.options import DEFAULT_READER_OPTIONS, ReaderOptions
from multimorb.cli.runner import configure_process

app = App(name="sumstats", help="Convert GWAS summary statistics.")


@app.command
def convert(
    file: Path,
    /,
    *,
    out: Path,
    n: float | None = None,
    cases: float | None = None,
    controls: float | None = None,
    force: bool = False,
    threads: int | None = None,
    quiet: bool = False,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
) -> None:
    """Convert GWAS summary statistics to the standard columns, excluding unusable rows.

    Parameters
    ----------
    file
        GWAS summary statistics, in any format that `multimorb inspect` recognises.
    out
        Output file, ending in .tsv, .tsv.gz or .parquet.
    n
        Total sample size, which replaces any in the input file.
    cases
        Number of cases, which replaces any in the input file.
    controls
        Number of controls, which replaces any in the input file.
    force
        Overwrite the output file if it exists.
    threads
        Number of threads. By default, the number of CPUs allocated to this process.
    quiet
        Print only warnings and errors.
    """
    with configure_process(threads, quiet=quiet):
        from multimorb.cli import terminal

        sumstats = reader_options.open_sumstats(file, n=n, cases=cases, controls=controls)
        statistics = mm.write_sumstats(sumstats, out, force=force)
    description = sumstats.description
    for message in (*description.warnings, *statistics.list_warnings()):
        terminal.print_diagnostic("Warning", f"{sumstats.source_name}: {message}")
    if not quiet:
        terminal.print_message(
            f"Format: {description.format}\n"
            f"Effect allele: {description.effect_allele}\n"
            f"Wrote {statistics.n_usable:,} of {format_count(statistics.n_rows, 'row')} to {out}"
        )
