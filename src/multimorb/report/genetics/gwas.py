"""The reports of `genetics gwas` and `genetics export`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_list, format_threshold
from multimorb.base.version import __version__
from multimorb.data.associations import Associations
from multimorb.genetics import ExportResult, GwasResult
from multimorb.genetics._gwas.covariates import CONTINUOUS_CODING
from multimorb.genetics._gwas.design import LOW_CONFIDENCE_REASON, AssociationStudy
from multimorb.genetics._gwas.diagnostics import GENOME_WIDE_P, GwasDiagnostics
from multimorb.genetics._gwas.logistic import (
    LRT_MAX_EXPECTED_COPIES,
    LRT_MAX_OUTCOME_FRACTION,
    LRT_MIN_Z,
)
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.disclosure.genotypes import (
    get_min_mac,
    has_enough_carriers,
    mask_exclusions,
    mask_traits,
)
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.plots.manhattan import plot_manhattan, plot_qq
from multimorb.report.registry import register_page

_TRAITS_PER_FIGURE = 8
_MAX_PLOTTED_TRAITS = 96
_LOGISTIC_MODEL_NAMES = {
    "never": "logistic regression",
    "if-needed": (
        "logistic regression, with a penalised likelihood (Firth 1993) under separation or "
        "non-convergence"
    ),
    "always": "penalised logistic regression (Firth 1993)",
}
_MANHATTAN_CAPTION = (
    f"Manhattan plot of each trait. The dashed line is at p = {format_threshold(GENOME_WIDE_P)}. "
    "An axis that exceeds 40 is logarithmic above 20."
)
_QQ_CAPTION = (
    "Quantile-quantile plot of the p-values, with a pointwise 95% band for independent null "
    "variants. λ is the genomic inflation factor."
)


@dataclass(frozen=True, eq=False, repr=False)
class _ReportableAssociations(Associations):
    """Summary statistics without the p-values of variants that may have few carriers."""

    rule: DisclosureRule = field(kw_only=True)

    def iter_frames(self, *names: str) -> Iterator[pl.DataFrame]:
        """Yield the columns `names`, of which there must be at least one."""
        if "neg_log10_p" not in names:
            yield from super().iter_frames(*names)
            return
        masked_p = pl.when(has_enough_carriers(pl.col("n"), self.rule)).then("neg_log10_p")
        for chunk in super().iter_frames(*names, "eaf", "n"):
            yield chunk.with_columns(masked_p).select(names)


@register_page
def build_gwas_page(result: GwasResult, control: DisclosureControl) -> ReportPage:
    """Return the page with the Manhattan and Q-Q plots, and the counts of samples and variants."""
    rule = control.rule
    reportable = _mask_rare_variants(result, rule)
    trait_table = mask_traits(result.study, reportable.get_main_table(), control)
    notes = reportable.tables()["notes"].filter(
        pl.col("trait").is_in(trait_table["trait"].implode())
    )
    plotted_indices = [
        index
        for index, trait in enumerate(reportable.results)
        if trait.name in trait_table["trait"]
        and (reportable.overviews[index].n_tested or not rule.is_active)
    ]

    findings = f"{control.summary_line}. {_format_significant_traits(trait_table)}"
    if len(plotted_indices) > _MAX_PLOTTED_TRAITS:
        findings += f" Only the first {_MAX_PLOTTED_TRAITS} traits are plotted."
    summary = [
        findings,
        "The tests assume that the samples are unrelated. A λ above 1 may reflect polygenicity or "
        "confounding; the LD score regression intercept from `genetics h2` distinguishes the two.",
        *describe_omitted_traits(result.study, control),
    ]
    if n_omitted := _count_tests(result) - _count_tests(reportable):
        summary.append(
            "The figures, λ and the counts of tested and significant variants omit "
            f"{format_count(n_omitted, 'test')} of variants with a minor allele count under "
            f"{get_min_mac(rule):,}, which may have fewer than {rule.min_count:,} carriers."
        )

    trait_names = control.mask_names(trait.name for trait in result.results)
    trait_caption = "Sample size and numbers of tested and significant variants, by trait."
    return ReportPage(
        title=f"GWAS of {format_list(trait_names, max_items=3)}",
        summary=summary,
        tables=[
            ReportTable("traits", trait_caption, trait_table),
            *_build_study_tables(result.study, rule),
            ReportTable("variants", "Variants by exclusion reason.", result.variants),
            ReportTable("notes", "Variants with no test, or with a non-default test.", notes),
        ],
        figures=_build_figures(reportable, plotted_indices[:_MAX_PLOTTED_TRAITS]),
        methods=_format_gwas_methods(result.study, result.provenance.options, rule),
    )


@register_page
def build_export_page(result: ExportResult, control: DisclosureControl) -> ReportPage:
    """Return the page with the PLINK 2 and REGENIE options for the exported tables."""
    study = result.study
    table_names = result.tables().keys()
    covariate_option = " --covarFile covar.tsv" if "covar" in table_names else ""
    summary = [
        "REGENIE models relatedness, so relatives can be retained. PLINK 2 does not.",
        f"PLINK 2 options: {result.plink2_options}",
    ]
    for table_name, trait_type, type_option in (
        ("regenie_quantities", "quantitative", "--qt"),
        ("regenie_diseases", "binary", "--bt"),
    ):
        if table_name in table_names:
            summary.append(
                f"REGENIE options for {trait_type} traits, in both steps: "
                f"--phenoFile {table_name}.tsv{covariate_option} {type_option}"
            )
    trait_table = mask_traits(study, study.tabulate_traits(), control)
    adjustment = format_adjustment_methods(study, result.provenance.options, control.rule)
    return ReportPage(
        title=control.summary_line,
        summary=[*summary, *describe_omitted_traits(study, control)],
        tables=[
            ReportTable("traits", "Sample size by trait.", trait_table),
            *_build_study_tables(study, control.rule),
        ],
        figures=[],
        methods=f"{adjustment} The input files were prepared with multimorb {__version__}.",
    )


def describe_omitted_traits(study: AssociationStudy, control: DisclosureControl) -> list[str]:
    """Return a paragraph that counts the traits with too few cases, if there are any."""
    if n_omitted := sum(control.is_rare(trait.name) for trait in study.traits):
        return [
            f"This page omits {format_count(n_omitted, 'trait')} with fewer than "
            f"{control.rule.min_count:,} cases, controls or samples that differ from the mode."
        ]
    return []


def format_model_names(study: AssociationStudy, options: Mapping[str, Any]) -> str:
    """Return the names of the regression models of the traits of `study`, for a methods text."""
    names = []
    if any(not trait.is_binary for trait in study.traits):
        names.append("linear regression")
    if any(trait.is_binary for trait in study.traits):
        names.append(_LOGISTIC_MODEL_NAMES[options.get("firth", "if-needed")])
    return " or ".join(names)


def format_adjustment_methods(
    study: AssociationStudy, options: Mapping[str, Any], rule: DisclosureRule
) -> str:
    """Return the methods text for the covariates, trait transformations and sample exclusions."""
    covariates = [
        name if coding == CONTINUOUS_CODING else f"{name} ({coding})"
        for name, coding, n_columns in study.covariates.table.rows()
        if n_columns
    ]
    sentences = ["No covariates were included."]
    if covariates:
        sentences = [f"Models were adjusted for {format_list(covariates, max_items=30)}."]
    if study.trait_description:
        sentences.append(f"The trait was {study.trait_description}.")
    if options["rank_normal"]:
        sentences.append("Quantitative traits were rank-based inverse normal transformed.")
    elif options["standardise"]:
        sentences.append("Quantitative traits were standardised.")
    if n_low_confidence := study.sample_filter.exclusions.counts[LOW_CONFIDENCE_REASON]:
        sentences.append(
            "Participants with a low-confidence cluster assignment were excluded "
            f"({rule.mask_count(n_low_confidence)})."
        )
    if options["paper"]:
        sentences.append("These settings follow Gezsi et al. 2024.")
    return " ".join(sentences)


def _mask_rare_variants(result: GwasResult, rule: DisclosureRule) -> GwasResult:
    """Return `result` without the p-values of variants that may have few carriers."""
    if not rule.is_active:
        return result
    results = tuple(_ReportableAssociations(**vars(trait), rule=rule) for trait in result.results)
    overviews = tuple(map(GwasDiagnostics.from_associations, results))
    return replace(result, results=results, overviews=overviews)


def _count_tests(result: GwasResult) -> int:
    return sum(diagnostics.n_tested for diagnostics in result.overviews)


def _format_significant_traits(trait_table: pl.DataFrame) -> str:
    significance = f"genome-wide significance (p ≤ {format_threshold(GENOME_WIDE_P)})"
    names = trait_table.filter(pl.col("n_significant") > 0)["trait"]
    if names.is_empty():
        return f"No variant reaches {significance}."
    return f"Variants reach {significance} for {format_list(names)}."


def _build_figures(result: GwasResult, trait_indices: Sequence[int]) -> list[ReportFigure]:
    """Return a Manhattan and a Q-Q figure for each batch of the traits `trait_indices`."""
    figures = []
    for number, start in enumerate(range(0, len(trait_indices), _TRAITS_PER_FIGURE), start=1):
        batch = trait_indices[start : start + _TRAITS_PER_FIGURE]
        traits = [result.results[index] for index in batch]
        diagnostics = [result.overviews[index] for index in batch]
        names = [trait.name for trait in traits]
        suffix = f"_{number}" if number > 1 else ""
        figures += [
            ReportFigure(f"manhattan{suffix}", _MANHATTAN_CAPTION, partial(plot_manhattan, traits)),
            ReportFigure(f"qq{suffix}", _QQ_CAPTION, partial(plot_qq, names, diagnostics)),
        ]
    return figures


def _build_study_tables(study: AssociationStudy, rule: DisclosureRule) -> list[ReportTable]:
    sample_counts = mask_exclusions(study.tabulate_samples(), rule, study.n_ungenotyped)
    return [
        ReportTable("people", "Samples by exclusion reason.", sample_counts),
        ReportTable("covariates", "Coding of each covariate.", study.covariates.table),
    ]


def _format_gwas_methods(
    study: AssociationStudy, options: Mapping[str, Any], rule: DisclosureRule
) -> str:
    sentences = [
        "Among the participants with a non-missing genotype, each variant was tested for an "
        f"additive effect by {format_model_names(study, options)}."
    ]
    if not options["paper"] and any(trait.is_binary for trait in study.traits):
        sentences.append(
            "For binary traits, p-values were from the Wald test, except that the likelihood ratio "
            f"test was used if |z| > {LRT_MIN_Z}, the rarer outcome had a frequency below "
            f"{LRT_MAX_OUTCOME_FRACTION:.0%}, and fewer than {LRT_MAX_EXPECTED_COPIES:,} minor "
            "alleles were expected among participants with that outcome."
        )
    sentences += [
        format_adjustment_methods(study, options, rule),
        "On chromosome X, outside the pseudoautosomal regions, male genotypes were coded 0 or 2 "
        "and sex was included as a covariate. Chromosome Y was tested in males only.",
        f"Analyses were performed with multimorb {__version__}.",
    ]
    return " ".join(sentences)
