"""The outcomes of `trajectories profile`: diseases, composites of diseases, and death."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import ClusterModel
from multimorb.data.name_matching import normalise_code

DEATH = "death"


@dataclass(frozen=True)
class Outcome:
    """The first onset of any of `diseases`, or death if it is earlier and `includes_death`."""

    diseases: tuple[str, ...]
    includes_death: bool = False

    @property
    def name(self) -> str:
        """The label in the tables, such as "F32+F33"."""
        return "+".join([*self.diseases, DEATH] if self.includes_death else self.diseases)

    def find_onsets(self, cohort: Cohort) -> FloatArray:
        """Return each person's age at the outcome, or infinity if it did not occur."""
        onsets = np.full(len(cohort), np.inf)
        if self.includes_death and cohort.died is not None:
            onsets[cohort.died] = cohort.age[cohort.died]
        for case_rows, ages in map(cohort.get_cases, self.diseases):
            onsets[case_rows] = np.minimum(onsets[case_rows], ages)
        return onsets


def resolve_outcomes(
    cohort: Cohort, model: ClusterModel, outcome: str | Sequence[str]
) -> list[Outcome]:
    """Return the distinct outcomes that the names, or the keyword "all" or "model", select."""
    names = [outcome] if isinstance(outcome, str) else list(outcome)
    keyword = " ".join(names).lower()
    if keyword not in ("all", "model"):
        return list(dict.fromkeys(_parse_outcome(cohort, name) for name in names))

    cohort_codes = {normalise_code(disease): disease for disease in cohort.diseases}

    def match_codes(codes: Sequence[str]) -> list[str]:
        return [cohort_codes[key] for key in map(normalise_code, codes) if key in cohort_codes]

    targets = match_codes(model.targets)
    diseases = [*targets, *match_codes(model.diseases)]
    if keyword == "all":
        diseases += cohort.diseases
    outcomes = [Outcome(tuple(targets))] if targets else []
    outcomes += [Outcome((disease,)) for disease in diseases]
    has_deaths = cohort.died is not None and cohort.died.any()
    if keyword == "all" and has_deaths and DEATH not in cohort.diseases:
        outcomes.append(Outcome((), includes_death=True))
    return list(dict.fromkeys(outcomes))


def _parse_outcome(cohort: Cohort, name: str) -> Outcome:
    components = [name] if name in cohort.diseases else name.split("+")
    codes = [
        code for code in components if code in cohort.diseases or code.strip().lower() != DEATH
    ]
    includes_death = len(codes) < len(components)
    if includes_death and cohort.died is None:
        raise InputError(
            f"`outcome` is {name!r}, but the cohort does not record deaths. Add a column named "
            "died, with 0 or 1.",
            parameter="outcome",
        )
    return Outcome(tuple(map(cohort.find_disease, codes)), includes_death)
