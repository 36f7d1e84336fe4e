"""Reading of short lists of diagnosis codes."""

import polars as pl

import multimorb as mm
from tests.support.sample_files import DATA_DIRECTORY

CASES = DATA_DIRECTORY / "cases/cohorts"
PEOPLE = pl.DataFrame({"id": ["1"], "Age": [80]})


def read_codes(codes, columns=None, **options):
    """Read `codes` as the diagnoses of one person."""
    records = pl.DataFrame({"id": "1", "code": codes, "age": 50, **(columns or {})})
    return mm.read_cohort(records, people=PEOPLE, **options)


def read_diseases(codes, columns=None, **options):
    """Return the diseases of each of `codes`, joined by spaces, when read as one column."""
    ids = list(map(str, range(len(codes))))
    records = pl.DataFrame({"id": ids, "code": codes, "age": 50, **(columns or {})})
    cohort = mm.read_cohort(records, people=pl.DataFrame({"id": ids, "Age": 80}), **options)
    return dict(zip(codes, list_diseases(cohort), strict=True))


def list_diseases(cohort):
    """Return the diseases of each person, joined by spaces."""
    diseases = [[] for _ in cohort.ids]
    for disease in cohort.diseases:
        for row in cohort.get_cases(disease)[0]:
            diseases[row].append(disease)
    return list(map(" ".join, diseases))


def get_onsets(cohort):
    """Return the age at each onset, by the person's ID and the disease."""
    return {
        (cohort.ids[int(row)], disease): onset
        for disease in cohort.diseases
        for row, onset in zip(*cohort.get_cases(disease), strict=True)
    }
