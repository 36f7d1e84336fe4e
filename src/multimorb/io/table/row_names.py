"""Deciding whether the extra value in rows that are longer than their header is a row name.

R's write.table omits the name of the first column, but a program or an editor may omit any other.
Each position of the unnamed column is therefore scored by the number of columns whose values would
contradict their names, such as rsIDs under CHR or fractions under IID.
"""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from itertools import accumulate

from multimorb.base.errors import InputError
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.numbers import MISSING_VALUES

#: Returns whether a column's non-missing values suit its name.
_Validator = Callable[[Sequence[str]], bool]

_MIN_VALID_FRACTION = 0.8
#: Mismatches by which an alignment must win to override a trailing separator or an empty name.
_DECISIVE_MARGIN = 2
#: With this many rows, distinct integers are more probably identifiers than measurements.
_MIN_DISTINCT_ROWS = 30
#: Integers from this value up are more probably sample IDs than row numbers.
_MIN_SAMPLE_ID = 1_000_000
#: A row number. R appends ".1", ".2" and so on to a row that is selected more than once.
_ROW_NUMBER = re.compile(r"(0|[1-9]\d{0,9})(\.[1-9]\d?)?")
_QUOTED_ROW_NUMBER = re.compile(r'"\d+"(?=[\s,;|]).*[\s,;|](-?\d[\d.e+-]*|NA)([\s,;|]|$)')

_SAMPLE_ID_NAME = (
    r"(f_|participant_)?eid|[ip]?id|id_2|(pat|finngen|row)id"
    r"|(person|participant|patient|subject|sample)(_?id)?"
)
_VARIANT_NAME = r"(hm_)?(snps?|rs|rsids?|variant|marker)(_?(id|name|number))?"
_LABEL_NAME = (
    r"fid|id_1|(?!chr)(\w+_)?(id|name|code|label|symbol)|gene|trait|phenotype|disease|endpoint|exposure"
    r"|outcome|locus|file|index|predictor|probe|protein1?|entrez|ensembl|p1"
)
_UKB_FIELD = r"(participant_)?(f_|p)?{}(_i?0)*"
#: Columns of a table with a row for each event, in which a sample ID may repeat.
_EVENT_NAME = re.compile(
    r"code|icd|diag|dx|disease|endpoint|condition|observation|event|visit|instance|ins_index|^date$"
)
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w{1,9}[-/. ](\d\d){1,2})([ T].*)?")


def has_quoted_row_number(lines: Sequence[str]) -> bool:
    """Return whether any line starts with a quoted integer but has unquoted numbers, as from R."""
    return any(map(_QUOTED_ROW_NUMBER.match, lines))


def has_row_names(
    names: Sequence[str],
    rows: Sequence[tuple[int, Sequence[str]]],
    *,
    is_row_number_quoted: bool = False,
) -> bool:
    """Return whether the first value of each numbered row is a row name that `names` omits.

    Raise `InputError` if all `rows` have more values than `names`, and no evidence shows that.
    """
    name_count = max((i + 1 for i, name in enumerate(names) if name), default=0)
    if not name_count or not rows or any(len(row) <= name_count for _, row in rows):
        return False
    is_header_short = all(len(row) > len(names) for _, row in rows) and any(
        value.strip() for _, row in rows for value in row[len(names) :]
    )
    if not any(value.strip() for _, row in rows for value in row[name_count + 1 :]):
        columns = [[row[i].strip() for _, row in rows] for i in range(name_count + 1)]
        normalised_names = [normalise_name(name) for name in names[:name_count]]
        mismatches = _count_mismatches(normalised_names, columns)
        margin = mismatches[-1] - min(mismatches)
        if not is_header_short and margin < (1 if is_row_number_quoted else _DECISIVE_MARGIN):
            return False  # The rows end in a separator, or the last column has an empty name.
        is_first_unique = all(columns[0]) and len(set(columns[0])) == len(rows)
        if is_first_unique and names[0]:
            # R's quoting outweighs one mismatch, unless the first name labels fractions.
            is_label_invalid = _is_label_name(normalised_names[0]) and not _is_label(columns[1])
            if is_row_number_quoted and not is_label_invalid:
                if mismatches[0] <= min(mismatches) + 1:
                    return True
            elif _is_first_column_unnamed(normalised_names, columns, mismatches):
                return True
    elif not is_header_short:
        return False
    line_number, row = rows[0]
    if sum(any(map(str.strip, row[name_count:])) for _, row in rows) == 1 < len(rows):
        return False  # Only one row is too long, which `TableHeader.build_table` reports.
    raise InputError(
        f"Line {line_number} has {len(row):,} values, but the header has {name_count:,} names: the "
        "rows have more values than the header, and nothing shows that they start with R's row "
        "names. Add the missing column name to the header, or check for a separator inside a "
        "value, as in 60,000. If they are row names, start the header with a name for them."
    )


def _count_mismatches(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[int]:
    """Return, for each index of the unnamed column, the number of names with unsuitable values."""
    has_events = any(map(_EVENT_NAME.search, names))
    shifted_count = 0
    changes = []
    for index, name in enumerate(names):
        validator = _find_validator(name, has_events=has_events)
        is_unshifted_invalid = _is_invalid(columns[index], validator)
        is_shifted_invalid = _is_invalid(columns[index + 1], validator)
        shifted_count += is_shifted_invalid
        changes.append(is_unshifted_invalid - is_shifted_invalid)
    return list(accumulate(changes, initial=shifted_count))


def _is_first_column_unnamed(
    names: Sequence[str], columns: Sequence[Sequence[str]], mismatches: Sequence[int]
) -> bool:
    """Return whether the evidence favours row names, given that the first column is unique."""
    first_column = columns[0]
    if first_column == columns[1]:  # The row names copy the identifiers.
        return mismatches[0] <= min(mismatches)
    if mismatches[0] != min(mismatches[1:]):
        return mismatches[0] < min(mismatches[1:])
    is_label = _is_label_name(names[0])
    if all(map(_ROW_NUMBER.fullmatch, first_column)):
        if not is_label or names[0] in ("fid", "id_1"):  # The IID that follows was scored.
            return True
        # The first column may equally contain the labels, so the second must look like them.
        second_column = columns[1]
        is_distinct = len(set(second_column)) == len(second_column)
        if re.fullmatch(_SAMPLE_ID_NAME, names[0]):
            return (
                min(map(float, first_column)) < _MIN_SAMPLE_ID
                and _is_label(second_column)
                and (is_distinct or _is_sample_id(second_column) or mismatches[0] < mismatches[-1])
            )
        return _is_label(second_column) and (is_distinct or _is_text(second_column))
    if is_label or not _is_text(first_column):
        return False
    # Named rows, as in a matrix, unless the recognised names also suit the unshifted columns.
    return mismatches[0] < mismatches[-1] or all(
        validator is None or _is_invalid(column, validator)
        for validator, column in zip(map(_find_validator, names), columns, strict=False)
    )


def _is_label_name(name: str) -> bool:
    return bool(re.fullmatch(f"{_SAMPLE_ID_NAME}|{_VARIANT_NAME}|{_LABEL_NAME}", name))


def _is_invalid(column: Sequence[str], validator: _Validator | None) -> bool:
    if validator is None:
        return False
    values = [value for value in column if value.lower() not in MISSING_VALUES]
    return bool(values) and not validator(values)


def _find_validator(name: str, *, has_events: bool = False) -> _Validator | None:
    if re.fullmatch(_SAMPLE_ID_NAME, name):
        return _is_label if has_events else _is_sample_id
    return next((validator for pattern, validator in _VALIDATORS if pattern.fullmatch(name)), None)


def _parse_number(value: str) -> float:
    """Return NaN if `value` is not a number."""
    try:
        return float(value.replace(",", "."))
    except ValueError:
        return math.nan


def _is_mostly(values: Sequence[str], predicate: Callable[[str], object]) -> bool:
    return sum(bool(predicate(value)) for value in values) >= _MIN_VALID_FRACTION * len(values)


def _is_text(values: Sequence[str]) -> bool:
    return _is_mostly(values, lambda value: math.isnan(_parse_number(value)))


def _is_label(values: Sequence[str]) -> bool:
    """Return whether `values` are integers or text, as opposed to fractions or dates."""
    return _is_mostly(
        values, lambda value: not (_parse_number(value) % 1 > 0 or _DATE.fullmatch(value))
    )


def _is_variant_name(values: Sequence[str]) -> bool:
    return _is_text(values) and not _is_allele(values)


def _is_sample_id(values: Sequence[str]) -> bool:
    if not _is_label(values):
        return False
    is_distinct = len(set(values)) == len(values)
    numbers = [_parse_number(value) for value in values]
    if any(map(math.isnan, numbers)):
        return is_distinct or _is_mostly(values, re.compile(r"\d").search)
    if statistics.median(map(abs, numbers)) >= _MIN_SAMPLE_ID:
        return True
    if not is_distinct:
        return False
    return (
        len(values) >= _MIN_DISTINCT_ROWS
        or numbers == sorted(numbers)
        or max(numbers) - min(numbers) < 2 * len(values)
        or statistics.median(numbers) >= 1000
    )


def _build_pattern_validator(pattern: str) -> _Validator:
    compiled = re.compile(pattern, re.IGNORECASE)
    return lambda values: _is_mostly(values, compiled.fullmatch)


def _build_range_validator(low: float, high: float) -> _Validator:
    return lambda values: _is_mostly(values, lambda value: low <= _parse_number(value) <= high)


_is_allele = _build_pattern_validator(r"[acgtn]+|[id1-4*]|<.+>")
_VALIDATORS: list[tuple[re.Pattern[str], _Validator]] = [
    (re.compile(name_pattern), validator)
    for name_pattern, validator in (
        (_VARIANT_NAME, _is_variant_name),
        (
            r"(hm_|snp_?)?chr(om(osome)?)?(_name|\d)?",
            _build_pattern_validator(r"chr.+|0?[1-9]|[12]\d|[xy]|xy|mt?|par\d"),
        ),
        (
            r"(hm_|snp_?|gen|chr_)?(pos(ition)?|bp)|base_pair_location",
            _build_pattern_validator(r"\d{3,}(\.0)?|[\d.]+e\+\d+"),
        ),
        (r"a[012]|n?ea|oa|ref|alt|allele_?[012ab]|\w+_allele", _is_allele),
        (r"(beta|effect|z|zscore|log_?odds|rg|weight)(_\w+)?", _build_range_validator(-1e3, 1e3)),
        (r"(se|sebeta|stderr|standard_error|or|odds_ratio)(_\w+)?", _build_range_validator(0, 1e3)),
        (r"p|p_?val(ue)?|fdr|(e?a|ma)f|\w*(freq|frq|frequency)", _build_range_validator(0, 1)),
        (r"n(_(eff|total|cases?|controls?))?|cases|controls", _build_range_validator(10, 1e9)),
        (r"(\w+_)?age", _build_range_validator(1.5, 130)),
        (
            rf"sex|gender|{_UKB_FIELD.format(31)}",
            _build_pattern_validator(r"[012](\.0)?|[fmw]|(fe)?male|(wo)?m[ae]n"),
        ),
        (
            rf"year_of_birth|birth_year|yob|{_UKB_FIELD.format(34)}",
            _build_range_validator(1800, 2200),
        ),
        (
            r"(\w+_)?date(time)?|date_of_\w+|dob|event_dt|epistart|admidate",
            _build_pattern_validator(rf"\d{{8}}|{_DATE.pattern}"),
        ),
        (r"(diag_)?icd_?10(_code)?", _build_pattern_validator(r"[a-z]\d\d.*|\d{1,4}\.\d+")),
        (r"gender_concept_id", _build_pattern_validator(r"0|85\d\d")),
        (r"(\w+_)?concept_id", _build_pattern_validator(r"\d+")),
        (r"(\w+_)?code|disease|diagnosis", lambda values: True),  # ICD-9 codes are fractions.
        (_LABEL_NAME, _is_label),
    )
]
