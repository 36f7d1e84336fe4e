"""Simulated sites that differ in size, entry, class proportions, baseline rates and diseases."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

import multimorb as mm
from multimorb.data.cohort import Cohort


class SiteDesign(NamedTuple):
    """A site, drawn from `mm.simulate.registry`.

    `retention` is the fraction of each class that lives in the site's area, `capture` the fraction
    of all diagnoses that it records, and `n_unrecorded` the number of diseases with no column.
    """

    n_people: int
    records_from: float | None = 1997.0
    retention: tuple[float, ...] = (1, 1, 1, 1)
    capture: float = 1.0
    n_unrecorded: int = 0
    n_diseases: int = 30
    class_ratio: float = 6.0
    frailty_sd: float = 0.0


def simulate_site(design, seed):
    """Return the site's cohort, and each person's true class."""
    simulation = mm.simulate.registry(
        seed,
        n_people=design.n_people if min(design.retention) == 1 else 3 * design.n_people,
        n_diseases=design.n_diseases,
        records_from=design.records_from,
        class_ratio=design.class_ratio,
        frailty_sd=design.frailty_sd,
    )
    rng = np.random.default_rng(seed)
    true_class = simulation.true_class
    is_retained = rng.random(len(true_class)) < np.take(design.retention, true_class)
    is_retained &= np.cumsum(is_retained) <= design.n_people
    cohort = simulation.cohort.filter(is_retained)
    cases = {}
    for disease in simulation.diseases[:1] + simulation.diseases[1 + design.n_unrecorded :]:
        rows, onsets = cohort.get_cases(disease)
        is_recorded = rng.random(len(rows)) < design.capture
        cases[disease] = (rows[is_recorded], onsets[is_recorded])
    return replace_cases(cohort, cases), true_class[is_retained] * (design.class_ratio != 1)


def replace_cases(cohort, cases):
    """Return the people of `cohort`, with the rows and onsets in `cases` as their diagnoses."""
    records = Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)
    return replace(
        records, birth_year=cohort.birth_year, entry_age=cohort.entry_age, died=cohort.died
    )


def pool_cohorts(cohorts):
    """Return one cohort of all people. A site has no case of a disease that it does not record."""
    offsets = np.cumsum([0, *map(len, cohorts)])
    parts = {}
    for offset, cohort in zip(offsets, cohorts, strict=False):
        for disease in cohort.diseases:
            rows, onsets = cohort.get_cases(disease)
            parts.setdefault(disease, []).append((rows + offset, onsets))
    cases = {
        disease: tuple(map(np.concatenate, zip(*pairs, strict=True)))
        for disease, pairs in parts.items()
    }
    columns = {
        name: np.concatenate([getattr(cohort, name) for cohort in cohorts])
        for name in ("age", "birth_year", "entry_age", "died")
    }
    ids = pl.int_range(offsets[-1], eager=True).cast(pl.String)
    covariates = pl.concat(cohort.covariates for cohort in cohorts)
    return replace(Cohort.from_cases(ids, columns["age"], covariates, cases), **columns)
