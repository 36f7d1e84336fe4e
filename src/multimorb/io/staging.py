"""Private staging directories, in which an output is written before it is published."""

import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

STAGING_PATTERN = ".multimorb-*.partial"
_LOCK_FILE = "lock"


@contextmanager
def create_staging_directory(parent: Path, target: Path) -> Iterator[Path]:
    """Yield a locked, mode 700 directory for the output `target`, and delete it afterwards.

    It is created in `parent`, so its contents inherit the setgid group and default ACL of `parent`.
    If `parent` is `target`, it is then moved beside `target` where possible, so that a process that
    is killed while writing leaves `target` unchanged.
    """
    staging = parent / f"{_get_prefix(target)}-{uuid.uuid4().hex[:8]}.partial"
    try:
        staging.mkdir(mode=0o700)
        if parent == target:
            with suppress(OSError):  # `target` is a mount point, or its parent is read-only.
                staging = staging.rename(target.parent / staging.name)
        (staging / _LOCK_FILE).write_text(staging.name, encoding="utf-8")
        with acquire_lock(staging, blocking=True):
            yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def check_writable(directory: Path) -> None:
    """Raise OSError unless a file can be written in `directory`, or in its nearest ancestor."""
    existing = next(path for path in (directory, *directory.parents) if _is_present(path))
    with create_staging_directory(existing, existing / "probe"):
        pass


def delete_stale_staging(parent: Path, target: Path) -> None:
    """Delete the staging directories for `target` that killed processes left in `parent`."""
    with suppress(OSError):
        for staging in list(parent.glob(f"{_get_prefix(target)}-*.partial")):
            # Renaming first makes a live process fail entirely where locks are unsupported.
            renamed = parent / f"{_get_prefix(target)}-{uuid.uuid4().hex[:8]}.partial"
            with suppress(OSError):
                with acquire_lock(staging, blocking=False):
                    staging.rename(renamed)
                shutil.rmtree(renamed)


def read_original_name(staging: Path) -> str | None:
    """Return the unique name that `staging` was created with, or None if it does not exist."""
    try:
        return (staging / _LOCK_FILE).read_text(encoding="utf-8")
    except FileNotFoundError:
        return None


@contextmanager
def acquire_lock(staging: Path, *, blocking: bool) -> Iterator[bool]:
    """Lock `staging`, and yield False if it has no lock file or locks are unsupported.

    Raises BlockingIOError if another process has the lock and `blocking` is false.
    """
    if sys.platform == "win32":
        yield False
        return
    try:
        stream = (staging / _LOCK_FILE).open("r+b")
    except FileNotFoundError:
        yield False
        return
    with stream:
        is_locked = True
        try:
            fcntl.flock(stream, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # For example, Lustre mounted without the flock option.
            is_locked = False
        yield is_locked


def _is_present(path: Path) -> bool:
    """Return whether `path` exists. Errors such as a name that is too long are raised."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def _get_prefix(target: Path) -> str:
    return f".multimorb-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}"
