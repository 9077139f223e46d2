"""Tell a batch of texts from one of counts, which in scikit-learn may be a list of lists."""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw

from streamspec.core.batches import as_list, is_gap
from streamspec.topics.records import find_documents


def are_texts(X: Any) -> bool:
    """Say whether a batch is meant as texts, lists of tokens or dicts of counts.

    >>> [are_texts(X) for X in ([None, "a b"], [["a", "b"]], [{"a": 1}], [[1, 2]])]
    [True, True, True, False]
    """
    if isinstance(X, str | Iterator):
        return True
    if documents := find_documents(X):
        return any(map(_is_text, documents))
    is_frame = nw.dependencies.is_into_dataframe(X)
    return is_frame and nw.String in nw.from_native(X, eager_only=True).schema.dtypes()


def read_texts(X: Any) -> list[Any]:
    """List a batch's texts, with an empty one for each gap."""
    if isinstance(X, Iterator):  # `fit_transform` would find it empty the second time
        raise ValueError("X is an iterator: pass list(X), or its batches to partial_fit")
    is_column = nw.dependencies.is_into_dataframe(X) and len(X.columns) == 1
    cells = as_list(X[X.columns[0]]) if is_column else find_documents(X)
    if cells is None:
        raise ValueError(
            "X must be a list, a series or a one-column frame of texts. For counts, fit a model "
            "on counts, and without a vectorizer"
        )
    return ["" if is_gap(x) else x for x in cells]


def _is_text(x: object) -> bool:
    return isinstance(x, str | Mapping) or any(isinstance(t, str) for t in (as_list(x) or [])[:1])
