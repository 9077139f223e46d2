"""Batches of records with targets, and the gaps that tables have."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from streamspec.errors import BadRecord

T = TypeVar("T")


def read_all(X: Any, y: Any, read: Callable[[Any, Any], T]) -> list[T]:
    """Check each row of a data frame or a list of dicts, with its target."""
    if nw.dependencies.is_into_dataframe(X):
        X = nw.from_native(X, eager_only=True).rows(named=True)
    if not isinstance(X, list):
        raise BadRecord(f"a batch is a data frame or a list of dicts, not {type(X).__name__}")
    targets = [None] * len(X) if y is None else list(y)
    if len(targets) != len(X):
        raise BadRecord(f"y has {len(targets)} values for {len(X)} records")
    return read_each(read, X, targets)


def read_each(read: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """`map`, with the number of a bad row in its error."""
    checked: list[T] = []
    try:
        checked.extend(map(read, *columns))
    except BadRecord as error:
        raise BadRecord(f"row {len(checked)}: {error}") from None
    return checked


def is_gap(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    is_nan = isinstance(value, float | np.floating) and bool(value != value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
