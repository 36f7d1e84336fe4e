"""Simulation of a PheWAS of an exposure's instruments, in clusters with distinct trait profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import check_range
from multimorb.data import Effects, GeneticCorrelations

_SAMPLE_SIZE = 300_000
#: The z statistic of genome-wide significance.
_SIGNIFICANT_Z = 5.45
_TRAIT_CATEGORIES = ("Body size", "Lifestyle", "Blood", "Diet", "Mood", "Lung")
#: Fraction of the traits that are associated with a cluster.
_ASSOCIATED_FRACTION = 0.4


@dataclass(frozen=True)
class SimulatedPhenome:
    """Simulated phenome-wide effects, and the true clusters.

    Attributes
    ----------
    effects
        Effects on `exposure`, `outcome`, `copy1`, ... and `trait1`, ...
    labels
        True cluster of each variant, from 1, of shape (J,).
    causal
        True causal effect of each cluster, of shape (K,).
    rg
        Genetic correlations of the outcome with its near-copies and the other traits.
    """

    effects: Effects
    labels: IntArray
    causal: FloatArray
    rg: GeneticCorrelations


def phenome(
    rng: np.random.Generator | int,
    *,
    causal: Sequence[float] = (0.0, -0.2, -0.45),
    n_variants: int = 324,
    n_traits: int = 200,
    signal: float = 2.5,
    n_copies: int = 14,
    likeness: float = 0.8,
    pleiotropy: float = 0.0,
) -> SimulatedPhenome:
    """Simulate the effects of genome-wide significant instruments in GWAS of 300,000 people.

    Parameters
    ----------
    rng
        Random generator or seed.
    causal
        Causal effect of each cluster on the outcome. Equal values give a homogeneous effect.
    n_variants
        Number of instruments.
    n_traits
        Number of traits other than the exposure, the outcome and its near-copies.
    signal
        Mean z statistic of a cluster's variants on the cluster's traits. 0 gives no clusters.
    n_copies
        Number of traits that are near-copies of the outcome.
    likeness
        Correlation of each near-copy with the outcome.
    pleiotropy
        Standard deviation of the direct effects on the outcome, in standard errors.

    Returns
    -------
    SimulatedPhenome
        The effects, with the true clusters, causal effects and genetic correlations.

    Examples
    --------
    >>> import multimorb as mm
    >>> simulation = mm.simulate.phenome(1, n_variants=90, n_traits=20, n_copies=2)
    >>> simulation.effects.beta.shape
    (90, 24)
    """
    rng = np.random.default_rng(rng)
    check_range("n_variants", n_variants, 1, 100_000, integer=True)
    check_range("n_traits", n_traits, 1, 100_000, integer=True)
    check_range("likeness", likeness, 0, 1)
    causal_effects = np.array(causal, dtype=float)
    n_clusters = len(causal_effects)

    labels = rng.permutation(np.arange(n_variants) % n_clusters)
    expected_z = _SIGNIFICANT_Z + 1.5 + rng.exponential(2.5, n_variants)
    exposure_z = np.maximum(expected_z + rng.standard_normal(n_variants), _SIGNIFICANT_Z + 0.01)

    def draw_residuals(n_columns: int) -> FloatArray:
        return rng.standard_normal((n_variants, n_columns)) * np.hypot(1, pleiotropy)

    outcome_z = causal_effects[labels] * expected_z + draw_residuals(1)[:, 0]
    copy_z = likeness * outcome_z[:, None] + np.sqrt(1 - likeness**2) * draw_residuals(n_copies)
    trait_indices = np.arange(n_traits)
    is_associated = trait_indices < _ASSOCIATED_FRACTION * n_traits
    trait_clusters = np.where(is_associated, trait_indices % n_clusters, -1)
    loadings = signal * rng.uniform(0.5, 1.5, n_traits) * rng.choice([-1, 1], n_traits)
    trait_z = rng.standard_normal((n_variants, n_traits))
    relative_strength = expected_z / expected_z.mean()
    trait_z += (labels[:, None] == trait_clusters) * np.outer(relative_strength, loadings)
    allele_signs = rng.choice([-1, 1], (n_variants, 1))
    z = np.column_stack([exposure_z, outcome_z, copy_z, trait_z]) * allele_signs

    copies = {f"copy{n}": f"Near-copy {n} of the outcome" for n in range(1, n_copies + 1)}
    other_traits = {}
    for number, cluster in enumerate(trait_clusters, 1):
        category = _TRAIT_CATEGORIES[cluster % len(_TRAIT_CATEGORIES)] if cluster >= 0 else "Other"
        other_traits[f"trait{number}"] = f"{category} trait {number}"
    effects = Effects.from_arrays(
        z / _SAMPLE_SIZE**0.5,
        _SAMPLE_SIZE**-0.5,
        n=_SAMPLE_SIZE,
        traits=["exposure", "outcome", *copies, *other_traits],
    )
    correlations = {
        "exposure": dict.fromkeys(copies, 0.0),
        "outcome": dict.fromkeys(copies, likeness) | dict.fromkeys(other_traits, 0.0),
    }
    return SimulatedPhenome(
        effects=replace(effects, descriptions=copies | other_traits),
        labels=labels + 1,
        causal=causal_effects,
        rg=GeneticCorrelations(correlations),
    )
