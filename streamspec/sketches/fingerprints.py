"""Count the distinct documents that use each token, up to a small limit.

A fingerprint is a one-permutation MinHash of a document's tokens and their counts, after Li, Owen
and Zhang, "One Permutation Hashing": 32 bins of two bits, of which 0 means an empty bin. Changing
one token changes two bins at most, so slightly different copies do not add up to many
documents. Each token keeps a few fingerprints, no two of them alike, in a row that 0 pads.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.sketches.counts import arrays_of
from streamspec.types import Array, Integers, Sparse, Token

ALIKE = 0.6
"""Two documents are one if they agree in more than this share of the bins that either fills."""
_BINS = 32
_LOW_BITS = 0x5555_5555_5555_5555


def collect(rows: Sparse, tokens: Sequence[Token], limit: int) -> Array:
    """(tokens, limit): fingerprints of distinct rows that have each token. Columns are tokens."""
    # Python's own hash of a string differs between processes.
    keys = np.fromiter(map(crc32, map(str.encode, map(repr, tokens))), np.uint64, len(tokens))
    is_word = np.fromiter(map(str.isalpha, map(str, tokens)), bool, len(tokens))
    starts, columns, values = arrays_of(rows)
    table = np.zeros((len(tokens), limit), np.uint64)
    _collect(starts, columns, values.view(np.uint32), keys, is_word, table)
    return table


def unite(table: Array, places: Integers, more: Array) -> None:
    """Add each row of `more` to the row of `table` at its place."""
    _unite(table, np.asarray(places, np.int64), np.array(more))


@kernel
def _collect(
    starts: Array, columns: Array, bits: Array, keys: Array, is_word: Array, table: Array
) -> None:
    least, empty = np.empty(_BINS, np.uint64), np.uint64(2**64 - 1)
    is_full = np.zeros(len(table), np.bool_)  # small enough to stay in the cache
    for row in range(len(starts) - 1):
        first, end, words = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0
        for j in range(first, end):
            words += is_word[np.uint32(columns[j])]
        # Copies of a message mostly differ in codes, such as a ticket's number.
        skips_codes = words > 1 and 3 * words >= starts[row + 1] - starts[row]
        least[:] = empty
        for j in range(first, end):
            if skips_codes and not is_word[np.uint32(columns[j])]:
                continue
            hashed = _mix(keys[np.uint32(columns[j])] << np.uint64(32) | np.uint64(bits[j]))
            place = hashed % np.uint64(_BINS)
            least[place] = min(least[place], hashed)
        fingerprint = np.uint64(0)
        for lowest in least:
            fingerprint <<= np.uint64(2)
            if lowest != empty:
                fingerprint |= np.uint64(1) + lowest // np.uint64(_BINS) % np.uint64(3)
        for j in range(first, end):
            token = np.uint32(columns[j])
            if not is_full[token]:
                _add(table, int(columns[j]), fingerprint)
                is_full[token] = table[token, -1] != 0


@kernel
def _unite(table: Array, places: Array, more: Array) -> None:
    for i, token in enumerate(places):
        if table[token, -1]:
            continue
        if more[i, -1]:
            table[token] = more[i]
            continue
        for slot in range(more.shape[1]):
            if more[i, slot]:
                _add(table, token, more[i, slot])


@kernel
def _add(table: Array, token: int, fingerprint: np.uint64) -> None:
    for slot in range(table.shape[1]):
        known = table[token, slot]
        if not known:
            table[token, slot] = fingerprint
            return
        filled = _count_bins(known | fingerprint)
        if filled - _count_bins(known ^ fingerprint) > ALIKE * filled + 1e-6:
            return


@kernel
def _count_bins(bits: np.uint64) -> int:
    """How many pairs of bits are not 0."""
    marks, count = (bits | bits >> np.uint64(1)) & np.uint64(_LOW_BITS), 0
    while marks:
        marks &= marks - np.uint64(1)
        count += 1
    return count


@kernel
def _mix(x: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
