"""The report of `genetics loci`."""

from functools import partial

import polars as pl
from matplotlib.figure import Figure

from multimorb.base.formatting import format_count, format_threshold
from multimorb.base.version import __version__
from multimorb.genetics import LociResult
from multimorb.genetics._loci import NOMINAL_P
from multimorb.numerics.inference import Z_95
from multimorb.report import style
from multimorb.report.genetics.clump import build_significant_variant_plots
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page

_REPLICATION_CAPTION = (
    "Effects of the lead variants in the discovery and replication GWAS, with 95% confidence "
    "intervals, for the allele that increases the trait in the discovery GWAS. The dashed line "
    "marks equal effects."
)


@register_page
def build_loci_page(result: LociResult) -> ReportPage:
    """Return the page with the loci, their lead variants, and any replication."""
    options = result.provenance.options
    columns = ["chrom", "pos", "neg_log10_p"]
    non_leads = result.independent.filter(pl.col("rsid") != pl.col("lead"))
    other_variants = pl.concat([result.dropped.select(columns), non_leads.select(columns)])

    summary = [f"{result.format_summary_line()}."]
    tables = [
        ReportTable("loci", "Genomic risk loci.", result.loci),
        ReportTable("leads", "Lead variants.", result.leads),
    ]
    figures = build_significant_variant_plots(
        result.leads, other_variants, options["p"], "Lead variants", "Other variants"
    )
    if result.replication is not None:
        tested = result.replication.drop_nulls("replicated")
        summary.append(
            f"Of the {format_count(len(tested), 'lead variant')} tested in "
            f"{options['replication']}, {tested['same_direction'].sum():,} have the same direction "
            f"of effect and {tested['replicated'].sum():,} replicate."
        )
        caption = "Each lead variant, or its proxy, in the replication GWAS."
        tables.append(ReportTable("replication", caption, result.replication))
        effects = tested.drop_nulls(["beta", "replication_beta"])
        if len(effects):
            plot = partial(_plot_replication, effects, result.trait, options["replication"])
            figures.append(ReportFigure("replication", _REPLICATION_CAPTION, plot))
    tables.append(ReportTable("counts", "Input rows by exclusion reason.", result.counts))
    return ReportPage(
        title=f"Risk loci for {result.trait}",
        summary=summary,
        tables=tables,
        figures=figures,
        methods=_format_methods(result),
    )


def _format_methods(result: LociResult) -> str:
    options = result.provenance.options
    region = " outside the major histocompatibility complex" if options["exclude_mhc"] else ""
    sentences = [
        "Genomic risk loci were defined as in FUMA (Watanabe et al. 2017), using the squared "
        f"genotype correlation within {options['kb']:,g} kb in the reference panel "
        f"“{options['ld']}”.",
        f"Variants with p ≤ {format_threshold(options['p'])}{region} were clumped into independent "
        f"significant variants at r² < {options['r2']:g}, and these into lead variants at "
        f"r² < {options['lead_r2']:g}.",
        f"Each locus spanned the variants that had r² ≥ {options['r2']:g} with an independent "
        f"significant variant and either had p < {NOMINAL_P} or were not tested. Loci less than "
        f"{options['merge_kb']:,g} kb apart were merged.",
    ]
    if result.replication is not None:
        sentences.append(
            "A lead variant, or its best available proxy, was considered replicated if it had "
            f"p < {NOMINAL_P} and the same direction of effect in the replication GWAS."
        )
    sentences.append(f"Analyses were performed with multimorb {__version__}.")
    return " ".join(sentences)


def _plot_replication(effects: pl.DataFrame, discovery_name: str, replication_name: str) -> Figure:
    """Plot the replication effects against the discovery effects, oriented to be positive."""
    figure = style.create_figure(3.4, 3.6)
    axes = figure.add_subplot()
    size = 0.8 * style.get_marker_size(len(effects))
    for is_replicated, label, marker_style in (
        (True, "Replicated", style.get_cluster_style(1)),
        (False, "Not replicated", style.get_cluster_style(2)),
    ):
        subset = effects.filter(replicated=is_replicated)
        if subset.is_empty():
            continue
        x = subset["beta"].abs()
        y = subset["replication_beta"] * subset["beta"].sign()
        x_error = Z_95 * subset["se"]
        y_error = Z_95 * subset["replication_se"]
        line_style = {"color": marker_style["color"], "linewidth": 0.5, "alpha": 0.5}
        style.plot_segments(axes, (x - x_error, y), (x + x_error, y), **line_style)
        style.plot_segments(axes, (x, y - y_error), (x, y + y_error), **line_style)
        style.plot_points(axes, x, y, size, label=label, **marker_style)
    axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.6, linestyle="--")
    style.draw_zero_line(axes, "y")
    axes.set(
        xlim=(0, None),
        xlabel=style.wrap_label(f"Effect in {discovery_name}", 45),
        ylabel=style.wrap_label(f"Effect in {replication_name}", 45),
    )
    figure.legend(loc="outside upper right", ncols=2)
    return figure
