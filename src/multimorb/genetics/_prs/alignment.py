"""Allele alignment for polygenic scores, which does not rely on allele frequencies."""

import polars as pl

from multimorb.base.errors import InputError
from multimorb.data.alleles import AlleleRelation
from multimorb.data.variants import VARIANT_SCHEMA
from multimorb.genetics.variant_matching import TableInfo, format_no_match_error, match_variants

#: Two tables differ in strand if more than this fraction of their variants is strand-flipped.
_MAX_FLIPPED_FRACTION = 0.01


def align_score_variants(
    query: pl.DataFrame, target: pl.DataFrame, query_info: TableInfo, target_info: TableInfo
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Return the table of `match_variants` for `query` against `target`, and its warnings.

    An unusable variant has a `cause`. Palindromic (A/T and C/G) variants are assumed to be on the
    same strand, unless the other variants show that the tables differ in strand.
    """
    query = query.select(*VARIANT_SCHEMA, eaf=pl.lit(None, pl.Float64))
    table_infos = (query_info, target_info)
    matches = match_variants(query, target, table_infos, "same-strand")

    relation = pl.col("relation")
    is_flipped = relation.is_in(
        [AlleleRelation.OTHER_STRAND, AlleleRelation.ONE_ALLELE_OTHER_STRAND]
    )
    flipped_fraction = matches.table.select(is_flipped.mean()).item() or 0
    is_single_allele_palindrome = pl.col("present") & (
        relation == AlleleRelation.SINGLE_ALLELE_PALINDROME
    )
    is_ambiguous = pl.lit(False)
    if flipped_fraction > _MAX_FLIPPED_FRACTION:
        is_ambiguous = pl.col("present") & (is_single_allele_palindrome | pl.col("palindromic"))
    reason = (
        pl.when(is_ambiguous)
        .then(pl.lit("the variant is palindromic, and the files differ in strand"))
        .when(is_single_allele_palindrome)
        .then(None)
        .when(relation == AlleleRelation.ONE_ALLELE_OTHER_STRAND)
        .then(pl.lit(f"only one allele is reported, and it is not in {target_info.name}"))
        .when(relation == AlleleRelation.UNSTATED)
        .then(pl.lit("an allele is missing"))
        .otherwise("cause")
    )
    has_same_effect_allele = pl.col("effect_allele") == pl.col("effect_allele_y")
    same_strand_sign = 2 * has_same_effect_allele.cast(pl.Int8) - 1
    table = matches.table.with_columns(
        cause=reason,
        sign=pl.when(is_single_allele_palindrome).then(same_strand_sign).otherwise("sign"),
    )
    if not table["cause"].null_count():
        raise InputError(format_no_match_error(query, matches, table_infos))
    return table, matches.warnings
