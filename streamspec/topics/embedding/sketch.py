"""The sketch of a stream of embedded texts: its words, its vectors' moments, and a sample."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.sketches.vector_moments import VectorMoments
from streamspec.storage.codec import stored
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.sketch import SketchConfig
from streamspec.types import Floats, Integers, Mask, Sparse

NUMBERS_PER_ENTRY = 4
"""So many of a vector's float16 numbers take the memory of one word count."""


@stored("embedded_rows")
@dataclass(frozen=True)
class EmbeddedRows:
    """Documents, as their counts of words and as vectors."""

    counts: Sparse = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))
    vectors: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float16))

    def __getitem__(self, kept: Any) -> "EmbeddedRows":
        return EmbeddedRows(self.counts[kept], self.vectors[kept])


@stored("embedded_sample")
@dataclass(frozen=True)
class EmbeddedSample(Reservoir):
    """A weighted sample of documents with their vectors."""

    rows: EmbeddedRows = field(default_factory=EmbeddedRows)

    def reindex(self, move: Reindexing) -> Self:
        """Follow a change in the vocabulary."""
        return replace(self, rows=replace(self.rows, counts=move.columns(self.rows.counts)))

    def _costs(self) -> Integers:
        of_vector: int = self.rows.vectors.shape[1] // NUMBERS_PER_ENTRY
        return Reservoir(self.rows.counts)._costs() + of_vector

    def _select_rows(self, more: EmbeddedRows, kept: Mask) -> EmbeddedRows:
        parts = [rows for rows in (self.rows, more) if len(rows.vectors)] or [more]
        counts = vstack([rows.counts for rows in parts], format="csr")
        rows = EmbeddedRows(counts, np.concatenate([rows.vectors for rows in parts]))
        return rows if kept.all() else rows[kept]


@stored("embedding_sketch")
@dataclass(frozen=True, kw_only=True)
class EmbeddingSketch(DocumentSketch[ThirdMoment]):
    """The base class finds the vocabulary, the function words and the passages."""

    triples: ThirdMoment = field(default_factory=ThirdMoment)
    moments: VectorMoments = field(default_factory=VectorMoments)
    embedded: EmbeddedSample = field(default_factory=EmbeddedSample)

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor."""
        if factor == 1:
            return self
        moments, embedded = self.moments.decay(factor), self.embedded.decay(factor)
        return replace(super().decay(factor), moments=moments, embedded=embedded)

    def add_vectors(
        self, moments: VectorMoments, sample: EmbeddedSample, rank: int, capacity: int
    ) -> Self:
        """Add the moments and the sample of a batch or a shard, over the same vocabulary."""
        moments = self.moments.merge(moments, rank)
        sample = self.embedded.merge(sample, capacity)
        return replace(self, moments=moments, embedded=sample, documents=moments.weight)

    def _add(self, other: Self, config: SketchConfig) -> Self:
        vectors = other.moments, other.embedded, config.vector_rank, config.vector_entries
        return super()._add(other, config).add_vectors(*vectors)

    def _move_words(self, reindexing: Reindexing) -> Self:
        return replace(super()._move_words(reindexing), embedded=self.embedded.reindex(reindexing))
