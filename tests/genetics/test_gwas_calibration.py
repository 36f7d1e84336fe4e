"""The distribution of the results of `genetics.gwas` at null variants."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import multimorb as mm
from tests.support.genotypes import (
    build_design,
    fit_logistic_newton,
    make_phenotypes,
    run_gwas,
    simulate_calls,
    write_bed_fileset,
)
from tests.support.sumstats import call_without_warnings

pytestmark = pytest.mark.slow


def test_null_p_values_are_uniform(tmp_path):
    rng = np.random.default_rng(4)
    n_samples = 2000
    calls = simulate_calls(rng, 4000, n_samples, missing=0.01)
    covariate = rng.standard_normal(n_samples)
    pheno = make_phenotypes(
        y=rng.permutation(rng.gamma(2, size=n_samples)) + covariate,
        d=(covariate + rng.logistic(size=n_samples) > 1).astype(int),
    )
    genotypes = write_bed_fileset(tmp_path / "g", calls)
    result = mm.genetics.gwas(genotypes, pheno=pheno, covar=make_phenotypes(c=covariate))

    for trait, lambda_gc in result.get_main_table().select("trait", "lambda_gc").rows():
        table = result.sumstats(trait).table()
        p_values = 10 ** -table["neg_log10_p"].to_numpy()
        median_chi2 = np.median(stats.chi2.isf(p_values, 1))
        assert stats.kstest(p_values, "uniform").pvalue > 0.01
        assert lambda_gc == pytest.approx(median_chi2 / 0.4549, rel=5e-3)
        assert np.mean(abs(table["z"].to_numpy()) < 1.96) == pytest.approx(0.95, abs=0.012)


def test_likelihood_ratio_controls_type_i_error_for_rare_variants_in_rare_disease(tmp_path):
    rng = np.random.default_rng(5)
    n_samples = 3000
    n_variants = 20_000
    calls = np.zeros((n_variants, n_samples), np.int8)
    carriers = rng.integers(n_samples, size=(n_variants, 12))
    calls[np.arange(n_variants)[:, None], carriers] = 1
    disease = (np.arange(n_samples) < 45).astype(float)
    genotypes = write_bed_fileset(tmp_path / "g", calls)
    actual = run_gwas(genotypes, make_phenotypes(y=disease))
    wald = run_gwas(genotypes, make_phenotypes(y=disease), paper=True)

    assert (wald["neg_log10_p"] > 4).sum() > 8  # The expected count is 2.
    assert (actual["neg_log10_p"] > 4).sum() <= 5
    assert (actual["neg_log10_p"] > 3).sum() <= 30
    assert actual["beta"].equals(wald["beta"])

    top_index = actual["neg_log10_p"].arg_max()
    design, _ = build_design(calls[top_index], disease, np.empty((n_samples, 0)))
    null_deviance = fit_logistic_newton(design[:, :1], disease).deviance
    full_deviance = fit_logistic_newton(design, disease).deviance
    expected_p = stats.chi2.sf(null_deviance - full_deviance, 1)
    assert actual["note"][top_index] == "p by likelihood ratio"
    assert 10 ** -actual["neg_log10_p"][top_index] == pytest.approx(expected_p, rel=1e-3)


def test_error_correlation_matches_correlation_of_null_z_scores(tmp_path):
    rng = np.random.default_rng(4)
    n_samples = 1000
    shared_factor, age = rng.standard_normal((2, n_samples))
    noise = rng.standard_normal((3, n_samples)) * [[0.5], [1], [1]]
    first, second, liability = shared_factor + 2 * age + noise
    pheno = make_phenotypes(
        a=first,
        b=np.where(np.arange(n_samples) % 2, -second, np.nan),
        c=(liability > 1).astype(float),
    )
    genotypes = write_bed_fileset(tmp_path / "g", simulate_calls(rng, 4000, n_samples))
    result = call_without_warnings(
        mm.genetics.gwas, genotypes, pheno=pheno, covar=make_phenotypes(age=age)
    )

    z = pl.col("beta") / pl.col("se")
    z_scores = [associations.table().select(z).to_series() for associations in result.results]
    actual = mm.read_correlation(result.tables()["correlation"], ["a", "b", "c"]).matrix
    np.testing.assert_allclose(actual, np.corrcoef(z_scores), atol=0.06)
    assert actual[0, 1] == pytest.approx(-1 / np.sqrt(1.25 * 2 * 2), abs=0.06)
