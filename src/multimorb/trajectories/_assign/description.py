"""Tables and labels that describe the members of each cluster, for either method."""

import textwrap
from collections.abc import Sequence

import numpy as np
import polars as pl

from multimorb.base.result import ColumnFormat
from multimorb.data.cohort import FEMALE, Cohort
from multimorb.trajectories.memberships import Memberships

#: A leading disease is recorded in at least this proportion of a cluster's members, and that
#: proportion exceeds the other clusters' by at least `MIN_LEADING_EXCESS`.
MIN_LEADING_PREVALENCE = 0.25
MIN_LEADING_EXCESS = 0.05
_MAX_LEADING_DISEASES = 3
_MAX_NAME_LENGTH = 50
_MAX_UNDATED_PROPORTION = 0.1
#: The probability of each column of the baseline table that is a quantile of ages or durations.
BASELINE_QUANTILES = {
    "entry_age": 0.5,
    "exit_age": 0.5,
    "exit_age_q1": 0.25,
    "exit_age_q3": 0.75,
    "follow_up_years": 0.5,
}
DESCRIPTION_COLUMN_FORMATS = {
    "prevalence": ColumnFormat("Prevalence", ".1%"),
    "entry_age": ColumnFormat("Age at entry", ".0f"),
    "exit_age": ColumnFormat("Age at exit", ".0f"),
    "follow_up_years": ColumnFormat("Follow-up (years)", ".0f"),
    "share_female": ColumnFormat("Female", ".0%"),
    "share_died": ColumnFormat("Died", ".0%"),
    "share_diagnosed": ColumnFormat("Any diagnosis", ".0%"),
    "mean_diagnoses": ColumnFormat("Diagnoses per person", ".1f"),
}


def build_prevalence_table(
    cohort: Cohort, members: Memberships, diseases: Sequence[str]
) -> pl.DataFrame:
    """Return the proportion of each cluster's members who have a record of each of `diseases`.

    `median_onset` is null if at least a tenth of those cases are prevalent, and therefore undated.
    """
    n_clusters = len(members.p)
    case_counts = np.zeros((len(diseases), n_clusters), int)
    median_onsets = np.full(case_counts.shape, np.nan)
    for index, disease in enumerate(diseases):
        case_rows, onsets = cohort.get_cases(disease)
        clusters = members.cluster[case_rows]
        case_counts[index] = np.bincount(clusters, minlength=n_clusters + 1)[1:]
        risk_start = cohort.risk_start[case_rows]
        is_prevalent = (onsets <= risk_start) & (risk_start > 0)
        n_prevalent = np.bincount(clusters[is_prevalent], minlength=n_clusters + 1)[1:]
        is_dated = n_prevalent < _MAX_UNDATED_PROPORTION * case_counts[index]
        onsets = np.where(is_prevalent, 0, onsets)
        for column in np.flatnonzero(is_dated):
            median_onsets[index, column] = np.median(onsets[clusters == column + 1])
    sizes = np.bincount(members.cluster, minlength=n_clusters + 1)[1:]
    other_case_counts = case_counts.sum(axis=1, keepdims=True) - case_counts
    with np.errstate(invalid="ignore"):
        prevalence = case_counts / sizes
        other_prevalence = other_case_counts / (sizes.sum() - sizes)
    return build_disease_cluster_index(cohort, diseases, n_clusters).with_columns(
        pl.Series("n_people", np.tile(sizes, len(diseases))),
        pl.Series("n_cases", case_counts.ravel()),
        pl.Series("prevalence", prevalence.ravel(), nan_to_null=True),
        pl.Series("excess", (prevalence - other_prevalence).ravel(), nan_to_null=True),
        pl.Series("median_onset", median_onsets.ravel(), nan_to_null=True),
    )


def build_disease_cluster_index(
    cohort: Cohort, diseases: Sequence[str], n_clusters: int
) -> pl.DataFrame:
    """Return the columns `disease`, `name` and `cluster`, with clusters varying fastest."""
    disease_table = pl.DataFrame(
        {"disease": diseases, "name": cohort.get_disease_names(diseases)},
        {"disease": pl.String, "name": pl.String},
    )
    clusters = pl.DataFrame({"cluster": np.arange(1, n_clusters + 1)})
    return disease_table.join(clusters, how="cross", maintain_order="left_right")


def build_baseline_table(
    cohort: Cohort, members: Memberships, diseases: Sequence[str]
) -> pl.DataFrame:
    """Return each cluster's ages, follow-up, sex, deaths and number of diagnoses of `diseases`.

    Ages and follow-up are medians. A column is null if the cohort does not record its variable.
    """
    diagnosis_counts = np.zeros(len(cohort), np.int32)
    for disease in diseases:
        case_rows, _ = cohort.get_cases(disease)
        diagnosis_counts[case_rows] += 1
    people = pl.DataFrame(
        {"cluster": members.cluster, "exit_age": cohort.age, "n_diagnoses": diagnosis_counts}
    ).with_columns(
        entry_age=pl.Series(cohort.entry_age)
        if cohort.has_late_entry
        else pl.lit(None, pl.Float64),
        is_female=cohort.covariates.get_column("Sex", default=pl.lit(None, pl.String)) == FEMALE,
        died=pl.lit(None, pl.Boolean) if cohort.died is None else pl.Series(cohort.died),
    )
    exit_age = pl.col("exit_age")
    is_female = pl.col("is_female")
    n_diagnoses = pl.col("n_diagnoses")
    table = people.group_by(pl.col("cluster").cast(int)).agg(
        n_people=pl.len().cast(int),
        entry_age=pl.col("entry_age").median(),
        exit_age=exit_age.median(),
        exit_age_q1=exit_age.quantile(0.25, "linear"),
        exit_age_q3=exit_age.quantile(0.75, "linear"),
        follow_up_years=(exit_age - pl.col("entry_age").fill_null(0)).median(),
        n_female=_count_true(is_female),
        n_male=_count_true(~is_female),
        share_female=is_female.mean(),
        n_died=_count_true(pl.col("died")),
        share_died=pl.col("died").mean(),
        n_diagnosed=_count_true(n_diagnoses > 0),
        share_diagnosed=(n_diagnoses > 0).mean(),
        mean_diagnoses=n_diagnoses.mean(),
    )
    clusters = pl.DataFrame({"cluster": np.arange(1, len(members.p) + 1)})
    table = clusters.join(table, "cluster", "left", maintain_order="left")
    return table.with_columns(pl.col("n_people").fill_null(0))


def _count_true(condition: pl.Expr) -> pl.Expr:
    """Count the rows that meet `condition`, or give null if it is null in all of them."""
    return pl.when(condition.count() > 0).then(condition.sum().cast(int))


def find_leading_diseases(prevalence: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `prevalence` that label each cluster, by descending `excess`."""
    return (
        prevalence.filter(
            pl.col("prevalence") >= MIN_LEADING_PREVALENCE, pl.col("excess") >= MIN_LEADING_EXCESS
        )
        .sort("excess", descending=True, maintain_order=True)
        .group_by("cluster", maintain_order=True)
        .head(_MAX_LEADING_DISEASES)
    )


def format_labels(
    prevalence: pl.DataFrame, baseline: pl.DataFrame, size_texts: Sequence[str | None]
) -> pl.Series:
    """Return a label for each cluster, such as "J45 Asthma (95%, onset 12); n=210".

    A cluster with no leading disease is described by its mean number of diagnoses. A cluster whose
    entry of `size_texts` is None has no label. The optional column `relation` of `prevalence`
    precedes each percentage, as in ">95%".
    """
    leading = find_leading_diseases(prevalence)
    mean_diagnoses = pl.col("mean_diagnoses")
    n_people = pl.col("n_people").filter(mean_diagnoses.is_not_null())
    overall_mean = baseline.select((mean_diagnoses * pl.col("n_people")).sum() / n_people.sum())
    labels: list[str | None] = []
    for cluster, (mean, size_text) in enumerate(
        zip(baseline["mean_diagnoses"], size_texts, strict=True), 1
    ):
        terms = []
        for row in leading.filter(cluster=cluster).iter_rows(named=True):
            details = f"{row.get('relation', '')}{row['prevalence']:.0%}"
            if row["median_onset"] is not None:
                details += f", onset {row['median_onset']:.0f}"
            name = textwrap.shorten(row["name"] or "", _MAX_NAME_LENGTH, placeholder="…")
            terms.append(" ".join(filter(None, [row["disease"], name, f"({details})"])))
        if not terms and mean is not None:
            kind = "Low morbidity" if mean < overall_mean.item() else "No predominant disease"
            if len(baseline) == 1:
                kind = "All people"
            terms.append(f"{kind} ({mean:.1f} diagnoses per person)")
        labels.append(size_text and "; ".join([*terms, f"n={size_text}"]))
    return pl.Series("label", labels, pl.String)
