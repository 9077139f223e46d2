"""`streamspec.write_report`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from streamspec.errors import BadRecord
from streamspec.models.batches import is_gap
from streamspec.models.clock import seconds
from streamspec.models.lifecycle import Estimator
from streamspec.models.snapshot import Snapshot
from streamspec.models.topics.nmf.records import read_many
from streamspec.report import page
from streamspec.report.examples import Example
from streamspec.types import Token


def write_report(
    model_or_snapshot: Any,
    path: str | os.PathLike[str],
    X: Any = None,
    y: Any = None,
    t: Any = None,
    title: str | None = None,
    *,
    words: Sequence[Token] | None = None,
) -> None:
    """Write one HTML file that shows the model, and works offline.

    `X`, `y`, `t` and `words` are as for `learn_many`, and `X` may be any iterable of records. They
    are shown and not learnt: as typical documents and shares over time, or behind experts' lines.
    """
    snapshot = model_or_snapshot
    if isinstance(snapshot, Estimator):
        snapshot = snapshot.snapshot()
    if not isinstance(snapshot, Snapshot):
        raise TypeError(
            f"a report shows a streamspec estimator or snapshot, not {type(snapshot).__name__}; "
            "of a pipeline, pass that step"
        )
    if X is not None and y is None and snapshot.family == "experts":
        raise BadRecord("the rows behind the experts' lines need their targets: pass y= too")
    page.write(snapshot, path, () if X is None else _examples(snapshot, X, y, t, words), title)


def _examples(snapshot: Any, X: Any, y: Any, t: Any, words: Any) -> Iterator[Example]:
    if isinstance(X, str | Mapping):
        raise BadRecord(f"X is a batch of records, not one {type(X).__name__}")
    n = X.shape[0] if hasattr(X, "shape") else len(X) if isinstance(X, Sized) else None
    for name, column in (("y", y), ("t", t)):
        if n is not None and isinstance(column, Sized) and len(column) != n:
            raise BadRecord(f"{name} has {len(column)} values for {n} records")
    is_pandas = nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_pandas_series(X)
    times = (None if is_gap(each) or each != each else seconds(each) for each in _each(t))
    names = _each(X.index if is_pandas else None)
    return map(Example, _records(snapshot, X, words), _each(y), times, names)


def _records(snapshot: Any, X: Any, words: Any) -> Any:
    is_frame = nw.dependencies.is_into_dataframe(X)
    if snapshot.family != "topics":
        return nw.from_native(X, eager_only=True).iter_rows(named=True) if is_frame else X
    is_matrix = issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
    if not snapshot.ordered and (is_frame or is_matrix):
        table = read_many(X, words, None, getattr(snapshot, "missing", None))
        return (dict(zip(tokens, counts.tolist(), strict=True)) for tokens, counts in table.rows())
    return nw.from_native(X, series_only=True) if nw.dependencies.is_into_series(X) else X


def _each(values: Any) -> Iterable[Any]:
    """One value serves every record."""
    return values if isinstance(values, Iterable) else repeat(values)
