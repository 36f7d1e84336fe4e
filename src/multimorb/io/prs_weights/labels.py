"""Score labels in a long table of weights, which has one row for each score and variant."""

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.io.prs_weights.columns import (
    EFFECT_TYPE_COLUMNS,
    METADATA_COLUMN,
    SCORE_ID_COLUMNS,
    WeightMapping,
)
from multimorb.io.sumstats.column_aliases import is_field_name
from multimorb.io.sumstats.options import format_columns_keyword
from multimorb.io.sumstats.traits import find_trait_columns
from multimorb.io.table.numbers import MISSING_VALUES, parse_floats
from multimorb.io.table.table import Table


def read_score_labels(table: Table, mapping: WeightMapping) -> tuple[pl.Series | None, list[str]]:
    """Return the name of each row's score (None for a single score), and any warnings."""
    labels = None
    column_names = []
    inferred_fields = set()
    for column, inferred_field in _find_label_columns(table, mapping).items():
        text = table.get_text(column)
        text = text.set(text.str.to_lowercase().is_in(MISSING_VALUES), None)
        if text.drop_nulls().n_unique() < 2:
            continue
        combined_labels = text if labels is None else (labels + "_" + text).fill_null(labels)
        if labels is None or combined_labels.n_unique() > labels.n_unique():
            labels = combined_labels
            column_names.append(table.names[column])
            if inferred_field is not None:
                inferred_fields.add(inferred_field)
    if labels is None or not inferred_fields:
        return labels, []
    score_count = format_count(labels.drop_nulls().n_unique(), "score")
    keyword = format_columns_keyword(dict.fromkeys(sorted(inferred_fields)))
    warning = (
        f"The rows are split into {score_count} by {format_list(column_names)}. If they are one "
        f"score, pass {keyword}."
    )
    return labels, [warning]


def select_score(table: Table, labels: pl.Series | None, score_name: str) -> Table:
    """Return the rows of `table` whose label matches `score_name`."""
    if labels is None:
        raise InputError(
            f"The rows are one score, so `subset` cannot select {score_name!r}.", parameter="subset"
        )
    score_names = labels.drop_nulls().unique(maintain_order=True).to_list()
    label = score_names[find_by_name(score_name, score_names, "score")]
    return table.filter(labels.eq_missing(label).to_numpy())


def _find_label_columns(table: Table, mapping: WeightMapping) -> dict[int, str | None]:
    """Return the columns that may label scores.

    Each has the field ("trait" or "gene") as which it was inferred, or None if it is a score ID or
    the user specified it.
    """
    user_fields = mapping.sumstats.user_fields
    label_columns: dict[int, str | None] = {}
    if "trait" not in user_fields:
        id_columns = [table.find_column(name) for name in SCORE_ID_COLUMNS]
        score_column = table.find_column("score")
        if score_column is not None and not parse_floats(table.cells[str(score_column)]).count():
            id_columns.append(score_column)
        label_columns = {column: None for column in id_columns if column is not None}

    # Within one score, a variant may have a row for each effect type.
    type_names = (*EFFECT_TYPE_COLUMNS, "is_dominant", "is_recessive")
    excluded_columns = {*map(table.find_column, type_names), *mapping.weight_columns.values()}
    has_candidates = mapping.sumstats.locations.keys() & {"trait", "gene"} or any(
        not (is_field_name(name) or METADATA_COLUMN.fullmatch(normalise_name(name)))
        for column, name in enumerate(table.names)
        if column not in excluded_columns and column not in label_columns
    )
    if not has_candidates:  # Skips the search for repeated variants, which is slow.
        return label_columns
    trait_columns = find_trait_columns(table, mapping.sumstats, mapping.options)
    for field, columns in (("trait", trait_columns.traits), ("gene", trait_columns.genes)):
        for column in columns:
            if column not in excluded_columns:
                label_columns.setdefault(column, None if field in user_fields else field)
    return label_columns
