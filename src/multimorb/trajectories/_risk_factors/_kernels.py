"""The compiled kernel of k-nearest-neighbour imputation."""

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.jit import nrt_free_kernel


@nrt_free_kernel
def average_nearest_donors(
    distances: FloatArray,
    is_observed: BoolArray,
    donor_values: FloatArray,
    nearest_distances: FloatArray,
    nearest_values: FloatArray,
    out: FloatArray,
) -> None:
    """Set each missing value of `out` to its mean over the k nearest donors who have that value.

    Parameters
    ----------
    distances : (n_rows, n_donors)
        Distance from each row to each donor.
    is_observed : (n_rows, n_columns)
        Mask of the values to leave unchanged.
    donor_values : (n_columns, n_donors)
        The donors' values, with NaN where missing.
    nearest_distances, nearest_values : (k,)
        Work buffers.
    out : (n_rows, n_columns)
        The rows to impute, with 0 where missing.
    """
    k = len(nearest_distances)
    for row in range(len(out)):
        row_distances = distances[row]
        for column in range(out.shape[1]):
            if is_observed[row, column]:
                continue
            values = donor_values[column]
            n_nearest = 0
            max_distance = np.inf
            for donor in range(len(row_distances)):
                if row_distances[donor] < max_distance and not np.isnan(values[donor]):
                    position = min(n_nearest, k - 1)  # Insertion sort, which evicts the furthest.
                    while position and nearest_distances[position - 1] > row_distances[donor]:
                        nearest_distances[position] = nearest_distances[position - 1]
                        nearest_values[position] = nearest_values[position - 1]
                        position -= 1
                    nearest_distances[position] = row_distances[donor]
                    nearest_values[position] = values[donor]
                    n_nearest = min(n_nearest + 1, k)
                    if n_nearest == k:
                        max_distance = nearest_distances[k - 1]
            for position in range(n_nearest):
                out[row, column] += nearest_values[position] / n_nearest
