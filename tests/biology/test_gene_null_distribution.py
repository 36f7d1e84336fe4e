"""Null distributions of the gene tests, compared with exact results and with simulation."""

import numpy as np
import pytest
from scipy import stats

from multimorb.biology._genes._kernels import compute_log_tail
from multimorb.biology._genes.null_distribution import GeneNullDistribution, combine_p_values
from multimorb.numerics.inference import compute_abs_z


def standardise_rows(dosages):
    centred = dosages - dosages.mean(axis=1, keepdims=True)
    return (centred / np.linalg.norm(centred, axis=1, keepdims=True)).astype(np.float32)


def simulate_ld_blocks(rng, n_variants, n_samples, block_size):
    """Return standardised genotypes in blocks of `block_size` strongly correlated variants."""
    shared = rng.standard_normal((n_variants // block_size, n_samples)).repeat(block_size, axis=0)
    return standardise_rows(shared + 0.4 * rng.standard_normal((n_variants, n_samples)))


@pytest.mark.parametrize("df", [1, 2, 7, 300, 5000])
def test_equal_eigenvalues_give_chi_squared_in_both_tails(df):
    quantiles = stats.chi2.isf([1 - 1e-6, 0.9, 0.5, 0.45, 0.01, 1e-12, 1e-250], df)
    for statistic in (*quantiles, df):
        actual = compute_log_tail(np.ones(df), statistic)
        assert actual == pytest.approx(stats.chi2.logsf(statistic, df), abs=1e-7)


@pytest.mark.parametrize("n_copies", [1, 6])
@pytest.mark.parametrize("neg_log10_p", [0.01, 0.3, 2, 30, 900])
def test_copies_of_one_variant_give_its_p_value(n_copies, neg_log10_p):
    dosages = np.random.default_rng(0).random((1, 50)).repeat(n_copies, axis=0)
    null = GeneNullDistribution(standardise_rows(dosages), seed=1)
    mean = null.run_mean_test(np.full(n_copies, compute_abs_z(neg_log10_p) ** 2))
    top = null.run_top_test(neg_log10_p)
    (combined,) = combine_p_values([mean], [top])
    np.testing.assert_allclose([mean, top, combined], neg_log10_p, atol=2e-3)


@pytest.mark.parametrize(("n_variants", "n_samples"), [(40, 300), (1200, 60)])
def test_both_tests_match_simple_monte_carlo(n_variants, n_samples):
    rng = np.random.default_rng(1)
    genotypes = simulate_ld_blocks(rng, n_variants, n_samples, block_size=8)
    z = rng.standard_normal((20_000, n_samples), np.float32) @ genotypes.T
    null = GeneNullDistribution(genotypes, seed=1)
    for p in (0.8, 0.3, 0.05):
        chi2_sum = np.quantile((z**2).sum(axis=1), 1 - p)
        max_z = np.quantile(abs(z).max(axis=1), 1 - p)
        mean = null.run_mean_test(np.array([float(chi2_sum)]))
        top = null.run_top_test(-np.log10(2 * stats.norm.sf(max_z)))
        assert 10**-mean == pytest.approx(p, rel=0.08)
        assert 10**-top == pytest.approx(p, rel=0.08)


@pytest.mark.parametrize(("n_variants", "n_samples"), [(8, 300), (320, 300), (1200, 60)])
def test_shared_draws_match_a_separate_distribution(n_variants, n_samples):
    rng = np.random.default_rng(2)
    genotypes = simulate_ld_blocks(rng, n_variants, n_samples, block_size=4)
    variant_mask = rng.permutation(n_variants) >= n_variants // 5
    complete = GeneNullDistribution(genotypes, seed=1)
    complete.run_mean_test(np.ones(n_variants))  # The subset must not inherit cached eigenvalues.
    shared = complete.select_variants(variant_mask)
    separate = GeneNullDistribution(genotypes[variant_mask], seed=1)

    chi2 = np.full(variant_mask.sum(), 3.0)
    assert shared.run_mean_test(chi2) == pytest.approx(separate.run_mean_test(chi2), rel=1e-5)
    for neg_log10_p in (1, 3, 5, 40):
        actual = 10 ** -shared.run_top_test(neg_log10_p)
        expected = 10 ** -separate.run_top_test(neg_log10_p)
        assert actual == pytest.approx(expected, rel=0.06, abs=0)


@pytest.mark.parametrize(
    ("n_variants", "n_copies"), [(1, 1), (2, 1), (90, 1), (90, 9), (400, 4), (400, 400)]
)
def test_eigenvalues_match_numpy(n_variants, n_copies):
    dosages = np.random.default_rng(n_variants).random((n_variants // n_copies, 120))
    genotypes = standardise_rows(dosages.repeat(n_copies, axis=0))
    positive = GeneNullDistribution(genotypes, seed=1).eigenvalues
    actual = np.pad(positive, (n_variants - len(positive), 0))
    expected = np.linalg.eigvalsh(genotypes.astype(float) @ genotypes.T)
    np.testing.assert_allclose(actual, expected, atol=2e-6 * expected[-1])


@pytest.mark.parametrize("p", [0.05, 1e-3, 1e-20])
def test_independent_variants_give_the_sidak_correction(p):
    null = GeneNullDistribution(np.eye(30, 100, dtype=np.float32), seed=1)
    actual = 10 ** -null.run_top_test(-np.log10(p))
    assert actual == pytest.approx(-np.expm1(30 * np.log1p(-p)), rel=0.03, abs=0)
