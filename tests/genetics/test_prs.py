"""PRS-CS, compared with the original program and with a block Gibbs sampler."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.linalg import solve_triangular

import multimorb as mm
from multimorb.genetics._prs.gibbs import PrsCsSampler, sample_local_shrinkage
from tests.support.genotypes import get_biobank
from tests.support.sumstats import flip_strand, swap_alleles, write_panel
from tests.support.tables import read_tsv

SHORT_CHAIN = {"iterations": 30, "burn_in": 10}


def compute_score_correlation(first_weights, second_weights, ld_blocks):
    """Return the correlation of two polygenic scores that the reference LD implies."""
    variants = ld_blocks.read_variants()
    eaf = variants["eaf"].to_numpy()
    effects = np.array([first_weights, second_weights]) * np.sqrt(2 * eaf * (1 - eaf))
    covariance = sum(
        effects[:, rows] @ ld @ effects[:, rows].T for rows, ld in ld_blocks.iter_blocks(variants)
    )
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.parametrize("phi", [0.01, None])
def test_weights_match_prs_cs(reference, run_command, phi):
    directory = reference / "genetics/prscs"
    ld_directory = directory / "ldblk_1kg_eur"
    options = ["--ld", ld_directory, "--extract", directory / "test.bim"]
    options += ["--n", 200_000, "--iterations", 3000, "--out", "out"]
    if phi:
        options += ["--phi", phi]
    run_command("genetics", "prs", directory / "sumstats_se.txt", *options)

    actual_table = read_tsv("out/weights.tsv")
    expected_table = read_tsv(directory / "expected_effects.tsv")
    assert actual_table["rsid"].equals(expected_table["SNP"])
    actual = actual_table[:, -1].to_numpy()
    seed_columns = pl.selectors.starts_with("phi" if phi else "auto")
    signs = np.where(actual_table["effect_allele"] == expected_table["A1"], 1, -1)
    expected = expected_table.select(seed_columns).mean_horizontal().to_numpy() * signs

    assert compute_score_correlation(actual, expected, mm.read_ld_blocks(ld_directory)) > 0.98
    if phi:
        assert np.corrcoef(actual, expected)[0, 1] > 0.987  # The agreement of two PRS-CS seeds.
        assert actual @ expected / (expected @ expected) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("scale", [0, 0.01, 2])
def test_local_shrinkage_is_generalised_inverse_gaussian(scale):
    rng = np.random.default_rng(0)
    psi = sample_local_shrinkage(np.full(20_000, float(scale)), np.full(20_000, 3.0), rng)
    if scale:
        expected = stats.geninvgauss(0.5, 6 * scale, scale=scale)
    else:
        expected = stats.gamma(0.5, scale=1 / 3)
    assert stats.kstest(psi[:2000], expected.cdf).pvalue > 0.01
    assert psi.mean() == pytest.approx(expected.mean(), rel=0.04)


def run_block_gibbs(z, ld, n, phi, n_iterations, rng):
    """Return the (n_iterations, variants) draws of a sampler that updates all effects jointly."""
    n_variants = len(z)
    marginal_effects = z / np.sqrt(n)
    psi = np.ones(n_variants)
    variance = 1
    draws = []
    for _ in range(n_iterations):
        cholesky = np.linalg.cholesky(ld + np.diag(1 / psi))
        whitened = solve_triangular(cholesky, marginal_effects, lower=True)
        whitened += rng.normal(0, np.sqrt(variance / n), n_variants)
        beta = solve_triangular(cholesky.T, whitened)
        draws.append(beta)
        residual = max(1 - 2 * beta @ marginal_effects + whitened @ whitened, beta @ (beta / psi))
        variance = n / 2 * residual / rng.gamma((n + n_variants) / 2)
        delta = rng.gamma(1.5, 1 / (psi + phi))
        psi = np.minimum(1 / rng.wald(np.sqrt(2 * delta * variance / n) / abs(beta), 2 * delta), 1)
    return np.array(draws)


def test_single_site_sampler_matches_block_sampler():
    rng = np.random.default_rng(1)
    n = 2000
    phi = 0.01
    ld = 0.9 ** abs(np.arange(8) - np.arange(8)[:, None])
    z = ld @ np.array([0, 6, 0, 0, 0, 0, -3, 0]) + rng.multivariate_normal(np.zeros(8), ld)
    expected = run_block_gibbs(z, ld, n, phi, 12_000, rng)[200:].mean(axis=0)
    actual = PrsCsSampler(phi, iterations=12_000, burn_in=200).run([(z, ld)], n, rng).effects
    assert actual * np.sqrt(n) == pytest.approx(expected * np.sqrt(n), abs=0.25)


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """The simulated biobank's genotypes, placed on two chromosomes."""
    biobank = get_biobank()
    variants = biobank.variants.with_columns(
        chrom=pl.Series(["1"] * 1500 + ["2"] * 500), pos=np.arange(2000) + 1
    )
    return write_panel(tmp_path_factory.mktemp("biobank") / "panel", variants, biobank.calls)


@pytest.fixture(scope="module")
def gwas(panel):
    """A GWAS in the first 1,000 samples."""
    pheno = mm.read_phenotypes(get_biobank().pheno[:1000], only=["mood"])
    covar = mm.read_phenotypes(get_biobank().covar)
    return mm.genetics.gwas(panel, pheno=pheno, covar=covar, spline=["age"]).sumstats("mood")


def test_posterior_weights_predict_better_than_marginal_effects(panel, gwas):
    held_out = mm.read_phenotypes(get_biobank().pheno[1000:], only=["mood"])
    covar = mm.read_phenotypes(get_biobank().covar)

    def compute_r2(weights):
        result = mm.genetics.score(panel, weights=weights, pheno=held_out, covar=covar)
        return result.associations["explained"][0]

    posterior = mm.genetics.prs(gwas, ld=panel, iterations=400, burn_in=200).weights
    marginal = mm.read_weights(gwas.table().select("rsid", "effect_allele", "other_allele", "beta"))
    assert compute_r2(posterior) > compute_r2(marginal) + 0.02 > 0.05


def test_weights_depend_on_the_seed_but_not_on_threads_row_order_coding_or_scale(panel, gwas):
    def compute_weights(sumstats, **options):
        return mm.genetics.prs(sumstats, ld=panel, **SHORT_CHAIN, **options).tables()["weights"]

    rng = np.random.default_rng(2)
    table = swap_alleles(gwas.table().drop("z", "neg_log10_p"), rng.random(2000) < 0.5)
    table = table[rng.permutation(2000)].with_columns(pl.col("beta", "se") * 8)
    expected = compute_weights(gwas, threads=1)
    assert compute_weights(mm.read_sumstats(table, name="mood"), threads=3).equals(expected)
    assert not compute_weights(gwas, seed=2).equals(expected)


def test_palindromic_variants_are_excluded_if_strands_differ(panel, gwas):
    is_flipped = np.random.default_rng(2).random(2000) < 0.5
    table = flip_strand(gwas.table().drop("z", "neg_log10_p"), is_flipped)
    result = mm.genetics.prs(mm.read_sumstats(table), ld=panel, **SHORT_CHAIN)
    counts = dict(result.variants["fate", "n_variants"].iter_rows())
    assert counts["the variant is palindromic, and the files differ in strand"] > 200


def test_insufficient_gwas_is_rejected(panel, gwas):
    table = gwas.table().drop("z", "neg_log10_p")
    with pytest.raises(mm.InputError, match="shares too few variants"):
        mm.genetics.prs(mm.read_sumstats(table[:30]), ld=panel, **SHORT_CHAIN)
    with pytest.raises(mm.InputError, match="no sample size"):
        mm.genetics.prs(mm.read_sumstats(table.drop("n")), ld=panel, **SHORT_CHAIN)
