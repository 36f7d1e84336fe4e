"""Column mapping for tables of polygenic weights, built on that for summary statistics."""

import re
from dataclasses import dataclass, replace

from multimorb.base.errors import InputError
from multimorb.data.name_matching import NAME_SEPARATOR_PATTERN, normalise_name
from multimorb.io.sumstats.column_aliases import is_field_name
from multimorb.io.sumstats.column_mapping import ColumnMapping, map_columns
from multimorb.io.sumstats.options import ReadOptions, format_columns_keyword
from multimorb.io.sumstats.statistics import EFFECT_FIELDS, SE_FIELDS
from multimorb.io.table.numbers import parse_floats
from multimorb.io.table.table import Table

DOSAGE_COLUMNS = ("dosage_0_weight", "dosage_1_weight", "dosage_2_weight")
EFFECT_TYPE_COLUMNS = ("effect_type", "genetic_model", "inheritance", "inheritance_model")
SCORE_ID_COLUMNS = ("accession", "pgs_id", "pgs", "score_id", "score_name", "prs_id", "prs_name")
#: Numeric columns that are neither weights nor fields of summary statistics.
METADATA_COLUMN = re.compile(r"|row_nr|cm|is_\w+|hm_\w+|allelefrequency_effect\w*|weight_type")
#: The PGS Catalog's harmonised columns take precedence, as the user chose their genome build.
_HARMONISED_COLUMNS = {"chrom": "hm_chr", "pos": "hm_pos"}
_WEIGHT_COLUMNS = ("effect_weight", "weight")
_RATIO_COLUMN = re.compile(r"(?:^|_)(?<!log_)(?<!ln_)(?:or|hr|odds|hazard)(?:_|$)")


@dataclass(frozen=True)
class WeightMapping:
    """The location of the variants and weights in a table.

    Attributes
    ----------
    sumstats
        The mapping of the fields that weights share with summary statistics.
    options
        The options that produce that mapping, including those inferred from the header.
    weight_columns
        The column index of each score's weights. A single score has the name "". The index is None
        if the table has only odds ratios or dosage weights.
    is_gwas
        Whether the weights are effects with standard errors, to be read as summary statistics.
    has_user_scale
        Whether the user specified the column of the weights, and thus their scale.
    warnings
        Warnings about assumptions that the mapping makes.
    """

    sumstats: ColumnMapping
    options: ReadOptions
    weight_columns: dict[str, int | None]
    is_gwas: bool
    has_user_scale: bool
    warnings: tuple[str, ...]


def is_weights_header_name(name: str) -> bool:
    """Return whether `name` indicates a header row. A single letter may instead be an allele."""
    is_weight = normalise_name(name) in (*_WEIGHT_COLUMNS, *DOSAGE_COLUMNS, "allele", "hm_rsid")
    return is_weight or (len(name) > 1 and is_field_name(name))


def map_weight_columns(head: Table, file_name: str, options: ReadOptions) -> WeightMapping:
    """Locate the variants, the alleles and the weights, or raise `InputError`."""
    has_user_scale = any(options.columns.get(field) for field in EFFECT_FIELDS)
    named_weights = {} if has_user_scale else _find_named_weights(head, options)
    options = replace(options, columns={**_infer_columns(head, named_weights), **options.columns})
    mapping = map_columns(head, file_name, options)

    warnings = []
    default_allele_column = _find_default_allele(head)
    if "effect_allele" not in mapping.locations and default_allele_column is not None:
        options = replace(options, effect_allele=head.names[default_allele_column])
        mapping = map_columns(head, file_name, options)
        if "other_allele" in mapping.locations and "se" in mapping.locations:
            warnings.append(
                f"The format is not recognised, so {options.effect_allele} is assumed to be the "
                "effect allele, as in PLINK. Specify any other column with `effect_allele`."
            )
    _require_variants(head, mapping)

    fields = mapping.locations.keys()
    has_gwas_effect = not named_weights and bool(fields & EFFECT_FIELDS)
    weight_columns: dict[str, int | None] = {}
    if named_weights:
        weight_columns = _drop_sample_size_columns(named_weights, mapping)
    elif has_gwas_effect:
        weight_columns = {"": mapping.locations["beta"].column if "beta" in fields else None}
    elif not mapping.format.required_columns:  # The generic format.
        weight_columns = _find_unassigned_weights(head, mapping)
    if not weight_columns:
        raise InputError(
            f"No column gives the weights. {head.format_header()} Specify one with "
            '`columns={"beta": "NAME"}` or, for odds ratios, `columns={"odds_ratio": "NAME"}`.'
        )
    return WeightMapping(
        sumstats=mapping,
        options=options,
        weight_columns=weight_columns,
        is_gwas=has_gwas_effect and bool(fields & {*SE_FIELDS, "ci_low", "direction"}),
        has_user_scale=has_user_scale,
        warnings=tuple(warnings),
    )


def format_scale_error(column_name: str) -> str:
    """Return the error message for a column of weights that may contain odds ratios."""
    return (
        f"The column {column_name} may contain odds or hazard ratios, which are not additive. To "
        f"sum their logarithms, pass {format_columns_keyword({'odds_ratio': column_name})}. To sum "
        f"the values unchanged, pass {format_columns_keyword({'beta': column_name})}."
    )


def _infer_columns(head: Table, named_weights: dict[str, int | None]) -> dict[str, str]:
    """Return the `columns` option that selects harmonised positions and the first weights."""
    columns = {
        field: head.names[column]
        for field, name in _HARMONISED_COLUMNS.items()
        if (column := head.find_column(name)) is not None
    }
    if named_weights:
        weight_column = next(iter(named_weights.values()))
        if weight_column is None:
            weight_column = head.find_column(*DOSAGE_COLUMNS)
        if weight_column is not None:
            columns["beta"] = head.names[weight_column]
    return columns


def _require_variants(head: Table, mapping: ColumnMapping) -> None:
    """Raise `InputError` unless the table has rows that identify a variant and an effect allele."""
    fields = mapping.locations.keys()
    has_names = "rsid" in fields or head.find_column("hm_rsid") is not None
    has_positions = {"chrom", "pos"} <= fields
    if not (has_names or has_positions) or not len(head):
        raise InputError(
            "Weights need rows of rsid (or chrom and pos), effect_allele and weight. "
            + head.format_header()
        )
    if "effect_allele" not in fields:
        raise InputError(mapping.effect_allele_reason, parameter="effect_allele")


def _drop_sample_size_columns(
    weight_columns: dict[str, int | None], mapping: ColumnMapping
) -> dict[str, int | None]:
    """Remove any column that the format defines as the sample size, such as METAL's Weight."""
    patterns = mapping.format.columns.get("n")
    if not isinstance(patterns, str):
        return weight_columns
    size_columns = set(mapping.header.iter_matches(patterns))
    return {name: column for name, column in weight_columns.items() if column not in size_columns}


def _find_named_weights(head: Table, options: ReadOptions) -> dict[str, int | None]:
    """Return the columns whose names identify them as weights, and not the effects of one GWAS."""
    if columns := _find_suffixed_columns(head, "weight"):
        return columns
    column = head.find_column(*_WEIGHT_COLUMNS)
    if column is not None or head.find_column(*DOSAGE_COLUMNS) is not None:
        return {"": column}
    columns = _find_suffixed_columns(head, "beta")
    if len(columns) > 1 and head.find_column("beta") is None and not options.subset:
        return columns
    return {}


def _find_suffixed_columns(head: Table, prefix: str) -> dict[str, int | None]:
    """Return the index of each column such as weight_bmi, keyed by the suffix after `prefix`."""
    columns: dict[str, int | None] = {}
    for column, name in enumerate(head.names):
        match = re.match(rf"(?i){prefix}{NAME_SEPARATOR_PATTERN}(?!type$)(.+)", name)
        if not match or is_field_name(name):
            continue
        suffix = match[1]
        if suffix in columns:
            raise InputError(f"There are two columns named {name}. Rename or delete one.")
        columns[suffix] = column
    return columns


def _find_default_allele(head: Table) -> int | None:
    """Return the effect allele's column by PLINK's convention.

    Allele1 beside Allele2 is ambiguous: it is the effect allele of METAL, but not of SAIGE.
    """
    if head.find_column("allele2", "allele_2") is not None:
        return None
    return head.find_column("a1", "allele", "allele1")


def _find_unassigned_weights(head: Table, mapping: ColumnMapping) -> dict[str, int | None]:
    """Return the column `score`, or else every numeric column with no recognised meaning."""
    assigned_columns = {location.column for location in mapping.locations.values()}
    columns: dict[str, int | None] = {
        name: column
        for column, name in enumerate(head.names)
        if column not in assigned_columns
        and not is_field_name(name)
        and normalise_name(name) not in SCORE_ID_COLUMNS
        and not METADATA_COLUMN.fullmatch(normalise_name(name))
        and parse_floats(head.cells[str(column)]).count()
    }
    for name, weight_column in columns.items():
        if normalise_name(name) == "score":
            return {"": weight_column}
        if _RATIO_COLUMN.search(normalise_name(name)):
            raise InputError(format_scale_error(name))
    return columns
