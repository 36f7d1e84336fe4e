"""Checkpoints and passes of `genetics.gwas`."""

import pickle
from concurrent.futures import Executor

import pytest

import multimorb as mm
from multimorb.genetics._gwas import scan
from tests.support.genotypes import make_phenotypes, run_gwas, write_bed_fileset
from tests.support.gwas_cohort import CALLS, COVAR, DISEASE, PHENO, TRAIT


class InterruptingExecutor(Executor):
    """Pickles each function, as a cluster does, and raises KeyboardInterrupt after `max_tasks`."""

    def __init__(self, max_tasks):
        self.n_remaining_tasks = max_tasks

    def map(self, function, tasks):
        for task in tasks:
            if not self.n_remaining_tasks:
                raise KeyboardInterrupt
            self.n_remaining_tasks -= 1
            yield pickle.loads(pickle.dumps(function))(task)


@pytest.fixture(scope="module")
def genotypes(tmp_path_factory):
    """Return three filesets, which give one task each."""
    directory = tmp_path_factory.mktemp("cohort")
    for chrom in "123":
        write_bed_fileset(directory / f"chr{chrom}", CALLS, chrom)
    return mm.read_genotypes(directory)


@pytest.fixture(scope="module")
def expected(genotypes):
    return run_gwas(genotypes, PHENO, COVAR, threads=1)


def test_interrupted_run_resumes_without_rewriting_checkpoints(genotypes, expected, tmp_path):
    directory = tmp_path / "checkpoints"
    with pytest.raises(KeyboardInterrupt):
        run_gwas(genotypes, PHENO, COVAR, resume=directory, executor=InterruptingExecutor(2))
    modification_times = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    assert len(modification_times) == 2

    assert run_gwas(genotypes, PHENO, COVAR, resume=directory, threads=3).equals(expected)
    assert len(list(directory.iterdir())) == 3
    assert all(path.stat().st_mtime_ns == time for path, time in modification_times.items())


def test_changed_trait_does_not_reuse_checkpoints(genotypes, expected, tmp_path):
    directory = tmp_path / "checkpoints"
    run_gwas(genotypes, PHENO, COVAR, resume=directory)
    actual = run_gwas(genotypes, make_phenotypes(y=-TRAIT, d=DISEASE), COVAR, resume=directory)
    assert actual["beta"].equals(-expected["beta"])


def test_one_pass_per_trait_gives_identical_results(genotypes, expected, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_MODEL_ELEMENTS", 1)
    assert run_gwas(genotypes, PHENO, COVAR).equals(expected)
