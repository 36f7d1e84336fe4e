"""`trajectories assign`: assign a cohort's people to the clusters of a fitted model."""

from typing import TYPE_CHECKING, cast

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import Provenance
from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.trajectories._assign.result import MembershipResult
from multimorb.trajectories._assign.score_result import ScoreMembershipResult
from multimorb.trajectories.assigners import build_assigner
from multimorb.trajectories.score_assigner import ScoreAssigner

if TYPE_CHECKING:
    from multimorb.trajectories.latent.assigner import LatentAssigner


def assign(
    cohort: Cohort, *, model: ClusterModel, allow_missing: bool = False, threads: int | None = None
) -> MembershipResult:
    """Assign each person to a cluster of a model of either method, with membership probabilities.

    A latent class model gives posterior probabilities from each person's observed window. A score
    model gives probabilities proportional to exp(-distance) to its centres, over the bounds at
    which the person was observed; people who were observed at no bound have no cluster.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    model : TrajectoryModel or LatentClassModel
        From `run`, `fit` or `multimorb.read_model`.
    allow_missing : bool, default False
        Accept a cohort that lacks some of the model's diseases. A score model treats them as never
        diagnosed, and a latent class model as unobserved. By default, they raise an error.
    threads : int, optional
        Number of threads. By default, all available cores.

    Returns
    -------
    MembershipResult
        Each person's cluster and probabilities, and a description of each cluster.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> model = mm.trajectories.run(cohort, target="F32", k=3, starts=5, budget=0.1).model
    >>> new_cohort = mm.simulate.cohort(n_people=500, n_diseases=6, site=1).cohort
    >>> mm.trajectories.assign(new_cohort, model=model).members.p.shape
    (3, 500)
    """
    assigner = build_assigner(cohort, model, allow_missing=allow_missing, threads=threads)
    provenance = Provenance(
        command="trajectories assign",
        options={
            "model": model.compute_digest(),
            "method": "scores" if isinstance(assigner, ScoreAssigner) else "latent",
            "allow_missing": allow_missing,
        },
        seed=DEFAULT_SEED,
        inputs=cohort.sources,
        warnings=(*assigner.warnings, *cohort.format_warnings()),
    )
    result: MembershipResult
    if isinstance(assigner, ScoreAssigner):
        _check_observed_bounds(assigner)
        result = ScoreMembershipResult(
            provenance, cohort=cohort, model=assigner.model, assigner=assigner
        )
    else:
        from multimorb.trajectories._assign.latent_result import (  # Imports Numba.
            LatentMembershipResult,
        )

        result = LatentMembershipResult(
            provenance,
            cohort=cohort,
            model=cast(LatentClassModel, model),
            assigner=cast("LatentAssigner", assigner),
        )
    provenance.emit_warnings()
    return result


def _check_observed_bounds(assigner: ScoreAssigner) -> None:
    """Raise `InputError` if late entry leaves no person whom the score model can assign."""
    if assigner.cohort.has_late_entry and not assigner.members.cluster.any():
        bounds = (f"{age:g}" for age in assigner.model.weights.intervals.bounds)
        raise InputError(
            "No person in `cohort` is at risk at any bound of `model` (ages "
            f"{format_list(bounds, max_items=20)}), so no score is observed. Use a model of the "
            "latent method, which takes any observed window.",
            parameter="model",
        )
