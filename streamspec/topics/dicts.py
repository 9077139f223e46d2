"""An ordinary dict of counts to arrays, in one compiled loop over CPython's stable C API.

In Python this alone took a quarter of a whole pass. The loop takes only keys and values of exact
built-in types, so no user code can run in it; `records.read_one` judges all the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamspec.core.tokens import LONGEST_TOKEN
from streamspec.kernels.compiling import python_kernel
from streamspec.topics.records import MAX_COUNT, MIN_COUNT
from streamspec.types import Array, Token

_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic
_KINDS = np.array([id(str), id(int), id(float)], np.intp)
"""An argument and no constant, since a cached kernel outlives these addresses."""
_TYPE_FIELD = object.__basicsize__ - np.intp().itemsize  # the last of an object's header


def fill(
    x: dict[Any, Any],
    numbers: dict[Token, int],
    grows: bool,
    columns: Array,
    counts: Array,
    at: int,
) -> int:
    """Write the int32 numbers of x's tokens and their float32 counts from `at` on, and return where
    they end; or -1 if x is not ordinary.

    A token that `numbers` lacks is given the next if it `grows`, even when -1 comes back, and is
    otherwise left out. So are counts of zero.
    """
    if type(x).values is not dict.values:
        return -1
    return _fill(id(x), id(numbers), grows, _KINDS, columns, counts, at)


def _api(name: str, result: Any, arguments: int = 1) -> Any:
    """A function of the C API, with each pointer as an integer."""
    return types.ExternalFunction(name, result(*[types.intp] * arguments))


_next_item, _size = _api("PyDict_Next", types.intc, 4), _api("PyDict_Size", types.intp)
_get, _set = _api("PyDict_GetItemWithError", types.intp, 2), _api("PyDict_SetItem", types.intc, 3)
_as_int = _api("PyLong_AsLongLongAndOverflow", types.int64, 2)  # -1 if it is too large
_as_float = _api("PyFloat_AsDouble", types.float64)
_length = _api("PyUnicode_GetLength", types.intp)
_new_int, _release = _api("PyLong_FromSsize_t", types.intp), _api("Py_DecRef", types.void)


@_intrinsic
def _peek(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], cgutils.intp_t.as_pointer()))

    return types.intp(types.intp), emit


@python_kernel
def _fill(
    x: int, numbers: int, grows: bool, kinds: Array, columns: Array, counts: Array, n: int
) -> int:
    text, whole, real = kinds[0], kinds[1], kinds[2]
    cursor = np.zeros(4, np.intp)  # a position in the dict, its key, its value, and a flag
    at, step = np.intp(cursor.ctypes.data), cursor.itemsize
    while n < len(counts) and _next_item(x, at, at + step, at + 2 * step):
        token, value, flag = cursor[1], cursor[2], at + 3 * step
        kind, unit = _peek(token + _TYPE_FIELD), _peek(value + _TYPE_FIELD)
        count = _as_int(value, flag) if unit == whole else _as_float(value) if unit == real else -1
        if not (0 <= count <= MAX_COUNT and kind in (text, whole)):
            return -1
        if count < MIN_COUNT:
            continue
        known = _get(numbers, token)
        if known:
            columns[n] = _as_int(known, flag)
        elif not grows:
            continue
        elif _length(token) > LONGEST_TOKEN if kind == text else _as_int(token, flag) == -1:
            return -1
        else:
            columns[n] = _size(numbers)
            number = _new_int(columns[n])
            failed = not number or _set(numbers, token, number) != 0
            _release(number)
            if failed:
                raise MemoryError
        counts[n] = count
        n += 1
    return n
