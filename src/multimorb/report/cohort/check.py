"""The page of `cohort check` and `cohort convert`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_list
from multimorb.base.version import __version__
from multimorb.cohort import CheckResult
from multimorb.cohort.diseases import ALL_SEXES
from multimorb.data.observation import ObservationSummary
from multimorb.report.cohort.counts import build_unmapped_table, mask_counts
from multimorb.report.cohort.diseases import (
    format_pair_strata,
    iter_disease_figures,
    mask_diseases,
    select_pairs,
)
from multimorb.report.cohort.follow_up import (
    FOLLOW_UP_FORMATS,
    iter_follow_up_figures,
    mask_follow_up,
)
from multimorb.report.cohort.incidence import IncidenceSection
from multimorb.report.disclosure.cohorts import select_diseases
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.observation import (
    format_incidence_methods,
    format_observation_methods,
    format_observation_summary,
)
from multimorb.report.page import ReportPage, ReportTable
from multimorb.report.registry import register_page

_MAX_DISEASES = 30
_MAX_PAIRS = 20


@register_page
def build_check_page(result: CheckResult, control: DisclosureControl) -> ReportPage:
    """Describe a cohort's prevalences, incidences, comorbidity and follow-up."""
    rule = control.rule
    observation = ObservationSummary.from_cohort(result.cohort)
    diseases = select_diseases(result, rule)
    top_diseases = diseases.filter(pl.col("n_cases") > 0).head(_MAX_DISEASES)
    masked_diseases = mask_diseases(result, top_diseases, rule)
    incidence = IncidenceSection(result, top_diseases, rule)
    pairs = select_pairs(result, diseases, rule)
    pair_noun = "reportable pairs" if len(pairs) < len(result.pairs) else "pairs"
    diseases_caption = "The most prevalent diseases."
    if observation.n_late:
        diseases_caption = (
            "The most often recorded diseases, with the ages of their incident cases."
        )
    tables = [
        ReportTable(
            "counts", "Numbers of people and records.", mask_counts(result, diseases, rule)
        ),
        mask_follow_up(result, rule),
        ReportTable("diseases", diseases_caption, masked_diseases),
        incidence.build_table(),
        ReportTable(
            "pairs",
            f"The most strongly correlated {pair_noun} of diseases. The adjusted ratio of observed "
            f"to expected comorbid cases is stratified by {format_pair_strata(result)}.",
            pairs.head(_MAX_PAIRS),
        ),
        build_unmapped_table(result, rule),
    ]
    figures = [
        *iter_disease_figures(result, masked_diseases, pairs, rule),
        *incidence.iter_figures(),
        *iter_follow_up_figures(result, rule),
    ]
    return ReportPage(
        control.summary_line,
        list(_iter_summary(result, diseases, observation, rule)),
        tables,
        figures,
        " ".join(_iter_methods(result, observation)),
        column_formats=FOLLOW_UP_FORMATS | incidence.column_formats,
    )


def _iter_summary(
    result: CheckResult,
    diseases: pl.DataFrame,
    observation: ObservationSummary,
    rule: DisclosureRule,
) -> Iterator[str]:
    cohort = result.cohort
    ages = cohort.age[~np.isnan(cohort.age)]
    if len(ages) and rule.is_sufficient(len(ages) / 4):
        lower, median, upper = np.quantile(ages, [0.25, 0.5, 0.75])
        yield (
            f"The median age at the end of follow-up is {median:.0f} (quartiles {lower:.0f} and "
            f"{upper:.0f}), and the mean number of diseases per person is "
            f"{diseases['n_cases'].sum() / len(cohort):.1f}."
        )
    yield from format_observation_summary(observation, rule)
    if top_rows := diseases.filter(pl.col("n_cases") > 0).head(3).to_dicts():
        names = (f"{row['disease']} ({row['prevalence']:.1%})" for row in top_rows)
        if observation.n_late:
            yield (
                f"Most often recorded: {format_list(names)}. These proportions understate "
                "prevalence if diagnoses from before entry are missing from the records."
            )
        else:
            yield f"Most prevalent: {format_list(names)}."
    if result.start_age:
        yield (
            f"Cumulative incidence is for people who are alive and free of the disease at age "
            f"{result.start_age:g}, so it is not the risk since birth."
        )
    if n_omitted := len(result.diseases) - len(diseases):
        yield (
            f"The counts on this page omit {format_count(n_omitted, 'disease')} with fewer than "
            f"{rule.min_count:,} cases or non-cases."
        )


def _iter_methods(result: CheckResult, observation: ObservationSummary) -> Iterator[str]:
    yield (
        "Health records were reduced to each person's age at the first record of each disease, "
        f"using multimorb {__version__}. Records that were undated, or dated before birth or after "
        "the end of follow-up, were excluded."
    )
    yield from format_observation_methods(observation)
    if result.start_age is not None:
        standard_errors = result.provenance.options["standard_errors"]
        yield format_incidence_methods(observation, result.start_age, standard_errors)
        if (result.diseases["sex"] != ALL_SEXES).any():
            yield "The incidence of a sex-specific disease was estimated within that sex."
    ages = (
        "five-year bands of age at entry and at exit"
        if observation.n_late
        else "five-year age band"
    )
    yield (
        "The expected number of people with each pair of diseases was computed under independence, "
        f"within strata of sex and {ages}."
    )
