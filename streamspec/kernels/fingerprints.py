"""Compute and compare the MinHash fingerprints of documents.

A fingerprint is a uint64 of 32 two-bit bins, in which 0 marks an empty bin. A table has a row for
each token, which holds fingerprints of dissimilar documents that use it and is padded with zeros.
"""

import numpy as np

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.kernels.sparse import Csr
from streamspec.types import Array

DUPLICATE_SIMILARITY = 0.6
"""Documents count as one if they agree in more than this share of the bins that either fills."""
_N_BINS = 32
_LOW_BIT_OF_EACH_BIN = 0x5555_5555_5555_5555


@kernel
def collect_fingerprints(documents: Csr, keys: Array, is_word: Array, table: Array) -> None:
    """Add each document's fingerprint to the rows of its tokens in `table`, (n_tokens, limit).

    The documents' counts are viewed as uint32. `keys`, (n_tokens,) uint64, has a 32-bit hash of
    each token, and `is_word` marks the tokens that consist of letters.
    """
    starts, tokens, count_bits = documents
    minima, empty = np.empty(_N_BINS, np.uint64), np.uint64(2**64 - 1)
    is_full = np.zeros(len(table), np.bool_)  # unlike the table, this fits the CPU's cache
    for row in range(len(starts) - 1):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        n_words = 0
        for j in range(first, end):
            n_words += is_word[np.uint32(tokens[j])]
        # Copies of a message mostly differ in codes, such as a ticket's number.
        words_only = n_words > 1 and 3 * n_words >= starts[row + 1] - starts[row]
        minima[:] = empty
        for j in range(first, end):
            if words_only and not is_word[np.uint32(tokens[j])]:
                continue
            key = keys[np.uint32(tokens[j])] << np.uint64(32) | np.uint64(count_bits[j])
            hashed = _scramble(key)
            bin_index = hashed % np.uint64(_N_BINS)
            minima[bin_index] = min(minima[bin_index], hashed)
        fingerprint = np.uint64(0)
        for minimum in minima:
            fingerprint <<= np.uint64(2)
            if minimum != empty:
                fingerprint |= np.uint64(1) + minimum // np.uint64(_N_BINS) % np.uint64(3)
        for j in range(first, end):
            token = np.uint32(tokens[j])
            if not is_full[token]:
                _insert(table, int(tokens[j]), fingerprint)
                is_full[token] = table[token, -1] != 0


@kernel
def merge_fingerprints(table: Array, targets: Array, other: Array) -> None:
    """Add the fingerprints in row i of the table `other` to row `targets[i]` of `table`."""
    for i, token in enumerate(targets):
        if table[token, -1]:
            continue
        for slot in range(other.shape[1]):
            if other[i, -1]:  # by slot, since assigning a row takes over a second to compile
                table[token, slot] = other[i, slot]
            elif other[i, slot]:
                _insert(table, token, other[i, slot])


@subroutine
def _insert(table: Array, token: int, fingerprint: np.uint64) -> None:
    """Append a fingerprint to a token's row, unless that is full or has a similar one."""
    for slot in range(table.shape[1]):
        known = table[token, slot]
        if not known:
            table[token, slot] = fingerprint
            return
        n_filled = _count_nonzero_bins(known | fingerprint)
        n_equal = n_filled - _count_nonzero_bins(known ^ fingerprint)
        if n_equal > DUPLICATE_SIMILARITY * n_filled + 1e-6:
            return


@subroutine
def _count_nonzero_bins(bits: np.uint64) -> int:
    marks = (bits | bits >> np.uint64(1)) & np.uint64(_LOW_BIT_OF_EACH_BIN)
    count = 0
    while marks:
        marks &= marks - np.uint64(1)
        count += 1
    return count


@subroutine
def _scramble(x: np.uint64) -> np.uint64:
    """Apply the finaliser of SplitMix64."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
