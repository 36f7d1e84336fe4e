"""The components of `genetics.pca`, compared with a dense decomposition."""

import numpy as np
import pytest

import multimorb as mm
from tests.support.genotypes import get_biobank, simulate_calls, write_bed_fileset
from tests.support.sumstats import write_panel


def standardise_calls(calls):
    """Return (G - 2p) / √(2p (1 - p)) for (variants, samples) `calls`, with 0 where missing."""
    calls = np.where(calls < 0, np.nan, calls)
    mean = np.nanmean(calls, axis=1, keepdims=True)
    return np.nan_to_num((calls - mean) / np.sqrt(mean * (1 - mean / 2)))


def get_components(result):
    return result.pcs.drop("FID", "IID").to_numpy()


def test_components_match_svd_and_separate_the_simulated_regions(tmp_path):
    biobank = get_biobank()
    genotypes = write_panel(tmp_path / "g", biobank.variants, biobank.calls)
    keep = mm.read_people([f"p{number}" for number in range(1, 1201)])
    result = mm.genetics.pca(genotypes, components=3, keep=keep)
    components = get_components(result)

    is_used = biobank.variants["rsid"].is_in(result.loadings["id"].implode()).to_numpy()
    standardised = standardise_calls(biobank.calls[is_used, :1200])
    _, singular_values, right_vectors = np.linalg.svd(standardised, full_matrices=False)
    expected_explained = singular_values[:3] ** 2 / np.sum(singular_values**2)
    expected_loadings = standardised @ components / singular_values[:3]
    assert abs(np.diag(right_vectors[:3] @ components)) == pytest.approx(1, abs=1e-4)
    assert result.eigenvalues["explained"].to_numpy() == pytest.approx(expected_explained)
    assert result.loadings[:, -3:].to_numpy() == pytest.approx(expected_loadings, abs=1e-6)

    is_north = biobank.covar["region"][:1200] == "north"
    assert abs(np.corrcoef(components[:, 0], is_north)[0, 1]) > 0.8
    assert result.variants["n_variants"].sum() == 2000
    assert mm.genetics.pca(genotypes, components=3, keep=keep, threads=1).pcs.equals(result.pcs)


def test_float32_iteration_on_large_matrix_gives_eigenvectors(tmp_path):
    rng = np.random.default_rng(5)
    population = np.arange(2100) % 3
    eaf = rng.uniform(0.2, 0.8, (2100, 1)) + rng.normal(0, 0.03, (2100, 3))[:, population]
    calls = np.where(rng.random(eaf.shape) < 0.01, -9, rng.binomial(2, eaf))
    genotypes = write_bed_fileset(tmp_path / "g", calls)
    result = mm.genetics.pca(genotypes, components=2, r2=1, long_range_ld=True)

    standardised = standardise_calls(calls)
    components = get_components(result)
    eigenvalues = result.eigenvalues["eigenvalue"].to_numpy()
    product = standardised.T @ (standardised @ components) / len(standardised)
    assert product == pytest.approx(components * eigenvalues, abs=1e-4)
    assert eigenvalues.min() > 5  # The eigenvalues of noise are below 4.


def test_components_are_invariant_to_sample_order_and_allele_coding(tmp_path):
    calls = simulate_calls(np.random.default_rng(4), 60, 37, missing=0.02)
    expected = mm.genetics.pca(write_bed_fileset(tmp_path / "a", calls), components=4, r2=1)

    order = np.arange(37)[::-1]
    write_bed_fileset(tmp_path / "b", np.where(calls < 0, -9, 2 - calls)[:, order])
    (tmp_path / "b.fam").write_text("".join(f"p{i + 1} p{i + 1} 0 0 2 -9\n" for i in order))
    actual = mm.genetics.pca(mm.read_genotypes(tmp_path / "b"), components=4, r2=1)
    assert get_components(actual)[order] == pytest.approx(get_components(expected), abs=1e-8)


def test_more_components_than_the_rank_raises_error(tmp_path):
    calls = simulate_calls(np.random.default_rng(4), 60, 37, missing=0.02)
    with pytest.raises(mm.InputError, match="give only 36 components"):
        mm.genetics.pca(write_bed_fileset(tmp_path / "g", calls), components=40, r2=1)
