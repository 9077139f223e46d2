"""The buffer in which documents wait until they are flushed to the sketches."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import MAX_TOKEN_LENGTH, as_token
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.storage.codec import ByFields, stored
from streamspec.topics.records import DocumentTable
from streamspec.types import Floats, Integers, Mask, Sparse, Token

MAX_BUFFER_DOCUMENTS, MIN_BUFFER_ENTRIES, MAX_BUFFER_ENTRIES = 16_384, 1_000_000, 4_000_000
_TOO_LONG = "?" * (MAX_TOKEN_LENGTH + 1)
"""Stands for every token that is too long to keep."""


class BufferCapacity(NamedTuple):
    """The numbers of documents and of entries, either of which fills a buffer."""

    documents: int = 8192
    entries: int = 600_000

    @classmethod
    def for_topics(cls, k: int, max_vocabulary: int) -> "BufferCapacity":
        """Give a large model a large buffer, since every flush works on each word and topic."""
        entries = min(max(k * max_vocabulary // 2, MIN_BUFFER_ENTRIES), MAX_BUFFER_ENTRIES)
        return cls(MAX_BUFFER_DOCUMENTS, entries)


class _TokenColumns:
    """Numbers tokens in the order in which they come, and checks each only when it is new.

    This is the hot path of `learn_one`. `itemgetter` on a `defaultdict` looks up and numbers a
    whole document in C, which a subclass of `dict` with `__missing__` would not.
    """

    def __init__(self, tokens: Iterable[Token]) -> None:
        self.index: defaultdict[Token, int] = defaultdict(None, zip(tokens, count()))
        self._truncate(len(self.index))
        self._last_table: tuple[Sequence[Token], Integers] = (), np.zeros(0, np.int32)

    def assign(self, tokens: Iterable[Any], size: int, are_valid: bool = False) -> Integers:
        """Return the int32 columns of `size` tokens. If one is refused, nothing changes."""
        index, n_known = self.index, len(self.index)
        try:
            # Of fewer than two keys, `itemgetter` gives no tuple.
            columns = itemgetter(*tokens)(index) if size > 1 else [index[t] for t in tokens]
            if not are_valid and len(index) > n_known and not self._are_plain_from(n_known):
                columns = self._normalise_from(n_known, columns)
        except BaseException:
            self._truncate(n_known)
            raise
        # Unsigned, since `array` converts those several times as fast as signed integers.
        return np.frombuffer(array("I", columns), np.int32)

    def assign_used(self, table: DocumentTable, used: Integers) -> Integers:
        """Return the column here of each of a table's columns, of which only the `used` are sure.

        Successive batches often have the same tokens, and each is then looked up only once.
        """
        if self._last_table[0] != table.tokens:
            self._last_table = table.tokens, np.full(len(table.tokens), -1, np.int32)
        targets, is_used = self._last_table[1], np.zeros(len(table.tokens), bool)
        is_used[used] = True
        new = np.flatnonzero(is_used & (targets < 0))
        tokens = map(table.tokens.__getitem__, new.tolist())
        targets[new] = self.assign(tokens, len(new), table.are_short)
        return targets

    def _are_plain_from(self, first: int) -> bool:
        """Tell whether the tokens from this column on are all short strings or small integers."""
        for token in islice(reversed(self.index), len(self.index) - first):
            if type(token) is str:
                if len(token) > MAX_TOKEN_LENGTH:
                    return False
            elif type(token) is not int or token.bit_length() > 64:
                return False
        return True

    def _normalise_from(self, first: int, columns: Iterable[int]) -> list[int]:
        """Check and convert the tokens from this column on, and renumber `columns` to match."""
        newest_first = list(islice(reversed(self.index), len(self.index) - first))
        self._truncate(first)
        tokens = map(as_token, reversed(newest_first))
        targets = [self.index[t if len(str(t)) <= MAX_TOKEN_LENGTH else _TOO_LONG] for t in tokens]
        return [column if column < first else targets[column - first] for column in columns]

    def _truncate(self, size: int) -> None:
        while len(self.index) > size:
            self.index.popitem()
        self.index.default_factory = count(size).__next__


def _used_part(name: str, typecode: str) -> property:
    """Make a field of one of the buffer's arrays, without its spare capacity."""
    return property(
        lambda buffer: array(typecode, getattr(buffer, name)[: buffer.starts[-1]].tobytes())
    )


@stored("block")
@dataclass(init=False)
class DocumentBuffer(ByFields):
    """A CSR matrix of counts that grows by rows, with a column for each token of its documents.

    The fields are what is stored. Those that are properties are copies, made when they are read.
    """

    tokens: Any = property(lambda buffer: tuple(buffer._tokens.index))  # noqa: RUF009
    starts: "array[int]" = field(init=False)
    columns: Any = _used_part("_columns", "i")  # noqa: RUF009
    counts: Any = _used_part("_counts", "f")  # noqa: RUF009
    excerpts: list[tuple[int, str]] = field(init=False)  # of some rows, for the phrases

    def __init__(
        self,
        tokens: Iterable[Token] = (),
        starts: Iterable[int] = (0,),
        columns: Sequence[int] = (),
        counts: Sequence[float] = (),
        excerpts: Iterable[tuple[int, str]] = (),
    ) -> None:
        self.excerpts = list(excerpts)
        self._tokens, self.starts = _TokenColumns(tokens), array("i", starts)
        self._columns, self._counts = np.array(columns, np.int32), np.array(counts, np.float32)

    def __deepcopy__(self, memo: object) -> "DocumentBuffer":
        """Share the tokens, which are immutable and many."""
        return DocumentBuffer(self.tokens, self.starts, self.columns, self.counts, self.excerpts)

    def append(self, tokens: Iterable[Token], counts: Floats, excerpt: str = "") -> None:
        """Add a document whose float32 counts have been checked. A bad token changes nothing."""
        columns = self._tokens.assign(tokens, len(counts))
        self.starts.append(self._write(columns, counts) + len(counts))
        if excerpt:
            self.excerpts.append((len(self.starts) - 2, excerpt))

    def extend(self, table: DocumentTable, start: int, end: int) -> None:
        """Add the rows of a checked table from `start` up to `end`."""
        starts = table.counts.indptr[start : end + 1]
        entries = slice(starts[0], starts[-1])
        table_columns = table.counts.indices[entries]
        targets = self._tokens.assign_used(table, table_columns)
        first = self._write(targets.take(table_columns), table.counts.data[entries])
        excerpts, n_rows = table.excerpts[start:end], len(self.starts) - 1
        self.starts.extend((starts[1:] - starts[0] + first).tolist())
        self.excerpts += compress(enumerate(excerpts, n_rows), excerpts)

    def latest_rows(self, n: int) -> tuple[Integers, Integers, Floats]:
        """Return where the last n rows start and end, and the columns and counts of all rows."""
        return np.frombuffer(self.starts[-n - 1 :], np.int32), self._columns, self._counts

    def tokens_from(self, column: int) -> list[Token]:
        """Return the tokens from this column on."""
        index = self._tokens.index
        return list(islice(reversed(index), len(index) - column))[::-1]

    def is_full(self, capacity: BufferCapacity) -> bool:
        """Say whether the buffer should be flushed."""
        return len(self.starts) > capacity.documents or self.starts[-1] >= capacity.entries

    def count_rows_to_fill(self, table: DocumentTable, start: int, capacity: BufferCapacity) -> int:
        """Count the table's rows from `start` on that it takes to fill the buffer; 1 at least."""
        free_rows = max(capacity.documents + 1 - len(self.starts), 1)
        ends = table.counts.indptr[start : start + free_rows]
        return max(int(np.searchsorted(ends - ends[0], capacity.entries - self.starts[-1])), 1)

    def to_table(self) -> DocumentTable:
        """Return the documents without the tokens that are too long. The result is read-only."""
        tokens, counts = list(self._tokens.index), self._view_matrix()
        too_long = self._tokens.index.get(_TOO_LONG)
        if too_long is not None:
            counts = Reindexing.drop_and_compact(np.arange(len(tokens)) != too_long).columns(counts)
            del tokens[too_long]
        return DocumentTable(tokens, counts)

    def select(self, words: Sequence[Token], kept: Mask, chosen: Integers) -> Sparse:
        """Return the `chosen` rows with a column for each word, empty unless the word is `kept`."""
        index = self._tokens.index
        columns = np.fromiter(map(index.get, words, repeat(-1)), np.intp, len(words))
        # Words are numbered from 1 here, since `rows` gives 0 to a column that has no word.
        targets = Reindexing(columns, len(index)).rows(np.arange(1, len(words) + 1) * kept) - 1
        return sort_columns(Reindexing(targets, len(words)).columns(self._view_matrix()[chosen]))

    def _view_matrix(self) -> Sparse:
        entries = (self._counts[: self.starts[-1]], self._columns[: self.starts[-1]])
        shape = len(self.starts) - 1, len(self._tokens.index)
        return csr_array((*entries, np.array(self.starts)), shape=shape)

    def _write(self, columns: Integers, counts: Floats) -> int:
        """Write entries after the last row, and return where they start."""
        start = self.starts[-1]
        end = start + len(counts)
        if end > len(self._counts):
            # Spare capacity takes no memory until it is written.
            wider_columns, wider_counts = np.empty(4 * end, np.int32), np.empty(4 * end, np.float32)
            wider_columns[:start] = self._columns[:start]
            wider_counts[:start] = self._counts[:start]
            self._columns, self._counts = wider_columns, wider_counts
        self._columns[start:end] = columns
        self._counts[start:end] = counts
        return start
