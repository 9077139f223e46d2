"""Immutable persistent topics, which are found in new lists of tokens."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamspec.core.batches import read_each
from streamspec.solvers.runs import RunLengths
from streamspec.storage.codec import stored
from streamspec.topics.answers import RunLengthSummary, TopicDescription
from streamspec.topics.persistent import records
from streamspec.topics.predictor import Assessment, Bag
from streamspec.topics.snapshot import NonDirichletSnapshot
from streamspec.types import Floats, Token


@stored("persistent_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class PersistentSnapshot(NonDirichletSnapshot):
    """The snapshot of a `PersistentTopics`. A document is a list of tokens in order.

    Attributes
    ----------
    runs : RunLengths
        How long a topic lasts.
    """

    ordered = True

    runs: RunLengths

    def warm_up(self) -> None:
        """Answer once, so that no later question waits for the tables, or for the compiler."""
        self.answer(self.words)

    def describe(self, n: int = 10) -> TopicDescription:
        """Return the topics and the run lengths, as JSON data."""
        runs = RunLengthSummary(
            second=self.runs.second, later=self.runs.later, aligned=self.runs.aligned
        )
        return {**super().describe(n), "runs": runs}

    def _read_one(self, x: Any) -> Bag:
        tokens = records.read_one(x)
        return tokens, np.ones(len(tokens), np.float32)

    def _infer(self, document: Bag) -> list[float]:
        mix: list[float] = self._infer_sequences([document[0]])[0].tolist()
        return mix

    def _infer_sequences(self, documents: Sequence[Collection[Token]]) -> Floats:
        if not self.ready:
            return np.zeros((len(documents), 0))
        return self._predictor.infer_sequences(documents, self.runs)

    # A table of counts would lose the order of the tokens, so a batch is read row by row.

    def _transform_many(self, X: Any, words: Sequence[Token] | None) -> Floats:
        return self._infer_sequences(read_each(records.read_one, records.list_documents(X)))

    def _assess_many(self, X: Any, words: Sequence[Token] | None) -> Assessment:
        rows = read_each(self._assess_one, records.list_documents(X))
        if not rows:
            return Assessment.without_topics(0)._replace(mixes=np.zeros((0, len(self.ids))))
        return Assessment(*map(np.concatenate, zip(*rows, strict=True)))
