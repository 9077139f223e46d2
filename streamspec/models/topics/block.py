"""Documents that wait to be folded into the sketches."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streamspec.models.topics.records import Table, as_token
from streamspec.sketches.renumbering import Renumbering
from streamspec.storage.codec import stored
from streamspec.types import Token

BLOCK_ENTRIES = 400_000
LONGEST_TOKEN = 1000
"""Characters. A longer token is ignored, since memory could not be bounded otherwise."""


class _Columns(dict[Token, int]):
    """Numbers tokens as they come. All that are too long share the one under `_TOO_LONG`."""

    def __missing__(self, token: Any) -> int:
        if type(token) is not str:
            token = as_token(token)
        if len(token if isinstance(token, str) else repr(token)) > LONGEST_TOKEN:
            token = _TOO_LONG
        return self.setdefault(token, len(self))


_TOO_LONG = "\0" * (LONGEST_TOKEN + 1)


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

    def append(self, tokens: Iterable[Token], counts: "array[float]") -> bool:
        """Add a document, and say whether the block is now full."""
        self.columns.fromlist(list(map(self.tokens.__getitem__, tokens)))
        self.counts.extend(counts)
        self.starts.append(len(self.counts))
        return len(self.counts) >= BLOCK_ENTRIES

    def table(self) -> Table:
        tokens = list(self.tokens)
        parts = (np.array(self.counts), np.array(self.columns), np.array(self.starts))
        counts = csr_array(parts, shape=(len(self.starts) - 1, len(tokens)))
        if (column := self.tokens.get(_TOO_LONG)) is not None:
            del tokens[column]
            targets = np.insert(np.arange(len(tokens)), column, -1)
            counts = Renumbering(targets, len(tokens)).columns(counts)
        return Table(tokens, counts)
