"""The E-step of a topic model, which shares each document's tokens among the topics.

A document's usage u is its expected number of tokens from each topic. For counts c and topics Φ,
it is the fixed point of u = m ∘ Φᵀ(c / Φm), where m = u² / (u + SELF_DISCOUNT) + α.

NumPy input goes to a compiled loop. Any other array library runs `ChunkedDocuments`.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.topics import SELF_DISCOUNT, infer_mixed_topics, infer_single_topics
from streamspec.solvers.device import CPU, Device
from streamspec.solvers.sparse import RowChunks, gather
from streamspec.types import Array, Floats, Sparse

_UNIT_SCALES = np.ones(2048, np.float32)  # for topics that are normalised; as wide as any row


class Documents(NamedTuple):
    """Weighted rows of a sparse count matrix."""

    starts: Array  # (n + 1,) int32
    words: Array  # (entries,) int32
    counts: Array  # (entries,) float32
    weights: Array  # (n,) float32

    @classmethod
    def of(cls, matrix: Sparse, weights: Floats, on: Device = CPU) -> Self:
        """Convert a CSR matrix, and move it to a device."""
        indices = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        numbers = (np.asarray(part, np.float32) for part in (matrix.data, weights))
        return cls(*map(on.put, (*indices, *numbers)))


class TopicPrior(NamedTuple):
    """The distribution from which a document draws its topics."""

    alpha: Array  # (k,) float32: Dirichlet weights, or each topic's probability if `is_single`
    is_single: bool = False  # whether a document has just one topic

    @property
    def pseudo_counts(self) -> Floats:
        """The tokens that the prior adds to a document's usage."""
        counts: Floats = self.alpha.astype(np.float64) * (1e-9 if self.is_single else 1)
        return counts


class TopicExpectation(NamedTuple):
    """The result of an E-step."""

    usage: Array  # (n, k): the tokens of each document that come from each topic
    word_counts: Array  # (V, k): the same for each word, summed with the documents' weights


EStep: TypeAlias = Callable[[Documents, Array, TopicPrior, int, Array | None], TopicExpectation]


def expect(
    documents: Documents,
    word_topic: Array,
    prior: TopicPrior,
    steps: int,
    usage: Array | None = None,
) -> TopicExpectation:
    """Take fixed-point steps from `usage`, or from an even mix. `word_topic` is (V, k) float32."""
    if not is_numpy_array(word_topic):
        chunked = ChunkedDocuments(documents, word_topic.shape[0])
        return chunked.expect(word_topic, prior, steps, usage)
    wide, k = widen(word_topic), word_topic.shape[1]
    usage = widen(np.ones((len(documents.weights), k)) if usage is None else usage)
    credit = aligned_zeros(wide.shape)
    expect_in_place(documents, wide, widen_prior(prior), steps, usage, credit)
    word_counts = credit[:, :k] if prior.is_single else credit[:, :k] * word_topic
    return TopicExpectation(usage[:, :k], word_counts)


def infer_proportions(
    documents: Documents, word_topic: Floats, prior: TopicPrior, steps: int
) -> Floats:
    """Return each document's expected mix of topics, (n, k), on the CPU."""
    wide, k = widen(word_topic), word_topic.shape[1]
    usage = widen(np.ones((len(documents.weights), k), np.float32))
    expect_in_place(documents, wide, widen_prior(prior), steps, usage, credit=wide[:0])
    return to_proportions(usage[:, :k], prior)


def to_proportions(usage: Floats, prior: TopicPrior) -> Floats:
    """Turn usage into the posterior mean of the mix. An empty document gets the prior's."""
    mix: Floats = usage + prior.pseudo_counts
    mix /= mix.sum(axis=-1, keepdims=True)
    return mix


def widen_prior(prior: TopicPrior) -> TopicPrior:
    """Pad a prior to the width that the kernels need."""
    return TopicPrior(widen(prior.alpha), prior.is_single)


def expect_in_place(
    documents: Documents,
    word_topic: Floats,
    prior: TopicPrior,
    steps: int,
    usage: Floats,
    credit: Floats,
) -> None:
    """Run the compiled E-step on widened arrays.

    It updates `usage`. Unless `credit` has no rows, it adds the word counts to that, which for
    mixed topics have yet to be multiplied by `word_topic`.
    """
    rows = documents[:]  # a plain tuple, for which the kernels are compiled
    if prior.is_single:
        infer_single_topics(rows, word_topic, prior.alpha, usage, credit)
    else:
        width = width_of(word_topic)
        infer_mixed_topics(rows, word_topic, _UNIT_SCALES, prior.alpha, usage, credit, steps, width)


class ChunkedDocuments:
    """Documents in chunks, by document and by word, for an E-step in any array library.

    The constructor sorts and waits for the device, so call it once for many E-steps.
    """

    def __init__(self, documents: Documents, n_words: int) -> None:
        starts, words, counts, self._weights = documents
        xp, n_entries = array_namespace(words), words.shape[0]
        self._by_document = chunks = RowChunks.from_starts(starts)
        self._words, self._counts = chunks.arrange(words), chunks.arrange(counts)
        # An entry is now known by its position in those chunks. The padding sorts last.
        keys = xp.reshape(xp.where(chunks.entries < n_entries, self._words, n_words), (-1,))
        order = xp.argsort(keys)
        every_word = xp.arange(n_words + 1, dtype=keys.dtype, device=device(words))
        self._by_word = RowChunks.from_starts(xp.searchsorted(xp.take(keys, order), every_word))
        self._positions = self._by_word.arrange(order[:n_entries])
        self._is_entry = xp.astype(self._by_word.entries < n_entries, counts.dtype)
        self._document_of = gather(chunks.rows, self._positions // chunks.entries.shape[1])

    def expect(
        self, word_topic: Array, prior: TopicPrior, steps: int, usage: Array | None
    ) -> TopicExpectation:
        """Do what the function `expect` does."""
        xp, chunks, counts = array_namespace(word_topic), self._by_document, self._counts
        rows = gather(word_topic, self._words)
        if prior.is_single:
            logits = chunks.sum_rows(counts, xp.log(rows + 1e-30)) + xp.log(prior.alpha + 1e-30)
            odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
            mix = odds / xp.sum(odds, axis=1, keepdims=True)
            lengths = chunks.sum_rows(counts, xp.ones_like(counts)[..., None])
            return TopicExpectation(mix * lengths, self._sum_by_word(counts, mix, None))
        if usage is None:
            usage = xp.ones_like(self._weights)[:, None] * xp.ones_like(prior.alpha)
        for _ in range(steps):
            mix = usage * usage / (usage + SELF_DISCOUNT) + prior.alpha
            ratios = counts / ((rows @ gather(mix, chunks.rows)[..., None])[..., 0] + 1e-20)
            usage = xp.maximum(chunks.sum_rows(ratios, rows, mix), 0.0)
        return TopicExpectation(usage, self._sum_by_word(ratios, mix, word_topic))

    def _sum_by_word(self, ratios: Array, mix: Array, scale: Array | None) -> Array:
        xp = array_namespace(mix)
        factors = gather(xp.reshape(ratios, (-1,)), self._positions) * self._is_entry
        mixes = gather(mix * self._weights[:, None], self._document_of)
        return xp.maximum(self._by_word.sum_rows(factors, mixes, scale), 0.0)
