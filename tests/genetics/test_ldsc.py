"""Heritability and genetic correlation by LD score regression."""

import json
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import multimorb as mm
from multimorb.genetics._ldsc.regression import (
    LdscOptions,
    ReferenceScores,
    TraitStatistics,
    fit_genetic_covariance,
    fit_heritability,
)
from multimorb.io import files
from tests.support.sumstats import call_without_warnings, flip_strand, make_variants, swap_alleles

N_VARIANTS = 6000
N_SAMPLES = 20_000
VARIANTS = make_variants(1000 * np.arange(1, N_VARIANTS + 1))
SCORE_VALUES = 1 + np.random.default_rng(0).gamma(2, 10, N_VARIANTS)
LD_SCORES = mm.LdScores(
    name="toy",
    table=VARIANTS.select("rsid", "chrom", "pos", score=SCORE_VALUES, weight=SCORE_VALUES),
    counts=pl.DataFrame({"n_common": [100_000]}),
    sources=(),
)


def simulate_z(rng, rg=0.5, intercept=0.3, h2=0.4):
    """Return the (2, N_VARIANTS) z-scores of two traits under the LD score model."""
    genetic = rng.multivariate_normal([0, 0], [[1, rg], [rg, 1]], N_VARIANTS).T
    noise = rng.multivariate_normal([0, 0], [[1, intercept], [intercept, 1]], N_VARIANTS).T
    return genetic * np.sqrt(N_SAMPLES * h2 * SCORE_VALUES / LD_SCORES.m) + noise


def make_gwas(z):
    return VARIANTS.with_columns(eaf=0.3, beta=z / 100, se=0.01, n=N_SAMPLES)


@cache
def get_gwas_pair():
    return tuple(map(make_gwas, simulate_z(np.random.default_rng(1))))


def run_rg(*tables, **options):
    traits = [mm.read_sumstats(table, name=f"t{index}") for index, table in enumerate(tables)]
    return call_without_warnings(mm.genetics.rg, traits, ldscores=LD_SCORES, **options)


def convert_ldsc_h2(record):
    """Return the estimates of an `ldsc.py --h2` run under the column names of `H2Result.h2`."""
    columns = {"estimate": "h2", "se": "h2_se", "mean_chisq": "mean_chi2"}
    return {columns.get(key, key): value for key, value in record["h2"].items()}


def convert_ldsc_rg(record):
    """Return the estimates of an `ldsc.py --rg` run under the column names of `RgResult.pairs`."""
    estimates = {"rg": record["rg"], "se": record["rg_se"], "p": record["rg_p"]}
    for key, estimate_column, intercept_column in (
        ("gencov", "covariance", "intercept"),
        ("h2_1", "h2_1", "intercept_1"),
        ("h2_2", "h2_2", "intercept_2"),
    ):
        fit = record[key]
        estimates[estimate_column] = fit["estimate"]
        estimates[f"{estimate_column}_se"] = fit["se"]
        estimates[intercept_column] = fit["intercept"]
        estimates[f"{intercept_column}_se"] = fit.get("intercept_se", 0)
    return estimates


@pytest.mark.parametrize("run_index", range(13))
def test_estimates_match_ldsc(reference, run_index):
    directory = reference / "genetics/ldsc"
    record = json.loads((directory / "expected.json").read_text())[run_index]
    arguments = record["arguments"].split()
    values = dict(pairwise(arguments))
    scores = mm.read_ldscores(directory / values["--ref-ld"], weights=directory / values["--w-ld"])
    options = {"ldscores": scores, "no_intercept": "--no-intercept" in arguments}
    if "--two-step" in arguments:
        options["two_step"] = float(values["--two-step"])
    traits = [mm.read_sumstats(directory / name) for name in arguments[1].split(",")]
    if arguments[0] == "--h2":
        row = call_without_warnings(mm.genetics.h2, traits, **options).h2.row(0, named=True)
        expected = convert_ldsc_h2(record)
    else:
        row = call_without_warnings(mm.genetics.rg, traits, **options).pairs.row(0, named=True)
        expected = convert_ldsc_rg(record)
    assert row["n_variants"] == record["n_snps"]
    actual = {column: row[column] or 0 for column in expected}
    assert actual == pytest.approx(expected, rel=1e-11, abs=1e-13)


@pytest.mark.slow
def test_standard_errors_are_calibrated():
    rng = np.random.default_rng(3)
    reference = ReferenceScores(SCORE_VALUES, SCORE_VALUES, LD_SCORES.m)
    options = LdscOptions(no_intercept=False, two_step=0)
    n = np.full(N_VARIANTS, float(N_SAMPLES))
    standardised_errors = []
    for _ in range(100):
        traits = [TraitStatistics(z, n) for z in simulate_z(rng, rg=0)]
        fits = [fit_heritability(reference, trait, options) for trait in traits]
        cross_fit = fit_genetic_covariance(reference, traits, fits, options)
        cases = [(fits[0].estimate, 0.4), (cross_fit.estimate, 0), (cross_fit.intercept, 0.3)]
        standardised_errors.append(
            [(estimate.value - expected) / estimate.se for estimate, expected in cases]
        )
    for errors in np.transpose(standardised_errors):
        assert stats.kstest(errors, "norm").pvalue > 0.01
        assert np.mean(abs(errors) < 1.96) > 0.89


def test_estimates_match_simulated_parameters():
    actual = run_rg(*get_gwas_pair()).pairs.row(0, named=True)
    assert abs(actual["rg"] - 0.5) < 2.5 * actual["se"] < 0.2
    assert abs(actual["intercept"] - 0.3) < 2.5 * actual["intercept_se"]


@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1))
def test_estimates_are_invariant_to_row_order_allele_coding_strand_and_scale(seed):
    rng = np.random.default_rng(seed)

    def recode_gwas(table):
        table = swap_alleles(table, rng.random(N_VARIANTS) < 0.5)
        table = flip_strand(table, rng.random(N_VARIANTS) < 0.5)
        table = table[rng.permutation(N_VARIANTS)]
        return table.with_columns(pl.col("beta", "se") * rng.uniform(0.01, 100))

    first, second = map(recode_gwas, get_gwas_pair())
    actual = run_rg(first.drop("rsid"), second).pairs["rg", "se", "intercept"].row(0)
    expected = run_rg(*get_gwas_pair()).pairs["rg", "se", "intercept"].row(0)
    assert actual == pytest.approx(expected, rel=1e-9)


def test_exclusion_counts_cover_every_row():
    first, second = get_gwas_pair()
    row = pl.int_range(pl.len())
    first = first.with_columns(
        other_allele=pl.when(row < 1).then(pl.lit("T")).otherwise("other_allele"),
        eaf=pl.when(row.is_between(1, 2)).then(0.999).otherwise("eaf"),
        n=pl.when(row.is_between(3, 5)).then(5000).otherwise("n"),
        rsid=pl.when(row.is_between(6, 9)).then(pl.col("rsid") + "00000").otherwise("rsid"),
    )
    first = pl.concat([first, first[10:12], first[12:14].with_columns(-pl.col("beta"))])
    second = second.with_columns(
        other_allele=pl.when(row == 20).then(pl.lit("C")).otherwise("other_allele")
    )
    result = run_rg(first, second)
    assert result.variants.filter(trait="t0")["fate", "n_variants"].rows() == [
        ("not among the LD scores", 4),
        ("not a SNP, or strand-ambiguous", 1),
        ("minor allele frequency below 0.01", 2),
        ("sample size missing, or below two thirds of the 90th percentile", 3),
        ("duplicate", 6),
        ("used", N_VARIANTS - 12),
    ]
    assert result.pairs["n_variants"].to_list() == [N_VARIANTS - 13]


def test_liability_scale_matches_the_known_factor():
    table, _ = get_gwas_pair()
    trait = mm.read_sumstats(table, cases=5000, controls=15_000)
    result = call_without_warnings(mm.genetics.h2, trait, ldscores=LD_SCORES, prevalence=0.01)
    actual = result.h2.row(0, named=True)
    balanced_factor = 0.551907298  # For a prevalence of 1% and equal numbers of cases and controls.
    factor = balanced_factor * 0.25 / (0.25 * 0.75)
    assert actual["h2_liability"] == pytest.approx(actual["h2"] * factor)
    assert actual["h2_liability_se"] == pytest.approx(actual["h2_se"] * factor)
    with pytest.raises(mm.InputError, match="`sample_prevalence`"):
        mm.genetics.h2(mm.read_sumstats(table), ldscores=LD_SCORES, prevalence=0.01)


@pytest.fixture
def four_traits(tmp_path):
    """Two pairs of correlated traits, read from files."""
    tables = [*get_gwas_pair(), *map(make_gwas, simulate_z(np.random.default_rng(4)))]
    paths = [tmp_path / f"{name}.tsv" for name in ("x", "y1", "y2", "other")]
    for path, table in zip(paths, tables, strict=True):
        table.write_csv(path, separator="\t")
    return [mm.read_sumstats(path) for path in paths]


def test_each_file_is_read_once(four_traits, monkeypatch):
    opened_paths = []
    open_file = files.open_file

    def record_open(path, *arguments):
        opened_paths.append(path)
        return open_file(path, *arguments)

    monkeypatch.setattr(files, "open_file", record_open)
    result = call_without_warnings(mm.genetics.rg, four_traits, ldscores=LD_SCORES)
    assert len(opened_paths) == len(set(opened_paths)) == len(result.provenance.inputs) == 4


def test_against_fits_a_subset_of_the_pairs(four_traits):
    expected = call_without_warnings(mm.genetics.rg, four_traits, ldscores=LD_SCORES)
    actual = call_without_warnings(
        mm.genetics.rg, four_traits, ldscores=LD_SCORES, against=["y1"], threads=1
    )
    assert actual.rg["rg_y1"].to_numpy() == pytest.approx(expected.rg["rg_y1"].to_numpy())
    assert len(actual.pairs) == 3
    assert len(expected.pairs) == 6


def test_saved_tables_are_valid_inputs_for_mr(four_traits, tmp_path):
    result = call_without_warnings(mm.genetics.rg, four_traits, ldscores=LD_SCORES)
    directory = mm.save(result, tmp_path / "out", report=False)
    pair = result.pairs.row(0, named=True)
    for name in ("rg.tsv", "pairs.tsv"):
        assert mm.read_rg(directory / name).values["x"]["y1"] == pair["rg"]

    effects = mm.simulate.clustered_variants(1, traits=("x", "y1", "y2")).effects
    correlation = mm.read_correlation(directory / "correlation.tsv", effects.traits)
    expected = pair["intercept"] / np.sqrt(pair["intercept_1"] * pair["intercept_2"])
    assert correlation.matrix[0, 1] == pytest.approx(expected)
    clustering = call_without_warnings(mm.mr.ahc, effects, correlation=correlation)
    assert len(clustering.tables()["clusters"])


def test_singular_intercepts_are_corrected_and_negative_heritability_gives_no_rg():
    heritable, _ = get_gwas_pair()
    decreasing_sd = np.sqrt(1.2 - SCORE_VALUES / 200).clip(0.1)
    not_heritable = make_gwas(np.random.default_rng(5).standard_normal(N_VARIANTS) * decreasing_sd)
    result = run_rg(heritable, heritable, not_heritable)
    assert result.pairs["rg"].to_list() == [pytest.approx(1, abs=1e-3), None, None]
    assert result.pairs["note"][1] == "a heritability is not positive"
    assert mm.read_correlation(result.correlation, ["t0", "t1", "t2"]).matrix[0, 1] > 0.99
    assert set(mm.figures(result)) == {"rg"}


@pytest.mark.parametrize(
    ("modify_pair", "message"),
    [
        (lambda a, b: (a[:150], b), r"t0 shares too few variants with the LD scores \(150: used"),
        (lambda a, b: (a.drop("rsid").with_columns(pl.col("pos") + 1), b), "same genome build"),
        (lambda a, b: (a[:3050], b[3000:]), r"t0 and t1 share too few variants \(50\)"),
        (lambda a, b: (a, b.drop("n")), "t1 has no sample size"),
        (lambda a, b: (a,), "requires 2 to 200 traits"),
    ],
)
def test_insufficient_input_is_rejected(modify_pair, message):
    with pytest.raises(mm.InputError, match=message):
        run_rg(*modify_pair(*get_gwas_pair()))


def test_variants_with_low_info_are_excluded():
    has_low_info = np.arange(N_VARIANTS) % 5 == 0
    n_low_info = N_VARIANTS // 5
    info = pl.Series(np.where(has_low_info, 0.89, 0.9)).scatter(1, None)
    filtered = [table.filter(~has_low_info) for table in get_gwas_pair()]
    corrupted = [
        table.with_columns(INFO=info, beta=table["beta"] + has_low_info)
        for table in get_gwas_pair()
    ]
    actual = run_rg(*corrupted)
    assert actual.pairs.equals(run_rg(*filtered).pairs)
    assert ("t0", "imputation quality (INFO) below 0.9", n_low_info) in actual.variants.rows()

    sumstats = mm.read_sumstats(call_without_warnings(mm.read_sumstats(corrupted[0]).table))
    for min_info, expected_count in ((0.9, N_VARIANTS - n_low_info), (0, N_VARIANTS)):
        result = call_without_warnings(mm.genetics.h2, sumstats, ldscores=LD_SCORES, info=min_info)
        assert result.h2["n_variants"].item() == expected_count
