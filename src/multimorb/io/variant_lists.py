"""The reader of variant lists, for extracting or excluding variants."""

from typing import Any

import polars as pl

from multimorb.data.name_matching import normalise_name
from multimorb.data.variants import Variants
from multimorb.io.table.reader import MAX_VARIANTS, open_table
from multimorb.io.table.table import Table, wrap_list
from multimorb.io.table.writer import unescape_formulas
from multimorb.io.variant_parsing import (
    normalise_alleles,
    normalise_chromosomes,
    parse_variant_ids,
    read_positions,
)

VARIANT_ID_COLUMNS = ("rsid", "snp", "id", "variant_id", "snpid", "markername", "variant")
_POSITIONAL_COLUMNS = ("chrom", "pos", "effect_allele", "other_allele")


def read_variants(source: Any) -> Variants:
    """Read a list of variants, for the `extract` and `exclude` parameters of an analysis.

    A table with `chrom`, `pos`, `effect_allele` and `other_allele` identifies its variants by
    position and alleles. Any other source identifies them by name.

    Parameters
    ----------
    source
        A list of names, a Polars or pandas data frame, or the path of a file. The file may have
        one name on each line, be a table with a column such as `rsid` or `SNP`, or be a PLINK .bim
        or .pvar file.

    Returns
    -------
    Variants
        The variants, in its `table`.

    Examples
    --------
    >>> import multimorb as mm
    >>> variants = mm.read_variants(["rs1", "rs2", "rs2"])
    >>> sorted(variants.table["name"])
    ['rs1', 'rs2']
    """
    source = wrap_list("rsid", source)

    def build_default_names(column_count: int) -> list[str]:
        id_column = 1 if str(source).endswith(".bim") else 0
        return ["rsid" if column == id_column else "-" for column in range(column_count)]

    reader = open_table(source, _is_variant_column, default_names=build_default_names)
    table = reader.read(MAX_VARIANTS)
    source_name, sources = table.get_provenance("the list of variants")
    variants = _parse_positional_columns(table)
    if variants is None:
        variants = _parse_names(table)
    return Variants(variants, source_name, sources)


def _is_variant_column(name: str) -> bool:
    return normalise_name(name) in (*VARIANT_ID_COLUMNS, *_POSITIONAL_COLUMNS)


def _parse_positional_columns(table: Table) -> pl.DataFrame | None:
    """Return the columns `_POSITIONAL_COLUMNS`, or None unless `table` has all of them."""
    columns = {
        name: column
        for name in _POSITIONAL_COLUMNS
        if (column := table.find_column(name)) is not None
    }
    if len(columns) < len(_POSITIONAL_COLUMNS):
        return None
    texts = {name: table.cells[str(column)] for name, column in columns.items()}
    return pl.DataFrame(
        {
            "chrom": normalise_chromosomes(texts["chrom"]),
            "pos": read_positions(table, columns["pos"]),
            "effect_allele": normalise_alleles(texts["effect_allele"]),
            "other_allele": normalise_alleles(texts["other_allele"]),
        }
    )


def _parse_names(table: Table) -> pl.DataFrame:
    """Return the column `name`, with each distinct ID both as written and in normal form."""
    column = table.find_column(*VARIANT_ID_COLUMNS)
    if column is None:
        if len(table):
            table.raise_error(
                f"There is no column of variants. Name it rsid. {table.format_header()}"
            )
        return pl.DataFrame(schema={"name": pl.String})
    ids = table.cells[str(column)].str.strip_chars()
    normalised_ids, _ = parse_variant_ids(ids)
    names = pl.concat([unescape_formulas(ids), normalised_ids]).drop_nulls().unique()
    return names.filter(names != ".").to_frame("name")
