"""Values that are sent between the client and Dask workers, with the files that they refer to."""

import io
import os
import pickle
import socket
import stat
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cloudpickle  # type: ignore[import-untyped]
from distributed import get_worker
from threadpoolctl import threadpool_limits

from multimorb.base.errors import ClusterError
from multimorb.base.version import __version__

_PICKLE_PROTOCOL = 4  # Protocol 5 keeps arrays read-only, for which Numba would compile again.
_SHARED_FILE_SYSTEM_ADVICE = (
    "The workers need a shared file system, with the inputs and the output directory at the same "
    "paths as on the client."
)


class Payload:
    """A pickled value that is unpickled at most once by each process.

    `file_sizes` has each `Path` in the value that the sender can see, with None for a directory.
    Readers refer to their files by `Path`, so this covers every kind of file that a task opens.
    """

    def __init__(
        self, pickled: bytes, file_sizes: dict[str, int | None], sender: str, version: str
    ) -> None:
        self.pickled = pickled
        self.file_sizes = file_sizes
        self.sender = sender
        self.version = version

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """Pickle `value`, and record the sizes of the files that it refers to."""
        stream = io.BytesIO()
        pickler = _PathRecordingPickler(stream)
        pickler.dump(value)
        file_sizes = _get_file_sizes(pickler.paths)
        return cls(stream.getvalue(), file_sizes, _describe_process(), __version__)

    @property
    def fields(self) -> tuple[Any, ...]:
        """The arguments of the constructor."""
        return self.pickled, self.file_sizes, self.sender, self.version

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.fields

    def load_value(self) -> Any:
        """Unpickle a new copy of the value."""
        if self.version != __version__:
            raise ClusterError(
                f"{_describe_process()} has multimorb {__version__}, but the client has "
                f"{self.version}. Install the same release on both."
            )
        return pickle.loads(self.pickled)

    @cached_property
    def cached_function(self) -> Any:
        """The unpickled value, cached for a function that many tasks share."""
        function = self.load_value()
        # As in `open_executor`. The limit applies only to libraries that unpickling has loaded.
        threadpool_limits(1, "blas")
        return function


class ResultPayload(Payload):
    """A task's result, which counts towards the memory limit of the worker that holds it."""

    def __sizeof__(self) -> int:
        return len(self.pickled)


class _PathRecordingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Collects each `Path` that it pickles. cloudpickle also accepts lambdas and closures."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, _PICKLE_PROTOCOL)
        self.paths: set[Path] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            self.paths.add(value)
        return super().reducer_override(value)


def check_file_sizes(payload: Payload) -> None:
    """Raise ClusterError if this process and the sender see different files at one path."""
    for path, expected_size in payload.file_sizes.items():
        size = _get_file_sizes([Path(path)]).get(path)
        if size is not None and expected_size is not None and size != expected_size:
            raise ClusterError(
                f"{_describe_process()} sees a different file at {path}: it has {size:,} bytes, "
                f"not {expected_size:,}. {_SHARED_FILE_SYSTEM_ADVICE}"
            )


def check_inputs_visible(payloads: Iterable[Payload], task_error: BaseException) -> None:
    """Raise ClusterError instead of `task_error`, if this worker cannot read a task's path."""
    file_sizes = {path: size for payload in payloads for path, size in payload.file_sizes.items()}
    missing_paths = [path for path in file_sizes if not os.access(path, os.R_OK)]
    if missing_paths:
        # Prefer the path that the error names, then any file, then a directory.
        path = min(
            missing_paths,
            key=lambda path: (Path(path).name not in str(task_error), file_sizes[path] is None),
        )
        raise ClusterError(
            f"{_describe_process()} cannot see {path}, or has no permission to read it. "
            f"{_SHARED_FILE_SYSTEM_ADVICE}"
        ) from task_error


def check_outputs_visible(payload: Payload) -> None:
    """Raise ClusterError if a worker's result refers to a file that this process cannot see."""
    for path, size in payload.file_sizes.items():
        if size is not None and not os.access(path, os.F_OK):
            raise ClusterError(
                f"{payload.sender} wrote {path}, which the client cannot see. "
                f"{_SHARED_FILE_SYSTEM_ADVICE}"
            )


def _get_file_sizes(paths: Iterable[Path]) -> dict[str, int | None]:
    """Return the size of each file. A path that is absent is represented by its parent."""
    file_sizes: dict[str, int | None] = {}
    for path in sorted(paths):
        for candidate in path, path.parent:
            try:
                status = candidate.stat()
            except (OSError, ValueError):
                continue
            file_sizes[str(candidate)] = status.st_size if stat.S_ISREG(status.st_mode) else None
            break
    return file_sizes


def _describe_process() -> str:
    try:
        return f"Dask worker {get_worker().address} on {socket.gethostname()}"
    except ValueError:
        return "The client"
