"""The documents that sites exchange to fit a latent class model. None has an id, host or path.

Their tables of cells are in *chain order*: the model's washout cells, followed by its age bands.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.validation import check_range
from multimorb.data.cohort import MAX_AGE
from multimorb.data.federation import MIN_GROUP_SIZE
from multimorb.data.latent_model import MAX_CLASSES, MAX_LOADING, BirthTrend, LatentClassModel
from multimorb.data.mortality import MAX_DISEASE_COUNT, N_SEXES
from multimorb.data.serialisation import (
    Document,
    JsonObject,
    check_array,
    get_name_list,
    get_optional_field,
    get_typed_field,
)

N_ROUNDS = 3
#: The columns of `LatentSiteSummary.mortality`, with their maxima.
MORTALITY_COLUMNS = {
    "sex": N_SEXES - 1,
    "disease_count": MAX_DISEASE_COUNT,
    "age": MAX_AGE,
    "deaths": 1e12,
    "person_years": 1e12,
}


@dataclass(frozen=True, eq=False)
class CellTable:
    """One disease's diagnoses, by groups of categories (sexes or classes) and runs of age cells.

    Attributes
    ----------
    groups : tuple of tuple of int
        The categories of each row. A category in no group has no diagnosis.
    dominant : int or None
        A category that has all but a few of the diagnoses of its group, if there is one.
    breaks : tuple of int
        Column j contains the cells from `breaks[j]` to before `breaks[j + 1]`, in chain order.
    events : ndarray of shape (n_groups, n_runs)
        Number of diagnoses.
    exposure : ndarray of shape (n_groups, n_runs)
        By sex, the time at risk, weighted by the frailty. By class, the diagnoses expected at the
        site's average hazard.
    """

    groups: tuple[tuple[int, ...], ...]
    dominant: int | None
    breaks: tuple[int, ...]
    events: FloatArray
    exposure: FloatArray

    def check_layout(self, n_categories: int, n_cells: int, min_group: int) -> None:
        """Raise `InputError` if the cells do not fit these dimensions, or one has few diagnoses."""
        categories = [category for group in self.groups for category in group]
        is_distinct = len(set(categories)) == len(categories)
        if not (is_distinct and all(self.groups) and set(categories) <= set(range(n_categories))):
            raise InputError(f"groups must be disjoint lists of indices under {n_categories}")
        if self.dominant not in (None, *categories):
            raise InputError(f"dominant must be in one of the groups, not {self.dominant!r}")
        if self.breaks[:1] + self.breaks[-1:] != (0, n_cells) or min(np.diff(self.breaks)) < 1:
            raise InputError(f"breaks must ascend from 0 to {n_cells}")
        shape = (len(self.groups), len(self.breaks) - 1)
        check_array("events", self.events, *shape, low=min_group)
        check_array("exposure", self.exposure, *shape, low=0)

    def build_labels(self, n_categories: int) -> IntArray:
        """Return the index into `events.ravel()` of each category and cell, or else -1."""
        n_runs = len(self.breaks) - 1
        runs = np.repeat(np.arange(n_runs), np.diff(self.breaks))
        labels = np.full((n_categories, len(runs)), -1)
        for row, group in enumerate(self.groups):
            labels[list(group)] = row * n_runs + runs
        return labels

    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""
        return {
            "groups": [list(group) for group in self.groups],
            "dominant": self.dominant,
            "breaks": list(self.breaks),
            "events": self.events.astype(int).tolist(),
            "exposure": self.exposure.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the result of `to_dict`."""
        return cls(
            groups=tuple(_parse_integers("groups", group) for group in fields["groups"]),
            dominant=get_optional_field(fields, "dominant", int),
            breaks=_parse_integers("breaks", fields["breaks"]),
            events=np.array(fields["events"], np.float64),
            exposure=np.array(fields["exposure"], np.float64),
        )


@dataclass(frozen=True, eq=False)
class DiseaseSummary:
    """A site's statistics of one disease.

    Attributes
    ----------
    by_sex, by_class : CellTable
        Two partitions of the same diagnoses. Every break of `by_class` is a break of `by_sex`.
    loading : float
        The frailty loading under which the statistics were computed.
    loading_step : float
        The Newton step from `loading` to the estimate from this site alone.
    """

    by_sex: CellTable
    by_class: CellTable
    loading: float
    loading_step: float

    def __post_init__(self) -> None:
        check_array("loading", self.loading, low=-MAX_LOADING, high=MAX_LOADING)
        check_array("loading_step", self.loading_step, low=-100, high=100)

    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""
        return vars(self) | {"by_sex": self.by_sex.to_dict(), "by_class": self.by_class.to_dict()}

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the result of `to_dict`."""
        return cls(
            by_sex=CellTable.from_dict(get_typed_field(fields, "by_sex", dict)),
            by_class=CellTable.from_dict(get_typed_field(fields, "by_class", dict)),
            loading=get_typed_field(fields, "loading", float),
            loading_step=get_typed_field(fields, "loading_step", float),
        )


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """A site's cross-validation of the number of classes.

    Attributes
    ----------
    ks : tuple of int
        The candidates, in ascending order from 1.
    means : ndarray of shape (n_candidates,)
        Held-out log likelihood per person.
    covariance : ndarray of shape (n_candidates, n_candidates)
        Sampling covariance of `means`.
    independence_mean : float
        Held-out log likelihood per person with one class and no frailty.
    n_people : int
        Number of people in the cross-validation.
    """

    ks: tuple[int, ...]
    means: FloatArray
    covariance: FloatArray
    independence_mean: float
    n_people: int

    def __post_init__(self) -> None:
        if self.ks[:1] != (1,) or list(self.ks) != sorted(set(self.ks)):
            raise InputError(f"ks must ascend from 1, not {self.ks}")
        check_array("means", self.means, len(self.ks))
        check_array("covariance", self.covariance, len(self.ks), len(self.ks))
        check_array("independence_mean", self.independence_mean)
        check_range("n_people", self.n_people, MIN_GROUP_SIZE, 10**10, integer=True)

    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the result of `to_dict`."""
        return cls(
            ks=_parse_integers("ks", fields["ks"]),
            means=np.array(fields["means"], np.float64),
            covariance=np.array(fields["covariance"], np.float64),
            independence_mean=get_typed_field(fields, "independence_mean", float),
            n_people=get_typed_field(fields, "n_people", int),
        )


@dataclass(frozen=True)
class RoundHeader:
    """The round to which a summary belongs. It is equal at every site.

    Attributes
    ----------
    number : int
        The round, from 1 to `N_ROUNDS`.
    model : str or None
        Digest of the `InterimModel` from which the site started. None in the first round.
    n_sites : int or None
        Number of sites in that model.
    fixed_k : int or None
        The number of classes, if the coordinator fixed it.
    """

    number: int = 1
    model: str | None = None
    n_sites: int | None = None
    fixed_k: int | None = None

    def __post_init__(self) -> None:
        check_range("round", self.number, 1, N_ROUNDS, integer=True)
        if self.fixed_k is not None:
            check_range("fixed_k", self.fixed_k, 1, MAX_CLASSES, integer=True)


@dataclass(frozen=True, eq=False, repr=False)
class LatentSiteSummary(Document):
    """One site's statistics for a latent class model, in cells of at least `min_group` people.

    Attributes
    ----------
    header : RoundHeader
        The round.
    checksum : str
        Digest of the shared numbers that are equal in every round, which identifies the site.
    targets : tuple of str
        The target diseases.
    min_group : int
        Minimum number of people in a cell.
    n_people : int
        Number of people with a known age.
    class_sizes : ndarray of shape (n_classes,)
        Expected number of people in each of the site's classes, rounded.
    age_cuts, entry_cuts : ndarray
        The cuts of the model's cells.
    time_at_risk : ndarray of shape (3, n_cells)
        Rounded person-years (people, in a washout cell) by sex, in chain order. A cell with under
        `min_group` people is 0, and is omitted from every other table too.
    washout : float
        Length of the site's washout, in years.
    washout_area : float or None
        Mean of the model's `washout_profile`, or None if few people have a prevalent diagnosis.
    diseases : dict of str to DiseaseSummary
        The diseases that have enough cases.
    birth_trend : BirthTrend or None
        The site's trends in year of birth, if it has a range of birth years.
    mortality : ndarray of shape (n_rows, 5)
        The `MORTALITY_COLUMNS` of cells of time at risk. The count and the age are averages.
    scores : HeldOutScores
        The cross-validation.
    """

    KIND = "latent site summary"

    header: RoundHeader
    checksum: str
    targets: tuple[str, ...]
    min_group: int
    n_people: int
    class_sizes: FloatArray
    age_cuts: FloatArray
    entry_cuts: FloatArray
    time_at_risk: FloatArray
    washout: float
    washout_area: float | None
    diseases: dict[str, DiseaseSummary]
    birth_trend: BirthTrend | None
    mortality: FloatArray
    scores: HeldOutScores

    def __post_init__(self) -> None:
        check_range("min_group", self.min_group, MIN_GROUP_SIZE, 10**10, integer=True)
        check_range("n_people", self.n_people, self.min_group, 10**10, integer=True)
        check_array("class_sizes", self.class_sizes, -1, low=self.min_group)
        check_range("number of classes", self.k, 1, MAX_CLASSES, integer=True)
        check_array("age_cuts", self.age_cuts, -1, low=0, high=MAX_AGE)
        check_array("entry_cuts", self.entry_cuts, -1, low=0, high=MAX_AGE)
        n_cells = len(self.age_cuts) + len(self.entry_cuts) + 2
        check_array("time_at_risk", self.time_at_risk, N_SEXES, n_cells, low=0)
        check_array("washout", self.washout, low=0, high=MAX_AGE)
        check_array("washout_area", self.washout_area or 0, low=0, high=1)
        if not self.diseases:
            raise InputError("diseases must not be empty")
        for disease in self.diseases.values():
            disease.by_sex.check_layout(N_SEXES, n_cells, self.min_group)
            disease.by_class.check_layout(self.k, n_cells, self.min_group)
            if sum(map(len, disease.by_class.groups)) < self.k:
                raise InputError(f"the groups of by_class must contain all {self.k} classes")
        if self.birth_trend:
            check_array("cell_years", self.birth_trend.cell_years, n_cells)
            if self.birth_trend.slopes.keys() != self.diseases.keys():
                raise InputError("slopes must be of the summary's diseases")
        check_array("mortality", self.mortality, -1, len(MORTALITY_COLUMNS))
        for (name, maximum), values in zip(
            MORTALITY_COLUMNS.items(), self.mortality.T, strict=True
        ):
            check_array(name, values, -1, low=self.min_group * (name == "deaths"), high=maximum)

    @property
    def k(self) -> int:
        """The number of the site's classes."""
        return len(self.class_sizes)

    def __repr__(self) -> str:
        return f"LatentSiteSummary(round {self.header.number}, {self.n_people:,} people)"

    def to_dict(self) -> JsonObject:
        """Return the fields of `summary.json`."""
        return {
            "round": self.header.number,
            "model_checksum": self.header.model,
            "n_sites": self.header.n_sites,
            "fixed_k": self.header.fixed_k,
            "checksum": self.checksum,
            "targets": list(self.targets),
            "min_group": self.min_group,
            "n_people": self.n_people,
            "class_sizes": self.class_sizes.astype(int).tolist(),
            "age_cuts": self.age_cuts.tolist(),
            "entry_cuts": self.entry_cuts.tolist(),
            "time_at_risk": self.time_at_risk.astype(int).tolist(),
            "washout": self.washout,
            "washout_area": self.washout_area,
            "cross_validation": self.scores.to_dict(),
            "birth_trend": self.birth_trend and self.birth_trend.to_dict(),
            "mortality": self.mortality.tolist(),
            "diseases": {code: disease.to_dict() for code, disease in self.diseases.items()},
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `summary.json`."""
        header = RoundHeader(
            number=get_typed_field(fields, "round", int),
            model=get_optional_field(fields, "model_checksum", str),
            n_sites=get_optional_field(fields, "n_sites", int),
            fixed_k=get_optional_field(fields, "fixed_k", int),
        )
        diseases = get_typed_field(fields, "diseases", dict)
        trend = get_optional_field(fields, "birth_trend", dict)
        mortality = get_typed_field(fields, "mortality", list)
        return cls(
            header=header,
            checksum=get_typed_field(fields, "checksum", str),
            targets=get_name_list(fields, "targets"),
            min_group=get_typed_field(fields, "min_group", int),
            n_people=get_typed_field(fields, "n_people", int),
            class_sizes=np.array(fields["class_sizes"], np.float64),
            age_cuts=np.array(fields["age_cuts"], np.float64),
            entry_cuts=np.array(fields["entry_cuts"], np.float64),
            time_at_risk=np.array(fields["time_at_risk"], np.float64),
            washout=get_typed_field(fields, "washout", float),
            washout_area=get_optional_field(fields, "washout_area", float),
            diseases={code: DiseaseSummary.from_dict(diseases[code]) for code in sorted(diseases)},
            birth_trend=None if trend is None else BirthTrend.from_dict(trend),
            mortality=np.array(mortality or np.zeros((0, len(MORTALITY_COLUMNS))), np.float64),
            scores=HeldOutScores.from_dict(get_typed_field(fields, "cross_validation", dict)),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InterimModel(LatentClassModel):
    """The common model before the last round, with what the sites need for the next one.

    Attributes
    ----------
    summaries : tuple of LatentSiteSummary
        Every site's summary of the completed round.
    alignments : tuple of tuple of int
        For each candidate k from 1, the common class of each class of `summaries`, concatenated.
    is_k_fixed : bool
        Whether the coordinator fixed the number of classes.
    """

    KIND = "interim trajectory model"
    VERSION = 1

    summaries: tuple[LatentSiteSummary, ...]
    alignments: tuple[tuple[int, ...], ...]
    is_k_fixed: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        numbers = {summary.header.number for summary in self.summaries}
        if len(numbers) != 1 or N_ROUNDS in numbers:
            raise InputError(f"summaries must be of one round before round {N_ROUNDS}")
        if any(summary.time_at_risk.shape[1] != self.n_cells for summary in self.summaries):
            raise InputError(f"summaries must have the model's {self.n_cells} cells")
        check_range("number of alignments", len(self.alignments), self.k, MAX_CLASSES)
        n_site_classes = sum(summary.k for summary in self.summaries)
        for k, labels in enumerate(self.alignments, 1):
            if len(labels) != n_site_classes or set(labels) != set(range(k)):
                raise InputError(f"alignment {k} must put {n_site_classes} classes in {k} groups")

    @classmethod
    def from_model(cls, model: LatentClassModel, **round_fields: Any) -> Self:
        """Return `model` with the attributes in `round_fields`."""
        values = {item.name: getattr(model, item.name) for item in fields(LatentClassModel)}
        return cls(**values, **round_fields)

    def build_next_header(self) -> RoundHeader:
        """Return the header of the summaries that start from this model."""
        return RoundHeader(
            number=self.summaries[0].header.number + 1,
            model=self.compute_digest(),
            n_sites=len(self.summaries),
            fixed_k=self.k if self.is_k_fixed else None,
        )

    def to_dict(self) -> JsonObject:
        """Return the fields of `model.json`."""
        return super().to_dict() | {
            "is_k_fixed": self.is_k_fixed,
            "alignments": [list(labels) for labels in self.alignments],
            "summaries": [summary.to_dict() for summary in self.summaries],
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `model.json`."""
        return cls.from_model(
            LatentClassModel.from_dict(fields),
            summaries=tuple(map(LatentSiteSummary.from_dict, fields["summaries"])),
            alignments=tuple(_parse_integers("alignments", row) for row in fields["alignments"]),
            is_k_fixed=get_typed_field(fields, "is_k_fixed", bool),
        )


def _parse_integers(name: str, values: Any) -> tuple[int, ...]:
    if type(values) is not list or any(type(value) is not int for value in values):
        raise InputError(f"{name} must contain lists of integers")
    return tuple(values)
