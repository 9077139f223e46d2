"""Spherical k-means: maximise Σ over clusters of ‖Σ over its members of weight · row‖.

After Dhillon and Modha, "Concept Decompositions for Large Sparse Text Data Using Clustering".
"""

import numpy as np

from streamspec.solvers.solution import Solution
from streamspec.types import Floats, Sparse, float32

STEPS = 15
TEMPERATURE = 0.1
"""Memberships are a softmax of the gains, in units of this share of their mean spread."""


def cluster(
    rows: Sparse, start: Floats, n_restarts: int, rng: np.random.Generator
) -> Solution[Floats]:
    """Improve the (n, k) memberships `start` of weighted unit rows.

    Each restart gives up a small cluster, splits a large one, and is kept if the objective rises.
    The residual is one less the mean cosine of a row with its cluster.
    """
    best = _ascend(rows, float32(start))
    for _ in range(n_restarts if start.shape[1] > 1 else 0):
        members = best.value.copy()
        sizes = members.sum(axis=0, dtype=np.float64)
        small = np.argsort(sizes)[rng.integers(2)]
        sizes[small] = 0
        large = rng.choice(len(sizes), p=(sizes + 1e-9) / (sizes + 1e-9).sum())
        members[:, small] = members[:, large] * (rng.random(len(members)) < 0.5)
        members[:, large] -= members[:, small]
        best = min(best, _ascend(rows, members), key=lambda found: found.residual)
    return best


def _ascend(rows: Sparse, members: Floats) -> Solution[Floats]:
    """Move every row halfway towards the clusters that gain most by it.

    As in Hartigan's method, a row is first taken out of its own cluster. A short document would
    otherwise stay wherever it is, held by its own rare words.
    """
    squares, columns = float32(rows.multiply(rows).sum(axis=1))[:, None], rows.T
    for _ in range(STEPS):
        sums = columns @ members
        overlap = rows @ sums
        # Each row's product with the rest of each cluster, and the squared length of that rest.
        with_others = overlap - members * squares
        others = np.einsum("wk,wk->k", sums, sums) - members * (overlap + with_others)
        others = np.maximum(others, 0)
        gains = np.sqrt(np.maximum(others + 2 * with_others + squares, 0)) - np.sqrt(others)
        gains /= np.sqrt(squares) + np.float32(1e-20)  # a light row is as decided as a heavy one
        gains -= gains.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(gains / (np.float32(1e-12) - TEMPERATURE * gains.mean()), -30))
        members = (members + odds / odds.sum(axis=1, keepdims=True)) / 2
    hard = np.eye(members.shape[1], dtype=np.float32)[members.argmax(axis=1)]
    objective = np.linalg.norm(columns @ hard, axis=0).sum() / (np.sqrt(squares).sum() + 1e-20)
    return Solution(members, "inexact", 1 - float(objective))
