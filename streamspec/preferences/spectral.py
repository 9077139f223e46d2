"""Estimate taste groups from the moments alone, by the tensor method or by novel pairs.

Each user mixes the groups by a Dirichlet law, and each entry follows one group. So a user is a
document, an entry is a word, and the solvers of topic models apply.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from streamspec.preferences.sketch import PreferenceMoments
from streamspec.sketches.contrast_moments import ContrastMoment, PairCooccurrence
from streamspec.sketches.extreme_points import DIRECTIONS_PER_TOPIC, count_wins
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers import mallows
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import Device, choose_device, to_host
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.solvers.unmixing import Moments, unmix
from streamspec.types import Floats, Sparse, float32

MIN_GROUP_USERS = 2
"""One eccentric user can dominate a third moment, and is not a group."""
MAX_CONCENTRATION = 3.0
"""Real tastes are nearly Gaussian, which a huge α0 would fit with groups that nobody is near."""
PAIR_PRIOR_COUNT = 2.0
"""A pair's row is shrunk to the centre by this many votes, or noise would make rare ones novel."""
NOVEL_SHARE = 0.002
"""A corner of the simplex is the mean of this share of the pairs, those furthest towards it."""


class GroupEstimate(NamedTuple):
    """The groups as the moments give them."""

    rates: Floats
    """A group's mean contrast for an item, (n_items, k). For votes it is 2 P(win) - 1."""
    weights: Floats  # (k,)
    residuals: dict[str, float]  # by solver


class MomentAnalysis(NamedTuple):
    """The result of the spectral step."""

    moments: PreferenceMoments
    k: int  # the number of groups that the second moment shows
    estimate: GroupEstimate | None  # None for one group, or if the method's own sketch is empty


def solve_moments(
    moments: PreferenceMoments, max_groups: int, device_name: str, rng: np.random.Generator
) -> MomentAnalysis:
    """Count the groups, and estimate them by the method that the moments were sketched for."""
    second, projected = moments.second, moments.projected
    k = min(max_groups, second.estimate_rank() + 1)
    if k == 1 or not moments.is_solvable:
        return MomentAnalysis(moments, k, None)
    device = choose_device(device_name, len(second.first) * k)
    if isinstance(projected, PairCooccurrence):
        return MomentAnalysis(moments, k, _solve_by_novel_pairs(second, projected, k, device, rng))
    return MomentAnalysis(moments, k, _solve_by_tensor(second, projected, k, device, rng))


def _solve_by_tensor(
    second: ContrastMoment, third: ThirdMoment, k: int, device: Device, rng: np.random.Generator
) -> GroupEstimate:
    """Whiten and decompose the third moment, with fewer groups until each has enough users."""
    on_device = Moments(*map(device.put, third.moments()))
    # The mean is kept exactly, so only the groups' offsets from it come through the basis.
    mean_rates = second.to_rates((second.first / second.weight)[:, None])
    for n_groups in range(k, 1, -1):
        start = device.put(rng.standard_normal((1, n_groups)))
        solution = unmix(on_device, start, None)
        if solution.value.parameter > MAX_CONCENTRATION:
            solution = unmix(on_device, start, MAX_CONCENTRATION)
        coordinates, weights = map(to_host, solution.value[:2])
        if weights.min() * second.n_effective_users >= MIN_GROUP_USERS:
            offsets = third.basis @ (coordinates - (coordinates @ weights)[:, None])
            rates = mean_rates + second.to_rates(offsets)
            return GroupEstimate(rates, weights, {"power": solution.residual})
    # The third moment is all noise, so the users are taken to lie evenly along the main axis.
    rates = mean_rates + second.compute_loadings(1) * [-1.4, 1.4]
    return GroupEstimate(rates, np.full(2, 0.5), {})


def _solve_by_novel_pairs(
    second: ContrastMoment,
    cooccurrence: PairCooccurrence,
    k: int,
    device: Device,
    rng: np.random.Generator,
) -> GroupEstimate:
    """Find the groups from novel pairs, which only one group puts a certain way round.

    The rows of such pairs are the corners of a simplex that holds all the rows. After Ding, Ishwar
    and Saligrama, "A Topic Modeling Approach to Ranking" and "Learning Mixed Membership Mallows
    Models from Pairwise Comparisons".
    """
    rows = _whiten_rows(second, cooccurrence, k)

    # A row's solid angle is the share of random directions in which it is the furthest.
    directions = rng.standard_normal((DIRECTIONS_PER_TOPIC * k, k - 1), np.float32)
    n_furthest = count_wins(rows[:, 1:], directions)
    extreme = np.flatnonzero(n_furthest)
    anchors = select_anchors(
        device.put(rows[extreme]),
        device.put(float32(np.eye(k)[0])),  # the centre of the rows
        device.put(float32(n_furthest[extreme] / n_furthest.sum())),
        k,
    )

    # One row is noisy, so each corner moves to the mean of the rows that lie furthest its way.
    corners, n_novel = rows[extreme[to_host(anchors.value)]], int(NOVEL_SHARE * len(rows)) + 1
    for _ in range(2):
        barycentric = rows @ np.linalg.pinv(corners)
        corners = rows[np.argpartition(-barycentric, n_novel - 1, axis=0)[:n_novel]].mean(axis=0)

    # Writing each row as a convex combination of the corners shares its votes among the groups.
    corners = device.put(corners)
    shares = simplex_least_squares(corners @ corners.T, device.put(rows) @ corners.T, 60)
    votes = to_host(shares.value) * cooccurrence.counts[:, None]
    rates = [_compute_rates(_compute_margins(cooccurrence, column)) for column in votes.T]
    residuals = {"anchors": anchors.residual, "simplex": shares.residual}
    return GroupEstimate(np.column_stack(rates), votes.sum(axis=0) / votes.sum(), residuals)


def _whiten_rows(second: ContrastMoment, cooccurrence: PairCooccurrence, k: int) -> Floats:
    """Return a 1 and then k - 1 centred, whitened coordinates for each pair, (n_pairs, k)."""
    sums, counts = cooccurrence.sums, cooccurrence.counts
    values, vectors = second.decompose_covariance(sums.shape[1])
    centred = sums - np.outer(counts, sums.sum(axis=0) / counts.sum())
    rows = centred @ (vectors[:, : k - 1] / np.sqrt(np.maximum(values[: k - 1], 1e-9)))
    rows /= counts[:, None] + PAIR_PRIOR_COUNT
    typical_norm = np.sqrt(np.sum(counts @ rows**2) / counts.sum()) + 1e-30
    return float32(np.column_stack([np.ones(len(rows)), rows / typical_norm]))


def _compute_margins(cooccurrence: PairCooccurrence, votes: Floats) -> Sparse:
    """Return P(a beats b) - P(b beats a) in COO form, from one group's votes for each pair."""
    n_items = len(cooccurrence.basis)
    wins = coo_array((votes, tuple(cooccurrence.pairs.T)), (n_items, n_items)).tocsr()
    inverse_totals = wins + wins.T
    inverse_totals.data = 1 / (inverse_totals.data + 0.5)
    return ((wins - wins.T) * inverse_totals).tocoo()


def _compute_rates(margins: Sparse) -> Floats:
    """Return the items' mean margins, permuted into an order that more of the pairs agree with."""
    n_items, (firsts, seconds) = margins.shape[0], margins.coords
    rates = (margins.sum(axis=1) / (np.bincount(firsts, minlength=n_items) + 1))[:, None]
    ranks = mallows.rank_by_score(rates)[:, 0]
    gaps = ranks[seconds] - ranks[firsts]
    is_near = (gaps > 0) & (gaps <= mallows.MAX_RANK_GAP)
    net_wins = np.zeros((1, n_items, mallows.MAX_RANK_GAP), np.float32)
    net_wins[0, ranks[firsts[is_near]], gaps[is_near] - 1] = margins.data[is_near]
    return mallows.reorder(rates, net_wins)[:, 0]
