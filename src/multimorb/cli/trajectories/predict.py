"""The command `trajectories predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import multimorb as mm
from multimorb.cli.cohort import DEFAULT_COLUMN_OPTIONS, CohortColumnOptions
from multimorb.cli.options import ModelFile
from multimorb.cli.runner import PersonLevelRunOptions


def predict(
    cohort: Path,
    /,
    *,
    model: ModelFile,
    horizon: float,
    evaluate: Annotated[bool, Parameter(negative="--no-evaluate")] = True,
    allow_missing: bool = False,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelRunOptions,
) -> None:
    """Predict each person's absolute risk of each disease, allowing for death.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    model
        The model.json of a latent class model. For a model of scores, a latent class model of its
        diseases is fitted to the cohort.
    horizon
        Length of the predicted period in years, from the end of each person's follow-up.
    evaluate
        Cross-validate the risks against age, sex and the number of diseases.
    allow_missing
        Treat the model's diseases that are absent from the cohort as unobserved.
    """
    with run.start_run(cohort, model, columns):
        fitted_model = mm.read_model(model)
        result = mm.trajectories.predict(
            columns.read_cohort(cohort, [*fitted_model.diseases, *fitted_model.targets]),
            model=fitted_model,
            horizon=horizon,
            evaluate=evaluate,
            allow_missing=allow_missing,
            **run.seeded_options,
        )
        run.save_result(result, model)
