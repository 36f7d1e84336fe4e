"""Least squares for several responses with robust standard errors, and Rubin's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.numerics.regression import compute_inverse_root

#: People per chunk.
_CHUNK_SIZE = 2**12


class CoefficientEstimates(NamedTuple):
    """Coefficients, their variances and degrees of freedom, each of shape (n_terms, n_responses).

    All three are NaN for a term that is not estimable.
    """

    beta: FloatArray
    variance: FloatArray
    df: FloatArray

    def select_responses(self, responses: slice) -> Self:
        """Return the estimates for a range of the responses."""
        return type(self)(*(values[:, responses] for values in self))


@dataclass(frozen=True, eq=False)
class LinearRegression:
    """Responses to be regressed on a design matrix by least squares.

    Attributes
    ----------
    predictors : (n_responses, n_people)
        The responses, which also predict missing factors.
    robust
        Whether the standard errors are robust.
    """

    predictors: FloatArray
    robust: bool

    def select_people(self, mask: BoolArray) -> Self:
        """Return the regression on the people for whom `mask` is true."""
        return replace(self, predictors=self.predictors.compress(mask, axis=1))

    def fit_terms(self, design: FloatArray, n_terms: int) -> CoefficientEstimates:
        """Return the effects of the last `n_terms` columns of `design`, (n_columns, n_people)."""
        return fit_ols_terms(design, self.predictors, n_terms, robust=self.robust)


def fit_ols_terms(
    design: FloatArray, responses: FloatArray, n_terms: int, *, robust: bool
) -> CoefficientEstimates:
    """Fit ordinary least squares, and return the coefficients of the last `n_terms` columns.

    `design` has shape (n_columns, n_people) and `responses` (n_responses, n_people). If `robust`,
    the variance is HC2: sum_i a_i^2 e_i^2 / (1 - h_i), where a_i is person i's influence on the
    coefficient, e_i the residual and h_i the leverage. Its degrees of freedom are
    (sum_i a_i^2)^2 / sum_i a_i^4 - 1, which is small for a term that depends on few people.
    """
    n_columns, n_people = design.shape
    n_responses = len(responses)
    terms = slice(n_columns - n_terms, None)
    inverse_root, is_estimable = compute_inverse_root(design @ design.T)
    inverse_gram = inverse_root @ inverse_root.T
    beta = inverse_gram @ (design @ responses.T)
    residual_df = n_people - inverse_root.shape[1]

    residual_ss = np.zeros(n_responses)
    robust_variance = np.zeros((n_terms, n_responses))
    influence_fourth_moment = np.zeros(n_terms)
    for start in range(0, n_people, _CHUNK_SIZE):
        chunk = design[:, start : start + _CHUNK_SIZE]
        squared_residuals = (responses[:, start : start + _CHUNK_SIZE] - beta.T @ chunk) ** 2
        residual_ss += squared_residuals.sum(axis=1)
        if robust:
            influence = inverse_gram @ chunk
            leverage = np.einsum("ij,ij->j", influence, chunk)
            squared_residuals /= np.maximum(1 - leverage, 1e-12)
            squared_influence = influence[terms] ** 2
            robust_variance += squared_influence @ squared_residuals.T
            influence_fourth_moment += np.einsum("ij,ij->i", squared_influence, squared_influence)

    unscaled_variance = np.diag(inverse_gram)[terms]
    with np.errstate(divide="ignore", invalid="ignore"):
        if robust:
            variance = robust_variance
        else:
            variance = np.outer(unscaled_variance, residual_ss / residual_df)
        term_df = np.fmin(residual_df, unscaled_variance**2 / influence_fourth_moment - 1)
    df = np.repeat(term_df[:, None], n_responses, axis=1)
    is_valid = is_estimable[terms, None] & (df >= 1)
    return CoefficientEstimates(*np.where(is_valid, [beta[terms], variance, df], np.nan))


def pool_imputations(fits: Sequence[CoefficientEstimates]) -> CoefficientEstimates:
    """Pool `fits` by Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""
    n_imputations = len(fits)
    if n_imputations == 1:
        return fits[0]
    beta, variance, df = np.swapaxes(fits, 0, 1)
    between_variance = (1 + 1 / n_imputations) * beta.var(axis=0, ddof=1)
    total_variance = variance.mean(axis=0) + between_variance
    missing_fraction = between_variance / total_variance
    complete_df = df.mean(axis=0)
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - missing_fraction)
    pooled_df = 1 / (missing_fraction**2 / (n_imputations - 1) + 1 / observed_df)
    return CoefficientEstimates(beta.mean(axis=0), total_variance, pooled_df)
