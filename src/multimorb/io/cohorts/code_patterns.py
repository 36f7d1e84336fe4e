"""Expansion of the entries of a code list, such as E11*, 250.x0 and I20-I25, to ICD prefixes."""

import re
from itertools import product

from multimorb.base.errors import InputError

_ICD_CODE = r"(?:[A-Z]\d[\dA](?:\.?[\dA-Z]{1,4})?|\d{3}(?:\.?[\dX]{1,2})?|E\d{3}\.[\dX])"
_RANGE_BOUND = r"([A-Z]\d{2,3}(?:\.?\d{1,2})?|\d{3}(?:\.?\d{1,2})?)(?:\.?X{1,2})?"
_RANGE = re.compile(rf"{_RANGE_BOUND}\s*(?:[-‐–—]|TO)\s*{_RANGE_BOUND}")  # noqa: RUF001
_LIST_ITEM = re.compile(rf"{_ICD_CODE}\.?[*%]?|{_RANGE.pattern}")
_TRAILING_WILDCARD = re.compile(r"(.*?[^.])\.*[*%]+")
#: Characters at the end of an ICD code that stand for any subdivision, as in E11.x and I10X.
_ICD_FILLER = re.compile(r"(?:(?<=^[A-Z]\d\d)|(?<=^\d{3})|(?<=\.\d)|(?<=^E\d{3}))\.?X{1,2}$")
_PARTIAL_CATEGORY = re.compile(r"[A-Z\d]\d?")
_ICD9_WITH_WILDCARD = re.compile(r"\d{3}\.?X\d")


def split_entry(entry: str) -> list[str]:
    """Split a cell that lists several ICD codes, as "I21, I22" does. Other text is one item."""
    items = re.split(r"\s*[,;|]\s*", entry.strip(",;| "))
    return items if all(_LIST_ITEM.fullmatch(item.upper()) for item in items) else [entry]


def parse_wildcard(item: str) -> str | None:
    """Return the text before a trailing * or %, or None if `item` has no such wildcard."""
    match = _TRAILING_WILDCARD.fullmatch(item)
    return match[1] if match else None


def expand_icd_pattern(item: str) -> list[str]:
    """Return the codes of a range, or of a code with a wildcard. Other text is one code."""
    stem = parse_wildcard(item)
    pattern = (stem or item).upper()
    if stem and _PARTIAL_CATEGORY.fullmatch(pattern):
        return _expand_range(pattern.ljust(3, "0"), pattern.ljust(3, "9"), item)
    if match := _RANGE.fullmatch(pattern):
        return _expand_range(match[1], match[2], item) or [item]
    if _ICD9_WITH_WILDCARD.fullmatch(pattern):
        return [pattern.replace("X", digit) for digit in "0123456789"]
    return [_ICD_FILLER.sub("", pattern)]


def _expand_range(first: str, last: str, item: str) -> list[str]:
    """Return the shortest dotless prefixes that cover the codes from `first` to `last`."""
    if first[0].isdigit() != last[0].isdigit():
        return []
    # A range of ICD-9's external causes, such as E810-E819, must not become the category E81.
    min_length = 4 if re.match(r"E\d{3}", first) else 3
    first = first.replace(".", "")
    last = last.replace(".", "")
    length = max(len(first), len(last))
    low = first.ljust(length, "0")
    high = last.ljust(length, "9")
    if low > high:
        raise InputError(f"The range {item!r} of `map` ends before it starts.", parameter="map")
    initials = [chr(point) for point in range(ord(low[0]), ord(high[0]) + 1)]
    pending = ["".join(characters) for characters in product(initials, *["0123456789"] * 2)]
    prefixes = []
    while pending:
        prefix = pending.pop()
        is_covered = low <= prefix.ljust(length, "0") and prefix.ljust(length, "9") <= high
        if is_covered and len(prefix) >= min_length:
            prefixes.append(prefix)
        elif low[: len(prefix)] <= prefix <= high[: len(prefix)]:
            pending += [prefix + digit for digit in "0123456789"]
    return prefixes
