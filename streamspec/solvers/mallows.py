"""Fit the dispersions of a mixture of Mallows models, and improve its orders.

Under a dispersion φ, a vote contradicts the order of two items that are g ranks apart with
probability h(g) - h(g + 1), where h(g) = g φ^g / (1 - φ^g) (Mallows, "Non-Null Ranking Models").
φ = 0 is perfect agreement, and φ = 1 is none.

The orders are given as `scores`, (n_items, k). A row of `mixes`, (n_users, k), has a user's shares
of the groups, times the user's weight.
"""

from typing import NamedTuple

import numpy as np

from streamspec.kernels.votes import accumulate_mallows_stats, improve_order
from streamspec.solvers.solution import Solution
from streamspec.solvers.vote_mixture import Votes
from streamspec.types import Floats, Integers, float32

LAPSE_RATE = 1e-3
"""The share of votes that are taken to be random, so that a few cannot decide a small φ."""
MAX_RANK_GAP = 48
"""A reordering uses the votes between items that are up to this many ranks apart."""
MIN_SHARE = 0.01
"""A user's smaller shares are left out of a reordering, which makes it several times faster."""
REORDERING_SWEEPS = 4


class _MallowsStats(NamedTuple):
    gradient: Floats  # (k,): of the log-likelihood, in θ = log(-log φ)
    information: Floats  # (k,): Fisher's, for θ
    net_wins: Floats  # (k, n_items, max_gap)


def error_probability(gaps: Floats, dispersions: Floats) -> Floats:
    """Return the probability that a vote contradicts the order, given the gap between the ranks."""
    rate = -np.log(np.clip(dispersions, 1e-6, 1 - 1e-7))

    def h(gap: Floats) -> Floats:
        return gap / np.expm1(np.minimum(gap * rate, 600))

    return (1 - LAPSE_RATE) * (h(gaps) - h(gaps + 1)) + LAPSE_RATE / 2


def rank_by_score(scores: Floats) -> Integers:
    """Return each item's rank in each column, from 0 for the best."""
    return np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)


def fit_dispersions(
    votes: Votes, mixes: Floats, scores: Floats, steps: int = 10
) -> Solution[Floats]:
    """Maximise the likelihood of the votes over each group's φ, by Fisher scoring.

    The steps are in θ = log(-log φ), since with many items φ lies very near 1. EM would converge
    slowly. The residual is the largest change of a θ in the last step.
    """
    ranks, theta = rank_by_score(scores), _init_theta(scores)
    for _ in range(steps):
        stats = _accumulate(votes, mixes, ranks, theta, max_gap=0)
        step = np.clip(stats.gradient / (stats.information + 1e-3), -1.5, 1.5)
        previous, theta = theta, np.clip(theta + step, -np.log(100 * len(scores)), 2.5)
        change = float(np.abs(theta - previous).max())
        if change < 0.02:
            break
    return Solution(np.exp(-np.exp(theta)), "solved" if change < 0.02 else "inexact", change)


def count_net_wins(votes: Votes, mixes: Floats, scores: Floats) -> Floats:
    """Count, in each group's votes, the wins less the losses of each rank against those below it.

    In the result, (k, n_items, MAX_RANK_GAP), entry [g, r, j] is for rank r against r + j + 1.
    """
    mixes = mixes * (mixes > MIN_SHARE * mixes.sum(axis=1, keepdims=True))
    stats = _accumulate(votes, mixes, rank_by_score(scores), _init_theta(scores), MAX_RANK_GAP)
    return stats.net_wins


def reorder(scores: Floats, net_wins: Floats) -> Floats:
    """Permute each column of scores into an order that more of the votes agree with.

    This is a local search for Kemeny's order, which moves one item at a time.
    """
    result = np.empty_like(scores)
    for group, column in enumerate(scores.T):
        best_first, order = np.argsort(-column, kind="stable"), np.arange(len(column))
        improve_order(order, net_wins[group], REORDERING_SWEEPS)
        result[best_first[order], group] = column[best_first]
    return result


def _init_theta(scores: Floats) -> Floats:
    """Return a θ so diffuse that a rough order fits: an item strays by a sixth of the ranks."""
    n_items, k = scores.shape
    return np.full(k, np.log(6 / n_items))


def _accumulate(
    votes: Votes, mixes: Floats, ranks: Integers, theta: Floats, max_gap: int
) -> _MallowsStats:
    """Take the E-step. The derivative of the error probability is a finite difference."""
    n_items, k = ranks.shape
    gaps, delta = np.maximum(np.arange(n_items), 1), 1e-3
    p_error = error_probability(gaps, np.exp(-np.exp(theta))[:, None])
    p_shifted = error_probability(gaps, np.exp(-np.exp(theta + delta))[:, None])
    error_law = float32(p_error), float32((p_shifted - p_error) / delta)
    stats = _MallowsStats(np.zeros(k), np.zeros(k), np.zeros((k, n_items, max_gap), np.float32))
    ranks = np.ascontiguousarray(ranks, np.int32)
    mixes = np.ascontiguousarray(mixes, np.float32)
    accumulate_mallows_stats(votes[:], mixes, ranks, error_law, stats[:])
    return stats
