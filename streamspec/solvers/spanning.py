"""Choose, among the answers of many starts, a set in which none repeats or mixes the others."""

from array_api_compat import array_namespace, device

from streamspec.types import Array

NOVELTY = 0.3


def unit_columns(matrix: Array) -> Array:
    xp = array_namespace(matrix)
    return matrix / (xp.sqrt(xp.sum(matrix**2, axis=0)) + 1e-30)


def independent_columns(candidates: Array, k: int) -> Array:
    """Indices of k unit columns: each time the first NOVELTY from their span, or the furthest."""
    xp, picks, unspanned = array_namespace(candidates), [], candidates
    n = candidates.shape[1]
    priority = 2 - xp.arange(n, dtype=candidates.dtype, device=device(candidates)) / n
    for _ in range(k):
        novelty = xp.sqrt(xp.sum(unspanned**2, axis=0))
        picks.append(xp.reshape(xp.argmax(xp.where(novelty > NOVELTY, priority, novelty)), (1,)))
        direction = unit_columns(xp.take(unspanned, picks[-1], axis=1))
        unspanned = unspanned - direction * (direction.T @ unspanned)
    return xp.concat(picks)
