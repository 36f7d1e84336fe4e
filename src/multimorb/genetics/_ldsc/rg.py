"""Genetic correlation by cross-trait LD score regression: `multimorb genetics rg`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.correlation import build_correlation_table
from multimorb.data.ld_scores import LdScores
from multimorb.data.name_matching import find_by_name
from multimorb.data.sumstats import Sumstats
from multimorb.genetics._ldsc.heritability import (
    HERITABILITY_FORMATS,
    LiabilityScale,
    Prevalence,
    TraitHeritability,
    build_provenance,
    tabulate_heritabilities,
    tabulate_variant_counts,
    validate_inputs,
)
from multimorb.genetics._ldsc.munge import MungedSumstats, select_reference_scores
from multimorb.genetics._ldsc.regression import (
    N_BLOCKS,
    LdscOptions,
    fit_genetic_covariance,
    fit_heritability,
)
from multimorb.numerics.inference import compute_wald_columns
from multimorb.numerics.jackknife import JackknifeEstimate
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg

MAX_TRAITS_IN_MEMORY = 200
#: A heritability z-score below this gives a warning.
MIN_HERITABILITY_Z = 4
#: The floor on the eigenvalues of the error correlation matrix.
_MIN_EIGENVALUE = 1e-3
#: The coefficients of a pair's three regressions. Each has a column, and another for its error.
_COEFFICIENTS = ("covariance", "intercept", "h2_1", "intercept_1", "h2_2", "intercept_2")
_PAIR_SCHEMA = pl.Schema(
    {
        "p1": pl.String,
        "p2": pl.String,
        "n_variants": pl.Int64,
        **dict.fromkeys(("rg", "se", "rg_ci_low", "rg_ci_high", "p", "fdr_p"), pl.Float64),
        **{name + suffix: pl.Float64 for name in _COEFFICIENTS for suffix in ("", "_se")},
        "note": pl.String,
    }
)

_PairRow = dict[str, Any]


class _FittedTrait(NamedTuple):
    """A GWAS held in memory, and its heritability."""

    sumstats: MungedSumstats
    heritability: TraitHeritability


@dataclass(frozen=True, repr=False, eq=False)
class RgResult(Result):
    """Genetic correlations, from `rg`.

    Attributes
    ----------
    pairs
        One row per pair of traits: `rg`, its standard error, 95% confidence interval, `p` and
        Benjamini-Hochberg `fdr_p`, and the coefficients of the three regressions.
    rg
        The matrix of estimates: one row per trait, and a column `rg_<trait>` for each trait of
        `against`, or for all. `multimorb.read_rg` reads it for `mr.pwc`.
    correlation
        The correlation of estimation errors among the traits of those columns, from the intercepts;
        None with `no_intercept`. `multimorb.read_correlation` reads it for `mr.ahc`.
    h2
        The heritability of each trait, with the columns of `H2Result.h2`.
    variants
        For each trait, the numbers of GWAS rows that were used, or excluded for each reason.
    """

    pairs: pl.DataFrame
    rg: pl.DataFrame
    correlation: pl.DataFrame | None
    h2: pl.DataFrame
    variants: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        **HERITABILITY_FORMATS,
        "first": ColumnFormat("Trait 1"),
        "second": ColumnFormat("Trait 2"),
        "rg": ColumnFormat("rg"),
        "rg_ci_low": ColumnFormat("95% CI"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `pairs`, `rg`, any `correlation`, `h2` and `variants`."""
        tables = {"pairs": self.pairs, "rg": self.rg}
        if self.correlation is not None:
            tables["correlation"] = self.correlation
        return tables | {"h2": self.h2, "variants": self.variants}

    def get_main_table(self) -> pl.DataFrame:
        """Return each pair's genetic correlation and cross-trait intercept."""
        columns = ["n_variants", "rg", "rg_ci_low", "rg_ci_high", "p", "fdr_p", "intercept", "note"]
        return self.pairs.rename({"p1": "first", "p2": "second"}).select(
            "first", "second", *columns
        )

    def format_summary_line(self) -> str:
        """Return the number of pairs."""
        return f"Genetic correlation of {format_count(len(self.pairs), 'pair')} of traits"


def rg(
    sumstats: Sequence[Sumstats],
    *,
    ldscores: LdScores,
    against: Sequence[str] = (),
    prevalence: Prevalence = None,
    sample_prevalence: Prevalence = None,
    no_intercept: bool = False,
    two_step: float = 0,
    info: float = 0.9,
    threads: int | None = None,
    executor: Executor | None = None,
) -> RgResult:
    """Estimate the genetic correlation of every pair of traits, by LD score regression.

    Each GWAS is read once, and each pair is fitted on the variants that both traits have. The
    estimates and block-jackknife standard errors are those of LDSC 1.0.1.

    Parameters
    ----------
    sumstats
        Two or more GWAS from `multimorb.read_sumstats`, each with its sample size. Their samples
        may overlap.
    ldscores
        Reference LD scores of the GWAS's ancestry, from `multimorb.read_ldscores` or `ldscores`.
    against
        Fit only the pairs that include one of these traits. The other traits are then not held in
        memory.
    prevalence
        Mapping from the name of a binary trait to its population prevalence, which adds its
        heritability on the liability scale. It does not affect the correlations.
    sample_prevalence
        Mapping from the name of a binary trait to its proportion of cases, for a GWAS without
        numbers of cases and controls.
    no_intercept
        Fix the intercepts, which assumes no confounding and no sample overlap.
    two_step
        Estimate the intercepts first, from the variants with χ² below this value. 0 selects the
        one-step estimator.
    info
        Minimum imputation quality (INFO) of a variant.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    RgResult
        The genetic correlations, the heritabilities, and the error correlation due to sample
        overlap.

    References
    ----------
    - Bulik-Sullivan B, Finucane HK, Anttila V, et al. (2015). An atlas of genetic correlations
      across human diseases and traits. Nature Genetics 47, 1236–1241. doi:10.1038/ng.3406

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> cohort = mm.simulate.biobank(1, n_people=1000, n_variants=2000)
    >>> write_bed(Path("cohort"), cohort.variants, [cohort.calls], cohort.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> names = ["mood", "metabolism"]
    >>> gwas = mm.genetics.gwas(genotypes, pheno=mm.read_phenotypes(cohort.pheno, only=names))
    >>> scores = mm.genetics.ldscores(genotypes).scores
    >>> result = mm.genetics.rg([gwas.sumstats(name) for name in names], ldscores=scores)
    >>> result.rg.columns
    ['trait', 'rg_mood', 'rg_metabolism']
    """
    traits, options = validate_inputs(sumstats, ldscores, no_intercept, two_step, info)
    names = [trait.name for trait in traits]
    liability = LiabilityScale.from_options(names, prevalence, sample_prevalence)
    focal_names = _find_focal_traits(names, against)
    with open_executor(threads, executor) as pool:
        heritabilities, pair_rows = _fit_all_pairs(traits, focal_names, ldscores, options, pool)
    pairs = _tabulate_pairs(pair_rows)
    heritability_table = tabulate_heritabilities(heritabilities, liability)

    warnings = []
    is_weak = pl.col("h2") < MIN_HERITABILITY_Z * pl.col("h2_se")
    weak_traits = heritability_table.filter(is_weak)["trait"]
    if len(weak_traits):
        warnings.append(
            f"The heritability z-score is below {MIN_HERITABILITY_Z} for "
            f"{format_list(weak_traits)}, so the genetic correlations are unstable."
        )
    correlation = None
    if not no_intercept:
        correlation, correlation_warnings = _estimate_error_correlation(pairs, focal_names)
        warnings += correlation_warnings

    run_options = asdict(options) | asdict(liability) | {"against": focal_names if against else []}
    provenance = build_provenance("genetics rg", heritabilities, ldscores, run_options, warnings)
    provenance.emit_warnings()
    matrix = _pivot_pairs(pairs, pl.col("rg"), names, focal_names)
    return RgResult(
        provenance,
        pairs=pairs,
        rg=matrix.select(pl.Series("trait", names), pl.all().name.prefix("rg_")),
        correlation=correlation,
        h2=heritability_table,
        variants=tabulate_variant_counts(heritabilities),
    )


def _find_focal_traits(names: list[str], against: Sequence[str]) -> list[str]:
    """Return the `names` that are paired with every other trait: those in `against`, or all."""
    requested = [against] if isinstance(against, str) else against
    indices = sorted({find_by_name(name, names, "trait") for name in requested})
    focal_names = [names[index] for index in indices] or names
    if len(names) < 2 or len(focal_names) > MAX_TRAITS_IN_MEMORY:
        raise InputError(
            f"Genetic correlation requires 2 to {MAX_TRAITS_IN_MEMORY} traits, not "
            f"{len(focal_names):,}. With more, name the traits of interest in `against`."
        )
    return focal_names


def _fit_all_pairs(
    traits: Sequence[Sumstats],
    focal_names: Sequence[str],
    scores: LdScores,
    options: LdscOptions,
    executor: Executor,
) -> tuple[list[TraitHeritability], list[_PairRow]]:
    """Return the heritability of each trait, and a row for each pair with a focal trait.

    The focal traits stay in memory. Every other trait is read, fitted and released by one task.
    """
    focal_sumstats = [trait for trait in traits if trait.name in focal_names]
    other_sumstats = [trait for trait in traits if trait.name not in focal_names]
    fit_trait = partial(_fit_trait, scores, options)
    focal_traits = map_with_progress(executor, fit_trait, focal_sumstats, "Reading traits")
    focal_pairs = list(combinations(focal_traits, 2))
    fit_pair = partial(_fit_pair, scores, options)
    rows = map_with_progress(executor, fit_pair, focal_pairs, "Fitting pairs")

    heritabilities = {trait.sumstats.name: trait.heritability for trait in focal_traits}
    fit_other = partial(_fit_against_focal, scores, options, focal_traits)
    results = map_with_progress(executor, fit_other, other_sumstats, "Fitting other traits")
    for heritability, trait_rows in results:
        heritabilities[heritability.name] = heritability
        rows += trait_rows
    return [heritabilities[trait.name] for trait in traits], rows


def _fit_trait(scores: LdScores, options: LdscOptions, sumstats: Sumstats) -> _FittedTrait:
    munged = MungedSumstats.from_sumstats(sumstats, scores, options.info)
    return _FittedTrait(munged, TraitHeritability.from_munged(munged, scores, options))


def _fit_against_focal(
    scores: LdScores, options: LdscOptions, focal_traits: list[_FittedTrait], sumstats: Sumstats
) -> tuple[TraitHeritability, list[_PairRow]]:
    """Read one GWAS, and return its heritability and its pair with each of `focal_traits`."""
    trait = _fit_trait(scores, options, sumstats)
    rows = [_fit_pair(scores, options, (focal, trait)) for focal in focal_traits]
    return trait.heritability, rows


def _fit_pair(
    scores: LdScores, options: LdscOptions, pair: tuple[_FittedTrait, _FittedTrait]
) -> _PairRow:
    """Return one row of `RgResult.pairs`, from the variants whose alleles agree in both."""
    first, second = (trait.sumstats for trait in pair)
    is_shared = (first.allele_codes == second.allele_codes) & first.is_observed
    n_shared = np.count_nonzero(is_shared)
    row: _PairRow = {"p1": first.name, "p2": second.name, "n_variants": n_shared}
    if n_shared < N_BLOCKS:
        return row | {"note": "too few shared variants"}

    reference = select_reference_scores(scores, is_shared)
    statistics = (first.select_statistics(is_shared), second.select_statistics(is_shared))
    # A trait's heritability is refitted only if the pair lacks any of its variants.
    first_fit, second_fit = (
        trait.heritability.fit
        if trait.heritability.n_variants == n_shared
        else fit_heritability(reference, trait_statistics, options)
        for trait, trait_statistics in zip(pair, statistics, strict=True)
    )
    cross_fit = fit_genetic_covariance(reference, statistics, (first_fit, second_fit), options)

    for name, coefficient in zip(_COEFFICIENTS, (*cross_fit, *first_fit, *second_fit), strict=True):
        is_fixed = options.no_intercept and name.startswith("intercept")
        row[name] = coefficient.value
        row[f"{name}_se"] = None if is_fixed else coefficient.se
    return row | _compute_correlation(cross_fit.estimate, first_fit.estimate, second_fit.estimate)


def _compute_correlation(
    covariance: JackknifeEstimate, first_h2: JackknifeEstimate, second_h2: JackknifeEstimate
) -> _PairRow:
    """Return `rg` with its jackknife inference, or a `note` on what cannot be computed."""
    if min(first_h2.value, second_h2.value) <= 0:
        return {"note": "a heritability is not positive"}
    estimate = covariance.value / np.sqrt(first_h2.value * second_h2.value)
    h2_products = first_h2.delete_values * second_h2.delete_values
    if h2_products.min() <= 0:
        return {"rg": estimate, "note": "a heritability is too close to 0 for a standard error"}
    se = JackknifeEstimate(estimate, covariance.delete_values / np.sqrt(h2_products)).se
    wald = compute_wald_columns(estimate, max(se, 1e-15))
    return {
        "rg": estimate,
        "se": se,
        "rg_ci_low": float(wald["ci_low"]),
        "rg_ci_high": float(wald["ci_high"]),
        "p": float(wald["p"]),
    }


def _tabulate_pairs(rows: list[_PairRow]) -> pl.DataFrame:
    """Return `RgResult.pairs`, with adjusted p-values; raise if no pair could be fitted."""
    pairs = pl.DataFrame(rows, _PAIR_SCHEMA)
    if pairs["covariance"].is_null().all():
        first, second, n_shared = pairs["p1", "p2", "n_variants"].row(0)
        raise InputError(
            f"{first} and {second} share too few variants ({n_shared}); the minimum is {N_BLOCKS}."
        )
    tested_rows = pairs["p"].is_not_null().arg_true()
    adjusted_p = adjust_benjamini_hochberg(pairs["p"][tested_rows].to_numpy())
    return pairs.with_columns(pairs["fdr_p"].scatter(tested_rows, adjusted_p))


def _pivot_pairs(
    pairs: pl.DataFrame, value: pl.Expr, row_names: list[str], column_names: list[str]
) -> pl.DataFrame:
    """Arrange the `value` of each pair as a symmetric matrix with a unit diagonal."""
    values = {(name, name): 1.0 for name in column_names}
    for first, second, pair_value in pairs.select("p1", "p2", value).iter_rows():
        values[first, second] = pair_value
        values[second, first] = pair_value
    return pl.DataFrame(
        [
            pl.Series(column, [values[row, column] for row in row_names], pl.Float64)
            for column in column_names
        ]
    )


def _estimate_error_correlation(
    pairs: pl.DataFrame, names: list[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Scale the cross-trait intercepts to a positive definite correlation matrix.

    Returns the table, and warnings about missing entries or clipped eigenvalues.
    """
    scaled_intercept = pl.col("intercept") / (pl.col("intercept_1") * pl.col("intercept_2")).sqrt()
    matrix = _pivot_pairs(pairs, scaled_intercept, names, names).to_numpy()
    if np.isnan(matrix).any():
        warning = "Some pairs have no intercept, so correlation.tsv has missing values."
        return build_correlation_table(names, matrix), [warning]
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    if eigenvalues[0] >= _MIN_EIGENVALUE:
        return build_correlation_table(names, matrix), []

    corrected = eigenvectors * np.maximum(eigenvalues, _MIN_EIGENVALUE) @ eigenvectors.T
    corrected /= np.sqrt(np.outer(np.diag(corrected), np.diag(corrected)))
    warning = (
        "The intercepts do not form a positive definite correlation matrix, because some traits "
        "are nearly collinear. The entries of correlation.tsv were adjusted by up to "
        f"{abs(corrected - matrix).max():.2g}."
    )
    return build_correlation_table(names, (corrected + corrected.T) / 2), [warning]
