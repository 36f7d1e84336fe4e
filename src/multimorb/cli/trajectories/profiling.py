"""The `trajectories` commands that describe a model's clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import multimorb as mm
from multimorb.cli.cohort import DEFAULT_COLUMN_OPTIONS, CohortColumnOptions
from multimorb.cli.options import ModelFile, StringList, split_commas
from multimorb.cli.runner import PersonLevelDaskRunOptions, PersonLevelRunOptions


@Parameter(name="*", group=Group("Clusters", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class MembershipOptions:
    """Options that select the model and the people to analyse.

    Parameters
    ----------
    model
        A model.json, or the published workbook from `multimorb download mdd-model`.
    people
        Analyse all people who have a cluster, or exclude the low-confidence assignments.
    allow_missing
        Treat the model's diseases that are absent from the cohort as never diagnosed, or for a
        latent class model as unobserved.
    """

    model: ModelFile
    people: Literal["all", "confident"] | None = None
    allow_missing: bool = False

    def read_inputs(
        self, cohort: Path, columns: CohortColumnOptions, extra_diseases: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Read the cohort and the model, and return them with these options as keywords."""
        model = mm.read_model(self.model)
        diseases = [*model.diseases, *model.targets, *extra_diseases]
        return vars(self) | {"cohort": columns.read_cohort(cohort, diseases), "model": model}


def profile(
    cohort: Path,
    /,
    *,
    outcome: StringList = None,
    start_age: float | None = None,
    time_updated: Annotated[bool | None, Parameter(negative="--no-time-updated")] = None,
    paper: bool = False,
    membership: MembershipOptions,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Estimate each cluster's hazard ratio and cumulative incidence of each disease and death.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    outcome
        Diseases to test, or death, where F32+F33 is the first onset of either. Or all (the default)
        for all the cohort's diseases and any deaths, or model (the default with --paper) for the
        model's diseases.
    start_age
        Age at which the curves start. By default 0, or after a late entry an age at which the
        clusters are observed.
    time_updated
        Compare people by their cluster as it was known at each age. By default, this applies to
        diseases with a high excess mortality. It always applies to death.
    paper
        Follow the published procedure: weight confident assignments by membership probabilities
        that include the outcome. Those tests are circular.
    """
    with run.start_run(cohort, membership, columns):
        outcomes = split_commas(outcome)
        diseases = [disease for name in outcomes for disease in name.split("+")]
        result = mm.trajectories.profile(
            **membership.read_inputs(cohort, columns, diseases),
            outcome=outcomes,
            start_age=start_age,
            time_updated=time_updated,
            paper=paper,
            **run.parallel_options,
        )
        run.save_result(result, membership.model)


def risk_factors(
    cohort: Path,
    /,
    *,
    factors: Path | None = None,
    only: StringList = None,
    categorical: StringList = None,
    continuous: StringList = None,
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    paper: bool = False,
    imputations: int = 10,
    membership: MembershipOptions,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelDaskRunOptions,
) -> None:
    """Regress each cluster's membership log odds on risk factors, singly and jointly.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    factors
        Table of ids and risk factors. By default, the factors are the cohort's Income and
        --covariates.
    only
        Columns of --factors to analyse. By default, all.
    categorical
        Columns of --factors to model as categorical. By default these are the columns of text, and
        those with at most 10 distinct integers.
    continuous
        Columns of --factors to model as continuous, although they have few distinct integers.
    missing
        Missing-value codes in --factors, such as -9,999; or none. By default, UK Biobank's codes.
    paper
        Follow the published procedure: single imputation by the mean of five nearest neighbours,
        linear age, classical standard errors, and confident assignments only.
    imputations
        Number of imputed data sets for the joint model.
    """
    with run.start_run(cohort, membership, factors, columns):
        factor_table = None
        if factors:
            factor_table = mm.read_factors(
                factors,
                only=split_commas(only),
                categorical=split_commas(categorical),
                continuous=split_commas(continuous),
                missing=missing and split_commas(missing),
            )
        elif only or categorical or continuous or missing:
            raise mm.InputError(
                "--only, --categorical, --continuous and --missing are for the --factors table."
            )
        result = mm.trajectories.risk_factors(
            **membership.read_inputs(cohort, columns),
            factors=factor_table,
            paper=paper,
            imputations=imputations,
            **run.seeded_options,
        )
        run.save_result(result, membership.model)


def subsets(
    cohort: Path,
    /,
    *,
    subset: StringList = None,
    repeats: int = 100,
    size: int = 10_000,
    paper: bool = False,
    membership: MembershipOptions,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelRunOptions,
) -> None:
    """Measure how well memberships are recovered from fewer diseases, or from shorter follow-up.

    Parameters
    ----------
    cohort
        Wide table of ages at onset.
    subset
        A further set of diseases to evaluate, such as those that another cohort records.
    repeats
        Number of random permutations of the diseases.
    size
        Number of people sampled to evaluate each permutation.
    paper
        Evaluate the greedy subsets on the people used to select them, as the paper does.
    """
    with run.start_run(cohort, membership, columns):
        result = mm.trajectories.subsets(
            **membership.read_inputs(cohort, columns),
            subset=split_commas(subset),
            repeats=repeats,
            size=size,
            paper=paper,
            **run.seeded_options,
        )
        run.save_result(result, membership.model)
