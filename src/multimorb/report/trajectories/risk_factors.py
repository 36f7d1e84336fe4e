"""The report of `trajectories risk-factors`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_list
from multimorb.base.version import __version__
from multimorb.report import style
from multimorb.report.disclosure.cohorts import count_analysed, is_reportable_cluster
from multimorb.report.disclosure.control import DisclosureControl, build_count_column
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots import heatmap
from multimorb.report.registry import register_page
from multimorb.trajectories import RiskFactorResult
from multimorb.trajectories._risk_factors.class_regression import CLASS_PRIOR_SD, FRAILTY_PRIOR_SD

_FDR_LEVEL = 0.05
_MAX_TERMS = 50
_MAX_DESCRIBED_CLUSTERS = 12
#: In the order of the table of effects.
_MODEL_TITLES = ("Single-factor", "Joint")
#: The values of the column `kind`, as the report words them.
_KIND_LABELS = {"category": "categorical", "quantity": "continuous"}
_COVARIATE_LABELS = {"birth_year": "year of birth (cubic)", "entry_age": "age at entry (cubic)"}
_TERM_LABEL = pl.coalesce(
    pl.format("{}: {} vs {}", "factor", "level", "reference"), pl.format("{} (per SD)", "factor")
).alias("term")


@register_page
def build_risk_factors_page(result: RiskFactorResult, control: DisclosureControl) -> ReportPage:
    """Describe the associations of each cluster with the risk factors."""
    rule = control.rule
    result = _mask_effects(result, rule)
    is_latent = "frailty" in result.frames
    n_terms = len(result.frames["effects"]) // (len(_MODEL_TITLES) * result.model.k)
    summary = [f"{control.summary_line}.", _describe_encoding(result), *_iter_summary(result)]
    if n_omitted := len(result.term_support) - n_terms:
        summary.append(
            f"This page omits {format_count(n_omitted, 'term')}, such as a level of a categorical "
            f"factor, based on fewer than {rule.min_count:,} people."
        )
    tables = [
        ReportTable(
            "effects",
            "The most significant terms of each cluster's joint model. An effect is the change in "
            "log odds per standard deviation of a continuous factor, or relative to the reference "
            "level of a categorical factor.",
            result.get_main_table(),
        ),
        ReportTable("factors", "The encoding of each factor.", _mask_factors(result, rule)),
    ]
    if is_latent:
        caption = (
            "The shift in frailty, in its standard deviations, in the joint model. It is poorly "
            "determined if the model's frailty loadings are small."
        )
        frailty = result.frames["frailty"].filter(model="joint").drop_nulls("beta")
        columns = frailty.select("factor", "level", "beta", "ci_low", "ci_high", fdr_p="q")
        tables.insert(1, ReportTable("frailty", caption, columns))
    figures = []
    if n_terms:
        caption = (
            "The effect of each factor on the log odds of each cluster against all others, in the "
            "single-factor and joint models. A dot marks significance at a false "
            f"discovery rate of {_FDR_LEVEL:.0%}. Grey: no estimate."
        )
        if n_terms > _MAX_TERMS:
            caption += f" The {_MAX_TERMS} terms with the smallest p-values are shown."
        figures.append(ReportFigure("effects", caption, partial(_plot_effects, result)))
    methods = " ".join(_iter_methods(result))
    return ReportPage("Risk factors of the clusters", summary, tables, figures, methods)


def _mask_effects(result: RiskFactorResult, rule: DisclosureRule) -> RiskFactorResult:
    """Drop the terms that are based on few people, and blank the estimates of small clusters."""
    terms = result.term_support.filter(rule.is_sufficient(pl.col("n_support")))
    frames = dict(result.frames)
    for name in frames.keys() - {"factors"}:
        frames[name] = frames[name].join(
            terms, ["factor", "level"], "semi", nulls_equal=True, maintain_order="left"
        )
    estimates = pl.when(is_reportable_cluster(result.counts, rule)).then(pl.col(pl.Float64))
    frames["effects"] = frames["effects"].with_columns(estimates)
    return replace(result, frames=frames)


def _mask_factors(result: RiskFactorResult, rule: DisclosureRule) -> pl.DataFrame:
    """Blank the standard deviations that a few people dominate, and mask the missing counts."""
    factors = result.frames["factors"]
    dominated = result.term_support.filter(rule.is_small(pl.col("n_effective")))["factor"]
    n_analysed = result.counts.n_analysed
    stated_total = count_analysed(result.counts, rule)
    n_missing = [
        rule.mask_subgroup(count, n_analysed, stated_total) for count in factors["n_missing"]
    ]
    return factors.with_columns(
        pl.col("kind").replace(_KIND_LABELS),
        pl.when(~pl.col("factor").is_in(dominated.implode())).then("sd"),
        build_count_column("n_missing", n_missing),
    )


def _describe_encoding(result: RiskFactorResult) -> str:
    """State which factors were modelled as categorical, and which as continuous."""
    factors = result.frames["factors"]
    descriptions = {
        "category": "Modelled as categorical, each level against a reference level",
        "quantity": "Modelled as continuous, per standard deviation",
    }
    sentences = []
    for kind, description in descriptions.items():
        names = factors.filter(kind=kind)["factor"]
        if len(names):
            sentences.append(f"{description}: {format_list(names, max_items=len(names))}.")
    sentences.append(
        "To change this, set `categorical` or `continuous` when reading a table of factors."
    )
    return " ".join(sentences)


def _iter_summary(result: RiskFactorResult) -> Iterator[str]:
    joint = result.frames["effects"].filter(model="joint").drop_nulls("beta")
    by_cluster = joint.with_columns(_TERM_LABEL).partition_by("cluster")
    for effects in by_cluster[:_MAX_DESCRIBED_CLUSTERS]:
        significant = effects.filter(pl.col("q") < _FDR_LEVEL).sort("p", maintain_order=True)
        clauses = []
        for verb, predicate in ("increase", pl.col("beta") > 0), ("decrease", pl.col("beta") < 0):
            terms = significant.filter(predicate)["term"]
            if len(terms):
                clauses.append(f"{verb} with {format_list(terms, max_items=4)}")
        description = "; and ".join(clauses) or "show no significant association"
        yield f"In the joint model, the odds of cluster {effects['cluster'][0]} {description}."
    if "frailty" in result.frames:
        frailty = result.frames["frailty"].filter(pl.col("q") < _FDR_LEVEL, model="joint")
        terms = frailty.sort("p", maintain_order=True).select(_TERM_LABEL).to_series()
        yield (
            "A factor that raises all diseases alike acts on the frailty, not on the classes. The "
            f"frailty is associated with {format_list(terms, max_items=4) or 'no factor'}."
        )
    procedure = "the paper's" if result.provenance.options["paper"] else "multimorb's default"
    yield (
        f"This run used {procedure} procedure. The associations need not be causal: a factor "
        "measured in middle age may be a consequence of the diseases."
    )


def _iter_methods(result: RiskFactorResult) -> Iterator[str]:
    options = result.provenance.options
    is_latent = options["method"] == "latent"
    labels = dict(_COVARIATE_LABELS)
    if is_latent:
        labels["age"] = "age (cubic)"
    elif not options["paper"]:
        labels["age"] = "age (a separate quadratic between each two interval bounds)"
    covariates = format_list(labels.get(name, name) for name in options["adjusted_for"])
    adjustment = f"were adjusted for {covariates}" if covariates else "had no covariates"
    if is_latent:
        yield (
            f"Using multimorb {__version__}, we regressed the latent class (multinomial logistic) "
            "and the mean frailty on each risk factor among its complete cases, and then on all "
            "factors jointly. We maximised the likelihood of the records with the model's hazards "
            "held fixed (Bakk and Kuha 2018), under normal priors with standard deviations of "
            f"{CLASS_PRIOR_SD:g} for class coefficients and {FRAILTY_PRIOR_SD:g} for frailty "
            "coefficients. Each class's log odds ratio was contrasted with the size-weighted mean "
            f"of the others. The models {adjustment}, and used the larger of the model-based and "
            "robust standard errors."
        )
    else:
        yield (
            f"Using multimorb {__version__}, we fitted linear regressions of each cluster's "
            "membership log odds on each risk factor among its complete cases, and then on all "
            f"factors jointly (Gezsi et al. 2024). The models {adjustment}, and used "
            f"{'classical' if options['paper'] else 'robust (HC2)'} standard errors."
        )
    if options["people"] == "confident":
        yield "People with a low-confidence assignment were excluded."
    if options["imputations"] == 1:
        yield (
            "For the joint model, each missing value was imputed by the mean of the five nearest "
            "neighbours."
        )
    elif options["imputations"]:
        yield (
            f"For the joint model, missing values were imputed {options['imputations']} times by "
            "predictive mean matching with five donors (Little 1988), and the estimates were "
            "pooled by Rubin's rules (Barnard and Rubin 1999)."
        )
    yield "The false discovery rate was controlled in each model (Benjamini and Hochberg 1995)."


def _plot_effects(result: RiskFactorResult) -> Figure:
    n_clusters = result.model.k
    effects = result.frames["effects"]
    shape = (len(_MODEL_TITLES), -1, n_clusters)
    beta = effects["beta"].to_numpy().reshape(shape)
    p_values = effects["p"].to_numpy().reshape(shape)
    is_significant = effects["q"].to_numpy().reshape(shape) < _FDR_LEVEL
    min_p_values = np.nan_to_num(p_values, nan=2).min(axis=(0, 2))
    rows = np.sort(np.argsort(min_p_values, kind="stable")[:_MAX_TERMS])
    terms = effects.select(_TERM_LABEL).to_series()[rows * n_clusters]
    row_labels = [style.shorten_label(term, 44) for term in terms]
    column_labels = [str(index + 1) for index in range(n_clusters)]

    label_width = max(2.2, 0.06 * max(map(len, row_labels)))
    panels_width = max(2.2, 0.55 * n_clusters)  # At least enough for both titles.
    figure = style.create_figure(
        1.4 + 0.18 * len(rows), min(style.PAGE_WIDTH, label_width + panels_width)
    )
    scale = heatmap.get_diverging_scale(beta[:, rows])
    for index, axes in enumerate(style.add_panels(figure, 2, 2)):
        mesh = heatmap.plot_heatmap(axes, beta[index, rows], row_labels, column_labels, **scale)
        heatmap.mark_cells(axes, beta[index, rows], is_significant[index, rows], scale["vmax"])
        axes.set(xlabel="Cluster", title=_MODEL_TITLES[index], facecolor=heatmap.MISSING_COLOUR)
        axes.tick_params(labelleft=index == 0)
    figure.colorbar(
        mesh,
        ax=figure.axes,
        location="bottom",
        extend="both",
        label="Change in log odds of membership",
        aspect=35,
        shrink=0.7,
        pad=0.1 / figure.get_figheight(),
    )
    return figure
