"""Designs on which the latent class model is assessed, beside `mm.simulate.registry`."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from multimorb.data.cohort import Cohort


def build_cohort(onsets, age, sex=None, diseases=None, **fields):
    """Return the cohort with the (n_people, n_diseases) `onsets` that do not exceed `age`."""
    diseases = diseases or [f"D{index:04d}" for index in range(onsets.shape[1])]
    cases = {
        disease: (np.flatnonzero(ages <= age), ages[ages <= age])
        for disease, ages in zip(diseases, onsets.T, strict=True)
    }
    ids = pl.int_range(len(age), eager=True).cast(pl.String)
    covariates = pl.DataFrame({} if sex is None else {"Sex": sex})
    return replace(Cohort.from_cases(ids, age, covariates, cases), **fields)


def simulate_timing_classes(seed, n_people=10_000, n_diseases=20):
    """Return a cohort and its two classes, which have equal risks by 65 but differ in timing."""
    rng = np.random.default_rng(seed)
    is_early = rng.random(n_people) < 0.3
    shapes = np.where(is_early, 1.3, 4.0)[:, None]
    hazards = np.linspace(0.1, 0.4, n_diseases)
    onsets = 65 * (rng.exponential(size=(n_people, n_diseases)) / hazards) ** (1 / shapes)
    return build_cohort(onsets, rng.uniform(50, 80, n_people)), is_early.astype(int)


def simulate_continuum(
    seed, n_people=20_000, n_diseases=30, loadings=(0.3, 1.1), slope_sd=0.0, frailty=None
):
    """Return a cohort with no classes: only a frailty, and trends in year of birth.

    `frailty` has each person's value, and is standard normal by default.
    """
    rng = np.random.default_rng(seed)
    birth = rng.uniform(1937, 1971, n_people)
    frailty = rng.normal(size=n_people) if frailty is None else frailty
    log_hazards = rng.uniform(np.log(0.03), np.log(0.2), n_diseases)
    log_hazards = log_hazards + np.outer(frailty, np.linspace(*loadings, n_diseases))
    log_hazards += np.outer(birth - 1954, slope_sd * (-1) ** np.arange(n_diseases))
    exponentials = rng.exponential(size=log_hazards.shape)
    onsets = 70 * (exponentials / np.exp(log_hazards)) ** (1 / rng.uniform(1, 5, n_diseases))
    return build_cohort(onsets, 2022 - birth, birth_year=np.floor(birth))


def align_classes(p, true_class):
    """Return the (n_classes, n_people) probabilities `p` in the order of the true classes."""
    return p[linear_sum_assignment(-np.eye(len(p))[true_class].T @ p.T)[1]]


def compute_calibration_error(p, true_class):
    """Return the mean absolute difference of probability and frequency, in 10 bins a class."""
    errors = [
        np.abs(np.bincount(np.minimum(10 * row, 9).astype(int), row - (true_class == k))).sum()
        for k, row in enumerate(p)
    ]
    return np.sum(errors) / p.size


def compute_signal(p, true_class):
    """Return the mean squared correlation of each small class with its probability.

    The non-centrality of a variant's test against a probability is proportional to it.
    """
    return np.mean([np.corrcoef(p[k], true_class == k)[0, 1] ** 2 for k in range(1, len(p))])
