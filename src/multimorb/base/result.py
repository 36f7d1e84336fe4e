"""The base class of analysis results, and their provenance."""

import html
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import polars as pl

from multimorb.base.errors import DataWarning


@dataclass(frozen=True)
class SourceFile:
    """The identity of an input file.

    Attributes
    ----------
    name
        File name, without its directory.
    sha256
        SHA-256 checksum of the file, in hexadecimal.
    """

    name: str
    sha256: str


def collect_sources(*inputs: object) -> tuple[SourceFile, ...]:
    """Return the `source` attribute of each of `inputs`, skipping inputs not read from a file."""
    sources = (getattr(data, "source", None) for data in inputs)
    return tuple(source for source in sources if source)


@dataclass(frozen=True)
class Provenance:
    """The command, options and inputs that produced a result, as recorded in `run.json`.

    Attributes
    ----------
    command
        Name of the command, such as "mr ahc".
    options
        Value of every option, including defaults.
    seed
        Random seed.
    inputs
        Names and checksums of the input files.
    warnings
        Warning messages of the analysis and of its readers.
    """

    command: str
    options: Mapping[str, Any]
    seed: int
    inputs: tuple[SourceFile, ...]
    warnings: tuple[str, ...]

    def emit_warnings(self) -> None:
        """Issue each of `warnings` as a `DataWarning`, attributed to the caller of the analysis."""
        for message in self.warnings:
            warnings.warn(message, DataWarning, stacklevel=3)


class ColumnFormat(NamedTuple):
    """Presentation of one table column in reports and on the terminal.

    Attributes
    ----------
    heading
        Column heading. None derives it from the column name.
    number_format
        Format specification for floats, such as ".1%" or ".2f", or "p" for p-values. None applies
        the default for the column name.
    """

    heading: str | None = None
    number_format: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Result(ABC):
    """Base class of analysis results. A result prints as its summary line and main table.

    Attributes
    ----------
    provenance
        Command, options, seed, input files and warnings of the analysis.
    """

    provenance: Provenance
    #: Formats of this analysis's columns, in addition to the standard ones of `report.tables`.
    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {}

    @abstractmethod
    def tables(self) -> dict[str, pl.DataFrame]:
        """Return all tables by name. `save` writes each as `<name>.tsv`."""

    @abstractmethod
    def get_main_table(self) -> pl.DataFrame:
        """Return the table of primary results, which the command line prints."""

    @abstractmethod
    def format_summary_line(self) -> str:
        """Return a one-line summary of the analysis."""

    @property
    def upstream_result(self) -> "Result | None":
        """The result that produced this analysis's input and is saved with it, or None."""
        return None

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the other objects that `save` writes, by name, such as a model or a cohort."""
        return {}

    def __repr__(self) -> str:
        with _configure_table_display():
            return f"{self.format_summary_line()}\n{self.get_main_table()}"

    def _repr_html_(self) -> str:
        summary_line = html.escape(self.format_summary_line())
        with _configure_table_display():
            return f"<p>{summary_line}</p>{self.get_main_table()._repr_html_()}"


def _configure_table_display() -> pl.Config:
    """Return a context in which polars prints all columns, without their types."""
    return pl.Config(
        tbl_rows=60,
        tbl_cols=-1,
        fmt_str_lengths=200,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    )
