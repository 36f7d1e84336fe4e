"""Logistic regressions of many outcomes, with a shared prior that is fitted by empirical Bayes."""

import numpy as np
from scipy.special import expit, logit

from multimorb.base.arrays import FloatArray

#: The hyperprior of each term counts as this many outcomes.
_HYPERPRIOR_OUTCOMES = 2
_MAX_ITERATIONS = 30
#: The fit has converged when no coefficient changes by this much.
_TOLERANCE = 0.01


def fit_shrunken_logistic(
    design: FloatArray, cases: FloatArray, totals: FloatArray, prior_sd: FloatArray
) -> FloatArray:
    """Return the (n_outcomes, n_terms) posterior modes of binomial regressions on one `design`.

    `design` has shape (n_cells, n_terms) and starts with the intercept. `cases` and `totals` have
    shape (n_outcomes, n_cells), and `prior_sd` is the expected scale of each term. A Newton step
    for each outcome alternates with an EM step for the mean and variance of each term's prior.
    """
    n_terms = len(prior_sd)
    coefficients = np.zeros((len(cases), n_terms))
    coefficients[:, 0] = logit((cases.sum(axis=1) + 0.5) / (totals.sum(axis=1) + 1))
    has_cases = cases.any(axis=1)
    n_outcomes = np.count_nonzero(has_cases) + _HYPERPRIOR_OUTCOMES
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), n_terms**2)
    mean = np.zeros(n_terms)
    mean[0] = np.median(coefficients[:, 0])
    variance = prior_sd**2
    for _ in range(_MAX_ITERATIONS):
        risks = expit(coefficients @ design.T)
        score = (cases - totals * risks) @ design - (coefficients - mean) / variance
        information = ((totals * risks * (1 - risks)) @ products).reshape(-1, n_terms, n_terms)
        covariance = np.linalg.inv(information + np.diag(1 / variance))
        step = np.einsum("oij,oj->oi", covariance, score)
        coefficients += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
        mean[1:] = coefficients[has_cases, 1:].sum(axis=0) / n_outcomes
        squares = (coefficients - mean) ** 2 + covariance.diagonal(axis1=1, axis2=2)
        variance = (
            squares[has_cases].sum(axis=0) + _HYPERPRIOR_OUTCOMES * prior_sd**2
        ) / n_outcomes
        if np.abs(step).max() < _TOLERANCE:
            break
    return coefficients
