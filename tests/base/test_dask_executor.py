"""The Dask executor, tested against a scheduler and two workers on the loopback interface."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import Future, as_completed
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import multimorb as mm
from multimorb.base import dask_connection, dask_executor, payloads
from multimorb.base.parallel import SerialExecutor
from multimorb.genetics import genotype_blocks
from tests.support.distributed_jobs import JOB_COMMANDS, read_output_bytes, write_job_inputs
from tests.support.genotypes import write_bgen_file, write_pgen_fileset
from tests.support.sumstats import call_without_warnings

pytestmark = pytest.mark.slow

#: For the jobs that are tested with a worker failure, the task at which the worker is killed.
FATAL_TASK_NUMBERS = {"networks": 3, "gwas": 2, "prs": 4}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client of a scheduler and two workers, whose working directory is not the commands'."""
    directory = tmp_path_factory.mktemp("dask")
    common_arguments = ["--scheduler-file", "address.json", "--host", "127.0.0.1"]
    common_arguments += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker_arguments = ["worker", "--nthreads", "1"]
    with ExitStack() as stack:
        for arguments in ["scheduler", "--port", "0"], worker_arguments, worker_arguments:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *common_arguments],
                cwd=directory,
                env=os.environ | {"POLARS_MAX_THREADS": "2"},  # More than the local run has.
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        yield stack.enter_context(
            Client(scheduler_file=directory / "address.json", timeout=120, set_as_default=False)
        )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_job_inputs(directory)
    return directory


@pytest.fixture
def assert_same_output(cli, client, inputs, tmp_path, monkeypatch):
    """Return a function that runs a job locally and on the cluster, and compares every file."""
    monkeypatch.chdir(inputs)
    client.wait_for_workers(2, timeout=120)

    def run_and_compare(job):
        arguments = [*JOB_COMMANDS[job].split(), "--no-report", "--out"]
        assert cli(*arguments, tmp_path / "local")[0] == 0
        n_earlier_tasks = count_tasks(client)
        address = client.scheduler.address
        code, _, errors = cli(*arguments, tmp_path / "remote", "--scheduler", address)
        assert code == 0, errors
        assert count_tasks(client) > n_earlier_tasks
        expected = read_output_bytes(tmp_path / "local")
        actual = read_output_bytes(tmp_path / "remote")
        assert actual.keys() == expected.keys()
        assert [name for name in expected if actual[name] != expected[name]] == []

    return run_and_compare


def count_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def schedule_worker_kill(client, task_number, marker_path):
    """Kill the first worker to start its `task_number`-th task, and create `marker_path`."""

    def install_plugin(dask_worker):
        class KillPlugin:
            n_started = 0

            def transition(self, key, start, finish, **_):
                if finish == "executing" and key.startswith(("_run_task", "_run_next_step")):
                    self.n_started += 1
                    if self.n_started == task_number:
                        marker_path.touch(exist_ok=False)  # Raises on the second worker.
                        os.kill(os.getpid(), signal.SIGKILL)

        dask_worker.plugins["kill"] = KillPlugin()

    client.run(install_plugin)


@pytest.mark.parametrize("job", [job for job in JOB_COMMANDS if job not in FATAL_TASK_NUMBERS])
def test_cluster_output_equals_local_output(assert_same_output, job):
    assert_same_output(job)


@pytest.mark.parametrize(("job", "task_number"), FATAL_TASK_NUMBERS.items())
def test_output_is_unchanged_when_a_worker_is_killed(
    assert_same_output, client, tmp_path, monkeypatch, job, task_number
):
    monkeypatch.setattr(genotype_blocks, "_TARGET_CALLS_PER_TASK", 2**18)
    marker_path = tmp_path / "killed"
    schedule_worker_kill(client, task_number, marker_path)
    assert_same_output(job)
    assert marker_path.exists()


def test_analysis_accepts_multimorb_and_dask_executors(client, inputs, monkeypatch):
    monkeypatch.setattr(dask_executor, "_MAX_PENDING_TASKS", 2)
    cohort = mm.read_cohort(inputs / "records.tsv")
    model = mm.read_model(inputs / "model/model.json")

    def compute_hazards(executor):
        result = call_without_warnings(
            mm.trajectories.profile, cohort, model=model, executor=executor
        )
        return result.tables()["hazards"]

    expected = compute_hazards(None)
    with mm.scheduler(client.scheduler.address) as executor:
        assert compute_hazards(executor).equals(expected)
    assert compute_hazards(client.get_executor(pure=False)).equals(expected)


def test_input_error_on_a_worker_keeps_its_message(cli, client, inputs, tmp_path):
    (tmp_path / "traits").mkdir()
    (tmp_path / "traits/cut.tsv.gz").write_bytes((inputs / "exposure.tsv.gz").read_bytes()[:-999])
    arguments = ["mr", "phewas", "traits", "--exposure", inputs / "exposure.tsv.gz", "--out", "out"]
    code, _, errors = cli(*arguments, "--scheduler", client.scheduler.address)
    assert code == 2
    assert "cut.tsv.gz: The compressed file is truncated" in errors


def test_worker_with_another_release_is_rejected(client, monkeypatch):
    monkeypatch.setattr(payloads, "__version__", "0.0.0")
    with (
        mm.scheduler(client.scheduler.address) as executor,
        pytest.raises(mm.ClusterError, match=r"the client has 0\.0\.0"),
    ):
        list(executor.map(abs, [1]))


def test_missing_scheduler_or_dask_is_reported(cli, monkeypatch):
    monkeypatch.setattr(dask_connection, "_CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        for value, expected in (address, "No Dask scheduler answers"), ("", "requires an address"):
            code, _, errors = cli("mr", "simulate", "--out", "out", "--scheduler", value)
            assert code == 2
            assert expected in errors
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "multimorb[dask]" in cli("mr", "simulate", "--out", "out", "--scheduler", address)[2]


@pytest.fixture(params=["dask", "serial"])
def executor(request):
    if request.param == "serial":
        yield SerialExecutor()
        return
    with mm.scheduler(request.getfixturevalue("client").scheduler.address) as connected:
        yield connected


def test_submit_follows_concurrent_futures(executor):
    futures = [executor.submit(lambda x, *, fn: x * fn, i, fn=10) for i in range(4)]
    assert all(isinstance(future, Future) for future in futures)
    assert sorted(future.result() for future in as_completed(futures)) == [0, 10, 20, 30]
    # A task's own OSError is not a lost scheduler.
    failed = executor.submit(os.close, -1)
    assert isinstance(failed.exception(), OSError)
    callback_arguments = []
    with executor:
        last = executor.submit(pow, 2, 5)
        last.add_done_callback(callback_arguments.append)
    assert (callback_arguments, last.result(timeout=0)) == ([last], 32)
    for method in executor.submit, executor.map:
        with pytest.raises(RuntimeError, match="after shutdown"):
            method(abs, [1])


def test_future_supports_timeout_and_cancellation(client, monkeypatch, tmp_path):
    def wait_until_exists(name):
        while not Path(name).exists():
            time.sleep(0.01)

    monkeypatch.setattr(dask_executor, "_MAX_SUBMITTED_TASKS", 1)
    flag = tmp_path / "flag"
    with mm.scheduler(client.scheduler.address) as executor:
        try:
            running = executor.submit(wait_until_exists, str(flag))
            assert executor.submit(os.mkdir, str(tmp_path / "cancelled")).cancel()
            with pytest.raises(TimeoutError):
                running.result(timeout=0.05)
            with pytest.raises(TimeoutError):
                list(executor.map(wait_until_exists, [str(flag)], timeout=0.05))
        finally:
            flag.touch()
    assert running.done()
    assert list(tmp_path.iterdir()) == [flag]


@pytest.fixture
def private_directory(client, inputs, tmp_path, monkeypatch):
    """Return a path that is the working directory of each process, so workers see other files."""
    directory = Path("/proc/self/cwd")
    if not directory.exists():
        pytest.skip("/proc is not mounted")
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "copy"))
    return directory


@pytest.mark.parametrize(
    ("command", "expected_name"),
    [
        ("genetics gwas {private}/cohort --pheno pheno.tsv", "cohort.bed"),
        ("genetics score {private}/cohort --weights prs", "cohort.bed"),
        ("genetics ldscores {private}/cohort", "cohort.bed"),
        ("genetics prs gwas/mood.tsv.gz --ld {private}/cohort", "cohort.bed"),
        ("biology genes gwas/mood.tsv.gz --ld {private}/cohort --genes genes.loc", "cohort.bed"),
        ("mr phewas {private}/traits --exposure exposure.tsv.gz --skip-bad", "traits/"),
    ],
)
def test_input_invisible_to_a_worker_is_reported(
    cli, client, private_directory, command, expected_name
):
    arguments = command.format(private=private_directory).split()
    code, _, errors = cli(*arguments, "--out", "out", "--scheduler", client.scheduler.address)
    message = " ".join(errors.split())
    assert code == 2
    assert any(f"worker {address} " in message for address in client.nthreads())
    assert f"cannot see {private_directory}/{expected_name}" in message
    assert "shared file system" in message


@pytest.mark.parametrize(
    ("write_genotypes", "suffix"), [(write_pgen_fileset, "pgen"), (write_bgen_file, "bgen")]
)
def test_invisible_pgen_or_bgen_is_reported(client, private_directory, write_genotypes, suffix):
    write_genotypes(Path("small"), np.ones((3, 8)))
    path = private_directory / f"small.{suffix}"
    genotypes = mm.read_genotypes(path)
    variants = next(genotypes.iter_variants())
    with (
        mm.scheduler(client.scheduler.address) as executor,
        pytest.raises(mm.ClusterError, match=f"cannot see {path}"),
    ):
        executor.submit(genotypes.read_packed_calls, variants).result()


def test_unshared_checkpoint_directory_is_reported(client, private_directory):
    genotypes = mm.read_genotypes("cohort")
    pheno = mm.read_phenotypes("pheno.tsv")
    resume = private_directory / "checkpoints"
    with (
        mm.scheduler(client.scheduler.address) as executor,
        pytest.raises(mm.ClusterError, match=r"worker tcp:.* wrote .*checkpoints.*shared file"),
    ):
        call_without_warnings(
            mm.genetics.gwas, genotypes, pheno=pheno, resume=resume, executor=executor
        )


def test_only_opened_paths_must_be_shared(client, private_directory):
    with mm.scheduler(client.scheduler.address) as executor:
        assert executor.submit(str, private_directory / "pheno.tsv").result().endswith("pheno.tsv")
        Path("address.json").write_text("The workers have a longer file of this name.")
        with pytest.raises(mm.ClusterError, match=r"different file at .*address\.json"):
            executor.submit(Path.read_text, private_directory / "address.json").result()
