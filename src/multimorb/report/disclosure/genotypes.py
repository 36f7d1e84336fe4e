"""Disclosure control of the results of the `genetics` commands that read a cohort's genotypes."""

from typing import TYPE_CHECKING

import polars as pl

from multimorb.base.disclosure import DisclosureRule, MaskedCount, count_non_modal
from multimorb.base.formatting import format_count
from multimorb.report.disclosure.control import (
    DisclosureControl,
    build_count_column,
    find_rare_names,
)

if TYPE_CHECKING:
    from multimorb import genetics
    from multimorb.genetics._gwas.design import AssociationStudy


def get_min_mac(rule: DisclosureRule) -> int:
    """Return the minor allele count that guarantees enough carriers, even if all are homozygous."""
    return 2 * rule.min_count if rule.is_active else 0


def has_enough_carriers(n_samples: pl.Expr, rule: DisclosureRule) -> pl.Expr:
    """Return a predicate on `eaf`: the minor allele count in `n_samples` reaches `get_min_mac`."""
    mac = 2 * n_samples * pl.min_horizontal("eaf", 1 - pl.col("eaf"))
    return mac.fill_null(0).round(3) >= get_min_mac(rule)


def count_exclusions(
    exclusions: pl.DataFrame, rule: DisclosureRule, n_ungenotyped: int = 0
) -> list[MaskedCount]:
    """Mask a table of samples by exclusion reason, whose last row counts those analysed.

    Small groups are merged into that row. A first row of `n_ungenotyped` samples is not, because
    it is not part of the genotyped total.
    """
    counts = exclusions["n_people"].to_list()
    ungenotyped = [rule.mask_count(counts.pop(0))] if n_ungenotyped else []
    return [*ungenotyped, *rule.merge_counts(counts, sum(counts), target_index=-1)]


def mask_exclusions(
    exclusions: pl.DataFrame, rule: DisclosureRule, n_ungenotyped: int = 0
) -> pl.DataFrame:
    """Return the table `exclusions` with the counts of `count_exclusions`."""
    counts = count_exclusions(exclusions, rule, n_ungenotyped)
    return exclusions.with_columns(build_count_column("n_people", counts))


def count_study_samples(study: "AssociationStudy", rule: DisclosureRule) -> MaskedCount:
    """Return the masked number of samples that a study analyses."""
    return count_exclusions(study.tabulate_samples(), rule, study.n_ungenotyped)[-1]


def count_trait_samples(study: "AssociationStudy", rule: DisclosureRule) -> dict[str, MaskedCount]:
    """Return the masked number of samples with a value of each trait."""
    total = count_study_samples(study, rule).value
    return {
        trait: rule.merge_counts(counts, total, target_index=0)[0]
        for trait, *counts in study.tabulate_traits()["trait", "n_people", "n_no_value"].rows()
    }


def mask_traits(
    study: "AssociationStudy", table: pl.DataFrame, control: DisclosureControl
) -> pl.DataFrame:
    """Drop the rows of `table` whose `trait` has few cases or controls, and mask `n_people`."""
    traits = [trait.name for trait in study.traits if not control.is_rare(trait.name)]
    table = table.filter(pl.col("trait").is_in(traits))
    counts = count_trait_samples(study, control.rule)
    return table.with_columns(build_count_column("n_people", map(counts.get, table["trait"])))


def build_qc_control(result: "genetics.QcResult", rule: DisclosureRule) -> DisclosureControl:
    """Mask the number of samples that pass, if few fail for some reason."""
    variants = result.variant_counts["n_variants"]
    people = result.people_counts["n_people"]
    summary_line = (
        f"{variants[-1]:,} of {variants.sum():,} variants and "
        f"{count_exclusions(result.people_counts, rule)[-1]} of {people.sum():,} people pass"
    )
    return DisclosureControl(rule, summary_line, people[-1])


def build_pca_control(result: "genetics.PcaResult", rule: DisclosureRule) -> DisclosureControl:
    """Mask the number of samples analysed, if few are excluded for some reason."""
    summary_line = (
        f"{format_count(len(result.eigenvalues), 'principal component')} of "
        f"{count_exclusions(result.people, rule)[-1]} people, from "
        f"{format_count(len(result.loadings), 'variant')}"
    )
    return DisclosureControl(rule, summary_line, len(result.pcs))


def build_gwas_control(result: "genetics.GwasResult", rule: DisclosureRule) -> DisclosureControl:
    """Mask the numbers of samples analysed and excluded, and the traits with few cases."""
    study = result.study
    n_analysed = count_study_samples(study, rule)
    summary_line = (
        f"GWAS of {format_count(len(result.results), 'trait')} at "
        f"{format_count(result.variants['n_variants'][-1], 'variant')}, in {n_analysed} people"
    )
    if not n_analysed.relation:
        summary_line = result.format_summary_line()
    return _build_study_control(study, rule, summary_line)


def build_export_control(
    result: "genetics.ExportResult", rule: DisclosureRule
) -> DisclosureControl:
    """Mask the number of samples exported, and the traits with few cases."""
    study = result.study
    summary_line = (
        f"{format_count(len(study.traits), 'trait')} of {count_study_samples(study, rule)} people, "
        "for PLINK 2 and REGENIE"
    )
    return _build_study_control(study, rule, summary_line)


def count_scored(result: "genetics.ScoreResult", rule: DisclosureRule) -> MaskedCount:
    """Return the number of samples scored, plus the small groups excluded before scoring."""
    counts = result.people["n_people"].to_numpy()
    if result.study and result.study.n_ungenotyped:
        counts = counts[1:]
    n_scored = len(result.scores)
    unscored = counts[counts.cumsum() <= counts.sum() - n_scored]
    return rule.merge_counts([*unscored, n_scored], counts.sum(), target_index=-1)[-1]


def build_score_control(result: "genetics.ScoreResult", rule: DisclosureRule) -> DisclosureControl:
    """Mask the number of samples scored, and the traits with few cases."""
    summary_line = (
        f"{format_count(len(result.summary), 'polygenic score')} of {count_scored(result, rule)} "
        f"people, from {format_count(result.variants['n_variants'][-1], 'variant')}"
    )
    if result.study:
        return _build_study_control(result.study, rule, summary_line)
    return DisclosureControl(rule, summary_line, len(result.scores))


def _build_study_control(
    study: "AssociationStudy", rule: DisclosureRule, summary_line: str
) -> DisclosureControl:
    # For a binary trait, the samples that differ from the mode are the fewer of cases and controls.
    minority_counts = {trait.name: count_non_modal(trait.values) for trait in study.traits}
    names = [name for name, count in minority_counts.items() if rule.is_sufficient(count)]
    names += study.covariates.table["covariate"].to_list()
    n_analysed = int(study.sample_filter.is_included.sum())
    rare_names = find_rare_names(minority_counts, rule)
    return DisclosureControl(rule, summary_line, n_analysed, rare_names, public_names=tuple(names))
