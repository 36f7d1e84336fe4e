"""Validation of the arguments of public functions."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from types import UnionType
from typing import TypeVar

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list

T = TypeVar("T")

DEFAULT_SEED = 1
_MAX_LISTED_CHOICES = 30


def ensure_list(value: T | Sequence[T]) -> list[T]:
    """Convert a list or tuple to a list, and wrap any other `value` in a list of length 1."""
    return list(value) if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value` of parameter `name` is one of `choices`."""
    if value not in choices:
        expected = format_list(choices, max_items=_MAX_LISTED_CHOICES, conjunction="or")
        raise InputError(f"`{name}` must be {expected}, not {value!r}.", parameter=name)


def check_range(
    name: str, value: object, low: float, high: float, *, integer: bool = False
) -> None:
    """Raise `InputError` unless `value` of parameter `name` is a number in [`low`, `high`].

    If `integer` is true, `value` must also have an integer type.
    """
    if not isinstance(value, Integral if integer else Real) or not low <= float(value) <= high:
        expected = "an integer" if integer else "a number"
        raise InputError(
            f"`{name}` must be {expected} from {low:,} to {high:,}, not {value!r}.", parameter=name
        )


def check_type(name: str, value: object, expected_type: type | UnionType, description: str) -> None:
    """Raise `InputError` unless `value` of parameter `name` is an instance of `expected_type`.

    `description` completes "`name` must be ...", as in "a Cohort from multimorb.read_cohort".
    """
    if not isinstance(value, expected_type):
        raise InputError(
            f"`{name}` must be {description}, not {type(value).__name__}.", parameter=name
        )


def check_seed(seed: object) -> None:
    """Raise `InputError` unless `seed` is a non-negative integer that NumPy accepts as a seed."""
    check_range("seed", seed, 0, 2**64, integer=True)
