"""Matching of column and trait names, ignoring letter case and separators."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list

#: The separator between a field and a trait, as in beta_bmi. After "_", any character may follow.
NAME_SEPARATOR_PATTERN = r"(?:_\s*|[\s._-]+)(?=\S)"
_SEPARATORS = re.compile(r"[\s._-]+")
#: Five characters that end in a dot, or have a lower-case letter after a capital or digit.
_READ_CODE = re.compile(r"(?=[A-Za-z0-9.]{5}$)(?:\w+\.+|(?=.*\d|X.*[A-Z])[A-Z0-9]+[a-z]\w*)")


def normalise_name(name: str) -> str:
    """Return the canonical form of a name: "Beta.X", "beta x" and "#beta_x" give "beta_x"."""
    folded = unicodedata.normalize("NFC", name).casefold()  # macOS writes decomposed accents.
    return _SEPARATORS.sub("_", folded).lstrip("'").strip("_#")


def normalise_code(code: str) -> str:
    """Return the canonical form of a disease's code, which is that of `normalise_name`.

    A Read code is unchanged, because G20z. is not G20Z., and G20.. is not the ICD-10 code G20.
    """
    return code if _READ_CODE.fullmatch(code) else normalise_name(code)


def find_canonical_names(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each disease in `counts` to the most frequent spelling of the same canonical form."""
    keys = {code: normalise_code(unicodedata.normalize("NFKC", code)) for code in counts}
    canonical_names: dict[str, str] = {}
    # Of equally frequent spellings, the first is the shortest and has the fewest capitals.
    for code in sorted(counts, key=lambda code: (-counts[code], len(code), code.swapcase())):
        canonical_names.setdefault(keys[code], code)
    return {code: canonical_names[keys[code]] for code in counts}


def find_by_name(name: str, names: Sequence[str], noun: str) -> int:
    """Return the index of `name` in `names`, or of the only name with the same canonical form.

    `noun` describes the names in the error message, as in "trait".
    """
    if name in names:
        return names.index(name)
    key = normalise_name(name)
    matches = [index for index, other in enumerate(names) if normalise_name(other) == key]
    if len(matches) != 1:
        raise InputError(
            f"There is no {noun} named {name!r}. Choose from {format_list(names, max_items=20)}."
        )
    return matches[0]
