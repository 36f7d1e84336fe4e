"""Low-level operations for Numba kernels: bit counts, SIMD additions, prefetching and reductions.

Every `@intrinsic` function of the library is here, because each emits LLVM IR and so depends on the
internals of Numba and llvmlite. A cached kernel that calls anything in this module must be marked
with `cache_depends_on`.

A lane is one 512-bit SIMD vector: 8 float64 or 16 float32 values. An array of lanes is
one-dimensional, and its row i is the i-th lane.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from multimorb.base.arrays import FloatArray
from multimorb.base.jit import fastmath_helper

_LANE_BITS = 512
#: The arguments of `llvm.prefetch` after the address: a read, maximal locality, the data cache.
_PREFETCH_ARGUMENTS = (0, 3, 1)

#: An explicit cast. Numba promotes arithmetic on a signed and an unsigned integer to float64.
to_int64 = cast(Callable[[Any], int], np.int64)


@intrinsic  # type: ignore[untyped-decorator]
def count_trailing_zeros(_typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the uint64 `word`, which must not be zero."""

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def count_set_bits(_typing_context: Any, word: Any) -> Any:
    """Return the population count of the uint64 `word`."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def load_uint64(_typing_context: Any, array: Any, offset: Any) -> Any:
    """Return the unaligned 64-bit word at the flat index `offset` of a contiguous uint8 `array`."""

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array_value, offset_value = arguments
        pointer = _get_pointer(context, builder, array, array_value, offset_value, ir.IntType(64))
        return builder.load(pointer, align=1)

    return types.uint64(array, types.int64), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch the element at the flat index `offset` of `array`, which may be out of bounds."""

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array_value, offset_value = arguments
        pointer = _get_pointer(context, builder, array, array_value, offset_value, ir.IntType(8))
        operands = [pointer, *(ir.Constant(ir.IntType(32), flag) for flag in _PREFETCH_ARGUMENTS)]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, operands)

    return types.void(array, types.int64), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def get_lane_width(_typing_context: Any, lanes: Any) -> Any:
    """Return the number of values in a lane as a constant, so that a loop over them vectorises."""

    def generate_ir(_context: Any, _builder: Any, _signature: Any, _arguments: Any) -> Any:
        return ir.Constant(ir.IntType(64), _count_lane_values(lanes))

    return types.int64(lanes), generate_ir


@intrinsic  # type: ignore[untyped-decorator]
def add_lanes(
    _typing_context: Any, out: Any, out_row: Any, base: Any, base_row: Any, terms: Any, rows: Any
) -> Any:
    """Set `out[out_row] = base[base_row] + terms[rows[0]] + terms[rows[1]] + ...`, in that order.

    `out`, `base` and `terms` are arrays of lanes of one dtype, and `rows` is a tuple of int64.
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        out_value, out_index, base_value, base_index, terms_value, term_indices = arguments
        lane_width = _count_lane_values(out)
        lane_type = ir.VectorType(context.get_value_type(out.dtype), lane_width)

        def get_lane_pointer(array_type: Any, array: Any, row: Any) -> Any:
            offset = builder.mul(row, ir.Constant(ir.IntType(64), lane_width))
            return _get_pointer(context, builder, array_type, array, offset, lane_type)

        total = builder.load(get_lane_pointer(base, base_value, base_index), align=4)
        for i in range(len(rows)):
            pointer = get_lane_pointer(terms, terms_value, builder.extract_value(term_indices, i))
            total = builder.fadd(total, builder.load(pointer, align=4))
        builder.store(total, get_lane_pointer(out, out_value, out_index), align=4)

    return types.void(out, types.int64, base, types.int64, terms, rows), generate_ir


def _get_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, target_type: Any
) -> Any:
    """Emit a pointer to the element `offset` of `array`, cast to point to `target_type`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), target_type.as_pointer())


def _count_lane_values(array_type: Any) -> int:
    return _LANE_BITS // array_type.dtype.bitwidth


@fastmath_helper
def sum_products(first: FloatArray, second: FloatArray) -> float:
    """Return the dot product of two vectors, by a vectorised reduction."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@fastmath_helper
def sum_values(values: FloatArray) -> float:
    """Return the sum of a vector, by a vectorised reduction."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
