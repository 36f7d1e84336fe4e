"""ICD-10 code patterns and category names."""

import re
import warnings
from collections.abc import Mapping, Sequence

from multimorb.data.name_matching import normalise_code

#: Three characters. The last is a letter in a few categories of ICD-10-CM.
_CATEGORY = re.compile("[A-Z][0-9]{2}|C4A|C7A|C7B|D3A|I1A|I5A|J4A|M1A|O9A|Z3A")
#: The categories of ICD-10-CM in which a subdivision may start with a letter, as in F32.A. The last
#: need the dot, because ATC drug codes such as N02B have the same syntax.
_LETTER_SUBDIVIDED = (
    r"(?:C49|C50|C84|C9[1236]|D4[67]|D75|E1[016]|E88|F0[123]|F32|F[67]8|G20|G35|G4[03]|G90|H9[03]"
    r"|I21|I82|K31|K82|L24|L98|M45|M51|M79|M96|N8[05]|O09|O35|R09|R10|S06|T36|T45|T50|T7[469]|T80"
    r"|W44|Y3[67]|Y93|Z51|Z67|Z84|Z91)\.?|(?:M05|N0[0-7])\."
)
#: A category, then any subdivision and mark: F32, F32.1, F321, I10X, G30.0+, M79.604, S72.001A.
CODE_PATTERN = (
    rf"^(?:(?:{_CATEGORY.pattern})(?:[.,\s-]?[0-9X][0-9A-Z]{{0,3}}|\.-?|-)?"
    rf"|(?:{_LETTER_SUBDIVIDED})[A-LZ](?:[0-9ABX][0-9A-Z]{{0,2}})?)[\s+*#†!]*$"
)
#: Diseases of the genital organs, and of pregnancy and childbirth.
FEMALE_SPECIFIC = re.compile(r"C5[1-8]|D06|D2[5-7]|D39|E28|N7[0-7]|N8\d|N9[0-8]|O\d\d|Q5[0-2]")
MALE_SPECIFIC = re.compile(r"C6[0-3]|D29|D40|E29|N4\d|N5[0-3]|Q5[3-5]")


def is_category(name: str) -> bool:
    """Return whether `name` is a three-character ICD-10 category."""
    return bool(_CATEGORY.fullmatch(name))


def get_disease_names(diseases: Sequence[str], user_names: Mapping[str, str]) -> list[str | None]:
    """Return each disease's name from `user_names`, or else from WHO ICD-10 2019, or None."""
    with warnings.catch_warnings():
        # The package loads its data through a deprecated API, and takes 0.2 s to import.
        warnings.simplefilter("ignore", DeprecationWarning)
        import simple_icd_10

    names_by_code = {normalise_code(code): name for code, name in user_names.items()}
    names = []
    for code in diseases:
        name = names_by_code.get(normalise_code(code)) or None
        if name is None and is_category(code) and simple_icd_10.is_valid_item(code):
            name = simple_icd_10.get_description(code)
        names.append(name)
    return names
