"""Column aliases of gene tables, and parsing of their identifier and position columns."""

from collections.abc import Mapping, Sequence

import polars as pl

from multimorb.data.name_matching import normalise_name
from multimorb.io.table.dialect import HeaderPredicate
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import Table
from multimorb.io.variant_parsing import normalise_chromosomes, parse_positions

#: The recognised column names of each field, in order of preference.
ColumnAliases = Mapping[str, Sequence[str]]

SYMBOL_ALIASES = (
    "symbol",
    "gene_symbol",
    "hgnc_symbol",
    "approved_symbol",
    "gene_name",
    "preferred_name",
)
GENE_ID_ALIASES = (
    "gene",
    "gene_id",
    "geneid",
    "ensg",
    "ensgid",
    "ensembl",
    "ensembl_id",
    "ensembl_gene_id",
    "gene_stable_id",
    "entrez",
    "entrez_id",
    "entrezid",
    "entrez_gene_id",
    "ncbi_gene_id",
)
CHROM_ALIASES = (
    "chrom",
    "chr",
    "chromosome",
    "seqnames",
    "chromosome_name",
    "chromosome/scaffold_name",
)
GENE_ALIASES: ColumnAliases = {
    "gene": (*GENE_ID_ALIASES, *SYMBOL_ALIASES, "name"),
    "symbol": SYMBOL_ALIASES,
    "chrom": CHROM_ALIASES,
    "start": ("start", "gene_start", "start_position", "gene_start_(bp)", "chromstart"),
    "end": ("end", "stop", "gene_end", "end_position", "gene_end_(bp)", "chromend"),
}

#: Integer identifiers as spreadsheets reformat them: 1004.0 or 1.004E+03, and 1,004.
_FLOAT_FORMAT_PATTERN = r"^\d+[.,]0{1,2}$|^\d([.,]\d+)?E\+\d+$"
_GROUPED_DIGITS_PATTERN = r"^\d{1,3}([,.\s]\d{3})+$"


def build_header_predicate(aliases: ColumnAliases) -> HeaderPredicate:
    """Return a function that tests whether a header cell is among `aliases`."""
    recognised_names = {name for names in aliases.values() for name in names}
    return lambda name: normalise_name(name) in recognised_names


def generate_column_names(column_count: int) -> list[str]:
    """Return placeholder names for the columns of a table without a header."""
    return [f"column {index + 1}" for index in range(column_count)]


def is_headerless(table: Table) -> bool:
    """Return whether the names of `table` come from `generate_column_names`."""
    return table.names[:1] == ("column 1",)


def find_columns(table: Table, aliases: ColumnAliases) -> dict[str, int]:
    """Return the column index of each field of `aliases` that `table` has."""
    columns = {field: table.find_column(*names) for field, names in aliases.items()}
    return {field: column for field, column in columns.items() if column is not None}


def parse_fields(table: Table, columns: Mapping[str, int]) -> pl.DataFrame:
    """Parse `columns` as positions, chromosomes or identifiers, according to the field's name."""
    fields = {}
    for field, column in columns.items():
        text = table.get_text(column)
        if field != "strand":  # For a strand, "-" is not a missing value.
            text = text.set(text.str.to_lowercase().is_in(MISSING_VALUES), None)
        if field.startswith(("start", "end", "pos")):
            fields[field] = _parse_position_column(table, column, text)
        elif field.startswith("chrom"):
            fields[field] = normalise_chromosomes(text)
        else:
            fields[field] = _restore_integers(text, allow_grouping=field != "cluster")
    return pl.DataFrame(fields)


def _parse_position_column(table: Table, column: int, text: pl.Series) -> pl.Series:
    """Parse `text`, the cells of `column`, and reject any that is not a non-negative integer."""
    positions = parse_positions(text)
    invalid_rows = (text.is_not_null() & ~(positions >= 0).fill_null(False)).arg_true()
    if len(invalid_rows):
        row = invalid_rows[0]
        table.raise_error(f"{table.names[column]} is {text[row][:40]!r}, not a position.", row)
    return positions


def _restore_integers(text: pl.Series, *, allow_grouping: bool) -> pl.Series:
    """Undo a spreadsheet's reformatting of integer identifiers."""
    pattern = _FLOAT_FORMAT_PATTERN
    if allow_grouping:
        pattern += f"|{_GROUPED_DIGITS_PATTERN}"
    is_reformatted = text.str.contains(pattern)
    if not is_reformatted.any():
        return text
    return parse_positions(text).cast(pl.String).zip_with(is_reformatted, text).fill_null(text)
