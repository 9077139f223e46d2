"""The E-step: share each document's tokens among the topics.

NumPy input goes to a compiled loop. Any other array library runs the same arithmetic below.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.topics import SELF_DISCOUNT, infer_mixed_topics, infer_single_topics
from streamspec.solvers.device import CPU, Device
from streamspec.solvers.pieces import Pieces, gather
from streamspec.types import Array, Floats, Sparse

_ONES = np.ones(2048, np.float32)  # as wide as any row


class Documents(NamedTuple):
    """Weighted rows of a sparse count matrix."""

    starts: Array  # (n + 1,) int32
    words: Array  # (entries,) int32
    counts: Array  # (entries,) float32
    weights: Array  # (n,) float32

    @classmethod
    def of(cls, matrix: Sparse, weights: Floats, on: Device = CPU) -> "Documents":
        indices = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        numbers = (np.asarray(part, np.float32) for part in (matrix.data, weights))
        return cls(*map(on.put, (*indices, *numbers)))


class Prior(NamedTuple):
    """How documents draw their topics."""

    alpha: Array  # (k,) float32: Dirichlet weights, or each topic's chance if `single`
    single: bool = False

    @property
    def pseudo_counts(self) -> Floats:
        """What it adds to a document's usage."""
        counts: Floats = self.alpha.astype(np.float64) * (1e-9 if self.single else 1)
        return counts


class Expectation(NamedTuple):
    usage: Array  # (n, k): tokens of each document that come from each topic
    word_counts: Array  # (V, k): the same for each word, summed with the documents' weights


EStep: TypeAlias = Callable[[Documents, Array, Prior, int, Array | None], Expectation]


def expect(
    documents: Documents, topics: Array, prior: Prior, steps: int, usage: Array | None = None
) -> Expectation:
    """Take fixed-point steps from `usage`, or from an even mix; `topics` is (V, k) float32."""
    if not is_numpy_array(topics):
        return Arranged(documents, topics.shape[0]).expect(topics, prior, steps, usage)
    wide, k = widen(topics), topics.shape[1]
    usage = widen(np.ones((len(documents.weights), k)) if usage is None else usage)
    credit = aligned_zeros(wide.shape)
    run_kernel(documents, wide, Prior(widen(prior.alpha), prior.single), steps, usage, credit)
    return Expectation(usage[:, :k], credit[:, :k] if prior.single else credit[:, :k] * topics)


def usage_of(documents: Documents, topics: Floats, prior: Prior, steps: int) -> Floats:
    """`expect(...).usage` alone, on the CPU."""
    wide, k = widen(topics), topics.shape[1]
    usage = widen(np.ones((len(documents.weights), k), np.float32))
    run_kernel(documents, wide, Prior(widen(prior.alpha), prior.single), steps, usage, wide[:0])
    return usage[:, :k]


def run_kernel(
    documents: Documents, topics: Floats, prior: Prior, steps: int, usage: Floats, credit: Floats
) -> None:
    """The compiled E-step, on arrays that are already widened."""
    rows = documents[:]
    if prior.single:
        infer_single_topics(rows, topics, prior.alpha, usage, credit)
    else:
        width = width_of(topics)
        infer_mixed_topics(rows, topics, _ONES, prior.alpha, usage, credit, steps, width)


def proportions(usage: Floats, prior: Prior) -> Floats:
    """Each document's expected mix of topics, which is the prior's for an empty one."""
    mix: Floats = usage + prior.pseudo_counts
    mix /= mix.sum(axis=-1, keepdims=True)
    return mix


class Arranged:
    """Documents as another array library needs them: in pieces, by document and by word.

    Arranging sorts and waits for the device, so do it once for many E-steps.
    """

    def __init__(self, documents: Documents, n_words: int) -> None:
        starts, words, counts, self._weights = documents
        xp, on = array_namespace(words), device(words)
        self._by_document = rows = Pieces.of(starts)
        self._words, self._counts = rows.laid_out(words), rows.laid_out(counts)
        # Entries are now named by their places in those pieces, where the padding sorts last.
        keys = xp.reshape(xp.where(rows.entries < words.shape[0], self._words, n_words), (-1,))
        order, every_word = xp.argsort(keys), xp.arange(n_words + 1, dtype=keys.dtype, device=on)
        self._by_word = Pieces.of(xp.searchsorted(xp.take(keys, order), every_word))
        self._places = self._by_word.laid_out(order[: words.shape[0]])
        self._is_entry = xp.astype(self._by_word.entries < words.shape[0], counts.dtype)
        self._owners = gather(rows.owners, self._places // rows.entries.shape[1])

    def expect(self, topics: Array, prior: Prior, steps: int, usage: Array | None) -> Expectation:
        xp, documents, counts = array_namespace(topics), self._by_document, self._counts
        rows = gather(topics, self._words)
        if prior.single:
            belief = documents.sums(counts, xp.log(rows + 1e-30)) + xp.log(prior.alpha + 1e-30)
            belief = xp.exp(belief - xp.max(belief, axis=1, keepdims=True))
            mix = belief / xp.sum(belief, axis=1, keepdims=True)
            lengths = documents.sums(counts, xp.ones_like(counts)[..., None])
            return Expectation(mix * lengths, self._credited(counts, mix, None))
        if usage is None:
            usage = xp.ones_like(self._weights)[:, None] * xp.ones_like(prior.alpha)
        for _ in range(steps):
            mix = usage * usage / (usage + SELF_DISCOUNT) + prior.alpha
            ratios = counts / ((rows @ gather(mix, documents.owners)[..., None])[..., 0] + 1e-20)
            usage = xp.maximum(documents.sums(ratios, rows, mix), 0.0)
        return Expectation(usage, self._credited(ratios, mix, topics))

    def _credited(self, ratios: Array, mix: Array, topics: Array | None) -> Array:
        xp = array_namespace(mix)
        factors = gather(xp.reshape(ratios, (-1,)), self._places) * self._is_entry
        mixes = gather(mix * self._weights[:, None], self._owners)
        return xp.maximum(self._by_word.sums(factors, mixes, topics), 0.0)
