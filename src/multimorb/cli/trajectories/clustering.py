"""The `trajectories` commands that fit a model and assign people to its clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from cyclopts import Group, Parameter

import multimorb as mm
from multimorb.cli.cohort import DEFAULT_COLUMN_OPTIONS, CohortColumnOptions
from multimorb.cli.options import (
    ModelFile,
    StringList,
    accept_run_directory,
    split_commas,
)
from multimorb.cli.runner import PersonLevelDaskRunOptions, PersonLevelRunOptions

if TYPE_CHECKING:
    from multimorb.data.trajectory_model import TrajectoryWeights


@Parameter(name="*", group=Group("Bayesian networks", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class BayesianNetworkOptions:
    """Options of the Bayesian networks and their MCMC sampler.

    Parameters
    ----------
    target
        Codes of the target diseases, such as F32 F33.
    bounds
        Exclusive upper bounds of the age intervals, in years. Every interval starts at birth.
    max_parents
        Maximum number of parents of a disease in a network.
    min_prevalence
        Minimum prevalence of an included disease, in the cohort or among cases of a target.
    prior
        Prior over network structures. The default is sparse; the uniform prior gives rare diseases
        spuriously high relevance.
    ess
        Equivalent sample size of the BDeu score.
    lags
        Number of earlier intervals whose diseases may be parents and contribute to the score.
    runs
        Number of independent MCMC chains.
    tolerance
        Convergence threshold: the maximum difference between chains in any relevance.
    budget
        Maximum computational cost of each chain, in units of about one core-second. The default is
        70, or 6 beside latent classes, and more for a large cohort.
    paper
        Follow the published procedure: exclude onsets at age 0, and use the uniform prior.
    """

    target: StringList = None
    bounds: Annotated[Sequence[str], Parameter(consume_multiple=True)] = ("20,40,60,70",)
    max_parents: int = 8
    min_prevalence: float = 0.01
    prior: Literal["sparse", "uniform"] | None = None
    ess: float = 1.0
    lags: int = 1
    runs: int = 2
    tolerance: float = 0.05
    budget: float | None = None
    paper: bool = False

    def to_keywords(self, columns: CohortColumnOptions) -> dict[str, Any]:
        """Return the keyword arguments of `trajectories.relevance`."""
        try:
            bounds = [float(token) for token in split_commas(self.bounds)]
        except ValueError:
            raise mm.InputError(
                f"--bounds must be ages, such as 20,40,60,70; not {' '.join(self.bounds)!r}."
            ) from None
        return vars(self) | {
            "target": split_commas(self.target),
            "bounds": bounds,
            "covariates": None if columns.covariates is None else split_commas(columns.covariates),
        }


_DEFAULT_NETWORK_OPTIONS = BayesianNetworkOptions()
WEIGHTS_PARAMETER = accept_run_directory("weights.json", "model.json", "relevance.json")


def read_weights(path: Path) -> "TrajectoryWeights":
    """Read score weights from a file of weights, a model, or one site's relevances."""
    from multimorb.data.federation import SiteRelevance
    from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights

    if path.suffix.lower() == ".xlsx":
        return cast(TrajectoryModel, mm.read_model(path)).weights  # A workbook has only scores.
    document = mm.read_document(path, TrajectoryWeights, TrajectoryModel, SiteRelevance)
    return document if isinstance(document, TrajectoryWeights) else document.weights


def run(
    cohort: Path,
    /,
    *,
    method: Literal["scores", "latent"] | None = None,
    k: int | None = None,
    max_k: int | None = None,
    starts: int | None = None,
    stability: int = 20,
    weights: Annotated[Path | None, WEIGHTS_PARAMETER] = None,
    allow_missing: bool = False,
    networks: BayesianNetworkOptions = _DEFAULT_NETWORK_OPTIONS,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Find the trajectory clusters of a single cohort, and assign its people.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    method
        K-means on the scores of diseases relevant to --target, or latent classes of onset times,
        for which --target is optional. By default, latent if records start too late
        for scores.
    k
        Number of clusters. By default, scores select it by the mean silhouette, and the latent
        method by held-out likelihood.
    max_k
        Largest number of clusters to try without --k. The default is 10.
    starts
        Scores only: number of random initialisations of k-means for each k. The default is 100.
    stability
        Number of bootstrap resamples that assess each cluster's stability. 0 skips the assessment.
    weights
        Scores only: the model.json of an earlier run, whose weights replace the Bayesian networks.
        Use it to try another --k without sampling again.
    allow_missing
        Treat the diseases of --weights that are absent from the cohort as never diagnosed.
    """
    with run.start_run(cohort, weights, columns):
        keywords = networks.to_keywords(columns)
        diseases = keywords["target"]
        options = {
            name: keywords[name]
            for name, default in vars(_DEFAULT_NETWORK_OPTIONS).items()
            if getattr(networks, name) != default
        }
        if weights:
            score_weights = read_weights(weights)
            options["weights"] = score_weights
            diseases = [*score_weights.diseases, *score_weights.targets]
        elif diseases:
            options["covariates"] = keywords["covariates"]
        result = mm.trajectories.run(
            columns.read_cohort(cohort, diseases),
            method=method,
            k=k,
            max_k=max_k,
            starts=starts,
            stability=stability,
            allow_missing=allow_missing,
            **options,
            **run.seeded_options,
        )
        run.print_message(f"Method: {result.method}, because {result.method_reason}.")
        run.save_result(result, weights)


def relevance(
    cohort: Path,
    /,
    *,
    shared: Annotated[Path | None, accept_run_directory("shared.json")] = None,
    networks: BayesianNetworkOptions = _DEFAULT_NETWORK_OPTIONS,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Estimate each disease's posterior probability of being in the targets' Markov boundary.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    shared
        The shared.json from `trajectories pool`, which sets the diseases, targets and bounds.
    """
    with run.start_run(cohort, shared, columns):
        from multimorb.data.federation import SharedDiseases

        options = networks.to_keywords(columns)
        diseases = options["target"]
        if shared:
            shared_diseases = mm.read_document(shared, SharedDiseases)
            options["shared"] = shared_diseases
            diseases = [*shared_diseases.diseases, *shared_diseases.targets]
        result = mm.trajectories.relevance(
            columns.read_cohort(cohort, diseases), **options, **run.seeded_options
        )
        run.save_result(result, shared)


def assign(
    cohort: Path,
    /,
    *,
    model: ModelFile,
    allow_missing: bool = False,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelRunOptions,
) -> None:
    """Assign each person to a cluster of a model of either method, with membership probabilities.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    model
        A model.json, or the published workbook from `multimorb download mdd-model`.
    allow_missing
        Accept a cohort that lacks some of the model's diseases. A score model treats them as never
        diagnosed, and a latent class model as unobserved.
    """
    with run.start_run(cohort, model, columns):
        trajectory_model = mm.read_model(model)
        result = mm.trajectories.assign(
            columns.read_cohort(cohort, [*trajectory_model.diseases, *trajectory_model.targets]),
            model=trajectory_model,
            allow_missing=allow_missing,
            threads=run.threads,
        )
        run.save_result(result, model)
