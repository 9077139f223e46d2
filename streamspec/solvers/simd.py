"""A whole float32 row as one value in compiled code, so that it stays in vector registers.

numba's own loops over a few dozen numbers spend half their time entering and leaving. Here a
row's width is a compile-time constant, carried by the length of the tuple that `width_of` gives.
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

Width: TypeAlias = tuple[int, ...]

_UNIT = 16
_FAST = ("fast",)
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic  # callers omit the first argument


def widen(array: Floats, least: int = 32) -> Floats:
    """A float32 copy whose rows are padded with zeros to a power of two, of 16 or more.

    Each width is compiled anew, which is the reason to have few.
    """
    k = array.shape[-1]
    wide = aligned_zeros((*array.shape[:-1], max(least, 1 << (k - 1).bit_length())))
    wide[..., :k] = array
    return wide


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Zeros that start on a cache line, so that no load of a row straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(shape)


def width_of(wide: Floats) -> Width:
    return (0,) * int(wide.shape[-1] // _UNIT)


class Row(types.Type):
    def __init__(self, size: int) -> None:
        self.vector = ir.VectorType(ir.FloatType(), size)
        super().__init__(f"Row({size})")


register_model(Row)(lambda manager, row: models.PrimitiveModel(manager, row, row.vector))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, row: Row) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, row.vector.as_pointer()), [index])


@_intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Row `index` of a widened array."""
    row = Row(_UNIT * len(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], row), align=4)

    return row(array, types.intp, width), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _address(context, builder, array, values[0], values[1], row)
        builder.store(values[2], target, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, row), emit


@_intrinsic
def total(_: Any, row: Any) -> Any:
    """The sum of a row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), row.vector])
        name = f"llvm.vector.reduce.fadd.v{row.vector.count}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.FloatType()(0.0), values[0]], fastmath=_FAST)

    return types.float32(row), emit


@_intrinsic
def positive(_: Any, row: Any) -> Any:
    """The row with zeros in place of its negative entries."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = row.vector(None)
        return builder.select(builder.fcmp_ordered(">", values[0], zeros), values[0], zeros)

    return row(row), emit


def _define(operation: Any, instruction: str) -> None:
    """`row <operation> other`, entry by entry, where the other is a row or a number."""

    @_intrinsic
    def apply(_: Any, row: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            if not isinstance(other, Row):
                first = builder.insert_element(row.vector(ir.Undefined), right, ir.IntType(32)(0))
                everywhere = ir.VectorType(ir.IntType(32), row.vector.count)(None)
                right = builder.shuffle_vector(first, first, everywhere)
            return getattr(builder, instruction)(left, right, flags=_FAST)

        return row(row, other if isinstance(other, Row) else types.float32), emit

    overload(operation)(
        lambda row, other: (lambda row, other: apply(row, other)) if isinstance(row, Row) else None
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
