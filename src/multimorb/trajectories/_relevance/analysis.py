"""Relevance of diseases to the targets, from a Bayesian network for each age interval."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import Provenance
from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed, check_type
from multimorb.data.age_intervals import DEFAULT_BOUNDS, AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.federation import (
    MAX_UNPENALISED_CANDIDATES,
    MIN_GROUP_SIZE,
    ScoringOptions,
    SharedDiseases,
)
from multimorb.data.name_matching import find_by_name, normalise_code
from multimorb.trajectories._relevance.interval_data import IntervalData
from multimorb.trajectories._relevance.result import IntervalNetwork, RelevanceResult
from multimorb.trajectories.mcmc.posterior import sample_posterior

MAX_DISEASES = 1_500
MAX_COVARIATES = 4
MAX_COVARIATE_LEVELS = 8
_DEFAULT_BUDGET = 70.0
#: Above this number of people times diseases, the default budget grows in proportion.
_DEFAULT_BUDGET_CELLS = 45_000_000
#: An interval may use this multiple of an equal division of the remaining budget.
_INTERVAL_BUDGET_FACTOR = 1.25


def relevance(
    cohort: Cohort,
    *,
    target: str | Sequence[str] = (),
    bounds: Sequence[float] = DEFAULT_BOUNDS,
    max_parents: int = 8,
    min_prevalence: float = 0.01,
    prior: str | None = None,
    ess: float = 1.0,
    lags: int = 1,
    covariates: Sequence[str] | None = None,
    shared: SharedDiseases | None = None,
    runs: int = 2,
    tolerance: float = 0.05,
    budget: float | None = None,
    paper: bool = False,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    executor: Executor | None = None,
) -> RelevanceResult:
    """Estimate each disease's relevance to the target diseases, in each age interval.

    Relevance is the posterior probability of being in the Markov boundary of any target: a parent,
    a child, or another parent of a child. It is estimated by MCMC over Bayesian networks with the
    BDeu score, among the people under observation at the end of the interval. After a late entry,
    that requires the washout to have ended, age at entry is a covariate, and a lag is included only
    if half of those people were observed at its bound too.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    target : str or sequence of str
        Codes of the target diseases. Required unless `shared` is passed.
    bounds : sequence of float, default (20, 40, 60, 70)
        Exclusive upper bounds of the age intervals, in years. Every interval starts at birth.
    max_parents : int, default 8
        Maximum number of parents of a disease, from 1 to 12.
    min_prevalence : float, default 0.01
        Minimum prevalence of an included disease, in the cohort or among cases of a target.
    prior : {"sparse", "uniform"}, optional
        Prior over network structures. "sparse" gives each edge odds of min(1, 6 / the number of
        candidate parents). The default is "sparse", or "uniform" with `paper`.
    ess : float, default 1.0
        Equivalent sample size of the BDeu score.
    lags : int, default 1
        Number of earlier intervals, from 0 to 3, whose diseases may be parents and contribute to
        the score.
    covariates : sequence of str, optional
        Up to 4 categorical columns, of up to 8 levels, that may be parents. By default, Sex and
        Income if the cohort has them.
    shared : SharedDiseases, optional
        From the first round of `pool`. It sets the diseases, targets, bounds and scoring options.
    runs : int, default 2
        Number of independent MCMC chains, from 2 to 64.
    tolerance : float, default 0.05
        Convergence threshold: the maximum difference between chains in any relevance.
    budget : float, optional
        Maximum computational cost of each chain over all intervals, in units of about one
        core-second. By default 70, scaled up in proportion above 45 million people times diseases.
    paper : bool, default False
        Follow the published procedure: exclude onsets at age 0, and use the uniform prior.
    seed : int, default 1
        Random seed. The result does not depend on `threads` or `executor`.
    threads : int, optional
        Number of threads. By default, all available cores.
    executor : concurrent.futures.Executor, optional
        Runs the chains in place of local threads, as from `multimorb.scheduler`.

    Returns
    -------
    RelevanceResult
        Relevances, edge probabilities and convergence diagnostics.

    References
    ----------
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.
    - Heckerman D, Geiger D, Chickering DM (1995). Learning Bayesian networks: the combination of
      knowledge and statistical data. Machine Learning 20, 197–243.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> result = mm.trajectories.relevance(cohort, target="F32", bounds=[40, 70], budget=0.1)
    >>> result.tables()["relevance"].columns[:4]
    ['interval', 'variable', 'lag', 'relevance']
    >>> result.weights.values.shape  # diseases, lags + 1, intervals
    (5, 2, 2)
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    check_seed(seed)
    check_range("min_prevalence", min_prevalence, 0, 1)
    check_range("runs", runs, 2, 64, integer=True)
    check_range("tolerance", tolerance, 0.001, 1)
    target_names = [target] if isinstance(target, str) else target
    targets = tuple(sorted({cohort.find_disease(name) for name in target_names}))
    intervals = AgeIntervals(tuple(bounds), birth_onsets=not paper)
    default_prior = "uniform" if paper else "sparse"
    if shared:
        default_prior = shared.scoring.prior
    scoring = ScoringOptions(max_parents, prior or default_prior, ess, lags)
    if shared:
        _check_shared_options(shared, targets, intervals, scoring)
        intervals = shared.intervals
        scoring = shared.scoring
        targets = tuple(map(cohort.find_disease, shared.targets))
    if not targets:
        raise InputError(
            '`target` must name at least one disease, as in `target=["F32", "F33"]`.',
            parameter="target",
        )
    diseases = _select_diseases(cohort, intervals, targets, min_prevalence, shared)
    included = diseases.filter(pl.col("reason").is_null())["disease"].to_list()
    covariates = _select_covariates(cohort, covariates)
    if budget is None:
        budget = _DEFAULT_BUDGET * max(1, len(cohort) * len(included) / _DEFAULT_BUDGET_CELLS)
    check_range("budget", budget, 0.001, 1e7)

    networks = []
    remaining_budget = budget
    interval_seeds = np.random.SeedSequence(seed).spawn(len(intervals))
    with open_executor(threads, executor) as pool:
        for interval, interval_seed in enumerate(interval_seeds):
            data = IntervalData.from_cohort(
                cohort, intervals, interval, included, covariates, scoring.lags
            )
            nodes = data.variables[: data.n_nodes]
            target_nodes = [index for index, node in enumerate(nodes) if node.name in targets]
            posterior = None
            if target_nodes and data.n_people >= MIN_GROUP_SIZE and not data.is_before_entry:
                budget_fraction = min(1, _INTERVAL_BUDGET_FACTOR / (len(intervals) - interval))
                posterior = sample_posterior(
                    data.build_indicator_matrix(scoring),
                    targets=np.array(target_nodes),
                    seeds=interval_seed.spawn(runs),
                    tolerance=tolerance,
                    budget=max(remaining_budget, budget / 100) * budget_fraction,
                    executor=pool,
                    description=f"Network: {intervals.format_label(interval).lower()}",
                )
                remaining_budget -= posterior.cost
            networks.append(IntervalNetwork.from_interval_data(data, posterior))
    if not any(network.posterior for network in networks):
        raise InputError(
            f"No interval has a network. A network requires at least {MIN_GROUP_SIZE} people "
            "under observation at the end of the interval, with both cases and non-cases of "
            f"{format_list(targets, conjunction='or')} by that age. {_format_observed_ages(cohort)}"
            "Check `bounds`.",
            parameter="bounds",
        )

    options = {
        "target": list(targets),
        "bounds": list(intervals.bounds),
        **scoring.to_dict(),
        "min_prevalence": min_prevalence,
        "covariates": covariates,
        "runs": runs,
        "tolerance": tolerance,
        "budget": budget,
        "shared": shared.compute_digest() if shared else None,
        "paper": not intervals.birth_onsets,
    }
    warnings = (
        *_iter_network_warnings(networks, intervals, tolerance, scoring),
        *cohort.format_warnings(),
        *intervals.format_birth_warnings(cohort, included),
    )
    provenance = Provenance("trajectories relevance", options, seed, cohort.sources, warnings)
    provenance.emit_warnings()
    return RelevanceResult(provenance, cohort, intervals, targets, scoring, diseases, networks)


def _check_shared_options(
    shared: SharedDiseases, targets: Sequence[str], intervals: AgeIntervals, scoring: ScoringOptions
) -> None:
    """Raise `InputError` for any option that has neither its default nor the value in `shared`."""
    conflicts = []
    target_keys = sorted(map(normalise_code, targets))
    if targets and target_keys != sorted(map(normalise_code, shared.targets)):
        conflicts.append("target")
    if intervals.bounds not in (DEFAULT_BOUNDS, shared.intervals.bounds):
        conflicts.append("bounds")
    if shared.intervals.birth_onsets and not intervals.birth_onsets:
        conflicts.append("paper")
    shared_values = shared.scoring.to_dict()
    defaults = ScoringOptions(prior=shared.scoring.prior).to_dict()
    for name, value in scoring.to_dict().items():
        if value not in (defaults[name], shared_values[name]):
            conflicts.append(name)
    if conflicts:
        names = format_list(f"`{name}`" for name in conflicts)
        raise InputError(f"The shared file sets a different {names}. Omit {names}.")


def _format_observed_ages(cohort: Cohort) -> str:
    """Return a sentence on the ages at which late entrants are at risk, or "" if there are none."""
    if not cohort.has_late_entry:
        return ""
    is_at_risk = cohort.age > cohort.risk_start
    if not is_at_risk.any():
        return "No person is followed beyond entry and the `washout`. "
    start = np.median(cohort.risk_start[is_at_risk])
    stop = np.median(cohort.age[is_at_risk])
    return f"The median ages at the start and end of observation are {start:.0f} and {stop:.0f}. "


def _select_diseases(
    cohort: Cohort,
    intervals: AgeIntervals,
    targets: Sequence[str],
    min_prevalence: float,
    shared: SharedDiseases | None,
) -> pl.DataFrame:
    """Return every disease with its prevalences and, if it is excluded, the reason.

    The prevalences omit the late entrants who are in no network, as their records are incomplete.
    """
    if cohort.has_late_entry:
        has_bound = intervals.find_observed_bounds(cohort).any(axis=0)
        cohort = cohort.filter(has_bound | (cohort.risk_start == 0))
    has_target = np.zeros(len(cohort), bool)
    for case_rows, _ in map(cohort.get_cases, targets):
        has_target[case_rows] = True
    n_cases = np.diff(cohort.starts)
    n_with_target = np.array(
        [has_target[case_rows].sum() for case_rows, _ in map(cohort.get_cases, cohort.diseases)]
    )
    prevalence = n_cases / max(1, len(cohort))
    prevalence_with_target = n_with_target / max(1, np.count_nonzero(has_target))
    if shared:
        shared_codes = [cohort.find_disease(name) for name in shared.diseases]
        is_included = np.isin(cohort.diseases, shared_codes)
        reason = "not shared"
    else:
        is_prevalent = np.maximum(prevalence, prevalence_with_target) >= min_prevalence
        is_included = is_prevalent & (n_cases > 0)
        reason = "too rare"
    is_included |= np.isin(cohort.diseases, targets)
    n_included = np.count_nonzero(is_included)
    if n_included > MAX_DISEASES:
        raise InputError(
            f"{n_included:,} diseases meet the prevalence threshold of {min_prevalence:g}; the "
            f"maximum is {MAX_DISEASES:,}. Increase `min_prevalence`.",
            parameter="min_prevalence",
        )
    reasons = [None if included else reason for included in is_included]
    return pl.DataFrame(
        {
            "disease": cohort.diseases,
            "name": pl.Series(cohort.get_disease_names(cohort.diseases), dtype=pl.String),
            "n_cases": n_cases,
            "prevalence": prevalence,
            "prevalence_with_target": prevalence_with_target,
            "reason": pl.Series(reasons, dtype=pl.String),
        }
    )


def _select_covariates(cohort: Cohort, names: Sequence[str] | None) -> list[str]:
    """Return the cohort's columns that match `names`, or by default Sex and Income."""
    columns = cohort.covariates.columns
    if names is None:
        names = [name for name in ("Sex", "Income") if name in columns]
    matches = (columns[find_by_name(name, columns, "covariate")] for name in names)
    covariates = list(dict.fromkeys(matches))
    if len(covariates) > MAX_COVARIATES:
        raise InputError(
            f"`covariates` has {len(covariates)} columns; the maximum for a network is "
            f"{MAX_COVARIATES}.",
            parameter="covariates",
        )
    for name in covariates:
        n_levels = cohort.covariates[name].n_unique()
        if n_levels > MAX_COVARIATE_LEVELS:
            raise InputError(
                f"The covariate {name} has {n_levels:,} levels, counting missing as one; the "
                f"maximum is {MAX_COVARIATE_LEVELS}. Bin its values, or omit it from `covariates`.",
                parameter="covariates",
            )
    return covariates


def _iter_network_warnings(
    networks: Sequence[IntervalNetwork],
    intervals: AgeIntervals,
    tolerance: float,
    scoring: ScoringOptions,
) -> Iterator[str]:
    """Warn of chains that did not converge, intervals with no network, and the uniform prior."""
    differences = []
    for interval, network in enumerate(networks):
        if network.posterior and network.posterior.chain_range.max() > tolerance:
            chain_range = network.posterior.chain_range
            variable = network.variables["variable"][int(chain_range.argmax())]
            label = intervals.format_label(interval).lower()
            differences.append(f"{chain_range.max():.3f} {label} ({variable})")
    if differences:
        yield (
            f"The MCMC chains did NOT converge to within {tolerance:g}: relevances differ by up to "
            f"{format_list(differences)}. Interpret each relevance with its spread between chains, "
            "or increase `budget`."
        )
    for interval, network in enumerate(networks):
        if not network.posterior and not network.is_before_entry:
            cause = "no target varies."
            if network.n_people < MIN_GROUP_SIZE:
                cause = f"it has under {MIN_GROUP_SIZE} people."
            label = intervals.format_label(interval)
            yield f"{label} there is no network, because {cause} The interval's weights are 0."
    if any(network.is_before_entry for network in networks):
        yield (
            "There is no network for the age bounds at which too few people are under observation. "
            "The table of convergence lists them."
        )
    n_candidates = max(len(network.variables) for network in networks) - 1
    if scoring.prior == "uniform" and n_candidates > MAX_UNPENALISED_CANDIDATES:
        yield (
            "The uniform prior gives rare diseases spuriously high relevance. Consider "
            '`prior="sparse"`.'
        )
