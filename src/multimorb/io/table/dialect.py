"""Detection of the field separator and the header line of delimited text."""

import csv
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

#: Returns whether a cell is a column name that the caller recognises.
HeaderPredicate = Callable[[str], bool]
#: Returns the column names of a headerless table, given its number of columns.
DefaultNames = Callable[[int], list[str]]

#: UK Biobank's complete table has about 30,000 columns.
MAX_COLUMNS = 100_000
#: Number of leading rows that are searched for the header.
HEADER_SEARCH_ROWS = 200
#: Number of leading rows from which the titles and the width of a headerless table are inferred.
TITLE_SEARCH_ROWS = 50
_HEADER_SEARCH_CHARACTERS = 2_000
#: Candidate separators. The earlier one wins a tie.
_SEPARATORS = "\t,;| "
_BED_KEYWORDS = ("track", "browser")
_TAB_DELIMITED_NUMBER = re.compile(r"\t-?\d+([.,]\d+)?(\t|$)")


class HeaderMatch(NamedTuple):
    """The first row with the maximum number of recognised column names."""

    row_index: int
    name_count: int


def find_header_row(rows: Iterable[Sequence[str]], is_column_name: HeaderPredicate) -> HeaderMatch:
    """Search the first `HEADER_SEARCH_ROWS` of `rows` for the header."""
    counts = [sum(map(is_column_name, row)) for row in islice(rows, HEADER_SEARCH_ROWS)] or [0]
    max_count = max(counts)
    return HeaderMatch(counts.index(max_count), max_count)


def find_header(lines: Sequence[str], is_column_name: HeaderPredicate) -> tuple[int, str]:
    """Return the line index and the separator that maximise the number of recognised names.

    Leading "##" metadata lines, as in VCF, do not count towards the search limit.
    """
    start = next((i for i, line in enumerate(lines) if not line.startswith("##")), 0)
    if _is_standard_tsv(lines[start : start + 2], is_column_name):
        return start, "\t"

    # Lines are split one by one, so that a stray quote in a title cannot absorb the header.
    prefixes = [
        line[:_HEADER_SEARCH_CHARACTERS] for line in lines[start : start + HEADER_SEARCH_ROWS]
    ]
    matches = {
        separator: find_header_row(
            (_split_line(prefix, separator) for prefix in prefixes), is_column_name
        )
        for separator in _SEPARATORS
    }
    separator, runner_up, *_ = sorted(matches, key=lambda key: -matches[key].name_count)
    # Spaces also split names such as "Lower 95% CI" into words that may be recognised.
    if separator == " " and matches[runner_up].name_count > 1:
        table_lines = islice(lines, start + matches[runner_up].row_index, None)
        if _has_aligned_first_row(table_lines, runner_up):
            separator = runner_up
    return start + matches[separator].row_index, separator


def find_first_row(lines: Sequence[str]) -> tuple[int, str]:
    """Return the line index of the first data row, and the separator, of a headerless table."""
    tokens = [line.strip('",;\n').split() for line in lines]
    start = count_title_rows(tokens[:TITLE_SEARCH_ROWS])
    data_indices = [
        i
        for i, line_tokens in enumerate(tokens)
        if line_tokens
        and not line_tokens[0].startswith("#")
        and (i >= start or _TAB_DELIMITED_NUMBER.search(lines[i]))
    ]
    # Any whitespace separates fields, as in PLINK, unless only tabs give a constant field count.
    tab_counts = {lines[i].count("\t") for i in data_indices}
    token_counts = {len(tokens[i]) for i in data_indices}
    if len(tab_counts) == 1 and tab_counts != {0} and len(token_counts) > 1:
        return data_indices[0], "\t"
    first_tokens = lines[start].split()
    for separator in ";,":
        if (
            first_tokens
            and separator in first_tokens[0]
            and all(token.endswith(separator) for token in first_tokens[:-1])
        ):
            return start, separator
    return start, " "


def count_title_rows(rows: Sequence[Sequence[str]]) -> int:
    """Count the blank, comment and title rows above a headerless table. Rows are lists of words."""
    modal_length = statistics.mode([len(row) for row in rows[::-1] if row] or [0])
    for index, row in enumerate(rows):
        if not row or row[0].startswith(("#", "sep=")) or row[0] in _BED_KEYWORDS:
            continue
        numeric_count = sum(any(map(str.isdigit, word)) for word in row)
        if len(row) == modal_length or 2 * numeric_count > len(row):
            return index
    return 0


def count_filled_columns(rows: Iterable[Sequence[str]]) -> int:
    """Count the columns up to the last one that has a non-blank cell."""
    return max((i + 1 for row in rows for i, cell in enumerate(row) if cell.strip()), default=0)


def _is_standard_tsv(first_lines: Sequence[str], is_column_name: HeaderPredicate) -> bool:
    """Return whether two lines are a fully recognised header and a row, so no search is needed."""
    if len(first_lines) != 2:
        return False
    header, row = (line.rstrip("\n").split("\t") for line in first_lines)
    return 3 < len(header) == len(row) <= MAX_COLUMNS and all(map(is_column_name, header))


def _has_aligned_first_row(lines: Iterable[str], separator: str) -> bool:
    """Return whether the first two non-blank `lines` have the same field count, above 1."""
    non_blank_lines = (line for line in lines if line.strip())
    header, *rows = (_split_line(line, separator) for line in islice(non_blank_lines, 2))
    return all(len(row) == len(header) > 1 for row in rows)


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # The parser reports the line if it belongs to the table.
        return []
