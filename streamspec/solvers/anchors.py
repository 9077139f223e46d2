"""Anchors: the rows at the corners of the simplex that holds all the others.

After Ding, Ishwar and Saligrama, "A Topic Modeling Approach to Ranking", who rank corners by
their solid angle.
"""

from array_api_compat import array_namespace

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.types import Array

COSINE_LIMITS = (0.5, 0.7, 0.9)
"""A row this close in direction to an anchor waits until every row below the limit is taken."""
MIN_NOVELTY = 0.15
"""A row with less than this share of its length outside the anchors' span is a mix of them."""


def select_anchors(rows: Array, centre: Array, solid_angles: Array, k: int) -> Solution[Array]:
    """The indices of up to k rows, widest corner first, no two of them the same corner.

    The residual is the largest share of any row's length that the anchors do not span.
    """
    xp = array_namespace(rows, centre, solid_angles)

    def lengths(vectors: Array) -> Array:
        return xp.sqrt(xp.vecdot(vectors, vectors))

    def unit(vectors: Array) -> Array:
        return vectors / (lengths(vectors)[:, None] + 1e-30)

    bearings, units = unit(rows - centre), unit(rows)
    closeness, unspanned = xp.zeros_like(solid_angles), xp.vecdot(units, units)
    outside = eye(rows.shape[1], rows)  # projects away from the anchors so far
    picks, novelties = [], []
    for _ in range(k):
        novelty = xp.sqrt(xp.maximum(unspanned, 0.0))
        wait = sum(xp.astype(closeness > limit, rows.dtype) for limit in COSINE_LIMITS)
        merit = xp.where(novelty > MIN_NOVELTY, solid_angles + 1e-6 * novelty - 2 * wait, -10.0)
        pick = xp.reshape(xp.argmax(merit), (1,))
        picks.append(pick)
        novelties.append(xp.take(novelty, pick))
        closeness = xp.maximum(closeness, (bearings @ xp.take(bearings, pick, axis=0).T)[:, 0])
        direction = unit(xp.take(units, pick, axis=0) @ outside)
        outside = outside - direction.T @ direction
        unspanned = unspanned - (units @ direction.T)[:, 0] ** 2
    anchors = xp.concat(picks)[xp.concat(novelties) > MIN_NOVELTY]
    residual = max(float(xp.max(unspanned)), 0.0) ** 0.5
    return Solution(anchors, "solved" if anchors.shape[0] == k else "deficient", residual)
