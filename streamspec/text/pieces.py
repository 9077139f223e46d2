"""Split texts, and count their pieces without making a string of each use.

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
        joined += _encode(text)
        ends.append(len(joined))
    longest = int(np.diff(ends).max(initial=0))
    spellings, seen, (counts, columns, starts) = _tally(joined, ends, longest)
    starts = starts.astype(get_index_dtype(maxval=starts[-1]))
    shape = len(ends) - 1, len(spellings)
    matrix = csr_array((counts[: starts[-1]], columns[: starts[-1]], starts), shape)
    return Pieces(spellings, np.diff(seen[:, START]) - 1, seen[:-1, IRREGULAR] > 0, matrix)


def count_own_pieces(text: str, min_size: int) -> tuple[dict[str, int], list[str]]:
    """Count the pieces of one text. Also list those that are irregular or of fewer bytes.

    >>> count_own_pieces("a to-do: to-do, 42 «café»", min_size=2)
    ({'a': 1, 'to-do': 2, '«café»': 1}, ['a', '«café»'])
    """
    data = bytearray(_encode(text))
    spellings, seen, (counts, _, _) = _tally(data, [0, len(data)], len(data))
    starts = seen[:, START]
    unusual = (seen[:-1, IRREGULAR] | (starts[1:] - starts[:-1] <= min_size)).nonzero()[0]
    found = dict(zip(spellings, counts[: len(spellings)].tolist(), strict=True))
    return found, [spellings[i] for i in unusual.tolist()]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass") + b" "


def _tally(
    joined: bytearray, ends: list[int], longest: int
) -> tuple[list[str], Integers, tuple[Integers, Integers, Integers]]:
    """Run `tally_pieces`. Return the spellings, their table with one more row, and the matrix."""
    data, bounds = np.frombuffer(joined, np.uint8), np.array(ends)
    # These have room for the worst case, but pages that are never written take no memory.
    spans, n_entries = np.empty((longest // 2 + 1, 4), np.int64), len(data) // 2 + 1
    matrix = np.empty(n_entries, np.int32), np.empty(n_entries, np.int32), np.zeros(len(ends), int)
    spelling_bytes = np.empty(len(data), np.uint8)
    n, capacity = -1, 1 << len(data).bit_length() * 2 // 3  # by Heaps' law
    while n < 0:
        capacity *= 4
        slots, seen = np.zeros(2 * capacity, np.int32), np.zeros((capacity + 1, 4), np.int64)
        n = tally_pieces(data, bounds, spans, (slots, seen, spelling_bytes, _MULTIPLIER), matrix)
    spellings = spelling_bytes[: seen[n, START]].tobytes().decode("utf-8", "surrogatepass")
    return spellings.split(" ")[:n], seen[: n + 1], matrix
