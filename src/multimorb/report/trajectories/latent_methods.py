"""The methods paragraph of a report on latent classes."""

from multimorb.base.version import __version__
from multimorb.report.trajectories.cluster_description import ClusterDescription
from multimorb.trajectories import LatentMembershipResult
from multimorb.trajectories._run.latent_method import RESAMPLE_ITERATIONS


def format_latent_methods(
    result: LatentMembershipResult, classes: ClusterDescription, *, has_curves: bool
) -> str:
    """Return the sentences on the fit, the assignment, the stability and any risk curves."""
    model = result.model
    if result.fit:
        sentences = [result.fit.format_methods()]
    else:
        sentences = [
            f"We applied a previously fitted model of the ages at onset of {len(model.diseases):,} "
            f"diseases, with {model.k} latent class{'' if model.k == 1 else 'es'}, piecewise "
            "constant hazards by sex and a log-normal frailty."
        ]
    if model.k > 1:
        sentences.append(
            "Each person's posterior class probabilities were computed from their observed window "
            f"with multimorb {__version__}, and they were assigned to the most probable class. A "
            "class's hazard ratio was the ratio of cumulative hazards over the fitted ages."
        )
    else:
        sentences.append(
            "Each person's posterior mean frailty was computed from their observed window with "
            f"multimorb {__version__}."
        )
    if has_curves:
        estimator = "the complement of the Kaplan–Meier estimator"
        if result.cohort.died is not None and result.cohort.died.any():
            estimator = (
                "the Aalen–Johansen estimator with death as a competing risk (Aalen and Johansen "
                "1978)"
            )
        if model.k > 1:
            estimator += ", for each class with people weighted by their probabilities"
        sentences.append(f"The cumulative incidence of the target was estimated by {estimator}.")
    sentences += classes.format_stability_methods(
        f"continuing EM from the fitted model for up to {RESAMPLE_ITERATIONS} iterations"
    )
    return " ".join(sentences)
