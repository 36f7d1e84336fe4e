"""Mapping of the fields of summary statistics to the columns of one table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.io.sumstats.allele_columns import (
    ALLELE_FIELDS,
    describe_effect_allele,
    find_allele_columns,
    infer_allele_fields,
    locate_alleles_in_ids,
)
from multimorb.io.sumstats.column_aliases import (
    COMBINED_PATTERNS,
    FIELD_PATTERNS,
    TEXT_FIELDS,
    UNSIGNED_PATTERNS,
)
from multimorb.io.sumstats.column_sets import SetSelection, select_column_set
from multimorb.io.sumstats.formats import FORMATS, CapturedField, RowRule, SumstatsFormat, VcfField
from multimorb.io.sumstats.header import FieldLocation, SumstatsHeader
from multimorb.io.sumstats.options import ReadOptions, format_columns_keyword
from multimorb.io.sumstats.statistics import (
    EFFECT_FIELDS,
    P_FIELDS,
    SAMPLE_FIELDS,
    SE_FIELDS,
    TEST_FIELDS,
)
from multimorb.io.table.table import Table
from multimorb.io.variant_parsing import POSITIONAL_ID_PATTERNS

_CONTAINS_RSID = r"(?i)rs\d"
_EXACT_RSID = r"^rs\d+$"
_NUMBER = r"^\W*\d"
#: The content that a plausible column has, for the fields that need a specific test.
_CONTENT_PATTERNS = {"rsid": _CONTAINS_RSID, "place": POSITIONAL_ID_PATTERNS["chrom"], "pos": r"\d"}
#: Fields whose column may also supply another field.
_ID_FIELDS = ("rsid", "place")
#: Groups of fields for one quantity. The user's column for any member replaces the entire group.
_EQUIVALENT_FIELDS = ({*EFFECT_FIELDS}, {*SE_FIELDS}, {*P_FIELDS}, {"eaf", "eaf_percent"})
#: Fields whose value depends on which allele is the effect allele.
_ORIENTED_FIELDS = {*ALLELE_FIELDS, *EFFECT_FIELDS, "z", "ci_low", "ci_high", "eaf", "eaf_percent"}
#: Fields for which a duplicated column name is not an error.
_REPEATABLE_FIELDS = ("rsid", "variant_name", "trait", "gene", "info")
#: Column keys that refer to a variant other than the row's, such as its LD proxy.
_OTHER_VARIANT_KEY = r"\w*(?:proxy|tag|lead|index|near|top|sentinel)\w*"


@dataclass(frozen=True)
class ColumnMapping:
    """The format of a table, and the location of each field in its rows.

    Attributes
    ----------
    format
        The detected format.
    locations
        The location of each field that the table has.
    effect_allele_reason
        The effect allele's column and the reason for it or, if there is none, an error message.
    rules
        Each of the format's row rules that applies, with the index of the column that it tests.
    user_fields
        The fields that the user mapped to a column or disabled.
    header
        The header and first rows.
    selection
        The selected set of columns.
    displaced_effect
        The location of the detected effect, by field, if the user selected another column.
    position_offset
        The value to add to each position: 1 if the file's positions are 0-based.
    """

    format: SumstatsFormat
    locations: Mapping[str, FieldLocation]
    effect_allele_reason: str
    rules: tuple[tuple[int, RowRule], ...]
    user_fields: frozenset[str]
    header: SumstatsHeader
    selection: SetSelection
    displaced_effect: Mapping[str, FieldLocation] = field(default_factory=dict)
    position_offset: int = 0


def map_columns(head: Table, file_name: str, options: ReadOptions) -> ColumnMapping:
    """Detect the format from the header of `head`, and locate every field that the table has."""
    header = SumstatsHeader(head)
    user_columns = _find_user_columns(header, options)
    enabled_columns = {name: column for name, column in user_columns.items() if column is not None}
    file_format = next(entry for entry in FORMATS if _has_format(header, entry, file_name))
    file_format = _select_orientation(header, file_format, enabled_columns)
    selection = select_column_set(header, file_format, options, enabled_columns)
    is_unsigned = options.purpose != "effects"

    locations = _detect_locations(header, file_format, selection)
    if is_unsigned:
        for name, patterns in UNSIGNED_PATTERNS.items():
            if (column := header.find_first(patterns)) is not None:
                locations.setdefault(name, FieldLocation(column))
    shared_allele = options.shared_options.effect_allele
    if "effect_allele" not in locations and shared_allele and header.has_column(shared_allele):
        user_columns.setdefault("effect_allele", header.find_user_column(shared_allele))
    detected_locations = dict(locations)
    _apply_user_columns(locations, user_columns)
    if "pos" in detected_locations and locations.get("pos") != detected_locations["pos"]:
        file_format = replace(file_format, build=None)

    _check_repeated_names(header, locations, user_columns)
    _resolve_rsid_column(header, locations, user_columns)
    locate_alleles_in_ids(header, locations, user_columns)
    _infer_position(header, locations)
    if is_unsigned and "effect_allele" not in locations:
        _select_any_allele(header, locations)
    if _is_disabled(user_columns, "other_allele"):
        locations.pop("ref", None)
        locations.pop("alt", None)
    infer_allele_fields(header, locations, with_frequency="eaf" not in user_columns)
    _drop_absent_aliases(head, locations)

    rule_columns = [(header.find_first(rule.column), rule) for rule in file_format.rules]
    return ColumnMapping(
        format=file_format,
        locations=locations,
        effect_allele_reason=describe_effect_allele(header, file_format, locations, user_columns),
        rules=tuple((column, rule) for column, rule in rule_columns if column is not None),
        user_fields=frozenset(user_columns),
        header=header,
        selection=selection,
        displaced_effect=_find_displaced_effect(detected_locations, enabled_columns),
    )


def _find_user_columns(header: SumstatsHeader, options: ReadOptions) -> dict[str, int | None]:
    """Return the index of the user's column for each field, or None for a disabled field."""
    column_names = {
        name: column_name
        for name, column_name in options.shared_options.columns.items()
        if column_name is None or header.has_column(column_name)
    }
    column_names.update(options.columns)
    if options.effect_allele:
        column_names["effect_allele"] = options.effect_allele
    return {
        name: None if column_name is None else header.find_user_column(str(column_name))
        for name, column_name in column_names.items()
    }


def _is_disabled(user_columns: Mapping[str, int | None], name: str) -> bool:
    return name in user_columns and user_columns[name] is None


def _has_format(header: SumstatsHeader, file_format: SumstatsFormat, file_name: str) -> bool:
    required_patterns = file_format.required_columns
    if any(header.find_first(pattern) is None for pattern in required_patterns.split()):
        return False
    if file_format.optional_columns is not None:
        allowed = set(header.iter_matches(f"{required_patterns} {file_format.optional_columns}"))
        return all(column in allowed for column, key in enumerate(header.keys) if key)
    return not file_format.suffix or f"{file_format.suffix}." in f"{file_name.lower()}."


def _select_orientation(
    header: SumstatsHeader, file_format: SumstatsFormat, user_columns: Mapping[str, int]
) -> SumstatsFormat:
    """Select the harmonised or the submitted alleles and effects, in a table that has both."""
    if file_format.submitted_format is None:
        return file_format
    harmonised_columns = {
        name: header.find_first(source)
        for name, source in file_format.columns.items()
        if name in _ORIENTED_FIELDS and isinstance(source, str)
    }
    harmonised_name: str | None = None
    submitted_name: str | None = None
    for name, column in user_columns.items():
        if name not in _ORIENTED_FIELDS:
            continue
        if column in harmonised_columns.values():
            harmonised_name = header.head.names[column]
        else:
            submitted_name = header.head.names[column]
    if harmonised_name is not None and submitted_name is not None:
        raise InputError(
            f"{harmonised_name} is for the harmonised alleles, but {submitted_name} is for the "
            "original alleles, which differ in some rows. Specify only one of the two."
        )
    if harmonised_name is not None:
        return file_format
    if submitted_name is not None:
        return file_format.submitted_format
    effect_columns = [harmonised_columns[name] for name in EFFECT_FIELDS]
    has_effect = any(not header.is_empty(column) for column in effect_columns if column is not None)
    return file_format if has_effect else file_format.submitted_format


def _detect_locations(
    header: SumstatsHeader, file_format: SumstatsFormat, selection: SetSelection
) -> dict[str, FieldLocation]:
    """Locate the fields by their common aliases, and then apply the format's overrides."""
    locations = {
        name: FieldLocation(column, pattern)
        for key_pattern, field_patterns in COMBINED_PATTERNS.items()
        if (column := header.find_first(key_pattern)) is not None
        and all(header.has_content(column, pattern) for pattern in field_patterns.values())
        for name, pattern in field_patterns.items()
    }
    combined_columns = {location.column for location in locations.values()}
    for name, patterns in FIELD_PATTERNS.items():
        is_text = name in TEXT_FIELDS
        candidates = [i for i in header.iter_matches(patterns) if i not in combined_columns]
        # Prefer a column with plausible content: "Effect" may contain "missense".
        content_pattern = _CONTENT_PATTERNS.get(name, "" if is_text else _NUMBER)
        column = next((i for i in candidates if header.has_content(i, content_pattern)), None)
        if column is None:
            column = next((i for i in candidates if is_text or header.is_empty(i)), None)
        if column is not None:
            locations[name] = FieldLocation(column)

    for name, source in file_format.columns.items():
        if selection.replaces_overall and name in (*TEST_FIELDS, *SAMPLE_FIELDS):
            continue
        locations.pop(name, None)
        if location := _resolve_location(header, source, selection.sample_column):
            locations[name] = location
    return locations


def _resolve_location(
    header: SumstatsHeader, source: str | CapturedField | VcfField | None, sample_column: int
) -> FieldLocation | None:
    """Return the location of an entry of `SumstatsFormat.columns`, or None if it is absent."""
    match source:
        case VcfField(keys):
            return FieldLocation(
                sample_column,
                vcf_keys=tuple(keys.split()),
                format_column=header.find_first("format"),
            )
        case CapturedField(key, pattern) if (column := header.find_first(key)) is not None:
            return FieldLocation(column, pattern)
        case str() if (column := header.find_first(source)) is not None:
            return FieldLocation(column)
    return None


def _apply_user_columns(
    locations: dict[str, FieldLocation], user_columns: Mapping[str, int | None]
) -> None:
    """Replace detected `locations` with the user's, and update the fields that depend on them."""
    detected_locations = dict(locations)
    replaced_fields = set(user_columns)
    for group in _EQUIVALENT_FIELDS:
        if group & replaced_fields:
            replaced_fields |= group
    if "eaf" in user_columns:
        replaced_fields |= {"eaf_cases", "eaf_controls", "eaf_percent"}
    if _is_disabled(user_columns, "ci_low") or _is_disabled(user_columns, "ci_high"):
        replaced_fields |= {"ci_low", "ci_high"}
    for name, location in detected_locations.items():
        is_reassigned = location.column in user_columns.values() and not location.pattern
        if name in replaced_fields or (is_reassigned and name not in _ID_FIELDS):
            del locations[name]

    for name, column in user_columns.items():
        if column is None:
            continue
        detected = detected_locations.get(name)
        if detected is not None and detected.column == column:
            locations[name] = detected
        else:
            locations[name] = FieldLocation(column)
    for name, opposite in (ALLELE_FIELDS, ALLELE_FIELDS[::-1]):
        is_swapped = name in locations and locations[name] == detected_locations.get(opposite)
        if is_swapped and name in detected_locations and opposite not in user_columns:
            locations[opposite] = detected_locations[name]


def _find_displaced_effect(
    detected_locations: Mapping[str, FieldLocation], user_columns: Mapping[str, int]
) -> dict[str, FieldLocation]:
    """Return the detected effect fields, if the user replaced them with a different column."""
    if not user_columns.keys() & EFFECT_FIELDS:
        return {}
    effects = {
        name: detected_locations[name] for name in EFFECT_FIELDS if name in detected_locations
    }
    is_reused = any(location.column in user_columns.values() for location in effects.values())
    return {} if is_reused else effects


def _check_repeated_names(
    header: SumstatsHeader, locations: Mapping[str, FieldLocation], user_fields: Collection[str]
) -> None:
    """Raise `InputError` if columns with different contents have the name of one field."""
    head = header.head
    for name, location in locations.items():
        if name in user_fields or name in _REPEATABLE_FIELDS:
            continue
        cells = head.cells[str(location.column)]
        columns = [i for i, key in enumerate(header.keys) if key == header.keys[location.column]]
        if not all(head.cells[str(column)].equals(cells) for column in columns):
            example = format_columns_keyword({name: str(location.column + 1)})
            raise InputError(
                f"Columns {format_list(column + 1 for column in columns)} are each called "
                f"{head.names[location.column]}. Select one by its number, as in {example}."
            )


def _resolve_rsid_column(
    header: SumstatsHeader, locations: dict[str, FieldLocation], user_fields: Collection[str]
) -> None:
    """Select among several columns of rsIDs, or find the only one whatever its name."""
    if "rsid" in user_fields:
        locations.pop("variant_name", None)
        return
    if "rsid" in locations:
        names = [name.lower() for name in header.head.names]
        # "rs_id" has the same key as the standard name "rsid", which takes precedence.
        if header.keys[locations["rsid"].column] == "rsid" and "rsid" in names:
            standard_column = names.index("rsid")
            if header.has_content(standard_column, _CONTAINS_RSID):
                locations["rsid"] = FieldLocation(standard_column)
        if locations.get("variant_name") == locations["rsid"]:
            del locations["variant_name"]
        return
    excluded_columns = set(header.iter_matches(_OTHER_VARIANT_KEY))
    candidates = [
        column
        for column in range(len(header.keys))
        if column not in excluded_columns and header.has_content(column, _EXACT_RSID)
    ]
    if len(candidates) == 1:
        (column,) = candidates
        values = header.get_values(column)
        # A column of loci, each named for its lead variant, repeats its rsIDs.
        is_distinct = values.n_unique() > 0.9 * len(values)
        if is_distinct and header.has_majority(column, _EXACT_RSID):
            locations["rsid"] = FieldLocation(column)


def _infer_position(header: SumstatsHeader, locations: dict[str, FieldLocation]) -> None:
    """Locate the missing parts of the variant in a positional ID, such as 1:15204871:G:A."""

    def has_id_field(location: FieldLocation, name: str) -> bool:
        return location.read_values(header.head).str.contains(POSITIONAL_ID_PATTERNS[name]).any()

    for name in ("chrom", "pos"):  # A column called Position may contain 1:15204871.
        if name in locations and has_id_field(locations[name], "chrom"):
            locations["place"] = locations.pop(name)
    source = locations.pop("place", None)
    if source is None or not header.has_content(source.column, POSITIONAL_ID_PATTERNS["chrom"]):
        source = locations.get("rsid")
    if source is None:
        return
    for name in ("chrom", "pos"):
        locations.setdefault(name, FieldLocation(source.column, POSITIONAL_ID_PATTERNS[name]))
    has_both_alleles = "other_allele" in locations or "alt" in locations
    if not has_both_alleles and has_id_field(source, "alt"):
        for name in ("ref", "alt"):
            locations[name] = FieldLocation(source.column, POSITIONAL_ID_PATTERNS[name])


def _select_any_allele(header: SumstatsHeader, locations: dict[str, FieldLocation]) -> None:
    """Use the first allele column as the effect allele, which suffices for unsigned effects."""
    if allele_columns := find_allele_columns(header):
        locations["effect_allele"] = FieldLocation(next(iter(allele_columns)))
    elif "alt" in locations:
        locations["effect_allele"] = locations["alt"]


def _drop_absent_aliases(head: Table, locations: dict[str, FieldLocation]) -> None:
    """Remove a captured `aliases` field that `head` lacks, since matching every row is slow."""
    location = locations.get("aliases")
    if location is None or not location.pattern:
        return
    if not location.read_values(head).str.contains(_CONTAINS_RSID).any():
        del locations["aliases"]
