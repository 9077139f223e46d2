"""Read a batch by columns, which is several times as fast as by rows.

Only plain columns are read so. Anything else raises `BadRecord`, and the caller then goes row by
row, which either reads the batch or names the row that is wrong.
"""

from collections.abc import Callable
from types import NoneType
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from streamspec.core.tokens import Numbering
from streamspec.errors import BadRecord
from streamspec.types import Array, Floats, Integers

T = TypeVar("T")

_NOT_PLAIN = "this batch must be read by rows"


def split_columns(X: Any) -> dict[Any, Array]:
    """Return each column of a data frame or a matrix as a vector of numbers or of objects."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return dict(enumerate(X.T))
    if not (nw.dependencies.is_into_dataframe(X) and len(X.columns) and len(X)):
        raise BadRecord(_NOT_PLAIN)
    frame = nw.from_native(X, eager_only=True)
    return {column.name: _to_vector(column) for column in frame.iter_columns()}


def read_numbers(given: Any, n: int) -> Floats:
    """Convert a sequence of n numbers. They have yet to be checked, and may be NaN."""
    try:
        numbers = np.asanyarray(given)
    except (TypeError, ValueError):
        raise BadRecord(_NOT_PLAIN) from None
    if type(numbers) is not np.ndarray or numbers.shape != (n,) or numbers.dtype.kind not in "biuf":
        raise BadRecord(_NOT_PLAIN)
    return numbers.astype(np.float64)


def read_distinct(column: Array, read: Callable[[Any], T]) -> tuple[list[T], Integers]:
    """Read each distinct cell once. Return the results, and each cell's position among them.

    >>> results, positions = read_distinct(np.array(["b", "a", "b"], object), str.upper)
    >>> results, positions.tolist()
    (['B', 'A'], [0, 1, 0])
    """
    if column.dtype != object:
        distinct, positions = np.unique(column, return_inverse=True)
        return list(map(read, distinct.tolist())), positions
    cells, numbers = column.tolist(), Numbering()
    # A dict takes 1, 1.0 and True for one key, although they may be read differently.
    if set(map(type, cells)) - {str, NoneType} not in (set(), {int}, {float}, {bool}):
        raise BadRecord(_NOT_PLAIN)
    positions = np.fromiter(map(numbers.__getitem__, cells), np.intp, len(cells))
    return list(map(read, numbers)), positions


def map_distinct(column: Array, read: Callable[[Any], Any], dtype: type) -> Array:
    """Return the result of `read` for each cell, with one call for each distinct cell."""
    results, positions = read_distinct(column, read)
    return np.fromiter(results, dtype, len(results))[positions]


def _to_vector(column: Any) -> Array:
    dtype = column.dtype
    is_text = dtype in (nw.String, nw.Categorical, nw.Enum, nw.Object)
    if not (is_text or dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean):
        raise BadRecord(_NOT_PLAIN)
    if column.null_count() and not dtype.is_float():  # or large integers would be rounded
        return np.fromiter(column.to_list(), object, len(column))
    vector = column.to_numpy()
    return vector if vector.dtype.kind in "biuf" else vector.astype(object, copy=False)
