"""The estimates of `genetics.gwas`, compared with reference implementations and with PLINK 2."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import BSpline

import multimorb as mm
from multimorb.numerics.inference import compute_t_neg_log10_p
from tests.support.genotypes import (
    assert_fits_close,
    fit_exact_linear,
    fit_exact_logistic,
    make_phenotypes,
    make_sample_table,
    run_gwas,
    simulate_calls,
    write_bed_fileset,
    write_bgen_file,
    write_pgen_fileset,
)
from tests.support.gwas_cohort import (
    CALLS,
    COVAR,
    COVARIATES,
    DISEASE,
    N_SAMPLES,
    NO_COVARIATES,
    PHENO,
    SAMPLE_INDICES,
    TRAIT,
)
from tests.support.sumstats import make_variants, write_panel

IS_MALE = SAMPLE_INDICES % 2 == 0


@pytest.fixture(scope="module")
def genotypes(tmp_path_factory):
    return write_bed_fileset(tmp_path_factory.mktemp("cohort") / "g", CALLS)


@pytest.mark.parametrize("extension", [".bed", ".pgen", ".bgen"])
@pytest.mark.parametrize(
    ("trait", "plink_suffix", "firth", "beta_tolerance", "se_tolerance"),
    [
        ("Q1", "linear", "if-needed", 2e-5, 5e-6),
        ("Q2", "linear", "if-needed", 2e-5, 5e-6),
        ("Q3", "linear", "if-needed", 2e-5, 5e-6),
        ("B1", "logistic.hybrid", "if-needed", 2e-5, 3e-3),
        ("B1", "firth", "always", 2e-3, 3e-3),
    ],
)
def test_results_match_plink(
    reference, extension, trait, plink_suffix, firth, beta_tolerance, se_tolerance
):
    directory = reference / "genetics/gwas"
    expected = pl.read_csv(
        directory / f"plink2.{trait}.glm.{plink_suffix}", separator="\t", null_values=["NA", "nan"]
    )
    genotypes = mm.read_genotypes(directory / f"study{extension}")
    pheno = mm.read_phenotypes(directory / "pheno.tsv", only=[trait])
    covar = mm.read_phenotypes(directory / "covar.tsv")
    actual = run_gwas(genotypes, pheno, covar, trait, firth=firth)

    assert (
        actual.select("rsid", "effect_allele", "n").rows()
        == expected.select("ID", "A1", "OBS_CT").rows()
    )
    assert actual["beta"].is_null().equals(expected["BETA"].is_null())
    is_firth = actual["note"].cast(pl.String).eq_missing("Firth")
    if "FIRTH?" in expected:
        assert is_firth.equals(expected["FIRTH?"] == "Y")
    rounding_error = 5e-6 * expected["BETA"].abs()  # PLINK prints six significant digits.
    beta_error = ((actual["beta"] - expected["BETA"]).abs() - rounding_error) / expected["SE"]
    assert (beta_error < np.where(is_firth, 2e-3, beta_tolerance)).all()
    assert (actual["se"] / expected["SE"] - 1).abs().max() < se_tolerance
    assert (actual["eaf"] - expected["A1_FREQ"]).abs().max() < 1e-6
    assert actual["note"].gather([-5, -4, -1]).to_list() == [
        "the variant is monomorphic",
        "too few samples have a call",
        "the variant is collinear with the covariates",
    ]


def test_linear_fit_is_exact_with_missing_calls_traits_and_covariates(genotypes):
    traits = {"y": TRAIT, "y2": np.where(SAMPLE_INDICES % 7, TRAIT**2, np.nan)}
    covariates = COVARIATES.copy()
    covariates[::31, 0] = np.nan
    covar = make_phenotypes(a=covariates[:, 0], b=covariates[:, 1])
    for name, values in traits.items():
        actual = run_gwas(genotypes, make_phenotypes(**traits), covar, name)
        expected = np.array([fit_exact_linear(calls, values, covariates) for calls in CALLS])
        assert_fits_close(actual, expected, 1e-10)
        assert actual["neg_log10_p"].to_numpy() == pytest.approx(expected[:, 2], abs=1e-9)


@pytest.mark.parametrize("df", [1, 5, 999, 1000, 30_000])
def test_p_values_match_t_distribution(df):
    t = np.array([0, 0.1, 2, -6, 15, 35])
    actual = compute_t_neg_log10_p(t, np.full(len(t), float(df)))
    expected = -np.log10(2 * stats.t.sf(abs(t), df))
    assert actual == pytest.approx(expected, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("n_samples", [150, 20_000])
@pytest.mark.parametrize("firth", ["if-needed", "always"])
def test_logistic_fit_is_exact_in_small_and_large_samples(tmp_path, n_samples, firth):
    rng = np.random.default_rng(n_samples)
    all_calls = np.vstack(
        [
            simulate_calls(rng, 4, n_samples),
            simulate_calls(rng, 3, n_samples, missing=0.02),
            simulate_calls(rng, 1, n_samples, missing=0.4),
            simulate_calls(rng, 3, n_samples, min_eaf=10 / n_samples, max_eaf=20 / n_samples),
        ]
    )
    covariates = rng.standard_normal((n_samples, 3))
    covariates[:, 2] += all_calls[1]  # A principal component can correlate with a variant.
    log_odds = 0.8 * all_calls[0] + 0.1 * all_calls[1] + covariates[:, 0]
    disease = (log_odds + rng.logistic(size=n_samples) > 1.5).astype(float)

    genotypes = write_bed_fileset(tmp_path / "g", all_calls)
    covar = make_phenotypes(a=covariates[:, 0], b=covariates[:, 1], c=covariates[:, 2])
    actual = run_gwas(genotypes, make_phenotypes(y=disease), covar, firth=firth)
    expected = [
        fit_exact_logistic(calls, disease, covariates, firth=firth == "always")
        for calls in all_calls
    ]
    assert_fits_close(actual, expected, 3e-4)


def test_separation_triggers_firth_penalty_for_either_effect_allele(tmp_path):
    rare_calls = np.zeros((3, N_SAMPLES), np.int8)
    rare_calls[0, np.flatnonzero(DISEASE)[:5]] = 1
    rare_calls[1, np.flatnonzero(DISEASE == 0)[:3]] = 1
    rare_calls[2, 0] = 1
    all_calls = np.vstack([rare_calls, 2 - rare_calls])
    genotypes = write_bed_fileset(tmp_path / "g", all_calls)

    actual = run_gwas(genotypes, PHENO, COVAR, "d")
    expected = [fit_exact_logistic(calls, DISEASE, COVARIATES, firth=True) for calls in all_calls]
    assert actual["note"].to_list() == ["Firth"] * 6
    assert_fits_close(actual, expected, 1e-3)
    with pytest.raises(mm.InputError, match="6: the fit did not converge"):
        run_gwas(genotypes, make_phenotypes(y=DISEASE), COVAR, firth="never")


def test_category_without_cases_is_equivalent_to_excluding_its_samples(genotypes):
    site = np.where((DISEASE == 0) & (SAMPLE_INDICES < 60), "small", "large")
    actual = run_gwas(genotypes, PHENO, make_phenotypes(a=COVARIATES[:, 0], site=site), "d")
    disease = np.where(site == "small", np.nan, DISEASE)
    expected = [fit_exact_logistic(calls, disease, COVARIATES[:, :1]) for calls in CALLS]
    assert_fits_close(actual, expected, 3e-4)


def test_covariate_that_is_constant_where_trait_is_observed_is_dropped(genotypes):
    trait = np.where(DISEASE, TRAIT, np.nan)
    dose = np.where(DISEASE, 0.1, COVARIATES[:, 1])
    pheno = make_phenotypes(y=trait, other=TRAIT)
    actual = run_gwas(genotypes, pheno, make_phenotypes(a=COVARIATES[:, 0], dose=dose))
    expected = [fit_exact_linear(calls, trait, COVARIATES[:, 0]) for calls in CALLS]
    assert_fits_close(actual, expected, 1e-9)


@pytest.mark.parametrize("file_format", ["pgen", "bgen"])
def test_dosages_are_not_rounded(tmp_path, file_format):
    noise = np.random.default_rng(1).integers(0, 3, CALLS.shape) / 8
    all_dosages = np.where(CALLS < 0, -9, abs(CALLS - noise))
    all_dosages[-1] = np.where(CALLS[-1] < 0, -9, 0.5 + CALLS[-1] / 4)  # Poorly imputed.
    if file_format == "pgen":
        genotypes = write_pgen_fileset(tmp_path / "g", all_dosages)
    else:
        genotypes = mm.read_genotypes(write_bgen_file(tmp_path / "g", all_dosages))

    linear = run_gwas(genotypes, PHENO, COVAR)
    expected = [fit_exact_linear(dosages, TRAIT, COVARIATES) for dosages in all_dosages]
    assert_fits_close(linear, expected, 3e-4)
    logistic = run_gwas(genotypes, PHENO, COVAR, "d")
    expected = [fit_exact_logistic(dosages, DISEASE, COVARIATES) for dosages in all_dosages]
    assert_fits_close(logistic, expected, 5e-4)

    called = all_dosages[-1][all_dosages[-1] >= 0]
    expected_info = called.var() / (called.mean() * (1 - called.mean() / 2))
    assert linear["info"][-1] == pytest.approx(expected_info, rel=1e-3)
    result = mm.genetics.gwas(genotypes, pheno=PHENO, info=0.3)
    assert result.variants.rows() == [("imputation quality under 0.3", 1), ("in the results", 23)]


def test_x_codes_males_as_homozygous_and_adjusts_for_sex(tmp_path):
    x_calls = np.where(IS_MALE & (CALLS == 1), 2, CALLS)
    trait = TRAIT + IS_MALE
    pheno = make_phenotypes(y=trait)
    covariates = np.column_stack([COVARIATES, IS_MALE])
    expected = [fit_exact_linear(calls, trait, covariates) for calls in x_calls]
    plink_genotypes = write_bed_fileset(tmp_path / "g", x_calls, "X", IS_MALE)
    assert_fits_close(run_gwas(plink_genotypes, pheno, COVAR), expected, 1e-9)

    bgen_path = write_bgen_file(
        tmp_path / "x", x_calls.astype(float), "23", IS_MALE, with_sample_ids=False
    )
    with pytest.raises(mm.InputError, match="has no sample ids"):
        mm.read_genotypes(bgen_path)
    sample_lines = "".join(f"0 p{i + 1} 0 {2 - is_male}\n" for i, is_male in enumerate(IS_MALE))
    (tmp_path / "all.sample").write_text("ID_1 ID_2 missing sex\n0 0 0 D\n" + sample_lines)
    bgen_genotypes = mm.read_genotypes(bgen_path, sample=tmp_path / "all.sample")
    covar = make_phenotypes(a=COVARIATES[:, 0], b=COVARIATES[:, 1], sex=IS_MALE.astype(int))
    assert_fits_close(run_gwas(bgen_genotypes, pheno, covar), expected, 1e-9)


def test_y_is_tested_in_males_without_the_sex_covariate(tmp_path):
    y_calls = np.where(IS_MALE, 2 * (CALLS[:5] == 1), -9)
    genotypes = write_bed_fileset(tmp_path / "g", y_calls, "Y", IS_MALE)
    covar = make_phenotypes(a=COVARIATES[:, 0], sex=IS_MALE.astype(int))

    expected = [fit_exact_linear(calls / 2, TRAIT, COVARIATES[:, 0]) for calls in y_calls]
    assert_fits_close(run_gwas(genotypes, PHENO, covar), expected, 1e-9)
    expected = [fit_exact_logistic(calls / 2, DISEASE, COVARIATES[:, 0]) for calls in y_calls]
    assert_fits_close(run_gwas(genotypes, PHENO, covar, "d"), expected, 3e-4)


def test_filesets_may_differ_in_their_samples_and_sample_order(tmp_path):
    subset = np.random.default_rng(2).permutation(N_SAMPLES)[:300]
    write_bed_fileset(tmp_path / "chr1", CALLS[:12])
    write_panel(tmp_path / "chr2", make_variants(range(1, 13), "2"), CALLS[12:, subset])
    (tmp_path / "chr2.fam").write_text("".join(f"0 p{i + 1} 0 0 2 -9\n" for i in subset))
    merged_calls = CALLS.copy()
    merged_calls[12:, np.setdiff1d(SAMPLE_INDICES, subset)] = -9

    actual = run_gwas(mm.read_genotypes(tmp_path), PHENO, COVAR)
    expected = [fit_exact_linear(calls, TRAIT, COVARIATES) for calls in merged_calls]
    assert_fits_close(actual, expected, 1e-9)


@pytest.mark.parametrize(("min_age", "knots"), [(20, [40, 60]), (39.9, [40, 60]), (41, [60])])
def test_spline_and_categories_match_b_spline_and_indicator_design(genotypes, min_age, knots):
    age = np.linspace(min_age, 75, N_SAMPLES)
    site = SAMPLE_INDICES % 4
    covar = mm.read_phenotypes(make_sample_table(age=age, site=site), categorical=["site"])
    b_splines = BSpline.design_matrix(age, [min_age] * 4 + knots + [75] * 4, 3).toarray()
    design = np.column_stack([b_splines, np.eye(4)[site]])
    expected = np.array([fit_exact_linear(calls, TRAIT, design) for calls in CALLS])

    assert_fits_close(run_gwas(genotypes, PHENO, covar, spline=["age"]), expected, 1e-7)
    standardised = expected / TRAIT.std(ddof=1)
    assert_fits_close(run_gwas(genotypes, PHENO, covar, paper=True), standardised, 1e-7)


def test_rank_normal_uses_standardised_blom_scores(genotypes):
    actual = run_gwas(genotypes, make_phenotypes(y=np.exp(TRAIT)), rank_normal=True)
    scores = stats.norm.ppf((stats.rankdata(TRAIT) - 0.375) / (N_SAMPLES + 0.25))
    scores /= scores.std(ddof=1)
    expected = [fit_exact_linear(calls, scores, NO_COVARIATES) for calls in CALLS]
    assert_fits_close(actual, expected, 1e-9)


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_results_are_invariant_to_row_order_allele_coding_and_units(
    tmp_path_factory, genotypes, seed
):
    rng = np.random.default_rng(seed)
    is_flipped = rng.random(len(CALLS)) < 0.5
    unit = 10 ** rng.uniform(-6, 6)
    flipped_calls = np.where(is_flipped[:, None] & (CALLS >= 0), 2 - CALLS, CALLS)
    flipped_genotypes = write_bed_fileset(tmp_path_factory.mktemp("flipped") / "g", flipped_calls)
    pheno_table = make_sample_table(y=(TRAIT + 100) * unit, d=DISEASE + 1)
    covar_table = make_sample_table(b=COVARIATES[:, 1] / unit, a=COVARIATES[:, 0] + 2000)
    pheno = mm.read_phenotypes(pheno_table[rng.permutation(N_SAMPLES)])
    covar = mm.read_phenotypes(covar_table[rng.permutation(N_SAMPLES)])

    for trait, scale, tolerance in (("y", unit, 1e-7), ("d", 1, 2e-4)):
        expected = run_gwas(genotypes, PHENO, COVAR, trait).select("beta", "se").to_numpy() * scale
        expected[is_flipped, 0] *= -1
        assert_fits_close(run_gwas(flipped_genotypes, pheno, covar, trait), expected, tolerance)
