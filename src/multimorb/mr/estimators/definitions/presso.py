"""Registry entry of MR-PRESSO, with its global, distortion and outlier tests."""

from multimorb.mr.estimators.context import FitContext
from multimorb.mr.estimators.presso import PressoFit, fit_presso
from multimorb.mr.estimators.registry import (
    Estimator,
    PleiotropyTest,
    Reference,
    TableRow,
    VariantColumn,
)


def _run_presso(context: FitContext) -> PressoFit:
    return fit_presso(context.data, context.resampler)


def _get_fit(context: FitContext) -> PressoFit:
    return context.compute_once(_run_presso)


def _build_test_row(context: FitContext, statistic: float, p: float) -> TableRow:
    note = f"p from {context.resampler.n_resamples:,} simulations"
    return {"estimate": statistic, "p": p, "note": note}


def _run_global_test(context: FitContext) -> TableRow:
    fit = _get_fit(context)
    return _build_test_row(context, fit.rss, fit.global_p)


def _run_distortion_test(context: FitContext) -> TableRow:
    distortion, p = _get_fit(context).run_distortion_test(context.resampler)
    return _build_test_row(context, distortion, p)


ESTIMATOR = Estimator(
    name="presso",
    label="MR-PRESSO",
    fit=lambda context: _get_fit(context).fit_without_outliers(),
    description="MR-PRESSO with outliers removed at a Bonferroni-corrected p-value of 0.05",
    reference=Reference("Verbanck et al. 2018"),
    uses_resampling=True,
    uses_t_distribution=True,
    sort_key=80,
    pleiotropy_tests=(
        PleiotropyTest("presso_global", "MR-PRESSO global", _run_global_test),
        PleiotropyTest("presso_distortion", "MR-PRESSO distortion", _run_distortion_test),
    ),
    variant_columns=(
        VariantColumn("presso_p", float, lambda context: _get_fit(context).outlier_p),
        VariantColumn("presso_outlier", bool, lambda context: _get_fit(context).is_outlier),
    ),
)
