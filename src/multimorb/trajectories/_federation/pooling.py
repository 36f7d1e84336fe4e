"""The common model that the sites' summaries imply, given an alignment of their classes.

A merged cell is divided among the model's cells in proportion to their expected diagnoses, as in
the EM algorithm for grouped data. Hazard ratios are estimated within sites, so a site's baseline
hazards and class proportions do not bias them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.latent_summary import CellTable, LatentSiteSummary
from multimorb.data.mortality import N_SEXES
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories._federation.cells import get_chain_order
from multimorb.trajectories.latent.likelihood import LatentStatistics
from multimorb.trajectories.latent.maximisation import (
    estimate_baseline,
    replace_parameters,
    update_model,
)

_N_SHAPE_ITERATIONS = 30
_SHAPE_PRIOR_SD = 1.5
_REFERENCE_AGE = 50
_N_POOLING_ITERATIONS = 8
#: A category that another dominates has at most this fraction of `min_group` diagnoses.
_MAX_SMALL_FRACTION = 0.5
_TINY = 1e-30


class _Margin(NamedTuple):
    """The `CellTable`s of one kind of category, concatenated over the diseases of a model.

    Attributes
    ----------
    labels : (n_categories, n_diseases, n_cells)
        Index into `events` and `exposure`. Index 0 is for the cells with no diagnosis.
    events, exposure : (n_labels,)
        The shared sums.
    is_dominated : (n_categories, n_diseases)
        Mask of the categories that are known to have only a few diagnoses.
    """

    labels: IntArray
    events: FloatArray
    exposure: FloatArray
    is_dominated: BoolArray

    @classmethod
    def from_tables(
        cls, tables: dict[int, CellTable], n_categories: int, model: LatentClassModel
    ) -> Self:
        """Concatenate `tables`, whose keys are indices of the diseases of `model`."""
        labels = np.zeros((n_categories, len(model.diseases), model.n_cells), np.intp)
        is_dominated = np.zeros(labels.shape[:2], bool)
        order = get_chain_order(model)
        offset = 1
        for index, table in tables.items():
            table_labels = table.build_labels(n_categories)
            labels[:, index, order] = np.where(table_labels < 0, 0, table_labels + offset)
            offset += table.events.size
            if table.dominant is not None:
                is_dominated[:, index] = table_labels[:, 0] == table_labels[table.dominant, 0]
                is_dominated[table.dominant, index] = False
        events = np.concatenate([[0], *(table.events.ravel() for table in tables.values())])
        exposure = np.concatenate([[0], *(table.exposure.ravel() for table in tables.values())])
        return cls(labels, events, exposure, is_dominated)

    def divide_totals(self, totals: FloatArray, weights: FloatArray) -> FloatArray:
        """Divide the `totals` of the merged cells in proportion to `weights`."""
        sums = np.bincount(self.labels.ravel(), weights.ravel(), len(totals))
        return weights * (totals / (sums + _TINY))[self.labels]

    def divide_events(self, weights: FloatArray, max_small_count: float) -> FloatArray:
        """Divide the diagnoses in proportion to `weights`, with few in a dominated category."""
        events = self.divide_totals(self.events, weights)
        limits = np.where(self.is_dominated, max_small_count, np.inf)
        events *= np.minimum(limits / (events.sum(axis=2) + _TINY), 1)[..., None]
        return self.divide_totals(self.events, events)


@dataclass(frozen=True, eq=False)
class SiteTables:
    """A site's summary, on the diseases and cells of the common model.

    Attributes
    ----------
    summary
        The summary.
    is_recorded : (n_diseases,)
        Mask of the diseases in the summary.
    by_sex, by_class
        The merged cells.
    exposure : (3, n_diseases, n_cells)
        Time at risk, weighted by the frailty under `loadings`.
    class_fractions : (n_site_classes, n_diseases, n_cells)
        Each class's fraction of `exposure`.
    loadings, loading_steps : (n_diseases,)
        The fields of `DiseaseSummary`, or 0 for a disease that is not recorded.
    """

    summary: LatentSiteSummary
    is_recorded: BoolArray
    by_sex: _Margin
    by_class: _Margin
    exposure: FloatArray
    class_fractions: FloatArray
    loadings: FloatArray
    loading_steps: FloatArray

    @classmethod
    def from_summary(cls, summary: LatentSiteSummary, model: LatentClassModel) -> Self:
        """Arrange `summary` by the diseases of `model`, and omit any others."""
        by_code = {normalise_code(code): disease for code, disease in summary.diseases.items()}
        matches = [by_code.get(normalise_code(code)) for code in model.diseases]
        diseases = {index: disease for index, disease in enumerate(matches) if disease}
        is_recorded = np.array([disease is not None for disease in matches])
        by_sex = _Margin.from_tables({i: d.by_sex for i, d in diseases.items()}, N_SEXES, model)
        by_class = _Margin.from_tables(
            {i: d.by_class for i, d in diseases.items()}, summary.k, model
        )
        time = summary.time_at_risk[:, None, np.argsort(get_chain_order(model))]
        time = time * is_recorded[:, None]
        exposure = np.where(by_sex.labels > 0, by_sex.divide_totals(by_sex.exposure, time), time)
        sizes = np.broadcast_to(summary.class_sizes[:, None, None], by_class.labels.shape)
        fractions = by_class.divide_totals(by_class.exposure, sizes)
        return cls(
            summary=summary,
            is_recorded=is_recorded,
            by_sex=by_sex,
            by_class=by_class,
            exposure=exposure,
            class_fractions=fractions / (fractions.sum(axis=0) + _TINY),
            loadings=np.array([disease.loading if disease else 0 for disease in matches]),
            loading_steps=np.array([disease.loading_step if disease else 0 for disease in matches]),
        )

    def divide_by_sex(self, hazards: FloatArray) -> FloatArray:
        """Return the (3, n_diseases, n_cells) diagnoses, given `hazards` up to a factor."""
        max_small_count = _MAX_SMALL_FRACTION * self.summary.min_group
        return self.by_sex.divide_events(self.exposure * hazards, max_small_count)

    def divide_by_class(self, events: FloatArray, ratios: FloatArray | float) -> FloatArray:
        """Divide the (n_diseases, n_cells) `events` among the site's classes, by `ratios`."""
        max_small_count = _MAX_SMALL_FRACTION * self.summary.min_group
        weights = self.class_fractions * ratios
        weights *= events / (weights.sum(axis=0) + _TINY)
        return self.by_class.divide_events(weights, max_small_count)

    def estimate_statistics(
        self, model: LatentClassModel, events: FloatArray, labels: IntArray
    ) -> LatentStatistics:
        """Return the site's statistics under `model`, given `events` from `divide_by_sex`.

        The site's class j belongs to the model's class `labels[j]`.
        """
        total_events = events.sum(axis=0)
        class_events = self.divide_by_class(total_events, model.ratios[labels])
        membership = np.eye(model.k)[labels].T
        class_events = np.tensordot(membership, class_events, 1)
        # The mean of exp(loading * z) is exp(loading^2 / 2).
        frailty_ratios = np.exp((model.loadings**2 - self.loadings**2) / 2)[:, None]
        fractions = np.tensordot(membership, self.class_fractions, 1)
        n_cases = total_events.sum(axis=1)
        return LatentStatistics(
            log_likelihood=0.0,
            class_sizes=membership @ self.summary.class_sizes,
            events=(events / (total_events + _TINY))[:, None] * class_events,
            exposure=(self.exposure * frailty_ratios)[:, None] * fractions,
            event_frailty=n_cases * (self.loadings + self.loading_steps),
            hazard_moments=_compute_hazard_moments(model, n_cases),
        )


def _compute_hazard_moments(model: LatentClassModel, n_cases: FloatArray) -> FloatArray:
    """Return the moments of a frailty that is normal about the loading, as it is among cases."""
    return n_cases * np.array([np.ones(len(n_cases)), model.loadings, 1 + model.loadings**2])


def stratify_statistics(statistics: LatentStatistics, model: LatentClassModel) -> LatentStatistics:
    """Rescale a site's exposure to the baseline of `model`, so that it informs only the ratios."""
    expected = np.einsum("skdc,kdc->sdc", statistics.exposure, model.ratios) * model.baseline
    events = statistics.events.sum(axis=1)
    return replace(
        statistics,
        exposure=statistics.exposure * (events / (expected + _TINY))[:, None],
        hazard_moments=_compute_hazard_moments(model, events.sum(axis=(0, 2))),
    )


def update_stratified(
    model: LatentClassModel, statistics: LatentStatistics, stratified: LatentStatistics
) -> LatentClassModel:
    """Return ratios and loadings from `stratified`, with the other parameters from `statistics`."""
    common = update_model(model, stratified)
    frailty_ratios = np.exp((common.loadings**2 - model.loadings**2) / 2)[:, None]
    exposure = np.einsum("skdc,kdc->sdc", statistics.exposure, common.ratios * frailty_ratios)
    return replace_parameters(
        common,
        proportions=statistics.class_sizes + 1,
        baseline=estimate_baseline(common, statistics.events.sum(axis=1), exposure),
        ratios=common.ratios,
        loadings=common.loadings,
    )


def fit_one_class(initial: LatentClassModel, sites: Sequence[SiteTables]) -> LatentClassModel:
    """Return a model with one class, from smooth curves of each disease's hazard against age.

    Merged cells do not determine a hazard for every band, so they are first divided by curves with
    a few parameters: those that all diseases share, and each disease's shrunken deviation.
    """
    exposure = reduce(add, (site.exposure for site in sites))
    design = _build_age_design(initial)
    shared = np.zeros((1, design.shape[1]))
    deviations = np.zeros((len(initial.diseases), design.shape[1]))
    hazards = np.ones(exposure.shape)
    for iteration in range(_N_SHAPE_ITERATIONS):
        events = reduce(add, (site.divide_by_sex(hazards) for site in sites))
        expected = exposure * hazards
        expected *= (events.sum(axis=2) / (expected.sum(axis=2) + _TINY))[..., None]
        if iteration % 2:
            deviations += _compute_newton_step(design, events.sum(0), expected.sum(0), deviations)
        else:
            shared += _compute_newton_step(
                design, events.sum((0, 1))[None], expected.sum((0, 1))[None], shared
            )
        curves = np.exp((shared + deviations) @ design.T)
        sex_ratios = (events.sum(axis=2) + 1e-3) / ((exposure * curves).sum(axis=2) + 1.0)
        hazards = sex_ratios[..., None] * curves
    n_cases = np.array([site.divide_by_sex(hazards).sum(axis=(0, 2)) for site in sites])
    return replace_parameters(
        initial,
        proportions=np.ones(1),
        baseline=estimate_baseline(initial, events, exposure),
        ratios=np.ones((1, *exposure.shape[1:])),
        loadings=np.average([site.loadings for site in sites], 0, n_cases + _TINY),
    )


def _build_age_design(model: LatentClassModel) -> FloatArray:
    """Return the (n_cells, n_terms) terms of a log hazard that can be Weibull or Gompertz."""
    ages = model.cell_centres / _REFERENCE_AGE
    is_washout = model.is_washout_cell
    terms = [np.ones(len(ages)), is_washout, np.log(ages), ages - 1, is_washout * np.log(ages)]
    return np.transpose(terms)


def _compute_newton_step(
    design: FloatArray, events: FloatArray, expected: FloatArray, coefficients: FloatArray
) -> FloatArray:
    """Return a bounded step of a penalised Poisson regression of each row of `events`."""
    precision = np.eye(design.shape[1]) / _SHAPE_PRIOR_SD**2
    information = np.einsum("dc,ci,cj->dij", expected, design, design) + precision
    gradient = (events - expected) @ design - coefficients @ precision
    step = np.linalg.solve(information, gradient[..., None])[..., 0]
    return step / np.maximum(abs(step).max(axis=1, keepdims=True), 1)


def fit_common_model(
    one_class: LatentClassModel, sites: Sequence[SiteTables], alignment: Sequence[int]
) -> tuple[LatentClassModel, list[LatentStatistics]]:
    """Return the model, and each site's statistics in its cells.

    `alignment` has the common class of each class of `sites`, concatenated.
    """
    k = max(alignment) + 1
    model = replace(one_class, proportions=np.full(k, 1 / k), ratios=one_class.ratios.repeat(k, 0))
    site_labels = np.split(np.array(alignment), np.cumsum([site.summary.k for site in sites])[:-1])
    site_events = [site.divide_by_sex(one_class.baseline) for site in sites]
    for _ in range(_N_POOLING_ITERATIONS):
        statistics = [
            site.estimate_statistics(model, events, labels)
            for site, events, labels in zip(sites, site_events, site_labels, strict=True)
        ]
        stratified = reduce(add, (stratify_statistics(item, model) for item in statistics))
        model = update_stratified(model, reduce(add, statistics), stratified)
    return model, statistics
