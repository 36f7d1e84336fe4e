"""Kernels for the partial likelihood of a Cox model with soft cluster membership.

Sample i contributes a member row of weight p_i and a non-member row of weight 1 - p_i. Shared
arguments, for N samples in ascending order of time, G distinct event times and Q covariates:

covariates : (Q, N)
    Coefficient 0 is that of membership, and coefficients 1 to Q are those of these covariates z.
member_risk : (N,)
    p_i exp(b_0 + b'z_i).
risk : (N,)
    `member_risk` + (1 - p_i) exp(b'z_i).
starts, n_events : (G,)
    Risk set g holds the samples from index `starts[g]`, and the first `n_events[g]` are its events.
first_sets : (N,), or (0,) without delayed entry
    Sample i is in no risk set before `first_sets[i]`.
"""

import math

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.jit import (
    cache_depends_on,
    fastmath_helper,
    kernel,
    nrt_free_helper,
    nrt_free_kernel,
)
from multimorb.numerics._primitives import sum_products, sum_values

#: Number of samples whose covariates stay in the CPU cache.
_BLOCK_SIZE = 1024
#: A range of at most this many samples is faster to sum without vectorisation.
_MAX_SCALAR_LENGTH = 12
#: A running sum is recomputed if subtraction reduces it to this fraction of its maximum.
_MIN_REMAINING_FRACTION = 1e-5


@nrt_free_helper
def _accumulate_risk_sums(
    member_risk: FloatArray,
    risk: FloatArray,
    covariates: FloatArray,
    start: int,
    stop: int,
    sums: FloatArray,
) -> None:
    """Add samples `start` to `stop` to the (Q + 2,) `sums`: S1 of each variable, then S0.

    S0 is the sum of the risks, and S1 is the sum of the risks times a variable.
    """
    if stop - start > _MAX_SCALAR_LENGTH:
        sums[0] += sum_values(member_risk[start:stop])
        sums[-1] += sum_values(risk[start:stop])
        for j in range(len(covariates)):
            sums[j + 1] += sum_products(risk[start:stop], covariates[j, start:stop])
        return
    for i in range(start, stop):
        sums[0] += member_risk[i]
        sums[-1] += risk[i]
        for j in range(len(covariates)):
            sums[j + 1] += risk[i] * covariates[j, i]


@nrt_free_helper
def _accumulate_entries(
    member_risk: FloatArray,
    risk: FloatArray,
    covariates: FloatArray,
    first_sets: IntArray,
    entry_sums: FloatArray,
) -> None:
    """Add each sample's terms of S1 and S0 to row `first_sets[i]` of the (G + 1, Q + 2) sums."""
    n_covariates = len(covariates)
    for i in range(len(first_sets)):
        g = first_sets[i]
        entry_sums[g, 0] += member_risk[i]
        entry_sums[g, n_covariates + 1] += risk[i]
        for j in range(n_covariates):
            entry_sums[g, j + 1] += risk[i] * covariates[j, i]


@nrt_free_helper
def _sum_risk_set(
    member_risk: FloatArray,
    risk: FloatArray,
    covariates: FloatArray,
    first_sets: IntArray,
    start: int,
    set_index: int,
    sums: FloatArray,
) -> None:
    """Set the (Q + 2,) `sums` to S1 and S0 of risk set `set_index`, which begins at `start`."""
    for j in range(len(sums)):
        sums[j] = 0
    for i in range(start, len(risk)):
        if first_sets[i] <= set_index:
            sums[0] += member_risk[i]
            sums[-1] += risk[i]
            for j in range(len(covariates)):
                sums[j + 1] += risk[i] * covariates[j, i]


@nrt_free_kernel
def compute_weighted_risks(
    membership: FloatArray, hazard_ratio: float, member_risk: FloatArray, risk: FloatArray
) -> None:
    """Fill `member_risk` and `risk` in place. On entry, `risk` holds exp(b'z_i)."""
    for i in range(len(membership)):
        member_risk[i] = risk[i] * membership[i] * hazard_ratio
        risk[i] = risk[i] * (1 - membership[i]) + member_risk[i]


@fastmath_helper
def _sum_efron_terms(
    total_risk: float, tied_risk: float, n_tied: int
) -> tuple[float, float, float, float, float]:
    """Sum 1/D, f/D, 1/D², f/D² and f²/D² over f = 0, 1/n_tied, ..., (n_tied - 1)/n_tied.

    D = `total_risk` - f `tied_risk` is Efron's denominator.
    """
    sum_inverse = sum_f = sum_inverse_square = sum_f_square = sum_ff_square = 0.0
    for i in range(n_tied):
        f = i / n_tied
        inverse = 1 / (total_risk - f * tied_risk)
        sum_inverse += inverse
        sum_f += f * inverse
        sum_inverse_square += inverse**2
        sum_f_square += f * inverse**2
        sum_ff_square += (f * inverse) ** 2
    return sum_inverse, sum_f, sum_inverse_square, sum_f_square, sum_ff_square


@kernel
@cache_depends_on(sum_products)
def sweep_risk_sets(
    member_risk: FloatArray,
    risk: FloatArray,
    covariates: FloatArray,
    starts: IntArray,
    n_events: IntArray,
    first_sets: IntArray,
    n_tied_rows: IntArray,
    hazard_steps: FloatArray,
    means: FloatArray,
) -> tuple[float, FloatArray]:
    """Accumulate the risk sets from the last to the first, with Efron's correction for ties.

    Samples are added at their exit, and subtracted at their entry. If that subtraction cancels most
    digits, the risk set is summed directly.

    Parameters
    ----------
    n_tied_rows : (G,)
        Number of rows of positive weight among the events of each risk set.
    hazard_steps : (G, 2)
        Output: increment of the baseline hazard for the samples still at risk, and for the events.
    means : (G, 3, Q + 1)
        Output: the risk-weighted mean S1/S0 of each variable, then its sum over each of the two
        hazard increments.

    Returns
    -------
    log_denominator : float
        Sum of log S0 over the events.
    mean_products : (Q + 1, Q + 1)
        Lower triangle of the sum of (S1/S0)(S1/S0)' over the events.
    """
    n_variables = len(covariates) + 1
    total = np.zeros(n_variables + 1)
    tied = np.zeros(n_variables + 1)
    mean_products = np.zeros((n_variables, n_variables))
    log_denominator = 0.0
    has_entry = len(first_sets) > 0
    entry_sums = np.zeros(((len(starts) + 1) * has_entry, n_variables + 1))
    _accumulate_entries(member_risk, risk, covariates, first_sets, entry_sums)
    max_total = 0.0
    stop = len(risk)
    for g in range(len(starts) - 1, -1, -1):
        start = starts[g]
        n_tied = n_tied_rows[g]
        row_weight = n_events[g] / n_tied_rows[g]
        for j in range(n_variables + 1):
            tied[j] = 0
        _accumulate_risk_sums(member_risk, risk, covariates, start + n_events[g], stop, total)
        _accumulate_risk_sums(member_risk, risk, covariates, start, start + n_events[g], tied)
        for j in range(n_variables + 1):
            total[j] += tied[j]
        stop = start
        if has_entry:
            max_total = max(max_total, total[-1])
            for j in range(n_variables + 1):
                total[j] -= entry_sums[g + 1, j]
            if total[-1] < _MIN_REMAINING_FRACTION * max_total:
                max_total = 0.0
                _sum_risk_set(member_risk, risk, covariates, first_sets, start, g, total)

        # One logarithm serves many denominators, for as long as their product stays in range.
        product = 1.0
        log_product = 0.0
        for i in range(n_tied):
            product *= total[-1] - i / n_tied * tied[-1]
            if i == n_tied - 1 or not 1e-150 < product < 1e150:
                log_product += math.log(product)
                product = 1.0
        log_denominator += row_weight * log_product

        sum_inverse, sum_f, sum_inverse_square, sum_f_square, sum_ff_square = _sum_efron_terms(
            total[-1], tied[-1], n_tied
        )
        hazard_steps[g, 0] = row_weight * sum_inverse
        hazard_steps[g, 1] = row_weight * (sum_inverse - sum_f)
        for j in range(n_variables):
            at_risk_sum = row_weight * (total[j] * sum_inverse_square - tied[j] * sum_f_square)
            tie_correction = row_weight * (total[j] * sum_f_square - tied[j] * sum_ff_square)
            means[g, 0, j] = (total[j] * sum_inverse - tied[j] * sum_f) / n_tied
            means[g, 1, j] = at_risk_sum
            means[g, 2, j] = at_risk_sum - tie_correction
            for k in range(j + 1):
                mean_products[j, k] += at_risk_sum * total[k] - tie_correction * tied[k]
    return log_denominator, mean_products


@kernel
def sum_steps_at_risk(
    steps: FloatArray, starts: IntArray, n_events: IntArray, first_sets: IntArray, sums: FloatArray
) -> None:
    """Fill the (N,) `sums` with the total of the (G, 2) `steps` over each sample's risk sets.

    A sample takes column 1 at its event, and otherwise column 0. The prefix sums carry their
    rounding errors (Knuth's two-sum), so their differences do not suffer from cancellation.
    """
    prefixes = np.empty((len(starts) + 1, 2))
    prefix = 0.0
    error = 0.0
    start = 0
    for g in range(len(starts) + 1):
        prefixes[g, 0] = prefix
        prefixes[g, 1] = error
        # These samples were censored after risk set g - 1, or have their event in risk set g.
        stop = starts[g] + n_events[g] if g < len(starts) else len(sums)
        if len(first_sets):
            for i in range(start, stop):
                first = first_sets[i]
                sums[i] = (prefix - prefixes[first, 0]) + (error - prefixes[first, 1])
        else:
            for i in range(start, stop):
                sums[i] = prefix
        if g == len(starts):
            break
        for i in range(starts[g], stop):
            sums[i] += steps[g, 1]
        start = stop
        previous = prefix
        prefix += steps[g, 0]
        increment = prefix - previous
        error += (previous - (prefix - increment)) + (steps[g, 0] - increment)


@kernel
@cache_depends_on(sum_products)
def compute_moments(
    member_risk: FloatArray,
    risk: FloatArray,
    covariates: FloatArray,
    hazard: FloatArray,
    first_sample: int,
) -> tuple[FloatArray, FloatArray]:
    """Return the (Q + 1,) sum of S1/S0 over the events, and the lower triangle of that of S2/S0.

    They equal sum_i H_i r_i x_i and sum_i H_i r_i x_i x_i', where H_i is the cumulative baseline
    `hazard` of sample i, r_i its risk and x_i its variables. So one pass over the samples from
    `first_sample` gives both.
    """
    n_variables = len(covariates) + 1
    n_samples = len(risk)
    first_moments = np.zeros(n_variables)
    second_moments = np.zeros((n_variables, n_variables))
    buffer = np.empty(_BLOCK_SIZE)
    for start in range(first_sample, n_samples, _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, n_samples)
        weights = buffer[: stop - start]
        block_hazard = hazard[start:stop]
        for j in range(n_variables):
            block_risk = risk[start:stop] if j else member_risk[start:stop]
            for i in range(len(weights)):
                weights[i] = block_risk[i] * block_hazard[i]
            if j:
                values = covariates[j - 1, start:stop]
                for i in range(len(weights)):
                    weights[i] *= values[i]
            first_moments[j] += sum_values(weights)
            for k in range(max(j, 1), n_variables):
                second_moments[k, j] += sum_products(weights, covariates[k - 1, start:stop])
    second_moments[0, 0] = first_moments[0]
    return first_moments, second_moments


@nrt_free_kernel
def subtract_compensators(
    member_risk: FloatArray,
    risk: FloatArray,
    projections: FloatArray,
    member_direction: float,
    hazard: FloatArray,
    residuals: FloatArray,
) -> None:
    """Turn `residuals` from sum_t mean(t) dH(t) into -sum_t (x_i - mean(t)) r_i dH(t), in place.

    The variables x_i are projected on one direction: `member_direction` is its first element, and
    the (N,) `projections` are the products of the other elements with the covariates.
    """
    for i in range(len(risk)):
        projected_risk = member_direction * member_risk[i] + risk[i] * projections[i]
        residuals[i] = risk[i] * residuals[i] - projected_risk * hazard[i]
