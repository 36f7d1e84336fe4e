"""Dispatch from the type of a model to the code that assigns people to its clusters."""

from multimorb.base.validation import check_type
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.trajectory_model import TrajectoryModel
from multimorb.trajectories.memberships import Assigner
from multimorb.trajectories.score_assigner import ScoreAssigner


def build_assigner(
    cohort: Cohort, model: ClusterModel, *, allow_missing: bool, threads: int | None = None
) -> Assigner:
    """Bind a model of either method to `cohort`.

    A disease of `model` that is absent from `cohort` raises `InputError`, unless `allow_missing`.
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    if isinstance(model, LatentClassModel):
        from multimorb.trajectories.latent.assigner import LatentAssigner  # Imports Numba.

        return LatentAssigner.from_cohort(
            cohort, model, allow_missing=allow_missing, threads=threads
        )
    check_type(
        "model",
        model,
        TrajectoryModel,
        "a TrajectoryModel or a LatentClassModel from multimorb.read_model",
    )
    return ScoreAssigner.from_cohort(cohort, model, allow_missing=allow_missing)
