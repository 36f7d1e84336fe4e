"""SNP heritability by LD score regression: `multimorb genetics h2`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.parallel import map_with_progress, open_executor
from multimorb.base.result import ColumnFormat, Result
from multimorb.data.ld_scores import LdScores
from multimorb.data.sumstats import Sumstats
from multimorb.genetics._ldsc.heritability import (
    HERITABILITY_FORMATS,
    LiabilityScale,
    Prevalence,
    TraitHeritability,
    build_provenance,
    select_main_columns,
    tabulate_heritabilities,
    tabulate_variant_counts,
    validate_inputs,
)
from multimorb.genetics._ldsc.munge import MungedSumstats, select_reference_scores
from multimorb.genetics._ldsc.regression import LdscFit, LdscOptions

_N_BINS = 30
#: The bin edges are quantiles of a regular subsample of at most this many LD scores.
_MAX_QUANTILE_SAMPLE = 50_000


@dataclass(frozen=True, repr=False, eq=False)
class H2Result(Result):
    """SNP heritability estimates, from `h2`.

    Attributes
    ----------
    h2
        One row per trait: `h2` on the observed scale with its standard error, 95% confidence
        interval and one-sided `p`; the liability scale; the `intercept`, `mean_chi2`, `lambda_gc`
        and the attenuation `ratio`.
    variants
        For each trait, the numbers of GWAS rows that were used, or excluded for each reason.
    bins
        Each trait's observed and fitted mean χ², in up to 30 quantile bins of LD score.
    """

    h2: pl.DataFrame
    variants: pl.DataFrame
    bins: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = HERITABILITY_FORMATS

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `h2`, `variants` and `bins`."""
        return {"h2": self.h2, "variants": self.variants, "bins": self.bins}

    def get_main_table(self) -> pl.DataFrame:
        """Return the main columns of `h2`."""
        return select_main_columns(self.h2)

    def format_summary_line(self) -> str:
        """Return the number of traits."""
        return f"SNP heritability of {format_count(len(self.h2), 'trait')}"


def h2(
    sumstats: Sumstats | Sequence[Sumstats],
    *,
    ldscores: LdScores,
    prevalence: Prevalence = None,
    sample_prevalence: Prevalence = None,
    no_intercept: bool = False,
    two_step: float = 30,
    info: float = 0.9,
    threads: int | None = None,
    executor: Executor | None = None,
) -> H2Result:
    """Estimate the SNP heritability of common variants by LD score regression.

    The filters, estimates and block-jackknife standard errors are those of LDSC 1.0.1.

    Parameters
    ----------
    sumstats
        One or several GWAS from `multimorb.read_sumstats`, each with its sample size.
    ldscores
        Reference LD scores of the GWAS's ancestry, from `multimorb.read_ldscores` or `ldscores`.
    prevalence
        Population prevalence of a binary trait, which adds estimates on the liability scale. With
        several traits, a mapping from trait name to prevalence.
    sample_prevalence
        Proportion of cases in the GWAS, if it has no numbers of cases and controls. With several
        traits, a mapping from trait name to proportion.
    no_intercept
        Fix the intercept at 1, which assumes no confounding.
    two_step
        Estimate the intercept first, from the variants with χ² below this value. 0 selects the
        one-step estimator.
    info
        Minimum imputation quality (INFO) of a variant.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    H2Result
        The heritability and the intercept of each trait.

    References
    ----------
    - Bulik-Sullivan BK, Loh P-R, Finucane HK, et al. (2015). LD Score regression distinguishes
      confounding from polygenicity in genome-wide association studies. Nature Genetics 47,
      291–295. doi:10.1038/ng.3211
    - Lee SH, Wray NR, Goddard ME, Visscher PM (2011). Estimating missing heritability for disease
      from genome-wide association studies. American Journal of Human Genetics 88, 294–305.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> cohort = mm.simulate.biobank(1, n_people=1000, n_variants=2000)
    >>> write_bed(Path("cohort"), cohort.variants, [cohort.calls], cohort.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> gwas = mm.genetics.gwas(genotypes, pheno=mm.read_phenotypes(cohort.pheno, only=["mood"]))
    >>> scores = mm.genetics.ldscores(genotypes).scores
    >>> result = mm.genetics.h2(gwas.sumstats("mood"), ldscores=scores)
    >>> result.h2["h2"].item() > 0
    True
    """
    traits, options = validate_inputs(sumstats, ldscores, no_intercept, two_step, info)
    trait_names = [trait.name for trait in traits]
    liability = LiabilityScale.from_options(trait_names, prevalence, sample_prevalence)
    fit_trait = partial(_fit_trait, ldscores, options)
    with open_executor(threads, executor) as pool:
        results = map_with_progress(pool, fit_trait, traits, "Fitting traits")
    heritabilities, bin_tables = zip(*results, strict=True)

    table = tabulate_heritabilities(heritabilities, liability)
    provenance = build_provenance(
        "genetics h2", heritabilities, ldscores, asdict(options) | asdict(liability)
    )
    provenance.emit_warnings()
    return H2Result(
        provenance, table, tabulate_variant_counts(heritabilities), pl.concat(bin_tables)
    )


def _fit_trait(
    scores: LdScores, options: LdscOptions, sumstats: Sumstats
) -> tuple[TraitHeritability, pl.DataFrame]:
    """Read one GWAS, and return its heritability and its rows of `H2Result.bins`."""
    trait = MungedSumstats.from_sumstats(sumstats, scores, options.info)
    heritability = TraitHeritability.from_munged(trait, scores, options)
    return heritability, _bin_by_ld_score(trait, scores, heritability.fit)


def _bin_by_ld_score(trait: MungedSumstats, scores: LdScores, fit: LdscFit) -> pl.DataFrame:
    """Return the mean LD score, χ² and fitted χ² in each non-empty quantile bin of LD score."""
    z, n = trait.select_statistics(trait.is_observed)
    ld_scores = select_reference_scores(scores, trait.is_observed).ld_scores
    subsample = ld_scores[:: len(ld_scores) // _MAX_QUANTILE_SAMPLE + 1]
    bin_edges = np.quantile(subsample, np.arange(1, _N_BINS) / _N_BINS)
    bin_indices = np.searchsorted(bin_edges, ld_scores)
    bin_sizes = np.bincount(bin_indices)
    is_occupied = bin_sizes > 0

    fitted_chi2 = fit.intercept.value + fit.estimate.value / scores.m * n * ld_scores
    columns = {"ld_score": ld_scores, "mean_chi2": z**2, "expected": fitted_chi2}
    means = {
        name: np.bincount(bin_indices, values)[is_occupied] / bin_sizes[is_occupied]
        for name, values in columns.items()
    }
    return pl.DataFrame({"trait": trait.name, "n_variants": bin_sizes[is_occupied], **means})
