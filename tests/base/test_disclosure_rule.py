"""The minimum cell count rule, and its protection against disclosure by subtraction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multimorb.base.disclosure import DisclosureRule, MaskedCount, compute_effective_count

RULE = DisclosureRule(10)
COUNTS = st.lists(st.integers(0, 40), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, "0"), (1, "<10"), (9, "<10"), (10, "10"), (90, "90"), (91, ">90"), (100, "100")],
)
def test_count_and_its_complement_are_masked(count, expected):
    assert RULE.mask_count(count, 100).cell_text == expected
    assert DisclosureRule(1).mask_count(count, 100) == MaskedCount(count)


@given(COUNTS, st.integers(1, 9), st.integers(1, 9))
def test_masked_partition_does_not_depend_on_small_cell(counts, first, second):
    total = sum(counts) + 100
    masked = [
        RULE.merge_counts([n, *counts, 100 - n], total, target_index=-1) for n in (first, second)
    ]
    assert masked[0] == masked[1]
    assert sum(count.plot_value for count in masked[0]) == total


@given(COUNTS)
def test_nested_counts_have_no_small_difference(losses):
    masked = RULE.merge_nested_counts(1000 - np.cumsum(losses), 1000)
    assert not RULE.is_small(-np.diff([1000, *(count.value for count in masked)])).any()


@given(COUNTS)
def test_selected_steps_have_no_small_increment(events):
    cumulative = np.cumsum(events)
    selected = cumulative[RULE.select_steps(cumulative, sum(events))]
    assert (np.diff([0, *selected]) >= 10).all()
    assert not RULE.is_small(sum(events) - selected).any()


@given(COUNTS)
def test_histogram_has_no_small_bin_or_remainder(counts):
    masked = RULE.suppress_bins(np.array([50, *counts]), 50 + sum(counts))
    assert not RULE.is_small(np.append(masked, 50 + sum(counts) - masked.sum())).any()


def test_effective_count_detects_dominance():
    values = np.random.default_rng(1).normal(size=3000)
    assert compute_effective_count(values) == pytest.approx(1000, rel=0.1)
    assert compute_effective_count(np.append(values, 1e4)) == 1
    assert compute_effective_count(np.repeat([0, 0.002, 1], [3000, 40, 7])) == 7


def test_subgroup_does_not_reveal_merged_total():
    stated_total = MaskedCount(100, "≈")
    cells = [RULE.mask_subgroup(count, 97, stated_total).cell_text for count in (3, 50, 95, 97)]
    assert cells == ["<10", "50", ">90", "≈100"]
