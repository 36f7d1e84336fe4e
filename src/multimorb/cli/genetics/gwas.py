"""The `genetics gwas` and `genetics export` commands."""

from pathlib import Path
from typing import Literal

import multimorb as mm
from multimorb.cli.genetics.options import (
    DEFAULT_GENOTYPE_SELECTION,
    DEFAULT_PHENOTYPE_OPTIONS,
    DEFAULT_SAMPLE_SELECTION,
    GenotypeSelection,
    PhenotypeOptions,
    SampleSelection,
)
from multimorb.cli.runner import PersonLevelDaskRunOptions, PersonLevelRunOptions


def gwas(
    genotypes: Path,
    /,
    *,
    phenotypes: PhenotypeOptions = DEFAULT_PHENOTYPE_OPTIONS,
    firth: Literal["never", "if-needed", "always"] = "if-needed",
    maf: float = 0,
    info: float = 0,
    build: str | None = None,
    selection: GenotypeSelection = DEFAULT_GENOTYPE_SELECTION,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Run a GWAS of each trait in unrelated samples. Repeat the command to resume it.

    Parameters
    ----------
    genotypes
        PLINK or BGEN genotypes: a prefix, a file, a directory, or a path that contains {chr}.
    firth
        When to apply Firth's penalty to a logistic fit; if-needed means under separation or
        non-convergence.
    maf
        Minimum minor allele frequency among the analysed samples.
    info
        Minimum imputation quality (MaCH r²). It applies only to dosages.
    build
        Genome build of the genotypes, such as GRCh37, for the GWAS-SSF metadata. By default it is
        inferred from their positions and file name, or else recorded as not reported.
    """
    with run.start_run(genotypes, phenotypes, selection):
        result = mm.genetics.gwas(
            selection.open_genotypes(genotypes),
            **phenotypes.to_keywords(),
            firth=firth,
            maf=maf,
            info=info,
            build=build,
            **selection.read_lists(),
            resume=run.checkpoint_directory,
            **run.parallel_options,
        )
        run.save_result(result)
        run.delete_checkpoints()


def export(
    genotypes: Path,
    /,
    *,
    phenotypes: PhenotypeOptions = DEFAULT_PHENOTYPE_OPTIONS,
    selection: SampleSelection = DEFAULT_SAMPLE_SELECTION,
    run: PersonLevelRunOptions,
) -> None:
    """Write phenotype and covariate tables for PLINK 2, or for REGENIE, which models relatives.

    Parameters
    ----------
    genotypes
        PLINK or BGEN genotypes, whose sample IDs the exported tables use.
    """
    with run.start_run(genotypes, phenotypes, selection):
        result = mm.genetics.export(
            selection.open_genotypes(genotypes),
            **phenotypes.to_keywords(),
            **selection.read_lists(),
        )
        run.save_result(result)
