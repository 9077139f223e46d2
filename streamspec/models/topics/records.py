"""Check documents, one at a time or as a table, before they can change anything."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from river.utils import dataframe
from scipy.sparse import csr_array, issparse

from streamspec.errors import BadRecord
from streamspec.models.tokens import as_token
from streamspec.sketches.counts import with_values
from streamspec.sketches.renumbering import in_column_order
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Sparse, Token, float32

MIN_COUNT, MAX_COUNT = 1e-12, 1e12
"""A smaller count is zero; a larger one is refused."""
_COUNT_RULE = f"counts must be numbers from 0 to {MAX_COUNT:g}"


class Table(NamedTuple):
    tokens: list[Token]
    counts: Sparse
    are_short: bool = False
    """Whether no token can be too long, as with a `Tokenizer`'s and with column numbers."""

    @classmethod
    def of_texts(cls, texts: Iterable[str], tokenizer: Tokenizer) -> "Table":
        tokens, counts = tokenizer.count_many(texts)
        return cls(list(tokens), with_values(counts, float32(counts.data)), True)

    def rows(self) -> Iterator[tuple[Iterable[Token], Floats]]:
        names, counts = np.fromiter(self.tokens, object), self.counts
        for start, end in pairwise(counts.indptr.tolist()):
            yield names[counts.indices[start:end]], counts.data[start:end]


def read_one(x: Any, tokenizer: Tokenizer | None) -> tuple[Mapping[Token, Any], Floats]:
    """A document's tokens, and its float32 counts in the same order, without those of zero."""
    if tokenizer is not None and isinstance(x, str):
        x = tokenizer(x)
    if not isinstance(x, (dict, Mapping)):
        if tokenizer is not None:
            raise BadRecord(f"a document is a text or its word counts, not {type(x).__name__}")
        raise BadRecord(
            f"a document is a dict of token counts, not {type(x).__name__}: "
            "put text through river's BagOfWords, or pass tokenizer=streamspec.Tokenizer()"
        )
    try:  # the usual case: `bytes` takes whole numbers up to 255 and nothing else, at C speed
        if 0 not in (small := bytes(x.values())):
            return x, np.frombuffer(small, np.uint8).astype(np.float32)
    except (TypeError, ValueError):
        pass
    checked = ((token, as_count(token, count)) for token, count in x.items())
    clean = {token: count for token, count in checked if count >= MIN_COUNT}
    return clean, np.fromiter(clean.values(), np.float32)


def read_many(X: Any, words: Sequence[Token] | None, tokenizer: Tokenizer | None) -> Table:
    """A data frame, a SciPy sparse matrix or a 2-D array, with one row a document."""
    if isinstance(X := _counted(X, tokenizer), Table) and words is None:
        return X
    tokens, matrix = named_matrix(X, words, tokenizer)
    counts = csr_array(matrix, dtype=None if issparse(matrix) else np.float64)
    _check_indices(counts)
    check_counts(counts, tokens)
    counts = in_column_order(with_values(counts, counts.data * (counts.data >= MIN_COUNT)))
    check_counts(counts, tokens)  # now that repeated entries are summed
    counts.eliminate_zeros()
    return Table(tokens, counts, words is None and issparse(X))


def named_matrix(
    X: Any, words: Sequence[Token] | None, tokenizer: Tokenizer | None
) -> tuple[list[Token], Any]:
    """A batch's tokens, and its numbers as they came: dense or sparse."""
    names: Any
    if isinstance(X, Table):
        names, matrix = X.tokens, X.counts
    elif issparse(X) or isinstance(X, np.ndarray):
        if X.ndim != 2:
            raise BadRecord(f"a batch needs a row for each document, not the shape {X.shape}")
        names, matrix = range(X.shape[1]), X
    elif nw.dependencies.is_into_dataframe(X):
        names, matrix = _read_frame(X)
    elif tokenizer is not None and _is_column(X):
        names, matrix = _read_texts(X, tokenizer)
    else:
        raise BadRecord(f"a batch is a data frame or a matrix of counts, not {type(X).__name__}")
    if matrix.dtype.kind not in "biuf":
        raise BadRecord(f"{_COUNT_RULE}, not {matrix.dtype}")
    tokens = list(names := names if words is None else words)
    are_numbered = isinstance(names, range)  # and so need no checks, of which there may be millions
    if not (are_numbered or set(map(type, tokens)) <= {str, int}):
        tokens = list(map(as_token, tokens))
    if len(tokens) != matrix.shape[1] or not (are_numbered or len(set(tokens)) == len(tokens)):
        raise BadRecord(f"the {matrix.shape[1]} columns need as many distinct words")
    return tokens, matrix


def check_counts(counts: Sparse, tokens: Sequence[Token]) -> None:
    for entry in np.flatnonzero(~((counts.data >= 0) & (counts.data <= MAX_COUNT)))[:1]:
        row, token = np.searchsorted(counts.indptr, entry, "right") - 1, counts.indices[entry]
        raise BadRecord(f"row {row}: {tokens[token]!r:.60} has {counts.data[entry]}; {_COUNT_RULE}")


def write_many(values: Floats, columns: list[str], like: Any) -> Any:
    """A frame of the same library and index as `like`; an array for a matrix or a list."""
    if issparse(like) or isinstance(like, np.ndarray | list | tuple):
        return values
    frame = nw.from_native(like, eager_only=True, allow_series=True)
    frame = frame.to_frame() if isinstance(frame, nw.Series) else frame
    if not columns and not frame.implementation.is_pandas_like():
        return frame.drop(frame.columns).to_native()  # keeps the number of rows
    return dataframe.to_native_frame(values, like=frame, columns=columns)


def as_count(token: Any, count: Any) -> float:
    try:
        if 0 <= count <= MAX_COUNT:
            return float(count)
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise BadRecord(f"{token!r:.60} has {count!r:.60}; {_COUNT_RULE}")


def _check_indices(counts: Sparse) -> None:
    """Compiled loops will trust them."""
    columns = counts.indices
    is_inside = columns.min(initial=0) >= 0 and columns.max(initial=-1) < counts.shape[1]
    if not is_inside or (np.diff(counts.indptr) < 0).any():
        raise BadRecord("the sparse matrix is damaged: its indices do not fit its shape")


def _read_frame(X: Any) -> tuple[Any, Any]:
    if not len(X.columns):
        return [], np.zeros((len(X), 0))
    if nw.dependencies.is_pandas_dataframe(X) and hasattr(X, "sparse"):
        if {dtype.fill_value for dtype in X.dtypes} == {0}:
            return X.columns, X.sparse.to_coo()  # river's own conversion would make it dense
        X = X.sparse.to_dense()
    try:
        frame = dataframe.into_frame(X)
        if any(dtype.is_temporal() for dtype in frame.schema.values()):
            raise TypeError("a column holds dates")
        return frame.columns, dataframe.to_numpy(frame)
    except (TypeError, ValueError) as error:
        raise BadRecord(f"each column needs its own token, and {_COUNT_RULE}: {error}") from error


def _is_column(X: Any) -> bool:
    return isinstance(X, list) or nw.dependencies.is_into_series(X)


def _counted(X: Any, tokenizer: Tokenizer | None) -> Any:
    """A table if X is all texts. A subclass of `Tokenizer` may count in its own way."""
    if type(tokenizer) is Tokenizer and _is_column(X) and all(isinstance(x, str) for x in X):
        return Table.of_texts(X, tokenizer)
    return X


def _read_texts(texts: Any, tokenizer: Tokenizer) -> tuple[Any, Any]:
    column_of: dict[Token, int] = {}
    columns: list[int] = []
    starts, counts = [0], [np.zeros(0, np.float32)]
    for text in texts:
        tokens, values = read_one(text, tokenizer)
        columns += [column_of.setdefault(token, len(column_of)) for token in tokens]
        starts.append(len(columns))
        counts.append(values)
    shape = (len(starts) - 1, len(column_of))
    return column_of, csr_array((np.concatenate(counts), columns, starts), shape)
