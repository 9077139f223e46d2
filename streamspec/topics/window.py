"""The latest documents of a stream, with the function words and rare tokens that samples lack."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.topics.records import DocumentTable
from streamspec.types import Floats, Mask, Sparse, Token

MAX_DOCUMENT_WORDS = 500
"""A document with more distinct words stays out, since it would crowd out many."""
MIN_WEIGHT = 0.1
"""A document is outdated once it has decayed to this."""
MAX_OUTDATED_SHARE = 0.2
"""Outdated documents stay until they have this share of the entries, so most appends drop none."""


@stored("document_window")
@dataclass(frozen=True)
class DocumentWindow:
    """Weighted documents, oldest first, with a column for each token that they use."""

    tokens: tuple[Token, ...] = ()
    rows: Sparse = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def sample(
        cls, table: DocumentTable, weights: Floats, capacity: int, rng: np.random.Generator
    ) -> "DocumentWindow":
        """Choose random documents of a batch, up to a capacity in entries."""
        sizes, is_kept = np.diff(table.counts.indptr), np.zeros(len(weights), bool)
        is_eligible = (sizes > 1) & (sizes <= MAX_DOCUMENT_WORDS) & (weights > MIN_WEIGHT)
        order = rng.permutation(np.flatnonzero(is_eligible))
        is_kept[order] = np.cumsum(sizes[order]) <= capacity
        return _select(table.tokens, table.counts, weights, is_kept)

    def __len__(self) -> int:
        return len(self.weights)

    def to_table(self) -> DocumentTable:
        """Return the documents."""
        return DocumentTable(list(self.tokens), self.rows)

    def append(self, later: "DocumentWindow", capacity: int) -> "DocumentWindow":
        """Add documents. They outdate the oldest of these, beyond a capacity in entries."""
        old, n_after = self, self.rows.nnz + later.rows.nnz - self.rows.indptr[:-1]
        is_kept = (n_after <= capacity) & (self.weights > MIN_WEIGHT)
        if np.diff(self.rows.indptr)[~is_kept].sum() > MAX_OUTDATED_SHARE * self.rows.nnz:
            old = _select(self.tokens, self.rows, self.weights, is_kept)
        if not len(old):
            return later
        columns = defaultdict(count(len(old.tokens)).__next__, zip(old.tokens, count()))
        targets = np.fromiter(map(columns.__getitem__, later.tokens), np.int32, len(later.tokens))
        parts = (
            np.append(old.rows.data, later.rows.data),
            np.append(old.rows.indices, targets[later.rows.indices]),
            np.append(old.rows.indptr, later.rows.indptr[1:] + old.rows.nnz),
        )
        rows = csr_array(parts, (len(old) + len(later), len(columns)))
        return DocumentWindow(tuple(columns), rows, np.append(old.weights, later.weights))


def _select(tokens: Sequence[Token], rows: Sparse, weights: Floats, kept: Mask) -> DocumentWindow:
    rows = rows.copy() if kept.all() else rows[kept]  # a buffer's table is only a view
    is_used = np.bincount(rows.indices, minlength=len(tokens)) > 0
    used = tuple(compress(tokens, is_used.tolist()))
    return DocumentWindow(used, Reindexing.drop_and_compact(is_used).columns(rows), weights[kept])
