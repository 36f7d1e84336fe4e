"""Calibration of `trajectories profile`, and accuracy of its curves, on the registry design."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks.timing import print_header, print_row
from multimorb.numerics.cumulative_incidence import FollowUp
from multimorb.numerics.inference import compute_two_sided_p
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.latent.fitting import fit_latent

FIRST_SEED = 1_000_000
RECORD_STARTS = {"1997": 1997.0, "birth": None}
N_CLASSES = 4


def fit_model(cohort, method, k=N_CLASSES):
    if method == "latent":
        return fit_latent(cohort, targets=["F32"], k=k, threads=1).model
    weights = mm.trajectories.relevance(cohort, target="F32", budget=0.2, threads=1).weights
    return mm.trajectories.run(cohort, weights=weights, k=k, starts=5, threads=1).model


def compute_tables(cohort, model, outcome, **options):
    return mm.trajectories.profile(
        cohort, model=model, outcome=outcome, threads=1, **options
    ).tables()


def get_null_diseases(simulation):
    return np.array(simulation.diseases)[simulation.is_null].tolist()


def add_fatality(cohort, disease, fraction, rng):
    """Let a `fraction` of the cases of `disease` die of it, on average two years after onset."""
    case_rows, onsets = cohort.get_cases(disease)
    is_fatal = rng.random(len(case_rows)) < fraction
    death_age = np.full(len(cohort), np.inf)
    death_age[case_rows[is_fatal]] = onsets[is_fatal] + rng.exponential(2, is_fatal.sum())
    truncated = cohort.truncate(death_age)
    return replace(truncated, died=truncated.died | (death_age < cohort.age))


def compute_naive_death_p(cohort, model):
    """Test death against the clusters from all of follow-up, which only survivors can reach."""
    clusters = build_assigner(cohort, model, allow_missing=False, threads=1).members.cluster
    rows = (clusters > 0) & (cohort.risk_start < cohort.age)
    covariates = np.column_stack([cohort.covariates["Sex"] == "2", cohort.birth_year])[rows]
    p_values = []
    for cluster in np.unique(clusters[rows & cohort.died]):
        arguments = (cohort.age[rows], cohort.died[rows], clusters[rows] == cluster, covariates)
        fit = mm.numerics.cox(*arguments, entry=cohort.risk_start[rows])
        p_values.append(compute_two_sided_p(fit.log_hr / fit.se))
    return p_values


def format_rate(p_values):
    return f"{np.mean(np.array(p_values) < 0.05):.1%} of {len(p_values):,}"


def report_profile_calibration(n_seeds=8):
    """Count the rejections at 5% of null diseases, and of deaths that depend on age alone."""
    columns = ["Null", "Lethal null", "Lethal, final clusters", "Death", "Death, final clusters"]
    print_header("Method", "Records from", *columns, "Power for death")
    for method in "latent", "scores":
        for label, records_from in RECORD_STARTS.items():
            p_values = defaultdict(list)
            for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
                for name, values in iter_p_values(method, records_from, seed):
                    p_values[name].extend(p for p in values if p is not None)
            print_row(method, label, *(format_rate(p_values[name]) for name in [*columns, "Power"]))


def iter_p_values(method, records_from, seed):
    def compute_p(cohort, outcome, **options):
        return compute_tables(cohort, model, outcome, **options)["hazards"]["p"]

    simulation = mm.simulate.registry(seed, records_from=records_from)
    cohort = simulation.cohort
    model = fit_model(cohort, method)
    null_diseases = get_null_diseases(simulation)
    yield "Null", compute_p(cohort, null_diseases)
    yield "Power", [compute_p(cohort, "death").min()]
    lethal = add_fatality(cohort, null_diseases[0], 0.6, np.random.default_rng(seed))
    yield "Lethal null", compute_p(lethal, null_diseases[0])
    yield "Lethal, final clusters", compute_p(lethal, null_diseases[0], time_updated=False)
    cohort = mm.simulate.registry(seed, records_from=records_from, death_log_ratio=0).cohort
    yield "Death", compute_p(cohort, "death")
    yield "Death, final clusters", compute_naive_death_p(cohort, model)


def report_profile_overfitting(n_seeds=10):
    """Count the rejections of null diseases when the latent model has too many classes."""
    designs = {
        "7 classes fitted to 4": (7, {}),
        "4 classes fitted to a frailty alone": (4, {"class_ratio": 1, "frailty_sd": 0.7}),
    }
    print_header("Design", "Default", "Without refitting")
    for label, (k, options) in designs.items():
        p_values = [[], []]
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
            simulation = mm.simulate.registry(seed, n_people=5_000, **options)
            model = fit_model(simulation.cohort, "latent", k)
            for values, variant in zip(
                p_values, [model, replace(model, checksum=None)], strict=True
            ):
                tables = compute_tables(simulation.cohort, variant, get_null_diseases(simulation))
                values.extend(tables["hazards"]["p"].drop_nulls())
        print_row(label, *map(format_rate, p_values))


def report_class_curves(n_seeds=8, age=80):
    """Compare each small class's risk of its own diseases by `age` with the simulated risk."""
    designs = {
        "Birth": {"records_from": None},
        "1997": {},
    }
    estimates = ["Default", "Assigned members", "True members"]
    print_header("Records from", "Diseases", "True risk", *estimates, "Coverage")
    # The risks in one cohort are themselves noisy, so the truth is from a larger one.
    population = mm.simulate.registry(FIRST_SEED - 1, n_people=300_000)
    for label, options in designs.items():
        rows = []
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
            rows.extend(iter_class_risks(mm.simulate.registry(seed, **options), population, age))
        for (block,), table in pl.DataFrame(rows).partition_by("block", as_dict=True).items():
            truth = table["truth"].mean()
            biases = (f"{table[name].mean() / truth - 1:+.1%}" for name in estimates)
            coverage = table["truth"].is_between(table["ci_low"], table["ci_high"]).mean()
            print_row(label, block, f"{truth:.3f}", *biases, f"{coverage:.0%}")


def iter_class_risks(simulation, population, age):
    cohort = simulation.cohort
    model = fit_model(cohort, "latent")
    assigner = build_assigner(cohort, model, allow_missing=False, threads=1)
    for true_class, block in enumerate(["early", "middle", "late"], 1):
        is_member = simulation.true_class == true_class
        cluster = assigner.members.p[:, is_member].sum(axis=1).argmax() + 1
        diseases = np.array(simulation.diseases)[simulation.true_ratios[true_class] == 6].tolist()
        curves = compute_tables(cohort, model, diseases)["survival"].filter(cluster=cluster)
        start_age = curves["age"].min()
        follow_up = FollowUp.from_ages(
            cohort.risk_start, cohort.age, cohort.died, start_age=start_age
        )
        for row in curves.filter(age=age).iter_rows(named=True):
            disease = row["disease"]
            is_assigned = assigner.compute_members_without([disease]).cluster == cluster
            assigned_curve, member_curve = (
                follow_up.compute_incidence(*cohort.get_cases(disease), np.array([age]), 1.0 * mask)
                for mask in (is_assigned, is_member)
            )
            mask = population.true_class == true_class
            yield {
                "block": block,
                "truth": population.compute_true_risk(disease, start_age, age, mask),
                "Default": row["cumulative_incidence"],
                "Assigned members": assigned_curve.cumulative_incidence[0],
                "True members": member_curve.cumulative_incidence[0],
                "ci_low": 1 - row["ci_high"],
                "ci_high": 1 - row["ci_low"],
            }
