"""Check batches of records, and recognise the missing values that tables have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from streamspec.errors import BadRecord

T = TypeVar("T")


def read_all(X: object, y: object, read: Callable[..., T], **more: Any) -> list[T]:
    """Check each row of a data frame or a list of dicts, with its target.

    Each of `more` is a further argument of `read`, with one value for all rows or one for each.
    """
    X = frame_to_rows(X)
    if not isinstance(X, list):
        raise BadRecord(f"a batch is a data frame or a list of dicts, not {type(X).__name__}")
    if y is not None and not np.iterable(y):
        raise BadRecord(f"y has a value for each record, and is not one {type(y).__name__}")
    arguments: dict[str, Any] = {"y": y, **more}
    columns = []
    for name, given in arguments.items():
        is_column = np.iterable(given) and not isinstance(given, str)
        columns.append(list(given) if is_column else [given] * len(X))
        if len(columns[-1]) != len(X):
            raise BadRecord(f"{name} has {len(columns[-1])} values for {len(X)} records")
    return read_each(read, X, *columns)


def frame_to_rows(X: Any) -> Any:
    """Turn a data frame into a list of dicts. Any other batch is returned as it is."""
    is_frame = nw.dependencies.is_into_dataframe(X)
    return nw.from_native(X, eager_only=True).rows(named=True) if is_frame else X


def read_each(read: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """Map `read` over the rows, and put the number of a bad one in its error."""
    checked: list[T] = []
    try:
        checked.extend(map(read, *columns))
    except BadRecord as error:
        raise BadRecord(f"row {len(checked)}: {error}") from None
    return checked


def isolate_failures(
    work: Callable[[int, int], T], start: int, stop: int, errors: type[Exception] = BadRecord
) -> Iterator[tuple[int, int, T | Exception]]:
    """Call `work` on a range of rows, and find by bisection those for which it raises.

    It yields consecutive ranges, each with its result, or else a single row with its error.

    >>> def work(start, stop):
    ...     return [6 // i for i in range(start, stop)]
    >>> [(start, stop) for start, stop, _ in isolate_failures(work, -2, 2, ZeroDivisionError)]
    [(-2, 0), (0, 1), (1, 2)]
    """
    found: T | Exception
    try:
        found = work(start, stop)
    except errors as error:
        found = error
    if isinstance(found, Exception) and stop - start > 1:
        yield from isolate_failures(work, start, (start + stop) // 2, errors)
        yield from isolate_failures(work, (start + stop) // 2, stop, errors)
    else:
        yield start, stop, found


def as_list(column: object) -> list[Any] | None:
    """Convert a list, tuple, array or series to plain Python values. Anything else gives None."""
    if isinstance(column, list | tuple):
        return list(column)
    if hasattr(column, "tolist"):  # NumPy, and pandas's series, indexes and arrays
        values = column.tolist()
        return values if isinstance(values, list) else None
    if nw.dependencies.is_into_series(column):
        return list(nw.from_native(column, series_only=True).to_list())
    return None


def is_gap(value: object) -> bool:
    """Say whether a value is missing: None, NaN, an empty string, NaT, or pandas's NA."""
    if isinstance(value, str):
        return not value
    is_nan = isinstance(value, float | np.floating | np.datetime64) and bool(value != value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def parse_number(value: object) -> Any:
    """Parse a string that spells a number, as river's `iter_csv` gives. Other values stay.

    >>> [parse_number(value) for value in ("3.5", "many", None)]
    [3.5, 'many', None]
    """
    if isinstance(value, str) and "_" not in value:
        with suppress(ValueError):
            return float(value)
    return value


def to_columns(rows: Sequence[Mapping[str, Any]], first: Iterable[str]) -> dict[str, list[Any]]:
    """Turn rows into columns: those in `first`, and then any other that a row has.

    >>> to_columns([{"b": 1}, {"c": 2}], first=["a"])
    {'a': [None, None], 'b': [1, None], 'c': [None, 2]}
    """
    names = dict.fromkeys([*first, *(name for row in rows for name in row)])
    return {name: [row.get(name) for row in rows] for name in names}


def write_column(values: list[Any], name: str, like: Any) -> Any:
    """Return a series of the same library and index as `like`, or the list if that is no frame."""
    if not (nw.dependencies.is_into_dataframe(like) or nw.dependencies.is_into_series(like)):
        return values
    source = nw.from_native(like, eager_only=True, allow_series=True)
    if not source.implementation.is_pandas_like():
        return nw.new_series(name, values, backend=source.implementation).to_native()
    # Among numbers, pandas would turn None into NaN and the ids into floats.
    dtype = object if None in values else None
    return nw.get_native_namespace(source).Series(values, like.index, dtype, name)
