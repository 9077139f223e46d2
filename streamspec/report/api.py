"""`streamspec.write_report`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw

from streamspec.core.batches import is_gap
from streamspec.core.clock import seconds
from streamspec.errors import BadRecord
from streamspec.records import given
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
    snapshot = given.snapshot_of(model_or_snapshot)
    if X is not None and y is None and snapshot.family == "experts":
        raise BadRecord("the rows behind the experts' lines need their targets: pass y= too")
    examples = () if X is None else _examples(snapshot, X, y, t, words)
    name = getattr(y, "name", None)
    page.write(snapshot, path, examples, title, name if isinstance(name, str) else None)


def _examples(snapshot: Any, X: Any, y: Any, t: Any, words: Any) -> Iterator[Example]:
    records = given.records_of(snapshot, X, words, y=y, t=t)
    is_pandas = nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_pandas_series(X)
    for x, target, time, name in given.alongside(records, y, t, X.index if is_pandas else None):
        yield Example(x, target, None if is_gap(time) or time != time else seconds(time), name)
