"""The partial likelihood of a Cox model with soft cluster membership, and its maximisation."""

from typing import NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import NotApplicableError
from multimorb.numerics._cox import _kernels as kernels
from multimorb.numerics._cox.risk_sets import RiskSets
from multimorb.numerics.regression import compute_inverse_root

MAX_ITERATIONS = 60
#: Maximum change of the log hazard ratio in one Newton step.
MAX_STEP = 2.0
#: Convergence threshold on the Newton decrement: the squared step length, in standard errors.
_TOLERANCE = 1e-11


class Maximum(NamedTuple):
    """The maximum of a partial likelihood. `is_estimable` refers to the effect of membership."""

    coefficients: FloatArray
    covariance: FloatArray
    log_likelihood: float
    is_estimable: bool


class PartialLikelihood:
    """Efron's partial likelihood. Coefficient 0 is that of membership, and covariates follow.

    Parameters
    ----------
    risk_sets
        The N samples, with at least one event.
    membership : (N,)
        Weight of each sample's member row. Its non-member row has the complement.
    covariates : (Q, N)
        Centred covariates.

    Attributes
    ----------
    risk, hazard : (N,)
        Each sample's relative risk, and its cumulative baseline hazard while at risk, at the last
        coefficients that were evaluated.
    """

    def __init__(self, risk_sets: RiskSets, membership: FloatArray, covariates: FloatArray) -> None:
        self._risk_sets = risk_sets
        self._membership = membership
        self._covariates = covariates
        self._layout = (risk_sets.starts, risk_sets.n_events, risk_sets.first_sets)
        case_membership = membership[risk_sets.event_indices]
        rows_per_case = (case_membership > 0).astype(np.int64) + (case_membership < 1)
        self._n_tied_rows = np.add.reduceat(rows_per_case, risk_sets.tie_starts)
        case_covariates = covariates.take(risk_sets.event_indices, axis=1)
        self._observed = np.append(case_membership.sum(), case_covariates.sum(axis=1))
        self._hazard_steps = np.empty((len(risk_sets.starts), 2))
        self._means = np.empty((len(risk_sets.starts), 3, len(self._observed)))
        self._member_risk = np.empty(len(membership))
        self.risk = np.empty(len(membership))
        self.hazard = np.empty(len(membership))

    def evaluate(
        self, coefficients: FloatArray
    ) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """Return the log likelihood, the score, the information and the information's scale.

        Only the lower triangle of the information is valid.
        """
        risk_data = (self._member_risk, self.risk, self._covariates)
        with np.errstate(over="ignore", invalid="ignore"):
            np.exp(np.dot(coefficients[1:], self._covariates, out=self.risk), out=self.risk)
            kernels.compute_weighted_risks(
                self._membership, np.exp(coefficients[0]), self._member_risk, self.risk
            )
            log_denominator, mean_products = kernels.sweep_risk_sets(
                *risk_data, *self._layout, self._n_tied_rows, self._hazard_steps, self._means
            )
            kernels.sum_steps_at_risk(self._hazard_steps, *self._layout, self.hazard)
            expected, second_moments = kernels.compute_moments(
                *risk_data, self.hazard, self._risk_sets.starts[0]
            )
            return (
                float(self._observed @ coefficients - log_denominator),
                self._observed - expected,
                second_moments - mean_products,
                np.diag(second_moments),
            )

    def maximise(self, initial_coefficients: FloatArray) -> Maximum:
        """Run Newton's method with step halving."""
        coefficients = initial_coefficients.copy()
        step = initial_coefficients.copy()  # An infeasible start is halved towards zero.
        min_log_likelihood = -np.inf
        for _ in range(MAX_ITERATIONS):
            log_likelihood, score, information, scale = self.evaluate(coefficients)
            is_finite = np.isfinite(log_likelihood) and np.isfinite(information).all()
            if not is_finite or log_likelihood < min_log_likelihood:
                step /= 2
                coefficients -= step
                continue
            inverse_root, is_estimable = compute_inverse_root(information, scale)
            covariance = inverse_root @ inverse_root.T
            step = covariance @ score
            if step @ score < _TOLERANCE:
                return Maximum(coefficients + step, covariance, log_likelihood, is_estimable[0])
            min_log_likelihood = log_likelihood - 1e-11 * abs(log_likelihood)
            step /= max(1, abs(step[0]) / MAX_STEP)
            coefficients += step
        raise NotApplicableError("the fit does not converge")

    def compute_score_residuals(self, direction: FloatArray) -> FloatArray:
        """Return the (N,) score residuals at the last coefficients, projected on `direction`.

        A sample's residual is the sum over its two rows. With a row of the inverse information as
        the (Q + 1,) `direction`, the result is each sample's influence (dfbeta) on a coefficient.
        """
        means = (self._means.reshape(-1, len(direction)) @ direction).reshape(-1, 3)
        projections = np.dot(direction[1:], self._covariates)
        residuals = np.empty(len(self.risk))
        kernels.sum_steps_at_risk(means[:, 1:].copy(), *self._layout, residuals)
        kernels.subtract_compensators(
            self._member_risk, self.risk, projections, direction[0], self.hazard, residuals
        )
        cases = self._risk_sets.event_indices
        event_means = np.repeat(means[:, 0], self._risk_sets.n_events)
        residuals[cases] += (
            direction[0] * self._membership[cases] + projections[cases] - event_means
        )
        return residuals
