"""The parameters of topics of embedded texts, and the EM that fits them to the sample."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.vector_moments import VectorMoments
from streamspec.solvers.directions import DirectionEM
from streamspec.solvers.inference import TopicPrior
from streamspec.storage.codec import stored
from streamspec.topics.embedding.seeding import SeededTexts
from streamspec.topics.embedding.sketch import EmbeddedRows, EmbeddingSketch
from streamspec.topics.parameters import Topics
from streamspec.types import Floats, Integers, float32

TEMPERATURE = 0.02
"""Of the responsibilities, as a share of the vectors' root mean square distance from their mean."""


@stored("clusters")
@dataclass(frozen=True)
class Clusters:
    """The sufficient statistics of k topics, which online EM adds to."""

    sums: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (k, d); of the vectors
    documents: Floats = field(default_factory=lambda: np.zeros(0))  # (k,)
    word_counts: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (V, k)

    @classmethod
    def of(cls, rows: EmbeddedRows, members: Floats) -> Self:
        """Sum some documents under (k, n) weights."""
        sums, word_counts = members @ float32(rows.vectors), rows.counts.T @ members.T
        return cls(sums.astype(float), members.sum(axis=1, dtype=float), float32(word_counts))

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def centres(self) -> Floats:
        """The mean vectors, (k, d)."""
        return float32(self.sums / (self.documents[:, None] + 1e-300))

    def add(self, other: Self) -> Self:
        """Add the statistics of more documents."""
        return type(self)(
            self.sums + other.sums,
            self.documents + other.documents,
            self.word_counts + other.word_counts,
        )

    def decay(self, factor: float) -> Self:
        """Multiply every weight by a factor. A topic keeps one document's, and so its centre."""
        factors = np.maximum(factor, np.minimum(1 / (self.documents + 1e-300), 1))
        return type(self)(
            self.sums * factors[:, None],
            self.documents * factors,
            self.word_counts * float32(factors),
        )

    def reindex(self, reindexing: Reindexing) -> Self:
        """Follow a change in the vocabulary."""
        return replace(self, word_counts=reindexing.rows(self.word_counts))

    def take(self, columns: Integers) -> Self:
        """Select topics."""
        return type(self)(self.sums[columns], self.documents[columns], self.word_counts[:, columns])

    def with_centres(self, columns: Integers, centres: Floats) -> Self:
        """Move the centres of some topics."""
        sums = self.sums.copy()
        sums[columns] = centres * self.documents[columns, None]
        return replace(self, sums=sums)

    def as_distributions(self) -> Topics:
        """Return each topic's words, with its share of the documents as its weight."""
        topics = Topics.from_counts(self.word_counts + 1e-12, TopicPrior(np.ones(len(self)), True))
        return replace(topics, token_counts=self.documents + 1e-200)


def find_origin(moments: VectorMoments, k: int) -> Floats:
    """Return the point from which directions are compared.

    What all texts share says nothing of a topic, so it is the stream's mean. One part in k is left
    out, since that much of the mean is a topic's own.
    """
    return float32(moments.mean * (1 - 1 / max(k, 1)))


def find_temperature(moments: VectorMoments) -> float:
    """Return the inverse of the components' concentration."""
    return float(TEMPERATURE * moments.variance**0.5 + 1e-6)


def sample_em(
    corpus: EmbeddingSketch, origin: Floats, seeded: SeededTexts, n_rows: int | None = None
) -> DirectionEM:
    """Return EM on the sampled vectors of the highest priority, or by default on all.

    The seeds' directions come first, and stay. Their texts draw no other topic towards them.
    """
    sample = corpus.embedded
    rows = np.sort(np.argsort(-sample.priorities, kind="stable")[:n_rows])
    threshold = np.delete(sample.priorities, rows).max(initial=sample.threshold)
    weights = np.maximum(sample.weights[rows], threshold)
    weights = float32(weights / weights.sum()) * seeded.is_free[rows]
    points = sample.rows.vectors[rows] - origin
    return DirectionEM(points, weights, find_temperature(corpus.moments), len(seeded.ids))
