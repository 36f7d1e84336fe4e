"""The manifest of an output directory, which distinguishes results from the user's files."""

import hashlib
import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from multimorb.io.staging import STAGING_PATTERN

RECORD_FILE = "run.json"
#: Identifies the results after a workflow manager has deleted `RECORD`, a declared output.
MANIFEST_FILE = ".multimorb-manifest.json"
#: Present in an output directory only while its files are being replaced.
JOURNAL_FILE = "INCOMPLETE.multimorb"
CHECKPOINT_DIRECTORY = ".multimorb.resume"
_MANIFEST_VERSION = 1
_FINGERPRINT_BYTES = 2**20
#: Entries that neither prevent a run nor are deleted by one.
_IGNORED_PATTERNS = (
    *(STAGING_PATTERN, JOURNAL_FILE, CHECKPOINT_DIRECTORY),
    *(".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".keep"),
    *(".snakemake", ".snakemake_timestamp", ".nextflow*", ".command.*", ".exitcode"),
    *("lost+found", ".nfs*", ".snapshot", ".zfs", ".Trash*", ".fseventsd", ".Spotlight-V100"),
)


def list_files(directory: Path) -> list[str]:
    """Return the relative path of every file and symlink under `directory`, in sorted order."""
    names = []
    for path in directory.iterdir():
        if any(fnmatchcase(path.name, pattern) for pattern in _IGNORED_PATTERNS):
            continue
        if path.is_symlink() or not path.is_dir():
            names.append(path.name)
        else:
            names.extend(f"{path.name}/{name}" for name in list_files(path))
    return sorted(names)


def write_manifest(directory: Path, names: list[str]) -> None:
    """Write `MANIFEST` in `directory`, with a fingerprint of each file in `names`."""
    fingerprints = {name: _compute_fingerprint(directory / name) for name in names}
    manifest = {"program": "multimorb", "format_version": _MANIFEST_VERSION, "files": fingerprints}
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def find_result_files(directory: Path, names: list[str]) -> set[str]:
    """Return the files in `names` that a run wrote in `directory`. A symlink is never one.

    `RECORD` identifies a file by its name. `MANIFEST` also requires unchanged contents, because a
    hidden file survives `rm *`, after which the user may reuse the names.
    """
    regular_names = {name for name in names if _is_regular_file(directory / name)}
    result_names = set()
    if (
        RECORD_FILE in regular_names
        and (recorded := _read_file_list(directory / RECORD_FILE)) is not None
    ):
        result_names = regular_names & {RECORD_FILE, *recorded}
    if MANIFEST_FILE in regular_names and _read_file_list(directory / MANIFEST_FILE) is not None:
        result_names.add(MANIFEST_FILE)
        unrecorded = regular_names - result_names
        result_names |= find_unchanged_files(directory, unrecorded, directory / MANIFEST_FILE)
    return result_names


def find_unchanged_files(directory: Path, names: set[str], manifest_path: Path) -> set[str]:
    """Return the files in `names` whose fingerprint in `directory` matches `manifest_path`."""
    fingerprints = _read_file_list(manifest_path)
    if not isinstance(fingerprints, dict):
        return set()
    return {
        name
        for name in names.intersection(fingerprints)
        if _is_regular_file(directory / name)
        and _compute_fingerprint(directory / name) == fingerprints[name]
    }


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _read_file_list(path: Path) -> Any:
    """Return the `files` field of a record or a manifest, or None if `path` is neither."""
    try:
        fields = json.loads(path.read_bytes())
        files = fields["files"]
        if fields["program"] == "multimorb" and all(isinstance(name, str) for name in files):
            return files
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        pass
    return None


def _compute_fingerprint(path: Path) -> str:
    """Return the size of `path` and the SHA-256 of its first `_FINGERPRINT_BYTES`."""
    with path.open("rb") as stream:
        digest = hashlib.sha256(stream.read(_FINGERPRINT_BYTES)).hexdigest()
    return f"{path.stat().st_size}:{digest}"
