"""Accuracy of the trajectory methods. MULTIMORB_DEMO may name the authors' demo cohort."""

import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks.inputs import TARGETS, fit_random_model
from benchmarks.timing import MULTIMORB, measure_process, print_header, print_row
from multimorb.data.age_intervals import AgeIntervals

DEMO_PATH = os.environ.get("MULTIMORB_DEMO")
DEMO_SIZE = 1_000
DEMO_DISEASES = 355


def simulate_cohort(n_people, n_diseases=88, site=0):
    return mm.simulate.cohort(11, n_people=n_people, n_diseases=n_diseases, site=site).cohort


def report_seed_agreement():
    """Run `trajectories relevance` with two seeds, and compare every relevance."""
    print_header(
        "People", "Diseases", "Prior", "Between seeds", "Between runs", "Seconds", "Peak MB"
    )
    both_priors = ["sparse", "uniform"]
    cases = [(500_000, 86, both_priors), (500_000, 356, ["sparse"]), (20_000, 86, both_priors)]
    if DEMO_PATH:
        cases.append((DEMO_SIZE, DEMO_DISEASES, both_priors))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for n_people, n_diseases, priors in cases:
            path = DEMO_PATH
            if n_people != DEMO_SIZE:
                cohort = simulate_cohort(n_people, n_diseases)
                path = mm.write_cohort(cohort, directory / "cohort.csv", force=True)
            for prior in priors:
                print_row(
                    f"{n_people:,}", n_diseases, prior, *compare_seeds(path, prior, directory)
                )


def compare_seeds(path, prior, directory):
    """Return the largest differences between seeds and between chains, the time and the memory."""
    measurements = []
    tables = []
    for seed in 1, 2:
        options = f"--target F32 F33 --prior {prior} --seed {seed} --out out --force".split()
        command = [*MULTIMORB, "trajectories", "relevance", path, *options]
        measurements.append(measure_process(command, directory))
        tables.append(pl.read_csv(directory / "out/relevance.tsv", separator="\t"))
    between_seeds = (tables[0]["relevance"] - tables[1]["relevance"]).abs().max()
    between_chains = max(table["spread"].max() for table in tables)
    seconds, megabytes = np.max(measurements, axis=0)
    return f"{between_seeds:.3f}", f"{between_chains:.3f}", round(seconds), round(megabytes)


def permute_targets(cohort):
    """Permute the target diseases among people who completed the same age intervals."""
    rng = np.random.default_rng(1)
    n_observed = np.searchsorted(AgeIntervals().bounds, cohort.age, side="right")
    source_order = np.lexsort((rng.random(len(cohort)), n_observed))
    target_order = np.lexsort((rng.random(len(cohort)), n_observed))
    permutation = target_order[np.argsort(source_order)]
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases}
    for target in TARGETS:
        people, onsets = cases[target]
        permuted = permutation[people]
        cases[target] = (np.sort(permuted), onsets[np.argsort(permuted)])
    return mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)


def report_null_relevance():
    """Count the diseases relevant to permuted targets, and the neighbours found of real ones."""
    print_header("People", "Prior", "Over 0.5", "Total weight", "True neighbours found")
    for n_people in [DEMO_SIZE, 20_000, 500_000] if DEMO_PATH else [20_000, 500_000]:
        truth = mm.simulate.cohort(11, n_people=n_people, n_diseases=86)
        cohort = mm.read_cohort(DEMO_PATH) if n_people == DEMO_SIZE else truth.cohort
        for prior in "sparse", "uniform":
            options = {"target": TARGETS, "prior": prior, "budget": 20}
            null = mm.trajectories.relevance(permute_targets(cohort), **options).weights.values
            recall = ""
            if n_people != DEMO_SIZE:
                weights = mm.trajectories.relevance(cohort, **options).weights
                relevant = np.array(weights.diseases)[weights.values.max(axis=(1, 2)) > 0.5]
                neighbours = truth.neighbours(*TARGETS)
                recall = f"{len(neighbours & set(relevant))} of {len(neighbours)}"
            print_row(f"{n_people:,}", prior, (null > 0.5).sum(), f"{null.sum():.1f}", recall)


def report_federated_agreement():
    """Run the federated steps at three sites, and compare with clustering the pooled records."""
    trajectories = mm.trajectories

    def pool_relevance(cohorts, **options):
        results = [trajectories.relevance(cohort, budget=6, **options) for cohort in cohorts]
        return trajectories.pool([result.export for result in results])

    print_header("Simulation", "Shared diseases", "k", "Same as pooled", "Pooled, another seed")
    for seed in 1, 2, 3:
        cohorts = [
            mm.simulate.cohort(seed, n_people=n_people, n_diseases=40, site=site).cohort
            for site, n_people in enumerate([270_000, 200_000, 20_000])
        ]
        shared = pool_relevance(cohorts, target=TARGETS).shared
        weights = pool_relevance(cohorts, shared=shared).weights
        summaries = [trajectories.summarise(cohort, weights=weights).export for cohort in cohorts]
        combined = mm.read_cohort(pl.concat(cohort.table() for cohort in cohorts))
        for k in 4, 7:
            model = trajectories.fit(summaries, weights=weights, k=k).model
            federated = trajectories.assign(combined, model=model).members.cluster
            pooled = trajectories.run(combined, weights=weights, k=k, seed=1).members.cluster
            repeated = trajectories.run(combined, weights=weights, k=k, seed=2).members.cluster
            agreement = [f"{np.mean(labels == pooled):.2%}" for labels in (federated, repeated)]
            print_row(seed, len(shared.diseases), k, *agreement)


def compute_hazard_p(cohort, new_cases, model, outcome, paper=False):
    """Return the p-values of `profile`, after adding or replacing the diseases of `new_cases`."""
    cases = {disease: cohort.get_cases(disease) for disease in cohort.diseases} | new_cases
    cohort = mm.Cohort.from_cases(cohort.ids, cohort.age, cohort.covariates, cases)
    result = mm.trajectories.profile(
        cohort, model=model, outcome=outcome, paper=paper, people="all"
    )
    return result.tables()["hazards"]["p"].drop_nulls().to_numpy()


def report_hazard_calibration():
    """Replace I10, which has the largest weight in the score, with noise, and count rejections."""
    model = fit_random_model(simulate_cohort(50_000))
    rng = np.random.default_rng(1)
    print_header("People", "Cases", "Runs", "Default, 5%", "Default, 0.1%", "`--paper`, 5%")
    for n_people, n_cases, n_runs in (
        (1_000, 5, 1000),
        (1_000, 20, 1000),
        (1_000, 90, 1000),
        (1_000, 220, 1000),
        (50_000, 5_000, 300),
    ):
        cohort = simulate_cohort(n_people)
        replicates = {}
        for index in range(n_runs):
            onsets = rng.exponential(cohort.age.sum() / n_cases, n_people).round(2)
            people = np.flatnonzero(onsets < cohort.age)
            replicates[f"null{index}"] = (people, onsets[people])
        # The default tests I10 without its records, so one call can test all replicates.
        no_cases = {"I10": (np.zeros(0, int), np.zeros(0))}
        default_p = compute_hazard_p(cohort, no_cases | replicates, model, list(replicates))
        paper_p = np.concatenate(
            [
                compute_hazard_p(cohort, {"I10": cases}, model, "I10", paper=True)
                for cases in list(replicates.values())[: n_runs // 10]
            ]
        )
        print_row(
            f"{n_people:,}",
            f"{n_cases:,}",
            f"{n_runs:,}",
            f"{np.mean(default_p < 0.05):.1%}",
            f"{np.mean(default_p < 0.001):.2%}",
            f"{np.mean(paper_p < 0.05):.1%}",
        )


def report_risk_factor_calibration():
    """Count rejections for the simulated factors with no effect, with a fifth of values missing."""
    model = fit_random_model(simulate_cohort(50_000, 30))
    null_tests = [("crp", "joint"), ("pressure", "single"), ("height", "joint")]
    print_header("People", "Runs", "Procedure", *(f"`{name}`, {kind}" for name, kind in null_tests))
    for n_people, n_runs in (2_000, 500), (30_000, 150):
        tables = {False: [], True: []}
        for seed in range(n_runs):
            cohort = simulate_cohort(n_people, 30, seed + 1)
            factors = mm.simulate.factors(cohort, seed, missing=0.2)
            for paper in tables:
                result = mm.trajectories.risk_factors(
                    cohort, model=model, factors=factors, paper=paper, people="all", seed=seed
                )
                tables[paper].append(result.tables()["effects"])
        for paper in tables:
            effects = pl.concat(tables[paper])
            p_values = [effects.filter(factor=name, model=kind)["p"] for name, kind in null_tests]
            rates = [f"{(p < 0.05).mean():.1%}" for p in p_values]
            print_row(f"{n_people:,}", n_runs, "`--paper`" if paper else "default", *rates)
