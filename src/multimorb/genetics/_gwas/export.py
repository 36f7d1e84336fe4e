"""Export of a study's phenotype and covariate tables for PLINK 2 and REGENIE."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED
from multimorb.data.genotypes import Genotypes
from multimorb.data.samples import People, Phenotypes
from multimorb.genetics._gwas.covariates import centre_columns, compute_orthonormal_basis
from multimorb.genetics._gwas.design import (
    DEFAULT_KNOTS,
    STUDY_COLUMN_FORMATS,
    AssociationOptions,
    AssociationStudy,
    ConfidenceFilter,
)
from multimorb.genetics._gwas.phenotypes import RegressionType
from multimorb.genetics.filters import SampleFilter, collect_input_files

#: PLINK 2 rejects a variance inflation factor above 50. This leaves a margin for missing values.
_MAX_VIF = 10


@dataclass(frozen=True, repr=False, eq=False)
class ExportResult(Result):
    """The phenotype and covariate tables for PLINK 2 and REGENIE, from `genetics.export`.

    Attributes
    ----------
    study
        The analysed samples, traits and covariates.
    splits_ids
        Whether BGEN sample IDs such as 7_12 are written as FID 7 and IID 12.
    """

    study: AssociationStudy
    splits_ids: bool = False

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = STUDY_COLUMN_FORMATS

    @property
    def plink2_options(self) -> str:
        """The PLINK 2 options that analyse the exported tables, except those for the genotypes."""
        options = ["--id-delim _"] if self.splits_ids else []
        options += ["--pheno plink2_pheno.tsv", "--no-psam-pheno"]
        columns = self.study.covariates.columns
        if not columns.shape[1]:
            return " ".join([*options, "--glm allow-no-covars hide-covar omit-ref"])
        options += ["--covar covar.tsv", "--covar-variance-standardize"]
        inflation_factors = np.diag(np.linalg.pinv(np.atleast_2d(np.corrcoef(columns.T))))
        if inflation_factors.max() > _MAX_VIF:
            options += ["--vif 1e9", "--max-corr 1"]
        options.append("--glm hide-covar omit-ref")
        if _has_sex_covariate(self.study):
            options.append("no-x-sex")
        return " ".join(options)

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the input tables of both programs, and the tables that describe the study.

        The input tables are `plink2_pheno`, `regenie_quantities`, `regenie_diseases` and `covar`.
        One that would have no columns besides the IDs is omitted.
        """
        study = self.study
        ids = study.sample_filter.get_plink_ids().filter(study.sample_filter.is_included)
        if self.splits_ids:
            id_fields = pl.col("IID").str.split_exact("_", 1).struct
            ids = ids.select(FID=id_fields[0], IID=id_fields[1])
        input_tables = {
            name: ids.hstack(columns) for name, columns in _build_columns(study).items() if columns
        }
        return input_tables | {
            "traits": study.tabulate_traits(),
            "covariates": study.covariates.table,
            "people": study.tabulate_samples(),
            "dropped_people": study.sample_filter.list_excluded(),
        }

    def get_main_table(self) -> pl.DataFrame:
        """Return the number of samples by exclusion reason."""
        return self.study.tabulate_samples()

    def format_summary_line(self) -> str:
        """Return the numbers of traits and samples."""
        return (
            f"{format_count(len(self.study.traits), 'trait')} of "
            f"{self.study.sample_filter.n_included:,} people, for PLINK 2 and REGENIE"
        )


def export(
    genotypes: Genotypes,
    *,
    pheno: Phenotypes,
    covar: Phenotypes | None = None,
    model: RegressionType | None = None,
    spline: Sequence[str] = (),
    knots: Sequence[float] = DEFAULT_KNOTS,
    standardise: bool = False,
    rank_normal: bool = False,
    people: ConfidenceFilter | None = None,
    keep: People | None = None,
    remove: People | None = None,
    paper: bool = False,
) -> ExportResult:
    """Prepare phenotype and covariate tables for PLINK 2, or for REGENIE, which models relatives.

    The samples, traits and covariates are those that `gwas` would analyse. Categorical covariates
    and splines are expanded into numeric columns.

    Parameters
    ----------
    genotypes
        Genotypes of the cohort. Only their sample IDs and sexes are read.
    pheno
        The traits, from `read_phenotypes`. For a table of cluster membership, the traits are the
        probabilities of latent classes, or the log odds of score clusters.
    covar
        The covariates, from `read_phenotypes`. Samples with a missing covariate are excluded.
    model
        "linear" or "logistic". By default, logistic for a trait coded 0/1, 1/2 or no/yes, and
        linear for any other.
    spline
        Names of the covariates, such as age, to model as cubic splines.
    knots
        Knots of the splines, in the units of the covariate. Knots outside its range are ignored.
    standardise
        Whether to scale each quantitative trait to mean 0 and standard deviation 1.
    rank_normal
        Whether to apply the rank-based inverse normal transformation to each quantitative trait.
    people
        "all" (the default) retains the samples that `pheno` marks as `low_confidence`, and
        "confident" (the default with `paper`) excludes them.
    keep
        The only samples to include, from `read_people`. By default, all.
    remove
        Samples to exclude, from `read_people`.
    paper
        Whether to follow Gezsi et al. (2024): a spline of any covariate named age, and standardised
        traits.

    Returns
    -------
    ExportResult
        The tables, and the PLINK 2 options that analyse them.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> result = mm.genetics.export(genotypes, pheno=mm.read_phenotypes(biobank.pheno))
    >>> result.tables()["regenie_quantities"].columns
    ['FID', 'IID', 'mood', 'metabolism']
    """
    options = AssociationOptions(model, spline, knots, standardise, rank_normal, people, paper)
    sample_filter = SampleFilter.from_genotypes(genotypes, keep, remove)
    study = AssociationStudy.from_tables(sample_filter, pheno, covar, options)
    sources = collect_input_files(genotypes, pheno, covar, keep, remove)
    provenance = Provenance(
        "genetics export", options.run_options, DEFAULT_SEED, sources, tuple(study.warnings)
    )
    provenance.emit_warnings()
    is_joined_id = pl.col("family").is_null() & pl.col("id").str.contains("^[^_]+_[^_]+$")
    has_joined_ids = sample_filter.samples.select(is_joined_id.all()).item()
    return ExportResult(provenance, study, splits_ids=genotypes.format == "BGEN" and has_joined_ids)


def _build_columns(study: AssociationStudy) -> dict[str, list[pl.Series]]:
    """Return the data columns of each input table. PLINK 2 codes a binary trait as 1/2."""
    trait_names = [trait.name for trait in study.traits]
    names = _normalise_column_names([*trait_names, *study.covariates.column_sources])
    plink_columns = []
    quantitative_columns = []
    binary_columns = []
    for name, trait in zip(names[: len(trait_names)], study.traits, strict=True):
        column = pl.Series(name, trait.values, nan_to_null=True)
        if trait.is_binary:
            binary_columns.append(column.cast(pl.Int8))
            plink_columns.append(column.cast(pl.Int8) + 1)
        else:
            quantitative_columns.append(column)
            plink_columns.append(column)
    covariates = zip(names[len(trait_names) :], study.covariates.columns.T, strict=True)
    return {
        "plink2_pheno": plink_columns,
        "regenie_quantities": quantitative_columns,
        "regenie_diseases": binary_columns,
        "covar": [pl.Series(name, values) for name, values in covariates],
    }


def _has_sex_covariate(study: AssociationStudy) -> bool:
    """Return whether the covariates determine sex, which PLINK 2 would add again on X."""
    samples = study.samples
    has_sex = (samples["male"] | samples["female"]).to_numpy()
    male = samples["male"].to_numpy()[has_sex].astype(float)
    if not 0 < male.sum() < len(male):
        return False
    male -= male.mean()
    basis = compute_orthonormal_basis(centre_columns(study.covariates.columns[has_sex]))
    unexplained_fraction = 1 - np.sum((male @ basis) ** 2) / (male @ male)
    return bool(unexplained_fraction < 1 / _MAX_VIF)


def _normalise_column_names(names: Sequence[str]) -> list[str]:
    """Replace punctuation and whitespace, at which both programs split, and number duplicates."""
    stems = [re.sub(r"\W+", "_", name) for name in names]
    total_counts = Counter(stems)
    running_counts: Counter[str] = Counter()
    sanitised = []
    for stem in stems:
        running_counts[stem] += 1
        sanitised.append(f"{stem}.{running_counts[stem]}" if total_counts[stem] > 1 else stem)
    return sanitised
