"""`trajectories summarise`: a site's aggregate statistics, for a federated fit of either method."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Literal

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.validation import (
    DEFAULT_SEED,
    check_choice,
    check_range,
    check_seed,
    check_type,
)
from multimorb.data.cohort import Cohort
from multimorb.data.federation import MIN_GROUP_SIZE
from multimorb.data.latent_model import ClusterModel
from multimorb.data.latent_summary import InterimModel
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.trajectories._federation.score_groups import SummaryResult, summarise_scores

if TYPE_CHECKING:
    from multimorb.trajectories._federation.results import LatentSummaryResult


def summarise(
    cohort: Cohort,
    *,
    method: Literal["scores", "latent"] | None = None,
    weights: TrajectoryWeights | None = None,
    model: ClusterModel | None = None,
    target: str | Sequence[str] = (),
    k: int | None = None,
    max_k: int | None = None,
    min_prevalence: float | None = None,
    min_group: int = MIN_GROUP_SIZE,
    allow_missing: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> "SummaryResult | LatentSummaryResult":
    """Aggregate a site's scores or latent classes into groups of people, for a federated `fit`.

    For scores, the people with complete follow-up are partitioned by recursive splits that minimise
    the within-group sum of squares, into at most 5,000 groups. The latent method takes three
    rounds. In each, the site cross-validates the number of classes, fits one model, and merges its
    diagnoses by class, sex and age into cells of at least `min_group` people.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`. It must be the same in every round.
    method : {"scores", "latent"}, optional
        Pass "latent" to start round 1. `weights` implies "scores", and `model` implies "latent".
    weights : TrajectoryWeights, optional
        Scores only: the weights from the second round of `pool`, which every site must use.
    model : InterimModel, optional
        Latent rounds 2 and 3: the `model` from the latest `fit`.
    target : str or sequence of str, optional
        Latent round 1: the diseases by which classes are described, equal at every site.
    k : int, optional
        Latent round 1: number of classes to fit at this site. By default, one more than held-out
        likelihood selects.
    max_k : int, optional
        Latent round 1: largest number of classes to try without `k`. The default is 10.
    min_prevalence : float, optional
        Latent round 1: minimum prevalence of a modelled disease. The default is 0.01.
    min_group : int, default 10
        Minimum number of people in a group or a cell. It must be at least 10. Latent rounds 2 and 3
        use the value of round 1.
    allow_missing : bool, default False
        Accept a cohort that lacks diseases of `weights`, which count as never diagnosed, or of
        `target`. By default, they raise an error.
    seed : int, default 1
        Random seed. The result does not depend on row order, `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Fits latent classes in place of local threads, as from `multimorb.scheduler`.

    Returns
    -------
    SummaryResult or LatentSummaryResult
        Its `export` is for the coordinator, and has no individual-level data.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> weights = mm.trajectories.relevance(cohort, target="F32", budget=0.1).weights
    >>> summary = mm.trajectories.summarise(cohort, weights=weights, min_group=20).export
    >>> bool(summary.sizes.min() >= 20)
    True
    >>> mm.trajectories.summarise(cohort, method="latent", k=2).export
    LatentSiteSummary(round 1, 2,000 people)
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    check_range("min_group", min_group, MIN_GROUP_SIZE, 1_000_000, integer=True)
    check_seed(seed)
    targets = [target] if isinstance(target, str) else list(target)
    first_round_options = {
        "target": targets or None,
        "k": k,
        "max_k": max_k,
        "min_prevalence": min_prevalence,
    }
    passed_options = [name for name, value in first_round_options.items() if value is not None]
    _check_inputs(method, weights, model, passed_options)

    result: SummaryResult | LatentSummaryResult
    if weights is not None:
        result = summarise_scores(cohort, weights, min_group=min_group, allow_missing=allow_missing)
    else:
        from multimorb.trajectories._federation.site import summarise_latent  # Slow to import.

        result = summarise_latent(
            cohort,
            model if isinstance(model, InterimModel) else None,
            targets=targets,
            k=k,
            max_k=max_k,
            min_prevalence=min_prevalence,
            min_group=min_group,
            allow_missing=allow_missing,
            seed=seed,
            threads=threads,
            executor=executor,
        )
    result.provenance.emit_warnings()
    return result


def _check_inputs(
    method: str | None,
    weights: TrajectoryWeights | None,
    model: ClusterModel | None,
    first_round_options: Sequence[str],
) -> None:
    """Raise `InputError` unless the arguments select one method and one round."""
    if method is not None:
        check_choice("method", method, ("scores", "latent"))
    is_latent = method == "latent" or model is not None
    is_scores = method == "scores" or weights is not None
    if is_latent == is_scores or (is_scores and weights is None):
        raise InputError(
            'Pass either `weights` for the score method; or, for latent classes, `method="latent"` '
            "in round 1 and `model` in rounds 2 and 3."
        )
    if model is not None and not isinstance(model, InterimModel):
        raise InputError(
            "`model` must come from fit in round 1 or 2 of the latent method, but this model is "
            "complete. Pass it to assign.",
            parameter="model",
        )
    if first_round_options and (weights is not None or model is not None):
        names = format_list(f"`{name}`" for name in first_round_options)
        raise InputError(f"Only round 1 of the latent method takes {names}. Omit it here.")
