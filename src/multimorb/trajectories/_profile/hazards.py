"""The Cox models of `trajectories profile`, and their table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import NotApplicableError
from multimorb.data.cohort import Cohort
from multimorb.data.covariates import EncodedVariable, get_cohort_covariates
from multimorb.numerics._cox.fit import fit_cox
from multimorb.numerics._cox.null_model import CoxNullModel
from multimorb.numerics._cox.risk_sets import RiskSets
from multimorb.numerics.inference import Z_95, compute_two_sided_p
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg
from multimorb.trajectories._profile.landmarks import Periods

#: With fewer cases in all, or inside or outside a cluster, a score test replaces the Wald test.
MIN_WALD_CASES = 200
MIN_WALD_GROUP_CASES = 50
#: A secular trend is adjusted for if its score test exceeds this many standard errors.
MIN_TREND_Z = 3
#: The fields of `_FIT_SCHEMA` that are known for one outcome and cluster.
ClusterFit = dict[str, Any]
_FIT_SCHEMA: dict[str, Any] = {
    "disease": str,
    "cluster": int,
    "log_hr": float,
    "se": float,
    "se_model": float,
    "n_people": int,
    "n_cases": int,
    "n_prevalent": int,
    "weighted_cases": float,
    "expected_cases": float,
    "is_scored": bool,
    "time_updated": bool,
    "paper_log_hr": float,
    "is_refitted": bool,
    "is_trend_adjusted": bool,
    "p": float,
    "test": str,
    "note": str,
}


@dataclass(frozen=True, eq=False, repr=False)
class CovariateDesign:
    """The covariates of every Cox model.

    Attributes
    ----------
    names
        The covariates that vary.
    columns : (n_columns, n_people)
        Centred design columns.
    level_codes
        For each covariate, every person's level from 1, or 0 if missing. A continuous covariate has
        one level.
    birth_proxy : (n_people,) or None
        Standardised age at exit, if the cohort has neither years of birth nor deaths.
    """

    names: Sequence[str]
    columns: FloatArray
    level_codes: Sequence[NDArray[np.uint8]]
    birth_proxy: FloatArray | None

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Encode the covariates of `cohort`, and its years of birth."""
        encoded = map(EncodedVariable.from_series, get_cohort_covariates(cohort))
        covariates = [covariate for covariate in encoded if covariate.n_columns]
        columns = [np.empty((0, len(cohort)))]
        level_codes = []
        for covariate in covariates:
            columns.append(covariate.build_covariate_columns())
            codes = covariate.values + 1 if covariate.levels else 1
            level_codes.append(np.where(np.isnan(covariate.values), 0, codes).astype(np.uint8))
        design = np.vstack(columns)
        names = [covariate.name for covariate in covariates]
        birth_proxy = None
        if "birth_year" not in names and (cohort.died is None or not cohort.died.any()):
            birth_proxy = EncodedVariable.from_series(
                pl.Series(cohort.age, nan_to_null=True)
            ).values
        return cls(names, design - design.mean(axis=1, keepdims=True), level_codes, birth_proxy)

    def find_informative(self, case_rows: IntArray) -> BoolArray:
        """Return a mask of the people whose every level has a case. Other levels have hazard 0."""
        is_informative = np.ones(self.columns.shape[1], bool)
        for codes in self.level_codes:
            has_case = np.bincount(codes[case_rows], minlength=codes.max() + 1) > 0
            if not has_case[1:].all() or not (has_case[0] or codes.all()):
                is_informative &= has_case[codes]
        return is_informative


@dataclass(frozen=True, eq=False, repr=False)
class HazardSample:
    """The periods at risk of one outcome, sorted once for the Cox models of all clusters.

    Attributes
    ----------
    n_people
        Number of people at risk.
    period_indices, people : (n_samples,)
        Each sample's index among the input periods, and its row in the cohort.
    risk_sets
        The samples' times.
    covariates : (n_columns, n_samples)
        The design columns.
    has_repeats
        Whether any person has several samples.
    is_trend_adjusted
        Whether `covariates` includes a proxy for the year of birth.
    """

    n_people: int
    period_indices: IntArray
    people: IntArray
    risk_sets: RiskSets
    covariates: FloatArray
    has_repeats: bool
    is_trend_adjusted: bool = False

    @classmethod
    def from_periods(cls, periods: Periods, onsets: FloatArray, design: CovariateDesign) -> Self:
        """End `periods`, which are in the order of people, at the (n_people,) `onsets`."""
        period_onsets = onsets[periods.people]
        time = np.minimum(periods.stop, period_onsets)
        is_at_risk = periods.start < time
        event = is_at_risk & (period_onsets <= periods.stop)
        n_people = np.count_nonzero(np.diff(periods.people[is_at_risk], prepend=-1))
        has_repeats = n_people < np.count_nonzero(is_at_risk)

        is_informative = design.find_informative(periods.people[event])
        indices = np.flatnonzero(is_at_risk & is_informative[periods.people])
        entry = periods.start[indices]
        order, risk_sets = RiskSets.from_times(
            time[indices], event[indices], entry if np.isfinite(entry).any() else None
        )
        indices = indices[order]
        people = periods.people[indices]
        covariates = design.columns.take(people, axis=1)
        return cls(int(n_people), indices, people, risk_sets, covariates, bool(has_repeats))

    @cached_property
    def _null_model(self) -> CoxNullModel:
        return CoxNullModel.from_risk_sets(self.risk_sets, self.covariates)

    def adjust_for_trend(self, birth_proxy: FloatArray | None) -> Self:
        """Add the (n_people,) `birth_proxy` to the covariates, if the hazard depends on it."""
        if birth_proxy is None:
            return self
        values = birth_proxy[self.people]
        try:
            if self._null_model.compute_covariate_score(values) < MIN_TREND_Z**2:
                return self
        except NotApplicableError:
            return self
        covariates = np.vstack([self.covariates, values])
        return replace(self, covariates=covariates, is_trend_adjusted=True)

    def fit_cluster(self, membership: FloatArray, *, wald_only: bool) -> ClusterFit:
        """Return the fields of `_FIT_SCHEMA` that depend on the (n_samples,) `membership`."""
        n_cases = len(self.risk_sets.event_indices)
        n_observed = membership[self.risk_sets.event_indices].sum()
        row: ClusterFit = {
            "n_people": self.n_people,
            "n_cases": n_cases,
            "weighted_cases": n_observed,
        }
        row["is_trend_adjusted"] = self.is_trend_adjusted
        try:
            null_model = self._null_model
            if not membership.any():
                raise NotApplicableError("no member is at risk")
            n_expected = membership @ null_model.expected_events
            row["expected_cases"] = n_expected
            min_cases = min(n_observed, n_expected, n_cases - n_observed, n_cases - n_expected)
            if not wald_only and (n_cases < MIN_WALD_CASES or min_cases < MIN_WALD_GROUP_CASES):
                row |= {"p": null_model.compute_score_test_p(membership), "test": "score"}
            if not n_observed:
                raise NotApplicableError("no member is a case")
            if n_observed == n_cases:
                raise NotApplicableError("every case is a member")
            fit = fit_cox(
                self.risk_sets,
                membership,
                self.covariates,
                null_model.compute_initial_coefficients(membership),
                self.people if self.has_repeats else None,
            )
        except NotApplicableError as error:
            return row | {"note": f"not fitted: {error}"}
        wald_test = {"p": float(compute_two_sided_p(fit.log_hr / fit.se)), "test": "wald"}
        return wald_test | row | {"log_hr": fit.log_hr, "se": fit.se, "se_model": fit.se_model}


def build_hazards_table(rows: Sequence[ClusterFit], cohort: Cohort) -> pl.DataFrame:
    """Add q-values, hazard ratios with confidence intervals, and disease names to the fits."""
    fits = pl.DataFrame(rows, _FIT_SCHEMA).fill_nan(None)
    # With few cases, the robust standard error is too small.
    interval_se = pl.when(test="score").then(pl.max_horizontal("se", "se_model")).otherwise("se")
    diseases = [outcome for outcome in fits["disease"].unique() if outcome in cohort.diseases]
    names = dict(zip(diseases, cohort.get_disease_names(diseases), strict=True))
    return fits.select(
        "disease",
        "cluster",
        "log_hr",
        "se",
        "p",
        pl.Series("q", adjust_benjamini_hochberg(fits["p"].to_numpy())),
        pl.col("log_hr").exp().alias("hr"),
        (pl.col("log_hr") - Z_95 * interval_se).exp().alias("hr_ci_low"),
        (pl.col("log_hr") + Z_95 * interval_se).exp().alias("hr_ci_high"),
        pl.when(pl.col("p").is_not_null()).then("test"),
        "se_model",
        "n_people",
        "n_cases",
        "is_scored",
        "paper_log_hr",
        pl.Series("name", [names.get(outcome) for outcome in fits["disease"]], pl.String),
        "note",
        "weighted_cases",
        "expected_cases",
        "n_prevalent",
        "time_updated",
        "is_refitted",
        "is_trend_adjusted",
    ).fill_nan(None)
