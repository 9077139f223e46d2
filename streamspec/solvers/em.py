"""The polish: stepwise EM on word-topic counts.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.topics import infer_mixed_topics, update_topic_counts
from streamspec.solvers.inference import Arranged, Documents, EStep, Expectation, Prior, expect
from streamspec.solvers.solution import Solution
from streamspec.types import Array, Floats

SMOOTHING = 0.05
"""Pseudo-count of each word in each topic."""
HASTE = 2.5
"""A batch counts this many times its share of the data, since older counts are staler."""
MAX_STEP = 0.7
COLD_STEPS, WARM_STEPS = 6, 3


class Fit(NamedTuple):
    counts: Array  # (V, k) float32
    prior: Prior


def polish(
    start: Fit, batches: Sequence[Documents], passes: int, refit: bool, e_step: EStep = expect
) -> Solution[Fit]:
    """Raise the likelihood of `batches`, which are random parts of one sample.

    The rows of the starting counts sum to the sample's word counts. With `refit` the prior is
    shared out anew. The residual is the share of tokens that changed topic in the last pass.
    """
    xp = array_namespace(start.counts)
    prior, step = start.prior, min(MAX_STEP, HASTE / len(batches))
    table = _table(start, batches, e_step)
    usages: list[Array | None] = [None] * len(batches)
    for sweep in range(passes):
        is_last, steps = sweep == passes - 1, WARM_STEPS if sweep else COLD_STEPS
        before = table.counts() if is_last and sweep else start.counts
        for i, batch in enumerate(batches):
            usages[i] = usage = table.expect(i, prior, steps, usages[i])
            table.maximise(1 - step, step * len(batches), is_last)
            if refit:
                prior = refit_prior(prior, usage[:, : before.shape[1]], batch.weights, step)
    moved = float(xp.sum(xp.abs(table.counts() - before)) / (2 * xp.sum(table.totals)))
    return Solution(Fit(table.exact, prior), "solved" if moved < 0.02 else "inexact", moved)


def _table(start: Fit, batches: Sequence[Documents], e_step: EStep) -> "_Table | _CompiledTable":
    if not is_numpy_array(counts := start.counts):
        return _Table(counts, [Arranged(batch, counts.shape[0]).expect for batch in batches])
    if e_step is expect and not start.prior.single:
        return _CompiledTable(counts, batches)
    return _Table(counts, [partial(e_step, batch) for batch in batches])


class _Table:
    """The counts that EM moves. Steps are noisy for rare words; `exact`, a plain sum, is not."""

    def __init__(self, counts: Array, e_steps: Sequence[Callable[..., Expectation]]) -> None:
        xp = array_namespace(counts)
        self.totals, self.exact = xp.sum(counts, axis=1), xp.zeros_like(counts)
        self._counts, self._e_steps = counts, e_steps

    def counts(self) -> Array:
        return self._counts

    def expect(self, batch: int, prior: Prior, steps: int, usage: Array | None) -> Array:
        usage, self._fresh = self._e_steps[batch](smooth(self._counts), prior, steps, usage)
        return usage

    def maximise(self, kept: float, gained: float, summing: bool) -> None:
        self._counts = rescale_rows(self._counts * kept + self._fresh * gained, self.totals)
        if summing:
            self.exact += self._fresh


class _CompiledTable:
    """The same in place, on widened rows, and only for the words of each batch."""

    def __init__(self, counts: Floats, batches: Sequence[Documents]) -> None:
        self._batches = batches
        self._k, self._smooth = counts.shape[1], widen(counts)
        self._smooth += SMOOTHING
        self._credit, self._exact = (aligned_zeros(self._smooth.shape) for _ in range(2))
        self._sums, self._width = column_sums(self._smooth), width_of(self._smooth)
        self.totals, self.exact = counts @ np.ones_like(counts[0]), self._exact[:, : self._k]

    def counts(self) -> Floats:
        return self._smooth[:, : self._k] - np.float32(SMOOTHING)

    def expect(self, batch: int, prior: Prior, steps: int, usage: Floats | None) -> Floats:
        documents = self._batches[batch]
        if usage is None:
            usage = widen(np.ones((len(documents.weights), self._k), np.float32))
        model = (self._smooth, 1 / self._sums, widen(prior.alpha))
        infer_mixed_topics(documents[:], *model, usage, self._credit, steps, self._width)
        return usage

    def maximise(self, kept: float, gained: float, summing: bool) -> None:
        table = (self._smooth, self._sums, self._credit, self._exact[: None if summing else 0])
        update_topic_counts(table, self.totals, SMOOTHING, kept, gained, self._width)


def smooth(counts: Array) -> Array:
    """Topics as distributions in which no word is impossible."""
    return (counts + SMOOTHING) * (1 / (column_sums(counts) + SMOOTHING * counts.shape[0]))


def rescale_rows(counts: Array, totals: Array) -> Array:
    """Keep each word's split among the topics, and make its count `totals`."""
    xp = array_namespace(counts)
    return counts * (totals / (counts @ xp.ones_like(counts[0, :]) + 1e-20))[:, None]


def column_sums(matrix: Array) -> Array:
    """As a product, which for a tall matrix is several times as fast as `sum`."""
    xp = array_namespace(matrix)
    return xp.ones(matrix.shape[0], dtype=matrix.dtype, device=device(matrix)) @ matrix


def refit_prior(prior: Prior, usage: Array, weights: Array, step: float) -> Prior:
    """Move the prior by `step` towards what a batch shows.

    A topic's Dirichlet weight goes with the cube of how many documents use it. That exaggerates
    on purpose: a few broad topics then take the words that would blur all the others.
    """
    xp = array_namespace(usage)
    if prior.single:
        shares = weights @ (usage / (xp.sum(usage, axis=1, keepdims=True) + 1e-20))
    else:
        squares = usage * usage
        shares = (weights @ (squares / (squares + 1))) ** 3
    shares = shares + 1e-3 * xp.mean(shares) + 1e-20
    target = shares * (xp.sum(prior.alpha) / xp.sum(shares))
    return Prior(prior.alpha + step * (target - prior.alpha), prior.single)
