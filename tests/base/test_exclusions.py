"""The exclusion log."""

import pickle

import numpy as np
import polars as pl
import pytest

from multimorb.data.exclusions import Exclusion, ExclusionLog


@pytest.mark.parametrize("mask", [np.array([True, False, True]), pl.Series([True, None, True])])
def test_exclude_counts_true_values(mask):
    log = ExclusionLog()
    assert log.exclude(mask, "rare") == 2
    assert log.exclude(mask[:1], "rare") == 1
    assert log.counts == {"rare": 3}
    assert log.n_excluded == 3


def test_table_keeps_order_of_first_report_and_omits_zero_counts():
    log = ExclusionLog()
    log.exclude(np.zeros(3, bool), "rare")
    log.exclude(np.zeros(3, bool), "duplicate")
    log.add_counts({"missing": 1200, "rare": 2})
    table = log.to_table(7, "analysed", "n_variants")
    assert table.schema == {"fate": pl.String, "n_variants": pl.Int64}
    assert table.rows() == [("rare", 2), ("missing", 1200), ("analysed", 7)]
    assert log.format_summary() == "2: rare; 1,200: missing"


def test_empty_log_has_only_the_retained_row():
    log = ExclusionLog()
    assert log.to_table(0, "analysed", "n_people").rows() == [("analysed", 0)]
    assert log.format_summary() == ""


def test_add_reasons_sorts_new_reasons_and_skips_nulls():
    log = ExclusionLog()
    log.add_reasons(pl.Series("count", ["rare", None, "missing", "rare"]))
    assert list(log.counts.items()) == [("missing", 1), ("rare", 2)]


def test_exclude_names_records_each_item():
    log = ExclusionLog()
    log.exclude_names([], "unused")
    log.exclude_names(["height", "weight"], "small sample", ["n = 10", "n = 20"])
    log.exclude_names(iter(["age"]), "duplicate")
    assert log.records == [
        Exclusion("height", "small sample", "n = 10"),
        Exclusion("weight", "small sample", "n = 20"),
        Exclusion("age", "duplicate", None),
    ]
    assert list(log.counts.items()) == [("small sample", 2), ("duplicate", 1)]


def test_log_survives_pickling():
    log = ExclusionLog()
    log.exclude_names(["rs1"], "rare")
    assert pickle.loads(pickle.dumps(log)) == log
