"""Accuracy of `trajectories predict`. The real cohorts need `MULTIMORB_REFERENCE`."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks.timing import print_header, print_row
from multimorb.trajectories._predict.cross_validation import BASELINES, refit_classes
from multimorb.trajectories.latent.fitting import fit_latent

FIRST_SEED = 1_000_000
HORIZONS = (1, 5, 10, 20)
AGE_CUTS = (60, 70, 80)
DESIGNS = {
    "From 1997": {},
    "From birth, frailty 0.5": {"records_from": None, "frailty_sd": 0.5},
}
REAL_COHORTS = {
    "NHANES": "real-files/nhanes/cohort.csv.gz",
    "Authors' demo": "trajectories/demo_dataset.csv",
}


def report_absolute_risks(n_seeds=4, first_seed=FIRST_SEED):
    """Fit 20,000 people, and compare the risks of 60,000 others with their simulated futures."""
    print_header(
        "Design", "Horizon", "All", "Lowest decile", "Other deciles", "By age", "Death by age"
    )
    for design, options in DESIGNS.items():
        sums = dict.fromkeys(HORIZONS, 0)
        for seed in range(first_seed, first_seed + 2 * n_seeds, 2):
            training = mm.simulate.registry(seed, **options).cohort
            model = fit_latent(training, k=4, threads=1).model
            simulation = mm.simulate.registry(seed + 1, n_people=60_000, **options)
            for horizon in HORIZONS:
                sums[horizon] += sum_risks(simulation, model, horizon)
        for horizon, (predicted, observed) in sums.items():
            deciles, by_age, deaths = np.split(predicted / observed, [10, 11 + len(AGE_CUTS)])
            print_row(
                design,
                horizon,
                f"{predicted[:10].sum() / observed[:10].sum():.3f}",
                f"{deciles[0]:.2f}",
                f"{deciles[1:].min():.2f}–{deciles[1:].max():.2f}",
                *(" ".join(f"{ratio:.2f}" for ratio in ratios) for ratios in (by_age, deaths)),
            )


def sum_risks(simulation, model, horizon):
    """Return predicted and true events: diagnoses by decile and by age, and deaths by age."""
    cohort = simulation.cohort
    result = mm.trajectories.predict(cohort, model=model, horizon=horizon, evaluate=False)
    risks = result.risks.select(simulation.diseases).to_numpy()
    rows, diseases = np.nonzero(~np.isnan(risks))
    risks = risks[rows, diseases]
    onsets = simulation.true_onsets[rows, diseases]
    stop = np.minimum(cohort.age + horizon, simulation.true_death_age)
    is_case = (onsets > cohort.age[rows]) & (onsets <= stop[rows])
    deciles = np.digitize(risks, np.quantile(risks, np.arange(1, 10) / 10))
    age_groups = np.digitize(cohort.age, AGE_CUTS)
    is_alive = ~cohort.died
    death_risks = result.death_risks["death"].to_numpy()
    dies = simulation.true_death_age <= cohort.age + horizon
    return np.array(
        [
            [
                *np.bincount(deciles, diagnoses),
                *np.bincount(age_groups[rows], diagnoses),
                *np.bincount(age_groups[is_alive], deaths[is_alive]),
            ]
            for diagnoses, deaths in ((risks, death_risks), (is_case, dies))
        ]
    )


def report_held_out_prediction(horizon=10):
    """Fit each cohort with the default number of classes, and print the cross-validated AUCs."""
    print_header(
        "Cohort",
        "K",
        "Diseases",
        "Age and sex",
        "Disease count",
        "Model",
        "Gain over the count (95% CI)",
        "Observed / predicted",
    )
    cohorts = {"Registry": mm.simulate.registry(FIRST_SEED).cohort}
    if reference := os.environ.get("MULTIMORB_REFERENCE"):
        cohorts |= {
            name: mm.read_cohort(Path(reference, path)) for name, path in REAL_COHORTS.items()
        }
    for name, cohort in cohorts.items():
        model = fit_latent(cohort, threads=1).model
        result = mm.trajectories.predict(cohort, model=model, horizon=horizon, threads=1)
        row, age_sex, disease_count = result.tables()["accuracy"].to_dicts()
        gain, low, high = (row[f"gain_disease_count{end}"] for end in ("", "_ci_low", "_ci_high"))
        print_row(
            name,
            model.k,
            row["n_diseases"],
            *(f"{predictor['auc']:.3f}" for predictor in (age_sex, disease_count, row)),
            f"{gain:.4f} ({low:.4f} to {high:.4f})",
            f"{row['oe_ratio']:.2f}",
        )


def report_null_gains(n_seeds=40):
    """Count the claims of a gain in AUC when the diseases are independent given age and sex."""
    print_header("Baseline", "Mean gain", "SD", "Mean SE", "Claimed better", "Claimed worse")
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
        cohort = mm.simulate.registry(seed, n_people=2_000, n_diseases=12, class_ratio=1).cohort
        model = replace(refit_classes(cohort, 1, seed=1), checksum=cohort.compute_checksum())
        result = mm.trajectories.predict(cohort, model=model, horizon=10, threads=1)
        rows.append(result.tables()["accuracy"].head(1))
    for baseline in BASELINES:
        gain, low, high = pl.concat(rows).select(f"^gain_{baseline}.*$")
        print_row(
            baseline,
            *(f"{value:.3f}" for value in (gain.mean(), gain.std(), (high - low).mean() / 3.92)),
            *(f"{is_claimed.sum()} of {n_seeds}" for is_claimed in (low > 0, high < 0)),
        )
