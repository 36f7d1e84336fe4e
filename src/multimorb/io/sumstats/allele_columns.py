"""Detection and validation of the allele columns of summary statistics."""

from collections.abc import Collection, Mapping

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.io.sumstats.column_aliases import ALLELE_PATTERNS
from multimorb.io.sumstats.formats import SumstatsFormat
from multimorb.io.sumstats.header import FieldLocation, SumstatsHeader
from multimorb.io.sumstats.options import format_columns_keyword, format_keyword
from multimorb.io.table.table import Table
from multimorb.io.variant_parsing import (
    ALLELE_SUFFIX,
    BASE_BY_DIGIT,
    POSITIONAL_ID_PATTERNS,
    normalise_alleles,
    parse_alleles,
)

ALLELE_FIELDS = ("effect_allele", "other_allele")
#: A digit before a delimiter, which occurs in a variant ID but not in an allele.
_ID_DELIMITER = r"\d\W|\d_|\d\("
_SLASH_SEPARATED_ALLELES = r"^\s*[A-Za-z-]+(?:/[A-Za-z-]+)+\s*$"


def find_allele_columns(header: SumstatsHeader) -> dict[int, str]:
    """Return the allele columns whose names give no role, such as A1 or REF, with their patterns.

    A column of other text, such as the citations under "Reference", is not included.
    """
    columns = {
        column: pattern
        for pattern in ALLELE_PATTERNS
        if (column := header.find_first(pattern)) is not None
    }
    return {
        column: pattern
        for column, pattern in columns.items()
        if _find_invalid_allele(FieldLocation(column).read_values(header.head)) is None
    }


def locate_alleles_in_ids(
    header: SumstatsHeader, locations: dict[str, FieldLocation], user_fields: Collection[str]
) -> None:
    """Update `locations` for alleles that are part of an ID, as in rs12-T and chr1_500_A_C."""
    for field, id_field in zip(ALLELE_FIELDS, ("alt", "ref"), strict=True):
        location = locations.get(field)
        if location is None or location.pattern:
            continue
        column = location.column
        if not header.has_content(column, _ID_DELIMITER):
            continue
        if not header.has_majority(column, POSITIONAL_ID_PATTERNS["alt"]):
            if header.has_majority(column, ALLELE_SUFFIX):
                locations[field] = FieldLocation(column, ALLELE_SUFFIX)
        elif field in user_fields:
            locations[field] = FieldLocation(column, POSITIONAL_ID_PATTERNS[id_field])
            locations["ref"] = FieldLocation(column, POSITIONAL_ID_PATTERNS["ref"])
            locations["alt"] = FieldLocation(column, POSITIONAL_ID_PATTERNS["alt"])
            locations.setdefault("effect_allele", locations["alt"])
            if header.has_content(column, POSITIONAL_ID_PATTERNS["chrom"]):
                locations["place"] = location


def infer_allele_fields(
    header: SumstatsHeader, locations: dict[str, FieldLocation], *, with_frequency: bool
) -> None:
    """Add to `locations` the other allele, and a frequency that is named for an allele column."""
    effect_location = locations.get("effect_allele")
    if effect_location is None:
        return
    allele_columns = find_allele_columns(header)
    candidates = [
        location for location in map(FieldLocation, allele_columns) if location != effect_location
    ]
    if "other_allele" not in locations and candidates and effect_location != locations.get("alt"):
        locations.pop("ref", None)
        locations.pop("alt", None)
        if len(candidates) > 1:
            locations.update(ref=candidates[0], alt=candidates[1])
        else:
            locations["other_allele"] = candidates[0]
    if not with_frequency or "eaf_percent" in locations:
        return
    for column, pattern in allele_columns.items():
        frequency_column = header.find_first(ALLELE_PATTERNS[pattern])
        if frequency_column is None:
            continue
        if FieldLocation(column) == effect_location:
            locations["eaf"] = FieldLocation(frequency_column)
            locations.pop("eaf_allele", None)
            return
        if "eaf" not in locations:
            locations.update(eaf=FieldLocation(frequency_column), eaf_allele=FieldLocation(column))


def describe_effect_allele(
    header: SumstatsHeader,
    file_format: SumstatsFormat,
    locations: Mapping[str, FieldLocation],
    user_fields: Collection[str],
) -> str:
    """Return the effect allele's column and the reason for it, or else an error message."""
    location = locations.get("effect_allele")
    if location is None:
        return _describe_missing_effect_allele(header)
    source = header.head.names[location.column]
    if location.pattern == POSITIONAL_ID_PATTERNS["alt"] and "other_allele" not in locations:
        source = f"the last allele in {source}"
    elif location.pattern:
        source = f"part of {source}"
    if "effect_allele" in user_fields:
        return f"{source}, as specified by the user"
    if "effect_allele" in file_format.columns:
        return f"{source}, as in every {file_format.name} file"
    return f"{source}, as its name says"


def check_allele_columns(head: Table, locations: Mapping[str, FieldLocation]) -> None:
    """Raise `InputError` if most cells of an allele column in `head` are not alleles."""
    for field in ALLELE_FIELDS:
        if field not in locations:
            continue
        invalid_value = _find_invalid_allele(locations[field].read_values(head))
        if not invalid_value:
            continue
        if field == "effect_allele":
            advice = "Specify the column of the effect allele with `effect_allele`."
        else:
            advice = (
                "Specify the column of the other allele with "
                f"{format_columns_keyword({field: 'NAME'})}, or ignore it with "
                f"{format_columns_keyword({field: None})}."
            )
        raise InputError(
            f"The column {locations[field].get_name(head)} contains {invalid_value[:40]!r}, which "
            f"is not an allele. {advice}"
        )


def find_allele_digits(head: Table, locations: Mapping[str, FieldLocation]) -> set[str]:
    """Return the digits in those rows of `head` whose alleles are all coded as digits."""
    fields = [field for field in (*ALLELE_FIELDS, "alt") if field in locations]
    texts = [locations[field].read_values(head) for field in fields]
    if not texts or not texts[0].str.contains(r"^\s*[1-4]").any():
        return set()
    allele_columns = [normalise_alleles(text) for text in texts]
    digit_masks = [alleles.is_in(list(BASE_BY_DIGIT)).fill_null(True) for alleles in allele_columns]
    is_coded = pl.select(pl.all_horizontal(digit_masks)).to_series()
    return set(pl.concat(alleles.filter(is_coded) for alleles in allele_columns).drop_nulls())


def _describe_missing_effect_allele(header: SumstatsHeader) -> str:
    """Return the error message for a table with no identifiable effect allele."""
    names = header.head.names
    candidates = [names[column] for column in sorted(find_allele_columns(header))]
    if candidates:
        alternatives = format_list(candidates, conjunction="or")
        return (
            f"The effect allele is ambiguous: it may be {alternatives}. Programs use these names "
            "in opposite ways, and the header matches no known format. Check the study's "
            "documentation, and specify the column with `effect_allele`."
        )
    for column, name in enumerate(names):
        if header.has_majority(column, POSITIONAL_ID_PATTERNS["alt"]):
            keyword = format_keyword("effect_allele", name)
            return (
                f"No column gives the effect allele, but the IDs in {name} contain two alleles. "
                f"If the effects are for the last one, pass {keyword}."
            )
    return (
        f"No column gives the effect allele. {header.head.format_header()} "
        "Specify one with `effect_allele`."
    )


def _find_invalid_allele(text: pl.Series) -> str | None:
    """Return the first invalid allele in `text`, if invalid cells outnumber the valid ones."""
    alleles, is_invalid = parse_alleles(text)
    if not is_invalid.any():
        return None
    is_invalid &= ~text.str.contains(_SLASH_SEPARATED_ALLELES)
    return text.filter(is_invalid)[0] if is_invalid.sum() > alleles.count() else None
