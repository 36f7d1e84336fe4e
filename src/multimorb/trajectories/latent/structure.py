"""Whether fitted classes are evidence of distinct groups, or only describe a continuum."""

from typing import Literal

import numpy as np

from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories.latent.likelihood import LatentStatistics
from multimorb.trajectories.latent.selection import (
    MAX_STALLED_STEPS,
    ClassSearch,
)

Structure = Literal["classes", "continuum", "graded", "rising", "diffuse"]

#: One sentence on each value of `Structure`.
STRUCTURE_DESCRIPTIONS: dict[Structure, str] = {
    "classes": "Held-out likelihood supports classes that differ in which diseases occur, or when.",
    "continuum": (
        "The data show only a continuum of disease burden: no model with classes predicted "
        "held-out people better than a single class with a frailty."
    ),
    "graded": (
        "The classes are ordered grades of overall disease burden, so they describe a continuum "
        "and are not evidence of distinct subtypes."
    ),
    "rising": (
        "Held-out likelihood was still rising at the largest number of classes tried, so the "
        "classes may only approximate a continuum and are not evidence of distinct subtypes."
    ),
    "diffuse": (
        "Held-out likelihood has no clear optimum in the number of classes, so the classes may "
        "only approximate a continuum and are not evidence of distinct subtypes."
    ),
}
#: At a clear optimum, each class gains this many paired standard errors, and further classes
#: together gain at most this fraction of the last gain.
_MIN_GAIN_Z = 3.0
_MAX_FURTHER_GAIN = 0.15
#: The mean gain of a class must also be this many nats per person. Dependence between pairs of
#: diseases gives a long series of smaller gains, which can end abruptly by chance.
_MIN_MEAN_GAIN = 0.005
#: Classes are graded if overall burden explains this fraction of their variance in log hazard.
_MIN_GRADED_FRACTION = 0.8


def classify_structure(
    model: LatentClassModel, statistics: LatentStatistics, search: ClassSearch, *, is_k_fixed: bool
) -> Structure:
    """Return what the classes of `model` show, given its `statistics` and the cross-validation."""
    if search.selected_k == 1:
        return "continuum"
    if compute_graded_fraction(model, statistics) >= _MIN_GRADED_FRACTION:
        return "graded"
    if is_k_fixed:
        return "classes"
    index = search.ks.index(search.selected_k)
    last_index = len(search.ks) - 1
    if index < last_index and _has_clear_optimum(search, index):
        return "classes"
    has_stalled = last_index - index >= MAX_STALLED_STEPS
    return "rising" if np.argmax(search.means) == last_index and not has_stalled else "diffuse"


def _has_clear_optimum(search: ClassSearch, index: int) -> bool:
    """Return whether the held-out likelihood rises steeply to candidate `index`, and then stops."""
    gains = np.diff(search.means[: index + 1])
    steps = np.diff(np.eye(len(search.ks))[: index + 1], axis=0)
    variances = np.einsum("si,ij,sj->s", steps, search.covariance, steps)
    further_gain = search.means.max() - search.means[index]
    mean_gain = (search.means[index] - search.means[0]) / (search.ks[index] - search.ks[0])
    return bool(
        (gains >= _MIN_GAIN_Z * np.sqrt(np.maximum(variances, 0))).all()
        and further_gain <= _MAX_FURTHER_GAIN * gains[-1]
        and mean_gain >= _MIN_MEAN_GAIN
    )


def compute_graded_fraction(model: LatentClassModel, statistics: LatentStatistics) -> float:
    """Return the fraction of the between-class variance in log hazard that is overall burden.

    Overall burden is a shift of all log hazards that is constant or proportional to the loadings.
    Each disease and cell is weighted by its number of diagnoses.
    """
    scale = np.sqrt(statistics.events.sum(axis=(0, 1)))
    log_ratios = np.log(model.ratios)
    contrasts = (log_ratios - np.tensordot(model.proportions, log_ratios, 1)) * scale
    contrasts = contrasts.reshape(model.k, -1).T * np.sqrt(model.proportions)
    design = np.column_stack([scale.ravel(), (scale * model.loadings[:, None]).ravel()])
    fitted = design @ np.linalg.lstsq(design, contrasts)[0]
    return float(np.sum(fitted**2) / max(np.sum(contrasts**2), np.finfo(float).tiny))
