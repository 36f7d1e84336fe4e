"""LD score regression, with the weights and the two-step estimator of LDSC 1.0.1.

For a variant with LD score ℓ and sample size N, and M common variants in the reference,

    E[y] = intercept + h N ℓ / M.

For the heritability h, y is z². For the genetic covariance h, y is z₁z₂ and N is the geometric mean
of the two sample sizes. Standard errors come from a block jackknife.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.numerics.jackknife import JackknifeEstimate, compute_block_edges, fit_block_jackknife

#: The number of jackknife blocks.
N_BLOCKS = 200
_N_REWEIGHTINGS = 3


class LdscFit(NamedTuple):
    """A heritability or genetic covariance, and the intercept, whose error is 0 if it is fixed."""

    estimate: JackknifeEstimate
    intercept: JackknifeEstimate


class ReferenceScores(NamedTuple):
    """The regression variants' LD scores, the LD scores for their regression weights, and M."""

    ld_scores: FloatArray
    weight_scores: FloatArray
    m: float


class TraitStatistics(NamedTuple):
    """One trait's z-scores and sample sizes at the regression variants."""

    z: FloatArray
    n: FloatArray


@dataclass(frozen=True)
class LdscOptions:
    """The options of LD score regression.

    Attributes
    ----------
    no_intercept
        Whether the intercept is fixed at its null value.
    two_step
        The intercept is estimated first, from the variants with χ² below this; 0 means one step.
    info
        Minimum imputation quality of a variant.
    """

    no_intercept: bool
    two_step: float
    info: float = 0


def fit_heritability(
    reference: ReferenceScores, trait: TraitStatistics, options: LdscOptions
) -> LdscFit:
    """Regress one trait's χ² on the LD scores."""
    chi2 = trait.z**2
    regression = _WeightedRegression.from_reference(reference, chi2, trait.n)
    step_one_mask = chi2 < options.two_step if options.two_step else None
    return _fit_regression(regression, 1.0, step_one_mask, options)


def fit_genetic_covariance(
    reference: ReferenceScores,
    traits: tuple[TraitStatistics, TraitStatistics],
    heritabilities: tuple[LdscFit, LdscFit],
    options: LdscOptions,
) -> LdscFit:
    """Regress z₁z₂ on the LD scores, given both traits' `heritabilities` at the same variants."""
    first, second = traits
    variance_models = tuple(
        _VarianceModel(
            slopes=trait.n * (np.clip(fit.estimate.value, 0, 1) / reference.m),
            intercept=fit.intercept.value,
        )
        for trait, fit in zip(traits, heritabilities, strict=True)
    )
    regression = _WeightedRegression.from_reference(
        reference, first.z * second.z, np.sqrt(first.n * second.n), variance_models
    )
    step_one_mask = None
    if options.two_step:
        step_one_mask = np.maximum(first.z**2, second.z**2) < options.two_step
    return _fit_regression(regression, 0.0, step_one_mask, options)


class _Coefficients(NamedTuple):
    """The values of h and of the intercept that determine the regression weights."""

    estimate: float
    intercept: float


class _VarianceModel(NamedTuple):
    """One trait's E[z²] = `slopes` × ℓ + `intercept`, with a slope for each variant."""

    slopes: FloatArray
    intercept: float


@dataclass(frozen=True)
class _WeightedRegression:
    """The regression of `y` on x = N ℓ / mean(N), with heteroscedasticity and LD weights.

    `variance_models` is empty for a heritability, and has both traits for a genetic covariance.
    """

    y: FloatArray
    x: FloatArray
    n: FloatArray
    ld_scores: FloatArray
    weight_scores: FloatArray
    variance_models: tuple[_VarianceModel, ...]
    m: float
    mean_n: float

    @classmethod
    def from_reference(
        cls,
        reference: ReferenceScores,
        y: FloatArray,
        n: FloatArray,
        variance_models: tuple[_VarianceModel, ...] = (),
    ) -> Self:
        return cls(
            y=y,
            x=n * reference.ld_scores / n.mean(),
            n=n,
            ld_scores=reference.ld_scores,
            weight_scores=reference.weight_scores,
            variance_models=variance_models,
            m=reference.m,
            mean_n=float(n.mean()),
        )

    def select_variants(self, mask: BoolArray) -> Self:
        """Return the regression on a subset of the variants, with the same `mean_n`."""
        return replace(
            self,
            y=self.y[mask],
            x=self.x[mask],
            n=self.n[mask],
            ld_scores=self.ld_scores[mask],
            weight_scores=self.weight_scores[mask],
            variance_models=tuple(
                _VarianceModel(model.slopes[mask], model.intercept)
                for model in self.variance_models
            ),
        )

    def fit(
        self,
        block_edges: IntArray,
        initial: _Coefficients,
        fixed_intercept: float | None = None,
        reweighting_scores: FloatArray | None = None,
    ) -> LdscFit:
        """Fit by iteratively reweighted least squares, starting from the weights at `initial`.

        After the first iteration, `reweighting_scores` replaces ℓ in the weights.
        """
        coefficients = initial
        ld_scores = self.ld_scores
        for _ in range(_N_REWEIGHTINGS):
            xtx, xty = self.compute_block_sums(block_edges, coefficients, ld_scores)
            if fixed_intercept is None:
                slope, intercept = fit_block_jackknife(xtx, xty)
            else:
                offset = fixed_intercept * xtx[:, 0, 1:]
                (slope,) = fit_block_jackknife(xtx[:, :1, :1], xty[:, :1] - offset)
                intercept = JackknifeEstimate(fixed_intercept, np.full(len(xtx), fixed_intercept))
            estimate = slope * (self.m / self.mean_n)
            coefficients = _Coefficients(estimate.value, intercept.value)
            if reweighting_scores is not None:
                ld_scores = reweighting_scores
        return LdscFit(estimate, intercept)

    def compute_block_sums(
        self, block_edges: IntArray, coefficients: _Coefficients, ld_scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (blocks, 2, 2) X′WX and the (blocks, 2) X′Wy, for X = [x, 1].

        Working on one block at a time keeps the temporary arrays in the CPU cache.
        """
        lower_bound = -1 if self.variance_models else 0
        slope = np.clip(coefficients.estimate, lower_bound, 1) / self.m
        # With the block axis contiguous, NumPy sums over the blocks pairwise, which rounds less.
        xtx = np.empty((2, 2, len(block_edges) - 1)).transpose(2, 0, 1)
        xty = np.empty((len(block_edges) - 1, 2))
        for block, (start, stop) in enumerate(pairwise(block_edges)):
            rows = slice(start, stop)
            x = self.x[rows]
            y = self.y[rows]
            scores = np.maximum(ld_scores[rows], 1)
            variance = np.square(slope * self.n[rows] * scores + coefficients.intercept)
            if self.variance_models:
                first_variance, second_variance = (
                    model.slopes[rows] * scores + model.intercept for model in self.variance_models
                )
                variance += first_variance * second_variance
            weights = 1 / (variance * np.maximum(self.weight_scores[rows], 1))
            weighted_x = weights * x
            cross_term = weights @ x
            xtx[block] = [[weighted_x @ x, cross_term], [cross_term, weights.sum()]]
            xty[block] = [weighted_x @ y, weights @ y]
        return xtx, xty


def _fit_regression(
    regression: _WeightedRegression,
    null_intercept: float,
    step_one_mask: BoolArray | None,
    options: LdscOptions,
) -> LdscFit:
    """Fit with a fixed or a free intercept, or with one estimated from `step_one_mask` alone."""
    excess = regression.y.mean() - null_intercept
    moment_estimate = regression.m * excess / (regression.mean_n * regression.x.mean())
    initial = _Coefficients(moment_estimate, null_intercept)
    block_edges = compute_block_edges(len(regression.y), N_BLOCKS)
    if options.no_intercept:
        return regression.fit(block_edges, initial, fixed_intercept=null_intercept)
    if step_one_mask is None:
        return regression.fit(block_edges, initial)

    step_one_rows = np.flatnonzero(step_one_mask)
    if len(step_one_rows) < N_BLOCKS:
        raise InputError(
            f"Only {len(step_one_rows)} variants have χ² below {options.two_step:g}; the minimum "
            f"is {N_BLOCKS}. Increase `two_step`.",
            parameter="two_step",
        )
    step_one = regression.select_variants(step_one_mask)
    step_one_edges = compute_block_edges(len(step_one_rows), N_BLOCKS)
    # LDSC reweights the first step with x in place of ℓ.
    intercept = step_one.fit(step_one_edges, initial, reweighting_scores=step_one.x).intercept
    block_edges[1:-1] = step_one_rows[step_one_edges[1:-1]]
    estimate = regression.fit(block_edges, initial, fixed_intercept=intercept.value).estimate

    # The estimate depends linearly on the intercept, so it inherits the intercept's uncertainty.
    block_xtx, _ = regression.compute_block_sums(block_edges, initial, regression.ld_scores)
    xtx = block_xtx.sum(axis=0)
    sensitivity = xtx[0, 1] / xtx[0, 0] * regression.m / regression.mean_n
    intercept_deviations = intercept.delete_values - intercept.value
    delete_values = estimate.delete_values - sensitivity * intercept_deviations
    return LdscFit(JackknifeEstimate(estimate.value, delete_values), intercept)
