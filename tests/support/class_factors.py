"""A latent class model of the simulated registry, and risk factors with known effects."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from multimorb.trajectories.latent.em import build_e_step
from multimorb.trajectories.latent.fitting import refit_latent
from multimorb.trajectories.latent.initialisation import build_initial_model, fit_independence
from multimorb.trajectories.latent.records import OnsetRecords

LOG_ODDS_RATIO = 1.0


def fit_registry_model(cohort, true_class):
    """Return a latent class model from a few EM steps, starting from the true classes' rates."""
    initial = build_initial_model(cohort, cohort.diseases, ["F32"])
    independence = fit_independence(
        build_e_step(OnsetRecords.from_cohort(cohort, initial)), initial
    )
    sizes = np.bincount(true_class)
    case_classes = [true_class[cohort.get_cases(disease)[0]] for disease in cohort.diseases]
    counts = np.array([np.bincount(classes, minlength=len(sizes)) + 1 for classes in case_classes])
    ratios = counts / counts.sum(axis=1, keepdims=True) / (sizes / len(cohort))
    start = replace(
        independence,
        proportions=sizes / len(cohort),
        ratios=independence.ratios * ratios.T[..., None],
        loadings=np.full(len(cohort.diseases), 0.3),
    )
    model = refit_latent(cohort, start, max_iterations=20)
    return replace(model, age_range=(0, 130), entry_range=(0, 130))


def simulate_null_factors(simulation, seed):
    """Return a registry's cohort with more deaths, and factors that do not affect its classes.

    `fatal` adds a risk of death, `calendar` tracks the year of birth, and `rare` has 30 carriers.
    """
    cohort = simulation.cohort
    rng = np.random.default_rng([seed, 1])
    fatal = rng.normal(size=len(cohort))
    death_age = cohort.entry_age + rng.exponential(60 * np.exp(-fatal))
    has_died = cohort.died | (death_age < cohort.age)
    cohort = replace(cohort.truncate(death_age), died=has_died)
    columns = {
        "id": cohort.ids,
        "fatal": fatal,
        "calendar": (cohort.birth_year - 1955) / 10 + rng.normal(0, 0.3, len(cohort)),
        "rare": np.where(rng.permutation(len(cohort)) < 30, "yes", "no"),
    }
    return cohort, pl.DataFrame(columns)


def simulate_causal_factor(true_class, seed):
    """Return a binary factor with an odds ratio of exp(`LOG_ODDS_RATIO`) for class 1 alone."""
    probabilities = expit(LOG_ODDS_RATIO * (true_class == 1) - 1)
    is_exposed = np.random.default_rng([seed, 2]).random(len(true_class)) < probabilities
    return pl.Series("causal", np.where(is_exposed, "yes", "no"))
