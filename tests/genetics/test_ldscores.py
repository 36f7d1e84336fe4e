"""Computation, writing and reading of LD scores."""

import numpy as np
import pytest

import multimorb as mm
from tests.support.genotypes import get_biobank
from tests.support.sumstats import make_variants, write_panel


def test_scores_are_close_to_ldsc(reference):
    """LDSC rounds its windows outwards, so the scores are not identical."""
    expected = mm.read_ldscores(reference / "genetics/ldsc/22")
    actual = mm.genetics.ldscores(mm.read_genotypes(reference / "genetics/panel/eur_chr22")).scores
    assert actual.m == expected.m
    assert actual.table["rsid"].equals(expected.table["rsid"])
    assert np.corrcoef(actual.table["score"], expected.table["score"])[0, 1] > 0.9999
    assert (actual.table["score"] - expected.table["score"]).abs().quantile(0.95) < 0.47


def compute_exact_scores(calls, positions, window_bp):
    """Return LD scores from the complete correlation matrix of mean-imputed genotypes."""
    dosages = np.where(calls < 0, np.nan, calls)
    r2 = np.corrcoef(np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))) ** 2
    corrected_r2 = r2 - (1 - r2) / (calls.shape[1] - 2)
    return np.sum(corrected_r2, axis=1, where=abs(positions - positions[:, None]) <= window_bp)


def test_scores_are_exact_and_survive_a_round_trip(tmp_path, monkeypatch):
    monkeypatch.setattr("multimorb.genetics._ldsc.ldscores._VARIANTS_PER_TASK", 300)
    monomorphic_index = 5
    calls = get_biobank().calls[:700, :300].copy()
    calls[monomorphic_index] = 0
    positions = np.cumsum(np.random.default_rng(2).integers(0, 2000, 700)) + 1
    panel = write_panel(tmp_path / "panel", make_variants(positions), calls)
    extract = mm.read_variants([f"rs{number}" for number in range(1, 651)])
    result = mm.genetics.ldscores(panel, kb=50, extract=extract)
    expected = compute_exact_scores(
        np.delete(calls, monomorphic_index, axis=0), np.delete(positions, monomorphic_index), 50_000
    )[:649]
    assert result.scores.table["score"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert result.variants["n_variants"].to_list() == [1, 50, 649]

    directory = mm.save(result, tmp_path / "out", report=False)
    (directory / "1_old.l2.ldscore.gz").write_bytes(b"")
    (directory / "2.l2.ldscore.gz").write_bytes((directory / "1.l2.ldscore.gz").read_bytes())
    with pytest.raises(mm.InputError, match=r"2\.l2\.M_5_50"):
        mm.read_ldscores(directory)
    restored = mm.read_ldscores(directory / "1")
    assert restored.m == result.scores.m
    assert restored.table["score"].to_numpy() == pytest.approx(expected, abs=2e-4)


def test_centimorgan_window_requires_a_genetic_map(tmp_path):
    calls = get_biobank().calls[:20, :300]
    panel = write_panel(tmp_path / "panel", make_variants(1000 * np.arange(1, 21)), calls)
    with pytest.raises(mm.InputError, match="no genetic positions"):
        mm.genetics.ldscores(panel, cm=1)
