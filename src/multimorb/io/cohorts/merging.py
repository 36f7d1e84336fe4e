"""Merging of the cohorts that several tables of diagnoses give for one table of people."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from multimorb.data.cohort import Cohort
from multimorb.io.cohorts.demographics import Demographics
from multimorb.io.cohorts.onsets import USABLE, OnsetCollector
from multimorb.io.cohorts.record_losses import merge_unmapped_codes


def merge_cohorts(
    cohorts: Sequence[Cohort], source_names: Sequence[str], people: Demographics
) -> Cohort:
    """Return the earliest onsets in any of `cohorts`, each of which has the rows of `people`.

    A note on one cohort's records is prefixed with that cohort's entry in `source_names`.
    """
    if len(cohorts) == 1:
        return cohorts[0]
    collector = OnsetCollector()
    for cohort in cohorts:
        for disease in cohort.diseases:
            rows, onsets = cohort.get_cases(disease)
            collector.add_records(disease, rows, onsets, np.full(len(rows), USABLE, np.uint8))
    diseases = (disease for cohort in cohorts for disease in cohort.diseases)
    merged = collector.build_cohort(people, (), diseases)
    notes = [
        f"{name}: {note}"
        for name, cohort in zip(source_names, cohorts, strict=True)
        for note in cohort.notes
        if note not in merged.notes
    ]
    return replace(
        merged,
        unusable=pl.concat(cohort.unusable for cohort in cohorts),
        unmapped_codes=merge_unmapped_codes([cohort.unmapped_codes for cohort in cohorts]),
        notes=(*notes, *merged.notes),
        names={code: name for cohort in cohorts for code, name in cohort.names.items()},
    )
