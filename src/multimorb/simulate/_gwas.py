"""Simulation of genome-wide summary statistics, with a reference panel that has their LD.

The genome consists of independent blocks. Within a block, variants have the same allele frequency,
their correlation decays geometrically with distance, and only the middle variant can be causal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.validation import check_range
from multimorb.numerics.inference import compute_two_sided_p
from multimorb.simulate._variants import SimulatedVariants, clustered_variants

VARIANTS_PER_BLOCK = 20
#: Index of the causal variant within its block.
CAUSAL_OFFSET = VARIANTS_PER_BLOCK // 2
#: Correlation between adjacent variants of a block.
_ADJACENT_R = 0.95
_MAX_SPACING_BP = 1_000
_CHROMOSOME_LENGTHS_MB = np.linspace(240, 50, 22)
_BLOCKS_PER_CHUNK = 1_000


@dataclass(frozen=True)
class SimulatedStudy:
    """Simulated GWAS, and a reference panel that has their LD.

    Attributes
    ----------
    variants
        `rsid`, `chrom`, `pos`, the alleles and `eaf`.
    tables
        Summary statistics of each trait: the columns of `variants`, with `beta`, `se`, `p` and `n`.
    male
        Whether each person of the panel is male.
    seed
        Random seed of the panel's genotypes.
    """

    variants: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    male: BoolArray
    seed: int

    def calls(self) -> Iterator[NDArray[np.int8]]:
        """Yield the panel's (variants, people) counts of the effect allele, in chunks."""
        rng = np.random.default_rng(self.seed)
        block_eaf = self.variants["eaf"].to_numpy()[::VARIANTS_PER_BLOCK]
        n_people = len(self.male)
        for start in range(0, len(block_eaf), _BLOCKS_PER_CHUNK):
            chunk_eaf = block_eaf[start : start + _BLOCKS_PER_CHUNK, None, None]
            frequency = np.broadcast_to(chunk_eaf, (len(chunk_eaf), 2, n_people))
            haplotypes = simulate_haplotypes(rng, frequency, 1 - _ADJACENT_R)
            yield (haplotypes[:, :, 0] + haplotypes[:, :, 1]).reshape(-1, n_people)


@dataclass(frozen=True)
class SimulatedGwas(SimulatedStudy):
    """Simulated GWAS whose instruments form clusters.

    `variants` also has the `cluster` of each block: 0 for junk, and null without an instrument.

    Attributes
    ----------
    planted
        Effects and true clusters of the causal variants.
    """

    planted: SimulatedVariants


def gwas(
    rng: np.random.Generator | int, *, n_variants: int = 100_000, n_people: int = 400, **design: Any
) -> SimulatedGwas:
    """Simulate GWAS of an exposure and its outcomes, with clustered instruments in distant blocks.

    Parameters
    ----------
    rng
        Random generator or seed.
    n_variants
        Number of variants, rounded down to a multiple of 20. Those outside the instruments' blocks
        are null.
    n_people
        Number of people in the LD panel.
    **design
        Keyword arguments of `clustered_variants`. Here `mean_f` defaults to 250.

    Returns
    -------
    SimulatedGwas
        Summary statistics of each trait, an LD panel and the true clusters.

    Examples
    --------
    >>> import multimorb as mm
    >>> study = mm.simulate.gwas(1, n_variants=4_000, traits=["bmi", "diabetes", "arthritis"])
    >>> list(study.tables), len(study.tables["bmi"])
    (['bmi', 'diabetes', 'arthritis'], 4000)
    """
    rng = np.random.default_rng(rng)
    instruments = clustered_variants(rng, **{"mean_f": 250, **design})
    effects = instruments.effects
    min_variants = VARIANTS_PER_BLOCK * len(effects)
    check_range("n_variants", n_variants, min_variants, 100_000_000, integer=True)

    n_blocks = n_variants // VARIANTS_PER_BLOCK
    causal_blocks = ((np.arange(len(effects)) + 0.5) * n_blocks / len(effects)).astype(int)
    variants = simulate_variant_table(rng, n_blocks)
    z = effects.beta / effects.se
    tables = {
        trait: simulate_sumstats(
            rng, variants, causal_blocks, z[:, index], int(effects.n[0, index])
        )
        for index, trait in enumerate(effects.traits)
    }
    block_clusters = np.full(n_blocks, np.nan)
    block_clusters[causal_blocks] = instruments.labels
    clusters = pl.Series(np.repeat(block_clusters, VARIANTS_PER_BLOCK), nan_to_null=True)
    return SimulatedGwas(
        variants=variants.with_columns(cluster=clusters.cast(pl.Int64)),
        tables=tables,
        male=rng.random(n_people) < 0.5,
        seed=int(rng.integers(2**63)),
        planted=instruments,
    )


def simulate_haplotypes(
    rng: np.random.Generator, frequency: FloatArray, recombination: NDArray[np.floating] | float
) -> NDArray[np.int8]:
    """Draw (blocks, 20, ...) alleles from a Markov chain, for a `frequency` of shape (blocks, ...).

    A haplotype copies its previous allele or, with probability `recombination`, draws a new one.
    """
    alleles = np.zeros(frequency.shape, np.int8)
    haplotypes = np.empty((len(alleles), VARIANTS_PER_BLOCK, *alleles.shape[1:]), np.int8)
    for offset in range(VARIANTS_PER_BLOCK):
        resample_probability = recombination if offset else 1
        uniforms = rng.random(alleles.shape, np.float32)
        new_alleles = uniforms < resample_probability * frequency
        np.copyto(alleles, new_alleles, where=uniforms < resample_probability)
        haplotypes[:, offset] = alleles
    return haplotypes


def simulate_sumstats(
    rng: np.random.Generator,
    variants: pl.DataFrame,
    causal_blocks: IntArray,
    observed_z: FloatArray,
    sample_size: int,
) -> pl.DataFrame:
    """Draw summary statistics, conditional on the `observed_z` of the causal variants."""
    z = _simulate_null_z(rng, len(variants) // VARIANTS_PER_BLOCK)
    ld_with_causal = _ADJACENT_R ** np.abs(np.arange(VARIANTS_PER_BLOCK) - CAUSAL_OFFSET)
    z[causal_blocks] += np.outer(observed_z - z[causal_blocks, CAUSAL_OFFSET], ld_with_causal)
    eaf = variants["eaf"].to_numpy()
    se = (2 * eaf * (1 - eaf) * sample_size) ** -0.5
    return variants.with_columns(
        beta=z.ravel() * se, se=se, p=compute_two_sided_p(z.ravel()), n=sample_size
    )


def simulate_variant_table(rng: np.random.Generator, n_blocks: int) -> pl.DataFrame:
    """Return `n_blocks` blocks of variants, evenly spaced over the autosomes."""
    n_variants = n_blocks * VARIANTS_PER_BLOCK
    chromosome_ends_mb = np.cumsum(_CHROMOSOME_LENGTHS_MB)
    chromosome_starts_mb = chromosome_ends_mb - _CHROMOSOME_LENGTHS_MB
    genome_length_mb = chromosome_ends_mb[-1]
    coordinates_mb = np.arange(n_blocks) * genome_length_mb / n_blocks
    chromosomes = np.searchsorted(chromosome_ends_mb, coordinates_mb, "right")
    block_starts = ((coordinates_mb - chromosome_starts_mb[chromosomes]) * 1e6).astype(int) + 10_000
    spacing = min(_MAX_SPACING_BP, int(genome_length_mb * 1e6 / n_variants))

    bases = pl.Series(list("ACGT"))
    effect_bases = rng.integers(0, 4, n_variants)
    substitutions = rng.choice([1, 2, 3], n_variants, p=[0.18, 0.66, 0.16])  # 2 is a transition.
    rs_numbers = rng.choice(10**9, n_variants, replace=False) + 1
    return pl.DataFrame(
        {
            "rsid": "rs" + pl.Series(rs_numbers).cast(pl.String),
            "chrom": pl.Series(np.repeat(chromosomes + 1, VARIANTS_PER_BLOCK)).cast(pl.String),
            "pos": np.add.outer(block_starts, spacing * np.arange(VARIANTS_PER_BLOCK)).ravel(),
            "effect_allele": bases[effect_bases],
            "other_allele": bases[effect_bases ^ substitutions],
            "eaf": np.repeat(rng.uniform(0.05, 0.95, n_blocks).round(4), VARIANTS_PER_BLOCK),
        }
    )


def _simulate_null_z(rng: np.random.Generator, n_blocks: int) -> FloatArray:
    """Return (blocks, 20) null z statistics from an AR(1) process, which has the blocks' LD."""
    z = rng.standard_normal((n_blocks, VARIANTS_PER_BLOCK))
    for offset in range(1, VARIANTS_PER_BLOCK):
        z[:, offset] = _ADJACENT_R * z[:, offset - 1] + np.sqrt(1 - _ADJACENT_R**2) * z[:, offset]
    return z
