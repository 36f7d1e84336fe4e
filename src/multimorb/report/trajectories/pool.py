"""The report of `trajectories pool`."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_list
from multimorb.base.version import __version__
from multimorb.data.federation import MIN_GROUP_SIZE, SiteRelevance
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.report.trajectories.relevance_plots import describe_suppression, plot_relevances
from multimorb.trajectories import PoolResult


@register_page
def build_pool_page(result: PoolResult, control: DisclosureControl) -> ReportPage:
    """Describe the shared diseases or their mean relevances, and the next step."""
    options = result.provenance.options
    site_relevances = [_mask_site_weights(site, control.rule) for site in result.sites]
    figures = []
    if result.weights:
        methods = (
            "Following Gezsi et al. 2024, each site fitted its Bayesian networks to the shared "
            "diseases, and the relevances were averaged over sites with equal weights using "
            f"multimorb {__version__}."
        )
        is_suppressed = np.isnan(site_relevances).all(axis=0)
        relevances = np.where(is_suppressed, np.nan, result.weights.values)
        caption = "The mean relevance over sites of the most relevant diseases."
        caption += describe_suppression(relevances, MIN_GROUP_SIZE)
        plot = partial(plot_relevances, result.weights, relevances, {})
        figures.append(ReportFigure("weights", caption, plot))
    else:
        methods = (
            "Following Gezsi et al. 2024, we retained the diseases that were recorded at all "
            f"{options['n_sites']} sites and had a relevance above {options['min_relevance']:g} in "
            "at least one interval at one or more sites."
        )
    table = ReportTable(
        "diseases",
        "Each disease's maximum relevance at each site.",
        _mask_max_relevances(result, site_relevances),
    )
    title, _, _ = control.summary_line.partition(". ")
    return ReportPage(title, list(_iter_summary(result, control.rule)), [table], figures, methods)


def _iter_summary(result: PoolResult, rule: DisclosureRule) -> Iterator[str]:
    if result.weights:
        next_step = "Send weights.json to every site, to use in `trajectories summarise`."
    else:
        next_step = "Send shared.json to every site, to rerun `trajectories relevance` with it."
    if not rule.is_active:
        yield next_step
        return
    yield f"{next_step} The file is not suppressed, so it may describe diseases with few cases."
    unflagged = [
        number for number, site in enumerate(result.sites, 1) if site.has_few_cases is None
    ]
    if unflagged:
        yield (
            f"The file of site {format_list(unflagged)} does not flag the relevances that are "
            "based on few cases, so this page cannot omit them. Rerun `trajectories relevance` "
            "there."
        )
    if rule.min_count > MIN_GROUP_SIZE:
        yield (
            "The sites' files contain no counts, and flag only the relevances that are based on "
            f"fewer than {MIN_GROUP_SIZE} cases. This page omits those, and cannot apply a higher "
            "minimum."
        )


def _mask_site_weights(site: SiteRelevance, rule: DisclosureRule) -> FloatArray:
    """Return a site's weights, with NaN for those that it flagged as based on few cases."""
    if site.has_few_cases is None or not rule.is_active:
        return site.weights.values
    return np.where(site.has_few_cases, np.nan, site.weights.values)


def _mask_max_relevances(result: PoolResult, site_relevances: Sequence[FloatArray]) -> pl.DataFrame:
    """Recompute each site's maximum relevances, and drop the diseases that then have none."""
    columns = {}
    for number, (site, relevances) in enumerate(zip(result.sites, site_relevances, strict=True), 1):
        maxima = {
            disease: float(np.nanmax(by_lag))
            for disease, by_lag in zip(site.weights.diseases, relevances, strict=True)
            if not np.isnan(by_lag[0]).all()
        }
        values = [maxima.get(disease) for disease in result.diseases["disease"]]
        columns[f"site_{number}"] = pl.Series(values, dtype=pl.Float64)
    table = result.diseases.with_columns(**columns)
    return table.filter(pl.any_horizontal(pl.col(list(columns)).is_not_null()))
