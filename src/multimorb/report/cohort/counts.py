"""The tables of a cohort's report that count people, records and unmapped codes."""

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.cohort import CheckResult
from multimorb.cohort._check import label_exclusions
from multimorb.report.disclosure.control import build_count_column
from multimorb.report.page import ReportTable

_MAX_UNMAPPED_CODES = 20
#: These counts overlap with others on the page, so they are rounded against differencing.
_ROUNDED_ITEMS = ("people with late entry", "people with no time at risk", "deaths")


def count_unusable_people(result: CheckResult, by: str) -> pl.DataFrame:
    """Count, in `id`, the distinct people of the unusable records. Each missing id counts once."""
    ids = pl.col("id")
    return (
        label_exclusions(result.cohort)
        .group_by(by)
        .agg(ids.drop_nulls().n_unique() + ids.null_count())
    )


def mask_counts(result: CheckResult, diseases: pl.DataFrame, rule: DisclosureRule) -> pl.DataFrame:
    """Restrict the table of counts to `diseases`, and mask each row against its total."""
    n_onsets = int(diseases["n_cases"].sum())
    is_healthy = np.ones(len(result.cohort), bool)
    for case_rows, _ in map(result.cohort.get_cases, diseases["disease"]):
        is_healthy[case_rows] = False
    restricted = {
        "people with no disease": rule.mask_count(int(is_healthy.sum()), len(is_healthy)),
        "diseases": MaskedCount(len(diseases)),
        "first onsets": MaskedCount(n_onsets),
        "first onsets at birth": rule.mask_count(int(diseases["n_at_birth"].sum()), n_onsets),
        "prevalent first onsets": rule.round_count(int(diseases["n_prevalent"].sum())),
    }
    small_reasons = count_unusable_people(result, "what").filter(rule.is_small(pl.col("id")))
    restricted |= dict.fromkeys(small_reasons["what"], rule.mask_count(1))
    table = result.tables()["counts"]
    restricted |= {
        label: rule.round_count(n) for label, n in table.rows() if label in _ROUNDED_ITEMS
    }
    counts = [
        restricted.get(label) or rule.mask_count(count, len(result.cohort))
        for label, count in table.rows()
    ]
    return table.with_columns(build_count_column("n", counts))


def build_unmapped_table(result: CheckResult, rule: DisclosureRule) -> ReportTable:
    """Return the most frequent codes that map to no disease, among those of enough people."""
    codes = result.cohort.unmapped_codes
    codes = codes.filter(rule.is_reportable(pl.col("n_people"), len(result.cohort)))
    caption = "The most frequent codes that map to no disease"
    if rule.is_active:
        caption += f", among those recorded for at least {rule.min_count:,} people"
    return ReportTable("unmapped_codes", f"{caption}.", codes.head(_MAX_UNMAPPED_CODES))
