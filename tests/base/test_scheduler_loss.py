"""A scheduler that exits or stops responding gives one ClusterError, and never a hang."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import dask
import pytest

import multimorb as mm
from multimorb.base import dask_connection, dask_executor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="these tests send POSIX signals"),
]

CLUSTER_PROGRAM = """
import asyncio, sys
from distributed import Scheduler, Worker

async def serve():
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(**options) as scheduler:
        if sys.argv[1] == "1":
            await Worker(scheduler.address, nthreads=1, **options)
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""


@pytest.fixture
def start_cluster(tmp_path, caplog):
    """Return a function that starts a scheduler on loopback. Fail if Dask logs a traceback."""
    processes = []

    def start_process(worker_count=1):
        command = [sys.executable, "-c", CLUSTER_PROGRAM, str(worker_count)]
        process = subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        processes.append(process)
        return process, process.stdout.readline().strip()

    logging.getLogger("distributed").addHandler(caplog.handler)
    yield start_process
    logging.getLogger("distributed").removeHandler(caplog.handler)
    for process in processes:
        process.kill()
        process.communicate()
    assert [record.getMessage() for record in caplog.get_records("call") if record.exc_info] == []


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
def test_loss_during_a_job_fails_every_call(start_cluster, signal_name):
    process, address = start_cluster()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        mm.scheduler(address) as executor,
    ):
        future = executor.submit(time.sleep, 600)
        threading.Timer(0.2, process.send_signal, [signal.Signals[signal_name]]).start()
        with pytest.raises(mm.ClusterError, match=f"scheduler at {address} was lost"):
            list(executor.map(time.sleep, [600, 600]))
        assert isinstance(future.exception(), mm.ClusterError)
        assert isinstance(executor.submit(abs, 1).exception(), mm.ClusterError)


def test_loss_while_waiting_for_a_worker(start_cluster, monkeypatch):
    process, address = start_cluster(worker_count=0)
    wait_for_worker = dask_connection.SchedulerConnection.wait_for_worker

    def kill_while_waiting(connection):
        threading.Timer(0.2, process.kill).start()
        wait_for_worker(connection)

    monkeypatch.setattr(dask_connection.SchedulerConnection, "wait_for_worker", kill_while_waiting)
    with pytest.raises(mm.ClusterError, match="was lost"), mm.scheduler(address):
        pass


def test_loss_after_the_last_task_keeps_the_result(start_cluster):
    process, address = start_cluster()
    with mm.scheduler(address) as executor:
        results = list(executor.map(abs, [-1, -2]))
        process.kill()
        process.wait()
    assert results == [1, 2]


def test_command_reports_the_loss_and_writes_nothing(cli, start_cluster, monkeypatch, tmp_path):
    process, address = start_cluster()
    fetch_result = dask_executor.DaskExecutor.fetch_result

    def kill_and_fetch(*arguments):
        process.kill()
        process.wait()
        return fetch_result(*arguments)

    monkeypatch.setattr(dask_executor.DaskExecutor, "fetch_result", kill_and_fetch)
    code, _, errors = cli("mr", "simulate", "--out", "out", "--scheduler", address)
    assert code == 2
    assert errors.startswith(f"Error: The Dask scheduler at {address} was lost")
    assert not (tmp_path / "out").exists()


def test_silent_peer_times_out_at_connection(monkeypatch):
    monkeypatch.setattr(dask_connection, "_CONNECT_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(mm.ClusterError, match="No Dask scheduler"), mm.scheduler(address):
            pass
