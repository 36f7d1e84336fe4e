"""Single-trait heritability estimates and the liability scale, shared by `h2` and `rg`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import ColumnFormat, Provenance, SourceFile
from multimorb.base.validation import DEFAULT_SEED, check_range, check_type, ensure_list
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.ld_scores import LdScores
from multimorb.data.name_matching import find_by_name
from multimorb.data.sumstats import Sumstats
from multimorb.genetics._ldsc.munge import MungedSumstats, select_reference_scores
from multimorb.genetics._ldsc.regression import LdscFit, LdscOptions, fit_heritability
from multimorb.genetics.significant_variants import check_trait_names
from multimorb.numerics.inference import MEDIAN_CHI2, Z_95

#: One proportion for a single trait, or a mapping from trait names to proportions.
Prevalence = float | Mapping[str, float] | None
#: Fewer regression variants than this give a warning.
MIN_RELIABLE_VARIANTS = 200_000

HERITABILITY_FORMATS = {
    "h2": ColumnFormat("h²"),
    "h2_ci_low": ColumnFormat("95% CI"),
    "prevalence": ColumnFormat("Prevalence", ".1%"),
    "h2_liability": ColumnFormat("h² (liability)"),
    "h2_liability_se": ColumnFormat("SE (liability)"),
    "intercept_se": ColumnFormat("Intercept SE"),
    "mean_chi2": ColumnFormat("Mean χ²"),
    "lambda_gc": ColumnFormat("λ GC"),
    "fate": ColumnFormat("Status"),
}
_HERITABILITY_SCHEMA = pl.Schema(
    {
        "trait": pl.String,
        "n_variants": pl.Int64,
        **dict.fromkeys(("h2", "h2_se", "h2_ci_low", "h2_ci_high", "p"), pl.Float64),
        **dict.fromkeys(("prevalence", "sample_prevalence"), pl.Float64),
        **dict.fromkeys(("h2_liability", "h2_liability_se"), pl.Float64),
        **dict.fromkeys(("intercept", "intercept_se", "mean_chi2", "lambda_gc"), pl.Float64),
        **dict.fromkeys(("ratio", "ratio_se"), pl.Float64),
    }
)


@dataclass(frozen=True, eq=False)
class TraitHeritability:
    """The heritability of one trait, without the per-variant arrays of its `MungedSumstats`.

    Attributes
    ----------
    name
        Name of the trait.
    n_variants
        Number of regression variants.
    fit
        The regression on all of those variants.
    estimates
        The trait's observed-scale columns of the `h2` table.
    sample_prevalence, exclusions, warnings, source
        The attributes of the trait's `MungedSumstats`.
    """

    name: str
    n_variants: int
    fit: LdscFit
    estimates: dict[str, float | None]
    sample_prevalence: float | None
    exclusions: ExclusionLog
    warnings: list[str]
    source: SourceFile | None

    @classmethod
    def from_munged(cls, trait: MungedSumstats, scores: LdScores, options: LdscOptions) -> Self:
        """Fit the regression on all usable variants of `trait`."""
        statistics = trait.select_statistics(trait.is_observed)
        reference = select_reference_scores(scores, trait.is_observed)
        fit = fit_heritability(reference, statistics, options)
        h2, intercept = fit
        chi2 = statistics.z**2
        estimates = {
            "h2": h2.value,
            "h2_se": h2.se,
            "h2_ci_low": h2.value - Z_95 * h2.se,
            "h2_ci_high": h2.value + Z_95 * h2.se,
            "p": ndtr(-h2.value / h2.se) if h2.se else None,
            "intercept": intercept.value,
            "mean_chi2": chi2.mean(),
            "lambda_gc": np.median(chi2) / MEDIAN_CHI2,
        }
        if not options.no_intercept:
            estimates["intercept_se"] = intercept.se
            inflation = chi2.mean() - 1
            if inflation > 0:
                estimates["ratio"] = (intercept.value - 1) / inflation
                estimates["ratio_se"] = intercept.se / inflation
        return cls(
            name=trait.name,
            n_variants=len(chi2),
            fit=fit,
            estimates=estimates,
            sample_prevalence=trait.sample_prevalence,
            exclusions=trait.exclusions,
            warnings=trait.warnings,
            source=trait.source,
        )


@dataclass(frozen=True)
class LiabilityScale:
    """The population and sample prevalences of binary traits, by trait name."""

    prevalence: dict[str, float]
    sample_prevalence: dict[str, float]

    @classmethod
    def from_options(
        cls, trait_names: list[str], prevalence: Prevalence, sample_prevalence: Prevalence
    ) -> Self:
        """Validate the `prevalence` and `sample_prevalence` arguments of an analysis."""
        population = _parse_prevalence("prevalence", prevalence, trait_names)
        sample = _parse_prevalence("sample_prevalence", sample_prevalence, trait_names)
        if incomplete := sample.keys() - population.keys():
            raise InputError(
                f"{min(incomplete)} has a `sample_prevalence`, but the liability scale also "
                "requires its `prevalence`.",
                parameter="prevalence",
            )
        return cls(population, sample)

    def convert_heritability(self, trait: TraitHeritability) -> dict[str, float]:
        """Return the liability-scale columns of `trait`, or none if it has no prevalence.

        For population prevalence K, sample prevalence P and the normal density φ at the liability
        threshold, the observed-scale heritability is multiplied by (K (1 - K) / φ)² / (P (1 - P)).
        """
        if trait.name not in self.prevalence:
            return {}
        k = self.prevalence[trait.name]
        p = self.sample_prevalence.get(trait.name, trait.sample_prevalence)
        if p is None:
            raise InputError(
                f"The liability scale of {trait.name} requires the proportion of cases in its "
                "GWAS. Pass `sample_prevalence`, which is 0.5 if the sample size is the effective "
                "one.",
                parameter="sample_prevalence",
            )
        density = np.exp(-(ndtri(k) ** 2) / 2) / np.sqrt(2 * np.pi)
        h2 = trait.fit.estimate * ((k * (1 - k) / density) ** 2 / (p * (1 - p)))
        return {
            "prevalence": k,
            "sample_prevalence": p,
            "h2_liability": h2.value,
            "h2_liability_se": h2.se,
        }


def validate_inputs(
    sumstats: Sumstats | Sequence[Sumstats],
    scores: LdScores,
    no_intercept: bool,
    two_step: float,
    info: float,
) -> tuple[list[Sumstats], LdscOptions]:
    """Check the arguments that `h2` and `rg` share, and return the traits and the options."""
    traits = ensure_list(sumstats)
    check_trait_names(traits)
    if not traits:
        raise InputError("`sumstats` must have at least one GWAS.", parameter="sumstats")
    check_type(
        "ldscores",
        scores,
        LdScores,
        "LdScores from multimorb.read_ldscores, or the scores of multimorb.genetics.ldscores",
    )
    check_range("two_step", two_step, 0, np.inf)
    check_range("info", info, 0, 1)
    return traits, LdscOptions(no_intercept, 0 if no_intercept else two_step, info)


def tabulate_heritabilities(
    traits: Iterable[TraitHeritability], liability: LiabilityScale
) -> pl.DataFrame:
    """Return the `h2` table, with the liability scale for traits that have a prevalence."""
    rows = [
        {
            "trait": trait.name,
            "n_variants": trait.n_variants,
            **trait.estimates,
            **liability.convert_heritability(trait),
        }
        for trait in traits
    ]
    return pl.DataFrame(rows, _HERITABILITY_SCHEMA)


def tabulate_variant_counts(traits: Iterable[TraitHeritability]) -> pl.DataFrame:
    """Return each trait's numbers of GWAS rows that were excluded for each reason, and used."""
    return pl.concat(
        trait.exclusions.to_table(trait.n_variants, "used", "n_variants").select(
            pl.lit(trait.name).alias("trait"), pl.all()
        )
        for trait in traits
    )


def select_main_columns(heritabilities: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of the `h2` table that summaries display."""
    return heritabilities.drop("h2_se", "p", "prevalence", "sample_prevalence", "ratio_se")


def build_provenance(
    command: str,
    traits: Sequence[TraitHeritability],
    scores: LdScores,
    options: Mapping[str, Any],
    extra_warnings: Sequence[str] = (),
) -> Provenance:
    """Return the provenance of `command`, with the sources and the warnings of `traits`."""
    sources = (*(trait.source for trait in traits if trait.source), *scores.sources)
    warnings = [warning for trait in traits for warning in trait.warnings]
    sparse_traits = [
        f"{trait.name} ({trait.n_variants:,})"
        for trait in traits
        if trait.n_variants < MIN_RELIABLE_VARIANTS
    ]
    if sparse_traits:
        warnings.append(
            f"Estimates from fewer than {MIN_RELIABLE_VARIANTS:,} variants are unreliable: "
            f"{format_list(sparse_traits)}."
        )
    options = {"ldscores": scores.name, "m": scores.m, **options}
    return Provenance(command, options, DEFAULT_SEED, sources, (*warnings, *extra_warnings))


def _parse_prevalence(
    parameter: str, value: Prevalence, trait_names: list[str]
) -> dict[str, float]:
    """Return the proportions in `value`, keyed by the exact names of their traits."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        if len(trait_names) > 1:
            raise InputError(
                f"With several traits, `{parameter}` must name the trait, as in "
                f'`{parameter}={{"{trait_names[0]}": {value}}}`.',
                parameter=parameter,
            )
        value = {trait_names[0]: value}
    proportions = {}
    for name, proportion in value.items():
        check_range(parameter, proportion, 1e-9, 0.999)
        proportions[trait_names[find_by_name(name, trait_names, "trait")]] = proportion
    return proportions
