"""The input tables of `read_cohort`, which record their checksums as they are read."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from multimorb.base.result import SourceFile
from multimorb.io import files
from multimorb.io.table.dialect import HeaderPredicate
from multimorb.io.table.reader import DelimitedReader, TableReader, open_table
from multimorb.io.table.transformed import TransformedReader


@dataclass
class SourceRecorder:
    """The name and checksum of each file that has been read, by its path."""

    sources: dict[Path, SourceFile] = field(default_factory=dict)

    def open_input(
        self, source: Any, is_column_name: HeaderPredicate
    ) -> AbstractContextManager[TableReader]:
        """Open a table for exactly one pass, as with `scan_table`."""
        return self.scan_table(open_table(source, is_column_name))

    @contextmanager
    def scan_table(
        self, reader: TableReader, columns: Sequence[int] | None = None
    ) -> Iterator[TableReader]:
        """Yield `reader` for exactly one pass, and record its checksum. Errors name the file.

        If `columns` lists the required column indices, the chunks may omit the other columns.
        """
        if isinstance(reader, TransformedReader):
            with self.scan_table(reader.source, columns) as source:
                yield replace(reader, source=source)
        elif reader.path is None:
            yield reader
        elif isinstance(reader, DelimitedReader):
            digest = hashlib.sha256()
            with files.with_file_context(reader.path.name):
                yield replace(reader, update_checksum=digest.update, columns=columns)
            self.sources[reader.path] = SourceFile(reader.path.name, digest.hexdigest())
        else:
            with files.with_file_context(reader.path.name):
                yield reader
            self.sources[reader.path] = files.compute_source(reader.path)
