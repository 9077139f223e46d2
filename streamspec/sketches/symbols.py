"""Unordered pairs of words as single symbols, and documents whose entries are tokens in order.

Such a document has a count of 1 for each token, and of 0 where its word is unknown, so that the
others keep their places.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from streamspec.sketches.reindexing import Reindexing
from streamspec.types import Floats, Integers, Mask, Sparse, float32


def n_symbols(n_words: int) -> int:
    return n_words * (n_words + 1) // 2


def symbol(first: Integers, second: Integers) -> Integers:
    high = np.maximum(first, second)
    symbols: Integers = high * (high + 1) // 2 + np.minimum(first, second)
    return symbols


def of_symbols(move: Reindexing) -> Reindexing:
    """How the symbols move when the words do."""
    first, second = (move.targets[words] for words in np.tril_indices(len(move.targets)))
    targets = np.where(np.minimum(first, second) < 0, -1, symbol(first, second))
    return Reindexing(targets, n_symbols(move.size))


def in_place(move: Reindexing, documents: Sparse) -> Sparse:
    """The documents with their words moved, and a gap for each that is dropped."""
    targets = move.targets[documents.indices].astype(np.int32)
    entries = (documents.data * (targets >= 0), np.maximum(targets, 0), documents.indptr)
    return csr_array(entries, shape=(documents.shape[0], move.size))


def pair_shapes(shapes: Floats) -> Floats:
    """Each symbol's chance in each topic, from each word's."""
    first, second = np.tril_indices(len(shapes))
    chances: Floats = shapes[first] * shapes[second] * float32(1 + (first != second))[:, None]
    return chances


def as_matrices(vectors: Floats, n_words: int) -> Floats:
    """(k, V, V) from k columns over symbols, so that a topic's pairs become φφᵀ."""
    words = np.arange(n_words)
    matrices: Floats = vectors.T[:, symbol(words[:, None], words)] * (1 + np.eye(n_words)) / 2
    return matrices


class Places(NamedTuple):
    """Where each token of some documents stands."""

    documents: Sparse
    owners: Integers
    positions: Integers
    lengths: Integers  # of its document

    @classmethod
    def of(cls, documents: Sparse) -> "Places":
        lengths = np.diff(documents.indptr)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.arange(len(owners)) - documents.indptr[owners]
        return cls(documents, owners, positions, lengths[owners])

    def pairs(self, allowed: Mask, lags: Integers | int) -> tuple[Integers, Integers]:
        """The allowed tokens that have a known one `lags` further on, and each pair's symbol."""
        known, words = self.documents.data > 0, self.documents.indices
        firsts = np.flatnonzero(allowed & known & (self.positions + lags < self.lengths))
        seconds = firsts + np.broadcast_to(lags, known.shape)[firsts]
        firsts, seconds = firsts[known[seconds]], seconds[known[seconds]]
        return firsts, symbol(words[firsts], words[seconds])
