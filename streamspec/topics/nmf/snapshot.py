"""A factorisation at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np

from streamspec.storage.codec import stored
from streamspec.topics.answers import TopicAnswer
from streamspec.topics.nmf import records
from streamspec.topics.nmf.embedder import Embedder
from streamspec.topics.records import write_many
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers, Token


@stored("nmf_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class NmfSnapshot(TopicSnapshot):
    """A row is about its embedding times `topic_word`."""

    missing: str | None
    l1: Floats
    """(ids,): the penalties on an embedding, in its units."""
    l2: Floats
    mean: Floats
    """(ids,): of the stream's embeddings."""
    covariance: Floats
    noise: Floats
    """(words,): the variance that the components leave of each feature."""

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        tokens, matrix, _ = records.read_many(X, words, self.tokenizer, self.missing)
        self._check_named(tokens, words)
        found, columns = np.zeros((matrix.shape[0], len(self.ids))), self._columns(tokens)
        for row, (start, end) in enumerate(pairwise(matrix.indptr) if self.ready else ()):
            found[row] = self._embedder(columns[matrix.indices[start:end]], matrix.data[start:end])
        return write_many(found, self._names, X)

    def complete_one(self, x: Mapping[Token, Any]) -> dict[Token, Any]:
        """The row with a value in each gap, or as it is until the model is ready.

        None and NaN are gaps, and under `missing="absent"` so is each feature that the row lacks.
        The gap of a feature that the model does not know stays.
        """
        tokens, values = records.read_one(x, None, self.missing or "nan")
        if not self.ready:
            return dict(x)
        columns = self._columns(tokens)
        gaps = self._embedder.gaps(columns, values)
        filled = self._embedder(columns, values) @ self.topic_word[:, gaps]
        return dict(x) | dict(zip((self.words[gap] for gap in gaps), filled.tolist(), strict=True))

    def predict_one(self, x: Any) -> int | None:
        """The id of a row's largest component; None until the model is ready."""
        return self._main(self._mix(x))

    def answer(self, x: Any) -> TopicAnswer:
        embedding = self._mix(x)
        total = sum(embedding)
        shares = self._shares(
            [part / total for part in embedding] if total else self.weights.tolist()
        )
        return {
            "topic": self._main(embedding),
            "shares": shares,
            "embedding": dict(zip(self.ids, embedding, strict=True)),
        }

    def portable(self) -> dict[str, Any]:
        names = ("missing", "l1", "l2", "mean", "covariance", "noise")
        return super().portable() | {"nmf": {name: getattr(self, name) for name in names}}

    def shareable(self) -> Self:
        """Embeddings are rescaled as the components are, so that completions stay as they were."""
        if not self.rare.any():
            return self
        kept = self.topic_word[:, ~self.rare].sum(axis=1, dtype=np.float64) + 1e-30
        scaled = {"l1": self.l1 / kept, "l2": self.l2 / kept**2, "mean": self.mean * kept}
        covariance = self.covariance * np.outer(kept, kept)
        return replace(
            super().shareable(), noise=self.noise[~self.rare], covariance=covariance, **scaled
        )

    def _main(self, embedding: list[float]) -> int | None:
        """A row with nothing known in it goes to the heaviest."""
        return (
            self.ids[int(np.argmax(embedding if any(embedding) else self.weights))]
            if embedding
            else None
        )

    def _mix(self, x: Any) -> list[float]:
        tokens, values = records.read_one(x, self.tokenizer, self.missing)
        return self._embedder(self._columns(tokens), values).tolist() if self.ready else []

    def _columns(self, tokens: Any) -> Integers:
        return np.fromiter(map(self._numbers.get, tokens, repeat(-1)), np.intp, len(tokens))

    @cached_property
    def _numbers(self) -> dict[Token, int]:
        return {self.words[row]: row for row in np.flatnonzero(~self.background).tolist()}

    @cached_property
    def _embedder(self) -> Embedder:
        penalties, belief = (self.l1, self.l2), (self.mean, self.covariance, self.noise)
        return Embedder(self.topic_word, self.missing == "absent", penalties, belief)
