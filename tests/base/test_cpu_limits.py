"""The default thread count is the tightest limit that applies to the process."""

import os
import subprocess
import sys

import pytest

from multimorb.base import cpu_limits
from multimorb.base.parallel import get_thread_count

VARIABLES = ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS")


@pytest.fixture(autouse=True)
def simulated_machine(tmp_path, monkeypatch):
    """Simulate an affinity of 64 CPUs, with `tmp_path` as /proc/self."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(cpu_limits, "_PROCESS_DIRECTORY", tmp_path)
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize(
    ("value", "expected"),
    [("3", 3), (" 3 ", 3), ("4,2", 4), ("500", 64)]
    + [(malformed, 64) for malformed in ("", "0", "-2", "1.5", "auto")],
)
def test_environment_variable_limits_threads(monkeypatch, variable, value, expected):
    monkeypatch.setenv(variable, value)
    assert get_thread_count(None) == expected
    assert get_thread_count(100) == 100


def test_smaller_variable_applies(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert get_thread_count(None) == 2


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("mount_root", "quotas", "expected"),
    [
        ("/", {"job/step": "300000"}, 3),
        ("/", {"job": "200000", "job/step": "800000"}, 2),
        ("/", {"": "150000", "job/step": "max"}, 2),
        ("/", {"job/step": "1000"}, 1),
        ("/", {"job": "-1", "job/step": "many", "other": "100000"}, 64),
        ("/job", {"step": "500000"}, 5),
        ("/job/step", {"": "400000"}, 4),
        ("/elsewhere", {"": "400000"}, 4),
    ],
)
def test_cgroup_quota_limits_threads(tmp_path, version, mount_root, quotas, expected):
    mount_point = tmp_path / "cgroup fs"
    for name, quota in quotas.items():
        (mount_point / name).mkdir(parents=True, exist_ok=True)
        if version == 1:
            (mount_point / name / "cpu.cfs_quota_us").write_text(f"{quota}\n")
            (mount_point / name / "cpu.cfs_period_us").write_text("100000\n")
        else:
            (mount_point / name / "cpu.max").write_text(f"{quota} 100000\n")
    membership = {1: "3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/\n", 2: "0::/job/step\n"}
    file_system = {1: "cgroup cgroup rw,cpu,cpuacct", 2: "cgroup2 cgroup2 rw"}
    escaped = str(mount_point).replace(" ", r"\040")
    (tmp_path / "cgroup").write_text(membership[version])
    (tmp_path / "mountinfo").write_text(
        f"37 36 0:33 {mount_root} {escaped} rw,relatime shared:9 - {file_system[version]}\n"
    )
    assert get_thread_count(None) == expected


@pytest.mark.slow
def test_command_limits_polars_and_blas(table, tmp_path):
    program = """
import atexit, threadpoolctl
from multimorb.cli import launch

@atexit.register
def print_thread_counts():
    import polars
    blas_threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    print(polars.thread_pool_size(), blas_threads)

launch()
"""
    environment = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    environment["SLURM_CPUS_PER_TASK"] = "1"
    arguments = ["mr", "estimate", table, "--methods", "ivw", "--no-report", "--quiet"]
    command = [sys.executable, "-c", program, *arguments, "--out", tmp_path / "out"]
    assert subprocess.check_output(command, env=environment, text=True) == "1 {1}\n"
