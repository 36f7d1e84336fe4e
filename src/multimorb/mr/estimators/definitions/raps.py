"""Registry entry of MR-RAPS, with the table of its six combinations of loss and overdispersion."""

from collections.abc import Iterator

from multimorb.mr.estimators.context import FitContext, compute_row_or_note
from multimorb.mr.estimators.inputs import WALD_COLUMNS, MrInput
from multimorb.mr.estimators.raps import LOSSES, RapsLoss, fit_raps
from multimorb.mr.estimators.registry import DetailTable, Estimator, Reference, TableRow


def _fit_model(data: MrInput, loss: RapsLoss, overdispersed: bool) -> TableRow:
    fit = fit_raps(data, loss=loss, overdispersed=overdispersed)
    return {**fit.estimate.to_row(), "tau2": fit.tau2, "tau2_se": fit.tau2_se}


def _iter_model_rows(context: FitContext) -> Iterator[TableRow]:
    for overdispersed in (False, True):
        for loss in LOSSES:
            row = compute_row_or_note(_fit_model, context.data, loss, overdispersed)
            yield {"loss": loss, "overdispersed": overdispersed, **row}


ESTIMATOR = Estimator(
    name="raps",
    label="MR-RAPS",
    fit=lambda context: fit_raps(context.data).estimate,
    description="MR-RAPS with overdispersion and the Huber loss",
    reference=Reference("Zhao et al. 2020"),
    sort_key=70,
    detail_table=DetailTable(
        caption="MR-RAPS estimates for each loss function, without and with overdispersion.",
        schema={
            "loss": str,
            "overdispersed": bool,
            "n_variants": int,
            **dict.fromkeys((*WALD_COLUMNS, "tau2", "tau2_se"), float),
            "note": str,
        },
        build_rows=_iter_model_rows,
    ),
)
