"""Small cohorts, score weights and trajectory models."""

import numpy as np
import polars as pl

import multimorb as mm
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights

TARGETS = ("F32", "F33")


def make_cohort(age, **columns):
    """Read a wide table with these ages at the end of follow-up, and these further columns."""
    return mm.read_cohort(pl.DataFrame({"Age": age, **columns}, strict=False, nan_to_null=True))


def draw_random_weights(cohort, seed=0, intervals=None):
    """Draw right-skewed weights, with one lag, for the cohort's diseases other than `TARGETS`."""
    intervals = intervals or AgeIntervals()
    diseases = tuple(disease for disease in cohort.diseases if disease not in TARGETS)
    values = np.random.default_rng(seed).random((len(diseases), 2, len(intervals))) ** 3
    values[:, 1, 0] = 0
    return TrajectoryWeights(intervals, TARGETS, diseases, values.round(4))


def make_two_cluster_model():
    """Return a model of two diseases and two intervals, whose scores need no scaling."""
    weights = TrajectoryWeights(
        intervals=AgeIntervals((20, 40)),
        targets=("F32",),
        diseases=("I10", "J45"),
        values=np.array([[[1, 0.5], [0, 0.25]], [[0.5, 0.5], [0, 0]]]),
    )
    centres = np.array([[0, 0], [1.0, 0]])
    return TrajectoryModel.from_centres(weights, np.zeros(2), np.ones(2), centres)
