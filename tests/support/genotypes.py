"""Small genotyped cohorts in each file format, and reference implementations of the regressions."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit

import multimorb as mm
from tests.support.sumstats import call_without_warnings, make_variants, write_panel


class LogisticFit(NamedTuple):
    coefficients: np.ndarray
    last_se: float
    deviance: float


@cache
def get_biobank():
    return mm.simulate.biobank(3, n_people=1501, n_variants=2000)


def simulate_calls(rng, n_variants, n_samples, missing=0.0, min_eaf=0.1, max_eaf=0.9):
    """Return (variants, samples) independent calls, which are -9 with probability `missing`."""
    eaf = rng.uniform(min_eaf, max_eaf, (n_variants, 1))
    calls = rng.binomial(2, eaf, (n_variants, n_samples))
    return np.where(rng.random(calls.shape) < missing, -9, calls).astype(np.int8)


def write_bed_fileset(prefix, calls, chrom="1", male=None):
    """Write and open a PLINK 1 fileset with variants rs1, rs2, ... at intervals of 1 kb."""
    variants = make_variants(1000 * np.arange(1, len(calls) + 1), chrom)
    return write_panel(prefix, variants, calls, male)


def write_pgen_fileset(prefix, dosages):
    """Write and open a PLINK 2 fileset of (variants, samples) `dosages` on chromosome 1."""
    import pgenlib

    n_variants, n_samples = dosages.shape
    path = f"{prefix}.pgen".encode()
    with pgenlib.PgenWriter(path, n_samples, n_variants, False, dosage_present=True) as writer:
        writer.append_dosages_batch(dosages.astype(np.float32))
    variant_lines = "".join(f"1\t{1000 * i}\trs{i}\tG\tA\n" for i in range(1, n_variants + 1))
    sample_lines = "".join(f"p{i}\n" for i in range(1, n_samples + 1))
    prefix.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + variant_lines)
    prefix.with_suffix(".psam").write_text("#IID\n" + sample_lines)
    return mm.read_genotypes(prefix.with_suffix(".pgen"))


def write_bgen_file(prefix, dosages, chrom="1", male=None, with_sample_ids=True):
    """Write (variants, samples) `dosages`, with `male` samples as haploid; return the path."""
    from bgen import BgenWriter

    n_samples = dosages.shape[1]
    is_haploid = np.zeros(n_samples, bool) if male is None else male
    ploidy = np.where(is_haploid, 1, 2).astype(np.uint8)
    sample_ids = [f"p{i}" for i in range(1, n_samples + 1)] if with_sample_ids else []
    with BgenWriter(f"{prefix}.bgen", n_samples, sample_ids) as writer:
        for number, dosage in enumerate(dosages, start=1):
            p_zero = np.maximum(1 - dosage, 0)
            p_two = np.maximum(dosage - 1, 0)
            diploid = np.column_stack([p_zero, 1 - p_zero - p_two, p_two])
            haploid = np.column_stack([1 - dosage / 2, dosage / 2, np.full(n_samples, np.nan)])
            probabilities = np.where(is_haploid[:, None], haploid, diploid)
            probabilities[dosage < 0] = np.nan
            rsid = f"rs{number}"
            writer.add_variant(
                rsid, rsid, chrom, 1000 * number, ["G", "A"], probabilities, ploidy, bit_depth=16
            )
    return prefix.with_suffix(".bgen")


def make_sample_table(**columns):
    """Return a table of `columns` for the samples p1, p2, ..., in which NaN is null."""
    table = pl.DataFrame(columns, nan_to_null=True)
    return table.select(pl.format("p{}", pl.int_range(pl.len()) + 1).alias("id"), pl.all())


def make_phenotypes(**columns):
    return mm.read_phenotypes(make_sample_table(**columns))


def run_gwas(genotypes, pheno, covar=None, trait="y", **options):
    """Return the results of `trait` for every variant, including those with no test."""
    result = call_without_warnings(mm.genetics.gwas, genotypes, pheno=pheno, covar=covar, **options)
    return pl.concat(result.sumstats(trait).iter_frames())


def assert_fits_close(actual, expected, tolerance):
    """Assert that each beta is within `tolerance` SEs, and each SE within a relative `tolerance`.

    `actual` is a table of results, and each row of `expected` starts with beta and its SE.
    """
    expected_beta, expected_se = np.array(expected).T[:2]
    assert np.max(abs(actual["beta"].to_numpy() - expected_beta) / expected_se) < tolerance
    assert np.max(abs(actual["se"].to_numpy() / expected_se - 1)) < tolerance


def build_design(dosages, y, covariates):
    """Return the design matrix [1, covariates, dosages] and `y`, for the complete cases."""
    design = np.column_stack([np.ones(len(y)), covariates, dosages]).astype(float)
    is_complete = (dosages >= 0) & ~np.isnan(y) & ~np.isnan(design).any(axis=1)
    return design[is_complete], y[is_complete]


def fit_exact_linear(dosages, y, covariates):
    """Return the least-squares effect of `dosages`, its standard error and -log10 p."""
    design, y = build_design(dosages, y, covariates)
    pseudoinverse = np.linalg.pinv(design)
    df = len(y) - np.linalg.matrix_rank(design)
    coefficients = pseudoinverse @ y
    residual_variance = np.sum((y - design @ coefficients) ** 2) / df
    beta = coefficients[-1]
    se = np.sqrt(residual_variance * (pseudoinverse[-1] @ pseudoinverse[-1]))
    return beta, se, -np.log10(2 * stats.t.sf(abs(beta / se), df))


def fit_logistic_newton(design, y, firth=False):
    """Fit a logistic regression by damped Newton steps with the full information matrix."""
    coefficients = np.zeros(design.shape[1])
    leverage = np.zeros(len(y))
    for _ in range(200):
        mu = expit(design @ coefficients)
        weights = mu * (1 - mu)
        covariance = np.linalg.inv(design.T * weights @ design)
        if firth:
            leverage = weights * np.einsum("ij,jk,ik->i", design, covariance, design)
        information = design.T * (weights * (1 + leverage)) @ design
        score = (y - mu + leverage * (0.5 - mu)) @ design
        step = np.linalg.solve(information, score)
        coefficients += step / max(1, abs(step).max())
        if abs(step).max() < 1e-10:
            break
    deviance = -2 * stats.bernoulli.logpmf(y, mu).sum()
    return LogisticFit(coefficients, np.sqrt(covariance[-1, -1]), deviance)


def fit_exact_logistic(dosages, y, covariates, firth=False):
    """Return the log odds ratio of `dosages` and its standard error."""
    fit = fit_logistic_newton(*build_design(dosages, y, covariates), firth)
    return fit.coefficients[-1], fit.last_se
