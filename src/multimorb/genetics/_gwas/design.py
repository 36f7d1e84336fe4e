"""The design of an association study: its samples, traits and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import ColumnFormat
from multimorb.base.validation import check_choice, check_range, check_type
from multimorb.data.correlation import build_correlation_table
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.name_matching import normalise_name
from multimorb.data.samples import Phenotypes
from multimorb.genetics._gwas.covariates import (
    CovariateMatrix,
    centre_columns,
    compute_orthonormal_basis,
)
from multimorb.genetics._gwas.phenotypes import GwasTrait, RegressionType, select_trait_columns
from multimorb.genetics.filters import SampleFilter

ConfidenceFilter = Literal["confident", "all"]

DEFAULT_KNOTS = (40.0, 60.0)
MAX_TRAITS = 2_000
LOW_CONFIDENCE_REASON = "low-confidence cluster assignment"
#: The formats of the columns of a study's tables of samples, traits and covariates.
STUDY_COLUMN_FORMATS: Mapping[str, ColumnFormat] = {
    "fate": ColumnFormat("Status"),
    "n_no_value": ColumnFormat("Missing"),
    "coded": ColumnFormat("Coding"),
    "n_columns": ColumnFormat("Columns"),
}
_MAX_CORRELATED_TRAITS = 50
#: A higher fraction of unmatched IDs, or a higher kurtosis of a trait, gives a warning.
_MAX_UNMATCHED_FRACTION = 0.2
_MAX_KURTOSIS = 20


@dataclass(frozen=True)
class AssociationOptions:
    """The options of `genetics.gwas` that determine the samples, traits and covariates."""

    model: RegressionType | None = None
    spline: Sequence[str] = ()
    knots: Sequence[float] = DEFAULT_KNOTS
    standardise: bool = False
    rank_normal: bool = False
    people: ConfidenceFilter | None = None
    paper: bool = False

    def __post_init__(self) -> None:
        people = self.people or ("confident" if self.paper else "all")
        check_choice("people", people, get_args(ConfidenceFilter))
        object.__setattr__(self, "people", people)
        if self.model is not None:
            check_choice("model", self.model, get_args(RegressionType))
        for knot in self.knots:
            check_range("knots", knot, -1e9, 1e9)
        splines = [self.spline] if isinstance(self.spline, str) else list(self.spline)
        object.__setattr__(self, "spline", splines)
        object.__setattr__(self, "knots", list(self.knots))
        object.__setattr__(self, "standardise", self.standardise or self.paper)

    @property
    def run_options(self) -> dict[str, Any]:
        """The options in the form that `run.json` records."""
        return asdict(self)


@dataclass(frozen=True, eq=False)
class AssociationStudy:
    """The traits and covariates of the analysed samples.

    Attributes
    ----------
    sample_filter
        The genotyped samples. Traits and covariates have a row for each included one, in order.
    traits
        The traits, after any transformation.
    covariates
        The design matrix of the covariates.
    n_ungenotyped
        The number of rows of the phenotype table that match no genotyped sample.
    trait_description
        What the traits are, if they were selected from a table of cluster membership.
    warnings
        Messages about the samples, traits and covariates.
    """

    sample_filter: SampleFilter
    traits: list[GwasTrait]
    covariates: CovariateMatrix
    n_ungenotyped: int
    trait_description: str | None
    warnings: list[str]

    @classmethod
    def from_tables(
        cls,
        sample_filter: SampleFilter,
        pheno: Phenotypes,
        covar: Phenotypes | None,
        options: AssociationOptions,
    ) -> Self:
        """Match the tables to the samples, and exclude from `sample_filter` those with no data."""
        description = "Phenotypes from multimorb.read_phenotypes"
        check_type("pheno", pheno, Phenotypes, description)
        check_type("covar", covar, Phenotypes | None, description)
        selection = select_trait_columns(pheno, paper=options.paper)
        if not 1 <= selection.columns.width <= MAX_TRAITS:
            raise InputError(
                f"`pheno` must have from 1 to {MAX_TRAITS:,} traits, not "
                f"{selection.columns.width:,}.",
                parameter="pheno",
            )
        warnings = [*pheno.warnings, *selection.warnings]

        pheno_rows = _match_samples(sample_filter, pheno, warnings)
        if selection.is_low_confidence is not None and options.people == "confident":
            sample_filter.exclude(selection.is_low_confidence[pheno_rows], LOW_CONFIDENCE_REASON)
            if sample_filter.exclusions.counts[LOW_CONFIDENCE_REASON]:
                warnings.append(
                    "Confidence in an assignment can depend on a person's diagnoses, so excluding "
                    'low confidence selects on the trait. Pass `people="all"` to avoid that bias.'
                )
        has_no_trait = selection.columns.select(pl.all_horizontal(pl.all().is_null())).to_series()
        sample_filter.exclude(has_no_trait.to_numpy()[pheno_rows], "no value for any trait")
        covariate_values = pl.DataFrame()
        if covar is not None:
            warnings += covar.warnings
            covar_rows = _match_samples(sample_filter, covar, warnings)
            for column in covar.values:
                is_missing = column.is_null().to_numpy()[covar_rows]
                sample_filter.exclude(is_missing, f"no value for {column.name}")
            covariate_values = covar.values[covar_rows[sample_filter.is_included]]

        splines = list(options.spline)
        if options.paper and not splines:
            splines = [name for name in covariate_values.columns if normalise_name(name) == "age"]
        covariates = CovariateMatrix.from_frame(
            covariate_values, sample_filter.n_included, splines, options.knots
        )
        trait_values = selection.columns[pheno_rows[sample_filter.is_included]]
        traits = [GwasTrait.from_column(column, options.model) for column in trait_values]
        _check_traits(traits, covariates)
        if options.standardise or options.rank_normal:
            traits = [trait.to_standardised(rank_normal=options.rank_normal) for trait in traits]

        warnings += [*sample_filter.warnings, *covariates.warnings, *_format_tail_warnings(traits)]
        n_ungenotyped = len(pheno) - int(np.count_nonzero(pheno_rows >= 0))
        return cls(
            sample_filter, traits, covariates, n_ungenotyped, selection.description, warnings
        )

    @property
    def samples(self) -> pl.DataFrame:
        """The analysed samples, with the columns of `Genotypes.read_samples`."""
        return self.sample_filter.samples.filter(self.sample_filter.is_included)

    def tabulate_samples(self) -> pl.DataFrame:
        """Return the number of samples for each exclusion reason, then the number analysed."""
        exclusions = ExclusionLog()
        exclusions.add_counts({"no genotypes": self.n_ungenotyped})
        exclusions.add_counts(self.sample_filter.exclusions.counts)
        return exclusions.to_table(self.sample_filter.n_included, "analysed", "n_people")

    def tabulate_traits(self) -> pl.DataFrame:
        """Return each trait's model and its numbers of samples, cases and missing values."""
        rows = [
            {
                "trait": trait.name,
                "model": "logistic" if trait.is_binary else "linear",
                "n_people": trait.n_observed,
                "n_cases": trait.n_cases,
                "n_no_value": len(trait.values) - trait.n_observed,
            }
            for trait in self.traits
        ]
        return pl.DataFrame(rows, schema_overrides={"n_cases": pl.Int64}, infer_schema_length=None)

    def compute_error_correlation(self) -> pl.DataFrame | None:
        """Return the correlation of the traits' estimates at a null variant, for 2 to 50 traits.

        It is the correlation of the traits' residuals on the covariates, with zero for a missing
        value. The residuals of a binary trait come from a linear model.
        """
        if not 1 < len(self.traits) <= _MAX_CORRELATED_TRAITS:
            return None
        unit_residuals = np.zeros((len(self.traits), self.sample_filter.n_included))
        for trait_indices in group_traits(self.traits):
            traits = [self.traits[index] for index in trait_indices]
            values, basis = _centre_trait_group(traits, self.covariates)
            group_residuals = values - values @ basis @ basis.T
            is_observed = traits[0].is_observed
            for index, residuals in zip(trait_indices, group_residuals, strict=True):
                unit_residuals[index, is_observed] = residuals / np.linalg.norm(residuals)
        correlation = unit_residuals @ unit_residuals.T
        np.fill_diagonal(correlation, 1)
        return build_correlation_table([trait.name for trait in self.traits], correlation)


def group_traits(traits: Sequence[GwasTrait]) -> list[list[int]]:
    """Return the indices of the traits that share a model.

    Quantitative traits share one if they are observed in the same samples. Binary traits never do.
    """
    groups: dict[int | bytes, list[int]] = {}
    for index, trait in enumerate(traits):
        key = index if trait.is_binary else trait.is_observed.tobytes()
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _match_samples(sample_filter: SampleFilter, table: Phenotypes, warnings: list[str]) -> IntArray:
    """Return each sample's row in `table`, or -1. Exclude the unmatched, and warn if many are."""
    rows = sample_filter.find_rows(table)
    sample_filter.exclude(rows < 0, f"not in {table.source_name}")
    n_matched = np.count_nonzero(rows >= 0)
    if n_matched < (1 - _MAX_UNMATCHED_FRACTION) * min(len(rows), len(table)):
        warnings.append(
            f"Only {n_matched:,} of the {len(table):,} IDs in {table.source_name} match the "
            f"{len(rows):,} in {sample_filter.source_name}. Check that both use the same IDs."
        )
    return rows


def _centre_trait_group(
    traits: list[GwasTrait], covariates: CovariateMatrix
) -> tuple[FloatArray, FloatArray]:
    """Return the centred (K, n) values of one trait group, and its (n, rank) covariate basis."""
    is_observed = traits[0].is_observed
    columns = covariates.columns if is_observed.all() else covariates.columns[is_observed]
    values = np.array([trait.values[is_observed] for trait in traits])
    centred_values = values - values.mean(axis=1, keepdims=True)
    return centred_values, compute_orthonormal_basis(centre_columns(columns))


def _check_traits(traits: list[GwasTrait], covariates: CovariateMatrix) -> None:
    """Raise `InputError` for a trait with too few samples or with no residual variance."""
    advice = "Omit it from `pheno`, or select the other traits by name."
    min_samples = covariates.n_columns + 3
    for trait_indices in group_traits(traits):
        group = [traits[index] for index in trait_indices]
        n_samples = group[0].n_observed
        if n_samples < min_samples:
            raise InputError(
                f"Only {n_samples} samples have the trait {group[0].name}; the model requires at "
                f"least {min_samples}. {advice}",
                parameter="pheno",
            )
        values, basis = _centre_trait_group(group, covariates)
        explained_squares = ((values @ basis) ** 2).sum(axis=1)
        for trait, centred, explained in zip(group, values, explained_squares, strict=True):
            if np.ptp(centred) == 0:
                problem = "is constant"
            elif 1 - explained / (centred**2).sum() < 1e-8:
                problem = "is a linear combination of the covariates"
            else:
                continue
            raise InputError(
                f"The trait {trait.name} {problem} among the {n_samples:,} analysed samples. "
                f"{advice}",
                parameter="pheno",
            )


def _format_tail_warnings(traits: list[GwasTrait]) -> list[str]:
    """Return a warning that names the heavy-tailed quantitative traits, if there are any."""
    names = [
        trait.name
        for trait in traits
        if not trait.is_binary
        and _compute_kurtosis(trait.values[trait.is_observed]) > _MAX_KURTOSIS
    ]
    if not names:
        return []
    return [
        f"There are extreme values in {format_list(names)}, so the p-values of rare variants may "
        "be too small. Check for missing-value codes, or pass `rank_normal=True`."
    ]


def _compute_kurtosis(values: FloatArray) -> float:
    squares = np.square(values - values.mean())
    return len(values) * (squares @ squares) / squares.sum() ** 2
