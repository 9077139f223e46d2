"""Which words are safe to publish: those that enough distinct documents use."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import vstack

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.sketches import fingerprints
from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.reindexing import in_column_order
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.text.shapes import is_debris
from streamspec.topics.records import Table
from streamspec.types import Array, Mask


def rare_words(vocabulary: Vocabulary) -> Mask:
    """The words that are in too few distinct documents."""
    if vocabulary.fingerprints is None:
        return np.ones(vocabulary.size, bool)
    rare: Mask = vocabulary.fingerprints[: vocabulary.size, -1] == 0
    return rare


def fingerprint_block(block: Table, known_tokens: int) -> Array:
    """For each of the block's tokens, fingerprints of distinct documents that use it.

    Values tell the rows of a table apart, which may all have the same features. They are left
    out for sparse rows of unit length: a text's running tf-idf weights change with each copy.
    """
    rows, sizes = block.counts, np.diff(block.counts.indptr)
    if rows.data.min(initial=1) < 1:
        is_sparse = 2 * sizes < max(known_tokens, len(block.tokens))
        is_tf_idf = is_sparse & (np.abs(row_sums(rows, rows.data**2) - 1) < 1e-3)
        rows = with_values(rows, np.where(np.repeat(is_tf_idf, sizes), 1, rows.data))
    return fingerprints.collect(rows, block.tokens, MIN_SHARED_SUPPORT)


def upgrade_vocabulary(corpus: Any) -> None:
    """Give fingerprints to a corpus that is being loaded from a file that has none.

    Such a file counts every copy of a document. The copies that its samples show are taken off.
    """
    vocabulary, limit = corpus.vocabulary, MIN_SHARED_SUPPORT
    if vocabulary.fingerprints is not None or not vocabulary.tokens:
        return
    rows = in_column_order(vstack([corpus.sample.rows, corpus.judges.rows], format="csr"))
    table = np.zeros((len(vocabulary.tokens), limit), np.uint64)
    table[: vocabulary.size] = fingerprint_block(Table(list(vocabulary.words), rows), 0)
    distinct = np.count_nonzero(table, axis=1)
    sampled = np.bincount(rows.indices, minlength=len(table))
    is_common = vocabulary.support - (sampled - distinct) >= limit
    if rows.nnz:  # debris, such as an account number, never enters the samples
        is_common &= (sampled > 0) | ~np.fromiter(map(is_debris, vocabulary.tokens), bool)
    table[is_common] = 1  # a full row is never compared again
    object.__setattr__(corpus, "vocabulary", replace(vocabulary, fingerprints=table))
