"""Simulation of GWAS of an exposure, an outcome, and traits in known causal relations to them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import check_range
from multimorb.simulate._gwas import (
    VARIANTS_PER_BLOCK,
    SimulatedStudy,
    simulate_sumstats,
    simulate_variant_table,
)

_EXPOSURE_ON_MEDIATOR = 0.4
_MEDIATOR_ON_OUTCOME = 0.3
#: Direct effects in standard deviations, in topological order. None stands for `direct`.
_EDGES = (
    ("confounder1", "exposure", 0.5),
    ("confounder2", "exposure", -0.45),
    ("exposure", "mediator", _EXPOSURE_ON_MEDIATOR),
    ("exposure", "downstream", 0.4),
    ("confounder1", "outcome", 0.4),
    ("confounder2", "outcome", -0.35),
    ("mediator", "outcome", _MEDIATOR_ON_OUTCOME),
    ("exposure", "outcome", None),
    ("exposure", "collider", 0.3),
    ("outcome", "collider", 0.4),
)
_TRAIT_CLASSES = {
    "confounder1": "confounder",
    "confounder2": "confounder",
    "mediator": "mediator",
    "collider": "collider",
    "downstream": "unclassified",
}
_TRAITS = ("exposure", "outcome", *_TRAIT_CLASSES)


@dataclass(frozen=True)
class SimulatedConfounding(SimulatedStudy):
    """Simulated GWAS of causally related traits, and their true relations.

    Attributes
    ----------
    classes
        True class of every trait other than `exposure` and `outcome`.
    loci
        Block indices of the variants that act directly on each trait.
    effect
        Total effect of the exposure on the outcome, in standard deviations.
    """

    classes: Mapping[str, str]
    loci: Mapping[str, IntArray]
    effect: float


class _TraitSignals(NamedTuple):
    blocks: IntArray
    expected_z: FloatArray
    seed: int


@dataclass(frozen=True)
class _LazySumstats(Mapping[str, pl.DataFrame]):
    """Simulates each GWAS on access, so that hundreds of traits take no memory."""

    variants: pl.DataFrame
    signals: Mapping[str, _TraitSignals]
    sample_size: int

    def __getitem__(self, trait: str) -> pl.DataFrame:
        signals = self.signals[trait]
        rng = np.random.default_rng(signals.seed)
        observed_z = signals.expected_z + rng.standard_normal(len(signals.expected_z))
        return simulate_sumstats(rng, self.variants, signals.blocks, observed_z, self.sample_size)

    def __iter__(self) -> Iterator[str]:
        return iter(self.signals)

    def __len__(self) -> int:
        return len(self.signals)


def confounded(
    rng: np.random.Generator | int,
    *,
    direct: float = 0.1,
    n_null: int = 5,
    n_loci: int = 40,
    n_variants: int = 20_000,
    n: int = 300_000,
    n_people: int = 400,
) -> SimulatedConfounding:
    """Simulate GWAS with two confounders, a mediator, a collider and a downstream trait.

    Parameters
    ----------
    rng
        Random generator or seed.
    direct
        Direct effect of the exposure on the outcome, in SD units. The mediator adds 0.12.
    n_null
        Number of traits that are unrelated to all others.
    n_loci
        Number of loci that act directly on each trait.
    n_variants
        Number of variants in the genome.
    n
        Sample size of each GWAS.
    n_people
        Number of people in the LD panel.

    Returns
    -------
    SimulatedConfounding
        Summary statistics of each trait, an LD panel, and the true classes and effect.

    Examples
    --------
    >>> import multimorb as mm
    >>> study = mm.simulate.confounded(1)
    >>> study.classes["confounder1"], round(study.effect, 2)
    ('confounder', 0.22)
    """
    rng = np.random.default_rng(rng)
    min_variants = VARIANTS_PER_BLOCK * n_loci * (len(_TRAITS) + 1)
    check_range("n_variants", n_variants, min_variants, 10**8, integer=True)
    n_blocks = n_variants // VARIANTS_PER_BLOCK
    causal_blocks, null_blocks = np.split(rng.permutation(n_blocks), [n_loci * len(_TRAITS)])

    def draw_direct_z() -> FloatArray:
        return (9 + rng.exponential(5, n_loci).clip(max=20)) * rng.choice([-1, 1], n_loci)

    expected_z = {trait: np.zeros(len(causal_blocks)) for trait in _TRAITS}
    for index, trait in enumerate(_TRAITS):
        expected_z[trait][index * n_loci : (index + 1) * n_loci] = draw_direct_z()
    for parent, child, effect in _EDGES:
        expected_z[child] += expected_z[parent] * (direct if effect is None else effect)

    blocks = dict.fromkeys(_TRAITS, causal_blocks)
    null_traits = [f"null{index + 1}" for index in range(n_null)]
    for trait in null_traits:
        blocks[trait] = rng.choice(null_blocks, n_loci, replace=False)
        expected_z[trait] = draw_direct_z()
    signals = {
        trait: _TraitSignals(blocks[trait], expected_z[trait], int(rng.integers(2**63)))
        for trait in blocks
    }
    variants = simulate_variant_table(rng, n_blocks)
    return SimulatedConfounding(
        variants=variants,
        tables=_LazySumstats(variants, signals, n),
        male=rng.random(n_people) < 0.5,
        seed=int(rng.integers(2**63)),
        classes=_TRAIT_CLASSES | dict.fromkeys(null_traits, "unclassified"),
        loci=dict(zip(_TRAITS, np.split(causal_blocks, len(_TRAITS)), strict=True)),
        effect=direct + _EXPOSURE_ON_MEDIATOR * _MEDIATOR_ON_OUTCOME,
    )
