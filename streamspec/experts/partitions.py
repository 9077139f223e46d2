"""Find sets of rows that deserve a line of their own, as starts for EM.

EM moves a gate's boundary only a little, and never finds a small regime far from its start. These
searches try many hard partitions instead, each for the price of a Gram matrix. The trees are as in
Quinlan, "Learning with Continuous Classes".
"""

from typing import NamedTuple

import numpy as np

from streamspec.experts.em import GATE_PENALTY, SQUARED_ERROR_WEIGHT, SampleEM, SampleFit
from streamspec.solvers.mixture_regression import NOISE_PRIOR, fit_lines, weighted_grams
from streamspec.types import Floats, Integers, Mask

QUANTILES = np.array([0.25, 0.5, 0.75])
"""Where an input may be cut. EM can move a cut outward, but one that starts there overfits."""
MAX_SPLIT_ENTRIES = 160
"""The number of inputs that are tried, times the number that there are, is at most this."""
MIN_SPLIT_ROWS, SPLIT_ROWS_PER_INPUT = 400, 24
MAX_CATEGORIES = 12
"""An input with no more values than this may be a code."""
MAX_GROUP_SHARE = 0.25
"""A category of more rows is for the splits to find."""


class Subset(NamedTuple):
    """Rows for a new expert."""

    gain: float  # in the score, roughly, and after the penalty for the expert
    is_taken: Mask  # (n,)


def find_splits(em: SampleEM, is_member: Mask) -> list[Subset]:
    """Cut these rows in two along each of the likeliest inputs, and list the cuts that gain.

    The best comes first.
    """
    data, members = em.data, np.flatnonzero(is_member)
    width = len(data.points)
    if len(members) < 2 * width or not em.line.rank:
        return []
    rows = members[:: max(len(members) // max(MIN_SPLIT_ROWS, SPLIT_ROWS_PER_INPUT * width), 1)]
    points, weights = data.points.take(rows, axis=1), data.weights[rows]
    whole = weighted_grams(points, weights[None])
    line, noise = _fit_noise(em, whole)

    directions = _choose_directions(points, weights, line[0])
    values = directions @ points[:-1]
    cuts = np.sort(values)[:, (QUANTILES * len(rows)).astype(int)]
    # A cut at the greatest value would take every row, so it takes those below that value.
    tops = values.max(axis=1, keepdims=True)
    cuts = np.where(cuts < tops, cuts, np.nextafter(tops, -np.inf))
    by, position = np.nonzero(np.diff(cuts, prepend=-np.inf))
    cuts = cuts[by, position]
    below = weighted_grams(points, (values[by] <= cuts[:, None]) * weights)
    sides = np.concatenate([below, whole - below])
    counts = sides[:, 0, 0].reshape(2, -1).clip(0)
    shares = counts / (whole[0, 0, 0] + 1e-300)
    ratios = _fit_noise(em, sides, noise[0])[1].reshape(2, -1) / noise

    n = data.weights[members].sum()
    of_error = SQUARED_ERROR_WEIGHT * np.log((shares * ratios).sum(axis=0) + 1e-300)
    gains = -n / 2 * ((shares * np.log(ratios)).sum(axis=0) + of_error) - _penalty(em)
    gains[counts.min(axis=0) < em.line.dof + 3] = 0
    order = np.argsort(-gains)[: np.count_nonzero(gains > 0)]
    best = order[np.sort(np.unique(by[order], return_index=True)[1])]
    return [Subset(gains[i], is_member & (directions[by[i]] @ data.inputs > cuts[i])) for i in best]


def grow_trees(em: SampleEM, k: int, n_trees: int) -> list[Floats]:
    """Grow trees of lines with up to k leaves, and return each one's (leaves, n) memberships.

    Each tree has its first cut along another input, and takes the best cut from then on.
    """
    trees = []
    everyone = np.ones(len(em.data.weights), bool)
    for root in find_splits(em, everyone)[:n_trees] if k > 1 else []:
        leaves = [root.is_taken, ~root.is_taken]
        splits: list[list[Subset]] = []
        while len(leaves) < k:
            splits += [find_splits(em, leaf)[:1] for leaf in leaves[len(splits) :]]
            if not any(splits):
                break
            best = int(np.argmax([each[0].gain if each else 0 for each in splits]))
            leaf, is_taken = leaves.pop(best), splits.pop(best)[0].is_taken
            leaves += [is_taken, leaf & ~is_taken]
        trees.append(np.array(leaves, float))
    return trees


def find_marked_groups(em: SampleEM) -> list[tuple[Integers, float]]:
    """List the small groups of rows that share a category or a target value.

    Each comes with its log-likelihood under a line of its own. A flat price is such a group.
    """
    data = em.data
    groups, min_rows = [], em.line.dof + 5
    ordered = np.sort(data.inputs)
    n_values = 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
    for column in np.flatnonzero((n_values > 1) & (n_values <= MAX_CATEGORIES)):
        values, counts = np.unique(ordered[column], return_counts=True)
        is_small = (counts >= min_rows) & (counts <= MAX_GROUP_SHARE * len(data.weights))
        groups += [np.flatnonzero(data.inputs[column] == value) for value in values[is_small]]
    spikes = [np.flatnonzero(data.targets == value) for value in em.spikes]
    groups += [rows for rows in spikes if len(rows)]
    if not groups:
        return []

    grams = np.concatenate(
        [
            weighted_grams(data.points.take(rows, axis=1), data.weights[None, rows])
            for rows in groups
        ]
    )
    noise, sizes = _fit_noise(em, grams)[1], grams[:, 0, 0]
    likelihoods = -sizes / 2 * (np.log(2 * np.pi * noise) + 1)
    return list(zip(groups, likelihoods.tolist(), strict=True))


def choose_groups(
    em: SampleEM, fit: SampleFit, groups: list[tuple[Integers, float]]
) -> list[Subset]:
    """List the groups that their own line fits better than the mixture does, the best first."""
    chosen, weights = [], em.data.weights
    for rows, likelihood in groups:
        gain = likelihood - fit.posterior.log_densities[rows] @ weights[rows] - _penalty(em)
        if gain > 0:
            is_taken = np.zeros(len(weights), bool)
            is_taken[rows] = True
            chosen.append(Subset(float(gain), is_taken))
    return sorted(chosen, key=lambda subset: -subset.gain)


def _choose_directions(points: Floats, weights: Floats, line: Floats) -> Floats:
    """Return the line, and the unit vectors of the inputs that best explain its errors' size."""
    inputs, total = points[:-1], weights.sum() + 1e-300
    centred = inputs - (inputs @ weights / total)[:, None]
    spreads = centred**2 @ weights
    explained = (centred @ (weights * np.abs(points[-1] - line @ inputs))) ** 2 / (spreads + 1e-9)
    order = np.argsort(-explained)
    chosen = order[spreads[order] > 1e-9][: max(MAX_SPLIT_ENTRIES // len(inputs), 1)]
    return np.vstack([line, np.eye(len(inputs))[chosen]])


def _fit_noise(em: SampleEM, grams: Floats, guess: float | None = None) -> tuple[Floats, Floats]:
    """Return each Gram matrix's line, and the variance of its errors on new rows."""
    guess = em.prior.variance if guess is None else guess
    lines, dof, squares = fit_lines(grams, np.full(len(grams), guess / 4), em.prior)
    residual_dof = np.maximum(grams[:, 0, 0] - 2 * dof, 0)
    return lines, (squares + NOISE_PRIOR * guess) / (
        residual_dof + NOISE_PRIOR
    ) + em.prior.min_noise


def _penalty(em: SampleEM) -> float:
    """Return what one more gated expert costs in the score."""
    return float((em.line.dof + 2) * np.log(em.n + 1) / 2 + GATE_PENALTY * em.line.rank)
