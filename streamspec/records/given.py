"""A model and records as users give them, to be shown or scored and not learnt."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from streamspec.core.estimator import Estimator
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.topics.nmf.records import read_many
from streamspec.topics.records import documents_in
from streamspec.types import Token

_END = object()


def snapshot_of(model: Any) -> Snapshot:
    snapshot = model.snapshot() if isinstance(model, Estimator) else model
    if not isinstance(snapshot, Snapshot):
        raise TypeError(
            f"this takes a streamspec estimator or snapshot, not {type(model).__name__}; "
            "of a pipeline, pass that step"
        )
    return snapshot


def records_of(snapshot: Any, X: Any, words: Sequence[Token] | None, **columns: Any) -> Any:
    """Each record of a batch, which must be as long as the `columns` that go with it."""
    if isinstance(X, str | Mapping):
        raise BadRecord(f"X is a batch of records, not one {type(X).__name__}")
    n = X.shape[0] if hasattr(X, "shape") else len(X) if isinstance(X, Sized) else None
    for name, column in columns.items():
        if n is not None and isinstance(column, Sized) and len(column) != n:
            raise BadRecord(f"{name} has {len(column)} values for {n} records")
    is_frame = nw.dependencies.is_into_dataframe(X)
    if snapshot.family != "topics":
        return nw.from_native(X, eager_only=True).iter_rows(named=True) if is_frame else X
    if (documents := documents_in(X)) is not None:
        return documents
    is_matrix = issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
    if not snapshot.ordered and (is_frame or is_matrix):
        table = read_many(X, words, None, getattr(snapshot, "missing", None))
        return (dict(zip(tokens, counts.tolist(), strict=True)) for tokens, counts in table.rows())
    return X


def alongside(records: Iterable[Any], *columns: Any) -> Iterator[tuple[Any, ...]]:
    """Each record with its value of each column, where one value may serve them all."""
    values = [iter(each) if isinstance(each, Iterable) else repeat(each) for each in columns]
    for record in records:
        row = [next(each, _END) for each in values]
        if any(value is _END for value in row):
            raise BadRecord("there are more records than values of y or t")
        yield record, *row
    if any(not isinstance(each, repeat) and next(each, _END) is not _END for each in values):
        raise BadRecord("there are more values of y or t than records")
