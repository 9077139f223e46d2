"""Documents that wait to be folded into the sketches."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import LONGEST_TOKEN, as_token
from streamspec.errors import BadRecord
from streamspec.sketches.reindexing import Reindexing, in_column_order
from streamspec.storage.codec import ByFields, stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.dicts import fill
from streamspec.topics.records import Table, read_one
from streamspec.types import Floats, Integers, Mask, Sparse, Token

BLOCK_DOCUMENTS, FEWEST_ENTRIES, MOST_ENTRIES = 16_384, 1_000_000, 4_000_000
_TOO_LONG = "?" * (LONGEST_TOKEN + 1)


class Capacity(NamedTuple):
    """A block is full at either."""

    documents: int = 8192
    entries: int = 600_000

    @classmethod
    def for_topics(cls, k: int, max_vocabulary: int) -> "Capacity":
        """A fold of any block works on every word and topic, so a large model has large blocks."""
        return cls(BLOCK_DOCUMENTS, min(max(k * max_vocabulary // 2, FEWEST_ENTRIES), MOST_ENTRIES))


class _Columns(dict[Token, int]):
    """Numbers tokens as they come, so each is checked once. Those too long share one number."""

    def __missing__(self, token: Any) -> int:
        if type(token) is not str or len(token) > LONGEST_TOKEN:
            token = as_token(token)
            token = token if len(str(token)) <= LONGEST_TOKEN else _TOO_LONG
            return self.setdefault(token, len(self))
        column = self[token] = len(self)
        return column

    def of_checked(self, tokens: list[Token], are_short: bool) -> Integers:
        numbers = map(self.setdefault, tokens, map(len, repeat(self)))  # with no call of Python
        if not are_short and max(map(len, map(str, tokens)), default=0) > LONGEST_TOKEN:
            numbers = map(self.__getitem__, tokens)
        return np.fromiter(numbers, np.int32, len(tokens))


def _filled(name: str, typecode: str) -> property:
    """A field that is the used part of one of the block's arrays."""
    return property(
        lambda block: array(typecode, getattr(block, name)[: block.starts[-1]].tobytes())
    )


@stored("block")
@dataclass(init=False)
class Block(ByFields):
    """A sparse matrix that grows by rows, over the tokens of its own documents.

    The entries are written straight into arrays with room to spare, and stored without it.
    """

    tokens: Any
    starts: "array[int]"
    columns: Any = _filled("_columns", "i")  # noqa: RUF009
    counts: Any = _filled("_counts", "f")  # noqa: RUF009

    def __init__(
        self, tokens: Any = (), starts: Any = (0,), columns: Any = (), counts: Any = ()
    ) -> None:
        self.tokens, self.starts = _Columns(zip(tokens, count())), array("i", starts)
        self._columns, self._counts = np.array(columns, np.int32), np.array(counts, np.float32)

    def __deepcopy__(self, memo: Any) -> "Block":  # tokens are immutable, and there are many
        return Block(self.tokens, self.starts, self.columns, self.counts)

    def read(self, x: Any, tokenizer: Tokenizer | None) -> None:
        """Check a document, and add it."""
        known, x = len(self.tokens), tokenizer(x) if tokenizer and isinstance(x, str) else x
        if isinstance(x, dict):
            start = self._make_room(len(x))
            if (end := fill(x, self.tokens, True, self._columns, self._counts, start)) >= 0:
                return self.starts.append(end)
            self._forget_from(known)
        return self.append(*read_one(x, tokenizer))

    def append(self, tokens: Iterable[Token], counts: Floats) -> None:
        """The same for a document whose float32 counts have been checked."""
        known = len(self.tokens)
        try:
            columns = np.fromiter(map(self.tokens.__getitem__, tokens), np.int32, len(counts))
        except BadRecord:
            self._forget_from(known)
            raise
        self.starts.append(self._write(columns, counts) + len(counts))

    def extend(self, table: Table, start: int, end: int) -> None:
        """`append` for these rows, whose tokens have been checked."""
        starts = table.counts.indptr[start : end + 1]
        entries = slice(starts[0], starts[-1])
        theirs, columns = table.counts.indices[entries], np.zeros(len(table.tokens), np.int32)
        columns[theirs] = 1
        used = columns > 0
        tokens = table.tokens if used.all() else list(compress(table.tokens, used.tolist()))
        columns[used] = self.tokens.of_checked(tokens, table.are_short)
        first = self._write(columns.take(theirs), table.counts.data[entries])
        self.starts.extend((starts[1:] - starts[0] + first).tolist())

    def is_full(self, capacity: Capacity) -> bool:
        return len(self.starts) > capacity.documents or self.starts[-1] >= capacity.entries

    def room(self, table: Table, start: int, capacity: Capacity) -> int:
        """How many of the table's rows from `start` on it takes to fill the block; 1 at least."""
        most = max(capacity.documents + 1 - len(self.starts), 1)
        ends = table.counts.indptr[start : start + most]
        return max(int(np.searchsorted(ends - ends[0], capacity.entries - self.starts[-1])), 1)

    def table(self) -> Table:
        tokens, counts = list(self.tokens), self._matrix()
        if (column := self.tokens.get(_TOO_LONG)) is not None:
            counts = Reindexing.selecting(np.arange(len(tokens)) != column).columns(counts)
            del tokens[column]
        return Table(tokens, counts)

    def over(self, words: Sequence[Token], kept: Mask, chosen: Integers) -> Sparse:
        """The chosen rows, with a column for each word, and entries just in those that are kept."""
        columns = np.fromiter(map(self.tokens.get, words, repeat(-1)), np.intp, len(words))
        targets = Reindexing(columns, len(self.tokens)).rows(np.arange(1, len(words) + 1) * kept)
        return in_column_order(Reindexing(targets - 1, len(words)).columns(self._matrix()[chosen]))

    def _matrix(self) -> Sparse:
        """It shares the entries, so it is only to be read."""
        entries = (self._counts[: self.starts[-1]], self._columns[: self.starts[-1]])
        shape = len(self.starts) - 1, len(self.tokens)
        return csr_array((*entries, np.array(self.starts)), shape=shape)

    def _write(self, columns: Integers, counts: Floats) -> int:
        start = self._make_room(len(counts))
        self._columns[start : start + len(counts)] = columns
        self._counts[start : start + len(counts)] = counts
        return start

    def _make_room(self, more: int) -> int:
        """Returns where the next entry goes. Spare room is never touched, and so takes none."""
        start = self.starts[-1]
        if start + more > len(self._counts):
            size = 4 * (start + more)
            columns, counts = np.empty(size, np.int32), np.empty(size, np.float32)
            columns[:start], counts[:start] = self._columns[:start], self._counts[:start]
            self._columns, self._counts = columns, counts
        return start

    def _forget_from(self, column: int) -> None:
        while len(self.tokens) > column:
            self.tokens.popitem()
