"""Linear regression of several traits on each variant, exact among the samples with a call.

By the Frisch-Waugh-Lovell theorem, the effect is β = xᵀy / xᵀx for the variant x and the trait y
after the covariates are projected out of both. The covariates are orthonormalised and projected out
of the traits once. Each variant then needs one matrix product, and a correction for missing calls.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.genetics._gwas.covariates import centre_columns, compute_orthonormal_basis
from multimorb.genetics._gwas.models import FitStatus, VariantFits, classify_untestable
from multimorb.genetics.genotype_blocks import GenotypeBlock, SampleMask, SampleMatrix
from multimorb.numerics.inference import compute_t_neg_log10_p

_MISSING_CALLS_PER_CHUNK = 2**21


class _AdjustedSums(NamedTuple):
    """Sums over each variant's called samples, adjusted for the covariates.

    Attributes
    ----------
    rank : (V,)
        The rank of the covariates, including the intercept.
    explained : (V,)
        The part of the variant's sum of squares that the covariates explain.
    xy, yy : (V, K)
        The residual cross-product of the variant and each trait, and the trait's residual sum of
        squares.
    """

    rank: FloatArray
    explained: FloatArray
    xy: FloatArray
    yy: FloatArray


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A linear model of K quantitative traits with q covariate columns, including the intercept.

    Attributes
    ----------
    samples
        The samples in the model, among the N of a fileset.
    columns : (N, q + K)
        An orthonormal basis of the covariates, starting with the intercept, then the residuals of
        the traits scaled to unit norm. The rows of other samples are zero.
    non_intercept_columns
        `columns[:, 1:]`. The product with the intercept is a dosage sum, which is cheaper.
    gram : (q + K, q + K)
        The Gram matrix of `columns`.
    residual_norms : (K,)
        The norm of each trait's residuals before scaling.
    """

    samples: SampleMask
    columns: FloatArray
    non_intercept_columns: SampleMatrix
    gram: FloatArray
    residual_norms: FloatArray

    @classmethod
    def from_arrays(cls, samples: SampleMask, covariates: FloatArray, traits: FloatArray) -> Self:
        """Build the model from the (n, C) `covariates` and (n, K) `traits` of the n `samples`."""
        basis = compute_orthonormal_basis(centre_columns(covariates))
        residuals = centre_columns(traits)
        residuals -= basis @ (basis.T @ residuals)
        residual_norms = np.sqrt(np.einsum("nk,nk->k", residuals, residuals))

        n_covariates = 1 + basis.shape[1]
        columns = np.zeros((len(samples.mask), n_covariates + len(residual_norms)))
        rows = slice(None) if samples.mask.all() else samples.indices
        columns[rows, 0] = len(basis) ** -0.5
        columns[rows, 1:n_covariates] = basis
        columns[rows, n_covariates:] = residuals / np.where(residual_norms > 0, residual_norms, 1)
        gram = columns.T @ columns
        return cls(samples, columns, SampleMatrix(columns[:, 1:]), gram, residual_norms)

    @property
    def n_covariates(self) -> int:
        """The number q of covariate columns, including the intercept."""
        return self.columns.shape[1] - len(self.residual_norms)

    def fit(self, block: GenotypeBlock) -> VariantFits:
        """Regress each trait on each variant of `block`, and apply a t-test."""
        n_samples = len(self.samples.indices)
        n_traits = len(self.residual_norms)
        q = self.n_covariates
        sums = block.compute_sums(self.samples)
        products = np.column_stack(
            [sums.total / np.sqrt(n_samples), block.matmul(self.non_intercept_columns)]
        )
        adjusted = _AdjustedSums(
            rank=np.full(len(block), float(q)),
            explained=(products[:, :q] ** 2).sum(axis=1),
            xy=products[:, q:].copy(),
            yy=np.tile(np.diag(self.gram)[q:], (len(block), 1)),
        )
        if (sums.n < n_samples).any():
            self._correct_for_missing_calls(block, n_samples - sums.n, products, adjusted)

        df = sums.n - adjusted.rank - 1
        xx = sums.sum_of_squares - adjusted.explained
        status = np.repeat(classify_untestable(sums, df, xx)[:, None], n_traits, axis=1)
        status[(status == FitStatus.WALD) & (adjusted.yy < 1e-10)] = FitStatus.TRAIT_EXPLAINED
        is_tested = status == FitStatus.WALD
        xx = np.where(is_tested, xx[:, None], np.nan)
        df = np.where(is_tested, df[:, None], np.nan)

        beta = adjusted.xy / xx
        residual_sum_of_squares = np.maximum(adjusted.yy - beta * adjusted.xy, 1e-15 * adjusted.yy)
        se = np.sqrt(residual_sum_of_squares / (df * xx))
        return VariantFits(
            beta=beta * self.residual_norms,
            se=se * self.residual_norms,
            neg_log10_p=compute_t_neg_log10_p(beta / se, df),
            status=status,
            sums=sums,
        )

    def _correct_for_missing_calls(
        self,
        block: GenotypeBlock,
        missing_counts: IntArray,
        products: FloatArray,
        adjusted: _AdjustedSums,
    ) -> None:
        """Overwrite the rows of `adjusted` for the variants with non-zero `missing_counts`."""
        from multimorb.genetics._gwas import _linear_kernels as kernels  # Numba is slow to import.

        n_columns = len(self.gram)
        tile = np.empty((n_columns, kernels.TILE_SIZE))
        gram_workspace = np.empty((n_columns + 1, n_columns))
        chunk_by_variant = np.cumsum(missing_counts) // _MISSING_CALLS_PER_CHUNK
        _, chunk_starts = np.unique(chunk_by_variant, return_index=True)
        for start, stop in pairwise([*chunk_starts.tolist(), len(block)]):
            rows = slice(start, stop)
            offsets = np.append(0, np.cumsum(missing_counts[rows]))
            chunk = block.select_variants(rows)
            kernels.adjust_complete_cases(
                self.columns,
                self.gram,
                self.n_covariates,
                products[rows],
                offsets,
                chunk.find_missing_samples(self.samples, offsets[-1]),
                tile,
                gram_workspace,
                adjusted.rank[rows],
                adjusted.explained[rows],
                adjusted.xy[rows],
                adjusted.yy[rows],
            )
