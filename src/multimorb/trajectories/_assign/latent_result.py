"""The result of `assign` and `run` for the latent class method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories._assign import class_tables
from multimorb.trajectories._assign.description import build_disease_cluster_index
from multimorb.trajectories._assign.result import MembershipResult, build_numbered_columns
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.fitting import LatentFit

#: The end of the summary line for each structure that is not evidence of distinct classes.
_STRUCTURE_HEADLINES = {
    "continuum": "; the data show only a continuum of disease burden",
    "graded": "; the classes are grades of a continuum of disease burden",
    "diffuse": "; their number has no clear optimum, so they may only approximate a continuum",
    "rising": "; the fit still improves at the edge of the search, so they may be a continuum",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LatentMembershipResult(MembershipResult):
    """A `MembershipResult` of the latent class method.

    Attributes
    ----------
    model : LatentClassModel
        The model whose classes were assigned.
    fit : LatentFit or None
        The held-out likelihoods, and whether the data show classes or a continuum, if the result
        is from `run`.
    """

    method = "latent"
    _main_columns = ("burden", "target_hr", "target_risk")
    _method_column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "cluster": ColumnFormat("Class"),
        "burden": ColumnFormat("Burden", ".1f"),
        "target_hr": ColumnFormat("Target hazard ratio", ".2f"),
        "target_risk": ColumnFormat("Target risk", ".1%"),
        "held_out_log_likelihood": ColumnFormat("Held-out log likelihood", ".4f"),
        "gain": ColumnFormat("Gain", ".4f"),
    }

    model: LatentClassModel
    assigner: LatentAssigner
    fit: LatentFit | None = None

    @property
    def frailty(self) -> FloatArray:
        """Each person's posterior mean frailty, in standard deviations."""
        return self.assigner.frailty

    @cached_property
    def class_hazards(self) -> pl.DataFrame:
        """Each class's hazard ratio for each disease, against the average and against class 1.

        `weighted_cases` sums the class probabilities of the cohort's cases.
        """
        hazards, baseline_hazards = class_tables.compute_cumulative_hazards(self.model)
        weighted_cases = np.zeros(hazards.T.shape)
        for index, code in enumerate(self.assigner.codes):
            if code is not None:
                case_rows, _ = self.cohort.get_cases(code)
                weighted_cases[index] = self._weights[:, case_rows].sum(axis=1)
        index_table = build_disease_cluster_index(self.cohort, self.model.diseases, self.model.k)
        return index_table.with_columns(
            pl.Series("hr", (hazards / baseline_hazards).T.ravel()),
            pl.Series("hr_vs_class_1", (hazards / hazards[0]).T.ravel()),
            pl.Series("weighted_cases", weighted_cases.ravel()),
        )

    @property
    def loadings(self) -> pl.DataFrame:
        """Each disease's log hazard ratio and hazard ratio per standard deviation of frailty."""
        return self.class_hazards.filter(cluster=1).select(
            "disease",
            "name",
            loading=pl.Series(self.model.loadings),
            hr=pl.Series(np.exp(self.model.loadings)),
        )

    @cached_property
    def age_profiles(self) -> pl.DataFrame:
        """Each class's incident diagnoses per person-year, in five-year bands of age."""
        return class_tables.build_age_profile_table(
            self.cohort, self._weights, self.assigner.diseases
        )

    @cached_property
    def target_risk(self) -> pl.DataFrame | None:
        """Each class's cumulative incidence of any target by age, or None without a target."""
        if not self.targets:
            return None
        return class_tables.build_target_risk_table(self.cohort, self._weights, self.targets)

    @cached_property
    def risk_age(self) -> float | None:
        """The age at which the table `clusters` gives each class's risk of a target, if any."""
        return None if self.target_risk is None else class_tables.select_risk_age(self.target_risk)

    @cached_property
    def mean_probabilities(self) -> FloatArray:
        """The mean probability of each class (columns) among each class's members (rows)."""
        return class_tables.compute_mean_probabilities(self.members)

    @cached_property
    def _weights(self) -> FloatArray:
        """The membership probabilities, with 0 for the people who have no class."""
        p = self.members.p
        return p if self.members.cluster.all() else np.nan_to_num(p)

    def _format_clusters(self, targets: Sequence[str]) -> str:
        classes = "1 latent class" if self.model.k == 1 else f"{self.model.k} latent classes"
        text = f"{classes} of {format_count(len(self.model.diseases), 'disease')}"
        if self.fit is None:
            return text
        if self.model.k > 1 or not self.fit.is_k_fixed:
            text += _STRUCTURE_HEADLINES.get(self.fit.structure, "")
        return text if self.fit.converged else f"{text}; EM did NOT converge"

    def _build_method_tables(self) -> dict[str, pl.DataFrame]:
        clusters = pl.Series("cluster", np.arange(1, self.model.k + 1))
        mean_p = build_numbered_columns("mean_p", self.mean_probabilities.T)
        tables = {
            "class_hazards": self.class_hazards,
            "loadings": self.loadings,
            "age_profiles": self.age_profiles,
            "certainty": pl.DataFrame([clusters, *mean_p]),
        }
        if self.target_risk is not None:
            tables["target_risk"] = self.target_risk
        if self.fit:
            tables["models"] = self.fit.models
            tables["excluded_diseases"] = pl.DataFrame(
                list(self.fit.excluded_diseases.items()),
                {"disease": pl.String, "reason": pl.String},
                orient="row",
            )
        return tables

    def _build_cluster_columns(self) -> list[pl.Series]:
        model = self.model
        columns = [pl.Series("burden", model.burden), pl.Series("prior", model.proportions)]
        if model.targets and model.k > 1:
            hazards, _ = class_tables.compute_cumulative_hazards(model)
            target_hazards = hazards[:, np.isin(model.diseases, model.targets)].sum(axis=1)
            columns.append(pl.Series("target_hr", target_hazards / target_hazards[0]))
        if self.target_risk is not None and self.risk_age is not None:
            risks = self.target_risk.filter(age=self.risk_age)["cumulative_incidence"]
            columns += [
                risks.alias("target_risk"),
                pl.Series("risk_from_age", [self.target_risk["age"][0]] * model.k),
                pl.Series("risk_to_age", [self.risk_age] * model.k),
            ]
        return columns

    def _build_person_columns(self) -> list[pl.Series]:
        return [pl.Series("frailty", self.frailty, nan_to_null=True)]

    def _count_observed_intervals(self) -> IntArray:
        cohort = self.cohort
        first_bands = np.searchsorted(self.model.age_cuts, cohort.risk_start, side="right")
        last_bands = np.searchsorted(self.model.age_cuts, cohort.age)
        return np.where(cohort.age > cohort.risk_start, last_bands - first_bands + 1, 0)
