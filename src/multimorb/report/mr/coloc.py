"""The report of `mr coloc`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.special import betaincinv

from multimorb.base.formatting import (
    format_count,
    format_list,
    format_p_statement,
    format_threshold,
)
from multimorb.base.version import __version__
from multimorb.mr import ColocResult
from multimorb.mr._coloc.abf import POSTERIOR_COLUMNS
from multimorb.mr._coloc.loci import SINGLE_REGION_LABEL
from multimorb.mr._coloc.pair_tests import MIN_LOCUS_VARIANTS, N_TOP_TESTS
from multimorb.numerics.inference import compute_neg_log10_p
from multimorb.report import style
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page

#: Descriptions of the hypotheses H0 to H4.
_HYPOTHESES = (
    "neither trait has a causal variant",
    "only the exposure has a causal variant",
    "only the other trait has a causal variant",
    "the traits have distinct causal variants",
    "the traits share a causal variant",
)
_MAX_TISSUES = 8


@register_page
def build_coloc_page(result: ColocResult) -> ReportPage:
    """Return the page with the posterior probabilities, and any tests of clusters."""
    frames = result.tables()
    tables = []
    figures = []
    if len(frames.get("tests", ())):
        caption = (
            "Fisher's exact tests of the proportion of colocalised loci in each cluster against "
            "the other loci, for each trait or tissue."
        )
        tables.append(ReportTable("tests", caption, frames["tests"]))
        caption = (
            "Proportion of each cluster's loci that colocalise, with exact 95% confidence "
            "intervals."
        )
        figures.append(
            ReportFigure("clusters", caption, partial(_plot_cluster_proportions, frames["tests"]))
        )
    legend = "; ".join(f"H{i}, {hypothesis}" for i, hypothesis in enumerate(_HYPOTHESES))
    tables += [
        ReportTable(
            "coloc",
            f"Posterior probabilities (PP), in descending order of PP.H4. {legend}.",
            _sort_tests(result),
        ),
        ReportTable("traits", "Rows, effect scale and tests for each file.", frames["traits"]),
        ReportTable("dropped", "Excluded rows, by reason.", frames["dropped"]),
    ]
    if len(frames["variants"]):
        caption = (
            "The loci with the highest PP.H4: association with the exposure (left) and with the "
            "other trait (middle), and one against the other (right). The diamond marks the most "
            "probable shared causal variant."
        )
        figures.append(ReportFigure("loci", caption, partial(_plot_top_loci, result)))
    return ReportPage(
        title=result.format_summary_line(),
        summary=list(_iter_summary(result)),
        tables=tables,
        figures=figures,
        methods=" ".join(_iter_methods(result)),
    )


def _sort_tests(result: ColocResult) -> pl.DataFrame:
    """Return the `coloc` table by descending PP.H4, with the tests of too few variants last."""
    sort_keys = [pl.col("colocalised").is_null(), -pl.col("pp_h4")]
    return result.frames["coloc"].sort(sort_keys, maintain_order=True)


def _iter_summary(result: ColocResult) -> Iterator[str]:
    frames = result.tables()
    if len(frames["coloc"]) == 1:
        yield _describe_single_test(frames["coloc"].row(0, named=True))
    else:
        threshold = result.provenance.options["threshold"]
        for row in frames["traits"].head(_MAX_TISSUES).iter_rows(named=True):
            yield (
                f"With {row['trait']}, {row['n_loci_colocalised']:,} of the {row['n_loci']:,} "
                f"testable loci colocalise (PP.H4 ≥ {threshold:g})."
            )
    if "tests" in frames:
        significant = [
            f"cluster {row['cluster']} in {row['trait']} ({format_p_statement(row['p'])})"
            for row in frames["tests"].filter(pl.col("fdr_p") < 0.05).iter_rows(named=True)
        ]
        yield (
            "At a false discovery rate of 5%, the proportion of colocalised loci differs from that "
            f"among the other loci for {format_list(significant) or 'no cluster in any tissue'}."
        )
    yield (
        "The method assumes at most one causal variant per trait and locus, and that both studies "
        "have the same ancestry. A low PP.H4 may reflect low power in either study."
    )


def _describe_single_test(test: Mapping[str, Any]) -> str:
    posteriors = [test[name] for name in POSTERIOR_COLUMNS]
    best = int(np.argmax(posteriors))
    text = (
        f"Across {format_count(test['n_variants'], 'variant')}, the most probable hypothesis is "
        f"that {_HYPOTHESES[best]} (PP.H{best} = {posteriors[best]:.3f})."
    )
    if best != 4:
        text += f" For a shared causal variant, PP.H4 = {test['pp_h4']:.3f}."
    return text


def _iter_methods(result: ColocResult) -> Iterator[str]:
    options = result.provenance.options
    loci = result.frames["loci"]
    if options["region"] or loci["locus"][0] == SINGLE_REGION_LABEL:
        scope = f"in {format_count(len(loci), 'region')}"
    else:
        scope = f"within {options['window']:,g} kb of {format_count(len(loci), 'variant')}"
    if options["eqtl"]:
        scope += f", for every gene with eQTL data in {format_list(options['eqtl'])}"
    p1, p2, p12 = (format_threshold(options[name]) for name in ("p1", "p2", "p12"))
    yield (
        f"We tested {result.exposure} for colocalisation {scope}, using approximate Bayes factors "
        f"(Giambartolomei et al. 2014) as implemented in multimorb {__version__}. The prior "
        f"probabilities were p1 = {p1}, p2 = {p2} and p12 = {p12}. We defined colocalisation as a "
        "posterior probability of a shared causal variant (PP.H4) of at least "
        f"{options['threshold']:g}, at a locus with at least {MIN_LOCUS_VARIANTS} variants."
    )
    if "tests" in result.frames:
        yield (
            "For each cluster and tissue, we compared the proportion of colocalised loci with that "
            "among the other loci by Fisher's exact test, and controlled the false discovery rate "
            "(Benjamini and Hochberg 1995)."
        )


def _plot_top_loci(result: ColocResult) -> Figure:
    tests = _sort_tests(result).head(N_TOP_TESTS).to_dicts()
    figure = style.create_figure(0.15 + 2.05 * len(tests))
    panels = style.add_panels(figure, 3 * len(tests), 3)
    for i, test in enumerate(tests):
        _plot_locus(panels[3 * i : 3 * i + 3], result, test)
    return figure


def _plot_locus(panels: Sequence[Axes], result: ColocResult, test: Mapping[str, Any]) -> None:
    """Draw both regional association plots of one `test`, and a scatter plot of the two traits."""
    variants = result.frames["variants"].filter(
        pl.col(name).eq_missing(test[name]) for name in ("trait", "locus", "gene")
    )
    if variants["pos"].has_nulls():
        positions = np.arange(1, len(variants) + 1)
        position_label = "Variant, in order of name"
    else:
        positions = variants["pos"].to_numpy() / 1e6
        position_label = f"Chromosome {variants['chrom'][0]} (Mb)"
    exposure_log_p = compute_neg_log10_p(variants["z_1"].to_numpy())
    trait_log_p = compute_neg_log10_p(variants["z_2"].to_numpy())
    trait_name = f"{test['gene']} in {test['trait']}" if test["gene"] else test["trait"]
    exposure_label = style.wrap_label(f"−log₁₀ p, {result.exposure}", 28)
    trait_label = style.wrap_label(f"−log₁₀ p, {trait_name}", 28)
    scatter_plots = (
        (positions, exposure_log_p, position_label, exposure_label),
        (positions, trait_log_p, position_label, trait_label),
        (exposure_log_p, trait_log_p, exposure_label, trait_label),
    )
    marker_size = style.get_marker_size(len(variants))
    top_index = variants["pp_shared"].arg_max()
    for axes, (x, y, x_label, y_label) in zip(panels, scatter_plots, strict=True):
        style.plot_points(axes, x, y, marker_size, color=style.COLOURS[0], alpha=0.7)
        style.plot_points(axes, x[top_index], y[top_index], 5, color=style.COLOURS[1], marker="D")
        axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    title = f"{style.shorten_label(test['top_snp'], 20)}: PP.H4 = {test['pp_h4']:.2f}"
    panels[0].set_title(title)


def _plot_cluster_proportions(cluster_tests: pl.DataFrame) -> Figure:
    """Plot each cluster's proportion of colocalised loci, with Clopper-Pearson intervals."""
    tissues = cluster_tests.partition_by("trait")[:_MAX_TISSUES]
    figure = style.create_figure(3)
    axes = figure.add_subplot()
    for i, tissue in enumerate(tissues):
        n_loci = tissue["n_loci"].to_numpy()
        n_colocalised = tissue["n_colocalised"].to_numpy()
        n_other = n_loci - n_colocalised
        ci_low = np.where(n_colocalised > 0, betaincinv(n_colocalised, n_other + 1, 0.025), 0)
        ci_high = np.where(n_other > 0, betaincinv(n_colocalised + 1, n_other, 0.975), 1)
        x = tissue["cluster"].to_numpy() + 0.6 * ((i + 0.5) / len(tissues) - 0.5)
        marker_style = style.get_cluster_style(i + 1)
        style.plot_segments(
            axes, [x, ci_low], [x, ci_high], color=marker_style["color"], linewidth=1
        )
        label = style.shorten_label(tissue["trait"][0], 28)
        style.plot_points(
            axes, x, n_colocalised / n_loci, 5, label=label, clip_on=False, **marker_style
        )
    axes.set(xlabel="Cluster", ylabel="Colocalised loci", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right upper")
    return figure
