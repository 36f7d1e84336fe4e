"""The fallback parser of delimited text, under which a stray quote never merges rows.

A quote delimits a field only if the field is well formed. Any other quote is an ordinary character,
as in tab-separated text that has no quoting (Athena's CONCEPT.csv).
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from multimorb.base.errors import InputError

#: Maximum number of lines in one record, whose quoted fields may contain line breaks.
MAX_RECORD_LINES = 200
#: A field that is quoted as in RFC 4180. The group is its content.
QUOTED_FIELD = r'"((?:[^"]|"")*)"'
#: A field that is quoted as by R's write.table, which escapes a quote with a backslash.
_BACKSLASH_QUOTED_FIELD = r'"((?:\\"|[^"])*+)"'


def iter_records(
    lines: Iterable[str], separator: str, first_line_number: int, field_count: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each record that is not an empty line.

    `field_count` is the expected number of fields; by default, that of the first record.
    """
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    source = iter(lines)
    unread: deque[str] = deque()

    def read_line() -> str | None:
        return unread.popleft() if unread else next(source, None)

    line_number = first_line_number
    while (line := read_line()) is not None:
        record_lines = [line]
        if '"' in line:
            fields = _parse_quoted_record(record_lines, iter(read_line, None), separator)
            if fields is None or _has_stray_quotes(
                record_lines, len(fields), separator, field_count, line_number
            ):
                unread.extendleft(reversed(record_lines[1:]))
                del record_lines[1:]
                fields = _split_irregular_line(line, separator, field_count)
        else:
            fields = _split_unquoted_line(line, separator)
        if fields:
            field_count = field_count or len(fields)
            yield line_number, fields
        line_number += len(record_lines)


def is_complete_line(line: str, separator: str, field_count: int) -> bool:
    """Return whether `line` is a complete record, with balanced quotes and all its fields."""
    return line.count('"') % 2 == 0 and _count_fields(line, separator, field_count) >= field_count


def count_incomplete_lines(lines: Sequence[str], separator: str, field_count: int) -> int:
    """Count the last `lines` of a block that may belong to a record that the next block ends."""
    last_lines = lines[-MAX_RECORD_LINES:][::-1]
    for count, line in enumerate(last_lines):
        if is_complete_line(line, separator, field_count):
            return count
    # Every record spans lines, so the quotes are not stray and their parity is reliable.
    quote_count = sum(line.count('"') for line in lines)
    for count, line in enumerate(last_lines):
        if quote_count % 2 == 0:
            return count
        quote_count -= line.count('"')
    return len(last_lines)


def _parse_quoted_record(
    record_lines: list[str], next_lines: Iterator[str], separator: str
) -> list[str] | None:
    """Return a record's fields, or None if its quoting is malformed.

    `record_lines` has the first line, and gets each of the `next_lines` that is consumed.
    """

    def iter_lines() -> Iterator[str]:
        yield record_lines[0]
        for line in islice(next_lines, MAX_RECORD_LINES - 1):
            record_lines.append(line)
            yield line

    try:
        return next(
            csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        return None


def _has_stray_quotes(
    record_lines: Sequence[str],
    parsed_count: int,
    separator: str,
    field_count: int,
    line_number: int,
) -> bool:
    """Return whether a record of `parsed_count` fields results from pairing unrelated quotes."""
    if len(record_lines) == 1:
        return separator == "\t" and parsed_count < field_count == record_lines[0].count("\t") + 1
    row_lengths = {field_count, field_count + 1} if field_count else set()  # R adds a row name.
    if parsed_count > 1:
        row_lengths.add(parsed_count)
    lengths = (_count_fields(line, separator, field_count) for line in record_lines)
    if sum(length in row_lengths for length in lengths) < 2:
        return False
    if separator != "\t":  # Unlike a tab, this separator is common inside text.
        raise InputError(
            f"Line {line_number} opens a quote that line {line_number + len(record_lines) - 1} "
            "closes, but the lines look like separate rows. Remove the stray quotes or, if they "
            "enclose one value, remove its line breaks."
        )
    return True


def _count_fields(line: str, separator: str, field_count: int) -> int:
    return len(_split_irregular_line(line, separator, field_count))


def _split_unquoted_line(line: str, separator: str) -> list[str]:
    line = line.rstrip("\n")
    if not line:
        return []
    fields = line.split(separator)
    if separator == " ":
        return [field for field in fields if field]
    if line[0] == " " or f"{separator} " in line:
        return [field.lstrip(" ") for field in fields]
    return fields


def _split_irregular_line(line: str, separator: str, field_count: int) -> list[str]:
    """Split one line, unquoting the well-formed fields and keeping any other quote as text."""
    if '"' not in line:
        return _split_unquoted_line(line, separator)
    line = line.rstrip("\n")
    pattern = _compile_field_pattern(separator)
    if separator == "\t" and line.count("\t") + 1 == field_count:
        matches = [match for field in line.split("\t") for match in pattern.findall(f"{field}\t")]
    else:
        matches = pattern.findall(line + separator)
    return [
        quoted.replace('""', '"') or escaped.replace('\\"', '"') or unquoted
        for escaped, quoted, unquoted in matches
    ]


@cache
def _compile_field_pattern(separator: str) -> re.Pattern[str]:
    """Return the pattern of one field and the separator that follows it."""
    end = re.escape(separator)
    return re.compile(rf" *(?:(?:{_BACKSLASH_QUOTED_FIELD}|{QUOTED_FIELD}) *|([^{end}]*)){end}")
