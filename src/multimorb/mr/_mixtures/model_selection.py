"""The fit of a mixture model with K clusters, and the selection of K by the BIC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.numerics.mixture_covariance import compute_mixture_covariance


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """A mixture of K clusters, fitted to J variants on P outcomes.

    The components are junk (noise), then the null cluster if the model has one, then K clusters.

    Attributes
    ----------
    log_likelihood
        Log-likelihood at the fitted parameters.
    n_parameters
        Number of free parameters, for the BIC.
    membership : (components, J)
        Posterior probability of each component for each variant.
    proportions : (components,)
        Mixing proportions.
    means : (K, P)
        Cluster means.
    """

    log_likelihood: float
    n_parameters: int
    membership: FloatArray
    proportions: FloatArray
    means: FloatArray

    @property
    def k(self) -> int:
        """The number of clusters with an estimated mean."""
        return len(self.means)

    @property
    def bic(self) -> float:
        """The BIC with mclust's sign, 2 log L - n_parameters log J. Higher is better."""
        n_variants = self.membership.shape[1]
        return 2 * self.log_likelihood - self.n_parameters * float(np.log(n_variants))

    def get_extra_columns(self) -> dict[str, Any]:
        """Return the model-specific columns of this fit's row in the `models` table."""
        return {}

    def compute_standard_errors(
        self, scores: Sequence[FloatArray], information: Sequence[FloatArray]
    ) -> FloatArray:
        """Return the (K, P) standard errors of the means, by the method of Louis (1982).

        `scores` and `information` have one entry for each component except junk, as
        `compute_mixture_covariance` defines them.
        """
        # The pseudo-count avoids a mixing proportion of 0, which has no information.
        counts = self.membership.sum(axis=1) + 0.5
        proportions = counts[1:] / counts.sum()
        covariance = compute_mixture_covariance(
            self.membership[1:], proportions, scores, information
        )
        return np.sqrt(np.diag(covariance)).reshape(self.means.shape)


FitT = TypeVar("FitT", bound=MixtureFit)


def select_best_fit(fits: Sequence[FitT]) -> FitT:
    """Return the fit with the highest BIC. Ties, to six decimals, go to the first."""
    return max(fits, key=lambda fit: round(fit.bic, 6))


def build_models_table(fits: Sequence[MixtureFit], bic_sign: int) -> pl.DataFrame:
    """Return the `models` table. A `bic_sign` of -1 reports the BIC so that lower is better."""
    best_fit = select_best_fit(fits)
    return pl.DataFrame(
        {
            "k": fit.k,
            "log_likelihood": fit.log_likelihood,
            "bic": bic_sign * fit.bic,
            "selected": fit is best_fit,
            "n_parameters": fit.n_parameters,
            **fit.get_extra_columns(),
        }
        for fit in fits
    )
