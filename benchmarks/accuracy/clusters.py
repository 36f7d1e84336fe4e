"""Accuracy of the description of latent classes by `trajectories run`."""

import warnings

import numpy as np

import multimorb as mm
from benchmarks.timing import print_header, print_row

FIRST_SEED = 1_000_000


def report_class_description(n_seeds=5):
    """Compare each class's hazard ratio and risk of F32 with the truth of the registry design."""
    rows = {true_class: [] for true_class in range(4)}
    for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
        simulation = mm.simulate.registry(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mm.DataWarning)
            result = mm.trajectories.run(
                simulation.cohort, target="F32", k=4, stability=5, budget=0.01, threads=1
            )
        start_age = result.target_risk["age"][0]
        for row in result.tables()["clusters"].iter_rows(named=True):
            is_member = result.members.cluster == row["cluster"]
            true_class = np.bincount(simulation.true_class[is_member]).argmax()
            true_risk = simulation.compute_true_risk(
                "F32", start_age, result.risk_age, simulation.true_class == true_class
            )
            rows[true_class].append(
                (row["target_hr"], true_risk, row["target_risk"], row["stability"])
            )
    print_header("Class", "True hazard ratio", "Estimate", "True risk", "Estimate", "Stability")
    for true_class, values in rows.items():
        hazard_ratio, true_risk, risk, stability = np.mean(values, axis=0)
        print_row(
            ("Low risk", "Early", "Middle", "Late")[true_class],
            f"{simulation.true_ratios[true_class, 0]:g}",
            f"{hazard_ratio:.2f}",
            f"{true_risk:.3f}",
            f"{risk:.3f}",
            f"{stability:.2f}",
        )
