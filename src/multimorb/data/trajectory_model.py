"""The disease weights of the multimorbidity score, and the model that clusters the scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.serialisation import (
    Document,
    JsonObject,
    check_array,
    get_name_list,
    get_typed_field,
)


def parse_intervals(fields: JsonObject) -> AgeIntervals:
    """Return the intervals that the JSON fields `bounds` and `birth_onsets` describe."""
    return AgeIntervals(
        get_typed_field(fields, "bounds", list), get_typed_field(fields, "birth_onsets", bool)
    )


def _format_lag_key(lag: int) -> str:
    return {0: "current", 1: "previous"}.get(lag, f"previous_{lag}")


@dataclass(frozen=True, eq=False, repr=False)
class TrajectoryWeights(Document):
    """Each disease's weight in the multimorbidity score of each age interval.

    Attributes
    ----------
    intervals : AgeIntervals
        The age intervals.
    targets : tuple of str
        The target diseases, which have no weight.
    diseases : tuple of str
        The weighted diseases.
    values : ndarray of shape (n_diseases, n_lags + 1, n_intervals)
        `values[d, lag, t]` is added to the score of interval t for a diagnosis of disease d by the
        end of interval t - lag.
    """

    KIND = "trajectory weights"

    intervals: AgeIntervals
    targets: tuple[str, ...]
    diseases: tuple[str, ...]
    values: FloatArray

    def __post_init__(self) -> None:
        shape = (len(self.diseases), -1, len(self.intervals))
        check_array("weights", self.values, *shape, low=0, high=1)
        if np.tril(self.values, -1).any():
            raise InputError("weights must be 0 for a lag that precedes the first interval")
        if weighted_targets := set(self.targets) & set(self.diseases):
            raise InputError(f"weights must not include the target {min(weighted_targets)}")
        if not self.targets:
            raise InputError("targets must not be empty")

    def __repr__(self) -> str:
        n_intervals = len(self.intervals)
        return f"TrajectoryWeights({len(self.diseases):,} diseases, {n_intervals} intervals)"

    def to_dict(self) -> JsonObject:
        """Return the fields of `weights.json`."""
        return {
            "targets": list(self.targets),
            "bounds": list(self.intervals.bounds),
            "birth_onsets": self.intervals.birth_onsets,
            "weights": {
                disease: {_format_lag_key(lag): row.tolist() for lag, row in enumerate(values)}
                for disease, values in zip(self.diseases, self.values, strict=True)
            },
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `weights.json`."""
        intervals = parse_intervals(fields)
        weights = dict(sorted(get_typed_field(fields, "weights", dict).items()))
        rows = [
            [by_lag[_format_lag_key(lag)] for lag in range(len(by_lag) or 1)]
            for by_lag in weights.values()
        ]
        values = np.array(rows, np.float64) if rows else np.zeros((0, 2, len(intervals)))
        return cls(intervals, get_name_list(fields, "targets"), tuple(weights), values)


@dataclass(frozen=True, eq=False, repr=False)
class TrajectoryModel(Document):
    """A fitted model of trajectory clusters, sufficient to assign the people of any cohort.

    Attributes
    ----------
    weights : TrajectoryWeights
        The weights of the multimorbidity score.
    mean, sd : ndarray of shape (n_intervals,)
        Mean and standard deviation of the change in score over each interval, in the fitted sample.
    centres : ndarray of shape (n_clusters, n_intervals)
        Cluster centres, as standardised changes in score.
    confident_age, confident_p : float
        An assignment has low confidence if the person is younger than `confident_age` and no
        membership probability exceeds `confident_p`. With `confident_p` = 1, the rule depends only
        on follow-up.
    """

    KIND = "trajectory model"

    weights: TrajectoryWeights
    mean: FloatArray
    sd: FloatArray
    centres: FloatArray
    confident_age: float
    confident_p: float

    def __post_init__(self) -> None:
        n_intervals = len(self.weights.intervals)
        check_array("mean", self.mean, n_intervals)
        check_array("sd", self.sd, n_intervals, low=1e-12)
        check_array("low_confidence", [self.confident_age, self.confident_p], 2, low=0)
        check_array("centres", self.centres, -1, n_intervals)
        if self.k < 2:
            raise InputError(f"centres must have at least 2 clusters, not {self.k}")

    @classmethod
    def from_centres(
        cls, weights: TrajectoryWeights, mean: FloatArray, sd: FloatArray, centres: FloatArray
    ) -> Self:
        """Build a model with the published rule for low confidence.

        The rule applies to people with two or more incomplete intervals. Its threshold is the
        paper's 0.25, or 1.25 / k for k < 5, where the largest probability is never below 0.25.
        """
        confident_age = (0.0, *weights.intervals.bounds)[-2]
        confident_p = max(0.25, 1.25 / max(1, len(centres)))
        return cls(weights, mean, sd, centres, confident_age, confident_p)

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.centres)

    @property
    def targets(self) -> tuple[str, ...]:
        """The target diseases."""
        return self.weights.targets

    @property
    def diseases(self) -> tuple[str, ...]:
        """The weighted diseases."""
        return self.weights.diseases

    @property
    def scores(self) -> FloatArray:
        """The (n_clusters, n_intervals) score of each centre at the end of each interval."""
        return np.cumsum(self.centres * self.sd + self.mean, axis=1)

    @property
    def burden(self) -> FloatArray:
        """Each centre's total score, weighted by the years from mid-interval to the last bound."""
        ages = np.array([0, *self.weights.intervals.bounds])
        midpoints = (ages[1:] + ages[:-1]) / 2
        return self.scores @ (ages[-1] - midpoints)

    def __repr__(self) -> str:
        return f"TrajectoryModel({self.k} clusters, {len(self.weights.diseases):,} diseases)"

    def to_dict(self) -> JsonObject:
        """Return the fields of `model.json`."""
        return {
            "mean": self.mean.tolist(),
            "sd": self.sd.tolist(),
            "centres": self.centres.tolist(),
            "low_confidence": {"age_under": self.confident_age, "p_at_most": self.confident_p},
            **self.weights.to_dict(),
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `model.json`."""
        confidence_rule = get_typed_field(fields, "low_confidence", dict)
        return cls(
            weights=TrajectoryWeights.from_dict(fields),
            mean=np.array(fields["mean"], np.float64),
            sd=np.array(fields["sd"], np.float64),
            centres=np.array(fields["centres"], np.float64),
            confident_age=get_typed_field(confidence_rule, "age_under", float),
            confident_p=get_typed_field(confidence_rule, "p_at_most", float),
        )
