"""`trajectories subsets`: reassignment from greedy, random and given subsets of the diseases."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories._subsets.metrics import (
    ReferenceAssignment,
    summarise_metrics,
)
from multimorb.trajectories._subsets.result import SubsetResult
from multimorb.trajectories._subsets.score_diagnoses import ScoredDiagnoses
from multimorb.trajectories.analysis_sample import AnalysisSample, PeopleSelection
from multimorb.trajectories.score_assigner import ScoreAssigner

if TYPE_CHECKING:
    from multimorb.trajectories._subsets.latent_diagnoses import LatentDiagnoses
    from multimorb.trajectories.latent.assigner import LatentAssigner


def subsets(
    cohort: Cohort,
    *,
    model: ClusterModel,
    subset: Sequence[str] = (),
    repeats: int = 100,
    size: int = 10_000,
    paper: bool = False,
    people: PeopleSelection | None = None,
    allow_missing: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> SubsetResult:
    """Measure how well memberships are recovered from fewer diseases, or from shorter follow-up.

    People are reassigned from greedy and random subsets of the diseases. The metrics compare that
    with the assignment from all diseases: the accuracy and balanced accuracy of the cluster, and
    the mean absolute and squared errors of the membership probabilities. A score model treats an
    omitted disease as never diagnosed, and a latent class model as unobserved.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    model : TrajectoryModel or LatentClassModel
        From `run`, `fit` or `multimorb.read_model`.
    subset : sequence of str, optional
        A further set of diseases to evaluate, such as those that another cohort records.
    repeats : int, default 100
        Number of random permutations of the diseases.
    size : int, default 10000
        Number of people sampled to evaluate each permutation.
    paper : bool, default False
        Evaluate the greedy subsets on the people used to select them, as the paper does. By
        default, they are evaluated on held-out people.
    people : {"all", "confident"}, optional
        "confident" excludes low-confidence assignments. The default is "all", even with `paper`.
    allow_missing : bool, default False
        Treat the model's diseases that are absent from `cohort` as never diagnosed. By default,
        they raise an error.
    seed : int, default 1
        Random seed. The result does not depend on `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Evaluates the permutations in place of local threads, as from `multimorb.scheduler`.

    Returns
    -------
    SubsetResult
        The tables `subsets`, with a row for each method and subset size, and `follow_up`.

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
    >>> table = mm.trajectories.subsets(cohort, model=model, repeats=10).tables()["subsets"]
    >>> table.filter(method="greedy")["accuracy"][-1]
    1.0
    """
    check_range("repeats", repeats, 1, 10_000, integer=True)
    check_range("size", size, 10, 10**7, integer=True)
    check_seed(seed)
    sample = AnalysisSample.from_cohort(
        cohort, model, people, paper=False, allow_missing=allow_missing, threads=threads
    )
    diseases = list(sample.assigner.diseases)
    # Sorting by id makes the result independent of the order of the input rows.
    id_order = sample.cohort.ids.arg_sort().to_numpy()
    is_included = sample.get_inclusion_mask(sample.members.p)
    rows = np.random.default_rng(seed).permutation(id_order[is_included[id_order]])
    if len(rows) < 2:
        raise InputError(f"`cohort` must have at least 2 people with a cluster, not {len(rows)}.")

    diagnoses = _collect_diagnoses(sample)
    n_selection = min(diagnoses.max_selection_size, len(rows) if paper else len(rows) // 2)
    selection_set = diagnoses.select_people(rows[:n_selection])
    evaluation_set = selection_set
    if not paper:
        evaluation_set = diagnoses.select_people(
            rows[n_selection:][: diagnoses.MAX_EVALUATION_SIZE]
        )
    seeds = np.random.SeedSequence(seed).spawn(repeats)
    batch_size = diagnoses.ORDERS_PER_SAMPLE
    batches = [seeds[start : start + batch_size] for start in range(0, repeats, batch_size)]
    with open_executor(threads, executor) as pool:
        # Submitted first, so that it runs while the permutations do.
        greedy_task = pool.map(methodcaller("find_greedy_order"), [selection_set])
        evaluate = partial(_evaluate_random_orders, diagnoses, rows, size)
        replicates = map_with_progress(pool, evaluate, batches, "Random subsets")
        with progress.track_task("Greedy subsets"):
            greedy_order = next(greedy_task)

    random_curves = np.concatenate([curves for curves, _ in replicates])
    null_metrics = np.concatenate([metrics for _, metrics in replicates])
    greedy_curves = evaluation_set.compute_curves([greedy_order])
    greedy_diseases = [diseases[index] for index in greedy_order]
    subset_sizes = range(len(diseases) + 1)
    tables = [
        summarise_metrics("greedy", greedy_curves, subset_sizes).with_columns(
            added=pl.Series([None, *greedy_diseases], dtype=pl.String),
            name=pl.Series([None, *cohort.get_disease_names(greedy_diseases)], dtype=pl.String),
        ),
        summarise_metrics("random", random_curves, subset_sizes),
        summarise_metrics("null_random", null_metrics[:, :1], [0]),
        summarise_metrics("null_uniform", null_metrics[:, 1:], [0]),
    ]
    user_subset = _match_subset(sample, subset)
    subset_people = diagnoses.select_people(rows[: diagnoses.MAX_EVALUATION_SIZE])
    if user_subset:
        subset_first = np.argsort([code not in user_subset for code in diseases], kind="stable")
        curves = subset_people.compute_curves([subset_first])
        n_diseases = len(user_subset)
        tables.append(summarise_metrics("given", curves[:, [n_diseases]], [n_diseases]))
    frames = {
        "subsets": pl.concat(tables, how="diagonal"),
        "follow_up": diagnoses.select_people(rows).compute_follow_up(),
    }
    options = {
        "method": "latent" if isinstance(model, LatentClassModel) else "scores",
        "subset": user_subset,
        "repeats": repeats,
        "size": min(size, len(rows)),
        "paper": paper,
        "n_choosing": n_selection,
        "n_judging": len(evaluation_set.reference.cluster),
        "allow_missing": allow_missing,
    }
    provenance = sample.build_provenance("subsets", options, seed)
    provenance.emit_warnings()
    return SubsetResult(
        provenance, frames, sample.count_people(rows), len(subset_people.reference.cluster)
    )


def _match_subset(sample: AnalysisSample, subset: Sequence[str]) -> list[str]:
    """Return the cohort's codes for the scored diseases in `subset`, and warn of the others."""
    scored_codes = {normalise_code(disease): disease for disease in sample.assigner.diseases}
    names = [subset] if isinstance(subset, str) else subset
    unscored = [name for name in names if normalise_code(name) not in scored_codes]
    if names and len(unscored) == len(names):
        raise InputError(
            f"No disease in `subset` ({format_list(names)}) has a weight in the model. Choose from "
            f"{format_list(sample.assigner.diseases)}.",
            parameter="subset",
        )
    if unscored:
        sample.warnings.append(
            f"Of the requested subset, {format_list(unscored, max_items=50)} had no weight in the "
            "model."
        )
    return sorted({scored_codes[normalise_code(name)] for name in names if name not in unscored})


def _collect_diagnoses(sample: AnalysisSample) -> "ScoredDiagnoses | LatentDiagnoses":
    """Return the diagnoses of `sample`, in the form from which its model reassigns people."""
    reference = ReferenceAssignment.from_members(sample.members)
    if isinstance(sample.assigner, ScoreAssigner):
        return ScoredDiagnoses.from_assigner(sample.assigner, reference)
    # Deferred, because Numba is slow to import.
    from multimorb.trajectories._subsets.latent_diagnoses import LatentDiagnoses

    assigner = cast("LatentAssigner", sample.assigner)
    return LatentDiagnoses(sample.cohort, assigner, np.arange(len(sample.cohort)), reference)


def _evaluate_random_orders(
    diagnoses: "ScoredDiagnoses | LatentDiagnoses",
    rows: IntArray,
    size: int,
    seeds: Sequence[np.random.SeedSequence],
) -> tuple[FloatArray, FloatArray]:
    """Return a permutation's curve and the null metrics for each seed, on `size` of `rows`."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    subsample = diagnoses.select_people(
        generators[0].choice(rows, min(size, len(rows)), replace=False)
    )
    null_metrics = np.array([subsample.reference.compute_null_metrics(rng) for rng in generators])
    orders = [rng.permutation(subsample.n_diseases) for rng in generators]
    return subsample.compute_curves(orders), null_metrics
