"""A small example of each command that can run on a Dask cluster, with its inputs."""

from contextlib import chdir
from pathlib import Path

import multimorb as mm
from multimorb.cli import main
from multimorb.cli.demo.writers import write_annotation, write_biobank, write_gwas_study
from multimorb.io.table.writer import write_tsv

JOB_COMMANDS = {
    "phewas": "mr phewas traits --exposure exposure.tsv.gz --ld panel",
    "confounders": "mr confounders traits --exposure exposure.tsv.gz --outcome outcome.regenie.gz "
    "--ld panel --draws 100",
    "pwc": "mr pwc --traits traits --exposure exposure.tsv.gz --outcome outcome.regenie.gz "
    "--ld panel --max-k 4 --stability 10",
    "simulate": "mr simulate --replicates 12 --outcomes 2 --k 4 --methods ahc",
    "networks": "trajectories run records.tsv --target F32 --bounds 40,70 --budget 0.2 --k 3",
    "latent": "trajectories run records.tsv --method latent --target F32 --k 2 --stability 0 "
    "--bounds 40,70 --budget 0.1",
    "profile": "trajectories profile records.tsv --model model",
    "risks": "trajectories risk-factors records.tsv --model model --factors factors.tsv",
    "gwas": "genetics gwas cohort --pheno pheno.tsv --covar covar.tsv",
    "ldscores": "genetics ldscores cohort",
    "rg": "genetics rg gwas/mood.tsv.gz gwas/metabolism.tsv.gz gwas/disease.tsv.gz --ld cohort",
    "prs": "genetics prs gwas/mood.tsv.gz --ld cohort --iterations 60 --burn-in 20",
    "score": "genetics score cohort --weights prs",
    "genes": "biology genes gwas/mood.tsv.gz --ld cohort --genes genes.loc",
}


def write_job_inputs(directory):
    """Write in `directory` every file that `JOB_COMMANDS` reads."""
    study = mm.simulate.confounded(2)
    (directory / "traits").mkdir()
    for path in write_gwas_study(study, directory, 2)[2:7]:
        path.rename(directory / "traits" / path.name)
    cohort = mm.simulate.cohort(2, n_people=3_000, n_diseases=10).cohort
    mm.write_cohort(cohort, directory / "records.tsv")
    write_tsv(mm.simulate.factors(cohort).table(), directory / "factors.tsv")
    biobank = mm.simulate.biobank(2, n_people=600, n_variants=4_000)
    write_biobank(biobank, directory)
    write_annotation(mm.simulate.annotation(2, biobank.variants, {"causal": [0, 1]}), directory)
    with chdir(directory):
        for job, out in ("networks", "model"), ("gwas", "gwas"), ("prs", "prs"):
            assert main([*JOB_COMMANDS[job].split(), "--out", out, "--no-report", "--quiet"]) == 0


def read_output_bytes(directory):
    """Return the contents of each file under `directory` except `run.json`, by relative path."""
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.name != "run.json"
    }
