"""Detection and selection of traits, genes and tissues in a long table of summary statistics.

Rows of different traits must never be pooled. A column identifies the trait if it has a recognised
name, or if it explains why variants are repeated with different results.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.name_matching import normalise_name
from multimorb.io.sumstats.column_aliases import FIELD_PATTERNS, MOLECULAR_TRAIT_PATTERNS
from multimorb.io.sumstats.column_mapping import ColumnMapping
from multimorb.io.sumstats.header import FieldLocation, SumstatsHeader
from multimorb.io.sumstats.options import ReadOptions, format_columns_keyword, format_keyword
from multimorb.io.sumstats.statistics import TEST_FIELDS
from multimorb.io.table.numbers import MISSING_VALUES, parse_floats
from multimorb.io.table.reader import RowFilter, TableReader
from multimorb.io.table.table import Table, normalise_whitespace
from multimorb.io.variant_parsing import normalise_chromosomes

_VARIANT_FIELDS = ("rsid", "chrom", "pos", "effect_allele", "other_allele", "ref", "alt")
#: Annotations that do not denote one gene, and can therefore occur on many chromosomes.
_GENERIC_ANNOTATION = r"(?i)intergenic|unknown|rna|^(?:u\d+|snor\w+|7sk|nr|no gene)$"
#: Fewer repeated variants are attributed to duplicate probes, not to several analyses.
_MIN_REPEATED_VARIANTS = 3
_MAX_LISTED_TRAITS = 12
_ENSEMBL_ID = re.compile(r"^ENS[GTP]\d+")


@dataclass(frozen=True)
class TraitColumns:
    """The columns that identify the trait of each row, and the user's selection among them.

    Attributes
    ----------
    traits
        Indices of the columns of phenotypes, studies or tissues.
    genes
        Indices of the columns of molecular traits, the most specific first.
    annotations
        Indices of gene columns that, judging by the first rows, only annotate the variant.
    subset
        The values that a selected row must have, each in any of these columns.
    has_unlabelled_repeats
        Whether most variants have several results that no column distinguishes.
    """

    traits: tuple[int, ...] = ()
    genes: tuple[int, ...] = ()
    annotations: tuple[int, ...] = ()
    subset: tuple[str, ...] = ()
    has_unlabelled_repeats: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        """Indices of all the columns that `subset` is matched against."""
        return (*self.traits, *self.genes, *self.annotations)

    def check_repeats(self) -> None:
        """Raise `InputError` if the table concatenates several analyses without labelling them."""
        if self.has_unlabelled_repeats:
            raise InputError(
                "Most of the first rows repeat a variant with different results, as if several "
                "analyses were concatenated, and no column distinguishes them. Keep one analysis, "
                'or specify the column that identifies it with `columns={"trait": "NAME"}`.'
            )

    def is_selected(self, table: Table) -> pl.Series:
        """Return a mask of the rows of `table` that `subset` selects."""
        texts = [_get_text(table, column) for column in self.columns]
        mask = pl.repeat(True, len(table), eager=True)
        for value in map(normalise_name, self.subset):
            has_value = pl.repeat(False, len(table), eager=True)
            for text in texts:
                matches = [name for name in text.unique() if normalise_name(name) == value]
                has_value |= text.is_in(pl.Series(matches, dtype=pl.String).implode())
            mask &= has_value
        return mask


def find_trait_columns(head: Table, mapping: ColumnMapping, options: ReadOptions) -> TraitColumns:
    """Find the columns that identify traits, by name and from the rows of `head`."""
    header = mapping.header
    traits = _find_columns(mapping, "trait")
    genes = _find_columns(mapping, "gene")
    if not genes and "gene" not in mapping.user_fields:
        genes = tuple(
            column
            for column in range(len(head.names))
            if _ENSEMBL_ID.match(head.cells[str(column)][0] or "")
            and column not in traits
            and _has_genes_on_multiple_chromosomes(head, mapping.locations, column)
        )
    is_molecular = (
        options.purpose == "genes"
        or "gene" in mapping.user_fields
        or mapping.format.has_molecular_traits
        or any(header.keys[column] == "tissue" for column in traits)
        or any(_is_molecular_trait(header, mapping.locations, column) for column in genes)
    )
    if is_molecular:
        trait_columns = TraitColumns(traits, genes=genes)
    else:
        trait_columns = TraitColumns(traits, annotations=genes)
    return _add_separating_column(head, mapping, trait_columns)


def select_rows(
    reader: TableReader, mapping: ColumnMapping, trait_columns: TraitColumns, options: ReadOptions
) -> tuple[TraitColumns, Table]:
    """Resolve the `subset` option, and return the updated columns and the first selected rows.

    A shared `subset` that matches no row is ignored, but one for this file raises `InputError`.
    """
    head = reader.head
    subset = mapping.selection.row_subset
    if subset is None:
        return trait_columns, head
    if not trait_columns.columns:
        labels = mapping.selection.labels
        if options.subset and len(labels) > 1:
            raise InputError(
                f"There is no set of results named {subset!r}. `subset` must be "
                f"{format_list(labels, max_items=20, conjunction='or')}.",
                parameter="subset",
            )
        if options.subset:
            raise InputError(
                f"There is one set of results, so `subset` cannot select {subset!r}.",
                parameter="subset",
            )
        return trait_columns, head

    # A comma either separates two values or is part of one.
    split_values = tuple(value.strip() for value in subset.split(","))
    candidates = [
        replace(trait_columns, subset=values) for values in dict.fromkeys([(subset,), split_values])
    ]
    for candidate in candidates:
        rows = head.filter(candidate.is_selected(head).to_numpy())
        if len(rows):
            return candidate, rows
    for candidate in candidates:
        for chunk in reader.iter_chunks(RowFilter(candidate.columns, candidate.is_selected)):
            if len(chunk.table):
                return candidate, chunk.table
    if options.subset is None:
        return trait_columns, head
    names = [name for column in trait_columns.columns for name in _list_values(head, column)]
    raise InputError(
        f"No row is for {subset!r}, the value of `subset`. The first rows are for "
        f"{format_list(names, max_items=_MAX_LISTED_TRAITS)}.",
        parameter="subset",
    )


class SingleTraitCheck:
    """Raises `InputError` as soon as the selected rows of a scan include a second trait."""

    def __init__(
        self, mapping: ColumnMapping, trait_columns: TraitColumns, *, allow_genes: bool
    ) -> None:
        self._mapping = mapping
        self._trait_columns = trait_columns
        checked_columns = trait_columns.traits
        if not allow_genes:
            checked_columns += trait_columns.genes
        # The inner dictionaries serve as ordered sets.
        self._observed_values: dict[int, dict[str, None]] = {
            column: {} for column in checked_columns
        }

    def check_rows(self, rows: Table) -> Table:
        """Check `rows` together with all the rows of earlier calls, and return `rows`."""
        trait_columns = self._trait_columns
        selected_rows = rows
        if trait_columns.subset:
            selected_rows = rows.filter(trait_columns.is_selected(rows).to_numpy())
        for column, observed in self._observed_values.items():
            observed.update(dict.fromkeys(_list_values(selected_rows, column)))
            if len({normalise_name(name) for name in observed}) > 1:
                raise self._build_error(rows.names[column], column, list(observed))
        if trait_columns.annotations:
            repeats = _find_repeats(selected_rows, self._mapping, trait_columns.traits)
            for column in trait_columns.annotations:
                if _is_separated_by(repeats, selected_rows, column):
                    trait_names = _list_values(selected_rows, column)
                    raise self._build_error(rows.names[column], column, trait_names)
        return rows

    def _build_error(self, column_name: str, column: int, trait_names: Sequence[str]) -> InputError:
        trait_columns = self._trait_columns
        conditions = [self._mapping.selection.subset_label, *trait_columns.subset, trait_names[0]]
        example = format_keyword("subset", ",".join(filter(None, conditions)))
        message = (
            f"The column {column_name} has results for each of "
            f"{format_list(trait_names, max_items=_MAX_LISTED_TRAITS)}, which must not be pooled. "
            f"Select one with `subset`, as in {example}."
        )
        field = "trait" if column in trait_columns.traits else "gene"
        if field == "gene":
            message += " For colocalisation with every gene, pass the file as `eqtl`."
        if column in trait_columns.annotations:
            keyword = format_columns_keyword({"gene": column_name})
            message += f" To read all the genes, pass {keyword}."
        else:
            keyword = format_columns_keyword({field: None})
            message += f" If the rows are for one trait, pass {keyword}."
        return InputError(message, parameter="subset")


def _get_text(table: Table, column: int) -> pl.Series:
    return normalise_whitespace(table.cells[str(column)].cast(pl.String).fill_null(""))


def _list_values(table: Table, column: int) -> list[str]:
    """Return the distinct non-missing values of `column`, in order of appearance."""
    values = table.cells[str(column)].cast(pl.String).drop_nulls().unique(maintain_order=True)
    names = dict.fromkeys(normalise_whitespace(values))
    return [name for name in names if name.lower() not in MISSING_VALUES]


def _find_columns(mapping: ColumnMapping, field: str) -> tuple[int, ...]:
    """Return the user's column for `field`, or else every unassigned column with a matching key."""
    locations = mapping.locations
    if field in mapping.user_fields:
        return (locations[field].column,) if field in locations else ()
    assigned_columns = {location.column for name, location in locations.items() if name != field}
    matches = mapping.header.iter_matches(FIELD_PATTERNS[field])
    return tuple(dict.fromkeys(column for column in matches if column not in assigned_columns))


def _is_molecular_trait(
    header: SumstatsHeader, locations: Mapping[str, FieldLocation], column: int
) -> bool:
    """Return whether a gene column names the measured trait, and not the nearest gene."""
    if column in header.iter_matches(MOLECULAR_TRAIT_PATTERNS):
        return True
    if len(header.get_values(column)) < len(header.head):  # Only an annotation can be missing.
        return False
    if header.keys[column] == "geneid" or header.has_majority(column, _ENSEMBL_ID.pattern):
        return True
    return _has_genes_on_multiple_chromosomes(header.head, locations, column)


def _has_genes_on_multiple_chromosomes(
    head: Table, locations: Mapping[str, FieldLocation], column: int
) -> bool:
    """Return whether over a quarter of the rows have a gene that occurs on several chromosomes.

    Trans-QTLs have that pattern, and nearest-gene annotations do not.
    """
    if "chrom" not in locations:
        return False
    chromosomes = normalise_chromosomes(locations["chrom"].read_values(head))
    rows = pl.DataFrame({"gene": _get_text(head, column), "chrom": chromosomes}).filter(
        ~pl.col("gene").str.contains(_GENERIC_ANNOTATION), ~pl.col("chrom").is_in(["X", "Y"])
    )
    is_trans = rows.select(pl.col("chrom").n_unique().over("gene") > 1).to_series()
    return 4 * is_trans.sum() > len(rows)


def _find_repeats(table: Table, mapping: ColumnMapping, key_columns: Iterable[int]) -> pl.DataFrame:
    """Return the rows whose variant and `key_columns` recur with a different result.

    The result has the index of the `row`, the hash of its `group`, and the `value` of its first
    test statistic.
    """
    locations = mapping.locations
    keys = {
        field: locations[field].read_values(table)
        for field in _VARIANT_FIELDS
        if field in locations
    }
    keys.update({str(column): table.cells[str(column)] for column in key_columns})
    statistic_locations = [locations[field] for field in TEST_FIELDS if field in locations]
    rows = pl.DataFrame(keys).with_row_index("row").with_columns(group=pl.struct(*keys).hash())
    if not statistic_locations or not rows["group"].is_duplicated().any():
        return pl.DataFrame(schema={"row": pl.UInt32, "group": pl.UInt64, "value": pl.Float64})

    identifiers = [pl.col(field).cast(pl.String) for field in ("rsid", "pos") if field in keys]
    is_usable = pl.any_horizontal(identifier.str.contains(r"\d") for identifier in identifiers)
    for column, rule in mapping.rules:
        is_usable &= table.cells[str(column)].str.strip_chars().str.contains(rule.pattern)
    statistics = [
        parse_floats(location.read_values(table).cast(pl.String))
        for location in statistic_locations
    ]
    return (
        rows.with_columns(value=pl.coalesce(statistics))
        .filter(is_usable, pl.col("value").is_not_null())
        .filter(pl.col("value").n_unique().over("group") > 1)
        .select("row", "group", "value")
    )


def _is_separated_by(repeats: pl.DataFrame, table: Table, column: int) -> bool:
    """Return whether over 90% of `repeats` have one result for each value of `column`."""
    if repeats.is_empty():
        return False
    labelled = repeats.with_columns(label=table.cells[str(column)].gather(repeats["row"]))
    is_unique = labelled.select(pl.col("value").n_unique().over("group", "label") == 1).to_series()
    return is_unique.sum() > 0.9 * len(repeats)


def _add_separating_column(
    head: Table, mapping: ColumnMapping, trait_columns: TraitColumns
) -> TraitColumns:
    """Add the column that explains why variants are repeated with different results."""
    repeats = _find_repeats(head, mapping, (*trait_columns.traits, *trait_columns.genes))
    if any(_is_separated_by(repeats, head, column) for column in trait_columns.annotations):
        trait_columns = replace(trait_columns, genes=trait_columns.annotations, annotations=())
        repeats = _find_repeats(head, mapping, trait_columns.columns)
    disabled_fields = mapping.user_fields - mapping.locations.keys()
    if disabled_fields & {"trait", "gene"}:
        return trait_columns
    if repeats["group"].n_unique() < _MIN_REPEATED_VARIANTS or 2 * len(repeats) <= len(head):
        return trait_columns

    assigned_columns = {location.column for location in mapping.locations.values()}
    label_counts = {
        column: head.cells[str(column)].n_unique()
        for column in range(len(head.names))
        if column not in assigned_columns and _is_separated_by(repeats, head, column)
    }
    # A column of labels repeats its values, unlike a column of another statistic.
    label_columns = [column for column, count in label_counts.items() if 2 * count <= len(head)]
    if not label_columns:
        return replace(trait_columns, has_unlabelled_repeats=True)
    label_column = min(label_columns, key=lambda column: label_counts[column])
    return replace(trait_columns, traits=(*trait_columns.traits, label_column))
