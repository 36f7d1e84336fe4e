"""Matching of the rows of a weights table to genotyped variants, and handling of duplicates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.data.genotypes import FULL_VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.prs_weights import Weights
from multimorb.data.variants import VariantQuery, format_variant_label
from multimorb.genetics._prs.alignment import align_score_variants
from multimorb.genetics.filters import VariantFilter
from multimorb.genetics.variant_matching import TableInfo


@dataclass(frozen=True, eq=False)
class MatchedWeights:
    """The weights of S scores at the V rows that match a genotyped variant.

    Attributes
    ----------
    score_names
        The S names.
    variants
        For each matched `row` of the weights, in file order: the genotyped variant, and the `sign`
        that aligns its dosages to the effect allele.
    terms
        (V, S) arrays in the order of `Weights.terms`, with zeros where `has_weight` is false.
    has_weight : (V, S)
        Whether a score has a weight for the row that is not an excluded duplicate.
    unmatched
        The other rows of the weights, each with its `cause`.
    duplicates
        The `variant_index`, `score_index` and `reason` of each excluded duplicate weight.
    warnings
        Warnings from the matching.
    """

    score_names: list[str]
    variants: pl.DataFrame
    terms: list[FloatArray]
    has_weight: BoolArray
    unmatched: pl.DataFrame
    duplicates: pl.DataFrame
    warnings: tuple[str, ...]

    @classmethod
    def from_weights(
        cls, weights: Weights, genotypes: Genotypes, variant_filter: VariantFilter
    ) -> Self:
        """Match `weights` to the variants of `genotypes` that pass `variant_filter`."""
        rows, warnings = _match_rows(weights, genotypes, variant_filter)
        variants = rows.filter(pl.col("cause").is_null()).sort("part", "index", "allele")
        terms = [term[variants["row"]].to_numpy() for term in weights.terms]
        duplicates = _find_duplicates(variants, terms)
        has_weight = ~np.isnan(terms[0])
        variant_indices = duplicates["variant_index"].to_numpy()
        has_weight[variant_indices, duplicates["score_index"].to_numpy()] = False
        return cls(
            score_names=weights.values.columns,
            variants=variants,
            terms=[np.where(has_weight, term, 0) for term in terms],
            has_weight=has_weight,
            unmatched=rows.drop_nulls("cause"),
            duplicates=duplicates,
            warnings=warnings,
        )

    def list_exclusions(self, is_scored: BoolArray) -> pl.DataFrame:
        """Return `ScoreResult.dropped`, given the (V, S) mask of the weights that were applied."""
        duplicate_indices = self.duplicates["variant_index"]
        is_duplicate = np.isin(np.arange(len(self.variants)), duplicate_indices.to_numpy())
        uncalled = self.variants.filter(~is_scored.any(axis=1) & ~is_duplicate)
        labels = self.score_names if len(self.score_names) > 1 else [None]
        duplicates = self.variants[duplicate_indices].with_columns(
            cause=self.duplicates["reason"],
            score=pl.Series(labels, dtype=pl.String).gather(self.duplicates["score_index"]),
        )
        tables = [
            self.unmatched,
            uncalled.with_columns(cause=pl.lit("no sample has a genotype call")),
            duplicates,
        ]
        excluded = pl.concat(tables, how="diagonal").sort("row", maintain_order=True)
        return excluded.select("snp", "effect_allele", reason="cause", score="score")


def _match_rows(
    weights: Weights, genotypes: Genotypes, variant_filter: VariantFilter
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Return each `row` of `weights` with its variant and `sign` or its `cause`, and warnings."""
    rows = weights.variants.with_row_index("row").with_columns(
        snp=format_variant_label(),
        cause=pl.lit(weights.exclusion_reasons, pl.String),
        effect_type=pl.lit(weights.non_additive.effect_types if weights.non_additive else ""),
    )
    usable = rows.filter(pl.col("cause").is_null())

    chunks = genotypes.iter_variants(VariantQuery.from_tables(usable), full=True)
    candidates = pl.concat([FULL_VARIANT_RECORD_SCHEMA.to_frame(), *chunks])
    # Distinct values of `z` make duplicated genotype records conflict, so that none is matched.
    candidates = candidates.with_row_index("z")
    passes_filter = pl.col("z").is_in(variant_filter.apply_lists(candidates)["z"].implode())
    candidates = candidates.with_columns(
        pl.col("z").cast(pl.Float64),
        problem=pl.when(~passes_filter).then(pl.lit("it is excluded by a variant list")),
        eaf=pl.lit(None, pl.Float64),
    )
    matches, warnings = align_score_variants(
        usable, candidates, TableInfo(weights.source_name, None), TableInfo(genotypes.name, None)
    )

    record_columns = {name: f"{name}_y" for name in ("part", "index", "allele", "chrom", "is_par")}
    row_columns = ["row", "snp", "effect_allele", "effect_type"]
    matched = usable.select(row_columns).hstack(matches.select("cause", "sign", **record_columns))
    excluded = rows.drop_nulls("cause").select(*row_columns, "cause")
    return pl.concat([matched, excluded], how="diagonal").sort("row"), warnings


def _find_duplicates(variants: pl.DataFrame, terms: list[FloatArray]) -> pl.DataFrame:
    """Return the `variant_index`, `score_index` and `reason` of each duplicate weight to exclude.

    Identical duplicates within a score keep their first row, and conflicting ones are all excluded.
    Rows of one variant with different effect types are separate terms, not duplicates.
    """
    key = pl.struct("part", "index", "allele", "sign", "effect_type")
    repeated = variants.with_row_index("variant_index").filter(key.is_duplicated())
    repeated = repeated.select("variant_index", key=key)
    rows, score_indices = np.nonzero(~np.isnan(terms[0][repeated["variant_index"].to_numpy()]))
    entries = repeated[rows].with_columns(score_index=score_indices)
    variant_indices = entries["variant_index"].to_numpy()
    values = pl.DataFrame(
        {str(index): term[variant_indices, score_indices] for index, term in enumerate(terms)}
    )
    reason = (
        pl.when(pl.col("values").n_unique().over("key", "score_index") > 1)
        .then(pl.lit("it has conflicting duplicate weights"))
        .when(~pl.struct("key", "score_index").is_first_distinct())
        .then(pl.lit("the row is a duplicate of another"))
    )
    entries = entries.with_columns(values=values.to_struct())
    return entries.select("variant_index", "score_index", reason=reason).drop_nulls("reason")
