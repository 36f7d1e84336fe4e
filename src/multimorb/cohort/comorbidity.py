"""Pairwise comorbidity: observed against expected numbers of people with two diseases."""

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.data.cohort import Cohort

_AGE_BAND_YEARS = 5
#: Pairs are formed among this many of the most prevalent diseases.
_MAX_PAIRED_DISEASES = 2_000


def build_pairs_table(cohort: Cohort) -> pl.DataFrame:
    """Compare each pair's number of comorbid cases with that expected under independence."""
    from scipy.sparse import csr_array  # Deferred, because every report imports this module.

    n_people = len(cohort)
    case_counts = np.diff(cohort.starts)
    selected = np.sort(np.argsort(-case_counts, kind="stable")[:_MAX_PAIRED_DISEASES])
    diseases = pl.Series(cohort.diseases, dtype=pl.String)[selected]
    ones = np.ones(len(cohort.people), np.int32)
    indicators = csr_array((ones, cohort.people, cohort.starts), (len(cohort.diseases), n_people))
    indicators = indicators[selected]
    joint_counts = (indicators @ indicators.T).toarray()

    first, second = np.nonzero(np.triu(joint_counts, 1))
    n_both = joint_counts[first, second]
    n_first = case_counts[selected][first].astype(float)
    n_second = case_counts[selected][second].astype(float)
    expected = n_first * n_second / n_people
    adjusted_expected = _compute_stratified_expectation(cohort, diseases)[first, second]
    with np.errstate(invalid="ignore"):
        scale = np.sqrt(expected * (n_people - n_first) * (n_people - n_second) / n_people)
        phi = (n_both - expected) / scale
    table = pl.DataFrame(
        {
            "disease_a": diseases[first],
            "disease_b": diseases[second],
            "n_both": n_both.astype(int),
            "ratio": n_both / expected,
            "adjusted_ratio": n_both / adjusted_expected,
            "phi": phi,
        },
        nan_to_null=True,
    )
    return table.sort("phi", descending=True, nulls_last=True, maintain_order=True)


def _compute_stratified_expectation(cohort: Cohort, diseases: pl.Series) -> FloatArray:
    """Return the expected joint counts of `diseases`, if independent given age, sex and entry."""
    # Each age band has three strata: two sexes, and missing. Band 0 is for a missing age.
    strata = 3 * np.nan_to_num(cohort.age // _AGE_BAND_YEARS + 1).astype(int)
    if "Sex" in cohort.covariates.columns:
        strata += (cohort.covariates["Sex"].rank("dense").fill_null(0).to_numpy() % 3).astype(int)
    if cohort.entry_age is not None:  # A later entry leaves fewer records of every disease.
        entry_bands = np.ceil(cohort.entry_age / _AGE_BAND_YEARS).astype(int)
        _, strata = np.unique(strata + (strata.max() + 1) * entry_bands, return_inverse=True)
    stratum_sizes = np.bincount(strata)
    case_counts = np.array(
        [
            np.bincount(strata[rows], minlength=len(stratum_sizes))
            for rows, _ in map(cohort.get_cases, diseases)
        ]
    )
    return (case_counts / stratum_sizes.clip(1)) @ case_counts.T
