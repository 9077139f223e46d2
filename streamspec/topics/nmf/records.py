"""Check rows that may have gaps.

Under "nan" a gap is stored as NaN and a zero is not stored. Under "absent" it is the other way.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from streamspec.core.batches import is_gap
from streamspec.sketches.counts import with_values
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import records
from streamspec.topics.records import MIN_COUNT, Document, DocumentTable
from streamspec.types import Token


def read_one(x: Any, tokenizer: Tokenizer | None, missing: str | None) -> Document:
    """Check a row, and return its stored features and their values."""
    if not missing or not isinstance(x, Mapping):
        return records.read_one(x, tokenizer)
    values = {name: np.nan if is_gap(v) else records.read_count(name, v) for name, v in x.items()}
    if missing == "nan":
        kept = {name: value for name, value in values.items() if not value < MIN_COUNT}
    else:
        kept = {name: v * (v >= MIN_COUNT) for name, v in values.items() if not np.isnan(v)}
    return kept, np.fromiter(kept.values(), np.float32)


def read_many(
    X: Any, words: Sequence[Token] | None, tokenizer: Tokenizer | None, missing: str | None
) -> DocumentTable:
    """Check a batch of rows."""
    if not missing:
        return records.read_many(X, words, tokenizer)
    rows = records.find_documents(X)
    if rows is not None:
        X = DocumentTable.of_documents(
            rows, partial(read_one, tokenizer=tokenizer, missing=missing)
        )
    tokens, matrix = records.read_matrix(X, words)
    if not issparse(matrix):  # a zero of a dense matrix is a value
        values = np.ravel(np.ma.filled(matrix.astype(np.float64), np.nan))
        matrix = with_values(csr_array(np.ones(matrix.shape)), values)
    matrix = csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    gaps = np.isnan(matrix.data)
    records.check_counts(with_values(matrix, np.where(gaps, 0, matrix.data)), tokens)
    matrix.data[matrix.data < MIN_COUNT] = 0
    kept = matrix.data != 0 if missing == "nan" else ~gaps
    starts = np.append(0, np.cumsum(kept))[matrix.indptr]
    entries = (matrix.data[kept], matrix.indices[kept], starts)
    return DocumentTable(tokens, csr_array(entries, shape=matrix.shape, dtype=np.float32))
