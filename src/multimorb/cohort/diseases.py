"""Each disease's numbers of cases, ages at onset and rate, overall and by sex."""

from typing import Any

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, IntArray
from multimorb.data import icd10
from multimorb.data.age_intervals import BIRTH_AGE_THRESHOLD
from multimorb.data.cohort import Cohort
from multimorb.data.mortality import get_sex_indices

#: The value of the column `sex` for a row on all people.
ALL_SEXES = "all"
SEXES = ("female", "male")
_SEX_PATTERNS = {"female": icd10.FEMALE_SPECIFIC, "male": icd10.MALE_SPECIFIC}
#: A code's sex is disregarded if the other sex has more than this fraction of its cases.
_MAX_OTHER_SEX_FRACTION = 0.1
#: A disease without an ICD-10 code is sex-specific if a lack of cases in one sex is this unlikely.
_MAX_SEX_SPECIFIC_P = 1e-9
_SCHEMA = {
    "disease": pl.String,
    "name": pl.String,
    "n_cases": pl.Int64,
    "prevalence": pl.Float64,
    "median_onset": pl.Float64,
    "onset_q1": pl.Float64,
    "onset_q3": pl.Float64,
    "n_at_birth": pl.Int64,
    "n_unusable": pl.Int64,
    "n_prevalent": pl.Int64,
    "n_incident": pl.Int64,
    "sex": pl.String,
    "rate_per_1000": pl.Float64,
    "n_female": pl.Int64,
    "prevalence_female": pl.Float64,
    "n_male": pl.Int64,
    "prevalence_male": pl.Float64,
}


def get_sex_masks(cohort: Cohort) -> dict[str, BoolArray]:
    """Return the masks of all people, and of each sex that `cohort` has."""
    indices = get_sex_indices(cohort)
    masks = {sex: indices == index for index, sex in enumerate(SEXES, 1)}
    known_masks = {sex: mask for sex, mask in masks.items() if mask.any()}
    return {ALL_SEXES: np.ones(len(cohort), bool), **known_masks}


def build_diseases_table(cohort: Cohort) -> pl.DataFrame:
    """Describe each disease, by descending number of cases.

    The ages at onset are those of incident cases, because a prevalent case's date is unknown. The
    rate is per 1,000 person-years at risk, among the people of `sex`.
    """
    masks = get_sex_masks(cohort)
    sizes = {sex: int(np.count_nonzero(mask)) for sex, mask in masks.items()}
    years_at_risk = np.nan_to_num(cohort.age - cohort.risk_start).clip(0)
    person_years = {sex: years_at_risk[mask].sum() for sex, mask in masks.items()}
    unusable_counts = dict(cohort.unusable["disease"].value_counts().rows())
    names = cohort.get_disease_names(cohort.diseases)
    records = []
    for disease, name in zip(cohort.diseases, names, strict=True):
        case_rows, onsets = cohort.get_cases(disease)
        rows = case_rows.astype(np.intp)
        risk_start = cohort.risk_start[rows]
        is_incident = (onsets > risk_start) | (risk_start == 0)
        n_incident = int(np.count_nonzero(is_incident))
        record: dict[str, Any] = {
            "disease": disease,
            "name": name,
            "n_cases": len(rows),
            "prevalence": len(rows) / len(cohort),
            "n_at_birth": np.count_nonzero(onsets < BIRTH_AGE_THRESHOLD),
            "n_unusable": unusable_counts.get(disease, 0),
            "n_prevalent": len(rows) - n_incident,
            "n_incident": n_incident,
            "sex": _find_specific_sex(disease, rows, masks, sizes),
        }
        if n_incident:
            quantiles = np.quantile(onsets[is_incident], [0.5, 0.25, 0.75])
            record |= zip(("median_onset", "onset_q1", "onset_q3"), quantiles, strict=True)
        for sex in masks.keys() - {ALL_SEXES}:
            record[f"n_{sex}"] = np.count_nonzero(masks[sex][rows])
            record[f"prevalence_{sex}"] = record[f"n_{sex}"] / sizes[sex]

        years_after_onset = cohort.age[rows] - np.maximum(onsets, risk_start)
        is_included = masks[record["sex"]][rows] & (years_after_onset >= 0)
        years = person_years[record["sex"]] - years_after_onset[is_included].sum()
        if years > 1e-6:
            record["rate_per_1000"] = 1000 * np.count_nonzero(is_included & is_incident) / years
        records.append(record)
    return pl.DataFrame(records, _SCHEMA).sort("n_cases", descending=True, maintain_order=True)


def _find_specific_sex(
    disease: str, rows: IntArray, masks: dict[str, BoolArray], sizes: dict[str, int]
) -> str:
    """Return the only sex in which `disease` occurs, or `ALL_SEXES`. `rows` are its cases."""
    if not masks.keys() >= set(SEXES):
        return ALL_SEXES
    counts = {sex: int(np.count_nonzero(masks[sex][rows])) for sex in SEXES}
    category = disease[:3]
    for sex, other_sex in (SEXES, SEXES[::-1]):
        if icd10.is_category(category):
            is_specific = bool(_SEX_PATTERNS[sex].fullmatch(category)) and (
                counts[other_sex] <= _MAX_OTHER_SEX_FRACTION * len(rows)
            )
        else:
            fraction = sizes[sex] / (sizes[sex] + sizes[other_sex])
            is_specific = not counts[other_sex] and fraction ** counts[sex] < _MAX_SEX_SPECIFIC_P
        if is_specific:
            return sex
    return ALL_SEXES
