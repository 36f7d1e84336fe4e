"""Gibbs sampler for the posterior of PRS-CS (Ge et al. 2019) on one chromosome.

The prior is β ~ N(0, σ² ψ / n), ψ ~ Gamma(a, δ) capped at 1, and δ ~ Gamma(b, φ). Effects are drawn
one at a time, whereas PRS-CS draws an LD block jointly. The posterior is the same, and an iteration
costs m² in place of m³ / 3 for a block of m variants. The cap on ψ limits the posterior correlation
of the effects, so mixing suffers little. The estimate is Rao-Blackwellised: it averages the
conditional means of every iteration after the burn-in.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.validation import check_range

#: With a = 1, this value of b gives the Strawderman-Berger prior.
_PRIOR_B = 0.5
#: Negative eigenvalues of an LD matrix are tolerated as rounding error up to this size.
_EIGENVALUE_TOLERANCE = 1e-3
_MIN_PSI = 1e-30


class PosteriorMeans(NamedTuple):
    """Posterior means of the standardised effects, and of the global shrinkage parameter."""

    effects: FloatArray
    phi: float


@dataclass(frozen=True)
class PrsCsSampler:
    """The settings of the MCMC run.

    Attributes
    ----------
    phi
        The global shrinkage parameter, or None to sample it under a half-Cauchy prior on its root.
    iterations
        Total number of iterations.
    burn_in
        Number of initial iterations to discard.
    """

    phi: float | None
    iterations: int
    burn_in: int

    def __post_init__(self) -> None:
        if self.phi is not None:
            check_range("phi", self.phi, 1e-12, 1e3)
        check_range("iterations", self.iterations, 2, 1_000_000, integer=True)
        check_range("burn_in", self.burn_in, 0, self.iterations - 1, integer=True)

    def run(
        self, blocks: Iterable[tuple[FloatArray, FloatArray]], n: float, rng: np.random.Generator
    ) -> PosteriorMeans:
        """Run the chain on each LD block's z-scores and correlation matrix, for sample size `n`."""
        from multimorb.genetics._prs._kernels import update_effects  # Numba is slow to import.

        z, packed_ld, block_edges = _pack_blocks(blocks)
        n_variants = len(z)
        if not n_variants:
            return PosteriorMeans(np.empty(0), np.nan)
        marginal_effects = z / np.sqrt(n)

        effects = np.zeros(n_variants, np.float32)
        upper_products = np.zeros(n_variants, np.float32)
        conditional_means = np.zeros(n_variants)
        psi = np.ones(n_variants)
        residual_variance = 1.0
        phi = self.phi or 1.0
        effect_sums = np.zeros(n_variants)
        phi_sum = 0.0
        for iteration in range(self.iterations):
            noise = rng.standard_normal(n_variants) * np.sqrt(residual_variance / n)
            explained_variance = update_effects(
                packed_ld,
                block_edges,
                marginal_effects,
                psi,
                noise,
                effects,
                upper_products,
                conditional_means,
            )
            beta = effects.astype(float)

            mean_squared_error = max(1 - 2 * beta @ marginal_effects + explained_variance, 0)
            variance_scale = n / 2 * (mean_squared_error + beta @ (beta / psi))
            residual_variance = variance_scale / rng.standard_gamma((n + n_variants) / 2)

            delta = rng.standard_gamma(1 + _PRIOR_B, n_variants) / (psi + phi)
            psi_scale = abs(beta) * np.sqrt(n / (2 * residual_variance * delta))
            psi = sample_local_shrinkage(psi_scale, delta, rng).clip(_MIN_PSI, 1)
            if self.phi is None:
                phi_rate = delta.sum() + rng.standard_exponential() / (1 + phi)
                phi = rng.standard_gamma(n_variants * _PRIOR_B + 0.5) / phi_rate

            if iteration >= self.burn_in:
                effect_sums += conditional_means
                phi_sum += phi
        n_retained = self.iterations - self.burn_in
        return PosteriorMeans(effect_sums / n_retained, phi_sum / n_retained)


def sample_local_shrinkage(
    scale: FloatArray, delta: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Draw ψ, where 1 / ψ is inverse Gaussian with mean 1 / `scale` and shape 2 `delta`.

    This is the transformation method of Michael et al. (1976), written in terms of ψ so that it
    remains valid at `scale` = 0.
    """
    s = rng.standard_normal(len(delta)) ** 2 / (4 * delta)
    larger_root = scale + s + np.sqrt(s * (s + 2 * scale))
    is_larger = rng.random(len(s)) * (larger_root + scale) <= larger_root
    return np.where(is_larger, larger_root, scale**2 / larger_root)


def _pack_blocks(
    blocks: Iterable[tuple[FloatArray, FloatArray]],
) -> tuple[FloatArray, NDArray[np.float32], IntArray]:
    """Return the concatenated z-scores, the packed lower triangles of LD, and the block edges."""
    z_blocks = [np.empty(0)]
    triangles = [np.empty(0, np.float32)]
    for z, ld in blocks:
        z_blocks.append(z)
        is_lower = np.tri(len(z), dtype=bool)
        triangles.append(_make_positive_semidefinite(ld)[is_lower].astype(np.float32))
    block_edges = np.cumsum([len(z) for z in z_blocks])
    return np.concatenate(z_blocks), np.concatenate(triangles), block_edges


def _make_positive_semidefinite(ld: FloatArray) -> FloatArray:
    """Set the negative eigenvalues of `ld` to zero, unless all are within rounding error."""
    try:
        np.linalg.cholesky(ld + _EIGENVALUE_TOLERANCE * np.eye(len(ld)))
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(ld)
        return eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T
    return ld
