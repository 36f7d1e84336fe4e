"""The `genetics ld` and `genetics proxies` commands."""

from pathlib import Path

import multimorb as mm
from multimorb.cli.runner import RunOptions


def ld(rsids: list[str], /, *, ld: Path, run: RunOptions) -> None:
    """Compute the LD (r and r²) of every pair of variants that share a chromosome.

    Parameters
    ----------
    rsids
        Names of at most 5,000 variants.
    ld
        LD reference panel in PLINK format.
    """
    with run.start_run(ld):
        run.save_result(mm.genetics.ld(rsids, ld=mm.read_genotypes(ld)))


def proxies(
    rsids: list[str], /, *, ld: Path, r2: float = 0.8, kb: float = 500, run: RunOptions
) -> None:
    """Find the LD proxies of variants in a reference panel.

    Parameters
    ----------
    rsids
        Names of at most 5,000 variants to find proxies for.
    ld
        LD reference panel in PLINK format.
    r2
        Minimum r² between a variant and its proxy.
    kb
        Maximum distance between a variant and its proxy, in kilobases.
    """
    with run.start_run(ld):
        run.save_result(mm.genetics.proxies(rsids, ld=mm.read_genotypes(ld), r2=r2, kb=kb))
