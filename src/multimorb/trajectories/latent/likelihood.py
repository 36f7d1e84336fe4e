"""The likelihood of the latent class model, and the additive statistics of its E step."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.latent_model import FRAILTY_NODES, FRAILTY_WEIGHTS, MIN_HAZARD, LatentClassModel
from multimorb.data.mortality import N_SEXES
from multimorb.trajectories.latent import _kernels
from multimorb.trajectories.latent._kernels import Float32Array, HazardTables, PosteriorSums
from multimorb.trajectories.latent.birth_trend import CentredTrend
from multimorb.trajectories.latent.records import OnsetRecords

#: People x classes per call of a kernel, chosen so that their posterior fits in the CPU cache.
_BLOCK_SIZE = 2**15


@dataclass(frozen=True, eq=False, repr=False)
class LatentStatistics:
    """Sums over people under a model's posterior. Those of disjoint groups add with `+`.

    Attributes
    ----------
    log_likelihood : float
        The log likelihood of the model.
    class_sizes : ndarray of shape (n_classes,)
        Expected number of people.
    events : ndarray of shape (3, n_classes, n_diseases, n_cells)
        Expected number of diagnoses, by sex.
    exposure : ndarray of shape (3, n_classes, n_diseases, n_cells)
        Expected person-years at risk (people, in a washout cell), multiplied by exp(loading * z)
        and by the ratio of the birth trend.
    event_frailty : ndarray of shape (n_diseases,)
        Sum of the expected frailty z of the cases.
    hazard_moments : ndarray of shape (3, n_diseases)
        Sums of the expected cumulative hazard multiplied by 1, z and z^2.
    trend_scores : ndarray of shape (2, n_diseases)
        The gradient and the information of each slope of the birth trend. By default, 0.
    """

    log_likelihood: float
    class_sizes: FloatArray
    events: FloatArray
    exposure: FloatArray
    event_frailty: FloatArray
    hazard_moments: FloatArray
    trend_scores: FloatArray = field(default_factory=lambda: np.zeros((2, 1)))

    def __add__(self, other: Self) -> Self:
        names = [item.name for item in fields(self)]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


def build_tables(model: LatentClassModel, is_included: BoolArray | None = None) -> HazardTables:
    """Tabulate the hazards of `model`. Diseases outside the mask `is_included` are marginalised."""
    if is_included is None:
        is_included = np.ones(len(model.diseases), bool)
    trend = CentredTrend.from_model(model)
    baseline = (model.baseline * trend.cell_ratios).astype(np.float32)
    ratios = np.ascontiguousarray(model.ratios.transpose(1, 2, 0), np.float32)
    hazards = np.maximum(baseline[..., None] * ratios, MIN_HAZARD)
    log_multipliers = np.outer(model.loadings, FRAILTY_NODES).astype(np.float32)
    multipliers = np.exp(log_multipliers)
    log_trends = np.outer(trend.group_years, trend.slopes).astype(np.float32)
    trends = np.exp(log_trends)
    included_multipliers = (trends * is_included)[..., None] * multipliers
    widths = build_width_matrix(model).astype(np.float32)
    total_hazards = _sum_diseases(hazards, included_multipliers)
    total_cumulative_hazards = widths @ total_hazards.reshape(*total_hazards.shape[:2], -1)
    return HazardTables(
        log_prior=np.log(np.outer(model.proportions, FRAILTY_WEIGHTS)).astype(np.float32),
        is_included=is_included,
        hazards=hazards,
        log_hazards=np.log(hazards),
        cumulative_hazards=widths @ hazards,
        multipliers=multipliers,
        log_multipliers=log_multipliers,
        trends=trends,
        log_trends=log_trends,
        total_hazards=total_hazards,
        total_cumulative_hazards=total_cumulative_hazards.reshape(total_hazards.shape),
    )


def iter_disease_tables(tables: HazardTables) -> Iterator[HazardTables]:
    """Yield the tables of each included disease alone, with no prior."""
    for disease in np.flatnonzero(tables.is_included):
        multipliers = tables.trends[:, [disease], None] * tables.multipliers[disease]
        yield tables._replace(
            log_prior=np.zeros_like(tables.log_prior),
            is_included=np.arange(len(tables.is_included)) == disease,
            total_hazards=_sum_diseases(tables.hazards[:, [disease]], multipliers),
            total_cumulative_hazards=_sum_diseases(
                tables.cumulative_hazards[:, [disease]], multipliers
            ),
        )


def _sum_diseases(hazards: Float32Array, multipliers: Float32Array) -> Float32Array:
    """Return a total table, for (n_groups, n_diseases, n_nodes) `multipliers` of `hazards`."""
    by_disease = hazards.reshape(*hazards.shape[:2], -1).transpose(0, 2, 1)
    totals = by_disease @ multipliers[:, None]
    return totals.reshape(-1, *hazards.shape[2:], len(FRAILTY_NODES))


def build_width_matrix(model: LatentClassModel) -> FloatArray:
    """Return the (n_cells, n_cells) years that precede each row's age band in each column's."""
    widths = np.zeros((model.n_cells, model.n_cells))
    widths[1 : model.n_bands, : model.n_bands - 1] = np.diff(model.age_cuts, prepend=0)
    return np.tril(widths, -1)


def iter_log_joint(
    records: OnsetRecords, tables: HazardTables
) -> Iterator[tuple[slice, OnsetRecords, Float32Array]]:
    """Yield the rows and records of each block of people, with log P(records, class, node)."""
    block_size = _BLOCK_SIZE // len(tables.log_prior)
    for start in range(0, records.n_people, block_size):
        block = records.get_slice(start, start + block_size)
        log_joint = np.empty((block.n_people, *tables.log_prior.shape), np.float32)
        _kernels.compute_log_joint(block, tables, log_joint)
        yield slice(start, start + block.n_people), block, log_joint


def compute_posterior(
    records: OnsetRecords, tables: HazardTables
) -> tuple[Float32Array, FloatArray]:
    """Return the (n_people, n_classes, n_nodes) posterior, and each person's log likelihood."""
    posterior = np.empty((records.n_people, *tables.log_prior.shape), np.float32)
    log_likelihoods = np.empty(records.n_people)
    _kernels.compute_log_joint(records, tables, posterior)
    _kernels.normalise_posterior(posterior, log_likelihoods)
    return posterior, log_likelihoods


def compute_log_likelihoods(records: OnsetRecords, model: LatentClassModel) -> FloatArray:
    """Return each person's log likelihood, summed over the classes and the frailty."""
    log_likelihoods = np.empty(records.n_people)
    for rows, _, log_joint in iter_log_joint(records, build_tables(model)):
        _kernels.normalise_posterior(log_joint, log_likelihoods[rows])
    return log_likelihoods


def compute_statistics(
    records: OnsetRecords, model: LatentClassModel, is_included: BoolArray | None = None
) -> LatentStatistics:
    """Return the statistics of the E step. The posterior omits diseases outside `is_included`."""
    tables = build_tables(model, is_included)
    sums = PosteriorSums(
        class_sizes=np.zeros(tables.log_prior.shape),
        weights=np.zeros(tables.total_hazards.shape),
        years=np.zeros(tables.total_hazards.shape),
        events=np.zeros(tables.hazards.shape),
        case_weights=np.zeros(tables.hazards.shape),
        case_years=np.zeros(tables.hazards.shape),
        node_events=np.zeros((len(tables.trends), *tables.multipliers.shape)),
        case_hazards=np.zeros((len(tables.trends), *tables.multipliers.shape)),
    )
    log_likelihoods = np.empty(records.n_people)
    for rows, block, joint in iter_log_joint(records, tables):
        _kernels.normalise_posterior(joint, log_likelihoods[rows])
        _kernels.accumulate_sums(block, tables, joint, sums)
    return _convert_sums(model, tables, sums, float(log_likelihoods.sum()))


def _convert_sums(
    model: LatentClassModel, tables: HazardTables, sums: PosteriorSums, log_likelihood: float
) -> LatentStatistics:
    """Expand the ends of the periods in `sums` to time in each cell, and subtract that of cases."""
    n_groups, n_diseases, n_nodes = sums.node_events.shape
    widths = build_width_matrix(model).T
    years = widths @ sums.weights.reshape(len(sums.weights), model.n_cells, -1)
    years = (years.reshape(sums.years.shape) + sums.years).reshape(n_groups, N_SEXES, -1, n_nodes)
    group_years = years.reshape(n_groups, N_SEXES, model.n_cells, -1).sum(axis=(1, 3))
    # From here, a row is a sex, cell and class, and a column is a group and node.
    years = years.transpose(1, 2, 0, 3).reshape(N_SEXES, -1, n_groups * n_nodes)
    multipliers = tables.trends.T[..., None] * tables.multipliers[:, None]
    multipliers = multipliers.reshape(n_diseases, -1).astype(np.float64)
    exposure = (multipliers @ years.transpose(0, 2, 1)).reshape(tables.hazards.shape)
    exposure -= widths @ sums.case_weights + sums.case_years
    np.maximum(exposure, 0, out=exposure)
    node_hazards = (tables.hazards.reshape(N_SEXES, n_diseases, -1) @ years).sum(axis=0)
    node_hazards = (multipliers * node_hazards).reshape(n_diseases, n_groups, n_nodes)
    node_hazards = np.maximum(node_hazards.transpose(1, 0, 2) - sums.case_hazards, 0)

    trend = CentredTrend.from_model(model)
    cell_events = np.einsum("sdck->dc", sums.events)
    trend_scores = trend.compute_scores(
        group_residuals=(sums.node_events - node_hazards).sum(axis=2),
        cell_residuals=cell_events - np.einsum("sdck,sdck->dc", exposure, tables.hazards),
        cell_events=cell_events,
        group_exposure=np.maximum(group_years, 0),
    )
    return LatentStatistics(
        log_likelihood=log_likelihood,
        class_sizes=sums.class_sizes.sum(axis=1),
        events=np.ascontiguousarray(sums.events.transpose(0, 3, 1, 2)),
        exposure=np.multiply(exposure.transpose(0, 3, 1, 2), trend.cell_ratios, order="C"),
        event_frailty=sums.node_events.sum(axis=0) @ FRAILTY_NODES,
        hazard_moments=np.vander(FRAILTY_NODES, 3, increasing=True).T @ node_hazards.sum(axis=0).T,
        trend_scores=trend_scores,
    )
