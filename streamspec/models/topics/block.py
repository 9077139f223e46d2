"""Documents that wait to be folded into the sketches."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.errors import BadRecord
from streamspec.models.tokens import LONGEST_TOKEN, as_token
from streamspec.models.topics.dicts import numbered
from streamspec.models.topics.records import Table, read_one
from streamspec.sketches.renumbering import Renumbering
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Integers, Token

BLOCK_DOCUMENTS, BLOCK_ENTRIES = 8192, 600_000
_TOO_LONG = "?" * (LONGEST_TOKEN + 1)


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

    def read(self, x: Any, tokenizer: Tokenizer | None) -> bool:
        """Check and add a document, and say whether the block is now full."""
        known, x = len(self.tokens), tokenizer(x) if tokenizer and isinstance(x, str) else x
        if row := numbered(x, self.tokens, True):
            return self._add(*row)
        self._forget_from(known)
        return self.append(*read_one(x, tokenizer))

    def append(self, tokens: Iterable[Token], counts: Floats) -> bool:
        """The same for a document whose float32 counts have been checked."""
        known = len(self.tokens)
        try:
            columns = np.fromiter(map(self.tokens.__getitem__, tokens), np.intc, len(counts))
        except BadRecord:
            self._forget_from(known)
            raise
        return self._add(columns, counts)

    def room(self, table: Table, start: int) -> int:
        """How many of the table's rows from `start` on it takes to fill the block; 1 at least."""
        ends = table.counts.indptr[start : start + max(BLOCK_DOCUMENTS + 1 - len(self.starts), 1)]
        return max(int(np.searchsorted(ends - ends[0], BLOCK_ENTRIES - len(self.counts))), 1)

    def extend(self, table: Table, start: int, end: int) -> bool:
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
        return self._is_full()

    def table(self) -> Table:
        tokens = list(self.tokens)
        parts = (np.array(self.counts), np.array(self.columns), np.array(self.starts))
        counts = csr_array(parts, shape=(len(self.starts) - 1, len(tokens)))
        if (column := self.tokens.get(_TOO_LONG)) is not None:
            counts = Renumbering.selecting(np.arange(len(tokens)) != column).columns(counts)
            del tokens[column]
        return Table(tokens, counts)

    def _add(self, columns: Integers, counts: Floats) -> bool:
        self.columns.frombytes(columns.tobytes())
        self.counts.frombytes(counts.tobytes())
        self.starts.append(len(self.counts))
        return self._is_full()

    def _forget_from(self, column: int) -> None:
        while len(self.tokens) > column:
            self.tokens.popitem()

    def _is_full(self) -> bool:
        return len(self.starts) > BLOCK_DOCUMENTS or len(self.counts) >= BLOCK_ENTRIES
