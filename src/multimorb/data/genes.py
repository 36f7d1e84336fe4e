"""Gene locations, gene lists, gene sets, networks, and tables that link variants to genes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from multimorb.base.result import Result, SourceFile
from multimorb.base.validation import check_type, ensure_list
from multimorb.data.genome_build import BuildCandidates
from multimorb.data.variants import GenomeBuild

#: `gene` is an identifier of any kind. Positions are 1-based, and both ends are included.
GENE_SCHEMA = pl.Schema(
    {
        "gene": pl.String,
        "symbol": pl.String,
        "chrom": pl.String,
        "start": pl.Int64,
        "end": pl.Int64,
    }
)
#: A gene in one cluster's list, the lead variant that maps to it, and any values that rank it.
GENE_LIST_SCHEMA = pl.Schema(
    {
        "cluster": pl.String(),
        **GENE_SCHEMA,
        "lead": pl.String(),
        "neg_log10_p": pl.Float64(),
        "stat": pl.Float64(),
        "weight": pl.Float64(),
    }
)


def cast_to_schema(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Select and cast the columns of `schema`, filling those absent from `table` with nulls."""
    padded = pl.concat([schema.to_frame(), table], how="diagonal_relaxed")
    return padded.select(*schema).cast(schema)


@dataclass(frozen=True, eq=False, repr=False)
class NamedTable:
    """A table with its provenance.

    Attributes
    ----------
    table
        The data. Each subclass defines the columns.
    source_name
        Name of the input in messages and reports.
    sources
        The files that were read, with their checksums.
    """

    table: pl.DataFrame
    source_name: str
    sources: tuple[SourceFile, ...]

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {self.source_name} ({len(self.table):,} rows)"


@dataclass(frozen=True, eq=False, repr=False)
class Genes(NamedTable):
    """Gene locations, from `multimorb.read_genes`.

    Attributes
    ----------
    table
        One row per gene in genomic order: `gene`, `symbol`, `chrom`, `start`, `end` and `strand`.
    left_out
        Number of the file's genes that were excluded, by reason.
    build
        The genome build stated by the caller, the file's header or its name; or None.
    """

    left_out: dict[str, int]
    build: GenomeBuild | None

    def infer_builds(self) -> BuildCandidates:
        """Return the genome builds that are consistent with `build` or with the positions."""
        positions = (self.table.select("chrom", pos=column) for column in ("start", "end"))
        return BuildCandidates.from_positions(self.source_name, positions, self.build)


@dataclass(frozen=True, eq=False, repr=False)
class GeneLists(NamedTable):
    """The genes of one or more clusters or traits, from `multimorb.read_gene_lists`.

    Attributes
    ----------
    table
        One row per cluster and gene: `cluster`, `gene` and, null where unknown, `symbol`, `chrom`,
        `start`, `end`, `lead`, `neg_log10_p`, `stat` and `weight`.
    clusters
        Names of all clusters, including any without a gene.
    background
        The genes that were eligible for the lists, or None if they are unknown.
    n_unranked
        Number of rows excluded for a missing gene or value.
    """

    clusters: tuple[str, ...]
    background: pl.DataFrame | None = None
    n_unranked: int = 0

    @classmethod
    def from_inputs(cls, inputs: Any, parameter: str = "lists") -> list[Self]:
        """Convert one or several `GeneLists`, `MapResult` or `GenesResult` objects to a list.

        `parameter` is the name under which an error reports `inputs`.
        """
        gene_lists: list[Any] = [
            getattr(item, "lists", item) if isinstance(item, Result) else item
            for item in ensure_list(inputs) or [inputs]
        ]
        description = (
            "GeneLists from multimorb.read_gene_lists, or a result of biology.map or biology.genes"
        )
        for item in gene_lists:
            check_type(parameter, item, cls, description)
        return gene_lists


class GeneSets(NamedTable):
    """A collection of gene sets, from `multimorb.read_gene_sets`.

    Attributes
    ----------
    table
        One row per member of each set: `set` and `gene`.
    """


class Network(NamedTable):
    """An undirected network of genes or proteins, from `multimorb.read_network`.

    Attributes
    ----------
    table
        One row per edge: the identifiers `first` and `second` of its two nodes.
    """


class GeneMap(NamedTable):
    """A table of equivalent gene identifiers, from `multimorb.read_gene_map`.

    Attributes
    ----------
    table
        One column per kind of identifier. A column of gene symbols is named `symbol`.
    """


@dataclass(frozen=True, eq=False, repr=False)
class LinkTable:
    """A table that links genomic positions to genes, streamed because it may not fit in memory.

    Attributes
    ----------
    frames
        Function that starts a pass over the table and returns an iterator of chunks.
    source_name
        Name of the input in messages and reports.
    source
        Function that computes the checksum of the file.
    build
        The genome build stated by the caller, the file's contents or its name; or None.
    """

    frames: Callable[[], Iterator[pl.DataFrame]]
    source_name: str
    source: Callable[[], Sequence[SourceFile]]
    build: GenomeBuild | None

    @property
    def sources(self) -> tuple[SourceFile, ...]:
        """The file with its checksum, or no file for a data frame."""
        return tuple(self.source())

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {self.source_name}"


class Eqtls(LinkTable):
    """A table of eQTLs, from `multimorb.read_eqtls`.

    Attributes
    ----------
    frames
        Function that yields chunks with `chrom`, `pos`, `effect_allele`, `other_allele`, the gene's
        `name`, `tissue` and `fdr`.
    """


class Interactions(LinkTable):
    """A table of chromatin interactions, from `multimorb.read_interactions`.

    Attributes
    ----------
    frames
        Function that yields chunks with the anchors `chrom1`, `start1`, `end1` and `chrom2`,
        `start2`, `end2`, and with `tissue` and `fdr`.
    """
