"""Atomic writing of output directories and files, which never replaces a file of the user's."""

import errno
import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from operator import methodcaller
from pathlib import Path
from typing import Any

from multimorb.base.errors import OutputError
from multimorb.base.formatting import format_list
from multimorb.base.result import Provenance
from multimorb.base.version import __version__
from multimorb.io.output_manifest import (
    CHECKPOINT_DIRECTORY,
    MANIFEST_FILE,
    RECORD_FILE,
    find_result_files,
    list_files,
    write_manifest,
)
from multimorb.io.permissions import copy_permissions
from multimorb.io.publishing import NEW, publish_directory, recover_directory
from multimorb.io.staging import check_writable, create_staging_directory, delete_stale_staging

FORMAT_VERSION = 1
_LIBRARIES = ("numpy", "scipy", "numba", "polars", "matplotlib")


def check_output_directory(out: Path, *, force: bool) -> None:
    """Raise OutputError unless a new run can be written to the directory `out`."""
    with report_write_errors(out):
        target = _resolve_path(out)
        if target.exists():
            if not target.is_dir():
                raise OutputError(f"{out} is a file, but `out` must be a directory.")
            recover_directory(target)
            _find_replaceable_files(out, target, force=force)
        check_writable(target)


def check_output_file(out: Path, *, force: bool) -> None:
    """Raise OutputError unless the single file `out` can be written."""
    with report_write_errors(out):
        target = _resolve_path(out)
        _check_replaceable_file(out, target, force=force)
        check_writable(target.parent)


def get_checkpoint_directory(out: Path) -> Path:
    """Return the directory for the checkpoints of a long job that writes to `out`.

    This is `<out>.resume`, or a hidden subdirectory if `out` is a mount point or its parent is
    read-only. A symlink is resolved, so that checkpoints stay on the file system of the results.
    """
    target = _resolve_path(out)
    if target.is_dir() and (target.is_mount() or not os.access(target.parent, os.W_OK)):
        return target / CHECKPOINT_DIRECTORY
    return target.with_name(f"{target.name}.resume")


@contextmanager
def open_output_directory(
    out: Path,
    provenance: Provenance,
    *,
    force: bool,
    summary_line: str = "",
    unlisted_prefixes: tuple[str, ...] = (),
) -> Iterator[Path]:
    """Yield a private directory to fill. On success, publish its files and `run.json` in `out`.

    A file whose name starts with one of `unlisted_prefixes` is in the manifest, but not `run.json`.
    """
    check_output_directory(out, force=force)
    target = _resolve_path(out)
    with report_write_errors(out):
        target.parent.mkdir(parents=True, exist_ok=True)
        parent = target if target.exists() else target.parent
        with create_staging_directory(parent, target) as staging:
            directory = staging / NEW
            directory.mkdir()
            yield directory
            names = list_files(directory)
            write_manifest(directory, names)
            listed_names = [name for name in names if not name.startswith(unlisted_prefixes)]
            record = _format_record(provenance, summary_line, listed_names)
            (directory / RECORD_FILE).write_text(record, encoding="utf-8")
            publish_directory(
                staging, target, lambda: _find_replaceable_files(out, target, force=force)
            )
        delete_stale_staging(target, target)
        delete_stale_staging(target.parent, target)


@contextmanager
def open_output_file(out: Path, *, force: bool) -> Iterator[Path]:
    """Yield a path in a private directory to write. On success, rename it to the file `out`.

    A replaced file keeps its permissions. If `out` is a symlink, its target is written.
    """
    check_output_file(out, force=force)
    target = _resolve_path(out)
    with report_write_errors(out):
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(target.parent, target) as staging:
            (staging / NEW).mkdir()
            temporary_path = staging / NEW / out.name
            yield temporary_path
            _check_replaceable_file(out, target, force=force)
            if target.exists():
                copy_permissions(target, temporary_path)
            temporary_path.replace(target)
        delete_stale_staging(target.parent, target)


@contextmanager
def report_write_errors(out: Path) -> Iterator[None]:
    """Convert an OSError in the block to an OutputError that names `out`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{out} cannot be written: {error.strerror or error}. Correct that, or pass another "
            "path as `out`."
        ) from error


def read_run_record(directory: Path) -> Any:
    """Return the parsed `run.json` of the output directory `directory`."""
    return json.loads((directory / RECORD_FILE).read_bytes())


def _resolve_path(out: Path) -> Path:
    """Resolve symlinks. Unlike `Path.resolve`, leave a symlink loop to raise OSError on use."""
    return Path(os.path.realpath(out))


def _check_replaceable_file(out: Path, target: Path, *, force: bool) -> None:
    if not os.path.lexists(target):
        return
    if not target.is_file():
        raise OutputError(f"{out} is a directory or a special file, but `out` must be a file.")
    if not force:
        raise OutputError(f"{out} exists. Pass `force=True` to replace it.")


def _find_replaceable_files(out: Path, target: Path, *, force: bool) -> set[str]:
    """Return the files of an earlier run in `target`. Raise OutputError if any file must stay."""
    names = list_files(target)
    result_names = find_result_files(target, names)
    has_results = bool(result_names - {MANIFEST_FILE})
    if foreign_names := format_list(sorted(set(names) - result_names)):
        if not has_results:
            raise OutputError(
                f"{out} contains {foreign_names}, and multimorb did not write it or has no "
                "record of it. Pass a new or empty directory as `out`."
            )
        raise OutputError(
            f"{out} contains an earlier run and also {foreign_names}, which multimorb did "
            "not write and will not delete. Move that away, or pass a new directory as `out`."
        )
    if has_results and not force:
        raise OutputError(f"{out} contains an earlier run. Pass `force=True` to replace it.")
    for directory in {Path(name).parent for name in result_names}:
        if not os.access(target / directory, os.W_OK):
            raise PermissionError(errno.EACCES, f"{out / directory} is read-only")
    return result_names


@cache
def _get_versions() -> dict[str, str]:
    versions = {"multimorb": __version__, "python": platform.python_version()}
    return versions | {library: version(library) for library in _LIBRARIES}


def _format_record(provenance: Provenance, summary_line: str, file_names: list[str]) -> str:
    record = {
        "program": "multimorb",
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "headline": summary_line,
        **asdict(provenance),
        "versions": _get_versions(),
        "files": file_names,
    }
    to_builtin = methodcaller("tolist")  # Options may contain NumPy scalars.
    return json.dumps(record, indent=2, ensure_ascii=False, default=to_builtin) + "\n"
