"""Cox proportional hazards regression on soft cluster membership, with robust standard errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError, NotApplicableError
from multimorb.numerics._cox.likelihood import PartialLikelihood
from multimorb.numerics._cox.risk_sets import RiskSets

#: A log hazard ratio above this in absolute value is diverging (monotone likelihood).
_MAX_LOG_HAZARD_RATIO = 15


@dataclass(frozen=True, eq=False)
class CoxFit:
    """A Cox model of the hazard of a cluster's members relative to its non-members.

    Attributes
    ----------
    log_hr
        Log hazard ratio of membership.
    se
        Robust (sandwich) standard error of `log_hr`, clustered by person. Use this one for tests.
    se_model
        Model-based standard error. With soft membership it is too large, as it treats a person's
        two rows as independent.
    covariates
        Coefficients of the covariates, of shape (Q,).
    log_likelihood
        Log partial likelihood at the estimate.
    """

    log_hr: float
    se: float
    se_model: float
    covariates: FloatArray
    log_likelihood: float


def cox(
    time: ArrayLike,
    event: ArrayLike,
    membership: ArrayLike,
    covariates: ArrayLike | None = None,
    *,
    entry: ArrayLike | None = None,
) -> CoxFit:
    """Fit a Cox model in which each person is a member with weight p and a non-member with 1 − p.

    Ties are handled by Efron's method. After one sort, the cost is linear in the number of people.

    Parameters
    ----------
    time : array of shape (N,)
        Time of the event or of censoring.
    event : array of shape (N,)
        1 for an event, and 0 for censoring.
    membership : array of shape (N,)
        Probability of membership p. With only 0 and 1, this is the ordinary Cox model.
    covariates : array of shape (N, Q), optional
        Covariates to adjust for.
    entry : array of shape (N,), optional
        Time of delayed entry (left truncation): a person is at risk in (`entry`, `time`]. By
        default, everyone is at risk from the start.

    Returns
    -------
    CoxFit
        The log hazard ratio of membership, with its robust standard error.

    References
    ----------
    - Efron B (1977). The efficiency of Cox's likelihood function for censored data. J Am Stat
      Assoc 72:557-565.
    - Lin DY, Wei LJ (1989). The robust inference for the Cox proportional hazards model. J Am Stat
      Assoc 84:1074-1078.

    Examples
    --------
    >>> import numpy as np
    >>> import multimorb as mm
    >>> rng = np.random.default_rng(1)
    >>> membership = rng.integers(0, 2, 20_000)
    >>> time = rng.exponential(1 / 2.0**membership)
    >>> fit = mm.numerics.cox(time, np.ones(20_000), membership)
    >>> print(f"{np.exp(fit.log_hr):.1f}")
    2.0
    """
    try:
        time = np.asarray(time, float)
        event = np.asarray(event, float)
        membership = np.asarray(membership, float)
        entry = None if entry is None else np.asarray(entry, float)
        if covariates is None:
            covariate_rows = np.empty((0, len(membership)))
        else:
            covariate_rows = np.atleast_2d(np.asarray(covariates, float).T)
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments of cox must be arrays of numbers: {error}.") from error
    _check_samples(time, event, membership, covariate_rows)
    if entry is not None:
        _check_entry(entry, time)

    order, risk_sets = RiskSets.from_times(time, event > 0, entry)
    covariate_rows = covariate_rows.take(order, axis=1)
    if len(order):
        covariate_rows -= covariate_rows.mean(axis=1, keepdims=True)
    try:
        return fit_cox(risk_sets, membership[order], covariate_rows)
    except NotApplicableError as error:
        raise InputError(f"The Cox model cannot be fitted: {error}.") from error


def _check_samples(
    time: FloatArray, event: FloatArray, membership: FloatArray, covariates: FloatArray
) -> None:
    if not time.shape == event.shape == membership.shape == covariates.shape[1:]:
        raise InputError(
            "`time`, `event`, `membership` and `covariates` need one row for each person, but have "
            f"shapes {time.shape}, {event.shape}, {membership.shape} and {covariates.T.shape}."
        )
    is_valid = (membership >= 0) & (membership <= 1) & ((event == 0) | (event == 1))
    is_valid &= np.isfinite(time + covariates.sum(axis=0))
    if not is_valid.all():
        raise InputError(
            f"Row {np.argmin(is_valid)} needs finite values, an event of 0 or 1, and a membership "
            "from 0 to 1."
        )


def _check_entry(entry: FloatArray, time: FloatArray) -> None:
    if entry.shape != time.shape:
        raise InputError(f"`entry` must have the shape of `time`, {time.shape}, not {entry.shape}.")
    if not (entry < time).all():
        row = np.argmin(entry < time)
        raise InputError(
            f"`entry` must be less than `time`, but row {row} has {entry[row]:g} and {time[row]:g}."
        )


def fit_cox(
    risk_sets: RiskSets,
    membership: FloatArray,
    covariates: FloatArray,
    initial_coefficients: FloatArray | None = None,
    people: IntArray | None = None,
) -> CoxFit:
    """Fit the model to sorted samples, or raise `NotApplicableError`.

    `membership` is (N,), `covariates` is (Q, N) and centred, and `initial_coefficients` is
    (Q + 1,). If a person has several samples, the (N,) indices `people` cluster the robust error.
    """
    if not len(risk_sets.event_indices):
        raise NotApplicableError("there is no event")
    if np.ptp(membership[risk_sets.starts[0] :]) < 1e-9:
        raise NotApplicableError("everyone at risk has the same membership")
    if initial_coefficients is None:
        initial_coefficients = np.zeros(len(covariates) + 1)
    likelihood = PartialLikelihood(risk_sets, membership, covariates)
    maximum = likelihood.maximise(initial_coefficients)
    log_hr = float(maximum.coefficients[0])
    if abs(log_hr) > _MAX_LOG_HAZARD_RATIO or not maximum.is_estimable:
        raise NotApplicableError("the hazard ratio is zero or infinite")

    influence = likelihood.compute_score_residuals(maximum.covariance[0])
    if people is not None:
        influence = np.bincount(people, influence).astype(float, copy=False)
    robust_se = float(np.sqrt(influence @ influence))
    model_se = float(np.sqrt(maximum.covariance[0, 0]))
    if robust_se < 1e-7 * model_se:
        raise NotApplicableError("membership does not vary apart from the covariates")
    return CoxFit(log_hr, robust_se, model_se, maximum.coefficients[1:], maximum.log_likelihood)
