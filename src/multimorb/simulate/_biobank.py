"""Simulation of a genotyped cohort, with traits of known heritability and genetic correlation."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.validation import check_range
from multimorb.data.genotypes import MISSING_CALL
from multimorb.simulate._gwas import VARIANTS_PER_BLOCK, simulate_haplotypes, simulate_variant_table

_BLOCKS_PER_CHUNK = 20
_VARIANTS_PER_PRODUCT = 256
#: Differentiation between the two regions.
_FST = 0.005
_N_LARGE_EFFECTS = 6
#: Fraction of the heritability that the variants of large effect explain.
_LARGE_EFFECT_FRACTION = 0.25


@dataclass(frozen=True)
class SimulatedBiobank:
    """Genotyped people from two regions, with the ids p1, p2 and so on.

    Attributes
    ----------
    variants
        `rsid`, `chrom`, `pos`, the alleles, and the per-allele effect on each continuous trait.
    calls
        Counts of the effect allele, of shape (variants, people). -9 is missing.
    male
        Whether each person is male.
    pheno
        `id`, the continuous traits `mood` and `metabolism`, and `disease`: the top fifth of `mood`.
    covar
        `id`, `age`, `sex`, `array` and `region`. The region shifts allele frequencies and traits.
    """

    variants: pl.DataFrame
    calls: NDArray[np.int8]
    male: BoolArray
    pheno: pl.DataFrame
    covar: pl.DataFrame


def biobank(
    rng: np.random.Generator | int,
    *,
    n_people: int = 4_000,
    n_variants: int = 8_000,
    h2: float = 0.5,
    rg: float = 0.5,
    missing: float = 0.002,
) -> SimulatedBiobank:
    """Simulate genotypes in LD blocks of 20 variants, two polygenic traits and a disease.

    Parameters
    ----------
    rng
        Random generator or seed.
    n_people
        Number of people.
    n_variants
        Number of variants, rounded down to a multiple of 20.
    h2
        Heritability of each continuous trait, adjusted for the covariates. Six variants explain a
        quarter of it.
    rg
        Genetic correlation between the two continuous traits.
    missing
        Proportion of missing calls.

    Returns
    -------
    SimulatedBiobank
        Genotypes, phenotypes, covariates and the true effects.

    Examples
    --------
    >>> import multimorb as mm
    >>> biobank = mm.simulate.biobank(1, n_people=100, n_variants=200)
    >>> biobank.calls.shape, biobank.pheno.columns
    ((200, 100), ['id', 'mood', 'metabolism', 'disease'])
    """
    rng = np.random.default_rng(rng)
    check_range("n_people", n_people, 10, 1_000_000, integer=True)
    check_range("n_variants", n_variants, VARIANTS_PER_BLOCK, 2**33 // n_people, integer=True)
    check_range("h2", h2, 0, 1)
    check_range("rg", rg, -1, 1)
    check_range("missing", missing, 0, 1)

    n_blocks = n_variants // VARIANTS_PER_BLOCK
    variants = simulate_variant_table(rng, n_blocks)
    is_north, is_male = rng.random((2, n_people)) < 0.5
    eaf = variants["eaf"].to_numpy()
    chunks = np.array_split(eaf[::VARIANTS_PER_BLOCK], math.ceil(n_blocks / _BLOCKS_PER_CHUNK))
    calls = np.vstack([_simulate_calls(rng, block_eaf, is_north) for block_eaf in chunks])
    effects = _simulate_effects(rng, eaf, h2, rg)

    age = rng.uniform(30, 80, n_people).round(1)
    is_new_array = rng.random(n_people) < 0.3
    mean_genetic_values = effects @ (2 * eaf)
    traits = np.sqrt(1 - h2) * rng.standard_normal((2, n_people)) - mean_genetic_values[:, None]
    traits += 0.5 * is_north + 0.3 * is_male + 0.1 * is_new_array + ((age - 55) / 25) ** 2
    for start in range(0, len(variants), _VARIANTS_PER_PRODUCT):
        chunk = slice(start, start + _VARIANTS_PER_PRODUCT)
        traits += effects[:, chunk] @ calls[chunk]
    n_missing = rng.binomial(calls.size, missing)
    calls.ravel()[rng.integers(calls.size, size=n_missing)] = MISSING_CALL

    ids = [f"p{index + 1}" for index in range(n_people)]
    mood, metabolism = traits.round(4)
    disease = (mood > np.quantile(mood, 0.8)).astype(int)
    return SimulatedBiobank(
        variants=variants.drop("eaf").with_columns(mood=effects[0], metabolism=effects[1]),
        calls=calls,
        male=is_male,
        pheno=pl.DataFrame({"id": ids, "mood": mood, "metabolism": metabolism, "disease": disease}),
        covar=pl.DataFrame(
            {
                "id": ids,
                "age": age,
                "sex": np.where(is_male, "male", "female"),
                "array": np.where(is_new_array, "new", "old"),
                "region": np.where(is_north, "north", "south"),
            }
        ),
    )


def _simulate_calls(
    rng: np.random.Generator, block_eaf: FloatArray, is_north: BoolArray
) -> NDArray[np.int8]:
    """Draw calls with a different strength of LD in each block, and drift between the regions."""
    n_blocks = len(block_eaf)
    n_people = len(is_north)
    drift = rng.standard_normal(n_blocks) * np.sqrt(_FST * block_eaf * (1 - block_eaf))
    frequency = (block_eaf[:, None] + np.outer(drift, 2 * is_north - 1)).astype(np.float32)
    recombination = 10 ** rng.uniform(-1.7, 0, (n_blocks, 1, 1)).astype(np.float32)
    haplotypes = simulate_haplotypes(
        rng, np.broadcast_to(frequency[:, None], (n_blocks, 2, n_people)), recombination
    )
    return (haplotypes[:, :, 0] + haplotypes[:, :, 1]).reshape(-1, n_people)


def _simulate_effects(
    rng: np.random.Generator, eaf: FloatArray, h2: float, rg: float
) -> FloatArray:
    """Draw (2, variants) per-allele effects with heritability `h2` and correlation `rg`."""
    n_variants = len(eaf)
    effects = rng.standard_normal((2, n_variants))
    effects *= np.sqrt((1 - _LARGE_EFFECT_FRACTION) / n_variants)
    large_indices = rng.choice(n_variants, _N_LARGE_EFFECTS, replace=False)
    orthogonal_signs = np.resize([[1, 1], [1, -1]], (_N_LARGE_EFFECTS, 2)).T
    effects[:, large_indices] = (
        np.sqrt(_LARGE_EFFECT_FRACTION / _N_LARGE_EFFECTS) * orthogonal_signs
    )
    effects[1] = rg * effects[0] + np.sqrt(1 - rg**2) * effects[1]
    effects *= np.sqrt(h2 / (2 * eaf * (1 - eaf)))
    return effects
