"""The documents that sites exchange in a federated analysis. None has an id, a host or a path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.errors import InputError
from multimorb.base.validation import check_choice, check_range
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.serialisation import (
    Document,
    JsonObject,
    check_array,
    get_name_list,
    get_typed_field,
)
from multimorb.data.trajectory_model import TrajectoryWeights, parse_intervals

#: The minimum number of people in a network, or in a group of a site's summary.
MIN_GROUP_SIZE = 10
PRIORS = ("sparse", "uniform")
#: Under the sparse prior, an edge has odds of min(1, this / the number of candidate parents).
MAX_UNPENALISED_CANDIDATES = 6
MAX_PARENTS = 12
MAX_LAGS = 3


@dataclass(frozen=True)
class ScoringOptions:
    """The structure constraints and the score of a Bayesian network.

    Attributes
    ----------
    max_parents : int
        Maximum number of parents of a node.
    prior : {"sparse", "uniform"}
        Prior over network structures.
    ess : float
        Equivalent sample size of the BDeu score.
    lags : int
        Number of earlier intervals whose diseases may be parents.
    """

    max_parents: int = 8
    prior: str = "sparse"
    ess: float = 1.0
    lags: int = 1

    def __post_init__(self) -> None:
        check_range("max_parents", self.max_parents, 1, MAX_PARENTS, integer=True)
        check_choice("prior", self.prior, PRIORS)
        check_range("lags", self.lags, 0, MAX_LAGS, integer=True)
        check_range("ess", self.ess, 0.001, 10_000)

    def to_dict(self) -> JsonObject:
        """Return the options as JSON-serialisable values."""
        return {
            "max_parents": int(self.max_parents),
            "prior": self.prior,
            "ess": float(self.ess),
            "lags": int(self.lags),
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the options from the `fields` of a document."""
        return cls(
            max_parents=fields["max_parents"],
            prior=get_typed_field(fields, "prior", str),
            ess=fields["ess"],
            lags=fields["lags"],
        )


@dataclass(frozen=True, eq=False)
class SiteRelevance(Document):
    """One site's relevances, which it sends to `trajectories.pool`.

    Attributes
    ----------
    weights : TrajectoryWeights
        The relevances, as score weights.
    scoring : ScoringOptions
        The options of the networks.
    recorded : tuple of str
        All diseases that the site records, including those below its prevalence threshold.
    is_fitted : tuple of bool
        Whether each interval has a network. One with too few people or no target case has none.
    agreed : bool
        Whether the independent chains converged.
    checksum : str
        Digest of the site's case counts, which prevents pooling a cohort twice.
    shared : str or None
        Digest of the `SharedDiseases` to which the networks were fitted, if any.
    has_few_cases : ndarray of shape (n_diseases, n_lags + 1, n_intervals) or None
        Whether each weight is based on fewer than `MIN_GROUP_SIZE` cases, in which case the report
        of `pool` omits it. None if the file has no such flags.
    """

    KIND = "site relevance"

    weights: TrajectoryWeights
    scoring: ScoringOptions
    recorded: tuple[str, ...]
    is_fitted: tuple[bool, ...]
    agreed: bool
    checksum: str
    shared: str | None
    has_few_cases: BoolArray | None = None

    def to_dict(self) -> JsonObject:
        """Return the fields of `relevance.json`."""
        fields: JsonObject = {
            "checksum": self.checksum,
            "shared_checksum": self.shared,
            "runs_agreed": self.agreed,
            "intervals_fitted": list(self.is_fitted),
            **self.scoring.to_dict(),
            "recorded": list(self.recorded),
            **self.weights.to_dict(),
        }
        if self.has_few_cases is not None:
            masks = zip(self.weights.diseases, self.has_few_cases, strict=True)
            fields["few_cases"] = {
                disease: mask.astype(int).tolist() for disease, mask in masks if mask.any()
            }
        return fields

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `relevance.json`."""
        weights = TrajectoryWeights.from_dict(fields)
        n_lags = weights.values.shape[1] - 1
        if weights.diseases and n_lags != fields["lags"]:
            raise InputError(f"lags must be {n_lags} to match the weights, not {fields['lags']!r}")
        n_intervals = len(weights.intervals)
        is_fitted = check_array("intervals_fitted", fields["intervals_fitted"], n_intervals)
        return cls(
            weights=weights,
            scoring=ScoringOptions.from_dict(fields),
            recorded=get_name_list(fields, "recorded"),
            is_fitted=tuple(map(bool, is_fitted)),
            agreed=get_typed_field(fields, "runs_agreed", bool),
            checksum=get_typed_field(fields, "checksum", str),
            shared=fields["shared_checksum"] and get_typed_field(fields, "shared_checksum", str),
            has_few_cases=_parse_few_cases(fields, weights) if "few_cases" in fields else None,
        )


def _parse_few_cases(fields: JsonObject, weights: TrajectoryWeights) -> BoolArray:
    """Expand the field `few_cases`, which lists only the diseases that have a flag set."""
    masks = get_typed_field(fields, "few_cases", dict)
    has_few_cases = np.zeros(weights.values.shape, bool)
    for row, disease in zip(has_few_cases, weights.diseases, strict=True):
        if disease in masks:
            row[:] = check_array("few_cases", masks[disease], *row.shape)
    return has_few_cases


@dataclass(frozen=True)
class SharedDiseases(Document):
    """The diseases and options with which every site refits its networks.

    Attributes
    ----------
    intervals : AgeIntervals
        The age intervals.
    targets : tuple of str
        The target diseases.
    scoring : ScoringOptions
        The options of the networks.
    diseases : tuple of str
        The diseases that every site records and that are relevant at any site.
    """

    KIND = "shared diseases"

    intervals: AgeIntervals
    targets: tuple[str, ...]
    scoring: ScoringOptions
    diseases: tuple[str, ...]

    def to_dict(self) -> JsonObject:
        """Return the fields of `shared.json`."""
        return {
            "targets": list(self.targets),
            "bounds": list(self.intervals.bounds),
            "birth_onsets": self.intervals.birth_onsets,
            **self.scoring.to_dict(),
            "diseases": list(self.diseases),
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `shared.json`."""
        return cls(
            intervals=parse_intervals(fields),
            targets=get_name_list(fields, "targets"),
            scoring=ScoringOptions.from_dict(fields),
            diseases=get_name_list(fields, "diseases"),
        )


@dataclass(frozen=True, eq=False)
class SiteSummary(Document):
    """Group means of the changes in score of a site's people with complete follow-up.

    Attributes
    ----------
    weights : str
        Digest of the weights that gave the scores.
    checksum : str
        Digest of the site's case counts, which prevents pooling a cohort twice.
    sum_of_squares : ndarray of shape (n_intervals,)
        Sum of squared deviations of the individual changes from the site's mean.
    sizes : ndarray of shape (n_groups,)
        Number of people in each group.
    means : ndarray of shape (n_groups, n_intervals)
        Mean change in score of each group.
    """

    KIND = "site summary"

    weights: str
    checksum: str
    sum_of_squares: FloatArray
    sizes: FloatArray
    means: FloatArray

    def __post_init__(self) -> None:
        check_array("squares", self.sum_of_squares, -1, low=0)
        check_array("group means", self.means, len(self.sizes), len(self.sum_of_squares))
        sizes = check_array("group sizes", self.sizes, -1)
        min_size = sizes.min() if len(sizes) else 0
        if min_size < MIN_GROUP_SIZE:
            raise InputError(
                f"every group must have at least {MIN_GROUP_SIZE} people, not {min_size:g}"
            )

    def to_dict(self) -> JsonObject:
        """Return the fields of `summary.json`."""
        return {
            "checksum": self.checksum,
            "weights_checksum": self.weights,
            "squares": self.sum_of_squares.tolist(),
            "groups": [
                {"n": int(size), "mean": mean.tolist()}
                for size, mean in zip(self.sizes, self.means, strict=True)
            ],
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `summary.json`."""
        groups = get_typed_field(fields, "groups", list)
        return cls(
            weights=get_typed_field(fields, "weights_checksum", str),
            checksum=get_typed_field(fields, "checksum", str),
            sum_of_squares=np.array(fields["squares"], np.float64),
            sizes=np.array([get_typed_field(group, "n", int) for group in groups], np.float64),
            means=np.array([group["mean"] for group in groups], np.float64),
        )


def check_distinct_cohorts(parameter: str, checksums: Sequence[str]) -> None:
    """Raise `InputError` if the files in `parameter` are none, or two have the same checksum."""
    if not checksums:
        raise InputError("Received no files; pass one file from each site.", parameter=parameter)
    for index, checksum in enumerate(checksums):
        first_index = checksums.index(checksum)
        if first_index < index:
            raise InputError(
                f"Files {first_index + 1} and {index + 1} come from the same cohort; pass one file "
                "from each site.",
                parameter=parameter,
            )
