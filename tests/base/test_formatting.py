"""Formatting of numbers and lists for messages and reports."""

import pytest

from multimorb.base import formatting


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1.0557, 1.0491, 1.0623), ["1.0557", "1.0491", "1.0623"]),
        ((-0.001, -0.27, 0.26), ["0.00", "-0.27", "0.26"]),
        ((-0.446, -0.562, -0.33), ["-0.45", "-0.56", "-0.33"]),
    ],
)
def test_interval_decimals_follow_its_width(interval, expected):
    assert formatting.format_interval(*interval) == expected


@pytest.mark.parametrize(("p", "expected"), [(0.5, "0.50"), (2.5e-8, "2.5e-08"), (0, "<1e-300")])
def test_p_value_has_two_significant_digits(p, expected):
    assert formatting.format_p_value(p) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(0.0123456, "0.0123"), (99.99, "100"), (12345.6, "12,346")]
)
def test_number_has_at_least_three_significant_digits(value, expected):
    assert formatting.format_number(value) == expected


@pytest.mark.parametrize(("p", "expected"), [(5e-8, "5 × 10⁻⁸"), (0.05, "0.05")])
def test_threshold_is_typeset(p, expected):
    assert formatting.format_threshold(p) == expected


@pytest.mark.parametrize(
    ("items", "expected"),
    [("", ""), ("a", "a"), ("abc", "a, b and c"), ("abcde", "a, b, c and 2 more")],
)
def test_list_is_truncated_after_max_items(items, expected):
    assert formatting.format_list(items, max_items=3) == expected
