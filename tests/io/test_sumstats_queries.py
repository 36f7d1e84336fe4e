"""The row predicates of queries, and the in-memory subsets that they select."""

import polars as pl
import pytest

import multimorb as mm
from multimorb.data.sumstats import PValueQuery, RegionQuery, ScanStatistics, build_predicate
from multimorb.data.sumstats_subset import SumstatsSubset
from multimorb.data.variants import VariantQuery

ROWS = pl.DataFrame(
    [
        ("rs1", None, "1", 100, 9.0),
        ("rs2", "rs20", "1", 200, 1.0),
        (None, None, "2", 100, 1.0),
        ("rs4", None, None, None, None),
    ],
    schema=["rsid", "aliases", "chrom", "pos", "neg_log10_p"],
    orient="row",
).with_row_index()
REGION_QUERY = RegionQuery(pl.DataFrame({"chrom": ["2"], "start": [100], "end": [200]}))


def select_indices(query, **options):
    return ROWS.filter(build_predicate(query, **options))["index"].to_list()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (None, [0, 1, 2, 3]),
        (PValueQuery(1e-9), [0]),
        (REGION_QUERY, [2]),
        (VariantQuery.from_rsids(["rs4"]), [1, 3]),  # A row with aliases is always a candidate.
        (VariantQuery.from_labels(["2:100"]), [0, 1, 2]),
        ((PValueQuery(1e-9), REGION_QUERY), [0, 2]),
    ],
)
def test_predicate_selects_expected_rows(query, expected):
    assert select_indices(query) == expected


def test_include_missing_p_affects_only_p_value_queries():
    assert select_indices(PValueQuery(1e-9), include_missing_p=True) == [0, 3]
    assert select_indices((PValueQuery(1e-9), REGION_QUERY), include_missing_p=True) == [0, 2, 3]
    assert select_indices(VariantQuery.from_rsids(["rs1"]), include_missing_p=True) == [0, 1]


def test_subset_scan_returns_independent_copy_of_counts():
    table = pl.DataFrame({"SNP": ["rs1", "rs2"], "EA": "A", "BETA": 0.1, "SE": [0.01, 0.0]})
    subset = SumstatsSubset.from_query(mm.read_sumstats(table), None)
    statistics = ScanStatistics()
    (rows,) = subset.scan_rows(None, statistics)
    assert (len(rows), statistics.n_rows, statistics.n_usable) == (2, 2, 1)
    statistics.exclusion_counts.clear()
    assert subset.statistics.n_usable == 1
