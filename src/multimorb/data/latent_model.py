"""The latent class model of ages at onset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.data.cohort import MAX_AGE
from multimorb.data.mortality import N_SEXES, MortalityModel
from multimorb.data.serialisation import (
    Document,
    JsonObject,
    check_array,
    get_name_list,
    get_optional_field,
    get_typed_field,
)
from multimorb.data.trajectory_model import TrajectoryModel

MAX_CLASSES = 50
#: The likelihood treats a lower hazard as this value, so that no record is impossible.
MIN_HAZARD = 1e-15
#: Bounds that keep every hazard within single precision.
MAX_BASELINE = 1e3
MAX_RATIO = 1e6
MAX_LOADING = 4.0
_MAX_TREND_LOG_RATIO = 8.0
_MAX_CUTS = 100
_OPEN_CELL_YEARS = 5
_ARRAY_FIELDS = (
    "age_cuts",
    "entry_cuts",
    "person_years",
    "washout_profile",
    "proportions",
    "loadings",
    "baseline",
    "ratios",
)


def _build_frailty_quadrature() -> tuple[FloatArray, FloatArray]:
    """Return 16 nodes and weights with mean 0 and variance 1, for a standard normal variable.

    This is the trapezoidal rule after a quadratic change of variable. Nodes are closer at high
    frailty, where people have many diagnoses and the posterior is narrow.
    """
    t = np.linspace(-1, 1, 16)
    nodes = 0.7 + 3.6 * t - 0.6 * t**2
    weights = np.exp(-(nodes**2) / 2) * (3.6 - 1.2 * t)
    weights /= weights.sum()
    nodes -= weights @ nodes
    return nodes / np.sqrt(weights @ nodes**2), weights


FRAILTY_NODES, FRAILTY_WEIGHTS = _build_frailty_quadrature()


@dataclass(frozen=True, eq=False, repr=False)
class BirthTrend:
    """Secular trends in diagnosis, which would otherwise form classes of birth years.

    The hazard of disease d in cell c is multiplied by exp(`slopes[d]` x (b - `cell_years[c]`)),
    where b is the nearest of `group_years` to the year of birth. The baseline is thus the hazard at
    each cell's mean year of birth, and remains valid for a cohort with no years of birth.

    Attributes
    ----------
    slopes : mapping of str to float
        Log hazard ratio per year of birth, by disease.
    group_years : ndarray of shape (n_groups,)
        The central year of each group of birth years, in ascending order.
    cell_years : ndarray of shape (n_cells,)
        The mean year of birth of the fitted people in each cell, weighted by exposure.
    """

    slopes: Mapping[str, float]
    group_years: FloatArray
    cell_years: FloatArray

    def __post_init__(self) -> None:
        years = check_array("group_years", self.group_years, -1)
        if not 0 < len(years) <= _MAX_CUTS or (np.diff(years) <= 0).any():
            raise InputError(f"group_years must be 1 to {_MAX_CUTS} ascending years")
        check_array("cell_years", self.cell_years, -1, low=years[0] - 1, high=years[-1] + 1)
        limit = self.max_slope
        check_array("slopes", list(self.slopes.values()), -1, low=-limit, high=limit)

    @property
    def max_slope(self) -> float:
        """The largest valid absolute slope."""
        return _MAX_TREND_LOG_RATIO / max(1.0, float(np.ptp(self.group_years)))

    def find_groups(self, birth_years: FloatArray) -> IntArray:
        """Return the nearest group to each of `birth_years`, or the middle group if it is NaN."""
        groups = np.searchsorted((self.group_years[1:] + self.group_years[:-1]) / 2, birth_years)
        return np.where(np.isnan(birth_years), len(self.group_years) // 2, groups)

    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""
        return {
            "slopes": dict(self.slopes),
            "group_years": self.group_years.tolist(),
            "cell_years": self.cell_years.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the result of `to_dict`."""
        slopes = get_typed_field(fields, "slopes", dict)
        return cls(
            slopes={code: float(get_typed_field(slopes, code, float)) for code in slopes},
            group_years=_parse_array(fields, "group_years"),
            cell_years=_parse_array(fields, "cell_years"),
        )


@dataclass(frozen=True, eq=False, repr=False)
class LatentClassModel(Document):
    """Classes of people with different hazards of each disease, and a shared frailty.

    For sex s, class k, disease d, cell c and a standard normal frailty z, the hazard is
    `baseline[s, d, c] * ratios[k, d, c] * exp(loadings[d] * z)`. The cells are the age bands,
    followed by the washout cells. A washout cell contains the diagnoses that precede the time at
    risk, for one band of ages at entry: the probability of such a diagnosis is 1 - exp(-hazard).

    Attributes
    ----------
    targets : tuple of str
        The target diseases, by which the classes are described. There may be none.
    diseases : tuple of str
        The modelled diseases, including the targets.
    age_cuts : ndarray of shape (n_bands - 1,)
        Ages that separate the age bands. A band includes its upper cut.
    entry_cuts : ndarray of shape (n_washout_cells - 1,)
        Ages at entry that separate the washout cells.
    proportions : ndarray of shape (n_classes,)
        Prior probability of each class.
    baseline : ndarray of shape (3, n_diseases, n_cells)
        Hazard per year, or per washout, for unknown, female and male sex.
    ratios : ndarray of shape (n_classes, n_diseases, n_cells)
        Hazard ratio of each class against the average of the people at risk.
    loadings : ndarray of shape (n_diseases,)
        Log hazard ratio per standard deviation of frailty.
    washout_profile : ndarray of shape (n_times,)
        Fraction of the prevalent diagnoses that is recorded by equally spaced times, from entry
        to the end of the washout.
    washout : float
        Length of the fitted cohort's washout, in years.
    age_range, entry_range : tuple of float, or None
        The lowest and highest cuts between which the fit observed time at risk, and late entries.
        None if it observed none. Hazards outside these ranges are extrapolated.
    person_years : ndarray of shape (n_bands,)
        The fitted time at risk in each band, to two significant digits, and 0 outside `age_range`.
        It is empty until the fit is complete.
    checksum : str or None
        `Cohort.compute_checksum()` of the fitted cohort, or None for a fit across sites.
    mortality : MortalityModel or None
        The hazard of death, or None if the fitted cohort records no deaths.
    birth_trend : BirthTrend or None
        A further factor of the hazard, or None if the fit had no range of birth years.
    """

    KIND = TrajectoryModel.KIND
    VERSION = 2

    targets: tuple[str, ...]
    diseases: tuple[str, ...]
    age_cuts: FloatArray
    entry_cuts: FloatArray
    proportions: FloatArray
    baseline: FloatArray
    ratios: FloatArray
    loadings: FloatArray
    washout_profile: FloatArray
    washout: float = 0.0
    age_range: tuple[float, float] | None = None
    entry_range: tuple[float, float] | None = None
    person_years: FloatArray = field(default_factory=lambda: np.zeros(0))
    checksum: str | None = None
    mortality: MortalityModel | None = None
    birth_trend: BirthTrend | None = None

    def __post_init__(self) -> None:
        if not self.diseases:
            raise InputError("diseases must not be empty")
        for name in ("age_cuts", "entry_cuts"):
            cuts = check_array(name, getattr(self, name), -1, low=0, high=MAX_AGE)
            if len(cuts) > _MAX_CUTS or (np.diff(cuts, prepend=0) <= 0).any():
                raise InputError(f"{name} must be at most {_MAX_CUTS} ascending positive ages")
        check_array("proportions", self.proportions, -1, low=1e-12, high=1)
        if self.k > MAX_CLASSES or abs(self.proportions.sum() - 1) > 1e-4:
            raise InputError(f"proportions must be at most {MAX_CLASSES} values that sum to 1")
        shape = (len(self.diseases), self.n_cells)
        check_array("baseline", self.baseline, N_SEXES, *shape, low=0, high=MAX_BASELINE)
        check_array("ratios", self.ratios, self.k, *shape, low=0, high=MAX_RATIO)
        check_array("loadings", self.loadings, shape[0], low=-MAX_LOADING, high=MAX_LOADING)
        check_array("washout_profile", self.washout_profile, -1, low=0, high=1)
        if not len(self.washout_profile) or (np.diff(self.washout_profile) < 0).any():
            raise InputError("washout_profile must be one or more ascending fractions")
        check_array(
            "person_years", self.person_years, self.n_bands if self.person_years.size else 0, low=0
        )
        check_array("washout", self.washout, low=0, high=MAX_AGE)
        if self.birth_trend:
            check_array("cell_years", self.birth_trend.cell_years, self.n_cells)
            if absent := set(self.diseases) - set(self.birth_trend.slopes):
                raise InputError(f"slopes must include the disease {min(absent)}")
        for name in ("age_range", "entry_range"):
            if (ages := getattr(self, name)) is not None:
                low, high = check_array(name, ages, 2, low=0, high=MAX_AGE)
                if low >= high:
                    raise InputError(f"{name} must be ascending, not {low:g} to {high:g}")

    @property
    def k(self) -> int:
        """The number of classes."""
        return len(self.proportions)

    @property
    def n_bands(self) -> int:
        """The number of age bands, which are the first cells."""
        return len(self.age_cuts) + 1

    @property
    def n_cells(self) -> int:
        """The number of age bands and washout cells."""
        return self.n_bands + len(self.entry_cuts) + 1

    @property
    def cell_edges(self) -> FloatArray:
        """The (2, n_cells) lower and upper ages of the cells. A washout cell's are at entry."""
        lower = np.concatenate([[0], self.age_cuts, [0], self.entry_cuts])
        upper = np.concatenate([self.age_cuts, [MAX_AGE], self.entry_cuts, [MAX_AGE]])
        return np.stack([lower, upper])

    @property
    def cell_centres(self) -> FloatArray:
        """The age at the middle of each cell, or `_OPEN_CELL_YEARS` into an open-ended one."""
        lower, upper = self.cell_edges
        return np.where(upper < MAX_AGE, (lower + upper) / 2, lower + _OPEN_CELL_YEARS)

    @property
    def is_washout_cell(self) -> BoolArray:
        """A mask of the washout cells."""
        return np.arange(self.n_cells) >= self.n_bands

    @property
    def is_fitted_cell(self) -> BoolArray:
        """A mask of the cells within `age_range` or `entry_range`."""
        ranges = [self.age_range or (0, 0), self.entry_range or (0, 0)]
        low, high = np.array(ranges)[self.is_washout_cell.astype(int)].T
        lower, upper = self.cell_edges
        return (lower >= low) & (upper <= high)

    @property
    def burden(self) -> FloatArray:
        """Each class's expected number of diseases by age 70, or the highest fitted age if lower.

        It is averaged over the sexes and the frailty, without death. After late entry, it adds the
        prevalent diagnoses of the youngest entrants.
        """
        lower, upper = self.cell_edges
        first_age, last_age = self.age_range or (0, 0)
        exposure = np.zeros(self.n_cells)
        if self.entry_range and (first_age > 0 or not self.age_range):
            exposure[self.is_washout_cell & (lower == self.entry_range[0])] = 1
        stop = min(last_age, 70 if first_age < 60 else first_age + 10)
        years = np.minimum(upper, stop) - np.maximum(lower, first_age)
        exposure += np.maximum(years, 0) * ~self.is_washout_cell
        hazards = np.einsum("sdc,kdc->ksd", self.baseline[1:] * exposure, self.ratios)
        risks = -np.expm1(-hazards[..., None] * np.exp(np.outer(self.loadings, FRAILTY_NODES)))
        return (risks @ FRAILTY_WEIGHTS).mean(axis=1).sum(axis=1)

    def __repr__(self) -> str:
        classes = "1 class" if self.k == 1 else f"{self.k} classes"
        return f"LatentClassModel({classes}, {len(self.diseases):,} diseases)"

    def to_dict(self) -> JsonObject:
        """Return the fields of `model.json`."""
        return {
            "targets": list(self.targets),
            "diseases": list(self.diseases),
            "checksum": self.checksum,
            "age_range": self.age_range and list(self.age_range),
            "entry_range": self.entry_range and list(self.entry_range),
            "washout": self.washout,
            "mortality": self.mortality and self.mortality.to_dict(),
            "birth_trend": self.birth_trend and self.birth_trend.to_dict(),
            **{name: getattr(self, name).tolist() for name in _ARRAY_FIELDS},
        }

    @classmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise the fields of `model.json`."""
        mortality = get_optional_field(fields, "mortality", dict)
        trend = get_optional_field(fields, "birth_trend", dict)
        return cls(
            targets=get_name_list(fields, "targets"),
            diseases=get_name_list(fields, "diseases"),
            washout=float(get_typed_field(fields, "washout", float)),
            age_range=_parse_range(fields, "age_range"),
            entry_range=_parse_range(fields, "entry_range"),
            checksum=get_optional_field(fields, "checksum", str),
            mortality=None if mortality is None else MortalityModel.from_dict(mortality),
            birth_trend=None if trend is None else BirthTrend.from_dict(trend),
            **{name: _parse_array(fields, name) for name in _ARRAY_FIELDS},
        )


def _parse_array(fields: JsonObject, name: str) -> FloatArray:
    values = get_typed_field(fields, name, list)
    try:
        return np.array(values).astype(np.float64, casting="safe")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error


def _parse_range(fields: JsonObject, name: str) -> tuple[float, float] | None:
    if fields[name] is None:
        return None
    low, high = check_array(name, _parse_array(fields, name), 2).tolist()
    return low, high


#: A model of either method. Both have `k`, `targets` and `diseases`.
ClusterModel = TrajectoryModel | LatentClassModel
