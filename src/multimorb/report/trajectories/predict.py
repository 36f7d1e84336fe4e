"""The report of `trajectories predict`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_interval, format_list
from multimorb.base.result import ColumnFormat
from multimorb.base.version import __version__
from multimorb.report.disclosure.control import DisclosureControl, build_count_column
from multimorb.report.disclosure.prediction import count_people
from multimorb.report.observation import (
    format_observation_methods,
    format_observation_summary,
    format_years,
)
from multimorb.report.page import ReportFigure, ReportPage, ReportTable
from multimorb.report.registry import register_page
from multimorb.report.trajectories import predict_plots
from multimorb.report.trajectories.predict_plots import PREDICTOR_LABELS
from multimorb.trajectories import PredictionResult
from multimorb.trajectories._predict.cross_validation import (
    BASELINES,
    MAX_HELD_OUT_PEOPLE,
    MAX_TRAINING_PEOPLE,
    N_FOLDS,
    REFITTED,
    SUPPLIED,
)
from multimorb.trajectories._predict.evaluation import MIN_CASES, Evaluation

_TITLE = "Absolute risks"
_MAX_PLOTTED_DISEASES = 40
_QUANTILES = {"low": 0.1, "median": 0.5, "high": 0.9}
_BASELINE_PHRASES = {"age_sex": "age and sex alone", "disease_count": "a count of diseases"}
_COLUMN_FORMATS = {
    "fate": ColumnFormat("Status"),
    "auc": ColumnFormat("AUC (95% CI)"),
    "gain_age_sex": ColumnFormat("Gain over age and sex"),
    "gain_disease_count": ColumnFormat("Gain over disease count"),
    "oe_ratio": ColumnFormat("Observed / predicted"),
    "brier": ColumnFormat("Brier score", ".5f"),
}


class _ReportableAccuracy(NamedTuple):
    """The tables of an `Evaluation`, without the rows that rest on few people."""

    overall: pl.DataFrame
    calibration: pl.DataFrame
    by_disease: pl.DataFrame
    death: pl.DataFrame


@register_page
def build_prediction_page(result: PredictionResult, control: DisclosureControl) -> ReportPage:
    """Describe the distribution of the risks, and their held-out accuracy."""
    rule = control.rule
    accuracy = result.evaluation and _mask_accuracy(result.evaluation, rule)
    people = result.people.with_columns(build_count_column("n_people", count_people(result, rule)))
    summary = [f"{control.summary_line}, from the end of each person's follow-up."]
    tables: list[ReportTable] = []
    figures: list[ReportFigure] = []
    if accuracy:
        names = result.diseases.select("disease", "name")
        by_disease = accuracy.by_disease.join(names, "disease", maintain_order="left")
        summary += _iter_accuracy_summary(accuracy)
        tables += _iter_accuracy_tables(accuracy.overall, by_disease)
        figures += _iter_accuracy_figures(accuracy.calibration, by_disease, rule)
    else:
        reason = result.evaluation_failure or "no disease has enough new cases to describe"
        summary.append(f"Accuracy is not reported, because {reason}.")
    if len(quantiles := _compute_risk_quantiles(result, rule)):
        caption = (
            "The median and the 10th to 90th percentiles of the predicted risks, among the people "
            f"who can have a first diagnosis. Up to {_MAX_PLOTTED_DISEASES} diseases with the "
            "highest mean risk are shown."
        )
        horizon = result.provenance.options["horizon"]
        figures.append(
            ReportFigure("risks", caption, partial(predict_plots.plot_risks, quantiles, horizon))
        )
    tables.append(ReportTable("people", "The people without and with risks.", people))
    summary.append(" ".join(_iter_assumptions(result)))
    summary += format_observation_summary(result.observation, rule)
    methods = " ".join(_iter_methods(result))
    return ReportPage(_TITLE, summary, tables, figures, methods, column_formats=_COLUMN_FORMATS)


def _mask_accuracy(evaluation: Evaluation, rule: DisclosureRule) -> _ReportableAccuracy | None:
    overall, calibration = evaluation.get_pooled_tables(rule.min_count)
    if overall.is_empty():
        return None
    is_reportable = rule.is_sufficient(pl.min_horizontal("n_cases", "n_non_cases"))
    tables = (calibration, evaluation.by_disease, evaluation.death)
    return _ReportableAccuracy(
        overall, *(table.filter(is_reportable) if len(table) else table for table in tables)
    )


def _compute_risk_quantiles(result: PredictionResult, rule: DisclosureRule) -> pl.DataFrame:
    """Return rounded quantiles of the positive risks of the diseases with the highest mean risk."""
    diseases = (
        result.diseases.filter(rule.is_reportable(pl.col("n_cases"), result.observation.n_people))
        .sort("mean_risk", descending=True, nulls_last=True, maintain_order=True)
        .head(_MAX_PLOTTED_DISEASES)
    )
    rows = []
    for disease, name in diseases["disease", "name"].rows():
        risks = result.risks[disease].drop_nulls().to_numpy()
        risks = risks[risks > 0]
        if len(risks) and rule.is_sufficient(len(risks) * _QUANTILES["low"]):
            quantiles = np.quantile(risks, list(_QUANTILES.values()))
            rows.append((disease, name, *(float(f"{value:.2g}") for value in quantiles)))
    schema = {"disease": pl.String, "name": pl.String, **dict.fromkeys(_QUANTILES, pl.Float64)}
    return pl.DataFrame(rows, schema, orient="row")


def _format_estimate(row: Mapping[str, Any], name: str, prefix: str = "") -> str | None:
    """Format the column `name` of `row` with its confidence interval, which follows `prefix`."""
    if row[name] is None:
        return None
    value, low, high = format_interval(row[name], row[f"{name}_ci_low"], row[f"{name}_ci_high"])
    return f"{value} ({prefix}{low} to {high})".replace("-", "−")


def _format_comparison(row: Mapping[str, Any], baseline: str) -> str:
    name = f"gain_{baseline}"
    relation = "not distinguishable from"
    if row[f"{name}_ci_low"] > 0:
        relation = "better than"
    elif row[f"{name}_ci_high"] < 0:
        relation = "worse than"
    return (
        f"{relation} {_BASELINE_PHRASES[baseline]}, a difference of {_format_estimate(row, name)}"
    )


def _iter_accuracy_summary(accuracy: _ReportableAccuracy) -> Iterator[str]:
    rows = {row["predictor"]: row for row in accuracy.overall.iter_rows(named=True)}
    row = rows[REFITTED]
    comparisons = "; and ".join(_format_comparison(row, baseline) for baseline in BASELINES)
    yield (
        f"In held-out people, the mean AUC over {format_count(row['n_diseases'], 'disease')} is "
        f"{_format_estimate(row, 'auc', '95% CI ')}. That is {comparisons}."
    )
    calibration = (
        "The ratio of observed to predicted diagnoses in held-out people is "
        f"{_format_estimate(row, 'oe_ratio')}"
    )
    if len(accuracy.death):
        death = accuracy.death.row(by_predicate=pl.col("predictor") == REFITTED, named=True)
        calibration += f", and that of deaths is {_format_estimate(death, 'oe_ratio')}"
    yield f"{calibration}."
    if supplied := rows.get(SUPPLIED):
        yield (
            "Those figures are of the model refitted to this cohort. The risks in risks.tsv are "
            "from the model as supplied, which was fitted to different records. Here it has a mean "
            f"AUC of {_format_estimate(supplied, 'auc')} and a ratio of observed to predicted "
            f"diagnoses of {_format_estimate(supplied, 'oe_ratio')}. This is an external "
            "validation if none of these people were in its cohort, and is optimistic otherwise."
        )


def _iter_assumptions(result: PredictionResult) -> Iterator[str]:
    if result.is_model_fitted_here:
        yield (
            "The supplied model clusters scores and has no hazards. The risks are from a latent "
            "class model of its diseases, which was fitted to this cohort and is in model.json."
        )
    if result.mortality_source is None:
        yield (
            "No deaths are recorded, so the risks assume that everyone survives the horizon, and "
            "are too high for people who are likely to die within it."
        )
    else:
        yield "The risks allow for death, whose own risk is in death_risks.tsv."
    if result.n_extrapolated:
        yield (
            "For the people counted in the warnings, the horizon includes ages at which the model "
            "was not fitted. There each hazard continues its trend with age, which the data cannot "
            "check."
        )
    yield "A risk is missing if the person already has the disease, has died, or has no known age."


def _format_accuracy_table(table: pl.DataFrame, *labels: str) -> pl.DataFrame:
    """Return the columns `labels`, and each measure with its interval as text."""
    rows = table.to_dicts()
    names = ("auc", *(f"gain_{baseline}" for baseline in BASELINES), "oe_ratio")
    return table.select(
        *labels,
        *(
            pl.Series(name, [_format_estimate(row, name) for row in rows], pl.String).str.replace(
                " to ", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}"
            )
            for name in names
        ),
    )


def _iter_accuracy_tables(overall: pl.DataFrame, by_disease: pl.DataFrame) -> Iterator[ReportTable]:
    overall = overall.with_columns(pl.col("predictor").replace(PREDICTOR_LABELS))
    yield ReportTable(
        "accuracy",
        "Accuracy of each predictor: the mean AUC over the diseases, its paired difference from "
        "each baseline, and the ratio of observed to predicted diagnoses, with 95% confidence "
        "intervals. A lower Brier score is better. The disease count includes age and sex.",
        _format_accuracy_table(overall, "predictor").with_columns(overall["brier"]),
    )
    yield ReportTable(
        "disease_accuracy",
        "Held-out accuracy of the model for each disease, with 95% confidence intervals. Cases are "
        "the held-out people with a first diagnosis within the horizon of a landmark.",
        _format_accuracy_table(by_disease.filter(predictor=REFITTED), "disease", "name", "n_cases"),
    )


def _iter_accuracy_figures(
    calibration: pl.DataFrame, by_disease: pl.DataFrame, rule: DisclosureRule
) -> Iterator[ReportFigure]:
    caption = (
        "Left: the held-out AUC of each predictor. Right: the model's gain over a count of "
        "diseases with age and sex, with paired 95% confidence intervals."
    )
    model_rows = by_disease.filter(predictor=REFITTED)
    if len(model_rows) > _MAX_PLOTTED_DISEASES:
        caption += f" The {_MAX_PLOTTED_DISEASES} diseases with the most cases are shown."
        commonest = model_rows.sort("n_cases", descending=True, maintain_order=True)
        by_disease = by_disease.filter(
            pl.col("disease").is_in(commonest["disease"][:_MAX_PLOTTED_DISEASES].to_list())
        )
    yield ReportFigure("discrimination", caption, partial(predict_plots.plot_aucs, by_disease))
    if len(calibration):
        caption = (
            "Observed against predicted risk in bins of predicted risk, pooled over the diseases, "
            "with 95% confidence intervals. Points on the diagonal are calibrated."
        )
        if rule.is_active:
            caption += f" Bins with fewer than {rule.min_count:,} cases or non-cases are omitted."
        yield ReportFigure(
            "calibration", caption, partial(predict_plots.plot_calibration, calibration)
        )


def _iter_methods(result: PredictionResult) -> Iterator[str]:
    model = result.model
    horizon = format_years(result.provenance.options["horizon"])
    classes = "one class" if model.k == 1 else f"{model.k} classes"
    yield (
        f"Using multimorb {__version__}, we predicted each living person's absolute risk of a "
        f"first diagnosis of each disease within {horizon} of the end of their follow-up, from a "
        f"latent class model of ages at onset with {classes} and a log-normal frailty. Hazards "
        "were smoothed by a spline in log age, and risks were averaged over the posterior "
        "distribution of each person's class and frailty."
    )
    if model.birth_trend:
        yield "Each disease's trend in year of birth was assumed to persist at later ages."
    yield from format_observation_methods(result.observation)
    if result.mortality_source is None:
        yield "No deaths were recorded, so the risks are conditional on survival."
    else:
        yield (
            "Death was a competing risk, with a hazard from a Poisson regression on age, sex and "
            "the number of diseases, including those acquired within the horizon."
        )
    evaluation = result.evaluation
    if evaluation is None:
        return
    design = f"by {N_FOLDS}-fold cross-validation"
    if evaluation.is_subsampled:
        design = (
            f"in a random sample of {MAX_HELD_OUT_PEOPLE:,} people in "
            f"{format_count(evaluation.n_folds, 'fold')}, each predicted from up to "
            f"{MAX_TRAINING_PEOPLE:,} others"
        )
    ages = format_list((f"{age:g}" for age in evaluation.landmark_ages), max_items=10)
    yield (
        f"Accuracy was assessed {design}, refitting the model with the same diseases and number of "
        f"classes. Risks were predicted at landmark ages ({ages}) from the records up to that age, "
        f"for each disease with at least {MIN_CASES} cases and non-cases. We estimated the "
        "time-dependent AUC within folds, the Brier score and calibration among the people "
        "followed to death or to the horizon, with inverse probability of censoring weights. "
        "People who died without the disease were non-cases (Blanche et al. 2013). Intervals "
        "were clustered by person, and are conditional on the fitted models. The baselines were "
        "logistic regressions in the same training sets, on a spline in age, sex and their "
        "interaction, without and with a spline in the number of diseases, and with empirical "
        "Bayes shrinkage across diseases."
    )
