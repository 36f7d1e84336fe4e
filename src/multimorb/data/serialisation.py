"""The base class and field validation for objects that are stored as versioned JSON."""

import hashlib
import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError

JsonObject = dict[str, Any]


class Document(ABC):
    """An object with a JSON form. `KIND` names the file format, and `VERSION` its schema."""

    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @abstractmethod
    def to_dict(self) -> JsonObject:
        """Return the fields as JSON-serialisable values."""

    @classmethod
    @abstractmethod
    def from_dict(cls, fields: JsonObject) -> Self:
        """Deserialise `fields`. Invalid ones raise `KeyError`, `TypeError` or `ValueError`."""

    def compute_digest(self) -> str:
        """Return a truncated SHA-256 of the fields."""
        return hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).hexdigest()[:16]


def get_typed_field(fields: JsonObject, name: str, expected_type: type) -> Any:
    """Return the field `name`, which must have `expected_type`. An int is accepted as a float."""
    value = fields[name]
    is_int_for_float = expected_type is float and type(value) is int
    if type(value) is not expected_type and not is_int_for_float:
        raise InputError(
            f"{name} must have type {expected_type.__name__}, not the value {str(value)[:40]!r}"
        )
    return value


def get_optional_field(fields: JsonObject, name: str, expected_type: type) -> Any:
    """Return the field `name`, which must be null or have `expected_type`."""
    return None if fields[name] is None else get_typed_field(fields, name, expected_type)


def get_name_list(fields: JsonObject, name: str) -> tuple[str, ...]:
    """Return the field `name`, which must be a list of distinct strings."""
    values = get_typed_field(fields, name, list)
    if not all(isinstance(value, str) for value in values) or len(set(values)) < len(values):
        raise InputError(f"{name} must be a list of distinct strings")
    return tuple(values)


def check_array(
    name: str, values: Any, *shape: int, low: float = -1e12, high: float = 1e12
) -> FloatArray:
    """Return `values` as floats from `low` to `high`. In `shape`, -1 matches any length."""
    array = np.asarray(values, np.float64)
    has_shape = array.ndim == len(shape) and all(
        expected in (-1, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not has_shape:
        expected_shape = str(shape).replace("-1", "any")
        raise InputError(f"{name} must have shape {expected_shape}, not {array.shape}")
    out_of_range = array[~((array >= low) & (array <= high))]
    if len(out_of_range):
        raise InputError(f"{name} must be from {low:g} to {high:g}, not {out_of_range[0]:g}")
    return array
