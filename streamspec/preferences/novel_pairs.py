"""Taste groups from novel pairs: those that one group alone puts a certain way round.

After Ding, Ishwar and Saligrama, "A Topic Modeling Approach to Ranking" and "Learning Mixed
Membership Mallows Models from Pairwise Comparisons".
"""

import numpy as np
from scipy.sparse import coo_array

from streamspec.preferences.moments import BallotMoments
from streamspec.preferences.spectral import Estimate
from streamspec.sketches.extreme_points import DIRECTIONS_PER_TOPIC, count_wins
from streamspec.sketches.pair_rows import PairRows
from streamspec.solvers import mallows
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.types import Floats, Sparse, float32

DOUBT = 2.0
"""A row is shrunk to the centre by this many votes, or a rare pair would be extreme by noise."""
NOVEL_SHARE = 0.002
"""This share of the pairs, the furthest towards a corner, is averaged to place it."""


def by_novel_pairs(
    moments: BallotMoments, k: int, device: Device, rng: np.random.Generator
) -> Estimate:
    pairs = moments.detail
    assert isinstance(pairs, PairRows)
    rows = _rows(moments, pairs, k)
    wins = count_wins(
        rows[:, 1:], rng.standard_normal((DIRECTIONS_PER_TOPIC * k, k - 1), np.float32)
    )
    extreme = np.flatnonzero(wins)
    selection = (rows[extreme], np.eye(k)[0], wins[extreme] / wins.sum())
    candidates, centre, solid_angles = (device.put(float32(part)) for part in selection)
    anchors = select_anchors(candidates, centre, solid_angles, k)
    corners, n_novel = rows[extreme[to_host(anchors.value)]], int(NOVEL_SHARE * len(rows)) + 1
    for _ in range(2):
        towards = rows @ np.linalg.pinv(corners)
        corners = rows[np.argpartition(-towards, n_novel - 1, axis=0)[:n_novel]].mean(axis=0)
    corners = device.put(corners)
    splits = simplex_least_squares(corners @ corners.T, device.put(rows) @ corners.T, 60)
    votes = to_host(splits.value) * pairs.counts[:, None]
    rates = np.column_stack([_rates(_preferences(pairs, column)) for column in votes.T])
    residuals = {"anchors": anchors.residual, "simplex": splits.residual}
    return Estimate(rates, votes.sum(axis=0) / votes.sum(), 1.0, residuals)


def _rows(moments: BallotMoments, pairs: PairRows, k: int) -> Floats:
    """A 1, and then the pair's row in whitened coordinates."""
    values, vectors = moments.second.centred(pairs.sums.shape[1])
    centred = pairs.sums - np.outer(pairs.counts, pairs.sums.sum(axis=0) / pairs.counts.sum())
    rows = centred @ (vectors[:, : k - 1] / np.sqrt(np.maximum(values[: k - 1], 1e-9)))
    rows /= pairs.counts[:, None] + DOUBT
    size = np.sqrt(np.sum(pairs.counts @ rows**2) / pairs.counts.sum()) + 1e-30
    return float32(np.column_stack([np.ones(len(rows)), rows / size]))


def _preferences(pairs: PairRows, votes: Floats) -> Sparse:
    """P(a beats b) - P(b beats a) in one group, for the pairs that it has compared."""
    wins = coo_array((votes, tuple(pairs.pairs.T)), (len(pairs.basis),) * 2).tocsr()
    games = wins + wins.T
    games.data = 1 / (games.data + 0.5)
    return ((wins - wins.T) * games).tocoo()


def _rates(preferences: Sparse) -> Floats:
    """Each item's mean preference, given out again in the order that most pairs agree with."""
    size, (winners, losers) = preferences.shape[0], preferences.coords
    rates = (preferences.sum(axis=1) / (np.bincount(winners, minlength=size) + 1))[:, None]
    places = mallows.places_of(rates)[:, 0]
    gaps, leads = places[losers] - places[winners], np.zeros((1, size, mallows.REACH), np.float32)
    near = (gaps > 0) & (gaps <= mallows.REACH)
    leads[0, places[winners[near]], gaps[near] - 1] = preferences.data[near]
    return mallows.reordered(rates, leads)[:, 0]
