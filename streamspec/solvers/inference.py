"""The E-step of a topic model, which shares each document's tokens among the topics.

A document's usage u is its expected number of tokens from each topic. For counts c and topics Φ,
it is the fixed point of u = m ∘ Φᵀ(c / Φm), where m = u² / (u + SELF_DISCOUNT) + α.

NumPy input goes to a compiled loop. Any other array library runs `DeviceDocuments`.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_numpy_array

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.topics import infer_mixed_topics, infer_single_topics
from streamspec.solvers.chunks import ChunkedDocuments
from streamspec.solvers.device import CPU, Device, contiguous, device_of, to_host
from streamspec.solvers.sparse import DeviceCsr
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
        indices = (contiguous(part, "int32") for part in (matrix.indptr, matrix.indices))
        numbers = (contiguous(part, "float32") for part in (matrix.data, weights))
        return cls(*map(on.put, (*indices, *numbers)))


class TopicPrior(NamedTuple):
    """The distribution from which a document draws its topics."""

    alpha: Array  # (k,) float32: Dirichlet weights, or each topic's probability if `is_single`
    is_single: bool = False  # whether a document has just one topic

    @property
    def pseudo_counts(self) -> Floats:
        """The tokens that the prior adds to a document's usage."""
        counts: Floats = to_host(self.alpha).astype(np.float64) * (1e-9 if self.is_single else 1)
        return counts

    def to(self, on: Device) -> "TopicPrior":
        """Move the prior to a device, as float32."""
        return TopicPrior(on.put(contiguous(self.alpha, "float32")), self.is_single)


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
        return DeviceDocuments(documents, word_topic.shape).expect(word_topic, prior, steps, usage)
    wide, k = widen(word_topic), word_topic.shape[1]
    usage = widen(np.ones((len(documents.weights), k)) if usage is None else usage)
    credit = aligned_zeros(wide.shape)
    expect_in_place(documents, wide, widen_prior(prior), steps, usage, credit)
    word_counts = credit[:, :k] if prior.is_single else credit[:, :k] * word_topic
    return TopicExpectation(usage[:, :k], word_counts)


def infer_proportions(counts: Sparse, word_topic: Array, prior: TopicPrior, steps: int) -> Array:
    """Return each document's expected mix of topics, (n, k), on the device of the topics."""
    on, (n_documents, _), k = device_of(word_topic), counts.shape, word_topic.shape[1]
    documents = Documents.of(counts, np.ones(n_documents), on)
    if on is not CPU:
        sent = DeviceDocuments(documents, word_topic.shape)
        return to_proportions(sent.infer(word_topic, prior.to(on), steps, None)[0], prior)
    wide, usage = widen(word_topic), widen(np.ones((n_documents, k), np.float32))
    expect_in_place(documents, wide, widen_prior(prior), steps, usage, credit=wide[:0])
    return to_proportions(usage[:, :k], prior)


def to_proportions(usage: Array, prior: TopicPrior) -> Array:
    """Turn usage into the posterior mean of the mix. An empty document gets the prior's."""
    mix = usage + device_of(usage).put(prior.pseudo_counts)
    mix /= array_namespace(mix).sum(mix, axis=-1, keepdims=True)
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


class DeviceDocuments:
    """Documents that are ready for many E-steps on a device."""

    def __init__(self, documents: Documents, shape: tuple[int, int]) -> None:
        starts, words, counts, self._weights = documents
        n_documents, (n_words, n_topics) = self._weights.shape[0], shape
        self._counts = DeviceCsr(counts, words, to_host(starts), (n_documents, n_words))
        self._chunked = ChunkedDocuments(self._counts, n_topics)

    def infer(
        self, word_topic: Array, prior: TopicPrior, steps: int, usage: Array | None
    ) -> tuple[Array, Array, DeviceCsr]:
        """Return the usage, and the two factors of the word counts: by topic and by word."""
        if not prior.is_single:
            return self._chunked.infer(word_topic, prior.alpha, steps, usage)
        xp, counts = array_namespace(word_topic), self._counts
        logits = counts @ xp.log(word_topic + 1e-30) + xp.log(prior.alpha + 1e-30)
        odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
        mixes = odds / xp.sum(odds, axis=1, keepdims=True)
        return mixes * (counts @ xp.ones_like(word_topic[:, :1])), mixes, counts

    def expect(
        self, word_topic: Array, prior: TopicPrior, steps: int, usage: Array | None
    ) -> TopicExpectation:
        """Do what the function `expect` does."""
        usage, mixes, ratios = self.infer(word_topic, prior, steps, usage)
        credit = ratios.T @ (mixes * self._weights[:, None])
        return TopicExpectation(usage, credit if prior.is_single else credit * word_topic)
