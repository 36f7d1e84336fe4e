"""The cost of fitting latent classes across sites, against pooling and against a site alone."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

import multimorb as mm
from benchmarks.timing import print_header, print_row
from multimorb.data.latent_summary import N_ROUNDS
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.fitting import fit_latent
from multimorb.trajectories.latent.likelihood import compute_posterior
from tests.support.class_factors import (
    LOG_ODDS_RATIO,
    fit_registry_model,
    simulate_causal_factor,
    simulate_null_factors,
)
from tests.support.sites import SiteDesign, pool_cohorts, simulate_site

FIRST_SEED = 1_000_000
N_TEST_PEOPLE = 12_000
DESIGNS = {
    "3 equal sites of 4,000": [SiteDesign(4_000)] * 3,
    "3 unlike sites, 12,000 in all": [
        SiteDesign(7_000, retention=(1, 1, 1, 0)),
        SiteDesign(3_500, records_from=None, retention=(0.5, 0.3, 1, 1), capture=0.7),
        SiteDesign(1_500, n_unrecorded=6),
    ],
    "6 sites of 1,000": [SiteDesign(1_000)] * 6,
    "3 sites of 2,000, frailty only": [SiteDesign(2_000, class_ratio=1, frailty_sd=0.7)] * 3,
}


class Accuracy(NamedTuple):
    """A model's number of classes, and its accuracy in new people."""

    k: int
    ari: float
    calibration_error: float
    log_likelihood: float


def fit_rounds(cohorts):
    """Return the common model after each round."""
    models = []
    options = {"method": "latent", "target": "F32"}
    for _ in range(N_ROUNDS):
        results = [mm.trajectories.summarise(cohort, threads=1, **options) for cohort in cohorts]
        models.append(mm.trajectories.fit([result.export for result in results]).model)
        options = {"model": models[-1]}
    return models


def measure_accuracy(model, test_sites):
    """Apply `model` to new people from every site, whose true classes are known."""
    probabilities = []
    log_likelihoods = []
    for cohort, _ in test_sites:
        assigner = LatentAssigner.from_cohort(cohort, model, allow_missing=True, threads=1)
        probabilities.append(assigner.members.p)
        log_likelihoods.append(compute_posterior(assigner.records, assigner.build_tables())[1])
    p = np.hstack(probabilities)
    true_class = np.concatenate([classes for _, classes in test_sites])
    return Accuracy(
        k=model.k,
        ari=compute_adjusted_rand_index(p.argmax(axis=0), true_class),
        calibration_error=compute_calibration_error(p, true_class),
        log_likelihood=np.concatenate(log_likelihoods).mean(),
    )


def compute_calibration_error(p, true_class):
    """Return the mean gap between probability and frequency, over the true classes and ten bins."""
    indicators = np.equal.outer(np.unique(true_class), true_class)
    p = np.pad(p, [(0, max(0, len(indicators) - len(p))), (0, 0)])
    _, matches = linear_sum_assignment(indicators @ p.T, maximize=True)
    gaps = [
        abs(np.bincount((10 * row).astype(int).clip(0, 9), row - is_member)).sum()
        for row, is_member in zip(p[matches], indicators, strict=True)
    ]
    return np.mean(gaps) / len(true_class)


def compare_fits(designs, seed):
    """Return the accuracy of each way to fit the sites in `designs`."""
    scale = N_TEST_PEOPLE / sum(design.n_people for design in designs)
    cohorts = []
    test_sites = []
    for index, design in enumerate(designs):
        cohorts.append(simulate_site(design, seed + index)[0])
        test_design = design._replace(n_people=round(scale * design.n_people))
        test_sites.append(simulate_site(test_design, seed + 50 + index))
    models = {"Largest site alone": fit_latent(cohorts[0], threads=1).model}
    for number, model in enumerate(fit_rounds(cohorts), 1):
        models[f"Round {number}"] = model
    models["Pooled"] = fit_latent(pool_cohorts(cohorts), threads=1).model
    return {name: measure_accuracy(model, test_sites) for name, model in models.items()}


def report_latent_sites(n_seeds=10, designs=DESIGNS, first_seed=FIRST_SEED):
    """Print each fit's K in every seed, and its mean accuracy in new people from all sites."""
    print_header("Design", "Fit", "K", "ARI", "Calibration error", "Log likelihood against pooled")
    for design_name, sites in designs.items():
        replicates = [compare_fits(sites, first_seed + 100 * seed) for seed in range(n_seeds)]
        pooled = np.mean([replicate["Pooled"].log_likelihood for replicate in replicates])
        for name in replicates[0]:
            mean = Accuracy(*np.mean([replicate[name] for replicate in replicates], axis=0))
            print_row(
                design_name,
                name,
                " ".join(str(replicate[name].k) for replicate in replicates),
                f"{mean.ari:.3f}",
                f"{mean.calibration_error:.3f}",
                f"{mean.log_likelihood - pooled:.3f}",
            )


def report_class_risk_factors(n_replicates=150, n_people=4_000):
    """Print the rejection rates of null factors, and the estimate and coverage of a true one."""
    print_header("Frailty SD", "Factor", "Mean log odds ratio", "True value", "95% interval misses")
    for frailty_sd in 0.0, 0.5:
        training = mm.simulate.registry(FIRST_SEED, frailty_sd=frailty_sd)
        model = fit_registry_model(training.cohort, training.true_class)
        tables = []
        for seed in range(FIRST_SEED + 1, FIRST_SEED + 1 + n_replicates):
            simulation = mm.simulate.registry(seed, n_people=n_people, frailty_sd=frailty_sd)
            cohort, table = simulate_null_factors(simulation, seed)
            table = table.with_columns(simulate_causal_factor(simulation.true_class, seed))
            result = mm.trajectories.risk_factors(
                cohort, model=model, factors=mm.read_factors(table), threads=1
            )
            tables.append(result.tables()["effects"].filter(model="joint"))
        is_causal = pl.col("factor") == "causal"
        effects = pl.concat(tables).filter(~is_causal | (pl.col("cluster") == 2))
        effects = effects.with_columns(truth=is_causal * LOG_ODDS_RATIO)
        is_missed = ~pl.col("truth").is_between("ci_low", "ci_high")
        summary = effects.group_by("factor", maintain_order=True).agg(
            pl.mean("beta", "truth"), missed=is_missed.mean()
        )
        for factor, beta, truth, missed in summary.iter_rows():
            print_row(frailty_sd, factor, f"{beta:.2f}", f"{truth:g}", f"{missed:.1%}")
