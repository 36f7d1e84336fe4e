"""Simulation of risk factors for a cohort, with direct, indirect and null associations."""

import numpy as np
import polars as pl

from multimorb.base.validation import DEFAULT_SEED, check_range, check_seed
from multimorb.data import Cohort, Factors


def factors(
    cohort: Cohort, seed: int = DEFAULT_SEED, *, missing: float = 0.15, n_more: int = 0
) -> Factors:
    """Simulate six risk factors for the people of a cohort.

    `bmi`, `smoking` and `insomnia` are associated with a person's number of diseases. `crp` depends
    only on `bmi`, so it has no effect after adjustment for that. `pressure` is a nonlinear function
    of age, and `height` is independent of everything.

    Parameters
    ----------
    cohort
        Health records of the people.
    seed
        Random seed.
    missing
        Probability that a value is missing.
    n_more
        Number of additional factors of pure noise.

    Returns
    -------
    Factors
        One row for each person of `cohort`.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=500).cohort
    >>> mm.simulate.factors(cohort).table().columns[1:]
    ['bmi', 'smoking', 'insomnia', 'crp', 'pressure', 'height']
    """
    check_seed(seed)
    check_range("missing", missing, 0, 0.9)
    check_range("n_more", n_more, 0, 1_000, integer=True)
    rng = np.random.default_rng([seed, 2])
    n_people = len(cohort)

    disease_counts = np.bincount(cohort.people, minlength=n_people)
    burden = (disease_counts - disease_counts.mean()) / (disease_counts.std() or 1)
    bmi = 0.4 * burden + rng.standard_normal(n_people)
    smoking_level = np.digitize(0.2 * burden + rng.standard_normal(n_people), [0.1, 1.1])
    has_insomnia = 0.15 * burden + rng.standard_normal(n_people) > 0.6
    crp = 4 + 0.7 * bmi + 0.6 * rng.standard_normal(n_people)
    pressure = 145 - 0.03 * (cohort.age - 72) ** 2 + 12 * rng.standard_normal(n_people)
    complete_columns = {
        "bmi": (27 + 4 * bmi).round(1),
        "smoking": np.array(["never", "former", "current"])[smoking_level],
        "insomnia": np.where(has_insomnia, "yes", "no"),
        "crp": crp.round(2),
        "pressure": pressure.round(),
        "height": rng.normal(169, 9, n_people).round(),
    }
    for index in range(n_more):
        complete_columns[f"noise_{index + 1}"] = rng.standard_normal(n_people).round(3)

    columns = []
    for name, values in complete_columns.items():
        is_missing = pl.Series(rng.random(n_people) < missing)
        columns.append(pl.Series(name, values, nan_to_null=True).set(is_missing, None))
    return Factors(cohort.ids, pl.DataFrame(columns))
