"""Weighted k-means: minimise Σ weight · ‖point - nearest centre‖²."""

import numpy as np

from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Integers

ROUNDS = 20


def nearest(points: Floats, centres: Floats) -> Integers:
    """For points as rows and centres as columns."""
    found: Integers = np.argmax(points @ centres - np.sum(centres**2, axis=0) / 2, axis=1)
    return found


def settle(points: Floats, weights: Floats, labels: Integers) -> Solution[Floats]:
    """Lloyd's rounds from these clusters. The residual is the variance left in a coordinate."""
    for _ in range(ROUNDS):
        members = (labels[:, None] == np.unique(labels[weights > 0])) * weights[:, None]
        centres = points.T @ members / members.sum(axis=0)
        labels, before = nearest(points, centres), labels
        if is_still := np.array_equal(labels, before):
            break
    left = weights @ np.mean((points - centres.T[labels]) ** 2, axis=1) / weights.sum()
    return Solution(centres, "solved" if is_still else "inexact", float(left))


def bisected(points: Floats, weights: Floats, k: int) -> Integers:
    """A start that needs no luck: cut the longest cluster across, until there are k."""
    labels = np.zeros(len(points), np.intp)
    for new in range(1, k):
        cuts = [_cut(points, weights * (labels == label)) for label in range(new)]
        longest = max(range(new), key=lambda label: cuts[label][0])
        labels[(labels == longest) & (cuts[longest][1] > 0)] = new
    return labels


def _cut(points: Floats, weights: Floats) -> tuple[float, Floats]:
    """The scatter along the principal axis, and each point's place on it."""
    centred = points - weights @ points / (weights.sum() + 1e-300)
    values, vectors = np.linalg.eigh((centred.T * weights) @ centred)
    return float(values[-1]), centred @ vectors[:, -1]
