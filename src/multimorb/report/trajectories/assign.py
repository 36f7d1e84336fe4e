"""The reports of `trajectories assign` and `trajectories run`."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from multimorb.data.observation import ObservationSummary
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.observation import format_observation_methods, format_observation_summary
from multimorb.report.page import ReportPage
from multimorb.report.registry import register_page
from multimorb.report.trajectories.relevance import build_relevance_page
from multimorb.report.trajectories.score_clusters import append_step, build_score_page
from multimorb.trajectories import MembershipResult, ScoreMembershipResult

if TYPE_CHECKING:
    from multimorb.trajectories import LatentMembershipResult

_METHOD_NAMES = {"scores": "score method", "latent": "latent class method"}


@register_page
def build_assign_page(result: MembershipResult, control: DisclosureControl) -> ReportPage:
    """Describe the clusters and the method, followed by any relevances."""
    if isinstance(result, ScoreMembershipResult):
        page = build_score_page(result, control)
    else:
        from multimorb.report.trajectories.latent_classes import (  # Imports Numba.
            build_latent_page,
        )

        page = build_latent_page(cast("LatentMembershipResult", result), control)
    if result.relevance:
        relevance_page = build_relevance_page(result.relevance, control)
        methods = f"{page.methods} {relevance_page.methods}"
        page = append_step(page, relevance_page)
        if result.method == "latent":  # The networks accompany the classes, and are no input.
            page = replace(page, methods=methods)

    # The page of the relevances may already have these sentences.
    observation = ObservationSummary.from_cohort(result.cohort)
    summary = [*page.summary, *format_observation_summary(observation, control.rule)]
    if result.method_reason:
        name = _METHOD_NAMES[result.method]
        summary.insert(0, f"The {name} was used because {result.method_reason}.")
    observation_methods = " ".join(format_observation_methods(observation))
    methods = f"{observation_methods} {page.methods.replace(observation_methods, '')}"
    return replace(page, summary=list(dict.fromkeys(summary)), methods=" ".join(methods.split()))
