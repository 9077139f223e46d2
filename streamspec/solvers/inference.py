"""The E-step: share each document's tokens among the topics.

NumPy input goes to a compiled loop. Any other array library runs the same arithmetic below.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.solvers import inference_kernels as kernels
from streamspec.solvers.device import CPU, Device
from streamspec.solvers.simd import aligned_zeros, widen, width_of
from streamspec.solvers.sparse import sum_runs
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


class Expectation(NamedTuple):
    usage: Array  # (n, k): tokens of each document that come from each topic
    word_counts: Array  # (V, k): the same for each word, summed with the documents' weights


EStep: TypeAlias = Callable[[Documents, Array, Prior, int, Array | None], Expectation]


def expect(
    documents: Documents, topics: Array, prior: Prior, steps: int, usage: Array | None = None
) -> Expectation:
    """Take fixed-point steps from `usage`, or from an even mix; `topics` is (V, k) float32."""
    xp = array_namespace(topics)
    k = topics.shape[1]
    if usage is None:
        usage = xp.ones((documents.weights.shape[0], k), dtype=xp.float32, device=device(topics))
    if not is_numpy_array(topics):
        return _expect_anywhere(documents, topics, prior, steps, usage)
    wide, usage = widen(topics), widen(usage)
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
    rows = tuple(documents)
    if prior.single:
        kernels.pure_documents(rows, topics, prior.alpha, usage, credit)
    else:
        width = width_of(topics)
        kernels.mixed_documents(rows, topics, _ONES, prior.alpha, usage, credit, steps, width)


def proportions(usage: Floats, prior: Prior) -> Floats:
    """Each document's expected mix of topics, which is the prior's for an empty one."""
    mix: Floats = usage + prior.alpha.astype(np.float64) * (1e-9 if prior.single else 1)
    mix /= mix.sum(axis=-1, keepdims=True)
    return mix


def _expect_anywhere(
    documents: Documents, topics: Array, prior: Prior, steps: int, usage: Array
) -> Expectation:
    xp = array_namespace(topics)
    starts, words, counts, weights = documents
    entries = xp.arange(words.shape[0], dtype=starts.dtype, device=device(words))
    owners = xp.searchsorted(starts, entries, side="right") - 1
    rows, counts = xp.take(topics, words, axis=0), counts[:, None]

    def share_out(odds: Array) -> Array:
        return counts * (odds / (xp.sum(odds, axis=1, keepdims=True) + 1e-20))

    if prior.single:
        belief = sum_runs(counts * xp.log(rows + 1e-30), starts) + xp.log(prior.alpha + 1e-30)
        belief = xp.exp(belief - xp.max(belief, axis=1, keepdims=True))
        shares = share_out(xp.take(belief, owners, axis=0))
        usage = sum_runs(shares, starts)
    else:
        for _ in range(steps):
            mix = usage * usage / (usage + kernels.OWN_TOKEN) + prior.alpha
            shares = share_out(rows * xp.take(mix, owners, axis=0))
            usage = sum_runs(shares, starts)
    by_word = xp.argsort(words)
    every_word = xp.arange(topics.shape[0] + 1, dtype=words.dtype, device=device(words))
    weighted = xp.take(shares * xp.take(weights, owners)[:, None], by_word, axis=0)
    word_counts = sum_runs(weighted, xp.searchsorted(xp.take(words, by_word), every_word))
    return Expectation(usage, xp.maximum(word_counts, 0.0))
