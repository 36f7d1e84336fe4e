"""Interval overlap, compared with an all-pairs search."""

import numpy as np
import polars as pl
import pytest

from multimorb.data.regions import build_region_predicate, find_overlaps, is_in_regions


@pytest.fixture(scope="module")
def positions():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"chrom": rng.choice(["1", "2", "X"], 300), "pos": rng.integers(1, 60, 300)}
    )
    return pl.concat([table, pl.DataFrame({"chrom": ["1", None], "pos": [None, 20]})])


@pytest.fixture(scope="module")
def regions():
    rng = np.random.default_rng(1)
    starts = rng.integers(-5, 60, 12)
    return pl.DataFrame(
        {
            "chrom": rng.choice(["1", "X"], 12),
            "start": starts,
            "end": starts + rng.integers(0, 9, 12),
        }
    )


def find_expected_pairs(positions, regions, match_chromosome=True):
    return {
        (position_index, region_index)
        for position_index, (chrom, pos) in enumerate(positions.iter_rows())
        for region_index, (region_chrom, start, end) in enumerate(regions.iter_rows())
        if pos is not None and start <= pos <= end
        if chrom == region_chrom or not match_chromosome
    }


def select_indices(positions, predicate):
    return set(positions.with_row_index().filter(predicate)["index"])


def test_overlap_join_returns_each_pair_once(positions, regions):
    actual = sorted(zip(*find_overlaps(positions, regions), strict=True))
    assert actual == sorted(find_expected_pairs(positions, regions))


def test_both_predicates_select_the_overlapping_positions(positions, regions):
    expected = {index for index, _ in find_expected_pairs(positions, regions)}
    assert select_indices(positions, build_region_predicate(regions)) == expected
    assert select_indices(positions, is_in_regions(*regions.iter_rows())) == expected


def test_predicate_can_ignore_chromosomes(positions, regions):
    pairs = find_expected_pairs(positions, regions, match_chromosome=False)
    predicate = build_region_predicate(regions, match_chromosome=False)
    assert select_indices(positions.drop("chrom"), predicate) == {index for index, _ in pairs}
