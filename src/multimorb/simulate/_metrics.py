"""Accuracy of a clustering of simulated variants, measured against the true clusters."""

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index, compute_rand_index
from multimorb.numerics.inference import Z_95
from multimorb.simulate._variants import SimulatedVariants


def score(
    truth: SimulatedVariants, labels: IntArray, effects: FloatArray, se: FloatArray
) -> dict[str, float]:
    """Measure the recovery of the true clusters, and the coverage of their effects.

    Parameters
    ----------
    truth
        Simulated variants, from `clustered_variants`.
    labels : array of shape (J,)
        Estimated cluster of each variant, from 1. 0 is junk.
    effects : array of shape (K, P)
        Estimated causal effects of each cluster.
    se : array of shape (K, P)
        Standard errors of `effects`. NaN marks a fixed effect, which must be exact to be covered.

    Returns
    -------
    dict
        `right_k`: whether the number of clusters is correct. `adjusted_rand`: the adjusted Rand
        index, with junk as one label. `intervals`: the number of 95% confidence intervals.
        `covered`: the number that contain the effect of their cluster's most frequent true cluster.

    Examples
    --------
    >>> import numpy as np
    >>> import multimorb as mm
    >>> truth = mm.simulate.clustered_variants(1)
    >>> mm.simulate.score(truth, truth.labels, truth.centres, np.full((4, 2), 0.1))
    {'right_k': True, 'adjusted_rand': 1.0, 'intervals': 8, 'covered': 8}
    """
    half_widths = Z_95 * np.nan_to_num(se)
    cluster_indices = np.unique(labels[labels > 0]) - 1
    n_covered = 0
    for index in cluster_indices:
        true_label = np.bincount(truth.labels[labels == index + 1]).argmax()
        if true_label > 0:
            errors = abs(effects[index] - truth.centres[true_label - 1])
            n_covered += (errors <= half_widths[index]).sum()
    return {
        "right_k": len(cluster_indices) == len(truth.centres),
        "adjusted_rand": compute_adjusted_rand_index(labels, truth.labels),
        "intervals": effects[cluster_indices].size,
        "covered": int(n_covered),
    }


def measures(
    truth: SimulatedVariants,
    labels: IntArray,
    effects: FloatArray,
    se: FloatArray,
    is_null: BoolArray,
) -> dict[str, float]:
    """Compute the performance measures of the MR-AHC paper, in addition to those of `score`.

    Parameters
    ----------
    truth
        Simulated variants, from `clustered_variants`.
    labels : array of shape (J,)
        Estimated cluster of each variant, from 1. 0 is junk.
    effects : array of shape (K, P)
        Estimated causal effects of each cluster.
    se : array of shape (K, P)
        Standard errors of `effects`.
    is_null : array of shape (K, P)
        Whether each effect was classified as null.

    Returns
    -------
    dict
        The entries of `score`, with `n_clusters`, `n_junk` and `correct_junk`. `rand_kept` is the
        Rand index over the variants not assigned to junk, and `rand_true` over those that are not
        true junk. `mae` and `mse` are over the variants in both sets. If the truth is one null
        cluster, `null_freq` is whether the largest cluster is null for every outcome. A measure
        that does not apply is NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import multimorb as mm
    >>> truth = mm.simulate.clustered_variants(1)
    >>> se = np.full((4, 2), 0.1)
    >>> measures = mm.simulate.measures(truth, truth.labels, truth.centres, se, truth.centres == 0)
    >>> measures["n_clusters"], measures["correct_junk"]
    (4, 10)
    """
    is_clustered = labels > 0
    is_truly_clustered = truth.labels > 0
    is_compared = is_clustered & is_truly_clustered
    errors = effects[labels[is_compared] - 1] - truth.centres[truth.labels[is_compared] - 1]
    sizes = np.bincount(labels)[1:]
    null_detected = np.nan
    if len(truth.centres) == 1 and not truth.centres.any():
        null_detected = bool(is_clustered.any() and is_null[sizes.argmax()].all())
    return score(truth, labels, effects, se) | {
        "n_clusters": int(np.count_nonzero(sizes)),
        "rand_kept": compute_rand_index(labels[is_clustered], truth.labels[is_clustered]),
        "rand_true": compute_rand_index(
            labels[is_truly_clustered], truth.labels[is_truly_clustered]
        ),
        "n_junk": int((~is_clustered).sum()),
        "correct_junk": int((~is_clustered & ~is_truly_clustered).sum()),
        "mae": abs(errors).mean() if errors.size else np.nan,
        "mse": (errors**2).mean() if errors.size else np.nan,
        "null_freq": null_detected,
    }


def best_labels(truth: SimulatedVariants) -> IntArray:
    """Classify variants by the Bayes rule with the true parameters: a ceiling for any method.

    The rule treats the outcomes' errors as independent, and the junk effects as standard normal.

    Parameters
    ----------
    truth
        Simulated variants, from `clustered_variants`.

    Returns
    -------
    numpy.ndarray of shape (J,)
        The cluster with the highest posterior probability for each variant. 0 is junk.

    Examples
    --------
    >>> import multimorb as mm
    >>> truth = mm.simulate.clustered_variants(1)
    >>> bool((mm.simulate.best_labels(truth) == truth.labels).mean() > 0.8)
    True
    """
    beta = truth.effects.beta
    se = truth.effects.se
    ratios = beta[:, 1:] / beta[:, :1]
    first_order_variances = (se[:, 1:] / beta[:, :1]) ** 2
    inverse_f = (se[:, 0] / beta[:, 0]) ** 2
    identity = np.eye(ratios.shape[1])
    # The variance of junk effects, then each cluster's second-order term.
    additional_covariances = [identity]
    additional_covariances += [
        inverse_f[:, None, None] * np.outer(centre, centre) for centre in truth.centres
    ]
    log_posteriors = []
    for label, centre in enumerate([0, *truth.centres]):
        covariance = first_order_variances[:, None] * identity + additional_covariances[label]
        residuals = ratios - centre
        q = np.einsum("jp,jpr,jr->j", residuals, np.linalg.inv(covariance), residuals)
        prior = max((truth.labels == label).mean(), 1e-300)
        log_posteriors.append(np.log(prior) - (q + np.linalg.slogdet(covariance).logabsdet) / 2)
    return np.argmax(log_posteriors, axis=0)
