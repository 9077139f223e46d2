"""Check documents, one at a time or as a table, before they can change anything."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from river.utils import dataframe
from scipy.sparse import csr_array, issparse

from streamspec.core.batches import as_list, is_gap, parse_number, read_each
from streamspec.core.tokens import as_token
from streamspec.errors import BadRecord, excerpt
from streamspec.sketches.counts import with_values
from streamspec.sketches.reindexing import sort_columns
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Sparse, Token, float32

MIN_COUNT, MAX_COUNT = 1e-12, 1e12
"""A smaller count is zero; a larger one is refused."""
_COUNT_RULE = f"counts must be numbers from 0 to {MAX_COUNT:g}"
MAX_SPACES_IN_TOKEN = 4
"""A token in a list may be a phrase. With more spaces than this it is a text, passed by mistake."""

Document: TypeAlias = tuple[Mapping[Token, Any], Floats]
"""A mapping whose keys are the tokens, and their float32 counts in the same order."""


class CountedText(dict[str, int]):
    """The counts of a text that has been tokenized already. Its phrases need the text too."""

    def __init__(self, counts: Mapping[str, int], text: str) -> None:
        super().__init__(counts)
        self.text = text


class DocumentTable(NamedTuple):
    """A batch of documents whose counts have been checked."""

    tokens: Sequence[Token]
    counts: Sparse  # (documents, tokens), float32
    are_short: bool = False
    """Whether no token can be too long, as with a `Tokenizer`'s and with column numbers."""
    texts: Sequence[str] = ()
    """If any row was a text, each row's, or "". Phrases need the order of the words."""
    excerpts: Sequence[str] = ()
    """For each of those, what `phrases.take_excerpts` has kept of it."""

    @classmethod
    def of_texts(cls, texts: Iterable[str], tokenizer: Tokenizer) -> "DocumentTable":
        """Count the tokens of texts."""
        texts = list(texts)
        tokens, counts = tokenizer.count_many(texts)
        return cls(list(tokens), with_values(counts, float32(counts.data)), True, texts)

    @classmethod
    def of_documents(
        cls, documents: Iterable[Any], read: Callable[[Any], Document]
    ) -> "DocumentTable":
        """Read each document. An error names the row."""
        column_of: dict[Token, int] = defaultdict(itertools.count().__next__)
        columns = array("I")
        starts = [0]

        def add(x: Any) -> Floats:
            tokens, values = read(x)
            are_plain = set(map(type, tokens)) <= {str, int}
            columns.extend(
                map(column_of.__getitem__, tokens if are_plain else map(as_token, tokens))
            )
            starts.append(len(columns))
            return values

        counts = np.concatenate([np.zeros(0, np.float32), *read_each(add, documents)])
        shape = (len(starts) - 1, len(column_of))
        return cls(list(column_of), csr_array((counts, np.array(columns, np.int32), starts), shape))

    def rows(self) -> Iterator[tuple[Iterable[Token], Floats]]:
        """Yield each document's tokens and counts."""
        names, counts = np.fromiter(self.tokens, object), self.counts
        for start, end in itertools.pairwise(counts.indptr.tolist()):
            yield names[counts.indices[start:end]], counts.data[start:end]


def read_one(x: Any, tokenizer: Tokenizer | None) -> Document:
    """Check a document, and leave out its counts of zero."""
    if tokenizer is not None and isinstance(x, str):
        if type(tokenizer) is Tokenizer:  # a subclass may count a text differently each time
            return _read_text(x, tokenizer)
        x = tokenizer(x)
    if not isinstance(x, (dict, Mapping)):
        x = _count_tokens(x, tokenizer)
    counts = _read_plain_counts(x)
    if counts is not None:
        return x, counts
    checked = ((token, read_count(token, count)) for token, count in x.items())
    clean = {token: count for token, count in checked if count >= MIN_COUNT}
    return clean, np.fromiter(clean.values(), np.float32)


def read_many(X: Any, words: Sequence[Token] | None, tokenizer: Tokenizer | None) -> DocumentTable:
    """Check a column of documents, or a data frame or matrix with a row of counts for each."""
    documents = find_documents(X)
    if documents is not None:
        # A subclass of `Tokenizer` may count in its own way.
        if type(tokenizer) is Tokenizer and all(isinstance(x, str) or is_gap(x) for x in documents):
            X = DocumentTable.of_texts(
                (x if isinstance(x, str) else "" for x in documents), tokenizer
            )
        else:
            X = DocumentTable.of_documents(documents, partial(read_one, tokenizer=tokenizer))
            if tokenizer:
                X = X._replace(texts=[x if isinstance(x, str) else "" for x in documents])
    if isinstance(X, DocumentTable) and words is None:
        return X
    tokens, matrix = read_matrix(X, words)
    counts = csr_array(matrix, dtype=None if issparse(matrix) else np.float64)
    _check_indices(counts)
    check_counts(counts, tokens)
    counts = with_values(counts, float32(counts.data * (counts.data >= MIN_COUNT)))
    if not (counts.has_canonical_format and counts.data.all()):
        counts = sort_columns(counts)  # a copy, so that the caller's matrix stays as it is
        check_counts(counts, tokens)  # now that repeated entries are summed
        counts.eliminate_zeros()
    return DocumentTable(tokens, counts, words is None and issparse(X))


def find_documents(X: Any) -> list[Any] | None:
    """List the documents of a list, a series, an array of strings or a frame of one text column.

    The result is None for anything else, such as a table of counts.
    """
    if isinstance(X, DocumentTable) or issparse(X):
        return None
    if nw.dependencies.is_into_dataframe(X):
        return _if_documents(as_list(X[X.columns[0]])) if len(X.columns) == 1 else None
    if isinstance(X, np.ndarray):
        if X.dtype.kind not in "OUT" or not X.ndim:
            return None
        if X.ndim > 1 and (_spells_numbers(X) or not _if_documents(X.ravel().tolist())):
            return None
        X = X[:, 0] if X.shape[1:] == (1,) else X
    return as_list(X)


def read_matrix(X: Any, words: Sequence[Token] | None) -> tuple[Sequence[Token], Any]:
    """Return a batch's tokens, and its unchecked numbers as they came: dense or sparse."""
    names: Any
    if isinstance(X, DocumentTable):
        names, matrix = X.tokens, X.counts
    elif issparse(X) or isinstance(X, np.ndarray):
        if X.ndim != 2:
            raise BadRecord(f"a batch needs a row for each document, not the shape {X.shape}")
        names, matrix = range(X.shape[1]), X
    elif nw.dependencies.is_into_dataframe(X):
        names, matrix = _read_frame(X)
    else:
        raise BadRecord(
            "a batch is a list, array or series of documents, or a data frame or a matrix of "
            f"counts; not {type(X).__name__}"
        )
    if matrix.dtype.kind not in "biuf":
        raise BadRecord(f"{_COUNT_RULE}, not {matrix.dtype}")
    if words is not None:
        names = words
    are_numbered = isinstance(names, range)  # and so need no checks, of which there may be millions
    tokens = names if are_numbered else list(names)
    if not (are_numbered or set(map(type, tokens)) <= {str, int}):
        tokens = list(map(as_token, tokens))
    if len(tokens) != matrix.shape[1] or not (are_numbered or len(set(tokens)) == len(tokens)):
        raise BadRecord(f"the {matrix.shape[1]} columns need as many distinct words")
    return tokens, matrix


def check_counts(counts: Sparse, tokens: Sequence[Token]) -> None:
    """Raise `BadRecord` for the first count that is out of range."""
    bad_entries = np.flatnonzero(~((counts.data >= 0) & (counts.data <= MAX_COUNT)))
    if len(bad_entries):
        entry = bad_entries[0]
        row, token = np.searchsorted(counts.indptr, entry, "right") - 1, counts.indices[entry]
        raise BadRecord(f"row {row}: {tokens[token]!r:.40} has {counts.data[entry]}; {_COUNT_RULE}")


def write_many(values: Floats, columns: list[str], like: Any) -> Any:
    """Return a frame of the same library and index as `like`, or an array if that is no frame."""
    if not (nw.dependencies.is_into_dataframe(like) or nw.dependencies.is_into_series(like)):
        return values
    frame = nw.from_native(like, eager_only=True, allow_series=True)
    frame = frame.to_frame() if isinstance(frame, nw.Series) else frame
    if not columns and not frame.implementation.is_pandas_like():
        return frame.drop(frame.columns).to_native()  # keeps the number of rows
    return dataframe.to_native_frame(values, like=frame, columns=columns)


def read_count(token: Any, count: Any) -> float:
    """Check one token's count, which may be a string that spells a number."""
    try:
        if 0 <= parse_number(count) <= MAX_COUNT:
            return float(count)
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise BadRecord(f"{token!r:.40} has {excerpt(count)}; {_COUNT_RULE}")


@lru_cache(1)
def _read_text(text: str, tokenizer: Tokenizer) -> Document:
    """Count a text's words once, since it is often predicted and then learnt."""
    return read_one(tokenizer(text), None)


def _read_plain_counts(x: Mapping[Any, Any]) -> Floats | None:
    """Convert the counts in bulk; or return None if any is zero, bad, or of an unusual type."""
    try:  # the usual case: `bytearray` takes whole numbers up to 255 and nothing else
        small = bytearray(x.values())
    except (TypeError, ValueError):
        pass
    else:
        return None if 0 in small else np.frombuffer(small, np.uint8).astype(np.float32)
    values = list(x.values())
    if not set(map(type, values)) <= {int, float}:
        return None
    try:
        counts = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        return None
    # The minimum is NaN if any count is.
    return float32(counts) if counts.min() >= MIN_COUNT and counts.max() <= MAX_COUNT else None


def _check_indices(counts: Sparse) -> None:
    """Check a CSR matrix's indices, which the compiled loops will trust."""
    columns = counts.indices
    is_inside = columns.min(initial=0) >= 0 and columns.max(initial=-1) < counts.shape[1]
    if not is_inside or (np.diff(counts.indptr) < 0).any():
        raise BadRecord("the sparse matrix is damaged: its indices do not fit its shape")


def _read_frame(X: Any) -> tuple[Any, Any]:
    """Return a data frame's column names and its numbers."""
    if not len(X.columns):
        return [], np.zeros((len(X), 0))
    if nw.dependencies.is_pandas_dataframe(X) and hasattr(X, "sparse"):
        if {dtype.fill_value for dtype in X.dtypes} == {0}:
            return X.columns, X.sparse.to_coo()  # river's own conversion would make it dense
        X = X.sparse.to_dense()
    try:
        frame = dataframe.into_frame(X)
        if any(dtype.is_temporal() for dtype in frame.schema.values()):
            raise TypeError
        return frame.columns, dataframe.to_numpy(frame)
    except (TypeError, ValueError):
        pass  # its message would quote the whole cell
    if len(set(X.columns)) < len(X.columns):
        raise BadRecord("each column needs its own token")
    read_each(_check_cells, nw.from_native(X, eager_only=True).iter_rows(named=True))
    raise BadRecord(f"{_COUNT_RULE}, in columns of a numeric type")


def _check_cells(row: Mapping[Any, Any]) -> None:
    for name, cell in row.items():
        if isinstance(cell, str) or not is_gap(cell):
            read_count(name, cell)


def _spells_numbers(cells: Any) -> bool:
    """Say whether an array of strings is a table of counts that was read as text."""
    try:
        cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _if_documents(cells: list[Any] | None) -> list[Any] | None:
    """Return the cells if they are documents, and None if they are counts."""
    first = next((cell for cell in cells or () if not is_gap(cell) or isinstance(cell, str)), None)
    return cells if isinstance(first, str | list | np.ndarray) else None


def _count_tokens(x: Any, tokenizer: Tokenizer | None) -> Mapping[Token, int]:
    """Count a list of tokens, which are not split or lowercased. A missing document is empty."""
    if not isinstance(x, str) and is_gap(x):
        return {}
    tokens = as_list(x)
    if tokens is None:
        kind = type(x).__name__
        if tokenizer is not None:
            raise BadRecord(f"a document is a text or its word counts or tokens, not {kind}")
        raise BadRecord(
            f"a document is a dict of token counts or a list of tokens, not {kind}: "
            "put text through river's BagOfWords, or pass tokenizer=streamspec.Tokenizer()"
        )
    if not set(map(type, tokens)) <= {str}:
        tokens = [_read_listed_token(token) for token in tokens if not is_gap(token)]
    counts = Counter(tokens)
    for token in [t for t in counts if not t or " " in t]:
        if token.count(" ") > MAX_SPACES_IN_TOKEN:
            raise BadRecord(
                f"{excerpt(token)} is a text, not a token: a batch of texts is a flat list"
            )
        if not token:
            del counts[token]
    if tokenizer:
        for token in tokenizer.stop_words_in(t for t in counts if type(t) is str):
            del counts[token]
    return counts


def _read_listed_token(token: Any) -> Token:
    if all(isinstance(part, str) for part in (token if isinstance(token, tuple) else [token])):
        return as_token(token)
    # A list of numbers could as well be a row of counts, and one of pairs words with their counts.
    raise BadRecord(
        f"a list of tokens holds strings, not {excerpt(token)}: "
        "pass ids or counts as a dict of token counts, or as a 2-D array"
    )
