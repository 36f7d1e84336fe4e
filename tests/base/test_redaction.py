"""Redaction of warnings, which retains only the string literals of the package."""

import ast

import pytest

from multimorb.base import redaction
from multimorb.base.disclosure import DisclosureRule
from multimorb.base.redaction import redact_warnings

RULE = DisclosureRule(10)
#: The literals of an imaginary module, so that these tests do not depend on any warning's wording.
LITERALS = frozenset(
    [
        "Excluded ",
        "unusable record",
        "sample",
        "disease",
        " of the people, for low confidence.",
        "Of the subset, ",
        " had no weight.",
    ]
)
#: Values that a warning could interpolate, each with the substrings that would disclose it.
SENSITIVE_VALUES = {
    "zz1234567": ["zz", "4567"],
    "B20": ["B20"],
    "47.318": ["47", "318"],
    "Huntington disease": ["Huntington"],
    "'Human immunodeficiency virus'": ["immunodeficiency"],
    "7": ["7"],
    "7 samples": ["7"],
    "2,997 people": ["997"],
}


@pytest.fixture
def imaginary_literals(monkeypatch):
    monkeypatch.setattr(redaction, "_load_literals", lambda: LITERALS)
    monkeypatch.setattr(redaction, "_load_phrases", redaction._load_phrases.__wrapped__)


@pytest.mark.usefixtures("imaginary_literals")
@pytest.mark.parametrize(
    ("warning", "expected"),
    [
        (
            "Excluded 1,234 unusable records: no date (1,234).",
            "Excluded about 1,230 unusable records: […].",
        ),
        (
            "Excluded 53 unusable records: no date (50) and x (3).",
            "Excluded […] unusable records: […].",
        ),
        ("Excluded 1 sample.", "Excluded fewer than 10 samples."),
        (
            "Excluded 3 of the people, for low confidence.",
            "Excluded fewer than 10 of the people, for low confidence.",
        ),
        (
            "Excluded 2,997 of the people, for low confidence.",
            "Excluded about 3,000 of the people, for low confidence.",
        ),
        ("Of the subset, B20 and kuru had no weight.", "Of the subset, […] had no weight."),
        ("Of the subset, 'Excluded ' had no weight.", "Of the subset, […] had no weight."),
        ("Of the subset, 47 had no weight.", "Of the subset, […] had no weight."),
        ("Of the subset, bmi had no weight.", "Of the subset, bmi had no weight."),
        ("Of the subset, 3 diseases had no weight.", "Of the subset, 3 diseases had no weight."),
    ],
)
def test_warning_retains_only_literal_text_and_masked_counts(warning, expected):
    assert redact_warnings([warning], RULE, ["bmi"]) == (expected,)
    assert redact_warnings([warning], DisclosureRule(0)) == (warning,)


def test_text_that_is_not_in_the_package_is_fully_redacted():
    warning = "Mrs Jones (id 1234567), aged 97.3, has Huntington's disease"
    assert redact_warnings([warning], RULE) == ("[…]",)


def test_missing_source_module_raises(monkeypatch):
    monkeypatch.setattr(redaction, "_SOURCE_MODULES", ("renamed_package",))
    with pytest.raises(ModuleNotFoundError, match="renamed_package"):
        list(redaction._iter_source_paths())


@pytest.fixture(scope="module")
def templates():
    """Every f-string of the source modules, as its literals with None for each field."""
    return {
        tuple(value.value if isinstance(value, ast.Constant) else None for value in node.values)
        for path in redaction._iter_source_paths()
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.JoinedStr)
    }


@pytest.mark.parametrize("value", SENSITIVE_VALUES)
def test_no_message_of_the_package_discloses_an_interpolated_value(templates, value):
    assert len(templates) > 100
    leaks = []
    for template in templates:
        literal_text = " ".join(filter(None, template))
        message = "".join(value if literal is None else literal for literal in template)
        [redacted] = redact_warnings([message], RULE)
        if any(text in redacted and text not in literal_text for text in SENSITIVE_VALUES[value]):
            leaks.append(redacted)
    assert leaks == []
