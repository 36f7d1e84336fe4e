"""Null distributions of a gene's sum of χ² and minimum p-value, given the LD of its variants."""

import math
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.biology._genes import _kernels as kernels
from multimorb.numerics._spectrum_kernels import compute_eigenvalues
from multimorb.numerics.inference import compute_abs_z

#: Importance sampling stratifies the tail of the pivot variant at these values of -log10 p.
_N_STRATA = 251
_STRATUM_NEG_LOG10_P = -np.log10((np.arange(_N_STRATA) + 0.5) / _N_STRATA)
_MAX_PIVOTS = 1004
_MIN_DRAWS_PER_PIVOT = 8
#: The number of null samples is chosen to give about this many z-scores, within the bounds below.
_TARGET_NULL_SIZE = 2**18
_MIN_NULL_SAMPLES = 1024
_MAX_NULL_SAMPLES = 4096
#: A trait uses the gene's shared draws if it has more than this fraction of the gene's variants,
#: and more than this proposal probability. Otherwise too few of the draws would apply to it.
_MIN_SHARED_FRACTION = 0.75
_MIN_SHARED_PROBABILITY = 0.5
#: Eigenvalues below this multiple of the largest are rounding error.
_EIGENVALUE_TOLERANCE = 1e-7
#: The Cauchy transform is infinite at p = 1, so -log10 p has this floor.
_MIN_NEG_LOG10_P = 1e-6


class GeneNullDistribution:
    """The multivariate normal null distribution of the z-scores of one gene's M variants.

    Parameters
    ----------
    genotypes : (M, samples)
        Centred genotypes of unit norm, whose Gram matrix is the LD matrix.
    seed
        Seed of the null samples.

    Attributes
    ----------
    variant_mask : (M,)
        The variants that are tested; see `select_variants`.
    ld_matrix : (M, M)
        Correlations of the variants, or None for a large gene.
    null_z : (null samples, M)
        Samples from the distribution.
    proposal_probabilities : (M,)
        Probability that importance sampling uses each variant as the pivot.
    pivots, draw_pivots, pivot_correlations
        The allocation of draws to pivots, as `_kernels.compute_importance_weights` takes it.
    """

    def __init__(self, genotypes: NDArray[np.float32], seed: int) -> None:
        n_variants, n_samples = genotypes.shape
        self.genotypes = genotypes
        self.variant_mask = np.ones(n_variants, bool)
        self.ld_matrix: NDArray[np.float32] | None = None
        ld_factor = genotypes
        if n_variants < n_samples:
            genotypes64 = genotypes.astype(float)
            gram = genotypes64 @ genotypes64.T
            self.ld_matrix = gram.astype(np.float32)
            gram.flat[:: n_variants + 1] += 1e-10
            ld_factor = np.linalg.cholesky(gram).astype(np.float32)
        elif n_variants <= _MAX_PIVOTS:
            self.ld_matrix = genotypes @ genotypes.T

        n_draws = np.clip(_TARGET_NULL_SIZE // n_variants, _MIN_NULL_SAMPLES, _MAX_NULL_SAMPLES)
        normals = _sample_standard_normals(seed, n_samples)[: n_draws * ld_factor.shape[1]]
        self.null_z = normals.reshape(n_draws, -1) @ ld_factor.T
        self.proposal_probabilities = self._compute_proposal_probabilities()

        # Systematic sampling allocates the draws. A large gene repeats each pivot, which bounds the
        # size of `pivot_correlations`.
        n_repeats = _MIN_DRAWS_PER_PIVOT if n_variants > _MAX_PIVOTS else 1
        n_allocations = _MAX_PIVOTS * _MIN_DRAWS_PER_PIVOT // n_repeats
        cumulative = n_allocations * np.cumsum(self.proposal_probabilities, dtype=float)
        allocations = np.diff(np.rint(cumulative).astype(int), prepend=0)
        self.pivots = np.flatnonzero(allocations)
        self.draw_pivots = np.arange(len(self.pivots)).repeat(n_repeats * allocations[self.pivots])
        if self.ld_matrix is None:
            self.pivot_correlations = genotypes[self.pivots] @ genotypes.T
        else:
            self.pivot_correlations = self.ld_matrix[self.pivots]

    def select_variants(self, variant_mask: BoolArray) -> Self:
        """Return the distribution of a subset of the variants, sharing the null samples.

        The other variants get a proposal probability of zero, so the draws remain valid.
        """
        if variant_mask.all():
            return self
        probabilities = self.proposal_probabilities
        subset = copy(self)
        vars(subset).pop("eigenvalues", None)
        subset.variant_mask = variant_mask
        subset.draw_pivots = self.draw_pivots[variant_mask[self.pivots][self.draw_pivots]]
        subset.proposal_probabilities = (
            np.where(variant_mask, probabilities, 0) / probabilities[variant_mask].sum()
        )
        return subset

    @cached_property
    def eigenvalues(self) -> FloatArray:
        """The positive eigenvalues of the tested variants' LD matrix, in ascending order."""
        n_samples = self.genotypes.shape[1]
        if self.ld_matrix is not None and self.variant_mask.sum() < n_samples:
            gram = self.ld_matrix[self.variant_mask].compress(self.variant_mask, axis=1)
        else:
            # XX′ and X′X have the same positive eigenvalues, so the smaller one is used.
            tested = self.genotypes[self.variant_mask]
            gram = tested @ tested.T if len(tested) < n_samples else tested.T @ tested
        values = np.empty(len(gram), np.float32)
        compute_eigenvalues(gram, np.empty((3, len(gram)), np.float32), values)
        return values[values > _EIGENVALUE_TOLERANCE * values[-1]].astype(float)

    def run_mean_test(self, chi2: FloatArray) -> float:
        """Return the gene's -log10 p for the sum of its variants' `chi2`."""
        return -kernels.compute_log_tail(self.eigenvalues, chi2.sum()) / math.log(10)

    def run_top_test(self, max_neg_log10_p: float) -> float:
        """Return the gene's -log10 p for the smallest p-value among its variants.

        The estimate comes from importance sampling, or from simple Monte Carlo where that has the
        smaller relative variance, as it does for large p-values.
        """
        threshold = float(compute_abs_z(max_neg_log10_p))
        weights = np.empty(len(self.draw_pivots))
        kernels.compute_importance_weights(
            self.null_z,
            self.pivot_correlations,
            self.pivots,
            self.draw_pivots,
            self.proposal_probabilities,
            compute_abs_z(max_neg_log10_p + _STRATUM_NEG_LOG10_P),
            threshold,
            weights,
        )
        n_effective_tests = weights.mean()

        n_extreme = kernels.count_exceedances(self.null_z, self.proposal_probabilities, threshold)
        monte_carlo_p = (n_extreme + 0.5) / (len(self.null_z) + 1)
        if (1 - monte_carlo_p) / monte_carlo_p < weights.var() / n_effective_tests**2:
            return min(-math.log10(monte_carlo_p), max_neg_log10_p)
        return float(np.clip(max_neg_log10_p - math.log10(n_effective_tests), 0, max_neg_log10_p))

    def _compute_proposal_probabilities(self) -> NDArray[np.float32]:
        """Return probabilities inversely proportional to each variant's number of LD proxies.

        That reduces the variance of the importance weights.
        """
        if self.ld_matrix is not None:
            proxy_counts = _count_proxies(self.ld_matrix)
        else:
            blocks = np.array_split(self.genotypes, math.ceil(len(self.genotypes) / _MAX_PIVOTS))
            proxy_counts = np.concatenate([_count_proxies(block @ block.T) for block in blocks])
        probabilities = np.reciprocal(proxy_counts)
        probabilities /= probabilities.sum()
        return probabilities


class TraitGroup(NamedTuple):
    """Traits that have results for the same variants of a gene, and their null distribution."""

    trait_indices: list[int]
    variant_mask: BoolArray
    null: GeneNullDistribution


def iter_trait_groups(
    genotypes: NDArray[np.float32], is_observed: BoolArray, seed: int
) -> Iterator[TraitGroup]:
    """Group the traits by their row of the (traits, M) mask `is_observed`, omitting empty rows.

    Traits that have a large part of the gene's variants share the draws for all M variants. So the
    result of a trait does not depend on the other traits in the run.
    """
    indices_by_pattern: dict[bytes, list[int]] = {}
    for trait_index, variant_mask in enumerate(is_observed):
        indices_by_pattern.setdefault(variant_mask.tobytes(), []).append(trait_index)

    shared_null = None
    for trait_indices in indices_by_pattern.values():
        variant_mask = is_observed[trait_indices[0]]
        if variant_mask.sum() > _MIN_SHARED_FRACTION * len(variant_mask):
            if shared_null is None:
                shared_null = GeneNullDistribution(genotypes, seed)
            if shared_null.proposal_probabilities[variant_mask].sum() > _MIN_SHARED_PROBABILITY:
                null = shared_null.select_variants(variant_mask)
                yield TraitGroup(trait_indices, variant_mask, null)
                continue
        if variant_mask.any():
            null = GeneNullDistribution(genotypes[variant_mask], seed)
            yield TraitGroup(trait_indices, variant_mask, null)


def combine_p_values(first: FloatArray, second: FloatArray) -> FloatArray:
    """Combine two arrays of -log10 p by the Cauchy combination test, and return -log10 p."""
    neg_log10_p = np.maximum([first, second], _MIN_NEG_LOG10_P)
    # Below p = 1e-100 the statistic is linear in 1 / p, so rescaling avoids underflow.
    shift = np.maximum(neg_log10_p.max(axis=0) - 100, 0)
    shifted = np.where(shift > 0, np.maximum(neg_log10_p - shift, np.log10(2)), neg_log10_p)
    cauchy_statistic = (1 / np.tan(np.pi * 10**-shifted)).mean(axis=0)
    return shift - np.log10(np.arctan2(1, cauchy_statistic) / np.pi)


@lru_cache(maxsize=2)
def _sample_standard_normals(seed: int, n_samples: int) -> NDArray[np.float32]:
    """Return the normal deviates that all genes share, for a panel of `n_samples`."""
    size = max(_TARGET_NULL_SIZE, _MIN_NULL_SAMPLES * n_samples)
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def _count_proxies(ld_matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each row's sum of r⁸, a smooth count of the variants in near-perfect LD with it."""
    powers = ld_matrix * ld_matrix
    powers *= powers
    return np.einsum("ij,ij->i", powers, powers)
