"""Matching of gene identifiers between inputs."""

import polars as pl

import multimorb as mm
from multimorb.biology.gene_ids import GeneIdMatcher
from tests.support.annotation import THREE_GENES


def test_gene_maps_are_chained_but_only_one_numeric_id_type_matches():
    genes = pl.DataFrame({"gene": ["ENSG01.4", "ENSG02", "ENSG03"]})
    genes = genes.with_columns(symbol=pl.lit(None, pl.String))
    symbols = ["A", "B", "C"]
    ensembl_map = pl.DataFrame({"ensembl": ["ENSG01", "ENSG02", "ENSG03"], "symbol": symbols})
    numeric_map = pl.DataFrame({"symbol": symbols, "entrez": [7, 8, 5], "hgnc_id": [1, 2, 9]})
    matcher = GeneIdMatcher([mm.read_gene_map(numeric_map), mm.read_gene_map(ensembl_map)])
    actual = matcher.match_names(genes, pl.Series(["7", "8.0", "9"]), "a", "b")
    assert actual.rows() == [(0, "7"), (1, "8.0")]


def test_symbols_converted_to_dates_give_a_warning():
    matcher = GeneIdMatcher([])
    pairs = matcher.match_names(THREE_GENES, pl.Series(["FWD", "REV", "2-Sep"]), "a", "b")
    assert len(pairs) == 2
    assert "b: a spreadsheet seems to have converted 1 symbol to dates" in matcher.warnings[0]
