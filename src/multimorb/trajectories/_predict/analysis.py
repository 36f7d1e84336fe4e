"""`trajectories predict`: each person's absolute risk of each disease within a horizon."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed, check_type
from multimorb.data.cohort import Cohort
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.mortality import fit_mortality
from multimorb.data.observation import ObservationSummary
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories._predict.absolute_risk import Float32Array
from multimorb.trajectories._predict.evaluation import (
    Evaluation,
    EvaluationUnavailableError,
    evaluate_predictor,
)
from multimorb.trajectories._predict.landmarks import get_death_mask
from multimorb.trajectories._predict.predictor import RiskPredictor
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.fitting import MIN_CASES, fit_latent
from multimorb.trajectories.latent.records import match_diseases

MIN_HORIZON = 0.01
MAX_HORIZON = 100


@dataclass(frozen=True, eq=False, repr=False)
class PredictionResult(Result):
    """Each person's absolute risks, and their held-out accuracy.

    Attributes
    ----------
    risks : polars.DataFrame
        `id`, then the risk of each modelled disease. It is null for a disease that the person has,
        for a person who has died, and for a person of unknown age.
    death_risks : polars.DataFrame or None
        `id` and the risk of `death`, or None if no deaths are recorded.
    diseases : polars.DataFrame
        For each disease, its cases, the living people who have it, the people with a risk, their
        mean risk, and the reason if the disease was not evaluated.
    people : polars.DataFrame
        The number of people without risks, by reason, and then the number with risks.
    evaluation : Evaluation or None
        The held-out accuracy, or None if it was not evaluated.
    evaluation_failure : str or None
        The reason why `evaluation` is None.
    model : LatentClassModel
        The model that gave the risks.
    is_model_fitted_here : bool
        Whether `model` was fitted to this cohort, because a model of scores was supplied.
    mortality_source : {"model", "cohort"} or None
        The source of the hazard of death, or None if the risks assume that no one dies.
    n_extrapolated : int
        Number of people whose horizon includes ages at which `model` was not fitted.
    observation : ObservationSummary
        The cohort's entry, washout and deaths.
    """

    risks: pl.DataFrame
    death_risks: pl.DataFrame | None
    diseases: pl.DataFrame
    people: pl.DataFrame
    evaluation: Evaluation | None
    evaluation_failure: str | None
    model: LatentClassModel
    is_model_fitted_here: bool
    mortality_source: Literal["model", "cohort"] | None
    n_extrapolated: int
    observation: ObservationSummary

    _column_formats: ClassVar = {
        "auc": ColumnFormat("AUC", ".3f"),
        "auc_ci_low": ColumnFormat("Lower", ".3f"),
        "auc_ci_high": ColumnFormat("Upper", ".3f"),
        "oe_ratio": ColumnFormat("Observed / predicted", ".2f"),
        "mean_risk": ColumnFormat("Mean risk", ".1%"),
    }

    @property
    def n_predicted(self) -> int:
        """The number of people with risks."""
        return int(self.people["n_people"][-1])

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `risks`, `diseases` and `people`, and those of death and accuracy that exist."""
        tables = {"risks": self.risks, "diseases": self.diseases, "people": self.people}
        if self.death_risks is not None:
            tables["death_risks"] = self.death_risks
        if self.evaluation:
            tables["accuracy"], tables["calibration"] = self.evaluation.get_pooled_tables()
            tables["disease_accuracy"] = self.evaluation.by_disease
            if len(self.evaluation.death):
                tables["death_accuracy"] = self.evaluation.death
        return tables

    def get_main_table(self) -> pl.DataFrame:
        """Return each predictor's held-out accuracy or, without it, the highest mean risks."""
        if self.evaluation is None:
            return self.diseases.top_k(10, by="mean_risk").select("disease", "name", "mean_risk")
        overall, _ = self.evaluation.get_pooled_tables()
        return overall.select("predictor", "n_diseases", "^auc.*$", "oe_ratio")

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the latent class model, if it was fitted in place of a model of scores."""
        return {"model": self.model} if self.is_model_fitted_here else {}

    def format_summary_line(self) -> str:
        """Return the horizon, and the numbers of diseases and people."""
        return self.format_headline(f"{self.n_predicted:,}")

    def format_headline(self, n_people: object) -> str:
        """Return the summary line, with `n_people` as the number of people."""
        horizon = self.provenance.options["horizon"]
        diseases = format_count(len(self.diseases), "disease")
        return f"{horizon:g}-year risks of {diseases} for {n_people} people"


def predict(
    cohort: Cohort,
    *,
    model: ClusterModel,
    horizon: float,
    evaluate: bool = True,
    allow_missing: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
) -> PredictionResult:
    """Predict each person's absolute risk of a first diagnosis of each disease.

    The risk runs from the end of the person's follow-up, allows for death as a competing risk, and
    is averaged over the posterior of the person's class and frailty.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset.
    model : LatentClassModel or TrajectoryModel
        A model from `run` or `multimorb.read_model`. A model of scores has no hazards, so a latent
        class model of its diseases and targets is fitted to `cohort` instead.
    horizon : float
        Length of the predicted period, in years.
    evaluate : bool, default True
        Whether to cross-validate the risks against age, sex and the number of diseases.
    allow_missing : bool, default False
        Whether to treat the model's diseases that are absent from `cohort` as unobserved.
    seed : int, default 1
        Random seed of the cross-validation. The risks from a latent class model do not use it.
    threads : int, optional
        Number of threads. By default, all available cores.

    Returns
    -------
    PredictionResult
        The risks, and their held-out AUC and calibration.

    References
    ----------
    Blanche P, Dartigues JF, Jacqmin-Gadda H (2013). Estimating and comparing time-dependent areas
    under receiver operating characteristic curves for censored event times with competing risks.
    Statistics in Medicine 32, 5381-5397.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.registry(n_people=1_000, n_diseases=12).cohort
    >>> model = mm.trajectories.run(cohort, target="F32", method="latent", k=2).model
    >>> result = mm.trajectories.predict(cohort, model=model, horizon=10, evaluate=False)
    >>> result.risks.shape
    (1000, 13)
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    check_type("model", model, ClusterModel, "a model from multimorb.read_model")
    check_range("horizon", horizon, MIN_HORIZON, MAX_HORIZON)
    check_seed(seed)
    warnings = cohort.format_warnings()
    is_model_fitted_here = isinstance(model, TrajectoryModel)
    if isinstance(model, TrajectoryModel):
        model, fit_warnings = _fit_latent_substitute(cohort, model, seed, threads)
        warnings += fit_warnings
    assigner = LatentAssigner.from_cohort(cohort, model, allow_missing=allow_missing)
    warnings += assigner.warnings
    codes = assigner.codes
    model = assigner.model  # Adapted to the cohort's pattern of entry.
    mortality_source: Literal["model", "cohort"] | None = "model"
    if model.mortality is None:
        model = replace(model, mortality=fit_mortality(cohort, assigner.diseases))
        mortality_source = "cohort" if model.mortality else None
    del assigner

    predictor = RiskPredictor.from_model(model)
    evaluation = None
    failure = None if evaluate else "it was not requested"
    with open_executor(threads) as executor:
        if evaluate:
            try:
                evaluation = evaluate_predictor(
                    cohort, predictor, horizon, seed=seed, executor=executor
                )
            except EvaluationUnavailableError as error:
                failure = str(error)
                warnings.append(f"Accuracy was not evaluated, because {failure}.")
        with progress.track_task("Predicting risks"):
            risks = predictor.predict_risks(cohort, horizon, executor)

    exclusions = ExclusionLog()
    died = get_death_mask(cohort)
    exclusions.exclude(died, "died")
    exclusions.exclude(np.isnan(cohort.age) & ~died, "age missing")
    ages = cohort.age[~np.isnan(risks[-1])]
    first_age, last_age = model.age_range or (0, 0)
    n_extrapolated = int(np.count_nonzero((ages < first_age) | (ages + horizon > last_age)))
    n_unmodelled = len(set(cohort.diseases) - set(codes))
    warnings += _format_warnings(mortality_source, n_extrapolated, n_unmodelled, len(ages))
    options = {"horizon": horizon, "evaluate": evaluate, "allow_missing": allow_missing}
    provenance = Provenance("trajectories predict", options, seed, cohort.sources, tuple(warnings))
    provenance.emit_warnings()
    names = [code or disease for code, disease in zip(codes, model.diseases, strict=True)]
    return PredictionResult(
        provenance=provenance,
        risks=_build_risk_table(cohort, names, risks[:-1]),
        death_risks=_build_risk_table(cohort, ["death"], risks[-1:]) if mortality_source else None,
        diseases=_build_disease_table(cohort, names, risks, evaluation),
        people=exclusions.to_table(len(ages), "predicted", "n_people"),
        evaluation=evaluation,
        evaluation_failure=failure,
        model=model,
        is_model_fitted_here=is_model_fitted_here,
        mortality_source=mortality_source,
        n_extrapolated=n_extrapolated,
        observation=ObservationSummary.from_cohort(cohort),
    )


def _fit_latent_substitute(
    cohort: Cohort, model: TrajectoryModel, seed: int, threads: int | None
) -> tuple[LatentClassModel, list[str]]:
    """Fit latent classes to the diseases of a model of scores. Return the model and warnings."""
    diseases = [*model.targets, *model.diseases]
    codes = match_diseases(cohort, diseases)
    try:
        latent_model = fit_latent(
            cohort,
            targets=[code for code in codes[: len(model.targets)] if code],
            diseases=[code for code in codes if code],
            min_prevalence=0,
            seed=seed,
            threads=threads,
        ).model
    except InputError as error:
        raise InputError(
            "`model` is a model of scores, which has no hazards, and the cohort has too few people "
            "or cases of its diseases to fit them. Pass a model that was fitted to a larger cohort "
            "with `method='latent'`.",
            parameter="model",
        ) from error
    warnings = [
        "A model of scores has no hazards, so the risks are from a latent class model of its "
        "diseases, which was fitted to this cohort."
    ]
    omitted = [
        disease
        for disease, code in zip(diseases, codes, strict=True)
        if code not in latent_model.diseases
    ]
    if omitted:
        warnings.append(
            f"There are no risks of {format_count(len(omitted), 'disease')} of the model with "
            f"under {MIN_CASES} cases in the cohort: {format_list(omitted, max_items=100)}."
        )
    return latent_model, warnings


def _format_warnings(
    mortality_source: str | None, n_extrapolated: int, n_unmodelled: int, n_predicted: int
) -> list[str]:
    warnings = []
    if mortality_source is None:
        warnings.append(
            "No deaths are recorded, so the risks assume that everyone survives the horizon. They "
            "are too high for people who are likely to die within it."
        )
    elif mortality_source == "cohort":
        warnings.append("The model has no mortality, so it was fitted to this cohort's deaths.")
    if n_extrapolated:
        warnings.append(
            f"The horizon of {n_extrapolated:,} of the people extends beyond the ages at which the "
            "model was fitted, so their hazards are extrapolated."
        )
    if n_unmodelled:
        warnings.append(
            f"There are no risks of {format_count(n_unmodelled, 'disease')} that the cohort has "
            "and the model does not."
        )
    if not n_predicted:
        warnings.append("Every risk is missing, because no one of known age is alive.")
    return warnings


def _build_risk_table(cohort: Cohort, names: list[str], risks: Float32Array) -> pl.DataFrame:
    columns = (
        pl.Series(name, values, nan_to_null=True) for name, values in zip(names, risks, strict=True)
    )
    return pl.DataFrame([cohort.ids.alias("id"), *columns])


def _build_disease_table(
    cohort: Cohort, diseases: list[str], risks: Float32Array, evaluation: Evaluation | None
) -> pl.DataFrame:
    """Summarise each disease's row of `risks`, whose last row is missing for excluded people."""
    n_with_risk = np.array([np.count_nonzero(~np.isnan(values)) for values in risks])
    sums = np.array([np.nansum(values, dtype=np.float64) for values in risks[:-1]])
    case_counts = dict(zip(cohort.diseases, np.diff(cohort.starts).tolist(), strict=True))
    reasons = dict.fromkeys(set(diseases) - set(cohort.diseases), "absent from the cohort")
    if evaluation:
        reasons |= evaluation.excluded_diseases
    return pl.DataFrame(
        {
            "disease": diseases,
            "name": pl.Series(cohort.get_disease_names(diseases), dtype=pl.String),
            "n_cases": [case_counts.get(disease, 0) for disease in diseases],
            "n_already_diagnosed": n_with_risk[-1] - n_with_risk[:-1],
            "n_predicted": n_with_risk[:-1],
            "expected_cases": sums,
        }
    ).with_columns(
        mean_risk=(pl.col("expected_cases") / pl.col("n_predicted")).fill_nan(None),
        not_evaluated=pl.Series([reasons.get(disease) for disease in diseases], dtype=pl.String),
    )
