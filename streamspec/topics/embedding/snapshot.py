"""Immutable topics of embedded texts, and the methods by which they and their estimator predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamspec.core.batches import write_column
from streamspec.solvers.directions import assign_to_centres, to_unit_length
from streamspec.storage.codec import stored
from streamspec.topics import records
from streamspec.topics.embedding.records import Encoder, attach_many, attach_one, embed, read_text
from streamspec.topics.predictor import Assessment
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Token, float32


@stored("embedding_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class EmbeddingSnapshot(TopicSnapshot):
    """The snapshot of an `EmbeddingTopics`. Vectors decide the topics, and words describe them.

    Its predicting methods take `embedding` or `embeddings`, as those of the estimator do.

    Attributes
    ----------
    encoder : str, callable or None
        The estimator's. `save` leaves a callable out.
    centres : ndarray of shape (topics, dimensions)
        The mean of each topic's unit vectors, before any were joined or hidden.
    origin : ndarray of shape (dimensions,)
        The point from which the directions of vectors and of centres are compared.
    temperature : float
        The shares are a softmax of a vector's products with the directions, divided by this.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.EmbeddingTopics(2)
    >>> model.learn_many(["rocket", "goal"] * 50, embeddings=[[1, 0, 0], [0, 1, 0]] * 50)
    >>> snapshot = model.snapshot()
    >>> snapshot.top_words(1)[snapshot.predict_one("", embedding=[0.2, 0.9, 0])]
    ['goal']
    """

    embeds = True

    encoder: Encoder
    centres: Floats
    origin: Floats
    temperature: float

    def transform_one(self, x: Any, embedding: Any = None) -> dict[str, float]:
        """Find the probability of each topic for a text."""
        return super().transform_one(attach_one(x, embedding))

    def predict_one(self, x: Any, embedding: Any = None) -> int | None:
        """Find a text's topic. A blank text without an embedding has none."""
        return super().predict_one(attach_one(x, embedding))

    def score_one(self, x: Any, embedding: Any = None) -> float:
        """Return the share of a vector's square that its topic's centre does not explain."""
        return super().score_one(attach_one(x, embedding))

    def transform_many(self, X: Any, words: Any = None, embeddings: Any = None) -> Any:
        """Do `transform_one` for each text of a batch. `words` is ignored."""
        shares = super().transform_many(attach_many(X, embeddings))
        return records.write_many(shares, self._column_names, X)

    def predict_many(self, X: Any, words: Any = None, embeddings: Any = None) -> Any:
        """Do `predict_one` for each text of a batch. `words` is ignored."""
        return write_column(super().predict_many(attach_many(X, embeddings)), "topic", X)

    def warm_up(self) -> None:
        """Load the encoder, so that no question waits for it."""
        if self.encoder:
            self.answer("text")

    def portable(self) -> dict[str, Any]:
        """Return the description, and all that a program without streamspec needs to predict."""
        names = ("encoder", "centres", "origin", "temperature")
        return super().portable() | {"embedding": {name: getattr(self, name) for name in names}}

    def _without_rare_words(self) -> Self:
        shared = super()._without_rare_words()
        return replace(shared, encoder=None) if callable(self.encoder) else shared

    def _transform_one(self, x: Any) -> list[float]:
        mix: list[float] = self._assess_one(x).mixes[0].tolist()
        return mix

    def _transform_many(self, X: Any, words: Sequence[Token] | None) -> Floats:
        return self._assess_many(X, words).mixes

    def _assess_one(self, x: Any) -> Assessment:
        return self._assess([read_text(x)])

    def _assess_many(self, X: Any, words: Sequence[Token] | None) -> Assessment:
        return self._assess(attach_many(X, None))

    def _assess(self, texts: list[str]) -> Assessment:
        if not self.ready:
            return Assessment.without_topics(len(texts))
        vectors = float32(embed(texts, self.encoder, len(self.origin)))
        mixes = assign_to_centres(vectors, self.centres, self.origin, self.temperature).T
        has_topic = np.count_nonzero(vectors, axis=1) > 0
        nearest = to_unit_length(self.centres)[mixes.argmax(axis=1)]
        novelty = 1 - (vectors * nearest).sum(axis=1, dtype=float).clip(0, 1) ** 2
        return Assessment(np.where(has_topic[:, None], mixes, self.weights), novelty, has_topic)
