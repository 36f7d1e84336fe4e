"""The Aalen-Johansen estimator and its variance, in one pass over the samples in time order."""

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray
from multimorb.base.jit import nrt_free_helper, nrt_free_kernel

#: The sums of w, w², w² A and w² B over a set of samples. See `accumulate_incidence`.
_Moments = tuple[float, float, float, float]
#: The sums of w² A², w² A B and w² B² over all samples.
_Products = tuple[float, float, float]
#: Samples' indices in the order of entry, and their ascending times followed by infinity.
TimeOrder = tuple[NDArray[np.int32], FloatArray]


@nrt_free_helper
def _remove_samples(
    order: TimeOrder, position: int, limit: float, state: FloatArray, a: float, b: float
) -> tuple[int, int, _Moments]:
    """Remove the samples of `order` from `position` up to the time `limit`, inclusive.

    Return the next position, the number of samples that were at risk, and their moments.
    """
    samples, times = order
    count = 0
    sum_w = 0.0
    sum_w2 = 0.0
    sum_a = 0.0
    sum_b = 0.0
    while times[position] <= limit:
        sample = samples[position]
        weight = state[sample, 0]
        state[sample, 0] = 0.0
        count += weight > 0
        sum_w += weight
        sum_w2 += weight**2
        sum_a += weight**2 * (a - state[sample, 1])
        sum_b += weight**2 * (b - state[sample, 2])
        position += 1
    return position, count, (sum_w, sum_w2, sum_a, sum_b)


@nrt_free_helper
def _subtract_moments(left: _Moments, right: _Moments) -> _Moments:
    return left[0] - right[0], left[1] - right[1], left[2] - right[2], left[3] - right[3]


@nrt_free_helper
def _shift_products(products: _Products, moments: _Moments, a: float, b: float) -> _Products:
    """Return `products` after adding `a` to A and `b` to B in the samples of `moments`."""
    _, sum_w2, sum_a, sum_b = moments
    return (
        products[0] + a * (2 * sum_a + a * sum_w2),
        products[1] + a * sum_b + b * sum_a + a * b * sum_w2,
        products[2] + b * (2 * sum_b + b * sum_w2),
    )


@nrt_free_kernel
def accumulate_incidence(
    entry_times: FloatArray,
    weights: FloatArray,
    onsets: TimeOrder,
    deaths: TimeOrder,
    censorings: TimeOrder,
    times: FloatArray,
    state: FloatArray,
    output: FloatArray,
) -> None:
    """Write F, its robust and Greenwood variances, the weight at risk and that of the cases.

    F(t) = Σ S(u−) d₁(u) / n(u), for weights n at risk, d₁ of onsets and d of onsets and deaths. The
    derivative of F(t) by a sample's weight w is A − F(t) B, where, summing over u ≤ t,

        B = Σ (dN − Y d / n) / (n − d),    A = Σ S(u−) (dN₁ − Y d₁ / n) / n + F(u) dB.

    Y, N₁ and N are the sample's indicators of being at risk, of onset, and of either event. The
    robust variance is Σ w² (A − F(t) B)². All samples that stay at risk have the same increments,
    so a sample stores only the running totals at its entry.

    `entry_times` (N + 1,) ascends and ends with infinity, and `weights` is (N,). A time in
    `censorings` is the first at which the sample is not at risk. `state` is an (N, 3) workspace,
    and `output` is (5, len(times)).
    """
    n_entered = 0
    next_onset = 0
    next_death = 0
    next_censoring = 0
    n_active = 0
    active = (0.0, 0.0, 0.0, 0.0)
    robust = (0.0, 0.0, 0.0)
    greenwood = (0.0, 0.0, 0.0)
    total_a = 0.0
    total_b = 0.0
    survival = 1.0
    incidence = 0.0
    case_weight = 0.0
    index = 0
    while index < len(times):
        time = min(onsets[1][next_onset], deaths[1][next_death], times[index])
        sum_w, sum_w2, sum_a, sum_b = active
        while entry_times[n_entered] < time:
            weight = weights[n_entered]
            state[n_entered, 0] = weight
            state[n_entered, 1] = total_a
            state[n_entered, 2] = total_b
            n_active += weight > 0
            sum_w += weight
            sum_w2 += weight**2
            n_entered += 1
        next_censoring, n_censored, censored = _remove_samples(
            censorings, next_censoring, time, state, total_a, total_b
        )
        # Onsets come first, so that a diagnosis at the time of death counts as an onset.
        next_onset, n_cases, cases = _remove_samples(
            onsets, next_onset, time, state, total_a, total_b
        )
        next_death, n_dead, dead = _remove_samples(
            deaths, next_death, time, state, total_a, total_b
        )
        n_active -= n_censored + n_cases + n_dead
        active = _subtract_moments((sum_w, sum_w2, sum_a, sum_b), censored)
        active = _subtract_moments(_subtract_moments(active, cases), dead)
        if n_active == 0 or active[0] <= 0:  # Only rounding error remains.
            active = (0.0, 0.0, 0.0, 0.0)
        at_risk = active[0] + cases[0] + dead[0]

        if n_cases + n_dead > 0 and at_risk > 1e-100:
            inverse = 1 / at_risk
            increment = survival * cases[0] * inverse
            incidence += increment
            case_weight += cases[0]
            survivor_b = -(cases[0] + dead[0]) * inverse / active[0] if active[0] > 1e-100 else 0.0
            survivor_a = incidence * survivor_b - increment * inverse
            death_a = (incidence - increment) * inverse
            case_a = death_a + survival * inverse
            for moments, a, b in (
                (active, survivor_a, survivor_b),
                (dead, death_a, inverse),
                (cases, case_a, inverse),
            ):
                robust = _shift_products(robust, moments, a, b)
                # Greenwood's variance has frequency weights, and no covariance between times.
                greenwood = _shift_products(greenwood, (0.0, moments[0], 0.0, 0.0), a, b)
            sum_w, sum_w2, sum_a, sum_b = active
            active = (sum_w, sum_w2, sum_a + survivor_a * sum_w2, sum_b + survivor_b * sum_w2)
            total_a += survivor_a
            total_b += survivor_b
            survival *= sum_w * inverse

        if time == times[index]:
            output[0, index] = incidence
            output[1, index] = robust[0] - incidence * (2 * robust[1] - incidence * robust[2])
            output[2, index] = greenwood[0] - incidence * (
                2 * greenwood[1] - incidence * greenwood[2]
            )
            output[3, index] = at_risk
            output[4, index] = case_weight
            index += 1
