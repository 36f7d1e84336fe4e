"""Matching of query variants to the rows of a target table, and alignment of their alleles.

Variants match by name or, if the two tables share a genome build, by position and alleles. In a
table of matches, the columns of the target row have the suffix `_y`.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from multimorb.base.formatting import format_count
from multimorb.data.alleles import (
    AMBIGUOUS_FREQUENCY_RANGE,
    RELATION_DTYPE,
    AlleleRelation,
    classify_frequency,
    compare_alleles,
    complement_frequency,
)
from multimorb.data.variants import GenomeBuild, list_variant_names

PalindromePolicy = Literal["frequency", "same-strand", "drop"]

#: This many matches by name, most of them at equal positions, establish a shared genome build.
_MIN_NAME_MATCHES = 3
#: Otherwise this fraction of the query variants must agree in position and alleles (about 0.1% do
#: by chance), and the alleles must agree in this fraction of the matches by position.
_MIN_POSITION_MATCH_FRACTION = 0.1
_MIN_ALLELE_CONCORDANCE = 0.7
#: An insertion and a deletion at one position look like swapped alleles, but differ in frequency.
_MAX_INDEL_FREQUENCY_DIFFERENCE = 0.2
#: Frequencies are unreliable if the minor allele is discordant in this number and fraction of the
#: unambiguous variants.
_UNRELIABLE_MIN_COUNT = 3
_UNRELIABLE_MIN_FRACTION = 0.25
#: From this number and fraction, one table is taken to report the other allele's frequency.
_MIRRORED_MIN_COUNT = 8
_MIRRORED_MIN_FRACTION = 0.85

_RELATION = pl.col("relation")
_SIGN = pl.col("sign")
#: The target's frequency of the query's effect allele.
_ALIGNED_TARGET_EAF = (
    pl.when(_SIGN < 0).then(complement_frequency(pl.col("eaf_y"))).otherwise("eaf_y")
)
#: 1 if the tables agree on the minor allele, -1 if they disagree, and 0 if either is ambiguous.
_FREQUENCY_CONCORDANCE = classify_frequency(pl.col("eaf")) * classify_frequency(_ALIGNED_TARGET_EAF)
_IS_SAME_POSITION = (pl.col("chrom") == pl.col("chrom_y")) & (pl.col("pos") == pl.col("pos_y"))
_FREQUENCY_DETAIL = pl.format(
    "frequencies {} and {}",
    pl.col("eaf").round(3).cast(pl.String).fill_null("missing"),
    _ALIGNED_TARGET_EAF.round(3).cast(pl.String).fill_null("missing"),
)
_NO_DETAIL = pl.lit(None, pl.String)


class TableInfo(NamedTuple):
    """The `name` of a table in messages, and its genome `build` if that is known."""

    name: str
    build: GenomeBuild | None

    def __str__(self) -> str:
        build = f"{self.build.name}: {self.build.evidence}" if self.build else "build not stated"
        return f"{self.name} ({build})"


@dataclass(frozen=True)
class VariantMatches:
    """The outcome of matching each query variant.

    Attributes
    ----------
    table
        The query variants in their original order, each with its best target row, and the columns
        `by_name`; `palindromic`; `relation` and `sign`, from the alleles and frequencies; and
        `present`, if the target has the variant unambiguously. A variant that cannot be aligned has
        a short `cause` and a detailed `reason`.
    warnings
        Messages about genome builds and frequencies.
    positions_agree
        Whether the tables agree on positions, or None if there is no evidence.
    has_mirrored_frequencies
        Whether nearly every frequency of one table is that of the other allele.
    """

    table: pl.DataFrame
    warnings: tuple[str, ...]
    positions_agree: bool | None
    has_mirrored_frequencies: bool


class _BuildCheck(NamedTuple):
    """Whether two tables agree on positions, or None if there is no evidence."""

    positions_agree: bool | None
    warning: str | None = None


class _FrequencyCheck(NamedTuple):
    """Whether allele frequencies can resolve ambiguous alleles."""

    is_reliable: bool
    is_mirrored: bool = False
    warning: str | None = None


class _ExclusionRule(NamedTuple):
    """A variant that satisfies `predicate` cannot be aligned, for a `cause` with a `detail`."""

    predicate: pl.Expr
    cause: pl.Expr
    detail: pl.Expr = _NO_DETAIL


def match_variants(
    query: pl.DataFrame,
    target: pl.DataFrame,
    table_info: tuple[TableInfo, TableInfo],
    palindromes: PalindromePolicy,
    n_reference_variants: int | None = None,
) -> VariantMatches:
    """Match each variant of `query` to a row of `target`, by name or by position and alleles.

    Parameters
    ----------
    query
        Has the columns of `VARIANT_SCHEMA`, and `eaf`.
    target
        Has the same columns, and `problem` and `z`.
    table_info
        Describes `query` and `target`, in that order.
    palindromes
        How to resolve the strand of A/T and C/G variants.
    n_reference_variants
        The number of leading rows of `query` that the checks of genome build and frequencies use.
        By default, all.
    """
    query_info, target_info = table_info
    n_reference_variants = n_reference_variants or len(query)
    is_reference = pl.col("row") < n_reference_variants

    pairs = _find_candidate_pairs(query, target)
    build_check = _check_builds(
        pairs.filter(is_reference), query_info, target_info, n_reference_variants
    )
    if not build_check.positions_agree:
        pairs = pairs.filter("by_name")
    best_pairs = _select_best_pairs(pairs)
    frequency_check = _check_frequencies(best_pairs.filter(is_reference), query_info, target_info)

    table = query.with_row_index("row").join(
        best_pairs.drop(query.columns), "row", "left", maintain_order="left"
    )
    table = _classify_matches(table, target_info.name, palindromes, build_check, frequency_check)
    return VariantMatches(
        table=table.drop("row"),
        warnings=tuple(filter(None, [build_check.warning, frequency_check.warning])),
        positions_agree=build_check.positions_agree,
        has_mirrored_frequencies=frequency_check.is_mirrored,
    )


def format_no_match_error(
    query: pl.DataFrame, matches: VariantMatches, table_info: tuple[TableInfo, TableInfo]
) -> str:
    """Return the message that explains why no variant of `query` could be aligned."""
    query_info, _ = table_info
    cause_counts = matches.table.head(len(query))["cause"].value_counts(sort=True).drop_nulls()
    summary = "; ".join(f"{count:,}: {cause}" for cause, count in cause_counts.iter_rows())
    rsids = query["rsid"].drop_nulls()
    identifiers = f"names such as {rsids[0]}" if len(rsids) else "positions"
    n_variants = format_count(len(query), "variant")
    sentences = [
        f"0 of the {n_variants} from {query_info.name} matched ({summary}).",
        *matches.warnings,
        f"They are identified by {identifiers}. Both files need rsIDs, or positions on the same "
        "genome build; an LD panel that has both (`ld`) can link the two.",
    ]
    return " ".join(sentences)


def _find_candidate_pairs(query: pl.DataFrame, target: pl.DataFrame) -> pl.DataFrame:
    """Pair each query variant with every target row that shares a name or its position."""
    name_pairs = list_variant_names(query).join(list_variant_names(target), "name", suffix="_y")
    query_positions = query.select("chrom", "pos").with_row_index("row")
    target_positions = target.select("chrom", "pos").with_row_index("row")
    position_pairs = query_positions.join(target_positions, ["chrom", "pos"], suffix="_y")
    pairs = pl.concat(
        [
            name_pairs.select("row", "row_y", by_name=True),
            position_pairs.select("row", "row_y", by_name=False),
        ]
    ).unique(["row", "row_y"], keep="first")
    target_rows = target[pairs["row_y"]].rename(lambda name: f"{name}_y")
    return compare_alleles(pairs.hstack(query[pairs["row"]]).hstack(target_rows), "_y")


def _check_builds(
    pairs: pl.DataFrame, query_info: TableInfo, target_info: TableInfo, n_variants: int
) -> _BuildCheck:
    """Decide from the candidate `pairs` of `n_variants` whether the tables share a genome build."""

    def count_variants(*predicates: pl.Expr) -> int:
        return pairs.filter(predicates)["row"].n_unique()

    builds = [build for build in (query_info.build, target_info.build) if build is not None]
    are_builds_known = len(builds) == 2
    are_builds_declared = are_builds_known and all(build.is_declared for build in builds)
    are_builds_different = len({build.name for build in builds}) == 2
    tables = f"{query_info} and {target_info}"

    by_name = pl.col("by_name")
    n_name_matches = count_variants(by_name, _IS_SAME_POSITION.is_not_null())
    n_confirmed = count_variants(by_name, _IS_SAME_POSITION)
    if (are_builds_different and are_builds_declared) or 2 * n_confirmed < n_name_matches:
        warning = f"{tables} are on different genome builds, so variants were matched by name only."
        return _BuildCheck(False, warning)
    if n_name_matches >= _MIN_NAME_MATCHES or are_builds_declared:
        return _BuildCheck(True)

    alleles_agree = _RELATION != AlleleRelation.DIFFERENT
    n_position_matches = count_variants(_IS_SAME_POSITION)
    n_concordant = count_variants(_IS_SAME_POSITION, alleles_agree)
    evidence = (
        f"{n_concordant:,} of {format_count(n_variants, 'variant')} agree in position and alleles"
    )
    min_concordant = max(
        _MIN_POSITION_MATCH_FRACTION * n_variants, _MIN_ALLELE_CONCORDANCE * n_position_matches
    )
    if n_concordant < min_concordant:
        if not are_builds_different and n_position_matches <= n_name_matches:
            return _BuildCheck(None)
        return _BuildCheck(
            False,
            f"{tables} may be on different genome builds: only {evidence}, so none was matched by "
            "position. If they share a build, specify it with `build`.",
        )
    n_position_only = count_variants(alleles_agree, ~by_name.any().over("row"))
    if n_position_only and (are_builds_different or not are_builds_known):
        return _BuildCheck(
            True,
            f"{tables} were matched by position. They are assumed to share a genome build, because "
            f"{evidence}.",
        )
    return _BuildCheck(True)


def _select_best_pairs(pairs: pl.DataFrame) -> pl.DataFrame:
    """Retain the best pair of each query variant.

    The new column `is_conflicting` marks a variant whose equally good target rows differ in z, and
    `is_other_indel` marks an apparent allele swap that is a different indel at the same position.
    """
    is_indel = pl.col("effect_allele_y").str.len_bytes() != pl.col("other_allele_y").str.len_bytes()
    frequency_difference = (pl.col("eaf") - _ALIGNED_TARGET_EAF).abs()
    is_other_indel = (
        is_indel
        & (frequency_difference > _MAX_INDEL_FREQUENCY_DIFFERENCE)
        & (_SIGN < 0)
        & ~pl.col("by_name")
    )
    # Each criterion is one decimal digit of the penalty, in descending order of importance.
    criteria = [
        _RELATION == AlleleRelation.DIFFERENT,
        pl.col("problem_y").is_not_null(),
        pl.col("is_other_indel"),
        ~pl.col("by_name"),
        _RELATION.to_physical(),
    ]
    penalty = pl.sum_horizontal(
        criterion.cast(pl.Int64) * 10**power for power, criterion in enumerate(reversed(criteria))
    )
    return (
        pairs.with_columns(is_other_indel=is_other_indel.fill_null(False))
        .with_columns(penalty=penalty, aligned_z=(_SIGN * pl.col("z_y")).round(6))
        .filter(pl.col("penalty") == pl.col("penalty").min().over("row"))
        .with_columns(is_conflicting=pl.col("aligned_z").n_unique().over("row") > 1)
        .sort("row", "effect_allele_y", "other_allele_y", "row_y")
        .unique("row", keep="first")
        .drop("penalty", "aligned_z", "row_y")
    )


def _check_frequencies(
    best_pairs: pl.DataFrame, query_info: TableInfo, target_info: TableInfo
) -> _FrequencyCheck:
    """Compare the minor alleles of the variants that can be aligned without frequencies."""
    unambiguous = best_pairs.filter(
        _RELATION.is_in([AlleleRelation.SAME, AlleleRelation.OTHER_STRAND]),
        ~pl.col("is_other_indel"),
        _FREQUENCY_CONCORDANCE != 0,
    )
    n_compared = len(unambiguous)
    n_discordant = len(unambiguous.filter(_FREQUENCY_CONCORDANCE < 0))
    if n_discordant < max(_UNRELIABLE_MIN_COUNT, _UNRELIABLE_MIN_FRACTION * n_compared):
        return _FrequencyCheck(is_reliable=True)
    return _FrequencyCheck(
        is_reliable=False,
        is_mirrored=n_discordant >= max(_MIRRORED_MIN_COUNT, _MIRRORED_MIN_FRACTION * n_compared),
        warning=(
            f"For {n_discordant:,} of {format_count(n_compared, 'variant')}, the minor allele in "
            f"{query_info.name} is the major allele in {target_info.name}. In one of them the "
            "frequency may not be the effect allele's, the effect allele may be the wrong column, "
            "or the ancestry may differ."
        ),
    )


def _classify_matches(
    table: pl.DataFrame,
    target_name: str,
    palindromes: PalindromePolicy,
    build_check: _BuildCheck,
    frequency_check: _FrequencyCheck,
) -> pl.DataFrame:
    """Add `present`, `cause`, `reason` and `palindromic`, and flip palindromes by frequency.

    The first rule that a variant satisfies gives its cause.
    """
    absence_rules = _build_absence_rules(target_name, build_check)
    rules = absence_rules + _build_ambiguity_rules(target_name, palindromes, frequency_check)
    is_palindromic = _RELATION == AlleleRelation.PALINDROME
    needs_strand_flip = is_palindromic & (_FREQUENCY_CONCORDANCE < 0) & (palindromes == "frequency")
    other_strand = pl.lit(AlleleRelation.OTHER_STRAND.value, RELATION_DTYPE)
    return table.with_columns(
        present=~pl.any_horizontal(rule.predicate.fill_null(False) for rule in absence_rules),
        cause=pl.coalesce(pl.when(rule.predicate).then(rule.cause) for rule in rules),
        reason=pl.coalesce(
            pl.when(rule.predicate).then(rule.cause + (" (" + rule.detail + ")").fill_null(""))
            for rule in rules
        ),
        palindromic=is_palindromic,
        sign=pl.when(needs_strand_flip).then(-_SIGN).otherwise(_SIGN),
        relation=pl.when(needs_strand_flip).then(other_strand).otherwise(_RELATION),
    ).drop("is_other_indel", "is_conflicting")


def _build_absence_rules(target_name: str, build_check: _BuildCheck) -> list[_ExclusionRule]:
    """Return the rules under which the target has no usable row for a variant."""
    search_detail = _NO_DETAIL
    if build_check.positions_agree is False:
        search_detail = pl.lit("searched by name only, because the genome builds differ")
    allele_detail = pl.format(
        "{}/{} against {}/{}",
        *(
            pl.col(name).fill_null("?")
            for name in ("effect_allele", "other_allele", "effect_allele_y", "other_allele_y")
        ),
    )
    return [
        _ExclusionRule(
            _RELATION.is_null(), pl.lit(f"the variant is absent from {target_name}"), search_detail
        ),
        _ExclusionRule(
            _RELATION == AlleleRelation.DIFFERENT,
            pl.lit(f"the alleles differ in {target_name}"),
            allele_detail,
        ),
        _ExclusionRule(
            pl.col("problem_y").is_not_null(), pl.lit(f"in {target_name}, ") + pl.col("problem_y")
        ),
        _ExclusionRule(
            pl.col("is_other_indel"),
            pl.lit(f"{target_name} has another indel at that position"),
            _FREQUENCY_DETAIL,
        ),
        _ExclusionRule(
            pl.col("is_conflicting"),
            pl.lit(f"the variant is repeated in {target_name}, in duplicate rows that disagree"),
        ),
    ]


def _build_ambiguity_rules(
    target_name: str, palindromes: PalindromePolicy, frequency_check: _FrequencyCheck
) -> list[_ExclusionRule]:
    """Return the rules under which the alleles of a variant in the target cannot be aligned."""
    is_palindromic = _RELATION == AlleleRelation.PALINDROME
    has_one_allele = _RELATION == AlleleRelation.ONE_ALLELE
    ambiguous_strand = pl.lit(
        f"the strand of this palindromic variant is ambiguous in {target_name}"
    )
    unconfirmed_allele = pl.lit(
        f"only one allele is reported, and frequencies do not confirm it in {target_name}"
    )
    rules = [
        _ExclusionRule(
            _RELATION == AlleleRelation.SINGLE_ALLELE_PALINDROME,
            ambiguous_strand,
            pl.lit("only one allele is reported"),
        )
    ]
    if palindromes == "same-strand":
        return rules
    if palindromes == "drop":
        cause = pl.lit("the variant is palindromic, and palindromic variants are excluded")
        rules.append(_ExclusionRule(is_palindromic, cause))
    if not frequency_check.is_reliable:
        detail = pl.lit("the two files' frequencies disagree at other variants")
        rules.append(_ExclusionRule(is_palindromic, ambiguous_strand, detail))
        rules.append(_ExclusionRule(has_one_allele, unconfirmed_allele, detail))
    low, high = AMBIGUOUS_FREQUENCY_RANGE
    return [
        *rules,
        _ExclusionRule(
            is_palindromic & (_FREQUENCY_CONCORDANCE == 0),
            ambiguous_strand,
            _FREQUENCY_DETAIL + f"; both must be known, and outside {low} to {high}",
        ),
        _ExclusionRule(
            has_one_allele & (_FREQUENCY_CONCORDANCE != 1), unconfirmed_allele, _FREQUENCY_DETAIL
        ),
        _ExclusionRule(
            _RELATION == AlleleRelation.ONE_ALLELE_OTHER_STRAND,
            pl.lit(f"only one allele is reported, and it differs in {target_name}"),
        ),
    ]
