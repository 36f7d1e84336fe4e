"""`demo study` recovers the simulated loci, pathways and causal effects."""

import json
import re
import socket
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.cli import main
from multimorb.cli.demo.study import STUDY_SECTIONS
from multimorb.simulate._consortium import LIABILITIES, MECHANISMS
from multimorb.simulate._gwas import VARIANTS_PER_BLOCK
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv

pytestmark = pytest.mark.slow

COMMANDS = [command for commands in STUDY_SECTIONS.values() for command in commands]
#: Clusters are numbered by disease burden, which is highest for early disease.
CLUSTER_BY_LIABILITY = {"late": 2, "early": 3}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study") / "out"
    assert main(["demo", "study", "--out", str(output_directory), "--quiet"]) == 0
    return output_directory


@pytest.fixture(scope="module")
def population():
    return mm.simulate.consortium()


@pytest.fixture(scope="module")
def variant_roles(population):
    roles = np.repeat(population.truth["role"], VARIANTS_PER_BLOCK)
    return population.variants.select(snp="rsid", role=roles)


@pytest.fixture(scope="module")
def liability_effects(study, population):
    """The effect of each liability on each cluster's log odds, in 200,000 independent people."""
    cohort, liabilities = population.people(9, 200_000)
    model = mm.read_model(study / "model/model.json")
    result = call_without_warnings(mm.trajectories.assign, cohort, model=model)
    membership = pl.DataFrame({"id": cohort.ids}).join(
        result.tables()["membership"], "id", maintain_order="left"
    )
    effects = {}
    for name in ("logodds_2", "logodds_3"):
        centred = (membership[name] - membership[name].mean()).to_numpy()
        effects[name], *_ = np.linalg.lstsq(liabilities.T, centred)
    return effects


@pytest.mark.parametrize("liability", LIABILITIES)
def test_loci_include_all_large_effects_and_no_null_block(study, variant_roles, liability):
    loci = read_tsv(study / f"loci-{CLUSTER_BY_LIABILITY[liability]}/loci.tsv")
    loci = loci.join(variant_roles, left_on="top_snp", right_on="snp")
    assert (loci["role"] == liability).sum() == 10
    assert "null" not in loci["role"]
    assert loci.filter(role=liability)["replicated"].all()


@pytest.mark.parametrize("liability", LIABILITIES)
@pytest.mark.parametrize("method", ["over_representation", "gsea"])
def test_only_the_causal_pathway_is_significant(study, liability, method):
    significant = read_tsv(study / f"pathways/{method}.tsv").filter(
        pl.col("adjusted_p") < 0.05, cluster=f"logodds_{CLUSTER_BY_LIABILITY[liability]}"
    )
    assert significant["set"].to_list() == [f"Planted: {liability}"]


def test_each_score_predicts_its_cluster_in_the_held_out_cohort(study):
    associations = read_tsv(study / "scores/associations.tsv")
    matching = associations.filter(pl.col("score") == pl.col("trait"))
    assert len(matching) == 2
    assert (matching["beta"] > 0).all()
    assert (matching["p"] < 1e-20).all()


@pytest.mark.parametrize("method", ["ahc", "pwc"])
def test_variant_clusters_match_the_simulated_mechanisms(
    study, variant_roles, liability_effects, method
):
    assignments = read_tsv(study / f"{method}/assignments.tsv").join(variant_roles, "snp")
    roles = dict(assignments.group_by("cluster").agg(pl.col("role").mode().first()).rows())
    assert sorted(roles.values()) == sorted(MECHANISMS)
    assert (assignments["role"] == assignments["cluster"].replace_strict(roles)).mean() > 0.9

    membership = read_tsv(study / "north-clusters/membership.tsv")
    for row in read_tsv(study / f"{method}/clusters.tsv").iter_rows(named=True):
        expected = np.dot(MECHANISMS[roles[row["cluster"]]], liability_effects[row["outcome"]])
        if method == "pwc":  # PWC-MR reports standardised effects.
            expected /= membership[row["outcome"]].std()
        assert abs(row["beta"] - expected) < 3 * row["se"], (row, expected)


def test_site_files_contain_no_id_path_or_host_name(study):
    site_files = [*study.glob("*/relevance.json"), *study.glob("*/summary.json")]
    assert len(site_files) == 6
    identifiers = ("S1-", "S2-", "/", ".tsv", "north", socket.gethostname())
    for path in site_files:
        text = path.read_text()
        document = json.loads(text)
        assert document["format_version"] == 1
        assert not any(identifier in text for identifier in identifiers)
        assert all(group["n"] >= 10 for group in document.get("groups", ()))


def test_site_cannot_override_the_shared_settings(cli, study):
    options = ["--shared", study / "shared", "--bounds", "30,60", "--out", "other"]
    exit_code, _, stderr = cli("trajectories", "relevance", study / "data/west.tsv", *options)
    assert exit_code == 2
    assert "sets a different --bounds" in stderr


def test_index_links_every_report(study):
    links = re.findall(r'href="(.*?)"', (study / "report.html").read_text("utf-8"))
    assert len(links) == len(COMMANDS)
    assert {study / link for link in links} == set(study.glob("*/report.html"))


def test_tutorial_lists_the_commands_of_the_demo():
    text = (Path(__file__).parents[2] / "docs/tutorials/study.md").read_text("utf-8")
    commands = re.findall(r"^multimorb (.*)", re.sub(r"\\\n +", "", text), re.MULTILINE)
    assert commands == ["demo study", *COMMANDS]


def test_index_and_person_level_steps_state_min_count(study):
    assert "no group of 1 to 9 people" in (study / "report.html").read_text("utf-8")
    for step, expected in ((".", 10), ("north-gwas", 10), ("model", 10), ("ahc", None)):
        record = json.loads((study / step / "run.json").read_text("utf-8"))
        assert record["options"].get("min_count") == expected
