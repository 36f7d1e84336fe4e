"""Genome-wide association study (GWAS) of unrelated samples."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, get_args

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count
from multimorb.base.parallel import open_executor
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_choice, check_range
from multimorb.data.associations import Associations
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genotypes import Genotypes
from multimorb.data.name_matching import find_by_name
from multimorb.data.samples import People, Phenotypes
from multimorb.data.variants import GenomeBuild, Variants, parse_build_name
from multimorb.genetics._gwas.design import (
    DEFAULT_KNOTS,
    STUDY_COLUMN_FORMATS,
    AssociationOptions,
    AssociationStudy,
    ConfidenceFilter,
)
from multimorb.genetics._gwas.diagnostics import GwasDiagnostics
from multimorb.genetics._gwas.logistic import FirthPolicy
from multimorb.genetics._gwas.metadata import build_metadata, format_ssf_warnings, infer_build
from multimorb.genetics._gwas.model_factory import ModelFactory
from multimorb.genetics._gwas.phenotypes import RegressionType
from multimorb.genetics._gwas.scan import GenomeScan
from multimorb.genetics.filters import SampleFilter, VariantFilter, collect_input_files

_MAX_FILE_STEM_LENGTH = 60


@dataclass(frozen=True, repr=False, eq=False)
class GwasResult(Result):
    """The GWAS of one or more traits, from `genetics.gwas`.

    Attributes
    ----------
    study
        The analysed samples, traits and covariates.
    results
        The summary statistics of each trait. `sumstats` selects them by name.
    overviews
        The diagnostics of each trait, such as `lambda_gc`.
    variants
        Number of variants for each exclusion reason, then the number in the results.
    correlation
        Correlation matrix of the traits' estimation errors, which `mr.ahc` takes as `correlation`.
        It is None unless there are 2 to 50 traits.
    """

    study: AssociationStudy
    results: tuple[Associations, ...]
    overviews: tuple[GwasDiagnostics, ...]
    variants: pl.DataFrame
    correlation: pl.DataFrame | None

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        **STUDY_COLUMN_FORMATS,
        "n_tested": ColumnFormat("Tested"),
        "n_significant": ColumnFormat("Significant"),
        "lambda_gc": ColumnFormat("λ"),
    }

    def sumstats(self, trait: str) -> Associations:
        """Return the summary statistics of `trait`. Their `table` method gives a data frame."""
        trait_names = [associations.name for associations in self.results]
        return self.results[find_by_name(trait, trait_names, "trait")]

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return each trait's summary statistics, by the stem of its output file."""
        stems = _build_file_stems([associations.name for associations in self.results])
        return dict(zip(stems, self.results, strict=True))

    def get_main_table(self) -> pl.DataFrame:
        """Return each trait's sample size, numbers of tested and significant variants, and λ."""
        schema = {"n_tested": pl.Int64, "n_significant": pl.Int64, "lambda_gc": pl.Float64}
        rows = [
            (diagnostics.n_tested, diagnostics.n_significant, diagnostics.lambda_gc)
            for diagnostics in self.overviews
        ]
        return self.study.tabulate_traits().hstack(pl.DataFrame(rows, schema, orient="row"))

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return `traits`, `covariates`, `people`, `dropped_people`, `variants` and `notes`.

        For 2 to 50 traits there is also `correlation`.
        """
        note_rows = [
            (associations.name, note, count)
            for associations, diagnostics in zip(self.results, self.overviews, strict=True)
            for note, count in (diagnostics.note_counts + diagnostics.ssf_violations).items()
        ]
        note_schema = {"trait": pl.String, "note": pl.String, "n_variants": pl.Int64}
        file_names = pl.Series("file", [f"{stem}.tsv.gz" for stem in self.get_extra_outputs()])
        tables = {
            "traits": self.get_main_table().with_columns(file_names),
            "covariates": self.study.covariates.table,
            "people": self.study.tabulate_samples(),
            "dropped_people": self.study.sample_filter.list_excluded(),
            "variants": self.variants,
            "notes": pl.DataFrame(note_rows, note_schema, orient="row"),
        }
        if self.correlation is not None:
            tables["correlation"] = self.correlation
        return tables

    def format_summary_line(self) -> str:
        """Return the numbers of traits, variants and samples."""
        sample_filter = self.study.sample_filter
        line = (
            f"GWAS of {format_count(len(self.results), 'trait')} at "
            f"{format_count(self.variants['n_variants'][-1], 'variant')}, in "
            f"{sample_filter.n_included:,} people"
        )
        if n_excluded := sample_filter.exclusions.n_excluded:
            line += f" ({n_excluded:,} excluded)"
        return line


def gwas(
    genotypes: Genotypes,
    *,
    pheno: Phenotypes,
    covar: Phenotypes | None = None,
    model: RegressionType | None = None,
    firth: FirthPolicy = "if-needed",
    spline: Sequence[str] = (),
    knots: Sequence[float] = DEFAULT_KNOTS,
    standardise: bool = False,
    rank_normal: bool = False,
    people: ConfidenceFilter | None = None,
    keep: People | None = None,
    remove: People | None = None,
    extract: Variants | None = None,
    exclude: Variants | None = None,
    maf: float = 0,
    info: float = 0,
    build: str | None = None,
    paper: bool = False,
    resume: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
) -> GwasResult:
    """Test each variant for an additive association with each trait, in unrelated samples.

    Each test is a linear or logistic regression among the samples that have the variant, the trait
    and every covariate. For a rare variant and a rare binary outcome, the likelihood ratio test
    replaces the Wald test.

    Parameters
    ----------
    genotypes
        Hard calls or dosages of the cohort.
    pheno
        The traits, from `read_phenotypes`. For a table of cluster membership, the traits are the
        probabilities of latent classes, or the log odds of score clusters.
    covar
        The covariates, from `read_phenotypes`. Samples with a missing covariate are excluded.
    model
        "linear" or "logistic". By default, logistic for a trait coded 0/1, 1/2 or no/yes, and
        linear for any other.
    firth
        When to apply Firth's penalty to a logistic fit: "never", "always", or "if-needed", which
        means under separation or non-convergence.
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
    extract
        The only variants to include, from `read_variants`. By default, all.
    exclude
        Variants to exclude, from `read_variants`.
    maf
        Minimum minor allele frequency among the analysed samples.
    info
        Minimum imputation quality (MaCH r²) among the analysed samples. It applies only to dosages.
    build
        Genome build of the genotypes, such as "GRCh37", for the GWAS-SSF metadata. By default it is
        inferred from their positions and file name, or else recorded as not reported.
    paper
        Whether to follow Gezsi et al. (2024): a spline of any covariate named age, standardised
        traits, Wald tests only, and the log odds of confident cluster assignments.
    resume
        Checkpoint directory, from which an interrupted run resumes. The result reads its summary
        statistics from there. By default, a temporary directory.
    threads
        Number of threads. By default, the number of available CPUs.
    executor
        Executor for the parallel tasks, such as one from `scheduler`. By default, a thread pool.
        Workers on other machines must have access to the genotypes and to `resume`.

    Returns
    -------
    GwasResult
        The summary statistics and diagnostics of each trait.

    References
    ----------
    - Firth D (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27–38.
    - Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor profiles
      in clusters of major depressive disorder-related multimorbidity trajectories. Nature
      Communications 15, 7190.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> pheno = mm.read_phenotypes(biobank.pheno)
    >>> covar = mm.read_phenotypes(biobank.covar)
    >>> result = mm.genetics.gwas(genotypes, pheno=pheno, covar=covar, spline=["age"])
    >>> result.tables()["traits"].select("trait", "model").rows()
    [('mood', 'linear'), ('metabolism', 'linear'), ('disease', 'logistic')]
    >>> result.sumstats("mood").table().height
    1000
    """
    check_choice("firth", firth, get_args(FirthPolicy))
    check_range("maf", maf, 0, 0.5)
    check_range("info", info, 0, 1)
    declared_build = None
    if build is not None:
        build = parse_build_name(str(build)) or build
        check_choice("build", build, ("GRCh36", "GRCh37", "GRCh38"))
        declared_build = GenomeBuild(build, "specified by the user", is_declared=True)
    options = AssociationOptions(model, spline, knots, standardise, rank_normal, people, paper)
    variant_filter = VariantFilter(extract, exclude)
    temporary_directory = _TemporaryDirectory()

    with open_executor(threads, executor) as pool:
        sample_filter = SampleFilter.from_genotypes(genotypes, keep, remove)
        study = AssociationStudy.from_tables(sample_filter, pheno, covar, options)
        scan = GenomeScan(
            genotypes,
            ModelFactory(study, firth, use_lrt=not paper),
            variant_filter,
            min_maf=maf,
            min_info=info,
            checkpoint_directory=Path(resume or temporary_directory.path).expanduser().absolute(),
            directory_owner=temporary_directory,
        )
        results = scan.run(pool)
        correlation = study.compute_error_correlation()

    overviews = tuple(map(GwasDiagnostics.from_associations, results))
    if not any(diagnostics.n_tested for diagnostics in overviews):
        summary = ExclusionLog(overviews[0].note_counts).format_summary()
        raise InputError(" ".join([f"No variant could be tested ({summary}).", *scan.warnings]))
    genome_build = declared_build or infer_build(results[0], genotypes.name)
    results = [
        replace(associations, metadata=build_metadata(study, trait, diagnostics, genome_build, maf))
        for associations, trait, diagnostics in zip(results, study.traits, overviews, strict=True)
    ]

    worst_index = max(range(len(results)), key=lambda i: overviews[i].ssf_violations.total())
    ssf_warnings = format_ssf_warnings(results[worst_index], overviews[worst_index])
    provenance = Provenance(
        command="genetics gwas",
        options=options.run_options | {"firth": firth, "maf": maf, "info": info, "build": build},
        seed=DEFAULT_SEED,
        inputs=collect_input_files(genotypes, pheno, covar, keep, remove, extract, exclude),
        warnings=(*study.warnings, *scan.warnings, *ssf_warnings),
    )
    provenance.emit_warnings()
    n_variants = sum(n_rows for _, n_rows in results[0].blocks)
    variant_counts = variant_filter.exclusions.to_table(n_variants, "in the results", "n_variants")
    return GwasResult(provenance, study, tuple(results), overviews, variant_counts, correlation)


class _TemporaryDirectory:
    """A temporary directory that is deleted, without a `ResourceWarning`, on garbage collection."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="multimorb-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _build_file_stems(trait_names: Sequence[str]) -> list[str]:
    """Return a safe file stem for each trait, unique even on a case-insensitive file system."""
    stems_by_key: dict[str, str] = {}
    for name in trait_names:
        base = re.sub(r"[^\w.+ -]+", "_", name).strip(". -")[:_MAX_FILE_STEM_LENGTH] or "trait"
        stem = base
        suffix = 1
        while stem.casefold() in stems_by_key:
            suffix += 1
            stem = f"{base}_{suffix}"
        stems_by_key[stem.casefold()] = stem
    return list(stems_by_key.values())
