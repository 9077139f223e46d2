"""Find the topics of new documents."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from streamspec.models.topics.influence import as_counts
from streamspec.models.topics.records import Table
from streamspec.sketches.renumbering import Renumbering, in_column_order
from streamspec.solvers.inference import Documents, Prior, proportions, run_kernel
from streamspec.solvers.simd import widen
from streamspec.types import Floats, Token, float32

STEPS = 15
DOUBT = 0.01
"""The share of the unigram mixed into each topic, so that no one word rules a topic out."""


class Predictor:
    def __init__(
        self, words: Sequence[Token], topic_word: Floats, weights: Floats, prior: Prior
    ) -> None:
        """Words that no topic has are treated as unknown."""
        overall = weights @ topic_word
        self.rows = {words[row]: row for row in np.flatnonzero(overall > 0).tolist()}
        self.topics = widen((1 - DOUBT) * topic_word.T + float32(DOUBT * overall)[:, None])
        self.prior, self.wide_prior = prior, Prior(widen(prior.alpha), prior.single)
        self.no_credit = np.zeros((0, self.topics.shape[1]), np.float32)
        self.unit_weight = np.ones(1, np.float32)

    def one(self, tokens: Iterable[Token], counts: Floats) -> list[float]:
        rows = np.fromiter(map(self.rows.get, tokens, repeat(-1)), np.int32, len(counts))
        order = rows.argsort()[np.count_nonzero(rows < 0) :]
        known = counts[order]
        if len(known) and (mean := known.sum(dtype=np.float64) / len(known)) < 1:
            known = (known / mean).astype(np.float32)  # `as_counts`, for one row
        starts = np.array([0, len(known)], np.int32)
        document = Documents(starts, rows[order], known, self.unit_weight)
        mix: list[float] = self._mixes(document)[0].tolist()
        return mix

    def many(self, table: Table) -> Floats:
        rows = np.fromiter(map(self.rows.get, table.tokens, repeat(-1)), np.int32)
        counts = in_column_order(Renumbering(rows, len(self.topics)).columns(table.counts))
        return self._mixes(Documents.of(as_counts(counts), np.ones(counts.shape[0])))

    def _mixes(self, documents: Documents) -> Floats:
        usage = np.ones((len(documents.weights), self.topics.shape[1]), np.float32)
        run_kernel(documents, self.topics, self.wide_prior, STEPS, usage, self.no_credit)
        return proportions(usage[:, : len(self.prior.alpha)], self.prior)
