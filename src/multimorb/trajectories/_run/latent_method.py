"""The latent class method of `run`."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.base.parallel import open_executor
from multimorb.base.result import Provenance
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.trajectories._assign.latent_result import LatentMembershipResult
from multimorb.trajectories._run.stability import MAX_STABILITY_PEOPLE, compute_stability
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.em import build_e_step, run_em
from multimorb.trajectories.latent.fitting import DEFAULT_MIN_PREVALENCE, fit_latent
from multimorb.trajectories.latent.likelihood import build_tables, compute_posterior
from multimorb.trajectories.latent.records import OnsetRecords, shuffle_rows

#: The maximum number of E steps on each bootstrap resample.
RESAMPLE_ITERATIONS = 12


def run_latent_method(
    cohort: Cohort,
    *,
    targets: list[str],
    k: int | None,
    max_k: int,
    min_prevalence: float | None,
    stability: int,
    seed: int,
    threads: int | None,
    executor: Executor | None,
) -> LatentMembershipResult:
    """Fit latent classes to `cohort`, assess their stability, and assign all people."""
    if min_prevalence is None:
        min_prevalence = DEFAULT_MIN_PREVALENCE
    fit = fit_latent(
        cohort,
        targets=targets,
        k=k,
        max_k=max_k,
        min_prevalence=min_prevalence,
        seed=seed,
        threads=threads,
        executor=executor,
    )
    assigner = LatentAssigner.from_cohort(cohort, fit.model, threads=threads)
    stability_table = None
    if stability and fit.model.k > 1:
        with open_executor(threads, executor) as pool:
            stability_table = _compute_class_stability(cohort, assigner, stability, seed, pool)
    provenance = Provenance(
        command="trajectories run",
        options={
            "target": list(fit.model.targets),
            "k": k,
            "max_k": max_k,
            "min_prevalence": min_prevalence,
        },
        seed=seed,
        inputs=cohort.sources,
        warnings=(*fit.warnings, *assigner.warnings),
    )
    return LatentMembershipResult(
        provenance,
        cohort=cohort,
        model=fit.model,
        assigner=assigner,
        stability=stability_table,
        fit=fit,
    )


def _compute_class_stability(
    cohort: Cohort, assigner: LatentAssigner, n_resamples: int, seed: int, executor: Executor
) -> pl.DataFrame:
    model = assigner.model
    rows = shuffle_rows(cohort, model.diseases, seed)[:MAX_STABILITY_PEOPLE]
    return compute_stability(
        assigner.members.cluster[rows].astype(np.int64) - 1,
        model.k,
        partial(_refit_classes, assigner.records.take_rows(rows), model),
        n_resamples=n_resamples,
        seed=seed,
        executor=executor,
    )


def _refit_classes(
    records: OnsetRecords, model: LatentClassModel, counts: IntArray, _: np.random.Generator
) -> IntArray:
    """Return each person's most probable class, after continuing EM on one resample."""
    resample = records.take_rows(np.repeat(np.arange(len(counts)), counts))
    refitted = run_em(build_e_step(resample), model, max_iterations=RESAMPLE_ITERATIONS).model
    posterior, _log_likelihoods = compute_posterior(records, build_tables(refitted))
    return posterior.sum(axis=2).argmax(axis=1)
