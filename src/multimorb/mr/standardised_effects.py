"""Effects in standard deviation units, as PWC-MR defines them: z/√n, with standard error 1/√n."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.validation import check_range
from multimorb.data.effects import Effects, compute_effective_n
from multimorb.mr.estimators.inputs import MrInput
from multimorb.mr.exposure_outcomes import MrStudy, resolve_per_trait

#: One sample size for the traits without one, or sizes by trait name, which override the table's.
SampleSizes = float | Mapping[str, float] | None


@dataclass(frozen=True)
class StandardisedEffects:
    """The (J, T) `z` statistics of J variants on T traits, and their effective sample sizes `n`."""

    z: FloatArray
    n: FloatArray

    @classmethod
    def from_effects(
        cls, effects: Effects, n: SampleSizes = None, study: MrStudy | None = None
    ) -> Self:
        """Standardise `effects`.

        In order of precedence, a sample size comes from a mapping `n`, the case and control counts
        of `study`, the table, or a scalar `n`.
        """
        sizes = compute_effective_sizes(effects.n, effects.cases, effects.controls)
        study_traits = (study.exposure, *study.outcomes) if study else ()
        for trait in study_traits:
            if trait.cases is not None and trait.controls is not None:
                column = effects.get_trait_index(trait.name)
                sizes[:, column] = compute_effective_n(trait.cases, trait.controls)
        if isinstance(n, Mapping):
            for column, size in resolve_per_trait("n", n, effects.traits, []).items():
                sizes[:, column] = size
        elif n is not None:
            check_range("n", n if isinstance(n, Real) else str(n), 4, 10**10)
            sizes[np.isnan(sizes)] = n
        return cls(effects.beta / effects.se, sizes)

    @property
    def beta(self) -> FloatArray:
        """The (J, T) standardised effects."""
        return self.z / np.sqrt(self.n)

    @property
    def se(self) -> FloatArray:
        """The (J, T) standard errors of the standardised effects."""
        return self.n**-0.5

    def check_sample_sizes(self, effects: Effects, columns: Sequence[int]) -> None:
        """Raise `InputError` if a trait at `columns` of `effects` has no sample size."""
        if names := [effects.traits[t] for t in columns if np.isnan(self.n[0, t])]:
            effects.raise_error(
                f"The sample size of {names[0]} is not known, but is needed to standardise its "
                f"effects. Add the column n_{names[0]}, or pass `n`.",
                parameter="n",
            )

    def select_subset(
        self, rows: IntArray | BoolArray, columns: Sequence[int] | IntArray
    ) -> "StandardisedEffects":
        """Return the variants at `rows` and the traits at `columns`, in those orders."""
        cells = np.ix_(rows, np.array(columns))
        return StandardisedEffects(self.z[cells], self.n[cells])

    def build_input(self, exposure: int, outcome: int, rows: IntArray | BoolArray) -> MrInput:
        """Return the MR input for the columns `exposure` and `outcome`, at `rows`."""
        subset = self.select_subset(rows, [exposure, outcome])
        beta_x, beta_y = subset.beta.T
        se_x, se_y = subset.se.T
        return MrInput.from_unoriented(beta_x, se_x, beta_y, se_y)

    def compute_steiger_z(self, column: int) -> FloatArray:
        """Return the (J, T) Steiger statistics of the trait at `column` against each trait t.

        The statistic is (|beta[column]| - |beta[t]|) / √(1 / n[column] + 1 / n[t]). It is positive
        where the variant explains more variance in the trait at `column`.
        """
        statistics = np.abs(self.beta)
        np.subtract(statistics[:, [column]], statistics, out=statistics)
        statistics /= np.sqrt(1 / self.n + 1 / self.n[:, [column]])
        return statistics


def compute_effective_sizes(n: FloatArray, cases: FloatArray, controls: FloatArray) -> FloatArray:
    """Return (J, T) sample sizes: effective sizes for binary traits, and otherwise `n`.

    Missing control counts are taken as `n - cases`. Missing sizes take the trait's median.
    """
    sizes = np.array(n)
    for t in np.flatnonzero(~np.isnan(cases).all(axis=0)):
        non_cases = np.where(n[:, t] > cases[:, t], n[:, t] - cases[:, t], np.nan)
        n_controls = np.where(np.isnan(controls[:, t]), non_cases, controls[:, t])
        effective_n = compute_effective_n(cases[:, t], n_controls)
        if not np.isnan(effective_n).all():
            sizes[:, t] = effective_n
    is_missing = np.isnan(sizes)
    for t in np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0)):
        sizes[is_missing[:, t], t] = np.median(sizes[~is_missing[:, t], t])
    return sizes
