"""The design matrix of covariates: continuous columns, indicator columns and cubic splines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.covariates import EncodedVariable
from multimorb.data.name_matching import find_by_name
from multimorb.numerics.regression import compute_inverse_root

MAX_COVARIATE_COLUMNS = 500
#: The entry of the column `coded` for a covariate that enters as one linear term.
CONTINUOUS_CODING = "continuous"
#: A spline term is dropped if the earlier terms leave less than this fraction of it unexplained.
_MIN_UNEXPLAINED_FRACTION = 1e-9


class _EncodedCovariate(NamedTuple):
    """One covariate's `name`, a `description` of its coding, and its (columns, N) `terms`."""

    name: str
    description: str
    terms: FloatArray


@dataclass(frozen=True, eq=False)
class CovariateMatrix:
    """The covariates of N samples as C columns of full rank, without an intercept.

    Attributes
    ----------
    columns : (N, C)
        The design matrix.
    column_sources : (C,)
        The name of the covariate that each column encodes.
    table
        Each `covariate`, how it was `coded`, and its `n_columns`.
    warnings
        Messages about constant covariates.
    """

    columns: FloatArray
    column_sources: tuple[str, ...]
    table: pl.DataFrame
    warnings: tuple[str, ...]

    @classmethod
    def from_frame(
        cls, values: pl.DataFrame, n_samples: int, splines: Sequence[str], knots: Sequence[float]
    ) -> Self:
        """Encode the complete `values`, with a cubic spline for each covariate in `splines`."""
        spline_indices = {find_by_name(name, values.columns, "covariate") for name in splines}
        covariates = [
            _encode_covariate(column, knots if index in spline_indices else None)
            for index, column in enumerate(values)
        ]
        _check_column_count(covariates, n_samples)
        columns = np.vstack([np.empty((0, n_samples)), *(item.terms for item in covariates)]).T
        column_sources = tuple(item.name for item in covariates for _ in item.terms)
        _check_full_rank(columns, column_sources)

        table = pl.DataFrame(
            [(item.name, item.description, len(item.terms)) for item in covariates],
            {"covariate": pl.String, "coded": pl.String, "n_columns": pl.Int64},
            orient="row",
        )
        warnings = []
        if constant_names := [item.name for item in covariates if not len(item.terms)]:
            warnings.append(
                f"Excluded the covariate {format_list(constant_names)}, which is constant among "
                "the analysed samples."
            )
        return cls(columns, column_sources, table, tuple(warnings))

    @property
    def n_columns(self) -> int:
        """The number C of columns."""
        return len(self.column_sources)


def centre_columns(columns: FloatArray) -> FloatArray:
    """Subtract each column's mean, such that a constant column becomes exactly zero."""
    centred = columns - columns[0]
    centred -= centred.mean(axis=0)
    return centred


def compute_orthonormal_basis(columns: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return an (N, rank) basis of the span of `columns` that is orthonormal under `weights`."""
    basis = columns
    # If the columns are ill-conditioned, a second pass removes the rounding error of the first.
    for _pass in range(2):
        weighted_basis = basis if weights is None else basis * weights[:, None]
        gram = weighted_basis.T @ basis
        inverse_root, _ = compute_inverse_root(gram)
        basis = basis @ inverse_root
        total_variance_inflation = np.diag(gram) @ (inverse_root**2).sum(axis=1)
        if total_variance_inflation < 1e3:
            break
    return basis


def _encode_covariate(column: pl.Series, knots: Sequence[float] | None) -> _EncodedCovariate:
    """Encode `column` as a cubic spline, or else linearly or by indicators if `knots` is None."""
    variable = EncodedVariable.from_series(column, MAX_COVARIATE_COLUMNS)
    terms = variable.build_design_columns()
    if not variable.n_columns:
        description = "excluded, because it is constant"
    elif variable.levels:
        description = f"{len(variable.levels)} categories"
        if knots is not None:
            raise InputError(
                f"`spline` requires a continuous covariate, but {variable.name} has {description}.",
                parameter="spline",
            )
    elif knots is None:
        description = CONTINUOUS_CODING
    else:
        x = column.to_numpy()
        interior_knots = sorted({knot for knot in knots if x.min() < knot < x.max()})
        terms = _build_spline_basis(x, interior_knots)
        description = "a cubic polynomial, because no knot is within its range"
        if interior_knots:
            knot_list = format_list(f"{knot:g}" for knot in interior_knots)
            description = f"a cubic spline with knots at {knot_list}"
    return _EncodedCovariate(variable.name, description, terms)


def _build_spline_basis(x: FloatArray, knots: Sequence[float]) -> FloatArray:
    """Return (columns, N) uncorrelated terms that span the cubic splines of `x` with `knots`.

    The terms are the truncated power basis after Gram-Schmidt orthogonalisation.
    """
    z = (x - x.mean()) / x.std()
    median = np.median(x)
    terms = [z, z**2, z**3]
    for knot in knots:
        # Truncation towards the nearer tail keeps the term distinct from the global cubic.
        distance = x - knot if knot > median else knot - x
        terms.append(np.maximum(distance, 0) ** 3)
    basis = [np.ones(len(x))]
    for term in terms:
        residual = term
        for vector in basis:
            residual = residual - vector * np.mean(vector * residual)
        residual_mean_square = np.mean(residual**2)
        if residual_mean_square > _MIN_UNEXPLAINED_FRACTION * np.mean(term**2):
            basis.append(residual / np.sqrt(residual_mean_square))
    return np.array(basis[1:])


def _check_column_count(covariates: list[_EncodedCovariate], n_samples: int) -> None:
    n_columns = sum(len(item.terms) for item in covariates)
    if n_columns > min(MAX_COVARIATE_COLUMNS, n_samples - 3):
        widest = sorted(covariates, key=lambda item: -len(item.terms))[:3]
        widths = format_list(f"{item.name} needs {len(item.terms):,}" for item in widest)
        raise InputError(
            f"The covariates need {n_columns:,} columns, which is too many for {n_samples:,} "
            f"samples or exceeds the maximum of {MAX_COVARIATE_COLUMNS}: {widths}. Select fewer "
            "columns of `covar`, or name a numeric covariate in `continuous`.",
            parameter="covar",
        )


def _check_full_rank(columns: FloatArray, column_sources: tuple[str, ...]) -> None:
    centred = centre_columns(columns)
    _, is_estimable = compute_inverse_root(centred.T @ centred)
    if collinear_names := list(dict.fromkeys(np.array(column_sources)[~is_estimable])):
        raise InputError(
            f"The covariates {format_list(collinear_names)} are collinear: one is a linear "
            "combination of the others. Omit one from `covar`, or select the others by name.",
            parameter="covar",
        )
