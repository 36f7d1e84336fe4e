"""Reader for a matrix of correlations between traits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multimorb.base.formatting import format_list
from multimorb.data.correlation import Correlation
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table


def read_correlation(source: Any, traits: Sequence[str]) -> Correlation:
    """Read the correlations between traits' effect estimates from a square table.

    Parameters
    ----------
    source
        Path or data frame with one column per trait. If a further column labels the rows, they
        may be in any order. One triangle of the matrix may be empty.
    traits
        Trait names to look for in the header, such as `effects.traits`.

    Returns
    -------
    Correlation
        The matrix for those of `traits` that the table contains.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> table = pl.DataFrame({"trait": ["ldl", "hdl"], "ldl": [1.0, -0.1], "hdl": [None, 1.0]})
    >>> mm.read_correlation(table, ["ldl", "hdl"]).matrix.tolist()
    [[1.0, -0.1], [-0.1, 1.0]]
    """
    trait_by_key = {normalise_name(trait): trait for trait in traits}
    reader = open_table(source, lambda cell: normalise_name(cell) in trait_by_key, buffered=True)
    table = reader.read()
    header = [normalise_name(name) for name in table.names]
    trait_columns = [i for i, key in enumerate(header) if key in trait_by_key]
    if not trait_columns:
        table.raise_error(
            f"The correlation matrix needs a header naming the traits: {format_list(traits)}."
        )
    column_keys = [header[column] for column in trait_columns]
    row_keys = _find_row_keys(table, header, trait_columns)
    if unmatched := [key for key in column_keys if row_keys.count(key) != 1]:
        table.raise_error(
            f"The correlation matrix needs one row and column for {trait_by_key[unmatched[0]]}."
        )

    matrix = table.parse_numbers(trait_columns)[[row_keys.index(key) for key in column_keys]]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    return Correlation(tuple(trait_by_key[key] for key in column_keys), matrix, table.source)


def _find_row_keys(table: Table, header: list[str], trait_columns: list[int]) -> list[str]:
    """Return the normalised trait name of each row. Unlabelled rows follow the `header`."""
    column_keys = {header[column] for column in trait_columns}
    for column in range(len(header)):
        if column not in trait_columns:
            row_keys = [normalise_name(cell) for cell in table.get_text(column)]
            if column_keys.intersection(row_keys):
                return row_keys
    has_index_column = len(table) == len(header) - 1 and trait_columns[0] > 0
    row_keys = header[1:] if has_index_column else header
    if len(table) != len(row_keys):
        table.raise_error(
            f"This is not a correlation matrix: it is {len(table)} rows by {len(header)} "
            "columns, and no column labels the rows."
        )
    return row_keys
