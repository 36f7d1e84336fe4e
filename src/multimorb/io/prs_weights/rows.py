"""Parsing of rows of weights into variants and coefficients, by the PGS Catalog's conventions."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.data.variants import VARIANT_SCHEMA
from multimorb.io.prs_weights.columns import (
    DOSAGE_COLUMNS,
    EFFECT_TYPE_COLUMNS,
    WeightMapping,
    format_scale_error,
)
from multimorb.io.sumstats.column_mapping import ColumnMapping
from multimorb.io.sumstats.detection import open_sumstats
from multimorb.io.sumstats.options import format_columns_keyword
from multimorb.io.sumstats.row_parser import (
    IDENTICAL_ALLELES,
    INVALID_ALLELE,
    MISSING_EFFECT_ALLELE,
    MISSING_SE,
    MULTIPLE_ALLELES,
    NON_POSITIVE_SE,
    read_field,
    select_first_reason,
)
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.table import Table
from multimorb.io.variant_lists import VARIANT_ID_COLUMNS
from multimorb.io.variant_parsing import (
    has_multiple_alleles,
    normalise_alleles,
    normalise_chromosomes,
    parse_alleles,
    parse_positions,
    parse_variant_ids,
)

_TRUE_TOKENS = ["true", "t", "yes", "y", "1", "1.0"]
_FALSE_TOKENS = ["false", "f", "no", "n", "0", "0.0", *MISSING_VALUES]
#: The exclusion reason for each flag that marks a weight for more than one variant.
_MULTI_VARIANT_REASONS = {
    "is_haplotype": "the weight is for a haplotype",
    "is_diplotype": "the weight is for a diplotype",
    "is_interaction": "the weight is for an interaction",
}
_RATIO_TYPE = r"(?i)^(?:or|hr|(?:odds|hazard)[ _]?ratios?)$"
_LINEAR_TYPE = r"(?i)beta|log|ln"
_EFFECT_TYPE_PATTERNS = {
    "dominant": r"(?i)^(?:is_)?dom(?:inant)?$",
    "recessive": r"(?i)^(?:is_)?rec(?:essive)?$",
    "additive": rf"(?i)^(?:add(?:itive)?$|{_LINEAR_TYPE})|{_RATIO_TYPE}",
}
#: With this many distinct positive values near 1, a column is more likely ratios than weights.
_MIN_DISTINCT_RATIOS = 5


@dataclass(frozen=True)
class WeightRows:
    """The parsed rows of a table of weights.

    Attributes
    ----------
    variants
        The columns of `VARIANT_SCHEMA`, the `effect_type`, and any `reason` to exclude the row.
    terms
        Arrays of shape (n_rows, n_scores) in the order of `Weights.terms`, with NaN where a score
        has no weight.
    warnings
        Warnings from parsing.
    """

    variants: pl.DataFrame
    terms: list[FloatArray]
    warnings: list[str]


def read_weight_rows(
    source: Any, table: Table, mapping: WeightMapping, preamble: str, labels: pl.Series | None
) -> WeightRows:
    """Parse `table`, which contains the rows of `source` that follow its `preamble`."""
    if mapping.is_gwas:
        variants, weights, warnings = _read_gwas_rows(source, table, mapping)
    else:
        variants = _read_variants(table, mapping.sumstats)
        weights, warnings = _read_weight_values(table, mapping, preamble, labels)
    effect_types = _read_effect_types(table)
    dosage_weights = np.full((len(table), len(DOSAGE_COLUMNS)), np.nan)
    for dosage, name in enumerate(DOSAGE_COLUMNS):
        column = table.find_column(name)
        if column is not None and weights.shape[1] == 1:
            dosage_weights[:, dosage] = table.parse_finite_numbers([column])[:, 0]
    dosage_weight_counts = pl.Series(np.isfinite(dosage_weights).sum(axis=1))
    effect_types = effect_types.set(dosage_weight_counts == 3, "dosage")
    terms = [weights]
    if (effect_types != "additive").any():
        terms = _compute_terms(weights, dosage_weights, effect_types)

    conditions = {
        MISSING_EFFECT_ALLELE: variants["effect_allele"].is_null(),
        IDENTICAL_ALLELES: variants["effect_allele"] == variants["other_allele"],
        "one of the three dosage weights is missing": dosage_weight_counts.is_in([1, 2]),
        "the effect type is not one of additive, dominant and recessive": effect_types.is_null(),
        "the weight is missing": pl.Series(np.isfinite(terms[0]).sum(axis=1) == 0),
    }
    if labels is not None:
        conditions["the name of the score is missing"] = labels.is_null()
    reason = pl.coalesce(
        select_first_reason(_find_multi_variant_rows(table, mapping.sumstats)),
        "reason",
        select_first_reason(conditions),
    )
    variants = variants.with_columns(reason=reason, effect_type=effect_types)
    return WeightRows(variants, terms, warnings)


def _find_multi_variant_rows(table: Table, mapping: ColumnMapping) -> dict[str, pl.Series]:
    """Return masks of the haplotype, diplotype and interaction rows, keyed by exclusion reason."""
    masks = {reason: _read_flag(table, name) for name, reason in _MULTI_VARIANT_REASONS.items()}
    # The PGS Catalog names an interaction as rs1_x_rs2.
    is_product = read_field(table, mapping, "rsid").str.contains("_x_", literal=True)
    masks[_MULTI_VARIANT_REASONS["is_interaction"]] |= is_product.fill_null(False)
    return masks


def _read_gwas_rows(
    source: Any, table: Table, mapping: WeightMapping
) -> tuple[pl.DataFrame, FloatArray, list[str]]:
    """Parse the rows as summary statistics of any number of traits.

    Returns the variants with their `reason`, the betas with shape (n_rows, 1), and warnings.
    """
    subset = mapping.options.subset if mapping.sumstats.selection.row_subset is None else None
    columns = {**mapping.options.columns, "trait": None, "gene": None}
    options = replace(mapping.options, columns=columns, subset=subset)
    sumstats = open_sumstats(source, options, p_only=False)
    rows, _ = replace(sumstats.row_parser, requirement="effect").parse_rows(table)
    # A weight needs no standard error.
    is_usable = pl.col("problem").is_in([MISSING_SE, NON_POSITIVE_SE]) & pl.col("beta").is_finite()
    reason = pl.when(~is_usable.fill_null(False)).then("problem")
    weights = rows["beta"].to_numpy()[:, None]
    return rows.select(*VARIANT_SCHEMA, reason=reason), weights, list(sumstats.description.warnings)


def _read_variants(table: Table, mapping: ColumnMapping) -> pl.DataFrame:
    """Return the columns of `VARIANT_SCHEMA`, and any `reason` that they or the format give."""
    rsid, aliases = _read_names(table, mapping)
    effect_text = read_field(table, mapping, "effect_allele")
    effect_alleles, is_invalid_effect = parse_alleles(effect_text)
    other_text = read_field(table, mapping, "other_allele")
    if "other_allele" not in mapping.locations and "ref" in mapping.locations:
        ref_text = read_field(table, mapping, "ref")
        is_reference = (normalise_alleles(ref_text) == effect_alleles).fill_null(False)
        other_text = read_field(table, mapping, "alt").zip_with(is_reference, ref_text)
    # The Catalog lists every other allele of a multi-allelic variant. The effect allele suffices.
    other_text = other_text.set(has_multiple_alleles(other_text), None)
    other_alleles, is_invalid_other = parse_alleles(other_text)

    conditions = {}
    for column, rule in mapping.rules:
        text = table.get_text(column)
        conditions[rule.reason] = (text != "") & ~text.str.contains(rule.pattern)
    conditions[MULTIPLE_ALLELES] = has_multiple_alleles(effect_text)
    conditions[INVALID_ALLELE] = is_invalid_effect | is_invalid_other
    chrom_text = read_field(table, mapping, "chrom")
    return pl.select(
        rsid=rsid,
        aliases=aliases,
        chrom=normalise_chromosomes(chrom_text, mapping.format.chromosomes),
        pos=parse_positions(read_field(table, mapping, "pos")),
        effect_allele=effect_alleles,
        other_allele=other_alleles,
        reason=select_first_reason(conditions),
    )


def _read_names(table: Table, mapping: ColumnMapping) -> tuple[pl.Series, pl.Series]:
    """Return `rsid` and `aliases`, from the first column of IDs that names each row's variant."""
    locations = mapping.locations
    id_columns: list[int | None]
    if "rsid" in mapping.user_fields:
        id_columns = [locations["rsid"].column] if "rsid" in locations else []
    else:
        id_columns = [
            table.find_column("hm_rsid"),
            *(locations[field].column for field in ("rsid", "variant_name") if field in locations),
            *map(table.find_column, VARIANT_ID_COLUMNS),
        ]
    rsid = pl.Series(dtype=pl.String).clear(len(table))
    aliases = rsid.clone()
    for column in dict.fromkeys(id_columns):
        if column is not None and rsid.has_nulls():
            column_names, column_aliases = parse_variant_ids(table.cells[str(column)])
            aliases = column_aliases.zip_with(rsid.is_null(), aliases)
            rsid = rsid.fill_null(column_names)
    return rsid, aliases


def _read_weight_values(
    table: Table, mapping: WeightMapping, preamble: str, labels: pl.Series | None
) -> tuple[FloatArray, list[str]]:
    """Return weights of shape (n_rows, n_columns), and warnings.

    A missing weight is replaced by the logarithm of the row's odds or hazard ratio, if it has one.
    """
    columns = [column for column in mapping.weight_columns.values() if column is not None]
    weights = table.parse_finite_numbers(columns) if columns else np.full((len(table), 1), np.nan)
    if not mapping.has_user_scale:
        weight_types = _read_weight_types(table, preamble)
        for index, column in enumerate(columns):
            if _has_ratios(weights[:, index], weight_types, labels):
                raise InputError(format_scale_error(table.names[column]))

    ratio_location = mapping.sumstats.locations.get("odds_ratio")
    ratio_column = ratio_location.column if ratio_location else None
    if ratio_column is None and not mapping.has_user_scale:
        ratio_column = table.find_column("or", "hr")
    is_missing = np.isnan(weights[:, 0])
    if ratio_column is None or weights.shape[1] > 1 or not is_missing.any():
        return weights, []
    log_ratios = _read_log_ratios(table.filter(is_missing), ratio_column)
    weights = weights.copy()
    weights[is_missing] = log_ratios
    ratio_count = int(np.isfinite(log_ratios).sum())
    if not ratio_count:
        return weights, []
    warning = (
        f"The weight of {format_count(ratio_count, 'variant')} is the logarithm of "
        f"{table.names[ratio_column]}."
    )
    return weights, [warning]


def _read_log_ratios(table: Table, column: int) -> FloatArray:
    """Return the logarithms of `column` with shape (n_rows, 1). Every ratio must be positive."""
    ratios = table.parse_finite_numbers([column])
    is_invalid = ratios[:, 0] <= 0
    if is_invalid.any():
        row = int(is_invalid.argmax())
        name = table.names[column]
        table.raise_error(
            f"{name} is {ratios[row, 0]:g}, but a ratio must be positive. If the column contains "
            f"logarithms, pass {format_columns_keyword({'beta': name})}.",
            row,
        )
    return np.log(ratios)


def _read_weight_types(table: Table, preamble: str) -> pl.Series:
    """Return each row's `weight_type`, from its column or from the PGS Catalog's header."""
    if (column := table.find_column("weight_type", "effect_type")) is not None:
        return table.get_text(column)
    match = re.search(r"#\s*weight_type\s*=([^\r\n\t,;]*)", preamble)
    return pl.repeat(match[1].strip() if match else "", len(table), eager=True)


def _has_ratios(weights: FloatArray, weight_types: pl.Series, labels: pl.Series | None) -> bool:
    """Return whether any score's weights are positive and near 1, as odds ratios are."""
    if labels is None and (weights <= 0).any() and weight_types.n_unique() == 1:
        return False
    rows = pl.DataFrame({"weight": weights, "type": weight_types}, nan_to_null=True)
    weight = pl.col("weight")
    summaries = (
        rows.with_columns(label=labels)
        .drop_nulls("weight")
        .group_by("label", "type")
        .agg(
            is_plausible=(weight.min() > 0) & (weight.median() > 0.7),
            is_typical=(weight.min() > 0.5) & weight.median().is_between(0.9, 1.4),
            distinct_count=weight.head(1000).n_unique(),
        )
    )
    is_declared = pl.col("type").str.contains(_RATIO_TYPE) & pl.col("is_plausible")
    is_inferred = (
        ~pl.col("type").str.contains(_LINEAR_TYPE)
        & pl.col("is_typical")
        & (pl.col("distinct_count") >= _MIN_DISTINCT_RATIOS)
    )
    return bool(summaries.select((is_declared | is_inferred).any()).item())


def _read_flag(table: Table, column_name: str) -> pl.Series:
    """Return a column of TRUE and FALSE as a mask. An absent column or an empty cell is FALSE."""
    column = table.find_column(column_name)
    if column is None:
        return pl.repeat(False, len(table), eager=True)
    text = table.get_text(column).str.to_lowercase()
    invalid_rows = (~text.is_in(_TRUE_TOKENS + _FALSE_TOKENS)).arg_true()
    if len(invalid_rows):
        row = invalid_rows[0]
        table.raise_error(
            f"{column_name} must be TRUE, FALSE or empty, not {text[row][:40]!r}.", row
        )
    return text.is_in(_TRUE_TOKENS)


def _read_effect_types(table: Table) -> pl.Series:
    """Return "additive", "dominant" or "recessive"; null for an unknown or contradictory type."""
    is_dominant = _read_flag(table, "is_dominant")
    is_recessive = _read_flag(table, "is_recessive")
    is_unknown = pl.repeat(False, len(table), eager=True)
    column = table.find_column(*EFFECT_TYPE_COLUMNS, "model")
    if column is not None:
        text = table.get_text(column)
        is_dominant |= text.str.contains(_EFFECT_TYPE_PATTERNS["dominant"])
        is_recessive |= text.str.contains(_EFFECT_TYPE_PATTERNS["recessive"])
        if column != table.find_column("model"):  # "model" may instead contain a score's name.
            is_missing = text.str.to_lowercase().is_in(MISSING_VALUES)
            is_unknown = ~(is_missing | text.str.contains("|".join(_EFFECT_TYPE_PATTERNS.values())))
    effect_types = pl.repeat("additive", len(table), eager=True)
    effect_types = effect_types.set(is_dominant, "dominant").set(is_recessive, "recessive")
    return effect_types.set(is_unknown | (is_dominant & is_recessive), None)


def _compute_terms(
    weights: FloatArray, dosage_weights: FloatArray, effect_types: pl.Series
) -> list[FloatArray]:
    """Return the slope, intercept and recessive coefficient of each row and score.

    They are chosen so that intercept + slope * x + recessive * max(x - 1, 0) is the row's weight
    for x = 0, 1 and 2 effect alleles. `weights` has shape (n_rows, n_scores), and `dosage_weights`
    has shape (n_rows, 3).
    """
    is_dominant = effect_types.eq_missing("dominant").to_numpy()[:, None]
    is_recessive = effect_types.eq_missing("recessive").to_numpy()[:, None]
    is_dosage = effect_types.eq_missing("dosage").to_numpy()[:, None]
    weight_0, weight_1, weight_2 = np.hsplit(dosage_weights, 3)
    zeros = 0 * weights  # NaN where the weight is missing.
    slopes = np.select([is_dosage, is_recessive], [weight_1 - weight_0, zeros], weights)
    intercepts = np.where(is_dosage, weight_0, zeros)
    recessive = np.select(
        [is_dosage, is_dominant, is_recessive],
        [weight_2 - 2 * weight_1 + weight_0, -weights, weights],
        zeros,
    )
    return [slopes, intercepts, recessive]
