"""File type detection, decompression and UTF-8 decoding, with limits on decompression bombs."""

import io
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, BinaryIO, Literal

from xopen import xopen

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list

FileKind = Literal["parquet", "workbook", "text"]

MAX_LINE_BYTES = 2**24
#: Real tables seldom have a compression ratio above 50.
MAX_COMPRESSION_RATIO = 250
#: The compression ratio is not checked up to this decompressed size.
_MIN_CHECKED_BYTES = 2**26
#: Documentation, checksums, indexes and scripts that accompany the data in a download.
SIDECAR_FILE = re.compile(
    r"(^|/)(\.|__MACOSX|~\$|(licen[cs]e|md5(sums?)?|sha\d+sums?)(\.txt)?$)|/$|readme"
    r"|\.(md5|tbi|csi|ya?ml|json|log|pdf|docx?|rtf|html?|png|md|sh|py|r)$",
    re.IGNORECASE,
)

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_PARQUET_MAGIC = b"PAR1"
#: A .bim line on the chromosome PAR1, which is also Parquet's magic number: name, then distance.
_PAR1_BIM_LINE = re.compile(rb"PAR1\s+\S+\s+-?\d")
#: Members that identify a zip archive as an .xlsx or .ods workbook.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
#: The empty block that terminates a bgzip file.
_BGZIP_EOF_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def detect_file_kind(stream: BinaryIO) -> FileKind:
    """Detect the kind of a file from its magic number. Compressed text is "text"."""
    prefix = _read_prefix(stream)
    if prefix.startswith(_ZIP_MAGIC):
        with translate_decompression_errors(), zipfile.ZipFile(stream) as archive:
            return "workbook" if _WORKBOOK_MEMBERS & set(archive.namelist()) else "text"
    if prefix.startswith(_XLS_MAGIC):
        return "workbook"
    if prefix.startswith(_PARQUET_MAGIC) and not _PAR1_BIM_LINE.match(prefix):
        return "parquet"
    return "text"


def iter_blocks(
    stream: BinaryIO, block_bytes: int, column_count: int = 0
) -> Generator[bytes, None, None]:
    """Yield the decompressed text of `stream` in blocks of complete lines.

    Each block but the last has at least `block_bytes` bytes. `column_count` is passed to
    `check_compression_ratio`.
    """
    kind = detect_file_kind(stream)
    if kind != "text":
        raise InputError(
            f"This is a {kind} file, but the format requires text. Save it as tab-separated text."
        )
    prefix = _read_prefix(stream)
    if prefix[:4] == _BGZIP_EOF_MARKER[:4] and prefix[12:14] == b"BC":
        _check_bgzip_eof(stream)
    with translate_decompression_errors(), ExitStack() as stack:
        compressed: IO[bytes] = stream
        if prefix.startswith(_ZIP_MAGIC):
            archive = stack.enter_context(zipfile.ZipFile(stream))
            compressed = stack.enter_context(archive.open(_find_table_member(archive.namelist())))
        decompressed = stack.enter_context(xopen(compressed, "rb", threads=0))
        decompressed_bytes = 0
        for block in _iter_line_blocks(decompressed, block_bytes):
            decompressed_bytes += len(block)
            check_compression_ratio(stream.tell(), decompressed_bytes, column_count)
            yield block


def check_compression_ratio(
    compressed_bytes: int, decompressed_bytes: int, column_count: int = 0
) -> None:
    """Raise `InputError` if the sizes suggest a decompression bomb.

    The ratio may reach `column_count`, because a wide cohort table is almost entirely NA.
    """
    max_ratio = max(MAX_COMPRESSION_RATIO, column_count)
    if decompressed_bytes > max(_MIN_CHECKED_BYTES, max_ratio * compressed_bytes):
        raise InputError(
            f"The file's compression ratio exceeds the limit of {max_ratio:,}. If it is a valid "
            "table, provide it as uncompressed text."
        )


@contextmanager
def translate_decompression_errors() -> Iterator[None]:
    """Convert any exception of a decompressor in the block to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The decompressors share no exception class.
        raise InputError(
            f"The compressed file is truncated or corrupt ({error}). Copy or download it again."
        ) from error


def check_no_null_bytes(data: bytes) -> None:
    """Raise `InputError` if `data` contains a null byte, as UTF-16 and corrupt text do."""
    if b"\0" in data:
        raise InputError(
            "The file is corrupt, or its encoding is not UTF-8: it contains null bytes. Download "
            "it again, or save it as UTF-8."
        )


def normalise_line_endings(data: bytes) -> bytes:
    """Convert CRLF and CR line endings to LF."""
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decode_lines(data: bytes) -> list[str]:
    """Decode UTF-8 with an optional byte order mark, and split it into lines that end in LF."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(
            "The file's encoding is not UTF-8. Save it again as UTF-8 "
            '(in Excel, "CSV UTF-8") or as a workbook.'
        ) from error
    check_no_null_bytes(data)
    return io.StringIO(text, newline=None).readlines()


def _read_prefix(stream: BinaryIO) -> bytes:
    """Return the first 256 bytes, and rewind `stream`."""
    stream.seek(0)
    prefix = stream.read(256)
    stream.seek(0)
    return prefix


def _check_bgzip_eof(stream: BinaryIO) -> None:
    """Require the EOF marker, since a bgzip file truncated between blocks is still valid gzip."""
    file_bytes = stream.seek(0, io.SEEK_END)
    stream.seek(max(0, file_bytes - len(_BGZIP_EOF_MARKER)))
    if stream.read() != _BGZIP_EOF_MARKER:
        raise InputError("The bgzip file is truncated. Copy or download it again.")
    stream.seek(0)


def _find_table_member(members: list[str]) -> str:
    """Return the only member of a zip archive that is not a sidecar file. It must be text."""
    tables = [name for name in members if not SIDECAR_FILE.search(name)]
    if len(tables) != 1 or tables[0].lower().endswith((".xlsx", ".xls", ".parquet")):
        raise InputError(
            f"The zip archive contains {format_list(members)}, but must contain exactly one text "
            "table. Extract the file to read."
        )
    return tables[0]


def _iter_line_blocks(stream: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    remainder = b""
    while True:
        data = stream.read(block_bytes)
        line_tail = stream.readline(MAX_LINE_BYTES)
        block = remainder + data + line_tail
        if not block:
            return
        end = len(block)
        if len(line_tail) == MAX_LINE_BYTES and not line_tail.endswith(b"\n"):
            end = block.rfind(b"\r", -MAX_LINE_BYTES) + 1  # Classic Mac OS ends lines with CR.
        if not end:
            raise InputError(
                f"A line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. Check that this "
                "is the intended file, and that its line breaks are intact."
            )
        del data  # Hold one copy of the block while the caller parses it.
        yield block[:end]
        remainder = block[end:]
