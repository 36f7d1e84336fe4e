"""The `genetics pca` command."""

from pathlib import Path

import multimorb as mm
from multimorb.cli.genetics.options import DEFAULT_GENOTYPE_SELECTION, GenotypeSelection
from multimorb.cli.runner import PersonLevelRunOptions


def pca(
    genotypes: Path,
    /,
    *,
    components: int = 10,
    maf: float = 0.01,
    r2: float = 0.2,
    long_range_ld: bool = False,
    selection: GenotypeSelection = DEFAULT_GENOTYPE_SELECTION,
    run: PersonLevelRunOptions,
) -> None:
    """Compute the principal components of ancestry, for use as covariates.

    Parameters
    ----------
    genotypes
        PLINK or BGEN genotypes: a prefix, a file, a directory, or a path that contains {chr}.
    components
        Number of principal components, from 1 to 100.
    maf
        Minimum minor allele frequency.
    r2
        Maximum r² between the variants that LD pruning retains; 1 disables pruning.
    long_range_ld
        Retain the MHC and three other regions of long-range LD.
    """
    with run.start_run(genotypes, selection):
        result = mm.genetics.pca(
            selection.open_genotypes(genotypes),
            components=components,
            maf=maf,
            r2=r2,
            long_range_ld=long_range_ld,
            **selection.read_lists(),
            **run.seeded_options,
        )
        run.save_result(result)
