"""A SIMD vector of 16 float32 values for Numba kernels, with arithmetic, `exp` and `log`.

LLVM does not keep short arrays in registers, and NumPy's `exp` is not vectorised inside a kernel.
A `Vector` supports `+`, `-`, `*` and `/` with another vector or a scalar. It is compiled to the
widest instructions of the CPU. An array of vectors is C-contiguous, and its last axis has length
`VECTOR_WIDTH`. A cached kernel that uses this module must be marked with `cache_depends_on`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_WIDTH = 16
_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), VECTOR_WIDTH)
_INTEGERS = ir.VectorType(_INT32, VECTOR_WIDTH)
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
#: The bits of the float32 nearest to the square root of 1/2.
_SQRT_HALF_BITS = 0x3F3504F3
#: Adding this to a float32 rounds it to an integer, which is left in the low bits.
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS
#: `exp` raises lower arguments to this value, so that no result is subnormal.
_MIN_EXP_ARGUMENT = -60.0
#: Taylor coefficients of expm1(r) / r in r, and of log((1 + s) / (1 - s)) / s in s^2.
_EXPM1_COEFFICIENTS = [1 / math.factorial(power + 1) for power in range(6)]
_LOG_COEFFICIENTS = [2 / (2 * power + 1) for power in range(4)]
#: Allows a multiplication and an addition to fuse.
_FLAGS = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _convert_to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Emit `value` if it is a vector, and otherwise a vector of copies of it."""
    if value_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INTEGERS(0))


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _VECTOR if _VECTOR in (left, right) else None

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _convert_to_vector(context, builder, arguments[0], signature.args[0])
        right = _convert_to_vector(context, builder, arguments[1], signature.args[1])
        return getattr(builder, instruction)(left, right, flags=_FLAGS)

    type_callable(function)(lambda _context: infer_type)
    lower_builtin(function, _VectorType, _VectorType)(generate_ir)
    lower_builtin(function, _VectorType, types.Number)(generate_ir)
    lower_builtin(function, types.Number, _VectorType)(generate_ir)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.isub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, target: Any) -> Any:
    """Emit a pointer to `array[index]`, where `array` and `index` are the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = [
        context.cast(builder, index, element_type, types.intp)
        for index, element_type in zip(
            cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True
        )
    ]
    indices.append(context.get_constant(types.intp, 0))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, target.as_pointer())


def _is_vector_array(array: Any, dtype: Any, index: Any) -> bool:
    return bool(array.dtype == dtype and array.layout == "C" and array.ndim == len(index) + 1)


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index]`, for a float32 array and a tuple of non-negative integers."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, _FLOATS), align=4)

    is_valid = _is_vector_array(array, types.float32, index)
    return (_VECTOR(array, index), generate_ir) if is_valid else None


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set `array[index] = vector`, for a float32 array."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], pointer, align=4)

    is_valid = _is_vector_array(array, types.float32, index)
    return (types.void(array, index, vector), generate_ir) if is_valid else None


@intrinsic  # type: ignore[untyped-decorator]
def accumulate_vector(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set `array[index] += vector`, for a float64 array."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, arguments, _DOUBLES)
        total = builder.fadd(builder.load(pointer, align=8), builder.fpext(arguments[2], _DOUBLES))
        builder.store(total, pointer, align=8)

    is_valid = _is_vector_array(array, types.float64, index)
    return (types.void(array, index, vector), generate_ir) if is_valid else None


@intrinsic  # type: ignore[untyped-decorator]
def fill_vector(_typing_context: Any, value: Any) -> Any:
    """Return a vector of copies of the scalar `value`."""

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _convert_to_vector(context, builder, arguments[0], value)

    return _VECTOR(value), generate_ir


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic  # type: ignore[untyped-decorator]
def compute_maximum(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return the elementwise maximum of the vector `left` and the vector or scalar `right`."""

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        other = _convert_to_vector(context, builder, arguments[1], right)
        return _emit_maximum(builder, arguments[0], other)

    return _VECTOR(left, right), generate_ir


def _emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Emit the combination of the elements of `vector`, by repeated halving."""
    width = VECTOR_WIDTH
    while width > 1:
        width //= 2
        mask_type = ir.VectorType(_INT32, width)
        lower = builder.shuffle_vector(vector, vector, mask_type(list(range(width))))
        upper = builder.shuffle_vector(vector, vector, mask_type(list(range(width, 2 * width))))
        vector = combine(lower, upper)
    return builder.extract_element(vector, _INT32(0))


@intrinsic  # type: ignore[untyped-decorator]
def reduce_sum(_typing_context: Any, vector: Any) -> Any:
    """Return the sum of the elements of `vector`."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_reduction(builder, arguments[0], builder.fadd)

    return types.float32(vector), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def reduce_max(_typing_context: Any, vector: Any) -> Any:
    """Return the largest element of `vector`."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_reduction(builder, arguments[0], lambda a, b: _emit_maximum(builder, a, b))

    return types.float32(vector), generate_ir


def _emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FLAGS), addend, flags=_FLAGS)


def _emit_polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Emit Horner's rule for `coefficients` in order of ascending power."""
    value = _FLOATS(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _emit_multiply_add(builder, value, x, _FLOATS(coefficient))
    return value


def _emit_exp(builder: Any, x: Any, offset: float) -> Any:
    """Emit exp(x) - `offset` as 2^n expm1(r) + (2^n - `offset`), where x = n log(2) + r."""
    x = _emit_maximum(builder, x, _FLOATS(_MIN_EXP_ARGUMENT))
    shifted = _emit_multiply_add(builder, x, _FLOATS(1 / math.log(2)), _FLOATS(_ROUNDING_CONSTANT))
    n = builder.fsub(shifted, _FLOATS(_ROUNDING_CONSTANT))
    r = _emit_multiply_add(builder, n, _FLOATS(-math.log(2)), x)
    exponent = builder.add(builder.bitcast(shifted, _INTEGERS), _INTEGERS(_EXPONENT_BIAS))
    power = builder.bitcast(builder.shl(exponent, _INTEGERS(_MANTISSA_BITS)), _FLOATS)
    remainder = builder.fmul(r, _emit_polynomial(builder, r, _EXPM1_COEFFICIENTS))
    return _emit_multiply_add(builder, power, remainder, builder.fsub(power, _FLOATS(offset)))


@intrinsic  # type: ignore[untyped-decorator]
def compute_exp(_typing_context: Any, vector: Any) -> Any:
    """Return exp(max(`vector`, -60)), for elements up to 88."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_exp(builder, arguments[0], 0.0)

    return _VECTOR(vector), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def compute_expm1(_typing_context: Any, vector: Any) -> Any:
    """Return exp(`vector`) - 1 without cancellation near 0, for elements up to 88."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_exp(builder, arguments[0], 1.0)

    return _VECTOR(vector), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def compute_log(_typing_context: Any, vector: Any) -> Any:
    """Return the natural logarithm of `vector`, whose elements must be positive and normal."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        # x = 2^n m, with m between the square roots of 1/2 and 2, and m = (1 + s) / (1 - s).
        bits = builder.bitcast(arguments[0], _INTEGERS)
        n = builder.ashr(builder.sub(bits, _INTEGERS(_SQRT_HALF_BITS)), _INTEGERS(_MANTISSA_BITS))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, _INTEGERS(_MANTISSA_BITS))), _FLOATS)
        s = builder.fdiv(builder.fsub(m, _FLOATS(1.0)), builder.fadd(m, _FLOATS(1.0)))
        log_m = builder.fmul(s, _emit_polynomial(builder, builder.fmul(s, s), _LOG_COEFFICIENTS))
        return _emit_multiply_add(builder, builder.sitofp(n, _FLOATS), _FLOATS(math.log(2)), log_m)

    return _VECTOR(vector), generate_ir
