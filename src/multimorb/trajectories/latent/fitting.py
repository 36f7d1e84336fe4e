"""Fitting the latent class model to a cohort."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import open_executor
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data import icd10
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import FRAILTY_NODES, MAX_CLASSES, LatentClassModel
from multimorb.data.mortality import fit_mortality
from multimorb.trajectories.latent.birth_trend import add_birth_trend
from multimorb.trajectories.latent.cells import change_cuts, expand_statistics, trim_cells
from multimorb.trajectories.latent.em import MAX_ITERATIONS, EmResult, build_e_step, run_em
from multimorb.trajectories.latent.initialisation import build_initial_model
from multimorb.trajectories.latent.likelihood import LatentStatistics
from multimorb.trajectories.latent.records import OnsetRecords, shuffle_rows
from multimorb.trajectories.latent.selection import MIN_GAIN, ClassSearch, search_classes
from multimorb.trajectories.latent.structure import (
    STRUCTURE_DESCRIPTIONS,
    Structure,
    classify_structure,
)
from multimorb.trajectories.latent.transfer import extrapolate_hazards

DEFAULT_MAX_K = 10
DEFAULT_MIN_PREVALENCE = 0.01
#: A disease needs this many cases, unless it is a target.
MIN_CASES = 10
MIN_PEOPLE = 20
#: Starts and cross-validation use a random sample of at most this many people.
MAX_SEARCH_PEOPLE = 60_000
#: A cell counts as fitted if it has the exposure of this many people, each for half of a band.
_MIN_CELL_PEOPLE = 10
_FINALIST_ITERATIONS = 15


@dataclass(frozen=True, eq=False, repr=False)
class LatentFit:
    """A fitted latent class model, with the evidence for its number of classes.

    Attributes
    ----------
    model : LatentClassModel
        The model, with classes in order of ascending burden.
    search : ClassSearch
        The cross-validation. If `k` was given, it compares only `k` and 1.
    structure : {"classes", "continuum", "graded", "rising", "diffuse"}
        What the data show. `STRUCTURE_DESCRIPTIONS` has a sentence for each value.
    is_k_fixed : bool
        Whether `k` was given.
    log_likelihood : float
        The log likelihood of `model` in the fitted people.
    n_people : int
        Number of fitted people: those with a known age, who did not leave before entry.
    n_iterations : int
        Number of E steps on all of those people.
    converged : bool
        Whether EM converged.
    excluded_diseases : mapping of str to str
        The reason for which each candidate disease is not in `model`.
    """

    model: LatentClassModel
    search: ClassSearch
    structure: Structure
    is_k_fixed: bool
    log_likelihood: float
    n_people: int
    n_iterations: int
    converged: bool
    excluded_diseases: Mapping[str, str]

    @property
    def models(self) -> pl.DataFrame:
        """The table of candidates: `k`, `held_out_log_likelihood`, `gain`, `se` and `selected`."""
        return self.search.build_table(self.model.k)

    @property
    def warnings(self) -> list[str]:
        """Warnings on the evidence for classes, convergence and the excluded diseases."""
        messages = []
        if self.structure != "classes" and not (self.is_k_fixed and self.model.k == 1):
            messages.append(STRUCTURE_DESCRIPTIONS[self.structure])
        if not self.converged:
            messages.append(
                f"The EM algorithm did not converge in {MAX_ITERATIONS} iterations. The data "
                "determine the classes poorly; try a lower `k`."
            )
        if self.excluded_diseases:
            messages.append(
                f"The latent class model excludes "
                f"{format_count(len(self.excluded_diseases), 'disease')} with a prevalence under "
                f"`min_prevalence`, or with too few cases."
            )
        return messages

    def format_methods(self) -> str:
        """Return the sentences of a methods section on the model and its fitting."""
        search = self.search
        people = (
            ""
            if search.n_people == self.n_people
            else f" in a random sample of {search.n_people:,} people"
        )
        validation = f"{search.n_folds}-fold cross-validation{people}"
        if not self.is_k_fixed:
            selection = (
                f"Models with 1 to {search.ks[-1]} classes were compared by {validation}, and the "
                "smallest whose held-out log likelihood was within one paired standard error (or "
                f"{MIN_GAIN:g} per person) of the best was selected."
            )
        elif self.model.k > 1:
            selection = (
                f"The number of classes was set to {self.model.k}, and compared with one class by "
                f"{validation}."
            )
        else:
            selection = "The number of classes was set to 1."
        sentences = [
            f"Ages at first diagnosis of {len(self.model.diseases):,} diseases were modelled by a "
            "mixture of latent classes, on each person's observed window.",
            "Hazards were piecewise constant in five-year age bands (with the first year of life "
            "separate), and were the product of a sex-specific baseline, a class-specific hazard "
            "ratio that could vary with age, and a log-normal frailty that all of a person's "
            "diseases shared, with a loading for each disease.",
            "Sparse rates and ratios were shrunk towards those of neighbouring ages and of the "
            "other classes.",
        ]
        if self.model.birth_trend:
            sentences.append("Each disease's hazard also had a log-linear trend in year of birth.")
        if self.model.entry_range:
            sentences.append(
                "Diagnoses before the time at risk contributed as undated prevalent disease, "
                "by age at entry."
            )
        sentences.append(
            "The model was fitted by an accelerated expectation-maximisation algorithm from "
            f"random starts, with {len(FRAILTY_NODES)} quadrature nodes for the frailty."
        )
        return " ".join([*sentences, selection])


def fit_latent(
    cohort: Cohort,
    *,
    targets: Sequence[str] = (),
    diseases: Sequence[str] | None = None,
    k: int | None = None,
    max_k: int = DEFAULT_MAX_K,
    min_prevalence: float = DEFAULT_MIN_PREVALENCE,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> LatentFit:
    """Fit latent classes of ages at onset, with a frailty, on each person's observed window.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset.
    targets : sequence of str, optional
        Diseases that are modelled whatever their prevalence, and recorded in the model.
    diseases : sequence of str, optional
        The other candidate diseases. By default, all.
    k : int, optional
        Number of classes. By default, the smallest within one paired standard error of the best
        held-out likelihood.
    max_k : int, default 10
        Largest number of classes to try.
    min_prevalence : float, default 0.01
        Minimum fraction of the people that has a candidate disease.
    seed : int, default 1
        Random seed. The result does not depend on row order, `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Runs the folds and the E steps in place of local threads.

    Returns
    -------
    LatentFit
        The model, the held-out likelihoods, and whether the data show classes or a continuum.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.registry(n_people=2_000, n_diseases=12).cohort
    >>> fit_latent(cohort, targets=["F32"], k=2).model
    LatentClassModel(2 classes, 12 diseases)
    """
    if k is not None:
        check_range("k", k, 1, MAX_CLASSES, integer=True)
    check_range("max_k", max_k, 2, MAX_CLASSES, integer=True)
    check_seed(seed)
    targets = list(dict.fromkeys(map(cohort.find_disease, targets)))
    diseases, excluded_diseases = select_diseases(cohort, targets, diseases, min_prevalence)
    rows = shuffle_rows(cohort, diseases, seed)
    if len(rows) < max(MIN_PEOPLE, k or 0):
        raise InputError(
            f"The latent class model requires at least {max(MIN_PEOPLE, k or 0)} people with a "
            f"known age, but there are {len(rows)}."
        )
    initial = trim_cells(build_initial_model(cohort, diseases, targets), cohort)
    initial = add_birth_trend(initial, cohort)
    records = OnsetRecords.from_cohort(cohort, initial, rows)
    sample = records.get_slice(0, MAX_SEARCH_PEOPLE)
    ks = range(1, max_k + 1) if k is None else sorted({1, k})
    with open_executor(threads, executor) as pool:
        search = search_classes(sample, initial, ks, seed=seed, executor=pool)
        with progress.track_task("Fitting classes"):
            starts = search.fold_models[search.ks.index(k or search.selected_k)]
            finalists = pool.map(partial(_refine_start, sample), starts)
            start = max(finalists, key=lambda result: result.statistics.log_likelihood).model
            result = run_em(build_e_step(records, pool), start)
        del records, sample
        structure = classify_structure(
            result.model, result.statistics, search, is_k_fixed=k is not None
        )
        statistics = expand_statistics(result.statistics, result.model)
        model = replace(
            finalise_model(change_cuts(result.model), statistics),
            checksum=cohort.compute_checksum(),
            mortality=fit_mortality(cohort, diseases),
        )
    return LatentFit(
        model=model,
        search=search,
        structure=structure,
        is_k_fixed=k is not None,
        log_likelihood=result.statistics.log_likelihood,
        n_people=len(rows),
        n_iterations=result.n_iterations,
        converged=result.converged,
        excluded_diseases=excluded_diseases,
    )


def _refine_start(records: OnsetRecords, model: LatentClassModel) -> EmResult:
    return run_em(build_e_step(records), model, max_iterations=_FINALIST_ITERATIONS)


def refit_latent(
    cohort: Cohort,
    model: LatentClassModel,
    *,
    rows: IntArray | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> LatentClassModel:
    """Continue EM from `model` on the `rows` of `cohort`, which may repeat, in the calling thread.

    The classes keep their numbers, and only the proportions, hazards and loadings change.
    """
    if rows is None:
        rows = shuffle_rows(cohort, model.diseases, DEFAULT_SEED)
    distinct_rows, positions = np.unique(rows, return_inverse=True)
    records = OnsetRecords.from_cohort(cohort, model, distinct_rows).take_rows(positions)
    return run_em(build_e_step(records), model, max_iterations=max_iterations).model


def select_diseases(
    cohort: Cohort,
    targets: Sequence[str],
    candidates: Sequence[str] | None,
    min_prevalence: float,
) -> tuple[list[str], dict[str, str]]:
    """Return the sorted diseases to model, and the reason for excluding each other candidate."""
    check_range("min_prevalence", min_prevalence, 0, 1)
    has_age = ~np.isnan(cohort.age)
    candidates = (
        cohort.diseases if candidates is None else list(map(cohort.find_disease, candidates))
    )
    selected = set(targets)
    excluded = {}
    for disease in sorted(set(candidates) - selected):
        n_cases = np.count_nonzero(has_age[cohort.get_cases(disease)[0]])
        if n_cases < min_prevalence * np.count_nonzero(has_age):
            excluded[disease] = f"prevalence under {min_prevalence:g}"
        elif n_cases < MIN_CASES:
            excluded[disease] = f"under {MIN_CASES} cases"
        else:
            selected.add(disease)
    if len(selected) < 2:
        raise InputError(
            f"The latent class model requires at least 2 diseases with {MIN_CASES} cases and a "
            f"prevalence of `min_prevalence` ({min_prevalence:g}), but there are {len(selected)}.",
            parameter="min_prevalence",
        )
    return sorted(selected), excluded


def finalise_model(model: LatentClassModel, statistics: LatentStatistics) -> LatentClassModel:
    """Return `model` with its fitted ages, hazards outside them, and classes in order of burden.

    A sex-specific disease with no case in the other sex gets a hazard of 0 there.
    """
    # The exposure of a disease is weighted by exp(loading * z), whose mean is exp(loading^2 / 2).
    exposure = statistics.exposure.sum(axis=(0, 1)) / np.exp(model.loadings**2 / 2)[:, None]
    exposure = exposure.max(axis=0)
    half_widths = model.cell_centres - model.cell_edges[0]
    is_fitted_band = ~model.is_washout_cell & (exposure >= _MIN_CELL_PEOPLE * half_widths)
    is_fitted_washout = model.is_washout_cell & (exposure >= _MIN_CELL_PEOPLE)
    person_years = (exposure * is_fitted_band)[: model.n_bands]
    baseline = model.baseline.copy()
    has_cases = statistics.events.sum(axis=(1, 3)) > 0
    for other_sex, pattern in ((1, icd10.MALE_SPECIFIC), (2, icd10.FEMALE_SPECIFIC)):
        is_specific = np.array([bool(pattern.fullmatch(code)) for code in model.diseases])
        baseline[other_sex, is_specific & ~has_cases[other_sex]] = 0
    model = replace(
        model,
        baseline=baseline,
        age_range=_find_range(model.cell_edges[:, is_fitted_band]),
        entry_range=_find_range(model.cell_edges[:, is_fitted_washout]),
        person_years=np.array([float(f"{years:.2g}") for years in person_years]),
    )
    return sort_classes(extrapolate_hazards(model))


def sort_classes(model: LatentClassModel) -> LatentClassModel:
    """Return `model` with its classes in order of ascending `burden`."""
    order = np.argsort(model.burden, kind="stable")
    return replace(model, proportions=model.proportions[order], ratios=model.ratios[order])


def _find_range(edges: FloatArray) -> tuple[float, float] | None:
    return (float(edges.min()), float(edges.max())) if edges.size else None
