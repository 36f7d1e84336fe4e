"""Writing of delimited text, with protection against spreadsheet formula injection."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import polars as pl
from xopen import xopen

#: The start of a formula. Apostrophes may precede it, so that escaping is reversible.
_FORMULA_PREFIX = r"'*[=+\-@\t\r]"
#: Text that is a negative number, such as a withdrawn participant's ID, is not a formula.
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def write_tsv(
    table: pl.DataFrame, path: Path | IO[bytes], *, header: bool = True, separator: str = "\t"
) -> None:
    """Write `table` at full precision, with an apostrophe before text that starts as a formula.

    Text that is a negative number is written unchanged, so that other programs match it as an ID.
    """
    selector = pl.selectors.string() | pl.selectors.categorical() | pl.selectors.enum()
    text = selector.cast(pl.String)
    escaped = table.with_columns(
        pl.when(text.str.contains(_NEGATIVE_NUMBER))
        .then(text)
        .otherwise(text.str.replace(f"^({_FORMULA_PREFIX})", "'$1"))
    )
    escaped.columns = [re.sub(f"^(?={_FORMULA_PREFIX})", "'", name) for name in table.columns]
    escaped.write_csv(path, separator=separator, null_value="NA", include_header=header)


def write_frames(frames: Iterable[pl.DataFrame], path: Path, separator: str = "\t") -> None:
    """Write `frames` as consecutive chunks of one table, with gzip if `path` ends in .gz."""
    compression: Any = "gz" if path.suffix.lower() == ".gz" else None
    with xopen(path, "wb", format=compression, threads=0) as stream:
        for index, frame in enumerate(frames):
            # polars would write to the file descriptor of `stream`, bypassing the compressor.
            buffer = io.BytesIO()
            write_tsv(frame, buffer, header=index == 0, separator=separator)
            stream.write(buffer.getbuffer())


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Remove the apostrophes that `write_tsv` adds to the values of a column."""
    if not text.str.starts_with("'").any():
        return text
    return text.str.replace(f"^'({_FORMULA_PREFIX})", "$1")


def unescape_formula(name: str) -> str:
    """Remove the apostrophe that `write_tsv` adds to a column name."""
    return re.sub(f"^'(?={_FORMULA_PREFIX})", "", name)
