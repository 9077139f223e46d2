"""Split many texts at once, and count their pieces without making a string of each use.

`kernels/text.py` says what a piece is.
"""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, get_index_dtype

from streamspec.kernels.text import IRREGULAR, START, tally_pieces
from streamspec.types import Integers, Mask, Sparse

# Random, so that no text can be written to crowd the hash table. No result depends on it.
_MULTIPLIER = secrets.randbits(63) | 1


class Pieces(NamedTuple):
    """The distinct pieces of some texts, and their counts."""

    spellings: list[str]
    sizes: Integers  # in bytes
    is_irregular: Mask
    counts: Sparse  # (texts, pieces)


def count_pieces(texts: Iterable[str]) -> Pieces:
    """Split the texts, and count each piece in each of them.

    >>> pieces = count_pieces(["to-do: to-do, 42", "«café»"])
    >>> pieces.spellings, pieces.is_irregular.tolist(), pieces.counts.toarray().tolist()
    (['to-do', '«café»'], [False, True], [[2, 0], [0, 1]])
    """
    joined, ends = bytearray(), [0]
    for text in texts:
        joined += text.encode("utf-8", "surrogatepass")
        joined += b" "
        ends.append(len(joined))
    data, bounds = np.frombuffer(joined, np.uint8), np.array(ends)
    # These have room for the worst case, but pages that are never written take no memory.
    spans = np.empty((np.diff(bounds).max(initial=0) // 2 + 1, 4), np.int64)
    counts, columns = (np.empty(len(data) // 2 + 1, np.int32) for _ in range(2))
    starts, spelling_bytes = np.zeros_like(bounds), np.empty_like(data)
    n, capacity = -1, 1 << len(data).bit_length() * 2 // 3  # by Heaps' law
    while n < 0:
        capacity *= 4
        slots, seen = np.full(2 * capacity, -1, np.int32), np.zeros((capacity + 1, 4), np.int64)
        table = slots, seen, spelling_bytes, _MULTIPLIER
        n = tally_pieces(data, bounds, spans, table, (counts, columns, starts))
    spellings = (
        spelling_bytes[: seen[n, START]].tobytes().decode("utf-8", "surrogatepass").split(" ")
    )
    starts = starts.astype(get_index_dtype(maxval=starts[-1]))
    matrix = csr_array((counts[: starts[-1]], columns[: starts[-1]], starts), (len(ends) - 1, n))
    return Pieces(spellings[:n], np.diff(seen[: n + 1, START]) - 1, seen[:n, IRREGULAR] > 0, matrix)
