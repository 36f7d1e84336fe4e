"""Variant identifiers, queries and sort keys, shared by summary statistics and genotypes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from multimorb.base.result import SourceFile

CHROMOSOMES = [*map(str, range(1, 23)), "X", "Y", "MT"]
#: `rsid` is any name that is not only a position, and `aliases` holds further rsIDs, joined by
#: commas. Chromosomes are 1 to 22, X, Y and MT. Alleles are upper case.
VARIANT_SCHEMA: dict[str, pl.DataType] = {
    "rsid": pl.String(),
    "aliases": pl.String(),
    "chrom": pl.String(),
    "pos": pl.Int64(),
    "effect_allele": pl.String(),
    "other_allele": pl.String(),
}
_BUILD_PATTERN = re.compile(
    r"(?i)(?:^(?=3.$)|grch|build[ _-]?|(?<![a-z])(?:hg|b(?=3)))(1[89]|3[678])(?![\da-z])"
)
_UCSC_TO_GRC = {"18": "36", "19": "37"}


@dataclass(frozen=True)
class GenomeBuild:
    """A genome build, and the evidence for it.

    Attributes
    ----------
    name
        Such as "GRCh37".
    evidence
        Description of where the build comes from, for messages.
    is_declared
        Whether the user or the file states the build. Otherwise it is the format's usual build.
    """

    name: str
    evidence: str
    is_declared: bool


@dataclass(frozen=True)
class VariantQuery:
    """A query for the variants that have any of `names`, or lie at any of `positions`."""

    names: pl.Series
    positions: pl.Series

    @classmethod
    def from_rsids(cls, rsids: Iterable[str]) -> Self:
        """Create a query by name only."""
        names = pl.Series(list(rsids), dtype=pl.String).str.replace("^(?i:rs)", "rs")
        return cls(names, pl.Series(dtype=pl.Int64))

    @classmethod
    def from_labels(cls, labels: Iterable[str]) -> Self:
        """Create a query from labels in the form of `format_variant_label`."""
        names = cls.from_rsids(labels).names
        return cls(names, names.str.extract(r"^\w+:(\d{1,12})\b").drop_nulls().cast(pl.Int64))

    @classmethod
    def from_queries(cls, *queries: "VariantQuery") -> Self:
        """Create the union of `queries`."""
        return cls(
            pl.concat(query.names for query in queries).unique().sort(),
            pl.concat(query.positions for query in queries).unique().sort(),
        )

    @classmethod
    def from_tables(cls, *tables: pl.DataFrame) -> Self:
        """Create a query for the variants of `tables`, which follow `VARIANT_SCHEMA`."""
        variants = pl.concat(table.select("rsid", "aliases", "pos") for table in tables)
        return cls(
            list_variant_names(variants)["name"].unique().sort(),
            variants["pos"].drop_nulls().unique().sort(),
        )

    def to_expression(self) -> pl.Expr:
        """Return a predicate on `rsid`, `aliases` and `pos` that is true for each queried variant.

        It is also true for any row with aliases, which only variant matching resolves.
        """
        is_named = pl.col("rsid").is_in(self.names.implode()) | pl.col("aliases").is_not_null()
        return is_named | pl.col("pos").is_in(self.positions.implode())


@dataclass(frozen=True, eq=False, repr=False)
class Variants:
    """A list of variants. Create it with `multimorb.read_variants`.

    Attributes
    ----------
    table
        Each variant's `name` and, if the file has them, `chrom`, `pos` and the alleles.
    source_name
        Name of the list in messages.
    sources
        Names and checksums of the files that were read.
    """

    table: pl.DataFrame
    source_name: str
    sources: tuple[SourceFile, ...]

    def contains_variants(self, variants: pl.DataFrame) -> pl.Series:
        """Return whether each row of `variants` is in the list.

        Rows match by position and alleles if the list has positions, and otherwise by name.
        """
        if "pos" in self.table:
            keys = ["chrom", "pos", *sort_allele_pair()]
            target = self.table.select(keys).unique().with_columns(listed=True)
            query = variants.select(keys)
            matches = query.join(
                target, query.columns, "left", nulls_equal=True, maintain_order="left"
            )
            return matches["listed"].is_not_null()
        names = self.table["name"].implode()
        columns = [column for column in ("name", "rsid") if column in variants]
        is_listed = pl.any_horizontal(pl.col(column).is_in(names) for column in columns)
        return variants.select(is_listed.fill_null(False)).to_series()

    def __repr__(self) -> str:
        return f"Variants({len(self.table):,})"


def list_variant_names(variants: pl.DataFrame) -> pl.DataFrame:
    """Return every rsID and alias as `name`, with the index of its variant as `row`."""
    rows = variants.select("rsid", "aliases").with_row_index("row")
    aliases = rows.drop_nulls("aliases").select("row", name=pl.col("aliases").str.split(","))
    return pl.concat([rows.select("row", name="rsid"), aliases.explode("name")]).drop_nulls()


def format_variant_label() -> pl.Expr:
    """Return a variant's rsID or, if it has none, its position and alleles."""
    position = pl.format("{}:{}", "chrom", "pos")
    with_alleles = pl.format("{}:{}:{}", position, "other_allele", "effect_allele")
    return pl.coalesce("rsid", with_alleles, position)


def get_chromosome_sort_key() -> pl.Expr:
    """Return the key that sorts chromosomes 1 to 22, then X, Y and MT."""
    return pl.col("chrom").str.zfill(2).replace({"0X": "X", "0Y": "Y", "MT": "Z"})


def get_genome_sort_keys() -> list[pl.Expr]:
    """Return keys that sort variants by position, independently of row order and allele coding."""
    rsid = pl.col("rsid")
    return [
        get_chromosome_sort_key(),
        pl.col("pos"),
        rsid.str.len_bytes(),
        rsid,
        *sort_allele_pair(),
    ]


def sort_allele_pair() -> list[pl.Expr]:
    """Return a variant's alleles in alphabetical order, as `low` and `high`."""
    alleles = ("effect_allele", "other_allele")
    return [pl.min_horizontal(alleles).alias("low"), pl.max_horizontal(alleles).alias("high")]


def parse_build_name(text: str) -> str | None:
    """Return the genome build in `text`, or None if it names none or several.

    "hg19", "b37" and "37" all give "GRCh37".
    """
    versions = {_UCSC_TO_GRC.get(number, number) for number in _BUILD_PATTERN.findall(text)}
    return f"GRCh{versions.pop()}" if len(versions) == 1 else None
