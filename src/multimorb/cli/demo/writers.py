"""Writers of simulated studies, in the formats of publicly available files."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from xopen import xopen

from multimorb.data.alleles import flip_effect_allele
from multimorb.data.cohort import MALE
from multimorb.io.cohorts.writer import write_cohort
from multimorb.io.genotypes.plink import write_bed
from multimorb.io.table.writer import write_tsv
from multimorb.numerics.inference import compute_neg_log10_p
from multimorb.simulate import (
    SimulatedAnnotation,
    SimulatedBiobank,
    SimulatedConfounding,
    SimulatedConsortium,
    eqtls,
)
from multimorb.simulate._gwas import SimulatedStudy


class _OutputFormat(NamedTuple):
    """A GWAS file format. `header` and the standard `columns` under it are space-separated."""

    extension: str
    separator: str
    header: str
    columns: str


_GWAS_SSF = _OutputFormat(
    extension=".tsv.gz",
    separator="\t",
    header="chromosome base_pair_location effect_allele other_allele beta standard_error "
    "effect_allele_frequency p_value rsid n",
    columns="chrom pos effect_allele other_allele beta se eaf p rsid n",
)
_REGENIE = _OutputFormat(
    extension=".regenie.gz",
    separator=" ",
    header="CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N BETA SE LOG10P",
    columns="chrom pos rsid other_allele effect_allele eaf n beta se neg_log10_p",
)
_METAL = _OutputFormat(
    extension=".tbl.gz",
    separator="\t",
    header="MarkerName Allele1 Allele2 Freq1 Effect StdErr P-value TotalSampleSize",
    columns="rsid effect_allele other_allele eaf beta se p n",
)
_MISSING_VARIANT_FRACTION = 0.1


def write_gwas_study(study: SimulatedStudy, directory: Path, seed: int) -> list[Path]:
    """Write the LD panel as `panel` and a GWAS file for each trait, and return the GWAS paths.

    The exposure is in GWAS-SSF, and the other traits alternate between REGENIE and METAL. Each of
    those lacks a tenth of the variants, and reports half of the rest for the other allele.
    """
    rng = np.random.default_rng(seed)
    write_bed(directory / "panel", study.variants, study.calls(), study.male)
    paths = []
    for index, (trait, table) in enumerate(study.tables.items()):
        z = table["beta"] / table["se"]
        table = table.with_columns(z=z, neg_log10_p=compute_neg_log10_p(z.to_numpy()))
        output_format = _GWAS_SSF
        if index > 0:
            output_format = _REGENIE if index % 2 else _METAL
            signs = pl.Series(rng.choice([-1, 1], len(table)))
            table = table.with_columns(flip_effect_allele(pl.lit(signs)))
            table = table.filter(rng.random(len(table)) > _MISSING_VARIANT_FRACTION)
        paths.append(_write_gwas(table, directory / trait, output_format))
    return paths


def write_consortium(
    consortium: SimulatedConsortium, site_sizes: Mapping[str, int], panel_size: int, directory: Path
) -> None:
    """Write each site's records and genotypes, the LD panel, the GWAS, the genes and the truth."""
    (directory / "phenome").mkdir(parents=True)
    variants = consortium.variants
    is_male = np.arange(panel_size) % 2 == 0
    write_bed(directory / "panel", variants, consortium.calls(0, panel_size), is_male)
    for site, (name, n_people) in enumerate(site_sizes.items(), 1):
        cohort, _ = consortium.people(site, n_people)
        write_cohort(cohort, directory / f"{name}.tsv")
        is_male = (cohort.covariates["Sex"] == MALE).to_numpy()
        write_bed(directory / name, variants, consortium.calls(site, n_people), is_male, cohort.ids)
    for trait, table in consortium.tables.items():
        trait_directory = directory if trait == "adiposity" else directory / "phenome"
        _write_gwas(table, trait_directory / trait, _GWAS_SSF)
    write_annotation(consortium.annotation, directory)
    write_tsv(consortium.truth, directory / "truth.tsv")


def write_tissue_eqtls(study: SimulatedConfounding, directory: Path, seed: int) -> None:
    """Write eQTLs at the exposure's instruments: direct ones in adipose, the others in brain."""
    rng = np.random.default_rng(seed)
    loci = study.loci
    blocks = np.concatenate([loci["exposure"], loci["confounder1"], loci["confounder2"]])
    is_direct = np.isin(blocks, loci["exposure"])
    for tissue, is_active in ("adipose", is_direct), ("brain", ~is_direct):
        is_shared = rng.random(len(blocks)) < np.where(is_active, 0.6, 0.1)
        table = eqtls(rng, study.variants, blocks, is_shared)
        _write_rounded(table, directory / f"{tissue}.eqtl.tsv.gz", "\t")


def write_biobank(biobank: SimulatedBiobank, directory: Path) -> None:
    """Write the genotypes as `cohort`, with `pheno.tsv` and `covar.tsv`."""
    write_bed(directory / "cohort", biobank.variants, [biobank.calls], biobank.male)
    write_tsv(biobank.pheno, directory / "pheno.tsv")
    write_tsv(biobank.covar, directory / "covar.tsv")


def write_annotation(annotation: SimulatedAnnotation, directory: Path) -> None:
    """Write `genes.loc`, `pathways.gmt`, `links.txt`, `eqtls.tsv` and `loops.tsv`."""
    annotation.genes.write_csv(directory / "genes.loc", separator="\t", include_header=False)
    gmt_lines = (
        "\t".join([name, "simulated", *genes]) + "\n" for name, genes in annotation.sets.items()
    )
    (directory / "pathways.gmt").write_text("".join(gmt_lines), encoding="utf-8")
    write_tsv(annotation.links, directory / "links.txt", separator=" ")
    write_tsv(annotation.eqtls, directory / "eqtls.tsv")
    write_tsv(annotation.interactions, directory / "loops.tsv")


def _write_gwas(table: pl.DataFrame, stem: Path, output_format: _OutputFormat) -> Path:
    columns = dict(zip(output_format.header.split(), output_format.columns.split(), strict=True))
    path = Path(f"{stem}{output_format.extension}")
    _write_rounded(table.select(**columns), path, output_format.separator)
    return path


def _write_rounded(table: pl.DataFrame, path: Path, separator: str) -> None:
    rounded = table.with_columns(pl.col(pl.Float64).round_sig_figs(5))
    with xopen(path, "wb", threads=0) as stream:
        stream.write(rounded.write_csv(separator=separator).encode())
