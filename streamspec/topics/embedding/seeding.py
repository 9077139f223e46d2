"""Give each of a user's seeds a topic of embedded texts.

Its centre is the mean of the sampled texts that have one of its keywords. EM does not move that
centre, or it would leave a small subject for a large one nearby.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamspec.sketches.counts import row_sums
from streamspec.solvers.directions import to_unit_length
from streamspec.topics.curation.choices import Seed
from streamspec.topics.embedding.sketch import EmbeddingSketch
from streamspec.topics.seeding import find_keywords
from streamspec.types import Floats, Mask, float32

SAME_DIRECTION = 0.8
"""The cosine above which a seed's topic is one that was found without it."""


@dataclass(frozen=True)
class SeededTexts:
    """The s seeds that have enough texts, among the n of the sample."""

    ids: tuple[int, ...]
    centres: Floats  # (s, d)
    is_free: Mask  # (n,); whether a text has none of their keywords

    @classmethod
    def find(cls, seeds: Sequence[Seed], corpus: EmbeddingSketch) -> Self:
        """Look for the seeds' keywords in the sample."""
        sample = corpus.embedded
        counts, vectors = sample.rows.counts, sample.rows.vectors
        keywords = find_keywords(seeds, corpus.vocabulary.words, counts)
        is_free = np.ones(len(vectors), bool)
        centres = np.zeros((len(keywords), vectors.shape[1]), np.float32)
        for i, columns in enumerate(keywords.values()):
            rows = np.flatnonzero(row_sums(counts[:, columns]))
            is_free[rows] = False
            centres[i] = np.average(float32(vectors[rows]), 0, sample.unbiased_weights[rows])
        return cls(tuple(keywords), centres, is_free)

    def prepend(self, centres: Floats, origin: Floats) -> Floats:
        """Return the directions of the seeds, and then those of some other centres."""
        return to_unit_length(np.vstack([self.centres, centres]) - origin)

    def count_new(self, centres: Floats, origin: Floats) -> int:
        """Count the seeds whose topics are not among these centres."""
        cosines = to_unit_length(self.centres - origin) @ to_unit_length(centres - origin).T
        same = cosines.argmax(axis=1)[cosines.max(axis=1) > SAME_DIRECTION]
        return len(self.ids) - len(set(same))
