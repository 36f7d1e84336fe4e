"""Simulation of cohorts with health records and genotypes, in which adiposity causes disease."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import DEFAULT_SEED, check_seed
from multimorb.data.cohort import Cohort
from multimorb.numerics.inference import compute_two_sided_p
from multimorb.simulate._annotation import SimulatedAnnotation, annotation
from multimorb.simulate._cohort import cohort
from multimorb.simulate._gwas import (
    CAUSAL_OFFSET,
    VARIANTS_PER_BLOCK,
    simulate_haplotypes,
    simulate_variant_table,
)

LIABILITIES = ("early", "late")
#: Effect of a standard deviation of adiposity on each liability, by mechanism.
MECHANISMS = {"appetite": (0.8, 0.0), "storage": (0.0, 0.8), "harmless": (0.0, 0.0)}
#: Log odds added to every disease: a constant, and a term for each liability and age interval.
_LOG_ODDS_OFFSET = 0.7
_LIABILITY_LOG_ODDS = np.array([[1.2, 1.2, 0, 0, 0], [0, 0, 1.4, 1.4, 1.4]])
_N_BLOCKS = 500
_N_HAPLOTYPES = 4_000
_N_DISEASES = 14
_GWAS_SAMPLE_SIZE = 200_000
_INSTRUMENTS_PER_MECHANISM = 20
_TRAITS_PER_MECHANISM = 3
_LARGE_LOCI_PER_LIABILITY = 10
_N_POLYGENIC_LOCI = 200
#: Effects per standard deviation of genotype.
_INSTRUMENT_EFFECT_RANGE = (0.05, 0.075)
_LARGE_EFFECT = 0.11
_POLYGENIC_EFFECT_SD = 0.015
#: Correlation of the polygenic effects on the two liabilities.
_POLYGENIC_CORRELATION = np.array([[1, 0.5], [0.5, 1]])


@dataclass(frozen=True)
class SimulatedConsortium:
    """A simulated population, from which any number of cohorts can be drawn.

    Attributes
    ----------
    variants
        `rsid`, `chrom`, `pos`, the alleles and `eaf`, in blocks of 20 with one gene on each.
    truth
        The middle variant of each block as `snp`, with its `role` and its per-allele effects on
        `adiposity` and on each liability. The role is a mechanism, a liability, polygenic or null.
    tables
        Summary statistics from independent samples: of adiposity, and of three traits associated
        with each mechanism.
    annotation
        Genes and pathways. The ten large loci of each liability form a pathway.
    pool
        Haplotypes from which genotypes are drawn, of shape (blocks, 20, haplotypes).
    seed
        Random seed of the cohorts.
    """

    variants: pl.DataFrame
    truth: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    annotation: SimulatedAnnotation
    pool: NDArray[np.int8]
    seed: int

    def calls(self, site: int, n_people: int) -> Iterator[NDArray[np.int8]]:
        """Yield the (variants, people) effect allele counts of `site`, one block at a time."""
        haplotype_pairs = self._iter_haplotype_pairs(site, n_people)
        for block, (first, second) in zip(self.pool, haplotype_pairs, strict=True):
            yield block.take(first, axis=1) + block.take(second, axis=1)

    def people(self, site: int, n_people: int) -> tuple[Cohort, FloatArray]:
        """Return the health records of the people at `site`, and their (2, people) liabilities."""
        effects = self.truth.select(LIABILITIES).to_numpy()
        eaf = self.pool.mean(axis=(1, 2))
        residual_variance = 1 - (2 * eaf * (1 - eaf)) @ effects**2
        noise = np.random.default_rng([self.seed, site, 3]).standard_normal((2, n_people))
        liabilities = np.sqrt(residual_variance)[:, None] * noise
        causal_alleles = self.pool[:, CAUSAL_OFFSET]
        haplotype_pairs = self._iter_haplotype_pairs(site, n_people)
        for alleles, effect, pair in zip(causal_alleles, effects, haplotype_pairs, strict=True):
            liabilities += np.outer(effect, alleles[pair].sum(axis=0) - 2 * alleles.mean())
        simulation = cohort(
            self.seed,
            n_people=n_people,
            n_diseases=_N_DISEASES,
            shared_risk=0,
            site=site,
            more_risk=_LOG_ODDS_OFFSET + _LIABILITY_LOG_ODDS.T @ liabilities,
        )
        return simulation.cohort, liabilities

    def _iter_haplotype_pairs(self, site: int, n_people: int) -> Iterator[IntArray]:
        """Yield, for each block, the (2, people) indices of each person's haplotypes."""
        rng = np.random.default_rng([self.seed, site, 2])
        return (rng.integers(_N_HAPLOTYPES, size=(2, n_people)) for _ in self.pool)


def consortium(seed: int = DEFAULT_SEED) -> SimulatedConsortium:
    """Simulate a population with 10,000 variants and two disease liabilities.

    One liability acts before the age of 40, and the other after it. Each has ten loci of large
    effect, and the two share 200 of small effect. Sixty further loci act on adiposity through three
    mechanisms: one raises each liability, and the third raises neither.

    Parameters
    ----------
    seed
        Random seed.

    Returns
    -------
    SimulatedConsortium
        The population, with methods that draw the genotypes and health records of a site.

    Examples
    --------
    >>> import multimorb as mm
    >>> population = mm.simulate.consortium()
    >>> cohort, liabilities = population.people(site=1, n_people=500)
    >>> len(cohort), liabilities.shape
    (500, (2, 500))
    """
    check_seed(seed)
    rng = np.random.default_rng([seed, 4])
    variants = simulate_variant_table(rng, _N_BLOCKS)
    block_eaf = variants["eaf"].to_numpy()[::VARIANTS_PER_BLOCK].clip(0.15, 0.85)
    recombination = 10 ** rng.uniform(-1.5, -0.3, (_N_BLOCKS, 1))
    frequency = np.broadcast_to(block_eaf[:, None], (_N_BLOCKS, _N_HAPLOTYPES))
    haplotypes = simulate_haplotypes(rng, frequency, recombination)
    variants = variants.with_columns(eaf=haplotypes.mean(axis=2).ravel())

    roles = _assign_roles(rng)
    adiposity = np.isin(roles, list(MECHANISMS)) * rng.uniform(*_INSTRUMENT_EFFECT_RANGE, _N_BLOCKS)
    signs = rng.choice([-1, 1], _N_BLOCKS)
    adiposity *= signs
    effects = rng.multivariate_normal([0, 0], _POLYGENIC_CORRELATION, _N_BLOCKS, method="cholesky")
    effects *= _POLYGENIC_EFFECT_SD * (roles == "polygenic")[:, None]
    effects += _LARGE_EFFECT * signs[:, None] * (roles[:, None] == LIABILITIES)
    trait_effects = {"adiposity": adiposity}
    for mechanism, causal_effects in MECHANISMS.items():
        instrument_effects = adiposity * (roles == mechanism)
        effects += np.outer(instrument_effects, causal_effects)
        for index in range(_TRAITS_PER_MECHANISM):
            trait_effects[f"{mechanism}_{index + 1}"] = rng.uniform(0.3, 0.5) * instrument_effects

    genotype_sd = np.sqrt(2) * haplotypes[:, CAUSAL_OFFSET].std(axis=1)
    standardised = {"adiposity": adiposity, **dict(zip(LIABILITIES, effects.T, strict=True))}
    per_allele = {name: values / genotype_sd for name, values in standardised.items()}
    truth = variants[CAUSAL_OFFSET::VARIANTS_PER_BLOCK].select(
        pl.col("rsid").alias("snp"), "effect_allele", role=roles, **per_allele
    )
    tables = {
        trait: _simulate_gwas(rng, variants, haplotypes, values)
        for trait, values in trait_effects.items()
    }
    pathways = {f"Planted: {name}": np.flatnonzero(roles == name) for name in LIABILITIES}
    return SimulatedConsortium(
        variants, truth, tables, annotation(rng, variants, pathways), haplotypes, seed
    )


def _assign_roles(rng: np.random.Generator) -> NDArray[np.str_]:
    """Return the role of each block. Blocks of large effect are never adjacent."""
    large_roles = [*MECHANISMS] * _INSTRUMENTS_PER_MECHANISM
    large_roles += [*LIABILITIES] * _LARGE_LOCI_PER_LIABILITY
    roles = np.full(_N_BLOCKS, "null", "U9")
    large_blocks = np.arange(len(large_roles)) * _N_BLOCKS // len(large_roles)
    roles[large_blocks] = rng.permutation(large_roles)
    null_blocks = np.flatnonzero(roles == "null")
    roles[rng.choice(null_blocks, _N_POLYGENIC_LOCI, replace=False)] = "polygenic"
    return roles


def _simulate_gwas(
    rng: np.random.Generator,
    variants: pl.DataFrame,
    haplotypes: NDArray[np.int8],
    effects: FloatArray,
) -> pl.DataFrame:
    """Return summary statistics with the LD of `haplotypes`, and one causal variant per block."""
    z = np.empty((_N_BLOCKS, VARIANTS_PER_BLOCK))
    for index, block in enumerate(haplotypes):
        ld = np.corrcoef(block)
        noise = rng.multivariate_normal(np.zeros(VARIANTS_PER_BLOCK), ld, method="cholesky")
        z[index] = np.sqrt(_GWAS_SAMPLE_SIZE) * effects[index] * ld[CAUSAL_OFFSET] + noise
    se = (2 * variants["eaf"] * (1 - variants["eaf"]) * _GWAS_SAMPLE_SIZE).to_numpy() ** -0.5
    return variants.with_columns(
        beta=z.ravel() * se, se=se, p=compute_two_sided_p(z.ravel()), n=_GWAS_SAMPLE_SIZE
    )
