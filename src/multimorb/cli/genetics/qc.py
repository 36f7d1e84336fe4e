"""The `genetics qc` command."""

from pathlib import Path
from typing import Any

import multimorb as mm
from multimorb.cli.genetics.options import DEFAULT_GENOTYPE_SELECTION, GenotypeSelection
from multimorb.cli.options import FloatList
from multimorb.cli.runner import PersonLevelRunOptions


def qc(
    genotypes: Path,
    /,
    *,
    maf: float = 0.01,
    info: float = 0.9,
    missing: FloatList = None,
    hwe: float = 1e-5,
    heterozygosity: float = 3,
    snps_only: bool = False,
    r2: float = 0.2,
    window: int = 50,
    step: int = 5,
    paper: bool = False,
    selection: GenotypeSelection = DEFAULT_GENOTYPE_SELECTION,
    run: PersonLevelRunOptions,
) -> None:
    """List the variants and samples that pass quality control. The genotypes are not modified.

    Parameters
    ----------
    genotypes
        PLINK or BGEN genotypes: a prefix, a file, a directory, or a path that contains {chr}.
    maf
        Minimum minor allele frequency.
    info
        Minimum imputation quality (MaCH r²). It applies only to dosages.
    missing
        Maximum proportion of missing calls per variant and per sample, with one value for each
        round of filtering. By default 0.1, 0.05 and 0.01.
    hwe
        Minimum p-value of the exact test of Hardy-Weinberg equilibrium.
    heterozygosity
        Maximum distance of a sample's heterozygosity from the mean, in standard deviations; 0
        disables the filter.
    snps_only
        Exclude indels and multi-allelic sites.
    r2
        Maximum r² between the variants that LD pruning retains.
    window
        Size of the LD pruning window, in variants.
    step
        Step of the LD pruning window, in variants.
    paper
        Follow Gezsi et al. (2024), which implies --snps-only.
    """
    missing_keyword: dict[str, Any] = {"missing": missing} if missing else {}
    with run.start_run(genotypes, selection):
        result = mm.genetics.qc(
            selection.open_genotypes(genotypes),
            maf=maf,
            info=info,
            **missing_keyword,
            hwe=hwe,
            heterozygosity=heterozygosity,
            snps_only=snps_only,
            r2=r2,
            window=window,
            step=step,
            paper=paper,
            **selection.read_lists(),
            **run.parallel_options,
        )
        run.save_result(result)
