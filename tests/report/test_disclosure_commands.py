"""No page, figure or run.json of a command on person-level data describes a small group."""

import inspect
import json
import re
from contextlib import chdir
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import polars as pl
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.lines import Line2D
from matplotlib.patches import StepPatch

import multimorb as mm
from multimorb.base.disclosure import DEFAULT_MIN_COUNT
from multimorb.cli import main
from multimorb.io.output_manifest import list_files
from multimorb.report import figure_writer
from multimorb.report.disclosure import PERSON_LEVEL_RESULTS
from tests.support.commands import get_arguments, iter_commands
from tests.support.identifiable import (
    IDENTIFYING_NUMBERS,
    IDENTIFYING_TEXT,
    N_GENOTYPED,
    N_PEOPLE,
    extract_figure_numbers,
    extract_figure_text,
    read_page_text,
    read_record_text,
    write_cohort_inputs,
    write_genotype_inputs,
)
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv

pytestmark = pytest.mark.slow

_NETWORKS = "--bounds 20,60 --budget 0.05 --tolerance 0.3"
_TARGETS = "--target F32 F33 --min-prevalence 0"
_TRAITS = "--pheno pheno.tsv --covar covar.tsv --remove remove.txt"
#: Each command, by its output directory, in an order in which they can run.
COMMANDS = {
    "convert": "cohort convert cohort0.tsv",
    "check": "cohort check cohort0.tsv",
    "run": f"trajectories run cohort0.tsv {_TARGETS} {_NETWORKS} --k 3 --starts 5",
    "relevance": f"trajectories relevance cohort1.tsv {_TARGETS} {_NETWORKS}",
    "pool": "trajectories pool run relevance --min-relevance 0",
    "refit": "trajectories relevance cohort0.tsv --shared pool --budget 0.05 --tolerance 0.3",
    "weights": "trajectories pool refit",
    "summarise": "trajectories summarise cohort0.tsv --weights weights",
    "fit": "trajectories fit summarise --weights weights --k 3 --starts 5",
    "assign": "trajectories assign cohort0.tsv --model fit",
    "profile": "trajectories profile cohort0.tsv --model run",
    "risks": "trajectories risk-factors cohort0.tsv --model run --factors factors0.tsv "
    "--imputations 2",
    "subsets": "trajectories subsets cohort0.tsv --model run --repeats 5 --subset G10 F41",
    "predict": "trajectories predict cohort0.tsv --model run --horizon 10",
    "classes": f"trajectories run cohort0.tsv --method latent {_TARGETS} {_NETWORKS} --k 2 "
    "--stability 2",
    "site_classes": "trajectories summarise cohort0.tsv --method latent --target F32 --k 2",
    "shared_classes": "trajectories fit site_classes --k 2",
    "qc": "genetics qc g --remove remove.txt --maf 0",
    "pca": "genetics pca g --remove remove.txt --components 2",
    "gwas": f"genetics gwas g {_TRAITS}",
    "export": f"genetics export g {_TRAITS}",
    "score": f"genetics score g --weights weights.tsv {_TRAITS}",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("disclosure")


@pytest.fixture(scope="module")
def figures(directory):
    """Run every command in `directory`, and return the figures that each one wrote."""
    for site in 0, 1:
        write_cohort_inputs(directory, site)
    write_genotype_inputs(directory)
    recorded = {}
    write_figures = figure_writer.write_figures

    def record_figures(figures_by_name, *arguments):
        recorded[name] = figures_by_name
        write_figures(figures_by_name, *arguments)

    with chdir(directory), pytest.MonkeyPatch.context() as patch:
        patch.setattr(figure_writer, "write_figures", record_figures)
        for name, command in COMMANDS.items():
            assert main([*command.split(), "--out", name, "--quiet"]) == 0, command
    return recorded


@pytest.fixture(scope="module")
def pages(directory, figures):
    return {name: read_page_text(directory / name) for name in figures}


@pytest.mark.parametrize("name", COMMANDS)
def test_exportable_output_has_no_identifying_detail(directory, figures, pages, name):
    assert not IDENTIFYING_TEXT.findall(pages[name])
    assert not IDENTIFYING_TEXT.findall(read_record_text(directory / name))
    for figure in figures[name].values():
        assert not IDENTIFYING_TEXT.findall(extract_figure_text(figure))
        numbers = extract_figure_numbers(figure)
        assert not np.isclose(numbers[:, None], IDENTIFYING_NUMBERS, rtol=1e-7, atol=0).any()


@pytest.mark.parametrize("name", COMMANDS)
def test_page_states_rule_and_names_restricted_files(directory, pages, name):
    record = json.loads((directory / name / "run.json").read_text("utf-8"))
    assert (record["format_version"], record["options"]["min_count"]) == (1, 10)
    assert "describe no group of 1 to 9 people (min_count=10)" in pages[name]
    restricted = re.search(r"Not safe to export.*?: (.*?)\.(?: The rule|\n)", pages[name])[1]
    patterns = re.split(", | and ", restricted)
    restricted_files = {
        path.name for pattern in patterns for path in (directory / name).glob(pattern)
    }
    exportable = r"figures/|run\.json|report\.html|summary\.json|\."
    if name == "shared_classes":  # Its model derives only from exportable summaries.
        exportable += r"|model\.json"
    assert restricted_files == {
        file for file in list_files(directory / name) if not re.match(exportable, file)
    }


def test_disabled_rule_exposes_identifying_details(directory, figures, cli):
    assert cli("cohort", "check", directory / "cohort0.tsv", "--min-count", 1, "--out", "o")[0] == 0
    page = read_page_text(Path("o"))
    assert {"B20", "47.3"} <= set(IDENTIFYING_TEXT.findall(page))
    assert "Disclosure control is off" in page
    result = call_without_warnings(mm.cohort.check, mm.read_cohort(directory / "cohort0.tsv"))
    numbers = extract_figure_numbers(mm.figures(result, min_count=0)["diseases"])
    assert IDENTIFYING_NUMBERS[0] in numbers


def test_tables_keep_full_detail(directory, figures):
    diseases = read_tsv(directory / "check/diseases.tsv").filter(disease="B20")
    assert diseases["n_cases", "median_onset"].row(0) == (1, IDENTIFYING_NUMBERS[0])
    assert "before birth (2)" in (directory / "check/warnings.tsv").read_text("utf-8")
    assert "G10" in read_tsv(directory / "run/relevance.tsv")["variable"]
    assert "B20" in read_tsv(directory / "profile/hazards.tsv")["disease"]
    assert "zzpipe" in read_tsv(directory / "risks/effects.tsv")["level"]
    assert read_tsv(directory / "gwas/people.tsv")["n_people"].to_list() == [4, 3, 793]


@pytest.mark.parametrize("name", ["run", "assign", "profile", "risks", "subsets"])
def test_unassigned_people_do_not_follow_by_subtraction(directory, pages, name):
    text = pages[name] + read_record_text(directory / name)
    assert "Could not assign fewer than 10 of the people to a cluster" in text
    assert not re.search(r"(?<![\d.])(2,?99[1-9]|1,?49[89])\b", text)


@pytest.mark.parametrize("name", ["qc", "pca", "gwas", "export", "score"])
def test_excluded_samples_do_not_follow_by_subtraction(directory, pages, name):
    text = pages[name] + read_record_text(directory / name)
    assert "(remove.txt)|<10|" in text
    assert f"|≈{N_GENOTYPED}|" in text
    assert not re.search(r"(?<![\d.])79\d\b", text)


def test_cluster_sizes_sum_to_cohort_size(pages):
    sizes = re.findall(r"^ *[123]\|≈?([\d,]+)\|[\d.]+%", pages["assign"], re.MULTILINE)
    assert sum(int(size.replace(",", "")) for size in sizes) == N_PEOPLE


def test_histograms_of_people_have_no_small_bin_or_remainder(figures):
    panels = [*figures["qc"]["quality"].axes, *figures["score"]["scores"].axes]
    histograms = [
        patch.get_data().values.astype(int)
        for axes in panels
        if axes.get_ylabel() in ("People", "Samples")
        for patch in axes.findobj(StepPatch)
    ]
    density = figures["pca"]["components"].axes[0]
    histograms.append(density.findobj(QuadMesh)[0].get_array().compressed())
    assert not density.lines
    assert len(histograms) >= 4
    for counts in histograms:
        assert counts[counts > 0].min() >= 10
        assert not 0 < N_GENOTYPED - counts.sum() < 10


def test_follow_up_curve_has_no_small_step(figures):
    proportions = figures["check"]["ages"].axes[0].lines[0].get_ydata()
    assert len(proportions) > 20
    assert (-np.diff([*proportions, 0]) * N_PEOPLE).round().min() >= 10


def test_survival_curves_have_no_small_step(directory, figures):
    survival = read_tsv(directory / "profile/survival.tsv").filter(disease="F32+F33")
    lines = figures["profile"]["survival"].axes[0].lines
    # A step needs 10 cases, and 10 more after it. The two small clusters have fewer.
    plotted = survival.filter(pl.col("cumulative_events") >= 20)["cluster"].unique().to_list()
    assert [int(line.get_label()) for line in lines] == plotted == [1]
    for line in lines:
        curve = survival.filter(cluster=int(line.get_label()))
        points = curve.filter(pl.col("age").is_in(list(line.get_xdata()[1:-1])))
        np.testing.assert_allclose(line.get_ydata()[1:-1], points["cumulative_incidence"])
        assert (
            np.diff([0, *points["cumulative_events"], curve["cumulative_events"][-1]]).min() >= 10
        )
        assert points["at_risk"].min() >= 10


def test_gwas_report_omits_variant_with_three_carriers(directory, figures, pages):
    p_values = mm.read_sumstats(directory / "gwas/mood.tsv.gz").table()["neg_log10_p"]
    assert p_values[0] > 2 * p_values[1:].max()
    for figure in figures["gwas"].values():
        heights = [line.get_xydata()[:, 1].max(initial=0) for line in figure.findobj(Line2D)]
        assert max(heights) < 0.6 * p_values[0]
    assert "minor allele count under 20" in pages["gwas"]
    assert "omits 1 trait with fewer than 10 cases" in pages["gwas"]


def test_score_report_omits_score_of_three_carriers(pages):
    assert "omits the statistics of 1 score" in pages["score"]
    assert re.search(r"carrier\|\d+\|\|\|", pages["score"])
    assert "common|mood|≈800|" in pages["score"]


def test_risk_factor_report_states_coding(pages):
    assert (
        "categorical, each level against a reference level: smoking and centre." in pages["risks"]
    )
    assert "continuous, per standard deviation: bmi and crp." in pages["risks"]
    assert "crp|continuous|||" in pages["risks"]


def test_commands_on_person_level_data_have_min_count():
    min_counts = {}
    person_level = {"trajectories pool", "trajectories fit", "demo"}
    for name, command in iter_commands():
        arguments = {argument.name.lower(): argument for argument in get_arguments(command)}
        if "--min-count" in arguments:
            min_counts[name] = arguments["--min-count"].field_info.default
        if name.startswith("cohort") or {"cohort", "genotypes"} & set(arguments):
            person_level.add(name)
    assert min_counts == dict.fromkeys(person_level, DEFAULT_MIN_COUNT)
    tested = {" ".join(command.split()[:2]) for command in COMMANDS.values()}
    assert tested == person_level - {"demo"}


def test_results_on_person_level_data_are_registered():
    result_names = set()
    for package in mm.cohort, mm.trajectories, mm.genetics:
        for function in (getattr(package, name) for name in package.__all__):
            if inspect.isfunction(function):
                signature = inspect.signature(function)
                if package is not mm.genetics or next(iter(signature.parameters)) == "genotypes":
                    annotation = signature.return_annotation
                    result_names.update(getattr(annotation, "__name__", annotation).split(" | "))
    assert result_names == {resolve_name(reference).__name__ for reference in PERSON_LEVEL_RESULTS}
