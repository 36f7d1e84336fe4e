"""The user's options for reading one table of summary statistics."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.validation import check_choice, check_range
from multimorb.data.name_matching import normalise_name
from multimorb.data.variants import parse_build_name
from multimorb.io.sumstats.column_aliases import FIELD_PATTERNS

MIN_SAMPLE_SIZES = {"n": 4, "cases": 1, "controls": 1}
_MAX_SAMPLE_SIZE = 10**10


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `read_sumstats`, with the purpose for which the table is read.

    Attributes
    ----------
    effect_allele, columns, subset, sheet, build, n, cases, controls
        See `read_sumstats`.
    shared
        Options that were passed for many files at once. They act as defaults: a file whose format
        determines its effect allele retains it, and a column that the file lacks is ignored.
    purpose
        "effects" requires signed effects. "sizes" requires only their magnitudes, as
        colocalisation does. "genes" is "sizes" for a table with a gene in each row.
    keep_genes
        Whether to accept rows of more than one gene, and return the gene of each row.
    """

    effect_allele: str | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    subset: str | None = None
    sheet: str | None = None
    build: str | None = None
    n: float | None = None
    cases: float | None = None
    controls: float | None = None
    shared: "ReadOptions | None" = None
    purpose: Literal["effects", "sizes", "genes"] = "effects"
    keep_genes: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in FIELD_PATTERNS:
                choices = format_list(FIELD_PATTERNS, max_items=50, conjunction="or")
                raise InputError(
                    f"Each field in `columns` must be {choices}, not {name!r}.", parameter="columns"
                )
        for name, size in self.sample_sizes.items():
            check_range(name, size, MIN_SAMPLE_SIZES[name], _MAX_SAMPLE_SIZE)
        if self.build is not None:
            build = parse_build_name(str(self.build)) or self.build
            check_choice("build", build, ("GRCh36", "GRCh37", "GRCh38"))

    @property
    def shared_options(self) -> "ReadOptions":
        """`shared`, or empty options if it is None."""
        return self.shared or ReadOptions()

    @property
    def sample_sizes(self) -> dict[str, float]:
        """The values of `n`, `cases` and `controls` that are not None."""
        sizes = {"n": self.n, "cases": self.cases, "controls": self.controls}
        return {name: size for name, size in sizes.items() if size is not None}

    @property
    def user_column_names(self) -> set[str]:
        """The column names in `effect_allele` and `columns`, including those of `shared`."""
        names = {str(name) for name in (self.effect_allele, *self.columns.values()) if name}
        if self.shared:
            names |= self.shared.user_column_names
        return names


def parse_column_options(tokens: Iterable[str]) -> dict[str, str | None]:
    """Convert FIELD=COLUMN tokens, such as "beta=EFFECT" and "p=none", to a `columns` mapping."""
    columns = {}
    for token in tokens:
        field_name, _, column = token.partition("=")
        if not column:
            raise InputError(
                f"Each entry of `columns` must be FIELD=COLUMN, as in beta=EFFECT, not {token!r}.",
                parameter="columns",
            )
        columns[normalise_name(field_name)] = None if column.lower() == "none" else column
    return columns


def format_keyword(parameter: str, value: str) -> str:
    """Format a keyword argument for a message, such as `subset="EUR"`."""
    return f"`{parameter}={_format_literal(value)}`"


def format_columns_keyword(columns: Mapping[str, str | None]) -> str:
    """Format the `columns` argument for a message, such as `columns={"p": None}`."""
    entries = ", ".join(f'"{name}": {_format_literal(value)}' for name, value in columns.items())
    return f"`columns={{{entries}}}`"


def _format_literal(value: str | None) -> str:
    return "None" if value is None else json.dumps(value, ensure_ascii=False)
