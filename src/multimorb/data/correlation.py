"""Correlation between traits' effect estimates, as induced by sample overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.data.name_matching import find_by_name

#: Absolute tolerance for rounding in a stored matrix, and the minimum eigenvalue.
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Correlation:
    """The correlation between a variant's effect estimates for T traits, common to all variants.

    Attributes
    ----------
    traits : (T,)
        Trait names, in the order of the rows and columns.
    matrix : (T, T)
        Correlation matrix: symmetric and positive definite, with a unit diagonal.
    source
        The file that the matrix was read from, if any.
    """

    traits: tuple[str, ...]
    matrix: FloatArray
    source: SourceFile | None = None

    def __post_init__(self) -> None:
        matrix = np.array(self.matrix, dtype=float)
        self._check_entries(matrix)
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, 1)
        self._check_positive_definite(matrix)
        matrix.flags.writeable = False
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "traits", tuple(self.traits))

    @classmethod
    def from_values(cls, values: ArrayLike, traits: Sequence[str]) -> Self:
        """Build from a matrix in the order of `traits`, or from one correlation for all pairs."""
        try:
            matrix = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            message = f"`correlation` must be a number or a matrix: {error}."
            raise InputError(message, parameter="correlation") from error
        if matrix.ndim == 0:
            matrix = np.where(np.eye(len(traits), dtype=bool), 1.0, matrix)
        return cls(tuple(traits), matrix)

    def get_submatrix(self, traits: Sequence[str]) -> FloatArray:
        """Return the rows and columns of `traits`, in that order."""
        indices = [
            find_by_name(trait, self.traits, "trait of the correlation matrix") for trait in traits
        ]
        return self.matrix[np.ix_(indices, indices)]

    def _check_entries(self, matrix: FloatArray) -> None:
        n_traits = len(self.traits)
        if matrix.shape != (n_traits, n_traits):
            self._raise_error(
                f"{format_list(self.traits)} need {n_traits} × {n_traits} values, "
                f"not {matrix.shape}"
            )
        violations = {
            "every entry needs a value": np.isnan(matrix),
            "the diagonal must be 1": np.diag(abs(np.diag(matrix) - 1) > _TOLERANCE),
            "a correlation must be between -1 and 1": abs(matrix) > 1 + _TOLERANCE,
            "the matrix must be symmetric": ~np.isclose(matrix, matrix.T, rtol=0, atol=_TOLERANCE),
        }
        for constraint, is_invalid in violations.items():
            if is_invalid.any():
                row, column = np.argwhere(is_invalid)[0]
                self._raise_error(
                    f"row {self.traits[row]}, column {self.traits[column]} is "
                    f"{matrix[row, column]:g}, but {constraint}"
                )

    def _check_positive_definite(self, matrix: FloatArray) -> None:
        """Raise an error that names the first leading submatrix that is not positive definite."""
        if np.linalg.eigvalsh(matrix)[0] >= _TOLERANCE:
            return
        for size, trait in enumerate(self.traits, 1):
            if np.linalg.eigvalsh(matrix[:size, :size])[0] < _TOLERANCE:
                self._raise_error(
                    f"it is not positive definite: row {trait} is collinear or inconsistent with "
                    "the rows above it. Correct the row, or exclude that trait"
                )

    def _raise_error(self, cause: str) -> NoReturn:
        prefix = f"{self.source.name}: " if self.source else ""
        raise InputError(f"{prefix}This is not a correlation matrix: {cause}.")


def build_correlation_table(traits: list[str], matrix: FloatArray) -> pl.DataFrame:
    """Return a (T, T) `matrix` as a square table in the format of `read_correlation`."""
    label_column = "" if "trait" in traits else "trait"
    columns = dict(zip(traits, matrix, strict=True))
    return pl.DataFrame({label_column: traits, **columns}, nan_to_null=True)
