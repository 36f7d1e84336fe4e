"""Regression of latent classes on covariates, with the model's hazards held fixed.

This is the two-step estimator of Bakk and Kuha (2018). For a person with covariates x, class k and
frailty node q have the prior probability

    a[k] b[q],  a[k] ∝ proportions[k] exp(x'beta[k]),  b[q] ∝ node_weights[q] exp(nodes[q] x'gamma),

so x'gamma shifts the mean frailty. The likelihood sums that prior times the likelihood of the
person's records, so uncertain memberships do not attenuate the odds ratios.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.latent_model import FRAILTY_NODES, FRAILTY_WEIGHTS
from multimorb.numerics.regression import compute_inverse_root
from multimorb.trajectories._risk_factors.regressions import CoefficientEstimates

#: The SDs of the normal priors that keep coefficients finite: of a class, and of the frailty.
CLASS_PRIOR_SD = 2.5
FRAILTY_PRIOR_SD = 1.0
_MAX_ITERATIONS = 100
#: Iteration stops when a Newton step is under the square root of this, in standard errors.
_TOLERANCE = 1e-4
#: People per chunk.
_CHUNK_SIZE = 2**10
_NODE_POWERS = FRAILTY_NODES ** np.arange(3)[:, None]


class _Derivatives(NamedTuple):
    """The log posterior at some coefficients, with its gradient and its negative Hessian."""

    log_posterior: float
    gradient: FloatArray
    information: FloatArray
    #: The (n_classes + 1, n_people) derivatives of the log likelihood by the linear predictors.
    residuals: FloatArray


@dataclass(frozen=True, eq=False)
class ClassRegression:
    """The likelihood of each person's records, to be regressed on a design matrix.

    Attributes
    ----------
    likelihood : (n_classes, n_nodes, n_people)
        Likelihood of the records given the class and the frailty, up to a factor for each person.
    proportions : (n_classes,)
        Prior probability of each class.
    predictors : (n_classes, n_people)
        Posterior means that predict missing factors: of all classes but one, and of the frailty.
    initial_coefficients : (n_classes + 1, n_covariates)
        Starting values for the first columns of a design matrix.
    """

    likelihood: NDArray[np.float32]
    proportions: FloatArray
    predictors: FloatArray
    initial_coefficients: FloatArray

    @classmethod
    def from_posterior(
        cls, posterior: NDArray[np.float32], proportions: FloatArray, covariates: FloatArray
    ) -> Self:
        """Divide the (n_people, n_classes, n_nodes) `posterior` by the prior; fit `covariates`."""
        prior = np.outer(proportions, FRAILTY_WEIGHTS).astype(np.float32)
        frailty = posterior.sum(axis=1) @ FRAILTY_NODES
        regression = cls(
            likelihood=np.divide(posterior.transpose(1, 2, 0), prior[..., None], order="C"),
            proportions=proportions,
            predictors=np.vstack([posterior[:, 1:].sum(axis=2).T, frailty]),
            initial_coefficients=np.zeros((len(proportions) + 1, 0)),
        )
        coefficients, _ = regression._find_mode(covariates)
        return replace(regression, initial_coefficients=coefficients)

    def select_people(self, mask: BoolArray) -> Self:
        """Return the regression on the people for whom `mask` is true."""
        return replace(
            self,
            likelihood=self.likelihood.compress(mask, axis=2),
            predictors=self.predictors.compress(mask, axis=1),
        )

    def fit_terms(self, design: FloatArray, n_terms: int) -> CoefficientEstimates:
        """Return the effects of the last `n_terms` columns of the (n_columns, n_people) `design`.

        The responses are the log odds of each class against all others, and then the frailty. A
        variance is the larger of the model-based and the sandwich estimates, because the sandwich
        is too small for a term that depends on few people.
        """
        n_columns, n_people = design.shape
        coefficients, derivatives = self._find_mode(design)
        contrasts = self._build_contrasts()
        term_contrasts = np.kron(contrasts, np.eye(n_columns)[n_columns - n_terms :])
        influence = term_contrasts @ self._invert_information(derivatives.information)
        model_variance = np.einsum("ij,ij->i", influence, term_contrasts)
        robust_variance = np.zeros(len(influence))
        for start in range(0, n_people, _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            scores = derivatives.residuals[:, None, chunk] * design[:, chunk]
            robust_variance += ((influence @ scores.reshape(coefficients.size, -1)) ** 2).sum(1)

        beta = (term_contrasts @ coefficients.ravel()).reshape(-1, n_terms).T
        variance = np.maximum(model_variance, robust_variance).reshape(-1, n_terms).T
        df = np.full(beta.shape, n_people - n_columns)
        _, is_estimable = compute_inverse_root(design @ design.T)
        is_valid = is_estimable[n_columns - n_terms :, None] & (df >= 1)
        return CoefficientEstimates(*np.where(is_valid, [beta, variance, df], np.nan))

    def _build_contrasts(self) -> FloatArray:
        """Compare each class with the others, weighted by their sizes. The frailty is unchanged."""
        other_sizes = self.predictors[:-1].mean(axis=1)
        sizes = np.append(1 - other_sizes.sum(), other_sizes).clip(1e-12)
        weights = sizes * (1 - np.eye(len(sizes)))
        contrasts = np.eye(len(sizes) + 1)
        contrasts[:-1, :-1] -= weights / weights.sum(axis=1, keepdims=True)
        return contrasts

    def _find_mode(self, design: FloatArray) -> tuple[FloatArray, _Derivatives]:
        """Return the (n_classes + 1, n_columns) posterior mode, by damped Newton iterations."""
        n_new_columns = len(design) - self.initial_coefficients.shape[1]
        coefficients = np.pad(self.initial_coefficients, [(0, 0), (0, n_new_columns)])
        current = self._compute_derivatives(design, coefficients)
        step_size = 1.0
        for _ in range(_MAX_ITERATIONS):
            step = self._invert_information(current.information) @ current.gradient
            candidate = coefficients + step_size * step.reshape(coefficients.shape)
            if step @ current.gradient < _TOLERANCE:
                return candidate, current
            trial = self._compute_derivatives(design, candidate)
            if trial.log_posterior >= current.log_posterior:
                coefficients = candidate
                current = trial
                step_size = 1.0
            else:
                step_size /= 4
        return coefficients, current

    @staticmethod
    def _invert_information(information: FloatArray) -> FloatArray:
        """Return a positive definite inverse, because a mixture's likelihood is not concave."""
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        return eigenvectors / np.maximum(abs(eigenvalues), CLASS_PRIOR_SD**-2) @ eigenvectors.T

    def _compute_derivatives(self, design: FloatArray, coefficients: FloatArray) -> _Derivatives:
        n_responses, n_columns = coefficients.shape
        prior_sd = np.append(np.full(n_responses - 1, CLASS_PRIOR_SD), FRAILTY_PRIOR_SD)
        precision = np.repeat(prior_sd**-2, n_columns)
        log_posterior = -precision @ coefficients.ravel() ** 2 / 2
        pairs = np.triu_indices(n_responses)
        pair_blocks = np.zeros((len(pairs[0]) * n_columns, n_columns))
        residuals = np.empty((n_responses, design.shape[1]))
        for start in range(0, design.shape[1], _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            columns = design[:, chunk]
            linear = coefficients @ columns
            class_prior = softmax(np.log(self.proportions)[:, None] + linear[:-1], axis=0)
            node_logits = np.log(FRAILTY_WEIGHTS)[:, None] + np.outer(FRAILTY_NODES, linear[-1])
            node_prior = softmax(node_logits, axis=0)
            # The sums over the nodes of the prior times 1, z and z^2, and times the likelihood.
            prior_sums = class_prior[:, None] * (_NODE_POWERS @ node_prior)
            sums = class_prior[:, None] * (
                _NODE_POWERS @ (node_prior * self.likelihood[..., chunk])
            )
            marginal = sums[:, 0].sum(axis=0).clip(1e-300)
            log_posterior += np.log(marginal).sum()
            prior_mean, prior_covariance = _compute_moments(prior_sums)
            mean, covariance = _compute_moments(sums / marginal)
            residuals[:, chunk] = mean - prior_mean
            weights = (prior_covariance - covariance)[pairs]
            pair_blocks += (weights[:, None] * columns).reshape(len(pair_blocks), -1) @ columns.T

        blocks = np.empty((n_responses, n_responses, n_columns, n_columns))
        blocks[pairs] = pair_blocks.reshape(-1, n_columns, n_columns)
        blocks[pairs[::-1]] = blocks[pairs]
        information = blocks.swapaxes(1, 2).reshape(coefficients.size, -1) + np.diag(precision)
        gradient = (residuals @ design.T).ravel() - precision * coefficients.ravel()
        return _Derivatives(log_posterior, gradient, information, residuals)


def _compute_moments(sums: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each person's mean and upper covariance of the class indicators and the frailty z.

    `sums` has the (n_classes, 3, n_people) expectations of each indicator times 1, z and z^2.
    """
    probabilities, frailties, squares = sums.swapaxes(0, 1)
    mean = np.vstack([probabilities, frailties.sum(axis=0)])
    covariance = -mean[:, None] * mean
    classes = np.arange(len(probabilities))
    covariance[classes, classes] += probabilities
    covariance[:-1, -1] += frailties
    covariance[-1, -1] += squares.sum(axis=0)
    return mean, covariance
