"""Adaptation of the proposal distributions. It changes the mixing rate, not the posterior."""

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.trajectories.mcmc.edge_proposals import (
    CHILD_PROPOSAL,
    EDGE_REVERSAL,
    SLOT_UPDATE,
    ChainState,
)

#: Mixture weights for selecting a node: in proportion to its contribution to the Monte Carlo error
#: of the relevances, up to a maximum for one node; and as a frequent parent of a selected node.
_ERROR_WEIGHT = 0.4
_MAX_NODE_ERROR_WEIGHT = 0.15
_PARENT_WEIGHT = 0.15
#: Mixture weights for proposing a parent: a target, and any variable. The remainder follows the
#: estimated edge probabilities.
_TARGET_WEIGHT = 0.25
_UNIFORM_WEIGHT = 0.1


def adapt_proposals(state: ChainState, edge_counts: FloatArray) -> None:
    """Update the proposal distributions of `state` in place.

    `edge_counts`, of shape (n_stages, n_nodes, n_variables + 1), holds each stage's counts.
    """
    n_nodes, max_parents = state.parents.shape
    stage_sizes = edge_counts[:, 0].sum(axis=1) / max_parents
    stage_edge_probs = edge_counts / stage_sizes[:, None, None]
    edge_probs = edge_counts.sum(axis=0) / stage_sizes.sum()

    # A node whose score has a high variance is multimodal, and mixes slowly.
    n_updates, score_sum, score_sum_of_squares = state.score_moments.T
    mean_score = score_sum / n_updates.clip(1)
    score_variance = (score_sum_of_squares / n_updates.clip(1) - mean_score**2).clip(1, 64)
    # The parents of a target, and of a target's child, are in the Markov boundary.
    boundary_influence = edge_probs[:, state.targets].sum(axis=1)
    boundary_influence[state.targets] = 1
    node_probs = score_variance * (1 + 8 * np.sqrt(boundary_influence))
    node_probs /= node_probs.sum()

    deviations = (stage_edge_probs - edge_probs)[..., :-1]
    edge_variance = np.average(deviations**2, axis=0, weights=stage_sizes)
    relevance_variance = np.maximum(
        edge_variance[:, state.targets].max(axis=1),
        edge_variance.max(axis=1) * boundary_influence**2,
    )
    error_weights = np.sqrt(relevance_variance * n_updates)
    # All are zero if the short stages of a small budget updated no node that has any variance.
    if len(stage_sizes) > 2 and error_weights.any():
        error_weights /= error_weights.sum()
        error_weights = error_weights.clip(max=_MAX_NODE_ERROR_WEIGHT / _ERROR_WEIGHT)
        node_probs = (1 - _ERROR_WEIGHT) * node_probs + _ERROR_WEIGHT * error_weights
    node_probs /= node_probs.sum()

    parent_weights = node_probs @ edge_probs[:, :n_nodes] ** 2 + 1e-12
    parent_weights /= parent_weights.sum()
    update_probs = (1 - _PARENT_WEIGHT) * node_probs + _PARENT_WEIGHT * parent_weights
    state.node_probs[SLOT_UPDATE] = update_probs
    state.node_probs[EDGE_REVERSAL] = (update_probs + 1 / n_nodes) / 2
    state.node_probs[CHILD_PROPOSAL] = (node_probs + parent_weights) / 2

    parent_probs = edge_probs / max_parents * (1 - _TARGET_WEIGHT - _UNIFORM_WEIGHT)
    parent_probs += _UNIFORM_WEIGHT / edge_probs.shape[1]
    parent_probs[:, state.targets] += _TARGET_WEIGHT / len(state.targets)
    state.parent_probs[:] = parent_probs
    state.pair_probs[:] = (score_variance / 16).clip(max=0.6) if max_parents > 1 else 0
