"""`demo study`: a complete study of simulated cohorts, made of public commands only."""

from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

from multimorb.cli.runner import (
    DaskRunOptions,
    PersonLevelDaskRunOptions,
    PersonLevelRunOptions,
    RunOptions,
)

if TYPE_CHECKING:
    from multimorb.base.result import Provenance

#: Number of people at each site. The first two define the clusters, and the third is held out.
_SITE_SIZES = {"north": 30_000, "south": 15_000, "west": 10_000}
_PANEL_SIZE = 2_000
_RELEVANCE_COMMAND = "trajectories relevance data/{site}.tsv --budget 2 --tolerance 0.2"
_PHENOTYPE_OPTIONS = "--pheno {site}-clusters --covar data/{site}.tsv --covariates Age Sex"
_CLUSTER_GWAS = "north-gwas/logodds_2.tsv.gz north-gwas/logodds_3.tsv.gz"
_MR_OPTIONS = (
    f"--exposure data/adiposity.tsv.gz --outcome {_CLUSTER_GWAS} --ld data/panel --r2 0.01"
)


def _expand_sites(template: str, *sites: str) -> list[str]:
    """Return one command for each of `sites`, which default to the two discovery sites."""
    return [template.format(site=site) for site in sites or ("north", "south")]


#: The commands of each section. The last argument of a command is its output directory.
STUDY_SECTIONS = {
    "Clusters of people, across sites": [
        *_expand_sites(f"{_RELEVANCE_COMMAND} --target F32 F33 --out {{site}}-all"),
        "trajectories pool north-all south-all --out shared",
        *_expand_sites(f"{_RELEVANCE_COMMAND} --shared shared --out {{site}}-shared"),
        "trajectories pool north-shared south-shared --out weights",
        *_expand_sites(
            "trajectories summarise data/{site}.tsv --weights weights --out {site}-summary"
        ),
        "trajectories fit north-summary south-summary --weights weights --k 3 --out model",
        *_expand_sites(
            "trajectories assign data/{site}.tsv --model model --out {site}-clusters", *_SITE_SIZES
        ),
    ],
    "Disease profiles": ["trajectories profile data/north.tsv --model model --out profile"],
    "Genetics of the clusters": [
        *_expand_sites(f"genetics gwas data/{{site}} {_PHENOTYPE_OPTIONS} --out {{site}}-gwas"),
        *(
            f"genetics loci north-gwas/logodds_{cluster}.tsv.gz --ld data/panel "
            f"--replication south-gwas/logodds_{cluster}.tsv.gz --out loci-{cluster}"
            for cluster in (2, 3)
        ),
        f"genetics rg {_CLUSTER_GWAS} --ld data/panel --out rg",
    ],
    "Genes and pathways": [
        f"biology genes {_CLUSTER_GWAS} --ld data/panel --genes data/genes.loc --out genes",
        "biology enrich genes --sets data/pathways.gmt --out pathways",
    ],
    "Polygenic scores, in a held-out cohort": [
        f"genetics prs {_CLUSTER_GWAS} --ld data/panel --out prs",
        *_expand_sites(
            f"genetics score data/{{site}} --weights prs {_PHENOTYPE_OPTIONS} --out scores", "west"
        ),
    ],
    "Causal effects of adiposity on the clusters": [
        f"mr ahc {_MR_OPTIONS} --correlation north-gwas --out ahc",
        f"mr pwc {_MR_OPTIONS} --traits data/phenome --out pwc",
    ],
}
#: The figure that the index page shows, by output directory.
_INDEX_FIGURES = {
    "north-clusters": "burden",
    "profile": "hazards",
    "north-gwas": "manhattan",
    "pathways": "over_representation",
    "scores": "associations",
    "ahc": "ratios",
    "pwc": "forest",
}
_SUMMARY = (
    "Three simulated cohorts have health records and genotypes. North and south define clusters "
    "of people without sharing any records, and west is held out.",
    "Two latent liabilities raise the risk of every disease: one before the age of 40, and one "
    "after it. Each has ten loci of large effect, whose genes form a pathway. Sixty further "
    "variants act on adiposity, through three mechanisms: appetite raises the early liability, "
    "storage raises the late one, and the third is harmless. The file data/truth.tsv has every "
    "true effect.",
)


def run_study_demo(run: PersonLevelDaskRunOptions) -> None:
    """Simulate the data, run each command in the output directory, and write an index page."""
    with run.start_run():
        from multimorb.base.result import Provenance
        from multimorb.cli import app
        from multimorb.cli.demo.writers import write_consortium
        from multimorb.io.output_directory import open_output_directory
        from multimorb.simulate import consortium

    options = {"sites": _SITE_SIZES, "min_count": run.min_count}
    provenance = Provenance("demo study", options, run.seed, (), ())
    with (
        open_output_directory(run.out.expanduser(), provenance, force=run.force) as directory,
        chdir(directory),
    ):
        write_consortium(consortium(run.seed), _SITE_SIZES, _PANEL_SIZE, Path("data"))
        run.print_message(f"Simulated three cohorts. These commands can be repeated in {run.out}.")
        for title, commands in STUDY_SECTIONS.items():
            run.print_message(f"\n# {title}")
            for command in commands:
                run.print_message(f"\n$ multimorb {command}")
                _, bound, _ = app.parse_args(command)
                arguments = [*command.split(), *_iter_inherited_flags(run, bound.kwargs["run"])]
                app(arguments, exit_on_error=False, print_error=False)
        if not run.no_report:
            _write_index_page(directory, provenance)
    run.print_message(f"\nThe whole study: {run.result_path}")


def _iter_inherited_flags(run: PersonLevelDaskRunOptions, step_run: RunOptions) -> Iterator[str]:
    """Yield the flags of the demo's `run` that a command with the options `step_run` accepts."""
    yield f"--seed={run.seed}"
    if run.threads is not None:
        yield f"--threads={run.threads}"
    if run.scheduler is not None and isinstance(step_run, DaskRunOptions):
        yield f"--scheduler={run.scheduler}"
    if isinstance(step_run, PersonLevelRunOptions):
        yield f"--min-count={run.min_count}"
    if run.quiet:
        yield "--quiet"
    if run.no_report:
        yield "--no-report"


def _write_index_page(directory: Path, provenance: "Provenance") -> None:
    from multimorb.io.output_directory import read_run_record
    from multimorb.report.index import write_index
    from multimorb.report.page import StudyStep

    def build_step(command: str) -> StudyStep:
        name = command.split()[-1]
        record = read_run_record(directory / name)
        figure = _INDEX_FIGURES.get(name)
        return StudyStep(
            command=f"multimorb {command}",
            directory=name,
            summary_line=record["headline"],
            n_warnings=len(record["warnings"]),
            figure_path=f"{name}/figures/{figure}.png" if figure else None,
        )

    sections = {
        title: list(map(build_step, commands)) for title, commands in STUDY_SECTIONS.items()
    }
    write_index(directory, provenance, "A complete study of simulated cohorts", _SUMMARY, sections)
