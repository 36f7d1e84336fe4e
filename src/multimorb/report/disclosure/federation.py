"""Disclosure control of the results of `summarise` and `fit` for the latent class model."""

from typing import TYPE_CHECKING

import numpy as np

from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.data.name_matching import normalise_name
from multimorb.report.disclosure.control import DisclosureControl, find_rare_names

if TYPE_CHECKING:
    from multimorb.trajectories import FederatedFitResult, LatentSummaryResult


def count_site_people(result: "LatentSummaryResult", rule: DisclosureRule) -> MaskedCount:
    """Return the number of people in the summary, masked if few of the cohort were excluded."""
    return rule.merge_nested_counts([result.export.n_people], len(result.cohort))[0]


def build_latent_summary_control(
    result: "LatentSummaryResult", rule: DisclosureRule
) -> DisclosureControl:
    """Declare `summary.json` exportable unless its cells, targets or excluded people are few."""
    export = result.export
    cohort = result.cohort
    case_counts = dict(zip(cohort.diseases, np.diff(cohort.starts), strict=True))
    rare_names = find_rare_names(case_counts, rule)
    n_people = count_site_people(result, rule)
    is_exportable = (
        rule.is_sufficient(export.min_group)
        and not n_people.relation
        and rare_names.isdisjoint(map(normalise_name, export.targets))
    )
    files = ("summary.json",) if is_exportable else ()
    return DisclosureControl(
        rule, result.format_headline(n_people), export.n_people, rare_names, exportable_files=files
    )


def build_federated_fit_control(
    result: "FederatedFitResult", rule: DisclosureRule
) -> DisclosureControl:
    """Declare `model.json` exportable if every summary is, because it has no other input."""
    is_exportable = all(rule.is_sufficient(summary.min_group) for summary in result.summaries)
    case_counts = dict(zip(result.model.diseases, result.class_cases.sum(0).round(), strict=True))
    return DisclosureControl(
        rule,
        result.format_summary_line(),
        sum(summary.n_people for summary in result.summaries),
        find_rare_names(case_counts, rule),
        exportable_files=("model.json",) if is_exportable else (),
    )
