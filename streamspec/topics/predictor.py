"""Find the topics of new documents."""

from collections.abc import Sequence
from itertools import compress, count, repeat
from typing import Any

import numpy as np

from streamspec.kernels.simd import widen
from streamspec.kernels.topics import normalise_usage, prepare_document
from streamspec.sketches.reindexing import Reindexing, in_column_order
from streamspec.solvers.inference import Documents, Prior, run_kernel
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.influence import as_counts
from streamspec.topics.records import Table, read_one
from streamspec.types import Floats, Integers, Token, float32

STEPS = 15
SHORT = 150
"""Up to so many words are sorted by insertion."""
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
        self._pseudo_counts = prior.pseudo_counts
        self._even = np.ones((1, self.topics.shape[1]), np.float32)
        self.unit_weight = np.ones(1, np.float32)

    def one(self, x: Any, tokenizer: Tokenizer | None) -> list[float]:
        rows, counts = self._known(x, tokenizer)
        if len(rows) > SHORT:
            order = rows.argsort()
            rows, counts = rows[order], counts[order]
        starts = np.empty(2, np.int32)
        prepare_document(rows, counts, starts)
        mixes = self._mixes(Documents(starts, rows, counts, self.unit_weight))
        mix: list[float] = mixes[0].tolist()
        return mix

    def many(self, table: Table) -> Floats:
        rows = np.fromiter(map(self.rows.get, table.tokens, repeat(-1)), np.int32)
        counts = in_column_order(Reindexing(rows, len(self.topics)).columns(table.counts))
        return self._mixes(Documents.of(as_counts(counts), np.ones(counts.shape[0])))

    def _known(self, x: Any, tokenizer: Tokenizer | None) -> tuple[Integers, Floats]:
        tokens, counts = read_one(x, tokenizer)
        rows = np.fromiter(map(self.rows.get, tokens, repeat(-1)), np.int32, len(counts))
        is_known = rows >= 0
        return rows[is_known], counts[is_known]

    def _mixes(self, documents: Documents) -> Floats:
        n = len(documents.weights)
        usage, mixes = self._even.repeat(n, axis=0), np.empty((n, len(self._pseudo_counts)))
        run_kernel(documents, self.topics, self.wide_prior, STEPS, usage, self.no_credit)
        normalise_usage(usage, self._pseudo_counts, mixes)
        return mixes
