"""Polygenic scores, compared with PLINK 2 and with direct computation."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.genotypes import (
    fit_exact_linear,
    fit_exact_logistic,
    make_phenotypes,
    simulate_calls,
    write_bed_fileset,
    write_pgen_fileset,
)
from tests.support.sumstats import call_without_warnings, make_variants

CALLS = simulate_calls(np.random.default_rng(3), 4, 300, 0.1)
MEAN_DOSAGES = np.nanmean(np.where(CALLS < 0, np.nan, CALLS), axis=1, keepdims=True)
DOSAGES = np.where(CALLS < 0, MEAN_DOSAGES, CALLS)
EXPECTED_SCORE = 0.5 * DOSAGES[0] - 2 * (2 - DOSAGES[1]) + DOSAGES[3]
#: The weights of `EXPECTED_SCORE` in several formats.
WEIGHT_FILES = {
    "plink": "rs1 A 0.5\nrs2 G -2\nrs4 A 1\n",
    "prs_cs": "1\trs1\t1000\tA\tG\t0.5\n1\trs2\t2000\tC\tT\t-2\n1\trs4\t4000\tA\tG\t1\n",
    "pgs_catalog": (
        "#pgs_id=PGS0\nrsID\tchr_name\tchr_position\teffect_allele\teffect_weight\thm_chr\thm_pos\n"
        "\t1\t7\tA\t0.5\t1\t1000\n\t1\t8\tG\t-2\t1\t2000\n\t1\t9\tA\t1\t1\t4000\n"
    ),
    "decimal_comma": (
        "ID;A1;A2;Beta;SE\n1:1000:G:A;a;g;0,5;1\n1:2000:G:A;g;a;-2;1\n1:4000:G:A;a;g;1;1\n"
    ),
    "duplicates": (
        "SNP,A1,W\nrs4,A,1\nrs4,A,1\nrs1,A,0.5\nrs2,G,-2\nrs3,A,1\nrs3,A,2\nrs9,A,1\nrs1,C,4\n"
    ),
}


@pytest.mark.parametrize("suffix", [".bed", ".pgen", ".bgen"])
def test_scores_match_plink(reference, suffix):
    directory = reference / "genetics/gwas"
    genotypes = mm.read_genotypes(directory / f"study{suffix}")
    weights = mm.read_weights(directory / "score_weights.tsv")
    actual = mm.genetics.score(genotypes, weights=weights).scores
    expected = pl.read_csv(directory / "plink2.sscore", separator="\t")
    allele_counts = actual.select("IID", 2 * pl.col("n_called"))
    assert allele_counts.rows() == expected["IID", "ALLELE_CT"].rows()
    assert actual["W1", "W2"].to_numpy() == pytest.approx(expected[:, -2:].to_numpy(), abs=5e-6)


@pytest.mark.parametrize("file_format", WEIGHT_FILES)
def test_every_weight_format_gives_the_same_score(tmp_path, file_format):
    (tmp_path / "weights.txt").write_text(WEIGHT_FILES[file_format])
    weights = mm.read_weights(tmp_path / "weights.txt")
    hard_calls = write_bed_fileset(tmp_path / "calls", CALLS)
    dosages = write_pgen_fileset(tmp_path / "dosages", CALLS)
    for genotypes in (hard_calls, dosages):
        result = call_without_warnings(mm.genetics.score, genotypes, weights=weights)
        assert result.scores[:, -1].to_numpy() == pytest.approx(EXPECTED_SCORE)
        assert result.variants["n_variants"].sum() == len(weights.variants)
        assert len(result.dropped) == len(weights.variants) - 3


def test_associations_match_regressions_on_the_standardised_score(tmp_path):
    rng = np.random.default_rng(4)
    covariate = rng.standard_normal(300)
    y = EXPECTED_SCORE + 3 * rng.standard_normal(300)
    is_case = y > -1
    weights = make_variants([1000, 2000, 3000, 4000]).with_columns(
        weight_varying=pl.Series([0.5, 2, None, 1]), weight_constant=0.0
    )
    result = mm.genetics.score(
        write_bed_fileset(tmp_path / "calls", CALLS),
        weights=mm.read_weights(weights),
        pheno=make_phenotypes(y=y, disease=is_case.astype(int)),
        covar=make_phenotypes(covariate=covariate),
    )

    x = (EXPECTED_SCORE - EXPECTED_SCORE.min()) / EXPECTED_SCORE.std(ddof=1)
    linear, logistic, constant, _ = result.associations.rows(named=True)
    actual_linear = (linear["beta"], linear["se"], -np.log10(linear["p"]))
    assert actual_linear == pytest.approx(fit_exact_linear(x, y, covariate))
    expected_logistic = fit_exact_logistic(x, is_case.astype(float), covariate)
    assert (logistic["beta"], logistic["se"]) == pytest.approx(expected_logistic, rel=1e-3)
    assert (constant["beta"], constant["note"]) == (None, "the score does not vary")
    assert result.summary["n_variants"].to_list() == [3, 4]
    assert set(mm.figures(result)) == {"associations", "scores"}


def test_unusable_weights_are_rejected(tmp_path):
    genotypes = write_bed_fileset(tmp_path / "calls", CALLS)
    table = pl.DataFrame({"rsid": ["rs7"], "effect_allele": "A", "effect_weight": 1.0})
    with pytest.raises(mm.InputError, match="0 of the 1 variant from the weights matched"):
        mm.genetics.score(genotypes, weights=mm.read_weights(table))
    with pytest.raises(mm.InputError, match="Weights need rows of"):
        mm.read_weights(table.drop("rsid"))
