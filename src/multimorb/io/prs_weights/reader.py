"""The reader of polygenic score weights."""

import re
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.name_matching import normalise_name
from multimorb.data.prs_weights import NonAdditiveTerms, Weights
from multimorb.data.variants import VARIANT_SCHEMA
from multimorb.io import files
from multimorb.io.prs_weights.columns import is_weights_header_name, map_weight_columns
from multimorb.io.prs_weights.labels import read_score_labels, select_score
from multimorb.io.prs_weights.rows import WeightRows, read_weight_rows
from multimorb.io.sumstats.options import ReadOptions
from multimorb.io.sumstats.reader import derive_trait_name
from multimorb.io.table.compression import iter_blocks
from multimorb.io.table.reader import MAX_VARIANTS, DelimitedReader, open_table
from multimorb.io.table.table import Table

#: The columns of a file without a header, by their number: PLINK's --score, and PRS-CS output.
_HEADERLESS_COLUMNS = {3: ["SNP", "A1", "WEIGHT"], 6: ["CHR", "SNP", "BP", "A1", "A2", "WEIGHT"]}
#: The maximum size of the dense variants-by-scores arrays that a long table is pivoted to.
_MAX_WEIGHTS = 10**9
_BLOCK_BYTES = 2**23


def read_weights(
    source: Any,
    *,
    effect_allele: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    subset: str | None = None,
) -> Weights:
    """Read the weights of one or more polygenic scores.

    The weights are taken from the first of: columns `weight_<name>`, as `genetics.prs` writes
    them; one column such as `effect_weight`, `beta` or `OR` (whose logarithm is used); and all
    other numeric columns. The PGS Catalog's dominant, recessive and dosage-specific weights are
    supported. A column such as `accession` or `trait` splits the rows into separate scores.

    Parameters
    ----------
    source
        Path of a file, or a Polars or pandas data frame, with a variant and its effect allele in
        each row. The output of PRS-CS, and PLINK's three columns, need no header.
    effect_allele
        Name of the effect allele's column. It is required if the format does not determine it.
    columns
        The column of each field that is not detected correctly, as in `read_sumstats`. The field
        of a weight is "beta" or "odds_ratio", and that of a score's name is "trait".
    subset
        Name of the only score, or the only set of columns, to read.

    Returns
    -------
    Weights
        The variants and their weights, for `genetics.score`.

    Examples
    --------
    >>> import polars as pl
    >>> import multimorb as mm
    >>> table = pl.DataFrame(
    ...     {"rsid": ["rs1", "rs2"], "effect_allele": ["A", "T"], "weight_bmi": [0.1, -0.2]}
    ... )
    >>> mm.read_weights(table).values.to_dict(as_series=False)
    {'bmi': [0.1, -0.2]}
    """
    options = ReadOptions(effect_allele=effect_allele, columns=columns or {}, subset=subset)
    user_names = set(map(normalise_name, options.user_column_names))
    path = files.get_path(source)
    with files.with_file_context(path.name) if path else nullcontext():
        reader = open_table(
            source,
            lambda name: is_weights_header_name(name) or normalise_name(name) in user_names,
            default_names=lambda width: _HEADERLESS_COLUMNS.get(width, ["-"] * width),
        )
        mapping = map_weight_columns(reader.head, path.name if path else "", options)
        table = reader.read(MAX_VARIANTS)
        if isinstance(reader, DelimitedReader):
            _check_single_catalog_file(reader.path, reader.preamble, table)
        labels, label_warnings = read_score_labels(table, mapping)
        selected_score = mapping.sumstats.selection.row_subset
        if selected_score is not None:
            table = select_score(table, labels, selected_score)
            labels = None
            label_warnings = []
        rows = read_weight_rows(path or source, table, mapping, reader.preamble, labels)
        score_names = list(mapping.weight_columns)
        if labels is not None:
            rows, score_names = _pivot_scores(rows, labels, score_names)
        elif score_names == [""]:
            score_names = [selected_score or (derive_trait_name(path) if path else "score")]
        exclusion_warnings = _describe_exclusions(rows.variants["reason"])

    source_name, sources = table.get_provenance("the weights")
    values, *extra_terms = (
        pl.DataFrame(dict(zip(score_names, term.T, strict=True)), nan_to_null=True)
        for term in rows.terms
    )
    non_additive = None
    if extra_terms:
        non_additive = NonAdditiveTerms(rows.variants["effect_type"], *extra_terms)
    warnings = (*mapping.warnings, *label_warnings, *rows.warnings, *exclusion_warnings)
    return Weights(
        variants=rows.variants.select(*VARIANT_SCHEMA),
        values=values,
        source_name=source_name,
        sources=sources,
        non_additive=non_additive,
        exclusion_reasons=rows.variants["reason"],
        warnings=tuple(f"{source_name}: {warning}" for warning in warnings),
    )


def _check_single_catalog_file(path: Path, preamble: str, table: Table) -> None:
    """Raise `InputError` for concatenated PGS Catalog files, whose rows do not name their score."""
    # A second header shows as a gap in the line numbers, since comment lines are skipped.
    if "#pgs_id=" not in preamble or not (np.diff(table.line_numbers) > 1).any():
        return
    with files.open_file(path) as stream, closing(iter_blocks(stream, _BLOCK_BYTES)) as blocks:
        score_ids = {match for block in blocks for match in re.findall(rb"#pgs_id=(\w+)", block)}
    if len(score_ids) > 1:
        names = format_list(sorted(score_id.decode() for score_id in score_ids))
        raise InputError(
            f"The scoring files of {names} are concatenated. Score each file separately, or make "
            "one table with a column accession."
        )


def _describe_exclusions(reasons: pl.Series) -> list[str]:
    """Return a warning that counts the excluded rows, or raise `InputError` if no row remains."""
    exclusions = ExclusionLog()
    exclusions.add_reasons(reasons)
    if exclusions.n_excluded == len(reasons):
        raise InputError(f"No row can be scored ({exclusions.format_summary()}).")
    if not exclusions.n_excluded:
        return []
    variant_count = format_count(exclusions.n_excluded, "variant")
    return [f"The weights of {variant_count} cannot be scored ({exclusions.format_summary()})."]


def _pivot_scores(
    rows: WeightRows, labels: pl.Series, column_names: list[str]
) -> tuple[WeightRows, list[str]]:
    """Pivot long `rows` to one column for each label and weight column, and name the scores.

    Rows of different scores for the same variant are merged.
    """
    keys = rows.variants.columns
    distinct_labels = labels.drop_nulls().unique(maintain_order=True)
    label_indices = labels.cast(pl.Enum(distinct_labels)).to_physical().fill_null(0)
    variants = rows.variants.with_columns(label=label_indices).with_row_index("row")
    # A variant that one score repeats stays repeated, so that the duplicates can be counted.
    variants = variants.with_columns(occurrence=pl.int_range(pl.len()).over(*keys, "label"))
    first_rows = variants.select(pl.col("row").min().over(*keys, "occurrence")).to_series()
    retained_rows, variant_indices = np.unique(first_rows.to_numpy(), return_inverse=True)

    n_variants = len(retained_rows)
    n_labels = len(distinct_labels)
    if n_variants * n_labels * len(column_names) * len(rows.terms) > _MAX_WEIGHTS:
        raise InputError(
            f"There are {format_count(n_labels, 'score')} of "
            f"{format_count(n_variants, 'variant')}, which exceeds the maximum of "
            f"{_MAX_WEIGHTS:,} weights. Split the file by score, or select one with `subset`."
        )
    terms = []
    for term in rows.terms:
        wide_term = np.full((n_variants, n_labels, len(column_names)), np.nan)
        wide_term[variant_indices, label_indices.to_numpy()] = term
        terms.append(wide_term.reshape(n_variants, -1))
    score_names = [
        f"{label}_{name}" if len(column_names) > 1 else label
        for label in distinct_labels
        for name in column_names
    ]
    return replace(rows, variants=rows.variants[retained_rows], terms=terms), score_names
