"""Per-variant weights of polygenic scores."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from multimorb.base.result import SourceFile


class NonAdditiveTerms(NamedTuple):
    """The extra coefficients of dominant, recessive and dosage-specific weights.

    With w from `Weights.values`, a variant with an effect allele dosage of x contributes

        intercept + w * x + recessive * max(x - 1, 0).

    Attributes
    ----------
    effect_types
        "additive", "dominant", "recessive" or "dosage" for each variant.
    intercepts, recessive
        The coefficients, with a row for each variant and a column for each score.
    """

    effect_types: pl.Series
    intercepts: pl.DataFrame
    recessive: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """The weights of one or more polygenic scores, from `read_weights` or `genetics.prs`.

    Attributes
    ----------
    variants
        A row for each variant, with `rsid`, `aliases`, `chrom`, `pos`, `effect_allele` and
        `other_allele`.
    values
        A column for each score: the weight per effect allele, or null if the score does not use
        the variant.
    source_name
        Name of the weights in messages.
    sources
        The input files and their checksums.
    non_additive
        The extra coefficients of non-additive weights, or None if all weights are additive.
    exclusion_reasons
        The reason that each row cannot be scored, or null if it can.
    warnings
        Warnings from reading the weights.
    """

    variants: pl.DataFrame
    values: pl.DataFrame
    source_name: str
    sources: tuple[SourceFile, ...]
    non_additive: NonAdditiveTerms | None = None
    exclusion_reasons: pl.Series | None = None
    warnings: tuple[str, ...] = ()

    @property
    def terms(self) -> list[pl.DataFrame]:
        """`values`, followed by the intercepts and recessive coefficients if there are any."""
        if self.non_additive is None:
            return [self.values]
        return [self.values, self.non_additive.intercepts, self.non_additive.recessive]

    def __repr__(self) -> str:
        return f"Weights({len(self.variants):,} variants, {self.values.width:,} scores)"
