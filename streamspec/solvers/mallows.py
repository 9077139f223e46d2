"""Mallows orders: the best order for some votes, and how widely the votes scatter around it.

Under a dispersion φ, two items g places apart are put the wrong way round with chance
h(g) - h(g + 1), where h(g) = g φ^g / (1 - φ^g) (Mallows, "Non-Null Ranking Models"). φ = 0 is
perfect agreement and φ = 1 is none.
"""

from typing import NamedTuple

import numpy as np

from streamspec.kernels.votes import accumulate_mallows_stats, improve_order
from streamspec.solvers.memberships import Votes
from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers, float32

REACH = 48
"""How many places an item may move in one round."""
STRAY = 1e-3
"""The share of votes taken to be slips, so that a few cannot decide a small dispersion."""
MINOR = 0.01
"""A user's smaller shares are left out of a reordering, which makes it several times faster."""
SWEEPS = 4


def fit_dispersions(
    votes: Votes, mixes: Floats, scores: Floats, steps: int = 10
) -> Solution[Floats]:
    """Maximise the likelihood of the votes, given the orders (items, k) and the users' mixes.

    A user's mix sums to their influence. Fisher scoring works on log(-log φ), since with many
    items φ lies very near 1, and since EM crawls. The residual is the largest last step.
    """
    (size, k), places = scores.shape, places_of(scores)
    levels, limits = _broad(size, k), (-np.log(100 * size), 2.5)
    for _ in range(steps):
        found = _tally(votes, mixes, places, levels, 0)
        step = np.clip(found.gradient / (found.information + 1e-3), -1.5, 1.5)
        levels, before = np.clip(levels + step, *limits), levels
        if (moved := float(np.abs(levels - before).max())) < 0.02:
            break
    return Solution(np.exp(-np.exp(levels)), "solved" if moved < 0.02 else "inexact", moved)


def leads_of(votes: Votes, mixes: Floats, scores: Floats) -> Floats:
    """(k, items, REACH): the net wins of each place over the next, in each group's votes."""
    mixes = mixes * (mixes > MINOR * mixes.sum(axis=1, keepdims=True))
    return _tally(votes, mixes, places_of(scores), _broad(*scores.shape), REACH).leads


def disagreement(gaps: Floats, dispersions: Floats) -> Floats:
    rate = -np.log(np.clip(dispersions, 1e-6, 1 - 1e-7))
    near, far = (g / np.expm1(np.minimum(g * rate, 600)) for g in (gaps, gaps + 1))
    chances: Floats = (1 - STRAY) * (near - far) + STRAY / 2
    return chances


def places_of(scores: Floats) -> Integers:
    """Each item's place in each column, from 0 for the best."""
    return np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)


def reordered(scores: Floats, leads: Floats) -> Floats:
    """The same scores in each column, given out in an order that more of the votes agree with."""
    result = np.empty_like(scores)
    for group, column in enumerate(scores.T):
        items, order = np.argsort(-column, kind="stable"), np.arange(len(column))
        improve_order(order, leads[group], SWEEPS)
        result[items[order], group] = column[items]
    return result


def _broad(size: int, k: int) -> Floats:
    """Levels at which an item strays by a sixth of the order, which any fair order can meet."""
    return np.full(k, np.log(6 / size))


class _Tally(NamedTuple):
    gradient: Floats
    information: Floats
    leads: Floats


def _tally(votes: Votes, mixes: Floats, places: Integers, levels: Floats, reach: int) -> _Tally:
    (size, k), nudge = places.shape, 1e-3
    gaps = np.maximum(np.arange(size), 1)
    wrong, nudged = (disagreement(gaps, np.exp(-np.exp(levels + d))[:, None]) for d in (0, nudge))
    law = float32(wrong), float32((nudged - wrong) / nudge)
    found = _Tally(np.zeros(k), np.zeros(k), np.zeros((k, size, reach), np.float32))
    places = np.ascontiguousarray(places, np.int32)
    mixes = np.ascontiguousarray(mixes, np.float32)
    accumulate_mallows_stats(votes[:], mixes, places, law, found[:])
    return found
