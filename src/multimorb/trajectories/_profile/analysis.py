"""The entry point of `trajectories profile`."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.cohort import MAX_AGE, Cohort
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.observation import ObservationSummary
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.numerics.cumulative_incidence import FollowUp, select_start_age
from multimorb.trajectories._profile.curves import select_common_start_age
from multimorb.trajectories._profile.hazards import CovariateDesign, build_hazards_table
from multimorb.trajectories._profile.job import ProfileJob
from multimorb.trajectories._profile.landmarks import LandmarkClusters
from multimorb.trajectories._profile.outcomes import Outcome, resolve_outcomes
from multimorb.trajectories._profile.result import ProfileResult
from multimorb.trajectories._profile.survivorship import Survivorship
from multimorb.trajectories.analysis_sample import AnalysisSample, PeopleSelection


def profile(
    cohort: Cohort,
    *,
    model: ClusterModel,
    outcome: str | Sequence[str] | None = None,
    start_age: float | None = None,
    time_updated: bool | None = None,
    paper: bool = False,
    people: PeopleSelection | None = None,
    allow_missing: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
) -> ProfileResult:
    """Estimate each cluster's hazard ratio and cumulative incidence of each disease, and of death.

    Each Cox model compares a cluster's assigned members with the rest. It has age as its time
    scale, allows for delayed entry, and adjusts for the cohort's covariates and any year of birth.
    A disease that the model uses is tested on clusters recomputed without it. The curves are
    Aalen-Johansen estimates, with death as a competing risk.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    model : TrajectoryModel or LatentClassModel
        From `run`, `fit` or `multimorb.read_model`.
    outcome : str or sequence of str, optional
        Disease codes or "death", where "F32+F33" is the first onset of either. "all" (the default)
        selects all the cohort's diseases and any deaths, and "model" (the default with `paper`)
        the model's diseases. Both add the first onset of any target.
    start_age : float, optional
        The curves are for people alive and free of the outcome at this age. The default is 0, or
        after a late entry an age at which the clusters are observed.
    time_updated : bool, optional
        Whether the hazard ratios use the clusters as they were known at each age, rather than those
        from all of follow-up. By default they do for diseases with a high excess mortality, whose
        cases have shortened records. For death they always do.
    paper : bool, default False
        Follow the published procedure: weight confident assignments by membership probabilities
        that include the outcome, use Wald tests, and censor deaths in the curves. Those tests are
        circular, and their type I error is inflated.
    people : {"all", "confident"}, optional
        "confident" excludes low-confidence assignments. The default is "all", or "confident" with
        `paper`.
    allow_missing : bool, default False
        Treat the model's diseases that are absent from `cohort` as never diagnosed, or for a latent
        class model as unobserved. By default, they raise an error.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Fits the outcomes in place of local threads, as from `multimorb.scheduler`.

    Returns
    -------
    ProfileResult
        The tables `hazards`, with a row for each outcome and cluster, and `survival`.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.
    - Suissa S (2008). Immortal time bias in pharmacoepidemiology. American Journal of Epidemiology
      167, 492–499.
    - Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and powerful
      approach to multiple testing. Journal of the Royal Statistical Society B 57, 289–300.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> model = mm.trajectories.run(cohort, target="F32", k=3, starts=5, budget=0.1).model
    >>> result = mm.trajectories.profile(cohort, model=model, outcome="F32+F33")
    >>> result.tables()["hazards"].select("disease", "cluster").rows()
    [('F32+F33', 1), ('F32+F33', 2), ('F32+F33', 3)]
    """
    if start_age is not None:
        check_range("start_age", start_age, 0, MAX_AGE)
    sample = AnalysisSample.from_cohort(
        cohort, model, people, paper=paper, allow_missing=allow_missing, threads=threads
    )
    outcomes = resolve_outcomes(cohort, model, outcome or ("model" if paper else "all"))
    follow_up = _build_follow_up(sample, start_age, paper)
    survivorship = Survivorship.from_cohort(cohort)
    if paper and time_updated is None:
        time_updated = False
    updated_outcomes = frozenset(
        outcome for outcome in outcomes if _is_updated(outcome, time_updated, survivorship)
    )
    has_survival_correction = survivorship and not paper and isinstance(model, TrajectoryModel)
    with open_executor(threads, executor) as pool:
        landmarks = None
        if updated_outcomes or has_survival_correction:
            landmarks = LandmarkClusters.from_sample(sample, pool)
        job = ProfileJob(
            cohort=cohort,
            model=model,
            assigner=sample.input_assigner,
            design=CovariateDesign.from_cohort(cohort),
            follow_up=follow_up,
            paper=paper,
            only_confident=sample.only_confident,
            survivorship=survivorship,
            landmarks=landmarks,
            updated_outcomes=updated_outcomes,
        )
        results = map_with_progress(pool, job.fit_outcome, outcomes, "Cox models")
    hazards = build_hazards_table([row for rows, _ in results for row in rows], cohort)
    frames = {"hazards": hazards, "survival": pl.concat(curves for _, curves in results)}

    sample.warnings.extend(_format_warnings(sample.cohort, hazards, paper))
    options = {
        "outcome": [outcome.name for outcome in outcomes],
        "start_age": follow_up.start_age,
        "time_updated": time_updated,
        "paper": paper,
        "covariates": list(job.design.names),
        "allow_missing": allow_missing,
    }
    provenance = sample.build_provenance("profile", options, DEFAULT_SEED)
    provenance.emit_warnings()
    counts = sample.count_people(sample.get_inclusion_mask(sample.members.p))
    return ProfileResult(provenance, model, frames, counts, ObservationSummary.from_cohort(cohort))


def _build_follow_up(sample: AnalysisSample, start_age: float | None, paper: bool) -> FollowUp:
    """Return the periods at risk from `start_age`, or from its default."""
    cohort = sample.input_cohort
    if isinstance(sample.model, LatentClassModel):
        default_age = select_start_age(cohort.risk_start, cohort.age)
    else:
        default_age = select_common_start_age(cohort, sample.input_assigner.members.cluster)
    follow_up = FollowUp.from_ages(
        cohort.risk_start,
        cohort.age,
        None if paper else cohort.died,
        start_age=default_age if start_age is None else float(start_age),
    )
    if start_age is not None and not len(follow_up.find_observed_ages()):
        raise InputError(
            f"`start_age` must be an age at which people are at risk, such as {default_age:g}, not "
            f"{start_age:g}.",
            parameter="start_age",
        )
    return follow_up


def _is_updated(
    outcome: Outcome, time_updated: bool | None, survivorship: Survivorship | None
) -> bool:
    """Return whether the hazard ratios of `outcome` use time-updated clusters."""
    if outcome.includes_death or time_updated:
        return True
    if time_updated is False or survivorship is None:
        return False
    return survivorship.is_lethal(outcome.find_onsets(survivorship.cohort))


def _format_warnings(cohort: Cohort, hazards: pl.DataFrame, paper: bool) -> list[str]:
    warnings = []
    is_never_at_risk = (cohort.risk_start > 0) & (cohort.age <= cohort.risk_start)
    if n_excluded := np.count_nonzero(is_never_at_risk):
        warnings.append(
            f"Excluded {n_excluded:,} of the people whose follow-up ended before their time at "
            "risk began."
        )
    if unfitted := hazards.filter(pl.col("hr").is_null())["disease"].unique().sort().to_list():
        warnings.append(
            f"For {format_count(len(unfitted), 'disease')}, the model of at least one cluster "
            f"could not be fitted, usually for lack of cases: {format_list(unfitted)}. The table "
            "of hazards gives each reason."
        )
    if paper:
        warnings.append(
            "As in the paper, each scored disease contributes to the memberships on which it is "
            "tested. The p-values are therefore far too small, except where is_scored is false."
        )
    return warnings
