"""Checkpoints of completed tasks, from which an interrupted job resumes."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl

from multimorb.base.errors import OutputError
from multimorb.base.version import __version__

T = TypeVar("T")

FORMAT_VERSION = 1
#: Key of the Parquet metadata entry that stores `TaskResult.metadata` as JSON.
_METADATA_KEY = "task_metadata"
#: Names of complete and of partially written checkpoint files.
_FILE_PATTERN = re.compile(r"[0-9a-f]{64}\.(parquet|[0-9a-f]{8}\.partial)")


class TaskResult(NamedTuple):
    """The result of a checkpointed task: a `table` and JSON-serialisable `metadata`."""

    table: pl.DataFrame
    metadata: dict[str, Any]


@dataclass(frozen=True)
class CheckpointedFunction(Generic[T]):
    """A function for `Executor.map` that saves each result, and reuses it in a later run.

    A checkpoint is reused only under the same key, by the same release of multimorb.

    Attributes
    ----------
    function
        Computes the result of one task.
    compute_key
        Returns a string that changes with a task's inputs and options, or None if the task cannot
        be checkpointed.
    directory
        Checkpoint directory. None disables checkpoints.
    """

    function: Callable[[T], TaskResult]
    compute_key: Callable[[T], str | None]
    directory: Path | None

    def __call__(self, task: T) -> TaskResult:
        """Return the result of `task`, from its checkpoint if there is a valid one."""
        if self.directory is None or (key := self.compute_key(task)) is None:
            return self.function(task)
        return self._load_or_run(task, _get_checkpoint_path(self.directory, key))

    def run_to_checkpoint(self, task: T) -> tuple[Path, dict[str, Any]]:
        """Ensure that `task` has a checkpoint, and return its Parquet file and its metadata.

        Neither `directory` nor the key of `task` may be None.
        """
        assert self.directory is not None
        path = _get_checkpoint_path(self.directory, str(self.compute_key(task)))
        return path, self._load_or_run(task, path).metadata

    def _load_or_run(self, task: T, path: Path) -> TaskResult:
        # If the checkpoint is absent or corrupt, the task runs again.
        with suppress(OSError, KeyError, ValueError, pl.exceptions.PolarsError):
            return _read_checkpoint(path)
        result = self.function(task)
        _write_checkpoint(result, path)
        return result


def delete_checkpoints(directory: Path) -> None:
    """Delete the checkpoint files in `directory`, and then `directory` if it is empty."""
    with suppress(OSError):
        for path in directory.iterdir():
            if _FILE_PATTERN.fullmatch(path.name):
                path.unlink()
        directory.rmdir()


def _get_checkpoint_path(directory: Path, key: str) -> Path:
    digest = hashlib.sha256(repr((FORMAT_VERSION, __version__, key)).encode()).hexdigest()
    return directory / f"{digest}.parquet"


def _read_checkpoint(path: Path) -> TaskResult:
    contents = path.read_bytes()
    table = pl.read_parquet(contents)
    return TaskResult(table, json.loads(pl.read_parquet_metadata(contents)[_METADATA_KEY]))


def _write_checkpoint(result: TaskResult, path: Path) -> None:
    """Write `result` to `path` atomically."""
    metadata = {"format_version": str(FORMAT_VERSION), _METADATA_KEY: json.dumps(result.metadata)}
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        # Checkpoints are outside the output directory, whose permissions may be restrictive.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        result.table.write_parquet(
            temporary_path, compression="lz4", statistics=False, metadata=metadata
        )
        temporary_path.replace(path)
    except (OSError, pl.exceptions.PolarsError) as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise OutputError(f"{path.parent} cannot be written: {error}.") from error
