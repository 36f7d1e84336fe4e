"""Disclosure control of the result of `trajectories profile`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule
from multimorb.report.disclosure.cohorts import is_reportable_cluster
from multimorb.report.disclosure.control import DisclosureControl, find_rare_names

if TYPE_CHECKING:
    from multimorb.trajectories import ProfileResult


def mask_hazards(result: "ProfileResult", rule: DisclosureRule) -> "ProfileResult":
    """Drop the outcomes with few cases, and the estimates with few cases on either side."""
    if not rule.is_active:
        return result
    n_cases = pl.col("n_cases")
    is_reportable = (
        is_reportable_cluster(result.counts, rule)
        & rule.is_sufficient(pl.col("weighted_cases"))
        & rule.is_sufficient(n_cases - pl.col("weighted_cases"))
    )
    hazards = (
        result.frames["hazards"]
        .filter(rule.is_reportable(n_cases, pl.col("n_people")))
        .with_columns(pl.when(is_reportable).then(pl.col("log_hr", "p", "q", "^hr.*$")))
    )
    return replace(result, frames={**result.frames, "hazards": hazards})


def find_revealing_composites(result: "ProfileResult", rule: DisclosureRule) -> list[str]:
    """Return the composite outcomes whose cases differ by a small count from their components'."""
    incident_counts = dict(result.frames["hazards"]["disease", "n_cases"].rows())
    case_counts = result.counts.case_counts | incident_counts
    composites = []
    for outcome, n_cases in incident_counts.items():
        counts = [case_counts.get(disease, 0) for disease in outcome.split("+")]
        differences = np.abs(n_cases - np.array([*counts, sum(counts)]))
        if len(counts) > 1 and rule.is_small(differences).any():
            composites.append(outcome)
    return composites


def build_profile_control(result: "ProfileResult", rule: DisclosureRule) -> DisclosureControl:
    """Count only the reportable outcomes and tests."""
    rare_names = find_rare_names(result.counts.case_counts, rule)
    summary_line = mask_hazards(result, rule).format_summary_line()
    return DisclosureControl(rule, summary_line, result.counts.n_analysed, rare_names)
