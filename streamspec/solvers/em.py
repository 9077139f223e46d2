"""Stepwise EM on word-topic counts, which raises the likelihood of a sample of documents.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.kernels.topics import infer_mixed_topics, update_topic_counts
from streamspec.solvers.device import to_host
from streamspec.solvers.inference import (
    DeviceDocuments,
    Documents,
    EStep,
    TopicExpectation,
    TopicPrior,
    expect,
)
from streamspec.solvers.solution import Solution
from streamspec.types import Array, Floats

SMOOTHING = 0.05
"""The pseudo-count of each word in each topic."""
STEP_GAIN = 2.5
"""A batch's step size is this many times its share of the data, since older counts are staler."""
MAX_STEP = 0.7
COLD_STEPS, WARM_STEPS = 6, 4
"""The fixed-point steps of an E-step: from an even mix, and from the last pass's usage."""


class TopicFit(NamedTuple):
    """The parameters that EM improves."""

    counts: Array  # (V, k) float32: each word's tokens in each topic
    prior: TopicPrior


def polish(
    start: TopicFit,
    batches: Sequence[Documents],
    passes: int,
    refit: bool,
    e_step: EStep = expect,
) -> Solution[TopicFit]:
    """Raise the likelihood of `batches`, which are random parts of one sample.

    The rows of the starting counts must sum to the sample's word counts. With `refit` the prior's
    weights are fitted too. The residual is the share of tokens that changed topic in the last pass.
    """
    xp = array_namespace(start.counts)
    prior, step = start.prior, min(MAX_STEP, STEP_GAIN / len(batches))
    table = _start_table(start, batches, e_step)
    usages: list[Array | None] = [None] * len(batches)
    for n_passes in range(passes):
        is_last, steps = n_passes == passes - 1, WARM_STEPS if n_passes else COLD_STEPS
        before = table.counts() if is_last and n_passes else start.counts
        for i, batch in enumerate(batches):
            usages[i] = usage = table.expect(i, prior, steps, usages[i])
            table.maximise(1 - step, step * len(batches), is_last)
            if refit:
                prior = _refit_prior(prior, usage[:, : before.shape[1]], batch.weights, step)
    moved = float(xp.sum(xp.abs(table.counts() - before)) / (2 * xp.sum(table.totals)))
    fit = TopicFit(table.last_pass, prior)
    return Solution(fit, "solved" if moved < 0.02 else "inexact", moved)


def smooth(counts: Array) -> Array:
    """Turn (V, k) counts into distributions in which no word is impossible."""
    return (counts + SMOOTHING) * (1 / (column_sums(counts) + SMOOTHING * counts.shape[0]))


def count_by_topic(counts: Array) -> Floats:
    """Sum the columns of (V, k) counts, and bring the sums to the host in float64."""
    sums: Floats = to_host(column_sums(counts)).astype(np.float64)
    return sums


def rescale_rows(counts: Array, totals: Array) -> Array:
    """Keep each word's split among the topics, and make its count `totals`."""
    xp = array_namespace(counts)
    return counts * (totals / (counts @ xp.ones_like(counts[0, :]) + 1e-20))[:, None]


def column_sums(matrix: Array) -> Array:
    """Sum the columns by a product, which for a tall matrix is several times as fast as `sum`."""
    xp = array_namespace(matrix)
    return xp.ones(matrix.shape[0], dtype=matrix.dtype, device=device(matrix)) @ matrix


class _CountTable:
    """The running counts of stepwise EM, in any array library.

    They are noisy for rare words. So the result is `last_pass`, the plain sum of a pass's E-steps.
    """

    def __init__(self, counts: Array, e_steps: Sequence[Callable[..., TopicExpectation]]) -> None:
        xp = array_namespace(counts)
        self.totals, self.last_pass = xp.sum(counts, axis=1), xp.zeros_like(counts)
        self._counts, self._e_steps = counts, e_steps

    def counts(self) -> Array:
        return self._counts

    def expect(self, batch: int, prior: TopicPrior, steps: int, usage: Array | None) -> Array:
        usage, self._batch_counts = self._e_steps[batch](smooth(self._counts), prior, steps, usage)
        return usage

    def maximise(self, old_weight: float, new_weight: float, is_last_pass: bool) -> None:
        blend = self._counts * old_weight + self._batch_counts * new_weight
        self._counts = rescale_rows(blend, self.totals)
        if is_last_pass:
            self.last_pass += self._batch_counts


class _CompiledCountTable:
    """A `_CountTable` that works in place, on widened rows, and only on the words of each batch."""

    def __init__(self, counts: Floats, batches: Sequence[Documents]) -> None:
        self._batches = batches
        self._k, self._smoothed = counts.shape[1], widen(counts)
        self._smoothed += SMOOTHING
        self._credit = aligned_zeros(self._smoothed.shape)
        self._last_pass = aligned_zeros(self._smoothed.shape)
        self._sums, self._width = column_sums(self._smoothed), width_of(self._smoothed)
        self.totals = counts @ np.ones_like(counts[0])
        self.last_pass = self._last_pass[:, : self._k]

    def counts(self) -> Floats:
        return self._smoothed[:, : self._k] - np.float32(SMOOTHING)

    def expect(self, batch: int, prior: TopicPrior, steps: int, usage: Floats | None) -> Floats:
        documents = self._batches[batch]
        if usage is None:
            usage = widen(np.ones((len(documents.weights), self._k), np.float32))
        model = (self._smoothed, 1 / self._sums, widen(prior.alpha))
        infer_mixed_topics(documents[:], *model, usage, self._credit, steps, self._width)
        return usage

    def maximise(self, old_weight: float, new_weight: float, is_last_pass: bool) -> None:
        summed = self._last_pass if is_last_pass else self._last_pass[:0]
        table = (self._smoothed, self._sums, self._credit, summed)
        update_topic_counts(table, self.totals, SMOOTHING, old_weight, new_weight, self._width)


def _start_table(
    start: TopicFit, batches: Sequence[Documents], e_step: EStep
) -> _CountTable | _CompiledCountTable:
    counts = start.counts
    if not is_numpy_array(counts):
        return _CountTable(counts, [DeviceDocuments(each, counts.shape).expect for each in batches])
    if e_step is expect and not start.prior.is_single:
        return _CompiledCountTable(counts, batches)
    return _CountTable(counts, [partial(e_step, batch) for batch in batches])


def _refit_prior(prior: TopicPrior, usage: Array, weights: Array, step: float) -> TopicPrior:
    """Move the prior's weights by `step` towards those that a batch shows. Their sum stays.

    A topic's Dirichlet weight goes with the cube of how many documents use it. That exaggerates
    on purpose: a few broad topics then take the words that would blur all the others.
    """
    xp = array_namespace(usage)
    if prior.is_single:
        shares = weights @ (usage / (xp.sum(usage, axis=1, keepdims=True) + 1e-20))
    else:
        squares = usage * usage
        shares = (weights @ (squares / (squares + 1))) ** 3
    shares = shares + 1e-3 * xp.mean(shares) + 1e-20
    target = shares * (xp.sum(prior.alpha) / xp.sum(shares))
    return TopicPrior(prior.alpha + step * (target - prior.alpha), prior.is_single)
