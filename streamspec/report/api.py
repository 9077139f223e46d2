"""`streamspec.write_report`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw

from streamspec.core.batches import is_gap
from streamspec.core.clock import seconds
from streamspec.core.estimator import AnyEstimator
from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.records.scanning import iterate_batch, snapshot_of
from streamspec.report import page
from streamspec.report.breakdown import name_group
from streamspec.report.content import Example
from streamspec.topics.embedding.records import attach_for
from streamspec.types import Token


def write_report(
    model_or_snapshot: AnyEstimator | Snapshot,
    path: str | os.PathLike[str],
    X: Any = None,
    y: object = None,
    t: object = None,
    title: str | None = None,
    *,
    words: Sequence[Token] | None = None,
    by: object = None,
    embeddings: object = None,
) -> None:
    """Write one HTML file that shows the model, and works offline.

    Records are shown and not learnt: as each topic's typical documents and its share over time,
    or as the points behind the experts' lines. A bad one is counted on the page and left out. A
    report of rankings or ratings shows no records.

    Parameters
    ----------
    model_or_snapshot : Estimator or Snapshot
        The model. Its rare tokens and its users are left out.
    path : str or path
        The file to write or replace. If it shows records, only its owner can read it.
    X : data frame, matrix or iterable, optional
        The records, as `learn_many` takes them, or any iterable of records.
    y : iterable, optional
        The target of each row, which experts need with `X`. A series's name labels the axis.
    t : time or iterable of times, optional
        When each document was written. Without it, documents are placed by their position.
    title : str, optional
        The page's heading.
    words : sequence of tokens, optional
        The names of the columns, if `X` is a matrix of word counts.
    by : iterable, optional
        Each document's group, such as its product or source, by which the topics are then broken
        down. A series's name heads that table.
    embeddings : array of shape (documents, dimensions), optional
        For `EmbeddingTopics`, the texts' own vectors. By default its encoder gives them.

    Raises
    ------
    BadRecord
        If `y`, `t`, `by` or `embeddings` differs in length from `X`, or experts are given `X`
        without `y`.
    ValueError
        If `by` or `embeddings` is given for a model that has no use for it.
    TypeError
        If the model is not a streamspec estimator or snapshot.

    Examples
    --------
    >>> import pathlib, streamspec, tempfile
    >>> documents = [{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50
    >>> model = streamspec.AnchorTopics(2)
    >>> model.learn_many(documents)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "topics.html")
    ...     streamspec.write_report(model, path, documents, title="News")
    ...     path.exists()
    True
    """
    snapshot = snapshot_of(model_or_snapshot)
    if X is not None and y is None and get_task(snapshot.family).report.needs_targets:
        raise BadRecord(f"the rows behind the {snapshot.family} need their targets: pass y= too")
    if by is not None and (X is None or isinstance(by, str) or not isinstance(by, Iterable)):
        raise BadRecord("by has a value for each document of X, as in by=tickets['product']")
    is_pandas = nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_pandas_series(X)
    columns = {"y": y, "t": t, "by": by, "index": X.index if is_pandas else None}
    records = attach_for(snapshot, X, embeddings)
    examples = () if X is None else _iterate_examples(snapshot, records, words, columns)
    by_name = None if by is None else _get_name(by) or "group"
    page.write(snapshot, path, examples, title, _get_name(y), by_name)


def _get_name(column: object) -> str | None:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) else None


def _iterate_examples(
    snapshot: Snapshot, X: Any, words: Sequence[Token] | None, columns: dict[str, Any]
) -> Iterator[Example]:
    for x, y, time, group, name in iterate_batch(snapshot, X, words, **columns):
        is_undated = is_gap(time) or time != time  # NumPy's NaT differs from itself
        yield Example(x, y, None if is_undated else seconds(time), name, group=name_group(group))
