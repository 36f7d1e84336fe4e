"""The `trajectories` commands that fit a model across sites."""

from pathlib import Path
from typing import Annotated, Literal

import multimorb as mm
from multimorb.cli.cohort import DEFAULT_COLUMN_OPTIONS, CohortColumnOptions
from multimorb.cli.options import StringList, accept_run_directory, resolve_run_file, split_commas
from multimorb.cli.runner import PersonLevelDaskRunOptions, PersonLevelRunOptions
from multimorb.cli.trajectories.clustering import WEIGHTS_PARAMETER, read_weights


def pool(*files: Path, min_relevance: float = 0.5, run: PersonLevelRunOptions) -> None:
    """Select the diseases that sites share or, once they have refitted those, average them.

    Parameters
    ----------
    files
        Each site's relevance.json, or the directory that contains it.
    min_relevance
        Posterior probability that a shared disease must exceed in some interval at some site.
    """
    with run.start_run(*files):
        from multimorb.data.federation import SiteRelevance

        paths = [resolve_run_file(path, "relevance.json") for path in files]
        sites = [mm.read_document(path, SiteRelevance) for path in paths]
        run.save_result(mm.trajectories.pool(sites, min_relevance=min_relevance), *paths)


def summarise(
    cohort: Path,
    /,
    *,
    method: Literal["scores", "latent"] | None = None,
    weights: Annotated[Path | None, WEIGHTS_PARAMETER] = None,
    model: Annotated[Path | None, accept_run_directory("model.json")] = None,
    target: StringList = None,
    k: int | None = None,
    max_k: int | None = None,
    min_prevalence: float | None = None,
    min_group: int = 10,
    allow_missing: bool = False,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Aggregate a site's scores or latent classes into groups of people, for a federated fit.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    method
        Pass latent to start round 1 of 3. --weights implies scores, and --model latent.
    weights
        Scores only: the weights.json from `trajectories pool`.
    model
        Latent rounds 2 and 3: the model.json from the latest `trajectories fit`.
    target
        Latent round 1: codes of the diseases by which classes are described, such as F32 F33.
    k
        Latent round 1: number of classes to fit at this site. By default, by held-out likelihood.
    max_k
        Latent round 1: largest number of classes to try without --k. The default is 10.
    min_prevalence
        Latent round 1: minimum prevalence of a modelled disease. The default is 0.01.
    min_group
        Minimum number of people in a group or a cell. It must be at least 10.
    allow_missing
        Accept a cohort that lacks diseases of --weights, which count as never diagnosed, or of
        --target.
    """
    with run.start_run(cohort, weights, model, columns):
        score_weights = read_weights(weights) if weights else None
        common_model = mm.read_model(model) if model else None
        targets = split_commas(target)
        diseases = list(targets)
        for document in filter(None, (score_weights, common_model)):
            diseases += document.diseases
        result = mm.trajectories.summarise(
            columns.read_cohort(cohort, diseases),
            method=method,
            weights=score_weights,
            model=common_model,
            target=targets,
            k=k,
            max_k=max_k,
            min_prevalence=min_prevalence,
            min_group=min_group,
            allow_missing=allow_missing,
            **run.seeded_options,
        )
        run.save_result(result, weights, model)
        run.print_message(
            f"Next: send {run.out / 'summary.json'} to the coordinator, who runs `multimorb "
            "trajectories fit` on every site's file."
        )


def fit(
    *files: Path,
    weights: Annotated[Path | None, WEIGHTS_PARAMETER] = None,
    k: int | None = None,
    max_k: int = 10,
    starts: int = 100,
    run: PersonLevelRunOptions,
) -> None:
    """Fit a trajectory model of either method to the sites' summaries.

    Parameters
    ----------
    files
        Each site's summary.json, or the directory that contains it.
    weights
        Scores only: the weights.json with which the sites ran `trajectories summarise`.
    k
        Number of clusters. By default, scores select it by the mean silhouette, and the latent
        method by the sites' held-out likelihood. It also holds for later rounds.
    max_k
        Largest number of clusters to try without --k.
    starts
        Scores only: number of random initialisations of k-means for each k.
    """
    with run.start_run(*files, weights):
        from multimorb.data.federation import SiteSummary
        from multimorb.data.latent_summary import InterimModel, LatentSiteSummary

        paths = [resolve_run_file(path, "summary.json") for path in files]
        result = mm.trajectories.fit(
            [mm.read_document(path, SiteSummary, LatentSiteSummary) for path in paths],
            weights=read_weights(weights) if weights else None,
            k=k,
            max_k=max_k,
            starts=starts,
            **run.seeded_options,
        )
        run.save_result(result, *paths, weights)
        command = "summarise" if isinstance(result.model, InterimModel) else "assign"
        run.print_message(
            f"Next: send {run.out / 'model.json'} to every site, which runs `multimorb "
            f"trajectories {command} COHORT --model model.json --out DIRECTORY`."
        )
