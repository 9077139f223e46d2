"""The E-step of `inference` in whole-array operations, which is how a GPU runs it."""

from itertools import pairwise

import numpy as np
from array_api_compat import array_namespace, device

from streamspec.kernels.topics import SELF_DISCOUNT
from streamspec.solvers.device import device_of
from streamspec.solvers.sparse import DeviceCsr
from streamspec.types import Array

MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 4, 64
MAX_GATHERED = 2**28
"""A block of documents gathers about so many numbers of the topics: a gigabyte."""


class ChunkedDocuments:
    """Documents that are cut into chunks of one size, so that sums along them are batched products.

    The constructor waits for the device, so call it once for many E-steps.
    """

    def __init__(self, counts: DeviceCsr, n_topics: int) -> None:
        self._counts = counts
        limits = np.arange(0, counts.nnz + 1, max(MAX_GATHERED // n_topics, 1))
        firsts = np.unique(np.searchsorted(counts.indptr[1:-1], limits)).tolist()
        self._parts = [slice(*ends) for ends in pairwise([*firsts, counts.shape[0]])]
        self._blocks = [_Block(counts[part]) for part in self._parts]

    def infer(
        self, word_topic: Array, alpha: Array, steps: int, usage: Array | None
    ) -> tuple[Array, Array, DeviceCsr]:
        """Take fixed-point steps. Return the usage, and the last step's mixes m and c / Φm."""
        xp = array_namespace(word_topic)
        if usage is None:
            shape = self._counts.shape[0], alpha.shape[0]
            usage = xp.ones(shape, dtype=alpha.dtype, device=device(alpha))
        found = (
            block.infer(word_topic, alpha, steps, usage[part, :])
            for block, part in zip(self._blocks, self._parts, strict=True)
        )
        usage, mixes, ratios = map(xp.concat, zip(*found, strict=True))
        counts = self._counts
        return usage, mixes, DeviceCsr(ratios, counts.indices, counts.indptr, counts.shape)


class _Block:
    """As many documents as have their words' rows of the topics gathered at one time."""

    def __init__(self, counts: DeviceCsr) -> None:
        xp, on, n_rows = array_namespace(counts.data), device_of(counts.data), counts.shape[0]
        size = min(max(counts.nnz // (2 * n_rows + 2), MIN_CHUNK_SIZE), MAX_CHUNK_SIZE)
        bounds = np.append(0, np.cumsum(-(-np.diff(counts.indptr) // size)))
        n_chunks = int(bounds[-1])
        numbers = xp.arange(n_chunks, dtype=xp.int32, device=device(counts.data))
        ones = xp.ones_like(numbers, dtype=counts.data.dtype)
        self._chunks = chunks = DeviceCsr(ones, numbers, bounds, (n_rows, n_chunks))
        firsts = chunks.number_entries() * size + chunks.spread_rows(counts.indptr[:-1])
        entries = firsts[:, None] + on.put(np.arange(size))
        is_entry = entries < chunks.spread_rows(counts.indptr[1:])[:, None]
        entries = xp.reshape(xp.where(is_entry, entries, 0), (-1,))
        self._words = xp.take(counts.indices, entries)
        self._counts = xp.where(
            is_entry, xp.reshape(xp.take(counts.data, entries), (-1, size)), 0.0
        )
        self._places = counts.number_entries(bounds[:-1] * size)  # of the entries in the chunks

    def infer(
        self, word_topic: Array, alpha: Array, steps: int, usage: Array
    ) -> tuple[Array, Array, Array]:
        xp, chunks, counts = array_namespace(word_topic), self._chunks, self._counts
        rows = xp.take(word_topic, self._words, axis=0)
        rows = xp.reshape(rows, (*counts.shape, word_topic.shape[1]))
        for _ in range(steps):
            mixes = usage * usage / (usage + SELF_DISCOUNT) + alpha
            ratios = counts / ((rows @ chunks.spread_rows(mixes)[..., None])[..., 0] + 1e-20)
            usage = mixes * (chunks @ (ratios[:, None, :] @ rows)[:, 0, :])
        return usage, mixes, xp.take(xp.reshape(ratios, (-1,)), self._places)
