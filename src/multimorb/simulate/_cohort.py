"""Simulation of health records whose diseases follow a known Bayesian network."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data.cohort import Cohort
from multimorb.data.icd10 import FEMALE_SPECIFIC, MALE_SPECIFIC

_AGE_BOUNDS = np.array([0, 20, 40, 60, 70, 85])
_N_INTERVALS = len(_AGE_BOUNDS) - 1
#: Real ICD-10 codes, so that reports show disease names. Only the names are real.
_COMMON_CODES = (  # noqa: SIM905
    "F32 F33 F41 I10 M54 J45 E78 K21 E66 G43 F43 K58 M79 G47 E03 J30 L30 M19 F10 F17 K29 N39 "
    "E11 I25 H10 J01 J06 K59 M25 M47 D64 G56 H53 I83 J44 K44 K80 L40 M75 N20 F40 F45 G40 I48"
).split()


@dataclass(frozen=True)
class SimulatedCohort:
    """Simulated health records and their true network.

    Attributes
    ----------
    cohort
        The health records.
    edges
        `parent`, `child` and `log_odds` of each edge of the true DAG.
    """

    cohort: Cohort
    edges: pl.DataFrame

    def neighbours(self, *targets: str) -> set[str]:
        """Return the diseases that are a parent or a child of any of `targets`."""
        edges = self.edges.select("parent", "child").rows()
        adjacent = {disease for edge in edges if set(edge) & set(targets) for disease in edge}
        return adjacent - set(targets)


def cohort(
    seed: int = DEFAULT_SEED,
    *,
    n_people: int = 20_000,
    n_diseases: int = 30,
    shared_risk: float = 0.5,
    site: int = 0,
    more_risk: FloatArray | None = None,
) -> SimulatedCohort:
    """Simulate first onsets in people followed from birth to an age between 40 and 85.

    In each age interval, the log odds of a disease's onset depend on sex and income, and increase
    with each parent disease that the person has by the end of the interval. F32 and F33 have the
    most neighbours in the network.

    Parameters
    ----------
    seed
        Random seed. It determines the network and, together with `site`, the people.
    n_people
        Number of people.
    n_diseases
        Number of diseases.
    shared_risk
        Standard deviation, in log odds, of a latent risk that all diseases share.
    site
        Index of the study site. Sites with one seed share the network, but not the people.
    more_risk : array of shape (5, n_people), optional
        Log odds added to every disease, in the intervals that end at 20, 40, 60, 70 and 85.

    Returns
    -------
    SimulatedCohort
        The cohort and the edges of its true network.

    Examples
    --------
    >>> import multimorb as mm
    >>> simulation = mm.simulate.cohort(n_people=1_000, n_diseases=8)
    >>> len(simulation.cohort), "F33" in simulation.neighbours("F32")
    (1000, True)
    """
    check_seed(seed)
    check_range("n_people", n_people, 1, 50_000_000, integer=True)
    check_range("n_diseases", n_diseases, 3, 2_000, integer=True)
    check_range("shared_risk", shared_risk, 0, 5)
    check_range("site", site, 0, 10_000, integer=True)

    model_rng = np.random.default_rng(seed)
    codes = _list_disease_codes(n_diseases)
    topological_order, effects = _simulate_dag(model_rng, n_diseases)
    baseline = _simulate_baseline_log_odds(model_rng, n_diseases)
    loadings = model_rng.normal([0, -0.1, 1], [0.35, 0.1, 0.25], (n_diseases, 3)).astype(np.float32)

    rng = np.random.default_rng([seed, site, 1])
    age = np.round(40 + 45 * rng.beta(3, 1.7, n_people), 2)
    sex = rng.integers(1, 3, n_people)
    income = rng.integers(1, 4, n_people)
    latent_risk = shared_risk * rng.normal(size=n_people)
    predictors = np.array([sex - 1.5, income - 2, latent_risk], np.float32)

    # Lifetime cases of each disease by interval of onset, including onsets after follow-up ends.
    cases_by_interval: dict[int, list[np.ndarray]] = {}
    observed_cases = {}
    for disease in topological_order:
        risk = (loadings[disease, :, None] * predictors).sum(axis=0)
        onset_interval = np.full(n_people, _N_INTERVALS, np.int8)
        for interval in range(_N_INTERVALS):
            for parent in np.flatnonzero(effects[:, disease]):
                risk[cases_by_interval[int(parent)][interval]] += effects[parent, disease]
            total_risk = risk if more_risk is None else risk + more_risk[interval]
            probability = 1 / (1 + np.exp(-total_risk - np.float32(baseline[disease, interval])))
            has_onset = rng.random(n_people, np.float32) < probability
            onset_interval[has_onset & (onset_interval > interval)] = interval
        cases = np.flatnonzero(onset_interval < _N_INTERVALS).astype(np.int32)
        intervals = onset_interval[cases]
        cases_by_interval[disease] = [cases[intervals == index] for index in range(_N_INTERVALS)]
        onsets = rng.integers(100 * _AGE_BOUNDS[intervals], 100 * _AGE_BOUNDS[intervals + 1])
        onset_ages = onsets.clip(1) / 100
        is_observed = onset_ages <= age[cases]
        observed_cases[codes[disease]] = (cases[is_observed], onset_ages[is_observed])

    ids = pl.select(pl.format(f"S{site}-{{}}", pl.int_range(1, n_people + 1))).to_series()
    covariates = pl.DataFrame({"Sex": sex, "Income": income}).cast(pl.String)
    edges = pl.DataFrame(
        [
            (codes[parent], codes[child], effects[parent, child])
            for parent, child in np.argwhere(effects)
        ],
        {"parent": pl.String, "child": pl.String, "log_odds": pl.Float64},
        orient="row",
    )
    return SimulatedCohort(Cohort.from_cases(ids, age, covariates, observed_cases), edges)


def _list_disease_codes(n_diseases: int) -> list[str]:
    """Return ICD-10 codes. None is sex-specific, since both sexes have every simulated disease."""
    candidates = (f"{letter}{i:02}" for i in range(100) for letter in "KMNLJIHGEDCBAPQRSTXYZWF")
    other_codes = [
        code
        for code in candidates
        if code not in _COMMON_CODES
        and not code.startswith(("E8", "E9"))  # Most of these exist only in ICD-9.
        and not (FEMALE_SPECIFIC.fullmatch(code) or MALE_SPECIFIC.fullmatch(code))
    ]
    return [*_COMMON_CODES, *other_codes][:n_diseases]


def _simulate_dag(rng: np.random.Generator, n_diseases: int) -> tuple[IntArray, FloatArray]:
    """Return a topological order, and the log odds ratio of each parent (row) on each child."""
    shape = (n_diseases, n_diseases)
    rank = rng.random(n_diseases)
    rank[:2] = [0.4, 0.5]
    edge_probability = np.full(shape, min(0.25, 3 / n_diseases))
    edge_probability[0, :] = edge_probability[:, 0] = min(0.35, 14 / n_diseases)
    edge_probability[1, :] = edge_probability[:, 1] = min(0.2, 6 / n_diseases)
    is_edge = (rng.random(shape) < edge_probability) & (rank[:, None] < rank)
    effects = np.where(is_edge, rng.uniform(0.3, 1.3, shape), 0)
    effects[0, 1] = 2
    return np.argsort(rank), effects


def _simulate_baseline_log_odds(rng: np.random.Generator, n_diseases: int) -> FloatArray:
    """Return the (diseases, intervals) log odds of onset in a person without risk factors."""
    relative_risks = np.exp(rng.uniform(0, 1, n_diseases) ** (1 + n_diseases / 150) * np.log(25))
    lifetime_risks = np.concatenate([[11, 2], np.sort(relative_risks)[::-1][2:]]) * 0.011
    peak_age = rng.uniform(20, 80, (n_diseases, 1))
    age_sd = rng.uniform(15, 30, (n_diseases, 1))
    peak_age[:2] = 45
    age_sd[:2] = 20
    midpoints = (_AGE_BOUNDS[1:] + _AGE_BOUNDS[:-1]) / 2
    weights = np.diff(_AGE_BOUNDS) * np.exp(-0.5 * ((midpoints - peak_age) / age_sd) ** 2)
    return np.log(lifetime_risks[:, None] * weights / weights.sum(axis=1, keepdims=True))
