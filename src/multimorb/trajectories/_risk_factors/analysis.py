"""Regression of cluster membership on risk factors."""

from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import collect_sources
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data.cohort import Cohort
from multimorb.data.covariates import EncodedVariable
from multimorb.data.factors import Factors
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.name_matching import normalise_name
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories._risk_factors.class_regression import ClassRegression
from multimorb.trajectories._risk_factors.design import (
    build_covariates,
    encode_factors,
    join_factors,
)
from multimorb.trajectories._risk_factors.imputation import Imputer
from multimorb.trajectories._risk_factors.regressions import (
    CoefficientEstimates,
    LinearRegression,
    pool_imputations,
)
from multimorb.trajectories._risk_factors.result import (
    RiskFactorResult,
    build_effects_table,
    build_factors_table,
    count_term_support,
)
from multimorb.trajectories.analysis_sample import AnalysisSample, PeopleSelection

if TYPE_CHECKING:
    from multimorb.trajectories.latent.assigner import LatentAssigner

MAX_TERMS = 300
_Regression = LinearRegression | ClassRegression


def risk_factors(
    cohort: Cohort,
    *,
    model: ClusterModel,
    factors: Factors | None = None,
    paper: bool = False,
    people: PeopleSelection | None = None,
    imputations: int = 10,
    allow_missing: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> RiskFactorResult:
    """Regress membership of each cluster on risk factors, adjusting for sex, entry and birth year.

    With a score model, the membership log odds are regressed linearly, and also on age. With a
    latent class model, the effects are log odds ratios of the latent class itself, which uncertain
    memberships do not attenuate, and a factor may also shift the frailty.

    Each factor has a single-factor model on its complete cases. The joint model has all factors and
    all people, with multiple imputation by predictive mean matching. Standard errors are robust.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    model : TrajectoryModel or LatentClassModel
        From `run`, `fit` or `multimorb.read_model`.
    factors : Factors, optional
        From `multimorb.read_factors`. By default, the cohort's covariates other than Sex.
    paper : bool, default False
        Follow the published procedure: single imputation by the mean of five nearest neighbours,
        linear age, classical standard errors, and confident assignments only. Its type I error is
        inflated. It requires a score model.
    people : {"all", "confident"}, optional
        "confident" excludes low-confidence assignments. The default is "all", or "confident" with
        `paper`.
    imputations : int, default 10
        Number of imputed data sets, from 2 to 200.
    allow_missing : bool, default False
        Treat the model's diseases that are absent from `cohort` as never diagnosed. By default,
        they raise an error.
    seed : int, default 1
        Random seed. The result does not depend on `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Fits the models in place of local threads, as from `multimorb.scheduler`.

    Returns
    -------
    RiskFactorResult
        The tables `effects`, with a row for each model, term and cluster, and `factors`. The effect
        of a continuous factor is per standard deviation. A latent class model adds `frailty`.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.
    - Bakk Z, Kuha J (2018). Two-step estimation of models between latent classes and external
      variables. Psychometrika 83, 871–892.
    - Little RJA (1988). Missing-data adjustments in large surveys. Journal of Business and Economic
      Statistics 6, 287–296.
    - Barnard J, Rubin DB (1999). Small-sample degrees of freedom with multiple imputation.
      Biometrika 86, 948–955.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> model = mm.trajectories.run(cohort, target="F32", k=3, starts=5, budget=0.1).model
    >>> factors = mm.simulate.factors(cohort)
    >>> result = mm.trajectories.risk_factors(cohort, model=model, factors=factors, imputations=2)
    >>> result.tables()["effects"].filter(factor="bmi", cluster=1)["model"].to_list()
    ['single', 'joint']
    """
    check_range("imputations", imputations, 2, 200, integer=True)
    check_seed(seed)
    if paper and isinstance(model, LatentClassModel):
        raise InputError(
            "`paper` requires a score model, but `model` is a latent class model. Omit `paper`.",
            parameter="paper",
        )
    sample = AnalysisSample.from_cohort(
        cohort, model, people, paper=paper, allow_missing=allow_missing, threads=threads
    )
    rows, columns = join_factors(sample, factors)
    input_factors = encode_factors(columns, sample.warnings)
    # Sorting by name makes the random draws independent of the order of the input columns.
    sorted_factors = sorted(input_factors, key=lambda factor: normalise_name(factor.name))
    n_terms = sum(factor.n_columns for factor in sorted_factors)
    if n_terms > MAX_TERMS:
        raise InputError(
            f"The risk factors have {n_terms:,} terms; the maximum is {MAX_TERMS}. Select fewer "
            "columns with `only` when reading the factors.",
            parameter="factors",
        )
    covariate_columns = build_covariates(sample, rows, paper)
    covariates = np.vstack(list(covariate_columns.values()))

    with open_executor(threads, executor) as pool:
        regression = _build_regression(sample, rows, covariates, paper)
        fit_single = partial(_fit_single_factor, covariates, regression)
        single_fits = map_with_progress(pool, fit_single, sorted_factors, "Single factors")
        has_missing = any(np.isnan(factor.values).any() for factor in sorted_factors)
        if has_missing and not paper:
            predictors = np.vstack([np.ones(len(rows)), regression.predictors, covariates])
            imputer = Imputer(predictors, sorted_factors)
            fit_joint = partial(_fit_imputed_model, imputer, regression, n_terms)
            seeds = np.random.SeedSequence(seed).spawn(imputations)
            joint_fit = pool_imputations(map_with_progress(pool, fit_joint, seeds, "Imputations"))
        else:
            imputer = Imputer(covariates, sorted_factors)
            if has_missing:
                design = imputer.impute_knn(np.random.default_rng(seed), pool)
                imputations = 1
            else:
                design = imputer.build_design()
                imputations = 0
            joint_fit = regression.fit_terms(design.T, n_terms)

    fits = {
        "single": CoefficientEstimates(*np.concatenate(single_fits, axis=1)),
        "joint": joint_fit,
    }
    input_order = pl.col("factor").cast(pl.Enum([factor.name for factor in input_factors]))

    def build_table(responses: slice) -> pl.DataFrame:
        tables = [
            build_effects_table(name, fit.select_responses(responses), sorted_factors)
            for name, fit in fits.items()
        ]
        return pl.concat(tables).sort(pl.col("model") == "joint", input_order, maintain_order=True)

    effects = build_table(slice(model.k))
    frames = {"effects": effects, "factors": build_factors_table(input_factors)}
    if isinstance(model, LatentClassModel):
        frames["frailty"] = build_table(slice(model.k, None)).drop("cluster")
    if inestimable := effects.filter(pl.col("beta").is_null())["factor"].unique().sort().to_list():
        sample.warnings.append(
            f"Some terms of {format_list(inestimable)} are not estimable: they depend on one or "
            "two people, or are collinear with the covariates and the other factors."
        )
    options = {
        "method": "latent" if isinstance(model, LatentClassModel) else "scores",
        "paper": paper,
        "imputations": imputations,
        "allow_missing": allow_missing,
        "n_people": len(rows),
        "has_sex": "Sex" in cohort.covariates.columns,
        "adjusted_for": [name for name in covariate_columns if name != "intercept"],
    }
    provenance = sample.build_provenance("risk-factors", options, seed, *collect_sources(factors))
    provenance.emit_warnings()
    return RiskFactorResult(
        provenance, model, frames, sample.count_people(rows), count_term_support(input_factors)
    )


def _build_regression(
    sample: AnalysisSample, rows: IntArray, covariates: FloatArray, paper: bool
) -> _Regression:
    """Return the regression that suits the model, for `rows` of the sample."""
    if isinstance(sample.model, TrajectoryModel):
        return LinearRegression(sample.members.log_odds[:, rows], robust=not paper)
    posterior = cast("LatentAssigner", sample.assigner).compute_posterior(rows)
    return ClassRegression.from_posterior(posterior, sample.model.proportions, covariates)


def _fit_single_factor(
    covariates: FloatArray, regression: _Regression, factor: EncodedVariable
) -> CoefficientEstimates:
    is_observed = ~np.isnan(factor.values)
    design = np.vstack([covariates, factor.build_design_columns()]).compress(is_observed, axis=1)
    return regression.select_people(is_observed).fit_terms(design, factor.n_columns)


def _fit_imputed_model(
    imputer: Imputer, regression: _Regression, n_terms: int, seed: np.random.SeedSequence
) -> CoefficientEstimates:
    """Draw one imputation, and fit the joint model to it.

    The imputer's first columns are an intercept and `regression.predictors`, without which the
    imputed values would attenuate the effects. They are dropped before the fit.
    """
    design = imputer.impute_pmm(np.random.default_rng(seed))
    return regression.fit_terms(design[:, 1 + len(regression.predictors) :].T, n_terms)
