"""Haplotype LD and proxy search, against a grid search of the likelihood."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.ld_panel import CALLS, HAPLOTYPES, N_SAMPLES, RSIDS, VARIANTS, compute_pairwise_r
from tests.support.reference_implementations import compute_haplotype_r
from tests.support.sumstats import capture_warnings, write_panel


def compute_expected_r(calls, weights=None):
    return [compute_haplotype_r(first, second, weights) for first, second in combinations(calls, 2)]


def test_r_maximises_the_haplotype_likelihood(tmp_path):
    actual = compute_pairwise_r(write_panel(tmp_path / "p", VARIANTS, CALLS))
    assert actual == pytest.approx(compute_expected_r(CALLS), abs=2e-5)


@pytest.mark.parametrize("seed", range(4))
def test_r2_is_the_global_maximum_of_a_multimodal_likelihood(seed, tmp_path):
    rng = np.random.default_rng(seed)
    calls = rng.choice([0, 1, 2], (10, 13), p=[0.25, 0.6, 0.15]).astype(np.int8)
    actual = compute_pairwise_r(write_panel(tmp_path / "p", VARIANTS, calls))
    assert np.square(actual) == pytest.approx(np.square(compute_expected_r(calls)), abs=1e-4)


@pytest.mark.parametrize("chrom", ["X", "23", "chrX"])
def test_male_counts_as_one_haplotype_on_x(chrom, tmp_path):
    is_male = np.arange(N_SAMPLES) % 3 == 0
    calls = np.where(is_male, 2 * HAPLOTYPES[:, 0], CALLS)
    panel = write_panel(tmp_path / "p", VARIANTS.with_columns(chrom=pl.lit(chrom)), calls, is_male)
    expected = compute_expected_r(calls, np.where(is_male, 0.5, 1))
    assert compute_pairwise_r(panel) == pytest.approx(expected, abs=2e-5)


def test_non_founders_are_excluded(tmp_path):
    write_panel(tmp_path / "p", VARIANTS, CALLS)
    fam_lines = (f"f p{i} {'p0' if i >= 100 else 0} 0 2 -9\n" for i in range(N_SAMPLES))
    (tmp_path / "p.fam").write_text("".join(fam_lines))
    founders = write_panel(tmp_path / "founders", VARIANTS, CALLS[:, :100])
    assert compute_pairwise_r(mm.read_genotypes(tmp_path / "p")) == compute_pairwise_r(founders)


def test_proxies_within_the_window_are_sorted_by_r2(tmp_path):
    panel = write_panel(tmp_path / "p", VARIANTS, CALLS)
    r2 = {RSIDS[j]: compute_haplotype_r(CALLS[4], CALLS[j]) ** 2 for j in (1, 2, 3, 5, 6, 7)}
    expected = sorted((rsid for rsid in r2 if r2[rsid] >= 0.5), key=r2.get, reverse=True)
    with capture_warnings() as messages:
        result = mm.genetics.proxies(["rs5", "rs99"], ld=panel, r2=0.5, kb=3)
    assert result.pairs["partner"].to_list() == expected
    assert "absent from the LD panel: rs99" in messages[0]
