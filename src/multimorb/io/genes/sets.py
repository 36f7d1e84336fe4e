"""Readers of gene sets, networks and tables of gene identifiers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.validation import check_range, check_type
from multimorb.data.genes import GeneMap, GeneSets, Network
from multimorb.data.name_matching import normalise_name
from multimorb.io import files
from multimorb.io.genes.column_aliases import (
    GENE_ALIASES,
    SYMBOL_ALIASES,
    build_header_predicate,
    find_columns,
    generate_column_names,
    is_headerless,
    parse_fields,
)
from multimorb.io.table import compression
from multimorb.io.table.numbers import parse_floats
from multimorb.io.table.reader import RowFilter, open_table
from multimorb.io.table.table import Table, normalise_whitespace

MAX_GMT_BYTES = 2**28
MAX_EDGES = 20_000_000
_GMT_BLOCK_BYTES = 2**24
_EDGE_ALIASES = {
    "first": ("protein1", "gene1", "node1", "gene_a", "source", "from"),
    "second": ("protein2", "gene2", "node2", "gene_b", "target", "to"),
    "score": ("combined_score", "score"),
}
_IDENTIFIER_ALIASES = {
    "gene": (*GENE_ALIASES["gene"], "string_protein_id", "protein_external_id", "hgnc_id")
}
#: Matches the names of a gene map's columns that do not hold a current identifier.
_NON_IDENTIFIER_PATTERN = re.compile(
    "size|length|start|end$|end_|stop|pos|chr|strand|type|score|alias|prev"
)


def read_gene_sets(source: Any, *, name: str | None = None) -> GeneSets:
    """Read a collection of gene sets.

    Parameters
    ----------
    source
        The path of a GMT file, or a mapping from each set's name to its genes. Each line of a GMT
        file has a set's name, a description and its genes, separated by tabs.
    name
        Name of the collection. The default is the file's name.

    Returns
    -------
    GeneSets
        Input for `biology.enrich`.

    Examples
    --------
    >>> import multimorb as mm
    >>> sets = mm.read_gene_sets({"melanocortin": ["POMC", "MC4R"], "leptin": ["LEP", "LEPR"]})
    >>> sets.table.rows()
    [('melanocortin', 'POMC'), ('melanocortin', 'MC4R'), ('leptin', 'LEP'), ('leptin', 'LEPR')]
    """
    path = files.get_path(source)
    sources = (files.compute_source(path),) if path else ()
    source_name = name or (path.name if path else "sets")
    if path:
        sets = _read_gmt(path)
    else:
        check_type("source", source, Mapping, "a path or a mapping")
        sets = pl.DataFrame(
            {
                "set": [str(set_name) for set_name in source],
                "gene": [list(map(str, genes)) for genes in source.values()],
            },
            {"set": pl.String, "gene": pl.List(pl.String)},
        )

    members = sets.with_row_index("line").explode("gene")
    members = members.with_columns(
        normalise_whitespace(members[column].str.strip_chars(' "\n')) for column in ("set", "gene")
    )
    members = members.filter(pl.col("gene") != "", pl.col("set") != "")
    if not len(members):
        raise InputError(
            f"{source_name} contains no gene set. Each line of a GMT file has a name, a "
            "description and then the genes, separated by tabs."
        )
    definitions = members.group_by("set", "line").agg(pl.col("gene").unique().sort())
    conflicts = definitions.unique(["set", "gene"]).filter(pl.col("set").is_duplicated())
    if len(conflicts):
        raise InputError(
            f"{source_name}: two different sets are named {conflicts['set'].min()!r}. Rename one."
        )
    return GeneSets(members.select("set", "gene").unique(maintain_order=True), source_name, sources)


def _read_gmt(path: Path) -> pl.DataFrame:
    """Return each line's `set`, and its list of members as `gene`."""
    lines: list[str] = []
    byte_count = 0
    with files.open_file(path) as stream:
        for block in compression.iter_blocks(stream, _GMT_BLOCK_BYTES):
            byte_count += len(block)
            if byte_count > MAX_GMT_BYTES:
                raise InputError(f"The file exceeds the limit of {MAX_GMT_BYTES >> 20} MiB.")
            lines += (line for line in compression.decode_lines(block) if "\t" in line)
    cells = pl.Series(lines, dtype=pl.String).str.split("\t")
    sets = pl.DataFrame({"set": cells.list.first(), "gene": cells.list.slice(2)})
    return sets.filter(~pl.col("set").str.starts_with("#"))


def read_network(source: Any, *, score: float = 0.7) -> Network:
    """Read an undirected network of genes or proteins.

    Parameters
    ----------
    source
        A path or a data frame: STRING's protein.links, or any table with a pair of genes and an
        optional confidence score in each row.
    score
        Only edges with a confidence score above this threshold are included. The threshold and the
        table may each use a scale of 0 to 1, or of 0 to 1,000.

    Returns
    -------
    Network
        The distinct edges, without self-loops or weights.

    Examples
    --------
    >>> import polars as pl
    >>> import multimorb as mm
    >>> edges = pl.DataFrame(
    ...     {"protein1": ["LEP", "LEP"], "protein2": ["LEPR", "FTO"], "combined_score": [999, 450]}
    ... )
    >>> mm.read_network(edges).table.rows()
    [('LEP', 'LEPR')]
    """
    check_range("score", score, 0, 1000)
    is_column_name = build_header_predicate(_EDGE_ALIASES)
    reader = open_table(source, is_column_name, default_names=generate_column_names)
    head = reader.head
    path = files.get_path(source)
    source_name = path.name if path else "the network"
    if is_headerless(head):
        columns = dict(zip(_EDGE_ALIASES, range(len(head.names)), strict=False))
    else:
        columns = find_columns(head, _EDGE_ALIASES)
    if not {"first", "second"} <= columns.keys() or not len(head):
        raise InputError(
            f"{source_name}: a network needs rows with protein1 and protein2. "
            f"{head.format_header()}"
        )

    score_column = columns.pop("score", None)
    row_filter = None if score_column is None else _build_score_filter(head, score_column, score)
    with files.with_file_context(source_name):
        chunks = [parse_fields(head, columns).clear()]
        for chunk in reader.iter_chunks(row_filter):
            chunks.append(parse_fields(chunk.table, columns))
            if sum(map(len, chunks)) > MAX_EDGES:
                raise InputError(f"The network exceeds the limit of {MAX_EDGES:,} edges.")
    edges = pl.concat(chunks).filter(pl.col("first") != pl.col("second"))
    if not len(edges):
        raise InputError(
            f"{source_name} has no edge with a score above {score:g}. Decrease `score`.",
            parameter="score",
        )
    edges = edges.select(first=pl.min_horizontal(pl.all()), second=pl.max_horizontal(pl.all()))
    return Network(edges.unique(), source_name, (files.compute_source(path),) if path else ())


def _build_score_filter(head: Table, column: int, min_score: float) -> RowFilter:
    """Return a filter for scores above `min_score`, on the scale of the scores in `head`."""
    table_scale = 1000 if (parse_floats(head.get_text(column)) > 1).any() else 1
    threshold = (min_score / 1000 if min_score > 1 else min_score) * table_scale

    def is_confident(table: Table) -> pl.Series:
        scores = pl.Series(table.parse_numbers([column])[:, 0], nan_to_null=True)
        return scores > threshold + 1e-9

    return RowFilter([column], is_confident)


def read_gene_map(source: Any) -> GeneMap:
    """Read a table that translates between kinds of gene identifier.

    Parameters
    ----------
    source
        A path or a data frame in which each row has two or more identifiers of one gene, such as
        STRING's protein.info, the HGNC table or a BioMart export. Columns of positions, aliases and
        descriptions are ignored.

    Returns
    -------
    GeneMap
        Input for the `gene_map` parameter of the `biology` analyses.

    Examples
    --------
    >>> import polars as pl
    >>> import multimorb as mm
    >>> ids = pl.DataFrame({"entrez_id": [3952, 3953], "gene_symbol": ["LEP", "LEPR"]})
    >>> mm.read_gene_map(ids).table.rows()
    [('3952', 'LEP'), ('3953', 'LEPR')]
    """
    is_column_name = build_header_predicate(_IDENTIFIER_ALIASES)
    table = open_table(source, is_column_name, default_names=generate_column_names).read()
    symbol_column = table.find_column(*SYMBOL_ALIASES, "name")
    columns = {
        "symbol" if column == symbol_column else f"id{column}": column
        for column in range(len(table.names))
        if _is_identifier_column(table, column)
    }
    if len(columns) < 2:
        table.raise_error(
            f"A gene map needs rows with two identifiers of each gene. {table.format_header()}"
        )
    source_name, sources = table.get_provenance("the table of identifiers")
    return GeneMap(parse_fields(table, columns), source_name, sources)


def _is_identifier_column(table: Table, column: int) -> bool:
    """Return whether `column` holds identifiers, not row numbers, free text or other metadata."""
    name = table.names[column]
    cells = table.cells[str(column)]
    if _NON_IDENTIFIER_PATTERN.search(normalise_name(name)):
        return False
    if column == 0 and not name and cells.str.contains(r"^\d+$").all():
        return False
    n_free_text = cells.str.contains(r"\S \S").sum()
    return 2 * n_free_text < len(table)
