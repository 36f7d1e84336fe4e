"""The report's description of each cluster's members, under disclosure control."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from multimorb.base.arrays import BoolArray
from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.base.formatting import format_list
from multimorb.numerics.cluster_metrics import MAX_DISSOLVED_JACCARD, MIN_STABLE_JACCARD
from multimorb.report import style
from multimorb.report.disclosure.cohorts import count_assigned
from multimorb.report.disclosure.control import build_count_column
from multimorb.report.page import ReportFigure, ReportTable
from multimorb.report.plots import heatmap
from multimorb.report.trajectories.fit import mask_cluster_sizes
from multimorb.trajectories import MembershipResult
from multimorb.trajectories._assign import description
from multimorb.trajectories._run.stability import MAX_STABILITY_PEOPLE

_MAX_DISEASES_PER_CLUSTER = 6
_MAX_DISEASES = 30
_MIN_PLOTTED_EXCESS = 0.02
_MAX_ANNOTATED_CLUSTERS = 15


@dataclass(frozen=True)
class ClusterDescription:
    """The exportable sizes, labels, baseline, prevalences and stability of a result's clusters.

    Attributes
    ----------
    result
        The memberships.
    rule
        The minimum cell count rule.
    nouns
        The singular and plural of "cluster" or "class".
    has_estimate
        Mask of the clusters whose fitted parameters rest on enough people to be shown.
    n_fitted
        Number of people to whom `run` fitted the model.
    """

    result: MembershipResult
    rule: DisclosureRule
    nouns: tuple[str, str]
    has_estimate: BoolArray
    n_fitted: int

    @cached_property
    def sizes(self) -> list[MaskedCount]:
        """The size of each cluster, with the small ones merged into the largest."""
        n_assigned = count_assigned(self.result, self.rule).value
        return mask_cluster_sizes(self.result.sizes, n_assigned, self.rule)

    @cached_property
    def low_confidence_counts(self) -> list[MaskedCount | None]:
        """The number of low-confidence members of each cluster, or None for a small cluster."""
        counts = self.result.get_main_table()["n_low_confidence", "n_people"].rows()
        return [
            None if size.relation == "<" else self.rule.mask_subgroup(count, total, size)
            for size, (count, total) in zip(self.sizes, counts, strict=True)
        ]

    @cached_property
    def prevalence(self) -> pl.DataFrame:
        """The prevalences, rounded to a percent, as an exact one would reveal a cluster's size.

        One with few cases is blank, and one with few non-cases is a lower bound (`relation` ">").
        """
        rule = self.rule
        table = self.result.prevalence
        if not rule.is_active:
            return table.with_columns(relation=pl.lit(""))
        n_people = pl.col("n_people")
        n_cases = pl.col("n_cases")
        stated_sizes = pl.Series([size.value for size in self.sizes]).gather(table["cluster"] - 1)
        is_bound = rule.is_small(n_people - n_cases)
        lower_bound = (100 * (1 - rule.min_count / pl.lit(stated_sizes))).floor().clip(0, 99) / 100
        value = pl.when(is_bound).then(lower_bound).otherwise(pl.col("prevalence").round(2))
        is_reportable = rule.is_sufficient(n_people) & ~rule.is_small(n_cases)
        return table.with_columns(
            prevalence=pl.when(is_reportable).then(value),
            median_onset=pl.when(rule.is_sufficient(n_cases / 2)).then(
                pl.col("median_onset").round()
            ),
            excess=pl.when(is_reportable).then("excess"),
            relation=pl.when(is_bound).then(pl.lit(">")).otherwise(pl.lit("")),
        ).filter(rule.is_sufficient(n_cases.sum().over("disease")))

    @cached_property
    def baseline(self) -> pl.DataFrame:
        """The baseline table, with ages rounded to years and proportions to a percent."""
        rule = self.rule
        table = self.result.baseline
        if not rule.is_active:
            return table
        n_people = pl.col("n_people")
        quantiles = [
            pl.Series(
                name,
                [
                    rule.mask_age_quantile(age, probability, n)
                    for age, n in table[name, "n_people"].rows()
                ],
                pl.Float64,
            )
            for name, probability in description.BASELINE_QUANTILES.items()
        ]
        cells = {
            "share_female": (pl.col("n_female"), pl.col("n_male")),
            "share_died": (pl.col("n_died"), n_people - pl.col("n_died")),
            "share_diagnosed": (pl.col("n_diagnosed"), n_people - pl.col("n_diagnosed")),
        }
        proportions = [
            pl.when(~rule.is_small(count) & ~rule.is_small(complement)).then(pl.col(name).round(2))
            for name, (count, complement) in cells.items()
        ]
        has_mean = rule.is_sufficient(n_people) & ~rule.is_small(pl.col("n_diagnosed"))
        return table.with_columns(
            *quantiles, *proportions, pl.when(has_mean).then(pl.col("mean_diagnoses").round(1))
        )

    def build_clusters_table(self, burden_definition: str) -> ReportTable:
        """Return each cluster's size, burden, stability and label."""
        n_assigned = max(1, count_assigned(self.result, self.rule).value)
        proportions = [
            None if size.relation == "<" else size.plot_value / n_assigned for size in self.sizes
        ]
        size_texts = [size.cell_text if size.plot_value else None for size in self.sizes]
        table = self.result.get_main_table()
        estimates = [name for name in ("burden", "stability") if name in table]
        table = table.select(
            "cluster",
            build_count_column("n_people", self.sizes),
            pl.Series("share", proportions, pl.Float64),
            build_count_column("n_low_confidence", self.low_confidence_counts),
            *(pl.when(pl.Series(self.has_estimate)).then(name) for name in estimates),
            description.format_labels(self.prevalence, self.baseline, size_texts),
        )
        caption = (
            f"The {self.nouns[1]}, by ascending burden: {burden_definition}. A label names up to "
            "three diseases that at least "
            f"{description.MIN_LEADING_PREVALENCE:.0%} of the n members have, and that are "
            f"more common than in the other {self.nouns[1]}, with their prevalence and, "
            "where onsets are dated, their median age at onset."
        )
        if "stability" in table:
            caption += " Stability is the mean Jaccard index over bootstrap resamples."
        return ReportTable("clusters", caption, table)

    def build_baseline_table(self) -> ReportTable:
        """Return each cluster's ages, follow-up, sex, deaths and number of diagnoses."""
        quartiles = [
            None if low is None else f"{low:.0f} to {high:.0f}"
            for low, high in self.baseline["exit_age_q1", "exit_age_q3"].rows()
        ]
        table = self.baseline.select(
            "cluster",
            build_count_column("n_people", self.sizes),
            "entry_age",
            "exit_age",
            pl.Series("exit_age_quartiles", quartiles, pl.String),
            # Without late entry, the follow-up equals the age at exit.
            pl.when(pl.col("entry_age").is_not_null()).then("follow_up_years"),
            "share_female",
            "share_died",
            "share_diagnosed",
            "mean_diagnoses",
        )
        caption = (
            f"Characteristics of the members of each {self.nouns[0]}. Ages and follow-up are "
            "medians, and diagnoses are those of the model's diseases and targets."
        )
        return ReportTable("baseline", caption, table)

    def build_prevalence_figures(self) -> list[ReportFigure]:
        """Return the heat map of prevalences, or no figure if none is reportable."""
        diseases = _select_plotted_diseases(self.prevalence, self.result.targets)
        if not diseases or self.prevalence["prevalence"].is_null().all():
            return []
        singular, plural = self.nouns
        caption = (
            f"The percentage of each {singular}'s members who have a record of each disease, for "
            f"any targets and the most over-represented diseases. The records define the {plural}, "
            "and members differ in age, so the differences are descriptive."
        )
        if self.rule.is_active:
            caption += f" Grey: 1 to {self.rule.min_count - 1:,} cases, or too few people."
        return [ReportFigure("diseases", caption, partial(self._plot_prevalence, diseases))]

    def format_sizes(self, low_confidence_rule: str) -> str:
        """Return sentences on the clusters' sizes, and on the people with low confidence."""
        low_confidence = self._format_low_confidence()
        if low_confidence == "0":
            sentence = "No assignment has low confidence, which applies to people who"
        else:
            sentence = f"Confidence is low for {low_confidence} people, who"
        sentence += f" {low_confidence_rule}."
        if len(self.sizes) == 1:
            return sentence
        sizes = sorted(self.sizes, key=lambda count: (count.value, count.relation != "<"))
        return (
            f"The {self.nouns[1]} are numbered by ascending burden, and have from {sizes[0]} to "
            f"{sizes[-1]} members. {sentence}"
        )

    def format_stability(self) -> list[str]:
        """Return a paragraph that classifies the clusters by stability, if it was assessed."""
        if self.result.stability is None:
            return []
        jaccard = pl.col("stability")
        table = self.result.stability.filter(self.has_estimate)
        groups = {
            f"stable (at least {MIN_STABLE_JACCARD:g})": jaccard >= MIN_STABLE_JACCARD,
            "uncertain": jaccard.is_between(MAX_DISSOLVED_JACCARD, MIN_STABLE_JACCARD, "none"),
            f"not stable (at most {MAX_DISSOLVED_JACCARD:g})": jaccard <= MAX_DISSOLVED_JACCARD,
        }
        clauses = []
        for status, condition in groups.items():
            clusters = table.filter(condition)["cluster"]
            if len(clusters) == 1:
                clauses.append(f"{self.nouns[0]} {clusters[0]} is {status}")
            elif len(clusters):
                clauses.append(
                    f"{self.nouns[1]} {format_list(clusters, max_items=50)} are {status}"
                )
        if not clauses:
            return []
        n_resamples = self.result.provenance.options["stability"]
        text = (
            f"By the mean Jaccard index over {n_resamples:,} bootstrap resamples, "
            f"{'; '.join(clauses)}. A stable {self.nouns[0]} is reproducible, but may still be "
            "part of a continuum."
        )
        if self.n_fitted > MAX_STABILITY_PEOPLE:
            text += (
                f" The resamples have {MAX_STABILITY_PEOPLE:,} people, so they understate the "
                "stability of the full fit."
            )
        return [text]

    def format_stability_methods(self, refit: str) -> list[str]:
        """Return the methods sentence on stability, in which each resample undergoes `refit`."""
        if self.result.stability is None:
            return []
        sample = "the fitted sample"
        if self.n_fitted > MAX_STABILITY_PEOPLE:
            sample = f"{MAX_STABILITY_PEOPLE:,} randomly selected people of {sample}"
        return [
            f"The stability of a {self.nouns[0]} was its mean Jaccard index with the most similar "
            f"{self.nouns[0]} (Hennig 2007) after {refit} on each of "
            f"{self.result.provenance.options['stability']:,} bootstrap resamples of {sample}."
        ]

    def _format_low_confidence(self) -> str:
        """Sum the unmasked counts alone, because the exact total would reveal a masked one."""
        counts = self.low_confidence_counts
        total = sum(count.value for count in counts if count and count.relation != "<")
        n_small = sum(count is None or count.relation == "<" for count in counts)
        if all(count and not count.relation for count in counts):
            return f"{total:,}"
        return f"at least {total:,}" if total else f"fewer than {n_small * self.rule.min_count:,}"

    def _plot_prevalence(self, diseases: Sequence[str]) -> Figure:
        n_clusters = self.result.model.k
        rows = [self.prevalence.filter(disease=disease) for disease in diseases]
        percentages = 100 * np.array([row["prevalence"].to_numpy() for row in rows])
        annotations = [
            [
                f"{relation}{value:.0f}"
                for relation, value in zip(row["relation"], values, strict=True)
            ]
            for row, values in zip(rows, percentages, strict=True)
        ]
        figure = style.create_figure(
            max(1.8, 0.9 + heatmap.ROW_HEIGHT * len(diseases)),
            min(style.PAGE_WIDTH, 3.8 + 0.4 * n_clusters),
        )
        axes = figure.add_subplot(
            xlabel=self.nouns[0].capitalize(), facecolor=heatmap.MISSING_COLOUR
        )
        mesh = heatmap.plot_heatmap(
            axes,
            percentages,
            row_labels=heatmap.format_disease_labels(diseases, [row["name"][0] for row in rows]),
            column_labels=[str(index + 1) for index in range(n_clusters)],
            annotations=annotations if n_clusters <= _MAX_ANNOTATED_CLUSTERS else None,
            cmap="Blues",
            vmin=0,
        )
        figure.colorbar(mesh, label="Prevalence (%)", shrink=0.7, aspect=30)
        return figure


def _select_plotted_diseases(prevalence: pl.DataFrame, targets: Sequence[str]) -> list[str]:
    """Return the `targets`, then the diseases with the largest excess prevalence, by cluster."""
    excess = pl.col("excess")
    rank = excess.rank("ordinal", descending=True).over("cluster")
    leading = (
        prevalence.filter((rank <= _MAX_DISEASES_PER_CLUSTER) & (excess >= _MIN_PLOTTED_EXCESS))
        .sort("excess", descending=True, maintain_order=True)
        .unique("disease", keep="first", maintain_order=True)
        .head(_MAX_DISEASES)
        .sort("cluster", maintain_order=True)
    )
    reportable_targets = [target for target in targets if target in prevalence["disease"]]
    return list(dict.fromkeys([*reportable_targets, *leading["disease"]]))
