"""Weighted k-means, which minimises Σ weight · ‖point - nearest centre‖².

Points are rows, (n_points, n_dimensions), and centres are columns, (n_dimensions, k).
"""

import numpy as np

from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers

MAX_ITERATIONS = 20


def assign_to_nearest(points: Floats, centres: Floats) -> Integers:
    """Return the number of each point's nearest centre."""
    labels: Integers = np.argmax(points @ centres - np.sum(centres**2, axis=0) / 2, axis=1)
    return labels


def run_lloyd(points: Floats, weights: Floats, labels: Integers) -> Solution[Floats]:
    """Find centres by Lloyd's algorithm, from a first label for each point.

    A cluster that loses all its weight is dropped. The residual is the variance of a coordinate
    within the clusters.
    """
    for _ in range(MAX_ITERATIONS):
        members = (labels[:, None] == np.unique(labels[weights > 0])) * weights[:, None]
        centres = points.T @ members / members.sum(axis=0)
        previous, labels = labels, assign_to_nearest(points, centres)
        has_converged = np.array_equal(labels, previous)
        if has_converged:
            break
    variance = weights @ np.mean((points - centres.T[labels]) ** 2, axis=1) / weights.sum()
    return Solution(centres, "solved" if has_converged else "inexact", float(variance))


def init_by_bisection(points: Floats, weights: Floats, k: int) -> Integers:
    """Label the points without randomness, by splitting a cluster in two until there are k.

    Each split is across the principal axis of the cluster that has the most scatter along it.
    """
    labels = np.zeros(len(points), np.intp)
    for new_label in range(1, k):
        axes = [_project_on_axis(points, weights * (labels == old)) for old in range(new_label)]
        scatters, projections = zip(*axes, strict=True)
        longest = scatters.index(max(scatters))
        labels[(labels == longest) & (projections[longest] > 0)] = new_label
    return labels


def _project_on_axis(points: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the scatter along the principal axis, and each point's coordinate on it."""
    centred = points - weights @ points / (weights.sum() + 1e-300)
    values, vectors = np.linalg.eigh((centred.T * weights) @ centred)
    return float(values[-1]), centred @ vectors[:, -1]
