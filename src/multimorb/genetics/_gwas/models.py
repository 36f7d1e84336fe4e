"""The interface of the association models, and the results and status of their fits."""

from enum import IntEnum
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.genetics.genotype_blocks import DosageSums, GenotypeBlock, SampleMask


class FitStatus(IntEnum):
    """The test that was applied to a variant or, from `TOO_FEW_SAMPLES` on, why none was."""

    WALD = 0
    FIRTH = 1
    LIKELIHOOD_RATIO = 2
    FIRTH_LIKELIHOOD_RATIO = 3
    TOO_FEW_SAMPLES = 4
    MONOMORPHIC = 5
    COLLINEAR = 6
    TRAIT_EXPLAINED = 7
    NOT_CONVERGED = 8


#: The `note` column of the results for each status, in the order of `FitStatus`.
STATUS_NOTES = {
    FitStatus.WALD: None,
    FitStatus.FIRTH: "Firth",
    FitStatus.LIKELIHOOD_RATIO: "p by likelihood ratio",
    FitStatus.FIRTH_LIKELIHOOD_RATIO: "Firth; p by likelihood ratio",
    FitStatus.TOO_FEW_SAMPLES: "too few samples have a call",
    FitStatus.MONOMORPHIC: "the variant is monomorphic",
    FitStatus.COLLINEAR: "the variant is collinear with the covariates",
    FitStatus.TRAIT_EXPLAINED: "the trait has no residual variance among the samples with a call",
    FitStatus.NOT_CONVERGED: "the fit did not converge",
}


class VariantFits(NamedTuple):
    """The fits of V variants to K traits.

    Attributes
    ----------
    beta, se, neg_log10_p : (V, K)
        NaN where there was no test.
    status : (V, K)
        The `FitStatus` of each fit.
    sums
        The dosage sums among the samples of the model.
    n_cases : (V,)
        The number of cases with a call, for a binary trait.
    """

    beta: FloatArray
    se: FloatArray
    neg_log10_p: FloatArray
    status: NDArray[np.int8]
    sums: DosageSums
    n_cases: IntArray | None = None

    @classmethod
    def from_no_samples(cls, n_variants: int, n_traits: int) -> Self:
        """Return the fits of a model with no samples."""
        missing = np.full((n_variants, n_traits), np.nan)
        status = np.full(missing.shape, FitStatus.TOO_FEW_SAMPLES, np.int8)
        zero_counts = np.zeros(n_variants, int)
        sums = DosageSums(zero_counts, np.zeros(n_variants), np.zeros(n_variants))
        return cls(missing, missing, missing, status, sums, zero_counts)


class AssociationModel(Protocol):
    """A regression model of one or more traits that are observed in the same samples."""

    @property
    def samples(self) -> SampleMask:
        """The samples in the model."""

    def fit(self, block: GenotypeBlock) -> VariantFits:
        """Fit the model with each variant of `block` in turn."""


def classify_untestable(
    sums: DosageSums, df: FloatArray, residual_sum_of_squares: FloatArray | None = None
) -> NDArray[np.int8]:
    """Return each variant's reason for having no test, or `FitStatus.WALD` if it can be tested.

    `df` is the residual degrees of freedom. `residual_sum_of_squares` is that of the variant after
    adjustment for the covariates; without it, collinearity is not checked.
    """
    centred_sum_of_squares = sums.sum_of_squares - sums.total**2 / np.maximum(sums.n, 1)
    rounding_error = 1e-11 * sums.sum_of_squares
    status = np.full(len(df), FitStatus.WALD, np.int8)
    if residual_sum_of_squares is not None:
        is_collinear = residual_sum_of_squares <= 1e-6 * centred_sum_of_squares + rounding_error
        status[is_collinear] = FitStatus.COLLINEAR
    status[centred_sum_of_squares <= rounding_error] = FitStatus.MONOMORPHIC
    status[df < 1] = FitStatus.TOO_FEW_SAMPLES
    return status
