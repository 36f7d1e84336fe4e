"""The report of `genetics qc`."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_list, format_threshold
from multimorb.base.version import __version__
from multimorb.genetics import QcResult
from multimorb.genetics._qc.analysis import MIN_PRUNED_VARIANTS
from multimorb.report import style
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.disclosure.genotypes import get_min_mac, has_enough_carriers, mask_exclusions
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.histograms import compute_edges
from multimorb.report.registry import register_page

_PANELS_PER_ROW = 3
#: The statistic of each histogram, by its axis label.
_VARIANT_STATISTICS = {
    "Minor allele frequency": 0.5 - (pl.col("eaf") - 0.5).abs(),
    "Missing calls (%)": 100 * pl.col("missing"),
    "Hardy-Weinberg −log₁₀ p": -pl.col("hwe_p").clip(1e-20).log10(),
    "Imputation r²": pl.col("info").clip(0, 1),
}
_SAMPLE_STATISTICS = {
    "Missing calls (%)": 100 * pl.col("missing"),
    "Inbreeding coefficient F": pl.col("f"),
}


class _QcHistogram(NamedTuple):
    """One panel of the QC figure. `counts` is (2, bins): the passing, then the excluded."""

    edges: FloatArray
    counts: IntArray
    x_label: str
    y_label: str


@register_page
def build_qc_page(result: QcResult, control: DisclosureControl) -> ReportPage:
    """Return the page with the exclusion counts and the histograms of the QC statistics."""
    rule = control.rule
    figures = []
    if histograms := _compute_histograms(result, rule):
        plot = partial(_plot_histograms, histograms)
        figures.append(ReportFigure("quality", _format_caption(rule), plot))
    sample_counts = mask_exclusions(result.people_counts, rule)
    return ReportPage(
        title="Quality control of genotypes",
        summary=[
            f"{control.summary_line}. In later commands, use keep.tsv as the list of samples to "
            "keep, and extract.tsv as the list of variants to extract. Relatedness, ancestry and "
            "sex were not checked."
        ],
        tables=[
            ReportTable("variant_counts", "Variants by exclusion reason.", result.variant_counts),
            ReportTable("people_counts", "Samples by exclusion reason.", sample_counts),
        ],
        figures=figures,
        methods=_format_methods(result),
    )


def _format_caption(rule: DisclosureRule) -> str:
    caption = (
        "Distributions of the QC statistics as last computed, with p-values truncated at 10⁻²⁰. A "
        "variant or sample is shown as excluded if it fails any filter. F is 1 minus the ratio of "
        "observed to expected heterozygosity."
    )
    if rule.is_active:
        caption += (
            f" Variants with a minor allele count under {get_min_mac(rule):,}, and bars of fewer "
            f"than {rule.min_count:,} samples, are not shown."
        )
    return caption


def _format_methods(result: QcResult) -> str:
    options = result.provenance.options
    variant_criteria = f"variants with a minor allele frequency below {options['maf']:g}"
    if options["snps_only"]:
        variant_criteria = f"indels, multi-allelic sites and {variant_criteria}"
    if result.variants["info"].count():
        variant_criteria += f" or an imputation r² below {options['info']:g}"
    missing_thresholds = format_list(f"{100 * rate:g}%" for rate in options["missing"])
    sentences = [
        f"We excluded {variant_criteria}.",
        "Variants and then samples were filtered for missingness, with a maximum of "
        f"{missing_thresholds}{' in successive rounds' if len(options['missing']) > 1 else ''}.",
        f"Variants with p < {format_threshold(options['hwe'])} in the exact test of Hardy-Weinberg "
        "equilibrium (Wigginton et al. 2005) were excluded.",
        f"The remaining autosomal variants were pruned to r² ≤ {options['r2']:g} in windows of "
        f"{options['window']} variants with a step of {options['step']} (Purcell et al. 2007).",
    ]
    if options["heterozygosity"] and result.variants["pruned"].sum() >= MIN_PRUNED_VARIANTS:
        sentences.append(
            "Samples whose heterozygosity at the pruned variants was more than "
            f"{options['heterozygosity']:g} standard deviations from the mean were excluded."
        )
    sentences.append(f"Analyses were performed with multimorb {__version__}.")
    return " ".join(sentences)


def _compute_histograms(result: QcResult, rule: DisclosureRule) -> list[_QcHistogram]:
    """Return a histogram of each statistic that varies or, if none does, of the first."""
    n_called = result.people_counts["n_people"][-1] * (1 - pl.col("missing").fill_null(0))
    variants = result.variants.filter(has_enough_carriers(n_called, rule))
    # As in the table of exclusions, the samples with an infrequent reason count as passing.
    is_merged = pl.col("reason").is_not_null() & rule.is_small(pl.len().over("reason"))
    samples = result.people.with_columns(
        is_merged=is_merged, reason=pl.when(~is_merged).then("reason")
    )
    histograms = []
    for label, statistic in _VARIANT_STATISTICS.items():
        edges, counts = _bin_by_status(variants, statistic, None)
        histograms.append(_QcHistogram(edges, counts, label, "Variants"))
    for label, statistic in _SAMPLE_STATISTICS.items():
        edges, counts = _bin_by_status(samples, statistic, rule)
        n_samples = samples.select((statistic.is_not_null() | pl.col("is_merged")).sum()).item()
        counts = rule.suppress_bins(counts, n_samples)
        histograms.append(_QcHistogram(edges, counts, label, "Samples"))
    histograms = [histogram for histogram in histograms if histogram.counts.any()]
    return [histogram for histogram in histograms if len(histogram.edges) > 2] or histograms[:1]


def _bin_by_status(
    table: pl.DataFrame, statistic: pl.Expr, rule: DisclosureRule | None
) -> tuple[FloatArray, IntArray]:
    """Return bin edges of `statistic`, and the counts of the rows without and with a `reason`."""
    values = table.select(statistic).to_series().to_numpy()
    is_excluded = table["reason"].is_not_null().to_numpy()
    edges = compute_edges(values, rule)
    passing_counts, _ = np.histogram(values[~is_excluded], edges)
    excluded_counts, _ = np.histogram(values[is_excluded], edges)
    return edges, np.array([passing_counts, excluded_counts])


def _plot_histograms(histograms: list[_QcHistogram]) -> Figure:
    """Plot each histogram on a logarithmic axis, with the excluded stacked on the passing."""
    n_rows = -(-len(histograms) // _PANELS_PER_ROW)
    figure = style.create_figure(0.3 + 1.9 * n_rows)
    panels = style.add_panels(figure, len(histograms), _PANELS_PER_ROW)
    for axes, histogram in zip(panels, histograms, strict=True):
        passing_counts, excluded_counts = histogram.counts
        for counts, label, colour in (
            (passing_counts + excluded_counts, "Excluded", style.COLOURS[1]),
            (passing_counts, "Passing", style.COLOURS[0]),
        ):
            heights = np.maximum(counts, 0.5)
            axes.stairs(
                heights, histogram.edges, baseline=0.5, fill=True, color=colour, label=label
            )
        axes.set(xlabel=histogram.x_label, ylabel=histogram.y_label, yscale="log", ylim=(0.5, None))
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(lambda tick, _: f"{tick:,.0f}")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    handles, labels = panels[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=2, reverse=True)
    return figure
