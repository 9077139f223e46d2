"""Limits on how much one document can count."""

import numpy as np

from streamspec.kernels.sparse import hash_rows
from streamspec.sketches.counts import arrays_of, row_sums, with_values
from streamspec.types import Floats, Mask, Sparse

LONGEST = 3000
"""A longer document weighs as one of this many tokens."""
LONGEST_IN_MOMENTS = 500
"""Pairs grow with the square of the length, so a few long documents could pass for topics."""
COPIED = 1000


def length_weights(lengths: Floats, longest: float = LONGEST) -> Floats:
    return longest / np.maximum(lengths, longest)


def within_copy_limit(counts: Sparse, lengths: Floats | None = None) -> Mask:
    """False for the copies of a document beyond those that add up to COPIED tokens."""
    # Whole numbers, so that neither sum depends on the order of a row's entries.
    lengths = row_sums(counts, np.ceil(counts.data)) if lengths is None else lengths
    keys = np.random.default_rng(0).integers(2**63, size=counts.shape[1], dtype=np.uint64)
    starts, columns, data = arrays_of(counts)
    hashes = np.zeros(len(lengths), np.uint64)
    hash_rows((starts, columns, data.view(np.uint32)), 2 * keys + 1, hashes)
    order = np.argsort(hashes, kind="stable")
    earlier = np.empty(len(order))
    earlier[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return earlier * lengths < COPIED


def as_counts(matrix: Sparse) -> Sparse:
    """Scale up rows of frequencies or tf-idf weights, until their mean entry is 1."""
    if matrix.data.min(initial=1) >= 1:
        return matrix
    sizes = np.diff(matrix.indptr)
    factors = np.maximum(sizes / (row_sums(matrix) + 1e-300), 1)
    return with_values(matrix, (matrix.data * np.repeat(factors, sizes)).astype(np.float32))
