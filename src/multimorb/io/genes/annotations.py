"""Streaming readers of the eQTLs and chromatin interactions that link variants to genes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.data.genes import Eqtls, Interactions
from multimorb.data.genome_build import find_stated_build
from multimorb.io import files
from multimorb.io.genes.column_aliases import (
    GENE_ID_ALIASES,
    SYMBOL_ALIASES,
    build_header_predicate,
    find_columns,
    generate_column_names,
    parse_fields,
)
from multimorb.io.genes.metadata import parse_build_option
from multimorb.io.genes.variant_columns import VARIANT_ALIASES, parse_variant_fields
from multimorb.io.table.reader import TableReader, open_table
from multimorb.io.table.table import Table

_SHARED_ALIASES = {
    "tissue": ("tissue", "cell_type"),
    "fdr": ("fdr", "q", "qval", "q_value", "qvalue", "padj"),
    "p": ("p", "pval", "pvalue", "p_value", "pval_nominal"),
}
_EQTL_ALIASES = {
    "chrom": ("snpchr", "snp_chr", *VARIANT_ALIASES["chrom"]),
    "pos": ("snppos", "snp_pos", *VARIANT_ALIASES["pos"]),
    "effect_allele": (*VARIANT_ALIASES["effect_allele"], "assessedallele"),
    "other_allele": (*VARIANT_ALIASES["other_allele"], "otherallele"),
    "id": ("variant_id", "variant", "snp"),
    "name": (*GENE_ID_ALIASES, "phenotype_id", *SYMBOL_ALIASES),
    "threshold": ("pval_nominal_threshold",),
    **_SHARED_ALIASES,
}
_ANCHOR_ALIASES = {
    "chrom1": ("chr1", "chrom1", "chr_1", "chrom_1"),
    "start1": ("start1", "start_1"),
    "end1": ("end1", "end_1"),
    "chrom2": ("chr2", "chrom2", "chr_2", "chrom_2"),
    "start2": ("start2", "start_2"),
    "end2": ("end2", "end_2"),
}
_NUMERIC_FIELDS = ("fdr", "p", "threshold")
#: The columns of FUMA's eQTL format, for a file without a header.
_FUMA_EQTL_COLUMNS = ("chr", "pos", "a1", "a2", "tested_allele", "gene", "stat", "p", "fdr")


def read_eqtls(source: Any, *, tissue: str | None = None, build: str | None = None) -> Eqtls:
    """Open a table of eQTLs. Its rows are streamed when an analysis needs them.

    Parameters
    ----------
    source
        A path or a data frame, in the format of FUMA, eQTLGen or GTEx's significant pairs. Any
        other table needs `gene`, and either `chr` and `pos` or a `variant_id` that contains them.
        A table with p-values also needs `fdr`; with neither, every row is significant.
    tissue
        Name of the tissue, for a table without a `tissue` column. The default is the file's stem.
    build
        Genome build, such as "GRCh38". By default it is inferred from the variant identifiers, the
        file name or the positions.

    Returns
    -------
    Eqtls
        Input for `biology.map`.

    Examples
    --------
    >>> import polars as pl
    >>> import multimorb as mm
    >>> table = pl.DataFrame({"variant_id": ["chr1_1000_A_G_b38"], "gene": ["A"], "fdr": [0.001]})
    >>> eqtls = mm.read_eqtls(table, tissue="liver")
    >>> pl.concat(eqtls.frames())["chrom", "pos", "name", "tissue"].rows()
    [('1', 1000, 'A', 'liver')]
    """
    reader = open_table(
        source,
        build_header_predicate(_EQTL_ALIASES),
        default_names=partial(_fit_column_names, _FUMA_EQTL_COLUMNS),
    )
    columns = find_columns(reader.head, _EQTL_ALIASES)
    if {"chrom", "pos"} <= columns.keys():
        columns.pop("id", None)
    stream = _LinkStream(reader, columns, files.get_path(source), "the eqtls", tissue)

    def parse_rows(table: Table) -> pl.DataFrame:
        return parse_variant_fields(table, stream.text_columns).drop("id", strict=False)

    missing_fields = [] if "name" in columns else ["gene"]
    has_position_column = "id" in columns or "pos" in columns
    with files.with_file_context(stream.source_name):
        if not has_position_column or not parse_rows(reader.head)["chrom"].count():
            missing_fields += ["chr", "pos"]
    stated_build = parse_build_option(build)
    stream.check_columns(missing_fields)

    first_id = reader.head.get_text(columns["id"])[0] if "id" in columns else ""
    return Eqtls(
        frames=partial(stream.iter_chunks, parse_rows),
        source_name=stream.source_name,
        source=stream.compute_sources,
        build=stated_build or find_stated_build(stream.source_name, first_id),
    )


def read_interactions(
    source: Any, *, tissue: str | None = None, build: str | None = None
) -> Interactions:
    r"""Open a table of chromatin interactions. Its rows are streamed when an analysis needs them.

    Parameters
    ----------
    source
        A path or a data frame with the columns `chr1`, `start1`, `end1`, `chr2`, `start2` and
        `end2`, and optionally `fdr`. A .bedpe file has 0-based starts, and needs no header.
    tissue
        Name of the tissue, for a table without a `tissue` column. The default is the file's stem.
    build
        Genome build, such as "GRCh37". By default it is inferred from the file name or the
        positions.

    Returns
    -------
    Interactions
        Input for `biology.map`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import polars as pl
    >>> import multimorb as mm
    >>> _ = Path("cortex.bedpe").write_text("chr1\t0\t5000\tchr1\t90000\t95000\n")
    >>> interactions = mm.read_interactions("cortex.bedpe")
    >>> pl.concat(interactions.frames())["start1", "start2", "tissue"].rows()
    [(1, 90001, 'cortex')]
    """
    path = files.get_path(source)
    is_bedpe = path is not None and ".bedpe" in Path(path.name.lower()).suffixes
    default_names = list(_ANCHOR_ALIASES) if is_bedpe else [*_ANCHOR_ALIASES, "fdr"]
    aliases = _ANCHOR_ALIASES | _SHARED_ALIASES
    # "chr1" and "chr2" do not identify a header, because data rows contain them too.
    header_aliases = {
        field: names for field, names in aliases.items() if not field.startswith("chrom")
    }
    reader = open_table(
        source,
        build_header_predicate(header_aliases),
        default_names=partial(_fit_column_names, default_names),
    )
    columns = find_columns(reader.head, aliases)
    stream = _LinkStream(reader, columns, path, "the interactions", tissue)
    stated_build = parse_build_option(build)
    stream.check_columns([field for field in _ANCHOR_ALIASES if field not in columns])

    def parse_rows(table: Table) -> pl.DataFrame:
        rows = parse_fields(table, stream.text_columns)
        return rows.with_columns(pl.col("start1", "start2") + 1) if is_bedpe else rows

    return Interactions(
        frames=partial(stream.iter_chunks, parse_rows),
        source_name=stream.source_name,
        source=stream.compute_sources,
        build=stated_build or find_stated_build(stream.source_name),
    )


@dataclass(frozen=True)
class _LinkStream:
    """An open table of eQTLs or interactions.

    Attributes
    ----------
    reader
        The table.
    columns
        The column index of each field.
    path
        The file, or None for a data frame.
    default_name
        Name of a data frame in messages.
    tissue
        The caller's name for the tissue, or None.
    """

    reader: TableReader
    columns: Mapping[str, int]
    path: Path | None
    default_name: str
    tissue: str | None

    @property
    def source_name(self) -> str:
        """Name of the table in messages."""
        return self.path.name if self.path else self.default_name

    @property
    def text_columns(self) -> dict[str, int]:
        """The `columns` other than those of p-values and false discovery rates."""
        return {
            field: column for field, column in self.columns.items() if field not in _NUMERIC_FIELDS
        }

    def check_columns(self, missing_fields: Sequence[str]) -> None:
        """Raise `InputError` for `missing_fields`, unadjusted p-values, or an empty table."""
        if "p" in self.columns and not self.columns.keys() & {"fdr", "threshold"}:
            missing_fields = [*missing_fields, "fdr, since it has p-values"]
        if missing_fields or not len(self.reader.head):
            raise InputError(
                f"{self.source_name} needs rows with {format_list(missing_fields) or 'values'}. "
                f"{self.reader.head.format_header()}"
            )

    def iter_chunks(self, parse_rows: Callable[[Table], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the result of `parse_rows` for each chunk, with `fdr` and `tissue` added.

        A table with GTEx's per-gene p-value thresholds yields only the rows that pass them.
        """
        default_tissue = self.tissue or self.source_name.split(".")[0]
        with files.with_file_context(self.source_name):
            for chunk in self.reader.iter_chunks():
                table = replace(chunk.table, cells=chunk.table.cells.cast(pl.String))
                rows = parse_rows(table)
                fdr = pl.lit(None, pl.Float64)
                if "threshold" in self.columns and "p" in self.columns:
                    numbers = table.parse_numbers([self.columns["p"], self.columns["threshold"]])
                    p, threshold = numbers.T
                    rows = rows.filter(p <= threshold)
                elif "fdr" in self.columns:
                    values = table.parse_numbers([self.columns["fdr"]])[:, 0]
                    fdr = pl.lit(pl.Series(values)).fill_nan(1)
                tissue = pl.col("tissue") if "tissue" in rows else pl.lit(default_tissue)
                yield rows.with_columns(fdr=fdr, tissue=tissue)

    def compute_sources(self) -> list[SourceFile]:
        """Return the file with its checksum, or no file for a data frame."""
        return [files.compute_source(self.path)] if self.path else []


def _fit_column_names(names: Sequence[str], column_count: int) -> list[str]:
    """Truncate `names`, or pad them with placeholders, to `column_count`."""
    placeholders = generate_column_names(column_count)
    return [*names[:column_count], *placeholders[len(names) :]]
