"""Option groups of the `genetics` commands that read a cohort's genotypes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import multimorb as mm
from multimorb.cli.options import (
    FloatList,
    PathList,
    StringList,
    accept_run_directory,
    split_commas,
)

_SELECTION_GROUP = Group("Sample and variant selection", sort_key=3)


@Parameter(name="*", group=_SELECTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class SampleSelection:
    """Options that select samples.

    Parameters
    ----------
    keep
        File of the only samples to include, with one column of IDs, or with FID and IID.
    remove
        Files of samples to exclude, such as relatives and participants who withdrew.
    sample
        The .sample file, or list of IDs, for BGEN files that have no .sample file beside them.
    """

    keep: Path | None = None
    remove: PathList = None
    sample: Path | None = None

    def open_genotypes(self, path: Path) -> "mm.Genotypes":
        """Open the genotypes at `path`, with the sample IDs of --sample if it is given."""
        return mm.read_genotypes(path, sample=self.sample)

    def read_lists(self) -> dict[str, Any]:
        """Return the keyword arguments `keep` and `remove` of an analysis."""
        return {
            "keep": mm.read_people(self.keep) if self.keep else None,
            "remove": mm.read_people(*self.remove) if self.remove else None,
        }


@Parameter(name="*", group=_SELECTION_GROUP)
@dataclass(frozen=True, kw_only=True)
class GenotypeSelection(SampleSelection):
    """Options that select samples and variants.

    Parameters
    ----------
    extract
        File of the only variants to include: a list of names, or a table such as the extract.tsv of
        `genetics qc`.
    exclude
        File of variants to exclude: a list of names, or a table of variants.
    """

    extract: Path | None = None
    exclude: Path | None = None

    def read_lists(self) -> dict[str, Any]:
        """Return the keyword arguments `keep`, `remove`, `extract` and `exclude` of an analysis."""
        return super().read_lists() | {
            "extract": mm.read_variants(self.extract) if self.extract else None,
            "exclude": mm.read_variants(self.exclude) if self.exclude else None,
        }


@Parameter(name="*", group=Group("Traits and covariates", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class PhenotypeOptions:
    """Options that specify the traits, the covariates and their model.

    Parameters
    ----------
    pheno
        Table of sample IDs and traits, or the output directory or membership.tsv of
        `trajectories assign`.
    covar
        One or more tables of sample IDs and covariates.
    traits
        Columns of --pheno to analyse. By default all; or, from membership.tsv, the probabilities
        of latent classes or the log odds of score clusters.
    covariates
        Columns of --covar to adjust for. By default all.
    categorical
        Numeric covariates to model as categorical. Text covariates are always categorical.
    continuous
        Covariates to model as continuous. By default, integer codes such as assessment centre or
        batch are categorical.
    missing
        Missing-value codes in --pheno and --covar, or "none". By default -9 and UK Biobank's codes.
    model
        Regression model. By default, logistic for a trait coded 0/1, 1/2 or no/yes, and linear for
        any other.
    spline
        Covariates, such as age, to model as cubic splines.
    knots
        Knots of the splines, in the units of the covariate; by default 40 and 60. Knots outside the
        covariate's range are ignored.
    standardise
        Scale each quantitative trait to mean 0 and standard deviation 1.
    rank_normal
        Apply the rank-based inverse normal transformation to each quantitative trait.
    people
        Analyse all samples (the default), or only those with a confident cluster assignment (the
        default with --paper).
    paper
        Follow Gezsi et al. (2024): a spline of age, standardised traits, Wald tests only, and the
        log odds of confident cluster assignments.
    """

    pheno: Annotated[Path | None, accept_run_directory("membership.tsv")] = None
    covar: PathList = None
    traits: StringList = None
    covariates: StringList = None
    categorical: StringList = None
    continuous: StringList = None
    missing: StringList = None
    model: Literal["linear", "logistic"] | None = None
    spline: StringList = None
    knots: FloatList = None
    standardise: bool = False
    rank_normal: bool = False
    people: Literal["confident", "all"] | None = None
    paper: bool = False

    def to_keywords(self, *, required: bool = True) -> dict[str, Any]:
        """Read the tables, and return the keyword arguments of an analysis.

        If --pheno is not `required` and no option of this group is set, return no arguments.
        """
        if self.pheno is None:
            if required or self != DEFAULT_PHENOTYPE_OPTIONS:
                raise mm.InputError("--pheno is required: pass the table of traits.")
            return {}
        names_covariates = self.covariates or self.categorical or self.continuous or self.spline
        if names_covariates and not self.covar:
            raise mm.InputError(
                "--covariates, --categorical, --continuous and --spline name columns of --covar, "
                "which was not given."
            )
        missing = None if self.missing is None else split_commas(self.missing)
        splines = split_commas(self.spline)
        pheno = mm.read_phenotypes(self.pheno, only=split_commas(self.traits), missing=missing)
        covar = None
        if self.covar:
            covar = mm.read_phenotypes(
                *self.covar,
                only=split_commas(self.covariates),
                categorical=split_commas(self.categorical),
                continuous=[*split_commas(self.continuous), *splines],
                infer_categorical=True,
                missing=missing,
            )
        keywords: dict[str, Any] = {
            "pheno": pheno,
            "covar": covar,
            "model": self.model,
            "spline": splines,
            "standardise": self.standardise,
            "rank_normal": self.rank_normal,
            "people": self.people,
            "paper": self.paper,
        }
        if self.knots is not None:
            keywords["knots"] = self.knots
        return keywords


DEFAULT_SAMPLE_SELECTION = SampleSelection()
DEFAULT_GENOTYPE_SELECTION = GenotypeSelection()
DEFAULT_PHENOTYPE_OPTIONS = PhenotypeOptions()
