"""Covariance of the parameters of a mixture model, by the method of Louis (1982)."""

from collections.abc import Sequence

import numpy as np

from multimorb.base.arrays import FloatArray

#: Upper bound on the fraction of missing information in any direction.
_MAX_MISSING_FRACTION = 0.99


def compute_mixture_covariance(
    responsibilities: FloatArray,
    mixture_weights: FloatArray,
    scores: Sequence[FloatArray],
    information: Sequence[FloatArray],
) -> FloatArray:
    """Return the covariance of the concatenated parameters of C components.

    The observed information is the complete-data information minus the missing information. The
    mixture weights are nuisance parameters.

    Parameters
    ----------
    responsibilities : (C, J)
        Posterior probability of each component for each of J observations.
    mixture_weights : (C,)
        They sum to less than 1, and a junk component without parameters has the remainder.
    scores, information
        For each component, its (P, J) scores and (P, P) complete-data information. P may be 0.
    """
    n_observations = responsibilities.shape[1]
    # Each component has its P parameters, followed by its log mixture weight.
    stops = np.cumsum([len(score) + 1 for score in scores])
    weight_indices = stops - 1
    complete, missing = np.zeros((2, stops[-1], stops[-1]))
    expected_scores = np.empty((stops[-1], n_observations))
    for stop, responsibility, parameter_scores, component_information in zip(
        stops, responsibilities, scores, information, strict=True
    ):
        start = stop - len(parameter_scores) - 1
        score = np.vstack([parameter_scores, np.ones_like(responsibility)])
        expected_scores[start:stop] = responsibility * score
        missing[start:stop, start:stop] = expected_scores[start:stop] @ score.T
        complete[start : stop - 1, start : stop - 1] = component_information
    missing -= expected_scores @ expected_scores.T
    multinomial_covariance = np.diag(mixture_weights) - np.outer(mixture_weights, mixture_weights)
    complete[np.ix_(weight_indices, weight_indices)] = (n_observations + 1) * multinomial_covariance

    whitening = np.linalg.inv(np.linalg.cholesky(complete))
    missing_fractions, directions = np.linalg.eigh(whitening @ missing @ whitening.T)
    observed_fractions = 1 - missing_fractions.clip(0, _MAX_MISSING_FRACTION)
    root = np.delete(whitening.T @ directions / np.sqrt(observed_fractions), weight_indices, axis=0)
    return root @ root.T
