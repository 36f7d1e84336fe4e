"""Comparison of two clusterings: contingency table, Fisher's exact tests and Rand indices."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import multimorb as mm
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index, compute_rand_index
from tests.support.sumstats import capture_warnings


def test_tables_match_a_worked_example():
    first = dict(zip("abcdefghijk", [1, 1, 1, 1, 2, 2, 2, 2, 0, 0, 7], strict=True))
    second = dict(zip("abcdefghijz", [5, 5, 5, 3, 3, 3, 3, 3, 0, 5, 5], strict=True))
    with capture_warnings() as warnings:
        tables = mm.mr.compare(first, second).tables()
    assert tables["crosstab"].rows() == [("1", 1, 3, 0), ("2", 4, 0, 0), ("junk", 0, 1, 1)]
    assert tables["crosstab"].columns == ["first", "second_3", "second_5", "second_junk"]

    expected_test = stats.fisher_exact([[3, 1], [1, 5]])
    assert tables["pairs"].select("odds_ratio", "p").row(1) == pytest.approx(tuple(expected_test))
    expected_pairs = 13 * 16 / 45
    adjusted_rand = (9 - expected_pairs) / (14.5 - expected_pairs)
    assert tables["agreement"].row(0) == pytest.approx(("all", 10, adjusted_rand, 34 / 45))
    assert tables["dropped"]["id"].to_list() == ["k", "z"]
    assert len(warnings) == 2


def test_fisher_tests_control_type_i_error_for_independent_clusterings():
    rng = np.random.default_rng(1)
    names = [f"v{index}" for index in range(300)]
    tables = []
    for _ in range(100):
        first, second = (
            dict(zip(names, labels, strict=True)) for labels in rng.integers(0, 4, (2, 300))
        )
        tables.append(mm.mr.compare(first, second).tables()["pairs"])
    assert 0.02 < (pl.concat(tables)["p"] < 0.05).mean() < 0.055


def test_text_and_missing_cluster_labels_from_r_are_read():
    table = pl.DataFrame(
        {
            "observation": ["RS1", "rs2", "rs3", "rs4", "rs5"],
            "cluster": [1, 3, 4, 2, None],
            "cluster_class": ["1", "Null", "Junk", "2.0", "NA"],
        }
    )
    clusters = mm.read_clusters(table, words=True)
    assert clusters.labels == {"rs1": 1, "rs2": 3, "rs3": 0, "rs4": 2}
    assert clusters.get_name(3) == "null"
    assert clusters.n_unassigned == 1


def test_disjoint_clusterings_are_rejected():
    with pytest.raises(mm.InputError, match="0 members in common"):
        mm.mr.compare({"rs1": 1, "rs2": 2}, {"other": 1})


def test_adjusted_rand_index_matches_a_worked_example():
    first = np.array([0, 0, 0, 1, 1, 1])
    second = np.array([0, 0, 1, 1, 2, 2])
    assert compute_adjusted_rand_index(first, second) == pytest.approx((2 - 1.2) / (4.5 - 1.2))
    assert compute_adjusted_rand_index(first, 1 - first) == 1


def test_rand_index_of_one_member_is_nan():
    assert np.isnan(compute_rand_index(np.array([1]), np.array([1])))
