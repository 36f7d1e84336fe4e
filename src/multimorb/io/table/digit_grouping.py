"""Removing thousands separators from a column of numbers, such as 17 300, 17'300 or 17,300.

A single comma or point before three digits may be a thousands separator or a decimal mark. It is
resolved from the other values of its column, then from the table's other columns, or rejected.
"""

import polars as pl

from multimorb.io.table.numbers import AMBIGUOUS_NUMBER, LEADING_GROUP, SPACING, find_decimal_marks
from multimorb.io.table.table import Table

_MARK_NAMES = {".": "point", ",": "comma"}
#: A number with a thousands separator that cannot be a decimal mark, by separator.
_GROUPED_NUMBERS = {
    SPACING: rf"^{LEADING_GROUP}({SPACING}\d{{3}})+([.,]\d+)?$",
    "[,]": rf"^{LEADING_GROUP},\d{{3}}((,\d{{3}})+|(,\d{{3}})*\.\d+)$",
    "[.]": rf"^{LEADING_GROUP}\.\d{{3}}((\.\d{{3}})+|(\.\d{{3}})*,\d+)$",
}
_SAMPLE_ROWS = 100


def has_ambiguous_points(text: pl.Series) -> bool:
    """Return whether a column that casts to floats may use the point as a thousands separator."""
    if text.dtype != pl.String:
        return False
    first_values = text.head(_SAMPLE_ROWS)
    is_decimal = ~first_values.str.contains(AMBIGUOUS_NUMBER)
    if (is_decimal & first_values.str.contains(".", literal=True)).any():
        return False
    return text.str.contains(".", literal=True).any()


def remove_thousands_separators(table: Table, index: int, warnings: list[str]) -> pl.Series:
    """Return the text of column `index` without thousands separators. Other text is unchanged."""
    text = table.cells[str(index)]
    values = text.unique().drop_nulls()
    stripped = values.str.strip_chars()
    decimal_marks = find_decimal_marks(stripped)
    separators = set()
    ungrouped = stripped
    for separator, pattern in _GROUPED_NUMBERS.items():
        if (is_grouped := stripped.str.contains(pattern)).any():
            separators.add(separator)
            ungrouped = stripped.str.replace_all(separator, "").zip_with(is_grouped, ungrouped)
    is_ambiguous = stripped.str.contains(AMBIGUOUS_NUMBER)
    is_mostly_text = 2 * stripped.str.contains(r"\d").sum() < len(stripped)
    if is_ambiguous.any() and not is_mostly_text:
        marks = set(stripped.filter(is_ambiguous).str.extract(r"([.,])"))
        mark = min(marks)
        if len(marks) > 1 or len(decimal_marks) > 1:
            is_separator = None
        elif decimal_marks:
            # A single 21,345 among 21.5 and 30.25 may be a typing error.
            is_separator = None
            if mark in decimal_marks:
                is_separator = False
            elif f"[{mark}]" in separators:
                is_separator = True
        elif separators:
            is_separator = False
        else:
            is_separator = _infer_from_table(table, stripped, mark)
            if is_separator:
                warnings.append(
                    f"Read the {_MARK_NAMES[mark]} in {table.names[index]} as a thousands "
                    "separator, because the other columns use a different decimal mark."
                )
        if is_separator is None:
            row = text.str.strip_chars().str.contains(AMBIGUOUS_NUMBER).arg_true()[0]
            _reject_ambiguous_number(table, index, row)
        if is_separator:
            ungrouped = stripped.str.replace(r"[.,]", "").zip_with(is_ambiguous, ungrouped)
    if ungrouped.equals(stripped):
        return text
    return text.replace_strict(values, ungrouped, default=None, return_dtype=pl.String)


def _infer_from_table(table: Table, values: pl.Series, mark: str) -> bool | None:
    """Return whether `mark` separates thousands in `values`, or None if that is undecidable."""
    if len(table.decimal_marks) == 1:
        return mark not in table.decimal_marks
    if mark == "," or table.separator == ";":
        return None
    # A program that writes 17.300 for 17.3 would write 950 as 950.000. 777 or 999 may be a code.
    integers = values.filter(values.str.contains(r"^[1-9]\d\d$")).cast(pl.Int64)
    if values.str.contains(r"\.\d\d0$").any() and (integers % 111 != 0).any():
        return None
    return False


def _reject_ambiguous_number(table: Table, index: int, row: int) -> None:
    value = table.cells[str(index)][row].strip()
    mark = "," if "," in value else "."
    table.raise_error(
        f"{table.names[index]} is {value!r}, and the table does not show whether the "
        f"{_MARK_NAMES[mark]} is a thousands separator or a decimal mark. Write the column without "
        f"thousands separators, as {value.replace(mark, '')}, or with four decimals, as {value}0.",
        row,
    )
