"""The latent class model beside StepMix, which clusters by whether each disease was diagnosed."""

import importlib.util
import time

import numpy as np

import multimorb as mm
from benchmarks.accuracy.latent import CLASS_DESIGNS, FIRST_SEED
from benchmarks.timing import print_header, print_row
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from tests.support.latent_designs import align_classes, compute_calibration_error, compute_signal

_N_CLASSES = 4
_STEPMIX_STARTS = 3


def fit_stepmix(cohort):
    from stepmix.stepmix import StepMix

    is_case = ~np.isnan(cohort.table().select(cohort.diseases).to_numpy())
    model = StepMix(
        _N_CLASSES, measurement="binary", n_init=_STEPMIX_STARTS, random_state=1, progress_bar=0
    )
    return model.fit(is_case.astype(float)).predict_proba(is_case.astype(float)).T


def fit_latent_classes(cohort):
    return mm.trajectories.run(cohort, method="latent", k=_N_CLASSES, stability=0).members.p


def report_stepmix(n_seeds=3):
    """Fit the true number of classes with both programs. The figures are means over the seeds."""
    if importlib.util.find_spec("stepmix") is None:
        print("StepMix is not installed: pip install stepmix")
        return
    print_header("Design", "Program", "ARI / best", "Signal / best", "Calibration", "Seconds")
    for design, options in CLASS_DESIGNS.items():
        simulations = [mm.simulate.registry(FIRST_SEED + i, **options) for i in range(n_seeds)]
        for program, fit in (("multimorb", fit_latent_classes), ("StepMix", fit_stepmix)):
            metrics = [_measure_fit(fit, simulation) for simulation in simulations]
            print_row(design, program, *(f"{value:.3f}" for value in np.mean(metrics, axis=0)))


def _measure_fit(fit, simulation):
    true_class = simulation.true_class
    start = time.perf_counter()
    p = fit(simulation.cohort)
    seconds = time.perf_counter() - start
    p = align_classes(p, true_class)
    best = simulation.compute_true_posterior()
    rand_indices = [compute_adjusted_rand_index(q.argmax(axis=0), true_class) for q in (p, best)]
    return (
        rand_indices[0] / rand_indices[1],
        compute_signal(p, true_class) / compute_signal(best, true_class),
        compute_calibration_error(p, true_class),
        seconds,
    )
