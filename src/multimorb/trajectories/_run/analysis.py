"""`trajectories run`: select the method, estimate the relevances, and fit and assign clusters."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from multimorb.base.errors import DataWarning, InputError
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed, check_type
from multimorb.data.age_intervals import DEFAULT_BOUNDS, AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.trajectories._assign.result import MembershipResult, Method
from multimorb.trajectories._fit import DEFAULT_MAX_K, DEFAULT_STARTS, check_clustering_options
from multimorb.trajectories._run.method import MethodSelection, check_unused_options, select_method
from multimorb.trajectories._run.score_method import find_first_usable_bound, run_score_method
from multimorb.trajectories._run.stability import DEFAULT_RESAMPLES, MAX_RESAMPLES

if TYPE_CHECKING:
    from multimorb.trajectories._relevance.result import RelevanceResult

#: Latent classes do not depend on the networks, whose default budget is therefore lower. It grows
#: in proportion above `_LATENT_BUDGET_PEOPLE`.
_LATENT_BUDGET = 6.0
_LATENT_BUDGET_PEOPLE = 500_000


def run(
    cohort: Cohort,
    *,
    method: Method | None = None,
    k: int | None = None,
    max_k: int | None = None,
    starts: int | None = None,
    stability: int = DEFAULT_RESAMPLES,
    weights: TrajectoryWeights | None = None,
    allow_missing: bool = False,
    paper: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> MembershipResult:
    """Find the multimorbidity trajectory clusters of a single cohort, and assign its people.

    The score method estimates each disease's relevance to the targets, and fits k-means to the
    changes in score of the people with complete follow-up. The latent method fits latent classes of
    onset times with a frailty, on each person's observed window.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    method : {"scores", "latent"}, optional
        By default "latent" if the time at risk starts after the first bound for over a quarter of
        all people, or of those followed to the last bound. Otherwise, and with `weights` or
        `paper`, "scores".
    k : int, optional
        Number of clusters. By default, scores select it by the mean silhouette, and the latent
        method by held-out likelihood.
    max_k : int, optional
        Largest number of clusters to try if `k` is None. The default is 10.
    starts : int, optional
        Scores only: number of random initialisations of k-means for each k. The default is 100.
    stability : int, default 20
        Number of bootstrap resamples that assess each cluster's stability. 0 skips the assessment.
    weights : TrajectoryWeights, optional
        Scores only: weights from an earlier analysis, which replace the Bayesian networks. Use them
        to try another `k` without sampling again.
    allow_missing : bool, default False
        Treat the diseases of `weights` that are absent from `cohort` as never diagnosed. By
        default, they raise an error.
    paper : bool, default False
        Scores only: follow the published procedure, in the networks and in the rule for low
        confidence.
    seed : int, default 1
        Random seed. The result does not depend on `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Runs the MCMC chains and the latent class fit in place of local threads, as from
        `multimorb.scheduler`.
    **options
        Keyword arguments of `relevance`, which cannot be combined with `weights`. `target` is
        required for scores. For the latent method it is optional, `min_prevalence` also selects the
        modelled diseases, and the default `budget` is 6, or more above 500,000 people.

    Returns
    -------
    MembershipResult
        The memberships, with the `model` and the results of the `relevance` and `fit` steps.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.
    - Hennig C (2007). Cluster-wise assessment of cluster stability. Computational Statistics & Data
      Analysis 52, 258–271.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> result = mm.trajectories.run(cohort, target="F32", k=3, starts=5, budget=0.1)
    >>> result.method, result.tables()["membership"].columns[:5]
    ('scores', ['id', 'cluster', 'p_1', 'p_2', 'p_3'])
    >>> mm.trajectories.run(cohort, weights=result.model.weights, k=4, starts=5).model.k
    4
    >>> registry = mm.simulate.registry(n_people=1_000, n_diseases=12).cohort
    >>> mm.trajectories.run(registry, k=2, stability=0).method
    'latent'
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    check_seed(seed)
    check_range("stability", stability, 0, MAX_RESAMPLES, integer=True)
    if k is not None and max_k is not None:
        raise InputError(
            f"`max_k` limits the search for `k`, so it cannot be combined with `k={k}`.",
            parameter="max_k",
        )
    if weights is None:
        intervals = AgeIntervals(tuple(options.get("bounds", DEFAULT_BOUNDS)))
    else:
        check_type("weights", weights, TrajectoryWeights, "the TrajectoryWeights of a score model")
        check_unused_options(
            options, "`weights` replaces the networks, so it cannot be combined with {}."
        )
        intervals = weights.intervals
    selection = select_method(cohort, method, intervals, weights=weights is not None, paper=paper)
    target = options.get("target") or ()
    targets = [target] if isinstance(target, str) else list(target)
    if not targets and options.get("shared"):
        targets = list(options["shared"].targets)
    compute_options: dict[str, Any] = {"seed": seed, "threads": threads, "executor": executor}
    max_k = DEFAULT_MAX_K if max_k is None else max_k

    relevance = None
    result: MembershipResult
    if selection.method == "scores":
        starts = DEFAULT_STARTS if starts is None else starts
        check_clustering_options(k, starts, seed, max_k)
        if weights is None:
            _check_score_target(targets, selection)
            find_first_usable_bound(cohort, intervals, k or 2)  # Fail before the slow step.
            relevance = _estimate_relevance(cohort, **options, paper=paper, **compute_options)
            weights = relevance.weights
        result = run_score_method(
            cohort,
            weights,
            k=k,
            max_k=max_k,
            starts=starts,
            stability=stability,
            paper=paper,
            allow_missing=allow_missing,
            seed=seed,
            threads=threads,
        )
    else:
        score_options = {
            "starts": starts is not None,
            "weights": weights is not None,
            "allow_missing": allow_missing,
            "paper": paper,
        }
        _check_latent_options(score_options, options, targets, selection)
        from multimorb.trajectories._run.latent_method import run_latent_method  # Slow to import.

        if targets:
            relevance = _estimate_optional_relevance(cohort, options | compute_options)
        result = run_latent_method(
            cohort,
            targets=sorted({cohort.find_disease(name) for name in targets}),
            k=k,
            max_k=max_k,
            min_prevalence=options.get("min_prevalence"),
            stability=stability,
            **compute_options,
        )
    result = _add_run_provenance(result, selection, relevance, stability)
    result.provenance.emit_warnings()
    return result


def _check_score_target(targets: Sequence[str], selection: MethodSelection) -> None:
    if not targets:
        raise InputError(
            '`target` must name at least one disease, as in `target=["F32", "F33"]`. The score '
            f"method requires one, and runs because {selection.reason}. "
            '`method="latent"` requires none.',
            parameter="target",
        )


def _check_latent_options(
    score_options: Mapping[str, bool],
    network_options: Mapping[str, Any],
    targets: Sequence[str],
    selection: MethodSelection,
) -> None:
    """Raise `InputError` for any option that would have no effect on the latent method."""
    check_unused_options(
        (name for name, is_passed in score_options.items() if is_passed),
        f"Only the score method takes {{}}, but the latent method runs because {selection.reason}. "
        'Omit the option, or pass `method="scores"`.',
    )
    if not targets:
        check_unused_options(
            (name for name in network_options if name not in ("target", "min_prevalence")),
            "Only the Bayesian networks take {}, and they require a `target`.",
        )


def _estimate_relevance(cohort: Cohort, **options: Any) -> "RelevanceResult":
    """Call `relevance` without emitting its warnings, which `run` emits with its own."""
    from multimorb.trajectories._relevance.analysis import relevance  # Slow to import.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        return relevance(cohort, **options)


def _estimate_optional_relevance(
    cohort: Cohort, options: Mapping[str, Any]
) -> "RelevanceResult | None":
    """Return the relevances beside latent classes, or None if no default bound has a network."""
    budget = options.get("budget")
    if budget is None:
        budget = _LATENT_BUDGET * max(1, len(cohort) / _LATENT_BUDGET_PEOPLE)
    try:
        return _estimate_relevance(cohort, **{**options, "budget": budget})
    except InputError as error:
        if error.parameter != "bounds" or "bounds" in options:
            raise
        return None


def _add_run_provenance(
    result: MembershipResult,
    selection: MethodSelection,
    relevance: "RelevanceResult | None",
    stability: int,
) -> MembershipResult:
    """Add to `result` the relevances, and the options and warnings that both methods share."""
    options = {
        "method": selection.method,
        "method_reason": selection.reason,
        **(relevance.provenance.options if relevance else {}),
        **result.provenance.options,
        "stability": stability,
    }
    messages = list(result.provenance.warnings)
    if relevance:
        messages = [*relevance.provenance.warnings, *messages]
    elif result.method == "latent" and result.model.targets:
        messages.append(
            "There are no relevances, because no default bound has both cases and non-cases of a "
            "target. Pass `bounds` that lie between the ages at entry and exit."
        )
    messages += result.cohort.format_warnings()
    provenance = replace(
        result.provenance, options=options, warnings=tuple(dict.fromkeys(messages))
    )
    return replace(result, provenance=provenance, relevance=relevance)
