"""Rendering of the library's parameter names as command-line flags.

Library messages name Python parameters in backticks, optionally with a value: `r2`, `paper=True`
or `build="GRCh37"`. On the terminal, these become `--r2`, `--paper` and `--build GRCh37`.
"""

import ast
import re
import shlex
from collections.abc import Callable, Collection
from contextvars import ContextVar

#: Lists the flags of the running command. It is called only when a message names a parameter.
COMMAND_FLAGS: ContextVar[Callable[[], Collection[str]]] = ContextVar("command_flags")
_PARAMETER_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]+))?`")


def format_flags(message: str, flags: Collection[str]) -> str:
    """Return `message` with each backticked parameter that is among `flags` written as its flag."""

    def format_flag(match: re.Match[str]) -> str:
        name = match["name"].replace("_", "-")
        literal = match["value"]
        if literal == "False":
            return f"--no-{name}" if f"--no-{name}" in flags else match[0]
        if f"--{name}" not in flags:
            return match[0]
        if literal is None or literal == "True":
            return f"--{name}"
        return f"--{name} {_format_literal(literal)}"

    return _PARAMETER_PATTERN.sub(format_flag, message)


def _format_literal(literal: str) -> str:
    """Convert a Python literal to arguments: ["a", "b"] gives a b, and {"a": "b"} gives a=b."""
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError):  # A placeholder, such as NAME.
        return literal
    match value:
        case dict():
            return " ".join(f"{key}={_quote_argument(item)}" for key, item in value.items())
        case list() | tuple():
            return " ".join(map(_quote_argument, value))
        case str():
            return _quote_argument(value)
    return literal


def _quote_argument(value: object) -> str:
    """Return `value` as a shell argument that users can paste."""
    return "none" if value is None else shlex.quote(str(value))
