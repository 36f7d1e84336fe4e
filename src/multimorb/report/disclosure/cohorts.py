"""Disclosure control of the results of the `cohort` and `trajectories` commands."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule, MaskedCount, get_proportion_digits
from multimorb.base.formatting import format_count
from multimorb.data.cohort import Cohort
from multimorb.report.disclosure.control import DisclosureControl, find_rare_names, mask_names

if TYPE_CHECKING:
    from multimorb import trajectories
    from multimorb.cohort import CheckResult
    from multimorb.trajectories.analysis_sample import SampleCounts


def select_diseases(result: "CheckResult", rule: DisclosureRule) -> pl.DataFrame:
    """Return the rows of the diseases whose cases and non-cases may both be described."""
    return result.diseases.filter(rule.is_reportable(pl.col("n_cases"), len(result.cohort)))


def build_check_control(result: "CheckResult", rule: DisclosureRule) -> DisclosureControl:
    """Count only the onsets of reportable diseases, as the full total would reveal the others."""
    diseases = select_diseases(result, rule)
    summary_line = (
        f"{len(result.cohort):,} people with "
        f"{format_count(int(diseases['n_cases'].sum()), 'first onset')} of "
        f"{format_count(len(diseases), 'disease')}"
    )
    rare_names = _find_rare_diseases(result.cohort, rule)
    return DisclosureControl(rule, summary_line, len(result.cohort), rare_names)


def mask_agreement(
    table: pl.DataFrame, column: str, n_people: MaskedCount, rule: DisclosureRule
) -> pl.DataFrame:
    """Blank the measures in the rows where few people keep their cluster, or few change it.

    `column` is the proportion of the table's `n_people` who keep their cluster. If that count is
    masked, the measures are rounded, because an exact proportion would reveal its denominator.
    """
    n_agreeing = (pl.col(column) * pl.col("n_people")).round()
    is_reportable = ~rule.is_small(n_agreeing) & ~rule.is_small(pl.col("n_people") - n_agreeing)
    measures = pl.exclude("followed_to", "n_people")
    if n_people.relation:
        measures = measures.round(get_proportion_digits(n_people.value))
    return table.with_columns(
        pl.when(is_reportable & (n_people.relation != "<")).then(measures),
        n_people=pl.lit(n_people.cell_text),
    )


def build_relevance_control(
    result: "trajectories.RelevanceResult", rule: DisclosureRule
) -> DisclosureControl:
    """Mask rare targets. `relevance.json` is exportable only if it describes no small group."""
    rare_names = _find_rare_diseases(result.cohort, rule)
    summary_line = result.format_headline(mask_names(result.targets, rare_names))
    has_small_group = (
        rare_names or result.weights.values[result.find_suppressed_weights(rule)].any()
    )
    return DisclosureControl(
        rule,
        summary_line,
        len(result.cohort),
        rare_names,
        exportable_files=() if has_small_group else ("relevance.json",),
    )


def build_pool_control(
    result: "trajectories.PoolResult", rule: DisclosureRule
) -> DisclosureControl:
    """Keep the summary line, which counts only sites and diseases."""
    return DisclosureControl(rule, result.format_summary_line(), None)


def count_summarised(
    result: "trajectories.SummaryResult", rule: DisclosureRule
) -> list[MaskedCount]:
    """Return the masked numbers of people who were, and were not, followed to the last bound."""
    counts = [int(result.export.sizes.sum()), result.n_not_followed]
    return rule.merge_counts(counts, sum(counts), target_index=0)


def build_summary_control(
    result: "trajectories.SummaryResult", rule: DisclosureRule
) -> DisclosureControl:
    """Declare `summary.json` exportable if neither a group nor the people outside it are few."""
    sizes = result.export.sizes
    is_exportable = not rule.is_small(np.append(sizes, result.n_not_followed)).any()
    min_size = sizes.min()
    if rule.is_small(min_size):
        min_size = result.provenance.options["min_group"]
    n_summarised, _ = count_summarised(result, rule)
    summary_line = (
        f"{n_summarised} people in {format_count(len(sizes), 'group')} of at least {min_size:,.0f}"
    )
    files = ("summary.json",) if is_exportable else ()
    return DisclosureControl(rule, summary_line, int(sizes.sum()), exportable_files=files)


def build_fit_control(result: "trajectories.FitResult", rule: DisclosureRule) -> DisclosureControl:
    """Keep the summary line, which states only the total."""
    return DisclosureControl(rule, result.format_summary_line(), int(result.sizes.sum()))


def count_assigned(result: "trajectories.MembershipResult", rule: DisclosureRule) -> MaskedCount:
    """Return the number of people with a cluster, masked if few of the cohort have none."""
    return rule.merge_nested_counts([int(result.sizes.sum())], len(result.cohort))[0]


def build_membership_control(
    result: "trajectories.MembershipResult", rule: DisclosureRule
) -> DisclosureControl:
    """Mask rare targets, and the number assigned if few people are unassigned."""
    rare_names = _find_rare_diseases(result.cohort, rule)
    summary_line = result.format_headline(
        count_assigned(result, rule), mask_names(result.model.targets, rare_names)
    )
    files: tuple[str, ...] = ()
    if result.relevance:
        files = build_relevance_control(result.relevance, rule).exportable_files
    n_assigned = int(result.sizes.sum())
    return DisclosureControl(rule, summary_line, n_assigned, rare_names, exportable_files=files)


def count_analysed(counts: "SampleCounts", rule: DisclosureRule) -> MaskedCount:
    """Return the number of people analysed, masked if few of the cohort were excluded."""
    return rule.merge_nested_counts([counts.n_analysed], counts.n_cohort)[0]


def is_reportable_cluster(counts: "SampleCounts", rule: DisclosureRule) -> pl.Expr:
    """Return a predicate on `cluster`: neither its members nor its non-members are few."""
    sizes = counts.cluster_sizes
    is_small = rule.is_small(sizes) | rule.is_small(counts.n_analysed - sizes)
    return ~pl.col("cluster").is_in((np.flatnonzero(is_small) + 1).tolist())


def build_risk_factors_control(
    result: "trajectories.RiskFactorResult", rule: DisclosureRule
) -> DisclosureControl:
    """Mask the number analysed if few people were excluded."""
    n_analysed = count_analysed(result.counts, rule)
    summary_line = (
        f"{format_count(len(result.frames['factors']), 'risk factor')} in "
        f"{format_count(result.model.k, 'cluster')} of {n_analysed} people"
    )
    options = {"n_people": None} if n_analysed.relation else {}
    factor_names = tuple(result.frames["factors"]["factor"])
    return DisclosureControl(
        rule, summary_line, result.counts.n_analysed, options=options, public_names=factor_names
    )


def build_subsets_control(
    result: "trajectories.SubsetResult", rule: DisclosureRule
) -> DisclosureControl:
    """Mask the sample sizes if they are small, or reveal that few people were excluded."""
    counts = result.counts
    sizes = {name: result.provenance.options[name] for name in ("size", "n_choosing", "n_judging")}
    is_approximate = bool(count_analysed(counts, rule).relation)
    options = {name: None for name, size in sizes.items() if is_approximate or rule.is_small(size)}
    rare_names = find_rare_names(counts.case_counts, rule)
    return DisclosureControl(
        rule, result.format_summary_line(), min(sizes.values()), rare_names, options
    )


def _find_rare_diseases(cohort: Cohort, rule: DisclosureRule) -> frozenset[str]:
    return find_rare_names(dict(zip(cohort.diseases, np.diff(cohort.starts), strict=True)), rule)
