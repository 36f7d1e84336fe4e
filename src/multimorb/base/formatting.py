"""Formatting of counts, lists, estimates and p-values for messages and reports."""

import math
from collections.abc import Iterable

_MIN_PRINTED_P = 1e-300
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: "1 variant" or "1,200 variants"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_list(items: Iterable[object], *, max_items: int = 8, conjunction: str = "and") -> str:
    """Join `items` as "a, b and c", or as "a, b and 5 more" if there are over `max_items`."""
    labels = [str(item) for item in items]
    if len(labels) > max_items:
        labels[max_items:] = [f"{len(labels) - max_items:,} more"]
    if len(labels) <= 1:
        return "".join(labels)
    return f"{', '.join(labels[:-1])} {conjunction} {labels[-1]}"


def format_number(value: float) -> str:
    """Format `value` to three significant digits, or as an integer if it is from 100 to 1e9."""
    if 100 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def format_interval(estimate: float, low: float, high: float) -> list[str]:
    """Format `estimate` and its confidence limits with the same number of decimals.

    The decimals give the distance from `estimate` to the nearer limit two significant digits.
    """
    half_width = min(estimate - low, high - estimate)
    if not 1e-6 < half_width < 1e6 or not abs(high) < 1e6:
        return [format_number(value) for value in (estimate, low, high)]
    decimals = max(0, 1 - math.floor(math.log10(half_width)))
    return [f"{value:z.{decimals}f}" for value in (estimate, low, high)]


def format_p_value(p: float) -> str:
    """Format a p-value to two significant digits. One that underflowed to 0 gives "<1e-300"."""
    if p >= 1e-3:
        return f"{p:#.2g}"
    if p >= _MIN_PRINTED_P:
        return f"{p:.1e}"
    return f"<{_MIN_PRINTED_P:g}"


def format_p_statement(p: float) -> str:
    """Format a p-value for a sentence: "p = 0.030" or "p < 1e-300"."""
    return f"p = {format_p_value(p)}".replace("= <", "< ")


def format_threshold(p: float) -> str:
    """Typeset a significance threshold without rounding: 5e-8 gives "5 × 10⁻⁸"."""
    mantissa, _, exponent = f"{p:g}".partition("e-")
    if not exponent:
        return mantissa
    return f"{mantissa} × 10⁻{exponent.lstrip('0').translate(_SUPERSCRIPT_DIGITS)}"
