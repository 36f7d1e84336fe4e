"""Absolute risks of first diagnoses with death as a competing risk, under a latent class model.

A state is a class and a node of the frailty. Within a state the diseases are independent, and the
hazard of death depends on their number, which rises as a Markov chain. Risks are tabulated at
integer ages by sex, number of diseases and state. A person's risk is the mean over their posterior,
and is interpolated in age.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel, factorial

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import MAX_AGE
from multimorb.data.mortality import MortalityModel

Float32Array = NDArray[np.float32]

#: The relative fall in the rate of new diseases over which survival is differentiated.
_RATE_PERTURBATION = 0.2
_TINY = 1e-300


@dataclass(frozen=True, eq=False, repr=False)
class RiskModel:
    """The hazards from which absolute risks follow.

    Attributes
    ----------
    hazards : ndarray of shape (3, MAX_AGE + 1, n_classes, n_diseases)
        Hazard per year at a frailty of 0, by sex index and age in completed years.
    multipliers : ndarray of shape (n_nodes, n_diseases)
        Hazard ratio at each node of the frailty.
    mortality : MortalityModel or None
        The hazard of death, or None if no one dies.
    """

    hazards: FloatArray
    multipliers: FloatArray
    mortality: MortalityModel | None

    def get_state_hazards(self, sex: int, ages: IntArray) -> FloatArray:
        """Return the (n_states, n_ages, n_diseases) hazards at the integer `ages`."""
        hazards = self.hazards[sex, np.minimum(ages, MAX_AGE)].transpose(1, 0, 2)
        by_node = hazards[:, None] * self.multipliers[:, None]
        return by_node.reshape(-1, *hazards.shape[1:])


@dataclass(frozen=True, eq=False, repr=False)
class _SurvivalTable:
    """Survival of one sex from each integer age, with one element for each number of diseases.

    Attributes
    ----------
    min_age : int
        The first starting age.
    mean : ndarray of shape (n_ages, n_states, n_counts, n_years)
        Mean probability of being alive during each year, or part of a year, of the horizon.
    gain : ndarray of shape (n_ages, n_states, n_counts, n_years)
        The derivative of `mean` with respect to the proportion of all diseases' hazard that is
        removed. It corrects survival for the knowledge that one disease has not yet occurred.
    death_risk : ndarray of shape (n_ages, n_states, n_counts)
        Probability of death within the horizon.
    """

    min_age: int
    mean: FloatArray
    gain: FloatArray
    death_risk: FloatArray

    @classmethod
    def from_model(
        cls, model: RiskModel, sex: int, ages: range, year_fractions: FloatArray
    ) -> Self:
        """Tabulate survival from the starting `ages`, over years of lengths `year_fractions`."""
        if model.mortality is None:
            n_states = model.hazards.shape[2] * len(model.multipliers)
            ones = np.ones((len(ages), n_states, 1, len(year_fractions)))
            return cls(ages.start, ones, 0 * ones, 0 * ones[..., 0])
        all_ages = np.arange(ages.start, ages.stop + len(year_fractions) - 1)
        counts = np.arange(model.mortality.max_count + 1)
        mid_years = all_ages[:, None].astype(np.float64) + 0.5
        death_hazards = model.mortality.compute_hazard(mid_years, sex, counts)
        total_rates, remaining = _compute_acquisition_rates(model, sex, all_ages, counts)
        rates = total_rates[..., None] * remaining
        mean, final = _compute_survival(rates, death_hazards, year_fractions)
        perturbed_rates = (1 - _RATE_PERTURBATION) * rates
        perturbed, _ = _compute_survival(perturbed_rates, death_hazards, year_fractions)
        scale = _RATE_PERTURBATION * np.maximum(remaining[: len(ages), ..., None], 1e-6)
        return cls(ages.start, mean, (perturbed - mean) / scale, 1 - final)


def fill_risks(
    out: Float32Array,
    rows: IntArray,
    model: RiskModel,
    horizon: float,
    *,
    age: FloatArray,
    sex: IntArray,
    counts: IntArray,
    compute_posterior: Callable[[IntArray], Float32Array],
    executor: Executor,
) -> None:
    """Set the columns `rows` of `out` to the risks of each disease, and then of death.

    `out` has shape (n_diseases + 1, n_people). `age`, `sex` and the disease `counts` have one
    element for each person. `compute_posterior` returns the (n_rows, n_classes, n_nodes) posterior
    of any rows. The risk of a disease assumes that the person does not have it.
    """
    year_fractions = np.minimum(horizon - np.arange(np.ceil(horizon)), 1)
    counts = np.minimum(counts, model.mortality.max_count if model.mortality else 0)
    # A last, partial year has the hazards of mid-year, which are later than its own midpoint.
    age = np.maximum(age - year_fractions[-1] * (1 - year_fractions[-1]) / (2 * horizon), 0)
    integer_ages = np.floor(age)

    def fill_age(tabulate: Callable[[int, IntArray], FloatArray], rows: IntArray) -> None:
        integer_age = int(integer_ages[rows[0]])
        distinct_counts = np.unique(counts[rows])
        lower = tabulate(integer_age, distinct_counts)
        has_fraction = (age[rows] > integer_age).any()
        upper = tabulate(integer_age + 1, distinct_counts) if has_fraction else lower
        posterior = compute_posterior(rows).reshape(len(rows), -1)
        for index, count in enumerate(distinct_counts):
            has_count = counts[rows] == count
            group = rows[has_count]
            weights = posterior[has_count].astype(np.float64)
            fractions = (age[group] - integer_age)[:, None]
            values = weights @ lower[:, index]
            values += (fractions * weights) @ (upper[:, index] - lower[:, index])
            out[:, group] = np.clip(values, 0, 1).T

    rows = rows[np.argsort(integer_ages[rows], kind="stable")]
    for sex_index in np.unique(sex[rows]):
        sex_rows = rows[sex[rows] == sex_index]
        ages = range(int(integer_ages[sex_rows[0]]), int(integer_ages[sex_rows[-1]]) + 2)
        survival = _SurvivalTable.from_model(model, sex_index, ages, year_fractions)
        tabulate = partial(_tabulate_risks, model, survival, sex_index, year_fractions)
        groups = np.split(sex_rows, np.flatnonzero(np.diff(integer_ages[sex_rows])) + 1)
        list(executor.map(partial(fill_age, tabulate), groups))


def _tabulate_risks(
    model: RiskModel,
    survival: _SurvivalTable,
    sex: int,
    year_fractions: FloatArray,
    age: int,
    counts: IntArray,
) -> FloatArray:
    """Return the (n_states, n_counts, n_diseases + 1) risks from the integer `age`."""
    hazards = model.get_state_hazards(sex, age + np.arange(len(year_fractions)))
    cumulative = np.cumsum(hazards * year_fractions[:, None], axis=1)
    onset_probabilities = np.diff(-np.expm1(-cumulative), axis=1, prepend=0)
    proportions = cumulative / (cumulative.sum(axis=2, keepdims=True) + _TINY)
    index = age - survival.min_age
    risks = survival.mean[index][:, counts] @ onset_probabilities
    risks += survival.gain[index][:, counts] @ (onset_probabilities * proportions)
    return np.concatenate([risks, survival.death_risk[index][:, counts, None]], axis=2)


def _compute_acquisition_rates(
    model: RiskModel, sex: int, ages: IntArray, counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (n_ages, n_states) hazard of any disease, and the proportion left at `counts`.

    A person with m of D diseases has the proportion (1 - m / D)^(wD), where w is the expected
    proportion that a first disease removes. This is exact if all diseases have the same hazard.
    """
    indices = np.minimum(ages, MAX_AGE)
    hazards = model.hazards[sex, indices]
    cumulative = np.cumsum(model.hazards[sex], axis=0)[indices]
    totals = hazards @ model.multipliers.T
    removed = (hazards * cumulative) @ model.multipliers.T**2
    removed /= totals * (cumulative @ model.multipliers.T) + _TINY
    n_diseases = max(1, int(np.count_nonzero(hazards.any(axis=(0, 1)))))
    exponents = n_diseases * removed.reshape(len(ages), -1, 1)
    return totals.reshape(len(ages), -1), np.maximum(1 - counts / n_diseases, 0) ** exponents


def _compute_survival(
    rates: FloatArray, death_hazards: FloatArray, year_fractions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return mean survival in each year, and survival to the horizon, by backward recursion.

    `rates` of new diseases have shape (n_ages, n_states, n_counts), and `death_hazards` have shape
    (n_ages, n_counts). A year is half a year of deaths, a Poisson number of new diseases, and
    another half year of deaths. The results omit the last `len(year_fractions)` - 1 ages.
    """
    counts = np.arange(rates.shape[-1])
    jumps = np.maximum(counts - counts[:, None], 0)
    transitions = np.triu(rates[..., None] ** jumps / factorial(jumps)) * np.exp(-rates)[..., None]
    transitions[..., -1] += 1 - transitions.sum(axis=-1)  # The highest count is absorbing.
    half_year = np.exp(-death_hazards / 2)[:, None]
    transitions *= half_year[..., None] * half_year[..., None, :]

    n_starts = len(rates) - len(year_fractions) + 1
    survival = np.ones((len(rates) + 1, *rates.shape[1:], 1))
    by_year = [survival[:n_starts]]
    for _ in year_fractions:
        survival = transitions[: len(survival) - 1] @ survival[1:]
        by_year.append(survival[:n_starts])
    curves = np.maximum(np.concatenate(by_year, axis=-1), _TINY)
    log_changes = np.diff(np.log(curves)) * year_fractions
    return curves[..., :-1] * exprel(log_changes), curves[..., -2] * np.exp(log_changes[..., -1])
