"""Matching of genes between inputs that may use different kinds of identifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.validation import check_type, ensure_list
from multimorb.data.genes import GeneMap

#: Matching fails if less than this fraction of the shorter list is matched.
_MIN_MATCHED_FRACTION = 0.1
#: Matching warns if less than this fraction of the shorter list is matched.
_LOW_MATCHED_FRACTION = 0.5
#: A symbol, such as SEPT2 or MARCH1, that a spreadsheet converted to a date.
_DATE_PATTERN = r"(?i)^\d+-(mar|sep|oct|dec)(-\d+)?$|^\d+[-/.]\d+[-/.]\d+( 00:00:00)?$"
_NUMERIC_PATTERN = r"^\d+$"
_ID_TYPE_PATTERNS = {
    "Ensembl gene ids": r"^ENS[A-Z]*G\d+$",
    "Ensembl protein ids": r"^ENS[A-Z]*P\d+$",
    "Entrez ids": _NUMERIC_PATTERN,
}


@dataclass
class GeneIdMatcher:
    """Matches genes by identifier or symbol, directly or through the user's identifier tables.

    Attributes
    ----------
    gene_maps
        Tables of equivalent identifiers.
    warnings
        Warnings from all matches made so far.
    """

    gene_maps: Sequence[GeneMap]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_gene_maps(cls, gene_map: GeneMap | Sequence[GeneMap]) -> Self:
        """Validate the `gene_map` argument of an analysis, which is one table or several."""
        gene_maps = ensure_list(gene_map)
        for item in gene_maps:
            check_type("gene_map", item, GeneMap, "a GeneMap from multimorb.read_gene_map")
        return cls(gene_maps)

    def match_names(
        self, genes: pl.DataFrame, names: pl.Series, genes_source: str, names_source: str
    ) -> pl.DataFrame:
        """Return the `row` of `genes` and the `name` from `names` of every matching pair.

        The kind of identifier that matches the most names is used first, and the other kinds
        match the remainder.

        Parameters
        ----------
        genes
            A table with the columns `gene` and `symbol`.
        names
            Identifiers or symbols to find in `genes`.
        genes_source, names_source
            Names of the two inputs in messages.
        """
        names = names.drop_nulls().unique()
        self._check_dates(genes["gene"], genes_source)
        self._check_dates(names, names_source)

        name_keys = pl.DataFrame({"key": _normalise_ids(names), "name": names})
        matches_by_id_type = [keys.join(name_keys, "key") for keys in self._build_keys(genes)]
        matches_by_id_type.sort(key=lambda matches: -matches["name"].n_unique())
        pairs = matches_by_id_type[0]
        for matches in matches_by_id_type[1:]:
            # Numeric identifiers of a second kind, such as HGNC beside Entrez, match spuriously.
            textual = matches.filter(~pl.col("key").str.contains(_NUMERIC_PATTERN))
            unmatched = textual.join(pairs, "name", "anti").join(pairs, "row", "anti")
            pairs = pl.concat([pairs, unmatched])

        n_matched = pairs["name"].n_unique()
        n_possible = min(len(names), len(genes))
        if not n_matched or n_matched < _LOW_MATCHED_FRACTION * n_possible:
            message = (
                f"Only {n_matched:,} of the {len(names):,} genes in {names_source} "
                f"({_describe_id_type(names.sort())}) match the {len(genes):,} in {genes_source} "
                f"({_describe_id_type(genes['gene'])})."
            )
            if not n_matched or n_matched < _MIN_MATCHED_FRACTION * n_possible:
                raise InputError(
                    f"{message} Pass a table with both kinds of identifier as `gene_map`.",
                    parameter="gene_map",
                )
            self.warnings.append(message)
        return pairs.select("row", "name").unique().sort("row", "name")

    def find_symbols(self, genes: pl.DataFrame) -> pl.Series:
        """Return each gene's `symbol`, else its symbol in `gene_maps`, else its identifier."""
        symbols = genes["symbol"]
        keys = _normalise_ids(genes["gene"])
        for gene_map in self.gene_maps:
            if "symbol" not in gene_map.table:
                continue
            for ids in gene_map.table.drop("symbol"):
                lookup = pl.DataFrame([_normalise_ids(ids), gene_map.table["symbol"]])
                lookup = lookup.drop_nulls().group_by("key").min()
                mapped = keys.replace_strict(lookup["key"], lookup["symbol"], default=None)
                symbols = symbols.fill_null(mapped)
        return symbols.fill_null(genes["gene"])

    def _check_dates(self, names: pl.Series, source_name: str) -> None:
        """Record a warning if any of `names` looks like a date."""
        dates = names.filter(names.str.contains(_DATE_PATTERN)).sort()
        if len(dates):
            self.warnings.append(
                f"{source_name}: a spreadsheet seems to have converted "
                f"{format_count(len(dates), 'symbol')} to dates, such as {dates[0]}. Dates match "
                "no gene."
            )

    def _build_keys(self, genes: pl.DataFrame) -> list[pl.DataFrame]:
        """Return a table of `row` and `key` for each kind of identifier that `genes` can map to.

        Gene maps are chained greedily. Each step joins the unused map that has the column with the
        largest overlap with a kind of identifier that is already available.
        """
        has_symbols = (genes["symbol"] != genes["gene"]).any()
        id_columns = ["gene", "symbol"] if has_symbols else ["gene"]
        key_tables = [
            _normalise_ids(genes[column]).to_frame().with_row_index("row") for column in id_columns
        ]
        unused_maps = [
            [_normalise_ids(ids) for ids in gene_map.table] for gene_map in self.gene_maps
        ]
        while unused_maps:
            _, keys_index, map_index, column_index = max(
                (keys["key"].is_in(ids.drop_nulls().implode()).sum(), i, j, k)
                for i, keys in enumerate(key_tables)
                for j, columns in enumerate(unused_maps)
                for k, ids in enumerate(columns)
            )
            columns = unused_maps.pop(map_index)
            join_ids = columns.pop(column_index)
            for target_ids in columns:
                lookup = pl.DataFrame({"key": join_ids, "target": target_ids}).drop_nulls().unique()
                translated = key_tables[keys_index].join(lookup, "key")
                key_tables.append(translated.select("row", key="target").unique())
        return key_tables


def _normalise_ids(names: pl.Series) -> pl.Series:
    """Upper-case `names`, and strip Ensembl versions, STRING species prefixes and a final ".0"."""
    keys = names.str.to_uppercase().rename("key")
    if not keys.str.contains("[.,:]").any():
        return keys
    keys = keys.str.replace(r"^(?:\d+\.|GENE:)?(ENS[A-Z]*\d+)(?:\.[\d_]+)?$", "$1")
    return keys.str.replace(r"^(\d+)[.,]0$", "$1")


def _describe_id_type(names: pl.Series) -> str:
    """Return the majority kind of identifier with an example, as in "Entrez ids such as 7157"."""
    if not len(names):
        return "none"
    keys = _normalise_ids(names)
    example = names[len(names) // 2][:40]
    for id_type, pattern in _ID_TYPE_PATTERNS.items():
        if keys.str.contains(pattern).sum() / len(keys) > 0.5:
            return f"{id_type} such as {example}"
    return f"symbols such as {example}"
