"""Count the distinct documents that use each token, up to a small limit.

A fingerprint is a one-permutation MinHash of a document's tokens and their counts, after Li, Owen
and Zhang, "One Permutation Hashing": 32 bins of two bits, of which 0 means an empty bin. Changing
one token changes two bins at most, so slightly different copies do not add up to many
documents. Each token keeps a few fingerprints, no two of them alike, in a row that 0 pads.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from streamspec.kernels.fingerprints import collect_fingerprints, merge_fingerprints
from streamspec.sketches.counts import csr_arrays
from streamspec.types import Array, Integers, Sparse, Token


def collect(rows: Sparse, tokens: Sequence[Token], limit: int) -> Array:
    """Fingerprint distinct rows that have each token, as (tokens, limit). Columns are tokens."""
    # Python's own hash of a string differs between processes.
    keys = np.fromiter(map(crc32, map(str.encode, map(repr, tokens))), np.uint64, len(tokens))
    is_word = np.array([isinstance(token, str) and token.isalpha() for token in tokens], bool)
    starts, columns, values = csr_arrays(rows)
    table = np.zeros((len(tokens), limit), np.uint64)
    collect_fingerprints((starts, columns, values.view(np.uint32)), keys, is_word, table)
    return table


def merge_into(table: Array, places: Integers, more: Array) -> None:
    """Add each row of `more` to the row of `table` that `places` gives, in place."""
    merge_fingerprints(table, np.asarray(places, np.int64), np.array(more))
