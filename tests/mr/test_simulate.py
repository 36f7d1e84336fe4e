"""The simulation study of the variant clustering methods, and its metrics."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import multimorb as mm
from multimorb.simulate import clustered_variants, measures


def test_metrics_of_a_single_cluster_match_the_paper():
    truth = clustered_variants(1, centres=[(0, 0)], sizes=[90])
    labels = np.ones_like(truth.labels)
    effects = np.array([[0.01, -0.03]])
    standard_errors = np.full((1, 2), 0.01)
    is_null = np.array([[True, False]])
    actual = measures(truth, labels, effects, standard_errors, is_null)
    assert actual["rand_kept"] == pytest.approx(0.818, abs=5e-4)
    expected = {"rand_true": 1, "mae": 0.02, "mse": 5e-4, "covered": 1, "null_freq": 0, "n_junk": 0}
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_replicate_depends_only_on_its_seed_and_design():
    single_design = mm.mr.simulate(
        replicates=2, methods="navmix", outcomes=3, k=1, correlation=0.7, threads=1
    )
    all_designs = mm.mr.simulate(replicates=3, methods=["ahc", "navmix"], threads=2)
    assert len(all_designs.tables()["summary"]) == 24
    actual = all_designs.replicates.filter(method="navmix", n_outcomes=3, k=1, rho=0.7).head(2)
    assert_frame_equal(actual, single_design.replicates)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("methods", "kmeans"), ("methods", []), ("outcomes", 4), ("k", 2), ("correlation", 1)],
)
def test_invalid_options_are_rejected(parameter, value):
    with pytest.raises(mm.InputError, match=f"`{parameter}` must be"):
        mm.mr.simulate(**{parameter: value})


@pytest.mark.slow
@pytest.mark.parametrize("k", [4, 1])
def test_means_match_an_independent_implementation(reference, k):
    path = reference / "variant-clustering" / "simulation_summary.tsv"
    stored = pl.read_csv(path, separator="\t", null_values="NA").rename(
        {"ari_all": "adjusted_rand"}
    )
    expected = stored.filter(n_outcomes=2, k=k, rho=0, method="first_order_once").row(0, named=True)
    result = mm.mr.simulate(replicates=500, methods="ahc_paper", outcomes=2, k=k, correlation=0)
    actual = result.tables()["summary"].row(0, named=True)
    for metric in (
        *("n_clusters", "rand_kept", "rand_true", "adjusted_rand"),
        *("n_junk", "correct_junk", "mae", "coverage"),
    ):
        # The stored means have their own Monte Carlo error.
        difference_se = actual[f"{metric}_se"] * 1.5**0.5
        assert actual[metric] == pytest.approx(expected[metric], abs=3.5 * difference_se)
