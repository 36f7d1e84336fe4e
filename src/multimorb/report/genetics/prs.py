"""The reports of `genetics prs` and `genetics score`."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multimorb.base.disclosure import DisclosureRule, compute_effective_count
from multimorb.base.formatting import format_count, format_list
from multimorb.base.version import __version__
from multimorb.genetics import PrsResult, ScoreResult
from multimorb.genetics._prs.ld_blocks import MAX_BLOCK_SIZE
from multimorb.report import style
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.disclosure.genotypes import count_scored, mask_exclusions, mask_traits
from multimorb.report.genetics.gwas import (
    describe_omitted_traits,
    format_adjustment_methods,
    format_model_names,
)
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.forest import label_rows, plot_interval
from multimorb.report.plots.histograms import compute_edges
from multimorb.report.registry import register_page

_MAX_HISTOGRAMS = 9
_MAX_FOREST_ROWS = 56
_FDR = 0.05


@register_page
def build_prs_page(result: PrsResult) -> ReportPage:
    """Build the report of the PRS-CS weights."""
    trait_names = format_list(result.weights.values.columns, max_items=3)
    return ReportPage(
        title=f"Polygenic score weights for {trait_names}",
        summary=[
            f"{result.format_summary_line()}. weights.tsv can be passed as `weights` to "
            "`genetics score`, for a cohort that is independent of the GWAS."
        ],
        tables=[
            ReportTable(
                "chromosomes",
                "Each score, with the median global shrinkage parameter φ across chromosomes.",
                result.get_main_table(),
            ),
            ReportTable(
                "variants", "Included and excluded variants of the LD reference.", result.variants
            ),
        ],
        figures=[],
        methods=_format_prs_methods(result.provenance.options),
    )


def _format_prs_methods(options: Mapping[str, Any]) -> str:
    phi = "estimated for each chromosome" if options["phi"] is None else f"= {options['phi']:g}"
    if options["from_panel"]:
        ld = f"LD was estimated in blocks of up to {MAX_BLOCK_SIZE:,} variants from the panel"
    else:
        ld = "LD matrices were taken from the reference"
    return (
        "Polygenic score weights were the posterior mean effects under the continuous shrinkage "
        "prior of PRS-CS (Ge et al. 2019), with a = 1, b = ½ and the global shrinkage parameter φ "
        f"{phi}. {ld} “{options['ld']}”. A single-site Gibbs sampler was run for "
        f"{options['iterations']:,} iterations, of which the first {options['burn_in']:,} were "
        f"discarded as burn-in. Analyses were performed with multimorb {__version__}."
    )


@register_page
def build_score_page(result: ScoreResult, control: DisclosureControl) -> ReportPage:
    """Build the report of the polygenic scores and their associations, under `control`."""
    rule = control.rule
    study = result.study
    reportable_names = [
        name
        for name in result.summary["score"]
        if not rule.is_small(compute_effective_count(result.scores[name].to_numpy().round(12)))
    ]
    is_reportable = pl.col("score").is_in(reportable_names)
    summary = [f"{control.summary_line}."]
    if n_omitted := len(result.summary) - len(reportable_names):
        summary.append(
            f"This page omits the statistics of {format_count(n_omitted, 'score')} whose variance "
            f"comes mostly from fewer than {rule.min_count:,} people."
        )

    tables = []
    figures = []
    if result.associations is not None and study is not None:
        associations = mask_traits(study, result.associations.filter(is_reportable), control)
        summary += describe_omitted_traits(study, control)
        summary.append(
            f"Significant at a false discovery rate of {_FDR:.0%}: "
            f"{(associations['fdr_p'] < _FDR).sum():,} of "
            f"{format_count(len(associations), 'score–trait association')}. The tests are valid "
            "only if this cohort is independent of the GWAS behind the weights."
        )
        caption = (
            "Effect per standard deviation of each score, and the proportion of the residual "
            "variance that the score explains."
        )
        tables.append(ReportTable("associations", caption, associations))
        if associations["beta"].count():
            figures.append(_build_forest_figure(associations.drop_nulls("beta")))
    if reportable_names:
        figures.append(_build_histogram_figure(result, reportable_names, rule))

    statistics = result.summary.with_columns(pl.when(is_reportable).then(pl.col("mean", "sd")))
    sample_counts = mask_exclusions(result.people, rule, study.n_ungenotyped if study else 0)
    tables += [
        ReportTable("summary", "Summary statistics of the scores.", statistics),
        ReportTable("variants", "Included and excluded rows of the weights.", result.variants),
        ReportTable("people", "Included and excluded samples.", sample_counts),
    ]
    return ReportPage(
        title=f"Polygenic scores for {format_list(result.summary['score'], max_items=3)}",
        summary=summary,
        tables=tables,
        figures=figures,
        methods=_format_score_methods(result, rule),
    )


def _format_score_methods(result: ScoreResult, rule: DisclosureRule) -> str:
    sentences = [
        "Polygenic scores were computed as weighted sums of effect-allele dosages, with missing "
        "dosages imputed by the sample mean.",
        "Any dominant, recessive and dosage-specific weights were applied as defined by the PGS "
        "Catalog, with linear interpolation for imputed dosages.",
        "As in PLINK 2, male dosages on chromosome X were coded as 0 or 2, and dosages on Y and MT "
        "as 0 or 1.",
    ]
    if result.study is not None:
        options = result.provenance.options
        sentences += [
            f"Standardised scores were tested by {format_model_names(result.study, options)}.",
            format_adjustment_methods(result.study, options, rule),
        ]
    sentences.append(f"Analyses were performed with multimorb {__version__}.")
    return " ".join(sentences)


def _build_forest_figure(associations: pl.DataFrame) -> ReportFigure:
    caption = "Effect of each score on each trait, with 95% confidence intervals."
    if len(associations) > _MAX_FOREST_ROWS:
        caption += f" The {_MAX_FOREST_ROWS} associations with the smallest p-values are shown."
    top_associations = associations.filter(pl.col("p").rank("ordinal") <= _MAX_FOREST_ROWS)
    return ReportFigure("associations", caption, partial(_plot_forest, top_associations))


def _build_histogram_figure(
    result: ScoreResult, score_names: list[str], rule: DisclosureRule
) -> ReportFigure:
    caption = "Distribution of each score."
    if rule.is_active:
        caption += f" Bins with fewer than {rule.min_count:,} people are suppressed."
    scores = result.scores[score_names[:_MAX_HISTOGRAMS]]
    n_reported = count_scored(result, rule).value
    return ReportFigure("scores", caption, partial(_plot_histograms, scores, n_reported, rule))


def _plot_forest(associations: pl.DataFrame) -> Figure:
    """Draw a forest plot, with one panel for quantitative traits and one for binary traits."""
    score_names = associations["score"].unique(maintain_order=True).to_list()
    associations = associations.with_columns(is_binary=pl.col("odds_ratio").is_not_null())
    panels = associations.sort("is_binary", maintain_order=True).partition_by("is_binary")
    figure = style.create_figure(0.17 * len(associations) + 0.75 * len(panels))
    grid = figure.add_gridspec(len(panels), height_ratios=[len(panel) + 0.5 for panel in panels])
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        rows = panel.rows(named=True)
        labels = []
        for y, row in enumerate(rows):
            marker_style = style.get_cluster_style(score_names.index(row["score"]) + 1)
            plot_interval(axes, row, y, **marker_style)
            score_label = style.shorten_label(row["score"], 22)
            labels.append(f"{score_label} score on {style.shorten_label(row['trait'], 22)}")
        label_rows(axes, labels, rows)
        style.draw_zero_line(axes, "x")
        if panel["is_binary"][0]:
            axes.set_xlabel("Odds ratio per SD of the score")
            style.format_odds_ratio_axis(axes)
        else:
            axes.set_xlabel("Effect per SD of the score")
    return figure


def _plot_histograms(scores: pl.DataFrame, n_reported: int, rule: DisclosureRule) -> Figure:
    """Draw a histogram of each column of `scores`, suppressing the bins that `rule` requires."""
    n_columns = min(3, scores.width)
    figure = style.create_figure(1.9 * math.ceil(scores.width / 3), max(3.2, 2.33 * n_columns))
    for axes, score in zip(style.add_panels(figure, scores.width, n_columns), scores, strict=True):
        values = score.to_numpy()
        edges = compute_edges(values, rule)
        counts, _ = np.histogram(values, edges)
        axes.stairs(
            rule.suppress_bins(counts, n_reported), edges, fill=True, color=style.COLOURS[0]
        )
        axes.set(xlabel="Score", ylabel="People", title=style.shorten_label(score.name, 30))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return figure
