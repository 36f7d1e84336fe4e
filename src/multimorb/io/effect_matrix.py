"""Readers for variant-by-trait matrices of z statistics, or of effects and standard errors."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile, collect_sources
from multimorb.data.effects import MAX_MAGNITUDE, MIN_MAGNITUDE, PLACEHOLDER_EXPOSURE, Effects
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.reader import open_table
from multimorb.io.traits import TraitTable
from multimorb.io.variant_parsing import SNP_COLUMNS, read_variant_rows

#: Columns that annotate the variants. They are traits only if the table of traits lists them.
_ANNOTATION_COLUMNS = {
    *SNP_COLUMNS,
    *("", "chr", "chrom", "chromosome", "pos", "position", "bp", "gene"),
    *("eaf", "a1", "a2", "effect_allele", "other_allele", "ref", "alt"),
}
#: A cell of a data row, as opposed to the header: a number or a variant name.
_DATA_CELL_PATTERN = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|rs\d+|\w+:\d+.*", re.IGNORECASE)
_EMPTY_REASON = "its effects are missing"
_DUPLICATE_REASON = "it is repeated, and the later version was kept"
_PLACEHOLDER_SE = 1e-6


@dataclass(frozen=True)
class _StatisticMatrix:
    """One statistic of J variants on T traits.

    Attributes
    ----------
    snps, row_locations : (J,)
        Name and location in `source` of each variant.
    traits : (T,)
        Column names, which may contain duplicates.
    values : (J, T)
        The statistic, or NaN.
    unlisted_traits
        Columns that were skipped because the table of traits does not list them.
    source
        The input file, or None for a data frame.
    """

    snps: tuple[str, ...]
    row_locations: list[str]
    traits: list[str]
    values: FloatArray
    unlisted_traits: list[str]
    source: SourceFile | None


class _TraitVersion(NamedTuple):
    """Indices of one version of a trait: its matrix column and its row in the table of traits."""

    column: int
    metadata_row: int


def read_matrix(traits: Any, *, z: Any = None, beta: Any = None, se: Any = None) -> Effects:
    """Read variant-by-trait matrices, the input format of the PWC-MR authors' code.

    Pass either `z`, or both `beta` and `se`. Columns with the same name are successive versions of
    a trait, and the last one that is not empty is used.

    Parameters
    ----------
    traits
        Path or data frame with one row per trait: `trait` (or `phenotype`); the sample size as
        `n_eff`, as `cases` and `controls`, or as `n`; and optionally `description`.
    z
        Path or data frame of z statistics, with variant names in the first column. Each row refers
        to one allele. The effects are z/√n, with standard errors 1/√n.
    beta
        Path or data frame of effect estimates, in the layout of `z`.
    se
        Path or data frame of standard errors, matched to `beta` by variant and trait name.

    Returns
    -------
    Effects
        The effects. `dropped_traits` lists the columns that were excluded.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> traits = pl.DataFrame({"trait": ["bmi", "t2d"], "n": [10_000, 40_000]})
    >>> z = pl.DataFrame({"snp": ["rs1", "rs2"], "bmi": [8.0, 6.0], "t2d": [2.0, -1.0]})
    >>> mm.read_matrix(traits, z=z).beta.tolist()
    [[0.08, 0.01], [0.06, -0.005]]
    """
    if (beta is None) != (se is None) or (z is None) == (beta is None):
        raise InputError("Pass either a matrix of z statistics (`z`), or both of `beta` and `se`.")
    trait_table = TraitTable.from_source(traits)
    matrix = _read_statistic_matrix(beta if z is None else z, trait_table)
    se_matrix = _read_statistic_matrix(se, trait_table) if z is None else None
    versions, dropped_traits = _select_latest_versions(matrix, trait_table)

    columns = [version.column for version in versions]
    metadata_rows = [version.metadata_row for version in versions]
    names = tuple(matrix.traits[column] for column in columns)
    n = trait_table.n[metadata_rows]
    values = matrix.values[:, columns]
    if se_matrix is None:
        estimates = values / np.sqrt(n)
        standard_errors = np.broadcast_to(n**-0.5, values.shape)
    else:
        estimates = values
        standard_errors = _align_standard_errors(se_matrix, matrix, columns)
    missing = np.broadcast_to(np.nan, values.shape)
    descriptions = [trait_table.descriptions[row] for row in metadata_rows]
    return Effects(
        matrix.snps,
        names,
        beta=estimates,
        se=standard_errors,
        n=np.broadcast_to(n, values.shape),
        cases=missing,
        controls=missing,
        source=matrix.source,
        row_locations=matrix.row_locations,
        descriptions=dict(zip(names, descriptions, strict=True)),
        dropped_traits=tuple(dropped_traits),
        more_sources=collect_sources(se_matrix, trait_table),
    )


def read_z(source: Any, *, exposure: str | None = None) -> Effects:
    """Read a variant-by-trait matrix of z statistics without sample sizes, for NAvMix.

    Parameters
    ----------
    source
        Path or data frame with the column `snp` and one column per trait.
    exposure
        Name of the exposure's column. If None, each row must refer to the exposure-increasing
        allele, and a placeholder exposure with an effect of 1 is added as the first trait. A
        cluster's effect is then its mean z statistic.

    Returns
    -------
    Effects
        The z statistics as effects with a standard error of 1.

    Examples
    --------
    >>> import multimorb as mm
    >>> import polars as pl
    >>> z = pl.DataFrame({"snp": ["rs1", "rs2"], "sbp": [4.0, 1.0], "ldl": [0.5, -3.0]})
    >>> mm.read_z(z)
    Effects of 2 variants on the exposure, sbp and ldl
    """
    matrix = _read_statistic_matrix(source, None)
    is_empty = np.isnan(matrix.values).mean(axis=0) == 1
    last_column = {name: i for i, name in enumerate(matrix.traits) if not is_empty[i]}
    columns = sorted(last_column.values())
    dropped_traits = tuple(
        (name, _EMPTY_REASON if is_empty[i] else _DUPLICATE_REASON)
        for i, name in enumerate(matrix.traits)
        if i not in columns
    )
    beta = matrix.values[:, columns]
    se = [1.0] * len(columns)
    traits = [matrix.traits[column] for column in columns]
    if exposure is None:
        beta = np.insert(beta, 0, 1, axis=1)
        se.insert(0, _PLACEHOLDER_SE)
        traits.insert(0, PLACEHOLDER_EXPOSURE)
    missing = np.broadcast_to(np.nan, beta.shape)
    return Effects(
        matrix.snps,
        tuple(traits),
        beta=beta,
        se=np.broadcast_to(se, beta.shape),
        n=missing,
        cases=missing,
        controls=missing,
        source=matrix.source,
        row_locations=matrix.row_locations,
        dropped_traits=dropped_traits,
    )


def _read_statistic_matrix(source: Any, trait_table: TraitTable | None) -> _StatisticMatrix:
    """Read the columns that `trait_table` lists or, without one, all but the annotation columns."""

    def is_trait(name: str) -> bool:
        if trait_table:
            return bool(name.strip() and trait_table.find_rows(name))
        return normalise_name(name) not in _ANNOTATION_COLUMNS

    reader = open_table(source, is_trait if trait_table else _is_header_cell, buffered=True)
    head = reader.head
    names = list(head.names)
    trait_columns = [i for i, name in enumerate(names) if is_trait(name)]
    has_snp_column = head.find_column(*SNP_COLUMNS) is not None
    has_row_names = names[:1] == [""]
    if trait_table and not trait_columns:
        head.raise_error(
            f"No column matches a trait of {_get_source_name(trait_table.source)} (such as "
            f"{format_list(trait_table.rows_by_name, max_items=3)}). Variants go in rows, and "
            f"traits in columns. {head.format_header()}"
        )
    if not trait_table and not (trait_columns and (has_snp_column or has_row_names)):
        head.raise_error(
            f"A matrix needs the column snp, and one column per trait. {head.format_header()}"
        )
    unlisted_traits = [
        name
        for name in names[1:]
        if normalise_name(name) not in _ANNOTATION_COLUMNS and not is_trait(name)
    ]
    if trait_columns[0] > 0 and not has_snp_column:
        names[0] = "snp"
    chunks = (chunk.table.with_names(names) for chunk in reader.iter_chunks())
    snps, row_locations, arrays = read_variant_rows(
        chunks, lambda chunk: {"values": chunk.parse_numbers(trait_columns)}
    )
    traits = [names[column] for column in trait_columns]
    return _StatisticMatrix(
        snps, row_locations, traits, arrays["values"], unlisted_traits, head.source
    )


def _select_latest_versions(
    matrix: _StatisticMatrix, trait_table: TraitTable
) -> tuple[list[_TraitVersion], list[tuple[str, str]]]:
    """Return each trait's last usable version in column order, and the excluded (trait, reason).

    The i-th column with a trait's name corresponds to its i-th row in `trait_table`, or else to
    its last row.
    """
    latest: dict[str, _TraitVersion] = {}
    excluded = [(name, "the table of traits does not list it") for name in matrix.unlisted_traits]
    version_counts = Counter[str]()
    is_empty = np.isnan(matrix.values).mean(axis=0) == 1
    for column, name in enumerate(matrix.traits):
        key = normalise_name(name)
        version_counts[key] += 1
        metadata_rows = trait_table.find_rows(name)
        metadata_row = metadata_rows[min(version_counts[key], len(metadata_rows)) - 1]
        if is_empty[column]:
            excluded.append((name, _EMPTY_REASON))
        elif np.isnan(trait_table.n[metadata_row]):
            excluded.append((name, "its sample size is not known"))
        else:
            if key in latest:
                excluded.append((name, _DUPLICATE_REASON))
            latest[key] = _TraitVersion(column, metadata_row)
    if not latest:
        raise InputError(
            "No trait has both values in the matrix and a sample size in "
            f"{_get_source_name(trait_table.source)}, which needs the column n (or n_eff, or "
            "cases and controls)."
        )
    return sorted(latest.values()), excluded


def _align_standard_errors(
    se_matrix: _StatisticMatrix, beta_matrix: _StatisticMatrix, columns: list[int]
) -> FloatArray:
    """Return the validated standard errors for `columns` of `beta_matrix`, in its row order."""
    source_name = _get_source_name(se_matrix.source)
    context = f"{source_name} and {_get_source_name(beta_matrix.source)}"
    row_order = _match_names(se_matrix.snps, beta_matrix.snps, "variant", context)
    column_order = _match_names(se_matrix.traits, beta_matrix.traits, "trait", context)
    se = se_matrix.values[np.ix_(row_order, column_order)][:, columns]
    is_invalid = (se < MIN_MAGNITUDE) | (se > MAX_MAGNITUDE)
    if is_invalid.any():
        row, t = np.argwhere(is_invalid)[0]
        raise InputError(
            f"{source_name}: {beta_matrix.traits[columns[t]]} is {se[row, t]:g} for "
            f"{beta_matrix.snps[row]}, but a standard error must be positive and finite. Correct "
            "it, or leave it empty.",
            parameter="se",
        )
    return se


def _match_names(
    names: Sequence[str], target_names: Sequence[str], noun: str, context: str
) -> IntArray:
    """Return the permutation that puts `names` in the order of `target_names`.

    Duplicates are paired in order of appearance. `noun` and `context` go into the error message.
    """
    keys = np.array([normalise_name(name) for name in names])
    target_keys = np.array([normalise_name(name) for name in target_names])
    counts = Counter(keys)
    target_counts = Counter(target_keys)
    if unmatched := list((counts - target_counts) + (target_counts - counts)):
        raise InputError(
            f"{context} must have the same variants and traits, but only one has the {noun} "
            f"{format_list(unmatched, max_items=3)}."
        )
    target_ranks = np.argsort(np.argsort(target_keys, kind="stable"))
    return np.argsort(keys, kind="stable")[target_ranks]


def _is_header_cell(cell: str) -> bool:
    cell = cell.strip()
    return cell.lower() not in MISSING_VALUES and not _DATA_CELL_PATTERN.fullmatch(cell)


def _get_source_name(source: SourceFile | None) -> str:
    return source.name if source else "the data frame"
