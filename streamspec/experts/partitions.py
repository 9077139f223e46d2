"""Find sets of rows that deserve a line of their own, as starts for EM.

EM moves a gate's boundary only a little, and never finds a small regime far from its start. These
searches try many hard partitions instead, each for the price of a Gram matrix. The splits are as in
Quinlan, "Learning with Continuous Classes".
"""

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


def find_split(em: SampleEM, is_member: Mask) -> Mask | None:
    """Cut these rows in two along an input, and return one side if the best cut gains."""
    data, members = em.data, np.flatnonzero(is_member)
    width = len(data.points)
    if len(members) < 2 * width or not em.line.rank:
        return None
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
    best = np.argmax(gains)
    is_taken: Mask = is_member & (directions[by[best]] @ data.inputs > cuts[best])
    return is_taken if gains[best] > 0 else None


def find_marked_groups(em: SampleEM) -> list[tuple[Integers, float]]:
    """List the small groups of rows that share a category or a target value.

    Each comes with its mean log density under a line of its own. A flat price is such a group.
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
    log_densities = -(np.log(2 * np.pi * _fit_noise(em, grams)[1]) + 1) / 2
    return list(zip(groups, log_densities.tolist(), strict=True))


def choose_group(em: SampleEM, fit: SampleFit, groups: list[tuple[Integers, float]]) -> Mask | None:
    """Return the group that gains most in the score by a line of its own, if any does."""
    log_densities, weights = fit.posterior.log_densities, em.score_weights
    gains = [(own - log_densities[rows]) @ weights[rows] for rows, own in groups]
    if max(gains, default=0) <= _penalty(em):
        return None
    is_taken = np.zeros(len(weights), bool)
    is_taken[groups[int(np.argmax(gains))][0]] = True
    return is_taken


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
