"""Weighted least squares, and generalised inverses of Gram matrices."""

from dataclasses import dataclass

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray

#: A scaled Gram matrix is singular in the directions whose eigenvalues are below this.
_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class LeastSquaresFit:
    """A weighted least-squares fit of K coefficients.

    Attributes
    ----------
    coefficients : (K,)
    fixed_se : (K,)
        Fixed-effect standard errors, which treat the observations' variances as known.
    q, df
        Weighted residual sum of squares, and its degrees of freedom.
    """

    coefficients: FloatArray
    fixed_se: FloatArray
    q: float
    df: int

    @property
    def scaled_se(self) -> FloatArray:
        """Standard errors scaled by the residual standard deviation, as in ordinary regression."""
        return self.fixed_se * np.sqrt(self.q / self.df)

    @property
    def random_se(self) -> FloatArray:
        """Multiplicative random-effects standard errors: the larger of the scaled and the fixed."""
        return np.maximum(self.scaled_se, self.fixed_se)


def fit_weighted_least_squares(
    design: FloatArray, response: FloatArray, se: FloatArray
) -> LeastSquaresFit:
    """Regress the (L,) `response` on the full-rank (L, K) `design`, with weights 1 / `se`²."""
    design = design / se[:, None]
    response = response / se
    factors = np.linalg.qr(design)
    r_inverse = np.linalg.inv(factors.R)
    coefficients = r_inverse @ (response @ factors.Q)
    residuals = response - design @ coefficients
    return LeastSquaresFit(
        coefficients=coefficients,
        fixed_se=np.sqrt((r_inverse**2).sum(axis=1)),
        q=float(residuals @ residuals),
        df=len(response) - len(coefficients),
    )


def compute_inverse_root(
    gram: FloatArray, scale: FloatArray | None = None
) -> tuple[FloatArray, BoolArray]:
    """Return R such that R R' is a generalised inverse of `gram`, and the estimable terms.

    Only the lower triangle of `gram` is read. Rank is judged relative to the (K,) `scale`, which
    defaults to the diagonal.
    """
    if scale is None:
        scale = np.diag(gram)
    norms = np.sqrt(np.where(scale > 0, scale, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / norms / norms[:, None])
    is_positive = eigenvalues > _MIN_EIGENVALUE
    is_estimable = (eigenvectors[:, ~is_positive] ** 2).sum(axis=1) < 1e-8
    root = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]) / norms[:, None]
    return root, is_estimable
