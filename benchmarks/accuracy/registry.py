"""Accuracy of risks, the washout and relevances under late entry and death."""

from dataclasses import replace

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks.timing import print_header, print_row
from multimorb.data.washout import Washout, WashoutFit
from tests.support.late_entry import WASHOUT_DESIGNS, simulate_late_entry

FIRST_SEED = 1_000_000
SLOW_CONTACT = {"contact_delay": 3, "capture": 0.5}


def remove_entry(cohort):
    return replace(cohort, entry_age=None, died=None)


def remove_washout(cohort):
    return replace(cohort, fixed_washout=Washout(0))


def infer_entry(cohort):
    """Read the table without its entries and deaths, leaving only integer years of birth."""
    return mm.read_cohort(cohort.table().drop("entry_age", "died"))


def report_registry_risks(n_seeds=20):
    """Compare each disease's risk from age 40 with the truth, averaged over seeds."""
    print_header("Records", "Washout", "Ages", "F32", "Mean of 30", "Largest", "Coverage of 95% CI")
    cases = [
        ("From 1997", {}, None),
        ("From 1997, slow contact", SLOW_CONTACT, None),
        ("From 1997, frailty 0.7", {"frailty_sd": 0.7}, None),
        ("From birth", {"records_from": None}, None),
        ("From 1997, entry inferred, deaths unknown", {}, infer_entry),
        ("From 1997, no washout", {}, remove_washout),
        ("From 1997, entry and death ignored", {}, remove_entry),
    ]
    for label, options, transform in cases:
        washouts = []
        tables = []
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
            simulation = mm.simulate.registry(seed, **options)
            cohort = transform(simulation.cohort) if transform else simulation.cohort
            table = mm.cohort.check(cohort, start_age=40, threads=1).tables()["incidence"]
            table = table.filter(pl.col("age").is_in([60, 70]))
            rows = table["disease", "age"].rows()
            true_risks = [simulation.compute_true_risk(disease, 40, age) for disease, age in rows]
            tables.append(table.with_columns(true_risk=pl.Series(true_risks)))
            washouts.append(cohort.washout.years)
        true_risk = pl.mean("true_risk")
        summary = (
            pl.concat(tables)
            .group_by("disease", "age")
            .agg(
                bias=pl.mean("cumulative_incidence") / true_risk - 1,
                coverage=true_risk.is_between("ci_low", "ci_high").mean(),
            )
        )
        for age in 60, 70:
            biases = dict(summary.filter(age=age)["disease", "bias"].rows())
            print_row(
                label,
                format_range(washouts),
                f"40–{age}",
                f"{biases['F32']:+.1%}",
                f"{np.mean(list(biases.values())):+.1%}",
                f"{max(biases.values(), key=abs):+.1%}",
                f"{summary.filter(age=age)['coverage'].mean():.1%}",
            )


def report_washout_estimates(n_seeds=20):
    """Estimate the washout under each recording process."""
    print_header("Records", "Median washout", "Range")
    for label, (options, _) in WASHOUT_DESIGNS.items():
        years = [
            WashoutFit.from_records(*simulate_late_entry(seed, **options)).washout.years
            for seed in range(FIRST_SEED, FIRST_SEED + n_seeds)
        ]
        print_row(label, f"{np.median(years):g}", format_range(years))


def report_registry_relevance(n_seeds=10, budget=None):
    """Find the largest relevance of a null disease, and count the relevant class diseases."""
    print_header(
        "Records", "Largest null relevance, by seed", "Class diseases above 0.5", "Converged"
    )
    cases = [
        ("From 1997", {}, None),
        ("From 1997, slow contact", SLOW_CONTACT, None),
        ("From birth", {"records_from": None}, None),
        ("From 1997, entry ignored", {}, remove_entry),
    ]
    for label, options, transform in cases:
        results = [
            measure_relevance(mm.simulate.registry(seed, **options), transform, budget)
            for seed in range(FIRST_SEED, FIRST_SEED + n_seeds)
        ]
        null_maxima, n_relevant, is_converged = zip(*results, strict=True)
        maxima = ", ".join(f"{maximum:.2f}" for maximum in null_maxima)
        print_row(label, maxima, f"{np.mean(n_relevant):.1f}", f"{sum(is_converged)}/{n_seeds}")


def measure_relevance(simulation, transform, budget):
    """Return the largest null relevance, the number of relevant class diseases, and convergence."""
    cohort = transform(simulation.cohort) if transform else simulation.cohort
    result = mm.trajectories.relevance(cohort, target="F32", budget=budget)
    maxima = result.weights.values.max(axis=(1, 2))
    is_null = simulation.is_null[list(map(simulation.diseases.index, result.weights.diseases))]
    return maxima[is_null].max(), np.count_nonzero(maxima[~is_null] > 0.5), result.agreed


def format_range(values):
    return f"{min(values):g}–{max(values):g}" if min(values) < max(values) else f"{min(values):g}"
