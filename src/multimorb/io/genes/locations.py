"""Reader of gene locations: MAGMA's gene.loc, BED, GTF, GFF3, or a table with a header."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import map_pipelined
from multimorb.base.result import SourceFile
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genes import GENE_SCHEMA, Genes, cast_to_schema
from multimorb.data.genome_build import find_stated_build
from multimorb.data.variants import get_chromosome_sort_key
from multimorb.io import files
from multimorb.io.genes.column_aliases import (
    GENE_ALIASES,
    build_header_predicate,
    find_columns,
    generate_column_names,
    is_headerless,
    parse_fields,
)
from multimorb.io.genes.metadata import parse_build_option
from multimorb.io.table import compression
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table
from multimorb.io.variant_parsing import is_chromosome, normalise_chromosomes

MAX_GENES = 200_000
#: Records of one identifier that span more than this are separate copies, not transcripts.
_MAX_GENE_SPAN_BP = 5_000_000
_BIOTYPE_ALIASES = ("gene_type", "gene_biotype", "biotype")
_ALIASES = {**GENE_ALIASES, "strand": ("strand",), "biotype": _BIOTYPE_ALIASES}
_RECORD_SCHEMA = pl.Schema({**GENE_SCHEMA, "strand": pl.String(), "biotype": pl.String()})
_STRAND_CODES = {"+": "+", "1": "+", "+1": "+", "-": "-", "-1": "-", "−": "-"}
_REFSEQ_CHROMOSOME_PATTERN = r"^NC_0000(\d\d)\.\d+$"

_GTF_RECORD_PATTERN = re.compile(
    rb"^[^#\t\n]+\t[^\t\n]*\t[^\t\n]+\t\d+\t\d+\t[^\t\n]*\t[-+.?]\t[^\t\n]\t", re.MULTILINE
)
_GTF_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("chrom", "source", "feature"), pl.String),
        **dict.fromkeys(("start", "end"), pl.Int64),
        **dict.fromkeys(("score", "strand", "frame", "attributes"), pl.String),
    }
)
_HEAD_BYTES = 2**17
_GTF_BLOCK_BYTES = 2**23


def read_genes(source: Any, *, all_types: bool = False, build: str | None = None) -> Genes:
    r"""Read gene locations.

    Parameters
    ----------
    source
        A path or a data frame: MAGMA's gene.loc, BED with names, GTF, GFF3, or a table with the
        columns `gene`, `chrom`, `start` and `end`. The records of one gene, such as its
        transcripts, are merged.
    all_types
        Include genes of every biotype. By default, a file with biotypes gives only its
        protein-coding genes.
    build
        Genome build, such as "GRCh37". By default it is inferred from the header, the file name or
        the positions.

    Returns
    -------
    Genes
        The locations, 1-based and in genomic order.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> _ = Path("genes.bed").write_text("chr1\t999\t5000\tA\nchr2\t1999\t8000\tB\n")
    >>> mm.read_genes("genes.bed").table["gene", "chrom", "start", "end"].rows()
    [('A', '1', 1000, 5000), ('B', '2', 2000, 8000)]
    """
    path = files.get_path(source)
    head = _read_head(path) if path else b""
    sources: tuple[SourceFile, ...]
    if path and _GTF_RECORD_PATTERN.search(head):
        records = _read_gtf(path)
        source_name = path.name
        sources = (files.compute_source(path),)
        build_comment = _find_build_comment(head)
    else:
        is_column_name = build_header_predicate(_ALIASES)
        table = open_table(source, is_column_name, default_names=generate_column_names).read()
        records = _parse_table(table)
        source_name, sources = table.get_provenance("the genes")
        build_comment = ""

    genes, exclusions = _merge_records(cast_to_schema(records, _RECORD_SCHEMA), all_types=all_types)
    if not 0 < len(genes) <= MAX_GENES:
        reasons = f" ({exclusions.format_summary()})" if exclusions.n_excluded else ""
        raise InputError(
            f"{source_name} must have 1 to {MAX_GENES:,} usable genes, not {len(genes):,}{reasons}."
        )
    stated_build = parse_build_option(build) or find_stated_build(source_name, build_comment)
    return Genes(genes, source_name, sources, dict(exclusions.counts), stated_build)


def _read_head(path: Path) -> bytes:
    """Return the first decompressed block of a text file, or nothing for another kind of file."""
    with files.open_file(path) as stream:
        if compression.detect_file_kind(stream) != "text":
            return b""
        with closing(compression.iter_blocks(stream, _HEAD_BYTES)) as blocks:
            return compression.normalise_line_endings(next(blocks, b""))


def _find_build_comment(head: bytes) -> str:
    """Return the header comment of a GTF or GFF3 file that names its genome build, or ""."""
    match = re.search(rb"(?m)^#.*(?:genome-build|description:).*", head)
    comment = match[0].decode(errors="replace") if match else ""
    # GENCODE's lifted annotation names GRCh38 first.
    return "GRCh37" if "mapped to GRCh37" in comment else comment


def _parse_table(table: Table) -> pl.DataFrame:
    """Return the records of a table with a header, or of BED or gene.loc, with 1-based starts."""
    columns = _infer_columns(table) if is_headerless(table) else find_columns(table, _ALIASES)
    if missing := [field for field in ("gene", "chrom", "start", "end") if field not in columns]:
        table.raise_error(
            f"Gene locations need a column for {format_list(missing)}, unless they are gene.loc, "
            f"GTF, or BED with names. {table.format_header()}"
        )
    records = parse_fields(table, columns)
    inverted_rows = (records["start"] > records["end"]).arg_true()
    if len(inverted_rows):
        row = inverted_rows[0]
        table.raise_error(f"{records['gene'][row]} starts after its end.", row)

    if is_headerless(table):
        is_bed = columns["chrom"] == 0
    else:
        file_name, _ = table.get_provenance("")
        has_bed_suffix = ".bed" in Path(file_name.lower()).suffixes
        is_bed = has_bed_suffix or table.find_column("chromstart") is not None
    return records.with_columns(pl.col("start") + 1) if is_bed else records


def _infer_columns(table: Table) -> dict[str, int]:
    """Return the columns of a headerless table: BED if the first has chromosomes, else gene.loc."""
    column_count = len(table.names)
    if column_count < 4:
        return {}
    first_count, second_count = (
        is_chromosome(normalise_chromosomes(table.get_text(column))).sum() for column in (0, 1)
    )
    if first_count > second_count:
        columns = {"chrom": 0, "start": 1, "end": 2, "gene": 3, "strand": 5}
    else:
        columns = {"gene": 0, "chrom": 1, "start": 2, "end": 3}
        has_strand = column_count > 4 and table.get_text(4).is_in([*_STRAND_CODES, "."]).any()
        columns |= {"strand": 4, "symbol": 5} if has_strand else {"symbol": 4}
    return {field: column for field, column in columns.items() if column < column_count}


def _read_gtf(path: Path) -> pl.DataFrame:
    """Return the gene records of a GTF or GFF3 file, or its transcripts if it has no genes."""
    with files.open_file(path) as stream:
        try:
            blocks = compression.iter_blocks(stream, _GTF_BLOCK_BYTES)
            records = pl.concat(map_pipelined(_parse_gtf_block, blocks))
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"The GTF or GFF3 file is truncated or corrupt ({str(error).splitlines()[0]}). "
                "Download it again."
            ) from error
    if records["is_gene"].any():
        records = records.filter("is_gene")
    chromosomes = records["chrom"].str.replace(_REFSEQ_CHROMOSOME_PATTERN, "$1")
    return records.with_columns(
        chrom=normalise_chromosomes(chromosomes),
        gene=_extract_attribute("gene_id", "Name", "ID"),
        symbol=_extract_attribute("gene_name", "Name"),
        biotype=_extract_attribute(*_BIOTYPE_ALIASES),
    )


def _parse_gtf_block(block: bytes) -> pl.DataFrame:
    """Return the gene records of `block`, or its transcripts if it has no genes."""
    records = pl.read_csv(
        compression.normalise_line_endings(block),
        has_header=False,
        separator="\t",
        comment_prefix="#",
        quote_char=None,
        truncate_ragged_lines=True,
        raise_if_empty=False,
        schema=_GTF_SCHEMA,
    ).with_columns(is_gene=pl.col("feature").str.ends_with("gene"))
    if records["is_gene"].any():
        return records.filter("is_gene")
    return records.filter(feature="transcript")


def _extract_attribute(*names: str) -> pl.Expr:
    """Return the value of the first of `names` that a GTF or GFF3 record has."""
    attributes = pl.col("attributes")
    return pl.coalesce(
        attributes.str.extract(rf'(?:^"?|;)\s*{name}[ =]"*([^";]+)') for name in names
    )


def _merge_records(records: pl.DataFrame, *, all_types: bool) -> tuple[pl.DataFrame, ExclusionLog]:
    """Merge the records of each gene, and return the usable genes and a log of the others."""
    chrom = pl.col("chrom")
    has_ends = records["start"].is_not_null() & records["end"].is_not_null()
    records = records.with_columns(
        pl.col("gene").str.replace(r"_PAR_Y$", ""),
        pl.col("strand").replace_strict(_STRAND_CODES, default=None),
        has_position=is_chromosome(records["chrom"]) & has_ends,
    )
    # A gene's copy on X takes precedence over one on Y, and any chromosome over a scaffold.
    is_y_copy = (chrom == "Y") & (chrom == "X").any().over("gene")
    is_primary = pl.col("has_position") & ~is_y_copy
    span = pl.max("end") - pl.min("start")
    genes = (
        records.drop_nulls("gene")
        .filter(is_primary | ~is_primary.any().over("gene"))
        .group_by("gene")
        .agg(
            pl.min("symbol", "chrom", "start", "strand", "biotype", "has_position"),
            pl.max("end"),
            is_dispersed=(chrom.n_unique() > 1) | (span > _MAX_GENE_SPAN_BP),
            n_records=pl.len(),
        )
    )

    is_coding = pl.col("biotype").str.contains(r"(?i)protein.coding").fill_null(True)
    filters = {
        "the gene is not protein-coding": pl.lit(False) if all_types else ~is_coding,
        "the gene has no position on a chromosome": ~pl.col("has_position"),
        "the gene has several locations": pl.col("is_dispersed") & (pl.col("n_records") > 1),
    }
    exclusions = ExclusionLog()
    exclusions.exclude(records["gene"].is_null(), "the row has no identifier")
    for reason, is_excluded in filters.items():
        exclusions.add_counts({reason: len(genes.filter(is_excluded))})
        genes = genes.filter(~is_excluded)
    genes = genes.sort(get_chromosome_sort_key(), "start", "end", "gene")
    return genes.select(*GENE_SCHEMA, "strand"), exclusions
