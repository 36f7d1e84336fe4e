"""Inference of late entry from a wide table without entry ages, and the risks that follow."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks.timing import print_header, print_row

FIRST_SEED = 1_000_000
N_SEEDS = 10


def simulate_registry(seed, *, has_birth_year=True, n_people=20_000, **design):
    """Return the registry design's wide table without entry and death."""
    cohort = mm.simulate.registry(seed, n_people=n_people, **design).cohort
    return cohort.table().drop("entry_age", "died", *([] if has_birth_year else ["birth_year"]))


def simulate_partial_records(seed, *, capture, start=None):
    """Return records from birth, each retained with the probability `capture(calendar_year)`.

    With `start`, records are instead retained from that age.
    """
    cohort = mm.simulate.registry(seed, records_from=None).cohort
    rng = np.random.default_rng(seed)
    years = cohort.birth_year[cohort.people] + 0.5 + cohort.onsets
    is_retained = (
        rng.random(len(years)) < capture(years) if start is None else cohort.onsets > start
    )
    cohort = replace(
        cohort,
        starts=np.searchsorted(np.flatnonzero(is_retained), cohort.starts),
        people=cohort.people[is_retained],
        onsets=cohort.onsets[is_retained],
    )
    return cohort.table().drop("entry_age", "died")


def simulate_late_life(seed, *, shape, has_birth_year=True, n_people=20_000, survival=np.inf):
    """Return records from birth of eight diseases with Weibull hazards of this `shape`.

    The first disease ends follow-up after an exponential time with the mean `survival`.
    """
    rng = np.random.default_rng(seed)
    birth = rng.uniform(1930, 1965, n_people)
    onsets = 80 * (rng.exponential(size=(n_people, 8)) / 0.2) ** (1 / shape)
    age = np.minimum(2022 - birth, onsets.min(axis=1) + survival * rng.exponential(size=n_people))
    onsets[onsets > age[:, None]] = np.nan
    table = pl.DataFrame(onsets, [f"I{20 + d}" for d in range(8)], nan_to_null=True)
    table = table.with_columns(Age=age, birth_year=birth.astype(int))
    return table if has_birth_year else table.drop("birth_year")


from_birth = partial(simulate_registry, records_from=None)
LATE_DESIGNS = {
    "Registry": simulate_registry,
    "No year of birth": partial(simulate_registry, has_birth_year=False),
    "No prevalent diagnoses": partial(simulate_registry, capture=0, contact_delay=0),
    "Contact after 3 years": partial(simulate_registry, capture=0.5, contact_delay=3),
    "From 1980": partial(simulate_registry, records_from=1980),
    "100 people": partial(simulate_registry, n_people=100),
    "100 people, no year of birth": partial(simulate_registry, n_people=100, has_birth_year=False),
    "30 people": partial(simulate_registry, n_people=30),
    "5% of earlier onsets recorded": partial(
        simulate_partial_records, capture=lambda year: np.where(year < 1997, 0.05, 1)
    ),
    "Coverage rises in 1990-2000": partial(
        simulate_partial_records, capture=lambda year: (year - 1990) / 10
    ),
    "From age 40": partial(simulate_partial_records, capture=None, start=40),
}
COMPLETE_DESIGNS = {
    "Registry from birth": from_birth,
    "From birth, no year of birth": partial(from_birth, has_birth_year=False),
    "From birth, 100 people": partial(from_birth, n_people=100),
    "Half of onsets before 1997 recalled": partial(
        simulate_partial_records, capture=lambda year: np.where(year < 1997, 0.5, 1)
    ),
    "Late life, Weibull shape 5": partial(simulate_late_life, shape=5),
    "Shape 10": partial(simulate_late_life, shape=10),
    "Shape 10, no year of birth": partial(simulate_late_life, shape=10, has_birth_year=False),
    "Shape 10, 300 people": partial(simulate_late_life, shape=10, n_people=300),
    "Fatal in 3 years, no year of birth": partial(
        simulate_late_life, shape=5, survival=3, has_birth_year=False
    ),
}


def report_late_entry_inference(first_seed=FIRST_SEED, n_seeds=N_SEEDS):
    """Print how often late entry is inferred, and the commonest conclusion."""
    print_header("Design", "Late entry", "Inferred", "Commonest conclusion")
    for name, simulate in (LATE_DESIGNS | COMPLETE_DESIGNS).items():
        seeds = range(first_seed, first_seed + n_seeds)
        bases = pl.Series([mm.read_cohort(simulate(seed)).entry_basis for seed in seeds], dtype=str)
        conclusion = bases.drop_nulls().mode().sort().first() or ""
        print_row(
            name,
            "Yes" if name in LATE_DESIGNS else "No",
            f"{bases.count()} of {n_seeds}",
            conclusion.removeprefix("Records were inferred to "),
        )


def compute_risks(cohort, diseases, start, stop):
    """Return the risk of each disease from the age `start` to `stop`, with death competing."""
    incidence = mm.cohort.check(cohort, start_age=start).tables()["incidence"].filter(age=stop)
    risks = dict(incidence["disease", "cumulative_incidence"].iter_rows())
    return np.array([risks[disease] for disease in diseases])


def report_risks_after_inferred_entry(first_seed=FIRST_SEED, n_seeds=5):
    """Print the ratio of estimated to true risks, summed over diseases, by source of entry."""
    periods = ((40, 60), (60, 75))
    print_header("Design", "Entry", "Washout", *(f"Ages {a}-{b}" for a, b in periods))
    designs = {
        "Registry": {},
        "Contact after 3 years": {"capture": 0.5, "contact_delay": 3},
        "No prevalent diagnoses": {"capture": 0, "contact_delay": 0},
    }
    omitted_columns = {
        "Stated": [],
        "From whole years of birth": ["entry_age"],
        "From ages alone": ["entry_age", "birth_year"],
    }
    for name, design in designs.items():
        results = {source: [] for source in omitted_columns}
        for seed in range(first_seed, first_seed + n_seeds):
            simulation = mm.simulate.registry(seed, **design)
            diseases = simulation.diseases
            true_risks = [
                sum(simulation.compute_true_risk(disease, *period) for disease in diseases)
                for period in periods
            ]
            for source, columns in omitted_columns.items():
                cohort = mm.read_cohort(simulation.cohort.table().drop(columns))
                risks = [compute_risks(cohort, diseases, *period).sum() for period in periods]
                results[source].append([cohort.washout.years, *np.divide(risks, true_risks)])
        for source, rows in results.items():
            washout, *ratios = np.mean(rows, axis=0)
            print_row(name, source, f"{washout:.1f}", *(f"{ratio:.3f}" for ratio in ratios))
