"""Health records that begin after birth, under a range of recording processes."""

import numpy as np


def simulate_late_entry(
    seed,
    *,
    n_people=5_000,
    entry_range=(30, 60),
    years=25,
    mean_years=100,
    delay=1.0,
    capture=0.8,
    lag=0.0,
    is_history_dated=False,
    trend=0.0,
    dip=(0, 0),
    entry_error=0.0,
    is_rounded=False,
):
    """Return ages at entry and exit, and each first diagnosis's row and age.

    First contact follows entry by `lag` plus an exponential `delay`, and dates an earlier onset
    with probability `capture`, unless `is_history_dated`. Follow-up is exponential with
    `mean_years`, up to `years`. The log probability of recording has the slope `trend`, and drops
    in the years since entry `dip`.
    """
    rng = np.random.default_rng(seed)
    entry_age = rng.uniform(*entry_range, n_people)
    exit_age = entry_age + np.minimum(years, rng.exponential(mean_years, n_people))
    shapes = np.resize([1, 2.5, 5], 15)
    hazard_by_70 = rng.gamma(2, 0.125, (n_people, 1))
    onsets = 70 * (rng.exponential(size=(n_people, len(shapes))) / hazard_by_70) ** (1 / shapes)
    contact_age = (entry_age + lag + rng.exponential(delay, n_people))[:, None]
    if not is_history_dated:
        contact_records = np.where(rng.random(onsets.shape) < capture, contact_age, np.inf)
        onsets = np.where(onsets < contact_age, contact_records, onsets)
    elapsed = (onsets - entry_age[:, None]).clip(0, years)
    p_recorded = np.exp(trend * elapsed - max(0, trend * years))
    p_recorded[(dip[0] < elapsed) & (elapsed <= dip[1])] *= 0.65
    is_recorded = (rng.random(onsets.shape) < p_recorded) & (onsets <= exit_age[:, None])
    entry_age += rng.uniform(-entry_error, entry_error, n_people)
    convert = np.floor if is_rounded else np.asarray
    rows, _ = np.nonzero(is_recorded)
    return convert(entry_age), convert(exit_age), rows, convert(onsets[is_recorded])


#: Options of `simulate_late_entry`, and the range of adequate washouts in years.
WASHOUT_DESIGNS = {
    "delay of 1 year": ({}, (4, 7)),
    "delay of 3 years": ({"delay": 3}, (9, 15)),
    "100 people": ({"n_people": 100}, (3, 8)),
    "8 years of follow-up": ({"years": 8}, (4, 5)),
    "2 years of follow-up, delay of 0.1": ({"years": 2, "delay": 0.1}, (0.5, 1)),
    "staggered, mean of 4 years": ({"mean_years": 4, "delay": 0.5}, (2, 4)),
    "entry at 40": ({"entry_range": (40, 40)}, (4, 7)),
    "rates rise 5% a year": ({"trend": 0.05}, (4, 7)),
    "rates fall 5% a year": ({"trend": -0.05}, (4, 7)),
    "dip in years 23 and 24": ({"dip": (22, 24)}, (4, 7)),
    "entry from year of birth": ({"entry_error": 0.5}, (4, 7)),
    "integer ages": ({"is_rounded": True}, (4, 7)),
    "records begin 5 years after entry": ({"lag": 5}, (9, 12)),
    "history recorded at entry": ({"delay": 0}, (0, 0)),
    "no history, so a deficit": ({"capture": 0}, (0, 0)),
    "dated history": ({"is_history_dated": True}, (0, 0)),
    "dated history, 100 people": ({"is_history_dated": True, "n_people": 100}, (0, 0)),
    "dated history, rates fall": ({"is_history_dated": True, "trend": -0.05}, (0, 0)),
    "dated history, integer ages": ({"is_history_dated": True, "is_rounded": True}, (0, 0)),
    "dated history, entry at 18": ({"is_history_dated": True, "entry_range": (18, 18)}, (0, 0)),
}
