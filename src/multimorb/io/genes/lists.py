"""Reader of gene lists, ranked or unranked, including MAGMA's gene results."""

from typing import Any

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.data.genes import GENE_LIST_SCHEMA, GENE_SCHEMA, GeneLists, cast_to_schema
from multimorb.io import files
from multimorb.io.genes.column_aliases import (
    GENE_ALIASES,
    build_header_predicate,
    find_columns,
    generate_column_names,
    is_headerless,
    parse_fields,
)
from multimorb.io.genes.metadata import infer_list_name
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table, wrap_list

MAX_CLUSTERS = 1_000
_LABEL_ALIASES = {"cluster": ("cluster", "trait"), **GENE_ALIASES, "lead": ("lead",)}
_VALUE_ALIASES = {
    "neg_log10_p": ("neg_log10_p",),
    "p": ("p_multi", "p_joint", "p", "p_value", "pvalue", "pval"),
    "stat": ("stat", "statistic", "score", "zstat", "z"),
    "weight": ("weight",),
}
_MIN_P = 1e-300


def read_gene_lists(source: Any, *, name: str | None = None) -> GeneLists:
    """Read the genes of one or more clusters or traits.

    Parameters
    ----------
    source
        A path, a data frame or a list of gene names. A path may be the output directory of
        `biology map` or `biology genes`, or its `genes.tsv`; MAGMA's `genes.out`; or a file with
        one gene per line and an optional statistic. Any other table has the column `gene`, and
        optionally `cluster`, `p`, `stat`, `weight`, `chrom`, `start` and `end`.
    name
        Name of the cluster, for a table without a `cluster` column. The default comes from the
        path.

    Returns
    -------
    GeneLists
        Input for `biology.enrich` and `biology.network`.

    Examples
    --------
    >>> import multimorb as mm
    >>> lists = mm.read_gene_lists(["FTO", "MC4R", "TMEM18"], name="obesity")
    >>> lists.clusters, lists.table["gene"].to_list()
    (('obesity',), ['FTO', 'MC4R', 'TMEM18'])
    """
    source = wrap_list("gene", source)
    path = files.get_path(source)
    if path and path.is_dir():
        path = path / "genes.tsv"
    is_column_name = build_header_predicate(_LABEL_ALIASES | _VALUE_ALIASES)
    table = open_table(path or source, is_column_name, default_names=generate_column_names).read()
    source_name, sources = table.get_provenance("the list of genes")

    rows, n_unranked = _parse_rows(table)
    if "cluster" not in rows:
        default_name = infer_list_name(path) if path else "genes"
        rows = rows.with_columns(cluster=pl.lit(name or default_name))
    rows = cast_to_schema(rows, GENE_LIST_SCHEMA)
    if not len(rows):
        table.raise_error("No row has both a gene and its values.")
    clusters = tuple(rows["cluster"].unique(maintain_order=True))
    if len(clusters) > MAX_CLUSTERS:
        table.raise_error(
            f"The table has {len(clusters):,} clusters; the maximum is {MAX_CLUSTERS:,}."
        )

    background = None
    # The output of `biology map`, which has a `lead` column, comes with its background.
    if path and "lead" in table.names and path.with_name("background.tsv").exists():
        background_lists = read_gene_lists(path.with_name("background.tsv"))
        background = background_lists.table.select(*GENE_SCHEMA)
        sources += background_lists.sources
    return GeneLists(rows, source_name, sources, clusters, background, n_unranked)


def _parse_rows(table: Table) -> tuple[pl.DataFrame, int]:
    """Return the distinct complete rows of `table`, and the number of incomplete ones."""
    label_columns = find_columns(table, _LABEL_ALIASES)
    value_columns = find_columns(table, _VALUE_ALIASES)
    if is_headerless(table) and len(table.names) <= 2:
        label_columns = {"gene": 0}
        value_columns = {"stat": 1} if len(table.names) == 2 else {}
    if "gene" not in label_columns:
        table.raise_error(f"The table needs a column named gene. {table.format_header()}")
    if not {"chrom", "start", "end"} <= label_columns.keys():
        label_columns.pop("start", None)
        label_columns.pop("end", None)

    labels = parse_fields(table, label_columns)
    values = _parse_values(table, value_columns)
    rows = labels.with_columns(
        pl.Series(field, column, nan_to_null=True) for field, column in values.items()
    )
    keys = [field for field in ("cluster", "gene") if field in rows]
    complete = rows.with_row_index("row").drop_nulls([*keys, *values])
    distinct = complete.unique([*keys, *values], keep="first", maintain_order=True)
    conflicts = distinct.filter(~pl.struct(keys).is_first_distinct())
    if len(conflicts):
        table.raise_error(
            f"{conflicts['gene'][0]} is repeated with a different value. Keep one row per gene.",
            conflicts["row"][0],
        )
    return distinct, len(table) - len(complete)


def _parse_values(table: Table, columns: dict[str, int]) -> dict[str, FloatArray]:
    """Parse and validate the numeric `columns`. P-values become `neg_log10_p`, replacing `stat`."""
    values = {field: table.parse_numbers([column])[:, 0] for field, column in columns.items()}
    if (p := values.pop("p", None)) is not None:
        is_invalid = (p < 0) | (p > 1)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            table.raise_error(f"A p-value must be from 0 to 1, not {p[row]:g}.", row)
        values.setdefault("neg_log10_p", abs(np.log10(np.maximum(p, _MIN_P))))
    if "neg_log10_p" in values:
        values.pop("stat", None)

    for field, numbers in values.items():
        is_invalid = np.isinf(numbers)
        constraint = "finite"
        if field != "stat":
            is_invalid |= numbers < 0
            constraint = "finite and non-negative"
        if is_invalid.any():
            row = int(is_invalid.argmax())
            table.raise_error(f"{field} must be {constraint}, not {numbers[row]:g}.", row)
    return values
