"""The `genetics loci` command."""

from pathlib import Path

import multimorb as mm
from multimorb.cli.options import DEFAULT_READER_OPTIONS, ReaderOptions, parse_file_arguments
from multimorb.cli.runner import RunOptions


def loci(
    sumstats: Path,
    /,
    *,
    ld: Path,
    p: float = 5e-8,
    r2: float = 0.6,
    lead_r2: float = 0.1,
    kb: float = 1000,
    merge_kb: float = 250,
    exclude_mhc: bool = False,
    replication: Path | None = None,
    reading: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Define the independent variants, lead variants and risk loci of a GWAS, and test replication.

    Parameters
    ----------
    sumstats
        GWAS file.
    ld
        PLINK reference panel of the GWAS's ancestry.
    p
        Maximum p-value of a significant variant.
    r2
        Significant variants are independent if their r² is below this threshold.
    lead_r2
        Independent significant variants are separate lead variants if their r² is below this
        threshold.
    kb
        Window on each side of a variant in which LD is computed, in kilobases.
    merge_kb
        Lead variants share a locus if their LD blocks are closer than this, in kilobases.
    exclude_mhc
        Exclude variants in the MHC (chromosome 6, 25 to 35 Mb).
    replication
        File of a replication GWAS. A lead variant replicates if it has p < 0.05 and the same
        direction of effect.
    """
    with run.start_run(sumstats, replication, ld):
        if replication:
            entries = parse_file_arguments([str(sumstats), str(replication)])
            discovery_gwas, replication_gwas = reading.open_sumstats_files(entries)
        else:
            discovery_gwas = reading.open_sumstats(sumstats, p_only=True)
            replication_gwas = None
        result = mm.genetics.loci(
            discovery_gwas,
            ld=mm.read_genotypes(ld),
            p=p,
            r2=r2,
            lead_r2=lead_r2,
            kb=kb,
            merge_kb=merge_kb,
            exclude_mhc=exclude_mhc,
            replication=replication_gwas,
        )
        run.save_result(result)
