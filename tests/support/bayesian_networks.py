"""Brute-force BDeu scores and network posteriors, and stored networks with exact posteriors."""

import itertools
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix

NETWORK_DIRECTORY = Path(__file__).parents[1] / "data" / "networks"
NETWORK_CASES = ("n200", "n2000", "n50000")


def read_network_case(case):
    """Return the data of a stored network, and its exact scores and posterior probabilities."""
    expected = json.loads((NETWORK_DIRECTORY / f"{case}.expected.json").read_text())
    return pl.read_csv(NETWORK_DIRECTORY / f"{case}.csv.gz"), expected


def build_indicator_matrix(values, n_nodes, log_prior, ess=1.0):
    """Index a (n_rows, n_variables) array of levels, whose binary columns come first."""
    variables = [
        [np.flatnonzero(column == level) for level in np.unique(column)[1:]] for column in values.T
    ]
    log_prior = np.asarray(log_prior, float)
    return IndicatorMatrix.from_variables(len(values), variables, n_nodes, log_prior, ess)


def compute_bdeu_score(values, child, parents, ess=1.0):
    """Return the local BDeu score, by counting the rows of `values` directly."""
    family_term = _compute_log_marginal(values[:, [*parents, child]], ess)
    return family_term - _compute_log_marginal(values[:, list(parents)], ess)


def _compute_log_marginal(values, ess):
    n_variables = values.shape[1]
    alpha = ess / math.prod(len(np.unique(column)) for column in values.T)
    if n_variables < 7:  # A dense table is faster, and every level is a single digit.
        table = np.bincount(values @ 10 ** np.arange(n_variables))
        counts = table[table > 0]
    else:
        counts = Counter(map(bytes, values)).values()
    return sum(math.lgamma(count + alpha) - math.lgamma(alpha) for count in counts)


def compute_exact_posterior(values, n_nodes, log_prior, targets):
    """Enumerate all DAGs. Return the Markov boundary and [child, parent] edge probabilities."""
    n_variables = values.shape[1]
    families = []
    for child in range(n_nodes):
        candidates = [variable for variable in range(n_variables) if variable != child]
        parent_sets = [
            parents
            for size in range(len(log_prior))
            for parents in itertools.combinations(candidates, size)
        ]
        scores = np.array(
            [
                compute_bdeu_score(values, child, parents) + log_prior[len(parents)]
                for parents in parent_sets
            ]
        )
        families.append(list(zip(parent_sets, np.exp(scores - scores.max()), strict=True)))

    boundary_weights = np.zeros(n_variables)
    edge_weights = np.zeros((n_nodes, n_variables))
    total_weight = 0
    for network in itertools.product(*families):
        parent_sets, family_weights = zip(*network, strict=True)
        if not _is_acyclic(parent_sets, n_variables):
            continue
        weight = math.prod(family_weights)
        boundary = set()
        for child, parents in enumerate(parent_sets):
            edge_weights[child, list(parents)] += weight
            for target in set(targets) & {child, *parents}:
                boundary |= {child, *parents} - {target}
        boundary_weights[list(boundary)] += weight
        total_weight += weight
    return boundary_weights / total_weight, edge_weights / total_weight


def _is_acyclic(parent_sets, n_variables):
    ordered = set(range(len(parent_sets), n_variables))
    for _ in parent_sets:
        ordered |= {node for node, parents in enumerate(parent_sets) if ordered.issuperset(parents)}
    return len(ordered) == n_variables
