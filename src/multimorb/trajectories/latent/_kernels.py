"""Kernels of the E step. Each SIMD vector contains one value for each frailty node.

A person's cumulative hazard is that of a person with no diagnosis, minus one correction for each
diagnosis. The cost is therefore proportional to (people + diagnoses) x classes, whatever the number
of diseases or cells. An age is a cell and the years since the start of that cell.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.jit import cache_depends_on, nrt_free_kernel
from multimorb.data.mortality import N_SEXES
from multimorb.numerics import _simd
from multimorb.numerics._simd import (
    accumulate_vector,
    compute_exp,
    compute_expm1,
    compute_log,
    compute_maximum,
    fill_vector,
    load_vector,
    reduce_max,
    reduce_sum,
    store_vector,
)
from multimorb.trajectories.latent.records import OnsetRecords

Float32Array = NDArray[np.float32]
#: Below this hazard, the expected exposure of a prevalent case is 1/2 to within 1e-4.
_MIN_EXPOSURE_HAZARD = 1e-3
_depends_on_simd = cache_depends_on(_simd._get_pointer)


class HazardTables(NamedTuple):
    """A model in the layout of the kernels. A cumulative hazard is to the start of the cell.

    Attributes
    ----------
    log_prior : ndarray of shape (n_classes, n_nodes)
        Log prior probability of each class and node.
    is_included : ndarray of shape (n_diseases,)
        Mask of the diseases in the likelihood.
    hazards, log_hazards, cumulative_hazards : ndarray of shape (3, n_diseases, n_cells, n_classes)
        Hazards at a frailty of 0, and at the central year of birth.
    multipliers, log_multipliers : ndarray of shape (n_diseases, n_nodes)
        Hazard ratio of each node.
    trends, log_trends : ndarray of shape (n_groups, n_diseases)
        Hazard ratio of each group of birth years.
    total_hazards, total_cumulative_hazards : ndarray
        Sums over the included diseases, of shape (n_groups * 3, n_cells, n_classes, n_nodes).
    """

    log_prior: Float32Array
    is_included: BoolArray
    hazards: Float32Array
    log_hazards: Float32Array
    cumulative_hazards: Float32Array
    multipliers: Float32Array
    log_multipliers: Float32Array
    trends: Float32Array
    log_trends: Float32Array
    total_hazards: Float32Array
    total_cumulative_hazards: Float32Array


class PosteriorSums(NamedTuple):
    """Posterior-weighted sums over people.

    A period adds to them at its end, and subtracts at its start. The weights at an age apply to the
    full width of all earlier bands, and the years to the cell of that age.

    Attributes
    ----------
    class_sizes : ndarray of shape (n_classes, n_nodes)
        Number of people.
    weights, years : ndarray of shape (n_groups * 3, n_cells, n_classes, n_nodes)
        The time at risk, as if nobody had a diagnosis.
    events, case_weights, case_years : ndarray of shape (3, n_diseases, n_cells, n_classes)
        The diagnoses, and the time at risk that they remove, multiplied by the person's ratio.
    node_events, case_hazards : ndarray of shape (n_groups, n_diseases, n_nodes)
        The diagnoses, and the cumulative hazard that they remove.
    """

    class_sizes: FloatArray
    weights: FloatArray
    years: FloatArray
    events: FloatArray
    case_weights: FloatArray
    case_years: FloatArray
    node_events: FloatArray
    case_hazards: FloatArray


@nrt_free_kernel
@_depends_on_simd
def compute_log_joint(records: OnsetRecords, tables: HazardTables, out: Float32Array) -> None:
    """Set the (n_people, n_classes, n_nodes) `out` to log P(records, class, node).

    An incident diagnosis contributes its log hazard, and a prevalent one log(1 - exp(-hazard)).
    """
    n_classes = out.shape[1]
    for i in range(len(out)):
        sex = records.sex[i]
        group = records.birth_group[i]
        stratum = N_SEXES * group + sex
        start_cell = records.start_cell[i]
        stop_cell = records.stop_cell[i]
        washout_cell = records.washout_cell[i]
        start_years = records.start_years[i]
        stop_years = records.stop_years[i]
        washout_fraction = records.washout_fraction[i]
        for k in range(n_classes):
            total = load_vector(tables.total_cumulative_hazards, (stratum, stop_cell, k))
            total -= load_vector(tables.total_cumulative_hazards, (stratum, start_cell, k))
            total += stop_years * load_vector(tables.total_hazards, (stratum, stop_cell, k))
            total -= start_years * load_vector(tables.total_hazards, (stratum, start_cell, k))
            total += washout_fraction * load_vector(
                tables.total_hazards, (stratum, washout_cell, k)
            )
            store_vector(out, (i, k), load_vector(tables.log_prior, (k,)) - total)

        for j in range(records.offsets[i], records.offsets[i + 1]):
            disease = records.disease[j]
            if not tables.is_included[disease]:
                continue
            cell = records.onset_cell[j]
            is_prevalent = cell == washout_cell
            removal_cell = start_cell if is_prevalent else cell
            removal_years = records.onset_years[j]
            multiplier = load_vector(tables.multipliers, (disease,)) * tables.trends[group, disease]
            for k in range(n_classes):
                removed = (
                    tables.cumulative_hazards[sex, disease, stop_cell, k]
                    - tables.cumulative_hazards[sex, disease, removal_cell, k]
                    + stop_years * tables.hazards[sex, disease, stop_cell, k]
                    - removal_years * tables.hazards[sex, disease, removal_cell, k]
                )
                if is_prevalent:
                    hazard = tables.hazards[sex, disease, cell, k]
                    removed += washout_fraction * hazard
                    term = compute_log(0.0 - compute_expm1(-hazard * multiplier))
                else:
                    term = load_vector(tables.log_multipliers, (disease,))
                    term += (
                        tables.log_hazards[sex, disease, cell, k]
                        + tables.log_trends[group, disease]
                    )
                store_vector(out, (i, k), load_vector(out, (i, k)) + term + removed * multiplier)


@nrt_free_kernel
@_depends_on_simd
def normalise_posterior(joint: Float32Array, log_likelihoods: FloatArray) -> None:
    """Replace the log `joint` by the posterior, and set each person's marginal log likelihood."""
    n_classes = joint.shape[1]
    for i in range(len(joint)):
        node_maxima = load_vector(joint, (i, 0))
        for k in range(1, n_classes):
            node_maxima = compute_maximum(node_maxima, load_vector(joint, (i, k)))
        maximum = reduce_max(node_maxima)
        node_totals = fill_vector(0.0)
        for k in range(n_classes):
            weights = compute_exp(load_vector(joint, (i, k)) - maximum)
            store_vector(joint, (i, k), weights)
            node_totals += weights
        total = reduce_sum(node_totals)
        for k in range(n_classes):
            store_vector(joint, (i, k), load_vector(joint, (i, k)) * (1 / total))
        log_likelihoods[i] = np.float64(maximum) + math.log(total)


@nrt_free_kernel
@_depends_on_simd
def marginalise_frailty(log_joint: Float32Array, out: FloatArray) -> None:
    """Set the (n_classes, n_people) `out` to the log-sum-exp of `log_joint` over the nodes."""
    for i in range(len(log_joint)):
        for k in range(len(out)):
            values = load_vector(log_joint, (i, k))
            maximum = reduce_max(values)
            out[k, i] = np.float64(maximum) + math.log(reduce_sum(compute_exp(values - maximum)))


@nrt_free_kernel
@_depends_on_simd
def accumulate_sums(
    records: OnsetRecords, tables: HazardTables, posterior: Float32Array, sums: PosteriorSums
) -> None:
    """Add `records` to `sums`, weighted by their (n_people, n_classes, n_nodes) `posterior`.

    A prevalent case is exposed to its washout hazard h for an expected fraction
    1 / h - 1 / (exp(h) - 1) of the washout.
    """
    n_classes = posterior.shape[1]
    for i in range(len(posterior)):
        sex = records.sex[i]
        group = records.birth_group[i]
        stratum = N_SEXES * group + sex
        start_cell = records.start_cell[i]
        stop_cell = records.stop_cell[i]
        washout_cell = records.washout_cell[i]
        start_years = records.start_years[i]
        stop_years = records.stop_years[i]
        washout_fraction = records.washout_fraction[i]
        node_posterior = fill_vector(0.0)
        for k in range(n_classes):
            p = load_vector(posterior, (i, k))
            node_posterior += p
            accumulate_vector(sums.class_sizes, (k,), p)
            accumulate_vector(sums.weights, (stratum, stop_cell, k), p)
            accumulate_vector(sums.years, (stratum, stop_cell, k), stop_years * p)
            accumulate_vector(sums.weights, (stratum, start_cell, k), 0.0 - p)
            accumulate_vector(sums.years, (stratum, start_cell, k), -start_years * p)
            accumulate_vector(sums.years, (stratum, washout_cell, k), washout_fraction * p)

        for j in range(records.offsets[i], records.offsets[i + 1]):
            disease = records.disease[j]
            cell = records.onset_cell[j]
            is_prevalent = cell == washout_cell
            removal_cell = start_cell if is_prevalent else cell
            removal_years = records.onset_years[j]
            multiplier = load_vector(tables.multipliers, (disease,)) * tables.trends[group, disease]
            removed_hazard = fill_vector(0.0)
            for k in range(n_classes):
                p = load_vector(posterior, (i, k))
                weighted = p * multiplier
                weight = reduce_sum(weighted)
                sums.events[sex, disease, cell, k] += reduce_sum(p)
                sums.case_weights[sex, disease, stop_cell, k] += weight
                sums.case_years[sex, disease, stop_cell, k] += stop_years * weight
                sums.case_weights[sex, disease, removal_cell, k] -= weight
                sums.case_years[sex, disease, removal_cell, k] -= removal_years * weight
                removed_hazard += weighted * (
                    tables.cumulative_hazards[sex, disease, stop_cell, k]
                    - tables.cumulative_hazards[sex, disease, removal_cell, k]
                    + stop_years * tables.hazards[sex, disease, stop_cell, k]
                    - removal_years * tables.hazards[sex, disease, removal_cell, k]
                )
                if is_prevalent:
                    hazard = tables.hazards[sex, disease, cell, k]
                    h = compute_maximum(hazard * multiplier, _MIN_EXPOSURE_HAZARD)
                    negative_risk = compute_expm1(0.0 - h)
                    exposure = 1.0 + (negative_risk + h) / (negative_risk * h)
                    unexposed = weighted * (washout_fraction - exposure)
                    sums.case_years[sex, disease, cell, k] += reduce_sum(unexposed)
                    removed_hazard += hazard * unexposed
            accumulate_vector(sums.node_events, (group, disease), node_posterior)
            accumulate_vector(sums.case_hazards, (group, disease), removed_hazard)
