"""Redaction of warnings for exportable output.

A warning may quote an ID, a value, an age or a code in any form, so no pattern can find those. The
filter is an allowlist instead: it retains the text that is a string literal of this package, and
replaces whatever was interpolated. A new or reworded warning is therefore redacted without being
registered, and a warning from a module outside `_SOURCE_MODULES` is redacted in full.

Literal text is never masked, so a warning must not select a literal by the size of a count.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from multimorb.base.disclosure import DisclosureRule

REDACTED = "[…]"
#: The modules and packages whose warnings can reach a result on person-level data.
_SOURCE_MODULES = ("cohort", "data", "genetics", "io", "trajectories")
#: Counts of these are exact in a redacted warning. Any other count is treated as of people.
_NON_PERSON_NOUNS = ("column", "disease", "endpoint", "field", "file", "trait", "variant")
#: An interpolated integer without a noun is a count only if one of these literals follows it.
_COUNT_SUFFIXES = (" of the ", " people", " samples", " rows")
_INTEGER = r"\d{1,3}(?:,\d{3})*"
_COUNT_AND_NOUN = re.compile(rf"(?P<digits>{_INTEGER}) (?P<noun>[a-zA-Z][a-zA-Z -]*?)s?")
_PERSON_COUNT = re.compile(
    rf"(?<![\w.,-]){_INTEGER}(?![\w%]|[.,]\d| (?:{'|'.join(_NON_PERSON_NOUNS)}))"
)
#: The start of the records describes a study and no person.
_STUDY_PROPERTY = re.compile(
    r"^Records were inferred to (?:begin in|begin at age|cover the last) [\d-]+"
    r"(?: years of follow-up)?(?=:)"
)
_QUOTED_VALUE = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)""")
_CLAUSE_SEPARATOR = re.compile(r"([:;.](?: |$))")
#: One or two words between two redactions may belong to a name, such as that of a disease.
_ADJACENT_REDACTIONS = re.compile(
    rf"{re.escape(REDACTED)}(?:[ ,;.()]*(?:\w+ (?:\w+ )?)?{re.escape(REDACTED)}\)?)+"
)


class _MessageSegment(NamedTuple):
    """A maximal run of literal text, or of interpolated text, in a warning."""

    text: str
    is_literal: bool


def redact_warnings(
    warnings: Sequence[str], rule: DisclosureRule, public_names: Collection[str] = ()
) -> tuple[str, ...]:
    """Return `warnings` without any interpolated text, except for counts and `public_names`.

    Counts of people are rounded to a multiple of `rule.min_count`. If any count is small, the other
    counts are redacted too, because a total minus the large counts would bound the small count.
    """
    if not rule.is_active:
        return tuple(warnings)
    messages = [_split_message(warning, public_names) for warning in warnings]
    has_small_count = any(
        rule.is_small(_parse_integer(digits))
        for segments in messages
        for segment in segments
        if not segment.is_literal
        for digits in _PERSON_COUNT.findall(segment.text)
    )
    return tuple(_redact_message(segments, rule, has_small_count) for segments in messages)


def _split_message(message: str, public_names: Collection[str]) -> list[_MessageSegment]:
    """Split `message` into alternating literal and interpolated segments."""
    is_literal = [False] * len(message)
    for phrase in (*_load_phrases(), *public_names):
        if phrase and phrase in message:
            # A phrase starts neither inside a word nor at the noun after a count.
            left_boundary = r"(?<![\w-])(?<!\d )" if phrase[0].isalnum() else ""
            right_boundary = r"(?![\w-])" if phrase[-1].isalnum() else ""
            for match in re.finditer(left_boundary + re.escape(phrase) + right_boundary, message):
                is_literal[match.start() : match.end()] = [True] * len(phrase)
    if prefix := _STUDY_PROPERTY.match(message):
        is_literal[: prefix.end()] = [True] * prefix.end()
    for match in _QUOTED_VALUE.finditer(message):  # A quoted value may itself contain a phrase.
        if not is_literal[match.start()]:
            is_literal[match.start() : match.end()] = [False] * len(match[0])
    runs = groupby(zip(is_literal, message, strict=True), key=itemgetter(0))
    return [
        _MessageSegment("".join(character for _, character in run), is_literal_run)
        for is_literal_run, run in runs
    ]


def _redact_message(
    segments: Sequence[_MessageSegment], rule: DisclosureRule, has_small_count: bool
) -> str:
    """Join `segments`, with each clause of the interpolated segments redacted."""
    output = []
    for index, segment in enumerate(segments):
        if segment.is_literal:
            output.append(segment.text)
            continue
        *tokens, last_clause = _CLAUSE_SEPARATOR.split(segment.text)
        for clause, separator in zip(tokens[::2], tokens[1::2], strict=True):
            output += [_redact_clause(clause, "", rule, has_small_count), separator]
        next_literal = segments[index + 1].text if index + 1 < len(segments) else ""
        output.append(_redact_clause(last_clause, next_literal, rule, has_small_count))
    return _ADJACENT_REDACTIONS.sub(REDACTED, "".join(output))


def _redact_clause(
    clause: str, next_literal: str, rule: DisclosureRule, has_small_count: bool
) -> str:
    """Return the masked form of an interpolated `clause` that is a count, or else `REDACTED`."""
    if not re.search(r"\w", clause):
        return clause
    match = _COUNT_AND_NOUN.fullmatch(clause)
    if match and match["noun"] in _load_literals():
        if match["noun"] in _NON_PERSON_NOUNS:
            return clause
        count = _parse_integer(match["digits"])
        suffix = " people" if match["noun"] in ("person", "people") else f" {match['noun']}s"
    elif re.fullmatch(_INTEGER, clause) and next_literal.startswith(_COUNT_SUFFIXES):
        count = _parse_integer(clause)
        suffix = ""
    else:
        return REDACTED
    if count < rule.min_count:
        return f"{rule.mask_count(count)}{suffix}"
    if has_small_count:
        return f"{REDACTED}{suffix}"
    return f"about {round(count / rule.min_count) * rule.min_count:,}{suffix}"


def _parse_integer(digits: str) -> int:
    return int(digits.replace(",", ""))


@cache
def _load_phrases() -> tuple[str, ...]:
    """Return the literals that are sentences or fragments of f-strings, and not data values."""
    return tuple(
        literal
        for literal in _load_literals()
        if " " in literal
        and re.search("[a-zA-Z]", literal)
        and (literal[0] in " ,;:.)" or literal[-1] in " .:(")
    )


@cache
def _load_literals() -> frozenset[str]:
    """Return the string literals of `_SOURCE_MODULES`, from their cached bytecode."""
    literals: set[str] = set()
    for path in _iter_source_paths():
        if code := SourceFileLoader(path.stem, str(path)).get_code(path.stem):
            literals.update(_iter_literals(code))
    return frozenset(literals)


def _iter_source_paths() -> Iterator[Path]:
    """Yield the source files of `_SOURCE_MODULES`, without importing them."""
    for name in _SOURCE_MODULES:
        spec = find_spec(f"multimorb.{name}")
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"_SOURCE_MODULES names {name!r}, which does not exist.")
        path = Path(spec.origin)
        yield from path.parent.rglob("*.py") if spec.submodule_search_locations else [path]


def _iter_literals(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_literals(constant)
        elif isinstance(constant, str):
            yield constant
