"""Infer the topics of new documents, from tables that are built once for each snapshot."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress, count, repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from streamspec.kernels.novelty import IGNORED, UNKNOWN, measure_novelty
from streamspec.kernels.simd import widen
from streamspec.kernels.topics import normalise_usage, prepare_document
from streamspec.sketches.counts import csr_arrays, reduce_rows
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.solvers.device import CPU, choose_device, to_host, usable_device, with_cpu_fallback
from streamspec.solvers.inference import (
    Documents,
    TopicPrior,
    expect_in_place,
    infer_proportions,
    to_proportions,
    widen_prior,
)
from streamspec.solvers.runs import RunLengths
from streamspec.topics.counting import scale_to_counts
from streamspec.topics.records import DocumentTable
from streamspec.types import Array, Floats, Integers, Mask, Sparse, Token, float32

INFERENCE_STEPS = 15
MAX_INSERTION_SORT = 150
"""The kernel sorts a document's words by insertion, so a longer one is sorted beforehand."""
MIN_FOREIGN_WORDS = 1000
"""A foreign word is one of at least so many, however few the vocabulary has."""
UNIGRAM_SMOOTHING = 0.01
"""The share of the unigram mixed into each topic, so that no one word rules a topic out."""


Bag: TypeAlias = tuple[Collection[Token], Floats]
"""A document's tokens, and their float32 counts in the same order."""
Explanation: TypeAlias = tuple[Floats, Mask]
"""The last two fields of an `Assessment`."""


class Assessment(NamedTuple):
    """What k topics make of n documents."""

    mixes: Floats  # (n, k)
    novelty: Floats  # (n,); from 0 to 1
    has_topic: Mask  # (n,); whether anything in the document is known

    @classmethod
    def without_topics(cls, n: int) -> "Assessment":
        """Return the assessment of a model that is not ready."""
        return cls(np.zeros((n, 0)), np.zeros(n), np.zeros(n, bool))


class TopicPredictor:
    """Runs the E-step for predictions. Words that no topic has are treated as unknown."""

    def __init__(
        self,
        words: Sequence[Token],
        topic_word: Floats,
        weights: Floats,
        prior: TopicPrior,
        rare: Mask,
    ) -> None:
        unigram = weights @ topic_word
        self._row_of = dict(compress(zip(words, count()), (unigram > 0).tolist()))
        self._words, self._weights = words, np.array(weights, float)
        self._rare = rare.copy()
        self._even_probability = 1 / max(int(np.sum((unigram > 0) & ~rare)), MIN_FOREIGN_WORDS)
        self._word_topic = widen(
            (1 - UNIGRAM_SMOOTHING) * topic_word.T + float32(UNIGRAM_SMOOTHING * unigram)[:, None]
        )
        self._prior, self._wide_prior = prior, widen_prior(prior)
        self._pseudo_counts = prior.pseudo_counts
        width = self._word_topic.shape[1]
        self._no_word_counts = np.zeros((0, width), np.float32)
        self._even_usage = np.ones((1, width), np.float32)
        self._on_gpu: Array = None  # the topics, once a batch has gone there
        self._unit_weight = np.ones(1, np.float32)

    def infer_one(self, tokens: Iterable[Token], counts: Floats) -> list[float]:
        """Return the topics' shares of a bag of words."""
        rows = np.fromiter(map(self._row_of.get, tokens, repeat(-1)), np.int32, len(counts))
        is_known = rows >= 0
        rows, counts = rows[is_known], counts[is_known]
        if len(rows) > MAX_INSERTION_SORT:
            order = rows.argsort()
            rows, counts = rows[order], counts[order]
        starts = np.empty(2, np.int32)
        prepare_document(rows, counts, starts)
        mixes = self._infer(Documents(starts, rows, counts, self._unit_weight))
        mix: list[float] = mixes[0].tolist()
        return mix

    def infer_many(self, table: DocumentTable, device: str) -> Floats:
        """Return the topics' shares of each row, (n, k), as found under a setting of the device."""
        rows = np.fromiter(map(self._row_of.get, table.tokens, repeat(-1)), np.int32)
        counts = sort_columns(Reindexing(rows, len(self._word_topic)).columns(table.counts))
        return with_cpu_fallback(
            lambda: self._infer_on(usable_device(device), scale_to_counts(counts))
        )

    def infer_sequences(self, documents: Sequence[Collection[Token]], runs: RunLengths) -> Floats:
        """Return the topics' shares of the runs in each list of tokens, (n, k)."""
        starts = np.array([0, *accumulate(map(len, documents))], np.int32)
        tokens, n, k = chain.from_iterable(documents), len(documents), len(self._pseudo_counts)
        rows = np.fromiter(map(self._row_of.get, tokens, repeat(-1)), np.int32, starts[-1])
        known = (rows >= 0).astype(np.float32)
        usage = np.zeros((n, self._word_topic.shape[1]), np.float32)
        usage[:, :k] = 1
        sequences = Documents(starts, rows, known, self._unit_weight.repeat(n))
        model = (self._word_topic, self._wide_prior.alpha)
        runs.expect_in_place(sequences, *model, INFERENCE_STEPS, usage, self._no_word_counts)
        usage[reduce_rows(np.add, starts, known) == 0] = 0  # such a document gets the prior's mix
        mixes: Floats = to_proportions(usage[:, :k], self._prior)
        return mixes

    def explain_one(self, tokens: Iterable[Token], counts: Floats, mix: Floats) -> Explanation:
        """Measure how well a mix of the topics explains a bag of words."""
        rows = np.fromiter(map(self._position_of.get, tokens, repeat(UNKNOWN)), np.int32)
        return self._explain(np.array([0, len(rows)], np.int32), rows, counts, mix[None])

    def explain_many(self, table: DocumentTable, mixes: Floats) -> Explanation:
        """Do as `explain_one` for each row."""
        rows = np.fromiter(map(self._position_of.get, table.tokens, repeat(UNKNOWN)), np.int32)
        starts, columns, counts = csr_arrays(table.counts)
        return self._explain(starts, rows[columns], counts, mixes)

    @cached_property
    def _position_of(self) -> dict[Token, int]:
        return dict.fromkeys(self._words, IGNORED) | self._row_of

    def _explain(
        self, starts: Integers, rows: Integers, counts: Floats, mixes: Floats
    ) -> Explanation:
        novelty, has_topic = np.empty(len(mixes)), np.empty(len(mixes), bool)
        model = self._weights, self._word_topic, self._rare, self._even_probability
        measure_novelty((starts, rows, np.nan_to_num(counts)), mixes, *model, novelty, has_topic)
        return novelty, has_topic

    def _infer_on(self, device: str, counts: Sparse) -> Floats:
        k = len(self._pseudo_counts)
        on = choose_device(device, min(len(self._words), counts.nnz) * k)
        if on is CPU or not counts.nnz:
            return self._infer(Documents.of(counts, np.ones(counts.shape[0])))
        if self._on_gpu is None:
            self._on_gpu = on.put(self._word_topic[:, :k])
        mixes: Floats = to_host(
            infer_proportions(counts, self._on_gpu, self._prior, INFERENCE_STEPS)
        )
        return mixes

    def _infer(self, documents: Documents) -> Floats:
        n = len(documents.weights)
        usage, mixes = self._even_usage.repeat(n, axis=0), np.empty((n, len(self._pseudo_counts)))
        model = (self._word_topic, self._wide_prior)
        expect_in_place(documents, *model, INFERENCE_STEPS, usage, self._no_word_counts)
        normalise_usage(usage, self._pseudo_counts, mixes)
        return mixes
