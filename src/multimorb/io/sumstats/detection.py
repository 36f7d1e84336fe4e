"""Detection of how to read a table of summary statistics, from its header and first rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import normalise_name
from multimorb.data.sumstats import SumstatsDescription
from multimorb.io.sumstats.allele_columns import check_allele_columns, find_allele_digits
from multimorb.io.sumstats.column_aliases import (
    FIELD_PATTERNS,
    TEXT_FIELDS,
    is_recognised_column,
    to_column_key,
)
from multimorb.io.sumstats.column_mapping import ColumnMapping, map_columns
from multimorb.io.sumstats.effect_scale import find_direction_column
from multimorb.io.sumstats.header import FieldLocation
from multimorb.io.sumstats.metadata import find_build, find_sample_sizes, read_ssf_metadata
from multimorb.io.sumstats.numeric_fields import parse_numeric_fields
from multimorb.io.sumstats.options import ReadOptions
from multimorb.io.sumstats.row_parser import RowParser, RowRequirement
from multimorb.io.sumstats.statistics import EFFECT_FIELDS, P_FIELDS, SE_FIELDS, TEST_FIELDS
from multimorb.io.sumstats.traits import (
    SingleTraitCheck,
    TraitColumns,
    find_trait_columns,
    select_rows,
)
from multimorb.io.sumstats.validation import check_statistics, find_unrelated_fields
from multimorb.io.table.reader import TableReader, open_table
from multimorb.io.table.table import Table

#: The fields that give the sign of an effect.
_SIGNED_FIELDS = {*EFFECT_FIELDS, "z"}
#: The fields from which a standard error can be derived.
_SE_SOURCE_FIELDS = {*SE_FIELDS, *P_FIELDS, "z", "ci_low"}
#: The fields that are read from a table that has only p-values.
_P_ONLY_FIELDS = {
    "rsid",
    "aliases",
    "variant_name",
    "chrom",
    "pos",
    "build",
    "trait",
    "gene",
    *P_FIELDS,
}


class SumstatsSource(NamedTuple):
    """An open table of summary statistics.

    Attributes
    ----------
    reader
        Streams the table's rows as text.
    row_parser
        Converts those rows to the standard columns.
    description
        The detected format and column mapping.
    head
        The first rows of the selected trait.
    """

    reader: TableReader
    row_parser: RowParser
    description: SumstatsDescription
    head: Table


def open_sumstats(source: Any, options: ReadOptions, *, p_only: bool) -> SumstatsSource:
    """Open a `Path` or a data frame, and raise `InputError` if it cannot be read unambiguously."""
    path = source if isinstance(source, Path) else None
    user_names = set(map(normalise_name, options.user_column_names))
    reader = open_table(
        source,
        lambda name: is_recognised_column(name) or normalise_name(name) in user_names,
        sheet=options.sheet or options.shared_options.sheet,
    )
    mapping = map_columns(reader.head, path.name if path else "", options)
    _require_variants(reader.head, mapping)
    mapping, requirement = _require_statistics(reader.head, mapping, options, p_only=p_only)
    check_allele_columns(reader.head, mapping.locations)

    trait_columns = find_trait_columns(reader.head, mapping, options)
    trait_columns, head = select_rows(reader, mapping, trait_columns, options)
    # Several genes are an error only in a scan, since the table may yet be read as eQTLs.
    SingleTraitCheck(mapping, trait_columns, allow_genes=True).check_rows(head)
    ssf_metadata = read_ssf_metadata(path)
    mapping = _add_inferred_fields(mapping, trait_columns, ssf_metadata.position_offset)
    row_parser = RowParser(
        mapping=mapping,
        requirement=requirement,
        user_sizes=options.sample_sizes,
        study_sizes=find_sample_sizes(reader, mapping, ssf_metadata),
        trait_columns=trait_columns,
        allele_digits=frozenset(find_allele_digits(head, mapping.locations)),
        with_genes=options.purpose == "genes" or options.keep_genes,
    )

    is_excluded = row_parser.find_rule_violations(head).is_not_null()
    mapping, statistic_names, warnings = _correct_mapping(head, mapping, is_excluded)
    if "direction" in mapping.locations and "direction" not in mapping.format.columns:
        direction_name = mapping.locations["direction"].get_name(head)
        warnings.append(f"The sign of each effect is taken from the column {direction_name}.")
    warnings += [*mapping.selection.warnings, *_describe_allele_digits(row_parser)]
    row_parser = replace(row_parser, mapping=mapping)

    first_rows, _ = row_parser.parse_rows(head)
    populated_columns = {column.name for column in first_rows if column.count()}
    is_z_only = "z" in populated_columns and "beta" not in populated_columns
    description = SumstatsDescription(
        format=mapping.format.name,
        effect_allele=mapping.effect_allele_reason,
        columns=_describe_columns(head, mapping),
        build=find_build(reader, mapping, path, options, ssf_metadata),
        is_log_odds=_is_log_odds(statistic_names),
        is_z_only=is_z_only,
        extra_columns=_list_extra_columns(head, mapping, populated_columns),
        warnings=tuple(warnings),
        format_note=mapping.format.note,
    )
    if is_z_only and requirement == "effect":
        row_parser = replace(row_parser, requirement="z")
    return SumstatsSource(reader, row_parser, description, head)


def _require_variants(head: Table, mapping: ColumnMapping) -> None:
    """Raise `InputError` unless the table has rows, and identifies their variants."""
    fields = mapping.locations.keys()
    if not len(head) and fields:
        raise InputError("There are no data rows under the header.")
    if not len(head):
        raise InputError(
            "The table is empty, or no line is a header of summary statistics. "
            f"{head.format_header()} Specify the columns with `columns`."
        )
    if "rsid" not in fields and not {"chrom", "pos"} <= fields:
        raise InputError(
            f"No column names the variants or gives their positions. {head.format_header()} "
            'Pass `columns={"rsid": "NAME"}` or `columns={"chrom": "NAME", "pos": "NAME"}`.'
        )


def _require_statistics(
    head: Table, mapping: ColumnMapping, options: ReadOptions, *, p_only: bool
) -> tuple[ColumnMapping, RowRequirement]:
    """Return the mapping and the row requirement for `options.purpose`, or raise `InputError`."""
    fields = mapping.locations.keys()
    if options.purpose != "effects":
        if not fields & _SE_SOURCE_FIELDS:
            raise InputError(
                f"There is no standard error (SE), z statistic or p-value. {head.format_header()} "
                'Specify a column, as in `columns={"se": "NAME"}`.'
            )
        if options.purpose == "genes" and "gene" not in fields:
            raise InputError(
                f"No column names the gene. {head.format_header()} Specify one with "
                '`columns={"gene": "NAME"}` or, if the file is for one gene, pass it as `outcome`.'
            )
        return replace(mapping, effect_allele_reason="not needed"), "size"

    message = _describe_missing_effects(head, mapping)
    if message is None:
        return mapping, "effect"
    if p_only and fields & P_FIELDS:
        locations = {
            field: location
            for field, location in mapping.locations.items()
            if field in _P_ONLY_FIELDS
        }
        mapping = replace(
            mapping, locations=locations, effect_allele_reason="not needed", displaced_effect={}
        )
        return mapping, "p"
    if p_only and not (fields & _SIGNED_FIELDS and fields & _SE_SOURCE_FIELDS):
        message = (
            f"There is no p-value. {head.format_header()} "
            'Specify its column with `columns={"p": "NAME"}`.'
        )
    raise InputError(message)


def _describe_missing_effects(head: Table, mapping: ColumnMapping) -> str | None:
    """Return an error message if the table lacks a field that signed effects need, or None."""
    fields = mapping.locations.keys()
    if "effect_allele" not in fields:
        return mapping.effect_allele_reason
    if not fields & _SIGNED_FIELDS:
        return (
            f"There is no effect (beta or odds ratio) and no z statistic. {head.format_header()} "
            'Specify a column, as in `columns={"beta": "NAME"}`.'
        )
    if not fields & _SE_SOURCE_FIELDS:
        return (
            "There is no standard error (SE), and no p-value, z statistic or confidence interval "
            f"to derive it from. {head.format_header()} "
            'Specify a column, as in `columns={"se": "NAME"}`.'
        )
    return None


def _add_inferred_fields(
    mapping: ColumnMapping, trait_columns: TraitColumns, position_offset: int
) -> ColumnMapping:
    """Add the fields that are detected from the rows or the metadata file, not from the header."""
    locations = dict(mapping.locations)
    locations.pop("trait", None)
    locations.pop("gene", None)
    if trait_columns.traits:
        locations["trait"] = FieldLocation(trait_columns.traits[0])
    if trait_columns.genes:
        locations["gene"] = FieldLocation(trait_columns.genes[0])
    if direction_location := find_direction_column(mapping):
        locations["direction"] = direction_location
    return replace(mapping, locations=locations, position_offset=position_offset)


def _correct_mapping(
    head: Table, mapping: ColumnMapping, is_excluded: pl.Series
) -> tuple[ColumnMapping, dict[str, str], list[str]]:
    """Correct `mapping` so that the statistics in `head` are consistent, or raise `InputError`.

    Returns the corrected mapping, the column name of each statistic that has values, and warnings.
    """
    values = parse_numeric_fields(head, mapping, is_excluded)
    names = {field: location.get_name(head) for field, location in mapping.locations.items()}
    fixed_fields = set(mapping.user_fields)
    if "direction" in mapping.locations:  # The direction determines the scale of each row.
        fixed_fields.update(EFFECT_FIELDS)
        effect_name = next((names[field] for field in EFFECT_FIELDS if field in names), "")
        names.update(dict.fromkeys(EFFECT_FIELDS, effect_name))

    warnings = []
    ignored_fields = []
    if mapping.displaced_effect:
        displaced_mapping = replace(mapping, locations=mapping.displaced_effect)
        displaced_values = parse_numeric_fields(head, displaced_mapping, is_excluded)
        ignored_fields = find_unrelated_fields(values, displaced_values, mapping.user_fields)
    if ignored_fields:
        ignored_names = format_list(dict.fromkeys(names[field] for field in ignored_fields))
        displaced_name = next(iter(mapping.displaced_effect.values())).get_name(head)
        message = (
            f"The values of {ignored_names} are assumed to belong to {displaced_name}, not to the "
            "effect column in `columns`"
        )
        if not (mapping.locations.keys() & _SE_SOURCE_FIELDS) - set(ignored_fields):
            raise InputError(
                f'{message}. Specify its standard error too, with `columns={{"se": "NAME"}}`.'
            )
        warnings.append(f"{message}, and are ignored.")
        if "p" in ignored_fields:
            ignored_fields += ["tiny_p", "p_bound"]
        values = {field: column for field, column in values.items() if field not in ignored_fields}

    relabelling, relabelling_warnings = check_statistics(values, names, fixed_fields)
    locations = {}
    for field, location in mapping.locations.items():
        actual_field = relabelling.get(field, field)
        if actual_field is not None and field not in ignored_fields:
            locations[actual_field] = location
    statistic_names = {
        actual_field: names[field]
        for field in TEST_FIELDS
        if field in values
        and not np.isnan(values[field]).all()
        and (actual_field := relabelling.get(field, field))
    }
    return replace(mapping, locations=locations), statistic_names, warnings + relabelling_warnings


def _describe_allele_digits(row_parser: RowParser) -> list[str]:
    """Return a warning if the alleles are coded as digits."""
    if row_parser.has_numbered_bases:
        return [
            "The alleles 1, 2, 3 and 4 are read as A, C, G and T, as METAL and PLINK code them."
        ]
    if row_parser.allele_digits:
        return [
            "The alleles are coded 1 and 2, not as bases, so they match only files and panels "
            "with the same coding."
        ]
    return []


def _list_extra_columns(
    head: Table, mapping: ColumnMapping, populated_columns: set[str]
) -> tuple[str, ...]:
    """Return the optional standard columns that the table has."""
    extra_columns = []
    rsid_location = mapping.locations.get("rsid")
    has_rsid_lists = rsid_location and normalise_name(rsid_location.get_name(head)) == "rsids"
    if "aliases" in populated_columns or has_rsid_lists:
        extra_columns.append("aliases")
    if "cases" in populated_columns:
        extra_columns += ["cases", "controls"]
    if "info" in populated_columns:
        extra_columns.append("info")
    return tuple(extra_columns)


def _is_log_odds(column_names: Mapping[str, str]) -> bool:
    """Return whether the columns give odds ratios or their logarithms, and not hazard ratios."""
    beta_key = to_column_key(column_names.get("beta", ""))
    ratio_key = to_column_key(column_names.get("odds_ratio", ""))
    has_odds_ratios = bool(ratio_key) and not ratio_key.startswith("h")
    return has_odds_ratios or beta_key.startswith(("logo", "lno"))


def _describe_columns(head: Table, mapping: ColumnMapping) -> dict[str, str]:
    """Name the source of each field, omitting sub-fields that no row of `head` has."""
    descriptions = {}
    for field in (*FIELD_PATTERNS, *sorted(TEXT_FIELDS)):
        location = mapping.locations.get(field)
        if location is None:
            continue
        if (location.pattern or location.vcf_keys) and not location.read_values(head).count():
            continue
        name = location.get_name(head)
        descriptions[field] = f"part of {name}" if location.pattern else name
    return descriptions
