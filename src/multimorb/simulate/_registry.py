"""Simulation of a health registry with latent classes, late entry and death."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data.cohort import Cohort

#: Low risk, and early, middle and late onset.
_CLASS_PROPORTIONS = (0.55, 0.15, 0.15, 0.15)
_TARGET_RATIOS = (1.0, 4.0, 3.0, 2.0)
#: Weibull shapes of the early, middle and late diseases.
_BLOCK_SHAPES = (1.0, 2.5, 5.0)
_N_NULL_DISEASES = 5
_MAX_LIFESPAN = 110.0
_RECRUITMENT_YEAR = 1997


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedRegistry:
    """Simulated health records, and the parameters behind them.

    Attributes
    ----------
    cohort
        The records.
    diseases
        The disease codes in the order of the arrays. The first is the target, F32.
    is_null
        Mask of the diseases that depend only on age and sex.
    true_class
        Each person's class, from 0.
    true_ratios
        The (n_classes, n_diseases) hazard ratios against class 0.
    true_onsets
        The (n_people, n_diseases) ages at onset, as if follow-up and life never ended.
    true_death_age
        Each person's age at death, including deaths after follow-up.
    """

    cohort: Cohort
    diseases: tuple[str, ...]
    is_null: BoolArray
    true_class: IntArray
    true_ratios: FloatArray
    true_onsets: FloatArray
    true_death_age: FloatArray
    _scales: FloatArray
    _shapes: FloatArray
    _contact_age: FloatArray
    _capture: float
    _frailty_sd: float

    def compute_true_risk(
        self, disease: str, start: float, stop: float, mask: BoolArray | None = None
    ) -> float:
        """Return the risk of `disease` before death and age `stop`, if free of both at `start`.

        `mask` selects the people, such as those of one class.
        """
        onset = self.true_onsets[:, self.diseases.index(disease)]
        is_at_risk = np.minimum(onset, self.true_death_age) > start
        if mask is not None:
            is_at_risk &= mask
        return float(np.mean((onset < np.minimum(stop, self.true_death_age))[is_at_risk]))

    def compute_true_posterior(self) -> FloatArray:
        """Return the (n_classes, n_people) class probabilities under the true disease hazards."""
        onsets = self.cohort.table(self.diseases).select(self.diseases).to_numpy()
        is_case = ~np.isnan(onsets)
        contact_age = self._contact_age[:, None]
        exit_age = self.cohort.age[:, None]
        is_prevalent = self.true_onsets < contact_age
        hazard_by_contact = self._scales * (contact_age / 70) ** self._shapes
        hazard_by_stop = self._scales * (np.where(is_case, onsets, exit_age) / 70) ** self._shapes
        nodes, weights = np.polynomial.hermite_e.hermegauss(15 if self._frailty_sd else 1)
        log_likelihood = np.zeros((len(nodes), len(_CLASS_PROPORTIONS), len(self.cohort)))
        for node, k in np.ndindex(log_likelihood.shape[:2]):
            ratio = self.true_ratios[k] * np.exp(self._frailty_sd * nodes[node] * ~self.is_null)
            p_prevalent = -np.expm1(-ratio * hazard_by_contact)
            p_free = np.exp(-ratio * hazard_by_stop)
            if_case = np.where(is_prevalent, p_prevalent, ratio * p_free)
            terms = np.where(is_case, if_case, p_free + (1 - self._capture) * p_prevalent)
            log_likelihood[node, k] = np.log(terms + 1e-300).sum(axis=1)
        log_likelihood *= self._contact_age < self.cohort.age
        likelihood = np.exp(log_likelihood - log_likelihood.max(axis=(0, 1)))
        posterior = np.einsum("q,k,qkn->kn", weights, _CLASS_PROPORTIONS, likelihood)
        return posterior / posterior.sum(axis=0)


def registry(
    seed: int = DEFAULT_SEED,
    *,
    n_people: int = 20_000,
    n_diseases: int = 30,
    records_from: float | None = 1997.0,
    records_to: float = 2022.0,
    contact_delay: float = 1.0,
    capture: float = 0.8,
    death_log_ratio: float | None = 0.3,
    class_ratio: float = 6.0,
    frailty_sd: float = 0.0,
) -> SimulatedRegistry:
    """Simulate the records of people born in 1937-1970 and alive in 1997, in four latent classes.

    Diseases have Weibull hazards that depend on sex. Each of three small classes has a raised
    hazard of F32, and of a block of early, middle or late diseases. Five diseases are null.

    Parameters
    ----------
    seed
        Random seed. It determines the people; the hazards are the same for every seed.
    n_people
        Number of people.
    n_diseases
        Number of diseases.
    records_from, records_to
        Calendar years at which the records begin and end. With `records_from=None`, the same people
        have records from birth.
    contact_delay
        Mean of the exponential delay from entry to first contact, in years.
    capture
        Probability that a disease which precedes first contact is recorded, with that date.
    death_log_ratio
        Log hazard ratio of death for each non-null disease so far, up to 8. With None, no one dies.
    class_ratio
        Hazard ratio of each small class for its block of diseases. With 1, there are no classes.
    frailty_sd
        Standard deviation of a log hazard ratio that a person's non-null diseases share.

    Returns
    -------
    SimulatedRegistry
        The cohort, with the true classes, onsets and deaths.

    Examples
    --------
    >>> import multimorb as mm
    >>> simulation = mm.simulate.registry(n_people=1_000, n_diseases=12)
    >>> simulation.cohort.has_late_entry, simulation.true_ratios.shape
    (True, (4, 12))
    """
    check_seed(seed)
    check_range("n_people", n_people, 1, 5_000_000, integer=True)
    check_range("n_diseases", n_diseases, _N_NULL_DISEASES + 4, 100, integer=True)
    check_range("records_to", records_to, _RECRUITMENT_YEAR + 1, 2045)
    if records_from is not None:
        check_range("records_from", records_from, 1900, _RECRUITMENT_YEAR)
    check_range("contact_delay", contact_delay, 0, 20)
    check_range("capture", capture, 0, 1)
    if death_log_ratio is not None:
        check_range("death_log_ratio", death_log_ratio, 0, 2)
    check_range("class_ratio", class_ratio, 1, 100)
    check_range("frailty_sd", frailty_sd, 0, 5)

    model_rng = np.random.default_rng(0)
    index = np.arange(n_diseases)
    is_null = index >= n_diseases - _N_NULL_DISEASES
    block = np.where(is_null | (index == 0), -1, (index - 1) % 3)
    diseases = ("F32", *(f"{'JMIK'[block[d]]}{d:02d}" for d in index[1:]))
    shapes = np.where(block >= 0, np.take(_BLOCK_SHAPES, block), 2.0)
    shapes[0] = 1.5
    hazard_by_70 = np.exp(model_rng.uniform(np.log(0.03), np.log(0.12), n_diseases))
    hazard_by_70[is_null] = 0.15
    hazard_by_70[0] = 0.08
    female_log_ratio = np.append(0.5, model_rng.normal(0, 0.3, n_diseases - 1))
    ratios = np.where(block == np.arange(-1, 3)[:, None], class_ratio, 1.0)
    ratios[0] = 1.0
    ratios[:, 0] = _TARGET_RATIOS if class_ratio != 1 else 1.0

    rng = np.random.default_rng(seed)
    n_born = int(1.3 * n_people) + 100  # Some die before recruitment.
    birth = rng.uniform(1937, 1971, n_born)
    sex = rng.integers(1, 3, n_born)
    true_class = rng.choice(len(ratios), n_born, p=_CLASS_PROPORTIONS)
    scales = hazard_by_70 * np.exp(np.outer(1.5 - sex, female_log_ratio))
    rates = scales * ratios[true_class]
    rates[:, ~is_null] *= np.exp(frailty_sd * rng.normal(size=(n_born, 1)))
    true_onsets = 70 * (rng.exponential(size=rates.shape) / rates) ** (1 / shapes)
    death_age = _compute_death_ages(
        true_onsets[:, ~is_null], death_log_ratio, rng.exponential(size=n_born)
    )
    delay = rng.exponential(contact_delay, n_born)
    is_captured = rng.random(rates.shape) < capture

    rows = np.flatnonzero(birth + death_age > _RECRUITMENT_YEAR)[:n_people]
    birth = birth[rows]
    true_onsets = true_onsets[rows]
    death_age = death_age[rows]
    exit_age = np.minimum(death_age, records_to - birth)
    entry_age = np.maximum((records_from or 0) - birth, 0)
    contact_age = np.where(entry_age > 0, entry_age + delay[rows], 0)
    contact_records = np.where(is_captured[rows], contact_age[:, None], np.nan)
    onsets = np.where(true_onsets < contact_age[:, None], contact_records, true_onsets)

    cases = {}
    for disease, ages in zip(diseases, onsets.T, strict=True):
        case_rows = np.flatnonzero(ages <= exit_age)
        cases[disease] = (case_rows, ages[case_rows])
    ids = "p" + pl.int_range(len(rows), eager=True).cast(pl.String)
    covariates = pl.DataFrame({"Sex": sex[rows]}).cast(pl.String)
    cohort = replace(
        Cohort.from_cases(ids, exit_age, covariates, cases),
        birth_year=np.floor(birth),
        entry_age=entry_age,
        died=death_age <= exit_age,
    )
    return SimulatedRegistry(
        cohort=cohort,
        diseases=diseases,
        is_null=is_null,
        true_class=true_class[rows],
        true_ratios=ratios,
        true_onsets=true_onsets,
        true_death_age=death_age,
        _scales=scales[rows],
        _shapes=shapes,
        _contact_age=contact_age,
        _capture=capture,
        _frailty_sd=frailty_sd,
    )


def _compute_death_ages(
    onsets: FloatArray, log_ratio: float | None, exponentials: FloatArray
) -> FloatArray:
    """Invert the hazard 2e-5 exp(0.09 age + `log_ratio` x min(diseases so far, 8))."""
    n_people = len(onsets)
    if log_ratio is None:
        return np.full(n_people, np.inf)
    slope = 0.09
    first_onsets = np.minimum(np.sort(onsets, axis=1)[:, :8], _MAX_LIFESPAN)
    knots = np.column_stack([np.zeros(n_people), first_onsets, np.full(n_people, _MAX_LIFESPAN)])
    growth = np.exp(slope * knots)
    rates = 2e-5 / slope * np.exp(log_ratio * np.arange(first_onsets.shape[1] + 1))
    hazard = np.column_stack([np.zeros(n_people), np.cumsum(rates * np.diff(growth), axis=1)])
    segment = (hazard[:, 1:-1] < exponentials[:, None]).sum(axis=1)
    cells = (np.arange(n_people), segment)
    return np.log(growth[cells] + (exponentials - hazard[cells]) / rates[segment]) / slope
