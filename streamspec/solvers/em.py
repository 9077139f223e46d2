"""The polish: stepwise EM on word-topic counts.

After Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".
"""

from collections.abc import Sequence
from typing import NamedTuple

from array_api_compat import array_namespace, device

from streamspec.solvers.inference import Documents, EStep, Prior, expect
from streamspec.solvers.solution import Solution
from streamspec.types import Array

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
    counts, prior = start
    totals = xp.sum(counts, axis=1)
    step = min(MAX_STEP, HASTE / len(batches))
    usages: list[Array | None] = [None] * len(batches)
    for sweep in range(passes):
        before, exact = counts, xp.zeros_like(counts)
        for i, batch in enumerate(batches):
            steps = WARM_STEPS if sweep else COLD_STEPS
            usages[i], fresh = e_step(batch, smooth(counts), prior, steps, usages[i])
            counts = rescale_rows(counts * (1 - step) + fresh * (step * len(batches)), totals)
            if refit:
                prior = refit_prior(prior, usages[i], batch.weights, step)
            if sweep == passes - 1:  # steps are noisy for rare words; the plain sum is not
                exact += fresh
    moved = float(xp.sum(xp.abs(counts - before)) / (2 * xp.sum(totals)))
    return Solution(Fit(exact, prior), "solved" if moved < 0.02 else "inexact", moved)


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
        shares = (weights @ (usage * usage / (usage * usage + 1))) ** 3
    shares = shares + 1e-3 * xp.mean(shares) + 1e-20
    target = shares * (xp.sum(prior.alpha) / xp.sum(shares))
    return Prior(prior.alpha + step * (target - prior.alpha), prior.single)
