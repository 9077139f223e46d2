"""Documents that wait to be folded into the sketches."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.errors import BadRecord
from streamspec.models.tokens import LONGEST_TOKEN, as_token
from streamspec.models.topics.dicts import numbered
from streamspec.models.topics.records import Table, read_one
from streamspec.sketches.renumbering import Renumbering, in_column_order
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Integers, Mask, Sparse, Token

BLOCK_DOCUMENTS, BLOCK_ENTRIES, MOST_ENTRIES = 16_384, 1_000_000, 4_000_000
_TOO_LONG = "?" * (LONGEST_TOKEN + 1)


def entries_for(k: int, max_vocabulary: int) -> int:
    """A fold of any block works on every word and topic, so a large model has large blocks."""
    return min(max(k * max_vocabulary // 2, BLOCK_ENTRIES), MOST_ENTRIES)


class _Columns(dict[Token, int]):
    """Numbers tokens as they come, so each is checked once. Those too long share one number."""

    def __missing__(self, token: Any) -> int:
        if type(token) is not str or len(token) > LONGEST_TOKEN:
            token = as_token(token)
            token = token if len(str(token)) <= LONGEST_TOKEN else _TOO_LONG
            return self.setdefault(token, len(self))
        column = self[token] = len(self)
        return column


@stored("block")
@dataclass
class Block:
    """A sparse matrix that grows by rows, over the tokens of its own documents."""

    tokens: Any = ()
    starts: "array[int]" = field(default_factory=lambda: array("i", [0]))
    columns: "array[int]" = field(default_factory=lambda: array("i"))
    counts: "array[float]" = field(default_factory=lambda: array("f"))

    def __post_init__(self) -> None:
        self.tokens = _Columns((token, column) for column, token in enumerate(self.tokens))

    def read(self, x: Any, tokenizer: Tokenizer | None) -> None:
        """Check a document, and add it."""
        known, x = len(self.tokens), tokenizer(x) if tokenizer and isinstance(x, str) else x
        if row := numbered(x, self.tokens, True):
            self._add(*row)
        else:
            self._forget_from(known)
            self.append(*read_one(x, tokenizer))

    def append(self, tokens: Iterable[Token], counts: Floats) -> None:
        """The same for a document whose float32 counts have been checked."""
        known = len(self.tokens)
        try:
            columns = np.fromiter(map(self.tokens.__getitem__, tokens), np.intc, len(counts))
        except BadRecord:
            self._forget_from(known)
            raise
        self._add(columns, counts)

    def is_full(self, entries: int) -> bool:
        return len(self.starts) > BLOCK_DOCUMENTS or len(self.counts) >= entries

    def room(self, table: Table, start: int, entries: int) -> int:
        """How many of the table's rows from `start` on it takes to fill the block; 1 at least."""
        ends = table.counts.indptr[start : start + max(BLOCK_DOCUMENTS + 1 - len(self.starts), 1)]
        return max(int(np.searchsorted(ends - ends[0], entries - len(self.counts))), 1)

    def extend(self, table: Table, start: int, end: int) -> None:
        """`append` for these rows, whose tokens have been checked."""
        starts = table.counts.indptr[start : end + 1]
        entries = slice(starts[0], starts[-1])
        theirs, columns = table.counts.indices[entries], np.zeros(len(table.tokens), np.intc)
        columns[theirs] = 1
        used = np.flatnonzero(columns)
        tokens = map(table.tokens.__getitem__, used.tolist())
        columns[used] = np.fromiter(map(self.tokens.__getitem__, tokens), np.intc, len(used))
        starts = (starts[1:] - starts[0] + len(self.counts)).astype(np.intc)
        self.columns.frombytes(columns.take(theirs).tobytes())
        self.counts.frombytes(table.counts.data[entries].tobytes())
        self.starts.frombytes(starts.tobytes())

    def table(self) -> Table:
        tokens, counts = list(self.tokens), self._matrix().copy()
        if (column := self.tokens.get(_TOO_LONG)) is not None:
            counts = Renumbering.selecting(np.arange(len(tokens)) != column).columns(counts)
            del tokens[column]
        return Table(tokens, counts)

    def over(self, words: Sequence[Token], kept: Mask, chosen: Integers) -> Sparse:
        """The chosen rows, with a column for each word, and entries just in those that are kept."""
        columns = np.fromiter(map(self.tokens.get, words, repeat(-1)), np.intp, len(words))
        targets = Renumbering(columns, len(self.tokens)).rows(np.arange(1, len(words) + 1) * kept)
        return in_column_order(Renumbering(targets - 1, len(words)).columns(self._matrix()[chosen]))

    def _matrix(self) -> Sparse:
        """A view, during whose life the block cannot grow."""
        parts = tuple(map(np.asarray, (self.counts, self.columns, self.starts)))
        return csr_array(parts, shape=(len(self.starts) - 1, len(self.tokens)))

    def _add(self, columns: Integers, counts: Floats) -> None:
        self.columns.frombytes(columns.tobytes())
        self.counts.frombytes(counts.tobytes())
        self.starts.append(len(self.counts))

    def _forget_from(self, column: int) -> None:
        while len(self.tokens) > column:
            self.tokens.popitem()
