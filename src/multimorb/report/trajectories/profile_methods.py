"""The methods paragraph of `trajectories profile`, and the definition of its curves."""

import math
from collections.abc import Iterator

from multimorb.base.formatting import format_list
from multimorb.base.version import __version__
from multimorb.data.latent_model import LatentClassModel
from multimorb.report.disclosure.control import DisclosureControl
from multimorb.report.observation import format_incidence_methods, format_observation_methods
from multimorb.trajectories import ProfileResult
from multimorb.trajectories._profile.hazards import (
    MIN_TREND_Z,
    MIN_WALD_CASES,
    MIN_WALD_GROUP_CASES,
)
from multimorb.trajectories._profile.landmarks import LANDMARK_STEP
from multimorb.trajectories._profile.refitting import REFIT_P_RANGE
from multimorb.trajectories._profile.survivorship import MIN_EXCESS_FATALITY

_COVARIATE_LABELS = {"Sex": "sex", "Income": "income", "birth_year": "year of birth"}


def iter_methods(result: ProfileResult) -> Iterator[str]:
    """Yield the sentences of the methods paragraph."""
    options = result.provenance.options
    hazards = result.frames["hazards"]
    covariates = format_list(
        (_COVARIATE_LABELS.get(name, name.replace("_", " ")) for name in options["covariates"]),
        max_items=100,
    )
    adjustment = f", adjusting for {covariates}" if covariates else ""
    yield (
        f"Using multimorb {__version__}, we fitted a Cox proportional hazards model for each "
        f"outcome and cluster, with age as the time scale{adjustment}."
    )
    if hazards["is_trend_adjusted"].any():
        yield (
            "As year of birth was unknown, a model was also adjusted for age at the end of "
            f"follow-up if the hazard showed a trend with it (score test, |z| > {MIN_TREND_Z})."
        )
    if options["paper"] and not hazards["time_updated"].all():
        yield (
            "Each person contributed one record as a member, weighted by their membership "
            "probability, and one as a non-member, weighted by its complement (Gezsi et al. 2024)."
        )
    else:
        yield "Each model compared the people assigned to the cluster with all other people."
        if (hazards["is_scored"] & ~hazards["time_updated"]).any():
            yield (
                "To avoid circularity, assignments from all of follow-up were recomputed without "
                "each outcome before it was tested."
            )
        if hazards["is_refitted"].any():
            low, high = REFIT_P_RANGE
            yield (
                "Because the model was fitted to the same people, an outcome whose smallest "
                f"p-value was between 1e{math.log10(low):.0f} and {high:g} was retested after the "
                "model was refitted without it."
            )
    if options["people"] == "confident":
        yield "People with a low-confidence assignment were excluded."
    yield from format_observation_methods(result.observation)
    if result.observation.n_late:
        yield "Prevalent cases of an outcome were excluded from its models."
    if hazards["time_updated"].any():
        yield _format_landmark_methods(result)
    yield "We used Efron's method for ties, and robust standard errors clustered by person."
    if (hazards["test"] == "score").any():
        yield (
            f"With fewer than {MIN_WALD_CASES} cases, or fewer than {MIN_WALD_GROUP_CASES} "
            "observed or expected inside or outside the cluster, a score test with a saddlepoint "
            "approximation replaced the Wald test."
        )
    yield "The false discovery rate was controlled over all tests (Benjamini and Hochberg 1995)."
    if options["paper"]:
        yield "Kaplan–Meier curves treated death as censoring."
    else:
        yield format_incidence_methods(result.observation, options["start_age"])
    yield format_curve_population(result)
    if isinstance(result.model, LatentClassModel) and not options["paper"]:
        yield (
            "For the model's diseases, those standard errors were divided by the fraction of the "
            "information that is observed when classes are latent."
        )


def format_curve_population(result: ProfileResult) -> str:
    """Return the sentences that state whose risk each cluster's curve estimates."""
    if isinstance(result.model, LatentClassModel):
        return (
            "Each cluster's curve weights all people by their posterior probability of that latent "
            "class, given all their records. It estimates the risk in the class, and not among "
            "the people assigned to it. For an outcome outside the model, it shows only the risk "
            "that the modelled diseases account for."
        )
    if result.provenance.options["paper"]:
        return "Each cluster's curve weights people by their membership probability."
    sentence = "Each cluster's curve is for its members, assigned without the outcome."
    if not result.observation.n_deaths:
        return sentence
    return (
        f"{sentence} People who died before age {result.model.weights.intervals.bounds[-1]:g} are "
        "divided among the clusters reached by the survivors who then had the same cluster and "
        "disease status."
    )


def format_outcome(outcome: str, control: DisclosureControl) -> str:
    """Return a label such as "F32 or F33", with rare diseases masked."""
    return " or ".join(control.mask_names(outcome.split("+")))


def _format_landmark_methods(result: ProfileResult) -> str:
    if isinstance(result.model, LatentClassModel):
        landmarks = f"every {LANDMARK_STEP} years of age"
    else:
        bounds = result.model.weights.intervals.bounds
        ages = format_list((f"{bound:g}" for bound in bounds), max_items=len(bounds))
        landmarks = f"at {ages} years of age"
    outcomes = {
        True: "all outcomes",
        False: "death",
        None: "death, and for any disease whose excess deaths exceeded "
        f"{MIN_EXCESS_FATALITY:.0%} of its cases",
    }[result.provenance.options["time_updated"]]
    return (
        f"For {outcomes}, assignment was a time-dependent covariate, updated {landmarks} from the "
        "records up to that age, to avoid immortal-time bias (Suissa 2008)."
    )
