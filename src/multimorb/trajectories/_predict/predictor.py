"""Risks for the people of a cohort, from a latent class model."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.data import icd10
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import FRAILTY_NODES, LatentClassModel
from multimorb.data.mortality import N_SEXES, get_sex_indices
from multimorb.trajectories._predict.absolute_risk import Float32Array, RiskModel, fill_risks
from multimorb.trajectories._predict.age_curves import compute_yearly_hazards
from multimorb.trajectories._predict.landmarks import get_death_mask
from multimorb.trajectories.latent.birth_trend import CentredTrend
from multimorb.trajectories.latent.likelihood import build_tables, compute_posterior
from multimorb.trajectories.latent.records import OnsetRecords, match_diseases

#: A sex-specific code is taken as such if the other sex's hazard is under this multiple of it.
_MAX_OTHER_SEX_RATIO = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class RiskPredictor:
    """A latent class model with its hazards by year of age.

    Attributes
    ----------
    model : LatentClassModel
        The model, from which the posterior of class and frailty follows.
    risk_model : RiskModel
        The hazards of the diseases and of death.
    birth_ratios : ndarray of shape (n_groups, n_diseases)
        Hazard ratio of each group of birth years.
    """

    model: LatentClassModel
    risk_model: RiskModel
    birth_ratios: FloatArray

    @classmethod
    def from_model(cls, model: LatentClassModel) -> Self:
        """Smooth the hazards of `model`, which must have been fitted on some time at risk."""
        if not model.person_years.any():
            raise InputError(
                "`model` has no hazards of new diagnoses, because its cohort had too little "
                "follow-up after the washout. Fit it with a shorter `washout`, or longer records.",
                parameter="model",
            )
        hazards = compute_yearly_hazards(model) * find_possible_diseases(model)[:, None, None]
        multipliers = np.exp(np.outer(FRAILTY_NODES, model.loadings))
        trend = CentredTrend.from_model(model)
        birth_ratios = np.exp(np.outer(trend.group_years, trend.slopes))
        return cls(model, RiskModel(hazards, multipliers, model.mortality), birth_ratios)

    def predict_risks(self, cohort: Cohort, horizon: float, executor: Executor) -> Float32Array:
        """Return the (n_diseases + 1, n_people) risks of the model's diseases, and then of death.

        A risk is NaN after death, after a diagnosis of that disease, and if the age is unknown.
        """
        codes = match_diseases(cohort, self.model.diseases)
        case_rows = {index: cohort.get_cases(code)[0] for index, code in enumerate(codes) if code}
        records = OnsetRecords.from_cohort(cohort, self.model)
        tables = build_tables(self.model, np.array([code is not None for code in codes]))
        sex = get_sex_indices(cohort)
        counts = np.bincount(np.concatenate([*case_rows.values()]), minlength=len(cohort))
        is_eligible = ~get_death_mask(cohort) & ~np.isnan(cohort.age)
        risks = np.full((len(codes) + 1, len(cohort)), np.nan, np.float32)

        def compute_row_posterior(rows: IntArray) -> Float32Array:
            return compute_posterior(records.take_rows(rows), tables)[0]

        for group, ratios in enumerate(self.birth_ratios):
            fill_risks(
                risks,
                np.flatnonzero(is_eligible & (records.birth_group == group)),
                replace(self.risk_model, multipliers=self.risk_model.multipliers * ratios),
                horizon,
                age=cohort.age,
                sex=sex,
                counts=counts,
                compute_posterior=compute_row_posterior,
                executor=executor,
            )
        for index, rows in case_rows.items():
            risks[index, rows] = np.nan
        return risks


def find_possible_diseases(model: LatentClassModel) -> BoolArray:
    """Return a (3, n_diseases) mask that is false for the diseases of the other sex.

    The hazards must confirm the ICD-10 code, which allows for a few miscoded people.
    """
    rates = model.baseline[..., : model.n_bands] @ model.person_years
    is_possible = np.ones((N_SEXES, len(model.diseases)), bool)
    for sex, other_sex, pattern in ((1, 2, icd10.FEMALE_SPECIFIC), (2, 1, icd10.MALE_SPECIFIC)):
        is_specific = np.array([bool(pattern.fullmatch(code)) for code in model.diseases])
        is_specific &= rates[other_sex] <= _MAX_OTHER_SEX_RATIO * rates[sex]
        is_possible[other_sex] = ~is_specific
    return is_possible


def select_diseases(cohort: Cohort, codes: list[str]) -> Cohort:
    """Return `cohort` with only the diseases `codes`, in that order, and with the same washout."""
    rows, onsets = zip(*map(cohort.get_cases, codes), strict=True)
    return replace(
        cohort,
        diseases=tuple(codes),
        starts=np.cumsum([0, *map(len, rows)]),
        people=np.concatenate(rows),
        onsets=np.concatenate(onsets),
        fixed_washout=cohort.washout,
    )
