"""Count documents into the vocabulary, with limits on what one document and its copies can add."""

from dataclasses import replace

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.kernels.sparse import hash_rows
from streamspec.sketches import fingerprints
from streamspec.sketches.counts import column_sums, csr_arrays, row_sums, with_values
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.text.shapes import is_junk
from streamspec.topics.records import DocumentTable
from streamspec.types import Array, Floats, Mask, Sparse

MAX_LENGTH = 3000
"""A longer document weighs as one of this many tokens."""
MAX_LENGTH_IN_MOMENTS = 500
"""Pairs grow with the square of the length, so a few long documents could pass for topics."""
MAX_COPIED_TOKENS = 1000
"""In one batch, the copies of a document count until they add up to this many tokens."""


def length_weights(lengths: Floats, max_length: float = MAX_LENGTH) -> Floats:
    """Return the factors that make no document weigh more than one of `max_length`."""
    return max_length / np.maximum(lengths, max_length)


def within_copy_limit(counts: Sparse, lengths: Floats | None = None) -> Mask:
    """Mark the rows that count, which are all but the excess copies of a document."""
    if lengths is None:
        # Whole numbers, so that like the hashes they do not depend on the order of a row's entries.
        lengths = row_sums(counts, np.ceil(counts.data))
    keys = np.random.default_rng(0).integers(2**63, size=counts.shape[1], dtype=np.uint64)
    starts, columns, data = csr_arrays(counts)
    hashes = np.zeros(len(lengths), np.uint64)
    hash_rows((starts, columns, data.view(np.uint32)), 2 * keys + 1, hashes)
    order = np.argsort(hashes, kind="stable")
    n_earlier = np.empty(len(order))
    n_earlier[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return n_earlier * lengths < MAX_COPIED_TOKENS


def scale_to_counts(matrix: Sparse) -> Sparse:
    """Scale up rows of frequencies or tf-idf weights, until their mean entry is 1."""
    if matrix.data.min(initial=1) >= 1:
        return matrix
    sizes = np.diff(matrix.indptr)
    factors = np.maximum(sizes / (row_sums(matrix) + 1e-300), 1)
    return with_values(matrix, (matrix.data * np.repeat(factors, sizes)).astype(np.float32))


def count_tokens(table: DocumentTable, weights: Floats, n_known_tokens: int) -> Vocabulary:
    """Return the vocabulary of one batch, for the stream's to merge."""
    counts, ones = table.counts, np.ones(table.counts.nnz, np.float32)
    frequency = column_sums(weights * length_weights(np.diff(counts.indptr)), counts, ones)
    support = column_sums(weights > 0, counts, ones)
    by_token = _fingerprint(table, n_known_tokens)
    return Vocabulary(tuple(table.tokens), frequency, support, len(table.tokens), by_token)


def rare_words(vocabulary: Vocabulary) -> Mask:
    """Mark the words that are in too few distinct documents to be safe to publish."""
    if vocabulary.fingerprints is None:
        return np.ones(vocabulary.size, bool)
    is_rare: Mask = vocabulary.fingerprints[: vocabulary.size, -1] == 0
    return is_rare


def add_fingerprints(vocabulary: Vocabulary, sample: Sparse) -> Vocabulary:
    """Give fingerprints to a vocabulary from a file that has none.

    Such a file counts every copy of a document. The copies that its sample shows are taken off.
    """
    table = np.zeros((len(vocabulary.tokens), MIN_SHARED_SUPPORT), np.uint64)
    table[: vocabulary.size] = _fingerprint(DocumentTable(list(vocabulary.words), sample), 0)
    n_distinct = np.count_nonzero(table, axis=1)
    n_sampled = np.bincount(sample.indices, minlength=len(table))
    is_common = vocabulary.support - (n_sampled - n_distinct) >= MIN_SHARED_SUPPORT
    if sample.nnz:  # junk, such as an account number, never enters the sample
        is_common &= (n_sampled > 0) | ~np.fromiter(map(is_junk, vocabulary.tokens), bool)
    table[is_common] = 1  # a full row is never compared again
    return replace(vocabulary, fingerprints=table)


def _fingerprint(table: DocumentTable, n_known_tokens: int) -> Array:
    """Collect, for each of a batch's tokens, fingerprints of distinct documents that use it.

    Values tell apart the rows of a numeric table, which may all have the same features. They are
    left out for sparse rows of unit length: a text's running tf-idf weights change with each copy.
    """
    rows, sizes = table.counts, np.diff(table.counts.indptr)
    if rows.data.min(initial=1) < 1:
        is_sparse = 2 * sizes < max(n_known_tokens, len(table.tokens))
        is_tf_idf = is_sparse & (np.abs(row_sums(rows, rows.data**2) - 1) < 1e-3)
        rows = with_values(rows, np.where(np.repeat(is_tf_idf, sizes), 1, rows.data))
    return fingerprints.collect(rows, table.tokens, MIN_SHARED_SUPPORT)
