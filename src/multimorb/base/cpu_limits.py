"""The number of CPUs that the operating system and the job scheduler allow this process."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_THREAD_VARIABLES = ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS")
_PROCESS_DIRECTORY = Path("/proc/self")
#: The files that store the CPU quota and its period, in cgroup v2 and in cgroup v1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def get_cpu_limit() -> int:
    """Return the minimum of the CPU affinity, the cgroup quotas and `_THREAD_VARIABLES`."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    limits.extend(_read_cgroup_limits(_PROCESS_DIRECTORY))
    for variable in _THREAD_VARIABLES:
        with suppress(ValueError):
            # OpenMP takes a list, whose first value is for the outermost level.
            limits.append(int(os.environ.get(variable, "").partition(",")[0]))
    return min(limit for limit in limits if limit > 0)


@cache
def _read_cgroup_limits(process_directory: Path) -> tuple[int, ...]:
    """Return the CPU quota, rounded up, of each cgroup that contains the process and has one."""
    limits = []
    for directory in _iter_cgroup_directories(process_directory):
        for file_names in _QUOTA_FILES:
            with suppress(ValueError):  # Also for "max", which means no quota.
                text = " ".join(_read_text(directory / name) for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    limits.append(math.ceil(quota / period))
    return tuple(limits)


def _iter_cgroup_directories(process_directory: Path) -> Iterator[Path]:
    """Yield the directories of the process's CPU cgroups and of their visible ancestors."""
    cgroup_paths = {}
    memberships = _read_text(process_directory / "cgroup")
    for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", memberships, re.MULTILINE):
        if not controllers:
            cgroup_paths["cgroup2"] = Path(path)
        elif "cpu" in controllers.split(","):
            cgroup_paths["cgroup"] = Path(path)
    mounts = _read_text(process_directory / "mountinfo")
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, mount_point, file_system, options in re.findall(pattern, mounts, re.MULTILINE):
        has_cpu_controller = file_system == "cgroup2" or "cpu" in options.split(",")
        if file_system not in cgroup_paths or not has_cpu_controller:
            continue
        # A container mounts only its own subtree, and may still report the path on the host.
        relative_path = Path()
        with suppress(ValueError):
            relative_path = cgroup_paths[file_system].relative_to(_unescape_path(root))
        for path in relative_path, *relative_path.parents:
            yield _unescape_path(mount_point) / path


def _unescape_path(field: str) -> Path:
    """Decode the octal escapes in a path from mountinfo, such as those in systemd's unit names."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
