"""Polygenic scores of a cohort, and their association with traits: `multimorb genetics score`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_type
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genotypes import Genotypes
from multimorb.data.prs_weights import Weights
from multimorb.data.samples import People, Phenotypes
from multimorb.data.variants import Variants
from multimorb.genetics._gwas.design import (
    DEFAULT_KNOTS,
    AssociationOptions,
    AssociationStudy,
    ConfidenceFilter,
)
from multimorb.genetics._gwas.phenotypes import RegressionType
from multimorb.genetics._gwas.score_association import compute_score_associations
from multimorb.genetics._prs.summation import sum_scores
from multimorb.genetics._prs.weight_matching import MatchedWeights
from multimorb.genetics.filters import SampleFilter, VariantFilter, collect_input_files

#: Scoring less than this fraction of a score's variants gives a warning.
_MIN_COVERAGE = 0.75


@dataclass(frozen=True, repr=False, eq=False)
class ScoreResult(Result):
    """Polygenic scores of a cohort, from `score`.

    Attributes
    ----------
    scores
        One row per sample: `FID`, `IID`, the number of non-missing genotypes `n_called`, and one
        column per score.
    summary
        Each score's number of variants, mean and standard deviation.
    associations
        The effect of one standard deviation of each score on each trait, or None without `pheno`.
    study
        The samples, traits and covariates of the association tests, or None without `pheno`.
    variants
        Numbers of rows of the weights that were scored, or excluded for each reason.
    dropped
        Each excluded row of the weights with its `reason`. With several scores, a duplicate weight
        is listed for its `score`.
    people
        Numbers of samples that were included, or excluded for each reason.
    """

    scores: pl.DataFrame
    summary: pl.DataFrame
    associations: pl.DataFrame | None
    study: AssociationStudy | None
    variants: pl.DataFrame
    dropped: pl.DataFrame
    people: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "or_ci_low": ColumnFormat("95% CI"),
        "explained": ColumnFormat("Partial R²", ".1%"),
        "fate": ColumnFormat("Status"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `scores`, `summary`, any `associations`, `variants`, `dropped` and `people`."""
        tables = {"scores": self.scores, "summary": self.summary}
        if self.associations is not None:
            tables["associations"] = self.associations
        return tables | {"variants": self.variants, "dropped": self.dropped, "people": self.people}

    def get_main_table(self) -> pl.DataFrame:
        """Return `associations` if traits were tested, and otherwise `summary`."""
        return self.summary if self.associations is None else self.associations

    def format_summary_line(self) -> str:
        """Return the numbers of scores, samples and variants."""
        return (
            f"{format_count(len(self.summary), 'polygenic score')} of {len(self.scores):,} people, "
            f"from {format_count(self.variants['n_variants'][-1], 'variant')}"
        )


def score(
    genotypes: Genotypes,
    *,
    weights: Weights,
    pheno: Phenotypes | None = None,
    covar: Phenotypes | None = None,
    model: RegressionType | None = None,
    spline: Sequence[str] = (),
    knots: Sequence[float] = DEFAULT_KNOTS,
    standardise: bool = False,
    rank_normal: bool = False,
    people: ConfidenceFilter | None = None,
    keep: People | None = None,
    remove: People | None = None,
    extract: Variants | None = None,
    exclude: Variants | None = None,
    paper: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
) -> ScoreResult:
    """Compute each sample's polygenic scores, and optionally test them against traits.

    A score is the weighted sum of effect-allele dosages. A missing genotype is imputed with the
    mean dosage of the scored samples. As in PLINK 2, males have dosages of 0 or 2 on X outside the
    pseudoautosomal regions, and dosages on Y and MT are 0 or 1.

    The association tests are valid only if the samples were not in the GWAS behind the weights.

    Parameters
    ----------
    genotypes
        The target cohort, from `multimorb.read_genotypes`.
    weights
        One or several scores, from `multimorb.read_weights` or `PrsResult.weights`.
    pheno
        Traits to test against each score, from `multimorb.read_phenotypes`.
    covar
        Covariates of the association tests, from `multimorb.read_phenotypes`.
    model
        "linear" or "logistic". The default is logistic for a binary trait, and otherwise linear.
    spline
        Names of the covariates, such as age, to model as cubic splines.
    knots
        Knots of the splines. Those outside a covariate's range are ignored.
    standardise
        Report effects in standard deviations of each quantitative trait.
    rank_normal
        Apply the rank-based inverse normal transformation to each quantitative trait.
    people
        "all" (the default) retains the samples that `pheno` marks as `low_confidence`, and
        "confident" (the default with `paper`) excludes them.
    keep
        The only samples to include, from `multimorb.read_people`.
    remove
        Samples to exclude, from `multimorb.read_people`.
    extract
        The only variants to include, from `multimorb.read_variants`.
    exclude
        Variants to exclude, from `multimorb.read_variants`.
    paper
        Use the model of the trajectory paper: a spline for any covariate named age, and
        standardised traits.
    threads
        Number of threads. The default is one per available core.
    executor
        Executor that runs the tasks in place of a local thread pool.

    Returns
    -------
    ScoreResult
        The scores and, with `pheno`, their associations.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> cohort = mm.simulate.biobank(1, n_people=500, n_variants=1000)
    >>> write_bed(Path("cohort"), cohort.variants, [cohort.calls], cohort.male)
    >>> effects = cohort.variants.select("rsid", "effect_allele", "other_allele", weight="mood")
    >>> result = mm.genetics.score(
    ...     mm.read_genotypes("cohort"),
    ...     weights=mm.read_weights(effects),
    ...     pheno=mm.read_phenotypes(cohort.pheno, only=["mood"]),
    ... )
    >>> len(result.scores), result.associations["p"].item() < 1e-10
    (500, True)
    """
    check_type("weights", weights, Weights, "Weights from multimorb.read_weights")
    model_options = AssociationOptions(
        model, spline, knots, standardise, rank_normal, people, paper
    )
    sample_filter = SampleFilter.from_genotypes(genotypes, keep, remove)
    variant_filter = VariantFilter(extract, exclude)
    # The association study excludes more samples from the filter, but those are still scored.
    scored_samples = sample_filter.is_included
    sample_exclusions = ExclusionLog(Counter(sample_filter.count_exclusions()))

    with open_executor(threads, executor) as pool:
        study = None
        if pheno is not None:
            study = AssociationStudy.from_tables(sample_filter, pheno, covar, model_options)
        matched = MatchedWeights.from_weights(weights, genotypes, variant_filter)
        sums = sum_scores(
            genotypes, sample_filter, scored_samples, matched.variants, matched.terms, pool
        )

        is_scored = matched.has_weight & sums.is_called[:, None]
        dropped = matched.list_exclusions(is_scored)
        variant_exclusions = ExclusionLog()
        variant_exclusions.add_reasons(dropped["reason"])
        if not is_scored.any():
            raise InputError(
                f"No variant of {weights.source_name} can be scored "
                f"({variant_exclusions.format_summary()})."
            )
        variant_counts = is_scored.sum(axis=0)
        has_variants = variant_counts > 0
        names = [matched.score_names[index] for index in np.flatnonzero(has_variants)]
        scores = sums.scores[:, has_variants]
        associations = None
        if study is not None:
            tested_scores = scores[sample_filter.is_included]
            associations = compute_score_associations(tested_scores, names, study)

    n_scored_variants = int(is_scored.any(axis=1).sum())
    warnings = (
        *weights.warnings,
        *matched.warnings,
        *_describe_coverage(weights, variant_counts, n_scored_variants),
        *(sample_filter.warnings if study is None else study.warnings),
    )
    options = {"weights": weights.source_name} | (
        {} if study is None else model_options.run_options
    )
    sources = collect_input_files(genotypes, weights, pheno, covar, keep, remove, extract, exclude)
    provenance = Provenance("genetics score", options, DEFAULT_SEED, sources, warnings)
    provenance.emit_warnings()

    scores = scores[scored_samples]
    score_columns = {
        "n_called": sums.call_counts[scored_samples].round().astype(int),
        **dict(zip(names, scores.T, strict=True)),
    }
    summary_columns = {
        "score": names,
        "n_variants": variant_counts[has_variants],
        "mean": scores.mean(axis=0),
        "sd": scores.std(axis=0),
    }
    if study is None:
        sample_counts = sample_exclusions.to_table(len(scores), "scored", "n_people")
    else:
        sample_counts = study.tabulate_samples()
    sample_ids = sample_filter.get_plink_ids().filter(scored_samples)
    return ScoreResult(
        provenance,
        scores=sample_ids.hstack(pl.DataFrame(score_columns)),
        summary=pl.DataFrame(summary_columns),
        associations=associations,
        study=study,
        variants=variant_exclusions.to_table(n_scored_variants, "scored", "n_variants"),
        dropped=dropped,
        people=sample_counts,
    )


def _describe_coverage(weights: Weights, variant_counts: IntArray, n_scored: int) -> list[str]:
    """Return warnings for low coverage: `n_scored` overall, or `variant_counts` for any score."""
    warnings = []
    row_count = len(weights.variants)
    if n_scored < _MIN_COVERAGE * row_count:
        warnings.append(
            f"Only {n_scored:,} of the {row_count:,} variants of {weights.source_name} are scored."
        )
    names = np.array(weights.values.columns)
    is_empty = variant_counts == 0
    has_low_coverage = variant_counts < _MIN_COVERAGE * np.array(weights.values.count().row(0))
    low_coverage_names = names[has_low_coverage & ~is_empty]
    if len(names) > 1 and len(low_coverage_names):
        warnings.append(
            f"Under {_MIN_COVERAGE:.0%} of the variants of {format_list(low_coverage_names)} are "
            "scored."
        )
    if is_empty.any():
        warnings.append(
            f"There is no score for {format_list(names[is_empty])}, because all of the variants "
            "are excluded. The reasons are in dropped.tsv."
        )
    return warnings
