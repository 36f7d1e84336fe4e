"""Graph algorithms on a DAG that is stored as (n_nodes, max_parents) parent slots."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from multimorb.base.arrays import BoolArray, IntArray
from multimorb.trajectories.mcmc.bdeu import EMPTY, ParentArray

_BEFORE_WINDOW, _IN_WINDOW, _AFTER_WINDOW = range(3)


def build_adjacency(parents: ParentArray) -> BoolArray:
    """Return the (n_nodes, n_nodes) adjacency matrix, indexed by [child, parent]."""
    n_nodes = len(parents)
    adjacency = np.zeros((n_nodes, n_nodes + 1), bool)
    adjacency[np.arange(n_nodes)[:, None], np.where(parents < n_nodes, parents, EMPTY)] = True
    return adjacency[:, :n_nodes]


def find_descendants(parents: ParentArray) -> BoolArray:
    """Return the reflexive transitive closure, indexed by [node, descendant]."""
    closure = build_adjacency(parents).T | np.eye(len(parents), dtype=bool)
    for intermediate in np.flatnonzero(closure.sum(axis=1) > 1):
        closure[closure[:, intermediate]] |= closure[intermediate]
    return closure


def find_markov_boundary(parents: ParentArray, targets: IntArray) -> set[int]:
    """Return the `targets` with their parents, their children and their children's parents."""
    families = np.c_[np.arange(len(parents)), parents]
    has_target = np.isin(families, targets).any(axis=1)
    return set(families[has_target].ravel().tolist()) - {EMPTY}


def sort_topologically(parents: ParentArray) -> IntArray:
    """Order the nodes by descending number of descendants, which puts parents before children."""
    return np.argsort(-find_descendants(parents).sum(axis=1), kind="stable")


def find_conflict_blocks(first: ParentArray, second: ParentArray) -> list[tuple[IntArray, bytes]]:
    """Return the strongly connected components, of two or more nodes, of the union of two DAGs.

    Each component can take its parent sets from either DAG without creating a cycle. It comes with
    a key that identifies its nodes and the edges that the two DAGs orient differently.
    """
    n_nodes = len(first)
    first_adjacency = build_adjacency(first)
    second_adjacency = build_adjacency(second)
    rows, columns = np.nonzero(first_adjacency | second_adjacency)
    row_starts = np.searchsorted(rows, np.arange(n_nodes + 1))
    union: Any = csr_array((np.ones(len(rows)), columns.copy(), row_starts), (n_nodes, n_nodes))
    _, labels = connected_components(union, connection="strong")

    children, parents = np.nonzero(first_adjacency & second_adjacency.T)
    reversed_edges = np.minimum(children, parents) * n_nodes + np.maximum(children, parents)
    blocks = []
    for label in np.flatnonzero(np.bincount(labels) > 1):
        block = np.flatnonzero(labels == label)
        block_edges = np.sort(reversed_edges[labels[children] == label])
        blocks.append((block, np.append(block_edges, ~block).tobytes()))
    return blocks


def gather_window(
    order: IntArray,
    adjacency: BoolArray,
    descendants: BoolArray,
    nodes: IntArray,
    n_neighbours: int,
    rng: Generator,
) -> tuple[IntArray, tuple[int, int]]:
    """Rearrange a topological `order` so that `nodes` and their neighbourhood are contiguous.

    The window takes up to `n_neighbours` random nodes within two edges, favouring those with many
    descendants, and every node on a path between them. Returns the order and (start, stop).
    """
    priority = descendants.sum(axis=1) * rng.random(len(order))
    is_selected = np.zeros(len(order), bool)
    is_selected[nodes] = True
    for _ in range(2):
        is_adjacent = adjacency[is_selected].any(axis=0) | adjacency[:, is_selected].any(axis=1)
        is_adjacent &= ~is_selected
        n_added = min(n_neighbours // 2, is_adjacent.sum())
        is_selected[np.argsort(np.where(is_adjacent, -priority, 0))[:n_added]] = True
    is_descendant = descendants[is_selected].any(axis=0)
    is_ancestor = descendants[:, is_selected].any(axis=1)
    segment = np.select(
        [is_descendant & is_ancestor, is_descendant, is_ancestor],
        [_IN_WINDOW, _AFTER_WINDOW, _BEFORE_WINDOW],
        default=_BEFORE_WINDOW if rng.random() < 0.5 else _AFTER_WINDOW,
    )
    start, stop = np.cumsum(np.bincount(segment, minlength=2))[:2].tolist()
    return order[np.argsort(segment[order], kind="stable")], (start, stop)
