"""Simulation of instruments in clusters of causal effects, after the MR-AHC paper's designs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.data import Correlation, Effects

FOUR_CLUSTERS = ((0.6, 0.6), (-0.4, 0.3), (0.4, -0.4), (0.0, 0.0))


@dataclass(frozen=True)
class SimulatedVariants:
    """Simulated variant effects, and the true clusters.

    Attributes
    ----------
    effects
        Estimated effects of J variants on the exposure and P outcomes.
    labels
        True cluster of each variant, of shape (J,). 0 is junk.
    centres
        True causal effects of each cluster, of shape (K, P).
    """

    effects: Effects
    labels: IntArray
    centres: FloatArray


def clustered_variants(
    rng: np.random.Generator | int,
    *,
    centres: ArrayLike = FOUR_CLUSTERS,
    sizes: Sequence[int] = (15, 15, 30, 30),
    junk: int = 10,
    n: int = 60_000,
    mean_f: float = 60.0,
    correlation: float = 0.0,
    spread: float = 0.0,
    pleiotropy: float = 0.0,
    junk_df: float | None = None,
    traits: Sequence[str] | None = None,
) -> SimulatedVariants:
    """Simulate instruments for one exposure and P outcomes. The default design has four clusters.

    Parameters
    ----------
    rng
        Random generator or seed.
    centres : array of shape (K, P)
        Causal effects of each cluster on each outcome.
    sizes
        Number of variants in each cluster.
    junk
        Number of junk variants, whose causal effects are independent and standard normal.
    n
        Sample size of every GWAS. Every standard error is 1 / sqrt(n).
    mean_f
        Mean F statistic of a cluster's variants, whose exposure effects vary threefold. Junk
        variants have half of it.
    correlation
        Correlation between the sampling errors of each pair of outcomes.
    spread
        Standard deviation of a variant's causal effect around that of its cluster.
    pleiotropy
        Standard deviation of the direct effects on the outcomes, in standard errors.
    junk_df
        Degrees of freedom of a t distribution for the junk effects, in place of the normal.
    traits
        Names of the exposure and the outcomes, in that order.

    Returns
    -------
    SimulatedVariants
        The effects, with the true clusters and their causal effects.

    Examples
    --------
    >>> import numpy as np
    >>> import multimorb as mm
    >>> truth = mm.simulate.clustered_variants(1)
    >>> truth.effects.beta.shape, np.bincount(truth.labels).tolist()
    ((100, 3), [10, 15, 15, 30, 30])
    """
    rng = np.random.default_rng(rng)
    centres = np.array(centres, dtype=float)
    if centres.ndim != 2 or len(centres) != len(sizes):
        raise InputError(
            f"`centres` must have a row for each of the {len(sizes)} sizes, but has shape "
            f"{centres.shape}.",
            parameter="centres",
        )
    labels = rng.permutation(np.repeat(np.arange(len(sizes) + 1), [junk, *sizes]))
    is_clustered = labels > 0
    n_variants = len(labels)
    n_outcomes = centres.shape[1]
    shape = (n_variants, n_outcomes)
    se = n**-0.5

    exposure_effects = rng.uniform(0.1, 0.3, n_variants) * rng.choice([-1, 1], n_variants)
    mean_square = np.bincount(labels, exposure_effects**2)[labels] / np.bincount(labels)[labels]
    exposure_effects *= se * np.sqrt(np.where(is_clustered, mean_f, mean_f / 2) / mean_square)

    causal = rng.standard_normal(shape) if junk_df is None else rng.standard_t(junk_df, shape)
    causal[is_clustered] = rng.normal(centres[labels[is_clustered] - 1], spread)
    outcome_names = [f"y{index + 1}" for index in range(n_outcomes)]
    error_correlation = Correlation.from_values(correlation, outcome_names).matrix
    errors = rng.standard_normal(shape) @ np.linalg.cholesky(error_correlation).T
    outcome_beta = exposure_effects[:, None] * causal + se * rng.normal(errors, pleiotropy)

    beta = np.column_stack([rng.normal(exposure_effects, se), outcome_beta])
    return SimulatedVariants(Effects.from_arrays(beta, se, n=n, traits=traits), labels, centres)
