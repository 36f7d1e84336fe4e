"""The BDeu scores and each type of MCMC proposal, against exact enumeration."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multimorb.base.parallel import SerialExecutor
from multimorb.trajectories.mcmc.adaptation import adapt_proposals
from multimorb.trajectories.mcmc.bdeu import EMPTY, ScoreCache, score_slots
from multimorb.trajectories.mcmc.chain import Chain
from multimorb.trajectories.mcmc.edge_proposals import ChainState
from multimorb.trajectories.mcmc.indicator_matrix import IndicatorMatrix
from multimorb.trajectories.mcmc.order_proposals import (
    ModeJumps,
    OrderState,
    compute_log_totals,
    propose_mode_jumps,
    propose_relocations,
)
from multimorb.trajectories.mcmc.parent_sets import ParentSets, index_parent_sets
from multimorb.trajectories.mcmc.posterior import NetworkPosterior, sample_posterior
from tests.support.bayesian_networks import (
    NETWORK_CASES,
    build_indicator_matrix,
    compute_bdeu_score,
    compute_exact_posterior,
    read_network_case,
)

# Compiling the sampler alone takes half a minute.
pytestmark = pytest.mark.slow

CACHE_BYTES = 2**20
TARGETS = np.array([0])


class StoredNetwork(NamedTuple):
    """A network's data, bnlearn's score of every parent set, and its exact posterior."""

    data: IndicatorMatrix
    parent_sets: ParentSets
    edge_probs: np.ndarray
    boundary_probs: np.ndarray


def load_network(case):
    table, expected = read_network_case(case)
    names = expected["free"] + expected["parent_only"]
    log_prior = np.zeros(expected["max_parents"] + 1)
    data = build_indicator_matrix(table.select(names).to_numpy(), len(expected["free"]), log_prior)
    rows = [
        (names.index(child), [names.index(name) for name in parents.split(",") if name], score)
        for child, families in expected["local_scores"].items()
        for parents, score in families.items()
    ]
    nodes, parents, scores = zip(*rows, strict=True)
    parent_sets = ParentSets.from_arrays(
        data, np.array(nodes), pad_parent_sets(parents, data.max_parents), np.array(scores)
    )
    edge_probs = [
        [expected["edge"][parent].get(child, 0) for parent in names] for child in expected["free"]
    ]
    boundary_probs = [expected["markov_boundary"][names[0]].get(name, 0) for name in names]
    return StoredNetwork(data, parent_sets, np.array(edge_probs), np.array(boundary_probs))


def pad_parent_sets(parent_sets, max_parents):
    rows = [[*parents, *[EMPTY] * (max_parents - len(parents))] for parents in parent_sets]
    return np.array(rows, np.int16)


def compute_slot_scores(data, nodes, parents, slot, cache_bytes=CACHE_BYTES):
    scores = np.empty((len(nodes), data.n_variables + 1))
    cache = ScoreCache.from_data(data, cache_bytes)
    score_slots(data, cache, nodes, parents, np.full(len(nodes), slot), scores)
    return scores


def run_chain(chain, cost):
    for fraction in 0.05, 0.05, 0.05, 0.25, 0.3, 0.3:
        chain.sample_stage(cost * fraction)
    return NetworkPosterior.from_chains([chain.get_status()])


@pytest.mark.parametrize("case", NETWORK_CASES)
def test_local_scores_match_bnlearn(case):
    network = load_network(case)
    sets = network.parent_sets
    for slot in range(network.data.max_parents):
        scores = compute_slot_scores(network.data, sets.nodes, sets.parents, slot)
        actual = scores[np.arange(len(scores)), sets.parents[:, slot]]
        np.testing.assert_allclose(actual, sets.scores, rtol=0, atol=1e-6)


@given(
    seed=st.integers(0, 10**6), n_rows=st.sampled_from([12, 300, 4000]), n_parents=st.integers(0, 9)
)
def test_slot_scores_match_direct_counts(seed, n_rows, n_parents):
    rng = np.random.default_rng(seed)
    risks = 10 ** rng.uniform(-2.5, 0, 70) * rng.gamma(1, 1, (n_rows, 1))
    values = np.c_[rng.random(risks.shape) < risks, rng.integers([2, 3, 6], size=(n_rows, 3))]
    # The first six rows contain every level of every variable.
    values[:6] = np.c_[np.arange(6)[:, None] % np.full(71, 2), np.arange(6) % 3, np.arange(6)]
    values = values.astype(np.uint8)
    log_prior = -np.arange(11.0)
    ess = 10 ** rng.uniform(-1, 1)
    parents = list(rng.choice([*range(1, 12), 69, 70, 71, 72], n_parents, replace=False))
    data = build_indicator_matrix(values, 70, log_prior, ess)

    (actual,) = compute_slot_scores(
        data, TARGETS, pad_parent_sets([parents], 10), slot=9, cache_bytes=1000
    )

    for variable in {*rng.integers(1, 70, 3), 71, 72} - set(parents):
        expected = compute_bdeu_score(values, 0, [*parents, variable], ess) - n_parents - 1
        assert actual[variable] == pytest.approx(expected, abs=1e-7)
    expected = compute_bdeu_score(values, 0, parents, ess) - n_parents
    assert actual[-1] == pytest.approx(expected, abs=1e-7)
    assert np.isneginf(actual[[0, *parents]]).all()


def test_scores_are_exact_for_counts_beyond_the_lookup_table():
    rng = np.random.default_rng(1)
    values = np.c_[rng.random((400_000, 4)) < [0.3, 0.5, 0.02, 1e-4], rng.integers(3, size=400_000)]
    data = build_indicator_matrix(values, 4, np.zeros(4))
    (actual,) = compute_slot_scores(data, TARGETS, pad_parent_sets([[1]], 3), slot=2)
    expected = [compute_bdeu_score(values, 0, [1, variable]) for variable in (2, 3, 4)]
    np.testing.assert_allclose(actual[2:5], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("case", NETWORK_CASES)
@pytest.mark.parametrize("cached_sets", ["none", "half"])
def test_posterior_does_not_depend_on_cached_parent_sets(case, cached_sets):
    network = load_network(case)
    chain = Chain(network.data, TARGETS, np.random.SeedSequence(1), CACHE_BYTES)
    if cached_sets == "half":
        sets = network.parent_sets
        sets = sets.take_rows((sets.keys % 2 == 0) | (sets.parents[:, 0] == EMPTY))
        chain.search.sets, chain.search.index = index_parent_sets(sets, network.data.n_nodes)
    posterior = run_chain(chain, cost=1.5)
    np.testing.assert_allclose(posterior.boundary_probs[0], network.boundary_probs, atol=0.01)
    np.testing.assert_allclose(posterior.edge_probs[0], network.edge_probs, atol=0.01)


@pytest.mark.parametrize("case", NETWORK_CASES)
def test_order_proposals_have_no_order_bias(case):
    network = load_network(case)
    n_nodes = network.data.n_nodes
    rng = np.random.default_rng(1)
    sets, index = index_parent_sets(network.parent_sets, n_nodes)
    # Any two masks for any block define a valid jump, so six blocks of three nodes are random.
    nodes = np.concatenate([rng.permutation(n_nodes)[:3] for _ in range(6)])
    forbidden = rng.integers(2**n_nodes, size=(18, 2), dtype=np.uint64)
    forbidden &= rng.integers(2**n_nodes, size=(18, 2), dtype=np.uint64)
    log_totals = np.empty((2, 18))
    for mode in range(2):
        compute_log_totals(index, nodes, forbidden[:, mode].copy(), log_totals[mode])
    jumps = ModeJumps(np.arange(0, 19, 3), nodes, forbidden, log_totals.T.copy())
    is_empty = sets.parents[:, 0] == EMPTY
    rows = np.array([np.flatnonzero(is_empty & (sets.nodes == node))[0] for node in range(n_nodes)])
    parents = sets.parents[rows]
    order = OrderState.from_size(n_nodes, network.data.max_parents)

    draws = []
    for _ in range(40_000):
        propose_relocations(index, parents, rows, order, rng)
        propose_mode_jumps(index, jumps, parents, rows, order, rng)
        draws.append(parents.copy())

    has_edge = (np.array(draws)[..., None] == np.arange(network.data.n_variables)).any(axis=2)
    np.testing.assert_allclose(has_edge.mean(axis=0), network.edge_probs, atol=0.02)


@pytest.mark.parametrize(("log_prior", "targets"), [([0, 0, 0], [0]), ([0, -1.5, -2.5], [0, 1])])
def test_diffuse_posterior_with_identical_variables_matches_enumeration(log_prior, targets):
    values = (np.random.default_rng(3).random((40, 6)) < [0.3, 0.15, 0.08, 0, 0.1, 0]).astype(int)
    values[:, 3] = values[:, 2]
    values[:, 5] = values[:, 4]
    expected_boundary, expected_edges = compute_exact_posterior(values, 4, log_prior, targets)
    posterior = sample_posterior(
        build_indicator_matrix(values, 4, log_prior),
        targets=np.array(targets),
        seeds=np.random.SeedSequence(1).spawn(2),
        tolerance=0.01,
        budget=2,
        executor=SerialExecutor(),
        description="",
    )
    np.testing.assert_allclose(posterior.boundary_probs.mean(axis=0), expected_boundary, atol=0.01)
    np.testing.assert_allclose(posterior.edge_probs.mean(axis=0), expected_edges, atol=0.01)


def test_monte_carlo_errors_and_geweke_scores_are_calibrated():
    network = load_network("n2000")
    t_scores = []
    geweke_scores = []
    for seed in range(40):
        seeds = np.random.SeedSequence(seed).spawn(2)
        chains = [Chain(network.data, TARGETS, chain_seed, CACHE_BYTES) for chain_seed in seeds]
        for chain in chains:
            run_chain(chain, cost=0.05)
        posterior = NetworkPosterior.from_chains([chain.get_status() for chain in chains])
        errors = posterior.boundary_probs.mean(axis=0) - network.boundary_probs
        t_scores += list(errors[1:] / posterior.se[1:].clip(1e-4))
        geweke_scores += list(posterior.geweke_z[:, 1:].ravel())
    # The critical values are the 97.5% quantiles of t on 15 and 8 degrees of freedom.
    assert 0.88 < np.mean(np.abs(t_scores) < 2.13) < 0.99
    assert 0.88 < np.mean(np.abs(geweke_scores) < 2.306) < 0.99


def test_adaptation_is_finite_when_only_unvisited_nodes_vary():
    data = load_network("n200").data
    state = ChainState.from_data(data, TARGETS)
    edge_counts = np.zeros((3, *state.edge_counts.shape))
    edge_counts[..., -1] = 10 * data.max_parents
    # Another node's move made the target a parent of node 1, which has had no update itself.
    edge_counts[0, 1, 0] += 5
    edge_counts[0, 1, -1] -= 5
    state.score_moments[[0, 2], 0] = 7
    adapt_proposals(state, edge_counts)
    assert (state.node_probs > 0).all()
    np.testing.assert_allclose(state.node_probs.sum(axis=1), 1)
