"""The rank-one matrices in a span of symmetric ones, which may outnumber their rows.

The model is that of Anandkumar, Hsu, Janzamin and Kakade, "When are Overcomplete Topic Models
Identifiable?"; the search is after Kileel and Pereira, "Subspace Power Method for Symmetric Tensor
Decomposition".
"""

from array_api_compat import array_namespace, device

from streamspec.solvers.solution import Solution
from streamspec.solvers.spanning import independent_columns, unit_columns
from streamspec.types import Array

CLIMBS, SWEEPS = 30, 100
SHIFT = 0.3
"""Part of the old vector is kept in each climbing step, so that none can overshoot."""
NUDGE = 0.05
"""Two starts that reached one summit could otherwise never part."""
RIDGE = 1e-4


def rank_one_vectors(matrices: Array, trust: Array, starts: Array) -> Solution[Array]:
    """k unit columns x whose x xᵀ span the k orthonormal symmetric `matrices` (k, n, n).

    Each of the `starts` (n, m) climbs to a vector whose x xᵀ is nearest the span. The best are
    then fitted jointly, with each matrix weighted by its `trust`: that parts topics so alike that
    they have one summit. The residual is the share of the weighted matrices that is left over.
    """
    xp, k = array_namespace(matrices, starts), matrices.shape[0]
    found = unit_columns(starts)
    for _ in range(CLIMBS):
        images = _images(matrices, found)
        pull = xp.sum(images * xp.sum(images * found, axis=1, keepdims=True), axis=0)
        found = unit_columns(unit_columns(pull) + SHIFT * found)
    coordinates = xp.sum(_images(matrices, found) * found, axis=1)
    order = xp.argsort(-xp.sum(coordinates**2, axis=0))
    picks = independent_columns(unit_columns(xp.take(coordinates, order, axis=1)), k)
    found = xp.take(found, xp.take(order, picks), axis=1) + NUDGE * unit_columns(starts[:, :k])
    return _fit_jointly(matrices * trust[:, None, None], unit_columns(found))


def _fit_jointly(matrices: Array, vectors: Array) -> Solution[Array]:
    """Alternating least squares for Bⱼ ≈ Σᵢ cⱼᵢ xᵢ xᵢᵀ."""
    xp = array_namespace(matrices)
    identity = xp.eye(matrices.shape[0], dtype=matrices.dtype, device=device(matrices))
    for _ in range(SWEEPS):
        images, gram = _images(matrices, vectors), vectors.T @ vectors
        coordinates = xp.sum(images * vectors, axis=1)
        loads = xp.linalg.solve(gram**2 + RIDGE * identity, coordinates.T).T
        normal = (loads.T @ loads) * gram
        gradient = xp.sum(images * loads[:, None, :], axis=0) - vectors @ normal
        step = xp.linalg.solve(normal * (1 + RIDGE * identity) + 1e-20 * identity, gradient.T).T
        vectors = unit_columns(vectors + step)
    residual = 1 - float(xp.sum(loads * coordinates) / xp.sum(matrices**2))
    return Solution(vectors, "solved" if residual < 0.05 else "inexact", residual)


def _images(matrices: Array, vectors: Array) -> Array:
    xp, (k, n, _) = array_namespace(matrices), matrices.shape
    return xp.reshape(xp.reshape(matrices, (k * n, n)) @ vectors, (k, n, -1))
