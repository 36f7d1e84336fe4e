"""The Cox model without membership: expected events, starting values, and the score test."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import NotApplicableError
from multimorb.numerics._cox import _kernels as kernels
from multimorb.numerics._cox.likelihood import MAX_ITERATIONS, MAX_STEP, PartialLikelihood
from multimorb.numerics._cox.risk_sets import RiskSets
from multimorb.numerics.inference import compute_two_sided_p
from multimorb.numerics.regression import compute_inverse_root

#: Bound on the saddlepoint, which keeps exp(tilt * membership) finite.
_MAX_TILT = 100.0


@dataclass(frozen=True, eq=False)
class CoxNullModel:
    """A Cox model of the covariates alone, which the tests of all clusters share.

    Attributes
    ----------
    risk_sets
        The N samples.
    covariates : (Q, N)
        Centred covariates.
    coefficients : (Q + 1,)
        0 for membership, followed by the estimated effects of the covariates.
    risk : (N,)
        Relative risks.
    expected_events : (N,)
        Each sample's cumulative hazard while at risk. The total is the number of events.
    """

    risk_sets: RiskSets
    covariates: FloatArray
    coefficients: FloatArray
    risk: FloatArray
    expected_events: FloatArray

    @classmethod
    def from_risk_sets(cls, risk_sets: RiskSets, covariates: FloatArray) -> Self:
        """Fit the model, or raise `NotApplicableError`."""
        if not len(risk_sets.event_indices):
            raise NotApplicableError("there is no event")
        likelihood = PartialLikelihood(risk_sets, np.zeros(len(risk_sets.time)), covariates)
        coefficients = likelihood.maximise(np.zeros(len(covariates) + 1)).coefficients
        expected_events = likelihood.risk * likelihood.hazard
        return cls(risk_sets, covariates, coefficients, likelihood.risk, expected_events)

    def compute_initial_coefficients(self, membership: FloatArray) -> FloatArray:
        """Return starting values for the model with `membership`, from the standardised rates."""
        cases = self.risk_sets.event_indices
        counts = np.array([membership[cases].sum(), membership @ self.expected_events])
        observed_odds, expected_odds = (counts + 0.01) / (len(cases) - counts + 0.01)
        log_hr = np.clip(np.log(observed_odds / expected_odds), -MAX_STEP, MAX_STEP)
        return np.append(log_hr, self.coefficients[1:])

    def compute_covariate_score(self, values: FloatArray) -> float:
        """Return the score statistic, on 1 degree of freedom, for a further covariate `values`."""
        covariates = np.vstack([self.covariates, values])
        likelihood = PartialLikelihood(self.risk_sets, np.zeros(len(values)), covariates)
        _, score, information, scale = likelihood.evaluate(np.append(self.coefficients, 0))
        inverse_root, _ = compute_inverse_root(information, scale)
        return float(np.sum((score @ inverse_root) ** 2))

    def compute_score_test_p(self, membership: FloatArray) -> float:
        """Return the two-sided p-value of the score test that `membership` has no effect.

        Under the null hypothesis, each case is drawn from its risk set in proportion to `risk`. A
        saddlepoint approximation gives the tails of the cases' total membership, so the test is
        calibrated with a few cases, where the Wald test is not. The result is NaN if `membership`
        does not vary within the risk sets, apart from the covariates.
        """
        likelihood = PartialLikelihood(self.risk_sets, membership, self.covariates)
        _, _, information, scale = likelihood.evaluate(self.coefficients)
        _, is_estimable = compute_inverse_root(information, scale)
        if not is_estimable[0]:
            return np.nan

        case_membership = membership[self.risk_sets.event_indices]
        if case_membership.min() == 1 or case_membership.max() == 0:
            # No saddlepoint exists. The mid-p value is at most this binomial probability.
            n_cases = len(case_membership)
            expected_fraction = membership @ self.expected_events / n_cases
            return float((1 - abs(case_membership[0] - expected_fraction)) ** n_cases)

        # The efficient score has the covariates regressed out within the risk sets.
        inverse_root, _ = compute_inverse_root(information[1:, 1:], scale[1:])
        slopes = inverse_root @ (inverse_root.T @ information[1:, 0])
        residuals = membership - np.dot(slopes, self.covariates)
        return self._compute_saddlepoint_p((residuals - residuals.mean()) / np.ptp(residuals))

    def _compute_cumulants(self, values: FloatArray, tilt: float) -> tuple[float, float, float]:
        """Return K (up to a constant), K' and K'' at `tilt`, for the cases' total of `values`."""
        sets = self.risk_sets
        risk = self.risk * np.exp(tilt * values)
        n_sets = len(sets.starts)
        means = np.empty((n_sets, 3, 2))
        # With one row for each tied time, Efron's sums reduce to Breslow's.
        log_total, _ = kernels.sweep_risk_sets(
            risk * values,
            risk,
            values[None] ** 2,
            sets.starts,
            sets.n_events,
            sets.first_sets,
            np.ones(n_sets, np.int64),
            np.empty((n_sets, 2)),
            means,
        )
        mean, mean_square = means[:, 0].T
        variance = abs(float(sets.n_events @ (mean_square - mean**2))) + 1e-300
        return log_total, float(sets.n_events @ mean), variance

    def _compute_saddlepoint_p(self, values: FloatArray) -> float:
        """Return the two-sided p-value of the cases' total of `values`, whose range is 1."""
        observed = values[self.risk_sets.event_indices].sum()
        null_log_total, mean, variance = self._compute_cumulants(values, 0.0)
        log_total = null_log_total

        # Solve K'(tilt) = observed for the cumulant generating function K, by safeguarded Newton.
        tilt = 0.0
        lower = -_MAX_TILT
        upper = _MAX_TILT
        for _ in range(MAX_ITERATIONS):
            residual = observed - mean
            if residual > 0:
                lower = tilt
            else:
                upper = tilt
            if residual**2 < 1e-10 * variance or upper - lower < 1e-3:
                break
            max_step = max(MAX_STEP, abs(tilt))
            tilt += np.clip(residual / variance, -max_step, max_step)
            if not lower < tilt < upper:
                tilt = (lower + upper) / 2
            log_total, mean, variance = self._compute_cumulants(values, tilt)

        exponent = max(0.0, tilt * observed - (log_total - null_log_total))
        deviance_root = np.sqrt(2 * exponent)
        wald = abs(tilt) * np.sqrt(variance)
        if deviance_root < 0.05:
            return float(compute_two_sided_p(deviance_root))
        if wald > 0.3 * deviance_root:
            adjusted_root = deviance_root + np.log(wald / deviance_root) / deviance_root
            return float(compute_two_sided_p(adjusted_root))
        # The approximation fails at the boundary of the support, so use the Chernoff bound.
        return float(min(1, 2 * np.exp(-exponent)))
