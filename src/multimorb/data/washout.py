"""The washout: the years after entry in which a first record may be of an older diagnosis."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray

#: The washout ends when first diagnoses exceed their long-term trend by at most this fraction.
MAX_EXCESS = 0.1
#: The later excess may decay slowly, so it must also sum to at most this many years of diagnoses.
MAX_REMAINING_YEARS = 0.2
_MAX_WASHOUT_YEARS = 15
#: An estimated washout leaves at least this fraction of the late entrants' person-years.
_MIN_RETAINED_FRACTION = 0.25
#: The rates are tabulated for at most this many years, while this fraction of people is followed.
_MAX_YEARS = 25
_MIN_FOLLOWED_FRACTION = 0.05
#: With a shorter follow-up, the rates are tabulated by quarter.
_MIN_ANNUAL_FOLLOW_UP = 5
_ENTRY_BAND_YEARS = 5
#: Prior means and standard deviations of the level, slope and curvature of the log rate.
_TREND_MEANS = np.array([0, 0.03, 0])
_TREND_SDS = np.array([10, 0.06, 0.0005])
#: Equally probable standard deviations of a log rate about the trend, beyond sampling error.
_RATE_SDS = np.array([0.02, 0.07, 0.2])
#: Standard deviation of a log excess about its exponential decay.
_EXCESS_SD = 0.25
_PRIOR_NO_EXCESS = 0.8
#: Ratios of the first period's excess to its exponential, with their prior probabilities.
_FIRST_PERIOD_FACTORS = {0.5: 1 / 6, 1: 1 / 2, 3: 1 / 6, 9: 1 / 6}
#: A period is in the washout if it is in excess with this probability. It is under 0.5, because
#: too short a washout causes bias, while too long a one only costs precision.
_MIN_EXCESS_PROBABILITY = 0.3


class Washout(NamedTuple):
    """The period after a late entry that is excluded from the time at risk.

    Attributes
    ----------
    years : float
        Length of the period.
    is_estimated : bool
        Whether `years` was estimated from the records.
    is_capped : bool
        Whether the excess of first diagnoses outlasts `years`, which is the longest allowed.
    """

    years: float
    is_estimated: bool = False
    is_capped: bool = False


@dataclass(frozen=True, eq=False)
class WashoutFit:
    """Late entrants' first diagnoses by time since entry, and the washout that they imply.

    Attributes
    ----------
    washout
        The estimate.
    edges : (n_periods + 1,)
        Years since entry. Period j is (`edges[j]`, `edges[j + 1]`].
    n_onsets, n_people : (n_periods,)
        Numbers of first diagnoses, and of the people who had them.
    expected : (n_periods,)
        Number of first diagnoses under the long-term trend.
    log_se : (n_periods,)
        Standard error of the log of `n_onsets`, allowing for several diagnoses per person.
    """

    washout: Washout
    edges: FloatArray
    n_onsets: FloatArray
    n_people: FloatArray
    expected: FloatArray
    log_se: FloatArray

    @classmethod
    def from_records(
        cls,
        entry_age: FloatArray,
        exit_age: FloatArray,
        people: NDArray[np.int32],
        onsets: FloatArray,
    ) -> Self:
        """Fit rate = trend x (1 + excess), where the excess decays exponentially after entry.

        `entry_age` and `exit_age` have one element for each person, and `people` (row indices) and
        `onsets` one for each first diagnosis. A diagnosis dated at or before entry is prevalent
        under any washout, and is ignored.
        """
        durations = _compute_durations(entry_age, exit_age)
        delays = onsets - entry_age[people]
        is_followed = (delays > 0) & (delays <= durations[people])
        if not is_followed.any():
            return cls(Washout(0.0, is_estimated=True), np.zeros(1), *np.zeros((4, 0)))
        edges = _select_edges(durations[durations > 0], onsets[is_followed])
        n_periods = len(edges) - 1
        is_followed &= delays <= edges[-1]
        # The rounding keeps a delay of exactly j periods out of period j, as for integer ages.
        periods = np.ceil((delays[is_followed] / edges[1]).round(9)).clip(1).astype(np.uint8) - 1
        people = people[is_followed]

        bands = (entry_age // _ENTRY_BAND_YEARS).astype(np.intp)
        n_bands = bands.max() + 1
        cases = np.zeros((n_periods, n_bands))
        person_years = np.zeros((n_periods, n_bands))
        n_people = np.zeros(n_periods)
        sums_of_squares = np.zeros(n_periods)
        for period in range(n_periods):
            rows, counts = np.unique(people[periods == period], return_counts=True)
            cases[period] = np.bincount(bands[rows], counts, n_bands)
            years = (durations - edges[period]).clip(0, edges[1])
            person_years[period] = np.bincount(bands, years, n_bands)
            n_people[period] = len(rows)
            sums_of_squares[period] = counts @ counts

        n_onsets = cases.sum(axis=1)
        offsets = _standardise_person_years(cases, person_years)
        log_se = np.sqrt(sums_of_squares + 0.5) / (n_onsets + 0.5)
        log_rates = np.log((n_onsets + 0.5) / offsets)
        n_excess_periods, log_trend = _fit_excess(edges, log_rates, log_se)
        max_years = _find_max_washout(durations, edges)
        years_in_excess = float(edges[n_excess_periods])
        washout = Washout(min(years_in_excess, max_years), True, years_in_excess > max_years)
        return cls(washout, edges, n_onsets, n_people, offsets * np.exp(log_trend), log_se)


def format_washout_warnings(
    washout: Washout, entry_age: FloatArray, exit_age: FloatArray
) -> list[str]:
    """Return a warning if `washout` is too short for the records, or too long for the follow-up."""
    if washout.is_capped:
        return [
            "First diagnoses are still in excess at the end of the longest washout that the "
            "follow-up allows, so some incident cases are prevalent and risks may be overstated. "
            "Check the sensitivity of the results to `washout`."
        ]
    durations = _compute_durations(entry_age, exit_age)
    if not _has_sufficient_follow_up(durations, washout.years):
        return [
            "The washout removes over three quarters of the follow-up after a late entry. "
            "Consider a shorter `washout`."
        ]
    return []


def _compute_durations(entry_age: FloatArray, exit_age: FloatArray) -> FloatArray:
    """Return each person's years of follow-up after a late entry, or 0."""
    return np.where((entry_age > 0) & (exit_age > entry_age), exit_age - entry_age, 0)


def _has_sufficient_follow_up(durations: FloatArray, washout_years: float) -> bool:
    retained_years = (durations - washout_years).clip(0).sum()
    return bool(retained_years >= _MIN_RETAINED_FRACTION * durations.sum())


def _select_edges(durations: FloatArray, onsets: FloatArray) -> FloatArray:
    """Return the edges of equal periods since entry: years, or quarters if follow-up is short."""
    horizon = min(np.quantile(durations, 1 - _MIN_FOLLOWED_FRACTION), _MAX_YEARS)
    has_integer_ages = np.mean(onsets % 1 == 0) > 0.5
    width = 1.0 if horizon >= _MIN_ANNUAL_FOLLOW_UP or has_integer_ages else 0.25
    return width * np.arange(max(1, round(horizon / width)) + 1, dtype=np.float64)


def _find_max_washout(durations: FloatArray, edges: FloatArray) -> float:
    """Return the last of `edges` that is an admissible washout."""
    candidates = edges[:-1][edges[:-1] <= _MAX_WASHOUT_YEARS].tolist()
    return float(max(years for years in candidates if _has_sufficient_follow_up(durations, years)))


def _standardise_person_years(cases: FloatArray, person_years: FloatArray) -> FloatArray:
    """Return each period's person-years, weighted by the rate of each band of age at entry.

    The inputs have shape (n_periods, n_bands). Iterative proportional fitting gives the Poisson
    model with one factor for the period and one for the band.
    """
    period_rates = np.ones(len(cases))
    for _ in range(10):
        band_rates = (cases.sum(axis=0) + 1e-3) / (period_rates @ person_years + 1e-3)
        offsets = person_years @ band_rates
        period_rates = (cases.sum(axis=1) + 0.5) / offsets
    return np.asarray(offsets, np.float64)


def _fit_excess(
    edges: FloatArray, log_rates: FloatArray, log_se: FloatArray
) -> tuple[int, FloatArray]:
    """Return the number of periods in excess, and the posterior mean log trend.

    The trend's coefficients are integrated out analytically, and the excess is summed over a grid.
    """
    years = edges[:-1]
    peak = _find_peak(log_rates, log_se)
    excess, prior = _build_excess_grid(years[peak:] - years[peak])
    design = np.vander(years - years.mean(), len(_TREND_MEANS), increasing=True)
    fitted_design = design[peak:]
    residuals = log_rates[peak:] - np.log1p(excess) - fitted_design @ _TREND_MEANS
    variances = log_se[peak:] ** 2 + _compute_irregularity(log_rates[peak:]) ** 2
    variances = variances + (_EXCESS_SD * excess / (1 + np.abs(excess))) ** 2
    weights = 1 / (variances + _RATE_SDS[:, None, None] ** 2)
    precision = np.tensordot(weights, fitted_design[:, :, None] * fitted_design[:, None], 1)
    precision += np.diag(_TREND_SDS**-2)
    scores = (weights * residuals) @ fitted_design
    coefficients = np.linalg.solve(precision, scores[..., None])[..., 0]
    deviance = (
        (weights * residuals**2 - np.log(weights)).sum(axis=-1)
        - (scores * coefficients).sum(axis=-1)
        + np.linalg.slogdet(precision).logabsdet
    )
    posterior = prior * np.exp((deviance.min() - deviance) / 2)
    posterior /= posterior.sum()
    remaining_years = edges[1] * np.cumsum(excess[:, ::-1], axis=1)[:, ::-1]
    exceeds_limit = (excess > MAX_EXCESS) | (remaining_years > MAX_REMAINING_YEARS)
    is_in_excess = posterior.sum(axis=0) @ exceeds_limit > _MIN_EXCESS_PROBABILITY
    n_periods = peak + np.flatnonzero(is_in_excess).max(initial=-1) + 1
    return int(n_periods), design @ (_TREND_MEANS + np.tensordot(posterior, coefficients))


def _compute_irregularity(log_rates: FloatArray) -> FloatArray:
    """Return each log rate's distance from the running median of five, which is 0 if monotone.

    It downweights an atypical calendar year, and the last period, which is often incomplete.
    """
    padded = np.pad(np.pad(log_rates, (0, 2), "reflect"), (2, 0), "edge")
    return np.abs(log_rates - np.median(sliding_window_view(padded, 5), axis=1))


def _find_peak(log_rates: FloatArray, log_se: FloatArray) -> int:
    """Return the period in which the excess starts to decay.

    It is 0, unless a period in the first half has the highest rate and clearly twice the later
    median, as when records begin after the stated entry.
    """
    lower_limits = log_rates - 2 * log_se
    peak = int(lower_limits.argmax())
    is_early = 2 * peak < len(log_rates) - 1
    is_peak = is_early and lower_limits[peak] > np.median(log_rates[peak + 1 :]) + np.log(2)
    return peak if is_peak else 0


def _build_excess_grid(years: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (n_curves, n_periods) candidate excesses, and their prior probabilities.

    The first period of an excess may depart from the exponential: upwards if histories are recorded
    at registration, and downwards if the dates of entry are approximate. The curves without an
    excess include deficits, as among healthy volunteers.
    """
    decay_years = np.geomspace(0.1, np.clip(years[-1] / 3, 0.5, 5), 22)
    decays = np.exp(-years / decay_years[:, None])
    exponentials = np.kron(np.geomspace(0.1, 200, 26)[:, None], decays)
    deficits = np.kron(-np.linspace(0.09, 0.99, 11)[:, None], decays)
    families = [
        (np.zeros((1, len(years))), 0.75 * _PRIOR_NO_EXCESS),
        (deficits, 0.25 * _PRIOR_NO_EXCESS),
    ]
    for factor, probability in _FIRST_PERIOD_FACTORS.items():
        curves = exponentials * np.where(years == 0, factor, 1)
        families.append((curves, probability * (1 - _PRIOR_NO_EXCESS)))
    priors = [np.full(len(curves), probability / len(curves)) for curves, probability in families]
    return np.vstack([curves for curves, _ in families]), np.concatenate(priors)
