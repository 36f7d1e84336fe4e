"""The simulated input files of the single-command demos."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from multimorb import simulate
from multimorb.base.formatting import format_list
from multimorb.cli.demo.writers import (
    write_annotation,
    write_biobank,
    write_gwas_study,
    write_tissue_eqtls,
)
from multimorb.io.cohorts.writer import write_cohort
from multimorb.io.table.writer import write_tsv
from multimorb.simulate._gwas import CAUSAL_OFFSET, VARIANTS_PER_BLOCK

_TRAITS = ("adiposity", "diabetes", "arthritis")
_TRUE_CLUSTERS = "clusters of 30, 30, 15 and 15 variants, and 10 junk variants"


class DemoInputs(NamedTuple):
    """A description of the simulated data, and the command that analyses them."""

    description: str
    command: str


def _write_tables(directory: Path, **tables: pl.DataFrame) -> None:
    for name, table in tables.items():
        write_tsv(table, directory / f"{name}.tsv")


def _select_true_clusters(variants: pl.DataFrame) -> pl.DataFrame:
    return variants.drop_nulls("cluster").select(snp="rsid", cluster="cluster")


def _write_ahc_inputs(directory: Path, seed: int) -> DemoInputs:
    simulation = simulate.clustered_variants(seed, traits=_TRAITS)
    truth = pl.DataFrame({"snp": simulation.effects.snps, "cluster": simulation.labels})
    _write_tables(directory, effects=simulation.effects.table(), truth=truth)
    return DemoInputs(
        f"100 variants for an exposure and two diseases: {_TRUE_CLUSTERS}",
        "mr ahc ./effects.tsv --binary",
    )


def _write_gwas_inputs(directory: Path, seed: int) -> DemoInputs:
    study = simulate.gwas(seed, traits=_TRAITS)
    exposure, *outcomes = (f"./{path.name}" for path in write_gwas_study(study, directory, seed))
    _write_tables(directory, truth=_select_true_clusters(study.variants))
    return DemoInputs(
        f"three GWAS of 100,000 variants in three formats, and an LD panel: {_TRUE_CLUSTERS}",
        f"mr ahc --exposure {exposure} --outcome {' '.join(outcomes)} --ld ./panel --binary",
    )


def _write_pwc_inputs(directory: Path, seed: int) -> DemoInputs:
    simulation = simulate.phenome(seed)
    effects = simulation.effects
    traits = pl.DataFrame(
        list(effects.descriptions.items()), ["trait", "description"], orient="row"
    )
    truth = pl.DataFrame(
        {
            "snp": effects.snps,
            "cluster": simulation.labels,
            "effect": simulation.causal[simulation.labels - 1],
        }
    )
    _write_tables(directory, effects=effects.table(), traits=traits, truth=truth)
    causal_effects = format_list(f"{effect:g}" for effect in simulation.causal)
    return DemoInputs(
        "324 variants on an exposure, an outcome, 14 near-copies of the outcome and 200 other "
        f"traits: three clusters, with causal effects of {causal_effects}",
        "mr pwc ./effects.tsv --traits ./traits.tsv --outcome outcome",
    )


def _write_confounders_inputs(directory: Path, seed: int) -> DemoInputs:
    study = simulate.confounded(seed)
    exposure, outcome, *candidates = (
        path.name for path in write_gwas_study(study, directory, seed)
    )
    write_tissue_eqtls(study, directory, seed)
    truth = pl.DataFrame(list(study.classes.items()), ["trait", "class"], orient="row")
    _write_tables(directory, manifest=pl.DataFrame({"file": candidates}), truth=truth)
    return DemoInputs(
        "12 GWAS, an LD panel, and eQTLs in two tissues. Two traits are confounders, one is a "
        f"mediator and one a collider. The true effect is {study.effect:g}",
        f"mr confounders ./manifest.tsv --exposure ./{exposure} --outcome ./{outcome} --ld ./panel",
    )


def _write_trajectories_inputs(directory: Path, seed: int) -> DemoInputs:
    simulation = simulate.cohort(seed, n_people=50_000, n_diseases=24)
    write_cohort(simulation.cohort, directory / "cohort.tsv")
    factors = simulate.factors(simulation.cohort, seed)
    _write_tables(directory, truth=simulation.edges, factors=factors.table())
    neighbours = format_list(sorted(simulation.neighbours("F32", "F33")), max_items=24)
    return DemoInputs(
        "50,000 people with 24 diseases from a known network, in which F32 and F33 are adjacent to "
        f"{neighbours}",
        "trajectories run ./cohort.tsv --target F32 F33 --k 5 --budget 8",
    )


def _write_registry_inputs(directory: Path, seed: int) -> DemoInputs:
    simulation = simulate.registry(seed)
    write_cohort(simulation.cohort, directory / "cohort.tsv")
    truth = pl.DataFrame({"id": simulation.cohort.ids, "class": simulation.true_class + 1})
    _write_tables(directory, truth=truth)
    return DemoInputs(
        "20,000 people in four latent classes, with deaths and with records from 1997",
        "trajectories run ./cohort.tsv --target F32",
    )


def _write_genetics_inputs(directory: Path, seed: int) -> DemoInputs:
    biobank = simulate.biobank(seed)
    write_biobank(biobank, directory)
    _write_tables(directory, truth=biobank.variants)
    return DemoInputs(
        "4,000 people at 8,000 variants, with a disease and two continuous traits whose "
        "heritability and genetic correlation are 0.5",
        "genetics gwas ./cohort --pheno ./pheno.tsv --covar ./covar.tsv --spline age",
    )


def _write_biology_inputs(directory: Path, seed: int) -> DemoInputs:
    study = simulate.gwas(seed, n_variants=20_000, traits=_TRAITS)
    exposure_path, *_ = write_gwas_study(study, directory, seed)
    causal_variants = study.variants[CAUSAL_OFFSET::VARIANTS_PER_BLOCK]
    pathways = {
        f"Planted in cluster {label}": (causal_variants["cluster"] == label).arg_true().to_numpy()
        for label in range(1, 5)
    }
    write_annotation(simulate.annotation(seed, study.variants, pathways), directory)
    _write_tables(directory, truth=_select_true_clusters(causal_variants))
    return DemoInputs(
        "three GWAS, an LD panel, and 1,000 genes with pathways and a network. Each of four "
        "clusters of variants acts through a different pathway",
        f"biology genes ./{exposure_path.name} --ld ./panel --genes ./genes.loc",
    )


#: The function that writes each demo's inputs, given a directory and a seed.
DEMOS = {
    "ahc": _write_ahc_inputs,
    "gwas": _write_gwas_inputs,
    "pwc": _write_pwc_inputs,
    "confounders": _write_confounders_inputs,
    "trajectories": _write_trajectories_inputs,
    "registry": _write_registry_inputs,
    "genetics": _write_genetics_inputs,
    "biology": _write_biology_inputs,
}
