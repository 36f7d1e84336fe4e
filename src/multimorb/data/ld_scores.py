"""Reference LD scores for LD score regression."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from multimorb.base.result import SourceFile
from multimorb.data.variant_index import VariantIndex

LD_SCORE_SCHEMA = pl.Schema(
    {
        "rsid": pl.String,
        "chrom": pl.String,
        "pos": pl.Int64,
        "score": pl.Float64,
        "weight": pl.Float64,
    }
)


@dataclass(frozen=True, eq=False, repr=False)
class LdScores:
    """Reference LD scores, from `multimorb.read_ldscores` or `multimorb.genetics.ldscores`.

    Attributes
    ----------
    name
        Name of the reference in messages and reports.
    table
        One row per variant in genomic order: `rsid`, `chrom`, `pos`, the LD `score`, and `weight`.
        `weight` is the LD score summed over the regression variants only, or `score` if that is
        unknown.
    counts
        For each chromosome, the number of variants that the scores sum over: `n_common` with a
        minor allele frequency above 5% and, where known, `n_variants` in total.
    sources
        The files that were read, with their checksums.
    """

    name: str
    table: pl.DataFrame
    counts: pl.DataFrame
    sources: tuple[SourceFile, ...]

    @property
    def m(self) -> float:
        """M, the number of common variants to which a heritability estimate refers."""
        return float(self.counts["n_common"].sum())

    @cached_property
    def index(self) -> VariantIndex:
        """An index for finding the variants of a GWAS in `table`."""
        return VariantIndex(self.table)

    def __repr__(self) -> str:
        return f"LdScores of {self.name} ({len(self.table):,} variants)"
