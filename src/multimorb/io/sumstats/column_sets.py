"""Selection of one set of result columns, such as beta_EUR, se_EUR and p_EUR, among several.

A selection applies to every statistic: no value is taken from another set.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import find_by_name, normalise_name
from multimorb.io.sumstats.column_aliases import (
    ALLELE_PATTERNS,
    COMBINED_PATTERNS,
    FIELD_PATTERNS,
    SET_LABEL,
    is_field_name,
    to_column_key,
)
from multimorb.io.sumstats.formats import SumstatsFormat, VcfField
from multimorb.io.sumstats.header import SumstatsHeader
from multimorb.io.sumstats.options import ReadOptions, format_keyword
from multimorb.io.sumstats.statistics import EFFECT_FIELDS, SAMPLE_FIELDS, TEST_FIELDS

_SIGNED_FIELDS = (*EFFECT_FIELDS, "z")
_TEST_PATTERNS = " ".join(
    [FIELD_PATTERNS[field] for field in TEST_FIELDS]
    + [pattern for pattern, fields in COMBINED_PATTERNS.items() if "effect_allele" not in fields]
)
_SAMPLE_PATTERNS = " ".join(
    [*(FIELD_PATTERNS[field] for field in SAMPLE_FIELDS), *ALLELE_PATTERNS.values()]
)


class SetSelection(NamedTuple):
    """The result of selecting a set of columns.

    Attributes
    ----------
    sample_column
        Index of the selected sample's column, in a VCF.
    row_subset
        The part of the `subset` option that names no set, and therefore selects rows.
    replaces_overall
        Whether the set replaces the table's unlabelled results, such as a meta-analysis.
    warnings
        Warnings about unlabelled columns that are applied to the set.
    labels
        The labels of all sets in the table.
    subset_label
        The label that the `subset` option names, if any.
    """

    sample_column: int = 0
    row_subset: str | None = None
    replaces_overall: bool = False
    warnings: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    subset_label: str | None = None


def select_column_set(
    header: SumstatsHeader,
    file_format: SumstatsFormat,
    options: ReadOptions,
    user_columns: Mapping[str, int],
) -> SetSelection:
    """Select the set that `subset` or `user_columns` names, and rewrite `header.keys` for it."""
    subset = options.subset or options.shared_options.subset
    if any(isinstance(source, VcfField) for source in file_format.columns.values()):
        first_sample = header.keys.index("format") + 1
        sample_names = header.head.names[first_sample:]
        return SetSelection(first_sample + _select_label_index(sample_names, subset, options))

    labels = _find_labels(header.head.names)
    if not labels:
        return SetSelection(row_subset=subset)
    subset_label, row_subset = _split_subset(subset, labels)
    user_label = _resolve_user_label(header, labels, subset_label, user_columns)
    label = user_label or file_format.default_subset
    overall_column = _find_overall_effect(header, file_format)
    if label is None and overall_column is None and not user_columns.keys() & _SIGNED_FIELDS:
        label = labels[_select_label_index(labels, subset if len(labels) > 1 else None, options)]
    selection = SetSelection(row_subset=row_subset, labels=tuple(labels), subset_label=subset_label)
    if label is None:
        return selection
    if overall_column is not None and _find_label(header, overall_column, labels) == label:
        return selection
    has_overall = overall_column is not None
    warnings = _apply_label(header, label, labels, has_overall=has_overall)
    return selection._replace(replaces_overall=has_overall, warnings=warnings)


def _find_labels(names: Sequence[str]) -> list[str]:
    """Return the distinct set labels in the column `names`, such as EUR for beta_EUR."""
    matches = (SET_LABEL.fullmatch(name) for name in names if not is_field_name(name))
    labels = (match["suffix"] or match["prefix"] for match in matches if match)
    return list({normalise_name(label): label for label in labels}.values())


def _strip_label(name: str, label: str) -> str | None:
    """Return the normalised `name` without `label` at either end, or None if it has neither."""
    name = normalise_name(name)
    label = normalise_name(label)
    stem = name.removesuffix(f"_{label}").removeprefix(f"{label}_")
    return None if stem == name else stem


def _find_label(header: SumstatsHeader, column: int, labels: Sequence[str]) -> str | None:
    """Return the longest label in a column's name: beta_EUR_men is not in the set "men"."""
    name = header.head.names[column]
    return max((label for label in labels if _strip_label(name, label)), key=len, default=None)


def _split_subset(subset: str | None, labels: Sequence[str]) -> tuple[str | None, str | None]:
    """Split a comma-separated `subset` into the label of a set and the remaining values."""
    if subset is None:
        return None, None
    label_by_name = {normalise_name(label): label for label in labels}
    values = [subset] if normalise_name(subset) in label_by_name else subset.split(",")
    for index, value in enumerate(values):
        if label := label_by_name.get(normalise_name(value)):
            remaining_values = values[:index] + values[index + 1 :]
            return label, ",".join(remaining_values) or None
    return None, subset


def _resolve_user_label(
    header: SumstatsHeader,
    labels: Sequence[str],
    subset_label: str | None,
    user_columns: Mapping[str, int],
) -> str | None:
    """Return the one set that the user selected, with `subset` or through a statistic's column."""
    column_labels = [
        _find_label(header, column, labels)
        for field, column in user_columns.items()
        if field in TEST_FIELDS
    ]
    user_labels = list(dict.fromkeys(filter(None, [subset_label, *column_labels])))
    if len(user_labels) > 1:
        raise InputError(
            "The options select columns from different sets of results: "
            f"{format_list(user_labels)}. Select one set, as in "
            f"{format_keyword('subset', user_labels[0])}."
        )
    return user_labels[0] if user_labels else None


def _find_overall_effect(header: SumstatsHeader, file_format: SumstatsFormat) -> int | None:
    """Return the effect column that is read when no set is selected, if there is one."""
    sources = [file_format.columns.get(field, FIELD_PATTERNS[field]) for field in _SIGNED_FIELDS]
    patterns = [source for source in sources if isinstance(source, str)]
    patterns += [
        pattern for pattern, fields in COMBINED_PATTERNS.items() if fields.keys() & EFFECT_FIELDS
    ]
    columns = header.iter_matches(" ".join(patterns))
    return next((column for column in columns if header.has_content(column, r"^\W*\d")), None)


def _select_label_index(labels: Sequence[str], subset: str | None, options: ReadOptions) -> int:
    """Return the index of `subset` in `labels`. A shared `subset` is ignored for a single set."""
    if subset and (options.subset or len(labels) > 1):
        return find_by_name(subset, labels, "set of results")
    if len(labels) != 1:
        raise InputError(
            f"There are results for each of {format_list(labels, max_items=12) or 'no trait'}. "
            "Select one ancestry or trait with `subset`.",
            parameter="subset",
        )
    return 0


def _apply_label(
    header: SumstatsHeader, label: str, labels: Sequence[str], *, has_overall: bool
) -> tuple[str, ...]:
    """Remove `label` from the keys of its columns, and hide the statistics of other results.

    Returns a warning if unlabelled sample columns, such as `n`, are applied to the set.
    """
    names = header.head.names
    set_keys = {
        column: to_column_key(str(_strip_label(name, label)))
        for column, name in enumerate(names)
        if _find_label(header, column, labels) == label
    }
    hidden_columns = {column for column, key in enumerate(header.keys) if key in set_keys.values()}
    # TwoSampleMR names each set's traits in columns such as outcome and id.outcome.
    trait_keys = {to_column_key(other_label) for other_label in labels if other_label != label}
    trait_keys.update([f"id{key}" for key in trait_keys])
    hidden_columns.update(column for column, key in enumerate(header.keys) if key in trait_keys)
    if has_overall or len(labels) > 1:
        hidden_columns.update(header.iter_matches(_TEST_PATTERNS))
    sample_columns = set(header.iter_matches(_SAMPLE_PATTERNS)) - set_keys.keys()
    if has_overall:
        hidden_columns.update(sample_columns)
    for field in SAMPLE_FIELDS:
        pattern = re.compile("|".join(FIELD_PATTERNS[field].split()))
        if any(pattern.fullmatch(key) for key in set_keys.values()):
            hidden_columns.update(header.iter_matches(FIELD_PATTERNS[field]))
    for column in hidden_columns:
        header.keys[column] = ""
    for column, key in set_keys.items():
        header.keys[column] = key

    unlabelled_names = [names[column] for column in sorted(sample_columns - hidden_columns)]
    if not unlabelled_names or len(labels) == 1:
        return ()
    return (
        f"No set of results is named in {format_list(unlabelled_names)}, so those values are "
        f"assumed to apply to {label}.",
    )
