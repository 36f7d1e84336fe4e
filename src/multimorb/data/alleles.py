"""Allele alignment: whether two records are the same variant, and on which allele and strand."""

from enum import StrEnum
from functools import lru_cache

import polars as pl

#: Allele frequencies in this open interval cannot resolve the strand of a palindromic variant.
AMBIGUOUS_FREQUENCY_RANGE = (0.42, 0.58)
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_INDEL_CODES = {"I", "D"}

#: An effect allele and the other allele.
_AllelePair = tuple[str, str]


class AlleleRelation(StrEnum):
    """Relation between the alleles of two records, in descending order of certainty."""

    SAME = "same strand"
    PALINDROME = "palindrome"
    OTHER_STRAND = "other strand"
    ONE_ALLELE = "one allele"
    ONE_ALLELE_OTHER_STRAND = "one allele, other strand"
    UNSTATED = "no alleles"
    SINGLE_ALLELE_PALINDROME = "one allele of a palindrome"
    DIFFERENT = "different"


RELATION_DTYPE = pl.Enum([relation.value for relation in AlleleRelation])


def compare_alleles(pairs: pl.DataFrame, suffix: str) -> pl.DataFrame:
    """Compare `effect_allele` and `other_allele` with the same columns ending in `suffix`.

    The result gains the columns `relation` and `sign`. An effect of the second effect allele times
    `sign` is the effect of the first. For a palindromic variant, `sign` assumes the same strand.
    """
    columns = ["effect_allele", "other_allele", f"effect_allele{suffix}", f"other_allele{suffix}"]
    combinations = pairs.select(columns).unique()
    comparisons = (_classify_alleles(*alleles) for alleles in combinations.iter_rows())
    relations = pl.DataFrame(
        [(relation.value, sign) for relation, sign in comparisons],
        schema={"relation": RELATION_DTYPE, "sign": pl.Int8},
        orient="row",
    )
    lookup = combinations.hstack(relations)
    return pairs.join(lookup, columns, nulls_equal=True, maintain_order="left")


def flip_effect_allele(sign: pl.Expr, suffix: str = "") -> list[pl.Expr]:
    """Return expressions that flip the alleles, `eaf`, `beta` and `z` where `sign` is negative."""
    flipped_values = {
        f"effect_allele{suffix}": pl.col(f"other_allele{suffix}"),
        f"other_allele{suffix}": pl.col(f"effect_allele{suffix}"),
        f"eaf{suffix}": complement_frequency(pl.col(f"eaf{suffix}")),
        f"beta{suffix}": -pl.col(f"beta{suffix}"),
        f"z{suffix}": -pl.col(f"z{suffix}"),
    }
    return [
        pl.when(sign < 0).then(flipped).otherwise(pl.col(name)).alias(name)
        for name, flipped in flipped_values.items()
    ]


def complement_frequency(frequency: pl.Expr) -> pl.Expr:
    """Return the other allele's frequency, rounded so that 0.9 gives 0.1 and not 0.0999..."""
    return (1 - frequency).round(14)


def classify_frequency(frequency: pl.Expr) -> pl.Expr:
    """Return -1 for a minor allele, 1 for a major allele, and 0 for an ambiguous frequency."""
    low, high = AMBIGUOUS_FREQUENCY_RANGE
    return pl.when(frequency <= low).then(-1).when(frequency >= high).then(1).otherwise(0)


@lru_cache(maxsize=2**16)
def _classify_alleles(
    effect: str | None, other: str | None, second_effect: str | None, second_other: str | None
) -> tuple[AlleleRelation, int]:
    """Return the relation between two records' alleles, and the sign of the second's effect."""
    if effect is None or second_effect is None:
        return AlleleRelation.UNSTATED, 0
    if other is None:
        if second_other is not None:
            return _classify_single_allele(effect, (second_effect, second_other))
        if effect == second_effect:
            return AlleleRelation.ONE_ALLELE, 1
        return AlleleRelation.DIFFERENT, 0
    if second_other is None:
        return _classify_single_allele(second_effect, (effect, other))

    first = (effect, other)
    second = (second_effect, second_other)
    if _INDEL_CODES in (set(first), set(second)):
        normalise = _encode_indel
    elif "-" in (*first, *second):
        normalise = _trim_common_prefix
    else:
        normalise = _trim_common_suffix
    first = normalise(first)
    second = normalise(second)

    if sign := _find_orientation(first, second):
        return AlleleRelation.PALINDROME if _is_palindromic(first) else AlleleRelation.SAME, sign
    opposite_strand = (_reverse_complement(second[0]), _reverse_complement(second[1]))
    if sign := _find_orientation(first, opposite_strand):
        return AlleleRelation.OTHER_STRAND, sign
    return AlleleRelation.DIFFERENT, 0


def _classify_single_allele(allele: str, pair: _AllelePair) -> tuple[AlleleRelation, int]:
    """Compare a record that has only an effect `allele` with one that has both alleles."""
    if allele in _INDEL_CODES:
        pair = _encode_indel(pair)
    if _is_palindromic(pair):
        if allele in pair:
            return AlleleRelation.SINGLE_ALLELE_PALINDROME, 0
        return AlleleRelation.DIFFERENT, 0
    for relation, candidate in (
        (AlleleRelation.ONE_ALLELE, allele),
        (AlleleRelation.ONE_ALLELE_OTHER_STRAND, _reverse_complement(allele)),
    ):
        if candidate in pair:
            return relation, 1 if candidate == pair[0] else -1
    return AlleleRelation.DIFFERENT, 0


def _find_orientation(first: _AllelePair, second: _AllelePair) -> int:
    """Return 1 for equal pairs, -1 for swapped pairs, and otherwise 0."""
    if first == second:
        return 1
    return -1 if first == second[::-1] else 0


def _reverse_complement(allele: str) -> str:
    return allele.translate(_COMPLEMENT)[::-1]


def _is_palindromic(pair: _AllelePair) -> bool:
    effect, other = pair
    return _reverse_complement(effect) == other


def _encode_indel(pair: _AllelePair) -> _AllelePair:
    """Code the longer allele of an indel as I, and the shorter as D."""
    effect, other = pair
    length_difference = len(effect.strip("-")) - len(other.strip("-"))
    if length_difference == 0:
        return pair
    return ("I", "D") if length_difference > 0 else ("D", "I")


def _trim_common_suffix(pair: _AllelePair) -> _AllelePair:
    """Remove the suffix that alleles gain at a multiallelic site: ATT/AT becomes AT/A."""
    effect, other = pair
    length = _count_common_prefix(effect[:0:-1], other[:0:-1])
    return effect[: len(effect) - length], other[: len(other) - length]


def _trim_common_prefix(pair: _AllelePair) -> _AllelePair:
    """Remove the anchor bases of an indel, as in dbSNP's former notation: AT/A becomes T/-."""
    effect, other = pair
    length = _count_common_prefix(effect, other)
    return effect[length:] or "-", other[length:] or "-"


def _count_common_prefix(first: str, second: str) -> int:
    for index, (first_base, second_base) in enumerate(zip(first, second, strict=False)):
        if first_base != second_base:
            return index
    return min(len(first), len(second))
