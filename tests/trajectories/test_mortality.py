"""The hazard of death by age, sex and number of diseases."""

import json
from dataclasses import replace

import numpy as np
import pytest

import multimorb as mm
from multimorb.data.mortality import MortalityModel, MortalityStatistics, fit_mortality


def test_statistics_match_person_by_person_tabulation():
    cohort = mm.simulate.registry(3, n_people=150, n_diseases=12).cohort
    diseases = cohort.diseases[:9]
    onsets = cohort.table(diseases).select(diseases).to_numpy()
    actual = MortalityStatistics.from_cohort(cohort, diseases)
    person_years = np.zeros_like(actual.person_years)
    deaths = np.zeros_like(actual.deaths)
    for row, (start, stop) in enumerate(zip(cohort.risk_start, cohort.age, strict=True)):
        knots = np.unique([start, stop, *np.arange(131), *onsets[row]])
        knots = knots[(knots >= start) & (knots <= stop)]
        sex = int(cohort.covariates["Sex"][row])
        for age, years in zip(knots, np.diff(knots), strict=False):
            cell = (sex, np.count_nonzero(onsets[row] <= age), int(age))
            person_years[cell] += years
            deaths[cell] += cohort.died[row] and age == knots[-2]
    np.testing.assert_allclose(actual.person_years, person_years, atol=1e-8)
    np.testing.assert_array_equal(actual.deaths, deaths)
    assert deaths.sum() > 10


def test_hazard_matches_simulated_parameters():
    simulation = mm.simulate.registry(4, n_people=40_000, records_from=1900, n_diseases=20)
    cohort = replace(simulation.cohort, entry_age=1997 - simulation.cohort.birth_year)
    diseases = np.array(simulation.diseases)[~simulation.is_null].tolist()
    age = np.array([[60.0], [70.0], [80.0]])
    counts = np.array([1, 2, 4])
    actual = fit_mortality(cohort, diseases).compute_hazard(age, 0, counts)
    np.testing.assert_allclose(actual, 2e-5 * np.exp(0.09 * age + 0.3 * counts), rtol=0.1)


def test_one_death_gives_finite_hazards_and_none_gives_no_model():
    cohort = mm.simulate.registry(5, n_people=100, n_diseases=9).cohort
    model = fit_mortality(replace(cohort, died=cohort.age == cohort.age.max()))
    hazards = model.compute_hazard(np.arange(100.0), 1, np.array(3))
    assert ((hazards > 0) & (hazards < 1)).all()
    assert fit_mortality(replace(cohort, died=np.zeros(100, bool))) is None
    assert fit_mortality(replace(cohort, died=None)) is None


def test_model_round_trips_and_rejects_invalid_fields():
    model = fit_mortality(mm.simulate.registry(6, n_people=300, n_diseases=9).cohort)
    fields = json.loads(json.dumps(model.to_dict()))
    assert MortalityModel.from_dict(fields).to_dict() == model.to_dict()
    with pytest.raises(mm.InputError, match="coefficients must have shape"):
        MortalityModel.from_dict({**fields, "coefficients": [0.0]})
    with pytest.raises(mm.InputError, match="max_count"):
        MortalityModel.from_dict({**fields, "max_count": -1})
