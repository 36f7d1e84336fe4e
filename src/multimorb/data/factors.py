"""Person-level risk factors, such as smoking and body mass index."""

from dataclasses import dataclass

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile


@dataclass(frozen=True, eq=False, repr=False)
class Factors:
    """The value of each risk factor for each person. Create one with `multimorb.read_factors`.

    Attributes
    ----------
    ids : polars.Series
        Unique identifiers, which match `Cohort.ids`.
    values : polars.DataFrame
        One column per factor: numeric if continuous, text if categorical, and null where missing.
    notes : tuple of str
        Warnings from reading the input file.
    source : SourceFile or None
        Name and checksum of the input file.
    """

    ids: pl.Series
    values: pl.DataFrame
    notes: tuple[str, ...] = ()
    source: SourceFile | None = None

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.values):
            raise InputError(
                f"`values` must have one row for each of the {len(self.ids):,} `ids`, not "
                f"{len(self.values):,} rows."
            )
        if n_duplicated := self.ids.is_duplicated().sum():
            raise InputError(f"`ids` must be unique, but {n_duplicated:,} rows share an id.")

    def table(self) -> pl.DataFrame:
        """Return the ids and the factors, in the layout that `multimorb.read_factors` reads."""
        return self.values.select(self.ids.alias("id"), pl.all())

    def __repr__(self) -> str:
        return f"Factors({len(self.ids):,} people, {self.values.width:,} factors)"
