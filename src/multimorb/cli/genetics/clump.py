"""The `genetics clump` command."""

from pathlib import Path

import multimorb as mm
from multimorb.cli.options import DEFAULT_READER_OPTIONS, ClumpingOptions, ReaderOptions
from multimorb.cli.runner import RunOptions

_DEFAULT_CLUMPING_OPTIONS = ClumpingOptions()


def clump(
    sumstats: Path,
    /,
    *,
    clumping: ClumpingOptions = _DEFAULT_CLUMPING_OPTIONS,
    reader: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Select the independent significant variants of a GWAS by LD clumping in the panel of --ld.

    Parameters
    ----------
    sumstats
        GWAS summary statistics. Variant names or positions, and p-values, are sufficient.
    """
    if clumping.ld is None:
        raise mm.InputError("Clumping needs a panel to estimate LD. Pass one with --ld.")
    with run.start_run(sumstats, clumping):
        gwas = reader.open_sumstats(sumstats, p_only=True)
        run.save_result(mm.genetics.clump(gwas, **clumping.to_keywords()))
