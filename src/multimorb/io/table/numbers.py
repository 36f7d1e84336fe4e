"""Parsing of numbers with decimal commas, thousands separators or typeset exponents."""

from collections.abc import Callable

import polars as pl

#: Lower-case tokens that denote a missing value.
MISSING_VALUES = ["", ".", "-", "–", "—", "na", "n/a", "#na", "#n/a", "<na>", "nan", "null", "none"]
#: Lower-case error values of spreadsheet formulas.
SPREADSHEET_ERRORS = [
    "#ref!",
    "#name?",
    "#value!",
    "#div/0!",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
]
#: The sign and digits before the first thousands separator.
LEADING_GROUP = r"[-+−]?[1-9]\d{0,2}"
#: The thousands separators that are never decimal marks: spaces and apostrophes.
SPACING = "[\\s'\u2019\u02bc]"
#: A number whose point or comma may be a thousands separator or a decimal mark.
AMBIGUOUS_NUMBER = rf"^{LEADING_GROUP}[.,]\d{{3}}$"
#: An integer part with thousands separators (group 1), and an optional fractional part (group 2).
_GROUPED_NUMBER = r"^([1-9]\d{0,2}(?:[\s'’,.]\d{3})+)([.,](?:\d{1,2}|\d{4,}))?$"  # noqa: RUF001
_SUPERSCRIPTS = dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+", strict=True))


def normalise_numbers(text: pl.Series, *, allow_grouping: bool = False) -> pl.Series:
    """Rewrite typeset numbers, such as "−1,2 × 10⁻⁸*", in a notation that casts to float.

    `allow_grouping` also removes thousands separators. It suits counts, which are integers.
    """
    text = (
        text.str.strip_chars()
        .str.replace_many(_SUPERSCRIPTS)
        .str.replace_all(r"[−–‐‑]\s?([\d.,])", "-$1")  # noqa: RUF001
        .str.replace(r"(\d)\s*[×xX*·]\s*10\s*\^?\s*([-+]\d+)", "${1}e$2")
        .str.replace(r"(\d)\s*[*†‡§¶]+$", "$1")
    )
    if allow_grouping:
        integer_part, fractional_part = text.str.extract_groups(_GROUPED_NUMBER).struct.unnest()
        ungrouped = integer_part.str.replace_all(r"\D", "") + fractional_part.fill_null("")
        text = ungrouped.fill_null(text)
    return text.str.replace(",", ".", literal=True)


def find_decimal_marks(text: pl.Series) -> frozenset[str]:
    """Return the decimal marks, of "." and ",", that unambiguous numbers in `text` imply."""
    text = text.filter(~text.str.contains(AMBIGUOUS_NUMBER))
    return frozenset(
        mark
        for mark, separator in (".,", ",.")
        if text.str.contains(
            rf"^[-+−]?(\d|{SPACING}|[{separator}]\d{{3}})*[{mark}]\d+([eE][-+]?\d+)?$"
            rf"|^{LEADING_GROUP}([{separator}]\d{{3}}){{2,}}$"
        ).any()
    )


def parse_floats(text: pl.Series) -> pl.Series:
    """Parse plain and typeset numbers as Float64. Any other text gives null."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values
    return replace_where(
        values,
        values.is_null() & ~text.is_in(["", "NA"]),
        lambda rows: normalise_numbers(text[rows]).cast(pl.Float64, strict=False),
    )


def replace_where(
    values: pl.Series, mask: pl.Series, compute_replacements: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Replace the `values` where `mask` is true with `compute_replacements(row_indices)`.

    Unlike `pl.when`, this evaluates a slow replacement only on the masked rows.
    """
    rows = mask.arg_true()
    if len(rows) == len(values):
        return compute_replacements(rows)
    if rows.is_empty():
        return values
    return values.clone().scatter(rows, compute_replacements(rows))
