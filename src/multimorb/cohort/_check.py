"""`cohort check`: the descriptive statistics of a cohort."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range, check_type
from multimorb.cohort.comorbidity import build_pairs_table
from multimorb.cohort.diseases import build_diseases_table
from multimorb.cohort.follow_up import build_follow_up_table, build_washout_table
from multimorb.data.cohort import MAX_AGE, Cohort

_MAX_MAIN_TABLE_ROWS = 10
_COLUMN_FORMATS = {
    "what": ColumnFormat("Item"),
    "prevalence": ColumnFormat("Prevalence", ".1%"),
    "median_onset": ColumnFormat("Median age at onset"),
    "onset_q1": ColumnFormat("Lower quartile"),
    "onset_q3": ColumnFormat("Upper quartile"),
    "n_at_birth": ColumnFormat("Onsets at birth"),
    "n_unusable": ColumnFormat("Excluded records"),
    "n_incident": ColumnFormat("Incident cases"),
    "disease_a": ColumnFormat("Disease A"),
    "disease_b": ColumnFormat("Disease B"),
    "n_both": ColumnFormat("Comorbid cases"),
    "ratio": ColumnFormat("Observed / expected"),
    "adjusted_ratio": ColumnFormat("Adjusted ratio"),
    "phi": ColumnFormat("φ"),
}
_LATE_ENTRY_FORMATS = {
    "prevalence": ColumnFormat("Ever recorded", ".1%"),
    "median_onset": ColumnFormat("Median age of incident cases"),
}


@dataclass(frozen=True, repr=False, eq=False)
class CheckResult(Result):
    """The descriptive statistics of a cohort.

    Attributes
    ----------
    cohort : Cohort
        The input.
    diseases : polars.DataFrame
        Each disease's prevalence and quartiles of age at onset, by descending prevalence. After a
        late entry, the quartiles are those of the incident cases.
    pairs : polars.DataFrame
        Each pair of diseases that co-occur, with its observed/expected ratios and phi coefficient.
    is_saved : bool
        Whether `multimorb.save` also writes the cohort, as `cohort convert` does.
    frames : mapping of str to polars.DataFrame
        The tables `follow_up` and `incidence` and, where the cohort has sex, deaths or late entry,
        `incidence_by_sex`, `mortality` and `washout`.
    start_age : float or None
        The age from which incidence is cumulated, or None if it was not estimated.
    """

    cohort: Cohort
    diseases: pl.DataFrame
    pairs: pl.DataFrame
    is_saved: bool = False
    frames: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    start_age: float | None = None

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `counts`, `diseases`, `pairs`, `unusable` and `unmapped_codes`.

        Those of `frames` follow.
        """
        schema = {"what": pl.String, "n": pl.Int64}
        return {
            "counts": pl.DataFrame(list(self._iter_counts()), schema, orient="row"),
            "diseases": self.diseases,
            "pairs": self.pairs,
            "unusable": self.cohort.unusable,
            "unmapped_codes": self.cohort.unmapped_codes,
            **self.frames,
        }

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the cohort if `is_saved`."""
        return {"cohort": self.cohort} if self.is_saved else {}

    def get_main_table(self) -> pl.DataFrame:
        """Return the most prevalent diseases."""
        incident = ["n_incident"] if self.cohort.has_late_entry else []
        columns = ("disease", "name", "n_cases", "prevalence", *incident, "median_onset")
        return self.diseases.head(_MAX_MAIN_TABLE_ROWS).select(columns)

    def format_summary_line(self) -> str:
        """Return the numbers of people, onsets and diseases."""
        cohort = self.cohort
        return (
            f"{len(cohort):,} people with {format_count(len(cohort.onsets), 'first onset')} of "
            f"{format_count(len(cohort.diseases), 'disease')}"
        )

    @property
    def _column_formats(self) -> Mapping[str, ColumnFormat]:  # type: ignore[override]
        return _COLUMN_FORMATS | (_LATE_ENTRY_FORMATS if self.cohort.has_late_entry else {})

    def _iter_counts(self) -> Iterator[tuple[str, Any]]:
        cohort = self.cohort
        onsets_per_person = np.bincount(cohort.people, minlength=len(cohort))
        yield "people", len(cohort)
        yield "people of unknown age", np.isnan(cohort.age).sum()
        yield "people with no disease", (onsets_per_person == 0).sum()
        for column in cohort.covariates:
            yield f"people with no {column.name}", column.null_count()
        if cohort.has_late_entry:
            is_late = cohort.risk_start > 0
            yield "people with late entry", is_late.sum()
            yield "people with no time at risk", (is_late & (cohort.age <= cohort.risk_start)).sum()
        if cohort.died is not None:
            yield "deaths", cohort.died.sum()
        yield "diseases", len(cohort.diseases)
        yield "first onsets", len(cohort.onsets)
        yield "first onsets at birth", self.diseases["n_at_birth"].sum()
        if cohort.has_late_entry:
            yield "prevalent first onsets", self.diseases["n_prevalent"].sum()
        yield from sorted(label_exclusions(cohort)["what"].value_counts().rows())


def label_exclusions(cohort: Cohort) -> pl.DataFrame:
    """Return `cohort.unusable` with `what`, the label of each row in the table of counts."""
    is_person = pl.col("disease").is_null()
    prefix = (
        pl.when(is_person).then(pl.lit("excluded people")).otherwise(pl.lit("unusable records"))
    )
    return cohort.unusable.with_columns(what=prefix + ": " + pl.col("reason"))


def check(
    cohort: Cohort,
    *,
    start_age: float | None = None,
    incidence: bool = True,
    threads: int | None = None,
) -> CheckResult:
    """Describe a cohort's diseases, follow-up, pairwise comorbidity and excluded records.

    Cumulative incidence is the Aalen-Johansen estimate, with delayed entry and with death as a
    competing risk. That of a sex-specific disease is estimated within its sex.

    Parameters
    ----------
    cohort : Cohort
        Ages at first onset, from `multimorb.read_cohort`.
    start_age : float, optional
        Cumulative incidence is for people who are alive and free of the disease at this age. The
        default is birth or, after late entries, the first round age at which the number at risk
        reaches a quarter of its maximum.
    incidence : bool, default True
        Whether to estimate cumulative incidence.
    threads : int, optional
        Number of threads. By default, all available cores.

    Returns
    -------
    CheckResult
        Prevalences, quartiles of age at onset, cumulative incidences at integer ages, follow-up and
        deaths by sex, and observed/expected ratios of disease pairs.

    References
    ----------
    - Aalen OO, Johansen S (1978). An empirical transition matrix for non-homogeneous Markov chains
      based on censored observations. Scandinavian Journal of Statistics 5, 141–150.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.registry(n_people=2_000, n_diseases=10).cohort
    >>> result = mm.cohort.check(cohort, start_age=50)
    >>> result.diseases.columns[:4]
    ['disease', 'name', 'n_cases', 'prevalence']
    >>> result.tables()["incidence"].columns[:5]
    ['disease', 'age', 'cumulative_incidence', 'ci_low', 'ci_high']
    """
    check_type("cohort", cohort, Cohort, "a Cohort from multimorb.read_cohort")
    if start_age is not None:
        check_range("start_age", start_age, 0, MAX_AGE)
    diseases = build_diseases_table(cohort)
    frames = {"follow_up": build_follow_up_table(cohort)}
    if (washout := build_washout_table(cohort)) is not None:
        frames["washout"] = washout
    warnings = cohort.format_warnings()
    options: dict[str, Any] = {}
    if incidence:
        from multimorb.cohort.incidence import estimate_incidence  # Imports Numba.

        estimates = estimate_incidence(cohort, diseases, start_age, threads)
        frames |= estimates.tables
        warnings += estimates.warnings
        options = {"start_age": estimates.start_age, "standard_errors": estimates.standard_errors}
    provenance = Provenance("cohort check", options, DEFAULT_SEED, cohort.sources, tuple(warnings))
    provenance.emit_warnings()
    pairs = build_pairs_table(cohort)
    return CheckResult(
        provenance, cohort, diseases, pairs, frames=frames, start_age=options.get("start_age")
    )
