"""Imputation of risk factors, by predictive mean matching or by k nearest neighbours."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.parallel import map_with_progress
from multimorb.data.covariates import EncodedVariable
from multimorb.numerics.regression import compute_inverse_root

_N_NEIGHBOURS = 5
#: Iterations of the chained equations.
_N_ITERATIONS = 5
#: Donors are a random sample of at most this size: for predictive mean matching, and for k-NN.
_MAX_PMM_DONORS = 50_000
_MAX_KNN_DONORS = 10_000
#: A categorical factor is matched on at most this many principal axes of its predictions.
_MAX_MATCHING_AXES = 3
#: People per task of k-NN imputation.
_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Imputer:
    """Builds complete (n_people, n_columns) design matrices: `covariates`, then `factors`.

    Attributes
    ----------
    covariates : (n_covariates, n_people)
        Predictors with no missing values. For predictive mean matching, the first is the intercept.
    factors
        The variables to impute.
    """

    covariates: FloatArray
    factors: Sequence[EncodedVariable]

    @cached_property
    def factor_columns(self) -> list[slice]:
        """Each factor's columns in the design matrix."""
        widths = [factor.n_columns for factor in self.factors]
        stops = len(self.covariates) + np.cumsum(widths)
        return [slice(stop - width, stop) for stop, width in zip(stops, widths, strict=True)]

    @cached_property
    def missing_rows(self) -> list[IntArray]:
        """The rows in which each factor is missing."""
        return [np.flatnonzero(np.isnan(factor.values)) for factor in self.factors]

    def build_design(self) -> FloatArray:
        """Return the design matrix with 0 for each missing value."""
        design = np.empty((self.covariates.shape[1], self.factor_columns[-1].stop))
        design[:, : len(self.covariates)] = self.covariates.T
        for factor, columns in zip(self.factors, self.factor_columns, strict=True):
            design[:, columns] = factor.build_design_columns().T
        return design

    def impute_pmm(self, rng: np.random.Generator) -> FloatArray:
        """Draw one imputation by chained equations with predictive mean matching (Little 1988).

        Each factor in turn is regressed on all other columns. A missing value is then copied from
        one of the five donors with the nearest prediction.
        """
        design = self.build_design()
        equations = []
        for factor, columns, missing in zip(
            self.factors, self.factor_columns, self.missing_rows, strict=True
        ):
            if len(missing):
                observed = np.flatnonzero(~np.isnan(factor.values))
                design[missing, columns] = design[rng.choice(observed, len(missing)), columns]
                equations.append((columns, missing, observed))

        gram = design.T @ design
        for _ in range(_N_ITERATIONS if len(equations) > 1 else 1):
            for columns, missing, observed in equations:
                recipients = design.take(missing, axis=0)
                gram -= recipients.T @ recipients
                beta, beta_draw = _draw_coefficients(gram, columns, len(observed), rng)
                # Bootstrapping the donors adds their sampling error to the imputation variance.
                n_donors = min(len(observed), max(_MAX_PMM_DONORS, 2 * len(missing)))
                donors = design.take(np.sort(rng.choice(observed, n_donors)), axis=0)
                matches = _match_donors(donors @ beta, recipients @ beta_draw, rng)
                recipients[:, columns] = donors[matches, columns]
                design[missing, columns] = recipients[:, columns]
                gram += recipients.T @ recipients
        return design

    def impute_knn(self, rng: np.random.Generator, executor: Executor) -> FloatArray:
        """Impute each missing value by the mean of the five nearest donors, as the paper does.

        The distance is the mean squared difference over the standardised columns that both have.
        """
        design = self.build_design()
        is_observed = np.ones(design.shape, bool)
        for columns, missing in zip(self.factor_columns, self.missing_rows, strict=True):
            is_observed[missing, columns] = False
        sd = design.std(axis=0, where=is_observed)
        standardised = np.where(is_observed, design - design.mean(axis=0, where=is_observed), 0)
        standardised = (standardised / np.where(sd > 0, sd, 1)).astype(np.float32)

        donors = rng.permutation(len(design))[:_MAX_KNN_DONORS]
        donor_terms = np.hstack(
            [is_observed[donors], standardised[donors] ** 2, -2 * standardised[donors]]
        ).T.copy()
        donor_values = np.where(is_observed[donors], design[donors], np.nan).T.copy()
        impute = partial(_impute_rows, design, standardised, is_observed, donor_terms, donor_values)
        rows = np.flatnonzero(~is_observed.all(axis=1))
        chunks = np.split(rows, range(_CHUNK_SIZE, len(rows), _CHUNK_SIZE))
        design[rows] = np.vstack(map_with_progress(executor, impute, chunks, "Nearest neighbours"))
        return design


def _draw_coefficients(
    gram: FloatArray, columns: slice, n_observed: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Regress a factor's `columns` on the others. Return the estimate and a posterior draw.

    Both have shape (n_columns, n_axes), and predict the factor along its best predicted axes.
    """
    predictor_gram = gram.copy()
    predictor_gram[columns] = 0
    predictor_gram[:, columns] = 0
    inverse_root, _ = compute_inverse_root(predictor_gram)
    inverse_root[columns] = 0
    projections = inverse_root.T @ gram[:, columns]
    explained_ss = projections.T @ projections
    column_sums = gram[0, columns]  # Column 0 is the intercept.
    _, eigenvectors = np.linalg.eigh(explained_ss - np.outer(column_sums, column_sums) / n_observed)
    axes = eigenvectors[:, -_MAX_MATCHING_AXES:]
    axes *= np.sign(axes[0] + 1e-9)
    residual_ss = np.diag(axes.T @ (gram[columns, columns] - explained_ss) @ axes).clip(0)
    residual_df = max(1, n_observed - inverse_root.shape[1])
    sigma = np.sqrt(residual_ss / rng.chisquare(residual_df))
    beta = inverse_root @ projections @ axes
    # The symmetric square root is unique, whereas rounding error can rotate any other.
    basis, singular_values, _ = np.linalg.svd(inverse_root, full_matrices=False)
    noise = basis * singular_values @ basis.T @ rng.standard_normal(beta.shape)
    noise[columns] = 0
    return beta, beta + noise * sigma


def _match_donors(donors: FloatArray, recipients: FloatArray, rng: np.random.Generator) -> IntArray:
    """Draw, for each recipient, one of the nearest donors. Both are (n, n_axes) predictions."""
    n_neighbours = min(_N_NEIGHBOURS, len(donors))
    ranks = rng.integers(n_neighbours, size=len(recipients))
    # Jitter breaks ties, so that recipients with equal predictions do not share five donors.
    jitter = 1e-4 * donors.std() + 1e-12
    donors = donors + jitter * rng.random(donors.shape)
    recipients = recipients + jitter * rng.random(recipients.shape)
    if donors.shape[1] > 1:
        from scipy.spatial import KDTree

        tree = KDTree(donors, balanced_tree=False)
        _, neighbours = tree.query(recipients, range(1, n_neighbours + 1))
        return np.asarray(neighbours)[np.arange(len(ranks)), ranks]

    # In one dimension, the nearest donors are a contiguous window of the sorted donors.
    donor_order = np.argsort(donors[:, 0])
    recipient_order = np.argsort(recipients[:, 0])
    sorted_donors = donors[donor_order, 0]
    window_boundaries = (sorted_donors[:-n_neighbours] + sorted_donors[n_neighbours:]) / 2
    ranks[recipient_order] += np.searchsorted(window_boundaries, recipients[recipient_order, 0])
    return donor_order[ranks]


def _impute_rows(
    design: FloatArray,
    standardised: FloatArray,
    is_observed: BoolArray,
    donor_terms: FloatArray,
    donor_values: FloatArray,
    rows: IntArray,
) -> FloatArray:
    """Return `rows` of `design`, imputed from their nearest donors."""
    # Deferred, because Numba is slow to import.
    from multimorb.trajectories._risk_factors._kernels import average_nearest_donors

    values = standardised[rows]
    observed = is_observed[rows].astype(np.float32)
    # One product gives the sum of x^2 + y^2 - 2xy over the columns that both people have.
    distances = np.hstack([values**2, observed, values]) @ donor_terms
    distances /= np.maximum(observed @ donor_terms[: observed.shape[1]], 1)
    imputed = design[rows]
    nearest_distances, nearest_values = np.empty((2, _N_NEIGHBOURS))
    average_nearest_donors(
        distances, is_observed[rows], donor_values, nearest_distances, nearest_values, imputed
    )
    return imputed
