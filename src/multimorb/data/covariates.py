"""Encoding of continuous and categorical variables as columns of a design matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.data.cohort import Cohort

MAX_LEVELS = 60
#: A cohort's numeric covariate is categorical if it has at most this many distinct values.
_MAX_NUMERIC_LEVELS = 10


@dataclass(frozen=True, eq=False)
class EncodedVariable:
    """A continuous or categorical variable, encoded for regression.

    Attributes
    ----------
    name
        Column name.
    values : (n_people,)
        Standardised values if continuous, or indices into `levels`. NaN where missing.
    levels
        Categories, or empty if continuous. The first is the reference: the lower of two levels, or
        else the most frequent. A constant variable has one level.
    sd
        Standard deviation of a continuous variable, in its original units.
    """

    name: str
    values: FloatArray
    levels: tuple[str, ...] = ()
    sd: float | None = None

    @classmethod
    def from_series(cls, column: pl.Series, max_levels: int = MAX_LEVELS) -> Self:
        """Encode a numeric `column` as continuous, and any other as categorical."""
        if column.dtype.is_numeric():
            values = column.cast(pl.Float64).to_numpy()
            observed = values[~np.isnan(values)]
            if len(observed) < 2 or not np.ptp(observed):
                return cls(column.name, values * 0, levels=("",))
            sd = float(observed.std(ddof=1))
            return cls(column.name, (values - observed.mean()) / sd, sd=sd)

        column = column.cast(pl.String)
        counts = column.drop_nulls().alias("level").value_counts()
        if len(counts) > max_levels:
            raise InputError(
                f"{column.name} has {len(counts):,} categories, such as "
                f"{str(counts['level'].min())[:40]!r}; the maximum is {max_levels}. Merge "
                "categories, or omit the column."
            )
        level = pl.col("level")
        is_infrequent = (pl.col("count") < pl.col("count").max()) & (len(counts) > 2)
        levels = counts.sort(is_infrequent, level.cast(pl.Float64, strict=False), level)["level"]
        values = column.cast(pl.Enum(levels)).to_physical().cast(pl.Float64).to_numpy()
        return cls(column.name, values, levels=tuple(levels) or ("",))

    @property
    def n_columns(self) -> int:
        """The number of design columns, which is 0 for a constant variable."""
        return len(self.levels) - 1 if self.levels else 1

    def build_design_columns(self) -> FloatArray:
        """Return the (n_columns, n_people) design columns, with 0 for missing values."""
        if not self.levels:
            return np.nan_to_num(self.values)[None]
        return (self.values == np.arange(1, len(self.levels))[:, None]).astype(float)

    def build_covariate_columns(self) -> FloatArray:
        """Return the design columns, plus a missingness indicator if that is not constant."""
        columns = self.build_design_columns()
        is_missing = np.isnan(self.values)
        if is_missing.any() and not is_missing.all():
            return np.vstack([columns, is_missing])
        return columns


def get_cohort_covariates(cohort: Cohort) -> list[pl.Series]:
    """Return the covariates of `cohort`, numeric if continuous, with year of birth if known."""
    columns = []
    for text in cohort.covariates:
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_numeric = numbers.is_finite().sum() == text.count()
        is_continuous = is_numeric and numbers.n_unique() > _MAX_NUMERIC_LEVELS
        columns.append(numbers if is_continuous else text)
    if cohort.birth_year is not None and "birth_year" not in cohort.covariates.columns:
        columns.append(pl.Series("birth_year", cohort.birth_year, nan_to_null=True))
    return columns
