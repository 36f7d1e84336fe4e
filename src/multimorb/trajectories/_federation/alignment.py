"""Agglomerative clustering of the sites' classes into common classes."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories._federation.pooling import SiteTables

#: The weights, in diagnoses, of the gamma priors of a site's offset and of a class's ratio.
_OFFSET_PRIOR_EVENTS = 20.0
_RATIO_PRIOR_EVENTS = 1.0
_N_REFINEMENTS = 4


def align_classes(
    one_class: LatentClassModel, sites: Sequence[SiteTables]
) -> list[tuple[int, ...]]:
    """Return, for each k from 1, the common class of every site's classes, concatenated.

    A site's class has Poisson diagnoses of each disease, with mean expected x offset[site] x
    ratio[common class]. Each step merges the two common classes that lose the least likelihood,
    refits the offsets and ratios, and moves any site's class that now fits another better.
    """
    site_events = []
    site_expected = []
    for site in sites:
        events = site.divide_by_sex(one_class.baseline).sum(axis=0)
        site_events.append(site.divide_by_class(events, 1.0).sum(axis=2))
        site_expected.append((site.class_fractions * events).sum(axis=2))
    events = np.concatenate(site_events)
    expected = np.concatenate(site_expected)
    site_indices = np.repeat(np.arange(len(sites)), [site.summary.k for site in sites])

    labels = np.arange(len(events))
    alignments = [labels]
    offsets = np.ones(events.shape)
    while labels.max() > 0:
        labels = _merge_nearest(_sum_rows(events, labels), _sum_rows(expected * offsets, labels))[
            labels
        ]
        for _ in range(_N_REFINEMENTS):
            ratios = _estimate_ratios(events, expected * offsets, labels, _RATIO_PRIOR_EVENTS)
            offsets = _estimate_ratios(
                events, expected * ratios[labels], site_indices, _OFFSET_PRIOR_EVENTS
            )[site_indices]
            best = (events @ np.log(ratios.T) - (expected * offsets) @ ratios.T).argmax(axis=1)
            if len(np.unique(best)) == len(ratios):
                labels = best
        alignments.append(labels)
    return [tuple(labels.tolist()) for labels in reversed(alignments)]


def _sum_rows(values: FloatArray, labels: IntArray) -> FloatArray:
    return np.eye(labels.max() + 1)[labels].T @ values


def _estimate_ratios(
    events: FloatArray, expected: FloatArray, labels: IntArray, prior_events: float
) -> FloatArray:
    return (_sum_rows(events, labels) + prior_events) / (_sum_rows(expected, labels) + prior_events)


def _merge_nearest(events: FloatArray, expected: FloatArray) -> IntArray:
    """Return new labels for the rows, after merging the pair with the smallest Poisson deviance."""

    def compute_log_likelihood(events: FloatArray, expected: FloatArray) -> FloatArray:
        return xlogy(events, events / expected.clip(1e-12)).sum(axis=-1)

    separate = compute_log_likelihood(events, expected)
    losses = np.full((len(events), len(events)), np.inf)
    for row in range(1, len(events)):
        merged = compute_log_likelihood(events[:row] + events[row], expected[:row] + expected[row])
        losses[row, :row] = separate[row] + separate[:row] - merged
    removed, retained = np.unravel_index(losses.argmin(), losses.shape)
    labels = np.arange(len(events))
    labels[removed + 1 :] -= 1
    labels[removed] = retained
    return labels
