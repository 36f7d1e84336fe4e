"""The commands of polygenic scores: `genetics prs` and `genetics score`."""

from pathlib import Path
from typing import Annotated

import multimorb as mm
from multimorb.cli.genetics.options import (
    DEFAULT_GENOTYPE_SELECTION,
    DEFAULT_PHENOTYPE_OPTIONS,
    GenotypeSelection,
    PhenotypeOptions,
)
from multimorb.cli.genetics.trait_options import DEFAULT_GWAS_FILE_OPTIONS, GwasFileOptions
from multimorb.cli.options import (
    DEFAULT_READER_OPTIONS,
    ReaderOptions,
    StringList,
    accept_run_directory,
    split_commas,
)
from multimorb.cli.runner import DaskRunOptions, PersonLevelDaskRunOptions


def prs(
    *sumstats: str,
    ld: Path,
    extract: Path | None = None,
    phi: float | None = None,
    iterations: int = 1000,
    burn_in: int = 500,
    gwas_files: GwasFileOptions = DEFAULT_GWAS_FILE_OPTIONS,
    reading: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: DaskRunOptions,
) -> None:
    """Estimate polygenic score weights for each GWAS, by PRS-CS.

    Parameters
    ----------
    sumstats
        GWAS files, or TRAIT=FILE.
    ld
        LD reference of PRS-CS, such as the directory ldblk_1kg_eur, or a PLINK reference panel.
    extract
        File of the only variants to use, such as the .bim file of the target cohort.
    phi
        Global shrinkage parameter, such as 0.01 for a small GWAS. By default it is estimated for
        each chromosome.
    iterations
        Total number of MCMC iterations.
    burn_in
        Number of initial MCMC iterations to discard.
    """
    with run.start_run(sumstats, gwas_files, ld, extract):
        from multimorb.io.ld_blocks import is_ld_blocks, is_prs_cs_input

        entries = gwas_files.collect_entries(sumstats)
        for path, _, file_options in entries:
            has_reader_options = reading.effect_allele or reading.sheet or file_options.get("sheet")
            if not has_reader_options and is_prs_cs_input(path):
                file_options.setdefault("effect_allele", "A1")
        result = mm.genetics.prs(
            reading.open_sumstats_files(entries),
            ld=mm.read_ld_blocks(ld) if is_ld_blocks(ld.expanduser()) else mm.read_genotypes(ld),
            extract=mm.read_variants(extract) if extract else None,
            phi=phi,
            iterations=iterations,
            burn_in=burn_in,
            **run.seeded_options,
        )
        run.save_result(result)


def score(
    genotypes: Path,
    /,
    *,
    weights: Annotated[Path, accept_run_directory("weights.tsv")],
    effect_allele: str | None = None,
    columns: StringList = None,
    subset: str | None = None,
    phenotypes: PhenotypeOptions = DEFAULT_PHENOTYPE_OPTIONS,
    selection: GenotypeSelection = DEFAULT_GENOTYPE_SELECTION,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Compute each sample's polygenic scores and, with --pheno, test them against traits.

    Parameters
    ----------
    genotypes
        PLINK or BGEN genotypes: a prefix, a file, a directory, or a path that contains {chr}.
    weights
        Score weights: the output directory of `genetics prs` or its weights.tsv, the output of
        PRS-CS, a PGS Catalog scoring file, or a PLINK score file.
    effect_allele
        Column of the effect allele in --weights, if its format does not determine it.
    columns
        Mapping of unrecognised columns in --weights, as FIELD=COLUMN; FIELD=none ignores a field.
        The field of a weight is beta or odds_ratio, and that of a score's name is trait.
    subset
        The only score, or set of columns, to read from --weights.
    """
    from multimorb.io.sumstats.options import parse_column_options

    with run.start_run(genotypes, weights, phenotypes, selection):
        result = mm.genetics.score(
            selection.open_genotypes(genotypes),
            weights=mm.read_weights(
                weights,
                effect_allele=effect_allele,
                columns=parse_column_options(split_commas(columns)),
                subset=subset,
            ),
            **phenotypes.to_keywords(required=False),
            **selection.read_lists(),
            **run.parallel_options,
        )
        run.save_result(result)
