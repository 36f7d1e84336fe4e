"""Accuracy of the latent class model. The real cohorts need `MULTIMORB_REFERENCE`."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import multimorb as mm
from benchmarks.accuracy.prediction import REAL_COHORTS
from benchmarks.timing import print_header, print_row
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.fitting import fit_latent
from tests.support.latent_designs import (
    align_classes,
    compute_calibration_error,
    compute_signal,
    simulate_continuum,
)

FIRST_SEED = 1_000_000
CLASS_DESIGNS = {
    "From 1997": {},
    "From birth": {"records_from": None},
    "From 1997, frailty 0.5": {"frailty_sd": 0.5},
}
ENTRY_PATTERNS = {
    "From 1997": {},
    "From birth": {"records_from": None},
    "From 1997, capture 0.3": {"capture": 0.3},
    "From 1997, delay 3 years, capture 0.5": {"contact_delay": 3, "capture": 0.5},
}
METRIC_NAMES = ("ARI / best", "Signal / best", "Calibration", "Under 60", "Followed to 70")


def simulate_frailty_alone(seed, **options):
    return mm.simulate.registry(seed, class_ratio=1, **options).cohort


#: Designs with no classes, each with its number of seeds.
CONTINUUM_DESIGNS = {
    "Frailty 0.7, from 1997": (partial(simulate_frailty_alone, frailty_sd=0.7), 10),
    "Frailty 0.7, from birth": (
        partial(simulate_frailty_alone, frailty_sd=0.7, records_from=None),
        10,
    ),
    "No frailty": (simulate_frailty_alone, 3),
    "Frailty 1.5; 100,000 people, 86 diseases": (
        partial(simulate_frailty_alone, frailty_sd=1.5, n_people=100_000, n_diseases=86),
        1,
    ),
    "Unequal loadings, birth trends; 60,000 people": (
        partial(simulate_continuum, n_people=60_000, slope_sd=0.04),
        2,
    ),
    "Disease network": (lambda seed: mm.simulate.cohort(seed=seed, n_people=20_000).cohort, 4),
}


def compute_metrics(simulation, model):
    """Return the values of `METRIC_NAMES`, and the largest R^2 of a probability on birth year."""
    cohort = simulation.cohort
    true_class = simulation.true_class
    best = simulation.compute_true_posterior()
    p = align_classes(LatentAssigner.from_cohort(cohort, model, threads=1).members.p, true_class)
    rand_indices = [compute_adjusted_rand_index(q.argmax(axis=0), true_class) for q in (p, best)]
    masks = (cohort.age > 0, cohort.age < 60, cohort.age >= 70)
    return (
        rand_indices[0] / rand_indices[1],
        compute_signal(p, true_class) / compute_signal(best, true_class),
        *(compute_calibration_error(p[:, mask], true_class[mask]) for mask in masks),
        np.max(np.corrcoef(p, cohort.birth_year)[-1, :-1] ** 2),
    )


def format_selections(fits):
    counts = Counter((fit.model.k, fit.structure) for fit in fits)
    return "; ".join(f"{k}, {structure}: {n}" for (k, structure), n in sorted(counts.items()))


def report_latent_classes(n_seeds=10, first_seed=FIRST_SEED):
    """Select K on the registry design. A metric is the mean, and in brackets the worst seed's."""
    print_header("Design", "K, structure: seeds", *METRIC_NAMES, "R² on birth year")
    for design, options in CLASS_DESIGNS.items():
        fits = []
        metrics = []
        for seed in range(first_seed, first_seed + n_seeds):
            simulation = mm.simulate.registry(seed, **options)
            fits.append(fit_latent(simulation.cohort, threads=1))
            if fits[-1].model.k == len(simulation.true_ratios):
                metrics.append(compute_metrics(simulation, fits[-1].model))
        worst = [*np.min(metrics, axis=0)[:2], *np.max(metrics, axis=0)[2:]]
        cells = map("{:.3f} ({:.3f})".format, np.mean(metrics, axis=0), worst)
        print_row(design, format_selections(fits), *cells)


def report_latent_continuum(first_seed=FIRST_SEED):
    """Select K where there are no classes."""
    print_header("Design", "K, structure: seeds")
    for design, (simulate, n_seeds) in CONTINUUM_DESIGNS.items():
        seeds = range(first_seed, first_seed + n_seeds)
        print_row(
            design, format_selections(fit_latent(simulate(seed), threads=1) for seed in seeds)
        )


def report_latent_transfer(seed=FIRST_SEED):
    """Apply a model to other people, whose records have another entry pattern."""
    print_header("Fitted", "Applied", *METRIC_NAMES)
    for fitted in list(ENTRY_PATTERNS)[:2]:
        cohort = mm.simulate.registry(seed, **ENTRY_PATTERNS[fitted]).cohort
        model = fit_latent(cohort, k=4, threads=1).model
        for applied, options in ENTRY_PATTERNS.items():
            metrics = compute_metrics(mm.simulate.registry(seed + 1, **options), model)
            print_row(fitted, applied, *(f"{value:.3f}" for value in metrics[:-1]))


def report_latent_real_cohorts():
    """Select K on public data. Gains are held-out nats per person, over independent diseases."""
    print_header("Cohort", "People", "Diseases", "K", "Structure", "Gain of frailty", "Gain at K")
    for name, path in REAL_COHORTS.items():
        fit = fit_latent(mm.read_cohort(Path(os.environ["MULTIMORB_REFERENCE"], path)), threads=1)
        gains = fit.models["gain"]
        print_row(
            name,
            f"{fit.n_people:,}",
            len(fit.model.diseases),
            fit.model.k,
            fit.structure,
            f"{gains[0]:.3f}",
            f"{gains[fit.model.k - 1]:.3f}",
        )
