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
    """Select up to k rows, the widest corner first, and no two from the same corner.

    `rows` is (n, r), `centre` is their weighted mean, and the value holds row numbers.
    The residual is the largest share of any row's length that the anchors do not span.
    """
    xp = array_namespace(rows, centre, solid_angles)

    def lengths(vectors: Array) -> Array:
        return xp.sqrt(xp.vecdot(vectors, vectors))

    def unit(vectors: Array) -> Array:
        return vectors / (lengths(vectors)[:, None] + 1e-30)

    offsets, units = unit(rows - centre), unit(rows)
    max_cosine, unspanned = xp.zeros_like(solid_angles), xp.vecdot(units, units)
    complement = eye(rows.shape[1], rows)  # the projection off the anchors' span
    picks, novelties = [], []
    for _ in range(k):
        novelty = xp.sqrt(xp.maximum(unspanned, 0.0))
        delay = sum(xp.astype(max_cosine > limit, rows.dtype) for limit in COSINE_LIMITS)
        score = xp.where(novelty > MIN_NOVELTY, solid_angles + 1e-6 * novelty - 2 * delay, -10.0)
        pick = xp.reshape(xp.argmax(score), (1,))
        picks.append(pick)
        novelties.append(xp.take(novelty, pick))
        max_cosine = xp.maximum(max_cosine, (offsets @ xp.take(offsets, pick, axis=0).T)[:, 0])
        direction = unit(xp.take(units, pick, axis=0) @ complement)
        complement = complement - direction.T @ direction
        unspanned = unspanned - (units @ direction.T)[:, 0] ** 2
    anchors = xp.concat(picks)[xp.concat(novelties) > MIN_NOVELTY]
    residual = max(float(xp.max(unspanned)), 0.0) ** 0.5
    return Solution(anchors, "solved" if anchors.shape[0] == k else "deficient", residual)
