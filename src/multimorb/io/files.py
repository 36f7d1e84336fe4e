"""Opening input files, with SHA-256 checksums and errors that name the file."""

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile

#: Receives consecutive bytes of a file, as the `update` method of a `hashlib` object does.
ChecksumCallback = Callable[[memoryview], None]

_READ_BYTES = 2**20


class _HashingReader(io.FileIO):
    """A raw file that passes each byte to `update_checksum` once and in order, despite seeks."""

    def __init__(self, descriptor: int, update_checksum: ChecksumCallback | None) -> None:
        super().__init__(descriptor, closefd=False)
        self.update_checksum = update_checksum
        self.hashed_bytes = 0

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        if self.update_checksum and 0 < (new_bytes := self.tell() - self.hashed_bytes) <= size:
            self.update_checksum(memoryview(buffer)[size - new_bytes : size])
            self.hashed_bytes += new_bytes
        return size


class _FileInputError(InputError):
    """An `InputError` whose message already names its file."""


def get_path(source: Any) -> Path | None:
    """Return `source` as a path with "~" expanded, or None if it is not a path."""
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


@contextmanager
def with_file_context(name: str) -> Iterator[None]:
    """Prefix the file name `name` to any `InputError` of the block that names no file yet."""
    try:
        yield
    except _FileInputError:
        raise
    except InputError as error:
        message = str(error)
        if not message.startswith((f"{name}:", f"{name},")):
            separator = ", " if re.match(r"(line|row) \d+:", message) else ": "
            message = name + separator + message
        raise _FileInputError(message, error.parameter) from error


@contextmanager
def open_file(path: Path, update_checksum: ChecksumCallback | None = None) -> Iterator[BinaryIO]:
    """Open `path` for binary reading, and prefix its name to any `InputError` of the block.

    When the block exits normally, `update_checksum` has received every byte of the file.
    """
    try:
        with path.open("rb") as file:
            # A stream made from the descriptor has no file name whose suffix could mislead xopen.
            raw_file = _HashingReader(file.fileno(), update_checksum)
            with io.BufferedReader(raw_file) as stream, with_file_context(path.name):
                yield stream
                if update_checksum:  # Hash the unread bytes, such as a zip archive's other members.
                    file.seek(raw_file.hashed_bytes)
                    while data := file.read(_READ_BYTES):
                        update_checksum(memoryview(data))
    except OSError as error:
        raise _FileInputError(f"{path}: {error.strerror or error}. Check the path.") from error


def compute_source(path: Path) -> SourceFile:
    """Return the name and SHA-256 checksum of the file at `path`."""
    with open_file(path) as stream:
        digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
    return SourceFile(path.name, digest.hexdigest())
