"""Choose linearly independent vectors among the results of a solver's many starts."""

from array_api_compat import array_namespace, device

from streamspec.types import Array

MIN_NOVELTY = 0.3
"""A unit vector is independent of others if it is this far from their span."""


def unit_columns(matrix: Array) -> Array:
    """Scale each column to unit length."""
    xp = array_namespace(matrix)
    return matrix / (xp.sqrt(xp.sum(matrix**2, axis=0)) + 1e-30)


def independent_columns(candidates: Array, k: int) -> Array:
    """Pick the indices of k of the unit columns, which come best first.

    Each pick is the first that is independent of those before, or else the furthest from them.
    """
    xp, picks, unspanned = array_namespace(candidates), [], candidates
    n = candidates.shape[1]
    priority = 2 - xp.arange(n, dtype=candidates.dtype, device=device(candidates)) / n
    for _ in range(k):
        novelty = xp.sqrt(xp.sum(unspanned**2, axis=0))
        merit = xp.where(novelty > MIN_NOVELTY, priority, novelty)
        picks.append(xp.reshape(xp.argmax(merit), (1,)))
        direction = unit_columns(xp.take(unspanned, picks[-1], axis=1))
        unspanned = unspanned - direction * (direction.T @ unspanned)
    return xp.concat(picks)
