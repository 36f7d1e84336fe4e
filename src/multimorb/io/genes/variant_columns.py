"""Parsing of the variant columns in tables of signals and of eQTLs."""

from collections.abc import Mapping

import polars as pl

from multimorb.io.genes.column_aliases import CHROM_ALIASES, parse_fields
from multimorb.io.table.table import Table
from multimorb.io.variant_parsing import (
    POSITIONAL_ID_PATTERNS,
    normalise_alleles,
    normalise_chromosomes,
    parse_positions,
)

VARIANT_ALIASES = {
    "chrom": CHROM_ALIASES,
    "pos": ("pos", "position", "bp", "base_pair_location", "variant_pos"),
    "effect_allele": ("effect_allele", "a1", "alt"),
    "other_allele": ("other_allele", "a2", "ref"),
}
#: The key in `POSITIONAL_ID_PATTERNS` for each field.
_ID_COMPONENTS = {"chrom": "chrom", "pos": "pos", "effect_allele": "alt", "other_allele": "ref"}


def parse_variant_fields(table: Table, columns: Mapping[str, int]) -> pl.DataFrame:
    """Parse `columns`, taking absent position and allele fields from an `id` such as 1:1234:A:G."""
    rows = parse_fields(table, columns)
    for field, component in _ID_COMPONENTS.items():
        if field not in rows:
            pattern = POSITIONAL_ID_PATTERNS[component]
            text = rows["id"].str.extract(pattern) if "id" in rows else None
            rows = rows.with_columns(pl.lit(text, pl.String).alias(field))
    return rows.with_columns(
        chrom=normalise_chromosomes(rows["chrom"]),
        pos=parse_positions(rows["pos"]),
        effect_allele=normalise_alleles(rows["effect_allele"]),
        other_allele=normalise_alleles(rows["other_allele"]),
    )
