"""The reports of `genetics ldscores`, `genetics h2` and `genetics rg`."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from multimorb.base.formatting import format_count, format_interval, format_list
from multimorb.base.version import __version__
from multimorb.genetics import H2Result, LdScoresResult, RgResult
from multimorb.genetics._ldsc.heritability import select_main_columns
from multimorb.genetics._ldsc.munge import MIN_MAF
from multimorb.genetics._ldsc.regression import N_BLOCKS
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.heatmap import mark_cells, plot_heatmap
from multimorb.report.registry import register_page

_MAX_PANELS = 9
_MAX_HEATMAP_TRAITS = 50
#: A heatmap with more columns than this shows no numbers in its cells.
_MAX_ANNOTATED_COLUMNS = 16
_FDR = 0.05


@register_page
def build_ldscores_page(result: LdScoresResult) -> ReportPage:
    """Build the report of the computed LD scores."""
    options = result.provenance.options
    return ReportPage(
        title=result.format_summary_line(),
        summary=["This directory can be passed as `ldscores` to `genetics h2` and `genetics rg`."],
        tables=[
            ReportTable(
                "chromosomes",
                "Numbers of variants in the sums, of common variants, and of scored variants.",
                result.get_main_table(),
            ),
            ReportTable("variants", "Included and excluded variants.", result.variants),
        ],
        figures=[],
        methods=(
            "LD scores (Bulik-Sullivan et al. 2015a) were computed as the sum of bias-corrected r² "
            f"within {options['window']} of each variant, in {options['n_people']:,} founders of "
            f"the reference panel “{options['ld']}”, with multimorb {__version__}."
        ),
    )


@register_page
def build_h2_page(result: H2Result) -> ReportPage:
    """Build the report of the heritability estimates."""
    estimates = []
    for trait, *interval in result.h2["trait", "h2", "h2_ci_low", "h2_ci_high"].iter_rows():
        h2, low, high = format_interval(*interval)
        estimates.append(f"{trait} {h2} (95% CI {low} to {high})")
    caption = (
        "Mean χ² in bins of LD score, with the fitted regression. The slope is proportional to "
        "the heritability, and confounding raises the intercept above 1."
    )
    if len(result.h2) > _MAX_PANELS:
        caption += f" The first {_MAX_PANELS} traits are shown."
    return ReportPage(
        title=f"SNP heritability of {format_list(result.h2['trait'], max_items=3)}",
        summary=[
            f"SNP heritability on the observed scale: {format_list(estimates, max_items=4)}.",
            "The ratio, (intercept − 1) / (mean χ² − 1), is the proportion of the inflation that "
            "polygenicity does not explain.",
        ],
        tables=_build_trait_tables(result.h2, result.variants),
        figures=[ReportFigure("regression", caption, partial(_plot_regressions, result.bins))],
        methods=(
            "SNP heritability was estimated by LD score regression (Bulik-Sullivan et al. 2015a). "
            + _format_regression_methods(result.provenance.options)
        ),
    )


@register_page
def build_rg_page(result: RgResult) -> ReportPage:
    """Build the report of the genetic correlations."""
    pairs = result.get_main_table().sort("p", nulls_last=True)
    caption = (
        "Genetic correlations. An asterisk or a dot marks a false discovery rate below "
        f"{_FDR:.0%}, and grey marks a pair without an estimate."
    )
    if len(result.rg) > _MAX_HEATMAP_TRAITS:
        caption += f" The {_MAX_HEATMAP_TRAITS} traits with the smallest p-values are shown."
    usage = "rg.tsv can be passed as `rg` to `mr pwc`"
    if result.correlation is not None:
        usage += ", and correlation.tsv as `correlation` to `mr ahc`"
    return ReportPage(
        title=result.format_summary_line(),
        summary=[
            f"The genetic correlation is significant in {(pairs['fdr_p'] < _FDR).sum():,} of "
            f"{format_count(len(pairs), 'pair')}, at a false discovery rate of {_FDR:.0%}. "
            "Estimates are not constrained to lie within ±1. The cross-trait intercept reflects "
            "sample overlap.",
            f"{usage}.",
        ],
        tables=[
            ReportTable("pairs", "Pairs of traits, in order of p-value.", pairs),
            *_build_trait_tables(result.h2, result.variants),
        ],
        figures=[ReportFigure("rg", caption, partial(_plot_correlations, result))],
        methods=(
            "Genetic correlations were estimated by cross-trait LD score regression "
            "(Bulik-Sullivan et al. 2015b), using the variants shared by each pair of traits. "
            + _format_regression_methods(result.provenance.options)
        ),
    )


def _build_trait_tables(h2: pl.DataFrame, variants: pl.DataFrame) -> list[ReportTable]:
    return [
        ReportTable("h2", "SNP heritability of each trait.", select_main_columns(h2)),
        ReportTable("variants", "Included and excluded rows of each GWAS.", variants),
    ]


def _format_regression_methods(options: Mapping[str, Any]) -> str:
    if options["no_intercept"]:
        intercepts = "constrained to their null values"
    elif options["two_step"]:
        intercepts = (
            f"estimated in a first step from the variants with χ² < {options['two_step']:g}"
        )
    else:
        intercepts = "unconstrained"
    sentences = [
        f"The reference LD scores were “{options['ldscores']}” (M = {options['m']:,.0f} common "
        "variants).",
        "We excluded indels, strand-ambiguous SNPs, the MHC region, variants with a sample size "
        "below two thirds of the 90th percentile and, where reported, variants with a minor allele "
        f"frequency below {MIN_MAF} or an imputation quality (INFO) below {options['info']:g}.",
        f"Intercepts were {intercepts}.",
        f"Standard errors were estimated by a block jackknife with {N_BLOCKS} blocks.",
    ]
    if options["prevalence"]:
        sentences.append("Heritability was converted to the liability scale (Lee et al. 2011).")
    sentences.append(f"Analyses were performed with multimorb {__version__}.")
    return " ".join(sentences)


def _plot_regressions(bins: pl.DataFrame) -> Figure:
    """Plot each trait's observed and fitted mean χ² against LD score."""
    traits = bins.partition_by("trait")[:_MAX_PANELS]
    n_columns = min(3, len(traits))
    figure = style.create_figure(2.2 * math.ceil(len(traits) / 3), max(3.2, 2.33 * n_columns))
    for axes, table in zip(style.add_panels(figure, len(traits), n_columns), traits, strict=True):
        axes.axhline(1, color=style.GREY, linewidth=0.6, linestyle="--")
        axes.plot(table["ld_score"], table["expected"], color=style.TEXT_COLOUR, linewidth=0.8)
        style.plot_points(axes, table["ld_score"], table["mean_chi2"], 3.5, color=style.COLOURS[0])
        axes.set(
            xlim=(0, None),
            xlabel="LD score",
            ylabel="Mean χ²",
            title=style.shorten_label(table["trait"][0], 30),
        )
    return figure


def _select_heatmap_traits(result: RgResult) -> list[str]:
    """Return the traits of the pairs with the smallest p-values, in their input order."""
    ranked_pairs = result.pairs.sort("p", nulls_last=True)["p1", "p2"].iter_rows()
    ranked_traits = list(dict.fromkeys(trait for pair in ranked_pairs for trait in pair))
    top_traits = set(ranked_traits[:_MAX_HEATMAP_TRAITS])
    return [trait for trait in result.rg["trait"] if trait in top_traits]


def _format_cell(correlation: float, is_significant: bool) -> str:
    text = f"{correlation:z.2f}".replace("-", "−")
    return f"{text}*" if is_significant else text


def _plot_correlations(result: RgResult) -> Figure:
    """Plot the matrix of genetic correlations as a heatmap."""
    row_traits = _select_heatmap_traits(result)
    column_traits = [trait for trait in row_traits if f"rg_{trait}" in result.rg]
    matrix = result.rg.filter(pl.col("trait").is_in(row_traits))
    values = np.column_stack([matrix[f"rg_{trait}"].to_numpy() for trait in column_traits])
    significant = result.pairs.filter(pl.col("fdr_p") < _FDR)
    significant_pairs = set(map(frozenset, significant["p1", "p2"].iter_rows()))
    is_significant = np.array(
        [[{row, column} in significant_pairs for column in column_traits] for row in row_traits]
    )
    annotations = None
    if len(column_traits) <= _MAX_ANNOTATED_COLUMNS:
        annotations = [
            list(map(_format_cell, row_values, row_flags))
            for row_values, row_flags in zip(values, is_significant, strict=True)
        ]

    row_labels = [style.shorten_label(trait, 28) for trait in row_traits]
    column_labels = [style.shorten_label(trait, 28) for trait in column_traits]
    label_width = 0.065 * max(map(len, row_labels))
    cell_width = min(0.5, 4.6 / len(column_traits))
    cell_height = min(cell_width, 6.5 / len(row_traits))
    height = max(1.5, cell_height * len(row_traits)) + 0.35 + 0.7 * label_width
    width = max(1.5, cell_width * len(column_traits)) + label_width + 1.1
    figure = style.create_figure(height, width)
    axes = figure.add_subplot(facecolor="#d9d9d9")
    mesh = plot_heatmap(
        axes,
        values,
        row_labels,
        column_labels,
        annotations=annotations,
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
    )
    axes.set_xticks(
        np.arange(len(column_traits)) + 0.5,
        column_labels,
        rotation=45,
        ha="right",
        rotation_mode="anchor",
        fontsize=7,
    )
    if annotations is None:
        mark_cells(axes, values, is_significant, 1)
    colour_bar = figure.colorbar(
        mesh,
        label="Genetic correlation",
        shrink=min(1, 2.5 / height),
        aspect=14,
        ticks=np.linspace(-1, 1, 5),
    )
    colour_bar.outline.set_visible(False)
    return figure
