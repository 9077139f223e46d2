"""Treat a whole float32 row as one value in compiled code, so that it stays in vector registers.

numba's own loops over a few dozen numbers spend half their time entering and leaving. Here a
row's width is a constant at compile time. Rows support `+`, `*` and `/`, with another row or a
number on the right. The arrays that hold them must be C-contiguous, and padded as by `widen`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from streamspec.types import Floats

LANES = 16
"""The float32 numbers in one cache line. A row's width is a multiple of this."""

Width: TypeAlias = tuple[int, ...]
"""A row's width, as a tuple with one element for every LANES numbers.

A tuple's length is part of its numba type, so each width gets its own machine code.
"""

_FAST_MATH = ("fast",)
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic  # callers omit the first argument


def widen(array: Floats, least: int = 32) -> Floats:
    """Copy to float32, padding each row with zeros to a power of two that is at least `least`.

    Powers of two keep the number of widths, and so of compilations, small.
    """
    k = array.shape[-1]
    wide = aligned_zeros((*array.shape[:-1], max(least, 1 << (k - 1).bit_length())))
    wide[..., :k] = array
    return wide


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Allocate float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    padded = np.zeros(size + LANES, np.float32)
    start = -padded.ctypes.data % (LANES * padded.itemsize) // padded.itemsize
    return padded[start : start + size].reshape(shape)


def width_of(wide: Floats) -> Width:
    """Return the `Width` of a widened array."""
    return (0,) * int(wide.shape[-1] // LANES)


class RowType(types.Type):
    """The numba type of a row, which LLVM holds as a vector of `size` floats."""

    def __init__(self, size: int) -> None:
        self.vector = ir.VectorType(ir.FloatType(), size)
        super().__init__(f"Row({size})")


register_model(RowType)(lambda manager, row: models.PrimitiveModel(manager, row, row.vector))


# An intrinsic is called at compile time with the types of its arguments. It returns its signature,
# and a function that emits the LLVM instructions for the values.


@_intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Read one row of a widened array."""
    row = RowType(LANES * len(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = _emit_address(context, builder, array, values[0], values[1], row)
        return builder.load(source, align=4)

    return row(array, types.intp, width), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, row: Any) -> Any:
    """Write one row of a widened array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _emit_address(context, builder, array, values[0], values[1], row)
        builder.store(values[2], target, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, row), emit


@_intrinsic
def row_sum(_: Any, row: Any) -> Any:
    """Add up the entries of a row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), row.vector])
        name = f"llvm.vector.reduce.fadd.v{row.vector.count}f32"
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, [ir.FloatType()(0.0), values[0]], fastmath=_FAST_MATH)

    return types.float32(row), emit


@_intrinsic
def positive_part(_: Any, row: Any) -> Any:
    """Replace the negative entries of a row with zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = row.vector(None)
        return builder.select(builder.fcmp_ordered(">", values[0], zeros), values[0], zeros)

    return row(row), emit


def _emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, row: RowType
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, row.vector.as_pointer()), [index])


def _define_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Define `row <operation> other`, entry by entry, where `other` is a row or a number."""

    @_intrinsic
    def apply(_: Any, row: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            if not isinstance(other, RowType):  # broadcast the number
                first = builder.insert_element(row.vector(ir.Undefined), right, ir.IntType(32)(0))
                everywhere = ir.VectorType(ir.IntType(32), row.vector.count)(None)
                right = builder.shuffle_vector(first, first, everywhere)
            return getattr(builder, instruction)(left, right, flags=_FAST_MATH)

        return row(row, other if isinstance(other, RowType) else types.float32), emit

    def choose_implementation(row: Any, other: Any) -> Any:
        def implementation(row: Any, other: Any) -> Any:
            return apply(row, other)

        return implementation if isinstance(row, RowType) else None

    overload(operation)(choose_implementation)


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
