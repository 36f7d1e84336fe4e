"""The code systems of diagnoses: their names, and the syntax of their codes.

V58.6 and E878 are valid in both ICD-9 and ICD-10, and E1120 is valid in both Read and ICD-10.
Unless a version column, a vocabulary or the user declares the code system, such a code counts as
ICD-10 only if the other codes of its column show that the column is ICD-10.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum

import polars as pl

from multimorb.data import icd10
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts import column_aliases, icd9
from multimorb.io.cohorts.demographics import normalise_levels

#: A reason to exclude a row. It completes the sentence "Excluded 3 rows: ".
AMBIGUOUS_CODE = (
    "the code may be ICD-9 or Read, and the other codes do not show that the column is ICD-10. "
    'If no code is ICD-9 or Read, pass `code_system="icd10"`.'
)


class CodeSystem(StrEnum):
    """A system of codes."""

    ICD10 = "icd10"
    ICD9 = "icd9"
    READ = "read"  # Read v2 and CTV3
    SNOMED = "snomed"
    PHECODE = "phecode"
    CUSTOM = "custom"  # Any other codes or names of diseases
    NON_DIAGNOSIS = "non-diagnosis"  # Procedures, drugs and tests


#: The valid values of `code_system`.
CODE_SYSTEMS = tuple(system.value for system in CodeSystem if system != CodeSystem.NON_DIAGNOSIS)
ICD_SYSTEMS = (CodeSystem.ICD10, CodeSystem.ICD9)


class CodeSyntax(StrEnum):
    """The code systems in which a code's syntax is valid."""

    ICD10 = "icd10"  # E11.9, M79604, S72001A
    SHORT = "short"  # E119, G20: ICD-10, or Read without its trailing dots
    LONG = "long"  # E1120: ICD-10 or Read
    SHARED = "shared"  # V58.6, E878: ICD-10 or ICD-9
    PREFIX = "prefix"  # E87: ICD-10, or an ICD-9 E code truncated to three characters
    ICD9 = "icd9"  # 250.00, E878.2, V58.69
    READ = "read"  # G20.., C10E., XE0Uc
    UNKNOWN = "unknown"  # J01CA04, LOCAL-3


_ICD9 = (
    r"\d{3}(\.?\d{1,2})?[A-X]?(\.0)?|E\d{3}\.\d"
    # E and V codes of categories that ICD-10 does not have.
    r"|E(8[12]|9[1-9])(\d\d?[A-X]?)?|V0[78](\.?\d\d?)?"
    # V codes with two more digits, in categories where ICD-10-CM has at most one.
    r"|V([1357][0-8]|4[0-24-8]|6[0-8]|8[2-57-9])\.?\d\d"
)
_MISSING_VALUE_CODE = r"[0.]+|[9.]+"
_SHARED = r"V(0[1-9]|[1-8]\d|9[01])(\.?\d\d?)?|E(0[0-3]|8\d|90)\d\d?[A-X]?"
_READ = r"[A-Z]\d\d[A-Za-z]\w?|X[aE]([0-9A-Z]\w\w|\w[0-9A-Z]\w|\w\w[0-9A-Z])|Eu\d\d\w?|[A-Z]yu\w\d"
#: Drug classes, such as C10A and N06AB, which resemble Read codes.
_ATC_CLASS = r"[A-V](0\d|1[0-6])[A-DX][A-Z]?"
_PADDED_READ = r"(\w{4}\.|\w{3}\.{2}|\w{2}\.{3}|\w\.{4})(\d\d)?"
#: Codes of another system count as typing errors up to these fractions of the rows in question.
MAX_TYPO_FRACTION = 0.1
_MAX_SHORT_TYPO_FRACTION = 0.25
MAX_COLUMN_TYPO_FRACTION = 0.05

#: The values of a version column, in lower case and without punctuation. The first match applies.
_VERSION_PATTERNS = {
    CodeSystem.NON_DIAGNOSIS: r".*(pcs|proc|atc|cpt|rxnorm|loinc).*",
    CodeSystem.ICD9: r"0?9(cm)?|.*(icd|cim)0?9.*",
    CodeSystem.READ: r".*(read|ctv).*",
    CodeSystem.SNOMED: r"sm|.*(snomed|sct).*",
    CodeSystem.PHECODE: r"phecodes?(v?1\d?)?",
    CodeSystem.CUSTOM: r"0?[78]|11|.*(icd(0?[78]|11|o)|icpc).*",
    CodeSystem.ICD10: r"10(cm|gm|am|ca)?|.*(icd|cim)10.*|kcd\d",
}
SNOMED_ID = re.compile(r"[1-9][0-9]{5,17}")
_PHECODE = re.compile(r"(\d{1,4})(?:[.,](\d{1,2}))?")
#: Four or more digits that a program wrote as a float, such as 25000.0.
_FLOAT_CODE = r"^(\d{4,})[.,]0+$"
#: A spreadsheet shows a number in scientific notation from this many digits, and retains 15.
_MIN_SCIENTIFIC_DIGITS = 12
_MAX_SPREADSHEET_DIGITS = 15
_SCIENTIFIC_CODE = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d\d)")


def _is_full_match(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.contains(f"^(?:{pattern})$")


def classify_codes(codes: pl.Series) -> pl.DataFrame:
    """Return each code's `syntax`, its `category` if it could be ICD-10, and the normalised `code`.

    `code` is in upper case, with a dot as its separator, and without a dagger or an asterisk.
    """
    original = pl.col("original")
    code = pl.col("code")
    is_icd10 = pl.col("category").is_not_null()
    is_lowercase_read = _is_full_match(original, r"[A-Z]\d\d[yz]\w?")
    has_digit = code.str.contains(r"\d")
    syntax = (
        pl.when(_is_full_match(code, _ICD9) & ~_is_full_match(code, _MISSING_VALUE_CODE))
        .then(pl.lit(CodeSyntax.ICD9))
        .when(~is_icd10 & _is_full_match(code, _ATC_CLASS))
        .then(pl.lit(CodeSyntax.UNKNOWN))
        .when(is_lowercase_read | (~is_icd10 & _is_full_match(original, _READ)))
        .then(pl.lit(CodeSyntax.READ))
        .when(~is_icd10 & has_digit & _is_full_match(original, _PADDED_READ))
        .then(pl.lit(CodeSyntax.READ))
        .when(~is_icd10)
        .then(pl.when(has_digit & code.str.contains("[A-Z]")).then(pl.lit(CodeSyntax.UNKNOWN)))
        .when(_is_full_match(code, r"E(0[0-3]|8\d|90)"))
        .then(pl.lit(CodeSyntax.PREFIX))
        .when(_is_full_match(code, _SHARED))
        .then(pl.lit(CodeSyntax.SHARED))
        .when(_is_full_match(code, r"\w{3}[0-9X.]?"))
        .then(pl.lit(CodeSyntax.SHORT))
        .when(_is_full_match(code, r"\w{4,5}|\w{5}\d\d"))
        .then(pl.lit(CodeSyntax.LONG))
        .otherwise(pl.lit(CodeSyntax.ICD10))
    )
    uppercase = original.str.to_uppercase()
    return (
        codes.str.strip_chars()
        .str.replace(_FLOAT_CODE, "$1")
        .to_frame("original")
        .with_columns(
            code=uppercase.str.replace(r"(\.?-)?[\s+*#†!]*$", "").str.replace(r"[,\s-]", "."),
            category=pl.when(uppercase.str.contains(icd10.CODE_PATTERN)).then(
                uppercase.str.head(3)
            ),
        )
        .select("code", "category", syntax=syntax.cast(pl.String))
    )


def parse_versions(versions: pl.Series, *, is_code_system: bool = True) -> pl.Series:
    """Return the `CodeSystem` that each of `versions` names, or null.

    If the column `is_code_system` for certain, an unrecognised value is a custom system.
    """
    distinct = versions.unique().drop_nulls()
    version = pl.lit(normalise_levels(distinct)).str.replace_all(r"[\W_]", "")
    matches = [
        pl.when(_is_full_match(version, pattern)).then(pl.lit(system.value))
        for system, pattern in _VERSION_PATTERNS.items()
    ]
    if is_code_system:
        matches.append(pl.when(version.is_not_null()).then(pl.lit(CodeSystem.CUSTOM.value)))
    systems = pl.select(pl.coalesce(matches)).to_series()
    return versions.replace_strict(distinct, systems, default=None, return_dtype=pl.String)


def find_header_system(name: str) -> CodeSystem | None:
    """Return the code system that a column's name declares, as "diag_icd9" does."""
    key = normalise_name(name)
    for system, aliases in column_aliases.CODE_BY_SYSTEM.items():
        if key in aliases:
            return CodeSystem(system)
    return None


def normalise_phecode(code: str) -> str | None:
    """Return the standard spelling of a phecode ("8.50" gives "008.5"), or None for other text."""
    match = _PHECODE.fullmatch(code)
    if not match:
        return None
    return f"{int(match[1]):03}.{match[2] or ''}".rstrip("0").rstrip(".")


def normalise_read_code(code: str) -> str:
    """Pad a Read code with dots to five characters, and remove any two-digit term code."""
    code = code.replace("…", "...")  # A spreadsheet's autocorrection.
    if len(code) == 7 and code[5:].isdigit():
        return code[:5]
    return code.ljust(5, ".")


def restore_identifier(code: str) -> str | None:
    """Undo the formatting of `code` as a number, or return None if that has lost digits.

    Spreadsheets round a long SNOMED CT identifier to 1.121E+12, or replace its digits after the
    fifteenth by zeros, which its Verhoeff check digit reveals.
    """
    if match := _SCIENTIFIC_CODE.fullmatch(code):
        digits = match[1] + (match[2] or "")
        digit_count = int(match[3]) + 1
        if len(digits) < digit_count >= _MIN_SCIENTIFIC_DIGITS:
            return None
        code = digits.ljust(digit_count, "0")
    elif match := re.match(_FLOAT_CODE, code):
        code = match[1]
    excess_digits = code[_MAX_SPREADSHEET_DIGITS:]
    if excess_digits and code.isdecimal() and not int(excess_digits) and not _has_check_digit(code):
        return None
    return code


def _has_check_digit(digits: str) -> bool:
    """Return whether `digits` pass Verhoeff's check, a product in the dihedral group D5."""
    permutation = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)
    product = 0
    for position, character in enumerate(reversed(digits)):
        digit = int(character)
        for _ in range(position % 8):
            digit = permutation[digit]
        rotation = (product + digit if product < 5 else product - digit) % 5
        product = rotation + 5 * ((product >= 5) != (digit >= 5))
    return product == 0


def is_ambiguous(syntax: CodeSyntax, row_count: int, totals: Mapping[str, int]) -> bool:
    """Return whether a code in `row_count` rows is ambiguous, given the rows of each syntax."""
    icd10_count = totals[CodeSyntax.ICD10] + totals[CodeSyntax.SHORT] + totals[CodeSyntax.PREFIX]
    if syntax == CodeSyntax.ICD10:
        return False
    if syntax in (CodeSyntax.ICD9, CodeSyntax.READ) or not icd10_count:
        return True
    if syntax in (CodeSyntax.SHARED, CodeSyntax.PREFIX) and totals[CodeSyntax.ICD9] > min(
        MAX_TYPO_FRACTION * row_count, MAX_COLUMN_TYPO_FRACTION * icd10_count
    ):
        return True
    if (
        syntax == CodeSyntax.LONG
        and totals[CodeSyntax.READ] > MAX_TYPO_FRACTION * totals[CodeSyntax.LONG]
    ):
        return True
    candidate_count = icd10_count + totals[CodeSyntax.LONG] + totals[CodeSyntax.SHARED]
    return (
        totals[CodeSyntax.READ]
        > _MAX_SHORT_TYPO_FRACTION * (icd10_count + totals[CodeSyntax.SHARED])
        or totals[CodeSyntax.UNKNOWN] > candidate_count
    )


def find_categories(names: Sequence[str], code_system: str | None) -> dict[str, str | None]:
    """Return the ICD-10 category of each name with ICD-10's syntax, or None if it is ambiguous.

    The `names`, such as a wide table's header, are classified together as one column of codes. If
    `code_system` is "icd9", the ICD-9 codes among them are translated.
    """
    if code_system is not None and code_system not in ICD_SYSTEMS:
        return {}
    candidates = {
        name: category for name in names if (category := column_aliases.parse_category(name))
    }
    if code_system == CodeSystem.ICD10:
        return dict(candidates)
    distinct = list(dict.fromkeys(names))
    codes = pl.Series([column_aliases.strip_affixes(name) for name in distinct], dtype=pl.String)
    # R's read.csv writes the ICD-9 codes 4019 and 250 as X4019 and X250.
    codes = codes.str.replace(r"^X(\d{4,5}|\d{3}\.\d+)$", "$1")
    syntax = classify_codes(codes)["syntax"].set(codes.str.contains(r"^X\d{3}$"), CodeSyntax.SHARED)
    syntaxes = dict(zip(distinct, syntax, strict=True))
    for name in distinct:
        if column_aliases.OTHER_SYSTEM_AFFIX.search(name):
            syntaxes[name] = CodeSyntax.ICD9
        elif name in candidates and column_aliases.ICD10_AFFIX.search(name):
            syntaxes[name] = CodeSyntax.ICD10
    if code_system == CodeSystem.ICD9:
        targets = {
            name: icd9.translate_code(icd9.remove_dot(code.upper().removeprefix("X")))
            for name, code in zip(distinct, codes, strict=True)
            if syntaxes[name] in (CodeSyntax.ICD9, CodeSyntax.SHARED)
        }
        return candidates | {name: target and target[:3] for name, target in targets.items()}
    totals = Counter(syntaxes.values())
    totals[CodeSyntax.UNKNOWN] = 0  # A header also names covariates.
    other_count = totals[CodeSyntax.ICD9] + totals[CodeSyntax.READ]
    # `write_cohort` names its columns by category, so these must not need further evidence.
    accepts_categories = other_count <= MAX_COLUMN_TYPO_FRACTION * len(candidates)
    categories: dict[str, str | None] = dict(candidates)
    for name in candidates:
        code = column_aliases.strip_affixes(name)
        is_category = len(code) == 3 and syntaxes[name] != CodeSyntax.ICD9
        if not (is_category and accepts_categories) and is_ambiguous(syntaxes[name], 1, totals):
            categories[name] = None
    return categories
