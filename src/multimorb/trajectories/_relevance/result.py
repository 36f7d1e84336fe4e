"""The result of `trajectories relevance`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.cohort import Cohort
from multimorb.data.federation import MIN_GROUP_SIZE, ScoringOptions, SiteRelevance
from multimorb.data.trajectory_model import TrajectoryWeights

if TYPE_CHECKING:
    from multimorb.trajectories._relevance.interval_data import IntervalData
    from multimorb.trajectories.mcmc.posterior import NetworkPosterior

#: The table of edges omits those with a lower posterior probability.
_MIN_EDGE_PROBABILITY = 0.01
#: The 97.5% quantile of t on 8 degrees of freedom, the null distribution of our Geweke score.
_GEWEKE_CRITICAL_VALUE = 2.306
_WEIGHT_DECIMALS = 4
_MAX_MAIN_TABLE_ROWS = 15
_PROBABILITY_FORMAT = ColumnFormat(number_format=".2f")
_COLUMN_FORMATS = {
    "relevance": _PROBABILITY_FORMAT,
    "probability": ColumnFormat("Posterior probability", ".2f"),
    "prevalence": ColumnFormat("Prevalence", ".1%"),
    "before_age": ColumnFormat("Before age", "g"),
    "n_not_followed": ColumnFormat("Incomplete follow-up"),
    "n_entered_later": ColumnFormat("Entered too late"),
    "n_variables": ColumnFormat("Variables"),
    "agreed": ColumnFormat("Converged"),
    "spread": ColumnFormat("Difference between chains"),
    "largest_se": ColumnFormat("Largest Monte Carlo SE"),
    "geweke_passed": ColumnFormat("Geweke tests passed", ".1%"),
}


class IntervalNetwork(NamedTuple):
    """The Bayesian network of one age interval.

    Attributes
    ----------
    n_people : int
        Number of people under observation at the end of the interval, and at that of each lag.
    variables : polars.DataFrame
        The `variable` and `lag` of each of the network's variables.
    posterior : NetworkPosterior or None
        The MCMC estimates, or None if the interval has too few people or no target that varies.
    minority_counts : ndarray of shape (n_variables,)
        For each variable, the smaller of the numbers of people in and outside its baseline level.
    n_lags : int
        Number of earlier intervals in the network.
    n_late : int
        Number of people who were followed to the end of the interval, but entered too late.
    is_before_entry : bool
        Whether late entry leaves too few people for a network.
    """

    n_people: int
    variables: pl.DataFrame
    posterior: "NetworkPosterior | None"
    minority_counts: IntArray
    n_lags: int
    n_late: int
    is_before_entry: bool

    @classmethod
    def from_interval_data(cls, data: "IntervalData", posterior: "NetworkPosterior | None") -> Self:
        """Describe the variables of `data`, without retaining its individual-level rows."""
        rows = [(variable.name, variable.lag) for variable in data.variables]
        variables = pl.DataFrame(rows, {"variable": pl.String, "lag": pl.Int64}, orient="row")
        counts = np.array([sum(map(len, variable.levels)) for variable in data.variables], np.int64)
        return cls(
            n_people=data.n_people,
            variables=variables,
            posterior=posterior,
            minority_counts=np.minimum(counts, data.n_people - counts),
            n_lags=data.n_lags,
            n_late=data.n_late,
            is_before_entry=data.is_before_entry,
        )


@dataclass(frozen=True, repr=False, eq=False)
class RelevanceResult(Result):
    """Each variable's posterior probability of being in the targets' Markov boundary, by interval.

    Attributes
    ----------
    cohort : Cohort
        The input.
    intervals : AgeIntervals
        The age intervals.
    targets : tuple of str
        The target diseases.
    scoring : ScoringOptions
        The options of the networks.
    diseases : polars.DataFrame
        All the cohort's diseases, with their prevalences and the `reason` for any exclusion.
    networks : sequence of IntervalNetwork
        Each interval's variables and posterior.
    """

    cohort: Cohort
    intervals: AgeIntervals
    targets: tuple[str, ...]
    scoring: ScoringOptions
    diseases: pl.DataFrame
    networks: Sequence[IntervalNetwork]

    @property
    def agreed(self) -> bool:
        """Whether the chains converged: `spread` is within the tolerance."""
        return bool(self.spread <= self.provenance.options["tolerance"])

    @property
    def spread(self) -> float:
        """The largest difference between chains in any relevance."""
        posteriors = [network.posterior for network in self.networks if network.posterior]
        return max(posterior.chain_range.max() for posterior in posteriors)

    @property
    def included_diseases(self) -> list[str]:
        """The diseases that entered the networks, other than the targets."""
        included = self.diseases.filter(pl.col("reason").is_null())["disease"]
        return [disease for disease in included if disease not in self.targets]

    @cached_property
    def weights(self) -> TrajectoryWeights:
        """The relevances of the diseases, as weights of the multimorbidity score."""
        rows = {disease: index for index, disease in enumerate(self.included_diseases)}
        values = np.zeros((len(rows), self.scoring.lags + 1, len(self.intervals)))
        table = self._tables["relevance"].select("interval", "variable", "lag", "relevance")
        for interval, name, lag, relevance in table.iter_rows():
            if name in rows:
                values[rows[name], lag, interval - 1] = round(relevance, _WEIGHT_DECIMALS)
        return TrajectoryWeights(self.intervals, self.targets, tuple(rows), values)

    @property
    def export(self) -> SiteRelevance:
        """The document that the site sends to the coordinator for `pool`."""
        return SiteRelevance(
            weights=self.weights,
            scoring=self.scoring,
            recorded=self.cohort.diseases,
            is_fitted=tuple(network.posterior is not None for network in self.networks),
            agreed=self.agreed,
            checksum=self.cohort.compute_checksum(),
            shared=self.provenance.options["shared"],
            has_few_cases=self.find_suppressed_weights(DisclosureRule(MIN_GROUP_SIZE)),
        )

    def find_reportable_variables(self, interval: int, rule: DisclosureRule) -> BoolArray:
        """Return a mask of a network's variables with enough cases; all false if no target has."""
        network = self.networks[interval]
        is_sufficient = rule.is_sufficient(network.minority_counts)
        is_target = network.variables.select(self._is_target).to_series().to_numpy()
        return is_sufficient & is_sufficient[is_target].any()

    def find_unobserved_weights(self) -> BoolArray:
        """Return a mask, shaped like `weights.values`, of the weights that late entry precludes."""
        is_unobserved = np.zeros(self.weights.values.shape, bool)
        for interval, network in enumerate(self.networks):
            first_lag = 0 if network.is_before_entry else network.n_lags + 1
            is_unobserved[:, first_lag : interval + 1, interval] = True
        return is_unobserved

    def find_suppressed_weights(self, rule: DisclosureRule) -> BoolArray:
        """Return a mask, shaped like `weights.values`, of the weights based on too few cases."""
        rows = {disease: index for index, disease in enumerate(self.weights.diseases)}
        is_suppressed = np.triu(np.full(self.weights.values.shape, rule.is_active))
        for interval, network in enumerate(self.networks):
            reportable = network.variables.filter(self.find_reportable_variables(interval, rule))
            for name, lag in reportable.iter_rows():
                if name in rows:
                    is_suppressed[rows[name], lag, interval] = False
        return is_suppressed | self.find_unobserved_weights()

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the document to send to the coordinator."""
        return {"relevance": self.export}

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `relevance`, `edges`, `convergence` and `diseases`."""
        return dict(self._tables)

    def get_main_table(self) -> pl.DataFrame:
        """Return the most relevant diseases, with their relevance in each interval."""
        relevances = np.where(self.find_unobserved_weights(), np.nan, self.weights.values)
        return self.rank_diseases(relevances[:, 0])

    def rank_diseases(self, relevances: FloatArray) -> pl.DataFrame:
        """Tabulate the top rows of (n_diseases, n_intervals) `relevances`, omitting NaN rows."""
        order = np.argsort(-np.nansum(relevances, axis=1), kind="stable")
        top_rows = order[~np.isnan(relevances[order]).all(axis=1)][:_MAX_MAIN_TABLE_ROWS]
        diseases = [self.weights.diseases[row] for row in top_rows]
        return pl.DataFrame(
            {
                "disease": pl.Series(diseases, dtype=pl.String),
                "name": pl.Series(self.cohort.get_disease_names(diseases), dtype=pl.String),
                **dict(zip(self._interval_labels, relevances[top_rows].T, strict=True)),
            },
            nan_to_null=True,
        )

    def format_summary_line(self) -> str:
        """Return the numbers of diseases and people, and whether the chains converged."""
        return self.format_headline(self.targets)

    def format_headline(self, targets: Sequence[str]) -> str:
        """Return the summary line for target names that may have been masked."""
        status = "converged" if self.agreed else "did NOT converge"
        return (
            f"Relevance of {format_count(len(self.included_diseases), 'disease')} to "
            f"{format_list(targets)} in {len(self.cohort):,} people: the MCMC chains {status} "
            f"(largest difference {self.spread:.3f})"
        )

    @property
    def _column_formats(self) -> Mapping[str, ColumnFormat]:  # type: ignore[override]
        return _COLUMN_FORMATS | dict.fromkeys(self._interval_labels, _PROBABILITY_FORMAT)

    @property
    def _interval_labels(self) -> list[str]:
        return [self.intervals.format_label(interval) for interval in range(len(self.intervals))]

    @property
    def _is_target(self) -> pl.Expr:
        return pl.col("variable").is_in(self.targets) & (pl.col("lag") == 0)

    @cached_property
    def _tables(self) -> dict[str, pl.DataFrame]:
        relevance_tables = []
        edge_tables = []
        for number, network in enumerate(self.networks, 1):
            if network.posterior:
                columns = (pl.lit(number, pl.Int64).alias("interval"), pl.all())
                relevances = self._build_relevance_table(network.variables, network.posterior)
                relevance_tables.append(relevances.select(columns))
                edges = _build_edge_table(network.variables, network.posterior)
                edge_tables.append(edges.select(columns))
        convergence = [self._describe_convergence(index) for index in range(len(self.networks))]
        return {
            "relevance": pl.concat(relevance_tables),
            "edges": pl.concat(edge_tables),
            "convergence": pl.DataFrame(convergence),
            "diseases": self.diseases,
        }

    def _build_relevance_table(
        self, variables: pl.DataFrame, posterior: "NetworkPosterior"
    ) -> pl.DataFrame:
        worst_chains = np.abs(posterior.geweke_z).argmax(axis=0)
        names = self.cohort.get_disease_names(variables["variable"].to_list())
        return variables.with_columns(
            relevance=posterior.boundary_probs.mean(axis=0),
            spread=posterior.chain_range,
            se=posterior.se,
            geweke_z=posterior.geweke_z[worst_chains, np.arange(len(variables))],
            name=pl.Series(names, dtype=pl.String),
        ).filter(~self._is_target)

    def _describe_convergence(self, interval: int) -> dict[str, Any]:
        network = self.networks[interval]
        row = {
            "interval": interval + 1,
            "before_age": self.intervals.bounds[interval],
            "n_people": network.n_people,
            "n_not_followed": len(self.cohort) - network.n_people - network.n_late,
            "n_variables": len(network.variables),
        }
        if self.cohort.has_late_entry:
            row |= {"n_entered_later": network.n_late, "lags": network.n_lags}
        posterior = network.posterior
        if posterior is None:
            return row
        max_difference = posterior.chain_range.max()
        return row | {
            "agreed": bool(max_difference <= self.provenance.options["tolerance"]),
            "spread": max_difference,
            "largest_se": posterior.se.max(),
            "edge_spread": np.ptp(posterior.edge_probs, axis=0).max(),
            "geweke_passed": np.mean(np.abs(posterior.geweke_z) < _GEWEKE_CRITICAL_VALUE),
            "log_score": posterior.log_scores.mean(),
            "log_score_spread": np.ptp(posterior.log_scores),
            "listed": posterior.cached_fractions.mean(),
            "effort": posterior.cost,
        }


def _build_edge_table(variables: pl.DataFrame, posterior: "NetworkPosterior") -> pl.DataFrame:
    edge_probs = posterior.edge_probs.mean(axis=0)
    children, parents = np.nonzero(edge_probs >= _MIN_EDGE_PROBABILITY)
    return (
        variables[parents]
        .rename({"variable": "parent"})
        .with_columns(
            child=variables["variable"][children],
            probability=edge_probs[children, parents],
            spread=np.ptp(posterior.edge_probs[:, children, parents], axis=0),
        )
    )
