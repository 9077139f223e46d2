"""Find the topics of new documents."""

from collections.abc import Sequence
from itertools import compress, count, repeat
from typing import Any

import numpy as np

from streamspec.models.topics.dicts import fill
from streamspec.models.topics.influence import as_counts
from streamspec.models.topics.records import Table, read_one
from streamspec.sketches.renumbering import Renumbering, in_column_order
from streamspec.solvers.inference import Documents, Prior, proportions, run_kernel
from streamspec.solvers.simd import widen
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Floats, Integers, Token, float32

STEPS = 15
DOUBT = 0.01
"""The share of the unigram mixed into each topic, so that no one word rules a topic out."""


class Predictor:
    def __init__(
        self, words: Sequence[Token], topic_word: Floats, weights: Floats, prior: Prior
    ) -> None:
        """Words that no topic has are treated as unknown."""
        overall = weights @ topic_word
        self.rows = dict(compress(zip(words, count()), (overall > 0).tolist()))
        self.topics = widen((1 - DOUBT) * topic_word.T + float32(DOUBT * overall)[:, None])
        self.prior, self.wide_prior = prior, Prior(widen(prior.alpha), prior.single)
        self.no_credit = np.zeros((0, self.topics.shape[1]), np.float32)
        self.even = np.ones((1, self.topics.shape[1]), np.float32)
        self.unit_weight = np.ones(1, np.float32)

    def one(self, x: Any, tokenizer: Tokenizer | None) -> list[float]:
        rows, counts = self._known(x, tokenizer)
        order = rows.argsort()
        known = counts[order]
        if len(known) and (mean := sum(known.tolist()) / len(known)) < 1:
            known = (known / np.float64(mean)).astype(np.float32)  # `as_counts`, for one row
        starts = np.array([0, len(known)], np.int32)
        document = Documents(starts, rows[order], known, self.unit_weight)
        mix: list[float] = self._mixes(document)[0].tolist()
        return mix

    def many(self, table: Table) -> Floats:
        rows = np.fromiter(map(self.rows.get, table.tokens, repeat(-1)), np.int32)
        counts = in_column_order(Renumbering(rows, len(self.topics)).columns(table.counts))
        return self._mixes(Documents.of(as_counts(counts), np.ones(counts.shape[0])))

    def _known(self, x: Any, tokenizer: Tokenizer | None) -> tuple[Integers, Floats]:
        x = tokenizer(x) if tokenizer and isinstance(x, str) else x
        if isinstance(x, dict):
            rows, values = np.empty(len(x), np.int32), np.empty(len(x), np.float32)
            if (n := fill(x, self.rows, False, rows, values, 0)) >= 0:
                return rows[:n], values[:n]
        tokens, counts = read_one(x, tokenizer)
        rows = np.fromiter(map(self.rows.get, tokens, repeat(-1)), np.int32, len(counts))
        return rows[rows >= 0], counts[rows >= 0]

    def _mixes(self, documents: Documents) -> Floats:
        usage = self.even.repeat(len(documents.weights), axis=0)
        run_kernel(documents, self.topics, self.wide_prior, STEPS, usage, self.no_credit)
        return proportions(usage[:, : len(self.prior.alpha)], self.prior)
